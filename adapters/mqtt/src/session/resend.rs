//! Sending unacknowledged messages again as they were first sent: in their order, and at their QoS.
//!
//! One at QoS 1 waits in the session's queue, and one at QoS 2 in a row.

use std::collections::VecDeque;

use crossdock_core::{ConsumerId, Delivery};

use super::{Row, Session};
use crate::fault::Result;

/// How many bytes are fetched from the queue to restore the order. Beyond this, the rows go first.
const MAX_INTERLEAVED_BYTES: usize = 16 << 20;

/// The value of `resend_below` from the lowering of a subscription until the next first delivery.
const UNBOUNDED: u64 = u64::MAX;

impl Session {
    /// Takes from the queue what was sent before the last of the rows. A consumer could not tell when it has them all.
    pub(super) async fn fetch_interleaved(&mut self) -> Result<VecDeque<Delivery>> {
        let mut found = VecDeque::new();
        let mut bytes = 0;
        let mut wants_more = !self.inflight.resends.is_empty();
        while wants_more && let Some(fetched) = self.client.fetch(&self.queue, false).await? {
            let delivery = fetched.delivery;
            bytes += delivery.message.size();
            wants_more = self.inflight.precedes_last_resend(&delivery)
                && bytes < MAX_INTERLEAVED_BYTES
                && found.len() < self.inflight.window().into();
            found.push_back(delivery);
        }
        let mut fetchers: Vec<_> = found.iter().map(|delivery| delivery.lease.consumer()).collect();
        fetchers.sort_unstable();
        self.fetchers = fetchers.into();
        Ok(found)
    }

    /// Whether the consumer is of the session's own queue, and not of a shared subscription.
    #[inline]
    pub(crate) fn owns(&self, consumer: ConsumerId) -> bool {
        self.consumer == Some(consumer) || self.fetchers.binary_search(&consumer).is_ok()
    }

    /// A subscription above QoS 0 has been lowered to it, or has ended.
    pub(super) fn note_lowered_subscription(&mut self) -> Result<()> {
        if self.is_stored && self.resend_below != UNBOUNDED {
            self.set_resend_below(UNBOUNDED)?;
        }
        Ok(())
    }

    /// Call it for each message of the queue that is sent for the first time.
    #[inline]
    pub(crate) fn note_first_delivery(&mut self, sequence: u64) -> Result<()> {
        if self.resend_below == UNBOUNDED { self.set_resend_below(sequence) } else { Ok(()) }
    }

    /// Whether a message that comes again may have been sent at a higher QoS than its subscriptions now have.
    pub(crate) fn predates_lowering(&self, sequence: u64) -> bool {
        sequence < self.resend_below
    }

    #[cold]
    fn set_resend_below(&mut self, sequence: u64) -> Result<()> {
        self.resend_below = sequence;
        self.store(Row::ResendBelow, &sequence)
    }
}
