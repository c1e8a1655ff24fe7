//! Questions about partitions and their offsets.

use serde::{Deserialize, Serialize};

use crate::broker::rpc::topic::groups::Start;
use crate::broker::rpc::{RpcContext, ShardRpc};
use crate::shard::StreamStart;
use crate::types::error::Result;
use crate::types::ids::{LaneId, PartitionId, Seq};
use crate::types::recent::Recent;
use crate::types::topic::number::widen;
use crate::types::topic::{PartitionReport, Stored};

/// Responds with the number of partitions that may have messages to read.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct CountReadable;

impl ShardRpc for CountReadable {
    type Response = PartitionId;

    async fn run(self, at: RpcContext) -> Result<PartitionId> {
        at.engine.with(|shard| shard.partitions().readable(at.queue))
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct FindOffset(pub PartitionId, pub Start);

impl ShardRpc for FindOffset {
    type Response = u64;

    async fn run(self, at: RpcContext) -> Result<u64> {
        let seq = match at.locate(self.1).await? {
            StreamStart::First => 0,
            StreamStart::Offset(seq) => seq,
            StreamStart::Last | StreamStart::Next => Seq::MAX,
        };
        at.offset_from(self.0, seq).await
    }
}

/// Describes each readable partition, and where the named group stands in it.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct DescribePartitions(pub Option<String>);

impl ShardRpc for DescribePartitions {
    type Response = Vec<PartitionReport>;

    async fn run(self, at: RpcContext) -> Result<Vec<PartitionReport>> {
        let mut reports = Vec::new();
        for partition in 0..at.engine.with(|shard| shard.partitions().readable(at.queue))? {
            let offsets = at.offset_from(partition, 0).await?..at.offset_from(partition, Seq::MAX).await?;
            let committed = match &self.0 {
                Some(group) => {
                    at.with_index(|shard, it| shard.partitions().committed(at.queue, group, partition, it)).await?
                }
                None => None,
            };
            let owner = |group| at.engine.with(|shard| shard.partitions().puller_of(at.queue, group, partition));
            reports.push(PartitionReport {
                owner: self.0.as_deref().and_then(owner),
                last_arrival: at.arrival_before(partition, offsets.end).await?,
                committed_arrival: at.arrival_before(partition, committed.unwrap_or(0)).await?,
                offsets,
                committed,
            });
        }
        Ok(reports)
    }
}

/// Responds with the partition and the offset of each of these messages that the topic still has.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct FindPlaces(pub Vec<Seq>);

impl ShardRpc for FindPlaces {
    type Response = Vec<Option<(PartitionId, u64)>>;

    async fn run(self, at: RpcContext) -> Result<Self::Response> {
        let mut places = Vec::with_capacity(self.0.len());
        for seq in self.0 {
            places.push(match at.entry(seq).await? {
                Some(entry) => {
                    let message = (seq, entry.partition);
                    Some(at.with_index(|shard, loaded| shard.partitions().place_of(at.queue, message, loaded)).await?)
                }
                None => None,
            });
        }
        Ok(places)
    }
}

/// Reads the message of a lane whose offset has these low bits.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ReadNumbered(pub LaneId, pub Seq);

impl ShardRpc for ReadNumbered {
    type Response = Option<Stored>;

    async fn run(self, at: RpcContext) -> Result<Option<Stored>> {
        let end = at.engine.with(|shard| shard.inspect().lane_end(at.queue, self.0));
        let seqs = Vec::from_iter(Some(widen(self.1, end)).filter(|&seq| seq < end));
        Ok(at.read_listed(self.0, seqs).await?.pop())
    }
}

/// Asks how many messages the topic has lately taken, or the named group has pulled.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct CountRecent(pub Option<String>);

impl ShardRpc for CountRecent {
    type Response = Recent;

    async fn run(self, at: RpcContext) -> Result<Recent> {
        at.engine.with(|shard| shard.partitions().recent(at.queue, self.0.as_deref()))
    }
}

impl RpcContext {
    async fn offset_from(&self, partition: PartitionId, seq: Seq) -> Result<u64> {
        self.with_index(|shard, loaded| shard.partitions().offset_from(self.queue, partition, seq, loaded)).await
    }

    async fn entry(&self, seq: Seq) -> Result<Option<crate::shard::Entry>> {
        match self
            .engine
            .with(|shard| (shard.inspect().recent_entry(self.queue, seq), shard.inspect().visible(self.queue)))
        {
            (None, visible) if visible.contains(&seq) => {
                self.run_blocking(move |engine, topic| Ok(engine.entries(topic, 0, seq..seq + 1).pop().map(|it| it.1)))
                    .await
            }
            (recent, _) => Ok(recent),
        }
    }

    /// When the partition's message before this offset arrived.
    async fn arrival_before(&self, partition: PartitionId, offset: u64) -> Result<Option<u64>> {
        let Some(last) = offset.checked_sub(1) else { return Ok(None) };
        let seq =
            self.with_index(|shard, loaded| shard.partitions().seq_at(self.queue, (partition, last), loaded)).await?;
        let Some(seq) = seq else { return Ok(None) };
        Ok(self.entry(seq).await?.map(|entry| self.engine.with(|shard| shard.clock().date_of(entry.arrival))))
    }
}
