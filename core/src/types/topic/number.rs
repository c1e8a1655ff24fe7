//! A message's number: 63 bits that name it among the messages of all topics of a vhost, for protocols that send no
//! topic with it. From the top, they are the low bits of its topic's id, its lane, and the low bits of its offset.

use crate::types::ids::{LaneId, QueueId, Seq};

const TOPIC_BITS: u32 = 21;
const LANE_BITS: u32 = 2;
const SEQ_BITS: u32 = 40;

/// The lane in the number of a message that was not stored.
const NO_LANE: LaneId = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MessageNumber(pub u64);

/// The part of a topic's id that its messages' numbers have. No two new topics of a vhost share one.
pub(crate) fn topic_number(topic: QueueId) -> u32 {
    (topic % (1 << TOPIC_BITS)) as u32
}

/// The latest offset below `end` that has the low bits of `seq`.
pub(crate) fn widen(seq: Seq, end: Seq) -> Seq {
    seq + (end.saturating_sub(seq + 1) >> SEQ_BITS << SEQ_BITS)
}

impl MessageNumber {
    pub(crate) fn new(topic: QueueId, lane_id: LaneId, seq: Seq) -> Self {
        Self((u64::from(topic_number(topic)) << LANE_BITS | u64::from(lane_id)) << SEQ_BITS | (seq % (1 << SEQ_BITS)))
    }

    pub(crate) fn of_nothing(topic: QueueId) -> Self {
        Self::new(topic, NO_LANE, 0)
    }

    pub(crate) fn topic(self) -> u32 {
        (self.0 >> (LANE_BITS + SEQ_BITS)) as u32
    }

    pub(crate) fn lane_id(self) -> LaneId {
        (self.0 >> SEQ_BITS) as LaneId % (1 << LANE_BITS)
    }

    /// Only the low bits. See [`widen`].
    pub(crate) fn seq(self) -> Seq {
        self.0 % (1 << SEQ_BITS)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn number_is_positive_and_names_its_message_however_long_the_topic() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..1000 {
            let (topic, lane_id, seq) = (rng.u64(..), rng.u8(..3), rng.u64(..1 << 50));
            let number = MessageNumber::new(topic, lane_id, seq);
            assert!(i64::try_from(number.0).is_ok());
            assert_eq!((number.topic(), number.lane_id()), (topic_number(topic), lane_id));
            assert_eq!(widen(number.seq(), seq + rng.u64(1..=1 << SEQ_BITS)), seq);
        }
    }
}
