//! Freeing deliveries that have to wait from the batch that they were published in.

use std::collections::VecDeque;

use super::Client;
use crate::types::budget::{LARGE_MESSAGE, MemoryUse};
use crate::types::delivery::Delivery;
use crate::types::message::Message;

/// While published messages take less memory than this in all, what they pin is not worth a copy.
const HARMLESS_BYTES: usize = 4 << 20;

impl Client {
    /// Like [`Self::detach_deliveries`], for one.
    pub fn detach_delivery(&self, delivery: &mut Delivery) {
        let budget = self.broker.memory_budget();
        if delivery.message.size() < LARGE_MESSAGE && budget.used_for(MemoryUse::Messages) >= HARMLESS_BYTES {
            let copy = delivery.message.record().to_vec();
            delivery.message = Message::from_record(budget.charge(MemoryUse::Outgoing, 0).attach(copy));
        }
    }

    /// Copies the small messages in `waiting`, from index `first` on, into one allocation. A delivery is a slice of its
    /// publisher's whole batch, so a few bytes that wait for a stalled client would keep all of that in memory.
    pub fn detach_deliveries(&self, waiting: &mut VecDeque<Delivery>, first: usize) {
        if self.broker.memory_budget().used_for(MemoryUse::Messages) < HARMLESS_BYTES {
            return;
        }
        let is_small = |delivery: &Delivery| delivery.message.size() < LARGE_MESSAGE;
        let first = first.min(waiting.len());
        let small = || waiting.range(first..).filter(|it| is_small(it)).map(|it| it.message.record());
        let mut copies = Vec::with_capacity(small().map(|record| record.len()).sum());
        for record in small() {
            copies.extend_from_slice(record);
        }
        if copies.is_empty() {
            return;
        }
        let mut copies = self.broker.memory_budget().charge(MemoryUse::Outgoing, 0).attach(copies);
        for delivery in waiting.range_mut(first..).filter(|it| is_small(it)) {
            delivery.message = Message::from_record(copies.split_to(delivery.message.size()));
        }
    }
}
