//! One node's copy of a replicated shard.
//!
//! The leader works as a standalone broker does, and ships its frames as entries of the Raft log. It confirms only what
//! is committed. Followers replay the frames at the same positions. Bodies are safe in the Raft log, so they are
//! written to the shard's own files only if they are still needed at cache eviction or at a checkpoint.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;

use super::leadership::Leadership;
use super::node::Node;
use crate::broker::housekeeping;
use crate::engine::{Engine, Workers};
use crate::shard::{Frame, Limits};
use crate::store::{DataDir, Folder, Index, recover_replica};
use crate::types::codec;
use crate::types::shard_id::ShardId;

/// An entry of a shard's Raft log. Stored by position: add variants at the end.
#[derive(Serialize, Deserialize)]
pub(super) enum Entry {
    /// Starts a leader epoch, identified by this entry's index. Later frames of earlier epochs are ignored.
    Begin,
    Frames {
        leader_epoch: u64,
        first_serial: u64,
        frames: Vec<Frame>,
    },
}

/// The encoded variant number of [`Entry::Frames`].
const FRAMES: u8 = 1;

/// The Raft state machine of one shard. Its methods block unless they are async.
pub struct Replica {
    pub(super) node: Node,
    pub(super) shard: ShardId,
    pub(super) leadership: Option<Leadership>,
    /// Only `None` while it is being replaced.
    running: Option<RunningReplica>,
}

/// A replica's engine and its tasks. The fields must be dropped in this order.
struct RunningReplica {
    _ticker: JoinSet<()>,
    _workers: Workers,
    engine: Arc<Engine>,
}

/// The files of a checkpoint, which stay as they are until this is dropped.
pub struct SnapshotFiles {
    pub folder: Folder,
    pub applied_state: Vec<u8>,
    root: Arc<DataDir>,
}

impl SnapshotFiles {
    /// An empty directory for the files of another node's snapshot. It blocks.
    pub fn incoming(node: &Node) -> io::Result<Self> {
        Self::empty(&node.root)
    }

    fn empty(root: &Arc<DataDir>) -> io::Result<Self> {
        Ok(Self { folder: root.transit_directory()?, applied_state: Vec::new(), root: root.clone() })
    }

    /// The engine's last checkpoint. It blocks.
    pub(super) fn of(engine: &Engine, root: &Arc<DataDir>) -> io::Result<Self> {
        let mut files = Self::empty(root)?;
        files.applied_state = engine.snapshot_files(&*root.disk, &files.folder)?;
        Ok(files)
    }
}

impl Drop for SnapshotFiles {
    fn drop(&mut self) {
        let _ = self.root.disk.remove_directory(&self.folder.path);
    }
}

impl Replica {
    pub(super) fn open(node: Node, shard: ShardId) -> io::Result<Self> {
        let mut replica = Self { node, shard, leadership: None, running: None };
        replica.load(None)?;
        Ok(replica)
    }

    fn load(&mut self, index: Option<Index>) -> io::Result<()> {
        let shared = &self.node.broker.0;
        let shards = self.node.cluster.membership.borrow().nodes.len().max(1);
        let limits = Limits::with_cache(shared.options.cache_size / shards);
        let folder = self.node.root.replica(self.shard)?;
        let recovered = recover_replica(folder, index, self.shard, limits, shared.environment.clock.read())?;
        let engine = Arc::new(Engine::new(recovered, limits, shared.environment.clone()));
        let mut ticker = JoinSet::new();
        ticker.spawn(housekeeping::run_timers(self.node.broker.clone(), engine.clone()));
        self.running = Some(RunningReplica { _ticker: ticker, _workers: Workers::start(&engine)?, engine });
        Ok(())
    }

    pub(super) fn engine(&self) -> io::Result<&Arc<Engine>> {
        self.running.as_ref().map(|running| &running.engine).ok_or_else(|| io::Error::other("the replica is closed"))
    }

    /// The entry that a new leader proposes, before [`Self::take_over`].
    pub fn first_entry() -> Bytes {
        codec::encode(&Entry::Begin).into()
    }

