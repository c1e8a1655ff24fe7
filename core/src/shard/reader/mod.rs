//! Readers. A queue has one. A stream has one more for each consumer group and each lone consumer.

pub(super) mod ack_state;
pub(super) mod delivery_state;
pub(super) mod order_keys;
pub(super) mod readers;
pub(super) mod reservation;

use std::collections::VecDeque;
use std::sync::Arc;

use smallvec::SmallVec;

use self::ack_state::AckState;
use self::delivery_state::DeliveryState;
use self::order_keys::OrderKeys;
use super::topic::ConsumerGroup;
use crate::filter::Filter;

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
    pub delivery_states: Vec<DeliveryState>,
    pub keys: OrderKeys,
    pub filter: Option<Arc<Filter>>,
    /// Subscribed consumers, oldest first. With a quorum queue's single active consumer, by priority.
    pub members: SmallVec<[usize; 2]>,
    /// The former single active consumer, while it still holds messages.
    pub outranked: Option<usize>,
    pub round_robin: RoundRobin,
    /// Pending fetches. Each takes one message, or learns that there is none.
    pub fetchers: VecDeque<usize>,
    /// Deliveries in a row from the high priority, where priorities share.
    pub high_streak: u8,
    pub loading: bool,
    /// How many messages retention has removed before the group was done with them, since the broker started.
    pub unread: u64,
    pub group: Option<Box<ConsumerGroup>>,
}

impl Reader {
    pub(crate) fn new(role: ReaderRole, delivery_states: impl IntoIterator<Item = AckState>) -> Self {
        Self { role, delivery_states: delivery_states.into_iter().map(DeliveryState::new).collect(), ..Self::default() }
    }
}

/// The consumers that may have room for a message: by priority, then in rotation.
#[derive(Default)]
pub(crate) struct RoundRobin {
    /// The highest priority first.
    ranks: SmallVec<[(i64, VecDeque<usize>); 1]>,
}

impl RoundRobin {
    pub(crate) fn join(&mut self, consumer: usize, priority: i64) {
        let index = self.ranks.partition_point(|rank| rank.0 > priority);
        if self.ranks.get(index).is_none_or(|rank| rank.0 != priority) {
            self.ranks.insert(index, (priority, VecDeque::with_capacity(1)));
        }
        self.ranks[index].1.push_back(consumer);
    }

    pub(crate) fn leave(&mut self, consumer: usize) {
        self.ranks.retain_mut(|(_, waiting)| {
            waiting.retain(|&other| other != consumer);
            !waiting.is_empty()
        });
    }

    #[inline]
    pub(crate) fn first(&self) -> Option<usize> {
        self.ranks.iter().find_map(|(_, waiting)| waiting.front().copied())
    }

    /// Whether the turn passes on after each message.
    #[inline]
    pub(crate) fn is_shared(&self) -> bool {
        self.ranks.iter().find(|(_, waiting)| !waiting.is_empty()).is_some_and(|(_, waiting)| waiting.len() > 1)
    }

    pub(crate) fn drop_first(&mut self) {
        self.ranks.iter_mut().find_map(|(_, waiting)| waiting.pop_front());
    }

    #[inline]
    pub(crate) fn rotate(&mut self) {
        if let Some((_, waiting)) = self.ranks.iter_mut().find(|(_, waiting)| !waiting.is_empty())
            && waiting.len() > 1
        {
            waiting.rotate_left(1);
        }
    }
}
