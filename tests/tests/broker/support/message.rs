//! Messages as tests send and receive them.

use std::ops::{Deref, Range};
use std::time::{Duration, Instant};

use lapin::BasicProperties;
use lapin::message::Delivery;
use lapin::options::{BasicAckOptions, BasicNackOptions, BasicRejectOptions};
use lapin::types::{AMQPValue, FieldTable};

use super::{Field, wait};

/// Persistent unless made [`transient`](Self::transient). Plain text converts into one.
#[derive(Clone)]
pub(crate) struct Message {
    pub(crate) body: Vec<u8>,
    pub(crate) properties: BasicProperties,
    pub(crate) mandatory: bool,
}

impl Message {
    pub(crate) fn new(body: impl Into<Vec<u8>>) -> Self {
        Self { body: body.into(), properties: BasicProperties::default().with_delivery_mode(2), mandatory: false }
    }

    pub(crate) fn with(self, change: impl FnOnce(BasicProperties) -> BasicProperties) -> Self {
        Self { properties: change(self.properties), ..self }
    }

    pub(crate) fn header(self, name: &str, value: impl Field) -> Self {
        let mut headers = self.properties.headers().clone().unwrap_or_default();
        headers.insert(name.into(), value.field());
        self.with(|properties| properties.with_headers(headers))
    }

    pub(crate) fn id(self, id: &str) -> Self {
        self.with(|properties| properties.with_message_id(id.into()))
    }

    pub(crate) fn priority(self, priority: u8) -> Self {
        self.with(|properties| properties.with_priority(priority))
    }

    pub(crate) fn ttl_ms(self, ttl: i32) -> Self {
        self.with(|properties| properties.with_expiration(ttl.to_string().into()))
    }

    pub(crate) fn transient(self) -> Self {
        self.with(|properties| properties.with_delivery_mode(1))
    }

    pub(crate) fn mandatory(self) -> Self {
        Self { mandatory: true, ..self }
    }
}

impl<T: Into<Vec<u8>>> From<T> for Message {
    fn from(body: T) -> Self {
        Self::new(body)
    }
}

#[derive(Debug)]
pub(crate) struct Received {
    delivery: Delivery,
    at: Instant,
}

impl Received {
    pub(super) fn new(delivery: Delivery) -> Self {
        Self { delivery, at: Instant::now() }
    }

    pub(crate) fn text(&self) -> &str {
        str::from_utf8(&self.data).unwrap()
    }

    pub(crate) fn header(&self, name: &str) -> Option<&AMQPValue> {
        self.properties.headers().as_ref()?.inner().get(name)
    }

    pub(crate) fn number(&self, header: &str) -> Option<i64> {
        self.header(header).map(integer)
    }

    /// The entries of `x-death`, latest first.
    pub(crate) fn death_records(&self) -> Vec<&FieldTable> {
        let records = self.header("x-death").map_or(&[][..], |list| list.as_array().unwrap().as_slice());
        records.iter().map(|record| record.as_field_table().unwrap()).collect()
    }

    /// Each entry of `x-death` in the form `rejected from jobs x2`.
    pub(crate) fn deaths(&self) -> Vec<String> {
        let summary = |record: &FieldTable| {
            let text = |name: &str| record.inner()[name].as_long_string().unwrap();
            format!("{} from {} x{}", text("reason"), text("queue"), integer(&record.inner()["count"]))
        };
        self.death_records().into_iter().map(summary).collect()
    }

    #[track_caller]
    pub(crate) fn assert_waited(&self, since: Instant, ms: u64) {
        // The broker keeps time in whole milliseconds.
        let waited = self.at - since + Duration::from_millis(2);
        assert!(waited >= Duration::from_millis(ms), "{:?} came after {waited:?}, not {ms} ms", self.text());
    }

    pub(crate) fn ack(&self) {
        wait(self.acker.ack(BasicAckOptions::default())).unwrap();
    }

    pub(crate) fn ack_with_earlier(&self) {
        wait(self.acker.ack(BasicAckOptions { multiple: true })).unwrap();
    }

    pub(crate) fn requeue(&self) {
        wait(self.acker.reject(BasicRejectOptions { requeue: true })).unwrap();
    }

    pub(crate) fn requeue_with_earlier(&self) {
        wait(self.acker.nack(BasicNackOptions { multiple: true, requeue: true })).unwrap();
    }

    pub(crate) fn reject(&self) {
        wait(self.acker.reject(BasicRejectOptions { requeue: false })).unwrap();
    }
}

impl Deref for Received {
    type Target = Delivery;

    fn deref(&self) -> &Delivery {
        &self.delivery
    }
}

fn integer(value: &AMQPValue) -> i64 {
    let number = value.as_long_long_int().or(value.as_long_int().map(i64::from));
    number.unwrap_or_else(|| panic!("{value:?} is not an integer"))
}

pub(crate) fn texts(messages: &[Received]) -> Vec<&str> {
    messages.iter().map(Received::text).collect()
}

/// Bodies `"0"`, `"1"` and so on.
pub(crate) fn numbered(range: Range<usize>) -> Vec<String> {
    range.map(|number| number.to_string()).collect()
}
