//! The nodes of a cluster, and which of them hold each replicated shard.
//!
//! This is part of the catalog's state machine, so every change must be deterministic.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::types::error::{Error, Result};
use crate::types::shard_id::{MAX_SHARDS, ShardId};

/// A node's id, from 1 to [`MAX_NODES`].
pub type NodeId = u8;

/// A node's id in Raft: its [`NodeId`] in the low byte, and a random number that is stored in its data folder. A node
/// that has lost its disk is thus a new member, and cannot vote twice in one term.
pub type MemberId = u64;

pub const MAX_NODES: NodeId = 64;

/// What this release can read, of log entries and of messages between nodes. A release that adds a kind of either raises
/// this, and uses the new kind only once [`Membership::level`] has reached it.
pub const LEVEL: u16 = 2;

/// Replicated shards have the ids below this. The scratch shards follow, with a range of ids for each node.
const GROUP_IDS: u16 = 256;
const SCRATCH_IDS_PER_NODE: u16 = MAX_SHARDS as u16;
pub(crate) const SHARD_IDS: usize = (GROUP_IDS + MAX_NODES as u16 * SCRATCH_IDS_PER_NODE) as usize;

/// How many replicated shards a small cluster may have. It gains one with each node beyond the ninth.
pub(crate) const BASE_GROUPS: usize = 28;

const DEFAULT_REPLICAS: u8 = 5;

/// The most replicas of one shard. Each additional replica slows every commit.
const MAX_REPLICAS: u8 = 9;

/// The most shards for each replica count other than the default.
const GROUPS_PER_SIZE: usize = 3;

/// An even replica count is rounded up, because it tolerates no more failures than the odd count below it.
fn rounded(replicas: Option<u8>) -> u8 {
    replicas.map_or(DEFAULT_REPLICAS, |replicas| (replicas | 1).min(MAX_REPLICAS))
}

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

/// The nodes and the replicated shards. Stored by position: do not reorder the fields.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Membership {
    pub nodes: BTreeMap<NodeId, Member>,
    /// The replicated shards, indexed by shard id.
    pub groups: Vec<Group>,
    /// Members that were removed or replaced. They may never join again.
    pub removed: BTreeSet<MemberId>,
    /// The highest [`LEVEL`] that every member has had. It never falls. A snapshot stores this separately, at its end.
    #[serde(skip)]
    pub level: u16,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Member {
    pub id: MemberId,
    pub address: String,
    /// The index of the `Join` entry that began the node's session, or `None` while it does not serve clients.
    pub session_epoch: Option<u64>,
    /// How many scratch shards the node had when it last joined. A snapshot stores this separately, at its end.
    #[serde(skip)]
    pub(super) scratch_shards: u16,
    /// Its [`LEVEL`] when it last joined. Stored likewise.
    #[serde(skip)]
    pub level: u16,
}

/// The assignment of one replicated shard to nodes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Group {
    /// The wanted number of replicas. A small cluster has fewer.
    replicas: u8,
    pub nodes: BTreeSet<NodeId>,
    /// The members with which the Raft group is initialised.
    pub first_voters: BTreeSet<MemberId>,
}

