//! Receipts. They go out in the order of their frames, and the receipt for a SEND only once its message is safe.

use std::ops::Range;

use crossdock_core::{Output, ReplyQueue};

use crate::codec::version::Version;
use crate::fault::{Fault, Result};

/// No input is handled while this many receipts wait, or their ids take this many bytes.
const MAX_WAITING: usize = 1 << 16;
const MAX_BYTES: usize = 4 << 20;

#[derive(Default)]
pub(crate) struct Receipts {
    /// The length of each receipt's id, or `None` in the place of a skipped token.
    waiting: ReplyQueue<Option<u32>>,
    /// The ids, one after the other, so that a receipt needs no allocation of its own.
    ids: Vec<u8>,
}

impl Receipts {
    #[inline]
    pub(crate) fn is_full(&self) -> bool {
        self.waiting.len() >= MAX_WAITING || self.ids.len() >= MAX_BYTES
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    /// The token to publish with before the next call to [`Self::await_confirm`] or [`Self::skip_token`].
    #[inline]
    pub(crate) fn next_token(&self) -> u64 {
        self.waiting.next_token()
    }

    #[inline]
    pub(crate) fn await_confirm(&mut self, id: &[u8]) {
        self.waiting.push_unconfirmed(Some(id.len() as u32));
        self.ids.extend_from_slice(id);
    }

    /// Uses up the token of a message that went nowhere, and is published again under another.
    pub(crate) fn skip_token(&mut self) {
        self.waiting.push_ready(None);
    }

    /// Sends the receipt for a frame that is done, as soon as the earlier ones have gone out.
    #[inline]
    pub(crate) fn send(&mut self, id: &[u8], version: Version, output: &mut Output) {
        if self.waiting.is_empty() {
            write(id, version, output);
        } else {
            self.waiting.push_ready(Some(id.len() as u32));
            self.ids.extend_from_slice(id);
        }
    }

    pub(crate) fn confirm(&mut self, tokens: Range<u64>) {
        self.waiting.confirm(tokens);
    }

    pub(crate) fn refuse(&mut self, token: u64) {
        self.waiting.refuse(token);
    }

    /// Writes the receipts whose turn has come. A refusal drops the rest, since a receipt also vouches for the frames
    /// before its own.
    pub(crate) fn write_ready(&mut self, version: Version, output: &mut Output) -> Result<()> {
        let mut start = 0;
        while let Some(receipt) = self.waiting.pop_ready() {
            let (Ok(Some(len)) | Err(Some(len))) = receipt else { continue };
            let id = &self.ids[start..start + len as usize];
            start += id.len();
            if receipt.is_err() {
                let fault = Fault::new("Message refused", "a queue is full").with_header("receipt-id", Some(id));
                self.waiting.clear();
                self.ids = Vec::new();
                return Err(fault);
            }
            write(id, version, output);
        }
        self.ids.drain(..start);
        Ok(())
    }

    pub(crate) fn release_buffers(&mut self) {
        if self.waiting.is_empty() {
            self.waiting.release_if_empty();
            self.ids = Vec::new();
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
        let mut receipts = Receipts::default();
        let mut output = Output::default();
        let mut expected = Output::default();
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
            receipts.write_ready(Version::V1_2, &mut output).unwrap();
            let due = open.iter().map(|&(_, offset)| offset).fold(expected.buffer().len(), usize::min);
            assert_eq!(output.buffer()[..], expected.buffer()[..due]);
        }
    }
}
