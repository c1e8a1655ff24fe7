//! What makes a stream a topic: groups that retry, leases that are logged, and messages that wait to be released.
//!
//! A topic has three lanes. Consumers see only the first. Delayed and half messages wait in the other two, under the
//! main reader, and get their offsets when they are released.

mod groups;
pub(super) mod hold;
mod leases;
pub(super) mod pending;
pub(super) mod polls;
mod stats;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use self::pending::MAX_CHECKS;
use self::polls::Polls;
use super::Shard;
use super::context::Context;
use super::inspect::incidents::Cause;
use super::log::command::Command;
use super::log::entry::{MAIN, ReaderId};
use super::queue::seqs::{Counts, Seqs};
use super::queue::{DeadLetterBuffer, Queue};
use super::reader::Reader;
use super::reader::ack_state::AckState;
use super::reader::delivery_state::DeliveryState;
use super::time::timers::Timer;
use crate::types::ids::{LaneId, MessageRef, QueueKey, Seq};
use crate::types::message::Reason;
use crate::types::time::Timestamp;
use crate::types::topic::RetryPolicy;

pub(crate) const DELAYED: LaneId = 1;
pub(crate) const HALF: LaneId = 2;

/// For how many delayed messages, and how many transactions, a topic remembers the outcome.
const REMEMBERED: u64 = 1 << 20;

/// The part of a stream that it gets when it is first used as a topic.
#[derive(Default)]
pub(crate) struct Topic {
    /// What was recalled from the delayed lane, and rolled back from the half lane.
    withdrawn: [Seqs; 2],
    /// Dead letters that were resent, each for one group alone.
    pub(super) resent: Seqs,
    /// Their offsets, by group and by the offset of the original, so that resending twice makes one copy.
    resent_copies: HashMap<(ReaderId, Seq), Seq>,
    /// Producers that wait to be asked about their transactions.
    checkers: Polls,
    /// When each producer was last asked. It needs a moment to come back for more.
    lately_asked: HashMap<u32, Timestamp>,
}

/// The part of a group that it gets when it is first used through a topic. Without it, a group neither retries on a
/// schedule nor keeps order.
pub(crate) struct ConsumerGroup {
    rules: GroupConfig,
    polls: Polls,
    /// Its dead letters.
    pub(super) dead_letters: DeadLetterBuffer,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct GroupConfig {
    pub policy: RetryPolicy,
    /// Set for this group. Otherwise it follows the broker's configuration.
    pub is_own: bool,
}

/// What a checkpoint stores.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct TopicState {
    withdrawn: [Seqs; 2],
    resent: Seqs,
    half: LeaseCounts,
    /// Each with the epoch of its progress.
    groups: Vec<(ReaderId, GroupConfig, u32, LeaseCounts)>,
}

/// The part of a [`Progress`] that only topics use.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct LeaseCounts {
    renewals: Counts,
    polled: Counts,
}

impl LeaseCounts {
    fn of(acks: &AckState) -> Self {
        Self { renewals: acks.renewals.clone(), polled: acks.polled.clone() }
    }

    fn restore(self, acks: &mut AckState) {
        acks.renewals = self.renewals;
        acks.polled = self.polled;
    }
}

#[derive(Deserialize)]
pub(crate) struct TopicStateOfFormat1 {
    withdrawn: [Seqs; 2],
    half_renewals: Counts,
    groups: Vec<(ReaderId, GroupConfig, u32, Counts)>,
}

impl From<TopicStateOfFormat1> for TopicState {
    fn from(old: TopicStateOfFormat1) -> Self {
        let counts = |renewals| LeaseCounts { renewals, polled: Counts::default() };
        let groups =
            old.groups.into_iter().map(|(reader, rules, epoch, renewals)| (reader, rules, epoch, counts(renewals)));
        Self {
            withdrawn: old.withdrawn,
            resent: Seqs::default(),
            half: counts(old.half_renewals),
            groups: groups.collect(),
        }
    }
}

/// Stored by position: add variants at the end.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum TopicCommand {
    Open,
    /// `epoch` counts only for a group that had no rules.
    ConfigureGroup {
        reader: ReaderId,
        rules: GroupConfig,
        epoch: u32,
    },
    /// Hides an entry until `due`, whatever time it had, and counts no attempt.
    Hide {
        reader: ReaderId,
        slot: MessageRef,
        due: Timestamp,
    },
    Reset {
        reader: ReaderId,
        start: Seq,
        epoch: u32,
    },
    /// A settled entry is to be delivered again. Only logs of format 1 have it.
    Revive {
        reader: ReaderId,
        seq: Seq,
    },
    DropGroup {
        reader: ReaderId,
    },
    /// Notes that a parked entry, which is settled next, was never released.
    Withdraw {
        lane_id: LaneId,
        seq: Seq,
    },
    /// A poll has taken an entry, which is hidden until `due`.
    Lease {
        reader: ReaderId,
        slot: MessageRef,
        due: Timestamp,
    },
    /// The entry that was just appended is for this group alone.
    Resend {
        reader: ReaderId,
        seq: Seq,
    },
}

