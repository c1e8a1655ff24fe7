//! Taking in the messages that a topic holds back: delayed messages and half messages.

use std::num::NonZeroU64;

use serde::{Deserialize, Serialize};

use super::{DELAYED, HALF};
use crate::shard::context::Context;
use crate::shard::log::entry::{Entry, MAIN, Position};
use crate::shard::queue::Queue;
use crate::shard::queue::publish::{Extras, Publish};
use crate::shard::time::clock::DATE;
use crate::types::ids::{LaneId, Seq};
use crate::types::time::{LONGEST, Millis, Timestamp};

/// Why a message is not to enter its topic yet.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Hold {
    /// A date.
    Until(Timestamp),
    For(Millis),
    /// Its transaction is still to be committed.
    Half {
        producer: u32,
        check_after: Millis,
    },
}

/// Where a message that was sent to a topic went.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum Placed {
    At(LaneId, Seq),
    Duplicate,
    /// A duplicate of the delayed message that arrived at this time, and has this key.
    DelayedAt(Timestamp, u32),
}

impl Queue {
    /// Appends a message to the delayed or the half lane. Returns `None` if it is due already.
    pub(crate) fn hold(
        &mut self,
        publish: &Publish,
        extras: &Extras,
        base: Position,
        cx: &mut Context,
    ) -> Option<Placed> {
        let entry = Entry {
            position: base.plus(publish.offset as usize),
            arrival: cx.now,
            deadline: None,
            record_len: publish.record_len,
            body_len: publish.body_len,
            key: 0,
            transient: false,
        };
        let due = match extras.hold? {
            Hold::Until(date) => {
                let latest = cx.clock.date_of(cx.now).saturating_add(LONGEST);
                Some(date.min(latest) | DATE).filter(|&due| due > cx.clock.date_deadline())?
            }
            Hold::For(0) => return None,
            Hold::For(delay) => cx.now.saturating_add(delay),
            Hold::Half { producer, check_after } => {
                self.open_topic(cx);
                let entry = Entry { key: producer, ..entry };
                let seq = self.append(HALF, entry, base, cx);
                self.hide(MAIN, entry.message_ref(HALF, seq), cx.now.saturating_add(check_after), cx);
                return Some(Placed::At(HALF, seq));
            }
        };
        self.open_topic(cx);
        // A recall finds the repeats of a message by this key.
        let key = extras.id.map_or(0, |id| (id as u32).max(1));
        if let Some(id) = extras.dedup_id() {
            if let Some(at) = self.accepted_at(id, cx) {
                self.counters.duplicates += 1;
                return Some(Placed::DelayedAt(at, key));
            }
            self.remember(id, false, cx);
        }
        Some(Placed::At(
            DELAYED,
            self.append(DELAYED, Entry { deadline: NonZeroU64::new(due), key, ..entry }, base, cx),
        ))
    }
}
