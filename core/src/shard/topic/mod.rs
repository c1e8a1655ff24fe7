//! What makes a stream a topic: groups that retry, leases that are logged, and messages that wait to be released.
//!
//! A topic has three lanes. Consumers see only the first. Delayed and half messages wait in the other two, under the
//! main reader, and get their offsets when they are released.

pub(super) mod checks;
pub(super) mod groups;
pub(super) mod hold;
pub(super) mod leases;
pub(super) mod pending;
pub(super) mod polls;
mod stats;
pub(super) mod visibility;

use super::partition::{self, Commits, PartitionCommand, Partitions, PartitionsState, PullGroup};
use crate::types::hash::HashMap;
use serde::{Deserialize, Serialize};

use self::checks::Checks;
use self::polls::Polls;
use super::context::Context;
use super::inspect::incidents::Cause;
use super::log::command::Command;
use super::log::entry::{MAIN, ReaderId};
use super::queue::lane_map::LaneMap;
use super::queue::seqs::{Counts, Seqs};
use super::queue::{DeadLetterBuffer, Queue};
use super::reader::Reader;
use super::reader::ack_state::AckState;
use super::reader::delivery_state::DeliveryState;
use super::time::timers::Timer;
use super::views::TopicView;
use crate::shard::queue::dead_letters;
use crate::shard::queue::expiry;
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
    checks: Checks,
    pub(super) partitions: Option<Box<Partitions>>,
    pub(super) import_version: u64,
}

/// The part of a group that it gets when it is first used through a topic. Without it, a group neither retries on a
/// schedule nor keeps order.
pub(crate) struct ConsumerGroup {
    pub(super) config: GroupConfig,
    polls: Polls,
    pub(super) pulling: Option<Box<PullGroup>>,
    pub(super) dead_letters: DeadLetterBuffer,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct GroupConfig {
    pub policy: RetryPolicy,
    /// Whether the policy was set for this group. Otherwise it follows the broker's configuration.
    pub is_own: bool,
}

/// The part of a topic that a checkpoint stores.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct TopicState {
    withdrawn: [Seqs; 2],
    resent: Seqs,
    half: LeaseCounts,
    /// The consumer groups, each with the epoch of its acks.
    groups: Vec<(ReaderId, GroupConfig, u32, LeaseCounts)>,
    pub(super) partitions: Option<PartitionsState>,
    commits: Vec<(ReaderId, Commits)>,
}

/// The part of a [`AckState`] that only topics use.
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
            old.groups.into_iter().map(|(reader, config, epoch, renewals)| (reader, config, epoch, counts(renewals)));
        Self {
            withdrawn: old.withdrawn,
            resent: Seqs::default(),
            half: counts(old.half_renewals),
            partitions: None,
            commits: Vec::new(),
            groups: groups.collect(),
        }
    }
}

/// Stored by position: add variants at the end.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum TopicCommand {
    Open,
    /// `epoch` counts only for a group that had no configuration.
    ConfigureGroup {
        reader: ReaderId,
        config: GroupConfig,
        epoch: u32,
    },
    /// Hides an entry until `due`, whatever time it had, and counts no attempt.
    Hide {
        reader: ReaderId,
        message_ref: MessageRef,
        due: Timestamp,
    },
    Reset {
        reader: ReaderId,
        start: Seq,
        epoch: u32,
    },
    /// A settled entry is to be delivered again.
    Revive {
        reader: ReaderId,
        seq: Seq,
    },
    DropGroup {
        reader: ReaderId,
    },
    /// Notes that a delayed or half message, which is settled next, was never released.
    Withdraw {
        lane_id: LaneId,
        seq: Seq,
    },
    /// A poll has taken an entry, which is hidden until `due`.
    Lease {
        reader: ReaderId,
        message_ref: MessageRef,
        due: Timestamp,
    },
    /// The entry that was just appended is for this group alone.
    Resend {
        reader: ReaderId,
        seq: Seq,
    },
    Partition(PartitionCommand),
    /// The group has failed this often at an entry that is imported or revived.
    SetFailures {
        reader: ReaderId,
        seq: Seq,
        count: u32,
    },
}

