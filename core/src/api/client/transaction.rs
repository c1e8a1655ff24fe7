//! Transactions: publishes and settlements that take effect together.

use super::Client;
use super::publish::Routed;
use crate::types::delivery::{Lease, Outcome};
use crate::types::error::{Error, Result};
use crate::types::message::{Draft, Message};

/// The bytes that a transaction may hold, unless one message may be larger.
const MAX_BYTES: usize = 128 << 20;

/// Messages and settlements that take effect together, or never if this is dropped.
///
/// It is atomic across a crash for the queues of one durable shard, which by default is all durable queues.
#[derive(Default)]
pub struct Transaction {
    /// The messages, each with its mandatory flag.
    messages: Vec<(Message, bool)>,
    settles: Vec<(Lease, Outcome)>,
    bytes: usize,
}

impl Transaction {
    pub fn settle(&mut self, lease: Lease, outcome: Outcome) {
        self.settles.push((lease, outcome));
    }
}

#[derive(Debug)]
#[non_exhaustive]
pub struct Committed {
    /// The mandatory messages that found no queue.
    pub returned: Vec<Message>,
    /// Whether a full queue turned a message away. The rest has taken effect.
    pub partly_refused: bool,
}

impl Client {
    /// Checks that the message could be published now, and adds it to the transaction.
    pub fn publish_in(&mut self, transaction: &mut Transaction, draft: &Draft<'_>, mandatory: bool) -> Result<()> {
        let readdressed = super::publish::readdress(draft);
        let draft = readdressed.as_ref().unwrap_or(draft);
        self.check_publish(draft)?;
        let shared = &self.broker.0;
        let queues = self.publisher.count_queues(shared, &self.vhost, draft)?;
        let message = draft.to_message()?;
        let bytes = message.size() + 64 * (1 + queues);
        let limit = MAX_BYTES.max(2 * shared.options.max_message_size);
        if transaction.bytes + bytes > limit {
            return Err(Error::TooLong { what: "a transaction", limit });
        }
        transaction.bytes += bytes;
        if shared.environment.health.disk_is_low() {
            self.publisher.alarm.count(bytes);
        }
        transaction.messages.push((message, mandatory));
        Ok(())
    }

    /// Routes by the bindings of this moment, and returns once the result is on the disk.
    pub async fn commit(&mut self, transaction: Transaction) -> Result<Committed> {
        self.flush();
        self.outbox.begin_message(&self.broker.0.shards);
        let mut returned = Vec::new();
        for (message, mandatory) in transaction.messages {
            let parts = message.parts();
            let annotations = parts.annotations();
            // An exchange that has gone since routes nowhere.
            let routed = self.stage(&parts.to_draft(annotations.as_ref()), None).unwrap_or(Routed::Nowhere);
            if mandatory && routed == Routed::Nowhere {
                self.report_returned();
                returned.push(message);
            }
        }
        for (lease, outcome) in transaction.settles {
            self.settle(lease, outcome);
        }
        let partly_refused = self.outbox.commit(&self.broker.0.shards).await?;
        self.flush();
        Ok(Committed { returned, partly_refused })
    }
}
