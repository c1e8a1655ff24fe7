//! The large bodies in a connection's output, which are written from where they are.

use std::collections::VecDeque;
use std::io::IoSlice;

use bytes::{Buf, Bytes};

#[derive(Default)]
pub(super) struct SharedBodies {
    /// Each with the place in the output's own buffer before which it goes.
    pieces: VecDeque<(usize, Bytes)>,
    bytes: usize,
}

impl SharedBodies {
    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn push(&mut self, place: usize, piece: Bytes) {
        self.bytes += piece.len();
        self.pieces.push_back((place, piece));
    }

    /// Follows the buffer's bytes when they move.
    pub(super) fn shift(&mut self, by: isize) {
        for (place, _) in &mut self.pieces {
            *place = place.saturating_add_signed(by);
        }
    }

    /// Fills `slices` with what is to be written next, and returns how many it has filled.
    pub(super) fn gather<'a>(&'a self, buffer: &'a [u8], mut start: usize, slices: &mut [IoSlice<'a>]) -> usize {
        let pieces = self.pieces.iter().map(|(place, piece)| (*place, &piece[..])).chain([(buffer.len(), &[][..])]);
        let all = pieces.flat_map(|(place, piece)| [&buffer[std::mem::replace(&mut start, place)..place], piece]);
        let mut count = 0;
        for (slice, bytes) in slices.iter_mut().zip(all.filter(|bytes| !bytes.is_empty())) {
            *slice = IoSlice::new(bytes);
            count += 1;
        }
        count
    }

    /// Drops what has been written, and moves `start` past the buffer's part of it.
    pub(super) fn advance(&mut self, start: &mut usize, mut written: usize) {
        while let Some((place, piece)) = self.pieces.front_mut() {
            let own = written.min(*place - *start);
            let shared = (written - own).min(piece.len());
            *start += own;
            piece.advance(shared);
            self.bytes -= shared;
            written -= own + shared;
            if !piece.is_empty() {
                return;
            }
            self.pieces.pop_front();
        }
        *start += written;
    }
}
