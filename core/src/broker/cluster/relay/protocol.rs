//! The messages between the two sides of a relay. They are sent by position: add variants at the end.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::payload::Payload;
use crate::broker::rpc::AnyRpc;
use crate::shard::{Cancel, ConsumerConfig, Holding, Publishes, ShardBatch, StreamOptions};
use crate::types::budget::{LARGE_MESSAGE, MemoryBudget, MemoryUse};
use crate::types::credit::Credit;
use crate::types::delivery::Event;
use crate::types::delivery::{Fetched, Lease};
use crate::types::error::{ErrorKind, Result};
use crate::types::ids::Seq;
use crate::types::ids::{ClientId, ConsumerId, QueueKey};
use crate::types::message::Amendment;
use crate::types::time::Millis;

/// How many bytes of deliveries a leader may send beyond what the client has collected.
pub(super) const WINDOW: u64 = 1 << 20;

pub(super) type RequestFrame = (RequestHeader, RelayRequest);
pub(super) type ReplyFrame = (StreamTime, RelayReply);

/// A node's first frame, sent after [`RelayReply::Ready`]. The leader answers with [`RelayReply::Welcome`].
#[derive(Serialize, Deserialize)]
pub(super) struct Hello {
    /// Distinguishes this run of the node from earlier ones, whose request numbers mean nothing now.
    pub incarnation: u64,
    /// The epoch of the node's session. The stream ends with that session.
    pub session: u64,
    /// As in [`RequestHeader`].
    pub catalog: u64,
    pub consumers: Vec<KnownConsumer>,
}

