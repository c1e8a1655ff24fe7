use super::membership::owner_of;
use crate::types::shard_id::ShardId;

/// As one node sees it. That of a single node is empty.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ClusterReport {
    pub node: Option<u8>,
    pub nodes: Vec<ClusterNode>,
    pub groups: Vec<GroupReport>,
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ClusterNode {
    pub id: u8,
    pub address: String,
    /// Whether it serves clients, and answers this node.
    pub running: bool,
}

impl ClusterNode {
    #[doc(hidden)]
    pub fn new(id: u8, address: String, running: bool) -> Self {
        Self { id, address, running }
    }
}

/// The nodes that keep one shard.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct GroupReport {
    /// `None` for the catalog.
    pub shard: Option<ShardId>,
    pub leader: Option<u8>,
    pub term: u64,
    pub members: Vec<u8>,
    /// They become members once they have caught up.
    pub learners: Vec<u8>,
    pub online: Vec<u8>,
    /// The index of the last committed entry.
    pub committed: u64,
}

impl ClusterReport {
    pub(crate) fn replicas_of(&self, shard: ShardId) -> GroupReport {
        let Some(node) = owner_of(shard) else {
            return self.groups.iter().find(|group| group.shard == Some(shard)).cloned().unwrap_or_default();
        };
        let leader = self.nodes.iter().any(|known| known.id == node && known.running).then_some(node);
        let (members, online) = (vec![node], Vec::from_iter(leader));
        GroupReport { shard: Some(shard), leader, members, online, ..GroupReport::default() }
    }
}
