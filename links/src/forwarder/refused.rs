//! Keeping the messages that the destination will not take from holding up the source, or from being lost there.

use anyhow::Result;
use crossdock_amqp::client::Message;
use tokio::time::Instant;

use super::{Pump, Receipt};
use crate::holding;

impl Pump<'_> {
    pub(super) fn note_parked(&mut self, number: u64, reason: String) {
        if let Some(entry) = self.backlog.get_mut(number) {
            let [exchange, key] =
                [&entry.message.exchange, &entry.message.routing_key].map(|name| String::from_utf8_lossy(name));
            self.health.note_parked(format!("exchange '{exchange}', key '{key:.255}': {reason}"));
        }
        self.free_credit(number);
    }

    /// Makes up for the prefetch that a message takes, once.
    fn free_credit(&mut self, number: u64) {
        let Some(receipt) = self.backlog.get_mut(number).map(|entry| &mut entry.receipt) else { return };
        if receipt.consumer.take() != Some(self.consumers) {
            return;
        }
        if receipt.mark.is_in_a_stream() {
            // A stream keeps the message, and the link's position says that it is yet to be moved.
            self.source.acknowledge(receipt.tag.take().as_slice());
        } else {
            self.idle_credit += 1;
        }
    }

    /// AMQP cannot raise the prefetch of a running consumer, but a new one has all of its own.
    pub(super) async fn renew_credit(&mut self) -> Result<()> {
        if let Some(number) = self.backlog.stuck(Instant::now()) {
            self.free_credit(number);
        }
        match &self.subscription {
            Some(running) if self.idle_credit > usize::from(running.prefetch / 2) && self.progress.wants_more() => {
                self.subscribe(running.clone()).await
            }
            _ => Ok(()),
        }
    }

    /// Moves to the holding queue what its source might soon drop.
    pub(super) async fn rescue_overdue(&mut self) -> Result<()> {
        let now = Instant::now();
        let overdue = self.backlog.waiting().filter(|(_, entry)| entry.receipt.deadline.is_some_and(|due| due <= now));
        let overdue: Vec<_> = overdue.map(|(number, entry)| (number, entry.message.clone())).collect();
        if overdue.is_empty() {
            return Ok(());
        }
        let queue = holding::queue_name(self.attempt);
        let stored = holding::store(self.attempt, &overdue).await.unwrap_or_else(|error| {
            self.attempt.warn("a link cannot use its holding queue", &format!("{error:#}"));
            Vec::new()
        });
        // What could not be stored goes on waiting at the source.
        for (number, _) in &overdue {
            if let Some(entry) = self.backlog.get_mut(*number) {
                entry.receipt.deadline = None;
            }
        }
        if stored.is_empty() {
            return Ok(());
        }
        let reason = format!("{} were near their source's delivery limit, and now wait in '{queue}'", stored.len());
        self.attempt.warn("a link has taken over messages that its destination refuses", &reason);
        let mut receipts = Vec::new();
        for number in stored {
            receipts.extend(self.backlog.remove(number));
            if let Some(end) = self.destination.end() {
                end.forget(number);
            }
        }
        self.settle(receipts)?;
        if self.holding.is_none() {
            self.holding = holding::subscribe(self.attempt).await?;
        }
        Ok(())
    }

    pub(super) fn take_from_holding(&mut self, deliveries: &mut Vec<(u64, Message)>) {
        for (tag, mut message) in deliveries.drain(..) {
            holding::restore(&mut message);
            self.destination.target.readdress(&mut message);
            self.backlog.push(message, Receipt { tag: Some(tag), is_from_holding: true, ..Receipt::default() });
        }
    }
}
