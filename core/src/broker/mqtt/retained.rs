//! Retained messages: the last one for each routing key. A row holds the deadline and the message itself, so that no
//! message stays in memory past the next checkpoint.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use super::{ADDR, RETAINED, parse_row, row_key, row_value};
use crate::broker::BrokerState;
use crate::broker::rpc::{RpcContext, ShardRpc};
use crate::engine::Engine;
use crate::shard::{Command, Shard};
use crate::types::budget::LARGE_MESSAGE;
use crate::types::error::Result;
use crate::types::ids::QueueId;
use crate::types::message::{Draft, Message};
use crate::types::time::{Clock, NEVER, Timestamp};

/// A message that was published through [`Client::retained`](crate::Client::retained).
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Retained {
    pub message: Message,
    /// In milliseconds since the Unix epoch.
    pub expires_at: Option<u64>,
}

impl Retained {
    /// Differs between two messages for one key, unless they are alike.
    pub fn version(&self) -> u64 {
        version_of(&self.message)
    }
}

fn version_of(message: &Message) -> u64 {
    let parts = message.parts();
    XxHash3_64::oneshot_with_seed(XxHash3_64::oneshot(parts.properties), parts.body)
}

pub(crate) fn key(vhost: &str, exchange: &[u8], routing_key: &[u8]) -> Vec<u8> {
    row_key(vhost, &[&[exchange.len() as u8], exchange, routing_key])
}

/// The change to the first shard that retains `draft`, or with an empty body clears its key.
pub(crate) fn command(vhost: &str, draft: &Draft<'_>, now: Timestamp) -> Result<(QueueId, Command)> {
    let deadline = draft.ttl.map_or(NEVER, |ttl| now.saturating_add(ttl));
    let value = (!draft.body.is_empty()).then(|| row_value(&deadline.to_le_bytes(), draft)).transpose()?;
    Ok((RETAINED, Command::Row { key: key(vhost, draft.exchange, draft.routing_key), value }))
}

/// Reads the first messages in `keys`, and moves its start past them.
pub(crate) async fn next(
    shared: &Arc<BrokerState>,
    vhost: &str,
    exchange: &[u8],
    keys: &mut Range<Vec<u8>>,
) -> Result<Vec<Retained>> {
    if keys.is_empty() {
        return Ok(Vec::new());
    }
    let rows = key(vhost, exchange, &keys.start)..key(vhost, exchange, &keys.end);
    let prefix_len = rows.start.len() - keys.start.len();
    let budget = &shared.environment.budget;
    let mut charge = budget.reserve_read(LARGE_MESSAGE).await?;
    let (mut found, mut rest) = shared.call(ADDR, NextRetained(rows)).await?;
    let (large, mut small): (Vec<_>, Vec<_>) =
        found.iter_mut().map(|retained| &mut retained.message).partition(|message| message.size() >= LARGE_MESSAGE);
    for message in large {
        shared.mqtt.reads.share(message, budget);
    }
    charge.set(small.iter().map(|message| message.size()).sum());
    if let Some(last) = small.pop() {
        last.tie(charge);
    }
    keys.start = rest.start.split_off(prefix_len);
    Ok(found)
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct NextRetained(Range<Vec<u8>>);

impl ShardRpc for NextRetained {
    type Response = (Vec<Retained>, Range<Vec<u8>>);

    async fn run(self, at: RpcContext) -> Result<Self::Response> {
        let clock = at.shared.environment.clock.clone();
        at.scan(move |engine| read_next(engine, self.0, &clock)).await
    }
}

/// Removes the messages with these row keys and versions. Responds with the number of those that had not changed.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct RemoveRetained(pub Vec<(Vec<u8>, u64)>);

impl ShardRpc for RemoveRetained {
    type Response = u64;

    async fn run(self, at: RpcContext) -> Result<u64> {
        let remove_all = move |engine: &Engine| {
            let mut removed = 0;
            for (key, version) in self.0 {
                let mut page = engine.next_rows(RETAINED, &mut (key.clone()..[&key[..], &[0]].concat()))?;
                let Some(value) = page.rows.remove(&key) else { continue };
                if parse_row::<8>(value.clone()).is_ok_and(|(_, message)| version_of(&message) == version) {
                    let remove =
                        |shard: &mut Shard| shard.remove_row_if_unchanged(RETAINED, key, &value, &page.generation);
                    removed += u64::from(engine.with(remove));
                }
            }
            Ok(removed)
        };
        let removed = at.scan(remove_all).await?;
        at.fsync().await.map(|()| removed)
    }
}

pub(super) async fn sweep(at: &RpcContext) -> Result<()> {
    let mut rows = Vec::new()..vec![u8::MAX];
    while !rows.is_empty() {
        let clock = at.shared.environment.clock.clone();
        (_, rows) = at.scan(move |engine| read_next(engine, rows, &clock)).await?;
    }
    Ok(())
}

/// Reads one page of retained messages, and removes the expired ones. Also returns what is left of `rows`.
fn read_next(engine: &Engine, mut rows: Range<Vec<u8>>, clock: &Clock) -> io::Result<(Vec<Retained>, Range<Vec<u8>>)> {
    let now = clock.now();
    let page = engine.next_rows(RETAINED, &mut rows)?;
    let mut found = Vec::with_capacity(page.rows.len());
    let mut expired = Vec::new();
    for (key, value) in page.rows {
        if value.first_chunk().is_some_and(|deadline| u64::from_le_bytes(*deadline) <= now) {
            expired.push((key, value));
        } else {
            let (deadline, message) = parse_row(value)?;
            let deadline = Some(u64::from_le_bytes(deadline)).filter(|&at| at != NEVER);
            found.push(Retained { message, expires_at: deadline.map(|at| clock.date_of(at)) });
        }
    }
    if !expired.is_empty() {
        engine.with(|shard| {
            for (key, expired_value) in expired {
                shard.remove_row_if_unchanged(RETAINED, key, &expired_value, &page.generation);
            }
        });
    }
    Ok((found, rows))
}
