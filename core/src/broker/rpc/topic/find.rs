//! Finding a topic's messages by id, key, offset or time.

use std::io;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;

use super::groups::Start;
use crate::broker::rpc::{RpcContext, ShardRpc};
use crate::engine::Engine;
use crate::shard::StreamStart;
use crate::types::error::Result;
use crate::types::ids::{QueueKey, Seq};
use crate::types::message::Dialects;
use crate::types::topic::{Stored, Term, each_term, offset_in_id};

const MAX_RESULTS: usize = 1000;

/// A response takes no more messages once it holds this many bytes.
pub(crate) const MAX_BYTES: usize = 8 << 20;

/// The size of a message is not known until it is read, so only a few look-ups read at a time.
static READ_PERMITS: Semaphore = Semaphore::const_new(2);

/// The newest messages are not indexed yet, and are read one by one. There are more than this only while a stream that
/// has just become a topic is being indexed.
const MAX_UNINDEXED: u64 = 1 << 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Query {
    /// The messages with this id, newest first, from below the offset `before` if that is given.
    Id { id: String, before: Option<u64> },
    /// The messages with this key, in the same order as for `Id`.
    Key { key: String, before: Option<u64> },
    /// The messages from this place on.
    From(Start),
}

/// Looks up messages in a topic. Responds with `None` if the index is too far behind.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Find {
    pub query: Query,
    pub limit: usize,
    pub max_bytes: usize,
}

impl ShardRpc for Find {
    type Response = Option<Vec<Stored>>;

    async fn run(self, at: RpcContext) -> Result<Self::Response> {
        let budget = &at.shared.environment.budget;
        let bytes = self.max_bytes.min(MAX_BYTES);
        // During a shortage the look-ups wait side by side, and not each in its turn.
        drop(budget.reserve_read(bytes).await?);
        let _permit = READ_PERMITS.acquire().await;
        let mut charge = budget.reserve_read(bytes).await?;
        let mut found = self.read(&at).await?;
        charge.set(found.iter().flatten().map(|stored| stored.message.size()).sum());
        if let Some(first) = found.iter_mut().flatten().next() {
            first.message.tie(charge);
        }
        Ok(found)
    }
}

impl Find {
    async fn read(self, at: &RpcContext) -> Result<Option<Vec<Stored>>> {
        let max_bytes = self.max_bytes.min(MAX_BYTES);
        let mut offsets = at.engine.with(|shard| shard.inspect().visible(at.queue));
        let results = Results { found: Vec::new(), limit: self.limit.min(MAX_RESULTS), bytes: 0, max_bytes };
        let (text, before, is_id) = match self.query {
            Query::Id { id, before } => (id, before, true),
            Query::Key { key, before } => (key, before, false),
            Query::From(start) => {
                match at.locate(start).await? {
                    StreamStart::Offset(offset) => offsets.start = offsets.start.max(offset),
                    StreamStart::First => {}
                    StreamStart::Last | StreamStart::Next => offsets.start = offsets.end,
                }
                return at.run_blocking(move |engine, topic| results.read(engine, topic, offsets).map(Some)).await;
            }
        };
        at.engine.with(|shard| shard.topics().open_topic(at.queue));
        offsets.end = offsets.end.min(before.unwrap_or(Seq::MAX));
        let dialects = at.shared.environment.dialects.clone();
        let search = move |engine: &Engine, topic| {
            let term = if is_id { Term::Id(&text) } else { Term::Key(&text) };
            Search { engine, topic, term, dialects, results }.run(offsets)
        };
        at.run_blocking(search).await
    }
}

struct Results {
    found: Vec<Stored>,
    limit: usize,
    bytes: usize,
    max_bytes: usize,
}

impl Results {
    fn has_room(&self) -> bool {
        self.found.len() < self.limit && self.bytes < self.max_bytes
    }

    fn add(&mut self, mut stored: Stored) -> io::Result<()> {
        if self.has_room() {
            // Copied, because a slice would keep the whole read buffer alive.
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
            let page = engine.intact(topic, offsets.start..end)?;
            offsets.start = page.last().map_or(end, |last| last.offset + 1);
            page.into_iter().try_for_each(|stored| self.add(stored))?;
        }
        Ok(self.found)
    }
}

struct Search<'a> {
    engine: &'a Engine,
    topic: QueueKey,
    term: Term<'a>,
    dialects: Dialects,
    results: Results,
}

impl Search<'_> {
    fn run(mut self, mut offsets: Range<Seq>) -> io::Result<Option<Vec<Stored>>> {
        if let Term::Id(id) = self.term
            && let Some(offset) = offset_in_id(self.topic.id, id).filter(|offset| offsets.contains(offset))
        {
            return self.results.read(self.engine, self.topic, offset..offset + 1).map(Some);
        }
        let (indexed_below, mut candidates) = self.candidates(&offsets)?;
        let mut unindexed = indexed_below.max(offsets.start)..offsets.end;
        if unindexed.end.saturating_sub(unindexed.start) > MAX_UNINDEXED {
            return Ok(None);
        }
        let mut newest = Vec::new();
        while let page = self.engine.intact(self.topic, unindexed.clone())?
            && let Some(last) = page.last()
        {
            unindexed.start = last.offset + 1;
            newest.extend(page.iter().filter(|stored| self.has_term(stored)).map(|stored| stored.offset));
        }
        newest.into_iter().rev().try_for_each(|offset| self.check(offset))?;
        // More candidates are needed only after hash collisions.
        while let Some(&oldest) = candidates.last() {
            let may_be_more = candidates.len() >= self.results.limit;
            candidates.into_iter().try_for_each(|offset| self.check(offset))?;
            offsets.end = oldest;
            candidates = if may_be_more && self.results.has_room() { self.candidates(&offsets)?.1 } else { Vec::new() };
        }
        Ok(Some(self.results.found))
    }

    fn candidates(&self, offsets: &Range<Seq>) -> io::Result<(Seq, Vec<Seq>)> {
        self.engine.look_up(self.topic.id, self.term.hash(), offsets.clone(), self.results.limit)
    }

    fn has_term(&self, stored: &Stored) -> bool {
        let mut has = false;
        each_term(&stored.message, &self.dialects, |term| has |= term == self.term);
        has
    }

    fn check(&mut self, offset: Seq) -> io::Result<()> {
        if self.results.has_room()
            && let Some(stored) = self.engine.intact(self.topic, offset..offset + 1)?.pop()
            && self.has_term(&stored)
        {
            self.results.add(stored)?;
        }
        Ok(())
    }
}
