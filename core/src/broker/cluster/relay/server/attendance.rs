//! The log's record of which queues a node's clients consume from. A new leader learns from it whom to wait for.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::time::Duration;

use tokio::time::Instant;

use crate::engine::Engine;
use crate::shard::{ATTENDANCE, Attendance, Command, Shard};
use crate::types::codec;
use crate::types::ids::QueueId;

/// A queue's row outlasts its last consumer by up to this long, so that a run of fetches writes it once.
const LINGER: Duration = Duration::from_secs(1);

pub(super) type AttendedQueues = BTreeMap<QueueId, Attendance>;

/// The rows of one node session.
pub(super) struct Attended {
    session: u64,
    pub queues: AttendedQueues,
    /// How many consumers each queue has, fetchers included.
    consumers: BTreeMap<QueueId, usize>,
    unused: BTreeSet<QueueId>,
    swept_at: Instant,
}

/// The stored rows, by session. It blocks.
pub(super) fn read_all(engine: &Engine) -> io::Result<BTreeMap<u64, AttendedQueues>> {
    let mut sessions = BTreeMap::<u64, AttendedQueues>::new();
    for (key, value) in engine.rows(ATTENDANCE)? {
        let (session, queue) = codec::decode(&key)?;
        sessions.entry(session).or_default().insert(queue, codec::decode(&value)?);
    }
    Ok(sessions)
}

pub(super) fn set_row(shard: &mut Shard, session: u64, queue: QueueId, attendance: Option<Attendance>) {
    if shard.journal().replication.is_some() {
        let row = Command::Row { key: codec::encode(&(session, queue)), value: attendance.as_ref().map(codec::encode) };
        shard.log_and_apply(ATTENDANCE, row);
    }
}

impl Attended {
    /// `queues` have rows already, which go unless a consumer comes.
    pub(super) fn new(session: u64, queues: AttendedQueues) -> Self {
        let unused = queues.keys().copied().collect();
        Self { session, queues, consumers: BTreeMap::new(), unused, swept_at: Instant::now() }
    }

    /// Call it in the hold of the lock that adds the consumer, so that the row is committed before any delivery.
    pub(super) fn add_consumer(&mut self, shard: &mut Shard, queue: QueueId, mut attendance: Attendance) {
        let count = self.consumers.entry(queue).or_default();
        let known = self.queues.get(&queue).copied();
        if let Some(known) = known.filter(|_| *count > 0 && !attendance.is_subscribed) {
            attendance = known;
        }
        *count += 1;
        self.unused.remove(&queue);
        if known != Some(attendance) {
            self.queues.insert(queue, attendance);
            set_row(shard, self.session, queue, Some(attendance));
        }
    }

    pub(super) fn remove_consumer(&mut self, queue: QueueId) {
        let Some(count) = self.consumers.get_mut(&queue) else { return };
        *count -= 1;
        if *count == 0 {
            self.consumers.remove(&queue);
            self.unused.insert(queue);
        }
    }

    /// Removes the rows of the queues that have no consumer any more, if that is due.
    pub(super) fn sweep(&mut self, engine: &Engine) {
        if self.unused.is_empty() || self.swept_at.elapsed() < LINGER {
            return;
        }
        self.swept_at = Instant::now();
        engine.with(|shard| {
            for queue in std::mem::take(&mut self.unused) {
                self.queues.remove(&queue);
                set_row(shard, self.session, queue, None);
            }
        });
    }
}