/// A consumer of an earlier stream.
#[derive(Serialize, Deserialize)]
pub(super) struct KnownConsumer {
    pub alias: ConsumerId,
    pub subscription: Subscription,
    pub is_draining: bool,
    /// The unanswered request that returns all its messages, if there is one.
    pub ended_by: Option<u64>,
    /// The number of the last lease that has arrived.
    pub last_number: u64,
    pub held: Vec<HeldMessage>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct HeldMessage {
    pub number: u64,
    pub holding: Holding,
    pub held_for: Millis,
    /// The unanswered request that settles it, if there is one.
    pub settled_by: Option<u64>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct RequestHeader {
    pub number: u64,
    /// The sender's applied catalog index. The leader handles the request only once it has applied as much.
    pub catalog: u64,
    /// The sender has the outcomes of all its batches below this.
    pub answered_below: u64,
    /// The request must not take effect after this.
    pub deadline: Option<StreamTime>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum RelayRequest {
    /// The reply is a `BatchOutcome`. With `is_atomic`, none of it is applied unless all of it can be.
    Batch {
        batch: ShardBatch,
        statuses: u32,
        is_atomic: bool,
    },
    /// The reply is a [`Subscribed`], or `None` if the queue is gone.
    Subscribe(ConsumerId, Subscription),
    /// The reply is a [`FetchReply`].
    Fetch(ConsumerId, Subscription),
    Cancel {
        consumers: Vec<ConsumerId>,
        how: Cancel,
    },
    SetPrefetch {
        consumers: Vec<ConsumerId>,
        prefetch: u32,
    },
    ShareCredit {
        client: ClientId,
        credit: SharedLimit,
        joining: Vec<ConsumerId>,
    },
    /// The client has collected this many bytes of the deliveries on this stream. It is never sent on another.
    Collected {
        client: ClientId,
        bytes: u64,
    },
    /// The client has disconnected, so all its consumers are cancelled.
    Leave(ClientId, Cancel),
    Call(QueueKey, AnyRpc),
    /// Cancels the running RPC with this request number.
    Abort(u64),
    SetCredit(ConsumerId, Credit),
    Amend(Lease, Vec<Amendment>),
}

impl RelayRequest {
    /// Validates a request that was decoded from the network.
    pub(super) fn is_well_formed(&self) -> bool {
        let Self::Batch { batch, .. } = self else { return true };
        batch.is_well_formed()
    }

    /// Counts the messages of a request that was decoded from the network.
    pub(super) fn charged(mut self, budget: &MemoryBudget) -> Self {
        if let Self::Batch { batch: ShardBatch { publishes, intent, .. }, .. } = &mut self {
            let parts = intent.iter_mut().flat_map(|intent| &mut intent.parts).map(|(_, part)| &mut part.publishes);
            for Publishes { records, .. } in parts.chain([publishes]).filter(|it| !it.records.is_empty()) {
                *records = budget.charge(MemoryUse::Messages, records.len()).tie_to(std::mem::take(records));
            }
        }
        self
    }

    /// Roughly how many bytes of memory the request holds.
    pub(super) fn size(&self) -> usize {
        size_of::<Self>() + if let Self::Batch { batch, .. } = self { batch.size() } else { 0 }
    }
}

impl RelayReply {
    /// Counts the large deliveries of a reply that was decoded from the network. Their client's window bounds the rest.
    pub(super) fn charged(mut self, budget: &MemoryBudget) -> Self {
        if let Self::Events(_, events, _) = &mut self {
            for event in events {
                if let Event::Delivery(delivery) = event
                    && delivery.message.size() >= LARGE_MESSAGE
                {
                    delivery.message.tie(budget.charge(MemoryUse::Messages, delivery.message.size()));
                }
            }
        }
        self
    }
}

/// All that is needed to subscribe a consumer, and to subscribe it again with another leader.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Subscription {
    pub queue: QueueKey,
    pub config: ConsumerConfig,
    pub stream: Option<StreamOptions>,
    pub(super) credit: Option<SharedLimit>,
    /// For cancelling the consumer when a permission is withdrawn.
    pub(super) queue_name: Arc<str>,
}

impl Subscription {
    pub(crate) fn new(queue: QueueKey, name: &str, config: ConsumerConfig, stream: Option<StreamOptions>) -> Self {
        let credit = config.shared_credit.as_ref().map(|credit| SharedLimit { id: credit.id(), limit: credit.limit() });
        Self { queue, config, stream, credit, queue_name: name.into() }
    }
}

/// A prefetch limit that several consumers of one client share.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct SharedLimit {
    pub id: usize,
    pub limit: usize,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Subscribed {
    /// Where in a stream the consumer starts.
    pub start: Seq,
    pub seniority: u64,
}

/// `None` if the queue is gone, and `Some(None)` if it is empty.
pub(super) type FetchReply = Option<Option<(Fetched, Option<Holding>)>>;

/// Milliseconds since a stream began, by the leader's steady clock. Each reply has the time at which it was sent, so a
/// deadline can be given in that time without synchronised clocks.
#[derive(Clone, Copy, PartialEq, PartialOrd, Serialize, Deserialize)]
pub(super) struct StreamTime(pub Millis);

#[derive(Serialize, Deserialize)]
pub(super) enum RelayReply {
    /// The first frame of a stream. A [`Hello`] sent before it could reach a later leader, and describe the past.
    Ready,
    /// The consumers are restored, but for the `lost` leases. The requests through `applied_through` have been applied.
    Welcome {
        applied_through: u64,
        lost: Vec<Lease>,
    },
    Done(u64, Result<Payload, (ErrorKind, String)>),
    /// The call with this number came after its deadline, and was not run.
    Late(u64),
    /// With one item for each delivery among the events: what it takes to claim the message from another leader.
    Events(ClientId, Vec<Event>, Vec<Option<Holding>>),
    /// The last reply of a leader that hands over.
    Goodbye,
}

impl RelayReply {
    pub(super) fn done(number: u64, response: Result<Payload>) -> Self {
        Self::Done(number, response.map_err(|error| (error.kind(), error.to_string())))
    }
}

/// How much of the [`WINDOW`] these events use.
pub(super) fn window_bytes(events: &[Event]) -> u64 {
    let bytes = |event: &Event| if let Event::Delivery(delivery) = event { delivery.message.size() + 64 } else { 0 };
    events.iter().map(bytes).sum::<usize>() as u64
}

/// The messages that a node would take from `bytes`, as a request or as a reply.
#[cfg(fuzzing)]
pub(crate) fn fuzz_frame(bytes: &[u8]) -> Vec<crate::types::message::Message> {
    use crate::types::codec;
    use crate::types::message::Message;

    let mut messages = Vec::new();
    if let Ok((_, RelayRequest::Batch { batch: ShardBatch { publishes, .. }, .. })) =
        codec::decode::<RequestFrame>(bytes)
        && publishes.is_well_formed()
    {
        messages.extend(publishes.list.iter().map(|it| Message::from_record(publishes.records.slice(it.record()))));
    }
    if let Ok((_, RelayReply::Events(_, events, _))) = codec::decode::<ReplyFrame>(bytes) {
        let message = |event| if let Event::Delivery(delivery) = event { Some(delivery.message) } else { None };
        messages.extend(events.into_iter().filter_map(message));
    }
    messages
}
