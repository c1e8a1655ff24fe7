//! A machine: a disk, a wall clock, and the runtime of the one process on it.

use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crossdock_cluster::{Cluster, Settings};
use crossdock_core::cluster::FakeDisk;
use crossdock_core::{Adapter, Broker, Connection, Options, Peer};
use crossdock_mqtt::Mqtt;
use tokio::runtime::{Builder, RngSeed};
use tokio::task::JoinHandle;
use tokio::time::{Instant, advance, sleep_until};

use crate::facts::{self, NodeId, Process, Time};
use crate::network::{Interface, Network, Port};

/// The date at which every simulation begins.
const EPOCH: u64 = 1_800_000_000_000;

/// An async runtime whose time passes only in [`Runtime::catch_up`].
pub struct Runtime {
    tokio: tokio::runtime::Runtime,
    pub process: Process,
    started: Instant,
}

impl Runtime {
    pub fn new(node: NodeId) -> Self {
        let seed = RngSeed::from_bytes(&fastrand::u64(..).to_le_bytes());
        let tokio = Builder::new_current_thread().enable_time().start_paused(true).rng_seed(seed).build().unwrap();
        let started = tokio.block_on(async { Instant::now() });
        Self { tokio, process: Process { node, started_at: facts::now() }, started }
    }

    pub fn spawn<T: Send + 'static>(&self, task: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
        self.tokio.spawn(task)
    }

    /// Runs the tasks until all wait for a later time. After a pause, time jumps.
    pub fn catch_up(&self) {
        facts::with(|facts| facts.current = self.process.node);
        let now = self.started + Duration::from_millis(facts::now() - self.process.started_at);
        self.tokio.block_on(async {
            let missed = now.saturating_duration_since(Instant::now() + Duration::from_millis(1));
            if !missed.is_zero() {
                advance(missed).await;
            }
            sleep_until(now).await;
        });
    }
}

/// What a seed decides about all nodes.
#[derive(Clone, Copy)]
pub struct Shape {
    pub cache_size: usize,
    pub catch_up_bytes: u64,
    pub has_tls: bool,
    /// The feature level of the release that a node starts with.
    pub level: u16,
}

#[derive(Default)]
pub struct Machine {
    pub disk: FakeDisk,
    /// How far its wall clock is ahead, in milliseconds.
    skew: Arc<AtomicI64>,
    pub paused_until: Time,
    pub runtime: Option<Runtime>,
    /// Empty until the node has opened its data.
    pub cluster: Arc<parking_lot::Mutex<Option<Cluster>>>,
}

impl Machine {
    pub fn set_skew(&self, millis: i64) {
        self.skew.store(millis, Relaxed);
    }

    pub fn broker(&self) -> Option<Broker> {
        self.cluster.lock().as_ref().map(|cluster| cluster.broker().clone())
    }

    /// Starts the node. `serve` is called once it has joined.
    pub fn start(
        &mut self,
        node: NodeId,
        network: &Network,
        shape: Shape,
        serve: impl FnOnce(Process, Broker) + Send + 'static,
    ) {
        let runtime = Runtime::new(node);
        let process = runtime.process;
        let mqtt = Arc::new(Mqtt::default());
        let mut options = Options::new("/data");
        options.dialects.extend(mqtt.dialect());
        options.cache_size = shape.cache_size;
        options.memory_limit = Some(256 << 20);
        options.scratch_shards = 2;
        let peers = facts::with(|facts| facts.members.iter().map(|&id| (id, id.to_string())).collect());
        let mut settings = Settings::new(node, peers, "secret");
        settings.catch_up_bytes = shape.catch_up_bytes;
        settings.level = shape.level;
        let (skew, skew_at_start) = (self.skew.clone(), self.skew.load(Relaxed));
        let date = |skew| (EPOCH + facts::now()).saturating_add_signed(skew);
        settings.machine = (self.disk.clone(), Arc::new(move || (date(skew_at_start), date(skew.load(Relaxed)))));
        let interface = Arc::new(Interface::new(network, node, shape.has_tls));
        let (slot, network) = (self.cluster.clone(), network.clone());
        runtime.spawn(async move {
            let cluster = Cluster::start(options, settings, interface).await.expect("the node cannot start");
            let broker = cluster.broker().clone();
            let watched = broker.clone();
            tokio::spawn(async move { panic!("the node has failed: {}", watched.failure().await) });
            let joined = cluster.joined();
            *slot.lock() = Some(cluster);
            joined.await;
            serve(process, broker.clone());
            let mut incoming = network.listen(node, Port::Mqtt);
            while let Some(stream) = incoming.recv().await {
                let (mqtt, broker, address) = (mqtt.clone(), broker.clone(), ([127, 0, 0, 1], 1).into());
                tokio::spawn(
                    async move { mqtt.serve(Connection::new(stream, Peer::new(address, address)), broker).await },
                );
            }
        });
        facts::with(|facts| facts.living.insert(process));
        self.runtime = Some(runtime);
    }

    /// Ends the process at once. Without power, each write that was not fsynced is kept, lost or torn.
    pub fn kill(&mut self, network: &Network, has_power: bool) {
        let Some(runtime) = self.runtime.take() else { return };
        facts::with(|facts| facts.living.remove(&runtime.process));
        network.unplug(runtime.process.node, has_power);
        let mut rng = fastrand::Rng::with_seed(fastrand::u64(..));
        self.disk = if has_power { self.disk.after_kill() } else { self.disk.after_power_cut(&mut rng) };
        self.paused_until = 0;
        // No destructor may run, as in a process that is killed.
        std::mem::forget((runtime, std::mem::take(&mut self.cluster)));
    }
}
