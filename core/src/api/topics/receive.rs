//! Receiving by long poll. No consumer holds what is received: its lease is in the log, and outlasts the connection,
//! a restart and a failover.

use std::time::Duration;

use super::groups::Subscription;
use crate::api::topics::Topics;
use crate::broker::auth::Right;
use crate::broker::meters::Count;
use crate::broker::rpc::topic::groups::Start;
use crate::broker::rpc::topic::receive::ConfirmPolled;
use crate::broker::rpc::topic::receive::{Poll, Receive, Resolve};
use crate::broker::topics::check_group;
use crate::broker::topology::QueueAddr;
use crate::shard::PolledMessage;
use crate::types::budget::LARGE_MESSAGE;
use crate::types::error::{Error, Result};
use crate::types::topic::{Flush, LONGEST_INVISIBLE, Receipt, Resolution, Stored};

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Received {
    pub receipt: Receipt,
    /// The delivery attempt, counted from 1.
    pub attempt: u32,
    pub message: Stored,
}

fn check_invisible(time: Duration, least: Duration) -> Result<()> {
    if (least..=LONGEST_INVISIBLE).contains(&time) {
        return Ok(());
    }
    Err(Error::invalid("invisible time", format!("it must be from {} ms to 12 hours", least.as_millis())))
}

impl Topics<'_> {
    /// Returns as soon as there is a message for the group, which is created if it is new.
    pub async fn receive(self, topic: &str, wanted: &Subscription, poll: Poll) -> Result<Vec<Received>> {
        let found = self.client.authorize(|_| self.client.locate_topic(Right::Read, topic)).await?;
        let addr = found.addr;
        let must_sync = found.config.flush == Flush::Sync;
        let group = check_group(wanted.group.as_deref().unwrap_or_default())?;
        check_invisible(poll.invisible, Duration::from_millis(1))?;
        if poll.max == 0 {
            return Err(Error::invalid("batch size", "it must be at least 1"));
        }
        let is_provisional = self.client.broker().0.shards.serving(addr.shard).is_none();
        let call = Receive {
            is_provisional,
            group: group.clone(),
            filter: wanted.filter.to_sql()?,
            start: wanted.start.unwrap_or(Start::First),
            poll,
            must_sync,
        };
        let mut all_polled = self.client.broker().0.call(addr, call).await?;
        if is_provisional && !all_polled.is_empty() {
            self.client.broker().0.cast(addr, ConfirmPolled(group, all_polled.iter().map(|it| it.receipt).collect()));
        }
        // Many groups may get one large message at once, and each answer is a copy of it.
        let bytes = all_polled.iter().map(|polled| polled.message.size()).sum();
        if let Some(first) = all_polled.first_mut().filter(|_| bytes >= LARGE_MESSAGE) {
            first.message.tie(self.client.broker().memory_budget().reserve_copy(bytes).await);
        }
        // The permission may have gone meanwhile.
        self.client.authorize(|it| it.require_queue(Right::Read, topic)).await?;
        Ok(self.deliver(topic, addr, all_polled))
    }

    pub(super) fn deliver(self, topic: &str, addr: QueueAddr, all_polled: Vec<PolledMessage>) -> Vec<Received> {
        self.client.count(Count::Delivered, all_polled.len());
        for polled in all_polled.iter().filter(|_| self.client.is_traced()) {
            self.client.firehose().copy_delivery(topic, &polled.message, polled.receipt.attempt > 1);
        }
        let received = |polled: PolledMessage| Received {
            receipt: polled.receipt,
            attempt: polled.receipt.attempt,
            message: polled.into_stored(addr.key.id),
        };
        all_polled.into_iter().map(received).collect()
    }

    /// Returns for each receipt whether it was still good, once the outcome is as safe as the topic's messages are. A
    /// receipt is good until its message is delivered again or its group is reset.
    pub async fn resolve(self, topic: &str, group: &str, all: Vec<(Receipt, Resolution)>) -> Result<Vec<bool>> {
        let found = self.client.authorize(|_| self.client.locate_topic(Right::Read, topic)).await?;
        for (_, how) in &all {
            if let Resolution::Hide(time) = how {
                check_invisible(*time, Duration::ZERO)?;
            }
        }
        self.client.count(Count::Acked, all.iter().filter(|(_, how)| *how == Resolution::Ack).count());
        let call = Resolve { group: check_group(group)?, all, must_sync: found.config.flush == Flush::Sync };
        self.client.broker().0.call(found.addr, call).await
    }
}
