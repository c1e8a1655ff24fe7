//! Work queues. No confirmed job is lost, a repeat is flagged, and a worker on a living node keeps what it holds.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use async_trait::async_trait;
use crossdock_core::{Client, Delivery, Event, Outcome};
use parking_lot::Mutex;

use super::client::{connect, declare, durable, events, eventually, keep_publishing, rest, subscribe};
use super::{Host, Workload};
use crate::facts::{self, Process, Time};
use crate::ledger::{self, Id, Ledger};

/// One in each shard.
pub const JOB_QUEUES: [&str; 3] = ["jobs-a", "jobs-b", "jobs-c"];

#[derive(Default)]
pub struct Jobs([Queue; 3]);

#[derive(Default)]
struct Queue {
    ledger: Ledger,
    /// The latest delivery of each job.
    delivered: Mutex<BTreeMap<Id, Holder>>,
}

#[derive(Clone, Copy, Debug)]
struct Holder {
    process: Process,
    since: Time,
    has_requeued: bool,
    /// The acknowledgement is fsynced.
    is_done: bool,
}

#[async_trait]
impl Workload for Jobs {
    async fn declare(&self, client: &mut Client) {
        declare(client, &JOB_QUEUES).await;
    }

    async fn run_on(self: Arc<Self>, host: Host) {
        for (index, name) in JOB_QUEUES.into_iter().enumerate() {
            let (jobs, host) = (self.clone(), host.clone());
            tokio::spawn(async move {
                let queue = &jobs.0[index];
                tokio::join!(keep_publishing(&host, name, &queue.ledger, 100), queue.keep_working(&host, name))
            });
        }
        keep_own_queue(&host).await;
    }

    async fn audit(&self, _: &mut Client) {
        for (name, queue) in JOB_QUEUES.into_iter().zip(&self.0) {
            eventually(name, || queue.ledger.missing(|id| queue.delivered.lock().contains_key(&id))).await;
        }
    }
}

impl Queue {
    async fn keep_working(&self, host: &Host, name: &str) {
        loop {
            let mut client = connect(&host.broker).await;
            let since = facts::now();
            self.work(&mut client, host.process, name).await;
            assert!(!facts::is_undisturbed(host.process, since), "{name}: a worker on a living node was cut off");
        }
    }

    /// Keeps a few jobs in hand, so that every fault finds some held.
    async fn work(&self, client: &mut Client, process: Process, name: &str) -> Option<()> {
        subscribe(client, name, 8).await?;
        let mut held = VecDeque::new();
        loop {
            for event in events(client).await {
                let Event::Delivery(delivery) = event else { return None };
                held.push_back((self.check(name, process, &delivery), delivery.lease));
            }
            let keep = if facts::is_ending() { 0 } else { 3 };
            let mut acknowledged = Vec::new();
            for (id, lease) in held.drain(..held.len().saturating_sub(keep)) {
                let requeues = fastrand::u8(..30) == 0;
                self.update(id, process, |holder| holder.has_requeued = requeues);
                client.settle(lease, if requeues { Outcome::Requeue } else { Outcome::Ack });
                acknowledged.extend((!requeues).then_some(id));
            }
            if fastrand::u8(..4) == 0 {
                client.sync().await.ok()?;
                for id in acknowledged {
                    self.update(id, process, |holder| holder.is_done = facts::is_undisturbed(process, holder.since));
                }
            }
        }
    }

    fn update(&self, id: Id, process: Process, change: impl FnOnce(&mut Holder)) {
        self.delivered.lock().get_mut(&id).filter(|holder| holder.process == process).map(change);
    }

    fn check(&self, name: &str, process: Process, delivery: &Delivery) -> Id {
        let id = ledger::id_of(&delivery.message);
        let holder = Holder { process, since: facts::now(), has_requeued: false, is_done: false };
        if let Some(earlier) = self.delivered.lock().insert(id, holder) {
            assert!(delivery.redelivered, "{name}: job {id} is repeated without the flag, after {earlier:?}");
            assert!(!earlier.is_done, "{name}: job {id} is back after its acknowledgement by {earlier:?}");
            let is_held = !earlier.has_requeued && facts::is_undisturbed(earlier.process, earlier.since);
            assert!(!is_held, "{name}: job {id} was taken from {earlier:?}");
        }
        id
    }
}

/// An auto-delete queue must stay for as long as it has a consumer.
async fn keep_own_queue(host: &Host) {
    for number in 0.. {
        let mut client = connect(&host.broker).await;
        let since = facts::now();
        let name = format!("own-{}-{}-{number}", host.process.node, host.process.started_at);
        let mut spec = durable(&name, &[]);
        spec.auto_delete = true;
        if client.declare_queue(spec).await.is_ok() && subscribe(&mut client, &name, 1).await.is_some() {
            while events(&mut client).await.is_empty() {}
        }
        assert!(!facts::is_undisturbed(host.process, since), "{name}: it was deleted while it had a consumer");
        rest(100).await;
    }
}
