//! Something for each lane that is in use. A queue with 256 priorities pays only for those that it has seen.

use std::ops::{Index, IndexMut};

use serde::{Deserialize, Serialize};

use crate::types::ids::LaneId;

/// Sorted by id. Indexing panics for a lane that has not been opened.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct LaneMap<T>(Vec<(LaneId, T)>);

impl<T> LaneMap<T> {
    /// With lane 0 alone.
    pub(crate) fn of(first: T) -> Self {
        Self(vec![(0, first)])
    }

    #[inline(never)]
    fn position(&self, id: LaneId) -> Result<usize, usize> {
        self.0.binary_search_by_key(&id, |&(found, _)| found)
    }

    /// Lane 0 comes first, and most queues have no other.
    #[inline(always)]
    pub(crate) fn get(&self, id: LaneId) -> Option<&T> {
        let index = if id == 0 { 0 } else { self.position(id).ok()? };
        self.0.get(index).filter(|(found, _)| *found == id).map(|(_, value)| value)
    }

    #[inline(always)]
    pub(crate) fn get_mut(&mut self, id: LaneId) -> Option<&mut T> {
        let index = if id == 0 { 0 } else { self.position(id).ok()? };
        self.0.get_mut(index).filter(|(found, _)| *found == id).map(|(_, value)| value)
    }

    /// Does nothing if the lane is open already.
    pub(crate) fn open(&mut self, id: LaneId)
    where
        T: Default,
    {
        if let Err(index) = self.position(id) {
            self.0.reserve_exact(1);
            self.0.insert(index, (id, T::default()));
        }
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub(crate) fn iter(&self) -> impl DoubleEndedIterator<Item = (LaneId, &T)> + ExactSizeIterator {
        self.0.iter().map(|(id, value)| (*id, value))
    }

    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = (LaneId, &mut T)> {
        self.0.iter_mut().map(|(id, value)| (*id, value))
    }

    #[inline]
    pub(crate) fn values(&self) -> impl Iterator<Item = &T> {
        self.0.iter().map(|(_, value)| value)
    }

    pub(crate) fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.0.iter_mut().map(|(_, value)| value)
    }

    pub(crate) fn into_pairs(self) -> impl Iterator<Item = (LaneId, T)> {
        self.0.into_iter()
    }

    /// A list that is indexed by lane id, with the default for each lane that is not open.
    pub(crate) fn to_dense<U: Default>(&self, value: impl Fn(LaneId, &T) -> U) -> Vec<U> {
        let mut dense = Vec::new();
        for (id, found) in self.iter() {
            dense.resize_with(id.into(), U::default);
            dense.push(value(id, found));
        }
        dense
    }
}

impl<T> Default for LaneMap<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

/// The pairs must come in the order of their ids.
impl<T> FromIterator<(LaneId, T)> for LaneMap<T> {
    fn from_iter<I: IntoIterator<Item = (LaneId, T)>>(pairs: I) -> Self {
        let mut pairs = Vec::from_iter(pairs);
        pairs.shrink_to_fit();
        Self(pairs)
    }
}

impl<T> Index<LaneId> for LaneMap<T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, id: LaneId) -> &T {
        self.get(id).expect("the lane is open")
    }
}

impl<T> IndexMut<LaneId> for LaneMap<T> {
    #[inline(always)]
    fn index_mut(&mut self, id: LaneId) -> &mut T {
        self.get_mut(id).expect("the lane is open")
    }
}
