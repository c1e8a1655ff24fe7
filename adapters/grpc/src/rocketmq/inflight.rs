//! A push consumer's in-flight messages of one topic, and whether the last answer has reached it.
//!
//! A push consumer has one poll open at a time, and starts the next as soon as that ends. So the next poll tells what
//! became of the last answer, whose messages would otherwise be renewed for a client that never saw them.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use crossdock_core::Client;
use crossdock_core::topics::{Receipt, Received};
use foldhash::HashMap;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

/// Renewal stops after this time, so that a handler that hangs does not keep a message for ever.
const MAX_INFLIGHT_TIME: Duration = Duration::from_secs(3 * 3600);

/// A client that holds this many messages, or bytes, may put off its next poll because its cache is full.
const FULL_CACHE_MESSAGES: usize = 256;
const FULL_CACHE_BYTES: usize = 16 << 20;

#[derive(Clone)]
pub(super) struct PushPoll {
    /// The client repeats it when it has had no answer. Old clients send none.
    pub attempt_id: Option<String>,
    pub connection: SocketAddr,
    /// When the client gives up on the poll.
    pub deadline: Option<Instant>,
    pub superseded: CancellationToken,
}

/// What a new poll says about the answer before it.
pub(super) enum LastAnswer {
    Arrived,
    /// The client asks for these again.
    Repeated(Vec<Received>),
    /// These never came, and are no longer held.
    Lost(Vec<Receipt>),
}

pub(super) struct Inflight {
    pub client: Arc<Client>,
    /// For each message, when it was delivered and its size.
    messages: HashMap<Receipt, (Instant, usize)>,
    last_poll: Option<PushPoll>,
    /// Empty once the client has shown that the answer arrived.
    last_answer: Vec<Received>,
}

impl Inflight {
    pub(super) fn new(client: Arc<Client>) -> Self {
        Self { client, messages: HashMap::default(), last_poll: None, last_answer: Vec::new() }
    }

    pub(super) fn len(&self) -> usize {
        self.messages.len()
    }

    pub(super) fn begin_poll(&mut self, poll: &PushPoll) -> LastAnswer {
        let Some(last) = self.last_poll.replace(poll.clone()) else { return LastAnswer::Arrived };
        let is_repeat = poll.attempt_id.is_some() && poll.attempt_id == last.attempt_id;
        let has_timed_out = poll.attempt_id.is_none() && last.deadline.is_some_and(|at| at <= Instant::now());
        let is_abandoned = last.connection != poll.connection || (has_timed_out && !self.may_be_full());
        if is_repeat || is_abandoned {
            last.superseded.cancel();
        }
        if is_repeat && !self.last_answer.is_empty() {
            return LastAnswer::Repeated(self.last_answer.clone());
        }
        let answer = std::mem::take(&mut self.last_answer);
        if !is_abandoned || answer.is_empty() {
            return LastAnswer::Arrived;
        }
        let lost: Vec<_> = answer.iter().map(|received| received.receipt).collect();
        self.remove(lost.iter().copied());
        LastAnswer::Lost(lost)
    }

    fn may_be_full(&self) -> bool {
        self.len() >= FULL_CACHE_MESSAGES
            || self.messages.values().map(|(_, size)| size).sum::<usize>() >= FULL_CACHE_BYTES
    }

    pub(super) fn add(&mut self, poll: PushPoll, answer: &[Received]) {
        let now = Instant::now();
        self.messages.extend(answer.iter().map(|received| (received.receipt, (now, received.message.message.size()))));
        self.last_poll = Some(poll);
        self.last_answer = answer.to_vec();
    }

    pub(super) fn remove(&mut self, receipts: impl Iterator<Item = Receipt>) {
        for receipt in receipts {
            self.messages.remove(&receipt);
        }
        if self.last_answer.iter().any(|received| !self.messages.contains_key(&received.receipt)) {
            self.last_answer = Vec::new();
        }
    }

    /// Gives up what has been held for too long, and returns whether there is anything left to remember.
    pub(super) fn prune(&mut self) -> bool {
        self.remove(self.older_than(MAX_INFLIGHT_TIME).into_iter());
        let deadline = self.last_poll.as_ref().and_then(|poll| poll.deadline);
        !self.messages.is_empty() || deadline.is_some_and(|at| at + super::session::LEASE > Instant::now())
    }

    pub(super) fn older_than(&self, age: Duration) -> Vec<Receipt> {
        self.messages.iter().filter(|(_, (since, _))| since.elapsed() >= age).map(|(&receipt, _)| receipt).collect()
    }
}
