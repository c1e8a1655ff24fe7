//! The deliveries of one subscription that wait for an acknowledgement.

use std::collections::VecDeque;

use crossdock_core::Lease;

/// Its memory follows what is open, however long the oldest stays so.
pub(crate) struct Unacked<T = Lease> {
    /// By rising number, with gaps where one was taken out of turn. The first is never a gap.
    entries: VecDeque<(u64, Option<T>)>,
    gaps: usize,
}

impl<T> Default for Unacked<T> {
    fn default() -> Self {
        Self { entries: VecDeque::new(), gaps: 0 }
    }
}

impl<T> Unacked<T> {
    pub(crate) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    #[inline]
    pub(crate) fn push(&mut self, number: u64, lease: T) {
        self.entries.push_back((number, Some(lease)));
    }

    pub(crate) fn contains(&self, number: u64) -> bool {
        self.position(number).is_some()
    }

    #[inline]
    fn position(&self, number: u64) -> Option<usize> {
        if self.entries.front()?.0 == number {
            return Some(0);
        }
        self.entries
            .binary_search_by_key(&number, |entry| entry.0)
            .ok()
            .filter(|&index| self.entries[index].1.is_some())
    }

    /// Hands `settle` that delivery, and if `cumulative` all before it. Returns false if it is not open.
    #[inline]
    pub(crate) fn take(&mut self, number: u64, cumulative: bool, mut settle: impl FnMut(T)) -> bool {
        let Some(last) = self.position(number) else { return false };
        for lease in self.entries.range_mut(if cumulative { 0 } else { last }..=last).filter_map(|entry| entry.1.take())
        {
            self.gaps += 1;
            settle(lease);
        }
        while self.entries.pop_front_if(|entry| entry.1.is_none()).is_some() {
            self.gaps -= 1;
        }
        if self.gaps > self.entries.len() / 2 {
            self.entries.retain(|entry| entry.1.is_some());
            self.gaps = 0;
        }
        if self.entries.capacity() > 1024 + 4 * self.entries.len() {
            self.entries.shrink_to(2 * self.entries.len());
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn it_agrees_with_a_set_and_stays_small() {
        let mut random = fastrand::Rng::with_seed(4);
        let (mut unacked, mut model) = (Unacked::default(), BTreeSet::new());
        for newest in 1..20_000u64 {
            unacked.push(newest, newest);
            model.insert(newest);
            for _ in 0..3 {
                let (number, cumulative) = (newest.saturating_sub(random.u64(..8)), random.u16(..2000) == 0);
                let from = if cumulative { 0 } else { number };
                let expected: Vec<_> =
                    model.range(from..=number).copied().filter(|_| model.contains(&number)).collect();
                let mut taken = Vec::new();
                assert_eq!(unacked.take(number, cumulative, |lease| taken.push(lease)), !expected.is_empty());
                assert_eq!(taken, expected);
                model.retain(|number| !taken.contains(number));
                assert!(unacked.entries.len() <= 2 * model.len() && !unacked.contains(number));
            }
        }
    }
}
