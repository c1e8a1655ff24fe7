//! The catalog of a cluster: every node applies the same requests in the same order, and so comes to the same topology.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::roster::{MemberId, NodeId, Roster, SCRATCH_PER_NODE, scratch_shards};
use super::{Cluster, Legacy};
use crate::broker::Shared;
use crate::error::{Error, Resource, Result};
use crate::shard::QueueId;
use crate::topology::catalog::{Home, Housing};
use crate::{admin, codec, topology};

/// All of the catalog, as a snapshot stores it.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct State {
    /// As a single node stores them, but with what is transient too.
    records: BTreeMap<ByteBuf, ByteBuf>,
    roster: Roster,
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
pub(super) enum Entry {
    Found {
        members: Vec<(MemberId, String)>,
        founder: MemberId,
        legacy: Legacy,
    },
    Admit(MemberId, String),
    /// A node has not been heard from during this tenure.
    Lose(NodeId, u64),
    Batch {
        node: NodeId,
        incarnation: u64,
        serial: u64,
        ops: Vec<Op>,
    },
}

/// Stored by position: add variants at the end.
#[derive(Serialize, Deserialize)]
pub(crate) enum Op {
    /// The node begins a tenure, which ends any earlier one.
    Join,
    Leave,
    /// Answered after all that its node has asked for before.
    Nothing,
    Expel(NodeId),
    Admin(admin::Request),
    /// With the tenure of the client that asks, after which nothing more is done for it.
    Topology {
        vhost: Arc<str>,
        request: topology::Request,
        tenure: Option<u64>,
    },
}

pub(crate) enum Outcome {
    Done,
    Joined(u64),
    Admin(admin::Answer),
    Topology(topology::Answer),
}

impl State {
    pub(crate) fn set_record(&mut self, key: Vec<u8>, value: Option<Vec<u8>>) {
        match value {
            Some(value) => self.records.insert(key.into(), value.into()),
            None => self.records.remove(&ByteBuf::from(key)),
        };
    }

    pub(crate) fn new_home(&mut self, housing: Housing) -> Home {
        self.last_queue += 1;
        let shard = match housing {
            Housing::Durable { replicas } => self.roster.place(self.last_queue, replicas),
            Housing::Scratch => {
                scratch_shards(self.origin).start + (self.last_queue % u64::from(SCRATCH_PER_NODE)) as u8
            }
        };
        Home { shard, id: self.last_queue }
    }
}

impl Cluster {
    /// It blocks.
    pub(super) fn apply(&self, shared: &Shared, index: u64, entry: Option<&[u8]>) -> io::Result<()> {
        let _applying = self.applying.lock();
        let mut outcomes = None;
        match entry.map(codec::decode).transpose()? {
            None => {}
            Some(Entry::Found { members, founder, legacy }) => self.found(shared, members, founder, legacy)?,
            Some(Entry::Admit(member, address)) => {
                let is_new = !self.state.lock().roster.has(member);
                if is_new {
                    self.end_tenure(shared, super::node_of(member));
                }
                self.state.lock().roster.admit(member, address);
            }
            Some(Entry::Lose(node, tenure)) if self.tenure_of(node) == Some(tenure) => self.end_tenure(shared, node),
            Some(Entry::Lose(..)) => {}
            Some(Entry::Batch { node, incarnation, serial, ops }) if self.is_new_batch(node, incarnation, serial) => {
                let all = ops.into_iter().map(|op| self.apply_op(shared, node, index, op)).collect();
                outcomes = (incarnation == self.incarnation).then_some((serial, all));
            }
            Some(Entry::Batch { .. }) => {}
        }
        self.publish(shared, index);
        outcomes.into_iter().for_each(|(serial, outcomes)| self.proposer.handle_applied(serial, outcomes));
        Ok(())
    }

    fn is_new_batch(&self, node: NodeId, incarnation: u64, serial: u64) -> bool {
        let mut state = self.state.lock();
        let is_repeat = state.last_batches.get(&node).is_some_and(|last| last.0 == incarnation && last.1 >= serial);
        if is_repeat || !state.roster.nodes.contains_key(&node) {
            return false;
        }
        state.origin = node;
        state.last_batches.insert(node, (incarnation, serial));
        true
    }

    fn found(
        &self,
        shared: &Shared,
        members: Vec<(MemberId, String)>,
        founder: MemberId,
        legacy: Legacy,
    ) -> io::Result<()> {
        let mut state = self.state.lock();
        if !state.roster.nodes.is_empty() {
            return Ok(());
        }
        state.roster = Roster::found(members, founder, legacy.shards);
        (state.records, state.last_queue) = (legacy.records, legacy.last_queue);
        drop(state);
        self.restore_records(shared)
    }

    fn restore_records(&self, shared: &Shared) -> io::Result<()> {
        let records: Vec<_> = self.state.lock().records.values().map(|record| codec::decode(record)).collect();
        self.state.lock().is_restoring = true;
        shared.restore_records(records.into_iter()).inspect(|()| self.state.lock().is_restoring = false)
    }

