//! Keeping the links that run in step with parameters, policies and topology.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use crossdock_core::admin::{Admin, LinkParameter};
use crossdock_core::{Broker, Collector};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::link::{self, Order};
use crate::meters;
use crate::plan::{Key, Plan, SHOVEL, Shovel, Upstreams};
use crate::status::{Report, Status};

/// How often a vhost with upstreams is checked for changes to its policies, exchanges and queues.
const REVIEW: Duration = Duration::from_millis(200);

const GOODBYE: Duration = Duration::from_secs(2);

/// The links of one broker. Clones are handles to the same ones.
#[derive(Clone)]
pub struct Links(Arc<Shared>);

struct Shared {
    broker: Broker,
    running: Arc<Mutex<BTreeMap<Key, Running>>>,
    _metrics: Collector,
    tasks: TaskTracker,
    closing: CancellationToken,
}

struct Running {
    plan: Arc<Plan>,
    orders: watch::Sender<Order>,
    status: Arc<Status>,
}

impl Links {
    /// Messages from links are stored in the dialect of AMQP, which the broker must know.
    pub fn start(broker: &Broker) -> Self {
        let (running, tasks, closing): (Arc<Mutex<BTreeMap<_, Running>>>, _, _) = Default::default();
        let measured = running.clone();
        let _metrics = broker.add_collector(move || {
            for (key, link) in &*measured.lock() {
                link.status.report(key, &link.plan).iter().for_each(|report| meters::record(key, report));
            }
        });
        let shared = Arc::new(Shared { broker: broker.clone(), running, _metrics, tasks, closing });
        tokio::spawn(shared.closing.clone().run_until_cancelled_owned(shared.clone().supervise()));
        Self(shared)
    }

    /// Those that this node runs.
    pub fn reports(&self) -> Vec<Report> {
        self.0.running.lock().iter().filter_map(|(key, link)| link.status.report(key, &link.plan)).collect()
    }

    /// Makes the link with this [`Report::id`] connect anew, at once.
    pub fn restart(&self, id: &str) {
        let running = self.0.running.lock();
        let chosen = running.iter().filter(|(key, _)| key.id() == id);
        chosen.for_each(|(_, link)| _ = link.orders.send_replace(Order::Run(link.plan.clone())));
    }

    /// Gives the messages that are under way a moment to be confirmed.
    pub async fn stop(&self) {
        self.0.closing.cancel();
        self.0.running.lock().clear();
        self.0.tasks.close();
        let _ = tokio::time::timeout(GOODBYE, self.0.tasks.wait()).await;
    }
}

impl Shared {
    async fn supervise(self: Arc<Self>) {
        let admin = self.broker.admin();
        let (mut changes, mut reviewed) = (admin.watch_link_parameters(), None);
        loop {
            let (parameters, started) = (admin.link_parameters(), Instant::now());
            let federating = parameters.iter().filter(|parameter| parameter.component != SHOVEL);
            let versions: Vec<_> = federating.map(|parameter| admin.topology_version(&parameter.vhost).ok()).collect();
            let has_upstreams = !versions.is_empty();
            if reviewed.as_ref() != Some(&versions) {
                reviewed = Some(versions);
                let admin = admin.clone();
                if let Ok(plans) = tokio::task::spawn_blocking(move || plans(&admin, &parameters)).await {
                    self.follow(plans);
                }
            }
            tokio::select! {
                _ = changes.changed() => reviewed = None,
                // However large and restless the topology, looking through it takes a tenth of the time at most.
                () = tokio::time::sleep(REVIEW.max(started.elapsed() * 10)), if has_upstreams => {}
            }
        }
    }

    fn follow(&self, plans: BTreeMap<Key, Plan>) {
        let mut running = self.running.lock();
        if self.closing.is_cancelled() {
            return;
        }
        for (_, link) in running.extract_if(.., |key, _| !plans.contains_key(key)) {
            link.orders.send_replace(Order::Retire);
        }
        for (key, plan) in plans {
            match running.get_mut(&key) {
                Some(link) if *link.plan == plan => {}
                Some(link) => {
                    link.plan = Arc::new(plan);
                    link.orders.send_replace(Order::Run(link.plan.clone()));
                }
                None => {
                    let (plan, status) = (Arc::new(plan), Arc::<Status>::default());
                    let (orders, inbox) = watch::channel(Order::Run(plan.clone()));
                    self.tasks.spawn(link::obey(self.broker.clone(), key.clone(), status.clone(), inbox));
                    running.insert(key, Running { plan, orders, status });
                }
            }
        }
    }
}

/// `parameters` are in the order of their vhosts.
fn plans(admin: &Admin, parameters: &[Arc<LinkParameter>]) -> BTreeMap<Key, Plan> {
    let mut plans = BTreeMap::new();
    for of_vhost in parameters.chunk_by(|a, b| a.vhost == b.vhost) {
        let vhost = &of_vhost[0].vhost;
        for LinkParameter { name, value, id, .. } in
            of_vhost.iter().map(Arc::as_ref).filter(|it| it.component == SHOVEL)
        {
            let key = Key { vhost: vhost.clone(), kind: crate::Kind::Shovel, name: name.clone(), upstream: None };
            match Shovel::read(value, *id) {
                Ok(shovel) => _ = plans.insert(key, Plan::Shovel(shovel)),
                Err(problem) => tracing::warn!(vhost, name, problem = problem.to_string(), "a shovel cannot run"),
            }
        }
        let mut upstreams = Upstreams::among(of_vhost);
        if !upstreams.is_empty() {
            let federated = admin.federated(vhost).unwrap_or_default();
            plans.extend(federated.iter().flat_map(|(target, policy)| upstreams.links(target, policy)));
        }
    }
    plans
}
