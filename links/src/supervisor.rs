//! Starting, restarting and removing links as parameters, policies and topology change.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use crossdock_core::admin::{Admin, LinkParameter, LinkReport, LinkRunner};
use crossdock_core::{Broker, Collector};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::bridge::{self, Bridge};
use crate::link::{self, Command};
use crate::metrics;
use crate::spec::{LinkKey, LinkSpec, SHOVEL, Shovel, Upstreams};
use crate::status::{Kind, Status};

/// How often a vhost with upstreams is checked for changes to its policies, exchanges and queues.
const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// How long all links together get to stop when the broker does.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(2);

/// How long the start waits for a bridge's queue. Only a cluster that has lost its majority needs that long.
const PREPARE_TIMEOUT: Duration = Duration::from_secs(5);

/// The links of one broker. Clones are handles to the same ones.
#[derive(Clone)]
pub struct Links(Arc<Shared>);

struct Shared {
    broker: Broker,
    bridges: Vec<Bridge>,
    running: Arc<Mutex<BTreeMap<LinkKey, LinkHandle>>>,
    _metrics: Collector,
    tasks: TaskTracker,
    closing: CancellationToken,
}

struct LinkHandle {
    spec: Arc<LinkSpec>,
    commands: watch::Sender<Command>,
    status: Arc<Status>,
}

impl Links {
    /// Starts every link that the broker's parameters and policies define, and `bridges`, which must have passed
    /// [`Bridge::check`]. The broker must know the dialects of AMQP and MQTT, in which links store their messages.
    ///
    /// When this returns, the bridges' queues collect what is published.
    pub async fn start(broker: &Broker, bridges: Vec<Bridge>) -> Self {
        for bridge in &bridges {
            // If this fails, so does the bridge, which reports it and tries again.
            let _ = tokio::time::timeout(PREPARE_TIMEOUT, bridge::prepare(broker, bridge)).await;
        }
        let running = Arc::<Mutex<BTreeMap<LinkKey, LinkHandle>>>::default();
        let measured = running.clone();
        let _metrics = broker.add_collector(move || {
            for (key, link) in &*measured.lock() {
                if let Some(report) = link.status.report(key, &link.spec) {
                    metrics::record(key, &report);
                }
            }
        });
        let shared = Arc::new(Shared {
            broker: broker.clone(),
            bridges,
            running,
            _metrics,
            tasks: TaskTracker::new(),
            closing: CancellationToken::new(),
        });
        broker.admin().set_link_runner(Arc::<Shared>::downgrade(&shared));
        tokio::spawn(shared.closing.clone().run_until_cancelled_owned(shared.clone().supervise()));
        tokio::spawn(shared.closing.clone().run_until_cancelled_owned(shared.clone().release_old_bridges()));
        Self(shared)
    }

    /// Stops all links. Messages in flight get a moment to be confirmed.
    pub async fn stop(&self) {
        self.0.closing.cancel();
        self.0.running.lock().clear();
        self.0.tasks.close();
        let _ = tokio::time::timeout(SHUTDOWN_TIMEOUT, self.0.tasks.wait()).await;
    }
}

impl LinkRunner for Shared {
    fn reports(&self) -> Vec<LinkReport> {
        let mut reports: Vec<_> =
            self.running.lock().iter().filter_map(|(key, link)| link.status.report(key, &link.spec)).collect();
        // What a bridge has not passed on is all in its queue, also while it is down.
        for report in reports.iter_mut().filter(|report| report.kind == Kind::Bridge) {
            let queue = self.broker.admin().queue(&report.vhost, report.source.queue.as_deref().unwrap_or_default());
            report.pending = queue.map_or(0, |queue| queue.load.now.messages());
        }
        reports
    }

    fn restart(&self, id: &str) {
        for (key, link) in &*self.running.lock() {
            if key.id() == id {
                link.commands.send_replace(Command::Run(link.spec.clone()));
            }
        }
    }
}