    fn apply_op(&self, shared: &Shared, node: NodeId, index: u64, op: Op) -> Result<Outcome> {
        match op {
            Op::Join => {
                self.end_tenure(shared, node);
                self.state.lock().roster.nodes.entry(node).and_modify(|member| member.tenure = Some(index));
                return Ok(Outcome::Joined(index));
            }
            Op::Nothing => {}
            Op::Leave => self.end_tenure(shared, node),
            Op::Expel(other) => {
                let resource = Resource::global("node", &other.to_string());
                match self.state.lock().roster.nodes.get(&other) {
                    None => return Err(Error::NotFound(resource)),
                    Some(member) if member.tenure.is_some() || other == node => {
                        return Err(Error::WrongState { resource, state: "is running: stop it first" });
                    }
                    Some(_) => {}
                }
                self.state.lock().roster.expel(other);
            }
            Op::Admin(request) => return shared.carry_out(request).map(Outcome::Admin),
            Op::Topology { vhost, request, tenure } => {
                if tenure.is_some() && tenure != self.tenure_of(node) {
                    return Err(Error::Unavailable("this node was cut off from the cluster: connect again".into()));
                }
                let vhost = shared.vhost(&vhost)?;
                return vhost.change(&shared.shards, |change| change.carry_out(request)).0.map(Outcome::Topology);
            }
        }
        Ok(Outcome::Done)
    }

    fn tenure_of(&self, node: NodeId) -> Option<u64> {
        self.state.lock().roster.nodes.get(&node)?.tenure
    }

    /// Its transient and exclusive queues go.
    fn end_tenure(&self, shared: &Shared, node: NodeId) {
        if self.state.lock().roster.nodes.get_mut(&node).and_then(|member| member.tenure.take()).is_some() {
            for vhost in shared.all_vhosts() {
                vhost.delete_queues_on(&shared.shards, scratch_shards(node));
            }
        }
    }

    /// Makes known what has been applied.
    fn publish(&self, shared: &Shared, index: u64) {
        let before = self.roster.borrow().clone();
        let changed = Some(self.state.lock()).filter(|state| state.roster != *before).map(|state| state.roster.clone());
        if let Some(roster) = changed {
            for (&node, member) in before.nodes.iter().filter(|(_, member)| member.tenure.is_some()) {
                if roster.nodes.get(&node).is_none_or(|now| now.tenure != member.tenure) {
                    self.handle_tenure_ended(shared, node, member.tenure);
                }
            }
            self.roster.send_replace(Arc::new(roster));
        }
        self.applied.send_replace(index);
    }

    fn handle_tenure_ended(&self, shared: &Shared, node: NodeId, tenure: Option<u64>) {
        if node != self.node {
            scratch_shards(node).filter_map(|shard| shared.shards.relay(shard)).for_each(|relay| relay.reset());
            (0..).take(self.hostings.len()).filter_map(|shard| self.hosting(shard)).for_each(|it| _ = it.unseat(node));
        } else if *self.tenure.borrow() == tenure {
            self.leave_service(shared);
        }
    }

    pub(super) fn leave_service(&self, shared: &Shared) {
        if self.tenure.send_replace(None).is_some() {
            tracing::warn!("this node is out of touch with the cluster: its clients are sent away");
            shared.sessions.evict_all("this node was cut off from the cluster");
        }
    }

    pub(super) fn save(&self) -> Vec<u8> {
        codec::encode(&*self.state.lock())
    }

    /// Replaces the whole catalog. A node that needs this has been away for too long to keep its clients. It blocks.
    pub(super) fn install(&self, shared: &Shared, index: u64, snapshot: &[u8]) -> io::Result<()> {
        let _applying = self.applying.lock();
        self.leave_service(shared);
        *self.state.lock() = codec::decode(snapshot)?;
        shared.forget_catalog();
        self.restore_records(shared)?;
        for shard in (0..).take(self.hostings.len()) {
            self.serving(shard).into_iter().for_each(|engine| self.align(shared, shard, &engine));
        }
        self.publish(shared, index);
        Ok(())
    }

    /// Gives a shard the queues that the catalog says it has. `applying` must be held.
    pub(super) fn align(&self, shared: &Shared, shard: u8, engine: &crate::engine::Engine) {
        let mut queues: Vec<_> = shared.all_vhosts().iter().flat_map(|vhost| vhost.read().settings_on(shard)).collect();
        queues.sort_unstable_by_key(|settings| settings.queue_id);
        let last_queue = self.state.lock().last_queue;
        engine.with(|shard| shard.drop_others(&queues, last_queue));
        for some in queues.chunks(1024) {
            engine.with(|shard| some.iter().for_each(|settings| _ = shard.configure_unless_dropped(settings.clone())));
        }
    }
}
