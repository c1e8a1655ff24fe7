//! Last wills: storing them, and publishing them once their client is gone and their delay has passed.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, watch};

use super::{ADDR, SHARD, WILLS, parse_row, retained, row_value, vhost_of};
use crate::broker::BrokerState;
use crate::broker::courier::await_intents;
use crate::broker::publish::Outbox;
use crate::broker::rpc::{RpcContext, ShardRpc};
use crate::broker::topology::{Origin, Router};
use crate::engine::Engine;
use crate::shard::Command;
use crate::types::error::{Error, Result};
use crate::types::message::Message;
use crate::types::time::{Millis, NEVER, Timestamp};

/// A row's header: flags, a time (the due time if `IS_DUE` is set, else the delay), and the session epoch of the
/// client's node.
const HEADER_LEN: usize = 17;
const RETAIN: u8 = 1;
const IS_DUE: u8 = 2;

const RETRY_WITHOUT_LEASE: Millis = 50;

struct Row {
    flags: u8,
    time: u64,
    session_epoch: u64,
    message: Message,
}

fn read_row(value: Vec<u8>) -> io::Result<Row> {
    let ([flags, numbers @ ..], message) = parse_row::<HEADER_LEN>(value)?;
    let numbers = u128::from_le_bytes(numbers);
    Ok(Row { flags, time: numbers as u64, session_epoch: (numbers >> 64) as u64, message })
}

/// When another will may be published.
enum Next {
    Now,
    WithLease,
    After(Millis),
}

/// A will as it is stored.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct StoredWill {
    pub key: Vec<u8>,
    pub message: Message,
    pub retain: bool,
}

impl StoredWill {
    /// The row that is stored while the client is connected. If it is found after a restart, or after its session epoch
    /// has ended, the will is due `delay` later.
    pub(crate) fn row_with_delay(&self, delay: Millis, session_epoch: Option<u64>) -> Result<Command> {
        self.row(0, delay, session_epoch.unwrap_or(0))
    }

    fn row(&self, flags: u8, time: u64, session_epoch: u64) -> Result<Command> {
        let mut header = [flags | (u8::from(self.retain) * RETAIN); HEADER_LEN];
        header[1..].copy_from_slice([time, session_epoch].map(u64::to_le_bytes).as_flattened());
        let value = row_value(&header, &self.message.parts().to_draft(None))?;
        Ok(Command::Row { key: self.key.clone(), value: Some(value) })
    }

    pub(crate) fn removal(&self) -> Command {
        Command::Row { key: self.key.clone(), value: None }
    }

    /// Publishes the will and removes its row. Permissions were checked when the will was set.
    fn execute(self, shared: &BrokerState, engine: &Arc<Engine>) {
        let mut outbox = Outbox::for_broker(Arc::default());
        let shards = shared.shards.with_local(SHARD, engine.clone());
        let mut publish = || -> Result<()> {
            let vhost = shared.vhost(vhost_of(&self.key).unwrap_or_default())?;
            let draft = self.message.parts().to_draft(None);
            let environment = &shared.environment;
            if self.retain {
                let (owner, command) = retained::command(&vhost.name, &draft, environment.clock.now())?;
                outbox.command(SHARD, owner, command);
                outbox.flush(&shards);
            }
            outbox.tie_next_publish_to(SHARD, &shards);
            outbox.begin_message(&shards);
            let mut router = Router::default();
            let hops = router.route(&vhost, &draft, Origin::DeadLetter, &environment.dialects)?;
            outbox.stage(&draft, hops, None, &environment.dialects)
        };
        if let Err(error) = publish() {
            tracing::debug!(%error, "a message that a client left behind is dropped");
        }
        outbox.command(SHARD, WILLS, self.removal());
        outbox.flush(&shards);
    }
}

