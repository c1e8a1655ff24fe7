//! Receipts go out in the order of their frames, and that for a SEND only once the message is safe.

use std::collections::VecDeque;
use std::ops::Range;

use crossdock_core::Output;

use crate::fault::{Fault, Result};
use crate::version::Version;

/// While this much waits, no more frames are read.
const MAX_WAITING: usize = 1 << 16;
const MAX_BYTES: usize = 4 << 20;

#[derive(Clone, Copy, PartialEq)]
enum State {
    Unconfirmed,
    Due,
    Refused,
    /// Its message went nowhere, and is published again under another token.
    Void,
}

#[derive(Default)]
pub(crate) struct Receipts {
    /// Each with the length of its id.
    waiting: VecDeque<(State, u32)>,
    ids: Vec<u8>,
    /// The token of the first one waiting.
    first: u64,
}

impl Receipts {
    #[inline]
    pub(crate) fn is_full(&self) -> bool {
        self.waiting.len() >= MAX_WAITING || self.ids.len() >= MAX_BYTES
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    /// For the message of the next call to [`Self::await_confirm`] or [`Self::skip_token`].
    #[inline]
    pub(crate) fn next_token(&self) -> u64 {
        self.first + self.waiting.len() as u64
    }

    #[inline]
    pub(crate) fn await_confirm(&mut self, id: &[u8]) {
        self.push(State::Unconfirmed, id);
    }

    pub(crate) fn skip_token(&mut self) {
        self.push(State::Void, b"");
    }

    /// For a frame that is done.
    #[inline]
    pub(crate) fn send(&mut self, id: &[u8], version: Version, output: &mut Output) {
        if self.waiting.is_empty() { write(id, version, output) } else { self.push(State::Due, id) }
    }

    #[inline]
    fn push(&mut self, state: State, id: &[u8]) {
        self.waiting.push_back((state, id.len() as u32));
        self.ids.extend_from_slice(id);
    }

    pub(crate) fn confirm(&mut self, tokens: Range<u64>) {
        tokens.for_each(|token| self.decide(token, State::Due));
    }

    pub(crate) fn refuse(&mut self, token: u64) {
        self.decide(token, State::Refused);
    }

    fn decide(&mut self, token: u64, verdict: State) {
        let found = token.checked_sub(self.first).and_then(|index| self.waiting.get_mut(index as usize));
        if let Some((state @ State::Unconfirmed, _)) = found {
            *state = verdict;
        }
    }

    /// Writes those whose turn has come. After a refusal there are no more, since a receipt also vouches for the
    /// frames before its own.
    pub(crate) fn release(&mut self, version: Version, output: &mut Output) -> Result<()> {
        let mut start = 0;
        while let Some((state, len)) = self.waiting.pop_front_if(|(state, _)| *state != State::Unconfirmed) {
            let id = &self.ids[start..start + len as usize];
            (start, self.first) = (start + id.len(), self.first + 1);
            if state == State::Due {
                write(id, version, output);
            } else if state == State::Refused {
                let fault = Fault::new("Message refused", "a queue is full").with_header("receipt-id", Some(id));
                *self = Self { first: self.next_token(), ..Self::default() };
                return Err(fault);
            }
        }
        self.ids.drain(..start);
        Ok(())
    }

    pub(crate) fn rest(&mut self) {
        if self.waiting.is_empty() {
            (self.waiting, self.ids) = Default::default();
        }
    }
}

#[inline]
fn write(id: &[u8], version: Version, output: &mut Output) {
    let out = output.buffer();
    out.extend_from_slice(b"RECEIPT\nreceipt-id:");
    version.escape(id, out);
    out.extend_from_slice(b"\n\n\0");
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn receipts_keep_their_order_however_confirms_come() {
        let mut random = fastrand::Rng::with_seed(3);
        let (mut receipts, mut output, mut expected) = (Receipts::default(), Output::default(), Output::default());
        let mut open: Vec<(u64, usize)> = Vec::new();
        for number in 0..3000 {
            let id = number.to_string();
            if random.u8(..8) == 0 {
                open.push((receipts.next_token(), usize::MAX));
                receipts.skip_token();
            }
            if random.bool() {
                open.push((receipts.next_token(), expected.buffer().len()));
                receipts.await_confirm(id.as_bytes());
            } else {
                receipts.send(id.as_bytes(), Version::V1_2, &mut output);
            }
            write(id.as_bytes(), Version::V1_2, &mut expected);
            while !open.is_empty() && random.u8(..5) < 2 {
                let (token, _) = open.swap_remove(random.usize(..open.len()));
                receipts.confirm(token..token + 1);
            }
            receipts.release(Version::V1_2, &mut output).unwrap();
            let due = open.iter().map(|&(_, offset)| offset).fold(expected.buffer().len(), usize::min);
            assert_eq!(output.buffer()[..], expected.buffer()[..due]);
        }
    }
}
