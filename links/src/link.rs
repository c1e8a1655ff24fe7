//! The life of one link: running it while this node has the duty, and trying again when it fails.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Result;
use crossdock_core::Broker;
use crossdock_core::admin::Removal;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::end::Home;
use crate::plan::{Address, Federation, Flow, Key, Plan, SHOVEL};
use crate::progress::Progress;
use crate::status::{Kind, State, Status};
use crate::{exchange, queue, shovel};

/// How long a link that is to stop may wait for its last confirms.
const FAREWELL: Duration = Duration::from_secs(1);

/// The wait after a failure doubles this often.
const DOUBLINGS: u32 = 3;

/// A link that has worked for this long starts afresh with the shortest wait.
const STABLE: Duration = Duration::from_secs(60);

/// What a link is to do. A new plan, or the same again, restarts it. Without a sender, it stops.
pub(crate) enum Order {
    Run(Arc<Plan>),
    /// It is no longer wanted, and removes what it has made.
    Retire,
}

pub(crate) enum Ending {
    Stopped,
    /// A shovel has moved all that it was to.
    Finished,
}

/// One go at running a link.
pub(crate) struct Attempt {
    pub home: Home,
    pub key: Key,
    pub status: Arc<Status>,
    pub stop: CancellationToken,
}

pub(crate) fn pick(addresses: &[Address], round: u64) -> &Address {
    &addresses[(round % addresses.len() as u64) as usize]
}

/// The waits between one link's, or one destination's, tries.
pub(crate) struct Backoff {
    delay: Duration,
    /// How many failures it takes to have tried every address.
    choices: u32,
    failures: u32,
}

impl Backoff {
    pub(crate) fn new(flow: &Flow, choices: usize) -> Self {
        Self { delay: flow.reconnect_delay, choices: choices.try_into().unwrap_or(u32::MAX), failures: 0 }
    }

    /// `None` if the link is to stay down.
    pub(crate) fn next_delay(&mut self) -> Option<Duration> {
        let delay = self.delay * (1 << DOUBLINGS.min(self.failures / self.choices));
        self.failures = self.failures.saturating_add(1);
        // Links that failed together should not come back together.
        (!delay.is_zero()).then(|| delay.mul_f64(1.0 + fastrand::f64() / 4.0))
    }

    pub(crate) fn reset(&mut self) {
        self.failures = 0;
    }
}

