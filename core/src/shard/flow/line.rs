//! One tenant's waiting entries in one lane.
//!
//! Only the next few are listed. For the rest it has the range in which they lie, and the labels say where. So memory
//! grows with the number of tenants, and not with the backlog.

use std::collections::VecDeque;
use std::ops::Range;

use crate::types::flow::HeldBy;
use crate::types::ids::{LaneId, Seq};

/// An empty list keeps room for this many entries, since its tenant may soon have more.
const KEPT_CAPACITY: usize = 32;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Place {
    /// It has no entries.
    Idle,
    InTurn,
    Held(HeldBy),
}

pub(super) struct Line {
    pub lane_id: LaneId,
    pub place: Place,
    /// In order. It may name entries that are not ready: those that become ready again are put back.
    pub listed: VecDeque<Seq>,
    /// Where the entries after those lie, among the entries of other tenants.
    pub unlisted: Range<Seq>,
}

impl Line {
    pub(super) fn new(lane_id: LaneId) -> Self {
        Self { lane_id, place: Place::Idle, listed: VecDeque::new(), unlisted: 0..0 }
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.listed.is_empty() && self.unlisted.is_empty()
    }

    pub(super) fn clear(&mut self) {
        self.place = Place::Idle;
        self.unlisted = 0..0;
        self.listed.clear();
        self.listed.shrink_to(KEPT_CAPACITY);
    }

    /// It has no entry from here on.
    pub(super) fn end(&self) -> Seq {
        if self.unlisted.is_empty() { self.listed.back().map_or(0, |last| last + 1) } else { self.unlisted.end }
    }

    /// Adds consecutive entries after all others, and lists as many as fit.
    #[inline]
    pub(super) fn push(&mut self, mut seqs: Range<Seq>, most_listed: usize) {
        if self.unlisted.is_empty() {
            self.listed.extend(seqs.by_ref().take(most_listed.saturating_sub(self.listed.len())));
        }
        self.push_unlisted(seqs);
    }

    /// Adds a range after all other entries, in which it has some more.
    #[inline]
    pub(super) fn push_unlisted(&mut self, seqs: Range<Seq>) {
        if !seqs.is_empty() {
            self.unlisted = if self.unlisted.is_empty() { seqs.start } else { self.unlisted.start }..seqs.end;
        }
    }

    /// Gives an entry its old place.
    pub(super) fn put_back(&mut self, seq: Seq, most_listed: usize) {
        if !self.unlisted.is_empty() && seq >= self.unlisted.start {
            self.unlisted.end = self.unlisted.end.max(seq + 1);
        } else if let Err(index) = self.listed.binary_search(&seq) {
            self.listed.insert(index, seq);
            if self.listed.len() > 2 * most_listed {
                self.unlisted = self.listed[most_listed]..self.end();
                self.listed.truncate(most_listed);
            }
        }
    }

    /// Takes the result of a search. One that no longer fits is ignored.
    pub(super) fn add_found(&mut self, searched: Range<Seq>, found: &[Seq]) {
        if !self.unlisted.is_empty() && searched.start == self.unlisted.start {
            self.unlisted.start = searched.end;
            self.listed.extend(found);
            self.listed.shrink_to(2 * self.listed.len());
        }
    }
}
