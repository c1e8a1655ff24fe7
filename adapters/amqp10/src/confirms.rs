//! Turning the core's confirms into dispositions.
//!
//! A token has a delivery's id in its lower half, so a run of tokens is one disposition. Above that are a bit that is
//! never set, the channel, and the session's generation.

use std::ops::Range;

use crate::codec::state::Answer;
use crate::codec::transfer;
use crate::connection::Connection;
use crate::fault::LIMIT_EXCEEDED;
use crate::handshake::CHANNEL_MAX;

const CHANNEL_SHIFT: u32 = 33;
const GENERATION_SHIFT: u32 = CHANNEL_SHIFT + CHANNEL_MAX.count_ones();

pub(crate) fn first_token(channel: u16, generation: u32) -> u64 {
    u64::from(generation) << GENERATION_SHIFT | u64::from(channel) << CHANNEL_SHIFT
}

impl Connection {
    pub(crate) fn confirm(&mut self, mut tokens: Range<u64>) {
        while let Some(&unrouted) = self.unrouted.range(tokens.clone()).next() {
            self.unrouted.remove(&unrouted);
            self.settle_tokens(tokens.start..unrouted, Answer::Accepted);
            self.settle_tokens(unrouted..unrouted + 1, Answer::Released);
            tokens.start = unrouted + 1;
        }
        self.settle_tokens(tokens, Answer::Accepted);
    }

    pub(crate) fn refuse(&mut self, token: u64) {
        self.unrouted.remove(&token);
        let fault = LIMIT_EXCEEDED.because("a queue is full, or cannot be reached");
        self.settle_tokens(token..token + 1, Answer::Rejected(&fault));
    }

    fn settle_tokens(&mut self, tokens: Range<u64>, answer: Answer<'_>) {
        let channel = (tokens.start >> CHANNEL_SHIFT) as u16 & CHANNEL_MAX;
        let first_token = tokens.start >> CHANNEL_SHIFT << CHANNEL_SHIFT;
        let is_open =
            self.sessions.get(&channel).is_some_and(|it| it.first_token == first_token && it.listing.is_some());
        if is_open && !tokens.is_empty() {
            transfer::write_answer(
                self.output.buffer(),
                channel,
                (tokens.start as u32, (tokens.end - 1) as u32),
                answer,
            );
        }
    }
}