/// The wills that wait for their delay. The lock is taken before a vhost's and a shard's, and is held until the row has
/// changed too.
#[derive(Default)]
pub(crate) struct Wills {
    waiting: Mutex<Waiting>,
    changed: Notify,
    /// In a cluster, the keys of the wills that this node's clients have left, until their leader has dealt with them.
    pub(super) on_their_way: watch::Sender<BTreeSet<Vec<u8>>>,
}

#[derive(Default)]
struct Waiting {
    by_key: BTreeMap<Vec<u8>, (Timestamp, StoredWill)>,
    by_time: BTreeSet<(Timestamp, Vec<u8>)>,
}

impl Waiting {
    fn insert(&mut self, due: Timestamp, stored_will: StoredWill) {
        self.remove(&stored_will.key);
        self.by_time.insert((due, stored_will.key.clone()));
        self.by_key.insert(stored_will.key.clone(), (due, stored_will));
    }

    fn remove(&mut self, key: &[u8]) -> Option<(Timestamp, StoredWill)> {
        let (key, (due, stored_will)) = self.by_key.remove_entry(key)?;
        self.by_time.remove(&(due, key));
        Some((due, stored_will))
    }
}

impl BrokerState {
    /// Has a will published after `delay`, unless its row has gone by then. `session` is that of its client's node.
    pub(crate) fn leave_will(self: &Arc<Self>, stored_will: StoredWill, delay: Millis, session: Option<u64>) {
        let Some(session) = session else {
            if delay > 0 {
                self.cast(ADDR, ScheduleWill { stored_will, delay, session });
            }
            return;
        };
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
        let (shared, key) = (self.clone(), stored_will.key.clone());
        shared.mqtt.wills.on_their_way.send_modify(|keys| _ = keys.insert(key.clone()));
        runtime.spawn(async move {
            // Once the session has ended, the leader finds the will by itself.
            let call = ScheduleWill { stored_will, delay, session: Some(session) };
            while shared.shards.is_current(Some(session)) && shared.call(ADDR, call.clone()).await.is_err() {
                tokio::time::sleep(Duration::from_millis(RETRY_WITHOUT_LEASE)).await;
            }
            shared.mqtt.wills.on_their_way.send_modify(|keys| _ = keys.remove(&key));
        });
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ScheduleWill {
    stored_will: StoredWill,
    delay: Millis,
    /// In a cluster the call may be repeated or late, so it counts only while the row is still this session's.
    session: Option<u64>,
}

impl ScheduleWill {
    /// It blocks if there is a session.
    fn apply(self, shared: &BrokerState, engine: &Engine) -> io::Result<()> {
        let Self { stored_will, delay, session } = self;
        let wills = &shared.mqtt.wills;
        let mut waiting = wills.waiting.lock();
        if session.is_some() {
            let mut keys = stored_will.key.clone()..[&stored_will.key[..], &[0]].concat();
            let Some(value) = engine.next_rows(WILLS, &mut keys)?.rows.into_values().next() else { return Ok(()) };
            if Some(read_row(value)?.session_epoch) != session {
                return Ok(());
            }
        }
        let due = shared.environment.clock.now().saturating_add(delay);
        let row = stored_will.row(IS_DUE, due, 0).map_err(io::Error::other)?;
        engine.with(|shard| shard.log_and_apply(WILLS, row));
        waiting.insert(due, stored_will);
        wills.changed.notify_one();
        Ok(())
    }
}

impl ShardRpc for ScheduleWill {
    type Response = ();

    async fn run(self, at: RpcContext) -> Result<()> {
        if self.session.is_none() {
            return self.apply(&at.shared, &at.engine).map_err(|error| Error::Storage(error.to_string()));
        }
        let shared = at.shared.clone();
        at.scan(move |engine| self.apply(&shared, engine)).await?;
        publish_due(&at).await;
        Ok(())
    }
}

/// Publishes the wills that are due, and waits until their queues have them.
async fn publish_due(at: &RpcContext) {
    loop {
        match at.shared.mqtt.wills.publish_next(&at.shared, &at.engine) {
            Next::Now => tokio::task::coop::consume_budget().await,
            Next::WithLease => tokio::time::sleep(Duration::from_millis(RETRY_WITHOUT_LEASE)).await,
            Next::After(_) => return await_intents(&at.engine, None).await,
        }
    }
}

/// Resolves the waiting will under `key`. It is published if it is due or `publish` is set, and otherwise dropped.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ResolveWill {
    pub key: Vec<u8>,
    pub publish: bool,
}

impl ShardRpc for ResolveWill {
    type Response = ();

