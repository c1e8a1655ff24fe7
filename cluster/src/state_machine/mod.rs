//! openraft's state machine for both kinds of group. It passes committed entries and snapshots on to the core.

mod catalog;
mod shard;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use crossdock_core::cluster::SnapshotFiles;
use futures_util::{FutureExt, Stream, StreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{SnapshotOf, StoredMembershipOf};
use openraft::{EntryPayload, RaftSnapshotBuilder, StoredMembership};
use parking_lot::Mutex;

pub(crate) use self::catalog::Catalog;
pub(crate) use self::shard::Shard;
use crate::types::{AppliedState, Entry, LogId, Types, blocking};

/// The most entries that one blocking task applies.
const MAX_BATCH: usize = 16;

#[derive(Clone)]
pub(crate) enum StateMachine {
    Catalog(Arc<Catalog>),
    Shard(Arc<Mutex<Shard>>),
}

/// What a snapshot holds.
pub(crate) enum SnapshotData {
    Catalog(Bytes),
    /// A shard to be sent. Its latest checkpoint is taken at the time of sending, and may be newer than the snapshot's
    /// metadata says.
    Checkpoint(Arc<Mutex<Shard>>),
    /// A shard's files, as received from another node.
    Received(SnapshotFiles),
}

pub(crate) type Snapshot = SnapshotOf<Types, SnapshotData>;

/// Moves an applied state past `entry`.
fn advance(progress: &mut AppliedState, entry: &Entry) {
    progress.last_log_id = Some(entry.log_id);
    if let EntryPayload::Membership(membership) = &entry.payload {
        progress.last_membership = StoredMembership::new(Some(entry.log_id), membership.clone());
    }
}

impl StateMachine {
    /// Applies entries in order. Returns whether the caller should pause until the disk has caught up.
    pub(crate) fn apply_all(&self, entries: &[Entry]) -> io::Result<bool> {
        match self {
            Self::Catalog(catalog) => entries.iter().try_for_each(|entry| catalog.apply(entry)).map(|()| false),
            Self::Shard(shard) => {
                let mut shard = shard.lock();
                entries.iter().try_for_each(|entry| shard.apply(entry))?;
                shard.catch_up().map(|is_done| !is_done)
            }
        }
    }

    /// Waits until all that has been applied has taken effect, and the disk has caught up.
    pub(crate) async fn catch_up(&self) -> io::Result<()> {
        while self.with(|machine| machine.apply_all(&[])).await? {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
        Ok(())
    }

    pub(crate) fn applied(&self) -> AppliedState {
        match self {
            Self::Catalog(catalog) => catalog.applied(),
            Self::Shard(shard) => shard.lock().applied.clone(),
        }
    }

    /// The latest stored snapshot.
    fn saved(&self) -> io::Result<Option<Snapshot>> {
        match self {
            Self::Catalog(catalog) => catalog.read_saved(),
            Self::Shard(shard) => {
                let meta = Some(shard.lock().saved()?).filter(|saved| saved.last_log_id.is_some());
                Ok(meta.map(|meta| Snapshot { meta, snapshot: SnapshotData::Checkpoint(shard.clone()) }))
            }
        }
    }

    /// Runs `work` on the blocking pool.
    pub(crate) async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let machine = self.clone();
        blocking(move || work(&machine)).await
    }
}

impl RaftStateMachine<Types> for StateMachine {
    type SnapshotData = SnapshotData;
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembershipOf<Types>)> {
        let applied = self.applied();
        Ok((applied.last_log_id, applied.last_membership))
    }

    async fn apply<S>(&mut self, stream: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        let mut stream = stream.fuse();
        while let Some(first) = stream.next().await {
            let ready = std::iter::from_fn(|| stream.next().now_or_never().flatten());
            let batch = [first].into_iter().chain(ready).take(MAX_BATCH).collect::<io::Result<(Vec<_>, Vec<_>)>>();
            let (entries, responders) = batch?;
            let is_behind = self.with(move |machine| machine.apply_all(&entries)).await?;
            for responder in responders.into_iter().flatten() {
                responder.send(());
            }
            if is_behind {
                self.catch_up().await?;
            }
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(&mut self, meta: &AppliedState, contents: SnapshotData) -> io::Result<()> {
        let meta = meta.clone();
        self.with(|machine| match (machine, contents) {
            (Self::Catalog(catalog), SnapshotData::Catalog(bytes)) => catalog.install(meta, bytes),
            (Self::Shard(shard), SnapshotData::Received(files)) => shard.lock().install(files),
            _ => Err(io::Error::other("a snapshot is of the wrong kind")),
        })
        .await
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        self.with(Self::saved).await
    }
}

impl RaftSnapshotBuilder<Types> for StateMachine {
    type SnapshotData = SnapshotData;

    /// Saves the catalog. A shard takes checkpoints by itself, so for a shard this only returns the latest.
    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        self.with(|machine| {
            if let Self::Catalog(catalog) = machine {
                catalog.save()?;
            }
            machine.saved()?.ok_or_else(|| io::Error::other("there is no checkpoint yet"))
        })
        .await
    }
}