impl ConsumerGroup {
    fn new(config: GroupConfig) -> Box<Self> {
        Box::new(Self { config, polls: Polls::default(), pulling: None, dead_letters: DeadLetterBuffer::default() })
    }

    pub(super) fn has_polls(&self) -> bool {
        !self.polls.waiting.is_empty()
    }
}

impl TopicView<'_> {
    /// Makes a topic of the stream, unless it is gone.
    fn topic(&mut self, key: QueueKey) -> Option<(&mut Queue, &mut Context)> {
        let queue = self.shard.queues.get_mut(key)?;
        let cx = &mut self.shard.cx;
        open(queue, cx);
        Some((queue, cx))
    }

    /// Returns false if the stream is gone. Otherwise the next checkpoint looks at it.
    pub(crate) fn open_topic(&mut self, key: QueueKey) -> bool {
        self.topic(key).map(|(queue, cx)| queue.mark_unsaved(cx)).is_some()
    }
}

pub(crate) fn open(queue: &mut Queue, cx: &mut Context) {
    if queue.topic.is_none() {
        log_and_apply(queue, TopicCommand::Open, cx);
    }
}

pub(super) fn log_and_apply(queue: &mut Queue, command: TopicCommand, cx: &mut Context) {
    queue.log_and_apply(Command::Topic(Box::new(command)), cx);
}

pub(crate) fn apply(queue: &mut Queue, command: TopicCommand, cx: &mut Context) {
    match command {
        TopicCommand::Open => {
            queue.open_lane(DELAYED);
            queue.open_lane(HALF);
            queue.topic.get_or_insert_default();
        }
        TopicCommand::ConfigureGroup { reader, config, epoch } => match &mut queue.readers[reader] {
            Reader { group: Some(group), .. } => group.config = config,
            Reader { group, delivery_states, .. } => {
                *group = Some(ConsumerGroup::new(config));
                delivery_states[0].acks.epoch = epoch;
            }
        },
        TopicCommand::Hide { reader, message_ref, due } | TopicCommand::Lease { reader, message_ref, due } => {
            let id = queue.key.id;
            let acks = &mut queue.delivery_state_mut(reader, message_ref.lane_id).acks;
            let is_lease = matches!(command, TopicCommand::Lease { .. });
            (if is_lease { &mut acks.polled } else { &mut acks.renewals }).increment(message_ref.seq);
            acks.defer(message_ref);
            cx.add_timer(Timer { due, queue: id, reader, message_ref, attempt: acks.timer_mark(message_ref.seq) });
        }
        TopicCommand::Resend { reader: owner, seq } => {
            let retained_from = queue.delivery_state(MAIN, 0).acks.ack_floor;
            let resent = &mut queue.topic.get_or_insert_default().resent;
            resent.remove_range(0..retained_from);
            resent.insert(seq);
            for (_, reader) in (0..).zip(queue.readers.iter_mut()).filter(|&(id, _)| id != MAIN && id != owner) {
                if let Some(delivery_state) = reader.delivery_states.get_mut(0) {
                    delivery_state.acks.settle(seq..seq + 1, Default::default());
                }
            }
        }
        TopicCommand::Reset { reader, start, epoch } => {
            let mut acks = ack_state_from(queue, start);
            acks.epoch = epoch;
            queue.readers[reader].delivery_states = LaneMap::of(DeliveryState::new(acks));
            queue.readers[reader].keys = Default::default();
            partition::commits::apply_reset(queue, reader);
        }
        TopicCommand::Partition(command) => partition::apply(queue, command),
        TopicCommand::SetFailures { reader, seq, count } => {
            queue.delivery_state_mut(reader, 0).acks.attempts.set(seq, count)
        }
        TopicCommand::Revive { reader, seq } => queue.delivery_state_mut(reader, 0).acks.unsettle(seq),
        TopicCommand::DropGroup { reader } => {
            queue.readers.vacate(reader);
            super::flow::pause::forget(queue, reader);
        }
        TopicCommand::Withdraw { lane_id, seq } => {
            let forgotten = 0..remembered_from(queue, lane_id);
            let withdrawn = &mut queue.topic.get_or_insert_default().withdrawn[usize::from(lane_id - DELAYED)];
            withdrawn.remove_range(forgotten);
            withdrawn.insert(seq);
        }
    }
}

