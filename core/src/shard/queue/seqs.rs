//! Compact sets of sequence numbers, and counts by sequence number.

use std::mem;
use std::ops::Range;

use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};

use crate::types::ids::Seq;

/// A compressed set of sequence numbers. Most are empty most of the time, and then cost one word and one comparison.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "RoaringTreemap", into = "RoaringTreemap")]
pub(crate) struct Seqs(Option<Box<Filled>>);

/// Never empty.
#[derive(Clone, Debug, Default, PartialEq)]
struct Filled {
    set: RoaringTreemap,
    len: u64,
}

impl Seqs {
    #[inline]
    pub(crate) fn len(&self) -> u64 {
        self.0.as_ref().map_or(0, |filled| filled.len)
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    #[inline]
    fn set(&self) -> Option<&RoaringTreemap> {
        self.0.as_ref().map(|filled| &filled.set)
    }

    #[inline]
    pub(crate) fn contains(&self, seq: Seq) -> bool {
        self.set().is_some_and(|set| set.contains(seq))
    }

    #[inline]
    pub(crate) fn min(&self) -> Option<Seq> {
        self.set()?.min()
    }

    pub(crate) fn max(&self) -> Option<Seq> {
        self.set()?.max()
    }

    pub(crate) fn count_in(&self, range: Range<Seq>) -> u64 {
        self.set().filter(|_| !range.is_empty()).map_or(0, |set| set.range_cardinality(range))
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = Seq> {
        self.set().into_iter().flatten()
    }

    pub(crate) fn iter_from(&self, first: Seq) -> impl Iterator<Item = Seq> {
        self.set().into_iter().flat_map(move |set| {
            let mut seqs = set.iter();
            seqs.advance_to(first);
            seqs
        })
    }

    pub(crate) fn insert(&mut self, seq: Seq) {
        let filled = self.0.get_or_insert_default();
        filled.len += u64::from(filled.set.insert(seq));
    }

    pub(crate) fn insert_range(&mut self, range: Range<Seq>) {
        match range.end.saturating_sub(range.start) {
            0 => {}
            1 => self.insert(range.start),
            _ => {
                let filled = self.0.get_or_insert_default();
                filled.len += filled.set.insert_range(range);
            }
        }
    }

    /// `remove` says how many it has removed, and so does this.
    #[inline]
    fn shrink(&mut self, remove: impl FnOnce(&mut RoaringTreemap) -> u64) -> u64 {
        let Some(filled) = &mut self.0 else { return 0 };
        let removed = remove(&mut filled.set);
        filled.len -= removed;
        self.0.take_if(|filled| filled.len == 0);
        removed
    }

    #[inline]
    pub(crate) fn remove(&mut self, seq: Seq) -> bool {
        self.shrink(|set| set.remove(seq).into()) > 0
    }

    #[inline]
    pub(crate) fn remove_range(&mut self, range: Range<Seq>) {
        self.shrink(|set| if range.is_empty() { 0 } else { set.remove_range(range) });
    }

    pub(crate) fn add_all(&mut self, other: &Self) {
        if let Some(other) = other.set() {
            *self = (RoaringTreemap::from(mem::take(self)) | other).into();
        }
    }

    pub(crate) fn remove_all(&mut self, other: &Self) {
        if let Some(other) = other.set() {
            *self = (RoaringTreemap::from(mem::take(self)) - other).into();
        }
    }

    pub(crate) fn compress(&mut self) {
        for filled in self.0.iter_mut() {
            _ = filled.set.optimize();
        }
    }

    /// The lowest number from `from` on that is not in the set. A long run is crossed in logarithmic time.
    #[inline]
    pub(crate) fn next_absent(&self, mut from: Seq) -> Seq {
        let Some(set) = self.set() else { return from };
        while set.contains(from) {
            let mut step = 1;
            while set.contains_range(from..from + 2 * step) {
                step *= 2;
            }
            from += step;
        }
        from
    }
}

impl From<RoaringTreemap> for Seqs {
    fn from(set: RoaringTreemap) -> Self {
        let len = set.len();
        Self((len > 0).then(|| Box::new(Filled { set, len })))
    }
}

impl From<Seqs> for RoaringTreemap {
    fn from(seqs: Seqs) -> Self {
        seqs.0.map(|filled| filled.set).unwrap_or_default()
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

    /// The numbers whose count is not zero.
    pub(crate) fn counted(&self) -> Seqs {
        let mut all = Seqs::default();
        self.digits.iter().for_each(|digit| all.add_all(digit));
        all
    }

    /// The first of those from `first` on.
    pub(crate) fn next_counted(&self, first: Seq) -> Option<Seq> {
        self.digits.iter().filter_map(|digit| digit.iter_from(first).next()).min()
    }

    pub(crate) fn set(&mut self, seq: Seq, count: u32) {
        let len = self.digits.len().max((u32::BITS - count.leading_zeros()) as usize);
        self.digits.resize_with(len, Seqs::default);
        self.clear_range(seq..seq + 1);
        let ones = self.digits.iter_mut().enumerate().filter(|(place, _)| count >> place & 1 == 1);
        ones.for_each(|(_, digit)| digit.insert(seq));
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
        for digit in self.digits.iter_mut() {
            digit.remove_range(range.clone());
        }
    }

    pub(crate) fn clear_all(&mut self, seqs: &Seqs) {
        for digit in self.digits.iter_mut() {
            digit.remove_all(seqs);
        }
    }
}
