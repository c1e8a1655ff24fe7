//! Pacing the large messages that have partly arrived.
//!
//! All connections read freely while such messages hold less than a share of the budget. Beyond that they take turns,
//! the oldest first, and a turn lasts until its message is whole. So some message can always finish. Only bytes that
//! have arrived count, never a size that was announced.
//!
//! A connection that holds little beside the room that is left needs no turn, so slow senders of large messages do not
//! hold up smaller ones.

use std::collections::BTreeMap;
use std::task::{Context, Poll, Waker};

use super::budget::{Charge, LARGE_MESSAGE, MemoryBudget, MemoryUse};

/// More than this at once makes no network faster.
const MAX_SHARE: usize = 64 << 20;

/// From this size on, a byte stream's unhandled input counts. Thousands of connections may each hold a little.
pub(crate) const COUNTED_INPUT: usize = 8 << 10;

/// A connection that holds more never passes those that wait for a turn.
const MAX_PASSING: usize = 1 << 20;

/// When no turn has ended for this many ticks, the senders are slow, and more turns are given.
const STARVED_TICKS: u32 = 4;

/// One connection's unfinished messages.
pub struct Intake {
    charge: Charge,
    /// Its place in the line, while it waits for a turn or has one.
    ticket: Option<u64>,
    is_waiting: bool,
}

/// The line of all connections that wait to read on.
pub(super) struct Turns {
    max_message_size: usize,
    last_ticket: u64,
    waiting: BTreeMap<u64, Vec<Waker>>,
    /// Tickets with their tasks. A transport and the protocol above it share a turn, since each needs the other.
    granted: Vec<(u64, usize)>,
    starved_ticks: u32,
}

fn share(budget: &MemoryBudget) -> usize {
    MAX_SHARE.min(budget.limit() / 8)
}

fn needs_no_turn(budget: &MemoryBudget) -> bool {
    budget.used_for(MemoryUse::Incoming) <= share(budget) && !budget.is_tight()
}

/// How much a connection may hold and still read on without a turn. It falls to nothing while there is still room for
/// the largest message.
fn allowance(budget: &MemoryBudget) -> usize {
    MAX_PASSING.min((budget.limit() / 8 * 5).saturating_sub(budget.used_for(MemoryUse::Incoming)) / 8)
}

/// Whether unfinished messages have left no room for more, so that input must be taken in small steps.
#[inline]
pub(crate) fn is_crowded(budget: &MemoryBudget) -> bool {
    allowance(budget) < LARGE_MESSAGE
}

/// The use above which no turn begins. Unfinished messages are left out, since only a turn can free them.
fn ceiling(budget: &MemoryBudget) -> usize {
    budget.publish_limit() + budget.used_for(MemoryUse::Incoming)
}

impl Intake {
    pub fn new(budget: &MemoryBudget) -> Self {
        Self { charge: budget.charge(MemoryUse::Incoming, 0), ticket: None, is_waiting: false }
    }

    pub fn held(&self) -> usize {
        self.charge.bytes()
    }

    /// Whether [`Self::poll_room`] holds the connection back.
    pub fn is_waiting(&self) -> bool {
        self.is_waiting
    }

    /// Says how many bytes of unfinished messages the connection holds now.
    #[inline]
    pub fn hold(&mut self, bytes: usize) {
        self.hold_from(LARGE_MESSAGE, bytes);
    }

    /// Like [`Self::hold`], but counts from `least` bytes on.
    #[inline]
    pub(crate) fn hold_from(&mut self, least: usize, bytes: usize) {
        let is_large = bytes >= least;
        self.charge.set(if is_large { bytes } else { 0 });
        if !is_large {
            self.end_turn();
        }
    }

    /// Call it when a message is whole, if the connection may still hold others.
    #[inline]
    pub fn end_turn(&mut self) {
        self.is_waiting = false;
        if let Some(ticket) = self.ticket.take() {
            let budget = self.charge.budget();
            budget.turns().lock().leave(ticket, budget);
        }
    }

    /// Ready if the connection may read more.
    #[inline]
    pub fn poll_room(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if self.held() == 0 || (self.ticket.is_none() && self.may_pass()) {
            return Poll::Ready(());
        }
        self.poll_turn(cx.waker())
    }

    fn may_pass(&self) -> bool {
        let budget = self.charge.budget();
        // What is not large may be no message at all, so a tight budget does not stop it.
        needs_no_turn(budget)
            || (self.held() <= allowance(budget) && (self.held() < LARGE_MESSAGE || !budget.is_tight()))
    }

    fn poll_turn(&mut self, waker: &Waker) -> Poll<()> {
        let budget = self.charge.budget();
        let mut turns = budget.turns().lock();
        let ticket = *self.ticket.get_or_insert_with(|| {
            turns.last_ticket += 1;
            turns.last_ticket
        });
        let has_turn = |turns: &Turns| turns.granted.iter().any(|&(it, task)| it == ticket || task == task_of(waker));
        if !has_turn(&turns) {
            let wakers = turns.waiting.entry(ticket).or_default();
            if !wakers.iter().any(|known| known.will_wake(waker)) {
                wakers.push(waker.clone());
            }
            turns.grant_usual(budget);
        }
        self.is_waiting = !has_turn(&turns) && !self.may_pass();
        drop(turns);
        if !self.is_waiting {
            return Poll::Ready(());
        }
        let ceiling = ceiling(budget);
        if budget.used() > ceiling {
            budget.wake_at(ceiling, waker);
        }
        Poll::Pending
    }
}

