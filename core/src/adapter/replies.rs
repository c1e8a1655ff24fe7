//! Replies that must go out in the order of their requests, although the core confirms in any order.

use std::collections::VecDeque;
use std::ops::Range;

#[derive(Clone, Copy, PartialEq)]
enum Status {
    Unconfirmed,
    Ready,
    Refused,
}

/// A queue of replies, of which some wait for an [`Event::Confirmed`](crate::Event::Confirmed) or an
/// [`Event::Refused`](crate::Event::Refused). A reply's position, counted from the first ever pushed, is its token.
///
/// It has no limit of its own: stop accepting input while it is [long](Self::len).
pub struct ReplyQueue<T> {
    replies: VecDeque<(Status, T)>,
    first_token: u64,
}

impl<T> Default for ReplyQueue<T> {
    fn default() -> Self {
        Self { replies: VecDeque::new(), first_token: 0 }
    }
}

impl<T> ReplyQueue<T> {
    #[inline]
    pub fn len(&self) -> usize {
        self.replies.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.replies.is_empty()
    }

    /// The token of the reply that is pushed next. Publish with it, then push the reply.
    #[inline]
    pub fn next_token(&self) -> u64 {
        self.first_token + self.replies.len() as u64
    }

    /// Adds a reply that waits for its token, and returns that token.
    #[inline]
    pub fn push_unconfirmed(&mut self, reply: T) -> u64 {
        self.replies.push_back((Status::Unconfirmed, reply));
        self.next_token() - 1
    }

    /// Adds a reply that waits only for those before it. An event with its token is ignored.
    #[inline]
    pub fn push_ready(&mut self, reply: T) {
        self.replies.push_back((Status::Ready, reply));
    }

    #[inline]
    pub fn confirm(&mut self, tokens: Range<u64>) {
        for token in tokens {
            self.resolve(token, Status::Ready);
        }
    }

    /// Returns the reply that waited for the token.
    pub fn refuse(&mut self, token: u64) -> Option<&T> {
        self.resolve(token, Status::Refused)
    }

    #[inline]
    fn resolve(&mut self, token: u64, outcome: Status) -> Option<&T> {
        let (status, reply) = self.replies.get_mut(token.checked_sub(self.first_token)? as usize)?;
        if *status != Status::Unconfirmed {
            return None;
        }
        *status = outcome;
        Some(reply)
    }

    /// Takes the first reply unless it still waits. It comes as `Err` if its message was refused.
    #[inline]
    pub fn pop_ready(&mut self) -> Option<Result<T, T>> {
        let (status, reply) = self.replies.pop_front_if(|(status, _)| *status != Status::Unconfirmed)?;
        self.first_token += 1;
        Some(if status == Status::Refused { Err(reply) } else { Ok(reply) })
    }

    /// Drops all replies. Their tokens are not used again.
    pub fn clear(&mut self) {
        self.first_token = self.next_token();
        self.replies = VecDeque::new();
    }

    /// Frees the queue's memory if it is empty.
    pub fn release_if_empty(&mut self) {
        if self.replies.is_empty() {
            self.replies = VecDeque::new();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ready(replies: &mut ReplyQueue<u64>) -> Vec<Result<u64, u64>> {
        std::iter::from_fn(|| replies.pop_ready()).collect()
    }

    #[test]
    fn replies_keep_their_order_whatever_the_order_of_confirms() {
        for seed in 0..20 {
            let mut replies = ReplyQueue::default();
            let mut tokens: Vec<_> = (0..50).map(|reply| replies.push_unconfirmed(reply)).collect();
            fastrand::Rng::with_seed(seed).shuffle(&mut tokens);
            let mut written = Vec::new();
            while let Some(token) = tokens.pop() {
                replies.confirm(token..token + 1);
                written.extend(ready(&mut replies));
                assert_eq!(written.len() as u64, tokens.iter().copied().min().unwrap_or(50), "seed {seed}");
            }
            assert_eq!(written, (0..50).map(Ok).collect::<Vec<_>>());
        }
    }

    #[test]
    fn refusal_keeps_its_place_and_touches_only_a_reply_that_waits() {
        let mut replies = ReplyQueue::default();
        replies.push_unconfirmed(10);
        replies.push_ready(11);
        replies.push_unconfirmed(12);
        assert_eq!(replies.refuse(1), None);
        assert_eq!(replies.refuse(2), Some(&12));
        assert_eq!(ready(&mut replies), []);
        replies.confirm(0..3);
        assert_eq!(ready(&mut replies), [Ok(10), Ok(11), Err(12)]);
    }

    #[test]
    fn confirm_for_a_cleared_reply_releases_no_later_one() {
        let mut replies = ReplyQueue::default();
        let cleared = replies.push_unconfirmed(1);
        replies.clear();
        replies.push_unconfirmed(2);
        replies.confirm(cleared..cleared + 1);
        assert_eq!(ready(&mut replies), []);
    }
}
