//! Consumers, and the messages that each has in flight.

pub(super) mod absence;
pub(super) mod credit;
pub(super) mod dispatch;
pub(super) mod holdings;
pub(super) mod lists;
pub(super) mod settle;
pub(super) mod subscribe;
pub(super) mod timeouts;

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::types::hash::HashSet;
use futures_channel::oneshot;
use serde::{Deserialize, Serialize};
use slab::Slab;

use self::lists::Links;
use self::timeouts::Timeouts;
use super::log::entry::ReaderId;
use crate::types::credit::{Credit, SharedCredit};
use crate::types::delivery::{Fetched, Lease};
use crate::types::ids::{ClientId, ConsumerId, MessageRef, QueueKey};
use crate::types::mailbox::Mailbox;
use crate::types::queue_config::QueueConfig;
use crate::types::seq_map::SeqMap;
use crate::types::shard_id::ShardId;
use crate::types::time::{Millis, NEVER, Timestamp};

/// What a consumer asks for.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ConsumerConfig {
    pub client: ClientId,
    /// The id by which the client knows this consumer, if the client is on another node.
    #[serde(skip)]
    pub alias: Option<ConsumerId>,
    #[serde(skip)]
    pub mailbox: Arc<Mailbox>,
    pub name: Arc<str>,
    /// The limit on unacknowledged messages. Zero is no limit.
    pub prefetch: u32,
    pub credit: Credit,
    pub auto_ack: bool,
    /// For an auto-ack consumer on another node: that node settles each message as it arrives there, so that none is
    /// lost on the way.
    #[serde(skip)]
    pub settles_on_arrival: bool,
    /// Orders a queue's consumers by when they subscribed, across leaders.
    pub seniority: u64,
    pub exclusive: bool,
    pub priority: i64,
    pub timeout: Option<Millis>,
    /// Whether what it requeues or leaves behind uses up an attempt.
    pub counts_attempts: bool,
    #[serde(skip)]
    pub shared_credit: Option<SharedCredit>,
}

/// What becomes of the messages that a cancelled consumer holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Cancel {
    /// The consumer can still settle its unacknowledged messages.
    Drain,
    /// The messages are requeued, each with a failed attempt.
    Requeue,
    /// They return as they were, because it is the broker that ends the consumer.
    Release,
}

pub(crate) enum ConsumerState {
    Subscribed,
    Fetching(oneshot::Sender<crate::types::error::Result<Option<Fetched>>>),
    Forwarding,
    /// Gets no more, and goes once it has settled what it holds.
    Draining,
    /// The consumer's unacknowledged messages are being requeued.
    Returning,
}

pub(crate) struct InFlight {
    pub message_ref: MessageRef,
    pub since: Timestamp,
    pub deadline: Timestamp,
}

pub(crate) struct Consumer {
    pub id: ConsumerId,
    pub queue: QueueKey,
    pub reader: ReaderId,
    pub config: ConsumerConfig,
    pub state: ConsumerState,
    pub in_flight: SeqMap<InFlight>,
    /// Whether its reader's round robin has it.
    pub is_in_round_robin: bool,
    links: Links,
    /// When it is next checked for its timeout.
    check_at: Timestamp,
    next_number: u64,
}

impl Consumer {
    #[inline]
    pub(crate) fn has_room(&self) -> bool {
        self.has_share() && self.config.mailbox.admits(self.id)
    }

    /// Whether its prefetch and its credit allow another message.
    #[inline]
    fn has_share(&self) -> bool {
        let prefetch = self.config.prefetch as usize;
        (prefetch == 0 || self.in_flight.len() < prefetch || self.config.auto_ack)
            && self.next_number < self.config.credit.total
    }

    #[inline]
    pub(crate) fn lease(&mut self, message_ref: MessageRef, deadline: Timestamp, now: Timestamp) -> Lease {
        self.next_number += 1;
        let lease = Lease { consumer: self.id, number: self.next_number };
        if !self.config.settles_at_once() {
            self.in_flight.push(lease.number, InFlight { message_ref, since: now, deadline });
        }
        lease
    }

