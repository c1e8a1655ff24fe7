//! The two lists in which a reader keeps its consumers. They are linked through the consumers themselves, so joining
//! and leaving take constant time and allocate nothing, however many consumers a queue has.

use std::iter;

use smallvec::SmallVec;

use super::Consumers;

const MEMBERS: usize = 0;
const ROUND_ROBIN: usize = 1;

/// A consumer's neighbours in each list, as slots.
pub(crate) type Links = [Neighbours; 2];

#[derive(Clone, Copy, Default)]
pub(crate) struct Neighbours {
    previous: u32,
    next: u32,
}

/// A circular list of consumers.
#[derive(Default)]
pub(crate) struct Ring<const LIST: usize> {
    first: u32,
    len: u32,
}

/// A reader's subscribed consumers.
pub(crate) type Members = Ring<MEMBERS>;

impl<const LIST: usize> Ring<LIST> {
    pub(crate) fn len(&self) -> usize {
        self.len as usize
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline]
    pub(crate) fn first(&self) -> Option<usize> {
        (self.len > 0).then_some(self.first as usize)
    }

    #[inline]
    fn neighbours(consumers: &Consumers, slot: usize) -> Neighbours {
        consumers.slots[slot].links[LIST]
    }

    pub(crate) fn iter(&self, consumers: &Consumers) -> impl Iterator<Item = usize> {
        iter::successors(self.first(), |&slot| Some(Self::neighbours(consumers, slot).next as usize)).take(self.len())
    }

    pub(crate) fn iter_from_last(&self, consumers: &Consumers) -> impl Iterator<Item = usize> {
        let previous = |&slot: &usize| Some(Self::neighbours(consumers, slot).previous as usize);
        iter::successors(self.first(), previous).skip(1).take(self.len())
    }

    /// Puts `slot` before `next`, or without one at the end.
    pub(crate) fn insert(&mut self, slot: usize, next: Option<usize>, consumers: &mut Consumers) {
        let new = slot as u32;
        let neighbours = match next.or(self.first()) {
            Some(next) => Neighbours { previous: Self::neighbours(consumers, next).previous, next: next as u32 },
            None => Neighbours { previous: new, next: new },
        };
        consumers.slots[slot].links[LIST] = neighbours;
        consumers.slots[neighbours.previous as usize].links[LIST].next = new;
        consumers.slots[neighbours.next as usize].links[LIST].previous = new;
        if next == self.first() {
            self.first = new;
        }
        self.len += 1;
    }

    pub(crate) fn remove(&mut self, slot: usize, consumers: &mut Consumers) {
        let Neighbours { previous, next } = Self::neighbours(consumers, slot);
        consumers.slots[previous as usize].links[LIST].next = next;
        consumers.slots[next as usize].links[LIST].previous = previous;
        if self.first == slot as u32 {
            self.first = next;
        }
        self.len -= 1;
    }
}

/// The consumers that may have room for a message: by priority, then in rotation.
#[derive(Default)]
pub(crate) struct RoundRobin {
    /// The highest priority last. None is empty.
    ranks: SmallVec<[(i64, Ring<ROUND_ROBIN>); 1]>,
}

impl RoundRobin {
    fn find_rank(&self, priority: i64) -> Result<usize, usize> {
        self.ranks.binary_search_by_key(&priority, |&(priority, _)| priority)
    }

    /// The consumer must not be in it yet.
    pub(crate) fn join(&mut self, slot: usize, consumers: &mut Consumers) {
        let consumer = &mut consumers.slots[slot];
        consumer.is_in_round_robin = true;
        let priority = consumer.config.priority;
        let rank = self.find_rank(priority).unwrap_or_else(|rank| {
            self.ranks.insert(rank, (priority, Ring::default()));
            rank
        });
        self.ranks[rank].1.insert(slot, None, consumers);
    }

    pub(crate) fn leave(&mut self, slot: usize, consumers: &mut Consumers) {
        let consumer = &mut consumers.slots[slot];
        if std::mem::take(&mut consumer.is_in_round_robin)
            && let Ok(rank) = self.find_rank(consumer.config.priority)
        {
            self.ranks[rank].1.remove(slot, consumers);
            if self.ranks[rank].1.is_empty() {
                self.ranks.remove(rank);
            }
        }
    }

    #[inline]
    pub(crate) fn first(&self) -> Option<usize> {
        self.ranks.last()?.1.first()
    }

    /// Whether the turn passes on after each message.
    #[inline]
    pub(crate) fn is_shared(&self) -> bool {
        self.ranks.last().is_some_and(|(_, ring)| ring.len > 1)
    }

    #[inline]
    pub(crate) fn rotate(&mut self, consumers: &Consumers) {
        if let Some((_, ring @ Ring { len: 2.., .. })) = self.ranks.last_mut() {
            ring.first = Ring::<ROUND_ROBIN>::neighbours(consumers, ring.first as usize).next;
        }
    }
}
