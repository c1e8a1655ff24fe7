//! Publisher confirms for one channel.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::codec::frame::{self, ACK, METHOD, NACK};

/// A token is the channel, a generation that tells its openings apart, and the low bits of the message's number. One
/// spare bit keeps a run of tokens from crossing into the next generation.
const NUMBER_BITS: u32 = 28;
const GENERATION_BITS: u32 = 24;
const NUMBER_MASK: u64 = (1 << NUMBER_BITS) - 1;
const CHANNEL_SHIFT: u32 = NUMBER_BITS + 1 + GENERATION_BITS;

pub(crate) fn channel_of(token: u64) -> u16 {
    (token >> CHANNEL_SHIFT) as u16
}

pub(crate) struct Confirms {
    prefix: u64,
    published: u64,
    /// How many messages have been acked or nacked.
    answers: u64,
    /// The lowest message number that has been neither acked nor nacked.
    confirmed_below: u64,
    /// The runs of higher numbers that have been, each from its start to its end.
    answered: BTreeMap<u64, u64>,
}

impl Confirms {
    /// `channel` has at most 11 bits.
    pub(crate) fn new(channel: u16, generation: u32) -> Self {
        let generation = u64::from(generation) & ((1 << GENERATION_BITS) - 1);
        let prefix = u64::from(channel) << CHANNEL_SHIFT | generation << (NUMBER_BITS + 1);
        Self { prefix, published: 0, answers: 0, confirmed_below: 1, answered: BTreeMap::new() }
    }

    #[inline]
    pub(crate) fn next_token(&mut self) -> u64 {
        self.published += 1;
        self.prefix | self.published & NUMBER_MASK
    }

    pub(crate) fn unconfirmed(&self) -> u64 {
        self.published - self.answers
    }

    /// Writes acks or nacks. `multiple` is used only where nothing before the run is still open.
    pub(crate) fn answer(&mut self, tokens: Range<u64>, is_ack: bool, out: &mut Vec<u8>) {
        if tokens.start & !NUMBER_MASK != self.prefix {
            return;
        }
        let start = self.published - (self.published.wrapping_sub(tokens.start) & NUMBER_MASK);
        let end = start + (tokens.end - tokens.start);
        self.answers += end - start;
        let mut write = |number: u64, multiple: bool| {
            frame::write(out, METHOD, channel_of(tokens.start), |out| {
                frame::write_method_id(out, if is_ack { ACK } else { NACK });
                out.extend(number.to_be_bytes());
                out.push(multiple.into());
            });
        };
        if start == self.confirmed_below {
            write(end - 1, end - start > 1);
            self.confirmed_below = end;
            while let Some(end) = self.answered.remove(&self.confirmed_below) {
                self.confirmed_below = end;
            }
        } else {
            for number in start..end {
                write(number, false);
            }
            match self.answered.range_mut(..start).next_back() {
                Some((_, earlier_end)) if *earlier_end == start => *earlier_end = end,
                _ => drop(self.answered.insert(start, end)),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::codec::frame::Frame;

    /// What a client would take as confirmed.
    fn read(mut wire: &[u8], open: &mut BTreeSet<u64>) -> Vec<u64> {
        let mut confirmed = Vec::new();
        while let Some((frame, rest)) = Frame::split(wire, 4096).unwrap() {
            let number = u64::from_be_bytes(frame.payload[4..12].try_into().unwrap());
            let first = if frame.payload[12] == 1 { 0 } else { number };
            confirmed.extend(open.extract_if(first..=number, |_| true));
            wire = rest;
        }
        confirmed
    }

    #[test]
    fn runs_finishing_in_any_order_confirm_only_themselves() {
        for seed in 0..200 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut confirms = Confirms::new(2047, 5);
            // Close to where the number in a token starts over.
            confirms.published = NUMBER_MASK - 20;
            confirms.confirmed_below = NUMBER_MASK - 19;
            let sent: Vec<_> = (0..40).map(|_| (confirms.next_token(), confirms.published)).collect();
            let mut open: BTreeSet<_> = sent.iter().map(|sent| sent.1).collect();
            let mut runs: Vec<_> = sent.chunk_by(|a, b| a.0 + 1 == b.0 && rng.bool()).collect();
            rng.shuffle(&mut runs);
            for run in runs {
                let mut wire = Vec::new();
                confirms.answer(run[0].0..run[0].0 + run.len() as u64, true, &mut wire);
                assert_eq!(read(&wire, &mut open), run.iter().map(|sent| sent.1).collect::<Vec<_>>(), "seed {seed}");
            }
            assert!(confirms.answered.is_empty());
        }
    }

    #[test]
    fn confirm_for_an_earlier_opening_of_the_channel_is_ignored() {
        let token = Confirms::new(1, 1).next_token();
        let mut reopened = Confirms::new(1, 2);
        let mut wire = Vec::new();
        reopened.next_token();
        reopened.answer(token..token + 1, true, &mut wire);
        assert!(wire.is_empty());
    }
}
