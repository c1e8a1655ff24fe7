//! Reading a super stream whole: one consumer of each partition, which the client sees as a single consumer.

use std::num::NonZeroU64;

use super::Client;
use super::consume_options::{ConsumeOptions, StreamOffset};
use crate::shard::Cancel;
use crate::types::credit::{Credit, SharedCredit};
use crate::types::delivery::{Event, Lease};
use crate::types::error::{Error, Result};
use crate::types::hash::HashMap;
use crate::types::ids::ConsumerId;
use crate::types::names;

/// A client's consumers of super streams.
#[derive(Default)]
pub(super) struct SuperConsumers {
    all: HashMap<ConsumerId, SuperConsumer>,
    /// For the consumer of each partition: the number of the whole, and how many messages it has had.
    parts: HashMap<ConsumerId, (NonZeroU64, u64)>,
    last_number: u64,
}

struct SuperConsumer {
    parts: Vec<ConsumerId>,
    /// The prefetch that the partitions share, unless the consumer has joined another.
    prefetch: Option<SharedCredit>,
    credit: Credit,
    /// The parts that have not ended the drain of `credit`, each with the total that it was given.
    draining: Vec<(ConsumerId, u64)>,
    delivered: u64,
    /// `None` if its messages are settled as they are sent.
    settled: Option<u64>,
    is_cancelled: bool,
}

impl SuperConsumers {
    pub(super) fn parts_of(&self, id: ConsumerId) -> Option<&[ConsumerId]> {
        self.all.get(&id).map(|whole| &whole.parts[..])
    }

    pub(super) fn note_settled(&mut self, lease: Lease) {
        if let Some(SuperConsumer { settled: Some(settled), .. }) = self.all.get_mut(&lease.consumer()) {
            *settled += 1;
        }
    }

    pub(super) fn note_cancelled(&mut self, id: ConsumerId, how: Cancel) {
        if how == Cancel::Drain {
            self.all.get_mut(&id).into_iter().for_each(|whole| whole.is_cancelled = true);
        } else if let Some(whole) = self.all.remove(&id) {
            whole.parts.iter().for_each(|part| _ = self.parts.remove(part));
        }
    }

    /// Those that are cancelled and hold nothing.
    fn finished(&self) -> Vec<ConsumerId> {
        let is_finished = |it: &SuperConsumer| it.is_cancelled && it.settled.is_none_or(|count| count >= it.delivered);
        self.all.iter().filter(|(_, whole)| is_finished(whole)).map(|(&id, _)| id).collect()
    }

    fn next_number(&mut self) -> NonZeroU64 {
        loop {
            self.last_number = (self.last_number + 1) % (1 << (u64::BITS - Lease::NUMBER_BITS));
            match NonZeroU64::new(self.last_number) {
                Some(number) if !self.all.contains_key(&ConsumerId::of_super_stream(number)) => return number,
                _ => {}
            }
        }
    }
}

impl Client {
    /// The streams of the super stream with this name, unless a queue has the name.
    pub(super) fn streams_behind(&self, name: &str) -> Option<Vec<String>> {
        let topology = self.vhost.read();
        let partitions = topology.find_queue(name).is_none().then(|| topology.partitions_of(name).ok())??;
        let mut streams: Vec<_> = partitions.into_iter().filter(|it| it.order.is_some()).map(|it| it.stream).collect();
        streams.sort_unstable();
        streams.dedup();
        Some(streams).filter(|streams| !streams.is_empty())
    }

