//! Looking at a topic's partitions, and finding messages by their numbers.

use std::sync::Arc;

use super::{Start, Topics};
use crate::broker::auth::Right;
use crate::broker::rpc::partition::commits::ResetPartition;
use crate::broker::rpc::partition::offsets::{
    CountReadable, CountRecent, DescribePartitions, FindOffset, FindPlaces, ReadNumbered,
};
use crate::broker::topics::LocatedTopic;
use crate::types::error::{Error, Resource, Result};
use crate::types::ids::LaneId;
use crate::types::recent::Recent;
use crate::types::topic::{MessageNumber, PartitionReport, Stored};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PartitionCounts {
    pub writable: u16,
    /// It is higher while partitions that a lower count has removed still have messages.
    pub readable: u16,
}

impl Topics<'_> {
    /// Like a passive declaration, it takes no permission.
    pub async fn partition_counts(self, topic: &str) -> Result<PartitionCounts> {
        let found = self.client.vhost_state().topic(topic)?;
        let writable = found.config.partition_count();
        let readable = self.client.broker().0.call(found.addr, CountReadable).await?;
        Ok(PartitionCounts { writable, readable: readable.max(writable) })
    }

    /// One report for each readable partition. With `group`, they say where that group stands.
    pub async fn partitions(self, topic: &str, group: Option<&str>) -> Result<Vec<PartitionReport>> {
        let addr = self.client.authorize(|_| self.client.locate_topic(Right::Read, topic)).await?.addr;
        self.client.broker().0.call(addr, DescribePartitions(group.map(str::to_owned))).await
    }

    /// The offset of a partition's first message from a place in the topic on, or else its end.
    pub async fn offset_in(self, topic: &str, partition: u16, start: Start) -> Result<u64> {
        let addr = self.client.authorize(|_| self.client.locate_topic(Right::Read, topic)).await?.addr;
        self.client.broker().0.call(addr, FindOffset(partition, start)).await
    }

    /// The partition and the offset of each of the topic's messages at these offsets, if it still has it.
    pub async fn places_of(self, topic: &str, offsets: Vec<u64>) -> Result<Vec<Option<(u16, u64)>>> {
        let addr = self.client.authorize(|_| self.client.locate_topic(Right::Read, topic)).await?.addr;
        self.client.broker().0.call(addr, FindPlaces(offsets)).await
    }

    /// Like [`Self::reset_group`], for one partition of a group whose members pull.
    pub async fn reset_partition(self, topic: &str, group: &str, (partition, offset): (u16, u64)) -> Result<()> {
        let addr = self.client.authorize(|_| self.client.locate_topic(Right::Configure, topic)).await?.addr;
        let line = self.client.begin_deletion("group reset", group);
        let reset = self.client.broker().0.call(addr, ResetPartition(group.to_owned(), (partition, offset))).await;
        line.finish(reset, |()| Some(format!("to offset {offset} of partition {partition} of topic '{topic}'")))
    }

    /// How many messages the topic has lately taken, or with `group` how many that group has pulled. The counts begin
    /// anew after a restart, and under a new leader.
    pub async fn recent(self, topic: &str, group: Option<&str>) -> Result<Recent> {
        let addr = self.client.authorize(|_| self.client.locate_topic(Right::Read, topic)).await?.addr;
        self.client.broker().0.call(addr, CountRecent(group.map(str::to_owned))).await
    }

    /// The message with this number and the name of its topic. It may be a delayed or a half message, which has no offset.
    pub async fn find_number(self, number: MessageNumber) -> Result<(Arc<str>, Stored)> {
        let found = self.client.authorize(|_| self.locate_number(Right::Read, number, None)).await?;
        let message = self.client.broker().0.call(found.addr, ReadNumbered(number.lane_id(), number.seq())).await?;
        Ok((found.config.name.clone(), message.ok_or_else(|| self.no_message(number))?))
    }

    /// The name of the topic that a number belongs to. It takes no permission.
    pub fn topic_of(self, number: MessageNumber) -> Option<Arc<str>> {
        self.client.vhost_state().read().stream_numbered(number.topic())
    }

    /// The topic of the message with this number, which must be in `lane_id` if that is given.
    pub(super) fn locate_number(
        self,
        right: Right,
        number: MessageNumber,
        lane_id: Option<LaneId>,
    ) -> Result<LocatedTopic> {
        let name = self.topic_of(number).filter(|_| lane_id.is_none_or(|lane_id| lane_id == number.lane_id()));
        self.client.locate_topic(right, &name.ok_or_else(|| self.no_message(number))?)
    }

    fn no_message(self, number: MessageNumber) -> Error {
        Error::NotFound(Resource::in_vhost("message", &format!("{:016X}", number.0), self.client.vhost()))
    }
}
