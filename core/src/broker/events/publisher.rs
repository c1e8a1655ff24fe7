//! Publishing events. They are reported under locks, so they wait in a line for one task.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::Notice;
use crate::broker::definitions::{Definition, VhostSpec};
use crate::broker::publish::Outbox;
use crate::broker::topology::{EVENT_EXCHANGE, Origin, Router, TopologyRequest, Vhost};
use crate::broker::{Broker, BrokerState};
use crate::engine::Environment;
use crate::types::error::Result;
use crate::types::message::{Draft, Properties};
use crate::types::options::EventOptions;

/// How many bytes of events may wait for a slow disk. Later ones are dropped, since nobody can be made to wait.
const MAX_WAITING_BYTES: usize = 32 << 20;

const THROTTLE_POLL: Duration = Duration::from_millis(20);

/// The events that wait to be published.
pub(crate) struct Sink {
    pub(super) options: EventOptions,
    environment: Environment,
    line: Mutex<Line>,
    has_events: Notify,
    dropped: AtomicU64,
}

#[derive(Default)]
struct Line {
    /// Each event's routing key and encoded properties.
    events: Vec<(&'static str, Vec<u8>)>,
    bytes: usize,
}

impl Sink {
    pub(crate) fn new(options: EventOptions, environment: Environment) -> Arc<Self> {
        let (line, has_events, dropped) = Default::default();
        Arc::new(Self { options, environment, line, has_events, dropped })
    }

    pub(super) fn send(&self, notice: Notice) {
        let now = self.environment.clock.date();
        let Notice { key, headers } = notice.number("timestamp_in_ms", now);
        let encoded = Properties { headers, timestamp: Some(now / 1000), ..Properties::default() }.encode();
        let mut line = self.line.lock();
        if line.bytes + encoded.len() > MAX_WAITING_BYTES {
            self.dropped.fetch_add(1, Relaxed);
            return;
        }
        line.bytes += encoded.len();
        line.events.push((key, encoded));
        self.has_events.notify_one();
    }
}

impl Broker {
    /// Creates the vhost and the exchange for events, if they are on and those are missing.
    pub async fn prepare_events(&self) -> Result<()> {
        let Some(EventOptions { vhost: name, .. }) = &self.0.options.events else { return Ok(()) };
        if self.0.vhost(name).is_err() {
            self.admin().define(Definition::Vhost(VhostSpec { name: name.clone(), ..VhostSpec::default() })).await?;
        }
        self.0.declare_event_exchange(&*self.0.vhost(name)?).await
    }
}

impl BrokerState {
    async fn declare_event_exchange(&self, vhost: &Vhost) -> Result<()> {
        if vhost.read().exchange(EVENT_EXCHANGE).is_ok() {
            return Ok(());
        }
        self.request(vhost, TopologyRequest::DeclareEventExchange, None).await.map(drop)
    }
}

pub(crate) async fn keep_publishing(broker: Broker, sink: Arc<Sink>) {
    let shared = &broker.0;
    let dialects = &shared.environment.dialects;
    loop {
        sink.has_events.notified().await;
        let Line { events, .. } = std::mem::take(&mut *sink.line.lock());
        let Ok(vhost) = shared.vhost(&sink.options.vhost) else { continue };
        // The vhost may have been deleted and created again.
        if shared.declare_event_exchange(&vhost).await.is_err() {
            continue;
        }
        let mut router = Router::default();
        let mut outbox = Outbox::for_broker(Arc::default());
        for (key, properties) in &events {
            let draft = Draft::new(EVENT_EXCHANGE.as_bytes(), key.as_bytes(), &[]);
            let draft = Draft { properties, persistent: true, ..draft };
            // The exchange is internal, so it takes nothing from a client.
            if let Ok(hops) = router.route(&vhost, &draft, Origin::DeadLetter, dialects) {
                let _ = outbox.stage(&draft, hops, None, dialects);
            }
            tokio::task::coop::consume_budget().await;
        }
        outbox.flush(&shared.shards);
        while outbox.is_throttled(&shared.shards) {
            tokio::time::sleep(THROTTLE_POLL).await;
        }
        let dropped = sink.dropped.swap(0, Relaxed);
        if dropped > 0 {
            tracing::warn!(dropped, "events came faster than their queues could take them");
        }
    }
}
