//! Transactions: publishes and settlements that take effect together.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::future::try_join_all;

use super::Client;
use super::publish::Routed;
use crate::broker::rpc::queue::HasRoom;
use crate::broker::sessions::ClientSession;
use crate::broker::topology::Hop;
use crate::types::budget::{Charge, MemoryUse};
use crate::types::delivery::{Lease, Outcome};
use crate::types::error::{Error, Result};
use crate::types::hash::HashMap;
use crate::types::message::{Draft, Message};
use crate::types::queue_config::Room;

/// The bytes that the open transactions of a client may hold together, unless one message may be larger.
const MAX_BYTES: usize = 128 << 20;

const MAX_STEP: usize = 64 << 10;

/// Messages and settlements that take effect together, or never if this is dropped.
///
/// It is atomic across a crash or a change of leader, whichever shards its queues are in.
#[derive(Default)]
pub struct Transaction {
    /// The messages, each with its mandatory flag.
    messages: Vec<(Message, bool)>,
    settles: Vec<(Lease, Outcome)>,
    held: Option<Held>,
    is_prepared: bool,
}

/// A transaction's memory, which counts against the budget and against its client's limit.
struct Held {
    bytes: usize,
    /// It grows in steps, so that most messages need not ask the budget.
    charge: Charge,
    session: Arc<ClientSession>,
}

impl Held {
    fn add(&mut self, bytes: usize, client_limit: usize) -> Result<()> {
        let missing = (self.bytes + bytes).saturating_sub(self.charge.bytes());
        if missing > 0 {
            let step = missing.max(self.bytes.min(MAX_STEP));
            if self.session.transaction_bytes.load(Relaxed) as usize + step > client_limit {
                return Err(Error::TooLong { what: "the open transactions of a connection", limit: client_limit });
            }
            // Only a commit frees this memory, so it is refused and not waited for.
            let budget = self.charge.budget();
            let more = budget.try_reserve_share(MemoryUse::Transactions, step, budget.limit() / 4);
            self.charge.merge(more.ok_or(Error::ShortOfMemory("more open transactions"))?);
            self.session.transaction_bytes.fetch_add(step as u32, Relaxed);
        }
        self.bytes += bytes;
        Ok(())
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.session.transaction_bytes.fetch_sub(self.charge.bytes() as u32, Relaxed);
    }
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
        let held = transaction.held.get_or_insert_with(|| Held {
            bytes: 0,
            charge: shared.environment.budget.charge(MemoryUse::Transactions, 0),
            session: self.session.clone(),
        });
        held.add(bytes, MAX_BYTES.max(2 * shared.options.max_message_size))?;
        self.count_against_alarms(bytes);
        transaction.messages.push((message, mandatory));
        Ok(())
    }

    /// For a commit that must take all of a transaction or nothing. It fails if a mandatory message has no queue, or if
    /// a queue that refuses messages when it is full has no room. Otherwise, commit at once: those queues then take
    /// their messages even if others have filled them meanwhile.
    pub async fn prepare(&mut self, transaction: &mut Transaction) -> Result<()> {
        self.flush();
        let mut needs = HashMap::default();
        for (message, mandatory) in &transaction.messages {
            let parts = message.parts();
            let annotations = parts.annotations();
            let draft = parts.to_draft(annotations.as_ref());
            let hops = self.publisher.hops(&self.broker.0, &self.vhost, &draft).unwrap_or_default();
            if *mandatory && hops.is_empty() {
                return Err(Error::Unavailable("a message no longer has a queue".into()));
            }
            for hop in hops {
                let (_, need) = needs.entry(hop.addr.key.id).or_insert((hop.addr, HasRoom::default()));
                need.messages += 1;
                need.bytes += parts.body.len() as u64;
            }
        }
        let asked = needs.into_values().map(|(addr, need)| self.broker.0.call(addr, need));
        if try_join_all(asked).await?.contains(&false) {
            return Err(Error::Unavailable("a queue has no room for its messages".into()));
        }
        transaction.is_prepared = true;
        Ok(())
    }

    fn stage_with_promised_room(&mut self, draft: &Draft<'_>) -> Result<Routed> {
        let hops = self.publisher.hops(&self.broker.0, &self.vhost, draft)?;
        let hops: Vec<_> = hops.iter().map(|hop| Hop { room: Room::Promised, ..hop.clone() }).collect();
        self.outbox.stage(draft, &hops, None, &self.broker.0.environment.dialects)?;
        Ok(self.count_published(draft, hops.len(), None))
    }

    /// Routes by the bindings of this moment, and returns once the result is on the disk.
    pub async fn commit(&mut self, transaction: Transaction) -> Result<Committed> {
        self.flush();
        self.outbox.begin_message(&self.broker.0.shards);
        let mut returned = Vec::new();
        for (message, mandatory) in transaction.messages {
            let parts = message.parts();
            let annotations = parts.annotations();
            let draft = parts.to_draft(annotations.as_ref());
            let staged =
                if transaction.is_prepared { self.stage_with_promised_room(&draft) } else { self.stage(&draft, None) };
            // An exchange that has gone since routes nowhere.
            let routed = staged.unwrap_or(Routed::Nowhere);
            if mandatory && routed == Routed::Nowhere {
                self.report_returned();
                returned.push(message);
            }
        }
        drop(transaction.held);
        for (lease, outcome) in transaction.settles {
            self.settle(lease, outcome);
        }
        let partly_refused = self.outbox.commit(&self.broker.0.shards).await?;
        self.flush();
        Ok(Committed { returned, partly_refused })
    }
}
