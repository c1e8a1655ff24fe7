//! Timers in the index, as sorted bunches under their first.

use std::io;

use redb::{ReadableTable, TableDefinition, WriteTransaction};
use twox_hash::XxHash3_64;

use super::damaged;
use super::index::{Index, Outcome};
use crate::codec;
use crate::shard::{BunchKey, DATE, Level, QueueId, ReaderId, SavedTimers, Seq, Slot, Timer};
use crate::time::{Millis, NEVER, Timestamp};

/// With when the last of the bunch is due.
pub(super) const TIMERS: TableDefinition<Key, (Timestamp, &[u8])> = TableDefinition::new("timers");

/// Sorts as [`BunchKey`] does.
type Key = (Timestamp, QueueId, ReaderId, Level, Seq, u32, u32, bool, u32, u64);

const BUNCH_LEN: usize = 128;

/// A bunch is in memory from its first timer to its last, so it covers no more than this.
const BUNCH_TIME: Millis = 60_000;

fn to_key((Timer { due, queue, reader, slot, attempt }, hash): BunchKey) -> Key {
    (due, queue, reader, slot.level, slot.seq, slot.body_len, slot.key, slot.transient, attempt, hash)
}

fn key_at(due: Timestamp) -> Key {
    let mut key = Key::default();
    key.0 = due;
    key
}

fn from_key((due, queue, reader, level, seq, body_len, key, transient, attempt, hash): Key) -> BunchKey {
    (Timer { due, queue, reader, slot: Slot { level, seq, body_len, key, transient }, attempt }, hash)
}

impl Index {
    /// The first bunch of durations, and the first of dates.
    pub(crate) fn first_timers(&self) -> io::Result<[Option<BunchKey>; 2]> {
        Ok([self.timers_from(key_at(0), 0)?.1, self.timers_from(key_at(DATE), 0)?.1])
    }

    /// Whole bunches of one kind from `from` on until there are `count` timers, and the bunch after them.
    pub(crate) fn timers(&self, from: BunchKey, count: usize) -> io::Result<(Vec<Timer>, Option<BunchKey>)> {
        self.timers_from(to_key(from), count)
    }

    fn timers_from(&self, from: Key, count: usize) -> io::Result<(Vec<Timer>, Option<BunchKey>)> {
        self.read(|transaction| {
            let (table, mut found) = (transaction.open_table(TIMERS)?, Vec::new());
            for row in table.range(from..key_at(if from.0 < DATE { DATE } else { NEVER }))? {
                let (key, bunch) = row?;
                if found.len() >= count {
                    return Ok((found, Some(from_key(key.value()))));
                }
                if XxHash3_64::oneshot(bunch.value().1) != from_key(key.value()).1 {
                    return Err(damaged("a bunch of timers fails its checksum").into());
                }
                found.extend(codec::decode::<Vec<Timer>>(bunch.value().1)?);
            }
            Ok((found, None))
        })
    }
}

pub(super) fn save(transaction: &WriteTransaction, saved: &SavedTimers) -> Outcome<()> {
    let mut table = transaction.open_table(TIMERS)?;
    let spent = key_at(saved.spent_before & DATE)..key_at(saved.spent_before);
    table.retain_in(spent, |_, (last_due, _)| last_due >= saved.spent_before)?;
    // Apart, because a distant timer must not hide in a bunch that counts as read.
    for timers in [&saved.kept, &saved.distant] {
        let mut timers = timers.clone();
        timers.sort_unstable();
        timers.dedup();
        for bunch in
            timers.chunk_by(|a, b| a.due / BUNCH_TIME == b.due / BUNCH_TIME).flat_map(|run| run.chunks(BUNCH_LEN))
        {
            let encoded = codec::encode(&bunch);
            table.insert(to_key((bunch[0], XxHash3_64::oneshot(&encoded))), (bunch[bunch.len() - 1].due, &*encoded))?;
        }
    }
    Ok(())
}
