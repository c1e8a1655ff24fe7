//! A queue's readers, by id. Ids are stored, so a place that is vacated is reused and never shifted.

use std::collections::BTreeSet;
use std::mem;
use std::ops::{Index, IndexMut, Range};

use crate::types::hash::HashMap;

use super::ack_state::AckState;
use super::{Reader, ReaderRole};
use crate::shard::log::entry::{MAIN, ReaderId};

pub(crate) struct Readers {
    list: Vec<Reader>,
    /// Only a stream has readers beside the main one.
    others: Option<Box<Others>>,
}

/// What spares a stream with thousands of readers from looking at them all.
#[derive(Default)]
struct Others {
    groups: HashMap<String, ReaderId>,
    vacant: BTreeSet<ReaderId>,
    due: Vec<ReaderId>,
    are_all_due: bool,
}

impl Readers {
    /// With the main reader alone.
    pub(crate) fn new() -> Self {
        Self { list: vec![Reader::new(ReaderRole::Main, AckState::default())], others: None }
    }

    #[inline]
    pub(crate) fn ids(&self) -> Range<ReaderId> {
        0..self.list.len() as ReaderId
    }

    #[inline]
    pub(crate) fn as_slice(&self) -> &[Reader] {
        &self.list
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Reader> {
        self.list.iter()
    }

    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Reader> {
        self.list.iter_mut()
    }

    pub(crate) fn group_named(&self, name: &str) -> Option<ReaderId> {
        self.others.as_ref()?.groups.get(name).copied()
    }

    pub(crate) fn group_count(&self) -> usize {
        self.others.as_ref().map_or(0, |others| others.groups.len())
    }

    /// The id for a new reader. A place stays taken while a load for its last reader is under way.
    pub(crate) fn vacant_id(&self) -> ReaderId {
        let mut vacant = self.others.iter().flat_map(|others| &others.vacant).copied();
        vacant.find(|&id| !self[id].loading).unwrap_or(self.ids().end)
    }

    pub(crate) fn place(&mut self, id: ReaderId, reader: Reader) {
        let others = self.others.get_or_insert_default();
        if id as usize >= self.list.len() {
            others.vacant.extend(self.list.len() as ReaderId..id);
            self.list.resize_with(id as usize + 1, Reader::default);
        }
        let old = &mut self.list[id as usize];
        if let ReaderRole::Group(name) = &old.role
            && others.groups.get(name) == Some(&id)
        {
            others.groups.remove(name);
        }
        others.vacant.remove(&id);
        match &reader.role {
            ReaderRole::Vacant => _ = others.vacant.insert(id),
            ReaderRole::Group(name) => _ = others.groups.entry(name.clone()).or_insert(id),
            ReaderRole::Main | ReaderRole::Private => {}
        }
        *old = Reader { loading: old.loading, is_due: old.is_due, counted_bytes: old.counted_bytes, ..reader };
    }

    pub(crate) fn vacate(&mut self, id: ReaderId) {
        self.place(id, Reader::default());
        self.mark_due(id);
    }

    /// The main reader is always due.
    #[inline]
    pub(crate) fn mark_due(&mut self, id: ReaderId) {
        if id != MAIN && !mem::replace(&mut self[id].is_due, true) {
            self.others.get_or_insert_default().due.push(id);
        }
    }

    #[inline]
    pub(crate) fn mark_all_due(&mut self) {
        if let Some(others) = &mut self.others {
            others.are_all_due = true;
        }
    }

    /// The readers to serve in this turn, apart from the main one.
    #[inline]
    pub(crate) fn take_due(&mut self) -> Vec<ReaderId> {
        let Some(others) = &mut self.others else { return Vec::new() };
        let due = mem::take(&mut others.due);
        for &id in &due {
            self.list[id as usize].is_due = false;
        }
        if mem::take(&mut others.are_all_due) { self.ids().skip(1).collect() } else { due }
    }
}

impl Index<ReaderId> for Readers {
    type Output = Reader;

    #[inline]
    fn index(&self, id: ReaderId) -> &Reader {
        &self.list[id as usize]
    }
}

impl IndexMut<ReaderId> for Readers {
    #[inline]
    fn index_mut(&mut self, id: ReaderId) -> &mut Reader {
        &mut self.list[id as usize]
    }
}
