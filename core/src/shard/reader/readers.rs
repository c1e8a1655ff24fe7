//! A queue's readers, by id. Ids are stored, so a place that is vacated is reused and never shifted.

use std::ops::{Index, IndexMut, Range};

use super::ack_state::AckState;
use super::{Reader, ReaderRole};
use crate::shard::log::entry::ReaderId;

pub(crate) struct Readers(Vec<Reader>);

impl Readers {
    /// Starts with only the main reader.
    pub(crate) fn new() -> Self {
        Self(vec![Reader::new(ReaderRole::Main, [AckState::default()])])
    }

    #[inline]
    pub(crate) fn ids(&self) -> Range<ReaderId> {
        0..self.0.len() as ReaderId
    }

    #[inline]
    pub(crate) fn as_slice(&self) -> &[Reader] {
        &self.0
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Reader> {
        self.0.iter()
    }

    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Reader> {
        self.0.iter_mut()
    }

    pub(crate) fn group_named(&self, name: &str) -> Option<ReaderId> {
        self.ids().find(|&id| matches!(&self[id].role, ReaderRole::Group(group) if group == name))
    }

    /// The id for a new reader.
    pub(crate) fn vacant_id(&self) -> ReaderId {
        self.ids().find(|&id| self[id].role == ReaderRole::Vacant && !self[id].loading).unwrap_or(self.ids().end)
    }

    pub(crate) fn place(&mut self, id: ReaderId, reader: Reader) {
        if id as usize >= self.0.len() {
            self.0.resize_with(id as usize + 1, Reader::default);
        }
        self[id] = reader;
    }

    /// The place stays taken while a load for the reader is under way.
    pub(crate) fn vacate(&mut self, id: ReaderId) {
        self[id] = Reader { loading: self[id].loading, ..Reader::default() };
    }
}

impl Index<ReaderId> for Readers {
    type Output = Reader;

    #[inline]
    fn index(&self, id: ReaderId) -> &Reader {
        &self.0[id as usize]
    }
}

impl IndexMut<ReaderId> for Readers {
    #[inline]
    fn index_mut(&mut self, id: ReaderId) -> &mut Reader {
        &mut self.0[id as usize]
    }
}
