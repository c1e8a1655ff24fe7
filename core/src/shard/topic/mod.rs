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
    resent: Seqs,
    half: LeaseCounts,
    /// Each with the epoch of its progress.
    groups: Vec<(ReaderId, Rules, u32, LeaseCounts)>,
}

/// The part of a [`Progress`] that only topics use.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct LeaseCounts {
    renewals: Counts,
    polled: Counts,
}

impl LeaseCounts {
    fn of(progress: &Progress) -> Self {
        Self { renewals: progress.renewals.clone(), polled: progress.polled.clone() }
    }

    fn restore(self, progress: &mut Progress) {
        progress.renewals = self.renewals;
        progress.polled = self.polled;
    }
}

#[derive(Deserialize)]
pub(crate) struct TopicStateOfFormat1 {
    withdrawn: [Seqs; 2],
    half_renewals: Counts,
    groups: Vec<(ReaderId, Rules, u32, Counts)>,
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
        level: Level,
        seq: Seq,
    },
    /// A poll has taken an entry, which is hidden until `due`.
    Lease {
        reader: ReaderId,
        slot: Slot,
        due: Timestamp,
    },
    /// The entry that was just appended is for this group alone.
    Resend {
        reader: ReaderId,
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
            TopicCommand::Hide { reader, slot, due } | TopicCommand::Lease { reader, slot, due } => {
                let queue = self.key.id;
                let progress = &mut self.track_mut(reader, slot.level).progress;
                let is_lease = matches!(command, TopicCommand::Lease { .. });
                (if is_lease { &mut progress.polled } else { &mut progress.renewals }).increment(slot.seq);
                progress.defer(slot);
                cx.add_timer(Timer { due, queue, reader, slot, attempt: progress.timer_mark(slot.seq) });
            }
            TopicCommand::Resend { reader: owner, seq } => {
                let retained_from = self.track(MAIN, 0).progress.floor;
                let resent = &mut self.topic.get_or_insert_default().resent;
                resent.remove_range(0..retained_from);
                resent.insert(seq);
                for (_, reader) in (0..).zip(&mut self.readers).filter(|&(id, _)| id != MAIN && id != owner) {
                    if let Some(track) = reader.tracks.first_mut() {
                        track.progress.settle(seq..seq + 1, Default::default());
                    }
                }
            }
            TopicCommand::Reset { reader, start, epoch } => {
                let mut progress = self.progress_from(start);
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

    /// For a new reader of a stream. It passes over what was resent to others.
    pub(super) fn progress_from(&self, start: Seq) -> Progress {
        let mut progress = Progress::starting_at(start);
        if let Some(topic) = &self.topic {
            progress.settle_all(&topic.resent);
        }
        progress
    }

    fn remembered_from(&self, level: Level) -> Seq {
        self.track(MAIN, level).progress.floor.saturating_sub(REMEMBERED)
    }

    pub(super) fn save_topic(&self) -> Option<TopicState> {
        let Topic { withdrawn, resent, .. } = self.topic.as_deref()?;
        let groups = (0..).zip(&self.readers).filter_map(|(id, reader)| {
            let (rules, progress) = (reader.managed.as_ref()?.rules.clone(), &reader.tracks[0].progress);
            Some((id, rules, progress.epoch, LeaseCounts::of(progress)))
        });
        let half = LeaseCounts::of(&self.track(MAIN, HALF).progress);
        Some(TopicState { withdrawn: withdrawn.clone(), resent: resent.clone(), half, groups: groups.collect() })
    }

    pub(super) fn restore_topic(&mut self, TopicState { withdrawn, resent, half, groups }: TopicState) {
        self.topic = Some(Box::new(Topic { withdrawn, resent, ..Topic::default() }));
        half.restore(&mut self.track_mut(MAIN, HALF).progress);
        for (reader, rules, epoch, counts) in groups {
            self.reader_mut(reader).managed = Some(Managed::new(rules));
            let progress = &mut self.track_mut(reader, 0).progress;
            progress.epoch = epoch;
            counts.restore(progress);
        }
    }

    /// All that is due in a topic, apart from deliveries to its groups.
    pub(super) fn serve_topic(&mut self, cx: &mut Context) {
        self.expire_lane(DELAYED, cx.now, cx);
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
                self.exit.line.push_back((slot, reason));
                self.counters.undecided += 1;
                self.report(MAIN, super::Cause::Undecided, 1, cx);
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

    /// Ends the time for which an entry is hidden. A lease that began before a restart ends without a failure, since the
    /// broker may have been why its holder did not answer.
    pub(super) fn reveal(&mut self, reader: ReaderId, slot: Slot, cx: &mut Context) {
        if self.track_mut(reader, slot.level).leased.remove(slot.seq) {
            self.commit(Command::Fail { reader, slot, due: None }, cx);
        }
        if self.is_exhausted(reader, slot) {
            return self.give_up(reader, slot, Reason::DeliveryLimit, cx);
        }
        self.unhide(reader, slot, cx);
    }

    fn unhide(&mut self, reader: ReaderId, slot: Slot, cx: &mut Context) {
        self.track_mut(reader, slot.level).leased.remove(slot.seq);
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
        self.track_mut(reader, slot.level).leased.remove(slot.seq);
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
