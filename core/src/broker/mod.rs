//! The state that all clients share, and starting and stopping a broker.

pub(super) mod audit;
pub(super) mod auth;
#[doc(hidden)]
pub mod cluster;
mod courier;
pub(super) mod definitions;
pub(super) mod events;
pub(super) mod forwarder;
pub(crate) mod history;
mod housekeeping;
mod incident_log;
pub(super) mod members;
pub(super) mod meters;
pub(super) mod mqtt;
pub(super) mod nodes;
mod ownership;
pub(super) mod process;
pub(super) mod publish;
pub(super) mod rpc;
pub(super) mod samples;
pub(super) mod sessions;
pub(super) mod shards;
pub(super) mod topics;
pub(super) mod topology;
pub(super) mod traces;

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use crate::types::hash::HashMap;
use parking_lot::{Mutex, RwLock};
use tokio::task::JoinSet;

use self::audit::{Trail, keep_reporting_suppressed};
use self::auth::{Directory, Gate};
use self::definitions::LinkParameters;
use self::meters::Meters;
use self::mqtt::{MqttState, SHARD};
use self::process::Started;
use self::samples::{DeletedVhostTotals, Samples, keep_sampling};
use self::sessions::Sessions;
use self::shards::Shards;
use self::topology::{Vhost, catalog};
use self::traces::Traces;
use crate::engine::{Engine, Environment, Workers};
use crate::shard::{Limits, Shard};
use crate::store::{DataDir, OPEN_FILES};
use crate::types::budget::MemoryBudget;
use crate::types::delivery::Delivery;
use crate::types::error::{Error, Resource, Result};
use crate::types::message::{Message, Parts, Properties, Value};
use crate::types::options::Options;
use crate::types::shard_id::ShardId;
use crate::types::time::Timestamp;
use crate::types::topic::Stored;

/// A running broker. Clones are handles to the same one. It runs until [`Broker::stop`].
#[derive(Clone)]
pub struct Broker(pub(crate) Arc<BrokerState>);

pub(crate) struct BrokerState {
    pub options: Options,
    pub environment: Environment,
    pub shards: Shards,
    pub sessions: Sessions,
    pub members: members::Members,
    pub mqtt: MqttState,
    pub directory: RwLock<Directory>,
    pub gate: Gate,
    pub admin: AdminState,
    /// `None` while events are off.
    pub events: Option<Arc<events::Sink>>,
    pub started_at: Timestamp,
    pub vhosts: RwLock<HashMap<Arc<str>, Arc<Vhost>>>,
    running: Mutex<Option<Running>>,
}

struct Running {
    tasks: JoinSet<()>,
    workers: Vec<Workers>,
    root: Arc<DataDir>,
}

impl Broker {
    /// Opens the data folder, recovers what it holds, and starts the broker's tasks on the current tokio runtime.
    pub async fn start(options: Options) -> io::Result<Self> {
        let broker = tokio::task::spawn_blocking(|| Self::open_files(options)).await??;
        broker.start_tasks();
        // Nothing is delivered until the log says that the broker has started again.
        for (number, engine) in broker.0.shards.engines().into_iter().filter(|(_, engine)| engine.is_durable()) {
            if number == SHARD {
                broker.spawn(mqtt::run(broker.clone(), engine.clone()));
            }
            engine
                .synced(engine.with(|shard| shard.log().dispatch_and_request_fsync(None)))
                .await
                .map_err(io::Error::other)?;
            // A transaction that a crash has interrupted is completed before any client can see half of it.
            courier::await_intents(&engine, None).await;
        }
        Ok(broker)
    }

    pub(crate) fn start_tasks(&self) {
        self.spawn(housekeeping::announce_alarms(self.clone()));
        self.spawn(housekeeping::watch_memory(self.clone()));
        self.spawn(keep_sampling(self.clone()));
        self.spawn(nodes::keep_following(self.clone()));
        self.spawn(members::keep_announcing(self.clone()));
        self.spawn(members::keep_checking(self.clone()));
        self.spawn(keep_reporting_suppressed(self.clone()));
        if let Some(sink) = self.0.events.clone() {
            self.spawn(events::keep_publishing(self.clone(), sink));
        }
        // A replicated shard gets its tasks with its replica and its leadership.
        let local =
            self.0.shards.engines().into_iter().filter(|(shard, _)| self.0.shards.get(*shard).relay().is_none());
        for (shard, engine) in local {
            self.spawn(housekeeping::run_timers(self.clone(), engine.clone()));
            self.spawn(forwarder::run(self.clone(), self.0.shards.clone(), shard, engine));
        }
    }