impl Drop for Intake {
    fn drop(&mut self) {
        self.hold(0);
    }
}

fn task_of(waker: &Waker) -> usize {
    waker.data().addr()
}

impl Turns {
    pub(super) fn new(max_message_size: usize) -> Self {
        Self { max_message_size, last_ticket: 0, waiting: BTreeMap::new(), granted: Vec::new(), starved_ticks: 0 }
    }

    fn leave(&mut self, ticket: u64, budget: &MemoryBudget) {
        match self.waiting.remove(&ticket) {
            // The connection's other tasks must take a new place.
            Some(wakers) => {
                for waker in wakers {
                    waker.wake();
                }
            }
            None => {
                self.granted.retain(|&(it, _)| it != ticket);
                self.starved_ticks = 0;
            }
        }
        self.grant_usual(budget);
    }

    fn grant_usual(&mut self, budget: &MemoryBudget) {
        self.grant_up_to((share(budget) / self.max_message_size.max(LARGE_MESSAGE)).max(1), budget);
    }

    fn grant_up_to(&mut self, turns: usize, budget: &MemoryBudget) {
        while self.granted.len() < turns
            && self.has_room_for_turn(budget)
            && let Some((ticket, wakers)) = self.waiting.pop_first()
        {
            self.granted.push((ticket, wakers.first().map_or(0, task_of)));
            for waker in wakers {
                waker.wake();
            }
        }
    }

    fn has_room_for_turn(&self, budget: &MemoryBudget) -> bool {
        match self.granted.len() {
            0 => budget.used() <= ceiling(budget),
            turns => budget.used() + (turns + 1) * self.max_message_size <= budget.publish_limit(),
        }
    }

    /// Returns whether connections starve for lack of memory.
    pub(super) fn tick(&mut self, budget: &MemoryBudget) -> bool {
        self.grant_usual(budget);
        if self.waiting.is_empty() || needs_no_turn(budget) {
            for waker in self.waiting.values().flatten() {
                waker.wake_by_ref();
            }
            self.starved_ticks = 0;
            return false;
        }
        self.starved_ticks = self.starved_ticks.saturating_add(1);
        if self.starved_ticks >= STARVED_TICKS && self.has_room_for_turn(budget) {
            self.grant_up_to(2 * self.granted.len(), budget);
            self.starved_ticks = 0;
        }
        self.starved_ticks >= STARVED_TICKS
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::task::Wake;

    use super::*;

    const MIB: usize = 1 << 20;

    struct Task;

    impl Wake for Task {
        fn wake(self: Arc<Self>) {}
    }

    struct Sender(Intake, Waker);

    impl Sender {
        fn holding(budget: &MemoryBudget, bytes: usize) -> Self {
            let mut intake = Intake::new(budget);
            intake.hold(bytes);
            Self(intake, Arc::new(Task).into())
        }

        fn may_read(&mut self) -> bool {
            self.0.poll_room(&mut Context::from_waker(&self.1)).is_ready()
        }
    }

    #[test]
    fn beyond_the_share_the_oldest_finishes_first() {
        let budget = MemoryBudget::for_messages_up_to(64 * MIB, 8 * MIB);
        let mut senders = [(); 3].map(|()| Sender::holding(&budget, 5 * MIB));
        assert_eq!(senders.each_mut().map(Sender::may_read), [true, false, false]);
        assert!(Sender::holding(&budget, 1000).may_read(), "a small message never waits");
        senders[0].0.hold(0);
        assert_eq!(senders.each_mut().map(Sender::may_read), [true, true, false]);
        drop(senders);
        assert_eq!(budget.used(), 0);
    }

    #[test]
    fn slow_sender_holds_up_others_only_while_there_is_no_room() {
        let budget = MemoryBudget::for_messages_up_to(64 * MIB, 8 * MIB);
        let mut senders = [(); 2].map(|()| Sender::holding(&budget, 5 * MIB));
        let others = budget.charge(MemoryUse::Messages, 30 * MIB);
        assert_eq!(senders.each_mut().map(Sender::may_read), [true, false]);
        let tick = || budget.turns().lock().tick(&budget);
        assert_eq!([(); 4].map(|()| tick()), [false, false, false, true]);
        drop(others);
        assert!(!tick());
        assert!(senders[1].may_read());
    }

    #[test]
    fn smaller_messages_pass_slow_senders_while_there_is_room() {
        let budget = MemoryBudget::for_messages_up_to(64 * MIB, 8 * MIB);
        let mut slow = [(); 3].map(|()| Sender::holding(&budget, 5 * MIB));
        assert_eq!(slow.each_mut().map(Sender::may_read), [true, false, false]);
        assert!(Sender::holding(&budget, MIB / 2).may_read() && !is_crowded(&budget));
        let _more = Sender::holding(&budget, 25 * MIB);
        assert!(!Sender::holding(&budget, MIB / 2).may_read() && is_crowded(&budget));
    }

    #[test]
    fn no_turn_begins_while_other_uses_make_the_budget_tight() {
        let budget = MemoryBudget::for_messages_up_to(64 * MIB, 8 * MIB);
        let mut others = budget.charge(MemoryUse::Messages, 50 * MIB);
        let mut sender = Sender::holding(&budget, 5 * MIB);
        assert!(!sender.may_read());
        others.set(47 * MIB);
        assert!(budget.is_tight() && sender.may_read());
    }
}
