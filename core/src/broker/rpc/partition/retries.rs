//! Sending pulled messages back, and taking them again when they are due.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep_until, timeout_at};

use super::pull::LOOK_AGAIN_AFTER;
use crate::broker::rpc::{RpcContext, ShardRpc};
use crate::shard::{DueRetries, Failure, PolledMessage, Puller};
use crate::types::error::Result;
use crate::types::time::Millis;
use crate::types::topic::number::widen;

/// The offset in it need have only the low bits that a message's number has.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Fail(pub Failure);

impl ShardRpc for Fail {
    type Response = ();

    async fn run(mut self, at: RpcContext) -> Result<()> {
        at.engine.with(|shard| {
            self.0.seq = widen(self.0.seq, shard.inspect().lane_end(at.queue, 0));
            let levels = &at.shared.options.topics.delay_levels;
            shard.partitions().send_back(at.queue, &self.0, levels, || at.default_group_config())
        })?;
        at.fsync().await
    }
}

/// Responds with whether a retry has become due in this time. It takes none, so its caller may stop listening.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct AwaitRetries(pub Puller, pub Duration);

impl ShardRpc for AwaitRetries {
    type Response = bool;

    async fn run(self, at: RpcContext) -> Result<bool> {
        let deadline = Instant::now() + self.1;
        while Instant::now() < deadline {
            match at.engine.with(|shard| shard.partitions().due_retries(at.queue, &self.0, 1))? {
                DueRetries::Some(_) => return Ok(true),
                DueRetries::None(change) => drop(timeout_at(deadline, change).await),
                DueRetries::Later => sleep_until(deadline.min(Instant::now() + LOOK_AGAIN_AFTER)).await,
            }
        }
        Ok(false)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct TakeRetries {
    pub puller: Puller,
    pub most: usize,
    pub lease: Millis,
}

impl ShardRpc for TakeRetries {
    type Response = Vec<PolledMessage>;

    async fn run(self, at: RpcContext) -> Result<Vec<PolledMessage>> {
        let due = at.engine.with(|shard| shard.partitions().due_retries(at.queue, &self.puller, self.most))?;
        let DueRetries::Some(seqs) = due else { return Ok(Vec::new()) };
        let found = at.read_listed(0, seqs.clone()).await?;
        let taken: Vec<_> = at.engine.with(|shard| {
            let first_read = found.first().map_or(u64::MAX, |stored| stored.offset);
            for &seq in seqs.iter().take_while(|&&seq| seq < first_read) {
                shard.partitions().drop_retry(at.queue, &self.puller.group, seq);
            }
            let take = |stored: crate::types::topic::Stored| {
                let receipt = shard.partitions().take_retry(at.queue, &self.puller.group, stored.offset, self.lease)?;
                Some(PolledMessage { receipt, arrival: stored.arrived_at, message: stored.message })
            };
            found.into_iter().filter_map(take).collect()
        });
        at.fsync().await.map(|()| taken)
    }
}
