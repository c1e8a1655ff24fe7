//! Reads a node's identity from its data folder, and the data that it stored as a single node.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::membership::{BASE_GROUPS, MAX_NODES, MemberId, NodeId, node_of};
use crate::broker::Broker;
use crate::broker::definitions::initial_records;
use crate::shard::CATALOG;
use crate::store::DataDir;
use crate::types::codec;
use crate::types::ids::QueueId;
use crate::types::options::Options;

const IDENTITY_FILE: &str = "member";

#[derive(Clone, Copy, Debug)]
pub struct NodeIdentity {
    pub member: MemberId,
    /// Whether the folder holds shards from running as a single node.
    pub has_standalone_data: bool,
}

/// The catalog that a cluster starts with.
#[derive(Serialize, Deserialize)]
pub struct InitialCatalog {
    pub(super) records: BTreeMap<ByteBuf, ByteBuf>,
    pub(super) last_queue: QueueId,
    /// How many shards the bootstrapping node brings from running as a single node.
    pub(super) shards: u8,
}

pub(super) fn read_identity(root: &DataDir) -> io::Result<Option<MemberId>> {
    root.read_cluster_file(IDENTITY_FILE)?.map(|stored| codec::decode(&stored)).transpose()
}

/// Reads this node's member id, or creates it on the first start.
pub(super) fn identify(root: &DataDir, node: NodeId) -> io::Result<NodeIdentity> {
    let refuse = |problem: String| Err(io::Error::new(io::ErrorKind::InvalidInput, problem));
    if !(1..=MAX_NODES).contains(&node) {
        return refuse(format!("a node's id must be from 1 to {MAX_NODES}"));
    }
    let member = match read_identity(root)? {
        Some(member) => member,
        None => {
            let member = crate::types::host::unique_number() << 8 | u64::from(node);
            root.write_cluster_file(IDENTITY_FILE, &codec::encode(&member))?;
            member
        }
    };
    root.mark_as_used()?;
    if node_of(member) != node {
        return refuse(format!("it belongs to node {}, not to node {node}", node_of(member)));
    }
    Ok(NodeIdentity { member, has_standalone_data: root.stored_shards() > 0 })
}

/// Builds the catalog of a new cluster: the default records, or those that this node stored as a single node. In that
/// case it also opens and closes the shards, so that their indexes are complete and they can become replicas.
pub(super) fn read_initial_catalog(root: &DataDir, options: &Options) -> io::Result<InitialCatalog> {
    let shards = root.stored_shards();
    if shards == 0 {
        let records = initial_records(options)?.iter().map(|it| (it.key().into(), codec::encode(it).into())).collect();
        return Ok(InitialCatalog { records, last_queue: 0, shards: 0 });
    }
    if shards > BASE_GROUPS {
        return Err(io::Error::other(format!("it has {shards} durable shards, and a cluster takes {BASE_GROUPS}")));
    }
    let options = Options { durable_shards: shards, scratch_shards: 1, ..options.clone() };
    let (broker, workers) = Broker::open_shards(root, options)?;
    let engines: Vec<Arc<_>> = broker.0.shards.engines().into_iter().map(|(_, engine)| engine).collect();
    let records = engines[0].rows(CATALOG)?.into_iter().map(|(key, value)| (key.into(), value.into())).collect();
    let last_queue = engines.iter().map(|engine| engine.with(|shard| shard.highest_queue)).max().unwrap_or(0);
    drop(workers);
    broker.0.environment.health.failed_with().map_or(Ok(()), |problem| Err(io::Error::other(problem)))?;
    Ok(InitialCatalog { records, last_queue, shards: shards as u8 })
}