    pub(super) async fn subscribe_to_all(
        &mut self,
        streams: Vec<String>,
        options: ConsumeOptions,
    ) -> Result<ConsumerId> {
        if let Some(StreamOffset::Offset(_)) = options.stream.offset {
            let problem = "each partition of a super stream has its own offsets, so name one of its streams";
            return Err(Error::invalid(names::STREAM_OFFSET, problem));
        }
        let finished = self.consumers.super_streams.get_or_insert_default().finished();
        self.cancel_consumers(&finished, Cancel::Release);
        let prefetch = options.shared_credit.is_none().then(SharedCredit::default);
        let mut of_part = ConsumeOptions { credit: Credit::up_to(0), ..options.clone() };
        if let Some(prefetch) = &prefetch {
            self.share_credit(prefetch, options.prefetch, &[]);
            (of_part.prefetch, of_part.shared_credit) = (0, Some(prefetch.clone()));
        }
        let mut parts = Vec::new();
        for stream in streams {
            let subscribed = self.subscribe_to_queue(&stream, of_part.clone()).await;
            parts.push(subscribed.inspect_err(|_| self.cancel_consumers(&parts, Cancel::Release))?);
        }
        let consumers = self.consumers.super_streams.get_or_insert_default();
        let number = consumers.next_number();
        let id = ConsumerId::of_super_stream(number);
        consumers.parts.extend(parts.iter().map(|&part| (part, (number, 0))));
        let settled = (!options.auto_ack).then_some(0);
        let credit = of_part.credit;
        let whole =
            SuperConsumer { parts, prefetch, credit, draining: Vec::new(), delivered: 0, settled, is_cancelled: false };
        consumers.all.insert(id, whole);
        self.set_credit(id, options.credit);
        Ok(id)
    }

    /// The credit for each partition, if `id` is a super stream's consumer. Each gets all that is left, since any one
    /// may have the next messages, so together they can deliver more.
    pub(super) fn credit_of_parts(&mut self, id: ConsumerId, credit: Credit) -> Option<Vec<(ConsumerId, Credit)>> {
        let consumers = self.consumers.super_streams.as_mut()?;
        let whole = consumers.all.get_mut(&id)?;
        let left = credit.total.saturating_sub(whole.delivered);
        let of_part = |part: &ConsumerId| {
            let delivered = consumers.parts.get(part).map_or(0, |&(_, delivered)| delivered);
            (*part, Credit { total: delivered.saturating_add(left), ..credit })
        };
        let parts: Vec<_> = whole.parts.iter().map(of_part).collect();
        whole.credit = credit;
        whole.draining = parts.iter().filter(|_| credit.drains).map(|&(part, credit)| (part, credit.total)).collect();
        Some(parts)
    }

    /// Changes the prefetch that a super stream's partitions share. Returns false for any other consumer.
    pub(super) fn set_prefetch_of_parts(&mut self, id: ConsumerId, prefetch: u32) -> bool {
        let whole = self.consumers.super_streams.as_ref().and_then(|consumers| consumers.all.get(&id));
        let Some(shared) = whole.and_then(|whole| whole.prefetch.clone()) else { return false };
        self.share_credit(&shared, prefetch, &[]);
        true
    }

    /// Turns the events of partitions, from index `first` on, into those of their super streams.
    #[cold]
    pub(super) fn merge_partitions(&mut self, events: &mut Vec<Event>, first: usize) {
        let Some(SuperConsumers { all, parts, .. }) = self.consumers.super_streams.as_deref_mut() else { return };
        let mut ended = Vec::new();
        let is_dropped = |event: &mut Event| {
            let part = match event {
                Event::Delivery(delivery) => delivery.lease.consumer,
                Event::Cancelled(part) | Event::TimedOut(part, _) | Event::Drained(part, _) => *part,
                _ => return false,
            };
            let Some((number, delivered)) = parts.get_mut(&part) else { return false };
            let id = ConsumerId::of_super_stream(*number);
            let Some(whole) = all.get_mut(&id) else { return true };
            match event {
                Event::Delivery(delivery) => {
                    delivery.lease.number |= number.get() << Lease::NUMBER_BITS;
                    *delivered += 1;
                    whole.delivered += 1;
                    false
                }
                Event::Drained(_, total) => {
                    let was_awaited = whole.draining.extract_if(.., |it| *it == (part, *total)).count() > 0;
                    *event = Event::Drained(id, whole.credit.total);
                    !(was_awaited && whole.draining.is_empty())
                }
                Event::TimedOut(part, _) => {
                    *part = id;
                    ended.push((id, Cancel::Requeue));
                    false
                }
                _ => {
                    *event = Event::Cancelled(id);
                    ended.push((id, Cancel::Drain));
                    std::mem::replace(&mut whole.is_cancelled, true)
                }
            }
        };
        events.extract_if(first.., is_dropped).for_each(drop);
        for (id, how) in ended {
            self.cancel_consumers(&[id], how);
        }
    }
}
