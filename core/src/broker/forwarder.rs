//! Moving messages from one queue to others: dead letters, and delayed messages that are due.
//!
//! A message leaves its source and reaches its targets exactly once: within one shard in one frame, and between shards
//! through an intent.

use std::collections::{BTreeSet, VecDeque};
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use crate::types::hash::HashMap;

use super::Broker;
use super::courier::Courier;
use super::publish::{Outbox, PartialPublishes};
use super::shards::Shards;
use super::topology::{Hop, Origin, Router, delay_in};
use crate::engine::Engine;
use crate::shard::{Source, SourceKind};
use crate::types::budget::{Charge, MemoryUse};
use crate::types::delivery::{Delivery, Event, Forwarding, Lease, Outcome};
use crate::types::ids::{ConsumerId, LaneId, QueueId, Seq};
use crate::types::message::{Annotations, Death, Dialects, Draft, Parts, Reason};
use crate::types::names;
use crate::types::queue_config::{QueueConfig, QueueKind};
use crate::types::shard_id::ShardId;
use crate::types::time::Clock;

/// How often an at-least-once dead letter is retried.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// How soon the parts of intents are sent again after a failure.
const RESEND_DELAY: Duration = Duration::from_millis(100);

/// The warning about a queue's stalled dead letters is repeated after this many retries.
const RETRIES_PER_WARNING: u32 = 60;

/// A message that has not come back after this many retries is taken to have left its queue.
const RETRIES_PER_RELOAD: u32 = 600;

/// The memory that a stalled message takes beside its properties.
const BYTES_PER_STALLED: usize = 256;

pub(crate) async fn run(broker: Broker, shards: Shards, shard: ShardId, engine: Arc<Engine>) {
    let mut forwarder = Forwarder::new(broker, shards, shard, &engine);
    let mut retry = tokio::time::interval(RETRY_INTERVAL);
    let mut resend = tokio::time::interval(RESEND_DELAY);
    for timer in [&mut retry, &mut resend] {
        timer.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    }
    loop {
        let has_stalled = !forwarder.stalled.is_empty() || !forwarder.reloading.is_empty();
        let has_failed_routes = forwarder.courier.has_failed_routes();
        tokio::select! {
            _ = resend.tick(), if has_failed_routes => forwarder.courier.retry(),
            () = poll_fn(|cx| forwarder.poll_step(cx)) => tokio::task::yield_now().await,
            _ = retry.tick(), if has_stalled => {
                forwarder.warn_of_stalled();
                forwarder.forget_lost_reloads();
                forwarder.retry_stalled(1);
            }
        }
        if forwarder.create_missing_topics().await {
            forwarder.retry_stalled(usize::MAX);
        }
    }
}

pub(crate) struct Forwarder {
    broker: Broker,
    /// The broker's shards, in which the forwarder's own shard is always local.
    shards: Shards,
    shard: ShardId,
    outbox: Outbox,
    courier: Courier,
    has_intent_backlog: bool,
    router: Router,
    partial_publishes: PartialPublishes,
    /// Events that were left when a shard asked it to wait.
    unhandled: VecDeque<Event>,
    next_token: u64,
    unconfirmed: HashMap<u64, Delivery>,
    engine: Arc<Engine>,
    /// Messages whose target is full or missing, each with its token and without its body.
    stalled: Vec<(u64, Delivery)>,
    stalled_memory: Charge,
    is_full: bool,
    /// Stalled messages whose bodies the shard is reading again, each with its token and the retries since.
    reloading: HashMap<(ConsumerId, LaneId, Seq), (u64, u32)>,
    /// Those that the shard is yet to be told of.
    to_reload: Vec<(Lease, Reason)>,
    retry: Retry,
    /// How many retries the dead letters of each queue have been through.
    stalled_for: HashMap<QueueId, u32>,
    /// The dead-letter topics that stalled messages wait for, as vhost and name.
    missing_topics: BTreeSet<(Arc<str>, String)>,
}

/// One round of retrying stalled messages. Each attempt copies a message, so a target that may still be full gets one
/// message first, and twice as many in each further round while it accepts them.
#[derive(Default)]
struct Retry {
    attempts_per_target: usize,
    attempts: HashMap<QueueId, usize>,
    /// The tokens of this round's messages that are not yet confirmed or refused.
    in_flight: crate::types::hash::HashSet<u64>,
    is_any_accepted: bool,
}

