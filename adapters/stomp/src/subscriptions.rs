//! A connection's subscriptions, found by the client's id, by their number, or by the core's consumer.

use crossdock_core::{ConsumerId, Lease, SeqMap};
use foldhash::HashMap;

use crate::fault::{Fault, Result, quoted};

const MAX_SUBSCRIPTIONS: usize = 1 << 16;
const MAX_ID: usize = 1024;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum AckMode {
    Auto,
    /// An acknowledgement also covers the subscription's earlier messages.
    Cumulative,
    Individual,
}

pub(crate) struct Subscription {
    pub id: Box<[u8]>,
    /// The number that stands for the subscription in its message ids.
    pub number: u64,
    pub queue: String,
    /// Whether the queue was declared for this subscription.
    pub owns_queue: bool,
    pub mode: AckMode,
    /// How each of its MESSAGE frames starts, up to the number of the delivery.
    pub preamble: Vec<u8>,
    /// Where the message id starts in the preamble.
    pub message_id_at: usize,
    pub delivered: u64,
    /// Unacknowledged deliveries, by their number.
    pub unacked: SeqMap<Lease>,
    /// An ended subscription stays until its messages are acknowledged.
    pub has_ended: bool,
}

#[derive(Default)]
pub(crate) struct Subscriptions {
    all: HashMap<ConsumerId, Subscription>,
    by_number: HashMap<u64, ConsumerId>,
    /// Only the subscriptions that have not ended.
    by_id: HashMap<Box<[u8]>, ConsumerId>,
    last_number: u64,
}

impl Subscriptions {
    /// Checks that a subscription with this id may be made, and returns its number.
    pub(crate) fn next_number(&mut self, id: &[u8]) -> Result<u64> {
        if id.len() > MAX_ID {
            return Err(Fault::new("Invalid id", format!("a subscription's id may be at most {MAX_ID} bytes long")));
        }
        if self.by_id.contains_key(id) {
            return Err(Fault::new("Duplicated subscription identifier", format!("{} is already in use", quoted(id))));
        }
        if self.all.len() == MAX_SUBSCRIPTIONS {
            return Err(Fault::new("Too many subscriptions", format!("a connection may have {MAX_SUBSCRIPTIONS}")));
        }
        self.last_number += 1;
        Ok(self.last_number)
    }

    pub(crate) fn insert(&mut self, consumer: ConsumerId, subscription: Subscription) {
        self.by_id.insert(subscription.id.clone(), consumer);
        self.by_number.insert(subscription.number, consumer);
        self.all.insert(consumer, subscription);
    }

    #[inline]
    pub(crate) fn by_consumer(&mut self, consumer: ConsumerId) -> Option<&mut Subscription> {
        self.all.get_mut(&consumer)
    }

    #[inline]
    pub(crate) fn by_number(&mut self, number: u64) -> Option<(ConsumerId, &mut Subscription)> {
        let consumer = *self.by_number.get(&number)?;
        Some((consumer, self.all.get_mut(&consumer)?))
    }

    pub(crate) fn queue_of(&self, id: &[u8]) -> Option<&str> {
        Some(&self.all.get(self.by_id.get(id)?)?.queue)
    }

    /// Marks a subscription as ended, and frees its id.
    pub(crate) fn end(&mut self, id: &[u8]) -> Option<(ConsumerId, &Subscription)> {
        let consumer = self.by_id.remove(id)?;
        let subscription = self.all.get_mut(&consumer)?;
        subscription.has_ended = true;
        Some((consumer, subscription))
    }

    /// Ends all subscriptions, and returns the consumers that were still running.
    pub(crate) fn end_all(&mut self) -> Vec<ConsumerId> {
        for subscription in self.all.values_mut() {
            subscription.has_ended = true;
        }
        self.by_id.drain().map(|(_, consumer)| consumer).collect()
    }

    pub(crate) fn remove(&mut self, consumer: ConsumerId) -> Option<Subscription> {
        let subscription = self.all.remove(&consumer)?;
        self.by_number.remove(&subscription.number);
        if !subscription.has_ended {
            self.by_id.remove(&subscription.id);
        }
        Some(subscription)
    }

    pub(crate) fn remove_if_finished(&mut self, consumer: ConsumerId) {
        if self.all.get(&consumer).is_some_and(|found| found.has_ended && found.unacked.is_empty()) {
            self.remove(consumer);
        }
    }
}
