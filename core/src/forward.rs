//! Moving messages from one queue to others: dead letters, and delayed messages that are due.
//!
//! A message is settled at its source only once it is safe at its targets. Within one shard both happen in one frame.
//! Between shards, a crash can leave a duplicate but never a loss.

use std::collections::BTreeSet;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use foldhash::HashMap;

use crate::broker::Broker;
use crate::client::{Delivery, Event, Outbox, Outcome};
use crate::engine::Engine;
use crate::message::{Annotations, Death, Parts, Reason};
use crate::shard::{QueueKind, Settings};
use crate::shards::Shards;
use crate::topics;
use crate::topology::{Origin, Router};

/// How often a dead letter that must not be dropped is offered again.
const RETRY_EVERY: Duration = Duration::from_secs(1);

pub(crate) async fn run(broker: Broker, shards: Shards, shard: u8, engine: Arc<Engine>) {
    let mut forwarder = Forwarder::new(broker, shards, shard, &engine);
    let mut retry = tokio::time::interval(RETRY_EVERY);
    retry.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    loop {
        let has_stalled = !forwarder.stalled.is_empty();
        tokio::select! {
            () = poll_fn(|cx| forwarder.poll_step(cx)) => tokio::task::yield_now().await,
            _ = retry.tick(), if has_stalled => forwarder.retry_stalled(),
        }
        if forwarder.create_missing_topics().await {
            forwarder.retry_stalled();
        }
    }
}

pub(crate) struct Forwarder {
    broker: Broker,
    /// With its own as a local one.
    shards: Shards,
    shard: u8,
    outbox: Outbox,
    router: Router,
    next_token: u64,
    unconfirmed: HashMap<u64, Delivery>,
    /// Turned away by all that they were offered to. Each queue's prefetch bounds them.
    stalled: Vec<Delivery>,
    /// The dead-letter topics that some of them wait for, each with its vhost.
    missing_topics: BTreeSet<(Arc<str>, String)>,
}

impl Forwarder {
    pub(crate) fn new(broker: Broker, shards: Shards, shard: u8, engine: &Engine) -> Self {
        let outbox = Outbox::for_broker(engine.with(|shard| shard.forwarder_mailbox()));
        Self {
            broker,
            shards,
            shard,
            outbox,
            router: Router::default(),
            next_token: 0,
            unconfirmed: HashMap::default(),
            stalled: Vec::new(),
            missing_topics: BTreeSet::new(),
        }
    }

    pub(crate) fn poll_step(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if self.must_wait() {
            self.outbox.mailbox.wake_on_news(cx.waker());
            if self.must_wait() {
                return Poll::Pending;
            }
        }
        let mut events = Vec::new();
        std::task::ready!(self.outbox.poll_events(&self.shards, cx, &mut events));
        for event in events {
            match event {
                Event::Delivery(delivery) => self.forward(delivery),
                Event::Confirmed(tokens) => tokens.for_each(|token| self.conclude(token, true)),
                Event::Refused(token) => self.conclude(token, false),
                _ => {}
            }
        }
        self.outbox.flush(&self.shards);
        Poll::Ready(())
    }

    /// Returns whether it made any. One that cannot be made, say at the vhost's limit, is tried with the next retry.
    async fn create_missing_topics(&mut self) -> bool {
        let mut made_any = false;
        for (vhost, name) in std::mem::take(&mut self.missing_topics) {
            made_any |= self.broker.0.create_topic(&vhost, &name).await.is_ok();
        }
        made_any
    }

    /// It waits like any publisher, except that it may also be what fills the disk.
    fn must_wait(&mut self) -> bool {
        self.broker.0.environment.health.disk_is_low()
            || self.shards.lease().is_none()
            || self.outbox.is_congested(&self.shards)
    }

    fn retry_stalled(&mut self) {
        std::mem::take(&mut self.stalled).into_iter().for_each(|delivery| self.forward(delivery));
        self.outbox.flush(&self.shards);
    }