    async fn run(self, RpcContext { shared, engine, .. }: RpcContext) -> Result<()> {
        let mut waiting = shared.mqtt.wills.waiting.lock();
        match waiting.remove(&self.key) {
            Some((due, stored_will)) if self.publish || due <= shared.environment.clock.now() => {
                stored_will.execute(&shared, &engine)
            }
            Some((_, stored_will)) => engine.with(|shard| shard.log_and_apply(WILLS, stored_will.removal())),
            None => {}
        }
        Ok(())
    }
}

/// Publishes the wills that are due because their node's session has ended, and waits until their queues have them.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct PublishOrphans;

impl ShardRpc for PublishOrphans {
    type Response = ();

    async fn run(self, at: RpcContext) -> Result<()> {
        let shared = at.shared.clone();
        at.scan(move |engine| shared.mqtt.wills.schedule_orphans(&shared, engine)).await?;
        publish_due(&at).await;
        Ok(())
    }
}

impl Wills {
    pub(super) fn clear(&self) {
        *self.waiting.lock() = Waiting::default();
    }

    /// Schedules the stored wills whose clients are gone. It blocks.
    pub(super) fn schedule_orphans(&self, shared: &BrokerState, engine: &Engine) -> io::Result<()> {
        let mut keys = Vec::new()..vec![u8::MAX];
        let now = shared.environment.clock.now();
        while !keys.is_empty() {
            let mut waiting = self.waiting.lock();
            for (key, value) in engine.next_rows(WILLS, &mut keys)?.rows {
                let Row { flags, time, session_epoch, message } = read_row(value)?;
                if !waiting.by_key.contains_key(&key)
                    && shared.shards.cluster().is_none_or(|it| it.has_ended(session_epoch))
                {
                    let due = time.saturating_add(if flags & IS_DUE == 0 { now } else { 0 });
                    waiting.insert(due, StoredWill { key, message, retain: flags & RETAIN != 0 });
                }
            }
        }
        self.changed.notify_one();
        Ok(())
    }

    pub(super) fn forget(&self, prefix: &[u8]) {
        let mut waiting = self.waiting.lock();
        waiting.by_key.retain(|key, _| !key.starts_with(prefix));
        waiting.by_time.retain(|(_, key)| !key.starts_with(prefix));
    }

    /// Publishes the earliest will if it is due.
    fn publish_next(&self, shared: &BrokerState, engine: &Arc<Engine>) -> Next {
        let mut waiting = self.waiting.lock();
        let Some((due, key)) = waiting.by_time.first().cloned() else { return Next::After(NEVER) };
        match due.saturating_sub(shared.environment.clock.now()) {
            // Without a lease, this node may not know all who have subscribed to the will.
            0 if shared.shards.lease().is_none() => Next::WithLease,
            0 => {
                waiting.remove(&key).into_iter().for_each(|(_, stored_will)| stored_will.execute(shared, engine));
                Next::Now
            }
            wait => Next::After(wait),
        }
    }
}

pub(super) async fn publish_when_due(shared: &BrokerState, engine: &Arc<Engine>) {
    let wills = &shared.mqtt.wills;
    loop {
        let wait = |millis| tokio::time::timeout(Duration::from_millis(millis), wills.changed.notified());
        match wills.publish_next(shared, engine) {
            Next::Now => tokio::task::coop::consume_budget().await,
            Next::WithLease => drop(wait(RETRY_WITHOUT_LEASE).await),
            Next::After(millis) => drop(wait(millis).await),
        }
    }
}
