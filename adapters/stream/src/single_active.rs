//! Telling the client which of its single active consumers are active.

use std::collections::BTreeMap;
use std::time::Duration;

use crossdock_core::streams::{Activity, SingleActive};
use tokio::time::Instant;

use crate::codec::frame::{self, CONSUMER_UPDATE};
use crate::codec::request::Start;
use crate::connection::Connection;
use crate::fault::{Code, Fault};

/// How long a client has to answer an update. No other consumer of its group reads meanwhile.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);

pub(crate) struct Turns {
    groups: SingleActive,
    /// The updates that the client has not answered, by their correlation ids.
    asked: BTreeMap<u32, (u8, Activity, Instant)>,
    last_id: u32,
    /// Whether the last review has failed. The next is then left to the tick.
    has_failed: bool,
}

impl Turns {
    pub(crate) fn has_news(&self) -> bool {
        !self.has_failed && self.groups.has_news()
    }

    /// Whether it needs a tick.
    pub(crate) fn is_waiting(&self) -> bool {
        self.has_failed || !self.asked.is_empty()
    }
}

impl Connection {
    pub(crate) fn join_turns(
        &mut self,
        id: u8,
        stream: &str,
        properties: &BTreeMap<String, String>,
    ) -> Result<(), Fault> {
        let new = || {
            Box::new(Turns {
                groups: self.client.single_active(),
                asked: BTreeMap::new(),
                last_id: 0,
                has_failed: false,
            })
        };
        let [name, super_stream] = ["name", "super-stream"].map(|name| properties.get(name).map(String::as_str));
        Ok(self.single_active.get_or_insert_with(new).groups.join(
            &self.client,
            id.into(),
            stream,
            name.unwrap_or_default(),
            super_stream,
        )?)
    }

    pub(crate) fn leave_turns(&mut self, id: u8) {
        if let Some(turns) = &mut self.single_active {
            turns.asked.retain(|_, (asked, ..)| *asked != id);
            turns.groups.leave(id.into());
        }
    }

    pub(crate) async fn review_turns(&mut self) {
        let Some(turns) = &mut self.single_active else { return };
        let mut changes = Vec::new();
        turns.has_failed = turns.groups.review(&mut changes).await.is_err();
        for (id, activity) in changes {
            let id = id as u8;
            // An answer to an earlier update must not start a consumer that has been stopped since.
            turns.asked.retain(|_, (asked, ..)| *asked != id);
            self.subscriptions.get_mut(&id).into_iter().for_each(|subscription| subscription.is_active = false);
            turns.last_id = turns.last_id.wrapping_add(1);
            turns.asked.insert(turns.last_id, (id, activity, Instant::now()));
            frame::write(self.output.buffer(), CONSUMER_UPDATE, |fields| {
                fields.u32(turns.last_id).u8(id).u8((activity == Activity::Begin).into());
            });
        }
    }

    pub(crate) async fn handle_updated(&mut self, correlation_id: u32, start: Option<Start>) {
        match self.single_active.as_mut().and_then(|turns| turns.asked.remove(&correlation_id)) {
            Some((id, Activity::Begin, _)) => self.activate(id, start).await,
            Some((id, Activity::Stop, _)) => {
                // The next active consumer starts from the offset that this one has stored.
                self.client.catch_up().await;
                self.single_active.iter_mut().for_each(|turns| turns.groups.stopped(id.into()));
            }
            None => return,
        }
        self.report();
    }

    /// Without a `start`, it goes on where it has stopped.
    async fn activate(&mut self, id: u8, start: Option<Start>) {
        let Some(waiting) = self.subscriptions.get(&id) else { return };
        let start = start.or(waiting.sent_below.map(Start::Offset)).unwrap_or(waiting.start);
        let (stream, properties) = (waiting.stream.clone(), waiting.properties.clone());
        match self.start_reading(id, &stream, start, &properties).await.ok().zip(self.subscriptions.get_mut(&id)) {
            Some((reading, subscription)) => {
                subscription.is_active = true;
                let earlier = std::mem::replace(&mut subscription.reading, reading);
                self.stop_reading(earlier);
            }
            None => self.end_users_of(&stream),
        }
    }

    pub(crate) fn tick_turns(&mut self) -> Result<(), Fault> {
        let Some(turns) = &mut self.single_active else { return Ok(()) };
        turns.has_failed = false;
        if turns.asked.values().any(|(.., since)| since.elapsed() > ANSWER_TIMEOUT) {
            return Err(Code::PreconditionFailed.because("a consumer update was not answered within 60 seconds"));
        }
        Ok(())
    }
}
