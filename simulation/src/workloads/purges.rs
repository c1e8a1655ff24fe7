//! Purges that a fault holds up. One that its caller has given up must not take effect later.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use crossdock_core::Client;
use parking_lot::Mutex;
use tokio::time::timeout;

use super::client::{connect, declare, ids_in, keep_publishing, rest};
use super::{Host, Workload};
use crate::facts::{self, Time};
use crate::ledger::Ledger;

const QUEUES: [&str; 3] = ["purged-a", "purged-b", "purged-c"];

/// How long a purge may be on its way, with a margin.
const TRANSIT: Time = 2500;

#[derive(Default)]
pub struct Purges {
    ledgers: [Ledger; 3],
    /// For each queue that has been purged, the time from which its messages are safe.
    safe_from: Mutex<[Option<Time>; 3]>,
}

#[async_trait]
impl Workload for Purges {
    async fn declare(&self, client: &mut Client) {
        declare(client, &QUEUES).await;
    }

    async fn run_on(self: Arc<Self>, host: Host) {
        for (index, queue) in QUEUES.into_iter().enumerate() {
            let (purges, host) = (self.clone(), host.clone());
            tokio::spawn(async move { keep_publishing(&host, queue, &purges.ledgers[index], 500).await });
        }
        let mut handled = None;
        loop {
            let mut client = connect(&host.broker).await;
            while facts::with(|facts| facts.victim == handled) {
                rest(50).await;
            }
            handled = facts::with(|facts| facts.victim);
            // Each queue is purged once, so that no later purge hides what this one did.
            let unpurged = self.safe_from.lock().iter().position(Option::is_none);
            let Some(index) = unpurged.filter(|_| handled.is_some_and(|(node, _)| node == host.process.node)) else {
                continue;
            };
            self.safe_from.lock()[index] = Some(Time::MAX);
            let _ = timeout(Duration::from_secs(1), client.purge(QUEUES[index])).await;
            self.safe_from.lock()[index] = Some(facts::now() + TRANSIT);
        }
    }

    async fn audit(&self, client: &mut Client) {
        for (index, (queue, ledger)) in QUEUES.into_iter().zip(&self.ledgers).enumerate() {
            let safe_from = self.safe_from.lock()[index].unwrap_or(0);
            let found = ids_in(client, queue).await;
            if let Some(problem) = ledger.missing(|id| ledger.sent_at(id) < safe_from || found.contains(&id)) {
                panic!("{queue}: {problem}, though its purge had ended by {safe_from} ms");
            }
        }
    }
}
