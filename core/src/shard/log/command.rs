//! What the log records: decisions, never requests. Routing, limits and the clock were consulted before a command
//! was made, so applying it is bookkeeping that cannot fail. Live traffic and recovery apply the same commands.

use serde::{Deserialize, Serialize};

use super::entry::{Entry, MAIN, ReaderId};
use crate::shard::context::Context;
use crate::shard::flow::{self, FlowCommand};
use crate::shard::queue::Queue;
use crate::shard::reader::{Reader, ReaderRole};
use crate::shard::time::clock::{Anchor, DATE};
use crate::shard::time::timers::Timer;
use crate::shard::topic;
use crate::shard::topic::TopicCommand;
use crate::types::ids::{ByteCounts, LaneId, MessageRef, Seq};
use crate::types::message::Amendment;
use crate::types::time::Timestamp;

/// A change to one queue. Stored by position: add variants at the end.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Command {
    Append {
        lane_id: LaneId,
        entry: Entry,
    },
    Settle {
        reader: ReaderId,
        lane_id: LaneId,
        first: Seq,
        count: u64,
        bytes_held: ByteCounts,
    },
    /// Counts a failed delivery, and hides the entry until `due` if that is given.
    Fail {
        reader: ReaderId,
        message_ref: MessageRef,
        due: Option<Timestamp>,
    },
    /// A deferred entry is ready again.
    Resume {
        reader: ReaderId,
        message_ref: MessageRef,
    },
    Purge {
        lane_id: LaneId,
        /// The messages that the purge leaves in the lane.
        kept: Vec<MessageRef>,
    },
    OpenGroup {
        reader: ReaderId,
        name: String,
        start: Seq,
    },
    DropTransient,
    /// The hash of a message id, for dropping duplicates.
    Remember {
        id: u128,
        at: Timestamp,
    },
    /// Sets or removes a row.
    Row {
        #[serde(with = "serde_bytes")]
        key: Vec<u8>,
        #[serde(with = "serde_bytes")]
        value: Option<Vec<u8>>,
    },
    Create,
    Drop,
    Topic(Box<TopicCommand>),
    /// Tells followers that the message ids from before this time are no longer needed.
    Forget {
        before: Timestamp,
    },
    Clock(Anchor),
    /// The reader delivers only entries below `bound`, until it logs another.
    Reserve {
        reader: ReaderId,
        lane_id: LaneId,
        bound: Seq,
    },
    /// Sets headers on an entry, for one reader.
    Amend {
        reader: ReaderId,
        lane_id: LaneId,
        seq: Seq,
        amendments: Vec<Amendment>,
    },
    /// The highest id that the stream has taken from a named publisher.
    Published {
        publisher: u128,
        id: u64,
    },
    Flow(Box<FlowCommand>),
}

impl Command {
    #[inline]
    pub(crate) fn settle(reader: ReaderId, message_ref: MessageRef) -> Self {
        Self::Settle {
            reader,
            lane_id: message_ref.lane_id,
            first: message_ref.seq,
            count: 1,
            bytes_held: message_ref.byte_counts(),
        }
    }
}

impl Queue {
    /// Logs a command and applies it.
    #[inline(always)]
    pub(crate) fn log_and_apply(&mut self, command: Command, cx: &mut Context) {
        cx.journal.record(self.key.id, &command);
        self.apply(command, cx);
    }

    /// Like [`Self::log_and_apply`], but nothing is logged about a reader that does not outlive a restart.
    #[inline(always)]
    pub(crate) fn log_and_apply_for(&mut self, reader: ReaderId, command: Command, cx: &mut Context) {
        if reader == MAIN || !matches!(self.readers[reader].role, ReaderRole::Private) {
            cx.journal.record(self.key.id, &command);
        }
        self.apply(command, cx);
    }

