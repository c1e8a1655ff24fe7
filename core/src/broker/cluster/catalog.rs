//! The catalog of a cluster: every node applies the same requests in the same order, and so comes to the same topology.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::data_dir::InitialCatalog;
use super::membership::{MemberId, Membership, NodeId, node_of, owner_of, scratch_shard};
use super::migrate::SCRATCH_PER_NODE;
use super::{Cluster, migrate};
use crate::broker::BrokerState;
use crate::broker::definitions::{AdminRequest, AdminResponse};
use crate::broker::topology::{Placement, ShardClass, TopologyRequest, TopologyResponse};
use crate::engine::Engine;
use crate::types::codec;
use crate::types::error::{Error, Resource, Result};
use crate::types::ids::QueueId;
use crate::types::shard_id::{MAX_SHARDS, ShardId};

/// All of the catalog, as a snapshot stores it.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct CatalogState {
    /// As a single node stores them, but with what is transient too.
    records: BTreeMap<ByteBuf, ByteBuf>,
    membership: Membership,
    pub last_queue: QueueId,
    /// The incarnation and serial of each node's last batch, by which a repeat is dropped.
    last_batches: BTreeMap<NodeId, (u64, u64)>,
    /// The node whose batch is being applied.
    #[serde(skip)]
    origin: NodeId,
    /// Queues come back in no order, so shards are left alone until all have.
    #[serde(skip)]
    pub is_restoring: bool,
}

/// An entry of the catalog's log. Stored by position: add variants at the end.
#[derive(Serialize, Deserialize)]
pub(super) enum CatalogEntry {
    Bootstrap {
        members: Vec<(MemberId, String)>,
        founder: MemberId,
        initial: InitialCatalog,
    },
    AddNode(MemberId, String),
    /// A node has not been heard from during this tenure.
    ExpireSession(NodeId, u64),
    Batch {
        node: NodeId,
        incarnation: u64,
        serial: u64,
        ops: Vec<CatalogOp>,
    },
}

/// Stored by position: add variants at the end.
#[derive(Serialize, Deserialize)]
pub(crate) enum CatalogOp {
    /// Only logs of format 1 have it, in which every node had four scratch shards.
    JoinOfFormat1,
    Leave,
    /// Answered after all that its node has asked for before.
    Barrier,
    RemoveNode(NodeId),
    Admin(AdminRequest),
    /// With the tenure of the client that asks, after which nothing more is done for it.
    Topology {
        vhost: Arc<str>,
        request: TopologyRequest,
        session_epoch: Option<u64>,
    },
    /// The node begins a session, which ends any earlier one.
    Join {
        scratch_shards: u16,
    },
}

pub(crate) enum CatalogOutcome {
    Done,
    Joined(u64),
    Admin(AdminResponse),
    Topology(TopologyResponse),
}

impl CatalogState {
    fn decode(snapshot: &[u8]) -> io::Result<Self> {
        let (mut state, rest) = codec::decode_next::<Self>(snapshot)?;
        let scratch_shards: Vec<u16> = if rest.is_empty() {
            migrate::renumber_scratch_shards(state.records.values_mut())?;
            vec![SCRATCH_PER_NODE; state.membership.nodes.len()]
        } else {
            codec::decode(rest)?
        };
        for (member, count) in state.membership.nodes.values_mut().zip(scratch_shards) {
            member.scratch_shards = count;
        }
        Ok(state)
    }

    pub(crate) fn set_record(&mut self, key: Vec<u8>, value: Option<Vec<u8>>) {
        match value {
            Some(value) => self.records.insert(key.into(), value.into()),
            None => self.records.remove(&ByteBuf::from(key)),
        };
    }

    pub(crate) fn place_queue(&mut self, class: ShardClass) -> Placement {
        self.last_queue += 1;
        let shard = match class {
            ShardClass::Durable { replicas } => self.membership.place(self.last_queue, replicas),
            ShardClass::Scratch => {
                let count = self.membership.nodes.get(&self.origin).map_or(1, |member| member.scratch_shards);
                scratch_shard(self.origin, (self.last_queue % u64::from(count)) as u16)
            }
        };
        Placement { shard, id: self.last_queue }
    }
}

