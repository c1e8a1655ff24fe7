//! Finding messages by id, key, offset or time.

use std::io;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use super::stored::{made_up_id, offset_in_id};
use super::{KEYS, Start, Stored, each_key};
use crate::access::Right;
use crate::call::{RpcContext, ShardRpc};
use crate::client::Client;
use crate::engine::Engine;
use crate::error::{Error, Resource, Result};
use crate::message::{Dialects, Message};
use crate::shard::{self, QueueKey, Seq};

const MOST_FOUND: usize = 1000;

/// An answer takes no more messages once it holds this many bytes.
const MOST_BYTES: usize = 64 << 20;

/// The newest messages are not indexed yet, and are read one by one. There are more than this only while a stream that
/// has just become a topic is being indexed.
const MOST_UNINDEXED: u64 = 1 << 20;

/// Of one message. The rest are not indexed.
const MOST_KEYS: usize = 1024;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Query {
    /// The messages with this id, newest first, from below the offset `before` if that is given.
    Id { id: String, before: Option<u64> },
    /// The same for a key.
    Key { key: String, before: Option<u64> },
    /// The messages from this place on.
    From(Start),
}

/// What a message can be found by.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Term<'a> {
    Id(&'a str),
    Key(&'a str),
}

impl Term<'_> {
    /// Stored in the index.
    pub(crate) fn hash(self) -> u64 {
        match self {
            Self::Id(id) => XxHash3_64::oneshot(id.as_bytes()),
            Self::Key(key) => XxHash3_64::oneshot(key.as_bytes()).rotate_left(17),
        }
    }
}

pub(crate) fn each_term(message: &Message, dialects: &Dialects, mut visit: impl FnMut(Term<'_>)) {
    let parts = message.parts();
    let dialect = dialects.get(parts.dialect);
    let of_original = || parts.annotations()?.origin.map(|origin| made_up_id((origin.topic_id, origin.offset)));
    if let Some(id) = dialect.message_id(parts.properties).filter(|id| !id.is_empty()).or_else(of_original) {
        visit(Term::Id(&id));
    }
    if let Some(keys) = dialect.header(parts.properties, KEYS) {
        let mut count = 0..MOST_KEYS;
        each_key(&keys, &mut |key| count.next().into_iter().for_each(|_| visit(Term::Key(key))));
    }
}

impl Client {
    /// Returns up to `limit` messages, but at most 1,000, and no more once they add up to 64 MiB. Delayed and half
    /// messages are found once they are released.
    pub async fn find(&self, topic: &str, query: Query, limit: usize) -> Result<Vec<Stored>> {
        let place = self.topic(Right::Read, topic)?.place;
        self.broker().0.call(place, Find { query, limit }).await?.ok_or_else(|| Error::WrongState {
            resource: Resource::in_vhost("topic", topic, self.vhost()),
            state: "is still being indexed: try again in a moment",
        })
    }
}

/// Answers with `None` if the index is too far behind.
#[derive(Serialize, Deserialize)]
pub(crate) struct Find {
    query: Query,
    limit: usize,
}

impl ShardRpc for Find {
    type Response = Option<Vec<Stored>>;

    async fn run(self, at: RpcContext) -> Result<Self::Response> {
        let mut offsets = at.engine.with(|shard| shard.visible(at.queue));
        let findings = Findings { found: Vec::new(), limit: self.limit.min(MOST_FOUND), bytes: 0 };
        let (text, before, is_id) = match self.query {
            Query::Id { id, before } => (id, before, true),
            Query::Key { key, before } => (key, before, false),
            Query::From(start) => {
                match at.locate(start).await? {
                    shard::StreamStart::Offset(offset) => offsets.start = offsets.start.max(offset),
                    shard::StreamStart::First => {}
                    shard::StreamStart::Last | shard::StreamStart::Next => offsets.start = offsets.end,
                }
                return at.run_blocking(move |engine, topic| findings.read(engine, topic, offsets).map(Some)).await;
            }
        };
        at.engine.with(|shard| shard.open_topic(at.queue));
        offsets.end = offsets.end.min(before.unwrap_or(Seq::MAX));
        let dialects = at.shared.environment.dialects.clone();
        let search = move |engine: &Engine, topic| {
            let term = if is_id { Term::Id(&text) } else { Term::Key(&text) };
            Search { engine, topic, term, dialects, findings }.run(offsets)
        };
        at.run_blocking(search).await
    }
}

struct Findings {
    found: Vec<Stored>,
    limit: usize,
    bytes: usize,
}

impl Findings {
    fn has_room(&self) -> bool {
        self.found.len() < self.limit && self.bytes < MOST_BYTES
    }

    fn add(&mut self, mut stored: Stored) -> io::Result<()> {
        if self.has_room() {
            // A slice would keep all that was read with it.
            let parts = stored.message.parts();
            stored.message = parts.to_draft(parts.annotations().as_ref()).to_message().map_err(io::Error::other)?;
            self.bytes += stored.message.size();
            self.found.push(stored);
        }
        Ok(())
    }

    fn read(mut self, engine: &Engine, topic: QueueKey, mut offsets: Range<Seq>) -> io::Result<Vec<Stored>> {
        while self.has_room() && !offsets.is_empty() {
            let end = offsets.end.min(offsets.start + (self.limit - self.found.len()) as u64);
            let some = engine.intact(topic, offsets.start..end)?;
            offsets.start = some.last().map_or(end, |last| last.offset + 1);
            some.into_iter().try_for_each(|stored| self.add(stored))?;
        }
        Ok(self.found)
    }
}

struct Search<'a> {
    engine: &'a Engine,
    topic: QueueKey,
    term: Term<'a>,
    dialects: Dialects,
    findings: Findings,
}

