//! A shard at work: its lock, its files, and the workers that move data between the two.

mod browse;
mod census;
mod health;
mod reads;
mod replica;
mod rows;
#[cfg_attr(simulation, allow(dead_code))]
mod workers;

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use std::time::Instant;

use parking_lot::Mutex;
use tokio::sync::Notify;

pub(crate) use self::health::Health;
#[cfg(not(simulation))]
pub(crate) use self::workers::Workers;
#[cfg(test)]
pub(crate) use self::workers::checkpointer::Checkpointer;
use self::workers::signal::Signal;
#[cfg(simulation)]
pub(crate) use self::workers::simulated::Workers;
#[cfg(test)]
pub(crate) use self::workers::writer::LogWriter;
use crate::shard::{Limits, LoadRequest, MemoryPressure, Position, Shard};
use crate::store::{Folder, Store, recover_shard};
use crate::types::budget::{Charge, MemoryBudget, MemoryUse};
use crate::types::error::{Error, Result};
use crate::types::message::Dialects;
use crate::types::options::Options;
use crate::types::shard_id::ShardId;
use crate::types::time::Clock;

/// What all shards of a broker share.
#[derive(Clone)]
pub(crate) struct Environment {
    pub clock: Clock,
    pub dialects: Dialects,
    pub max_checks: u32,
    pub health: Arc<Health>,
    pub budget: MemoryBudget,
}

impl Environment {
    pub(crate) fn new(options: &Options) -> Self {
        let health = Arc::new(Health::new(options.disk_free_floor));
        Self {
            clock: Clock::system(),
            dialects: Dialects(options.dialects.clone()),
            max_checks: options.topics.max_checks,
            health,
            budget: MemoryBudget::for_messages_up_to(options.memory_limit_or_default(), options.max_message_size),
        }
    }
}

/// What a shard's lock guards.
struct Locked {
    shard: Shard,
    /// The shard's own memory, as the budget knows it.
    memory: Charge,
}

/// The budget hears of a shard's memory in steps of this size, so that most holds of the lock do not touch it.
const MEMORY_STEP: usize = 16 << 10;

pub(crate) struct Engine {
    shard: Mutex<Locked>,
    /// Loads that wait for memory. Only the loader uses them.
    postponed_loads: Mutex<Vec<LoadRequest>>,
    store: Store,
    limits: Limits,
    environment: Environment,
    /// A copy of the shard's fsynced position, which waiters can read without the lock.
    synced: AtomicU64,
    has_synced: Notify,
    writer: Signal,
    loader: Signal,
    checkpointer: Signal,
    pub ticker: Notify,
    shipper: Notify,
    is_replica: bool,
    is_retired: AtomicBool,
    /// The simulation has no thread to own it.
    #[cfg(simulation)]
    log_writer: Mutex<Option<workers::writer::LogWriter>>,
}

impl Engine {
    pub(crate) fn open(folder: Folder, number: ShardId, limits: Limits, environment: Environment) -> io::Result<Self> {
        let engine = Self::new(recover_shard(folder, number, limits, environment.clock.read())?, limits, environment);
        let rows = engine.intent_rows()?;
        engine.with(|shard| shard.intents().recover(rows)).map(|()| engine)
    }

    pub(crate) fn new((store, mut shard): (Store, Shard), limits: Limits, environment: Environment) -> Self {
        environment.health.measure(&*store.folder.disk);
        shard.set_dialects(environment.dialects.clone());
        shard.set_max_checks(environment.max_checks);
        Self {
            is_replica: shard.journal().replication.is_some(),
            synced: AtomicU64::new(shard.journal().synced.0),
            shard: Mutex::new(Locked { shard, memory: environment.budget.charge(MemoryUse::Queues, 0) }),
            postponed_loads: Mutex::default(),
            store,
            limits,
            environment,
            has_synced: Notify::new(),
            writer: Signal::default(),
            loader: Signal::default(),
            checkpointer: Signal::default(),
            ticker: Notify::new(),
            shipper: Notify::new(),
            is_retired: AtomicBool::new(false),
            #[cfg(simulation)]
            log_writer: Mutex::default(),
        }
    }

    pub(crate) fn is_durable(&self) -> bool {
        self.store.folder.durable
    }

    /// Runs `work` under the shard's lock, then wakes the workers and clients that it has made ready. It logs at most
    /// one frame, unless `work` requests an fsync midway.
    pub(crate) fn with<T>(&self, work: impl FnOnce(&mut Shard) -> T) -> T {
        let now = self.environment.clock.read();
        let health = &self.environment.health;
        let mut locked = self.shard.try_lock().unwrap_or_else(|| {
            let asked_at = Instant::now();
            let locked = self.shard.lock();
            health.lock_wait_times.add_time(asked_at.elapsed());
            locked
        });
        let locked_at = Instant::now();
        let Locked { shard, memory } = &mut *locked;
        let guard = AbortOnPanic;
        shard.begin(now);
        shard.set_memory_pressure(self.memory_pressure());
        let result = work(shard);
        let effects = shard.end();
        std::mem::forget(guard);
        memory.set(shard.memory() / MEMORY_STEP * MEMORY_STEP);
        drop(locked);
        health.lock_hold_times.add_time(locked_at.elapsed());

        let wakeups = effects.wakeups;
        for (is_wanted, signal) in
            [(wakeups.writer, &self.writer), (wakeups.loader, &self.loader), (wakeups.checkpointer, &self.checkpointer)]
        {
            if is_wanted {
                signal.notify();
            }
        }
        if wakeups.ticker {
            self.ticker.notify_one();
        }
        if wakeups.shipper {
            self.shipper.notify_one();
        }
        for waker in effects.wakers {
            waker.wake();
        }
        result
    }

    fn memory_pressure(&self) -> MemoryPressure {
        let budget = &self.environment.budget;
        let queue_state = budget.used_for(MemoryUse::Queues);
        MemoryPressure {
            is_tight: budget.is_tight(),
            has_much_queue_state: queue_state > budget.limit() / 4,
            has_no_room_for_ids: queue_state > budget.limit() / 2,
        }
    }

    #[inline]
    pub(crate) fn is_synced(&self, position: Position) -> bool {
        self.synced.load(Ordering::Acquire) >= position.0
    }

    /// Waits until the log is fsynced up to `position`. The fsync must have been requested.
    pub(crate) async fn synced(&self, position: Position) -> Result<()> {
        loop {
            let has_synced = self.has_synced.notified();
            if self.is_synced(position) {
                return Ok(());
            }
            if self.is_retired.load(Ordering::Acquire) {
                return Err(Error::Unavailable("a queue lost its leader meanwhile".into()));
            }
            tokio::select! {
                () = has_synced => {}
                problem = self.environment.health.failure() => return Err(Error::Storage(problem)),
            }
        }
    }
}

/// A shard that a panic left half changed must not serve or save anything more. Its log is whole, so a restart is safe.
struct AbortOnPanic;

impl Drop for AbortOnPanic {
    fn drop(&mut self) {
        if !cfg!(test) {
            std::process::abort();
        }
    }
}