    /// The `applied_state` of the last entry that a checkpoint covers, or empty before the first checkpoint. The Raft
    /// log must be kept from that entry on.
    pub fn saved_applied_state(&self) -> io::Result<Vec<u8>> {
        Ok(self.engine()?.with(|shard| shard.replication().saved_applied_state()))
    }

    /// Applies a committed entry. `None` stands for an entry internal to Raft. Returns false if the replica must
    /// [rewind](Self::rewind) first.
    pub fn apply(&mut self, index: u64, entry: Option<&[u8]>, applied_state: Vec<u8>) -> io::Result<bool> {
        let engine = self.engine()?;
        match (entry, &self.leadership) {
            (None, _) => {}
            // A leader has already applied its frames, so it decodes only the header.
            (Some(entry), Some(leadership)) => match codec::decode::<(u8, u64, u64, u64)>(entry) {
                Ok((FRAMES, entry_epoch, first_serial, count))
                    if entry_epoch != leadership.index || engine.commit(first_serial, count) => {}
                _ => return Ok(false),
            },
            (Some(entry), None) => match codec::decode(entry)? {
                Entry::Begin => engine.with(|shard| shard.replication().follow(index)),
                Entry::Frames { leader_epoch, first_serial, frames } => engine.with(|shard| {
                    (first_serial..)
                        .zip(frames)
                        .try_for_each(|(serial, frame)| shard.replica().replay(leader_epoch, serial, frame))
                })?,
            },
        }
        engine.with(|shard| shard.replication().set_applied_state(applied_state));
        Ok(true)
    }

    pub fn stop(&mut self) {
        self.close();
    }

    /// Whether to stop applying entries until the disk has caught up.
    pub fn is_behind(&self) -> bool {
        self.leadership.is_none() && self.engine().is_ok_and(|engine| engine.with(|shard| shard.log().is_congested()))
    }

    /// Gives up any leadership, and goes back to the last checkpoint. All entries after [`Self::saved_applied_state`]
    /// must then be applied again.
    pub fn rewind(&mut self) -> io::Result<()> {
        let index = self.close().map(|engine| engine.index());
        self.load(index)
    }

    /// Stops without a checkpoint: the Raft log has all that is committed.
    fn close(&mut self) -> Option<Arc<Engine>> {
        self.leadership = None;
        let running = self.running.take()?;
        running.engine.retire();
        Some(running.engine.clone())
    }

    /// Returns a closure that builds the snapshot, so that entries can be applied while it blocks.
    pub fn snapshot_builder(&self) -> io::Result<impl FnOnce() -> io::Result<SnapshotFiles> + Send + use<>> {
        let engine = self.engine()?.clone();
        let root = self.node.root.clone();
        Ok(move || SnapshotFiles::of(&engine, &root))
    }

    /// Asks for a checkpoint of all that has been applied, even if none of it has changed the shard.
    pub fn request_checkpoint(&self) -> io::Result<()> {
        self.engine().map(|engine| engine.with(|shard| shard.replica().request_checkpoint()))
    }

    /// Like [`Self::request_checkpoint`], and waits for it.
    pub fn checkpoint(&self) -> io::Result<()> {
        self.request_checkpoint()?;
        let engine = self.engine()?;
        while engine.with(|shard| shard.replication().awaits_checkpoint()) {
            self.node
                .broker
                .0
                .environment
                .health
                .failed_with()
                .map_or(Ok(()), |problem| Err(io::Error::other(problem)))?;
            std::thread::sleep(std::time::Duration::from_millis(2));
        }
        Ok(())
    }

    /// Replaces all that this replica holds. The files must be synced.
    pub fn install(&mut self, files: SnapshotFiles) -> io::Result<()> {
        self.close();
        self.node.root.replace_replica(self.shard, &files.folder.path)?;
        self.load(None)
    }
}

impl Drop for Replica {
    fn drop(&mut self) {
        self.close();
    }
}
