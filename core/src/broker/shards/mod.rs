//! A broker's shards, and how it reaches them. This is where a single node and a cluster's node differ, so that the
//! code above need not.

pub(crate) mod barrier;
mod placement;
pub(super) mod shard_ref;

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use self::barrier::{Barrier, Barriers};
use self::shard_ref::ShardRef;
pub(crate) use super::cluster::LeaseEpoch;
use super::cluster::{Cluster, Relay, SHARD_IDS, owner_of};
use super::topology::QueueAddr;
use crate::engine::Engine;
use crate::shard::{Position, Shard};
use crate::types::budget::MemoryBudget;
use crate::types::error::Result;
use crate::types::ids::QueueKey;
use crate::types::mailbox::Mailbox;
use crate::types::planted::Planted;
use crate::types::shard_id::ShardId;
use crate::types::stats::{ConsumerStats, QueueStats};

/// On a single node, the durable shards come first and the scratch shards after them.
#[derive(Clone)]
pub(crate) struct Shards {
    /// Indexed by shard id. A cluster has many more ids than shards, so its relays are made on first use.
    refs: Arc<[OnceLock<ShardRef>]>,
    /// A shard that is reached directly, whatever `refs` has for it. See [`Self::with_local`].
    local_override: Option<(ShardId, ShardRef)>,
    mode: Mode,
    /// What is published to them counts against this.
    pub budget: MemoryBudget,
}

#[derive(Clone)]
enum Mode {
    Standalone(Arc<Standalone>),
    Cluster(Arc<Cluster>),
}

struct Standalone {
    /// The first shard, which holds the catalog.
    first: Arc<Engine>,
    durable_shards: usize,
    last_queue: AtomicU64,
    /// The position in the first shard's log at which the last change to the catalog ends.
    catalog_end: AtomicU64,
}

impl Shards {
    pub(crate) fn standalone(engines: Vec<Arc<Engine>>, budget: &MemoryBudget) -> Self {
        let standalone = Standalone {
            first: engines[0].clone(),
            durable_shards: engines.iter().filter(|engine| engine.is_durable()).count(),
            last_queue: 0.into(),
            catalog_end: 0.into(),
        };
        let refs = engines.into_iter().map(|engine| ShardRef::Local(engine).into()).collect();
        Self { refs, local_override: None, mode: Mode::Standalone(Arc::new(standalone)), budget: budget.clone() }
    }

    /// The node's scratch shards are local. A replicated shard is relayed even on its leader, so that its clients
    /// outlast a change of leader.
    pub(crate) fn in_cluster(cluster: Arc<Cluster>, budget: &MemoryBudget) -> Self {
        let refs: Arc<[OnceLock<ShardRef>]> = (0..SHARD_IDS).map(|_| OnceLock::new()).collect();
        for (shard, engine) in cluster.led_shards() {
            refs[shard.index()].get_or_init(|| ShardRef::Local(engine));
        }
        Self { refs, local_override: None, mode: Mode::Cluster(cluster), budget: budget.clone() }
    }

    /// A copy that reaches one shard directly, for a task that ends when this node stops leading that shard.
    pub(crate) fn with_local(&self, shard: ShardId, engine: Arc<Engine>) -> Self {
        Self { local_override: Some((shard, ShardRef::Local(engine))), ..self.clone() }
    }

    #[inline]
    pub(crate) fn get(&self, shard: ShardId) -> &ShardRef {
        if let Some((local_override, shard_ref)) = &self.local_override
            && *local_override == shard
        {
            return shard_ref;
        }
        self.refs[shard.index()].get_or_init(|| {
            ShardRef::Relayed(Arc::new(Relay::new(
                shard,
                self.cluster().expect("a single node has made all its shards"),
            )))
        })
    }

    #[inline]
    pub(crate) fn cluster(&self) -> Option<&Arc<Cluster>> {
        if let Mode::Cluster(cluster) = &self.mode { Some(cluster) } else { None }
    }

    /// The relays that have been used so far.
    pub(crate) fn relays(&self) -> impl Iterator<Item = &Arc<Relay>> {
        self.refs.iter().filter_map(|shard_ref| shard_ref.get()?.relay())
    }

    /// The shards that may hold queues.
    pub(crate) fn in_use(&self) -> Vec<ShardId> {
        match &self.mode {
            Mode::Standalone(_) => (0..self.refs.len()).map(ShardId::from_index).collect(),
            Mode::Cluster(cluster) => cluster.membership.borrow().shards_in_use().collect(),
        }
    }

    /// The shard's engine, if this node serves the shard at the moment.
    pub(crate) fn serving(&self, shard: ShardId) -> Option<Arc<Engine>> {
        match self.get(shard) {
            ShardRef::Local(engine) => Some(engine.clone()),
            ShardRef::Relayed(_) => self.cluster()?.serving(shard),
        }
    }

