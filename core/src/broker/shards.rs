use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::cluster::{Cluster, LeaseEpoch, Relay, owner_of};
use super::topology::{Placement, QueueAddr, ShardClass};
use crate::engine::Engine;
use crate::shard::{Position, Shard};
use crate::types::error::Result;
use crate::types::ids::{ClientId, ConsumerId, QueueKey};
use crate::types::queue_config::QueueConfig;
use crate::types::stats::{ConsumerStats, QueueStats};

/// How clients reach a shard.
#[derive(Clone)]
pub(crate) enum ShardRef {
    Local(Arc<Engine>),
    Relayed(Arc<Relay>),
}

impl ShardRef {
    /// A client's consumers, each with the name of its queue.
    pub(crate) fn subscriptions_of(&self, client: ClientId) -> Vec<(ConsumerId, Arc<str>)> {
        match self {
            Self::Local(engine) => engine.with(|shard| shard.subscriptions_of(client)),
            Self::Relayed(relay) => relay.subscriptions_of(client),
        }
    }
}

/// A broker's shards: the durable ones, then the scratch ones. On a single node the first also holds the catalog.
#[derive(Clone)]
pub(crate) struct Shards {
    refs: Vec<ShardRef>,
    mode: Mode,
}

/// Who keeps the catalog.
#[derive(Clone)]
enum Mode {
    Standalone(Arc<Standalone>),
    Cluster(Arc<Cluster>),
}

struct Standalone {
    first: Arc<Engine>,
    durable: u64,
    last_queue: AtomicU64,
    /// Where the last change to the catalog ends.
    catalog_end: AtomicU64,
}

impl Shards {
    /// Clients note shards in the bits of one word.
    pub(crate) const MAX: usize = 64;

    pub(crate) fn new(engines: Vec<Arc<Engine>>) -> Self {
        let durable = engines.iter().filter(|engine| engine.is_durable()).count() as u64;
        let standalone = Standalone { first: engines[0].clone(), durable, last_queue: 0.into(), catalog_end: 0.into() };
        Self { refs: engines.into_iter().map(ShardRef::Local).collect(), mode: Mode::Standalone(Arc::new(standalone)) }
    }

    /// A replicated shard is always relayed, so that its clients outlast a change of its leader.
    pub(crate) fn in_cluster(cluster: Arc<Cluster>) -> Self {
        let relay =
            |shard| ShardRef::Relayed(Arc::new(Relay::new(shard, owner_of(shard), cluster.applied.subscribe())));
        let refs =
            (0..).take(Self::MAX).map(|shard| cluster.serving(shard).map_or_else(|| relay(shard), ShardRef::Local));
        Self { refs: refs.collect(), mode: Mode::Cluster(cluster) }
    }

    /// For tasks that end when this node stops serving the shard.
    pub(crate) fn with_local(&self, shard: u8, engine: Arc<Engine>) -> Self {
        let mut shards = self.clone();
        shards.refs[usize::from(shard)] = ShardRef::Local(engine);
        shards
    }

    #[inline]
    pub(crate) fn cluster(&self) -> Option<&Arc<Cluster>> {
        if let Mode::Cluster(cluster) = &self.mode { Some(cluster) } else { None }
    }

    /// `None` while this node may be routing by an old topology.
    #[inline]
    pub(crate) fn lease(&self) -> Option<LeaseEpoch> {
        self.cluster().map_or(Some(LeaseEpoch::default()), |cluster| cluster.node_lease.lease())
    }

    #[inline]
    pub(crate) fn get(&self, shard: u8) -> &ShardRef {
        &self.refs[usize::from(shard)]
    }

    /// Those among some bits.
    pub(crate) fn select(&self, mut bits: u64) -> impl Iterator<Item = (u8, &ShardRef)> {
        std::iter::from_fn(move || {
            let shard = bits.trailing_zeros();
            bits &= bits.checked_sub(1)?;
            Some((shard as u8, self.refs.get(shard as usize)?))
        })
    }

    pub(crate) fn relay(&self, shard: u8) -> Option<&Arc<Relay>> {
        if let ShardRef::Relayed(relay) = self.refs.get(usize::from(shard))? { Some(relay) } else { None }
    }

    pub(crate) fn relays(&self) -> impl Iterator<Item = &Arc<Relay>> {
        self.numbers().filter_map(|shard| self.relay(shard))
    }

    fn numbers(&self) -> impl Iterator<Item = u8> + use<> {
        (0..).take(self.refs.len())
    }

    /// Those that may hold queues.
    pub(crate) fn in_use(&self) -> impl Iterator<Item = u8> {
        self.numbers().filter(|&shard| self.cluster().is_none_or(|cluster| cluster.is_in_use(shard)))
    }

