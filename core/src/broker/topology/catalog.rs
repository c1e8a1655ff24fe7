//! The catalog: the stored form of the topology and of the other definitions.
//!
//! A single node keeps it as rows of the first shard, so that a change shares that shard's log with the messages that
//! depend on it. A cluster keeps the same records in a Raft group of their own.

use std::io;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use twox_hash::{XxHash3_64, XxHash3_128};

use crate::broker::auth::AccessSecret;
use crate::broker::definitions::{
    Limit, LinkParameter, Parameter, Permission, Policy, TopicPermission, User, VhostSpec,
};
use crate::broker::shards::Shards;
use crate::engine::Engine;
use crate::shard::{CATALOG, Command};
use crate::types::codec;
use crate::types::ids::{ClientId, QueueId};
use crate::types::shard_id::ShardId;
use crate::types::spec::{Binding, ExchangeSpec, QueueSpec};

/// Where a queue's messages are stored.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Placement {
    pub shard: ShardId,
    pub id: QueueId,
}

/// Which kind of shard a new queue needs.
#[derive(Clone, Copy)]
pub(crate) enum ShardClass {
    Durable { replicas: Option<u8> },
    Scratch,
}

/// One item of the catalog. Stored by position: add variants at the end.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Record {
    Exchange {
        vhost: Arc<str>,
        spec: Arc<ExchangeSpec>,
        delay_queue: Option<Placement>,
    },
    Queue {
        vhost: Arc<str>,
        spec: Arc<QueueSpec>,
        placement: Placement,
        owner: Option<ClientId>,
    },
    Binding {
        vhost: Arc<str>,
        binding: Arc<Binding>,
    },
    /// Marks that the default vhost and the first user have been created, so that they do not return once deleted.
    Initialized,
    Vhost(VhostSpec),
    User(User),
    Permission(Permission),
    TopicPermission(TopicPermission),
    Policy(Policy),
    Limit(Limit),
    Parameter(Parameter),
    Link(LinkParameter),
    AccessSecret(AccessSecret),
    /// The vhost's firehose is on. Only a cluster stores this.
    Tracing {
        vhost: String,
    },
    /// A node-owned queue is bound to an auto-delete exchange. See `holds.rs`.
    Hold {
        vhost: Arc<str>,
        exchange: String,
        queue: QueueId,
    },
}

impl Record {
    /// The record's row key. Its first byte orders the records so that each loads after everything it refers to.
    pub(crate) fn key(&self) -> Vec<u8> {
        let (rank, identity) = match self {
            Self::Initialized => (10, Vec::new()),
            Self::Vhost(spec) => (20, codec::encode(&spec.name)),
            Self::User(user) => (30, codec::encode(&user.name)),
            Self::AccessSecret(it) => (35, codec::encode(&it.user)),
            Self::Permission(it) => (40, codec::encode(&(&it.user, &it.vhost))),
            Self::TopicPermission(it) => (50, codec::encode(&(&it.user, &it.vhost, &it.exchange))),
            Self::Policy(it) => (60, codec::encode(&(&it.vhost, &it.name, it.operator))),
            Self::Limit(it) => (70, codec::encode(&(it.what, &it.of))),
            Self::Parameter(it) => (80, codec::encode(&it.name)),
            Self::Tracing { vhost } => (90, codec::encode(vhost)),
            Self::Link(it) => (130, codec::encode(&(&it.vhost, &it.component, &it.name))),
            Self::Exchange { vhost, spec, .. } => (100, codec::encode(&(vhost, &spec.name))),
            Self::Queue { vhost, spec, .. } => (110, codec::encode(&(vhost, &spec.name))),
            Self::Binding { vhost, binding } => (120, codec::encode(&(vhost, binding))),
            Self::Hold { vhost, exchange, queue } => (125, codec::encode(&(vhost, exchange, queue))),
        };
        [&[rank][..], &XxHash3_128::oneshot(&identity).to_le_bytes()].concat()
    }

    /// The vhost of a record that can outlive it: such records are deleted after their vhost, in later frames.
    pub(crate) fn vhost(&self) -> Option<&str> {
        match self {
            Self::Exchange { vhost, .. } | Self::Queue { vhost, .. } | Self::Binding { vhost, .. } => Some(vhost),
            Self::Hold { vhost, .. } => Some(vhost),
            Self::Policy(policy) => Some(&policy.vhost),
            _ => None,
        }
    }
}

/// Catalog changes that are logged atomically.
#[derive(Default)]
pub(crate) struct CatalogEdit {
    rows: Vec<(Vec<u8>, Option<Vec<u8>>)>,
    /// Queues whose messages are dropped after the records are logged. A crash in between leaves orphans, which the
    /// next start removes.
    queues_to_drop: Vec<Placement>,
}