/// The initial acks of a stream's new reader. It skips the messages that were resent to other groups.
pub(crate) fn ack_state_from(queue: &Queue, start: Seq) -> AckState {
    let mut acks = AckState::starting_at(start);
    if let Some(topic) = &queue.topic {
        acks.settle_all(&topic.resent);
    }
    acks
}

fn remembered_from(queue: &Queue, lane_id: LaneId) -> Seq {
    queue.delivery_state(MAIN, lane_id).acks.ack_floor.saturating_sub(REMEMBERED)
}

pub(crate) fn save(queue: &Queue) -> Option<TopicState> {
    let Topic { withdrawn, resent, partitions, .. } = queue.topic.as_deref()?;
    let groups = (0..).zip(queue.readers.iter()).filter_map(|(id, reader)| {
        let config = reader.group.as_ref()?.config.clone();
        let acks = &reader.delivery_states[0].acks;
        Some((id, config, acks.epoch, LeaseCounts::of(acks)))
    });
    let half = LeaseCounts::of(&queue.delivery_state(MAIN, HALF).acks);
    let commits = (0..).zip(queue.readers.iter()).filter_map(|(id, it)| Some((id, it.pulling()?.commits.clone())));
    Some(TopicState {
        withdrawn: withdrawn.clone(),
        resent: resent.clone(),
        half,
        groups: groups.collect(),
        partitions: partitions.as_ref().map(|partitions| partitions.state()),
        commits: commits.collect(),
    })
}

pub(crate) fn restore(queue: &mut Queue, state: TopicState) {
    let TopicState { withdrawn, resent, half, groups, partitions, commits } = state;
    let partitions = partitions.map(|state| Box::new(Partitions::restore(state)));
    queue.topic = Some(Box::new(Topic { withdrawn, resent, partitions, ..Topic::default() }));
    half.restore(&mut queue.delivery_state_mut(MAIN, HALF).acks);
    for (reader, config, epoch, counts) in groups {
        queue.readers[reader].group = Some(ConsumerGroup::new(config));
        let acks = &mut queue.delivery_state_mut(reader, 0).acks;
        acks.epoch = epoch;
        counts.restore(acks);
    }
    for (reader, commits) in commits {
        if let Some(group) = &mut queue.readers[reader].group {
            group.pulling = Some(PullGroup::restore(commits));
        }
    }
}

/// Does all that is due in a topic, apart from deliveries to its groups.
pub(crate) fn run(queue: &mut Queue, readers: &[ReaderId], cx: &mut Context) {
    expiry::expire_lane(queue, DELAYED, cx.clock.now(), cx);
    pending::expire_half_messages(queue, cx);
    checks::dispatch(queue, cx);
    partition::run(queue, cx);
    for &reader in readers {
        if queue.readers[reader].group.is_some() {
            dead_letters::feed_forwarder(queue, reader, cx);
        }
    }
}

/// Takes over an entry that is out and leaves unacknowledged, unless it is simply to be dropped.
pub(crate) fn dead_letter(
    queue: &mut Queue,
    reader: ReaderId,
    message_ref: MessageRef,
    reason: Reason,
    cx: &mut Context,
) -> bool {
    match (&mut queue.readers[reader].group, message_ref.lane_id) {
        (Some(group), _) => group.dead_letters.waiting.push_back((message_ref, reason)),
        (None, DELAYED) => queue.dead_letters.waiting.push_back((message_ref, reason)),
        (None, HALF) => {
            log_and_apply(queue, TopicCommand::Withdraw { lane_id: HALF, seq: message_ref.seq }, cx);
            queue.dead_letters.waiting.push_back((message_ref, reason));
            queue.counters.undecided += 1;
            queue.report(MAIN, Cause::Undecided, 1, cx);
        }
        (None, _) => return false,
    }
    true
}
