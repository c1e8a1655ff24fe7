//! Clients, each kind with a model of what it may see. A check that fails panics.

mod client;
mod device;
mod flow;
mod jobs;
mod partitions;
mod purges;
mod qos2;
mod streams;
mod timers;
mod topics;
mod transactions;
mod wills;

use std::sync::Arc;

use async_trait::async_trait;
use crossdock_core::{Broker, Client};

pub use self::client::connect;
pub use self::jobs::JOB_QUEUES;
use crate::facts::Process;
use crate::network::Network;

/// A node that has joined, as the clients in its process know it.
#[derive(Clone)]
pub struct Host {
    pub process: Process,
    pub broker: Broker,
}

#[async_trait]
pub trait Workload: Send + Sync + 'static {
    async fn declare(&self, client: &mut Client);

    /// Runs in each process of each node, and ends with it.
    async fn run_on(self: Arc<Self>, _: Host) {}

    /// Runs once, on a machine that never fails.
    async fn run_outside(self: Arc<Self>, _: Network) {}

    /// Runs on a whole cluster, after the publishers have stopped.
    async fn audit(&self, client: &mut Client);
}

pub fn all() -> Vec<Arc<dyn Workload>> {
    vec![
        Arc::<jobs::Jobs>::default(),
        Arc::<transactions::Transactions>::default(),
        Arc::<timers::Timers>::default(),
        Arc::<purges::Purges>::default(),
        Arc::<topics::Topics>::default(),
        Arc::<partitions::Partitions>::default(),
        Arc::<streams::Streams>::default(),
        Arc::<qos2::Qos2>::default(),
        Arc::<wills::Wills>::default(),
        Arc::<flow::Flow>::default(),
    ]
}
