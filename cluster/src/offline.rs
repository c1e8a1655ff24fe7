//! Reads a stopped node's data folder by itself: to check it, or to make the node run alone.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crossdock_core::Options;
use crossdock_core::cluster::{Node, ShardId, SnapshotFiles, StoppedNode};
use openraft::LogIdOptionExt;
use parking_lot::Mutex;

use crate::Settings;
use crate::state_machine::{Catalog, Shard, StateMachine};
use crate::types::blocking;
use crate::wal::{self, Wal};

/// All that one node has, as a single node's data folder. The node's own files are unchanged until [`Self::adopt`].
pub struct Salvage {
    node: StoppedNode,
    path: PathBuf,
    /// How many nodes the cluster had.
    pub nodes: usize,
    /// The queues of which this node has no replica, each with its vhost. They are empty in the salvage.
    pub queues_elsewhere: Vec<(String, String)>,
    /// What is wrong with each damaged Raft log. The salvage has what lies before the damage.
    pub damaged_logs: Vec<String>,
}

impl Salvage {
    /// Applies every entry of the node's Raft logs, whether or not it is known to be committed, to a copy of its files.
    /// Returns `None` for a single node's folder.
    pub async fn of(data_dir: &Path) -> io::Result<Option<Self>> {
        let data_dir = data_dir.to_owned();
        let Some(stopped) = blocking(move || StoppedNode::open(&data_dir)).await? else { return Ok(None) };
        let mut options = Options::new(&stopped.copy);
        options.disk_free_floor = 0;
        let node_options = Settings::new(stopped.id, Default::default(), "").node_options();
        // The user knows the files by their place in the node's own folder.
        let copy = format!("{}/", stopped.copy.display());
        let without_copy = |error: io::Error| io::Error::new(error.kind(), error.to_string().replace(&copy, ""));
        let node = blocking(move || Node::open(options, node_options)).await.map_err(without_copy)?;
        let mut damage = Vec::new();
        let exported = export(&node, &mut damage).await.map_err(without_copy);
        let damaged_logs = damage.into_iter().map(|error| without_copy(error).to_string()).collect();
        let _ = node.broker().stop().await;
        let (path, queues_elsewhere) = exported?;
        let nodes = node.membership().borrow().nodes.len();
        Ok(Some(Self { node: stopped, path, nodes, queues_elsewhere, damaged_logs }))
    }

    /// The data folder, which lasts as long as this does.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Makes it the node's data folder, for a broker that runs alone. Returns where the cluster's files are kept. Blocks.
    pub fn adopt(self) -> io::Result<PathBuf> {
        self.node.replace_by(&self.path)
    }
}

async fn export(node: &Node, damage: &mut Vec<io::Error>) -> io::Result<(PathBuf, Vec<(String, String)>)> {
    replay(node, None, damage).await?;
    let membership = node.membership().borrow().clone();
    if membership.nodes.is_empty() {
        return Err(io::Error::other("the node has never joined its cluster, and holds nothing"));
    }
    let (mut shards, mut elsewhere) = (Vec::new(), Vec::new());
    for shard in membership.replicated_shards() {
        let files = if node.has_replica(shard) {
            Some(checkpoint(replay(node, Some(shard), damage).await?).await?)
        } else {
            None
        };
        if files.as_ref().is_none_or(|files| files.applied_state.is_empty()) {
            elsewhere.extend(node.queues_on(shard));
        }
        shards.push(files);
    }
    elsewhere.sort_unstable();
    let node = node.clone();
    Ok((blocking(move || node.export(shards)).await?, elsewhere))
}

async fn replay(node: &Node, shard: Option<ShardId>, damage: &mut Vec<io::Error>) -> io::Result<StateMachine> {
    let node = node.clone();
    let (wal, machine, problem) = blocking(move || {
        let folder = node.log_directory(shard)?;
        let (wal, problem) = match Wal::open(folder.clone(), u64::MAX) {
            Err(problem) if problem.kind() == io::ErrorKind::InvalidData => {
                wal::cut_at_damage(&folder)?;
                (Wal::open(folder, u64::MAX)?, Some(problem))
            }
            opened => (opened?, None),
        };
        let machine = match shard {
            None => StateMachine::Catalog(Arc::new(Catalog::open(node)?)),
            Some(shard) => StateMachine::Shard(Arc::new(Mutex::new(Shard::new(node.replica(shard)?, wal.clone())?))),
        };
        Ok((wal, machine, problem))
    })
    .await?;
    damage.extend(problem);
    wal.close().await;
    while let next = machine.applied().last_log_id.next_index()
        && next < wal.last_log_id().next_index()
    {
        let wal = wal.clone();
        let apply = move |machine: &StateMachine| match wal.read_batch(next, u64::MAX)? {
            entries if entries.first().is_some_and(|first| first.log_id.index == next) => machine.apply_all(&entries),
            _ => Err(io::Error::new(io::ErrorKind::InvalidData, format!("entry {next} is missing from a Raft log"))),
        };
        machine.with(apply).await?;
        machine.catch_up().await?;
    }
    Ok(machine)
}

async fn checkpoint(machine: StateMachine) -> io::Result<SnapshotFiles> {
    blocking(move || {
        let StateMachine::Shard(shard) = machine else { return Err(io::ErrorKind::InvalidInput.into()) };
        let replica = &shard.lock().replica;
        replica.checkpoint()?;
        replica.snapshot_builder()?()
    })
    .await
}
