//! Node sessions that have consumers and no stream. Their messages stay theirs until they return, or their session ends.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::stream::{FuturesUnordered, StreamExt};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep, timeout};

use super::LeaderHandle;
use super::attendance::{self, AttendedQueues};
use crate::broker::BrokerState;
use crate::broker::cluster::Cluster;
use crate::broker::rpc::{RpcContext, ShardRpc};
use crate::broker::topology::QueueAddr;
use crate::shard::{CATALOG, Cancel, Shard};
use crate::types::error::Result;
use crate::types::ids::{ClientId, QueueId};
use crate::types::planted::Planted;
use crate::types::shard_id::ShardId;

/// How long a new leader delivers nothing from the queues that an absent node has consumed from.
const GRACE: Duration = Duration::from_millis(300);

/// A node that is in the cluster and cannot reach the leader loses its messages after this long.
const LONGEST_ABSENCE: Duration = Duration::from_secs(30);

/// How long the other shards have to deliver the acknowledgements that a lost node has committed there.
const INTENTS_TIMEOUT: Duration = Duration::from_secs(3);

const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// How many queues or consumers are dealt with in one hold of the shard's lock.
pub(super) const PER_LOCK: usize = 256;

/// By the epoch of the session.
#[derive(Default)]
pub(super) struct Absences(Mutex<BTreeMap<u64, Absence>>);

pub(super) struct Absence {
    pub queues: AttendedQueues,
    /// The clients whose consumers are still in the shard, if this leader has served the session.
    pub clients: Option<Vec<ClientId>>,
    since: Instant,
    stage: Stage,
    /// Whether auto-delete queues go with its consumers. They outlast a crash of the whole cluster, as on one node.
    may_delete: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    QueuesStopped,
    Waiting,
    Ending,
}

impl Absences {
    pub(super) fn take(&self, session: u64) -> Option<Absence> {
        self.0.lock().remove(&session)
    }

    /// Notes that a session's stream has ended.
    pub(super) fn begin(&self, session: u64, queues: AttendedQueues, clients: Vec<ClientId>) {
        let (since, stage) = (Instant::now(), Stage::Waiting);
        self.0.lock().insert(session, Absence { queues, clients: Some(clients), since, stage, may_delete: true });
    }
}

impl LeaderHandle {
    /// Makes the queues wait for the consumers of the last leader. It blocks.
    pub(crate) fn await_last_consumers(&self, has_seen_last_leader: bool) -> io::Result<()> {
        for (session, queues) in attendance::read_all(&self.engine)? {
            if Planted::ForgottenHoldings.is_on() {
                continue;
            }
            self.each_queue(&queues, |shard, queue| shard.consumers().await_session(queue, session, queues[&queue]));
            let (since, stage, may_delete) = (Instant::now(), Stage::QueuesStopped, has_seen_last_leader);
            self.absences.0.lock().insert(session, Absence { queues, clients: None, since, stage, may_delete });
        }
        Ok(())
    }

    pub(super) fn each_queue(&self, queues: &AttendedQueues, mut visit: impl FnMut(&mut Shard, QueueId)) {
        for chunk in Vec::from_iter(queues.keys().copied()).chunks(PER_LOCK) {
            self.engine.with(|shard| chunk.iter().for_each(|&queue| visit(shard, queue)));
        }
    }

    /// Runs while this node leads the shard.
    pub(crate) async fn watch_absences(self: Arc<Self>, shared: Arc<BrokerState>, cluster: Arc<Cluster>) {
        let mut ending = FuturesUnordered::new();
        loop {
            for (&session, absence) in self.absences.0.lock().iter_mut() {
                let absent_for = absence.since.elapsed();
                if absence.stage == Stage::QueuesStopped && absent_for >= GRACE {
                    absence.stage = Stage::Waiting;
                    self.each_queue(&absence.queues, |shard, queue| shard.consumers().go_on_without(queue, session));
                }
                if absence.stage != Stage::Ending && (cluster.has_ended(session) || absent_for >= LONGEST_ABSENCE) {
                    absence.stage = Stage::Ending;
                    ending.push(self.give_up(&shared, &cluster, session));
                }
            }
            tokio::select! {
                Some(()) = ending.next() => {}
                () = sleep(POLL_INTERVAL) => {}
            }
        }
    }

    /// Returns a session's messages to their queues.
    async fn give_up(&self, shared: &Arc<BrokerState>, cluster: &Cluster, session: u64) {
        // One of its transactions may have been committed in another shard, with acknowledgements for this one.
        let own = self.engine.with(|shard| shard.id());
        let others: Vec<_> = cluster.membership.borrow().replicated_shards().filter(|&shard| shard != own).collect();
        let _ = timeout(INTENTS_TIMEOUT, async {
            let _ = cluster.joined.subscribe().wait_for(Option::is_some).await;
            join_all(others.iter().map(|&shard| shared.call(QueueAddr::of(shard, CATALOG), AwaitIntents(own)))).await
        })
        .await;
        // The lock is kept, so that a stream of that session cannot begin in between.
        let mut all = self.absences.0.lock();
        let is_ending = all.get(&session).is_some_and(|absence| absence.stage == Stage::Ending);
        let Some(absence) = is_ending.then(|| all.remove(&session)).flatten() else { return };
        for clients in absence.clients.unwrap_or_default().chunks(PER_LOCK) {
            self.engine.with(|shard| {
                clients.iter().for_each(|&client| drop(shard.consumers().cancel_all_of(client, Cancel::Release)));
            });
        }
        self.each_queue(&absence.queues, |shard, queue| {
            shard.consumers().stop_awaiting(queue, session, absence.may_delete);
            attendance::set_row(shard, session, queue, None);
        });
    }
}

/// Answers once this shard has had all its parts of the intents that are open now.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct AwaitIntents(ShardId);

impl ShardRpc for AwaitIntents {
    type Response = ();

    async fn run(self, at: RpcContext) -> Result<()> {
        crate::broker::courier::await_intents(&at.engine, Some(self.0)).await;
        Ok(())
    }
}