impl Search<'_> {
    fn run(mut self, mut offsets: Range<Seq>) -> io::Result<Option<Vec<Stored>>> {
        if let Term::Id(id) = self.term
            && let Some(offset) = offset_in_id(self.topic.id, id).filter(|offset| offsets.contains(offset))
        {
            return self.findings.read(self.engine, self.topic, offset..offset + 1).map(Some);
        }
        let (indexed_below, mut candidates) = self.candidates(&offsets)?;
        let mut unindexed = indexed_below.max(offsets.start)..offsets.end;
        if unindexed.end.saturating_sub(unindexed.start) > MOST_UNINDEXED {
            return Ok(None);
        }
        let mut newest = Vec::new();
        while let some = self.engine.intact(self.topic, unindexed.clone())?
            && let Some(last) = some.last()
        {
            unindexed.start = last.offset + 1;
            newest.extend(some.iter().filter(|stored| self.has_term(stored)).map(|stored| stored.offset));
        }
        newest.into_iter().rev().try_for_each(|offset| self.check(offset))?;
        // More are needed only if some had just the same hash.
        while let Some(&oldest) = candidates.last() {
            let may_be_more = candidates.len() >= self.findings.limit;
            candidates.into_iter().try_for_each(|offset| self.check(offset))?;
            offsets.end = oldest;
            candidates =
                if may_be_more && self.findings.has_room() { self.candidates(&offsets)?.1 } else { Vec::new() };
        }
        Ok(Some(self.findings.found))
    }

    fn candidates(&self, offsets: &Range<Seq>) -> io::Result<(Seq, Vec<Seq>)> {
        self.engine.look_up(self.topic.id, self.term.hash(), offsets.clone(), self.findings.limit)
    }

    fn has_term(&self, stored: &Stored) -> bool {
        let mut has = false;
        each_term(&stored.message, &self.dialects, |term| has |= term == self.term);
        has
    }

    fn check(&mut self, offset: Seq) -> io::Result<()> {
        if self.findings.has_room()
            && let Some(stored) = self.engine.intact(self.topic, offset..offset + 1)?.pop()
            && self.has_term(&stored)
        {
            self.findings.add(stored)?;
        }
        Ok(())
    }
}
