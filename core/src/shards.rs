use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::client::ConsumerId;
use crate::cluster::relay::Relay;
use crate::cluster::{Cluster, Spell, owner_of};
use crate::engine::Engine;
use crate::error::Result;
use crate::shard::{ClientId, Position, QueueKey, Settings, Shard};
use crate::stats::{ConsumerStats, QueueStats};
use crate::topology::Place;
use crate::topology::catalog::{Home, Housing};

/// How clients reach a shard.
#[derive(Clone)]
pub(crate) enum Site {
    Local(Arc<Engine>),
    Relayed(Arc<Relay>),
}

impl Site {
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
    sites: Vec<Site>,
    keeper: Keeper,
}

/// Who keeps the catalog.
#[derive(Clone)]
enum Keeper {
    Alone(Arc<Alone>),
    Cluster(Arc<Cluster>),
}

struct Alone {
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
        let alone = Alone { first: engines[0].clone(), durable, last_queue: 0.into(), catalog_end: 0.into() };
        Self { sites: engines.into_iter().map(Site::Local).collect(), keeper: Keeper::Alone(Arc::new(alone)) }
    }

    /// A replicated shard is always relayed, so that its clients outlast a change of its leader.
    pub(crate) fn in_cluster(cluster: Arc<Cluster>) -> Self {
        let relay = |shard| Site::Relayed(Arc::new(Relay::new(shard, owner_of(shard), cluster.applied.subscribe())));
        let sites = (0..).take(Self::MAX).map(|shard| cluster.serving(shard).map_or_else(|| relay(shard), Site::Local));
        Self { sites: sites.collect(), keeper: Keeper::Cluster(cluster) }
    }

    /// For tasks that end when this node stops serving the shard.
    pub(crate) fn with_local(&self, shard: u8, engine: Arc<Engine>) -> Self {
        let mut shards = self.clone();
        shards.sites[usize::from(shard)] = Site::Local(engine);
        shards
    }

    #[inline]
    pub(crate) fn cluster(&self) -> Option<&Arc<Cluster>> {
        if let Keeper::Cluster(cluster) = &self.keeper { Some(cluster) } else { None }
    }

    /// `None` while this node may be routing by an old topology.
    #[inline]
    pub(crate) fn lease(&self) -> Option<Spell> {
        self.cluster().map_or(Some(Spell::default()), |cluster| cluster.standing.lease())
    }

    #[inline]
    pub(crate) fn site(&self, shard: u8) -> &Site {
        &self.sites[usize::from(shard)]
    }

    /// Those among some bits.
    pub(crate) fn sites(&self, mut bits: u64) -> impl Iterator<Item = (u8, &Site)> {
        std::iter::from_fn(move || {
            let shard = bits.trailing_zeros();
            bits &= bits.checked_sub(1)?;
            Some((shard as u8, self.sites.get(shard as usize)?))
        })
    }

    pub(crate) fn relay(&self, shard: u8) -> Option<&Arc<Relay>> {
        if let Site::Relayed(relay) = self.sites.get(usize::from(shard))? { Some(relay) } else { None }
    }

    pub(crate) fn relays(&self) -> impl Iterator<Item = &Arc<Relay>> {
        self.numbers().filter_map(|shard| self.relay(shard))
    }

    fn numbers(&self) -> impl Iterator<Item = u8> + use<> {
        (0..).take(self.sites.len())
    }

    /// Those that may hold queues.
    pub(crate) fn in_use(&self) -> impl Iterator<Item = u8> {
        self.numbers().filter(|&shard| self.cluster().is_none_or(|cluster| cluster.is_in_use(shard)))
    }

    /// The shard, if this node serves it at the moment.
    pub(crate) fn serving(&self, shard: u8) -> Option<Arc<Engine>> {
        match self.site(shard) {
            Site::Local(engine) => Some(engine.clone()),
            Site::Relayed(_) => self.cluster()?.serving(shard),
        }
    }

    /// All that this node serves at the moment.
    pub(crate) fn engines(&self) -> impl Iterator<Item = (u8, Arc<Engine>)> {
        self.numbers().filter_map(|shard| Some((shard, self.serving(shard)?)))
    }

    /// Those of another node's queue are up to a few seconds old.
    pub(crate) fn queue_stats(&self, place: Place) -> QueueStats {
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
        let known = |key| self.cluster()?.census.with(Place { shard, key }, |figure| figure.0.clone());
        keys.map(|key| known(key).unwrap_or_default()).for_each(take);
    }

    pub(crate) fn consumer_stats(&self, place: Place) -> Vec<ConsumerStats> {
        match self.serving(place.shard) {
            Some(engine) => engine.with(|shard| shard.consumer_stats(place.key)),
            None => self.cluster().and_then(|it| it.census.with(place, |figure| figure.1.clone())).unwrap_or_default(),
        }
    }

    /// Ends a single node's start, once every stored queue has been configured.
    pub(crate) fn handle_restored(&self) {
        let Keeper::Alone(alone) = &self.keeper else { return };
        for (_, engine) in self.engines() {
            let highest = engine.with(|shard| {
                shard.drop_unconfigured();
                shard.highest_queue
            });
            alone.last_queue.fetch_max(highest, Ordering::Relaxed);
        }
    }

    /// A fresh id, and the shard whose turn it is.
    pub(crate) fn new_home(&self, housing: Housing) -> Home {
        let alone = match &self.keeper {
            Keeper::Alone(alone) => alone,
            Keeper::Cluster(cluster) => return cluster.state.lock().new_home(housing),
        };
        let id = alone.last_queue.fetch_add(1, Ordering::Relaxed) + 1;
        let (first, count) = match housing {
            Housing::Durable { .. } => (0, alone.durable),
            Housing::Scratch => (alone.durable, self.sites.len() as u64 - alone.durable),
        };
        Home { shard: (first + id % count) as u8, id }
    }

    /// Creates a queue or changes its settings. The node that serves its shard does the same.
    pub(crate) fn configure(&self, shard: u8, settings: Arc<Settings>) -> QueueKey {
        let id = settings.queue_id;
        let is_restoring = self.cluster().is_some_and(|cluster| cluster.state.lock().is_restoring);
        match (self.serving(shard).filter(|_| !is_restoring), self.site(shard)) {
            (Some(engine), Site::Local(_)) => return engine.with(|shard| shard.configure(id, settings)),
            (Some(engine), Site::Relayed(_)) => drop(engine.with(|shard| shard.configure_unless_dropped(settings))),
            (None, _) => {}
        }
        QueueKey::by_id(id)
    }

    /// On a single node.
    pub(crate) fn change_catalog(&self, change: impl FnOnce(&mut Shard)) {
        let Keeper::Alone(alone) = &self.keeper else { return };
        alone.first.with(|shard| {
            change(shard);
            alone.catalog_end.store(shard.sync(None).0, Ordering::Release);
        });
    }

    /// The shard that has the catalog, if the last change to that is not synced. A cluster applies only what is.
    pub(crate) fn unsynced_catalog(&self) -> Option<(&Engine, Position)> {
        let Keeper::Alone(alone) = &self.keeper else { return None };
        let end = Position(alone.catalog_end.load(Ordering::Acquire));
        (!alone.first.is_synced(end)).then_some((&alone.first, end))
    }

    pub(crate) async fn catalog_synced(&self) -> Result<()> {
        let Some((engine, end)) = self.unsynced_catalog() else { return Ok(()) };
        engine.synced(end).await
    }
}
