//! What makes a stream a topic: groups that retry, leases that are logged, and messages that wait to be released.
//!
//! A topic has three lanes. Consumers see only the first. Delayed and half messages wait in the other two, under the
//! main reader, and get their offsets when they are released.

mod groups;
mod intake;
mod leases;
mod parking;
mod polls;
mod report;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

pub(crate) use self::intake::{Consignment, Hold, Parcel, Placed};
pub(crate) use self::parking::Fate;
use self::polls::Polls;
pub(crate) use self::polls::{Handout, Wanted};
use super::progress::Progress;
use super::queue::Exit;
use super::reader::Reader;
use super::seqs::{Counts, Seqs};
use super::timers::Timer;
use super::track::Track;
use super::{Command, Context, Level, MAIN, Queue, QueueKey, ReaderId, Seq, Shard, Slot};
use crate::message::Reason;
use crate::time::Timestamp;
use crate::topics::RetryPolicy;

pub(crate) const DELAYED: Level = 1;
pub(crate) const HALF: Level = 2;

/// For how many delayed messages, and how many transactions, a topic remembers the outcome.
const REMEMBERED: u64 = 1 << 20;

/// The part of a stream that it gets when it is first used as a topic.
#[derive(Default)]
pub(crate) struct Topic {
    /// What was recalled from the delayed lane, and rolled back from the half lane.
    withdrawn: [Seqs; 2],
    /// Producers that wait to be asked about their transactions.
    checkers: Polls,
    /// When each producer was last asked. It needs a moment to come back for more.
    lately_asked: HashMap<u32, Timestamp>,
}

/// The part of a group that it gets when it is first used through a topic. Without it, a group neither retries on a
/// schedule nor keeps order.
pub(crate) struct Managed {
    rules: Rules,
    polls: Polls,
    /// Its dead letters.
    pub(super) exit: Exit,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Rules {
    pub policy: RetryPolicy,
    /// Set for this group. Otherwise it follows the broker's configuration.
    pub is_own: bool,
}

/// What a checkpoint stores.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct TopicState {
    withdrawn: [Seqs; 2],
    half_renewals: Counts,
    /// Each with the epoch and the renewals of its progress.
    groups: Vec<(ReaderId, Rules, u32, Counts)>,
}

/// Stored by position: add variants at the end.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum TopicCommand {
    Open,
    /// `epoch` counts only for a group that had no rules.
    SetRules {
        reader: ReaderId,
        rules: Rules,
        epoch: u32,
    },
    /// Hides an entry until `due`, whatever time it had, and counts no attempt.
    Hide {
        reader: ReaderId,
        slot: Slot,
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
    /// Notes that a parked entry, which is settled next, was never released.
    Withdraw {
        level: Level,
        seq: Seq,
    },
}

impl Managed {
    fn new(rules: Rules) -> Box<Self> {
        Box::new(Self { rules, polls: Polls::default(), exit: Exit::default() })
    }
}

impl Shard {
    /// Makes a topic of the stream, unless it is gone.
    fn topic(&mut self, key: QueueKey) -> Option<(&mut Queue, &mut Context)> {
        let (queue, cx) = (self.queues.get_mut(key)?, &mut self.cx);
        if queue.topic.is_none() {
            queue.decide(TopicCommand::Open, cx);
        }
        Some((queue, cx))
    }

    /// Returns false if the stream is gone. Otherwise the next checkpoint looks at it.
    pub(crate) fn open_topic(&mut self, key: QueueKey) -> bool {
        self.topic(key).map(|(queue, cx)| queue.mark_changed(cx)).is_some()
    }
}

impl Queue {
    fn decide(&mut self, command: TopicCommand, cx: &mut Context) {
        self.commit(Command::Topic(Box::new(command)), cx);
    }

    pub(super) fn apply_to_topic(&mut self, command: TopicCommand, cx: &mut Context) {
        match command {
            TopicCommand::Open => {
                self.open_lane(HALF);
                self.topic.get_or_insert_default();
            }
            TopicCommand::SetRules { reader, rules, epoch } => match self.reader_mut(reader) {
                Reader { managed: Some(managed), .. } => managed.rules = rules,
                Reader { managed, tracks, .. } => {
                    (*managed, tracks[0].progress.epoch) = (Some(Managed::new(rules)), epoch)
                }
            },
            TopicCommand::Hide { reader, slot, due } => {
                let queue = self.key.id;
                let progress = &mut self.track_mut(reader, slot.level).progress;
                progress.renewals.increment(slot.seq);
                progress.defer(slot);
                cx.timers.add(Timer { due, queue, reader, slot, attempt: progress.timer_mark(slot.seq) }, cx.now);
            }
            TopicCommand::Reset { reader, start, epoch } => {
                let mut progress = Progress::starting_at(start);
                progress.epoch = epoch;
                let reader = self.reader_mut(reader);
                (reader.tracks, reader.keys) = (vec![Track::new(progress)], Default::default());
            }
            TopicCommand::Revive { reader, seq } => self.track_mut(reader, 0).progress.unsettle(seq),
            TopicCommand::DropGroup { reader } => {
                let reader = self.reader_mut(reader);
                // The place stays taken while a load for it is under way.
                *reader = Reader { loading: reader.loading, ..Reader::default() };
            }
            TopicCommand::Withdraw { level, seq } => {
                let forgotten = 0..self.remembered_from(level);
                let withdrawn = &mut self.topic.get_or_insert_default().withdrawn[usize::from(level - DELAYED)];
                withdrawn.remove_range(forgotten);
                withdrawn.insert(seq);
            }
        }
    }

