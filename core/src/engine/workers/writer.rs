//! Group commit: write all that is pending, sync if anyone waits, confirm. What arrives meanwhile is the next group.

use std::io;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use crate::engine::Engine;
use crate::shard::{Frame, Position, WriterState};
use crate::store::Writer;

/// How long frames that nobody waits for, such as acks, are gathered before they are written.
const LINGER: Duration = Duration::from_millis(1);

/// How long such frames may stay written but not fsynced.
const SYNC_WITHIN: Duration = Duration::from_millis(200);

const MEASURE_DISK_EVERY: usize = 2 << 20;

pub(crate) struct LogWriter {
    log: Writer,
    unmeasured_bytes: usize,
    /// Whether the log ends with frames that no later frame declares synced.
    needs_sync_marker: bool,
}

/// What one step did.
#[derive(PartialEq)]
pub(crate) enum Step {
    Nothing,
    Wrote,
    Synced,
}

impl LogWriter {
    pub(crate) fn new(engine: &Engine) -> Self {
        let end = Position(engine.synced.load(Ordering::Acquire));
        let log = Writer::new(engine.store.folder.clone(), end, engine.limits.segment_bytes);
        Self { log, unmeasured_bytes: 0, needs_sync_marker: false }
    }

    pub(crate) fn step(&mut self, engine: &Engine, force_sync: bool) -> io::Result<Step> {
        let (frames, sync) = engine.with(|shard| {
            shard.run_dirty_queues();
            let journal = shard.journal();
            let frames = journal.take_pending();
            let sync = journal.wants_sync() || force_sync;
            journal.writer = match (sync, frames.is_empty()) {
                (true, _) => WriterState::Busy,
                (false, false) => WriterState::Lingering,
                (false, true) => WriterState::Asleep,
            };
            (frames, sync)
        });
        if !frames.is_empty() {
            let bytes = frames.iter().map(Frame::len).sum();
            self.unmeasured_bytes += bytes;
            if self.unmeasured_bytes >= MEASURE_DISK_EVERY {
                self.unmeasured_bytes = 0;
                engine.environment.health.measure(&*engine.store.folder.disk);
            }
            self.log.write(&frames)?;
            self.needs_sync_marker = frames.iter().any(|frame| !frame.commands.is_empty());
            engine.with(|shard| shard.log().handle_written(self.log.written, bytes));
        }
        if !sync {
            return Ok(if frames.is_empty() { Step::Nothing } else { Step::Wrote });
        }
        drop(frames);
        let started = (engine.is_durable() && self.log.synced < self.log.written).then(Instant::now);
        self.log.sync()?;
        started.inspect(|started| engine.environment.health.sync_times.add_time(started.elapsed()));
        if engine.is_replica {
            engine.with(|shard| shard.replication().handle_flushed());
            return Ok(Step::Synced);
        }
        let synced = self.log.synced;
        engine.with(|shard| {
            engine.synced.store(synced.0, Ordering::Release);
            shard.log().handle_synced(synced);
        });
        engine.has_synced.notify_waiters();
        Ok(Step::Synced)
    }

    pub(super) fn run(&mut self, engine: &Engine, should_stop: impl Fn() -> bool) -> io::Result<()> {
        let mut last_sync = Instant::now();
        while !should_stop() {
            let is_behind = engine.is_durable() && !engine.is_replica && !engine.is_synced(self.log.written);
            if !is_behind {
                last_sync = last_sync.max(Instant::now().checked_sub(SYNC_WITHIN / 2).unwrap_or(last_sync));
            }
            match self.step(engine, is_behind && last_sync.elapsed() >= SYNC_WITHIN)? {
                Step::Synced => last_sync = Instant::now(),
                Step::Wrote => engine.writer.wait(LINGER),
                Step::Nothing if is_behind => engine.writer.wait(SYNC_WITHIN.saturating_sub(last_sync.elapsed())),
                Step::Nothing if !self.needs_sync_marker => {
                    self.log.release_memory();
                    engine.writer.wait(Duration::from_secs(3600));
                }
                Step::Nothing if last_sync.elapsed() < SYNC_WITHIN => engine.writer.wait(SYNC_WITHIN),
                // Lets a recovery tell damage to the last group from a write that a crash tore.
                Step::Nothing => engine.with(|shard| shard.journal().force_frame()),
            }
        }
        Ok(())
    }
}
