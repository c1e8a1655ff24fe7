//! Reading ahead for each subscription, and sending chunks as its credit allows.

use std::collections::VecDeque;

use crossdock_core::streams::StreamBounds;
use crossdock_core::{ConsumerId, Credit, Delivery};

use crate::chunk::ChunkWriter;
use crate::codec::frame::{self, CREDIT, RESPONSE};
use crate::connection::Connection;
use crate::fault::Code;

/// A subscription is read for until this much waits for its credit.
const READ_AHEAD_BYTES: usize = 256 << 10;

/// The core's consumer behind a subscription, and what it has delivered.
pub(crate) struct Reading {
    pub consumer: ConsumerId,
    pub waiting: VecDeque<Delivery>,
    pub waiting_bytes: usize,
    /// Messages below this offset have been sent inside a compressed sub-batch.
    pub skip_below: u64,
    /// The stream as it was a moment ago.
    pub bounds: StreamBounds,
    pub is_filtered: bool,
    /// Whether it has had a message since `bounds` were read.
    pub has_moved: bool,
    /// How many of the last in `waiting` still share their memory with their publishers' batches.
    attached: usize,
    has_credit: bool,
}

impl Reading {
    pub(crate) fn new(consumer: ConsumerId, bounds: StreamBounds, is_filtered: bool) -> Self {
        Self {
            consumer,
            waiting: VecDeque::new(),
            waiting_bytes: 0,
            skip_below: 0,
            bounds,
            is_filtered,
            has_moved: false,
            attached: 0,
            has_credit: false,
        }
    }

    /// Drops the first `count` of the waiting messages.
    pub(crate) fn advance(&mut self, count: usize) {
        self.waiting_bytes -= self.waiting.drain(..count).map(|delivery| cost(&delivery)).sum::<usize>();
    }
}

#[inline]
fn cost(delivery: &Delivery) -> usize {
    delivery.message.size() + size_of::<Delivery>()
}

impl Connection {
    #[inline]
    pub(crate) fn take_delivery(&mut self, delivery: Delivery) {
        let subscription = self.consumers.get(&delivery.lease.consumer()).and_then(|id| self.subscriptions.get_mut(id));
        let Some(reading) = subscription.filter(|it| it.is_active).map(|it| &mut it.reading) else { return };
        reading.has_moved = true;
        if delivery.sequence >= reading.skip_below {
            reading.waiting_bytes += cost(&delivery);
            reading.attached += 1;
            reading.waiting.push_back(delivery);
        }
    }

    pub(crate) fn add_credit(&mut self, id: u8, credit: u16) {
        match self.subscriptions.get_mut(&id) {
            Some(subscription) => subscription.credit = subscription.credit.saturating_add(credit.into()),
            None => frame::write(self.output.buffer(), CREDIT | RESPONSE, |fields| {
                _ = fields.u16(Code::NoSuchSubscription as u16).u8(id)
            }),
        }
    }

    /// Sends one chunk for each subscription in turn, while any has one. A chunk that is known to lack some of its
    /// messages waits for them, unless it `is_overdue`.
    pub(crate) fn send_chunks(&mut self, is_overdue: bool) {
        let mut writer = ChunkWriter {
            output: &mut self.output,
            broker: self.client.broker(),
            version: self.deliver_version,
            max_len: self.max_outgoing,
            is_overdue,
        };
        // Those without credit for the core, or with an unfinished chunk, are the same after the last round.
        let mut unfinished = Vec::new();
        let mut has_sent = true;
        while std::mem::take(&mut has_sent) {
            unfinished.clear();
            for (&id, subscription) in &mut self.subscriptions {
                if subscription.is_active
                    && !subscription.is_new
                    && subscription.credit > 0
                    && !subscription.reading.waiting.is_empty()
                    && !writer.output.is_full()
                {
                    if writer.write(id, subscription) { has_sent = true } else { unfinished.push(id) }
                }
            }
        }
        for (id, subscription) in &mut self.subscriptions {
            let reading = &mut subscription.reading;
            if !subscription.is_active {
                reading.advance(reading.waiting.len());
            }
            if reading.waiting.is_empty() && reading.waiting.capacity() > 64 && !reading.has_moved {
                reading.waiting = VecDeque::new();
            }
            // Only what waits for the client may wait for long.
            if subscription.credit == 0 && is_overdue {
                let first = reading.waiting.len().saturating_sub(std::mem::take(&mut reading.attached));
                self.client.detach_deliveries(&mut reading.waiting, first);
            }
            let wants_more =
                subscription.is_active && (reading.waiting_bytes < READ_AHEAD_BYTES || unfinished.contains(id));
            if std::mem::replace(&mut reading.has_credit, wants_more) != wants_more {
                self.client.set_credit(reading.consumer, if wants_more { Credit::UNLIMITED } else { Credit::up_to(0) });
            }
        }
    }
}
