//! What the two sides of a relay say to each other.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::payload::Payload;
use crate::broker::publish::ShardBatch;
use crate::broker::rpc::AnyRpc;
use crate::shard::{Cancel, ConsumerConfig, StreamOptions};
use crate::types::delivery::Event;
use crate::types::error::{ErrorKind, Result};
use crate::types::ids::{ClientId, ConsumerId, QueueKey};

/// Bytes of deliveries that a leader sends to a client ahead of what that has collected.
pub(super) const WINDOW: u64 = 1 << 20;

/// The number of a request that the client side repeats by itself, and that gets no reply.
pub(super) const UNNUMBERED: u64 = 0;

pub(super) type RequestFrame = (RequestHeader, RelayRequest);
pub(super) type ReplyFrame = (SentAt, RelayReply);

/// The first frame of a stream.
#[derive(Serialize, Deserialize)]
pub(super) struct Hello {
    /// Tells this run of the node from earlier ones.
    pub incarnation: u64,
    /// Counts the relay's streams. It is in the top bits of each lease, so that an earlier stream's settles nothing.
    pub epoch: u16,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct RequestHeader {
    pub number: u64,
    /// How much of the catalog's log the sender had applied. The leader waits until it knows as much.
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
    /// The client has taken so many bytes of deliveries from this stream.
    Collected {
        client: ClientId,
        epoch: u16,
        bytes: u64,
    },
    Leave(ClientId, Cancel),
    Call(QueueKey, AnyRpc),
    /// Ends the RPC of this number where it waits.
    Abort(u64),
}

impl RelayRequest {
    /// For one that has come from another node.
    pub(super) fn is_well_formed(&self) -> bool {
        let Self::Batch { batch, .. } = self else { return true };
        batch.publishes.is_well_formed() && batch.resumes.is_empty()
    }

    /// Roughly the memory that it holds, in bytes.
    pub(super) fn size(&self) -> usize {
        size_of::<Self>() + if let Self::Batch { batch, .. } = self { batch.size() } else { 0 }
    }
}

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

/// What events count for against the [`WINDOW`].
pub(super) fn window_bytes(events: &[Event]) -> u64 {
    let bytes = |event: &Event| if let Event::Delivery(delivery) = event { delivery.message.size() + 64 } else { 0 };
    events.iter().map(bytes).sum::<usize>() as u64
}

/// The messages that a node would take from `bytes`, as a request or as a reply.
#[cfg(fuzzing)]
pub(crate) fn fuzz_frame(bytes: &[u8]) -> Vec<Message> {
    use Message;

    use crate::types::codec;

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
