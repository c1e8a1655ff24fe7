//! Retrying a refused message without duplicating it in the queues that accepted it.

use crate::types::hash::HashMap;
use smallvec::SmallVec;

use super::outbox::Outbox;
use crate::broker::topology::Hop;
use crate::types::delivery::Event;
use crate::types::error::Result;
use crate::types::ids::QueueId;
use crate::types::message::{Dialects, Draft};

/// Tokens from this value on each identify one copy of a message, in one queue.
const FIRST_COPY_TOKEN: u64 = 1 << 63;

/// Tracks which queues have accepted a message that has several targets, until all have.
#[derive(Default)]
pub(crate) struct PartialPublishes {
    copies_staged: u64,
    /// Maps a copy's token to the message's token and the queue.
    copies: HashMap<u64, (u64, QueueId)>,
    messages: HashMap<u64, PartialPublish>,
}

#[derive(Default)]
struct PartialPublish {
    accepted_by: SmallVec<[QueueId; 2]>,
    unconfirmed: usize,
    is_refused: bool,
}

impl PartialPublishes {
    pub(crate) fn is_partly_accepted(&self, token: u64) -> bool {
        self.messages.get(&token).is_some_and(|progress| !progress.accepted_by.is_empty())
    }

    pub(crate) fn has_accepted(&self, token: u64, hop: &Hop) -> bool {
        self.messages.get(&token).is_some_and(|progress| progress.accepted_by.contains(&hop.addr.key.id))
    }

    /// Stages the message for the `hops` that have not yet accepted it.
    pub(crate) fn stage(
        &mut self,
        outbox: &mut Outbox,
        draft: &Draft<'_>,
        hops: &[Hop],
        token: u64,
        dialects: &Dialects,
    ) -> Result<()> {
        if hops.len() <= 1 && !self.messages.contains_key(&token) {
            return outbox.stage(draft, hops, Some(token), dialects);
        }
        let hops: Vec<_> = hops.iter().filter(|hop| !self.has_accepted(token, hop)).cloned().collect();
        if hops.is_empty() {
            self.forget(token);
            return outbox.stage(draft, &[], Some(token), dialects);
        }
        let first = FIRST_COPY_TOKEN + self.copies_staged;
        outbox.stage_with_token_each(draft, &hops, first, dialects)?;
        self.copies_staged += hops.len() as u64;
        self.copies.extend((first..).zip(hops.iter().map(|hop| (token, hop.addr.key.id))));
        let progress = self.messages.entry(token).or_default();
        progress.unconfirmed += hops.len();
        progress.is_refused = false;
        Ok(())
    }

    pub(crate) fn forget(&mut self, token: u64) {
        self.messages.remove(&token);
    }

    /// Replaces the per-queue confirms in `events[start..]` by one confirm for each message.
    pub(crate) fn merge_confirms(&mut self, events: &mut Vec<Event>, start: usize) {
        if self.copies.is_empty() {
            return;
        }
        for event in events.split_off(start) {
            match event {
                Event::Confirmed(copies) if copies.start >= FIRST_COPY_TOKEN => {
                    events.extend(copies.filter_map(|copy| self.handle_confirm(copy, true)));
                }
                Event::Refused(copy) if copy >= FIRST_COPY_TOKEN => events.extend(self.handle_confirm(copy, false)),
                other => events.push(other),
            }
        }
    }

    fn handle_confirm(&mut self, copy: u64, is_accepted: bool) -> Option<Event> {
        let (token, queue) = self.copies.remove(&copy)?;
        let progress = self.messages.get_mut(&token)?;
        progress.accepted_by.extend(is_accepted.then_some(queue));
        progress.is_refused |= !is_accepted;
        progress.unconfirmed = progress.unconfirmed.saturating_sub(1);
        match progress {
            PartialPublish { unconfirmed: 1.., .. } => None,
            PartialPublish { is_refused: true, .. } => Some(Event::Refused(token)),
            _ => {
                self.forget(token);
                Some(Event::Confirmed(token..token + 1))
            }
        }
    }
}
