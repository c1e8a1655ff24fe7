//! Polling the other nodes, to learn what they have used of each limit and whether they answer.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;

use super::usage::{CountUsage, Usage};
use super::{ANSWER_TIMEOUT, address_of};
use crate::broker::cluster::{Cluster, MAX_NODES, Membership, NodeId};
use crate::broker::{Broker, BrokerState};

const POLL_INTERVAL: Duration = Duration::from_millis(500);

pub(crate) async fn keep_following(broker: Broker) {
    let shared = &broker.0;
    let Some(cluster) = shared.shards.cluster() else { return };
    let others: Vec<_> = (1..=MAX_NODES).filter(|&node| node != cluster.node).collect();
    join_all(others.into_iter().map(|node| follow(shared, cluster, node))).await;
}

/// Polls a node during each of its sessions. Its clients count until the session ends, even while it is silent.
async fn follow(shared: &Arc<BrokerState>, cluster: &Cluster, node: NodeId) {
    let session_in = |membership: &Membership| membership.nodes.get(&node)?.session_epoch;
    let mut membership = cluster.membership.subscribe();
    let mut usage = Usage::new();
    loop {
        let session = session_in(&membership.borrow_and_update());
        tokio::select! {
            () = keep_polling(shared, node, &mut usage), if session.is_some() => {}
            _ = membership.wait_for(|membership| session_in(membership) != session) => {}
        }
        shared.admin.nodes.silent.lock().remove(&node);
        shared.replace_usage(node, &mut usage, Usage::new());
    }
}

async fn keep_polling(shared: &Arc<BrokerState>, node: NodeId, usage: &mut Usage) {
    let silent = &shared.admin.nodes.silent;
    loop {
        let mut call = pin!(shared.call(address_of(Some(node)), CountUsage));
        let answer = match tokio::time::timeout(ANSWER_TIMEOUT, &mut call).await {
            Ok(answer) => answer,
            Err(_) => {
                silent.lock().insert(node);
                call.await
            }
        };
        if let Ok(counted) = answer {
            silent.lock().remove(&node);
            shared.replace_usage(node, usage, counted);
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}
