use std::collections::VecDeque;
use std::mem;

use foldhash::HashMap;

use crate::types::time::Timestamp;

/// The hashes of the message ids that a queue took lately.
#[derive(Default)]
pub(crate) struct Dedup {
    /// Split in two so that an entry is not padded to the alignment of `u128`.
    taken_at: HashMap<[u64; 2], Timestamp>,
    oldest_first: VecDeque<(Timestamp, [u64; 2])>,
    /// Those that the next checkpoint stores.
    unsaved: Vec<(Timestamp, u128)>,
}

fn halves(id: u128) -> [u64; 2] {
    [(id >> 64) as u64, id as u64]
}

impl Dedup {
    pub(crate) fn taken_at(&self, id: u128) -> Option<Timestamp> {
        self.taken_at.get(&halves(id)).copied()
    }

    pub(crate) fn remember(&mut self, id: u128, at: Timestamp) {
        self.remember_until_restart(id, at);
        self.unsaved.push((at, id));
    }

    pub(crate) fn remember_until_restart(&mut self, id: u128, at: Timestamp) {
        self.taken_at.insert(halves(id), at);
        self.oldest_first.push_back((at, halves(id)));
    }

    pub(crate) fn oldest(&self) -> Option<Timestamp> {
        self.oldest_first.front().map(|&(at, _)| at)
    }

    pub(crate) fn forget_oldest(&mut self) {
        if let Some((at, id)) = self.oldest_first.pop_front()
            && self.taken_at.get(&id) == Some(&at)
        {
            self.taken_at.remove(&id);
        }
    }

    pub(crate) fn forget_before(&mut self, time: Timestamp) {
        while self.oldest().is_some_and(|at| at < time) {
            self.forget_oldest();
        }
    }

    pub(crate) fn take_unsaved(&mut self) -> Vec<(Timestamp, u128)> {
        mem::take(&mut self.unsaved)
    }

    pub(crate) fn restore(ids: Vec<(Timestamp, u128)>) -> Self {
        let mut dedup = Self::default();
        ids.into_iter().for_each(|(at, id)| dedup.remember_until_restart(id, at));
        dedup
    }
}
