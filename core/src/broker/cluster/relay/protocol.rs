//! The messages between the two sides of a relay. They are sent by position: add variants at the end.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::payload::Payload;
use crate::broker::publish::ShardBatch;
use crate::broker::rpc::AnyRpc;
use crate::shard::Publishes;
use crate::shard::{Cancel, ConsumerConfig, StreamOptions};
use crate::types::budget::{LARGE_MESSAGE, MemoryBudget, MemoryUse};
use crate::types::delivery::Event;
use crate::types::error::{ErrorKind, Result};
use crate::types::ids::{ClientId, ConsumerId, QueueKey};

/// How many bytes of deliveries a leader may send beyond what the client has collected.
pub(super) const WINDOW: u64 = 1 << 20;

/// The number of a `Subscribe` request that restores a consumer on a new stream. It gets no reply.
pub(super) const UNNUMBERED: u64 = 0;

pub(super) type RequestFrame = (RequestHeader, RelayRequest);
pub(super) type ReplyFrame = (SentAt, RelayReply);

/// The first frame of a stream.
#[derive(Serialize, Deserialize)]
pub(super) struct Hello {
    /// Distinguishes this run of the node from earlier ones, whose request numbers mean nothing now.
    pub incarnation: u64,
    /// Counts the relay's streams. It goes into the top bits of each delivery's lease, so that the leader can ignore
    /// acks for deliveries of an earlier stream.
    pub epoch: u16,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct RequestHeader {
    pub number: u64,
    /// The sender's applied catalog index. The leader handles the request only once it has applied as much.
    pub catalog: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum RelayRequest {
    /// The reply is a `BatchOutcome`. With `is_atomic`, none of it is applied unless all of it can be.
    Batch {
        batch: ShardBatch,
        statuses: u32,
        is_atomic: bool,
    },
    /// The reply says where in a stream the consumer starts, or is `None` if the queue is gone.
    Subscribe(ConsumerId, Subscription),
    /// The reply has what was fetched, or is `None` if the queue is gone.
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
        credit: Credit,
        joining: Vec<ConsumerId>,
    },
    /// The client has collected this many bytes of deliveries from the stream with this epoch.
    Collected {
        client: ClientId,
        epoch: u16,
        bytes: u64,
    },
    /// The client has disconnected, so all its consumers are cancelled.
    Leave(ClientId, Cancel),
    Call(QueueKey, AnyRpc),
    /// Cancels the running RPC with this request number.
    Abort(u64),
}

impl RelayRequest {
    /// Validates a request that was decoded from the network.
    pub(super) fn is_well_formed(&self) -> bool {
        let Self::Batch { batch, .. } = self else { return true };
        batch.publishes.is_well_formed() && batch.resumes.is_empty()
    }

    /// Counts the messages of a request that was decoded from the network.
    pub(super) fn charged(mut self, budget: &MemoryBudget) -> Self {
        if let Self::Batch { batch: ShardBatch { publishes: Publishes { records, .. }, .. }, .. } = &mut self
            && !records.is_empty()
        {
            *records = budget.charge(MemoryUse::Messages, records.len()).tie_to(std::mem::take(records));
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
        if let Self::Events(_, events) = &mut self {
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
    pub(super) credit: Option<Credit>,
    /// For cancelling the consumer when a permission is withdrawn.
    pub(super) queue_name: Arc<str>,
}

impl Subscription {
    pub(crate) fn new(queue: QueueKey, name: &str, config: ConsumerConfig, stream: Option<StreamOptions>) -> Self {
        let credit = config.shared_credit.as_ref().map(|credit| Credit { id: credit.id(), limit: credit.limit() });
        Self { queue, config, stream, credit, queue_name: name.into() }
    }
}

/// A prefetch limit that several consumers of one client share.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Credit {
    pub id: usize,
    pub limit: usize,
}

/// When a reply was made, in microseconds since its stream began.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct SentAt(pub u64);

#[derive(Serialize, Deserialize)]
pub(super) enum RelayReply {
    Done(u64, Result<Payload, (ErrorKind, String)>),
    Events(ClientId, Vec<Event>),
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
    if let Ok((_, RelayReply::Events(_, events))) = codec::decode::<ReplyFrame>(bytes) {
        let message = |event| if let Event::Delivery(delivery) = event { Some(delivery.message) } else { None };
        messages.extend(events.into_iter().filter_map(message));
    }
    messages
}