impl Shared {
    async fn supervise(self: Arc<Self>) {
        let admin = self.broker.admin();
        let mut changes = admin.watch_link_parameters();
        let mut seen_versions = None;
        loop {
            let parameters = admin.link_parameters();
            let started = Instant::now();
            let federating = parameters.iter().filter(|parameter| parameter.component != SHOVEL);
            let versions: Vec<_> = federating.map(|parameter| admin.topology_version(&parameter.vhost).ok()).collect();
            let has_upstreams = !versions.is_empty();
            if seen_versions.as_ref() != Some(&versions) {
                seen_versions = Some(versions);
                let admin = admin.clone();
                if let Ok(specs) = tokio::task::spawn_blocking(move || specs(&admin, &parameters)).await {
                    self.reconcile(specs);
                }
            }
            tokio::select! {
                _ = changes.changed() => seen_versions = None,
                // Scanning the topology takes at most a tenth of the time, however large it is.
                () = tokio::time::sleep(POLL_INTERVAL.max(started.elapsed() * 10)), if has_upstreams => {}
            }
        }
    }

    async fn release_old_bridges(self: Arc<Self>) {
        if let Err(error) = bridge::release_others(&self.broker, &self.bridges).await {
            tracing::warn!(reason = format!("{error:#}"), "cannot unbind the queues of bridges that are no longer set");
        }
    }

    fn reconcile(&self, mut specs: BTreeMap<LinkKey, LinkSpec>) {
        for bridge in &self.bridges {
            let key =
                LinkKey { vhost: bridge.vhost.clone(), kind: Kind::Bridge, name: bridge.name.clone(), upstream: None };
            specs.insert(key, LinkSpec::Bridge(Box::new(bridge.clone())));
        }
        let mut running = self.running.lock();
        if self.closing.is_cancelled() {
            return;
        }
        for (_, link) in running.extract_if(.., |key, _| !specs.contains_key(key)) {
            link.commands.send_replace(Command::Remove);
        }
        for (key, spec) in specs {
            match running.get_mut(&key) {
                Some(link) if *link.spec == spec => {}
                Some(link) => {
                    link.spec = Arc::new(spec);
                    link.commands.send_replace(Command::Run(link.spec.clone()));
                }
                None => {
                    let spec = Arc::new(spec);
                    let status = Arc::<Status>::default();
                    let (commands, inbox) = watch::channel(Command::Run(spec.clone()));
                    self.tasks.spawn(link::run(self.broker.clone(), key.clone(), status.clone(), inbox));
                    running.insert(key, LinkHandle { spec, commands, status });
                }
            }
        }
    }
}

/// The specs of all links that should run. `parameters` must be sorted by vhost.
fn specs(admin: &Admin, parameters: &[Arc<LinkParameter>]) -> BTreeMap<LinkKey, LinkSpec> {
    let mut specs = BTreeMap::new();
    for of_vhost in parameters.chunk_by(|a, b| a.vhost == b.vhost) {
        let vhost = &of_vhost[0].vhost;
        for LinkParameter { name, value, id, .. } in
            of_vhost.iter().map(Arc::as_ref).filter(|it| it.component == SHOVEL)
        {
            let key = LinkKey { vhost: vhost.clone(), kind: Kind::Shovel, name: name.clone(), upstream: None };
            match Shovel::read(value, *id) {
                Ok(shovel) => _ = specs.insert(key, LinkSpec::Shovel(shovel)),
                Err(problem) => tracing::warn!(vhost, name, problem = problem.to_string(), "a shovel cannot run"),
            }
        }
        let mut upstreams = Upstreams::among(of_vhost);
        if !upstreams.is_empty() {
            let federated = admin.federated(vhost).unwrap_or_default();
            specs.extend(federated.iter().flat_map(|(target, policy)| upstreams.links(target, policy)));
        }
    }
    specs
}
