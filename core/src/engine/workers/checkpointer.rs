//! When to take a checkpoint and when to reclaim space.

use std::io;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::compactor::Compactor;
use super::indexer::Indexer;
use crate::engine::Engine;
use crate::shard::Snapshot;
use crate::store::Reclaimer;

const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(5);
/// A checkpoint rewrites each changed queue, so it waits one more interval for each this many, up to [`MAX_INTERVALS`].
const QUEUES_PER_INTERVAL: usize = 25_000;
const MAX_INTERVALS: usize = 6;
const POLL_INTERVAL: Duration = Duration::from_millis(250);
const PLAN_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Checkpointer {
    reclaimer: Reclaimer,
    indexer: Indexer,
    compactor: Compactor,
}

impl Checkpointer {
    /// Takes a snapshot. For a durable shard, [`Self::save`] must wait until the snapshot's position is fsynced.
    pub(crate) fn begin(engine: &Engine, is_final: bool) -> Snapshot {
        engine.with(|shard| {
            let journal = shard.journal();
            let is_worth_rolling = journal.is_serving() && journal.head.offset() > engine.limits.segment_bytes / 32;
            if engine.environment.health.disk_is_low() && is_worth_rolling {
                journal.start_segment();
                journal.force_frame();
            }
            shard.run_dirty_queues();
            shard.checkpoints().snapshot(is_final)
        })
    }

    pub(crate) fn save(&mut self, engine: &Engine, snapshot: &Snapshot) -> io::Result<()> {
        let _writes_paused = engine.store.index.pause_writes();
        let settled = engine.store.index.save(snapshot)?;
        for queues in snapshot.queues.chunks(engine.limits.work.div_ceil(4)) {
            engine.with(|shard| shard.checkpoints().trim_saved(queues));
        }
        engine.with(|shard| shard.checkpoints().handle_saved(snapshot));
        self.indexer.mark_changed_topics(snapshot);
        self.reclaimer.handle_saved(settled, snapshot.stored_below);
        Ok(())
    }

    pub(crate) fn plan_reclaiming(&mut self, engine: &Engine) -> io::Result<()> {
        self.reclaimer.plan(&engine.store, &engine.limits)
    }

    /// Returns whether there is more to do.
    pub(crate) fn reclaim_slice(&mut self, engine: &Engine) -> io::Result<bool> {
        if self.reclaimer.has_work_left() {
            let _writes_paused = engine.store.index.pause_writes();
            self.reclaimer.slice(&engine.store, &engine.limits)?;
        }
        Ok(self.reclaimer.has_work_left())
    }

    fn checkpoint(&mut self, engine: &Engine, is_final: bool) -> io::Result<()> {
        let snapshot = Self::begin(engine, is_final);
        while engine.is_durable() && !engine.with(|shard| shard.journal().is_safe(snapshot.mark.position)) {
            if engine.is_retired.load(Ordering::Acquire) {
                return Ok(());
            }
            if let Some(problem) = engine.environment.health.failed_with() {
                return Err(io::Error::other(problem));
            }
            engine.checkpointer.wait(Duration::from_millis(1));
        }
        self.save(engine, &snapshot)
    }

    pub(super) fn run(&mut self, engine: &Engine, should_stop: impl Fn() -> bool) -> io::Result<()> {
        let health = &engine.environment.health;
        let mut last_checkpoint = Instant::now();
        let mut next_plan = Instant::now();
        let is_due = || engine.with(|shard| shard.checkpoints().is_due_for_checkpoint());
        while !should_stop() && !engine.is_retired.load(Ordering::Acquire) {
            health.measure(&*engine.store.folder.disk);
            let started = Instant::now();
            if engine.with(|shard| {
                let checkpoints = shard.checkpoints();
                let is_time = started >= last_checkpoint + period(checkpoints.changed_queues(), health.disk_is_low());
                checkpoints.is_due_for_checkpoint() || (is_time && checkpoints.has_unsaved_changes())
            }) {
                self.checkpoint(engine, false)?;
                last_checkpoint = Instant::now();
            }
            // Reclaiming gives way to a checkpoint that is due, but must keep up even if one always is.
            let share_ends = Instant::now() + (started.elapsed() / 2).min(POLL_INTERVAL);
            let may_index = !health.disk_is_low();
            if may_index {
                let _writes_paused = engine.store.index.pause_writes();
                self.indexer.pass(engine)?;
            }
            let mut has_more = self.reclaim_slice(engine)?;
            if Instant::now() >= next_plan {
                if self.reclaimer.needs_plan() {
                    self.plan_reclaiming(engine)?;
                    has_more = self.reclaim_slice(engine)?;
                }
                if !is_due() {
                    self.compactor.poll(&engine.store.index, health.disk_is_low())?;
                }
                next_plan = Instant::now() + PLAN_INTERVAL;
            }
            while has_more && Instant::now() < share_ends {
                has_more = self.reclaim_slice(engine)?;
            }
            if !(has_more || (may_index && self.indexer.has_work_left()) || is_due()) {
                engine.checkpointer.wait(POLL_INTERVAL);
            }
        }
        if engine.is_durable() && !engine.is_replica { self.checkpoint(engine, true) } else { Ok(()) }
    }
}

/// How long changes wait for a checkpoint if few pile up.
fn period(changed_queues: usize, disk_is_low: bool) -> Duration {
    let intervals = (1 + changed_queues / QUEUES_PER_INTERVAL).min(MAX_INTERVALS) as u32;
    if disk_is_low { 2 * POLL_INTERVAL } else { intervals * CHECKPOINT_INTERVAL }
}
