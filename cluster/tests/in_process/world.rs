//! A cluster of real nodes in one process, which a test can start, crash, partition and restore.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use crossdock_cluster::{Cluster, Settings};
use crossdock_core::admin::GroupReport;
use crossdock_core::{Broker, Options};
use tempfile::TempDir;

use crate::network::Switch;

const WAIT_TIMEOUT: Duration = Duration::from_secs(60);

pub(crate) async fn in_time<T>(what: &str, work: impl Future<Output = T>) -> T {
    tokio::time::timeout(WAIT_TIMEOUT, work).await.unwrap_or_else(|_| panic!("waited in vain for {what}"))
}

pub(crate) async fn eventually<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    in_time(what, async {
        loop {
            match check() {
                Some(found) => return found,
                None => tokio::time::sleep(Duration::from_millis(20)).await,
            }
        }
    })
    .await
}

pub(crate) struct World {
    pub rng: fastrand::Rng,
    pub switch: Arc<Switch>,
    pub peers: Vec<u8>,
    nodes: BTreeMap<u8, Cluster>,
    folder: TempDir,
    /// Dropped last. Only one cluster runs at a time, because its timeouts are real and cores may be few.
    _exclusive: tokio::sync::MutexGuard<'static, ()>,
}

impl World {
    /// Prepares a cluster without starting any node.
    pub(crate) async fn new(nodes: u8) -> Self {
        static ONE_CLUSTER: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
        let seed = std::env::var("SEED").map_or(1, |seed| seed.parse().unwrap());
        println!("seed {seed}");
        let mut rng = fastrand::Rng::with_seed(seed);
        let _exclusive = ONE_CLUSTER.lock().await;
        let switch = Switch::new(rng.fork());
        let folder = tempfile::tempdir().unwrap();
        Self { rng, switch, peers: (1..=nodes).collect(), nodes: BTreeMap::new(), folder, _exclusive }
    }

    pub(crate) async fn running(nodes: u8) -> Self {
        let mut world = Self::new(nodes).await;
        world.restore().await;
        world
    }

    pub(crate) fn options(&self, node: u8) -> Options {
        let mut options = Options::new(self.folder.path().join(node.to_string()));
        // A cache this small makes bodies spill into the shards' own files.
        options.cache_size = 1 << 20;
        options.disk_free_floor = 0;
        options
    }

    pub(crate) async fn start(&mut self, node: u8) {
        let mut settings = Settings::new(node, self.peers.iter().map(|&id| (id, id.to_string())).collect(), "secret");
        settings.catch_up_bytes = 256 << 10;
        self.nodes.insert(node, Cluster::start(self.options(node), settings, self.switch.plug(node)).await.unwrap());
    }

    pub(crate) async fn crash(&mut self, node: u8) {
        self.switch.unplug(node);
        self.nodes.remove(&node).unwrap().halt().await.unwrap();
    }

    pub(crate) async fn stop(&mut self, node: u8) {
        self.nodes.remove(&node).unwrap().stop().await.unwrap();
        self.switch.unplug(node);
    }

    pub(crate) fn wipe(&self, node: u8) {
        std::fs::remove_dir_all(self.options(node).data_dir).unwrap();
    }

    pub(crate) fn isolate(&self, node: u8) {
        for &other in self.peers.iter() {
            self.switch.cut(node, other);
        }
    }

    /// Ends every fault, and waits until each node sees all others running and every group at full size.
    pub(crate) async fn restore(&mut self) {
        self.switch.heal();
        for node in self.peers.clone().into_iter().filter(|node| !self.nodes.contains_key(node)).collect::<Vec<_>>() {
            self.start(node).await;
        }
        for node in self.nodes.values() {
            let is_healthy = |group: &GroupReport| {
                group.leader.is_some() && group.learners.is_empty() && group.online == group.members
            };
            let healthy = eventually("the cluster to be whole", || {
                let report = node.broker().admin().cluster();
                let running: Vec<_> = report.nodes.iter().filter(|node| node.running).map(|node| node.id).collect();
                let has_all = report.groups.iter().take(4).all(|group| group.members.len() >= self.peers.len().min(5));
                (running == self.peers && has_all && report.groups.iter().all(is_healthy)).then_some(())
            });
            tokio::select! {
                _ = async { tokio::join!(healthy, in_time("a node to join", node.joined())) } => {}
                failure = node.broker().failure() => panic!("{failure}"),
            }
        }
    }

    pub(crate) fn broker(&self, node: u8) -> Broker {
        self.nodes[&node].broker().clone()
    }

    pub(crate) fn others(&self, node: u8) -> Vec<u8> {
        self.peers.iter().copied().filter(|&other| other != node).collect()
    }

    pub(crate) async fn replicas(&self, queue: &str) -> GroupReport {
        let admin = self.nodes.values().next().unwrap().broker().admin();
        // Of a new group, the leader may be heard of before its members.
        let is_known = |group: &GroupReport| group.leader.is_some() && !group.members.is_empty();
        eventually("a leader", || admin.queue("/", queue).ok()?.replicas.filter(is_known)).await
    }

    pub(crate) async fn leader(&self, queue: &str) -> u8 {
        self.replicas(queue).await.leader.unwrap()
    }

    pub(crate) async fn end(self) {
        for node in self.nodes.into_values() {
            node.halt().await.unwrap();
        }
    }
}
