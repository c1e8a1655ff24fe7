//! The durable part of the topology, stored as rows of the first shard. It shares that shard's log, so a change is
//! on the disk before any message that depends on it. A cluster keeps the same rows in a log of their own.

use std::io;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_128;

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

/// Where a queue's messages are.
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

/// Stored by position: add variants at the end.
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
        home: Placement,
        owner: Option<ClientId>,
    },
    Binding {
        vhost: Arc<str>,
        binding: Arc<Binding>,
    },
    /// The first vhost and user have been made. Once deleted, they must not come back.
    Founded,
    Vhost(VhostSpec),
    User(User),
    Permission(Permission),
    TopicPermission(TopicPermission),
    Policy(Policy),
    Limit(Limit),
    Parameter(Parameter),
    Link(LinkParameter),
    AccessSecret(AccessSecret),
}

impl Record {
    /// The first byte makes a record load after all that it refers to.
    pub(crate) fn key(&self) -> Vec<u8> {
        let (rank, identity) = match self {
            Self::Founded => (10, Vec::new()),
            Self::Vhost(spec) => (20, codec::encode(&spec.name)),
            Self::User(user) => (30, codec::encode(&user.name)),
            Self::AccessSecret(it) => (35, codec::encode(&it.user)),
            Self::Permission(it) => (40, codec::encode(&(&it.user, &it.vhost))),
            Self::TopicPermission(it) => (50, codec::encode(&(&it.user, &it.vhost, &it.exchange))),
            Self::Policy(it) => (60, codec::encode(&(&it.vhost, &it.name, it.operator))),
            Self::Limit(it) => (70, codec::encode(&(it.what, &it.of))),
            Self::Parameter(it) => (80, codec::encode(&it.name)),
            Self::Link(it) => (130, codec::encode(&(&it.vhost, &it.component, &it.name))),
            Self::Exchange { vhost, spec, .. } => (100, codec::encode(&(vhost, &spec.name))),
            Self::Queue { vhost, spec, .. } => (110, codec::encode(&(vhost, &spec.name))),
            Self::Binding { vhost, binding } => (120, codec::encode(&(vhost, binding))),
        };
        [&[rank][..], &XxHash3_128::oneshot(&identity).to_le_bytes()].concat()
    }

    /// The vhost of a record that is deleted after it, and not in one frame with it.
    pub(crate) fn vhost(&self) -> Option<&str> {
        match self {
            Self::Exchange { vhost, .. } | Self::Queue { vhost, .. } | Self::Binding { vhost, .. } => Some(vhost),
            Self::Policy(policy) => Some(&policy.vhost),
            _ => None,
        }
    }
}

/// Changes to the catalog that survive a crash together.
#[derive(Default)]
pub(crate) struct Edit {
    rows: Vec<(Vec<u8>, Option<Vec<u8>>)>,
    /// Dropped after their records. A crash in between leaves orphans, which the next start sweeps.
    queues_to_drop: Vec<Placement>,
}

impl Edit {
    pub(crate) fn put(&mut self, record: &Record) {
        self.rows.push((record.key(), Some(codec::encode(record))));
    }

    pub(crate) fn remove(&mut self, record: &Record) {
        self.rows.push((record.key(), None));
    }

    pub(crate) fn drop_queue(&mut self, home: Placement) {
        self.queues_to_drop.push(home);
    }

    /// Logs the changes, and returns whether any is durable. [`Shards::catalog_synced`] waits for those.
    pub(crate) fn commit(mut self, shards: &Shards) -> bool {
        let durable = !self.rows.is_empty();
        if let Some(cluster) = shards.cluster() {
            let mut state = cluster.state.lock();
            self.rows.into_iter().for_each(|(key, value)| state.set_record(key, value));
        } else if durable {
            shards.change_catalog(|shard| {
                self.rows
                    .into_iter()
                    .for_each(|(key, value)| shard.log_and_apply(CATALOG, Command::Row { key, value }));
                let beside_catalog = self.queues_to_drop.extract_if(.., |home| home.shard == ShardId::FIRST);
                beside_catalog.for_each(|home| shard.log_and_apply(home.id, Command::Drop));
            });
        }
        for home in self.queues_to_drop {
            shards
                .serving(home.shard)
                .into_iter()
                .for_each(|it| it.with(|shard| shard.log_and_apply(home.id, Command::Drop)));
        }
        durable
    }
}

/// The shards that hold queues or delayed exchanges. It blocks.
pub(crate) fn shards_in_use(first: &Engine) -> io::Result<std::collections::BTreeSet<ShardId>> {
    let (mut keys, mut shards) = (vec![100]..vec![120], std::collections::BTreeSet::new());
    while !keys.is_empty() {
        for encoded in first.next_rows(CATALOG, &mut keys)?.rows.into_values() {
            if let Record::Queue { home, .. } | Record::Exchange { delay_queue: Some(home), .. } =
                codec::decode(&encoded)?
            {
                shards.insert(home.shard);
            }
        }
    }
    Ok(shards)
}

/// Blocks while it reads the index.
pub(crate) fn load(first: &Engine) -> io::Result<impl Iterator<Item = io::Result<Record>>> {
    Ok(first.rows(CATALOG)?.into_values().map(|encoded| codec::decode(&encoded)))
}
