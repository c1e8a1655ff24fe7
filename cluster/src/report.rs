//! Passes what gossip has learned on to the core: the cluster report, leader hints and other nodes' disk alarms.

use crossdock_core::admin::{ClusterNode, ClusterReport, GroupReport};
use crossdock_core::cluster::{MemberId, node_of};

use crate::NodeState;

impl NodeState {
    /// Also stops the broker if this node has been removed from the cluster, or is too old for it.
    pub(crate) fn publish_report(&self) {
        let membership = self.membership();
        let own = self.peers.member;
        let mut statuses = self.gossip.all_recent();
        if statuses.iter().any(|status| status.caller_was_removed) || membership.removed.contains(&own) {
            let advice =
                "`crossdock cluster recover` reads what its data folder holds, and an empty folder joins again";
            return self.node.fail(format!("this node has been removed from its cluster, or replaced: {advice}"));
        }
        if let Some(level) = statuses.iter().map(|status| status.level).find(|&level| level > self.settings.level) {
            return self.node.fail(format!(
                "the cluster uses features of level {level}, and this release has {}: run the newer one",
                self.settings.level
            ));
        }
        statuses.retain(|status| membership.has(status.member));
        self.node.set_other_disk_is_low(statuses.iter().any(|status| status.disk_is_low));
        statuses.push(self.status(own).into());
        let is_online = |member: &MemberId| statuses.iter().any(|status| status.member == *member);

        let mut report = ClusterReport::default();
        report.node = Some(self.settings.node);
        report.level = membership.level;
        for (&id, member) in &membership.nodes {
            let running = member.session_epoch.is_some() && is_online(&member.id);
            let mut node = ClusterNode::new(id, member.address.clone(), running);
            let clocks = statuses.iter().find(|status| status.member == member.id).map(|status| status.clocks);
            node.clock_offset = clocks.and_then(|clocks| Some(clocks.wall.wrapping_sub(clocks.agreed?.0) as i64));
            node.level = member.level;
            report.nodes.push(node);
        }
        for shard in [None].into_iter().chain(membership.replicated_shards().map(Some)) {
            let views = statuses.iter().filter_map(|status| Some((status.member, status.of(shard)?)));
            let mut group = GroupReport::default();
            group.shard = shard;
            if let Some((member, view)) = views.max_by_key(|(_, view)| (view.is_leader, view.term, view.applied)) {
                let voters = || view.configs.iter().flatten().copied();
                // Only a leader that says so itself counts, since a follower remembers its last one.
                let leader = Some(member).filter(|_| view.is_leader);
                let nodes = |members: &mut dyn Iterator<Item = MemberId>| {
                    Vec::from_iter(members.map(node_of).collect::<std::collections::BTreeSet<_>>())
                };
                group.term = view.term;
                group.committed = view.applied;
                group.leader = leader.map(node_of);
                group.members = nodes(&mut voters());
                group.learners = nodes(&mut view.learners.iter().copied());
                group.online = nodes(&mut voters().filter(|id| is_online(id) && !view.behind.contains(id)));
                group.behind = nodes(&mut view.behind.iter().copied().filter(is_online));
                if let (Some(shard), Some(leader)) = (shard, leader) {
                    // Do not overwrite a leader that this node knows from a later term than the gossip.
                    let own_view = self.group(Some(shard)).map(|group| group.metrics());
                    if own_view.is_none_or(|own| own.current_leader.is_none() || own.current_term <= view.term) {
                        self.node.set_leader(shard, node_of(leader));
                    }
                }
            }
            if group.members.is_empty() {
                group.members = membership.members_of(shard).into_iter().map(node_of).collect();
            }
            report.groups.push(group);
        }
        self.node.set_report(report);
    }
}