impl Attempt {
    pub(crate) fn pick<'a>(&self, addresses: &'a [Address]) -> &'a Address {
        pick(addresses, self.status.round.load(Relaxed))
    }

    pub(crate) fn purpose(&self) -> String {
        match self.key.kind {
            Kind::Shovel => format!("Shovel {}", self.key.name),
            _ => format!("Federation link to '{}' in vhost '{}'", self.key.name, self.key.vhost),
        }
    }

    pub(crate) fn consumer_tag(&self, federation: &Federation) -> String {
        federation.upstream.consumer_tag.clone().unwrap_or_else(|| format!("federation-link-{}", self.key.id()))
    }

    pub(crate) fn announce_running(&self) {
        // A link whose destination is often full would fill the log.
        let was_blocked = self.status.is_blocked();
        if self.status.set(Some(State::Running)) && !was_blocked {
            let Key { vhost, kind, name, .. } = &self.key;
            tracing::info!(kind = kind.name(), vhost, name, "a link is running");
        }
    }

    pub(crate) fn announce_failure(&self, error: &anyhow::Error) {
        let reason = format!("{error:#}");
        if self.status.set(Some(State::Failed(reason.clone()))) {
            self.warn("a link has failed", &reason);
        }
    }

    pub(crate) fn warn(&self, what: &str, reason: &str) {
        let Key { vhost, kind, name, .. } = &self.key;
        tracing::warn!(kind = kind.name(), vhost, name, reason, "{what}");
    }

    /// Returns only when it is told to stop, or has nothing left to do.
    async fn persist(&self, plan: &Plan) -> Ending {
        self.status.set(Some(State::Starting));
        let mut backoff = Backoff::new(plan.flow(), choices(plan));
        let mut progress = Progress::default();
        loop {
            let (started, before) = (Instant::now(), self.status.forwarded());
            let outcome = self.once(plan, &mut progress).await;
            self.status.set_backlog(0, 0, None);
            match outcome {
                Ok(ending) => return ending,
                Err(_) if self.stop.is_cancelled() => return Ending::Stopped,
                Err(error) => self.announce_failure(&error),
            }
            if self.status.forwarded() > before || started.elapsed() > STABLE {
                backoff.reset();
            }
            if self.stop.run_until_cancelled(sleep(backoff.next_delay().unwrap_or(Duration::MAX))).await.is_none() {
                return Ending::Stopped;
            }
            self.status.round.fetch_add(1, Relaxed);
        }
    }

    async fn once(&self, plan: &Plan, progress: &mut Progress) -> Result<Ending> {
        match plan {
            Plan::Shovel(shovel) => shovel::run(self, shovel, progress).await,
            Plan::Exchange(federation) => exchange::run(self, federation).await,
            Plan::Queue(federation) => queue::run(self, federation).await,
        }
    }

    /// Runs until there is a new order, or the duty has gone to another node.
    async fn serve(&self, plan: &Plan, orders: &mut watch::Receiver<Order>, duty: &str) {
        let mut running = pin!(async {
            if let Ending::Finished = self.persist(plan).await {
                self.delete_shovel().await;
            }
            self.stop.cancelled().await;
        });
        tokio::select! {
            () = &mut running => return,
            _ = orders.changed() => {}
            () = self.home.broker.wait_for_ownership(duty, false) => {}
        }
        self.stop.cancel();
        let _ = timeout(FAREWELL, running).await;
    }

    async fn delete_shovel(&self) {
        let (vhost, name) = (self.key.vhost.clone(), self.key.name.clone());
        tracing::info!(vhost, name, "a shovel has moved its messages, and is deleted");
        if let Err(error) =
            self.home.broker.admin().remove(Removal::Link { vhost, component: SHOVEL.into(), name }).await
        {
            self.announce_failure(&error.into());
        }
    }

    /// `is_deleted` is false for a link that goes on with another source.
    async fn retire(&self, plan: &Plan, is_deleted: bool) {
        let cleaned = match plan {
            Plan::Shovel(shovel) => {
                // That fails if the vhost is gone, and its links' progress with it.
                let _ = Progress::erase(self, shovel).await;
                shovel::clean_up(self, shovel, is_deleted).await
            }
            Plan::Exchange(federation) if federation.upstream.cleans_up => exchange::clean_up(self, federation).await,
            Plan::Exchange(_) | Plan::Queue(_) => Ok(()),
        };
        if let Err(error) = cleaned {
            self.warn("a link's queue is left at its source: delete it there", &format!("{error:#}"));
        }
    }
}

/// How many failures it takes to have tried every address.
fn choices(plan: &Plan) -> usize {
    match plan {
        Plan::Shovel(shovel) => shovel.from.len() * shovel.to.len(),
        Plan::Exchange(federation) | Plan::Queue(federation) => federation.upstream.addresses.len(),
    }
}

pub(crate) async fn obey(broker: Broker, key: Key, status: Arc<Status>, mut orders: watch::Receiver<Order>) {
    let duty = format!("link {}", key.id());
    let attempt = |plan: &Plan| {
        let home = Home { broker: broker.clone(), author: plan.author().map(str::to_owned) };
        Attempt { home, key: key.clone(), status: status.clone(), stop: CancellationToken::new() }
    };
    // The plan that this node was running when the order came.
    let mut last: Option<Arc<Plan>> = None;
    loop {
        let plan = match &*orders.borrow_and_update() {
            Order::Run(plan) => plan.clone(),
            Order::Retire => break,
        };
        if orders.has_changed().is_err() {
            return;
        }
        if let Some(old) = last.filter(|old| !plan.continues(old)) {
            attempt(&old).retire(&old, false).await;
        }
        last = tokio::select! {
            biased;
            () = broker.wait_for_ownership(&duty, true) => Some(plan),
            _ = orders.changed() => None,
        };
        if let Some(plan) = &last {
            attempt(plan).serve(plan, &mut orders, &duty).await;
            status.set(None);
        }
    }
    if let Some(plan) = last {
        attempt(&plan).retire(&plan, true).await;
    }
}
