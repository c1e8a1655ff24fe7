//! The threads that do a shard's I/O, so that none of it happens under the shard's lock.

pub(super) mod checkpointer;
mod compactor;
mod indexer;
pub(super) mod signal;
#[cfg(simulation)]
pub(super) mod simulated;
pub(super) mod writer;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::Duration;
use std::{io, thread};

use self::checkpointer::Checkpointer;
use self::signal::Signal;
use self::writer::LogWriter;
use super::Engine;

/// The threads of one shard. An error in any of them fails the broker.
pub(crate) struct Workers {
    engine: Arc<Engine>,
    /// The workers in the order in which they stop: the last checkpoint needs the writer.
    threads: Vec<Worker>,
}

struct Worker {
    thread: JoinHandle<()>,
    stop: Arc<AtomicBool>,
    signal: fn(&Engine) -> &Signal,
}

type Job = fn(&Engine, &dyn Fn() -> bool) -> io::Result<()>;

impl Workers {
    pub(crate) fn start(engine: &Arc<Engine>) -> io::Result<Self> {
        let mut workers = Self { engine: engine.clone(), threads: Vec::new() };
        workers.spawn("writer", |engine| &engine.writer, |engine, stop| LogWriter::new(engine).run(engine, stop))?;
        workers.spawn(
            "checkpointer",
            |engine| &engine.checkpointer,
            |engine, stop| Checkpointer::default().run(engine, stop),
        )?;
        workers.spawn("loader", |engine| &engine.loader, run_loader)?;
        Ok(workers)
    }

    fn spawn(&mut self, name: &'static str, signal: fn(&Engine) -> &Signal, job: Job) -> io::Result<()> {
        let engine = self.engine.clone();
        let stop = Arc::new(AtomicBool::new(false));
        let stop_requested = stop.clone();
        let thread = thread::Builder::new().name(name.into()).spawn(move || {
            let outcome = catch_unwind(AssertUnwindSafe(|| job(&engine, &|| stop_requested.load(Ordering::Acquire))));
            if let Err(error) = outcome.unwrap_or_else(|_| Err(io::Error::other(format!("the {name} broke down")))) {
                engine.environment.health.fail(error.to_string());
            }
        })?;
        self.threads.insert(0, Worker { thread, stop, signal });
        Ok(())
    }
}

/// Blocks until the last checkpoint is saved.
impl Drop for Workers {
    fn drop(&mut self) {
        for worker in self.threads.drain(..) {
            worker.stop.store(true, Ordering::Release);
            (worker.signal)(&self.engine).notify();
            let _ = worker.thread.join();
        }
    }
}

/// How often loads that wait for memory are tried again.
const RETRY_FOR_MEMORY: Duration = Duration::from_millis(20);

fn run_loader(engine: &Engine, should_stop: &dyn Fn() -> bool) -> io::Result<()> {
    while !should_stop() {
        if !engine.load()? {
            engine.loader.wait(if engine.has_postponed_loads() { RETRY_FOR_MEMORY } else { Duration::from_secs(3600) });
        }
    }
    Ok(())
}