impl ConsumerGroup {
    fn new(rules: GroupConfig) -> Box<Self> {
        Box::new(Self { rules, polls: Polls::default(), dead_letters: DeadLetterBuffer::default() })
    }
}

impl Shard {
    /// Makes a topic of the stream, unless it is gone.
    fn topic(&mut self, key: QueueKey) -> Option<(&mut Queue, &mut Context)> {
        let (queue, cx) = (self.queues.get_mut(key)?, &mut self.cx);
        queue.open_topic(cx);
        Some((queue, cx))
    }

    /// Returns false if the stream is gone. Otherwise the next checkpoint looks at it.
    pub(crate) fn open_topic(&mut self, key: QueueKey) -> bool {
        self.topic(key).map(|(queue, cx)| queue.mark_unsaved(cx)).is_some()
    }
}

impl Queue {
    pub(crate) fn open_topic(&mut self, cx: &mut Context) {
        if self.topic.is_none() {
            self.log_topic_command(TopicCommand::Open, cx);
        }
    }

    fn log_topic_command(&mut self, command: TopicCommand, cx: &mut Context) {
        self.log_and_apply(Command::Topic(Box::new(command)), cx);
    }

    pub(super) fn apply_to_topic(&mut self, command: TopicCommand, cx: &mut Context) {
        match command {
            TopicCommand::Open => {
                self.open_lane(HALF);
                self.topic.get_or_insert_default();
            }
            TopicCommand::ConfigureGroup { reader, rules, epoch } => match self.reader_mut(reader) {
                Reader { group: Some(group), .. } => group.rules = rules,
                Reader { group, delivery_states, .. } => {
                    (*group, delivery_states[0].acks.epoch) = (Some(ConsumerGroup::new(rules)), epoch)
                }
            },
            TopicCommand::Hide { reader, slot, due } | TopicCommand::Lease { reader, slot, due } => {
                let queue = self.key.id;
                let acks = &mut self.delivery_state_mut(reader, slot.lane_id).acks;
                let is_lease = matches!(command, TopicCommand::Lease { .. });
                (if is_lease { &mut acks.polled } else { &mut acks.renewals }).increment(slot.seq);
                acks.defer(slot);
                cx.add_timer(Timer { due, queue, reader, slot, attempt: acks.timer_mark(slot.seq) });
            }
            TopicCommand::Resend { reader: owner, seq } => {
                let retained_from = self.delivery_state(MAIN, 0).acks.ack_floor;
                let resent = &mut self.topic.get_or_insert_default().resent;
                resent.remove_range(0..retained_from);
                resent.insert(seq);
                for (_, reader) in (0..).zip(&mut self.readers).filter(|&(id, _)| id != MAIN && id != owner) {
                    if let Some(delivery_state) = reader.delivery_states.first_mut() {
                        delivery_state.acks.settle(seq..seq + 1, Default::default());
                    }
                }
            }
            TopicCommand::Reset { reader, start, epoch } => {
                let mut acks = self.ack_state_from(start);
                acks.epoch = epoch;
                let reader = self.reader_mut(reader);
                (reader.delivery_states, reader.keys) = (vec![DeliveryState::new(acks)], Default::default());
            }
            TopicCommand::Revive { reader, seq } => self.delivery_state_mut(reader, 0).acks.unsettle(seq),
            TopicCommand::DropGroup { reader } => {
                let reader = self.reader_mut(reader);
                // The place stays taken while a load for it is under way.
                *reader = Reader { loading: reader.loading, ..Reader::default() };
            }
            TopicCommand::Withdraw { lane_id, seq } => {
                let forgotten = 0..self.remembered_from(lane_id);
                let withdrawn = &mut self.topic.get_or_insert_default().withdrawn[usize::from(lane_id - DELAYED)];
                withdrawn.remove_range(forgotten);
                withdrawn.insert(seq);
            }
        }
    }

    /// For a new reader of a stream. It passes over what was resent to others.
    pub(super) fn ack_state_from(&self, start: Seq) -> AckState {
        let mut acks = AckState::starting_at(start);
        if let Some(topic) = &self.topic {
            acks.settle_all(&topic.resent);
        }
        acks
    }

    fn remembered_from(&self, lane_id: LaneId) -> Seq {
        self.delivery_state(MAIN, lane_id).acks.ack_floor.saturating_sub(REMEMBERED)
    }

    pub(super) fn save_topic(&self) -> Option<TopicState> {
        let Topic { withdrawn, resent, .. } = self.topic.as_deref()?;
        let groups = (0..).zip(&self.readers).filter_map(|(id, reader)| {
            let (rules, acks) = (reader.group.as_ref()?.rules.clone(), &reader.delivery_states[0].acks);
            Some((id, rules, acks.epoch, LeaseCounts::of(acks)))
        });
        let half = LeaseCounts::of(&self.delivery_state(MAIN, HALF).acks);
        Some(TopicState { withdrawn: withdrawn.clone(), resent: resent.clone(), half, groups: groups.collect() })
    }

