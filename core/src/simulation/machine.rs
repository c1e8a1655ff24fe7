//! A broker on a fake disk and clock, whose workers the test runs step by step.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use tokio::runtime::{Builder, Runtime};

use super::time::Time;
use crate::api::client::Client;
use crate::broker::Broker;
use crate::broker::forwarder::Forwarder;
use crate::broker::sessions::ClientInfo;
use crate::engine::{Checkpointer, Engine, Environment, Health, LogWriter};
use crate::shard::{Limits, Snapshot};
use crate::store::{Disk, FakeDisk, Folder};
use crate::types::budget::MemoryBudget;
use crate::types::delivery::Event;
use crate::types::message::Dialects;
use crate::types::options::Options;
use crate::types::peer::Peer;
use crate::types::shard_id::ShardId;
use crate::types::stats::QueueStats;

/// So small that a few hundred messages reach every path.
pub(super) const TINY: Limits = Limits {
    segment_bytes: 8 << 10,
    write_cache_bytes: 4 << 10,
    read_ahead_bytes: 16 << 10,
    unwritten_bytes: 1 << 20,
    checkpoint_bytes: 1 << 20,
    checkpoint_items: 1 << 20,
    near_timers: 1,
    work: 24,
};

/// Publishers are blocked while less than this is free.
pub(super) const FREE_FLOOR: u64 = 16 << 10;

#[derive(Clone, Copy)]
pub(super) enum Job {
    Write,
    Sync,
    Load,
    Tick,
    Forward,
    BeginCheckpoint,
    SaveCheckpoint,
    /// All that can be reclaimed now.
    Reclaim,
    ReclaimSlice,
    PlanReclaiming,
}

/// One run of a broker. Its workers move only when told to. An error is the disk failing.
pub(super) struct Machine {
    pub broker: Broker,
    pub disk: FakeDisk,
    workers: Vec<Workers>,
    /// Gives calls the timers that they ask for, which never fire, and one thread for reading files.
    runtime: Runtime,
}

struct Workers {
    engine: Arc<Engine>,
    writer: LogWriter,
    checkpointer: Checkpointer,
    snapshot: Option<Snapshot>,
    forwarder: Forwarder,
}

pub(super) fn no_waker() -> Context<'static> {
    Context::from_waker(Waker::noop())
}

pub(super) fn events(client: &mut Client) -> Vec<Event> {
    let mut events = Vec::new();
    let _ = client.poll_events(&mut no_waker(), &mut events);
    events
}

impl Machine {
    /// Has one scratch shard after the durable ones.
    pub(super) fn start(disk: &FakeDisk, time: &Time, durable_shards: u8) -> io::Result<Self> {
        Self::start_within(MemoryBudget::new(1 << 20), disk, time, durable_shards)
    }

    pub(super) fn start_within(
        budget: MemoryBudget,
        disk: &FakeDisk,
        time: &Time,
        durable_shards: u8,
    ) -> io::Result<Self> {
        let environment = Environment {
            clock: time.clock(),
            dialects: Dialects::default(),
            max_checks: crate::types::topic::options::DEFAULT_MAX_CHECKS,
            health: Arc::new(Health::new(FREE_FLOOR)),
            budget,
        };
        let open = |number: u8| {
            let durable = number < durable_shards;
            let disk: Arc<dyn Disk> = Arc::new(if durable { disk.clone() } else { FakeDisk::default() });
            let folder = Folder { disk, path: format!("shard-{number}").into(), durable };
            Engine::open(folder, ShardId(number.into()), TINY, environment.clone()).map(Arc::new)
        };
        let engines = (0..=durable_shards).map(open).collect::<io::Result<_>>()?;
        let broker = Broker::assemble(engines, Options::new(""), environment)?;
        let workers = broker.0.shards.engines().into_iter().map(|(number, engine)| Workers {
            engine: engine.clone(),
            writer: LogWriter::new(&engine),
            checkpointer: Checkpointer::default(),
            snapshot: None,
            forwarder: Forwarder::new(broker.clone(), broker.0.shards.clone(), number, &engine),
        });
        let runtime = Builder::new_current_thread().enable_time().max_blocking_threads(1).build()?;
        let mut machine = Self { workers: workers.collect(), broker, disk: disk.clone(), runtime };
        machine.on_all_shards(&[Job::Sync])?;
        Ok(machine)
    }

    pub(super) fn shards(&self) -> usize {
        self.workers.len()
    }

    pub(super) fn connect(&self) -> Client {
        let address = ([127, 0, 0, 1], 1).into();
        let peer = Peer::new(address, address);
        let identity = self.runtime.block_on(self.broker.log_in("guest", b"guest", &peer)).unwrap();
        self.broker.open(identity, "/", ClientInfo::new("simulation", peer)).unwrap()
    }

    pub(super) fn stats(&self, queue: &str) -> QueueStats {
        let place = self.broker.0.vhost("/").unwrap().read().queue(queue).unwrap().addr;
        self.broker.0.shards.queue_stats(place)
    }

    /// The first bodies in a queue, as the message browser reads them.
    pub(super) fn browse(&self, queue: &str) -> Vec<bytes::Bytes> {
        let place = self.broker.0.vhost("/").unwrap().read().queue(queue).unwrap().addr;
        let engine = &self.workers[place.shard.index()].engine;
        let end = engine.with(|shard| shard.inspect().lane_ends(place.key, false))[0];
        engine.browse(place.key, 0, 0..end).into_iter().map(|browsed| browsed.message.unwrap().body()).collect()
    }