    fn remembered_from(&self, level: Level) -> Seq {
        self.track(MAIN, level).progress.floor.saturating_sub(REMEMBERED)
    }

    pub(super) fn save_topic(&self) -> Option<TopicState> {
        let withdrawn = self.topic.as_ref()?.withdrawn.clone();
        let groups = (0..).zip(&self.readers).filter_map(|(id, reader)| {
            let (rules, progress) = (reader.managed.as_ref()?.rules.clone(), &reader.tracks[0].progress);
            Some((id, rules, progress.epoch, progress.renewals.clone()))
        });
        let half_renewals = self.track(MAIN, HALF).progress.renewals.clone();
        Some(TopicState { withdrawn, half_renewals, groups: groups.collect() })
    }

    pub(super) fn restore_topic(&mut self, TopicState { withdrawn, half_renewals, groups }: TopicState) {
        self.topic = Some(Box::new(Topic { withdrawn, ..Topic::default() }));
        self.track_mut(MAIN, HALF).progress.renewals = half_renewals;
        for (reader, rules, epoch, renewals) in groups {
            self.reader_mut(reader).managed = Some(Managed::new(rules));
            let progress = &mut self.track_mut(reader, 0).progress;
            (progress.epoch, progress.renewals) = (epoch, renewals);
        }
    }

    /// All that is due in a topic, apart from deliveries to its groups.
    pub(super) fn serve_topic(&mut self, cx: &mut Context) {
        self.release_due(cx);
        self.give_up_old_halves(cx);
        self.answer_checkers(cx);
        for reader in 0..self.readers.len() as ReaderId {
            if self.reader(reader).managed.is_some() {
                self.feed_forwarder(reader, cx);
            }
        }
    }

    /// Takes over an entry that is out and leaves unacknowledged, unless it is simply to be dropped.
    pub(super) fn divert(&mut self, reader: ReaderId, slot: Slot, reason: Reason, cx: &mut Context) -> bool {
        match (&mut self.readers[reader as usize].managed, slot.level) {
            (Some(managed), _) => managed.exit.line.push_back((slot, reason)),
            (None, DELAYED) => self.exit.line.push_back((slot, reason)),
            (None, HALF) => {
                self.decide(TopicCommand::Withdraw { level: HALF, seq: slot.seq }, cx);
                self.finish(MAIN, slot, cx);
            }
            (None, _) => return false,
        }
        true
    }

    /// Whether a topic's entry has had all its deliveries, or a half message all its checks.
    pub(super) fn is_exhausted(&self, reader: ReaderId, slot: Slot) -> bool {
        let limit = match (&self.reader(reader).managed, slot.level) {
            (Some(managed), _) => managed.rules.policy.max_attempts,
            (None, HALF) => parking::MAX_CHECKS,
            (None, _) => return false,
        };
        self.track(reader, slot.level).progress.attempts.get(slot.seq) >= limit
    }

    /// Ends the time for which an entry is hidden.
    pub(super) fn reveal(&mut self, reader: ReaderId, slot: Slot, cx: &mut Context) {
        if self.is_exhausted(reader, slot) {
            return self.give_up(reader, slot, Reason::DeliveryLimit, cx);
        }
        self.unhide(reader, slot, cx);
    }

    fn unhide(&mut self, reader: ReaderId, slot: Slot, cx: &mut Context) {
        if self.track(reader, slot.level).progress.deferred.contains(slot.seq) {
            self.commit(Command::Resume { reader, slot }, cx);
            self.track_mut(reader, slot.level).make_ready(slot.seq);
        }
        self.touch(cx);
    }

    /// Discards an entry that is hidden or ready.
    fn give_up(&mut self, reader: ReaderId, slot: Slot, reason: Reason, cx: &mut Context) {
        self.unhide(reader, slot, cx);
        self.track_mut(reader, slot.level).take(slot);
        self.discard(reader, slot, reason, cx);
    }

    /// Whether an entry is hidden or ready, and so neither settled nor out.
    fn is_at_rest(&self, reader: ReaderId, level: Level, seq: Seq) -> bool {
        let track = self.track(reader, level);
        seq < self.lane(level).end() && (track.progress.deferred.contains(seq) || track.is_ready(seq))
    }

    /// Settles an entry that is at rest.
    fn settle_at_rest(&mut self, reader: ReaderId, slot: Slot, cx: &mut Context) {
        self.track_mut(reader, slot.level).take(slot);
        self.finish(reader, slot, cx);
        self.touch(cx);
    }

    /// Hides an entry that is at rest.
    fn hide(&mut self, reader: ReaderId, slot: Slot, due: Timestamp, cx: &mut Context) {
        let track = self.track_mut(reader, slot.level);
        track.take(slot);
        track.take_back(slot);
        self.decide(TopicCommand::Hide { reader, slot, due }, cx);
    }
}
