//! Messages that the broker keeps outside its queues: the last one for a routing key, and those that clients leave
//! behind to be published when they are gone.
//!
//! Both are rows of the first shard, under keys that start with their vhost.

mod bequests;
pub(crate) mod retained;

use std::io;
use std::time::Duration;

use tokio::sync::Semaphore;

use self::bequests::Bequests;
pub(crate) use self::bequests::Estate;
use crate::broker::{Broker, Shared};
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::message::{Draft, Message, record};
use crate::shard::{Command, QueueId, RESERVED};
use crate::shards::Shards;
use crate::time::Timestamp;

const RETAINED: QueueId = RESERVED;
pub(crate) const BEQUESTS: QueueId = RESERVED + 1;

/// Scans at a time. Without a limit, a crowd of subscribers would get a thread each.
const SCANS: usize = 4;

/// How often retained messages that have expired, and that nobody looks for, are removed.
const SWEEP_EVERY: Duration = Duration::from_secs(3600);

pub(crate) struct Kept {
    pub bequests: Bequests,
    scans: Semaphore,
}

impl Kept {
    /// Blocks while it reads the index.
    pub(crate) fn load(shards: &Shards, now: Timestamp) -> io::Result<Self> {
        Ok(Self { bequests: Bequests::load(shards.get(0), now)?, scans: Semaphore::new(SCANS) })
    }
}

pub(crate) async fn run(broker: Broker) {
    let sweep = async {
        loop {
            tokio::time::sleep(SWEEP_EVERY).await;
            if let Err(error) = retained::sweep(&broker.0).await {
                tracing::warn!(%error, "cannot look for expired retained messages");
            }
        }
    };
    tokio::join!(bequests::execute_when_due(&broker.0), sweep);
}

impl Shared {
    /// Runs one step of a scan of the first shard on the blocking pool.
    async fn scan<T: Send + 'static>(&self, step: impl FnOnce(&Engine) -> io::Result<T> + Send + 'static) -> Result<T> {
        let (_turn, engine) = (self.kept.scans.acquire().await, self.shards.get(0).clone());
        let outcome = tokio::task::spawn_blocking(move || step(&engine)).await;
        outcome.unwrap_or_else(|error| Err(error.into())).map_err(|error| Error::Storage(error.to_string()))
    }

    /// Removes all that is kept for a vhost. It blocks. Call it after deleting one, and before creating one: a crash or
    /// a closing client may have left something under that name.
    pub(crate) fn forget_kept(&self, vhost: &str) -> Result<()> {
        let (start, engine) = (row_key(vhost, &[]), self.shards.get(0));
        self.kept.bequests.forget(&start);
        for owner in [RETAINED, BEQUESTS] {
            // The last byte of the start is one of UTF-8 text, so it can be raised.
            let mut keys = start.clone()..start.clone();
            keys.end.last_mut().into_iter().for_each(|last| *last += 1);
            while !keys.is_empty() {
                let page = engine.next_rows(owner, &mut keys).map_err(|error| Error::Storage(error.to_string()))?;
                let removals = page.rows.into_keys().map(|key| Command::Row { key, value: None });
                engine.with(|shard| removals.for_each(|removal| shard.commit(owner, removal)));
            }
        }
        Ok(())
    }
}

pub(crate) fn row_key(vhost: &str, rest: &[&[u8]]) -> Vec<u8> {
    let mut key = Vec::with_capacity(2 + vhost.len() + rest.iter().map(|part| part.len()).sum::<usize>());
    key.extend_from_slice(&(vhost.len() as u16).to_be_bytes());
    key.extend_from_slice(vhost.as_bytes());
    rest.iter().for_each(|part| key.extend_from_slice(part));
    key
}

fn vhost_of(key: &[u8]) -> Option<&str> {
    let (len, rest) = key.split_first_chunk()?;
    str::from_utf8(rest.get(..u16::from_be_bytes(*len).into())?).ok()
}

/// A row's value: a header of a fixed length, then the message's record with its checksum.
fn row_value(header: &[u8], draft: &Draft<'_>) -> Result<Vec<u8>> {
    let mut value = header.to_vec();
    draft.write(&mut value)?;
    record::seal_all(&mut value[header.len()..]);
    Ok(value)
}

fn parse_row<const HEADER: usize>(value: Vec<u8>) -> io::Result<([u8; HEADER], Message)> {
    match value.split_first_chunk() {
        Some((&header, stored)) if record::is_intact(stored) => {
            Ok((header, Message::from_record(bytes::Bytes::from(value).slice(HEADER..))))
        }
        _ => Err(io::Error::new(io::ErrorKind::InvalidData, "a kept message fails its checksum")),
    }
}