impl Membership {
    /// The membership of a new cluster. The first `imported_shards` shards hold what `bootstrapper` stored as a single
    /// node, so it is their only first voter.
    pub(crate) fn bootstrap(members: Vec<(MemberId, String)>, bootstrapper: MemberId, imported_shards: u8) -> Self {
        let mut membership = Self::default();
        for (id, address) in members {
            membership
                .nodes
                .insert(node_of(id), Member { id, address, session_epoch: None, scratch_shards: 1, level: 0 });
        }
        let nodes = BTreeSet::from([node_of(bootstrapper)]);
        let first_voters = BTreeSet::from([bootstrapper]);
        membership.groups = vec![Group { replicas: DEFAULT_REPLICAS, nodes, first_voters }; imported_shards.into()];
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

    /// The members that should hold a shard, or with `None` the catalog.
    pub fn members_of(&self, shard: Option<ShardId>) -> BTreeSet<MemberId> {
        let group = shard.map(|shard| self.groups.get(shard.index()));
        let is_assigned = |node| group.is_none_or(|group| group.is_some_and(|group| group.nodes.contains(node)));
        self.nodes.iter().filter(|(node, _)| is_assigned(node)).map(|(_, member)| member.id).collect()
    }

    /// Adds a node, gives one a new address, or replaces one whose data is lost.
    pub(crate) fn add_node(&mut self, id: MemberId, address: String) {
        match self.nodes.get_mut(&node_of(id)) {
            Some(known) if known.id == id => known.address = address,
            _ if self.removed.contains(&id) => {}
            _ => {
                self.remove(node_of(id));
                self.nodes
                    .insert(node_of(id), Member { id, address, session_epoch: None, scratch_shards: 1, level: 0 });
                self.fill_groups();
            }
        }
    }

    /// Fails if the node could not read what the cluster may have written.
    pub(super) fn set_level_of(&mut self, node: NodeId, level: u16) -> Result<()> {
        if level < self.level {
            return Err(Error::Unavailable("this release is older than the cluster's".into()));
        }
        self.nodes.entry(node).and_modify(|member| member.level = level);
        self.raise_level();
        Ok(())
    }

    fn raise_level(&mut self) {
        self.level = self.level.max(self.nodes.values().map(|member| member.level).min().unwrap_or(0));
    }

    pub(crate) fn remove_node(&mut self, node: NodeId) {
        self.remove(node);
        self.raise_level();
        self.fill_groups();
    }

    fn remove(&mut self, node: NodeId) {
        self.removed.extend(self.nodes.remove(&node).map(|member| member.id));
        for group in &mut self.groups {
            group.nodes.remove(&node);
        }
    }

    /// Creates one default group for each node, and brings every group up to its replica count with the least loaded
    /// nodes. A member leaves a group only by leaving the cluster, so it never rejoins a group with an outdated
    /// replica.
    fn fill_groups(&mut self) {
        while self.shards_with(DEFAULT_REPLICAS).len() < self.nodes.len() && self.add_group(DEFAULT_REPLICAS) {}
        for shard in 0..self.groups.len() {
            // A group without nodes is new, or has lost its only replica. Either way it starts empty.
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

    /// Chooses the shard for a new durable queue. At the limit of shards, it takes the nearest replica count above the
    /// wanted one, or else the largest.
    pub(crate) fn place_queue(&mut self, queue: u64, replicas: Option<u8>) -> ShardId {
        let placed = self.place_exactly(queue, replicas).or_else(|| {
            let counts = || self.groups.iter().map(|group| group.replicas);
            let nearest = counts().filter(|&count| count >= rounded(replicas)).min().or(counts().max())?;
            self.place_among(queue, nearest)
        });
        placed.unwrap_or(ShardId::FIRST)
    }

    /// `None` if no shard has this replica count, and there is no room for another.
    pub(super) fn place_exactly(&mut self, queue: u64, replicas: Option<u8>) -> Option<ShardId> {
        let replicas = rounded(replicas);
        if replicas != DEFAULT_REPLICAS
            && self.shards_with(replicas).len() < GROUPS_PER_SIZE.min(self.nodes.len())
            && self.add_group(replicas)
        {
            self.fill_groups();
            return Some(ShardId::from_index(self.groups.len() - 1));
        }
        self.place_among(queue, replicas)
    }

    fn place_among(&self, queue: u64, replicas: u8) -> Option<ShardId> {
        let shards = self.shards_with(replicas);
        shards.get(queue as usize % shards.len().max(1)).copied()
    }

    /// The running node that owns a cluster-wide singleton task. With rendezvous hashing, a node that joins or leaves
    /// moves only its own tasks.
    pub(crate) fn owner_of_task(&self, task: &str) -> Option<NodeId> {
        let running = self.nodes.iter().filter(|(_, member)| member.session_epoch.is_some()).map(|(&node, _)| node);
        running.max_by_key(|&node| twox_hash::XxHash3_64::oneshot_with_seed(node.into(), task.as_bytes()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bootstrapped(nodes: u64) -> Membership {
        Membership::bootstrap((1..=nodes).map(|node| (0x100 | node, String::new())).collect(), 0x101, 0)
    }

    #[test]
    fn groups_keep_their_size_as_nodes_come_and_go() {
        for seed in 0..50 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut membership = bootstrapped(3);
            for step in 2..40 {
                let node = rng.u8(1..=MAX_NODES);
                let before = membership.clone();
                match rng.u8(0..3) {
                    0 => membership.add_node(step << 8 | u64::from(node), String::new()),
                    1 if membership.nodes.len() > 3 => membership.remove_node(node),
                    _ => {
                        let replicas = rng.u8(1..12);
                        let shard = membership.place_queue(step, Some(replicas)).index();
                        assert!(membership.groups[shard].replicas >= replicas.min(MAX_REPLICAS), "seed {seed}");
                    }
                }
                for (shard, group) in (0..).map(ShardId).zip(&membership.groups) {
                    assert_eq!(group.nodes.len(), membership.nodes.len().min(group.replicas.into()), "seed {seed}");
                    let was = before.members_of(Some(shard));
                    let is = membership.members_of(Some(shard));
                    assert!(was.difference(&is).all(|gone| membership.removed.contains(gone)), "seed {seed}");
                }
            }
        }
    }

    #[test]
    fn queue_gets_the_nearest_replica_count_at_the_limit_of_shards() {
        let mut membership = bootstrapped(3);
        while membership.groups.len() < BASE_GROUPS - 2 {
            membership.add_group(DEFAULT_REPLICAS);
        }
        let counts = [3, 7, 1, 9].map(|wanted| {
            let shard = membership.place_queue(1, Some(wanted));
            membership.groups[shard.index()].replicas
        });
        assert_eq!(counts, [3, 7, 3, 7]);
    }

    #[test]
    fn level_rises_with_the_last_member_and_never_falls() {
        let mut membership = bootstrapped(3);
        let mut join = |node, level| membership.set_level_of(node, level).map(|()| membership.level).ok();
        assert_eq!([join(1, 2), join(2, 2), join(3, 2)], [Some(0), Some(0), Some(2)]);
        assert_eq!([join(1, 3), join(2, 3), join(1, 2), join(3, 3), join(1, 3)], [2, 2, 2, 2, 3].map(Some));
        assert_eq!(join(2, 2), None);
    }

    #[test]
    fn removed_member_cannot_come_back() {
        let mut membership = bootstrapped(3);
        membership.add_node(0x203, String::new());
        membership.add_node(0x103, String::new());
        assert!(membership.has(0x203) && !membership.has(0x103));
    }
}