    /// The task runs until the broker stops.
    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        if let Some(running) = &mut *self.0.running.lock() {
            running.tasks.spawn(task);
        }
    }

    pub(crate) fn set_running(&self, workers: Vec<Workers>, root: Arc<DataDir>) {
        *self.0.running.lock() = Some(Running { tasks: JoinSet::new(), workers, root });
    }

    fn open_files(options: Options) -> io::Result<Self> {
        let options = options.checked()?;
        let root = DataDir::open(&options.data_dir)?;
        if root.belongs_to_cluster() {
            return Err(io::Error::other("it belongs to a node of a cluster, which cannot run alone"));
        }
        let (broker, workers) = Self::open_shards(&root, options)?;
        broker.set_running(workers, Arc::new(root));
        Ok(broker)
    }

    /// Recovers the shards of a standalone broker, and starts their worker threads.
    pub(crate) fn open_shards(root: &DataDir, options: Options) -> io::Result<(Self, Vec<Workers>)> {
        let durable = options.durable_shards.max(root.stored_shards());
        let scratch = options.scratch_shards;
        let environment = Environment::new(&options);
        let open = |number| {
            let is_durable = number < durable;
            let limits = Limits::with_cache(options.cache_size / 2 / if is_durable { durable } else { scratch });
            Engine::open(root.shard(number, is_durable)?, ShardId::from_index(number), limits, environment.clone())
                .map(Arc::new)
        };
        let first = open(0)?;
        for number in catalog::shards_in_use(&first)? {
            root.require_shard(number.index())?;
        }
        let engines = [Ok(first)].into_iter().chain((1..durable + scratch).map(open)).collect::<io::Result<_>>()?;
        root.mark_as_used()?;
        let broker = Self::assemble(engines, options, environment)?;
        let workers =
            broker.0.shards.engines().iter().map(|(_, engine)| Workers::start(engine)).collect::<io::Result<_>>()?;
        Ok((broker, workers))
    }

    /// Builds a broker from recovered shards, and restores its catalog and wills. No task is started yet.
    pub(crate) fn assemble(engines: Vec<Arc<Engine>>, options: Options, environment: Environment) -> io::Result<Self> {
        let first = engines[0].clone();
        environment.clock.set_shift(first.with(|shard| shard.clock().shift));
        let shared = BrokerState::new(Shards::standalone(engines, &environment.budget), options, environment);
        shared.load_wills(&first)?;
        shared.restore_catalog(&first)?;
        shared.shards.handle_restored();
        Ok(Self(Arc::new(shared)))
    }

    /// Tells every client to close, and lets no new one in.
    pub fn evict_all(&self, reason: &str) {
        self.0.sessions.close(reason);
    }

    /// Syncs everything, saves a last checkpoint and unlocks the data folder. Clients should be gone by now.
    pub async fn stop(&self) -> Result<()> {
        self.evict_all("the broker has stopped");
        self.0.admin.trail.report_suppressed();
        let running = self.0.running.lock().take();
        if let Some(mut running) = running {
            running.tasks.shutdown().await;
            let closing = crate::types::host::blocking(move || {
                drop(running.workers);
                running.root.unlock();
                Ok(())
            });
            let _ = closing.await;
        }
        self.0.environment.health.failed_with().map_or(Ok(()), |problem| Err(Error::Storage(problem)))
    }

    /// Waits until a write or fsync fails. Nothing is confirmed after that: the program should exit, and a restart
    /// recovers every confirmed message.
    pub async fn failure(&self) -> Error {
        Error::Storage(self.0.environment.health.failure().await)
    }

    /// Milliseconds on a clock that never steps and goes on across restarts, for measuring how long ago something was.
    /// It equals the time since the Unix epoch until the wall clock steps.
    pub fn steady_time(&self) -> u64 {
        self.0.environment.clock.now()
    }

    /// Milliseconds since the Unix epoch. In a cluster this is the date that the nodes have agreed on.
    pub fn date(&self) -> u64 {
        self.0.environment.clock.date()
    }

    pub fn memory_budget(&self) -> &MemoryBudget {
        &self.0.environment.budget
    }

    pub fn options(&self) -> &Options {
        &self.0.options
    }

    /// How many file descriptors the broker may need for itself. Connections must leave it that many.
    pub fn descriptors_needed(&self) -> usize {
        // A cluster's shards have logs and streams to the other nodes as well.
        self.0.shards.in_use().len() * (OPEN_FILES + if self.0.shards.cluster().is_some() { 32 } else { 6 })
    }

    /// A message's properties in the common form, whatever protocol it came in.
    pub fn properties(&self, message: &Message) -> Properties {
        let parts = message.parts();
        self.0.environment.dialects.get(parts.dialect).decode(parts.properties)
    }

    /// Where the plain form of a message's body begins, for protocols that cannot say how a body is encoded.
    #[inline]
    pub fn plain_body_start(&self, parts: &Parts<'_>) -> usize {
        self.0.environment.dialects.get(parts.dialect).plain_body_start(parts.properties, parts.body)
    }

    /// Like [`Self::properties`], for a topic's message. A message without an id is given one, which it keeps as a dead
    /// letter.
    pub fn stored_properties(&self, stored: &Stored) -> Properties {
        stored.properties(&self.0.environment.dialects)
    }

    /// Like [`Self::properties`], with [`Delivery::added_headers`].
    pub fn delivered_properties(&self, delivery: &Delivery) -> Properties {
        let mut properties = self.properties(&delivery.message);
        if delivery.may_have_added_headers() {
            properties.replace_headers(delivery.added_headers());
        }
        properties
    }
}

