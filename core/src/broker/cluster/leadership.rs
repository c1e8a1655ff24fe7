//! Starts and ends this node's leadership of a replicated shard, and turns the shard's frames into Raft entries.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use tokio::task::JoinSet;

use super::Cluster;
use super::relay::LeaderHandle;
use super::replica::{Entry, Replica};
use crate::broker::mqtt::SHARD;
use crate::broker::{forwarder, mqtt};
use crate::engine::Engine;
use crate::shard::Frame;
use crate::types::codec;
use crate::types::shard_id::ShardId;

/// Frames are gathered into entries of about this size.
const ENTRY_BYTES: usize = 1 << 20;

/// Exists while this node leads a shard. Dropping it closes the shard's relay streams and stops its leader-only tasks.
pub(super) struct Leadership {
    /// The leader epoch: the index of the entry with which this leadership began.
    pub index: u64,
    cluster: Arc<Cluster>,
    shard: ShardId,
    _tasks: JoinSet<()>,
}

impl Drop for Leadership {
    fn drop(&mut self) {
        let mut removed = None;
        self.cluster.leader_handles.send_modify(|all| removed = all.remove(&self.shard));
        if let Some(leader) = removed {
            leader.ended.cancel();
        }
    }
}

/// The entries that a leader must propose, in order. If one of them is not committed, the leader must step down.
pub struct Entries {
    leader_epoch: u64,
    leader: Arc<LeaderHandle>,
}

impl Entries {
    /// Waits for the next entry. Returns `None` once the leadership has ended.
    pub async fn next(&self) -> Option<Bytes> {
        let engine: &Engine = &self.leader.engine;
        let (first_serial, frames) = self.leader.ended.run_until_cancelled(engine.next_frames(ENTRY_BYTES)).await?;
        let mut entry = Vec::with_capacity(32 + frames.iter().map(Frame::len).sum::<usize>());
        codec::encode_into(&Entry::Frames { leader_epoch: self.leader_epoch, first_serial, frames }, &mut entry);
        Some(entry.into())
    }

    /// Stops serving, and waits until all is committed and answered. Entries must be proposed meanwhile.
    pub async fn drain(&self) {
        self.leader.drain().await;
    }

    /// The serial of the first frame that has been proposed but not committed.
    pub fn first_uncommitted(&self) -> Option<u64> {
        self.leader.engine.with(|shard| shard.replication().first_uncommitted())
    }
}

impl Replica {
    /// Begins to serve the shard, after this node's [`Self::first_entry`] has been applied at `index`. Returns `None`
    /// if a later leader epoch has begun, if the shard has queues that this node's catalog does not know yet, or if this
    /// node does not have the cluster's time yet. `has_followed` tells a failover from a start of the whole cluster.
    pub fn take_over(&mut self, index: u64, has_followed: bool) -> io::Result<Option<Entries>> {
        let broker = &self.node.broker;
        let cluster = &self.node.cluster;
        let engine = self.engine()?.clone();
        let _applying = cluster.applying.lock();
        let last_queue = cluster.state.lock().last_queue;
        if !cluster.is_clock_set()
            || !engine.with(|shard| shard.highest_queue <= last_queue && shard.replica().lead(index))
        {
            return Ok(None);
        }
        cluster.take_over_queues(&broker.0, self.shard, &engine)?;
        let leader = LeaderHandle::new(engine.clone(), index);
        let has_had_leader = broker.0.shards.get(self.shard).relay().is_some_and(|relay| relay.has_had_leader());
        leader.await_last_consumers(has_followed || has_had_leader)?;
        let rows = engine.intent_rows()?;
        engine.with(|shard| {
            // Beginning to serve makes every unsettled message ready, so the intents take theirs out afterwards.
            shard.replica().begin_serving();
            shard.intents().recover(rows)
        })?;
        let mut tasks = JoinSet::new();
        tasks.spawn(leader.clone().watch_absences(broker.0.clone(), cluster.clone()));
        let shards = broker.0.shards.with_local(self.shard, engine.clone());
        tasks.spawn(forwarder::run(broker.clone(), shards, self.shard, engine.clone()));
        if self.shard == SHARD {
            broker.0.load_wills(&engine)?;
            tasks.spawn(mqtt::run(broker.clone(), engine.clone()));
        }
        cluster.set_leader_handle(self.shard, leader.clone());
        self.leadership = Some(Leadership { index, cluster: cluster.clone(), shard: self.shard, _tasks: tasks });
        Ok(Some(Entries { leader_epoch: index, leader }))
    }

    pub fn is_leader(&self) -> bool {
        self.leadership.is_some()
    }
}
