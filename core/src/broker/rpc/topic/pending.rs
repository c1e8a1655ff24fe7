//! Committing, rolling back, recalling and checking the messages that a topic holds back.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::receive::OpenPoll;
use super::repeats::repeats_of;
use crate::broker::publish::PublishBuffer;
use crate::broker::rpc::{RpcContext, ShardRpc};
use crate::broker::topology::{Hop, QueueAddr};
use crate::shard::{DELAYED, HALF, PendingState, PollRequest, PolledMessage, UNCONFIRMED};
use crate::types::error::Result;
use crate::types::ids::KeyHash;
use crate::types::ids::{LaneId, Seq};
use crate::types::shard_id::ShardId;
use crate::types::time::millis;
use crate::types::topic::Stored;

const MAX_CHECKS_PER_POLL: usize = 32;

/// Recalls a delayed message, or rolls back a half message.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Withdraw(pub LaneId, pub Seq);

impl ShardRpc for Withdraw {
    type Response = PendingState;

    async fn run(self, at: RpcContext) -> Result<PendingState> {
        let Self(lane_id, seq) = self;
        let dialects = at.shared.environment.dialects.clone();
        let repeats = match lane_id {
            DELAYED => at.run_blocking(move |engine, topic| Ok(repeats_of(engine, topic, seq, &dialects))).await?,
            _ => Vec::new(),
        };
        let state = at.engine.with(|shard| {
            for repeat in repeats {
                shard.topics().withdraw(at.queue, lane_id, repeat);
            }
            shard.topics().withdraw(at.queue, lane_id, seq)
        });
        at.fsync().await.map(|()| state)
    }
}

/// Commits a half message, which appends a copy of it to the topic.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Commit {
    pub seq: Seq,
    pub shard: ShardId,
}

impl ShardRpc for Commit {
    type Response = PendingState;

    async fn run(self, at: RpcContext) -> Result<PendingState> {
        let Self { seq, shard } = self;
        let (mut state, config) =
            at.engine.with(|shard| (shard.topics().pending_state(at.queue, HALF, seq), shard.config_of(at.queue)));
        if let (PendingState::Pending, Some(config)) = (state, config) {
            let hop = Hop::to_topic(QueueAddr { shard, key: at.queue }, config);
            let mut copy = PublishBuffer::default();
            // The message is missing only if it was decided just now, and then no copy is needed.
            for stored in at.run_blocking(move |engine, topic| engine.stored(topic, HALF, seq..seq + 1)).await? {
                copy.push(
                    &hop,
                    &stored.message.parts().to_draft(None),
                    UNCONFIRMED,
                    None,
                    &at.shared.environment.dialects,
                )?;
            }
            at.wait_while_throttled().await;
            state = at.engine.with(|shard| match copy.is_empty() {
                true => shard.topics().pending_state(at.queue, HALF, seq),
                false => shard.topics().release_half(at.queue, seq, copy.finish(&at.shared.environment.budget)),
            });
        }
        at.fsync().await.map(|()| state)
    }
}

/// A producer's long poll for transaction checks.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct PollChecks {
    pub producer: u32,
    pub wait: Duration,
}

impl ShardRpc for PollChecks {
    type Response = Vec<PolledMessage>;

    async fn run(self, at: RpcContext) -> Result<Vec<PolledMessage>> {
        let (reply, answer) = futures_channel::oneshot::channel();
        let hide_for = millis(at.shared.options.topics.check_interval);
        let request = PollRequest {
            is_provisional: false,
            most: MAX_CHECKS_PER_POLL,
            hide_for,
            waits: true,
            caller: self.producer,
            reply,
        };
        at.engine.with(|shard| shard.topics().await_checks(at.queue, request));
        OpenPoll::new(&at, None, answer).finish(self.wait, false).await
    }
}

/// Asks a shard which of its topics have half messages to check with these producer groups, which are sorted. Responds
/// with each group, and the topic's vhost and name.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct FindDueChecks(pub Vec<KeyHash>);

impl ShardRpc for FindDueChecks {
    type Response = Vec<(KeyHash, Arc<str>, Arc<str>)>;

    async fn run(self, at: RpcContext) -> Result<Self::Response> {
        let found = at.engine.with(|shard| shard.topics().topics_with_checks(&self.0));
        Ok(found.into_iter().map(|(group, topic)| (group, topic.vhost.clone(), topic.name.clone())).collect())
    }
}

/// Takes the first half messages that are due for a check with a producer group.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct TakeChecks(pub KeyHash);

impl ShardRpc for TakeChecks {
    type Response = Vec<Stored>;

    async fn run(self, at: RpcContext) -> Result<Vec<Stored>> {
        let due = at.engine.with(|shard| shard.topics().due_checks(at.queue, self.0, MAX_CHECKS_PER_POLL));
        let mut found = at.read_listed(HALF, due).await?;
        let interval = millis(at.shared.options.topics.check_interval);
        at.engine.with(|shard| found.retain(|half| shard.topics().take_check(at.queue, self.0, half.offset, interval)));
        Ok(found)
    }
}
