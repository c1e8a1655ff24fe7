//! A shard's workers as tasks on the simulation's one thread. They take the same steps as the threads of a real broker.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::checkpointer::Checkpointer;
use super::writer::{LogWriter, Step};
use crate::engine::Engine;

pub(crate) struct Workers(JoinSet<()>);

impl Workers {
    pub(crate) fn start(engine: &Arc<Engine>) -> io::Result<Self> {
        let engine = engine.clone();
        let mut tasks = JoinSet::new();
        tasks.spawn(async move {
            if let Err(error) = tokio::try_join!(write(&engine), checkpoint(&engine), load(&engine)) {
                engine.environment.health.fail(error.to_string());
            }
        });
        Ok(Self(tasks))
    }
}

impl Engine {
    /// Also for a reader that would block until the writer has caught up.
    pub(in crate::engine) fn step_writer(&self) -> io::Result<Step> {
        self.log_writer.lock().get_or_insert_with(|| LogWriter::new(self)).step(self, false)
    }
}

async fn write(engine: &Engine) -> io::Result<()> {
    loop {
        if engine.step_writer()? == Step::Nothing {
            engine.writer.for_task.notified().await;
        }
        sleep(engine.store.folder.simulated_delay()).await;
    }
}

async fn checkpoint(engine: &Engine) -> io::Result<()> {
    let mut checkpointer = Checkpointer::default();
    loop {
        let period = Duration::from_millis(fastrand::u64(200..5000));
        let _ = timeout(period, engine.checkpointer.for_task.notified()).await;
        if !engine
            .with(|shard| shard.checkpoints().is_due_for_checkpoint() || shard.checkpoints().has_unsaved_changes())
        {
            continue;
        }
        let snapshot = Checkpointer::begin(engine, false);
        while engine.is_durable() && !engine.with(|shard| shard.journal().is_safe(snapshot.mark.position)) {
            sleep(Duration::from_millis(5)).await;
        }
        checkpointer.save(engine, &snapshot)?;
        while checkpointer.reclaim_slice(engine)? {}
        checkpointer.plan_reclaiming(engine)?;
    }
}

async fn load(engine: &Engine) -> io::Result<()> {
    loop {
        while engine.load()? {
            sleep(Duration::from_millis(1)).await;
        }
        engine.loader.for_task.notified().await;
    }
}
