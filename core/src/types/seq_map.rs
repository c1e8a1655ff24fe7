//! A map keyed by increasing numbers.

use std::collections::VecDeque;

/// A map whose keys are inserted in increasing order and mostly removed in order, such as unacknowledged deliveries.
///
/// Removal in order takes constant time, any other logarithmic. Memory follows the number of items held, even if
/// the oldest one never leaves.
#[derive(Debug)]
pub struct SeqMap<T> {
    /// Sorted by number. The first is never a gap.
    lines: VecDeque<(u64, Option<T>)>,
    len: usize,
}

impl<T> Default for SeqMap<T> {
    fn default() -> Self {
        Self { lines: VecDeque::new(), len: 0 }
    }
}

impl<T> SeqMap<T> {
    const SLACK: usize = 2048;

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Inserts an item. `number` must be higher than all before it.
    #[inline]
    pub fn push(&mut self, number: u64, item: T) {
        self.lines.push_back((number, Some(item)));
        self.len += 1;
    }

    pub fn contains(&self, number: u64) -> bool {
        self.get(number).is_some()
    }

    #[inline]
    pub fn get(&self, number: u64) -> Option<&T> {
        self.lines[self.index_of(number)?].1.as_ref()
    }

    pub fn first(&self) -> Option<(u64, &T)> {
        self.lines.front().and_then(|(number, item)| Some((*number, item.as_ref()?)))
    }

    #[inline]
    pub fn remove(&mut self, number: u64) -> Option<T> {
        let index = self.index_of(number)?;
        let item = self.lines[index].1.take()?;
        self.len -= 1;
        while let Some((_, None)) = self.lines.front() {
            self.lines.pop_front();
        }
        if self.lines.capacity() > 4 * self.len + Self::SLACK {
            self.lines.retain(|(_, item)| item.is_some());
            self.lines.shrink_to(2 * self.len);
        }
        Some(item)
    }

    /// Removes the oldest item, unless its number is above `last`.
    #[inline]
    pub fn pop_through(&mut self, last: u64) -> Option<(u64, T)> {
        let number = self.lines.front().map(|line| line.0).filter(|&number| number <= last)?;
        Some((number, self.remove(number)?))
    }

    pub fn iter(&self) -> impl Iterator<Item = (u64, &T)> {
        self.lines.iter().filter_map(|(number, item)| Some((*number, item.as_ref()?)))
    }

    #[inline]
    fn index_of(&self, number: u64) -> Option<usize> {
        let guess = usize::try_from(number.checked_sub(self.lines.front()?.0)?).ok()?;
        match self.lines.get(guess) {
            Some(line) if line.0 == number => Some(guess),
            _ => self.lines.binary_search_by_key(&number, |line| line.0).ok(),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn behaves_like_a_sorted_map() {
        for seed in 0..20 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (mut ledger, mut model, mut next) = (SeqMap::default(), BTreeMap::new(), 0);
            for _ in 0..5000 {
                if rng.bool() {
                    next += rng.u64(1..3);
                    ledger.push(next, next);
                    model.insert(next, next);
                } else {
                    let number = next.saturating_sub(rng.u64(0..50));
                    assert_eq!(ledger.remove(number), model.remove(&number), "seed {seed}");
                }
                assert_eq!(ledger.first().map(|(number, _)| number), model.keys().next().copied(), "seed {seed}");
                assert_eq!(ledger.len(), model.len());
            }
        }
    }

    #[test]
    fn one_old_item_does_not_make_it_grow() {
        let mut ledger = SeqMap::default();
        ledger.push(0, ());
        for number in 1..100_000 {
            ledger.push(number, ());
            ledger.remove(number);
        }
        assert!(ledger.lines.capacity() < 5000 && ledger.contains(0));
    }
}
