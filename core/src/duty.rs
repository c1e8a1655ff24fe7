//! Background work that one node does for all.

use crate::broker::Broker;

impl Broker {
    /// Waits until this node has the duty of this name, or with `on_duty` false until it has lost it. In a cluster,
    /// each duty falls to one running node. A single node has them all.
    pub async fn await_duty(&self, name: &str, on_duty: bool) {
        let Some(cluster) = self.0.shards.cluster() else {
            if !on_duty {
                std::future::pending::<()>().await;
            }
            return;
        };
        let (mut roster, mut tenure) = (cluster.roster.subscribe(), cluster.tenure.subscribe());
        loop {
            let is_chosen = roster.borrow_and_update().on_duty(name) == Some(cluster.node);
            if (tenure.borrow_and_update().is_some() && is_chosen) == on_duty {
                return;
            }
            tokio::select! {
                _ = roster.changed() => {}
                _ = tenure.changed() => {}
            }
        }
    }
}
