use std::io;
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};
use tokio::task::JoinSet;

use crate::access::{Directory, Hasher};
use crate::client::{Delivery, Sessions};
use crate::engine::{Engine, Environment, Health, Workers};
use crate::error::{Error, Resource, Result};
use crate::kept::{self, Kept};
use crate::message::{Dialects, Message, Properties};
use crate::options::Options;
use crate::shard::{Limits, Settings};
use crate::shards::Shards;
use crate::store::{OPEN_FILES, Root};
use crate::topology::Vhost;
use crate::{admin, forward, housekeeping, time};

const LARGEST_MESSAGE: usize = 512 << 20;

/// A running broker. Clones are handles to the same one. It runs until [`Broker::stop`].
#[derive(Clone)]
pub struct Broker(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub options: Options,
    pub environment: Environment,
    pub shards: Shards,
    pub sessions: Sessions,
    pub kept: Kept,
    pub directory: RwLock<Directory>,
    pub hasher: Hasher,
    pub admin: admin::State,
    pub started_at: time::Timestamp,
    pub vhosts: RwLock<HashMap<Arc<str>, Arc<Vhost>>>,
    running: Mutex<Option<Running>>,
}

/// Dropped in this order.
struct Running {
    tasks: JoinSet<()>,
    _workers: Vec<Workers>,
    _root: Root,
}

impl Broker {
    /// Opens the data folder, recovers what it holds, and starts the broker's tasks on the current tokio runtime.
    pub async fn start(options: Options) -> io::Result<Self> {
        let (broker, root, workers) = tokio::task::spawn_blocking(|| Self::open_files(options)).await??;
        let mut tasks = JoinSet::new();
        tasks.spawn(housekeeping::announce_alarms(broker.clone()));
        tasks.spawn(kept::run(broker.clone()));
        tasks.spawn(admin::keep_sampling(broker.clone()));
        for (number, _) in broker.0.shards.iter() {
            tasks.spawn(housekeeping::tick(broker.clone(), number));
            tasks.spawn(forward::run(broker.clone(), number));
        }
        *broker.0.running.lock() = Some(Running { tasks, _workers: workers, _root: root });
        // Nothing is delivered until the log says that the broker has started again.
        let first_frames: Vec<_> = broker.0.shards.iter().filter(|(_, engine)| engine.is_durable()).collect();
        for (_, engine) in first_frames {
            engine.synced(engine.with(|shard| shard.sync(None))).await.map_err(io::Error::other)?;
        }
        Ok(broker)
    }

    fn open_files(options: Options) -> io::Result<(Self, Root, Vec<Workers>)> {
        let invalid = |problem: &str| Err(io::Error::new(io::ErrorKind::InvalidInput, problem));
        if options.max_message_size > LARGEST_MESSAGE {
            return invalid("the largest message size may be at most 512 MiB");
        }
        let root = Root::open(&options.data_dir)?;
        let (durable, scratch) = (options.durable_shards.max(root.stored_shards()), options.scratch_shards);
        if durable == 0 || scratch == 0 || durable.saturating_add(scratch) > Shards::MAX {
            return invalid("there must be at least one durable and one scratch shard, and at most 64 in all");
        }
        let environment = Environment {
            clock: Arc::new(time::now),
            dialects: Dialects(options.dialects.clone()),
            health: Arc::new(Health::new(options.disk_free_floor)),
        };
        let engines = (0..durable + scratch).map(|number| {
            let is_durable = number < durable;
            let limits = Limits::with_cache(options.cache_size / 2 / if is_durable { durable } else { scratch });
            let folder = root.shard(number, is_durable)?;
            environment.health.measure(&*folder.disk);
            Engine::open(folder, number as u8, limits, environment.clone()).map(Arc::new)
        });
        let broker = Self::assemble(engines.collect::<io::Result<_>>()?, options, environment)?;
        let workers = broker.0.shards.iter().map(|(_, engine)| Workers::start(engine)).collect::<io::Result<_>>()?;
        Ok((broker, root, workers))
    }

    /// Puts recovered shards under their topology. Nothing runs yet.
    pub(crate) fn assemble(engines: Vec<Arc<Engine>>, options: Options, environment: Environment) -> io::Result<Self> {
        let shards = Shards::new(engines);
        let shared = Shared {
            kept: Kept::load(&shards, (environment.clock)())?,
            options,
            started_at: (environment.clock)(),
            environment,
            shards,
            sessions: Sessions::default(),
            directory: RwLock::default(),
            hasher: Hasher::default(),
            admin: admin::State::default(),
            vhosts: RwLock::default(),
            running: Mutex::new(None),
        };
        shared.restore_catalog()?;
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
        let running = self.0.running.lock().take();
        if let Some(mut running) = running {
            running.tasks.shutdown().await;
            let _ = tokio::task::spawn_blocking(|| drop(running)).await;
        }
        self.0.environment.health.failed_with().map_or(Ok(()), |problem| Err(Error::Storage(problem)))
    }

    /// Waits until a write or sync fails. Nothing is confirmed after that: the program should exit, and a restart
    /// recovers all that was.
    pub async fn failure(&self) -> Error {
        Error::Storage(self.0.environment.health.failure().await)
    }

    pub fn options(&self) -> &Options {
        &self.0.options
    }

    /// How many file descriptors the broker may need for itself. Connections must leave it that many.
    pub fn descriptors_needed(&self) -> usize {
        self.0.shards.iter().count() * (OPEN_FILES + 6)
    }

    /// A message's properties in the common form, whatever protocol it came in.
    pub fn properties(&self, message: &Message) -> Properties {
        let parts = message.parts();
        self.0.environment.dialects.get(parts.dialect).decode(parts.properties)
    }

    /// The same with [`Delivery::added_headers`].
    pub fn delivered_properties(&self, delivery: &Delivery) -> Properties {
        let mut properties = self.properties(&delivery.message);
        if delivery.may_have_added_headers() {
            properties.replace_headers(delivery.added_headers());
        }
        properties
    }
}

impl Shared {
    pub(crate) fn vhost(&self, name: &str) -> Result<Arc<Vhost>> {
        self.vhosts.read().get(name).cloned().ok_or_else(|| Error::NotFound(Resource::global("vhost", name)))
    }

    /// By name.
    pub(crate) fn all_vhosts(&self) -> Vec<Arc<Vhost>> {
        let mut vhosts: Vec<_> = self.vhosts.read().values().cloned().collect();
        vhosts.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        vhosts
    }

    /// Deletes the auto-delete and expired queues that a shard has reported.
    pub(crate) fn delete_deserted(&self, queues: Vec<Arc<Settings>>) {
        for queue in queues {
            if let Ok(vhost) = self.vhost(&queue.vhost) {
                vhost.change(&self.shards, |change| change.delete_deserted(&queue));
            }
        }
    }
}
