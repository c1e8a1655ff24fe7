use std::ops::Range;

use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};

use super::Seq;

/// A compressed set of sequence numbers. Most are empty most of the time, and then cost one comparison.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "RoaringTreemap", into = "RoaringTreemap")]
pub(crate) struct Seqs {
    set: RoaringTreemap,
    len: u64,
}

impl Seqs {
    #[inline]
    pub(crate) fn len(&self) -> u64 {
        self.len
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline]
    pub(crate) fn contains(&self, seq: Seq) -> bool {
        !self.is_empty() && self.set.contains(seq)
    }

    #[inline]
    pub(crate) fn min(&self) -> Option<Seq> {
        if self.is_empty() { None } else { self.set.min() }
    }

    pub(crate) fn count_in(&self, range: Range<Seq>) -> u64 {
        if self.is_empty() || range.is_empty() { 0 } else { self.set.range_cardinality(range) }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = Seq> {
        self.set.iter()
    }

    pub(crate) fn insert(&mut self, seq: Seq) {
        self.len += u64::from(self.set.insert(seq));
    }

    pub(crate) fn insert_range(&mut self, range: Range<Seq>) {
        match range.end.saturating_sub(range.start) {
            0 => {}
            1 => self.insert(range.start),
            _ => self.len += self.set.insert_range(range),
        }
    }

    #[inline]
    pub(crate) fn remove(&mut self, seq: Seq) -> bool {
        let removed = !self.is_empty() && self.set.remove(seq);
        self.len -= u64::from(removed);
        removed
    }

    #[inline]
    pub(crate) fn remove_range(&mut self, range: Range<Seq>) {
        if !self.is_empty() && !range.is_empty() {
            self.len -= self.set.remove_range(range);
        }
    }

    pub(crate) fn add_all(&mut self, other: &Self) {
        self.set |= &other.set;
        self.len = self.set.len();
    }

    pub(crate) fn remove_all(&mut self, other: &Self) {
        self.set -= &other.set;
        self.len = self.set.len();
    }

    pub(crate) fn compress(&mut self) {
        self.set.optimize();
    }

    /// The lowest number from `from` on that is not in the set. A long run is crossed in logarithmic time.
    #[inline]
    pub(crate) fn next_absent(&self, mut from: Seq) -> Seq {
        while self.contains(from) {
            let mut step = 1;
            while self.set.contains_range(from..from + 2 * step) {
                step *= 2;
            }
            from += step;
        }
        from
    }
}

impl From<RoaringTreemap> for Seqs {
    fn from(set: RoaringTreemap) -> Self {
        Self { len: set.len(), set }
    }
}

impl From<Seqs> for RoaringTreemap {
    fn from(seqs: Seqs) -> Self {
        seqs.set
    }
}

/// A small count for each sequence number, as one set per binary digit, so that millions of equal counts cost little.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Counts {
    digits: Vec<Seqs>,
}

impl Counts {
    #[inline]
    pub(crate) fn get(&self, seq: Seq) -> u32 {
        self.digits.iter().rev().fold(0, |count, digit| count << 1 | u32::from(digit.contains(seq)))
    }

    pub(crate) fn increment(&mut self, seq: Seq) {
        for place in 0..u32::BITS as usize {
            if place == self.digits.len() {
                self.digits.push(Seqs::default());
            }
            if !self.digits[place].remove(seq) {
                return self.digits[place].insert(seq);
            }
        }
    }

    #[inline]
    pub(crate) fn clear_range(&mut self, range: Range<Seq>) {
        self.digits.iter_mut().for_each(|digit| digit.remove_range(range.clone()));
    }

    pub(crate) fn clear_all(&mut self, seqs: &Seqs) {
        self.digits.iter_mut().for_each(|digit| digit.remove_all(seqs));
    }
}
