//! Keeping a bridge connected: choosing an address, waiting between attempts, and saying whether it is up.

use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Result;
use crossdock_core::{Broker, Client};
use crossdock_mqtt::client::{Message, Qos, largest_packet};
use tokio::time::{Instant, sleep};

use super::remote::{self, Remote};
use super::session::Session;
use super::{Bridge, Notifications, Start, queue, queue_name};
use crate::link::LinkContext;
use crate::status::State;

/// How often a bridge that is on another address tries its first one.
const FIRST_ADDRESS_INTERVAL: Duration = Duration::from_secs(5);

/// How often a lazy bridge looks at its queue.
const LAZY_POLL: Duration = Duration::from_millis(500);

/// A connection that has lasted this long puts the reconnect delay back to its shortest.
const STABLE_AFTER: Duration = Duration::from_secs(10);

struct Runner<'a> {
    link: &'a LinkContext,
    broker: &'a Broker,
    bridge: &'a Bridge,
    /// What local subscribers were last told.
    announced: Option<bool>,
    connected_at: Option<Instant>,
}

/// Runs the bridge until the link is stopped.
pub(crate) async fn run(link: &LinkContext, bridge: &Bridge) {
    let mut runner = Runner { link, broker: &link.local.broker, bridge, announced: None, connected_at: None };
    let [shortest, longest] = bridge.reconnect_delays;
    let (mut delay, mut failures) = (shortest, 0);
    link.status.address_index.store(0, Relaxed);
    loop {
        let outcome = runner.run_once().await;
        if link.stop.is_cancelled() {
            return;
        }
        // If this fails, so does the next attempt, which reports it.
        let _ = runner.announce(false).await;
        let lasted = runner.connected_at.take().map(|since| since.elapsed());
        let Err(error) = outcome else { continue };
        link.report_failure(&error);
        if lasted.is_some_and(|time| time > STABLE_AFTER) {
            (delay, failures) = (shortest, 0);
        }
        // Each address is tried before the bridge waits.
        failures += 1;
        let has_tried_all = failures % bridge.addresses.len() == 0;
        if bridge.start == Start::Once && (has_tried_all || lasted.is_some()) {
            return link.stop.cancelled().await;
        }
        if has_tried_all {
            // Jitter, so that sites that failed together do not reconnect together.
            let pause = delay.mul_f64(1.0 + fastrand::f64() / 4.0).min(longest);
            if link.stop.run_until_cancelled(sleep(pause)).await.is_none() {
                return;
            }
            delay = longest.min(delay * 2);
        }
        link.status.address_index.fetch_add(1, Relaxed);
    }
}

impl Runner<'_> {
    /// Connects, and serves until that fails, the link is stopped or a lazy bridge is idle.
    async fn run_once(&mut self) -> Result<()> {
        let (link, bridge) = (self.link, self.bridge);
        let Some(connected) = link.stop.run_until_cancelled(self.connect()).await else { return Ok(()) };
        let (mut remote, mut backlog_end) = connected?;
        self.connected_at = Some(Instant::now());
        loop {
            let client = queue::open(self.broker, &bridge.vhost)?;
            let session = Session::start(link, bridge, client, remote, backlog_end).await?;
            self.announce(true).await?;
            link.report_running();
            let serving = pin!(session.serve());
            remote = tokio::select! {
                outcome = serving => return outcome,
                first = self.regain_first_address() => first,
            };
            link.status.address_index.store(0, Relaxed);
            backlog_end = 0;
        }
    }

    /// Also returns the sequence number at which the messages from before this attempt end.
    async fn connect(&mut self) -> Result<(Remote, u64)> {
        let bridge = self.bridge;
        let mut client = queue::open(self.broker, &bridge.vhost)?;
        queue::declare(&mut client, bridge).await?;
        self.announce(false).await?;
        if let Start::Lazy(threshold, _) = bridge.start {
            self.await_messages(&mut client, threshold).await?;
        }
        let backlog_end = self.broker.admin().queue(&bridge.vhost, &queue_name(bridge))?.arrivals;
        let address_index = self.link.status.address_index.load(Relaxed);
        Ok((remote::connect(bridge, address_index, largest_packet(self.broker)).await?, backlog_end))
    }

    async fn await_messages(&self, client: &mut Client, threshold: u64) -> Result<()> {
        while client.find_queue(&queue_name(self.bridge)).await?.ready < threshold {
            self.link.status.set(Some(State::Idle));
            sleep(LAZY_POLL).await;
        }
        Ok(())
    }

    /// Never ends unless the bridge prefers its first address, and is on another.
    async fn regain_first_address(&self) -> Remote {
        let is_on_first =
            self.link.status.address_index.load(Relaxed).is_multiple_of(self.bridge.addresses.len() as u64);
        if self.bridge.round_robin || is_on_first {
            return std::future::pending().await;
        }
        loop {
            sleep(FIRST_ADDRESS_INTERVAL).await;
            if let Ok(remote) = remote::connect(self.bridge, 0, largest_packet(self.broker)).await {
                return remote;
            }
        }
    }

    /// Tells local subscribers whether the bridge is connected. The remote ones learn it from the session and its will.
    async fn announce(&mut self, is_connected: bool) -> Result<()> {
        let bridge = self.bridge;
        if bridge.notifications == Notifications::Off || self.announced == Some(is_connected) {
            return Ok(());
        }
        let mut client = queue::open(self.broker, &bridge.vhost)?;
        let message = Message::retained(&bridge.notification_topic, if is_connected { "1" } else { "0" }, Qos::One);
        message.with_draft(bridge.author(), |draft| client.retained().publish(draft, None))?;
        client.catch_up().await;
        self.announced = Some(is_connected);
        Ok(())
    }
}