impl Cluster {
    /// It blocks.
    pub(super) fn apply(&self, shared: &BrokerState, index: u64, entry: Option<&[u8]>) -> io::Result<()> {
        let _applying = self.applying.lock();
        let mut outcomes = None;
        match entry.map(codec::decode).transpose()? {
            None => {}
            Some(CatalogEntry::Bootstrap { members, founder, initial }) => {
                self.bootstrap(shared, members, founder, initial)?
            }
            Some(CatalogEntry::AddNode(member, address)) => {
                let is_new = !self.state.lock().membership.has(member);
                if is_new {
                    self.end_node_session(shared, node_of(member));
                }
                self.state.lock().membership.add_node(member, address);
            }
            Some(CatalogEntry::ExpireSession(node, session_epoch))
                if self.session_epoch_of(node) == Some(session_epoch) =>
            {
                self.end_node_session(shared, node)
            }
            Some(CatalogEntry::ExpireSession(..)) => {}
            Some(CatalogEntry::Batch { node, incarnation, serial, ops })
                if self.is_new_batch(node, incarnation, serial) =>
            {
                let all = ops.into_iter().map(|op| self.apply_op(shared, node, index, op)).collect();
                outcomes = (incarnation == self.incarnation).then_some((serial, all));
            }
            Some(CatalogEntry::Batch { .. }) => {}
        }
        self.publish(shared, index);
        outcomes.into_iter().for_each(|(serial, outcomes)| self.proposer.handle_applied(serial, outcomes));
        Ok(())
    }

    fn is_new_batch(&self, node: NodeId, incarnation: u64, serial: u64) -> bool {
        let mut state = self.state.lock();
        let is_repeat = state.last_batches.get(&node).is_some_and(|last| last.0 == incarnation && last.1 >= serial);
        if is_repeat || !state.membership.nodes.contains_key(&node) {
            return false;
        }
        state.origin = node;
        state.last_batches.insert(node, (incarnation, serial));
        true
    }

    fn bootstrap(
        &self,
        shared: &BrokerState,
        members: Vec<(MemberId, String)>,
        founder: MemberId,
        initial: InitialCatalog,
    ) -> io::Result<()> {
        let mut state = self.state.lock();
        if !state.membership.nodes.is_empty() {
            return Ok(());
        }
        state.membership = Membership::bootstrap(members, founder, initial.shards);
        (state.records, state.last_queue) = (initial.records, initial.last_queue);
        drop(state);
        self.restore_records(shared)
    }

    fn restore_records(&self, shared: &BrokerState) -> io::Result<()> {
        let records: Vec<_> = self.state.lock().records.values().map(|record| codec::decode(record)).collect();
        self.state.lock().is_restoring = true;
        shared.restore_records(records.into_iter()).inspect(|()| self.state.lock().is_restoring = false)
    }

    fn apply_op(&self, shared: &BrokerState, node: NodeId, index: u64, op: CatalogOp) -> Result<CatalogOutcome> {
        match op {
            CatalogOp::JoinOfFormat1 => {
                return self.apply_op(shared, node, index, CatalogOp::Join { scratch_shards: SCRATCH_PER_NODE });
            }
            CatalogOp::Join { scratch_shards } => {
                self.end_node_session(shared, node);
                if let Some(member) = self.state.lock().membership.nodes.get_mut(&node) {
                    member.session_epoch = Some(index);
                    member.scratch_shards = scratch_shards.clamp(1, MAX_SHARDS as u16);
                }
                return Ok(CatalogOutcome::Joined(index));
            }
            CatalogOp::Barrier => {}
            CatalogOp::Leave => self.end_node_session(shared, node),
            CatalogOp::RemoveNode(other) => {
                let resource = Resource::global("node", &other.to_string());
                match self.state.lock().membership.nodes.get(&other) {
                    None => return Err(Error::NotFound(resource)),
                    Some(member) if member.session_epoch.is_some() || other == node => {
                        return Err(Error::WrongState { resource, state: "is running: stop it first" });
                    }
                    Some(_) => {}
                }
                self.state.lock().membership.remove_node(other);
            }
            CatalogOp::Admin(request) => return shared.apply_admin_request(request).map(CatalogOutcome::Admin),
            CatalogOp::Topology { vhost, request, session_epoch } => {
                if session_epoch.is_some() && session_epoch != self.session_epoch_of(node) {
                    return Err(Error::Unavailable("this node was cut off from the cluster: connect again".into()));
                }
                let vhost = shared.vhost(&vhost)?;
                return vhost.change(&shared.shards, |change| change.apply(request)).0.map(CatalogOutcome::Topology);
            }
        }
        Ok(CatalogOutcome::Done)
    }