    /// The shard, if this node serves it at the moment.
    pub(crate) fn serving(&self, shard: u8) -> Option<Arc<Engine>> {
        match self.get(shard) {
            ShardRef::Local(engine) => Some(engine.clone()),
            ShardRef::Relayed(_) => self.cluster()?.serving(shard),
        }
    }

    /// All that this node serves at the moment.
    pub(crate) fn engines(&self) -> impl Iterator<Item = (u8, Arc<Engine>)> {
        self.numbers().filter_map(|shard| Some((shard, self.serving(shard)?)))
    }

    /// Those of another node's queue are up to a few seconds old.
    pub(crate) fn queue_stats(&self, place: QueueAddr) -> QueueStats {
        let mut found = QueueStats::default();
        self.each_queue_stats(place.shard, [place.key], |stats| found = stats);
        found
    }

    pub(crate) fn each_queue_stats(
        &self,
        shard: u8,
        keys: impl IntoIterator<Item = QueueKey>,
        take: impl FnMut(QueueStats),
    ) {
        let keys = keys.into_iter();
        if let Some(engine) = self.serving(shard) {
            return engine.with(|shard| keys.map(|key| shard.queue_stats(key).unwrap_or_default()).for_each(take));
        }
        let known = |key| self.cluster()?.remote_stats.with(QueueAddr { shard, key }, |figure| figure.0.clone());
        keys.map(|key| known(key).unwrap_or_default()).for_each(take);
    }

    pub(crate) fn consumer_stats(&self, place: QueueAddr) -> Vec<ConsumerStats> {
        match self.serving(place.shard) {
            Some(engine) => engine.with(|shard| shard.consumer_stats(place.key)),
            None => {
                self.cluster().and_then(|it| it.remote_stats.with(place, |figure| figure.1.clone())).unwrap_or_default()
            }
        }
    }

    /// Ends a single node's start, once every stored queue has been configured.
    pub(crate) fn handle_restored(&self) {
        let Mode::Standalone(standalone) = &self.mode else { return };
        for (_, engine) in self.engines() {
            let highest = engine.with(|shard| {
                shard.drop_unconfigured();
                shard.highest_queue
            });
            standalone.last_queue.fetch_max(highest, Ordering::Relaxed);
        }
    }

    /// A fresh id, and the shard whose turn it is.
    pub(crate) fn place_queue(&self, class: ShardClass) -> Placement {
        let standalone = match &self.mode {
            Mode::Standalone(standalone) => standalone,
            Mode::Cluster(cluster) => return cluster.state.lock().place_queue(class),
        };
        let id = standalone.last_queue.fetch_add(1, Ordering::Relaxed) + 1;
        let (first, count) = match class {
            ShardClass::Durable { .. } => (0, standalone.durable),
            ShardClass::Scratch => (standalone.durable, self.refs.len() as u64 - standalone.durable),
        };
        Placement { shard: (first + id % count) as u8, id }
    }

    /// Creates a queue or changes its settings. The node that serves its shard does the same.
    pub(crate) fn configure(&self, shard: u8, settings: Arc<QueueConfig>) -> QueueKey {
        let id = settings.queue_id;
        let is_restoring = self.cluster().is_some_and(|cluster| cluster.state.lock().is_restoring);
        match (self.serving(shard).filter(|_| !is_restoring), self.get(shard)) {
            (Some(engine), ShardRef::Local(_)) => return engine.with(|shard| shard.configure(id, settings)),
            (Some(engine), ShardRef::Relayed(_)) => drop(engine.with(|shard| shard.configure_unless_dropped(settings))),
            (None, _) => {}
        }
        QueueKey::by_id(id)
    }

    /// On a single node.
    pub(crate) fn change_catalog(&self, change: impl FnOnce(&mut Shard)) {
        let Mode::Standalone(standalone) = &self.mode else { return };
        standalone.first.with(|shard| {
            change(shard);
            standalone.catalog_end.store(shard.dispatch_and_request_fsync(None).0, Ordering::Release);
        });
    }

    /// The shard that has the catalog, if the last change to that is not synced. A cluster applies only what is.
    pub(crate) fn unsynced_catalog(&self) -> Option<(&Engine, Position)> {
        let Mode::Standalone(standalone) = &self.mode else { return None };
        let end = Position(standalone.catalog_end.load(Ordering::Acquire));
        (!standalone.first.is_synced(end)).then_some((&standalone.first, end))
    }

    pub(crate) async fn catalog_synced(&self) -> Result<()> {
        let Some((engine, end)) = self.unsynced_catalog() else { return Ok(()) };
        engine.synced(end).await
    }
}
