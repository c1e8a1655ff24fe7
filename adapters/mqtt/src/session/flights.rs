//! Messages that the client has yet to acknowledge.
//!
//! A message that is sent again must have the same packet identifier. So one from the session's queue takes it from
//! its sequence number there, which costs no write. All others take a *spare* one, from the upper half of the range.

use std::collections::VecDeque;

use crossdock_core::{Delivery, Lease};
use foldhash::HashMap;

use crate::codec::Qos;

const FIRST_SPARE: u16 = 0x8001;
const MAX_WINDOW: u16 = u16::MAX - FIRST_SPARE + 1;

/// The messages that rows may hold for one session, all of which are in memory when it is resumed.
const MAX_STORED_BYTES: usize = 16 << 20;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Flight {
    pub qos: Qos,
    /// The client has sent PUBREC.
    pub is_released: bool,
    pub is_stored: bool,
    /// Of the message in its row.
    pub stored_bytes: u32,
    /// If it is still in its queue.
    pub lease: Option<Lease>,
}

impl Flight {
    pub(crate) const RELEASED: Self =
        Self { qos: Qos::Two, is_released: true, is_stored: true, stored_bytes: 0, lease: None };
}

pub(crate) struct Unsent {
    number: u64,
    pub id: u16,
    pub row: Vec<u8>,
}

/// Where a message of the queue stands among the numbers of rows. The gaps are for rows of other messages.
#[inline]
fn number_of(sequence: u64) -> u64 {
    sequence.saturating_add(1).min(u64::MAX >> 21) << 20
}

pub(crate) struct Flights {
    by_id: HashMap<u16, Flight>,
    /// The rows that an earlier connection left, in order. They go out before anything new.
    pub unsent: VecDeque<Unsent>,
    window: u16,
    next_spare: u16,
    stored_bytes: usize,
    last_number: u64,
}

impl Flights {
    pub(super) fn new(window: u16) -> Self {
        let (by_id, unsent) = Default::default();
        Self { by_id, unsent, window: window.min(MAX_WINDOW), next_spare: FIRST_SPARE, stored_bytes: 0, last_number: 0 }
    }

    /// Takes what the rows hold, each after its number. Returns the released identifiers in order.
    pub(super) fn restore(&mut self, mut released: Vec<(u64, u16)>, mut unsent: Vec<(u64, u16, Vec<u8>)>) -> Vec<u16> {
        released.sort_unstable();
        unsent.sort_unstable();
        self.last_number = released.last().map(|last| last.0).max(unsent.last().map(|last| last.0)).unwrap_or(0);
        self.by_id.extend(released.iter().map(|&(_, id)| (id, Flight::RELEASED)));
        self.unsent = unsent.into_iter().map(|(number, id, row)| Unsent { number, id, row }).collect();
        released.into_iter().map(|(_, id)| id).collect()
    }

    pub(super) fn window(&self) -> u16 {
        self.window
    }

    #[inline]
    pub(crate) fn has_room(&self) -> bool {
        self.by_id.len() < self.window.into() && self.stored_bytes < MAX_STORED_BYTES
    }

    /// The identifier that goes with a sequence number, unless an older message still has it.
    #[inline]
    pub(crate) fn id_for(&self, sequence: u64) -> Option<u16> {
        Some((sequence % u64::from(FIRST_SPARE - 1)) as u16 + 1).filter(|id| !self.by_id.contains_key(id))
    }

    /// There is one while there [is room](Self::has_room), and no row is unsent.
    #[inline]
    pub(crate) fn spare_id(&mut self) -> u16 {
        loop {
            let id = self.next_spare;
            self.next_spare = id.checked_add(1).unwrap_or(FIRST_SPARE);
            if !self.by_id.contains_key(&id) {
                return id;
            }
        }
    }

    /// Makes later rows sort after this message of the queue.
    #[inline]
    pub(crate) fn note_sent(&mut self, sequence: u64) {
        self.last_number = self.last_number.max(number_of(sequence));
    }

    pub(crate) fn precedes_next_unsent(&self, delivery: &Delivery) -> bool {
        self.unsent.front().is_some_and(|unsent| number_of(delivery.sequence) < unsent.number)
    }

    pub(super) fn precedes_last_unsent(&self, delivery: &Delivery) -> bool {
        self.unsent.back().is_some_and(|unsent| number_of(delivery.sequence) < unsent.number)
    }

    pub(crate) fn next_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    #[inline]
    pub(crate) fn get(&self, id: u16) -> Option<&Flight> {
        self.by_id.get(&id)
    }

    /// The identifier must be free.
    #[inline]
    pub(crate) fn insert(&mut self, id: u16, flight: Flight) {
        self.stored_bytes += flight.stored_bytes as usize;
        self.by_id.insert(id, flight);
    }

    #[inline]
    pub(crate) fn remove(&mut self, id: u16) {
        if let Some(flight) = self.by_id.remove(&id) {
            self.stored_bytes -= flight.stored_bytes as usize;
        }
    }

    /// Makes room at once for as many of `messages` as may be sent.
    pub(crate) fn expect(&mut self, messages: usize) {
        if self.by_id.capacity() == 0 {
            self.by_id.reserve(messages.min(self.window.into()));
        }
    }

    pub(super) fn rest(&mut self) {
        if self.by_id.is_empty() && self.unsent.is_empty() {
            self.by_id.shrink_to_fit();
            self.unsent = VecDeque::new();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_that_is_never_acknowledged_keeps_its_identifier_to_itself() {
        let mut flights = Flights::new(u16::MAX);
        let stuck = [flights.id_for(0).unwrap(), flights.spare_id()];
        stuck.into_iter().for_each(|id| flights.insert(id, Flight::RELEASED));
        for sequence in 1..200_000 {
            for id in [flights.id_for(sequence), Some(flights.spare_id())].into_iter().flatten() {
                assert!(id != 0 && !stuck.contains(&id), "sequence {sequence}");
            }
        }
    }
}
