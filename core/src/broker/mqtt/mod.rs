//! MQTT state that lives outside queues: retained messages and wills, and session takeover across nodes.
//!
//! Retained messages and wills are rows of the first shard, under keys that start with their vhost.

pub(crate) mod retained;
mod shared_reads;
pub(super) mod takeover;
pub(crate) mod wills;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;

use self::shared_reads::SharedReads;
use self::wills::Wills;
use super::rpc::{RpcContext, ShardRpc};
use super::topology::QueueAddr;
use super::{Broker, BrokerState};
use crate::engine::Engine;
use crate::shard::{Command, RESERVED};
use crate::types::error::Result;
use crate::types::ids::QueueId;
use crate::types::message::{Draft, Message, record};
use crate::types::shard_id::ShardId;

pub(crate) const SHARD: ShardId = ShardId::FIRST;
pub(crate) const ADDR: QueueAddr = QueueAddr::of(SHARD, RETAINED);

const RETAINED: QueueId = RESERVED;
pub(crate) const WILLS: QueueId = RESERVED + 1;

/// Without this limit, many new subscribers at once would each take a blocking thread.
const MAX_CONCURRENT_SCANS: usize = 4;

/// How often retained messages that have expired, and that nobody looks for, are removed.
const SWEEP_INTERVAL: Duration = Duration::from_secs(3600);

/// The argument of a binding that holds its MQTT filter, where the key alone would not tell it.
pub const FILTER_ARGUMENT: &str = "x-mqtt-filter";

/// Turns an MQTT topic into its routing key, or back: `/` and `.` change places.
pub fn swap_separators(name: &str) -> String {
    let swapped = |letter| match letter {
        '/' => '.',
        '.' => '/',
        other => other,
    };
    name.chars().map(swapped).collect()
}

pub(crate) struct MqttState {
    pub wills: Wills,
    scans: Semaphore,
    reads: SharedReads,
}

impl Default for MqttState {
    fn default() -> Self {
        Self { wills: Wills::default(), scans: Semaphore::new(MAX_CONCURRENT_SCANS), reads: SharedReads::default() }
    }
}

/// Publishes due wills and removes expired retained messages. Runs on the node that serves [`SHARD`].
pub(crate) async fn run(broker: Broker, engine: Arc<Engine>) {
    let shared = &broker.0;
    let at = RpcContext { shared: shared.clone(), engine: engine.clone(), queue: ADDR.key };
    let sweep = async {
        loop {
            tokio::time::sleep(SWEEP_INTERVAL).await;
            if let Err(error) = retained::sweep(&at).await {
                tracing::warn!(%error, "cannot look for expired retained messages");
            }
        }
    };
    let schedule_orphans = async {
        let Some(mut membership) = shared.shards.cluster().map(|cluster| cluster.membership.subscribe()) else {
            return;
        };
        membership.mark_changed();
        while membership.changed().await.is_ok() {
            let shared = shared.clone();
            if let Err(error) = at.scan(move |engine| shared.mqtt.wills.schedule_orphans(&shared, engine)).await {
                tracing::warn!(%error, "cannot read the messages that a lost node's clients left behind");
            }
        }
    };
    tokio::join!(wills::publish_when_due(shared, &engine), sweep, schedule_orphans);
}

impl RpcContext {
    /// Runs one step of a scan on the blocking pool.
    async fn scan<T: Send + 'static>(&self, step: impl FnOnce(&Engine) -> io::Result<T> + Send + 'static) -> Result<T> {
        let _permit = self.shared.mqtt.scans.acquire().await;
        self.run_blocking(|engine, _| step(engine)).await
    }
}

impl BrokerState {
    /// Loads the stored wills, before this node begins to serve their shard. It blocks.
    pub(crate) fn load_wills(&self, engine: &Engine) -> io::Result<()> {
        self.mqtt.wills.clear();
        self.mqtt.wills.schedule_orphans(self, engine)
    }

    /// Removes a vhost's retained messages and wills.
    pub(crate) async fn drop_vhost_rows(self: &Arc<Self>, vhost: &str) -> Result<()> {
        self.call(ADDR, DropVhostRows(vhost.into())).await
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct DropVhostRows(String);

impl ShardRpc for DropVhostRows {
    type Response = ();

    async fn run(self, at: RpcContext) -> Result<()> {
        let start = row_key(&self.0, &[]);
        let shared = at.shared.clone();
        at.scan(move |engine| {
            shared.mqtt.wills.forget(&start);
            for owner in [RETAINED, WILLS] {
                // The prefix ends in a byte of UTF-8, which is never 0xff, so adding one cannot overflow.
                let mut keys = start.clone()..start.clone();
                if let Some(last) = keys.end.last_mut() {
                    *last += 1;
                }
                while !keys.is_empty() {
                    let removals = engine
                        .next_rows(owner, &mut keys)?
                        .rows
                        .into_keys()
                        .map(|key| Command::Row { key, value: None });
                    engine.with(|shard| {
                        for removal in removals {
                            shard.log_and_apply(owner, removal);
                        }
                    });
                }
            }
            Ok(())
        })
        .await
    }
}

pub(crate) fn row_key(vhost: &str, rest: &[&[u8]]) -> Vec<u8> {
    let mut key = Vec::with_capacity(2 + vhost.len() + rest.iter().map(|part| part.len()).sum::<usize>());
    key.extend_from_slice(&(vhost.len() as u16).to_be_bytes());
    key.extend_from_slice(vhost.as_bytes());
    for part in rest.iter() {
        key.extend_from_slice(part);
    }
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
