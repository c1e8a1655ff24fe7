//! Which nodes a cluster has, and which of them keep each replicated shard. Every node works it out alike.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::types::shard_id::{MAX_SHARDS, ShardId};

/// From 1 to [`MAX_NODES`].
pub type NodeId = u8;

/// Names one data folder of a node, so that a node that has lost its disk never passes for the one that voted. The low
/// byte is its [`NodeId`].
pub type MemberId = u64;

pub const MAX_NODES: NodeId = 64;

/// Replicated shards have the ids below this. The scratch shards follow, with a range of ids for each node.
const GROUP_IDS: u16 = 256;
const SCRATCH_IDS_PER_NODE: u16 = MAX_SHARDS as u16;
pub(crate) const SHARD_IDS: usize = (GROUP_IDS + MAX_NODES as u16 * SCRATCH_IDS_PER_NODE) as usize;

/// How many replicated shards a small cluster may have. It gains one with each node beyond the ninth.
pub(crate) const BASE_GROUPS: usize = 28;

const DEFAULT_REPLICAS: u8 = 5;

/// More replicas would slow every commit, for failures that no cluster survives otherwise.
const MAX_REPLICAS: u8 = 9;

/// How many shards there are for each other number of replicas.
const GROUPS_PER_SIZE: usize = 3;

pub fn node_of(member: MemberId) -> NodeId {
    member as NodeId
}

pub(crate) fn scratch_shard(node: NodeId, index: u16) -> ShardId {
    ShardId(GROUP_IDS + u16::from(node - 1) * SCRATCH_IDS_PER_NODE + index)
}

