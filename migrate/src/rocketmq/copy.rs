//! Copying one queue. crossdock drops what it has had before, so any part may be sent again.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::{Result, anyhow};
use crossdock_rocketmq_format::inflate::{COMPRESSED, inflate};
use crossdock_rocketmq_format::properties::{self, ADDED_BY_BROKER};
use crossdock_rocketmq_format::stored::{Head, MAX_BODY_LEN, StoredMessage};

use super::plan::Queue;
use super::remoting::Connection;
use super::target::Target;

/// A batch is sent once it has this many bytes or messages.
const BATCH: (usize, usize) = (1 << 20, 2048);

/// So many messages of one queue are named. The final count has them all.
const MAX_NAMED: usize = 20;

pub(super) struct Copier<'a> {
    target: &'a Target<'a>,
    source: String,
    /// The partition, and the group if they are retries.
    place: (u32, Option<&'a str>),
    /// By topic.
    batches: BTreeMap<&'a str, Vec<u8>>,
    size: (usize, usize),
    /// How many messages were new to crossdock.
    pub copied: u64,
    /// Why single messages were left out.
    pub left_out: Vec<String>,
}

impl<'a> Copier<'a> {
    pub(super) fn new(target: &'a Target<'a>, queue: &Queue<'_>, place: (u32, Option<&'a str>)) -> Self {
        let (batches, size, copied, left_out) = Default::default();
        Self { target, source: queue.source(), place, batches, size, copied, left_out }
    }

    /// `topic_of` says where a message belongs.
    pub(super) fn run(
        &mut self,
        connection: &mut Connection,
        (queue, offsets): (&Queue<'_>, Range<u64>),
        mut topic_of: impl FnMut(&StoredMessage<'_>) -> Result<&'a str>,
    ) -> Result<()> {
        connection.read((queue.topic, queue.id), offsets, |message| {
            match topic_of(&message).and_then(|topic| self.add(topic, message)) {
                Err(error) if self.left_out.len() < MAX_NAMED => {
                    self.left_out.push(format!("the message at offset {}: {error}", message.head.offset));
                }
                _ => {}
            }
            if self.size.0 >= BATCH.0 || self.size.1 >= BATCH.1 { self.flush() } else { Ok(()) }
        })?;
        self.flush()
    }

    fn add(&mut self, topic: &'a str, StoredMessage { head, body, properties }: StoredMessage<'_>) -> Result<()> {
        let unpacked = match head.sys_flag & COMPRESSED {
            0 => None,
            _ => Some(inflate(body, head.sys_flag, MAX_BODY_LEN).map_err(|refusal| anyhow!(refusal.remark))?),
        };
        let body = unpacked.as_ref().map_or(Some(body), Option::as_deref).filter(|body| body.len() <= MAX_BODY_LEN);
        let body = body.ok_or_else(|| anyhow!("its body has more than {MAX_BODY_LEN} bytes"))?;
        let mut own = Vec::new();
        for (name, value) in properties::pairs(properties) {
            if !ADDED_BY_BROKER.iter().any(|added| added.as_bytes() == name) {
                properties::push(&mut own, name, value);
            }
        }
        let head = Head { sys_flag: head.sys_flag & !COMPRESSED, ..head };
        let batch = self.batches.entry(topic).or_default();
        let before = batch.len();
        StoredMessage { head, body, properties: &own }.write(batch);
        self.size = (self.size.0 + batch.len() - before, self.size.1 + 1);
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        self.size = (0, 0);
        for (topic, batch) in std::mem::take(&mut self.batches) {
            self.copied += self.target.import(topic, &self.source, self.place, &batch)?;
        }
        Ok(())
    }
}
