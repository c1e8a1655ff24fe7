//! Acknowledgements must go out in the order of what they answer, but the core confirms in any order.

use std::collections::VecDeque;
use std::ops::Range;

use crate::codec::frame::Ack;
use crate::fault::Reason;

/// More than a client can cause that waits for its packet identifiers to come free.
const LIMIT: usize = 1 << 18;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reply {
    Ack(Ack, u16),
    /// The deliveries that wait for a sync.
    Unsynced,
    /// Only holds up those after it.
    Nothing,
}

struct Slot {
    reply: Reply,
    reason: Reason,
    is_ready: bool,
}

/// A reply's token is its place in the line.
#[derive(Default)]
pub(super) struct Replies {
    slots: VecDeque<Slot>,
    first_token: u64,
}

impl Replies {
    #[inline]
    pub(super) fn is_full(&self) -> bool {
        self.slots.len() >= LIMIT
    }

    #[inline]
    pub(super) fn next_token(&self) -> u64 {
        self.first_token + self.slots.len() as u64
    }

    /// Returns the token that it waits for.
    #[inline]
    pub(super) fn push_waiting(&mut self, reply: Reply, reason: Reason) -> u64 {
        self.slots.push_back(Slot { reply, reason, is_ready: false });
        self.next_token() - 1
    }

    pub(super) fn push_ready(&mut self, reply: Reply, reason: Reason) {
        self.slots.push_back(Slot { reply, reason, is_ready: true });
    }

    #[inline]
    fn slot(&mut self, token: u64) -> Option<&mut Slot> {
        self.slots.get_mut(token.checked_sub(self.first_token)? as usize)
    }

    pub(super) fn confirm(&mut self, tokens: Range<u64>) {
        for token in tokens {
            if let Some(slot) = self.slot(token) {
                slot.is_ready = true;
            }
        }
    }

    pub(super) fn refuse(&mut self, token: u64, reason: Reason) -> Option<Reply> {
        let slot = self.slot(token)?;
        (slot.reason, slot.is_ready) = (reason, true);
        Some(slot.reply)
    }

    #[inline]
    pub(super) fn pop_ready(&mut self) -> Option<(Reply, Reason)> {
        let slot = self.slots.pop_front_if(|slot| slot.is_ready)?;
        self.first_token += 1;
        Some((slot.reply, slot.reason))
    }

    pub(super) fn rest(&mut self) {
        if self.slots.is_empty() {
            self.slots = VecDeque::new();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn replies_keep_their_order_whatever_the_order_of_confirms() {
        for seed in 0..20 {
            let mut replies = Replies::default();
            let reply = |id| Reply::Ack(Ack::Accepted, id);
            let mut tokens: Vec<_> = (1..50).map(|id| replies.push_waiting(reply(id), Reason::Success)).collect();
            fastrand::Rng::with_seed(seed).shuffle(&mut tokens);
            let mut written = Vec::new();
            while let Some(token) = tokens.pop() {
                replies.confirm(token..token + 1);
                written.extend(std::iter::from_fn(|| replies.pop_ready()).map(|ready| ready.0));
                assert_eq!(written.len() as u64, tokens.iter().copied().min().unwrap_or(49), "seed {seed}");
            }
            assert_eq!(written, (1..50).map(reply).collect::<Vec<_>>());
        }
    }
}
