//! Interest: the names and bindings of a node's exclusive queues, which it sends straight to the other nodes.
//!
//! Each pair of node sessions has a feed in each direction. It starts with all the sender's queues, and continues with
//! each change to them.

mod claims;
mod feed;
mod outbox;
mod receive;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use tokio::sync::watch;

use self::claims::Claims;
use self::outbox::Outbox;
use self::receive::Received;
pub(crate) use self::receive::ShareInterest;
use super::Cluster;
use super::membership::{NodeId, scratch_shard};
use super::proposer::REQUEST_TIMEOUT;
use crate::broker::topology::{Placement, Update, random_first_id};
use crate::types::error::{Error, Result};

/// Clients wait with further changes while a node is this many updates behind.
const MAX_BACKLOG: usize = 65_536;

pub(super) struct Interest {
    next_queue: AtomicU64,
    /// One for each other running node, while this node has a session.
    outboxes: Mutex<BTreeMap<NodeId, Arc<Outbox>>>,
    claims: Claims,
    /// How far each other node's feed to this one has come.
    received: watch::Sender<BTreeMap<NodeId, Received>>,
}

impl Interest {
    pub(super) fn new(node: NodeId) -> Self {
        Self {
            next_queue: random_first_id(node).into(),
            outboxes: Mutex::default(),
            claims: Claims::default(),
            received: watch::Sender::default(),
        }
    }
}

impl Cluster {
    /// Assigns an id and one of this node's scratch shards to a new exclusive queue.
    pub(crate) fn place_node_owned(&self) -> Placement {
        let id = self.interest.next_queue.fetch_add(1, Ordering::Relaxed);
        Placement { shard: scratch_shard(self.node, (id % u64::from(self.scratch_shards)) as u16), id }
    }

    /// Queues updates for every other running node. The vhost's lock must be held, which keeps them in order.
    pub(crate) fn share(&self, vhost: &Arc<str>, updates: &[Update]) {
        for outbox in self.interest.outboxes.lock().values() {
            outbox.push(vhost, updates.iter().cloned());
        }
    }

    /// Returns once each other node has all the updates so far, or its session has ended.
    pub(crate) async fn await_shared(&self) -> Result<()> {
        self.await_outboxes(Outbox::end).await
    }

    pub(crate) async fn await_room_to_share(&self) -> Result<()> {
        let is_congested = self.interest.outboxes.lock().values().any(|outbox| outbox.len() >= MAX_BACKLOG);
        if is_congested { self.await_shared().await } else { Ok(()) }
    }

    /// Returns once each other node has applied as much of the catalog as this one, or its session has ended.
    pub(super) async fn round_trip_to_peers(&self) -> Result<()> {
        self.await_outboxes(Outbox::push_barrier).await
    }

    async fn await_outboxes(&self, position: impl Fn(&Outbox) -> u64) -> Result<()> {
        let session_epoch = self.joined.borrow().ok_or_else(Error::cut_off)?;
        let targets: Vec<_> = self.interest.outboxes.lock().values().map(|it| (it.clone(), position(it))).collect();
        let all = async {
            for (outbox, position) in targets {
                outbox.await_delivered(position).await;
            }
        };
        let timed_out = |_| Error::Unavailable("a running node of the cluster cannot be reached".into());
        tokio::time::timeout(REQUEST_TIMEOUT, all).await.map_err(timed_out)?;
        // The outboxes also close when this node's own session ends.
        if *self.joined.borrow() == Some(session_epoch) { Ok(()) } else { Err(Error::cut_off()) }
    }
}
