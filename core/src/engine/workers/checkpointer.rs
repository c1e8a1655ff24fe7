//! When to take a checkpoint and when to reclaim space.

use std::io;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::indexer::Indexer;
use crate::engine::Engine;
use crate::shard::{Position, Snapshot};
use crate::store::Reclaimer;

const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(5);
const POLL_INTERVAL: Duration = Duration::from_millis(250);
const RECLAIM_PAUSE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Checkpointer {
    reclaimer: Reclaimer,
    indexer: Indexer,
    /// Space below this position may be reclaimed. Each checkpoint advances it.
    reclaim_below: Position,
    saved_since_reclaim: bool,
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
        engine.store.index.save(snapshot)?;
        engine.with(|shard| shard.checkpoints().handle_saved(snapshot));
        self.indexer.mark_changed_topics(snapshot);
        self.reclaim_below = snapshot.stored_below;
        self.saved_since_reclaim = true;
        Ok(())
    }

    pub(crate) fn reclaim(&mut self, engine: &Engine) -> io::Result<()> {
        self.saved_since_reclaim = false;
        let _writes_paused = engine.store.index.pause_writes();
        self.reclaimer.pass(&engine.store, self.reclaim_below, engine.limits.segment_bytes)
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
        let mut next_reclaim = Instant::now();
        while !should_stop() && !engine.is_retired.load(Ordering::Acquire) {
            health.measure(&*engine.store.folder.disk);
            let period = if health.disk_is_low() { 2 * POLL_INTERVAL } else { CHECKPOINT_INTERVAL };
            let is_time = last_checkpoint.elapsed() >= period;
            if engine.with(|shard| {
                shard.checkpoints().is_due_for_checkpoint() || (is_time && shard.checkpoints().has_unsaved_changes())
            }) {
                self.checkpoint(engine, false)?;
                last_checkpoint = Instant::now();
            }
            let may_index = !health.disk_is_low();
            if may_index {
                let _writes_paused = engine.store.index.pause_writes();
                self.indexer.pass(engine)?;
            }
            let started = Instant::now();
            if started >= next_reclaim && (self.saved_since_reclaim || self.reclaimer.has_work_left()) {
                self.reclaim(engine)?;
                next_reclaim = Instant::now() + RECLAIM_PAUSE.max(3 * started.elapsed());
            }
            if !((may_index && self.indexer.has_work_left())
                || engine.with(|shard| shard.checkpoints().is_due_for_checkpoint()))
            {
                engine.checkpointer.wait(POLL_INTERVAL);
            }
        }
        if engine.is_durable() && !engine.is_replica { self.checkpoint(engine, true) } else { Ok(()) }
    }
}
