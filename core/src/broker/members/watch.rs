//! The tasks that bring members their notices.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{sleep, timeout};

use super::rpc::AnnounceChanges;
use super::{CONSUMING, Notice, Role, hash_of_producer_group};
use crate::broker::Broker;
use crate::broker::auth::Right;
use crate::broker::rpc::topic::pending::FindDueChecks;
use crate::broker::topology::QueueAddr;
use crate::shard::CATALOG;

const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// Tells the members of each consumer group that has changed, on all nodes.
pub(crate) async fn keep_announcing(broker: Broker) {
    let (shared, members) = (&broker.0, &broker.0.members);
    let mut nodes = shared.node_sessions();
    loop {
        let _ = timeout(POLL_INTERVAL, members.has_changes.notified()).await;
        // A node's members go with its session.
        if std::mem::replace(&mut nodes, shared.node_sessions()) != nodes {
            CONSUMING.into_iter().flat_map(|role| members.groups(role)).for_each(|group| members.tell_of_change(group));
        }
        let changed = std::mem::take(&mut members.registry.lock().changed);
        if !changed.is_empty() {
            shared.ask_all(AnnounceChanges(changed.into_iter().collect())).await;
        }
    }
}

/// Finds the transactions that this node's producers can be asked about, and tells one producer of each group.
pub(crate) async fn keep_checking(broker: Broker) {
    let (shared, members) = (&broker.0, &broker.0.members);
    let interval = POLL_INTERVAL.min(shared.options.topics.check_interval);
    loop {
        sleep(interval).await;
        let groups =
            members.groups(Role::Producer).into_iter().map(|(_, group)| (hash_of_producer_group(&group), group));
        let groups: BTreeMap<_, _> = groups.collect();
        let shards =
            shared.shards.in_use().into_iter().filter(|&it| !groups.is_empty() && shared.shards.is_durable(it));
        let find = FindDueChecks(groups.keys().copied().collect());
        let asking =
            shards.map(|shard| timeout(POLL_INTERVAL, shared.call(QueueAddr::of(shard, CATALOG), find.clone())));
        for (hash, vhost, topic) in join_all(asking).await.into_iter().flatten().flatten().flatten() {
            let Some(group) = groups.get(&hash) else { continue };
            let mut inboxes = members.inboxes_of(Role::Producer, (vhost, group.clone()));
            inboxes.retain(|inbox| inbox.session.is_known_to_allow(Right::Write, &topic));
            if let Some(inbox) = fastrand::choice(inboxes) {
                inbox.push(Notice::ChecksDue { topic, group: group.clone() });
            }
        }
    }
}