    fn conclude(&mut self, token: u64, taken: bool) {
        match self.unconfirmed.remove(&token) {
            Some(delivery) if !taken && self.must_keep(&delivery) => self.stalled.push(delivery),
            Some(delivery) => self.outbox.settle(delivery.lease, if taken { Outcome::Ack } else { Outcome::Reject }),
            None => {}
        }
    }

    /// Whether its queue still exists, and still insists that dead letters arrive.
    fn must_keep(&self, delivery: &Delivery) -> bool {
        let Some((_, source)) = delivery.exit.as_deref() else { return false };
        let insists = |settings: &Arc<Settings>| settings.dead_letter.as_ref().is_some_and(|route| route.insist);
        insists(source)
            && self.broker.0.vhost(&source.vhost).is_ok_and(|vhost| {
                let topology = vhost.read();
                topology.queue(&source.name).is_ok_and(|queue| {
                    queue.place.key.id == source.queue_id
                        && (source.kind == QueueKind::Stream || insists(&queue.settings))
                })
            })
    }

    fn forward(&mut self, delivery: Delivery) {
        let Some((reason, source)) = delivery.exit.as_deref() else { return };
        let shared = &self.broker.0;
        let parts = delivery.message.parts();
        let mut annotations = parts.annotations();
        if let Some(route) = &source.dead_letter {
            let seconds = (shared.environment.clock)() / 1000;
            let annotations = annotations.get_or_insert_default();
            annotations.record_death(death(&parts, annotations, source, *reason, seconds));
            if source.kind == QueueKind::Stream {
                annotations.origin = topics::Origin::of(source, delivery.sequence);
            }
            if route.routing_key.is_some() {
                annotations.extra_keys.clear();
            }
        }
        let mut draft = parts.to_draft(annotations.as_ref());
        // A topic's delayed message is addressed to the topic.
        let mut origin =
            if source.kind == QueueKind::Stream { Origin::DeadLetter } else { Origin::Parking(&source.name) };
        if let Some(route) = &source.dead_letter {
            (origin, draft.exchange, draft.ttl) = (Origin::DeadLetter, route.exchange.as_bytes(), None);
            draft.routing_key = route.routing_key.as_ref().map_or(draft.routing_key, String::as_bytes);
        }

        let dialects = &shared.environment.dialects;
        let routed = shared.vhost(&source.vhost).and_then(|vhost| self.router.route(&vhost, &draft, origin, dialects));
        let mut hops = routed.unwrap_or_default();
        if source.kind == QueueKind::Stream {
            match source.dead_letter.as_ref().and_then(|route| route.routing_key.as_ref()) {
                Some(topic) if hops.is_empty() => _ = self.missing_topics.insert((source.vhost.clone(), topic.clone())),
                None if hops.iter().any(|hop| hop.place.key.id != source.queue_id) => hops = &[],
                _ => {}
            }
        }
        let insist = source.dead_letter.as_ref().is_some_and(|route| route.insist);
        let in_one_frame = !insist && hops.iter().all(|hop| hop.place.shard == self.shard);
        self.next_token += 1;
        let token = (!in_one_frame && !hops.is_empty()).then_some(self.next_token);
        self.outbox.make_room(&self.shards);
        let staged = !hops.is_empty() && self.outbox.stage(&draft, hops, token, dialects).is_ok();
        if staged && in_one_frame {
            return self.outbox.settle(delivery.lease, Outcome::Ack);
        }
        self.unconfirmed.insert(self.next_token, delivery);
        if !staged {
            self.conclude(self.next_token, false);
        }
    }
}

fn death(parts: &Parts<'_>, annotations: &Annotations, source: &Settings, reason: Reason, seconds: u64) -> Death {
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    let shown_keys = annotations.extra_keys.iter().take(annotations.shown_keys).cloned();
    Death {
        queue: source.name.to_string(),
        reason,
        count: 1,
        exchange: text(parts.exchange),
        routing_keys: std::iter::once(text(parts.routing_key)).chain(shown_keys).collect(),
        seconds,
        original_ttl: parts.ttl,
    }
}
