//! Metrics of queues and consumers. They are counted in plain integers under a shard's lock, and copied on request.

use std::ops::AddAssign;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::flow::{FlowStats, HeldBy};
use super::ids::ConsumerId;

/// Counts of messages since the broker started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Counters {
    pub published: u64,
    /// Deliveries to consumers that acknowledge.
    pub delivered: u64,
    pub delivered_auto_ack: u64,
    pub fetched: u64,
    pub fetched_auto_ack: u64,
    /// Fetches that found nothing.
    pub fetched_empty: u64,
    pub redelivered: u64,
    pub acked: u64,
    pub dead_lettered: u64,
    /// Expired, rejected or over a limit, with no dead-letter queue to go to.
    pub dropped: u64,
    /// Messages that a full queue refused.
    pub refused: u64,
    pub duplicates: u64,
    /// Removed by retention before a group was done with them, once for each such group.
    pub unread: u64,
    /// Half messages that no check has decided.
    pub undecided: u64,
    /// For each of [`HeldBy::ALL`], the milliseconds for which it has held deliveries back.
    pub held_back: [u64; HeldBy::ALL.len()],
}

impl AddAssign<&Self> for Counters {
    fn add_assign(&mut self, other: &Self) {
        self.published += other.published;
        self.delivered += other.delivered;
        self.delivered_auto_ack += other.delivered_auto_ack;
        self.fetched += other.fetched;
        self.fetched_auto_ack += other.fetched_auto_ack;
        self.fetched_empty += other.fetched_empty;
        self.redelivered += other.redelivered;
        self.acked += other.acked;
        self.dead_lettered += other.dead_lettered;
        self.dropped += other.dropped;
        self.refused += other.refused;
        self.duplicates += other.duplicates;
        self.unread += other.unread;
        self.undecided += other.undecided;
        for (sum, time) in self.held_back.iter_mut().zip(other.held_back) {
            *sum += time;
        }
    }
}

/// A queue at one moment. Bytes are those of bodies.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct QueueStats {
    pub ready: u64,
    pub ready_bytes: u64,
    pub unacked: u64,
    pub unacked_bytes: u64,
    /// Messages that wait for a retry delay to pass.
    pub backing_off: u64,
    pub backing_off_bytes: u64,
    /// `ready` again if this is a stream, whose messages wait for nobody.
    pub in_stream: u64,
    /// The lag of the stream's slowest group.
    pub worst_lag: u64,
    /// How many messages it has ever stored. Unlike the counters, this outlasts a restart and a change of leader.
    pub arrivals: u64,
    /// Messages on their way to the dead-letter exchange.
    pub leaving: u64,
    /// Messages that are set aside because they cannot be read.
    pub damaged: u64,
    pub consumers: usize,
    /// When its oldest message arrived, in milliseconds since the Unix epoch. While a backlog on the disk is being
    /// consumed, it can lag by a few seconds.
    pub oldest: Option<u64>,
    /// Why the queue waits, if reading its next message has failed for a reason that may pass.
    pub fault: Option<String>,
    pub flow: FlowStats,
    pub counters: Counters,
}

impl QueueStats {
    /// The messages that a purge would delete.
    pub(crate) fn waiting(&self) -> u64 {
        self.ready + self.backing_off
    }

    pub(crate) fn messages(&self) -> u64 {
        self.waiting() + self.unacked + self.leaving
    }
}

/// A client that holds unacknowledged messages of a queue.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Holder {
    pub client: u64,
    /// The consumer's name. It is empty if the client has fetched the messages.
    pub consumer: Arc<str>,
    pub messages: usize,
    /// When it got the oldest of them, in milliseconds since the Unix epoch.
    pub since: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ConsumerStats {
    pub id: ConsumerId,
    pub client: u64,
    pub name: Arc<str>,
    pub prefetch: u32,
    pub auto_ack: bool,
    pub exclusive: bool,
    /// False while the consumer is on standby in a queue with a single active consumer.
    pub active: bool,
    pub unacked: usize,
    /// Milliseconds for which it may hold a message.
    pub timeout: Option<u64>,
}

/// Whether a queue's consumers could take more messages, as federation needs to know. Consumers with a negative
/// priority do not count.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ConsumerDemand {
    /// It has no consumer.
    None,
    /// It has messages, or all its consumers are at their prefetch.
    Saturated,
    Idle,
}
