//! Messages that the client has yet to acknowledge.
//!
//! A message that is sent again must have the same packet identifier. So one from the session's queue takes it from
//! its sequence number there, which costs no write. All others take a *spare* one, from the upper half of the range.

use std::collections::VecDeque;

use crossdock_core::{Delivery, Lease};
use foldhash::HashMap;

use crate::codec::Qos;

const FIRST_SPARE_ID: u16 = 0x8001;
const MAX_WINDOW: u16 = u16::MAX - FIRST_SPARE_ID + 1;

/// The bytes of messages that rows may hold for one session. All are in memory when it is resumed.
const MAX_STORED_BYTES: usize = 16 << 20;

#[derive(Clone, Copy, Debug)]
pub(crate) struct InflightMessage {
    pub qos: Qos,
    /// The client has sent PUBREC.
    pub is_released: bool,
    pub is_stored: bool,
    /// The size of the message in its row, if it has one.
    pub stored_bytes: u32,
    /// The lease to settle, if the message is still in its queue.
    pub lease: Option<Lease>,
}

impl InflightMessage {
    pub(crate) const RELEASED: Self =
        Self { qos: Qos::Two, is_released: true, is_stored: true, stored_bytes: 0, lease: None };
}

/// A message that an earlier connection left unacknowledged in a row.
pub(crate) struct Resend {
    number: u64,
    pub id: u16,
    pub row: Vec<u8>,
}

/// Where a message of the queue stands among the numbers of rows. The gaps are for rows of other messages.
#[inline]
fn number_of(sequence: u64) -> u64 {
    sequence.saturating_add(1).min(u64::MAX >> 21) << 20
}

/// The in-flight window of one session.
pub(crate) struct Inflight {
    by_id: HashMap<u16, InflightMessage>,
    /// The rows that an earlier connection left, in order. They go out before anything new.
    pub resends: VecDeque<Resend>,
    window: u16,
    next_spare: u16,
    stored_bytes: usize,
    last_number: u64,
}

impl Inflight {
    pub(super) fn new(window: u16) -> Self {
        Self {
            by_id: HashMap::default(),
            resends: VecDeque::new(),
            window: window.min(MAX_WINDOW),
            next_spare: FIRST_SPARE_ID,
            stored_bytes: 0,
            last_number: 0,
        }
    }

    /// Takes what the rows hold, each after its number. Returns the released identifiers in order.
    pub(super) fn restore(&mut self, mut released: Vec<(u64, u16)>, mut resends: Vec<(u64, u16, Vec<u8>)>) -> Vec<u16> {
        released.sort_unstable();
        resends.sort_unstable();
        self.last_number = released.last().map(|last| last.0).max(resends.last().map(|last| last.0)).unwrap_or(0);
        self.by_id.extend(released.iter().map(|&(_, id)| (id, InflightMessage::RELEASED)));
        self.resends = resends.into_iter().map(|(number, id, row)| Resend { number, id, row }).collect();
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
        Some((sequence % u64::from(FIRST_SPARE_ID - 1)) as u16 + 1).filter(|id| !self.by_id.contains_key(id))
    }

    /// A free spare identifier. There is one while there [is room](Self::has_room), and nothing waits to be resent.
    #[inline]
    pub(crate) fn spare_id(&mut self) -> u16 {
        loop {
            let id = self.next_spare;
            self.next_spare = id.checked_add(1).unwrap_or(FIRST_SPARE_ID);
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

    pub(crate) fn precedes_next_resend(&self, delivery: &Delivery) -> bool {
        self.resends.front().is_some_and(|resend| number_of(delivery.sequence) < resend.number)
    }

    pub(super) fn precedes_last_resend(&self, delivery: &Delivery) -> bool {
        self.resends.back().is_some_and(|resend| number_of(delivery.sequence) < resend.number)
    }

    pub(crate) fn next_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    #[inline]
    pub(crate) fn get(&self, id: u16) -> Option<&InflightMessage> {
        self.by_id.get(&id)
    }

    /// The identifier must be free.
    #[inline]
    pub(crate) fn insert(&mut self, id: u16, message: InflightMessage) {
        self.stored_bytes += message.stored_bytes as usize;
        self.by_id.insert(id, message);
    }

    #[inline]
    pub(crate) fn remove(&mut self, id: u16) {
        if let Some(message) = self.by_id.remove(&id) {
            self.stored_bytes -= message.stored_bytes as usize;
        }
    }

    /// Makes room at once for as many of `messages` as may be sent.
    pub(crate) fn reserve(&mut self, messages: usize) {
        if self.by_id.capacity() == 0 {
            self.by_id.reserve(messages.min(self.window.into()));
        }
    }

    pub(super) fn release_buffers(&mut self) {
        if self.by_id.is_empty() && self.resends.is_empty() {
            self.by_id.shrink_to_fit();
            self.resends = VecDeque::new();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_that_is_never_acknowledged_keeps_its_identifier_to_itself() {
        let mut inflight = Inflight::new(u16::MAX);
        let stuck = [inflight.id_for(0).unwrap(), inflight.spare_id()];
        for id in stuck {
            inflight.insert(id, InflightMessage::RELEASED);
        }
        for sequence in 1..200_000 {
            for id in [inflight.id_for(sequence), Some(inflight.spare_id())].into_iter().flatten() {
                assert!(id != 0 && !stuck.contains(&id), "sequence {sequence}");
            }
        }
    }
}
