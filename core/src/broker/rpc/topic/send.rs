use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_128;

use super::repeats::locate_originals;
use crate::broker::rpc::{RpcContext, ShardRpc};
use crate::engine::Engine;
use crate::shard::{Hold, Placed, TopicBatch, TopicRecord};
use crate::types::error::{Error, Result};
use crate::types::message::{Draft, Properties, Value};
use crate::types::topic::{DELIVER_AT, MESSAGE_GROUP, time_in};

impl Hold {
    pub(crate) fn by_header(properties: &Properties) -> Self {
        properties.header(DELIVER_AT).and_then(time_in).map_or(Self::None, Self::Until)
    }
}

impl TopicBatch {
    pub(crate) fn push(&mut self, draft: &Draft<'_>, properties: &Properties, hold: Hold, dedup: bool) -> Result<()> {
        let needs_id = dedup || matches!(hold, Hold::Until(_) | Hold::For(_));
        let id = properties.message_id.as_ref().filter(|id| needs_id && !id.is_empty());
        let item = TopicRecord {
            record_len: draft.write(&mut self.records)?,
            body_len: draft.body.len() as u32,
            key: properties.header(MESSAGE_GROUP).cloned().map_or(0, Value::into_order_key),
            id: id.map(|id| XxHash3_128::oneshot(id.as_bytes())),
            hold,
        };
        self.items.push(item);
        Ok(())
    }
}

/// Answers with `None` while the disk is nearly full. If it runs twice, the messages are there twice, as they are when
/// a client sends them again.
#[derive(Serialize, Deserialize)]
pub(crate) struct Send {
    pub batch: TopicBatch,
    pub must_sync: bool,
}

impl ShardRpc for Send {
    type Response = Option<Vec<Placed>>;

    async fn run(self, at: RpcContext) -> Result<Self::Response> {
        if at.shared.environment.health.disk_is_low() {
            return Ok(None);
        }
        at.await_room().await;
        let mut placed =
            at.engine.with(|shard| shard.append_batch(at.queue, self.batch)).ok_or_else(Error::topic_gone)?;
        if placed.iter().any(|placed| matches!(placed, Placed::DelayedAt(..))) {
            let locate = |engine: &Engine, topic| {
                locate_originals(engine, topic, &mut placed);
                Ok(placed)
            };
            placed = at.run_blocking(locate).await?;
        }
        // A handle to a message that a crash has lost would name the next one instead.
        if self.must_sync || placed.iter().any(|placed| matches!(placed, Placed::At(1.., _))) {
            at.fsync().await?;
        }
        Ok(Some(placed))
    }
}