    /// The mailbox and a source of leases for auto-ack deliveries, which are never in flight.
    #[inline]
    pub(crate) fn mailbox_and_leases(&mut self) -> (&Mailbox, impl FnMut() -> Lease) {
        let next_lease = || {
            self.next_number += 1;
            Lease { consumer: self.id, number: self.next_number }
        };
        (&self.config.mailbox, next_lease)
    }
}

/// All consumers of a shard.
pub(crate) struct Consumers {
    pub shard: ShardId,
    pub slots: Slab<Consumer>,
    by_client: BTreeSet<(ClientId, usize)>,
    generation: u32,
    pub timeouts: Timeouts,
    /// Those that hold so many messages that they get no more while memory is short.
    paused: HashSet<ConsumerId>,
    /// Those whose credit is being drained.
    pub draining: Vec<ConsumerId>,
    /// The one mailbox of the consumers through which dead letters and due messages leave.
    forwarder: Arc<Mailbox>,
}

impl Consumers {
    pub(crate) fn new(shard: ShardId) -> Self {
        Self {
            shard,
            slots: Slab::new(),
            by_client: BTreeSet::new(),
            generation: 0,
            timeouts: Timeouts::default(),
            paused: HashSet::default(),
            draining: Vec::new(),
            forwarder: Arc::default(),
        }
    }

    pub(crate) fn forwarder_mailbox(&self) -> Arc<Mailbox> {
        self.forwarder.clone()
    }

    pub(crate) fn is_full(&self) -> bool {
        // Leaves room for each queue's forwarder.
        self.slots.len() >= ConsumerId::MAX_SLOTS / 2
    }

    pub(crate) fn add(
        &mut self,
        queue: QueueKey,
        reader: ReaderId,
        config: ConsumerConfig,
        state: ConsumerState,
    ) -> ConsumerId {
        self.generation = self.generation.wrapping_add(1);
        let id = ConsumerId::new(self.shard, self.slots.vacant_key(), self.generation);
        self.by_client.insert((config.client, id.slot()));
        self.draining.extend(config.credit.drains.then_some(id));
        let in_flight = SeqMap::default();
        self.slots.insert(Consumer {
            id,
            queue,
            reader,
            config,
            state,
            in_flight,
            is_in_round_robin: false,
            links: Links::default(),
            check_at: NEVER,
            next_number: 0,
        });
        id
    }

    pub(crate) fn remove(&mut self, slot: usize) -> Consumer {
        self.check_timeout_at(slot, NEVER);
        let consumer = self.slots.remove(slot);
        self.paused.remove(&consumer.id);
        if let Some(credit) = &consumer.config.shared_credit {
            credit.release(consumer.in_flight.len());
        }
        self.by_client.remove(&(consumer.config.client, slot));
        consumer
    }

    #[inline]
    pub(crate) fn get_mut(&mut self, id: ConsumerId) -> Option<&mut Consumer> {
        self.slots.get_mut(id.slot()).filter(|consumer| consumer.id == id)
    }

    pub(crate) fn of_client(&self, client: ClientId) -> Vec<ConsumerId> {
        self.by_client.range((client, 0)..=(client, usize::MAX)).map(|&(_, slot)| self.slots[slot].id).collect()
    }
}

impl ConsumerConfig {
    #[inline]
    pub(super) fn settles_at_once(&self) -> bool {
        self.auto_ack && !self.settles_on_arrival
    }

    /// A queue's timeout is for consumers that work on messages, and not for one that waits to pass them on.
    pub(super) fn timeout_in(&self, queue: &QueueConfig) -> Option<Millis> {
        self.timeout.map(|own| queue.consumer_timeout.filter(|_| self.counts_attempts).unwrap_or(own))
    }
}
