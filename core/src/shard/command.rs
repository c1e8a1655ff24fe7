//! What the log records: decisions, never requests. Routing, limits and the clock were consulted before a command
//! was made, so applying it is bookkeeping that cannot fail. Live traffic and recovery apply the same commands.

use serde::{Deserialize, Serialize};

use super::clock::{Anchor, DATE};
use super::reader::{Reader, Role};
use super::timers::Timer;
use super::topic::TopicCommand;
use super::{Context, Entry, Level, MAIN, Queue, ReaderId, Seq, Slot, Weight};
use crate::time::Timestamp;

/// A change to one queue. Stored by position: add variants at the end.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Command {
    Append {
        level: Level,
        entry: Entry,
    },
    Settle {
        reader: ReaderId,
        level: Level,
        first: Seq,
        count: u64,
        weight: Weight,
    },
    /// Counts a failed delivery, and hides the entry until `due` if that is given.
    Fail {
        reader: ReaderId,
        slot: Slot,
        due: Option<Timestamp>,
    },
    /// A deferred entry is ready again.
    Resume {
        reader: ReaderId,
        slot: Slot,
    },
    Purge {
        level: Level,
        kept: Vec<Slot>,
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
        key: Vec<u8>,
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
        level: Level,
        bound: Seq,
    },
}

impl Command {
    #[inline]
    pub(crate) fn settle(reader: ReaderId, slot: Slot) -> Self {
        Self::Settle { reader, level: slot.level, first: slot.seq, count: 1, weight: slot.weight() }
    }
}

impl Queue {
    /// Logs a command and applies it.
    #[inline(always)]
    pub(super) fn commit(&mut self, command: Command, cx: &mut Context) {
        cx.journal.record(self.key.id, &command);
        self.apply(command, cx);
    }

    /// Like [`Self::commit`], but nothing is logged about a reader that does not outlive a restart.
    #[inline(always)]
    pub(super) fn commit_for(&mut self, reader: ReaderId, command: Command, cx: &mut Context) {
        if reader == MAIN || !matches!(self.reader(reader).role, Role::Private) {
            cx.journal.record(self.key.id, &command);
        }
        self.apply(command, cx);
    }

    #[inline(always)]
    pub(super) fn apply(&mut self, command: Command, cx: &mut Context) {
        self.mark_changed(cx);
        match command {
            Command::Append { level, entry } => self.apply_append(level, entry, cx),
            Command::Settle { reader, level, first, count, weight } => {
                let progress = &mut self.track_mut(reader, level).progress;
                progress.settle(first..first + count, weight);
                let floor = progress.floor;
                if reader == MAIN {
                    self.lanes[usize::from(level)].trim(floor);
                }
            }
            rare => self.apply_rare(rare, cx),
        }
    }

    #[inline]
    fn apply_append(&mut self, level: Level, entry: Entry, cx: &mut Context) {
        self.open_lane(level);
        let lane = &mut self.lanes[usize::from(level)];
        let progress = &mut self.readers[MAIN as usize].tracks[usize::from(level)].progress;
        let slot = entry.slot(level, lane.end());
        progress.weight += slot.weight();
        if lane.push(entry, progress.floor) || entry.deadline.is_some_and(|due| due.get() >= DATE) {
            cx.add_timer(Timer { due: entry.deadline(), queue: self.key.id, reader: MAIN, slot, attempt: 0 });
        }
    }

    fn apply_rare(&mut self, command: Command, cx: &mut Context) {
        match command {
            Command::Fail { reader, slot, due } => {
                let queue = self.key.id;
                let progress = &mut self.track_mut(reader, slot.level).progress;
                progress.attempts.increment(slot.seq);
                if let Some(due) = due {
                    progress.defer(slot);
                    cx.add_timer(Timer { due, queue, reader, slot, attempt: progress.timer_mark(slot.seq) });
                }
            }
            Command::Resume { reader, slot } => {
                self.track_mut(reader, slot.level).progress.undefer(slot);
            }
            Command::Purge { level, kept } => {
                let lane = &mut self.lanes[usize::from(level)];
                let progress = &mut self.readers[MAIN as usize].tracks[usize::from(level)].progress;
                progress.purge(lane.end(), &kept);
                lane.trim(progress.floor);
            }
            Command::OpenGroup { reader, name, start } => {
                self.place_reader(reader, Reader::new(Role::Group(name), [self.progress_from(start)]));
            }
            Command::DropTransient => {
                for (lane, track) in self.lanes.iter_mut().zip(&mut self.readers[MAIN as usize].tracks) {
                    track.progress.drop_transient(&lane.take_transient());
                    lane.trim(track.progress.floor);
                }
            }
            Command::Remember { id, at } => self.dedup.get_or_insert_default().remember(id, at),
            Command::Forget { before } => self.dedup.iter_mut().for_each(|dedup| dedup.forget_before(before)),
            Command::Row { key, value } => cx.rows.set(self.key.id, key, value),
            Command::Topic(command) => self.apply_to_topic(*command, cx),
            Command::Reserve { reader, level, bound } => self.track_mut(reader, level).reservation.logged = bound,
            // The first two are applied above, and the shard applies the others.
            Command::Append { .. } | Command::Settle { .. } | Command::Create | Command::Drop | Command::Clock(_) => {}
        }
    }
}
