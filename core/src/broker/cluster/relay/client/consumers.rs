//! A node's consumers of one shard, and what they hold. With this, any leader can take them over.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tokio::time::Instant;

use super::requests::Requests;
use crate::broker::cluster::relay::protocol::{HeldMessage, KnownConsumer, RelayRequest, Subscription};
use crate::shard::{Cancel, Holding, Settlement, StreamStart};
use crate::types::credit::Credit;
use crate::types::delivery::{Delivery, Lease, Outcome};
use crate::types::ids::{ClientId, ConsumerId, Seq};
use crate::types::mailbox::Mailbox;
use crate::types::seq_map::SeqMap;
use crate::types::shard_id::ShardId;
use crate::types::time::millis;

#[derive(Default)]
pub(super) struct Consumers {
    last_number: u64,
    pub all: BTreeMap<ConsumerId, RelayedConsumer>,
    pub clients: BTreeMap<ClientId, ClientState>,
}

pub(super) struct RelayedConsumer {
    pub subscription: Subscription,
    pub state: State,
    last_lease: u64,
    held: SeqMap<(Holding, Instant)>,
    /// The leases that a new leader could not restore. Their messages may have gone to others.
    lost: BTreeSet<u64>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum State {
    /// Its `Subscribe` or `Fetch` is unanswered.
    Requested,
    Subscribed,
    /// Its cancellation is unanswered, so deliveries may still come.
    Cancelling,
    /// It goes once it has settled what it holds.
    Draining,
    /// The request with this number returns what it holds.
    EndedBy(u64),
}

pub(super) struct ClientState {
    pub mailbox: Arc<Mailbox>,
    pub consumers: BTreeSet<ConsumerId>,
    /// Bytes of deliveries that have arrived on the current stream.
    pub received: u64,
    /// How many of the received bytes the leader has been told are collected.
    pub reported: u64,
}

pub(super) fn consumer_id(shard: ShardId, number: u64) -> ConsumerId {
    let slots = ConsumerId::MAX_SLOTS as u64;
    ConsumerId::new(shard, (number % slots) as usize, (number / slots) as u32)
}

impl RelayedConsumer {
    /// Remembers a stream consumer's next offset, because the leader stores none outside a group.
    pub(super) fn continue_from(&mut self, offset: Seq) {
        if let Some(stream) = &mut self.subscription.stream {
            stream.start = StreamStart::Offset(offset);
        }
    }
}

impl Consumers {
    pub(super) fn has_had_any(&self) -> bool {
        self.last_number > 0
    }

    pub(super) fn add(&mut self, shard: ShardId, subscription: Subscription) -> ConsumerId {
        self.last_number += 1;
        let id = consumer_id(shard, self.last_number);
        let config = &subscription.config;
        let new_client =
            || ClientState { mailbox: config.mailbox.clone(), consumers: BTreeSet::new(), received: 0, reported: 0 };
        self.clients.entry(config.client).or_insert_with(new_client).consumers.insert(id);
        let (held, lost) = Default::default();
        self.all.insert(id, RelayedConsumer { subscription, state: State::Requested, last_lease: 0, held, lost });
        id
    }

    pub(super) fn remove(&mut self, id: ConsumerId) {
        let client = self.all.remove(&id).map(|consumer| consumer.subscription.config.client);
        if let Some(client_state) = client.and_then(|client| self.clients.get_mut(&client)) {
            client_state.consumers.remove(&id);
        }
    }

    /// Notes a delivery. Returns whether the relay must settle it, because its consumer will not.
    #[inline]
    pub(super) fn note_delivery(&mut self, delivery: &Delivery, holding: Option<Holding>, now: Instant) -> bool {
        let Some(consumer) = self.all.get_mut(&delivery.lease.consumer) else { return false };
        consumer.continue_from(delivery.sequence + 1);
        consumer.last_lease = delivery.lease.number;
        let Some(holding) = holding else { return false };
        consumer.held.push(delivery.lease.number, (holding, now));
        consumer.subscription.config.auto_ack
    }

