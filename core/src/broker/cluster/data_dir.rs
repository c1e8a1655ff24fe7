//! A node's data folder: who it is, and what it kept as a single node.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::membership::{BASE_GROUPS, MAX_NODES, MemberId, NodeId, node_of};
use crate::broker::Broker;
use crate::broker::definitions::first_records;
use crate::shard::CATALOG;
use crate::store::Root;
use crate::types::codec;
use crate::types::ids::QueueId;
use crate::types::options::Options;

const IDENTITY: &str = "member";

#[derive(Clone, Copy, Debug)]
pub struct NodeIdentity {
    pub member: MemberId,
    /// Whether the folder holds what a single node stored.
    pub has_legacy: bool,
}

/// The catalog that a cluster starts with.
#[derive(Serialize, Deserialize)]
pub struct InitialCatalog {
    pub(super) records: BTreeMap<ByteBuf, ByteBuf>,
    pub(super) last_queue: QueueId,
    /// How many shards the founder brings.
    pub(super) shards: u8,
}

pub(super) fn identify(root: &Root, node: NodeId) -> io::Result<NodeIdentity> {
    let refuse = |problem: String| Err(io::Error::new(io::ErrorKind::InvalidInput, problem));
    if !(1..=MAX_NODES).contains(&node) {
        return refuse(format!("a node's id must be from 1 to {MAX_NODES}"));
    }
    let member = match root.read_cluster_file(IDENTITY)? {
        Some(stored) => codec::decode(&stored)?,
        None => {
            let member = uuid::Uuid::new_v4().as_u64_pair().1 << 8 | u64::from(node);
            root.write_cluster_file(IDENTITY, &codec::encode(&member))?;
            member
        }
    };
    root.mark_as_used()?;
    if node_of(member) != node {
        return refuse(format!("it belongs to node {}, not to node {node}", node_of(member)));
    }
    Ok(NodeIdentity { member, has_legacy: root.stored_shards() > 0 })
}

/// Leaves a single node's shards with all that they hold in their indexes, so that they can become replicas.
pub(super) fn read_initial_catalog(root: &Root, options: &Options) -> io::Result<InitialCatalog> {
    let shards = root.stored_shards();
    if shards == 0 {
        let records = first_records(options)?.iter().map(|it| (it.key().into(), codec::encode(it).into())).collect();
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