    /// All shards that this node serves at the moment.
    pub(crate) fn engines(&self) -> Vec<(ShardId, Arc<Engine>)> {
        match &self.mode {
            Mode::Standalone(_) => self.in_use().into_iter().filter_map(|id| Some((id, self.serving(id)?))).collect(),
            Mode::Cluster(cluster) => cluster.led_shards(),
        }
    }

    /// `None` while this node may be routing by an outdated topology. A single node's lease never ends.
    #[inline]
    pub(crate) fn lease(&self) -> Option<LeaseEpoch> {
        self.cluster().map_or(Some(LeaseEpoch::default()), |cluster| cluster.node_lease.lease())
    }

    /// The session of this node to which a new client belongs. Fails while the node takes no clients.
    pub(crate) fn session_epoch(&self) -> Result<Option<u64>> {
        self.cluster().map(|cluster| cluster.current_session()).transpose()
    }

    /// Whether a client of this session may still act. `None` is the broker itself, or a client of a single node.
    #[inline]
    pub(crate) fn is_current(&self, session: Option<u64>) -> bool {
        session.is_none()
            || self.cluster().is_none_or(|it| *it.joined.borrow() == session)
            || Planted::NoFencing.is_on()
    }

    /// Whether this node has been out of touch for so long that its consumers' messages may have gone to others.
    pub(crate) fn may_have_lost_messages(&self, session: Option<u64>) -> bool {
        self.cluster().is_some_and(|cluster| cluster.node_lease.has_long_expired() || !self.is_current(session))
    }

    pub(crate) fn is_durable(&self, shard: ShardId) -> bool {
        match &self.mode {
            Mode::Standalone(standalone) => shard.index() < standalone.durable_shards,
            Mode::Cluster(_) => owner_of(shard).is_none(),
        }
    }

    /// Whether a shard can keep a change that another loses. A single node's scratch shards keep nothing.
    pub(crate) fn has_own_fate(&self, shard: ShardId) -> bool {
        self.cluster().is_some() || self.is_durable(shard)
    }

    /// Whether work that spans shards needs an intent to be atomic.
    pub(crate) fn has_several_logs(&self) -> bool {
        !matches!(&self.mode, Mode::Standalone(standalone) if standalone.durable_shards == 1)
    }

    /// The statistics of a queue that another node leads are up to a few seconds old.
    pub(crate) fn queue_stats(&self, addr: QueueAddr) -> QueueStats {
        let mut found = QueueStats::default();
        self.each_queue_stats(addr.shard, [addr.key], |stats| found = stats);
        found
    }

    pub(crate) fn each_queue_stats(
        &self,
        shard: ShardId,
        keys: impl IntoIterator<Item = QueueKey>,
        mut take: impl FnMut(QueueStats),
    ) {
        if let Some(engine) = self.serving(shard) {
            return engine.with(|shard| {
                for key in keys {
                    take(shard.inspect().queue_stats(key).unwrap_or_default());
                }
            });
        }
        for key in keys {
            let known = self.cluster().and_then(|it| it.remote_stats.with(QueueAddr { shard, key }, |it| it.0.clone()));
            take(known.unwrap_or_default());
        }
    }

    pub(crate) fn consumer_stats(&self, addr: QueueAddr) -> Vec<ConsumerStats> {
        match self.serving(addr.shard) {
            Some(engine) => engine.with(|shard| shard.inspect().consumer_stats(addr.key)),
            None => self.cluster().and_then(|it| it.remote_stats.with(addr, |it| it.1.clone())).unwrap_or_default(),
        }
    }

    /// Changes the catalog of a single node.
    pub(crate) fn change_catalog(&self, change: impl FnOnce(&mut Shard)) {
        let Mode::Standalone(standalone) = &self.mode else { return };
        standalone.first.with(|shard| {
            change(shard);
            standalone.catalog_end.store(shard.log().dispatch_and_request_fsync(None).0, Ordering::Release);
        });
    }

    /// The shard that holds the catalog, and where its last change ends, if that change is not yet fsynced. A cluster
    /// applies only what is committed.
    fn unsynced_catalog(&self) -> Option<(&Arc<Engine>, Position)> {
        let Mode::Standalone(standalone) = &self.mode else { return None };
        let end = Position(standalone.catalog_end.load(Ordering::Acquire));
        (!standalone.first.is_synced(end)).then_some((&standalone.first, end))
    }

    /// A message is no safer than the declaration of its queue, which may be in another shard's log.
    pub(crate) fn add_catalog_barrier(&self, barriers: &mut Barriers, mailbox: &Arc<Mailbox>) {
        if !barriers.is_empty()
            && let Some((engine, _)) = self.unsynced_catalog()
            && !barriers.iter().any(|barrier| barrier.is_fsync_of(engine))
        {
            barriers.push(Barrier::request_fsync(engine, mailbox));
        }
    }

    pub(crate) async fn catalog_synced(&self) -> Result<()> {
        let Some((engine, end)) = self.unsynced_catalog() else { return Ok(()) };
        engine.synced(end).await
    }
}
