//! The task of one link: it runs the link while this node owns it, and reconnects when the link fails.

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

use crate::endpoint::LocalBroker;
use crate::progress::Progress;
use crate::spec::{Address, CommonSettings, Federation, LinkKey, LinkSpec, SHOVEL};
use crate::status::{Kind, State, Status};
use crate::{bridge, federated_exchange, federated_queue, shovel};

/// How long a stopping link waits for its last confirms.
const STOP_TIMEOUT: Duration = Duration::from_secs(1);

/// How often the reconnect delay doubles.
const MAX_DOUBLINGS: u32 = 3;

/// A link that has run for this long goes back to the shortest reconnect delay.
const STABLE_AFTER: Duration = Duration::from_secs(60);

/// What the supervisor tells a link's task. Each `Run` restarts the link, and dropping the sender stops it.
pub(crate) enum Command {
    Run(Arc<LinkSpec>),
    /// The link has been deleted. The task removes what the link has declared, and ends.
    Remove,
}

pub(crate) enum Exit {
    Stopped,
    /// A shovel has moved the messages that `src-delete-after` asks for.
    Finished,
}

/// What a running link needs. A new one is made each time the link is restarted.
pub(crate) struct LinkContext {
    pub local: LocalBroker,
    pub key: LinkKey,
    pub status: Arc<Status>,
    pub stop: CancellationToken,
}

pub(crate) fn pick(addresses: &[Address], address_index: u64) -> &Address {
    &addresses[(address_index % addresses.len() as u64) as usize]
}

/// Exponential back-off between the connection attempts of a link or of its destination.
pub(crate) struct Backoff {
    delay: Duration,
    /// How many failures it takes to have tried every address.
    address_count: u32,
    failures: u32,
}

impl Backoff {
    pub(crate) fn new(common: &CommonSettings, address_count: usize) -> Self {
        Self { delay: common.reconnect_delay, address_count: address_count.try_into().unwrap_or(u32::MAX), failures: 0 }
    }

    /// The delay before the next attempt, or `None` if the link must stay down.
    pub(crate) fn next_delay(&mut self) -> Option<Duration> {
        let delay = self.delay * (1 << MAX_DOUBLINGS.min(self.failures / self.address_count));
        self.failures = self.failures.saturating_add(1);
        // Jitter, so that links that failed together do not reconnect together.
        (!delay.is_zero()).then(|| delay.mul_f64(1.0 + fastrand::f64() / 4.0))
    }

    pub(crate) fn reset(&mut self) {
        self.failures = 0;
    }
}

