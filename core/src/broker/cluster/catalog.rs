//! The catalog's state machine. Every node applies the same requests in the same order, and so has the same topology.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::data_dir::InitialCatalog;
use super::membership::{MemberId, Membership, NodeId, node_of, owner_of, scratch_shard};
use super::migrate::SCRATCH_PER_NODE;
use super::{Cluster, migrate};
use crate::broker::definitions::{AdminRequest, AdminResponse};
use crate::broker::topology::catalog::decode_all;
use crate::broker::topology::{Placement, ShardClass, TopologyRequest, TopologyResponse};
use crate::broker::{BrokerState, events};
use crate::types::codec;
use crate::types::error::{Error, Resource, Result};
use crate::types::ids::QueueId;
use crate::types::planted::Planted;
use crate::types::shard_id::{MAX_SHARDS, ShardId};

/// The whole catalog, as a snapshot stores it. Stored by position: do not reorder the fields.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct CatalogState {
    /// The records that a single node would store, plus those of transient queues, exchanges and bindings.
    pub(super) records: BTreeMap<ByteBuf, ByteBuf>,
    membership: Membership,
    /// The highest queue id that has been assigned.
    pub last_queue: QueueId,
    /// The incarnation and serial of each node's last batch, for dropping duplicates.
    last_batches: BTreeMap<NodeId, (u64, u64)>,
    /// Set by the first `Join` of format 2. The entries before it must place their queues as format 1 did. A snapshot
    /// stores this separately, at its end.
    #[serde(skip)]
    pub is_past_format_1: bool,
    /// The node whose batch is being applied.
    #[serde(skip)]
    origin: NodeId,
    /// Set while records are restored. Shards need their queues in id order, so they are configured only afterwards.
    #[serde(skip)]
    pub is_restoring: bool,
}

/// An entry of the catalog's log. Stored by position: add variants at the end.
#[derive(Serialize, Deserialize)]
pub(super) enum CatalogEntry {
    Bootstrap {
        members: Vec<(MemberId, String)>,
        bootstrapper: MemberId,
        initial: InitialCatalog,
    },
    AddNode(MemberId, String),
    /// Ends the session with this epoch, because its node has stopped renewing its lease.
    ExpireSession(NodeId, u64),
    /// Requests from one node. See `proposer.rs`.
    Batch {
        node: NodeId,
        incarnation: u64,
        serial: u64,
        ops: Vec<CatalogOp>,
    },
}

/// One request in a batch. Stored by position: add variants at the end.
#[derive(Serialize, Deserialize)]
pub(crate) enum CatalogOp {
    /// A `Join` in a log of format 1, where every node had four scratch shards.
    JoinOfFormat1,
    /// The node ends its session.
    Leave,
    /// Does nothing. Its answer shows that all the node's earlier requests have been applied.
    Barrier,
    RemoveNode(NodeId),
    Admin(AdminRequest),
    /// A client's request. It is refused if the node session that the client belongs to has ended.
    Topology {
        vhost: Arc<str>,
        request: TopologyRequest,
        session_epoch: Option<u64>,
    },
    /// The node begins a session, which ends any earlier one.
    Join {
        scratch_shards: u16,
        /// The highest [feature level](super::LEVEL) that it can read.
        level: u16,
    },
}

/// The result of a [`CatalogOp`]. Only the node that proposed it uses it.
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
            let (scratch_shards, levels): (_, Vec<u16>);
            (scratch_shards, state.is_past_format_1, levels, state.membership.level) = codec::decode(rest)?;
            state.membership.nodes.values_mut().zip(levels).for_each(|(member, level)| member.level = level);
            scratch_shards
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

    /// Assigns an id and a shard to a new queue. A scratch queue goes to the node that asked for it.
    pub(crate) fn place_queue(&mut self, class: ShardClass) -> Placement {
        self.last_queue += 1;
        let shard = match class {
            ShardClass::Durable { replicas } if !self.is_past_format_1 => {
                self.membership.place_exactly(self.last_queue, replicas).unwrap_or(ShardId::FIRST)
            }
            ShardClass::Durable { replicas } => self.membership.place_queue(self.last_queue, replicas),
            ShardClass::Scratch => {
                let count = self.membership.nodes.get(&self.origin).map_or(1, |member| member.scratch_shards);
                scratch_shard(self.origin, (self.last_queue % u64::from(count)) as u16)
            }
        };
        Placement { shard, id: self.last_queue }
    }
}

impl Cluster {
    /// Applies a committed entry. `None` is an entry that only Raft itself uses. Blocks.
    pub(super) fn apply(&self, shared: &BrokerState, index: u64, entry: Option<&[u8]>) -> io::Result<()> {
        let _applying = self.applying.lock();
        self.begin_entry(index);
        let mut outcomes = None;
        match entry.map(codec::decode).transpose()? {
            None => {}
            Some(CatalogEntry::Bootstrap { members, bootstrapper, initial }) => {
                self.bootstrap(shared, members, bootstrapper, initial)?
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
                // Only the node that has proposed a batch reports its events.
                let is_own = incarnation == self.incarnation;
                let mut actors = if is_own { self.proposer.take_actors(serial) } else { Vec::new() }.into_iter();
                let apply = |op| {
                    let actor = is_own.then(|| actors.next().flatten().or_else(|| shared.actor(None))).flatten();
                    events::by(actor, || self.apply_op(shared, node, index, op))
                };
                let all = ops.into_iter().map(apply).collect();
                outcomes = is_own.then_some((serial, all));
            }
            Some(CatalogEntry::Batch { .. }) => {}
        }
        self.publish_applied(shared, index);
        if let Some((serial, outcomes)) = outcomes {
            self.proposer.handle_applied(serial, outcomes);
        }
        Ok(())
    }

