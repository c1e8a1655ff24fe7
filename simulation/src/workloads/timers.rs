//! Messages that expire. Each becomes a dead letter in another shard exactly once, and none before its time.

use std::sync::Arc;

use async_trait::async_trait;
use crossdock_core::Client;

use super::client::{declare, durable, ids_in, keep_publishing, until_empty};
use super::{Host, Workload};
use crate::ledger::Ledger;

const SHORT_LIVED: &str = "short-lived";
const DEAD: &str = "dead";
const LONG_LIVED: &str = "long-lived";

#[derive(Default)]
pub struct Timers {
    short_lived: Ledger,
    long_lived: Ledger,
}

#[async_trait]
impl Workload for Timers {
    async fn declare(&self, client: &mut Client) {
        let dead_letters = [("x-dead-letter-exchange", "".into()), ("x-dead-letter-routing-key", DEAD.into())];
        let arguments = [&dead_letters[..], &[("x-message-ttl", 300.into())]].concat();
        client.declare_queue(durable(SHORT_LIVED, &arguments)).await.unwrap();
        declare(client, &[DEAD]).await;
        client.declare_queue(durable(LONG_LIVED, &[("x-message-ttl", 3_600_000.into())])).await.unwrap();
    }

    async fn run_on(self: Arc<Self>, host: Host) {
        tokio::join!(
            keep_publishing(&host, SHORT_LIVED, &self.short_lived, 100),
            keep_publishing(&host, LONG_LIVED, &self.long_lived, 300)
        );
    }

    async fn audit(&self, client: &mut Client) {
        until_empty(client, SHORT_LIVED).await;
        self.short_lived.check_exactly_once(DEAD, ids_in(client, DEAD).await);
        let kept = ids_in(client, LONG_LIVED).await;
        self.long_lived.check_fencing(LONG_LIVED, &kept);
        self.long_lived.check_exactly_once(LONG_LIVED, kept);
    }
}