impl Forwarder {
    pub(crate) fn new(broker: Broker, shards: Shards, shard: ShardId, engine: &Arc<Engine>) -> Self {
        let outbox = Outbox::for_broker(engine.with(|shard| shard.forwarder_mailbox()));
        Self {
            stalled_memory: broker.memory_budget().charge(MemoryUse::Queues, 0),
            is_full: false,
            engine: engine.clone(),
            reloading: HashMap::default(),
            to_reload: Vec::new(),
            broker,
            shards,
            shard,
            outbox,
            courier: Courier::default(),
            has_intent_backlog: false,
            router: Router::default(),
            partial_publishes: PartialPublishes::default(),
            unhandled: VecDeque::new(),
            next_token: 0,
            unconfirmed: HashMap::default(),
            stalled: Vec::new(),
            retry: Retry::default(),
            stalled_for: HashMap::default(),
            missing_topics: BTreeSet::new(),
        }
    }

    pub(crate) fn poll_step(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.outbox.mailbox.register_waker(cx.waker());
        let had_failed_routes = self.courier.has_failed_routes();
        self.has_intent_backlog = self.courier.step(&self.shards, &self.engine, &self.outbox.mailbox);
        if self.courier.has_failed_routes() && !had_failed_routes {
            return Poll::Ready(());
        }
        if self.must_wait() {
            return Poll::Pending;
        }
        if self.unhandled.is_empty() {
            let mut events = Vec::new();
            std::task::ready!(self.outbox.poll_events(&self.shards, cx, &mut events));
            self.partial_publishes.merge_confirms(&mut events, 0);
            self.unhandled = events.into();
        }
        // A wide fan-out makes much of a few messages, so back-pressure applies between them.
        while !self.outbox.was_throttled()
            && let Some(event) = self.unhandled.pop_front()
        {
            match event {
                Event::Delivery(delivery) => {
                    self.next_token += 1;
                    let reloaded = (!self.reloading.is_empty()).then(|| self.reloading.remove(&identity(&delivery)));
                    self.forward(reloaded.flatten().map_or(self.next_token, |(token, _)| token), delivery, false);
                }
                Event::Confirmed(tokens) => {
                    for token in tokens {
                        self.handle_confirm(token, true);
                    }
                }
                Event::Refused(token) => self.handle_confirm(token, false),
                _ => {}
            }
        }
        if self.retry.is_any_accepted && self.retry.in_flight.is_empty() {
            self.retry_stalled(self.retry.attempts_per_target.saturating_mul(2));
        }
        self.flush();
        Poll::Ready(())
    }

    /// Returns whether any topic was created. A failure, such as at the vhost's queue limit, is retried later.
    async fn create_missing_topics(&mut self) -> bool {
        let mut created_any = false;
        for (vhost, name) in std::mem::take(&mut self.missing_topics) {
            created_any |= self.broker.0.create_topic(&vhost, &name).await.is_ok();
        }
        created_any
    }

    /// Whether back-pressure applies. Unlike a client, the forwarder stops as soon as the disk is low, since it may be
    /// what fills the disk.
    fn must_wait(&mut self) -> bool {
        self.broker.0.environment.health.disk_is_low()
            || self.has_intent_backlog
            || self.shards.lease().is_none()
            || self.outbox.is_throttled(&self.shards)
    }

    fn retry_stalled(&mut self, attempts_per_target: usize) {
        if self.must_wait() {
            return;
        }
        self.retry = Retry { attempts_per_target, ..Retry::default() };
        let mut stalled = std::mem::take(&mut self.stalled);
        stalled.sort_by_key(|(token, _)| *token);
        for (token, delivery) in stalled {
            self.forward(token, delivery, true);
        }
        self.stalled_memory.set(self.stalled.iter().map(|(_, delivery)| stalled_bytes(delivery)).sum());
        self.flush();
    }

    fn flush(&mut self) {
        self.outbox.flush(&self.shards);
        let is_full = self.stalled_memory.bytes() > (16 << 20).min(self.broker.memory_budget().limit() / 16);
        if std::mem::replace(&mut self.is_full, is_full) != is_full || !self.to_reload.is_empty() {
            let letters = std::mem::take(&mut self.to_reload);
            self.engine.with(|shard| {
                shard.consumers().set_forwarder_full(is_full);
                shard.consumers().reload_dead_letters(&letters);
            });
        }
    }

