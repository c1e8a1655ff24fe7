//! Singleton tasks: background work that runs on only one node of a cluster.

use super::Broker;

impl Broker {
    /// Waits until this node owns the task `name`, or, if `wants_ownership` is false, until it no longer does. In a
    /// cluster, each task is owned by one running node. A standalone broker owns them all.
    pub async fn wait_for_ownership(&self, name: &str, wants_ownership: bool) {
        let Some(cluster) = self.0.shards.cluster() else {
            if !wants_ownership {
                std::future::pending::<()>().await;
            }
            return;
        };
        let mut membership = cluster.membership.subscribe();
        let mut session_epoch = cluster.session_epoch.subscribe();
        loop {
            let is_chosen = membership.borrow_and_update().owner_of_task(name) == Some(cluster.node);
            if (session_epoch.borrow_and_update().is_some() && is_chosen) == wants_ownership {
                return;
            }
            tokio::select! {
                _ = membership.changed() => {}
                _ = session_epoch.changed() => {}
            }
        }
    }
}