    /// Whether to apply a batch: it is no duplicate, and its node is a member. If so, this also records it as applied.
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
        bootstrapper: MemberId,
        initial: InitialCatalog,
    ) -> io::Result<()> {
        let mut state = self.state.lock();
        if !state.membership.nodes.is_empty() {
            return Ok(());
        }
        state.membership = Membership::bootstrap(members, bootstrapper, initial.shards);
        state.records = initial.records;
        state.last_queue = initial.last_queue;
        drop(state);
        self.restore_records(shared)
    }

    fn restore_records(&self, shared: &BrokerState) -> io::Result<()> {
        let records: Vec<_> = decode_all(self.state.lock().records.values().collect()).collect();
        self.state.lock().is_restoring = true;
        shared.restore_records(records.into_iter()).inspect(|()| self.state.lock().is_restoring = false)
    }

    fn apply_op(&self, shared: &BrokerState, node: NodeId, index: u64, op: CatalogOp) -> Result<CatalogOutcome> {
        match op {
            CatalogOp::JoinOfFormat1 => return Ok(self.begin_node_session(shared, node, index, SCRATCH_PER_NODE)),
            CatalogOp::Join { scratch_shards, level } => {
                self.state.lock().membership.set_level_of(node, level)?;
                self.state.lock().is_past_format_1 = true;
                return Ok(self.begin_node_session(shared, node, index, scratch_shards));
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

    pub(super) fn session_epoch_of(&self, node: NodeId) -> Option<u64> {
        self.state.lock().membership.nodes.get(&node)?.session_epoch
    }

    fn begin_node_session(&self, shared: &BrokerState, node: NodeId, index: u64, shards: u16) -> CatalogOutcome {
        self.end_node_session(shared, node);
        if let Some(member) = self.state.lock().membership.nodes.get_mut(&node) {
            member.session_epoch = Some(index);
            member.scratch_shards = shards.clamp(1, MAX_SHARDS as u16);
        }
        CatalogOutcome::Joined(index)
    }

    /// Ends a node's session, and deletes its transient and exclusive queues.
    fn end_node_session(&self, shared: &BrokerState, node: NodeId) {
        if self.state.lock().membership.nodes.get_mut(&node).and_then(|member| member.session_epoch.take()).is_some() {
            // The node that is gone cannot report these events, so one of the others does.
            let is_chosen = self.state.lock().membership.owner_of_task("events") == Some(self.node);
            let actor = shared.actor(None).filter(|_| is_chosen && self.session_epoch.borrow().is_some());
            events::by(actor, || {
                for vhost in shared.all_vhosts() {
                    // Without a session, this node no longer hears of the other nodes' exclusive queues.
                    vhost.delete_queues(&shared.shards, |addr| {
                        owner_of(addr.shard) == Some(node) || (node == self.node && addr.is_node_owned())
                    });
                    vhost.release_exchanges_of(&shared.shards, node);
                }
            });
        }
    }

    /// Publishes the membership and the applied index to this node's tasks.
    fn publish_applied(&self, shared: &BrokerState, index: u64) {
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
                relay.reset(super::is_node_owned);
            }
            for leader in self.leader_handles.borrow().values().filter(|_| !Planted::NoFencing.is_on()) {
                leader.fence(node);
            }
        } else if *self.joined.borrow() == session_epoch {
            self.leave_service(shared);
        }
    }

    /// Disconnects this node's clients, and refuses new ones until it has a new session.
    pub(super) fn leave_service(&self, shared: &BrokerState) {
        self.joined.send_replace(None);
        if self.session_epoch.send_replace(None).is_some() {
            tracing::warn!("this node is out of touch with the cluster: its clients are sent away");
            shared.sessions.evict_all("this node was cut off from the cluster");
        }
        for relay in shared.shards.relays().filter(|_| !Planted::NoFencing.is_on()) {
            relay.end_session();
        }
    }

    pub(super) fn save(&self) -> Vec<u8> {
        let state = self.state.lock();
        let scratch_shards: Vec<_> = state.membership.nodes.values().map(|member| member.scratch_shards).collect();
        let levels: Vec<_> = state.membership.nodes.values().map(|member| member.level).collect();
        codec::encode(&(&*state, scratch_shards, state.is_past_format_1, levels, state.membership.level))
    }

    /// Replaces the whole catalog with a snapshot. A node that needs one has been away too long to keep its clients.
    /// Blocks.
    pub(super) fn install(self: &Arc<Self>, shared: &BrokerState, index: u64, snapshot: &[u8]) -> io::Result<()> {
        let _applying = self.applying.lock();
        self.begin_entry(index);
        self.leave_service(shared);
        for vhost in shared.all_vhosts() {
            vhost.delete_queues(&shared.shards, |addr| addr.is_node_owned());
        }
        *self.state.lock() = CatalogState::decode(snapshot)?;
        shared.clear_catalog();
        self.restore_records(shared)?;
        for (shard, engine) in self.led_shards() {
            let dropped = self.reconcile(shared, shard, &engine);
            if !dropped.is_empty() {
                self.delete_once_committed(&engine, dropped);
            }
        }
        self.publish_applied(shared, index);
        Ok(())
    }
}