    /// What the shards have reported about messages that they cannot read.
    pub(super) fn read_problems(&self) -> Vec<String> {
        let incidents =
            self.workers.iter().flat_map(|workers| workers.engine.with(|shard| shard.inspect().take_incidents()));
        incidents.flatten().filter_map(|incident| incident.problem).collect()
    }

    /// Runs the first shard's loader, and returns whether it had anything to do.
    pub(super) fn load(&self) -> bool {
        self.workers[0].engine.load().unwrap()
    }

    /// How many pages of labels the first shard's index has.
    pub(super) fn label_pages(&self) -> u64 {
        self.workers[0].engine.store().index.label_pages()
    }

    /// Returns whether the disk is low.
    pub(super) fn measure_disk(&self) -> bool {
        let health = &self.broker.0.environment.health;
        health.measure(&self.disk);
        health.disk_is_low()
    }

    pub(super) fn run(&mut self, shard: usize, job: Job) -> io::Result<()> {
        let Workers { engine, writer, checkpointer, snapshot, forwarder } = &mut self.workers[shard];
        match job {
            Job::Write => _ = writer.step(engine, false)?,
            Job::Sync => _ = writer.step(engine, true)?,
            Job::Load => _ = engine.load()?,
            Job::Tick => self.broker.0.delete_unused_queues(
                engine,
                engine.with(|shard| (shard.handle_tick(), shard.take_pending_deletes()).1),
            ),
            Job::Forward => _ = forwarder.poll_step(&mut no_waker()),
            Job::BeginCheckpoint => _ = snapshot.get_or_insert_with(|| Checkpointer::begin(engine, false)),
            Job::SaveCheckpoint => {
                if let Some(ready) =
                    snapshot.take_if(|taken| !engine.is_durable() || engine.is_synced(taken.mark.position))
                {
                    checkpointer.save(engine, &ready)?;
                }
            }
            Job::Reclaim => {
                while checkpointer.reclaim_slice(engine)? {}
                checkpointer.plan_reclaiming(engine)?;
                while checkpointer.reclaim_slice(engine)? {}
            }
            Job::ReclaimSlice => _ = checkpointer.reclaim_slice(engine)?,
            Job::PlanReclaiming => checkpointer.plan_reclaiming(engine)?,
        }
        let budget = self.broker.memory_budget();
        assert!(budget.used() <= budget.limit(), "{} bytes are in use", budget.used());
        Ok(())
    }

    /// Reclaims all that it can in the first shard, and returns how many slices that took.
    pub(super) fn count_reclaim_slices(&mut self) -> usize {
        let Workers { engine, checkpointer, .. } = &mut self.workers[0];
        (1..).find(|_| !checkpointer.reclaim_slice(engine).unwrap()).unwrap()
    }

    pub(super) fn on_all_shards(&mut self, jobs: &[Job]) -> io::Result<()> {
        (0..self.shards()).try_for_each(|shard| jobs.iter().try_for_each(|&job| self.run(shard, job)))
    }

    /// Gives all workers one turn.
    pub(super) fn turn(&mut self) -> io::Result<()> {
        for shard in 0..self.shards() {
            self.run(shard, Job::SaveCheckpoint)?;
            if self.workers[shard].engine.with(|shard| shard.checkpoints().is_due_for_checkpoint()) {
                self.run(shard, Job::BeginCheckpoint)?;
            }
        }
        self.on_all_shards(&[Job::Tick, Job::Forward, Job::Write, Job::Load])
    }

    pub(super) fn checkpoint(&mut self) -> io::Result<()> {
        self.on_all_shards(&[Job::BeginCheckpoint, Job::Write, Job::SaveCheckpoint, Job::Reclaim])
    }

    /// Runs the workers until a client's call has succeeded.
    pub(super) fn drive<T>(&mut self, call: impl Future<Output = crate::types::error::Result<T>>) -> io::Result<T> {
        self.attempt(call)?.map_err(io::Error::other)
    }

    /// Runs the workers until a client's call is done.
    pub(super) fn attempt<T>(&mut self, call: impl Future<Output = T>) -> io::Result<T> {
        let mut call = pin!(call);
        let handle = self.runtime.handle().clone();
        let _context = handle.enter();
        for _ in 0..1000 {
            // The second look follows any read that the first began, so that its speed changes nothing.
            for _ in 0..2 {
                if let Poll::Ready(outcome) = call.as_mut().poll(&mut no_waker()) {
                    return Ok(outcome);
                }
                let (done, reads_are_done) = std::sync::mpsc::channel::<()>();
                handle.spawn_blocking(|| drop(done));
                reads_are_done.recv().unwrap_err();
            }
            self.turn()?;
        }
        Err(io::Error::other("a call never finishes"))
    }

    /// Syncs, and then lets the log say so, as a broker does once it has been idle for a moment.
    pub(super) fn come_to_rest(&mut self) -> io::Result<()> {
        self.on_all_shards(&[Job::Sync])?;
        for workers in self.workers.iter() {
            workers.engine.with(|shard| shard.journal().force_frame());
        }
        self.on_all_shards(&[Job::Sync])
    }

    /// The clients must be gone.
    pub(super) fn stop(&mut self) -> io::Result<()> {
        self.on_all_shards(&[Job::Write, Job::SaveCheckpoint])?;
        for Workers { engine, writer, checkpointer, .. } in &mut self.workers {
            let snapshot = Checkpointer::begin(engine, true);
            writer.step(engine, true)?;
            checkpointer.save(engine, &snapshot)?;
        }
        Ok(())
    }
}