impl CatalogEdit {
    pub(crate) fn put(&mut self, record: &Record) {
        self.rows.push((record.key(), Some(codec::encode(record))));
    }

    pub(crate) fn remove(&mut self, record: &Record) {
        self.rows.push((record.key(), None));
    }

    pub(super) fn has_records(&self) -> bool {
        !self.rows.is_empty()
    }

    pub(crate) fn drop_queue(&mut self, placement: Placement) {
        self.queues_to_drop.push(placement);
    }

    /// Logs the changes, and returns whether any is durable. [`Shards::catalog_synced`] waits for those.
    pub(crate) fn commit(mut self, shards: &Shards) -> bool {
        let durable = !self.rows.is_empty();
        if let Some(cluster) = shards.cluster() {
            let mut state = cluster.state.lock();
            for (key, value) in self.rows {
                state.set_record(key, value);
            }
        } else if durable {
            shards.change_catalog(|shard| {
                for (key, value) in self.rows {
                    shard.log_and_apply(CATALOG, Command::Row { key, value });
                }
                let beside_catalog = self.queues_to_drop.extract_if(.., |placement| placement.shard == ShardId::FIRST);
                for placement in beside_catalog {
                    shard.log_and_apply(placement.id, Command::Drop);
                }
            });
        }
        for placement in self.queues_to_drop {
            if let Some(engine) = shards.serving(placement.shard) {
                engine.with(|shard| shard.log_and_apply(placement.id, Command::Drop));
            }
        }
        durable
    }
}

/// The shards that hold queues or delayed exchanges, according to the stored catalog. Blocks.
pub(crate) fn shards_in_use(first: &Engine) -> io::Result<std::collections::BTreeSet<ShardId>> {
    let mut keys = vec![100]..vec![120];
    let mut shards = std::collections::BTreeSet::new();
    while !keys.is_empty() {
        for encoded in first.next_rows(CATALOG, &mut keys)?.rows.into_values() {
            if let Record::Queue { placement, .. } | Record::Exchange { delay_queue: Some(placement), .. } =
                codec::decode(&encoded)?
            {
                shards.insert(placement.shard);
            }
        }
    }
    Ok(shards)
}

/// Reads a single node's catalog records, in the order in which to restore them. Blocks.
pub(crate) fn load(first: &Engine) -> io::Result<impl Iterator<Item = io::Result<Record>>> {
    Ok(decode_all(first.rows(CATALOG)?.into_values().collect()))
}

/// Decodes records that are in the order of their keys. Those keys are hashes, so bindings are first grouped by their
/// ends: restoring a million in random order is several times slower, and scatters each queue's over the memory.
pub(crate) fn decode_all(mut encoded: Vec<impl AsRef<[u8]>>) -> impl Iterator<Item = io::Result<Record>> {
    const BINDING: u8 = 2;
    let is_binding = |record: &[u8]| record.first() == Some(&BINDING);
    let ends = |record: &[u8]| {
        let ((_, vhost, source, _, destination), _) =
            codec::decode_next::<(u8, &[u8], &[u8], u8, &[u8])>(record).ok()?;
        Some([XxHash3_64::oneshot_with_seed(XxHash3_64::oneshot(vhost), source), XxHash3_64::oneshot(destination)])
    };
    let start = encoded.iter().position(|it| is_binding(it.as_ref())).unwrap_or(0);
    let end = encoded.iter().rposition(|it| is_binding(it.as_ref())).map_or(0, |last| last + 1);
    encoded[start..end].sort_by_cached_key(|it| ends(it.as_ref()));
    encoded.into_iter().map(|it| codec::decode(it.as_ref()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::spec::Destination;

    #[test]
    fn bindings_are_decoded_grouped_by_their_ends_and_other_records_stay_in_place() {
        let binding = |number: usize| {
            let (source, destination) = (format!("x{}", number % 2), Destination::Queue(format!("q{}", number % 3)));
            let binding = Binding { source, destination, key: number.to_string(), arguments: Default::default() };
            Record::Binding { vhost: "/".into(), binding: Arc::new(binding) }
        };
        let records = [Record::Initialized].into_iter().chain((0..60).map(binding)).chain([Record::Initialized]);
        let decoded = decode_all(records.map(|it| codec::encode(&it)).collect());
        let ends = |record| match record {
            Ok(Record::Binding { binding, .. }) => Some((binding.source.clone(), binding.destination.clone())),
            _ => None,
        };
        let mut runs: Vec<_> = decoded.map(ends).collect();
        runs.dedup();
        assert_eq!((runs.len(), &runs[0], &runs[7]), (8, &None, &None));
    }
}