    fn session_epoch_of(&self, node: NodeId) -> Option<u64> {
        self.state.lock().membership.nodes.get(&node)?.session_epoch
    }

    /// Its transient and exclusive queues go.
    fn end_node_session(&self, shared: &BrokerState, node: NodeId) {
        if self.state.lock().membership.nodes.get_mut(&node).and_then(|member| member.session_epoch.take()).is_some() {
            for vhost in shared.all_vhosts() {
                vhost.delete_queues_on(&shared.shards, |shard| owner_of(shard) == Some(node));
            }
        }
    }

    /// Makes known what has been applied.
    fn publish(&self, shared: &BrokerState, index: u64) {
        let before = self.membership.borrow().clone();
        let changed =
            Some(self.state.lock()).filter(|state| state.membership != *before).map(|state| state.membership.clone());
        if let Some(membership) = changed {
            for (&node, member) in before.nodes.iter().filter(|(_, member)| member.session_epoch.is_some()) {
                if membership.nodes.get(&node).is_none_or(|now| now.session_epoch != member.session_epoch) {
                    self.handle_node_session_ended(shared, node, member.session_epoch);
                }
            }
            self.membership.send_replace(Arc::new(membership));
        }
        self.applied.send_replace(index);
    }

    fn handle_node_session_ended(&self, shared: &BrokerState, node: NodeId, session_epoch: Option<u64>) {
        if node != self.node {
            for relay in shared.shards.relays().filter(|relay| owner_of(relay.shard) == Some(node)) {
                relay.reset();
            }
            for leader in self.leader_handles.borrow().values() {
                leader.fence(node);
            }
        } else if *self.session_epoch.borrow() == session_epoch {
            self.leave_service(shared);
        }
    }

    pub(super) fn leave_service(&self, shared: &BrokerState) {
        if self.session_epoch.send_replace(None).is_some() {
            tracing::warn!("this node is out of touch with the cluster: its clients are sent away");
            shared.sessions.evict_all("this node was cut off from the cluster");
        }
    }

    pub(super) fn save(&self) -> Vec<u8> {
        let state = self.state.lock();
        let scratch_shards: Vec<_> = state.membership.nodes.values().map(|member| member.scratch_shards).collect();
        codec::encode(&(&*state, scratch_shards))
    }

    /// Replaces the whole catalog. A node that needs this has been away for too long to keep its clients. It blocks.
    pub(super) fn install(&self, shared: &BrokerState, index: u64, snapshot: &[u8]) -> io::Result<()> {
        let _applying = self.applying.lock();
        self.leave_service(shared);
        *self.state.lock() = CatalogState::decode(snapshot)?;
        shared.forget_catalog();
        self.restore_records(shared)?;
        for (shard, engine) in self.led_shards() {
            self.reconcile(shared, shard, &engine);
        }
        self.publish(shared, index);
        Ok(())
    }

    /// Gives a shard the queues that the catalog says it has. `applying` must be held.
    pub(super) fn reconcile(&self, shared: &BrokerState, shard: ShardId, engine: &Engine) {
        let mut queues: Vec<_> = shared.all_vhosts().iter().flat_map(|vhost| vhost.read().settings_on(shard)).collect();
        queues.sort_unstable_by_key(|settings| settings.queue_id);
        let last_queue = self.state.lock().last_queue;
        engine.with(|shard| shard.drop_others(&queues, last_queue));
        for some in queues.chunks(1024) {
            engine.with(|shard| some.iter().for_each(|settings| _ = shard.configure_unless_dropped(settings.clone())));
        }
    }
}