impl BrokerState {
    pub(crate) fn new(shards: Shards, options: Options, environment: Environment) -> Self {
        Self {
            members: members::Members::default(),
            mqtt: MqttState::default(),
            events: options.events.clone().map(|options| events::Sink::new(options, environment.clone())),
            options,
            started_at: environment.clock.date(),
            environment,
            sessions: Sessions::new(shards.cluster().map(|cluster| cluster.first_client())),
            shards,
            directory: RwLock::default(),
            gate: Gate::default(),
            admin: AdminState::default(),
            vhosts: RwLock::default(),
            running: Mutex::new(None),
        }
    }

    /// Wakes all publishers, the forwarders too, so that they check again whether they are throttled.
    pub(crate) fn notify_publishers(&self) {
        self.sessions.notify_all();
        for (_, engine) in self.shards.engines() {
            engine.with(|shard| shard.forwarder_mailbox()).notify_now();
        }
    }

    pub(crate) fn vhost(&self, name: &str) -> Result<Arc<Vhost>> {
        self.vhosts.read().get(name).cloned().ok_or_else(|| Error::NotFound(Resource::global("vhost", name)))
    }

    /// All vhosts, sorted by name.
    pub(crate) fn all_vhosts(&self) -> Vec<Arc<Vhost>> {
        let mut vhosts: Vec<_> = self.vhosts.read().values().cloned().collect();
        vhosts.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        vhosts
    }

    /// Runs `end`, which cancels consumers, then deletes the auto-delete queues that have lost their last one.
    pub(crate) fn end_consumers(&self, engine: &Engine, end: impl FnOnce(&mut Shard)) {
        let pending_deletes = engine.with(|shard| {
            end(shard);
            shard.take_pending_deletes()
        });
        self.delete_unused_queues(engine, pending_deletes);
    }
}

/// The state behind the management API and monitoring.
#[derive(Default)]
pub(crate) struct AdminState {
    /// Changes are made one at a time, so that what was checked still holds when it is applied.
    pub change_lock: tokio::sync::Mutex<()>,
    pub parameters: RwLock<BTreeMap<String, Value>>,
    pub links: LinkParameters,
    samples: Mutex<Samples>,
    history: Mutex<history::History>,
    /// The counters of deleted vhosts, so that broker-wide totals never decrease.
    pub deleted_vhost_totals: Mutex<DeletedVhostTotals>,
    pub backup: Arc<tokio::sync::Mutex<()>>,
    started: Started,
    pub trail: Trail,
    pub meters: Meters,
    pub traces: Traces,
    pub nodes: nodes::NodesState,
}
