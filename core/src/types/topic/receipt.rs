//! Receipts and handles that clients keep between calls. Each contains all that is needed to act on it, so any node
//! can.
//!
//! The checksums catch a token that is mangled, outdated or meant for another topic or group. They are no secret:
//! permissions decide who may act.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use crate::types::error::{Error, Result};
use crate::types::ids::{KeyHash, LaneId, QueueId, Seq};

/// Stands for one delivery of one message to one group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Receipt {
    pub(crate) offset: Seq,
    pub(crate) attempt: u32,
    /// How often polls have taken it. Unlike the attempt, this rises with every delivery.
    pub(crate) polled: u32,
    pub(crate) key: KeyHash,
    checksum: u64,
}

impl Receipt {
    pub(crate) fn new(topic: QueueId, epoch: u32, offset: Seq, (attempt, polled): (u32, u32), key: KeyHash) -> Self {
        let fields = [topic, epoch.into(), offset, attempt.into(), polled.into(), key].map(u64::to_le_bytes);
        Self { offset, attempt, polled, key, checksum: XxHash3_64::oneshot(fields.as_flattened()) }
    }

    pub(crate) fn is_from(&self, topic: QueueId, epoch: u32) -> bool {
        *self == Self::new(topic, epoch, self.offset, (self.attempt, self.polled), self.key)
    }
}

impl fmt::Display for Receipt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:x}-{:x}-{:x}-{:x}-{:x}", self.offset, self.attempt, self.polled, self.key, self.checksum)
    }
}

impl FromStr for Receipt {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let mut fields = text.splitn(5, '-').map(|field| u64::from_str_radix(field, 16).ok());
        let mut read = || {
            let mut next = || fields.next().flatten();
            Some(Self {
                offset: next()?,
                attempt: next()?.try_into().ok()?,
                polled: next()?.try_into().ok()?,
                key: next()?,
                checksum: next()?,
            })
        };
        read().ok_or_else(|| Error::invalid("receipt", "it is not one that this broker gave out"))
    }
}

/// A recall handle or a transaction's id. It carries a `note`, which comes back with the message's number.
pub(crate) fn write_handle(topic: QueueId, lane_id: LaneId, seq: Seq, note: &str) -> String {
    let named = [topic, lane_id.into(), seq, XxHash3_64::oneshot(note.as_bytes())].map(u64::to_le_bytes);
    format!("{seq:x}-{:x}-{note}", XxHash3_64::oneshot(named.as_flattened()))
}

pub(crate) fn read_handle(topic: QueueId, lane_id: LaneId, ticket: &str) -> Option<(Seq, &str)> {
    let (seq, rest) = ticket.split_once('-')?;
    let (seq, note) = (u64::from_str_radix(seq, 16).ok()?, rest.split_once('-')?.1);
    (write_handle(topic, lane_id, seq, note) == ticket).then_some((seq, note))
}

pub(crate) const LONGEST_INVISIBLE: Duration = Duration::from_secs(12 * 3600);

/// What becomes of a received message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Resolution {
    Ack,
    /// It comes again after the group's next delay, or is dead-lettered if this was its last attempt.
    Retry,
    /// It stays invisible for this long from now. The receipt stays good.
    Hide(Duration),
    DeadLetter,
    /// For a protocol in which one call means both: a time beyond the group's next delay hides, and any other retries.
    RetryOrHide(Duration),
    /// It comes again at once and uses up no attempt, because it never reached the consumer.
    Release,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mangled(text: &str, random: &mut fastrand::Rng) -> String {
        let mut letters: Vec<_> = text.chars().collect();
        let (at, letter) = (random.usize(..letters.len()), random.choice(['1', '7', 'f', '-', 'é']).unwrap());
        if random.bool() {
            letters[at] = letter
        } else {
            letters.insert(at, letter)
        }
        letters.into_iter().collect()
    }

    #[test]
    fn receipt_holds_only_where_it_was_given_and_as_it_was_given() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let receipt = Receipt::new(5, 9, random.u64(..), (random.u32(..), random.u32(..)), random.u64(..));
            let text = receipt.to_string();
            assert_eq!(text.parse::<Receipt>().unwrap(), receipt);
            assert!(receipt.is_from(5, 9) && !receipt.is_from(6, 9) && !receipt.is_from(5, 10));
            let other = mangled(&text, &mut random).parse::<Receipt>();
            assert!(other.ok().is_none_or(|other| other == receipt || !other.is_from(5, 9)), "{text}");
        }
    }

    #[test]
    fn ticket_holds_only_where_it_was_given_and_as_it_was_given() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..2000 {
            let seq = random.u64(..);
            let ticket = write_handle(5, 1, seq, "an-id");
            assert_eq!(read_handle(5, 1, &ticket), Some((seq, "an-id")));
            assert_eq!([read_handle(6, 1, &ticket), read_handle(5, 2, &ticket)], [None; 2]);
            let other = mangled(&ticket, &mut random);
            assert!(other == ticket || read_handle(5, 1, &other).is_none(), "{other}");
        }
    }
}