impl LinkContext {
    pub(crate) fn pick<'a>(&self, addresses: &'a [Address]) -> &'a Address {
        pick(addresses, self.status.address_index.load(Relaxed))
    }

    /// The name under which the remote broker lists the link's connection.
    pub(crate) fn connection_name(&self) -> String {
        match self.key.kind {
            Kind::Shovel => format!("Shovel {}", self.key.name),
            _ => format!("Federation link to '{}' in vhost '{}'", self.key.name, self.key.vhost),
        }
    }

    pub(crate) fn consumer_tag(&self, federation: &Federation) -> String {
        federation.upstream.consumer_tag.clone().unwrap_or_else(|| format!("federation-link-{}", self.key.id()))
    }

    pub(crate) fn report_running(&self) {
        // Unblocking is not logged: a link whose destination is often full would flood the log.
        let was_blocked = self.status.is_blocked();
        if self.status.set(Some(State::Running)) && !was_blocked {
            let LinkKey { vhost, kind, name, .. } = &self.key;
            tracing::info!(kind = kind.name(), vhost, name, "a link is running");
        }
    }

    pub(crate) fn report_failure(&self, error: &anyhow::Error) {
        let reason = format!("{error:#}");
        if self.status.set(Some(State::Failed(reason.clone()))) {
            self.warn("a link has failed", &reason);
        }
    }

    pub(crate) fn warn(&self, what: &str, reason: &str) {
        let LinkKey { vhost, kind, name, .. } = &self.key;
        tracing::warn!(kind = kind.name(), vhost, name, reason, "{what}");
    }

    /// Runs the link, reconnecting after each failure, until it is stopped or has finished.
    async fn run_with_retries(&self, spec: &LinkSpec) -> Exit {
        self.status.set(Some(State::Starting));
        let Some(common) = spec.common() else {
            // A bridge reconnects by itself.
            return self.run_once(spec, &mut Progress::default()).await.unwrap_or(Exit::Stopped);
        };
        let mut backoff = Backoff::new(common, address_count(spec));
        let mut progress = Progress::default();
        loop {
            let started = Instant::now();
            let before = self.status.forwarded();
            let outcome = self.run_once(spec, &mut progress).await;
            self.status.set_backlog(0, 0, None);
            match outcome {
                Ok(exit) => return exit,
                Err(_) if self.stop.is_cancelled() => return Exit::Stopped,
                Err(error) => self.report_failure(&error),
            }
            if self.status.forwarded() > before || started.elapsed() > STABLE_AFTER {
                backoff.reset();
            }
            if self.stop.run_until_cancelled(sleep(backoff.next_delay().unwrap_or(Duration::MAX))).await.is_none() {
                return Exit::Stopped;
            }
            self.status.address_index.fetch_add(1, Relaxed);
        }
    }

    async fn run_once(&self, spec: &LinkSpec, progress: &mut Progress) -> Result<Exit> {
        match spec {
            LinkSpec::Shovel(shovel) => shovel::run(self, shovel, progress).await,
            LinkSpec::Exchange(federation) => federated_exchange::run(self, federation).await,
            LinkSpec::Queue(federation) => federated_queue::run(self, federation).await,
            LinkSpec::Bridge(settings) => {
                bridge::run(self, settings).await;
                Ok(Exit::Stopped)
            }
        }
    }

    /// Runs the link until a new command arrives, or another node becomes its owner.
    async fn run_while_owner(&self, spec: &LinkSpec, commands: &mut watch::Receiver<Command>, task_name: &str) {
        let mut running = pin!(async {
            if let Exit::Finished = self.run_with_retries(spec).await {
                self.delete_shovel().await;
            }
            self.stop.cancelled().await;
        });
        tokio::select! {
            () = &mut running => return,
            _ = commands.changed() => {}
            () = self.local.broker.wait_for_ownership(task_name, false) => {}
        }
        self.stop.cancel();
        let _ = timeout(STOP_TIMEOUT, running).await;
    }

    async fn delete_shovel(&self) {
        let vhost = self.key.vhost.clone();
        let name = self.key.name.clone();
        tracing::info!(vhost, name, "a shovel has moved its messages, and is deleted");
        if let Err(error) =
            self.local.broker.admin().remove(Removal::Link { vhost, component: SHOVEL.into(), name }).await
        {
            self.report_failure(&error.into());
        }
    }

    /// Removes what the link has declared at its source. `is_deleted` is false if the link goes on with another source.
    async fn clean_up(&self, spec: &LinkSpec, is_deleted: bool) {
        let cleaned = match spec {
            LinkSpec::Shovel(shovel) => {
                // This fails if the vhost is gone, and then the progress is gone too.
                let _ = Progress::erase(self, shovel).await;
                shovel::clean_up(self, shovel, is_deleted).await
            }
            LinkSpec::Exchange(federation) if federation.upstream.cleans_up => {
                federated_exchange::clean_up(self, federation).await
            }
            LinkSpec::Exchange(_) | LinkSpec::Queue(_) | LinkSpec::Bridge(_) => Ok(()),
        };
        if let Err(error) = cleaned {
            self.warn("a link's queue is left at its source: delete it there", &format!("{error:#}"));
        }
    }
}

/// How many failures it takes to have tried every address.
fn address_count(spec: &LinkSpec) -> usize {
    match spec {
        LinkSpec::Shovel(shovel) => shovel.from.len() * shovel.to.len(),
        LinkSpec::Exchange(federation) | LinkSpec::Queue(federation) => federation.upstream.addresses.len(),
        LinkSpec::Bridge(bridge) => bridge.addresses.len(),
    }
}

/// The body of a link's task. In a cluster every node has this task, and only the owner runs the link.
pub(crate) async fn run(broker: Broker, key: LinkKey, status: Arc<Status>, mut commands: watch::Receiver<Command>) {
    let task_name = format!("link {}", key.id());
    let context = |spec: &LinkSpec| {
        let local = LocalBroker { broker: broker.clone(), author: spec.author().map(str::to_owned) };
        LinkContext { local, key: key.clone(), status: status.clone(), stop: CancellationToken::new() }
    };
    // The spec that this node was running when the latest command arrived.
    let mut last: Option<Arc<LinkSpec>> = None;
    loop {
        let spec = match &*commands.borrow_and_update() {
            Command::Run(spec) => spec.clone(),
            Command::Remove => break,
        };
        if commands.has_changed().is_err() {
            return;
        }
        if let Some(old) = last.filter(|old| !spec.continues(old)) {
            context(&old).clean_up(&old, false).await;
        }
        last = tokio::select! {
            biased;
            () = broker.wait_for_ownership(&task_name, true) => Some(spec),
            _ = commands.changed() => None,
        };
        if let Some(spec) = &last {
            context(spec).run_while_owner(spec, &mut commands, &task_name).await;
            status.set(None);
        }
    }
    if let Some(spec) = last {
        context(&spec).clean_up(&spec, true).await;
    }
}
