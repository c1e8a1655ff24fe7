//! Sending a batch to one topic, and waiting to hear where its messages went.

use std::sync::Arc;

use crate::broker::BrokerState;
use crate::broker::rpc::topic::repeats::LocateOriginals;
use crate::broker::shards::shard_ref::{Submission, Submitted};
use crate::broker::topology::QueueAddr;
use crate::shard::{BatchOutcome, Placed, PublishStatus, Publishes, Report, ShardBatch};
use crate::types::error::{Error, Result};
use crate::types::ids::ClientId;

impl BrokerState {
    /// Returns once the messages are as durable as the topic promises. Every publish must have the status index 1.
    pub(crate) async fn send_to_topic(
        self: &Arc<Self>,
        client: ClientId,
        topic: QueueAddr,
        publishes: Publishes,
    ) -> Result<Vec<Placed>> {
        let count = publishes.list.len();
        let batch =
            ShardBatch { publishes: Publishes { report: Report::TopicSend, ..publishes }, ..ShardBatch::new(client) };
        let shard = self.shards.get(topic.shard);
        let mailbox = Arc::default();
        shard.wait_while_throttled(&mailbox).await;
        let how = Submission { mailbox: &mailbox, is_atomic: false, is_awaited: true };
        let Submitted { barrier, mut placed, .. } = shard.submit(batch, &mut [PublishStatus::Accepted; 2], how);
        if let Some(barrier) = barrier {
            barrier.wait().await?;
            if let Some(BatchOutcome::Applied { placed: by_leader, .. }) = barrier.outcome() {
                placed.clone_from(by_leader);
            }
        }
        if placed.len() < count || placed.iter().any(|placed| matches!(placed, Placed::NoTopic)) {
            return Err(Error::topic_gone());
        }
        if placed.iter().any(|placed| matches!(placed, Placed::DelayedAt(..))) {
            return self.call(topic, LocateOriginals(placed)).await;
        }
        Ok(placed)
    }
}
