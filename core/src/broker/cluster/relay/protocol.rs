//! What a guest and a host say to each other: postcard in frames, each after its length.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio_util::codec::LengthDelimitedCodec;

use crate::broker::publish::ShardBatch;
use crate::broker::rpc::AnyRpc;
use crate::shard::{Cancel, ConsumerConfig, StreamOptions};
use crate::types::codec;
use crate::types::delivery::Event;
use crate::types::error::{Error, ErrorKind, Result};
use crate::types::ids::{ClientId, ConsumerId, QueueKey};

/// Bytes of deliveries that a host sends a client ahead of what it has collected.
pub(super) const WINDOW: u64 = 1 << 20;

/// Above the largest transaction of the largest messages.
const LONGEST_FRAME: usize = 2047 << 20;

/// The number of a request that the guest repeats by itself, and that gets no answer.
pub(super) const UNNUMBERED: u64 = 0;

pub(super) fn framing() -> LengthDelimitedCodec {
    LengthDelimitedCodec::builder().max_frame_length(LONGEST_FRAME).new_codec()
}

pub(crate) fn encode(value: &impl Serialize) -> Bytes {
    codec::encode(value).into()
}

/// A guest's first frame.
#[derive(Serialize, Deserialize)]
pub(super) struct Hello {
    /// Tells this run of the node from earlier ones.
    pub incarnation: u64,
    /// Counts its streams. It is in the top bits of each lease, so that one from an earlier stream settles nothing.
    pub epoch: u16,
}

/// Comes before each request.
#[derive(Serialize, Deserialize)]
pub(super) struct RequestHeader {
    pub number: u64,
    /// How much of the catalog's log the guest had applied. The host waits until it knows as much.
    pub catalog: u64,
}

#[derive(Serialize, Deserialize)]
pub(super) enum RelayRequest {
    /// Answered with [`Refusals`]. With `atomic`, none of it is done unless all of it can be.
    Batch {
        work: ShardBatch,
        statuses: u32,
        atomic: bool,
    },
    /// Answered with where in a stream it starts, or `None` if the queue is gone.
    Subscribe(ConsumerId, Subscription),
    /// Answered with what was fetched, or `None` if the queue is gone.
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
    /// Ends the call of this number where it waits.
    Abort(u64),
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Subscription {
    pub queue: QueueKey,
    pub config: ConsumerConfig,
    pub stream: Option<StreamOptions>,
    pub(super) credit: Option<Credit>,
    /// For withdrawing it with a permission.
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

/// Which of a batch's verdicts are refusals.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Refusals {
    These(Vec<u32>),
    /// Any of the work may or may not have been done.
    All,
}

/// Comes before each reply: when it was made, in microseconds since the stream began.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct SentAt(pub u64);

#[derive(Serialize, Deserialize)]
pub(super) enum RelayReply {
    Done(u64, Result<Bytes, (ErrorKind, String)>),
    Events(ClientId, Vec<Event>),
}

impl RelayReply {
    pub(super) fn done(number: u64, answer: Result<Bytes>) -> Self {
        Self::Done(number, answer.map_err(|error| (error.kind(), error.to_string())))
    }
}

pub(super) fn decode_answer<T: DeserializeOwned>(answer: &[u8]) -> Result<T> {
    codec::decode(answer).map_err(|error: io::Error| Error::Unavailable(format!("another node's answer: {error}")))
}

/// What events count for against the window.
pub(super) fn window_bytes(events: &[Event]) -> u64 {
    let bytes = |event: &Event| if let Event::Delivery(delivery) = event { delivery.message.size() + 64 } else { 0 };
    events.iter().map(bytes).sum::<usize>() as u64
}

/// The messages that a node would take from `bytes`, as a request or as a reply.
#[cfg(fuzzing)]
pub(crate) fn fuzz_frame(bytes: &[u8]) -> Vec<Message> {
    let mut messages = Vec::new();
    if let Ok((RequestHeader { .. }, RelayRequest::Batch { work: ShardBatch { batch, .. }, .. })) = codec::decode(bytes)
        && batch.is_well_formed()
    {
        let records = batch.arrivals.iter().map(|it| &batch.records[it.record()]);
        messages.extend(records.map(|record| Message::from_record(Bytes::copy_from_slice(record))));
    }
    if let Ok((SentAt(_), RelayReply::Events(_, events))) = codec::decode(bytes) {
        let message = |event| if let Event::Delivery(delivery) = event { Some(delivery.message) } else { None };
        messages.extend(events.into_iter().filter_map(message));
    }
    messages
}
