//! Messages whose senders are gone, waiting for their time.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{BEQUESTS, parse_row, retained, row_value, vhost_of};
use crate::broker::Shared;
use crate::client::Outbox;
use crate::engine::Engine;
use crate::error::Result;
use crate::message::Message;
use crate::shard::Command;
use crate::time::{Millis, NEVER, Timestamp};
use crate::topology::{Origin, Router};

/// Flags, then a time: when it is due if `IS_DUE` is set, and else its delay.
const HEADER_LEN: usize = 9;
const RETAIN: u8 = 1;
const IS_DUE: u8 = 2;

/// What one client leaves behind.
#[derive(Debug)]
pub(crate) struct Estate {
    pub key: Vec<u8>,
    pub message: Message,
    pub retain: bool,
}

impl Estate {
    /// The row while its client is connected. Found at a start, it falls due after `delay`.
    pub(crate) fn row_with_delay(&self, delay: Millis) -> Result<Command> {
        self.row(0, delay)
    }

    fn row(&self, flags: u8, time: u64) -> Result<Command> {
        let mut header = [flags | (u8::from(self.retain) * RETAIN); HEADER_LEN];
        header[1..].copy_from_slice(&time.to_le_bytes());
        let value = row_value(&header, &self.message.parts().to_draft(None))?;
        Ok(Command::Row { key: self.key.clone(), value: Some(value) })
    }

    pub(crate) fn removal(self) -> Command {
        Command::Row { key: self.key, value: None }
    }

    /// Its sender's permissions were checked when it was left.
    fn execute(self, shared: &Shared) {
        let mut outbox = Outbox::new(Arc::default());
        let mut publish = || -> Result<()> {
            let vhost = shared.vhost(vhost_of(&self.key).unwrap_or_default())?;
            let (draft, environment) = (self.message.parts().to_draft(None), &shared.environment);
            if self.retain {
                let (owner, command) = retained::command(&vhost.name, &draft, (environment.clock)())?;
                outbox.command(0, owner, command);
                outbox.flush(&shared.shards);
            }
            let mut router = Router::default();
            let hops = router.route(&vhost, &draft, Origin::DeadLetter, &environment.dialects)?;
            outbox.stage(&draft, hops, None, &environment.dialects)
        };
        if let Err(error) = publish() {
            tracing::debug!(%error, "a message that a client left behind is dropped");
        }
        outbox.command(0, BEQUESTS, self.removal());
        outbox.flush(&shared.shards);
    }
}

/// Its lock is taken before a vhost's and a shard's, and is held until the row has changed too.
#[derive(Default)]
pub(crate) struct Bequests {
    waiting: Mutex<Waiting>,
    changed: Notify,
}

#[derive(Default)]
struct Waiting {
    by_key: BTreeMap<Vec<u8>, (Timestamp, Estate)>,
    by_time: BTreeSet<(Timestamp, Vec<u8>)>,
}

impl Waiting {
    fn insert(&mut self, due: Timestamp, estate: Estate) {
        self.remove(&estate.key);
        self.by_time.insert((due, estate.key.clone()));
        self.by_key.insert(estate.key.clone(), (due, estate));
    }

    fn remove(&mut self, key: &[u8]) -> Option<(Timestamp, Estate)> {
        let (key, (due, estate)) = self.by_key.remove_entry(key)?;
        self.by_time.remove(&(due, key));
        Some((due, estate))
    }
}

impl Bequests {
    pub(super) fn load(engine: &Engine, now: Timestamp) -> io::Result<Self> {
        let mut waiting = Waiting::default();
        for (key, value) in engine.rows(BEQUESTS)? {
            let ([flags, time @ ..], message) = parse_row::<HEADER_LEN>(value)?;
            let due = u64::from_le_bytes(time).saturating_add(if flags & IS_DUE == 0 { now } else { 0 });
            waiting.insert(due, Estate { key, message, retain: flags & RETAIN != 0 });
        }
        Ok(Self { waiting: Mutex::new(waiting), changed: Notify::new() })
    }

    pub(crate) fn schedule(&self, shared: &Shared, estate: Estate, delay: Millis) -> Result<()> {
        let due = (shared.environment.clock)().saturating_add(delay);
        let row = estate.row(IS_DUE, due)?;
        let mut waiting = self.waiting.lock();
        shared.shards.get(0).with(|shard| shard.commit(BEQUESTS, row));
        waiting.insert(due, estate);
        self.changed.notify_one();
        Ok(())
    }

    /// Ends the wait of the one under `key`. It is published if it is due, or if `publish` is set.
    pub(crate) fn conclude(&self, shared: &Shared, key: &[u8], publish: bool) {
        let mut waiting = self.waiting.lock();
        match waiting.remove(key) {
            Some((due, estate)) if publish || due <= (shared.environment.clock)() => estate.execute(shared),
            Some((_, estate)) => shared.shards.get(0).with(|shard| shard.commit(BEQUESTS, estate.removal())),
            None => {}
        }
    }

    pub(super) fn forget(&self, prefix: &[u8]) {
        let mut waiting = self.waiting.lock();
        waiting.by_key.retain(|key, _| !key.starts_with(prefix));
        waiting.by_time.retain(|(_, key)| !key.starts_with(prefix));
    }

    /// Publishes the first if it is due. Returns how long to wait before the next call.
    fn execute_next(&self, shared: &Shared) -> Millis {
        let mut waiting = self.waiting.lock();
        let Some((due, key)) = waiting.by_time.first().cloned() else { return NEVER };
        let wait = due.saturating_sub((shared.environment.clock)());
        if wait == 0
            && let Some((_, estate)) = waiting.remove(&key)
        {
            estate.execute(shared);
        }
        wait
    }
}

pub(super) async fn execute_when_due(shared: &Shared) {
    let bequests = &shared.kept.bequests;
    loop {
        match bequests.execute_next(shared) {
            0 => tokio::task::coop::consume_budget().await,
            millis => drop(tokio::time::timeout(Duration::from_millis(millis), bequests.changed.notified()).await),
        }
    }
}
