//! ACK and NACK.

use crossdock_core::{Lease, Outcome};

use crate::codec::frame::{Command, Frame, whole_number};
use crate::codec::version::Version;
use crate::connection::Connection;
use crate::fault::{Fault, Result, quoted};
use crate::subscriptions::{AckMode, Subscriptions};

/// An ACK or NACK, with the two numbers of its message id.
#[derive(Clone, Copy)]
pub(crate) struct Ack {
    subscription: u64,
    delivery: u64,
    outcome: Outcome,
}

impl Ack {
    /// Returns false if the message does not wait for an acknowledgement.
    #[inline]
    pub(crate) fn apply(self, subscriptions: &mut Subscriptions, mut settle: impl FnMut(Lease, Outcome)) -> bool {
        let Some((consumer, subscription)) = subscriptions.by_number(self.subscription) else { return false };
        let unacked = &mut subscription.unacked;
        let Some(lease) = unacked.remove(self.delivery) else { return false };
        if subscription.mode == AckMode::Cumulative {
            while let Some((_, earlier)) = unacked.pop_through(self.delivery) {
                settle(earlier, self.outcome);
            }
        }
        settle(lease, self.outcome);
        if subscription.has_ended {
            subscriptions.remove_if_finished(consumer);
        }
        true
    }
}

impl Connection {
    #[inline]
    pub(crate) fn acknowledge(&mut self, frame: &Frame<'_>) -> Result<()> {
        let id = frame.require(if self.version == Version::V1_2 { "id" } else { "message-id" })?;
        let outcome = match frame.command {
            Command::Nack if frame.flag("requeue")? == Some(false) => Outcome::Reject,
            Command::Nack => Outcome::Requeue,
            _ => Outcome::Ack,
        };
        let unknown = || {
            let detail =
                format!("no message with the id {} waits for an acknowledgement on this connection", quoted(&id));
            Fault::new("precondition_failed", detail)
        };
        let (subscription, delivery) = self.parse_message_id(&id).ok_or_else(unknown)?;
        let ack = Ack { subscription, delivery, outcome };
        let is_open = match frame.get("transaction") {
            None => ack.apply(&mut self.subscriptions, |lease, outcome| self.client.settle(lease, outcome)),
            Some(name) => {
                self.transactions.reserve(&name, 0)?.acks.push(ack);
                self.subscriptions.by_number(subscription).is_some_and(|(_, found)| found.unacked.contains(delivery))
            }
        };
        if is_open { Ok(()) } else { Err(unknown()) }
    }

    #[inline]
    fn parse_message_id(&self, id: &[u8]) -> Option<(u64, u64)> {
        let numbers = id.strip_prefix(self.session_id.as_bytes())?.strip_prefix(b".")?;
        let dot = numbers.iter().position(|&byte| byte == b'.')?;
        Some((whole_number(&numbers[..dot])?, whole_number(&numbers[dot + 1..])?))
    }
}
