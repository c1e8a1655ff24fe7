//! Positions in a queue, and their text form: `LANE-OFFSET`, followed in a cursor by `-END` for each lane.

use std::cmp::{Ordering, Reverse};
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::types::error::{Error, Result};
use crate::types::ids::{LaneId, QueueId, Seq};

/// Identifies a message within its queue, also across restarts. Positions sort in delivery order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MessagePosition {
    pub(crate) lane_id: LaneId,
    pub(crate) seq: Seq,
}

impl MessagePosition {
    /// Its number among the messages of its priority. In a stream, its offset.
    pub fn offset(&self) -> u64 {
        self.seq
    }
}

impl Ord for MessagePosition {
    fn cmp(&self, other: &Self) -> Ordering {
        (Reverse(self.lane_id), self.seq).cmp(&(Reverse(other.lane_id), other.seq))
    }
}

impl PartialOrd for MessagePosition {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Display for MessagePosition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.lane_id, self.seq)
    }
}

impl FromStr for MessagePosition {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let cursor = Cursor::parse(text).filter(|cursor| cursor.ends.is_empty());
        cursor.map(|cursor| cursor.last).ok_or_else(|| Error::invalid("position", "expected one such as 0-17"))
    }
}

/// A queue at one moment. A request that carries it concerns no later message, and no later queue of the same name.
///
/// Its text is the queue's id, followed by `-END` for each lane.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct AsOf {
    pub(crate) queue: QueueId,
    pub(crate) ends: Vec<Seq>,
}

impl fmt::Display for AsOf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.queue.fmt(f)?;
        self.ends.iter().try_for_each(|end| write!(f, "-{end}"))
    }
}

impl FromStr for AsOf {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let numbers: Option<Vec<_>> = text.splitn(1 + 256, '-').map(|number| number.parse().ok()).collect();
        match numbers.as_deref() {
            Some([queue, ends @ ..]) => Ok(Self { queue: *queue, ends: ends.to_vec() }),
            _ => Err(Error::invalid("as_of", "expected the 'as_of' of an answer")),
        }
    }
}

/// How far a pass through a queue has come. The text of a [`MessagePosition`] is also that of the cursor just after it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cursor {
    pub(crate) last: MessagePosition,
    /// Where the pass ends in each lane. Empty if it follows the queue as it grows.
    pub(crate) ends: Vec<Seq>,
}

impl Cursor {
    fn parse(text: &str) -> Option<Self> {
        let mut numbers = text.splitn(2 + 256, '-');
        let last = MessagePosition { lane_id: numbers.next()?.parse().ok()?, seq: numbers.next()?.parse().ok()? };
        Some(Self { last, ends: numbers.map(|end| end.parse().ok()).collect::<Option<_>>()? })
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.last.fmt(f)?;
        self.ends.iter().try_for_each(|end| write!(f, "-{end}"))
    }
}

impl FromStr for Cursor {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::parse(text).ok_or_else(|| Error::invalid("after", "expected the 'next' of an answer, or a position"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cursors_come_back_from_their_text() {
        for ends in [Vec::new(), vec![0], vec![Seq::MAX; 256]] {
            let cursor = Cursor { last: MessagePosition { lane_id: 255, seq: 17 }, ends };
            assert_eq!(cursor.to_string().parse::<Cursor>().unwrap(), cursor);
        }
        for text in ["", "7", "256-1", "0--1", "0-1-", "a-b", &format!("0-1{}", "-1".repeat(257))] {
            assert!(text.parse::<Cursor>().is_err(), "{text}");
        }
        assert!("0-1-2".parse::<MessagePosition>().is_err());
    }
}
