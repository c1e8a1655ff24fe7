//! Timers in the index. They are stored in sorted runs, each keyed by its first timer.

use std::io;

use redb::{ReadableTable, TableDefinition, WriteTransaction};
use twox_hash::XxHash3_64;

use super::{Index, Outcome};
use crate::shard::{DATE, ReaderId, SavedTimers, Timer, TimerRunKey};
use crate::store::damaged;
use crate::types::codec;
use crate::types::ids::{LaneId, MessageRef, QueueId, Seq, key_bucket};
use crate::types::time::{Millis, NEVER, Timestamp};

/// Each value is the due time of the run's last timer, and the encoded run.
pub(crate) const TIMERS: TableDefinition<Key, (Timestamp, &[u8])> = TableDefinition::new("timers");

/// Sorts as [`TimerRunKey`] does.
type Key = (Timestamp, QueueId, ReaderId, LaneId, Seq, u32, u32, bool, u32, u64);

const RUN_LEN: usize = 128;

/// The longest time that a run covers, because a run stays in memory from its first timer to its last.
const RUN_TIME: Millis = 60_000;

fn to_key((Timer { due, queue, reader, message_ref, attempt }, hash): TimerRunKey) -> Key {
    (
        due,
        queue,
        reader,
        message_ref.lane_id,
        message_ref.seq,
        message_ref.body_len,
        key_bucket(message_ref.key),
        message_ref.transient,
        attempt,
        hash,
    )
}

fn key_at(due: Timestamp) -> Key {
    let mut key = Key::default();
    key.0 = due;
    key
}

fn from_key((due, queue, reader, lane_id, seq, body_len, key, transient, attempt, hash): Key) -> TimerRunKey {
    (
        Timer {
            due,
            queue,
            reader,
            message_ref: MessageRef { lane_id, seq, body_len, key: key.into(), transient },
            attempt,
        },
        hash,
    )
}

impl Index {
    /// The key of the first run of timers for durations, and that of the first for dates.
    pub(crate) fn first_timers(&self) -> io::Result<[Option<TimerRunKey>; 2]> {
        Ok([self.timers_from(key_at(0), 0)?.1, self.timers_from(key_at(DATE), 0)?.1])
    }

    /// Reads whole runs of one kind, starting at `from`, until there are `count` timers. Also returns the key of the
    /// next run.
    pub(crate) fn timers(&self, from: TimerRunKey, count: usize) -> io::Result<(Vec<Timer>, Option<TimerRunKey>)> {
        self.timers_from(to_key(from), count)
    }

    fn timers_from(&self, from: Key, count: usize) -> io::Result<(Vec<Timer>, Option<TimerRunKey>)> {
        self.read(|transaction| {
            let table = transaction.open_table(TIMERS)?;
            let mut found = Vec::new();
            for row in table.range(from..key_at(if from.0 < DATE { DATE } else { NEVER }))? {
                let (key, timer_run) = row?;
                if found.len() >= count {
                    return Ok((found, Some(from_key(key.value()))));
                }
                if XxHash3_64::oneshot(timer_run.value().1) != from_key(key.value()).1 {
                    return Err(damaged("a run of timers fails its checksum").into());
                }
                found.extend(codec::decode::<Vec<Timer>>(timer_run.value().1)?);
            }
            Ok((found, None))
        })
    }
}

pub(super) fn save(transaction: &WriteTransaction, saved: &SavedTimers) -> Outcome<()> {
    let mut table = transaction.open_table(TIMERS)?;
    let spent = key_at(saved.spent_before & DATE)..key_at(saved.spent_before);
    table.retain_in(spent, |_, (last_due, _)| last_due >= saved.spent_before)?;
    // Store them in separate runs. A distant timer is not in memory, so it must not be in a run that counts as loaded.
    for timers in [&saved.kept, &saved.distant] {
        let mut timers = timers.clone();
        timers.sort_unstable();
        timers.dedup();
        for timer_run in
            timers.chunk_by(|a, b| a.due / RUN_TIME == b.due / RUN_TIME).flat_map(|run| run.chunks(RUN_LEN))
        {
            let encoded = codec::encode(&timer_run);
            table.insert(
                to_key((timer_run[0], XxHash3_64::oneshot(&encoded))),
                (timer_run[timer_run.len() - 1].due, &*encoded),
            )?;
        }
    }
    Ok(())
}