    fn forget_lost_reloads(&mut self) {
        self.reloading.retain(|_, (token, retries)| {
            *retries += 1;
            if *retries > RETRIES_PER_RELOAD {
                self.partial_publishes.forget(*token);
            }
            *retries <= RETRIES_PER_RELOAD
        });
    }

    fn warn_of_stalled(&mut self) {
        let mut waiting: HashMap<QueueId, (&QueueConfig, usize)> = HashMap::default();
        for Forwarding { source, .. } in self.stalled.iter().filter_map(|(_, delivery)| delivery.forwarding.as_deref())
        {
            waiting.entry(source.queue_id).or_insert((source, 0)).1 += 1;
        }
        self.stalled_for.retain(|queue, _| waiting.contains_key(queue));
        for (id, (source, messages)) in waiting {
            let retries = self.stalled_for.entry(id).or_default();
            // The first retry may come at once, and a group's first dead letter waits for its topic to be made.
            if *retries % RETRIES_PER_WARNING == 1 {
                let vhost = &*source.vhost;
                let queue = &*source.name;
                tracing::warn!(vhost, queue, messages, "dead letters wait, because their target is missing or full");
            }
            *retries += 1;
        }
    }

    fn handle_confirm(&mut self, token: u64, is_accepted: bool) {
        if let Some(delivery) = self.unconfirmed.remove(&token) {
            self.settle_or_stall(token, delivery, is_accepted);
        }
    }

    fn settle_or_stall(&mut self, token: u64, mut delivery: Delivery, is_accepted: bool) {
        self.retry.is_any_accepted |= self.retry.in_flight.remove(&token) && is_accepted;
        if !is_accepted && self.must_retry(&delivery) {
            delivery.message = delivery.message.truncated(0);
            self.stalled_memory.set(self.stalled_memory.bytes() + stalled_bytes(&delivery));
            return self.stalled.push((token, delivery));
        }
        self.partial_publishes.forget(token);
        self.outbox.settle(delivery.lease, if is_accepted { Outcome::Ack } else { Outcome::Reject });
    }

    /// Whether the source queue still exists, and still asks for at-least-once dead-lettering.
    fn must_retry(&self, delivery: &Delivery) -> bool {
        let Some(Forwarding { source, .. }) = delivery.forwarding.as_deref() else { return false };
        let Ok(vhost) = self.broker.0.vhost(&source.vhost) else { return false };
        let is_at_least_once =
            |config: &QueueConfig| config.dead_letter.as_ref().is_some_and(|route| route.at_least_once);
        is_at_least_once(source)
            && vhost.read().queue(&source.name).is_ok_and(|queue| {
                queue.addr.key.id == source.queue_id
                    && (source.kind == QueueKind::Stream || is_at_least_once(&queue.config))
            })
    }