    #[inline(always)]
    pub(crate) fn apply(&mut self, command: Command, cx: &mut Context) {
        self.mark_unsaved(cx);
        match command {
            Command::Append { lane_id, entry } => self.apply_append(lane_id, entry, cx),
            Command::Settle { reader, lane_id, first, count, bytes_held } => {
                let acks = &mut self.delivery_state_mut(reader, lane_id).acks;
                acks.settle(first..first + count, bytes_held);
                let ack_floor = acks.ack_floor;
                if reader == MAIN {
                    self.lanes[lane_id].trim(ack_floor);
                }
            }
            rare => self.apply_rare(rare, cx),
        }
    }

    #[inline]
    fn apply_append(&mut self, lane_id: LaneId, entry: Entry, cx: &mut Context) {
        self.open_lane(lane_id);
        if let (0, Some(partitions)) = (lane_id, self.topic.as_mut().and_then(|topic| topic.partitions.as_mut())) {
            partitions.push(entry.partition, self.lanes[0].end());
        }
        let lane = &mut self.lanes[lane_id];
        let acks = &mut self.readers[MAIN].delivery_states[lane_id].acks;
        let message_ref = entry.message_ref(lane_id, lane.end());
        acks.bytes_held += message_ref.byte_counts();
        if lane.push(entry, acks.ack_floor) || entry.deadline.is_some_and(|due| due.get() >= DATE) {
            cx.add_timer(Timer { due: entry.deadline(), queue: self.key.id, reader: MAIN, message_ref, attempt: 0 });
        }
    }

    fn apply_rare(&mut self, command: Command, cx: &mut Context) {
        match command {
            Command::Fail { reader, message_ref, due } => {
                let queue = self.key.id;
                let acks = &mut self.delivery_state_mut(reader, message_ref.lane_id).acks;
                acks.attempts.increment(message_ref.seq);
                if let Some(due) = due {
                    acks.defer(message_ref);
                    cx.add_timer(Timer { due, queue, reader, message_ref, attempt: acks.timer_mark(message_ref.seq) });
                }
            }
            Command::Resume { reader, message_ref } => {
                self.delivery_state_mut(reader, message_ref.lane_id).acks.undefer(message_ref);
            }
            Command::Purge { lane_id, kept } => {
                let lane = &mut self.lanes[lane_id];
                let acks = &mut self.readers[MAIN].delivery_states[lane_id].acks;
                acks.purge(lane.end(), &kept);
                lane.trim(acks.ack_floor);
            }
            Command::OpenGroup { reader, name, start } => {
                self.readers.place(reader, Reader::new(ReaderRole::Group(name), topic::ack_state_from(self, start)));
            }
            Command::DropTransient => {
                for (lane, delivery_state) in
                    self.lanes.values_mut().zip(self.readers[MAIN].delivery_states.values_mut())
                {
                    delivery_state.acks.drop_transient(&lane.take_transient());
                    lane.trim(delivery_state.acks.ack_floor);
                }
            }
            Command::Remember { id, at } => self.dedup.get_or_insert_default().remember(id, at),
            Command::Forget { before } => {
                if let Some(dedup) = &mut self.dedup {
                    dedup.forget_before(before);
                }
            }
            Command::Row { key, value } => cx.rows.set(self.key.id, key, value),
            Command::Topic(command) => topic::apply(self, *command, cx),
            Command::Flow(command) => flow::apply(self, *command, cx),
            Command::Reserve { reader, lane_id, bound } => {
                self.delivery_state_mut(reader, lane_id).reservation.logged = bound
            }
            Command::Amend { reader, lane_id, seq, amendments } => {
                let acks = &mut self.delivery_state_mut(reader, lane_id).acks;
                if !acks.is_settled(seq) {
                    acks.amendments.merge(seq, amendments);
                }
            }
            Command::Published { publisher, id } => self.publishers.get_or_insert_default().set(publisher, id),
            // The first two are applied above, and the shard applies the others.
            Command::Append { .. } | Command::Settle { .. } | Command::Create | Command::Drop | Command::Clock(_) => {}
        }
    }
}