    pub(super) fn restore_topic(&mut self, TopicState { withdrawn, resent, half, groups }: TopicState) {
        self.topic = Some(Box::new(Topic { withdrawn, resent, ..Topic::default() }));
        half.restore(&mut self.delivery_state_mut(MAIN, HALF).acks);
        for (reader, rules, epoch, counts) in groups {
            self.reader_mut(reader).group = Some(ConsumerGroup::new(rules));
            let acks = &mut self.delivery_state_mut(reader, 0).acks;
            acks.epoch = epoch;
            counts.restore(acks);
        }
    }

    /// All that is due in a topic, apart from deliveries to its groups.
    pub(super) fn run_topic(&mut self, cx: &mut Context) {
        self.expire_lane(DELAYED, cx.now, cx);
        self.expire_half_messages(cx);
        self.dispatch_checks(cx);
        for reader in 0..self.readers.len() as ReaderId {
            if self.reader(reader).group.is_some() {
                self.feed_forwarder(reader, cx);
            }
        }
    }

    /// Takes over an entry that is out and leaves unacknowledged, unless it is simply to be dropped.
    pub(super) fn dead_letter_in_topic(
        &mut self,
        reader: ReaderId,
        slot: MessageRef,
        reason: Reason,
        cx: &mut Context,
    ) -> bool {
        match (&mut self.readers[reader as usize].group, slot.lane_id) {
            (Some(group), _) => group.dead_letters.line.push_back((slot, reason)),
            (None, DELAYED) => self.dead_letters.line.push_back((slot, reason)),
            (None, HALF) => {
                self.log_topic_command(TopicCommand::Withdraw { lane_id: HALF, seq: slot.seq }, cx);
                self.dead_letters.line.push_back((slot, reason));
                self.counters.undecided += 1;
                self.report(MAIN, Cause::Undecided, 1, cx);
            }
            (None, _) => return false,
        }
        true
    }

    /// Whether a topic's entry has had all its deliveries, or a half message all its checks.
    pub(super) fn is_exhausted(&self, reader: ReaderId, slot: MessageRef) -> bool {
        let limit = match (&self.reader(reader).group, slot.lane_id) {
            (Some(group), _) => group.rules.policy.max_attempts,
            (None, HALF) => MAX_CHECKS,
            (None, _) => return false,
        };
        self.delivery_state(reader, slot.lane_id).acks.attempts.get(slot.seq) >= limit
    }

    /// Ends the time for which an entry is hidden. A lease that began before a restart ends without a failure, since the
    /// broker may have been why its holder did not answer.
    pub(super) fn end_invisibility(&mut self, reader: ReaderId, slot: MessageRef, cx: &mut Context) {
        if self.delivery_state_mut(reader, slot.lane_id).leased.remove(slot.seq) {
            self.log_and_apply(Command::Fail { reader, slot, due: None }, cx);
        }
        if self.is_exhausted(reader, slot) {
            return self.give_up(reader, slot, Reason::DeliveryLimit, cx);
        }
        self.unhide(reader, slot, cx);
    }

    fn unhide(&mut self, reader: ReaderId, slot: MessageRef, cx: &mut Context) {
        self.delivery_state_mut(reader, slot.lane_id).leased.remove(slot.seq);
        if self.delivery_state(reader, slot.lane_id).acks.deferred.contains(slot.seq) {
            self.log_and_apply(Command::Resume { reader, slot }, cx);
            self.delivery_state_mut(reader, slot.lane_id).make_ready(slot.seq);
        }
        self.mark_dirty(cx);
    }

    /// Discards an entry that is hidden or ready.
    fn give_up(&mut self, reader: ReaderId, slot: MessageRef, reason: Reason, cx: &mut Context) {
        self.unhide(reader, slot, cx);
        self.delivery_state_mut(reader, slot.lane_id).take(slot);
        self.discard(reader, slot, reason, cx);
    }

    /// Whether an entry is hidden or ready, and so neither settled nor out.
    fn is_hidden_or_ready(&self, reader: ReaderId, lane_id: LaneId, seq: Seq) -> bool {
        let delivery_state = self.delivery_state(reader, lane_id);
        seq < self.lane(lane_id).end() && (delivery_state.acks.deferred.contains(seq) || delivery_state.is_ready(seq))
    }

    /// Settles an entry that is at rest.
    fn settle_hidden_or_ready(&mut self, reader: ReaderId, slot: MessageRef, cx: &mut Context) {
        self.delivery_state_mut(reader, slot.lane_id).leased.remove(slot.seq);
        self.delivery_state_mut(reader, slot.lane_id).take(slot);
        self.settle_entry(reader, slot, cx);
        self.mark_dirty(cx);
    }

    /// Hides an entry that is at rest.
    fn hide(&mut self, reader: ReaderId, slot: MessageRef, due: Timestamp, cx: &mut Context) {
        let delivery_state = self.delivery_state_mut(reader, slot.lane_id);
        delivery_state.take(slot);
        delivery_state.take_back(slot);
        self.log_topic_command(TopicCommand::Hide { reader, slot, due }, cx);
    }
}
