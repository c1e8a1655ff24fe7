//! Sending a batch to one topic, and waiting to hear where its messages went.

use std::sync::Arc;

use super::batch::{BatchOutcome, ShardBatch};
use crate::broker::BrokerState;
use crate::broker::rpc::topic::repeats::LocateOriginals;
use crate::broker::shards::shard_ref::Submission;
use crate::broker::topology::QueueAddr;
use crate::shard::{Placed, PublishStatus, Publishes};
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
        let batch = ShardBatch { publishes: Publishes { is_topic_send: true, ..publishes }, ..ShardBatch::new(client) };
        let shard = self.shards.get(topic.shard);
        let mailbox = Arc::default();
        let placed = loop {
            shard.wait_while_throttled(&mailbox).await;
            let how = Submission { mailbox: &mailbox, is_atomic: false, is_awaited: true };
            let submitted = shard.submit(batch.clone(), &mut [PublishStatus::Accepted; 2], how);
            let Some(barrier) = submitted.barrier else { break submitted.placed };
            barrier.wait().await?;
            match barrier.outcome() {
                None => break submitted.placed,
                Some(BatchOutcome::Applied { placed, .. }) => break placed.clone(),
                // The offsets were lost with the leader that knew them, so it is sent again, as a client would.
                Some(_) => {}
            }
        };
        if placed.len() < count {
            return Err(Error::topic_gone());
        }
        if placed.iter().any(|placed| matches!(placed, Placed::DelayedAt(..))) {
            return self.call(topic, LocateOriginals(placed)).await;
        }
        Ok(placed)
    }
}
