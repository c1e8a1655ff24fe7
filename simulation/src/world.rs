//! All machines, stepped side by side one millisecond at a time.

use std::collections::BTreeMap;
use std::sync::Arc;

use crossdock_core::admin::GroupReport;
use crossdock_core::{Broker, Client};

use crate::facts::{self, NodeId, OUTSIDE, Time};
use crate::machine::{Machine, Runtime, Shape};
use crate::network::Network;
use crate::workloads::{self, Host, Workload};

/// How long a cluster without faults may take for anything.
pub const PATIENCE: Time = 60_000;

pub struct World {
    /// Chooses the faults. It is apart from the nodes' randomness, so that a seed keeps its faults when they change.
    pub rng: fastrand::Rng,
    pub network: Network,
    pub machines: BTreeMap<NodeId, Machine>,
    outside: Runtime,
    pub shape: Shape,
    workloads: Arc<[Arc<dyn Workload>]>,
    /// Whether the workloads' queues exist.
    is_declared: tokio::sync::watch::Sender<bool>,
}

impl World {
    /// Returns once a cluster is whole and under load.
    pub fn start(seed: u64) -> Self {
        let mut rng = fastrand::Rng::with_seed(!seed);
        // The small sizes make bodies spill to the disk, and absent nodes need a snapshot.
        let shape = Shape {
            cache_size: if rng.bool() { 64 << 10 } else { 16 << 20 },
            catch_up_bytes: if rng.bool() { 64 << 10 } else { 64 << 20 },
            has_tls: rng.u8(..8) > 0,
            level: crossdock_core::cluster::LEVEL,
        };
        let members = Vec::from_iter(1..=if rng.u8(..6) == 0 { 5 } else { 3 });
        println!("seed {seed}: {} nodes", members.len());
        facts::with(|facts| facts.members = members);
        let mut world = Self {
            rng,
            network: Network::default(),
            machines: BTreeMap::new(),
            outside: Runtime::new(OUTSIDE),
            shape,
            workloads: workloads::all().into(),
            is_declared: Default::default(),
        };
        world.restore();
        for workload in Vec::from(&world.workloads[..]) {
            world.run_client("the declarations", async move |mut client| workload.declare(&mut client).await);
        }
        world.is_declared.send_replace(true);
        for workload in world.workloads.iter() {
            world.outside.spawn(workload.clone().run_outside(world.network.clone()));
        }
        world.run_for(1000);
        world
    }

    pub fn members(&self) -> Vec<NodeId> {
        facts::with(|facts| facts.members.clone())
    }

    pub fn others(&self, node: NodeId) -> Vec<NodeId> {
        self.members().into_iter().filter(|&other| other != node).collect()
    }

    pub fn digest(&self) -> u64 {
        self.network.digest()
    }

    fn step(&mut self) {
        facts::with(|facts| facts.now += 1);
        self.network.deliver();
        let running = self.machines.values().filter(|machine| machine.paused_until <= facts::now());
        running.filter_map(|machine| machine.runtime.as_ref()).chain([&self.outside]).for_each(Runtime::catch_up);
    }

    pub fn run_for(&mut self, millis: Time) {
        (0..millis).for_each(|_| self.step());
    }

    pub fn run_until(&mut self, what: &str, limit: Time, is_done: impl Fn(&Self) -> bool) {
        let deadline = facts::now() + limit;
        while !is_done(self) {
            assert!(facts::now() < deadline, "waited {limit} ms in vain for {what}");
            self.run_for(10);
        }
    }

    pub fn run_on(&mut self, node: NodeId, what: &str, task: impl Future<Output = ()> + Send + 'static) {
        let task = self.machines[&node].runtime.as_ref().unwrap().spawn(task);
        self.run_until(what, 2 * PATIENCE, |_| task.is_finished());
    }

    fn run_client<F: Future<Output = ()> + Send>(
        &mut self,
        what: &str,
        work: impl FnOnce(Client) -> F + Send + 'static,
    ) {
        let node = self.members()[0];
        let broker = self.broker(node);
        self.run_on(node, what, async move { work(workloads::connect(&broker).await).await });
    }

    pub fn broker(&self, node: NodeId) -> Broker {
        self.machines[&node].broker().unwrap()
    }

    pub fn machine(&mut self, node: NodeId) -> &mut Machine {
        self.machines.entry(node).or_default()
    }

    pub fn start_node(&mut self, node: NodeId) {
        let (workloads, mut is_declared) = (self.workloads.clone(), self.is_declared.subscribe());
        let (network, shape) = (self.network.clone(), self.shape);
        self.machine(node).start(node, &network, shape, move |process, broker| {
            tokio::spawn(async move {
                let _ = is_declared.wait_for(|&is_declared| is_declared).await;
                for workload in workloads.iter() {
                    tokio::spawn(workload.clone().run_on(Host { process, broker: broker.clone() }));
                }
            });
        });
    }

    pub fn kill(&mut self, node: NodeId, has_power: bool) {
        self.machines.get_mut(&node).unwrap().kill(&self.network, has_power);
    }

    /// Stops a node as the server does on SIGTERM.
    pub fn stop(&mut self, node: NodeId) {
        let cluster = self.machines[&node].cluster.lock().take().unwrap();
        facts::with(|facts| facts.living.retain(|process| process.node != node));
        self.run_on(node, "a node to stop", async move {
            cluster.broker().evict_all("the broker is stopping");
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
            cluster.stop().await.unwrap();
        });
        self.kill(node, true);
    }

    /// Heals the network, starts every member, and waits until each sees all others and every group at full size.
    pub fn restore(&mut self) {
        self.network.heal();
        for node in self.members() {
            if self.machine(node).runtime.is_none() {
                self.start_node(node);
            }
        }
        // Reports are up to a second old.
        let pause = self.machines.values().map(|machine| machine.paused_until.saturating_sub(facts::now())).max();
        self.run_for(pause.unwrap_or(0) + 1000);
        self.run_until("the cluster to be whole", PATIENCE, |world| {
            world.members().into_iter().all(|node| world.is_whole_to(node))
        });
    }

    fn is_whole_to(&self, node: NodeId) -> bool {
        let Some(report) = self.machines[&node].broker().map(|broker| broker.admin().cluster()) else { return false };
        let members = self.members();
        let is_whole = |group: &GroupReport| {
            let is_full = group.members.len() >= members.len().min(3) && group.learners.is_empty();
            group.leader.is_some() && is_full && group.online == group.members
        };
        report.nodes.iter().map(|node| (node.id, node.running)).eq(members.iter().map(|&id| (id, true)))
            && report.groups.len() > 1
            && report.groups.iter().all(is_whole)
    }

    /// Stops the load, and checks all that is left.
    pub fn audit(&mut self) {
        facts::with(|facts| facts.is_ending = true);
        self.run_for(5000);
        for workload in Vec::from(&self.workloads[..]) {
            self.run_client("the audit", async move |mut client| workload.audit(&mut client).await);
        }
    }
}
