//! Turns a cluster's data into a single node's data folder, for a backup or for a survivor that must run alone.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::data_dir::read_identity;
use super::membership::{NodeId, node_of};
use super::relay::LeaderHandle;
use super::{Cluster, Node, SnapshotFiles};
use crate::broker::topology::Record;
use crate::store::{DataDir, make_standalone};
use crate::types::error::{Error, Result};
use crate::types::shard_id::ShardId;
use crate::types::spec::Destination;
use crate::types::{codec, host};

/// A shard that this node leads. Until this is dropped, it passes nothing on to other shards.
pub struct HeldShard(Arc<LeaderHandle>, Arc<DataDir>);

impl HeldShard {
    /// Takes a checkpoint, and returns its files.
    pub async fn checkpoint(&self) -> io::Result<SnapshotFiles> {
        let Self(leader, root) = self;
        leader.engine.with(|shard| {
            shard.run_dirty_queues();
            shard.replica().request_checkpoint();
        });
        while leader.engine.with(|shard| shard.replication().awaits_checkpoint()) && !leader.ended.is_cancelled() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        let (engine, root) = (leader.engine.clone(), root.clone());
        host::blocking(move || SnapshotFiles::of(&engine, &root)).await
    }

    /// Lets the shard go on. Returns false if another leader may have done so already, which spoils the checkpoint.
    pub fn release(self) -> bool {
        !self.0.ended.is_cancelled()
    }
}

impl Drop for HeldShard {
    fn drop(&mut self) {
        self.0.engine.with(|shard| shard.intents().resume());
    }
}

impl Node {
    /// Returns `None` unless this node leads the shard.
    pub fn hold_shard(&self, shard: ShardId) -> Option<HeldShard> {
        let leader = self.cluster.leader_handle(shard)?;
        leader.engine.with(|shard| shard.intents().pause());
        Some(HeldShard(leader, self.root.clone()))
    }

    pub fn has_replica(&self, shard: ShardId) -> bool {
        self.root.has_replica(shard)
    }

    /// Makes a single node's data folder inside this node's, and returns its path. `shards` are in the order of their
    /// ids, with `None` for one that is lost.
    pub fn export(&self, shards: Vec<Option<SnapshotFiles>>) -> io::Result<PathBuf> {
        let path = DataDir::new_copy(&self.broker.0.options.data_dir)?;
        self.cluster.export_to(&path, shards).map(|()| path)
    }

    /// The durable queues in a shard, each with its vhost.
    pub fn queues_on(&self, shard: ShardId) -> Vec<(String, String)> {
        let configs = self.broker.0.all_vhosts().into_iter().flat_map(|vhost| vhost.read().queue_configs_on(shard));
        configs.map(|config| (config.vhost.to_string(), config.name.to_string())).collect()
    }
}

impl Cluster {
    /// Fills the empty data folder at `path` from the running cluster.
    pub(crate) async fn back_up_to(self: &Arc<Self>, path: PathBuf) -> Result<()> {
        self.refresh_catalog(None).await?;
        let replication = self.replication.get().and_then(|it| it.upgrade()).ok_or_else(Error::cut_off)?;
        let failed = |error| Error::Unavailable(format!("cannot make a backup: {error}"));
        let shards = replication.copy_shards().await.map_err(failed)?;
        let cluster = self.clone();
        host::blocking(move || cluster.export_to(&path, shards.into_iter().map(Some).collect())).await.map_err(failed)
    }

    fn export_to(&self, path: &Path, mut shards: Vec<Option<SnapshotFiles>>) -> io::Result<()> {
        let records =
            self.state.lock().records.values().map(|record| codec::decode(record)).collect::<io::Result<_>>()?;
        let catalog = durable_among(records).map(|record| (record.key(), codec::encode(&record))).collect();
        shards.resize_with(shards.len().max(self.membership.borrow().groups.len()), || None);
        for (number, files) in shards.into_iter().enumerate() {
            let folder = self.root.shard_in(path, number);
            match files {
                Some(files) => self.root.disk.rename(&files.folder.path, &folder.path)?,
                None => self.root.disk.create_directory(&folder.path)?,
            }
            make_standalone(&folder, if number == 0 { &catalog } else { const { &BTreeMap::new() } })?;
        }
        Ok(())
    }
}

/// The records that a single node would store.
fn durable_among(mut records: Vec<Record>) -> impl Iterator<Item = Record> {
    let mut transient = BTreeSet::new();
    records.retain(|record| match record {
        Record::Queue { vhost, spec, .. } if !spec.durable || spec.exclusive => {
            !transient.insert((vhost.clone(), true, spec.name.clone()))
        }
        Record::Exchange { vhost, spec, .. } if !spec.durable => {
            !transient.insert((vhost.clone(), false, spec.name.clone()))
        }
        record => !matches!(record, Record::Hold { .. } | Record::Tracing { .. }),
    });
    records.into_iter().filter(move |record| {
        let Record::Binding { vhost, binding } = record else { return true };
        let to_queue = matches!(binding.destination, Destination::Queue(_));
        let ends = [(false, binding.source.as_str()), (to_queue, binding.destination.name())];
        !ends.into_iter().any(|(is_queue, name)| transient.contains(&(vhost.clone(), is_queue, name.to_owned())))
    })
}

/// The locked folder of a node that is not running, and a copy of it that may be opened. The copy goes with this.
pub struct StoppedNode {
    root: DataDir,
    pub id: NodeId,
    pub copy: PathBuf,
}

impl StoppedNode {
    /// Returns `None` for a single node's folder.
    pub fn open(path: &Path) -> io::Result<Option<Self>> {
        let Some(root) = DataDir::of_stopped_node(path)? else { return Ok(None) };
        let member = read_identity(&root)?.ok_or_else(|| io::Error::other("its file cluster/member is missing"))?;
        Ok(Some(Self { id: node_of(member), copy: root.copy_of_node()?, root }))
    }

    /// Makes the node's folder a single node's, with the shards of an [export](Node::export). Returns where the
    /// cluster's files have been moved.
    pub fn replace_by(&self, export: &Path) -> io::Result<PathBuf> {
        self.root.take_shards_from(export)
    }
}

impl Drop for StoppedNode {
    fn drop(&mut self) {
        let _ = self.root.disk.remove_directory(&self.copy);
    }
}
