//! The life of one link: running it while this node has the duty, and trying again when it fails.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Result;
use crossdock_core::admin::Removal;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::end::Home;
use crate::plan::{Address, Federation, Key, Plan, SHOVEL};
use crate::status::{State, Status};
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

/// So that every pair of addresses gets its turn.
pub(crate) fn pick_second<'a>(first: &[Address], second: &'a [Address], round: u64) -> &'a Address {
    pick(second, round / first.len() as u64)
}

impl Attempt {
    pub(crate) fn pick<'a>(&self, addresses: &'a [Address]) -> &'a Address {
        pick(addresses, self.status.round.load(Relaxed))
    }

    pub(crate) fn pick_second<'a>(&self, first: &[Address], second: &'a [Address]) -> &'a Address {
        pick_second(first, second, self.status.round.load(Relaxed))
    }

    pub(crate) fn purpose(&self) -> String {
        format!("Federation link to '{}' in vhost '{}'", self.key.name, self.key.vhost)
    }

    pub(crate) fn consumer_tag(&self, federation: &Federation) -> String {
        federation.upstream.consumer_tag.clone().unwrap_or_else(|| format!("federation-link-{}", self.key.id()))
    }

    pub(crate) fn announce_running(&self) {
        self.status.set(Some(State::Running));
        tracing::info!(kind = self.key.kind.name(), vhost = ?self.key.vhost, name = ?self.key.name, "a link is running");
    }

    fn announce_failure(&self, error: &anyhow::Error) {
        let (Key { vhost, kind, name, .. }, reason) = (&self.key, format!("{error:#}"));
        if self.status.set(Some(State::Failed(reason.clone()))) {
            tracing::warn!(kind = kind.name(), ?vhost, ?name, ?reason, "a link has failed");
        }
    }

    /// Returns only when it is told to stop, or has nothing left to do.
    async fn persist(&self, plan: &Plan) -> Ending {
        self.status.set(Some(State::Starting));
        let (delay, mut failures, mut left) = (plan.flow().reconnect_delay, 0, None);
        loop {
            let (started, before) = (Instant::now(), self.status.forwarded());
            match self.once(plan, &mut left).await {
                Ok(ending) => return ending,
                Err(_) if self.stop.is_cancelled() => return Ending::Stopped,
                Err(error) => self.announce_failure(&error),
            }
            if self.status.forwarded() > before || started.elapsed() > STABLE {
                failures = 0;
            }
            // Links that failed together should not come back together.
            let wait = (delay * (1 << DOUBLINGS.min(failures / choices(plan)))).mul_f64(1.0 + fastrand::f64() / 4.0);
            if self.stop.run_until_cancelled(sleep(if delay.is_zero() { Duration::MAX } else { wait })).await.is_none()
            {
                return Ending::Stopped;
            }
            failures += 1;
            self.status.round.fetch_add(1, Relaxed);
        }
    }

    async fn once(&self, plan: &Plan, left: &mut Option<u64>) -> Result<Ending> {
        match plan {
            Plan::Shovel(shovel) => shovel::run(self, shovel, left).await,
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
            () = self.home.broker.await_duty(duty, false) => {}
        }
        self.stop.cancel();
        let _ = timeout(FAREWELL, running).await;
    }

    async fn delete_shovel(&self) {
        let (vhost, name) = (self.key.vhost.clone(), self.key.name.clone());
        tracing::info!(?vhost, ?name, "a shovel has moved its messages, and is deleted");
        if let Err(error) =
            self.home.broker.admin().remove(Removal::Link { vhost, component: SHOVEL.into(), name }).await
        {
            self.announce_failure(&error.into());
        }
    }

    async fn retire(&self, plan: &Plan) {
        if let Plan::Exchange(federation) = plan
            && federation.upstream.cleans_up
            && let Err(error) = exchange::clean_up(self, federation).await
        {
            let reason = format!("{error:#}");
            tracing::warn!(queue = ?federation.buffer, ?reason, "a link's queue is left at its upstream: delete it there");
        }
    }
}

/// How many failures it takes to have tried every address.
fn choices(plan: &Plan) -> u32 {
    let count = match plan {
        Plan::Shovel(shovel) => shovel.from.len() * shovel.to.len(),
        Plan::Exchange(federation) | Plan::Queue(federation) => federation.upstream.addresses.len(),
    };
    count.try_into().unwrap_or(u32::MAX)
}

pub(crate) async fn obey(home: Home, key: Key, status: Arc<Status>, mut orders: watch::Receiver<Order>) {
    let duty = format!("link {}", key.id());
    let attempt =
        || Attempt { home: home.clone(), key: key.clone(), status: status.clone(), stop: CancellationToken::new() };
    // The plan that this node was running when the order came.
    let mut last = None;
    loop {
        let plan = match &*orders.borrow_and_update() {
            Order::Run(plan) => plan.clone(),
            Order::Retire => break,
        };
        if orders.has_changed().is_err() {
            return;
        }
        last = tokio::select! {
            biased;
            () = home.broker.await_duty(&duty, true) => Some(plan),
            _ = orders.changed() => None,
        };
        if let Some(plan) = &last {
            attempt().serve(plan, &mut orders, &duty).await;
            status.set(None);
        }
    }
    if let Some(plan) = last {
        attempt().retire(&plan).await;
    }
}