/// The node that owns a scratch shard, or `None` for a replicated shard.
pub(crate) fn owner_of(shard: ShardId) -> Option<NodeId> {
    shard.0.checked_sub(GROUP_IDS).map(|index| (index / SCRATCH_IDS_PER_NODE + 1) as NodeId)
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Membership {
    pub nodes: BTreeMap<NodeId, Member>,
    /// By shard.
    pub groups: Vec<Group>,
    pub removed: BTreeSet<MemberId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Member {
    pub id: MemberId,
    pub address: String,
    /// While it serves clients: the index of the entry with which it began to.
    pub session_epoch: Option<u64>,
    /// How many scratch shards it had when it last joined. A snapshot stores this after the rest.
    #[serde(skip)]
    pub(super) scratch_shards: u16,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Group {
    replicas: u8,
    pub nodes: BTreeSet<NodeId>,
    /// Its first voters.
    pub first_voters: BTreeSet<MemberId>,
}

impl Membership {
    /// The first `adopted` shards hold what `founder` stored as a single node.
    pub(crate) fn bootstrap(members: Vec<(MemberId, String)>, founder: MemberId, adopted: u8) -> Self {
        let mut membership = Self::default();
        for (id, address) in members {
            membership.nodes.insert(node_of(id), Member { id, address, session_epoch: None, scratch_shards: 1 });
        }
        let (nodes, first_voters) = (BTreeSet::from([node_of(founder)]), BTreeSet::from([founder]));
        membership.groups = vec![Group { replicas: DEFAULT_REPLICAS, nodes, first_voters }; adopted.into()];
        membership.fill_groups();
        membership
    }

    pub fn has(&self, member: MemberId) -> bool {
        self.nodes.get(&node_of(member)).is_some_and(|known| known.id == member)
    }

    pub fn replicated_shards(&self) -> impl Iterator<Item = ShardId> + use<> {
        (0..self.groups.len()).map(ShardId::from_index)
    }

    /// The replicated shards, and the scratch shards of the nodes that are running.
    pub(crate) fn shards_in_use(&self) -> impl Iterator<Item = ShardId> {
        let running = self.nodes.iter().filter(|(_, member)| member.session_epoch.is_some());
        let scratch =
            running.flat_map(|(&node, member)| (0..member.scratch_shards).map(move |index| scratch_shard(node, index)));
        self.replicated_shards().chain(scratch)
    }

    /// Those that should keep a shard, or with `None` the catalog.
    pub fn members_of(&self, shard: Option<ShardId>) -> BTreeSet<MemberId> {
        let group = shard.map(|shard| self.groups.get(shard.index()));
        let keeps = |node| group.is_none_or(|group| group.is_some_and(|group| group.nodes.contains(node)));
        self.nodes.iter().filter(|(node, _)| keeps(node)).map(|(_, member)| member.id).collect()
    }

    /// Adds a node, gives one a new address, or replaces one whose data is lost.
    pub(crate) fn add_node(&mut self, id: MemberId, address: String) {
        match self.nodes.get_mut(&node_of(id)) {
            Some(known) if known.id == id => known.address = address,
            _ if self.removed.contains(&id) => {}
            _ => {
                self.remove(node_of(id));
                self.nodes.insert(node_of(id), Member { id, address, session_epoch: None, scratch_shards: 1 });
                self.fill_groups();
            }
        }
    }

    pub(crate) fn remove_node(&mut self, node: NodeId) {
        self.remove(node);
        self.fill_groups();
    }

    fn remove(&mut self, node: NodeId) {
        self.removed.extend(self.nodes.remove(&node).map(|member| member.id));
        for group in &mut self.groups {
            group.nodes.remove(&node);
        }
    }

    /// A node leaves a group only by leaving the cluster, so no member ever keeps one shard twice.
    fn fill_groups(&mut self) {
        while self.shards_with(DEFAULT_REPLICAS).len() < self.nodes.len() && self.add_group(DEFAULT_REPLICAS) {}
        for shard in 0..self.groups.len() {
            // One that has lost its only replica starts again, empty.
            let is_new = self.groups[shard].nodes.is_empty();
            while self.groups[shard].nodes.len() < self.groups[shard].replicas.into() {
                let load = |node: &&NodeId| self.groups.iter().filter(|group| group.nodes.contains(node)).count();
                let others = self.nodes.keys().filter(|node| !self.groups[shard].nodes.contains(node));
                let Some(&node) = others.min_by_key(load) else { break };
                self.groups[shard].nodes.insert(node);
            }
            if is_new {
                self.groups[shard].first_voters = self.members_of(Some(ShardId::from_index(shard)));
            }
        }
    }

    fn add_group(&mut self, replicas: u8) -> bool {
        let has_room = self.groups.len() < BASE_GROUPS + self.nodes.len().saturating_sub(9);
        if has_room {
            self.groups.push(Group { replicas, nodes: BTreeSet::new(), first_voters: BTreeSet::new() });
        }
        has_room
    }

    fn shards_with(&self, replicas: u8) -> Vec<ShardId> {
        (0..)
            .zip(&self.groups)
            .filter(|(_, group)| group.replicas == replicas)
            .map(|(shard, _)| ShardId(shard))
            .collect()
    }

    /// The shard for a new durable queue. An even number of replicas is raised by one, since it survives no more than
    /// the odd number below it.
    pub(crate) fn place(&mut self, queue: u64, replicas: Option<u8>) -> ShardId {
        let replicas = replicas.map_or(DEFAULT_REPLICAS, |replicas| (replicas | 1).min(MAX_REPLICAS));
        if replicas != DEFAULT_REPLICAS
            && self.shards_with(replicas).len() < GROUPS_PER_SIZE.min(self.nodes.len())
            && self.add_group(replicas)
        {
            self.fill_groups();
            return ShardId::from_index(self.groups.len() - 1);
        }
        let shards = self.shards_with(replicas);
        shards.get(queue as usize % shards.len().max(1)).copied().unwrap_or(ShardId::FIRST)
    }

    /// The running node to which a duty falls. A node's coming or going moves only its own.
    pub(crate) fn owner_of_task(&self, duty: &str) -> Option<NodeId> {
        let running = self.nodes.iter().filter(|(_, member)| member.session_epoch.is_some()).map(|(&node, _)| node);
        running.max_by_key(|&node| twox_hash::XxHash3_64::oneshot_with_seed(node.into(), duty.as_bytes()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn founded(nodes: u64) -> Membership {
        Membership::bootstrap((1..=nodes).map(|node| (0x100 | node, String::new())).collect(), 0x101, 0)
    }

    #[test]
    fn groups_keep_their_size_as_nodes_come_and_go() {
        for seed in 0..50 {
            let (mut rng, mut membership) = (fastrand::Rng::with_seed(seed), founded(3));
            for step in 2..40 {
                let (node, before) = (rng.u8(1..=MAX_NODES), membership.clone());
                match rng.u8(0..3) {
                    0 => membership.add_node(step << 8 | u64::from(node), String::new()),
                    1 if membership.nodes.len() > 3 => membership.remove_node(node),
                    _ => {
                        let replicas = rng.u8(1..12);
                        let shard = membership.place(step, Some(replicas)).index();
                        assert!(membership.groups[shard].replicas >= replicas.min(MAX_REPLICAS), "seed {seed}");
                    }
                }
                for (shard, group) in (0..).map(ShardId).zip(&membership.groups) {
                    assert_eq!(group.nodes.len(), membership.nodes.len().min(group.replicas.into()), "seed {seed}");
                    let (was, is) = (before.members_of(Some(shard)), membership.members_of(Some(shard)));
                    assert!(was.difference(&is).all(|gone| membership.removed.contains(gone)), "seed {seed}");
                }
            }
        }
    }

    #[test]
    fn expelled_member_cannot_come_back() {
        let mut membership = founded(3);
        membership.add_node(0x203, String::new());
        membership.add_node(0x103, String::new());
        assert!(membership.has(0x203) && !membership.has(0x103));
    }
}
