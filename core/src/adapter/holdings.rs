//! What a busy connection holds of the memory budget. An idle one has none of this.

use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};

use super::io::Input;
use super::protocol::Protocol;
use super::stall::StallWatch;
use crate::types::budget::{Charge, MemoryUse};
use crate::types::intake::{COUNTED_INPUT, Intake};

pub(super) struct Holdings {
    intake: Intake,
    /// How many messages the client had published when the intake was last told.
    published: u64,
    output: Charge,
    reading: StallWatch,
    writing: StallWatch,
}

fn unfinished(protocol: &impl Protocol, input: &Input) -> usize {
    input.bytes().len() + protocol.unfinished_bytes()
}

impl Holdings {
    /// Whether the connection has anything to count or to watch.
    #[inline]
    pub(super) fn are_needed(protocol: &mut impl Protocol, input: &Input) -> bool {
        unfinished(protocol, input) >= COUNTED_INPUT || !protocol.output().is_empty() || protocol.is_backlogged()
    }

    pub(super) fn new(protocol: &mut impl Protocol, input: &Input) -> Box<Self> {
        let writing = StallWatch::new(protocol.output().written());
        let budget = protocol.client().broker().memory_budget();
        let (intake, output) = (Intake::new(budget), budget.charge(MemoryUse::Outgoing, 0));
        Box::new(Self { intake, published: 0, output, reading: StallWatch::new(input.received()), writing })
    }

    pub(super) fn has_input(&self) -> bool {
        self.intake.held() > 0
    }

    /// Ready if the socket may be read.
    pub(super) fn poll_room(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.intake.poll_room(cx)
    }

    /// Brings the charges up to date, and evicts the client if it must go. Returns whether they are still needed.
    pub(super) fn update(&mut self, protocol: &mut impl Protocol, input: &Input, cx: &mut Context<'_>) -> bool {
        self.output.set(protocol.output().own_memory());
        // A message keeps its turn until the disk has caught up. Otherwise each of many publishers would add one more.
        if !protocol.client().is_ahead_of_disk() {
            let published = protocol.client().session().meters.published.load(Relaxed);
            if std::mem::replace(&mut self.published, published) != published {
                self.intake.end_turn();
            }
            self.intake.hold_from(COUNTED_INPUT, unfinished(protocol, input));
        }
        if self.writing.poll_due(cx).is_pending() {
            return true;
        }
        self.evict_if_stalled(protocol, input);
        self.intake.held() > 0 || Self::are_needed(protocol, input)
    }

    fn evict_if_stalled(&mut self, protocol: &mut impl Protocol, input: &Input) {
        let unsent = protocol.output().len() + protocol.waiting_bytes();
        let written = protocol.output().written();
        let client = protocol.client();
        let unfinished = if self.intake.is_waiting() || client.is_throttled() { 0 } else { self.intake.held() };
        let budget = client.broker().memory_budget();
        let reading = self.reading.must_close(budget, unfinished, input.received());
        let writing = self.writing.must_close(budget, unsent, written);
        if reading || writing {
            client.evict_as_stalled();
        }
    }
}
