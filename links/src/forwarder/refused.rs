//! Messages that the destination does not take: they must neither stall the source nor be dropped there.

use anyhow::Result;
use crossdock_amqp::client::Message;
use tokio::time::Instant;

use super::{Forwarder, PendingAck};
use crate::holding;

impl Forwarder<'_> {
    pub(super) fn note_parked(&mut self, number: u64, reason: String) {
        if let Some(entry) = self.backlog.get_mut(number) {
            let [exchange, key] =
                [&entry.message.exchange, &entry.message.routing_key].map(|name| String::from_utf8_lossy(name));
            self.health.note_parked(format!("exchange '{exchange}', key '{key:.255}': {reason}"));
        }
        self.release_prefetch(number);
    }

    /// Notes that the prefetch which this message uses must be replaced. Only the first call for a message counts.
    fn release_prefetch(&mut self, number: u64) {
        let Some(pending_ack) = self.backlog.get_mut(number).map(|entry| &mut entry.pending_ack) else { return };
        if pending_ack.consumer.take() != Some(self.consumers) {
            return;
        }
        if pending_ack.mark.is_in_a_stream() {
            // Acknowledging is safe: the stream keeps the message, and the stored position says that it has not been
            // moved.
            self.source.acknowledge(pending_ack.tag.take().as_slice());
        } else {
            self.stuck_prefetch += 1;
        }
    }

    /// Subscribes again if stuck messages use half of the prefetch. AMQP cannot raise the prefetch of a running
    /// consumer, but a new consumer starts with all of it.
    pub(super) async fn renew_prefetch(&mut self) -> Result<()> {
        if let Some(number) = self.backlog.stuck(Instant::now()) {
            self.release_prefetch(number);
        }
        match &self.subscription {
            Some(_) if self.source.is_backed_up() => Ok(()),
            Some(running) if self.stuck_prefetch > usize::from(running.prefetch / 2) && self.progress.wants_more() => {
                self.subscribe(running.clone()).await
            }
            _ => Ok(()),
        }
    }

    /// Moves the messages that their source might soon drop to the holding queue.
    pub(super) async fn move_overdue_to_holding(&mut self) -> Result<()> {
        let now = Instant::now();
        let overdue =
            self.backlog.waiting().filter(|(_, entry)| entry.pending_ack.deadline.is_some_and(|due| due <= now));
        let overdue: Vec<_> = overdue.map(|(number, entry)| (number, entry.message.clone())).collect();
        if overdue.is_empty() {
            return Ok(());
        }
        let queue = holding::queue_name(self.link);
        let stored = holding::store(self.link, &overdue).await.unwrap_or_else(|error| {
            self.link.warn("a link cannot use its holding queue", &format!("{error:#}"));
            Vec::new()
        });
        // What could not be stored goes on waiting at the source.
        for (number, _) in &overdue {
            if let Some(entry) = self.backlog.get_mut(*number) {
                entry.pending_ack.deadline = None;
            }
        }
        if stored.is_empty() {
            return Ok(());
        }
        let reason = format!("{} were near their source's delivery limit, and now wait in '{queue}'", stored.len());
        self.link.warn("a link has taken over messages that its destination refuses", &reason);
        let mut pending_acks = Vec::new();
        for number in stored {
            pending_acks.extend(self.backlog.remove(number));
            if let Some(endpoint) = self.destination.endpoint() {
                endpoint.forget(number);
            }
        }
        self.settle(pending_acks)?;
        if self.holding.is_none() {
            self.holding = holding::subscribe(self.link).await?;
        }
        Ok(())
    }

    pub(super) fn take_from_holding(&mut self, deliveries: &mut Vec<(u64, Message)>) {
        for (tag, mut message) in deliveries.drain(..) {
            holding::restore(&mut message);
            self.destination.target.readdress(&mut message);
            self.backlog.push(message, PendingAck { tag: Some(tag), is_from_holding: true, ..PendingAck::default() });
        }
    }
}
