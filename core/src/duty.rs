//! Background work that one node does for all.

use crate::broker::Broker;

impl Broker {
    /// Waits until this node has the duty of this name, or with `on_duty` false until it has lost it. In a cluster,
    /// each duty falls to one running node. A single node has them all.
    pub async fn await_duty(&self, _name: &str, on_duty: bool) {
        if !on_duty {
            std::future::pending().await
        }
    }
}
