//! Readers. A queue has one. A stream has one more for each consumer group and each lone consumer.

pub(super) mod ack_state;
mod amendments;
pub(super) mod busy_keys;
pub(super) mod delivery_state;
pub(super) mod order_keys;
pub(super) mod readers;
pub(super) mod reservation;

use std::collections::VecDeque;
use std::sync::Arc;

use self::ack_state::AckState;
use self::busy_keys::BusyKeys;
use self::delivery_state::DeliveryState;
use super::consumer::lists::{Members, RoundRobin};
use super::log::loading::ReadWindow;
use super::queue::lane_map::LaneMap;
use super::topic::ConsumerGroup;
use crate::filter::Filter;
use crate::types::ids::LaneId;

/// What the shard and the adapter together keep about a message until it is settled.
const BYTES_PER_MESSAGE_IN_FLIGHT: usize = 96;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) enum ReaderRole {
    /// An unused place among a stream's readers.
    #[default]
    Vacant,
    Main,
    /// Shared by a stream's consumers under this name, and stored.
    Group(String),
    /// Lives as long as its one consumer.
    Private,
}

/// One pass through a queue's messages, shared by some consumers. Consumers are named by their slots.
#[derive(Default)]
pub(crate) struct Reader {
    pub role: ReaderRole,
    /// One for each lane.
    pub delivery_states: LaneMap<DeliveryState>,
    pub keys: BusyKeys,
    pub filter: Option<Arc<Filter>>,
    /// Whether it passes over a message that is given back, as a stream's lone reader does in RabbitMQ.
    pub skips_returned: bool,
    /// Subscribed consumers, oldest first. With a quorum queue's single active consumer, by priority.
    pub members: Members,
    /// The former single active consumer, while it still holds messages.
    pub outranked: Option<usize>,
    pub round_robin: RoundRobin,
    /// Pending fetches. Each takes one message, or learns that there is none.
    pub fetchers: VecDeque<usize>,
    /// Deliveries in a row from the high priority, where priorities share.
    pub high_streak: u8,
    /// Whether it has a load under way, or is in line for one.
    pub loading: bool,
    pub window: ReadWindow,
    /// Whether its queue is to serve it in its next turn.
    pub is_due: bool,
    /// Its part of the shard's estimate of its memory.
    pub counted_bytes: usize,
    /// How many messages retention has removed before the group was done with them, since the broker started.
    pub unread: u64,
    pub group: Option<Box<ConsumerGroup>>,
}

impl Reader {
    pub(crate) fn new(role: ReaderRole, acks: AckState) -> Self {
        Self { role, delivery_states: LaneMap::of(DeliveryState::new(acks)), ..Self::default() }
    }

    pub(crate) fn lane_ids(&self) -> Vec<LaneId> {
        self.delivery_states.iter().map(|(lane_id, _)| lane_id).collect()
    }

    /// An estimate of what it keeps about its messages in flight and its busy order keys, in bytes.
    pub(crate) fn memory(&self) -> usize {
        let in_flight: u64 = self.delivery_states.values().map(|state| state.out - state.damaged.len()).sum();
        let amendments: usize = self.delivery_states.values().map(|state| state.acks.amendments.memory()).sum();
        in_flight as usize * BYTES_PER_MESSAGE_IN_FLIGHT + self.keys.memory() + amendments
    }
}
