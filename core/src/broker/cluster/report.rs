//! The state of a cluster, as operators see it.

use super::membership::owner_of;
use crate::types::shard_id::ShardId;

/// The cluster as one node sees it. A broker that is not in a cluster has an empty report.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ClusterReport {
    /// The id of the reporting node.
    pub node: Option<u8>,
    /// The feature level that all members have reached. What a newer release adds is used only from its level on.
    pub level: u16,
    pub nodes: Vec<ClusterNode>,
    pub groups: Vec<GroupReport>,
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ClusterNode {
    pub id: u8,
    pub address: String,
    /// Whether the node serves clients, and answers the reporting node.
    pub running: bool,
    /// The feature level of its release.
    pub level: u16,
    /// By how many milliseconds its wall clock is ahead of the cluster's date, if it answers.
    pub clock_offset: Option<i64>,
}

impl ClusterNode {
    #[doc(hidden)]
    pub fn new(id: u8, address: String, running: bool) -> Self {
        Self { id, address, running, level: 0, clock_offset: None }
    }
}

/// The Raft group of one shard, or of the catalog. Nodes are given by their ids.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct GroupReport {
    /// `None` for the catalog.
    pub shard: Option<ShardId>,
    pub leader: Option<u8>,
    pub term: u64,
    /// The voters.
    pub members: Vec<u8>,
    /// Nodes that become voters once they have caught up.
    pub learners: Vec<u8>,
    /// The voters that answer the reporting node, and have all that was committed until a moment ago.
    pub online: Vec<u8>,
    /// The voters that answer, and are still catching up.
    pub behind: Vec<u8>,
    /// The index of the last committed entry.
    pub committed: u64,
}

impl ClusterReport {
    /// The group of a shard. A scratch shard is reported as a group whose only member is its owner.
    pub(crate) fn replicas_of(&self, shard: ShardId) -> GroupReport {
        let Some(node) = owner_of(shard) else {
            return self.groups.iter().find(|group| group.shard == Some(shard)).cloned().unwrap_or_default();
        };
        let leader = self.nodes.iter().any(|known| known.id == node && known.running).then_some(node);
        let members = vec![node];
        let online = Vec::from_iter(leader);
        GroupReport { shard: Some(shard), leader, members, online, ..GroupReport::default() }
    }
}
