//! Exports and imports topics' consumer groups. They are stored in their topics' shards, not in the catalog.

use std::net::{Ipv4Addr, SocketAddr};

use futures_util::StreamExt;

use super::Admin;
use crate::broker::Broker;
use crate::broker::definitions::GroupSpec;
use crate::broker::sessions::ClientInfo;
use crate::types::error::{Error, Result};
use crate::types::peer::Peer;

/// How many groups are created concurrently, so that they share an fsync.
const MAX_CONCURRENT_OPENS: usize = 256;

impl Admin {
    /// The consumer groups of a vhost's topics. Groups that are used only through `x-group` have no settings, and are
    /// left out.
    pub async fn group_specs(&self, vhost: &str) -> Result<Vec<GroupSpec>> {
        let found = self.0.vhost(vhost)?;
        let mut specs = Vec::new();
        let mut topics = found.read().stream_names();
        topics.sort_unstable();
        for topic in topics {
            let groups = match self.0.describe_topic(&found, &topic, None).await {
                Ok(report) => report.groups,
                Err(_) if found.read().queue(&topic).is_err() => continue,
                // A backup that lacks a topic's groups must not pass for complete.
                Err(error) => return Err(error),
            };
            for group in groups.into_iter().filter(|group| group.policy.is_some()) {
                let policy = group.policy.filter(|_| group.has_own_policy);
                specs.push(GroupSpec { vhost: vhost.to_owned(), topic: topic.to_string(), name: group.name, policy });
            }
            tokio::task::coop::consume_budget().await;
        }
        Ok(specs)
    }

    /// Creates or configures groups. Each comes with the index of its definition, and so does each returned problem.
    pub(super) async fn open_groups(&self, groups: Vec<(usize, GroupSpec)>) -> Vec<(usize, Error)> {
        let opening = groups.into_iter().map(|(index, spec)| async move { (index, self.open_group(spec).await) });
        let outcomes: Vec<_> = futures_util::stream::iter(opening).buffered(MAX_CONCURRENT_OPENS).collect().await;
        outcomes.into_iter().filter_map(|(index, outcome)| Some((index, outcome.err()?))).collect()
    }

    /// Returns whether the group is new.
    pub(super) async fn open_group(&self, spec: GroupSpec) -> Result<bool> {
        let nowhere = SocketAddr::from((Ipv4Addr::UNSPECIFIED, 0));
        let info = ClientInfo { per_request: true, ..ClientInfo::new("HTTP", Peer::new(nowhere, nowhere)) };
        let client = Broker(self.0.clone()).open_internal(&spec.vhost, info)?;
        client.topics().configure_group(&spec.topic, &spec.name, None, spec.policy).await
    }
}