    /// On a retry the message has no body, which is asked for if this round has an attempt for it.
    fn forward(&mut self, token: u64, delivery: Delivery, is_retry: bool) {
        let Some(Forwarding { reason, source, reader, message_ref }) = delivery.forwarding.as_deref() else { return };
        let shared = &self.broker.0;
        let parts = delivery.message.parts();
        let dialects = &shared.environment.dialects;
        let annotations = annotate(&delivery, source, *reason, &shared.environment.clock, dialects);
        let mut draft = parts.to_draft(annotations.as_ref());
        let mut origin =
            if source.kind == QueueKind::Stream { Origin::DeadLetter } else { Origin::DelayedExchange(&source.name) };
        if let Some(route) = &source.dead_letter {
            origin = Origin::DeadLetter;
            draft.exchange = route.exchange.as_bytes();
            draft.routing_key = route.routing_key.as_ref().map_or(draft.routing_key, String::as_bytes);
            draft.ttl = None;
        }

        // A topic's delayed message enters that topic, by whatever exchange it came.
        let is_due_in_topic = source.kind == QueueKind::Stream && source.dead_letter.is_none();
        let address = if is_due_in_topic { Draft::new(b"", source.name.as_bytes(), b"") } else { draft };
        let routed =
            shared.vhost(&source.vhost).and_then(|vhost| self.router.route(&vhost, &address, origin, dialects));
        let mut hops = routed.unwrap_or_default();
        if source.kind == QueueKind::Stream {
            match source.dead_letter.as_ref().and_then(|route| route.routing_key.as_ref()) {
                Some(topic) if hops.is_empty() => _ = self.missing_topics.insert((source.vhost.clone(), topic.clone())),
                None if hops.iter().any(|hop| hop.addr.key.id != source.queue_id) => hops = &[],
                _ => {}
            }
        }
        if hops.is_empty() {
            return self.settle_or_stall(token, delivery, self.partial_publishes.is_partly_accepted(token));
        }
        if is_retry {
            if !self.retry.admits(token, hops.iter().filter(|hop| !self.partial_publishes.has_accepted(token, hop))) {
                return self.settle_or_stall(token, delivery, false);
            }
            self.reloading.insert(identity(&delivery), (token, 0));
            return self.to_reload.push((delivery.lease, *reason));
        }

        self.outbox.tie_next_publish_to(self.shard, &self.shards);
        self.outbox.begin_message(&self.shards);
        let is_at_least_once = source.dead_letter.as_ref().is_some_and(|route| route.at_least_once);
        if !is_at_least_once && hops.iter().all(|hop| hop.addr.shard == self.shard) {
            let is_staged = self.outbox.stage(&draft, hops, None, dialects).is_ok();
            return self.settle_or_stall(token, delivery, is_staged);
        }
        let first_status = self.outbox.next_status();
        let is_staged = self.partial_publishes.stage(&mut self.outbox, &draft, hops, token, dialects).is_ok();
        if is_staged {
            self.outbox.add_source(Source {
                statuses: first_status..self.outbox.next_status(),
                queue: source.queue_id,
                reader: *reader,
                message_ref: *message_ref,
                kind: if is_at_least_once { SourceKind::ForwardedAtLeastOnce } else { SourceKind::Forwarded },
                lease: Some(delivery.lease),
            });
        }
        self.unconfirmed.insert(token, delivery);
        if !is_staged {
            self.handle_confirm(token, false);
        }
    }
}

impl Retry {
    /// Whether this round has an attempt left for any of these targets. Counts an attempt for each.
    fn admits<'a>(&mut self, token: u64, targets: impl Iterator<Item = &'a Hop>) -> bool {
        let mut has_target = false;
        let mut has_budget = false;
        for hop in targets {
            let attempts = self.attempts.entry(hop.addr.key.id).or_default();
            has_target = true;
            has_budget |= *attempts < self.attempts_per_target;
            *attempts += 1;
        }
        (has_budget || !has_target) && self.in_flight.insert(token)
    }
}

/// What names a message however often it is delivered to the forwarder.
fn identity(delivery: &Delivery) -> (ConsumerId, LaneId, Seq) {
    (delivery.lease.consumer, delivery.forwarding.as_ref().map_or(0, |it| it.message_ref.lane_id), delivery.sequence)
}

fn stalled_bytes(delivery: &Delivery) -> usize {
    delivery.message.size() + BYTES_PER_STALLED
}

/// The annotations of the forwarded message: its death history, or the delay that it has served.
fn annotate(
    delivery: &Delivery,
    source: &QueueConfig,
    reason: Reason,
    clock: &Clock,
    dialects: &Dialects,
) -> Option<Annotations> {
    let parts = delivery.message.parts();
    if source.kind == QueueKind::Delay {
        let mut annotations = parts.annotations().unwrap_or_default();
        annotations.served_delay =
            dialects.get(parts.dialect).header(parts.properties, names::DELAY).and_then(delay_in);
        return Some(annotations);
    }
    let Some(route) = &source.dead_letter else { return parts.annotations() };
    let mut annotations = parts.history(dialects);
    annotations.record_death(death(&parts, &annotations, source, reason, clock.date() / 1000));
    if source.kind == QueueKind::Stream {
        annotations.origin = crate::types::topic::Origin::of(source, delivery.sequence, annotations.origin.as_ref());
    }
    annotations.amendments = delivery.amendments();
    if route.routing_key.is_some() {
        annotations.extra_keys.clear();
    }
    Some(annotations)
}

fn death(parts: &Parts<'_>, annotations: &Annotations, source: &QueueConfig, reason: Reason, seconds: u64) -> Death {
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
