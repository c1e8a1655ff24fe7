//! Sends this node's interest to each other running node, one batch at a time.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use super::outbox::{Outbox, Queued};
use super::receive::{Holder, NodeSession, ShareInterest};
use crate::broker::BrokerState;
use crate::broker::cluster::{Cluster, scratch_shard};
use crate::broker::topology::{QueueAddr, Update};
use crate::shard::CATALOG;

const MAX_BATCH: usize = 1024;
const RETRY_DELAY: Duration = Duration::from_millis(5);

struct Feed<'a> {
    cluster: &'a Cluster,
    shared: &'a Arc<BrokerState>,
    from: NodeSession,
    to: NodeSession,
    outbox: Arc<Outbox>,
    serial: u64,
    /// Whether the peer has accepted all the queues that this node had when the feed began.
    is_complete: bool,
}

impl Cluster {
    /// Runs a feed to each other running node. The first poll opens those to the nodes that are running now.
    pub(in crate::broker::cluster) async fn keep_sharing(&self, shared: &Arc<BrokerState>, session_epoch: u64) {
        let from = NodeSession { node: self.node, epoch: session_epoch };
        let mut membership = self.membership.subscribe();
        let mut feeds = FuturesUnordered::new();
        let mut started = BTreeSet::new();
        loop {
            let peers: BTreeSet<_> =
                NodeSession::all(&membership.borrow_and_update()).filter(|&it| it != from).collect();
            for &to in peers.difference(&started).filter(|to| to.node != self.node) {
                feeds.push(Feed::open(self, shared, from, to).run_until_session_ends());
            }
            started = peers;
            tokio::select! {
                _ = membership.changed() => {}
                Some(()) = feeds.next() => {}
            }
        }
    }
}

impl<'a> Feed<'a> {
    fn open(cluster: &'a Cluster, shared: &'a Arc<BrokerState>, from: NodeSession, to: NodeSession) -> Self {
        let outbox = Arc::<Outbox>::default();
        cluster.interest.outboxes.lock().insert(to.node, outbox.clone());
        Self { cluster, shared, from, to, outbox, serial: 0, is_complete: false }
    }

    async fn run_until_session_ends(mut self) {
        let mut membership = self.cluster.membership.subscribe();
        let to = self.to;
        tokio::select! {
            biased;
            _ = membership.wait_for(|membership| !to.is_running(membership)) => {}
            () = self.run() => {}
        }
    }

    async fn run(&mut self) {
        self.send_existing().await;
        self.is_complete = true;
        loop {
            self.send_batch().await;
            self.outbox.await_work().await;
        }
    }

    /// Changes go on meanwhile. The peer ignores one for a queue that it lacks, which is then sent as it is later.
    async fn send_existing(&mut self) {
        for vhost in self.shared.all_vhosts() {
            for slice in vhost.queue_slices() {
                {
                    let topology = vhost.read();
                    self.outbox.push(&vhost.name, topology.describe_queues_of(self.from.node, slice));
                }
                if self.outbox.len() >= MAX_BATCH {
                    self.send_batch().await;
                }
                tokio::task::yield_now().await;
            }
        }
        let end = self.outbox.end();
        while !self.outbox.is_delivered(end) {
            self.send_batch().await;
        }
    }

    async fn send_batch(&mut self) {
        let (batch, end) = self.outbox.take(MAX_BATCH);
        self.serial += 1;
        let updates = batch.iter().map(|queued| (queued.vhost.clone(), queued.update.clone())).collect();
        let call =
            ShareInterest { from: self.from, to: self.to, serial: self.serial, is_complete: self.is_complete, updates };
        self.cluster.finish_entry().await;
        let refusals = loop {
            match self.shared.call(QueueAddr::of(scratch_shard(self.to.node, 0), CATALOG), call.clone()).await {
                Ok(refusals) => break refusals,
                Err(error) => tracing::debug!(node = self.to.node, %error, "exclusive queues are shared again"),
            }
            tokio::time::sleep(10 * RETRY_DELAY).await;
        };
        for &(index, holder) in &refusals {
            if let Some(refused) = batch.get(index) {
                self.handle_refusal(refused, holder);
            }
        }
        self.outbox.handle_answered(end);
        if !refusals.is_empty() {
            tokio::time::sleep(RETRY_DELAY).await;
        }
    }

    /// Of two nodes that claim one name, the one with the higher id gives it up. Any other refusal passes: either the
    /// holder goes, or this node's queue does.
    fn handle_refusal(&self, refused: &Queued, holder: Holder) {
        let Update::Queue { spec, placement, .. } = &refused.update else { return };
        let Ok(vhost) = self.shared.vhost(&refused.vhost) else { return };
        if holder == Holder::Receiver && self.to.node < self.from.node {
            self.cluster.interest.claims.mark_lost(placement.id);
            vhost.change(&self.shared.shards, |change| change.remove_queue_with_id(&spec.name, placement.id));
        } else if let Some(queue) = vhost.read().queue_with_id(&spec.name, placement.id) {
            self.outbox.push_again(refused, queue.describe());
        }
    }
}

impl Drop for Feed<'_> {
    fn drop(&mut self) {
        let mut outboxes = self.cluster.interest.outboxes.lock();
        // The peer's next session may already have its own.
        if outboxes.get(&self.to.node).is_some_and(|outbox| Arc::ptr_eq(outbox, &self.outbox)) {
            outboxes.remove(&self.to.node);
        }
        self.outbox.close();
    }
}