    /// The credit is used up, unless the client has granted another since.
    pub(super) fn note_drained(&mut self, id: ConsumerId, total: u64) {
        if let Some(consumer) = self.all.get_mut(&id)
            && consumer.subscription.config.credit == (Credit { total, drains: true })
        {
            consumer.subscription.config.credit = Credit::up_to(consumer.last_lease);
        }
    }

    /// The leader has settled these.
    pub(super) fn release(&mut self, settles: &[(Lease, Outcome)]) {
        for run in settles.chunk_by(|a, b| a.0.consumer == b.0.consumer) {
            let id = run[0].0.consumer;
            let Some(consumer) = self.all.get_mut(&id) else { continue };
            for (lease, _) in run {
                if consumer.held.remove(lease.number).is_none() {
                    consumer.lost.remove(&lease.number);
                }
            }
            self.remove_if_drained(id);
        }
    }

    pub(super) fn remove_if_drained(&mut self, id: ConsumerId) {
        if self.all.get(&id).is_some_and(|it| it.state == State::Draining && it.held.is_empty() && it.lost.is_empty()) {
            self.remove(id);
        }
    }

    pub(super) fn mark_lost(&mut self, lease: Lease) {
        if let Some(consumer) = self.all.get_mut(&lease.consumer) {
            consumer.held.remove(lease.number);
            consumer.lost.insert(lease.number);
        }
    }

    pub(super) fn has_lost_any(&self, settles: &[(Lease, Outcome)]) -> bool {
        settles.iter().any(|(lease, _)| self.all.get(&lease.consumer).is_some_and(|it| it.lost.contains(&lease.number)))
    }

    pub(super) fn settlement(&self, lease: Lease, outcome: Outcome) -> Option<Settlement> {
        let consumer = self.all.get(&lease.consumer)?;
        let Subscription { queue, config, .. } = &consumer.subscription;
        let &(holding, _) = consumer.held.get(lease.number)?;
        Some(Settlement { client: config.client, queue: queue.id, number: lease.number, holding, outcome })
    }

    /// Notes that the request with this number cancels a consumer.
    pub(super) fn begin_cancel(&mut self, id: ConsumerId, how: Cancel, number: u64) {
        let Some(consumer) = self.all.get_mut(&id) else { return };
        consumer.state = match (consumer.state, how) {
            (ended @ State::EndedBy(_), _) | (ended @ State::Draining, Cancel::Drain) => ended,
            (State::Requested, _) => return self.remove(id),
            (_, Cancel::Drain) => State::Cancelling,
            _ => State::EndedBy(number),
        };
    }

    pub(super) fn finish_cancel(&mut self, id: ConsumerId, number: u64) {
        match self.all.get_mut(&id).map(|consumer| &mut consumer.state) {
            Some(State::EndedBy(ended_by)) if *ended_by <= number => self.remove(id),
            Some(state @ State::Cancelling) => {
                *state = State::Draining;
                self.remove_if_drained(id);
            }
            _ => {}
        }
    }

    /// Describes the consumers for a new stream.
    pub(super) fn begin_stream(&mut self, requests: &Requests) -> Vec<KnownConsumer> {
        for client_state in self.clients.values_mut() {
            (client_state.received, client_state.reported) = (0, 0);
        }
        let mut settled_by = BTreeMap::new();
        for (&number, pending) in requests.unanswered.iter().rev() {
            if let RelayRequest::Batch { batch, .. } = &pending.request {
                settled_by.extend(batch.settles.iter().map(|(lease, _)| ((lease.consumer, lease.number), number)));
            }
        }
        let describe = |(&alias, consumer): (&ConsumerId, &RelayedConsumer)| {
            let held = consumer.held.iter().map(|(number, &(holding, since))| HeldMessage {
                number,
                holding,
                held_for: millis(since.elapsed()),
                settled_by: settled_by.get(&(alias, number)).copied(),
            });
            KnownConsumer {
                alias,
                subscription: consumer.subscription.clone(),
                is_draining: consumer.state != State::Subscribed,
                ended_by: if let State::EndedBy(number) = consumer.state { Some(number) } else { None },
                last_number: consumer.last_lease,
                held: held.collect(),
            }
        };
        self.all.iter().filter(|(_, consumer)| consumer.state != State::Requested).map(describe).collect()
    }
}
