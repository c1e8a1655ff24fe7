//! Receiving by long poll. No consumer holds what is received: its lease is in the log, and outlasts the connection,
//! a restart and a failover.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use super::groups::{as_filter_error, check_group};
use super::{Flush, Receipt, Start, Stored, Subscription};
use crate::access::Right;
use crate::call::{RpcContext, ShardRpc};
use crate::client::Client;
use crate::error::{Error, Result};
use crate::filter::Filter;
use crate::meters::Count;
use crate::shard::{PollRequest, PolledMessage, QueueId};
use crate::time::millis;

const MOST_AT_ONCE: usize = 4096;
pub(crate) const LONGEST_INVISIBLE: Duration = Duration::from_secs(12 * 3600);

/// How long a poll that does not wait for messages still waits for the disk.
const READ_WITHIN: Duration = Duration::from_secs(1);

/// How much a long poll takes, and for how long.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Poll {
    /// One answer has at most 4,096 messages, and if it has several at most 1 MiB.
    pub max: usize,
    /// The rest of the group does not see them for this long. Then they come again, as their next attempt.
    pub invisible: Duration,
    /// How long to wait for the first.
    pub wait: Duration,
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Received {
    pub receipt: Receipt,
    /// From 1.
    pub attempt: u32,
    pub message: Stored,
}

/// What becomes of a received message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Resolution {
    Ack,
    /// It comes again after the group's next delay, or is dead-lettered if this was its last attempt.
    Retry,
    /// It stays invisible for this long from now. The receipt stays good.
    Hide(Duration),
    DeadLetter,
    /// For a protocol in which one call means both: a time beyond the group's next delay hides, and any other retries.
    RetryOrHide(Duration),
    /// It comes again at once and uses up no attempt, because it never reached the consumer.
    Release,
}

fn check_invisible(time: Duration, least: Duration) -> Result<()> {
    if (least..=LONGEST_INVISIBLE).contains(&time) {
        return Ok(());
    }
    Err(Error::invalid("invisible time", format!("it must be from {} ms to 12 hours", least.as_millis())))
}

impl Client {
    /// Returns as soon as there is a message for the group, which is created if it is new.
    pub async fn receive(&self, topic: &str, wanted: &Subscription, poll: Poll) -> Result<Vec<Received>> {
        let found = self.topic(Right::Read, topic)?;
        let (place, must_sync) = (found.place, found.settings.flush == Flush::Sync);
        let group = check_group(wanted.group.as_deref().unwrap_or_default())?;
        check_invisible(poll.invisible, Duration::from_millis(1))?;
        if poll.max == 0 {
            return Err(Error::invalid("batch size", "it must be at least 1"));
        }
        let call = Receive {
            group,
            filter: wanted.filter.to_sql()?,
            start: wanted.start.unwrap_or(Start::First),
            poll,
            must_sync,
        };
        let all_polled = self.broker().0.call(place, call).await?;
        // The permission may have gone meanwhile.
        self.require_queue(Right::Read, topic)?;
        self.count(Count::Delivered, all_polled.len());
        for polled in all_polled.iter().filter(|_| self.is_traced()) {
            self.trace_delivery(topic, &polled.message, polled.receipt.attempt > 1);
        }
        let received = |polled: PolledMessage| Received {
            receipt: polled.receipt,
            attempt: polled.receipt.attempt,
            message: polled.into_stored(place.key.id),
        };
        Ok(all_polled.into_iter().map(received).collect())
    }

    /// Returns for each receipt whether it was still good, once the outcome is as safe as the topic's messages are. A
    /// receipt is good until its message is delivered again or its group is reset.
    pub async fn resolve(&self, topic: &str, group: &str, all: Vec<(Receipt, Resolution)>) -> Result<Vec<bool>> {
        let found = self.topic(Right::Read, topic)?;
        for (_, how) in &all {
            if let Resolution::Hide(time) = how {
                check_invisible(*time, Duration::ZERO)?;
            }
        }
        self.count(Count::Acked, all.iter().filter(|(_, how)| *how == Resolution::Ack).count());
        let call = Resolve { group: check_group(group)?, all, must_sync: found.settings.flush == Flush::Sync };
        self.broker().0.call(found.place, call).await
    }
}

impl PolledMessage {
    pub(super) fn into_stored(self, topic: QueueId) -> Stored {
        Stored { offset: self.receipt.offset, arrived_at: self.arrival, message: self.message, topic }
    }
}

impl RpcContext {
    /// A filter comes with every poll, so it is parsed only when it differs from the group's.
    pub(super) async fn filter_for(&self, group: &str, text: Option<String>) -> Result<Option<Arc<Filter>>> {
        let Some(text) = text else { return Ok(None) };
        match self.engine.with(|shard| shard.filter_of_group(self.queue, group)) {
            Some(current) if current.text() == text => Ok(Some(current)),
            _ => match self.run_blocking(move |_, _| Ok(Filter::parse(&text))).await? {
                Ok(filter) => Ok(Some(Arc::new(filter))),
                Err(problem) => Err(Error::invalid("filter", problem)),
            },
        }
    }
}

/// A poll that waits in its shard. What it has taken is released if its caller goes before it is answered.
pub(super) struct OpenPoll<'a> {
    at: &'a RpcContext,
    /// `None` for a producer's checks.
    group: Option<&'a str>,
    answer: oneshot::Receiver<Vec<PolledMessage>>,
    taken: Vec<PolledMessage>,
    is_answered: bool,
}

impl<'a> OpenPoll<'a> {
    pub(super) fn new(
        at: &'a RpcContext,
        group: Option<&'a str>,
        answer: oneshot::Receiver<Vec<PolledMessage>>,
    ) -> Self {
        Self { at, group, answer, taken: Vec::new(), is_answered: false }
    }

    /// Gives nothing if the topic or the group is deleted meanwhile. With `must_sync`, no crash can undo the leases.
    pub(super) async fn finish(mut self, wait: Duration, must_sync: bool) -> Result<Vec<PolledMessage>> {
        match tokio::time::timeout(wait, &mut self.answer).await {
            Ok(answer) => self.taken = answer.unwrap_or_default(),
            Err(_) => self.close(),
        }
        if must_sync && !self.taken.is_empty() {
            self.at.fsync().await?;
        }
        self.is_answered = true;
        Ok(std::mem::take(&mut self.taken))
    }

    fn close(&mut self) {
        // Under the lock, so that nothing is handed to a poll that has just given up.
        self.at.engine.with(|_| self.answer.close());
        self.taken.extend(self.answer.try_recv().unwrap_or_default());
    }
}

impl Drop for OpenPoll<'_> {
    fn drop(&mut self) {
        if self.is_answered {
            return;
        }
        self.close();
        let (receipts, topic) = (self.taken.iter().map(|polled| polled.receipt), self.at.queue);
        self.at.engine.with(|shard| match self.group {
            Some(group) => {
                let all: Vec<_> = receipts.map(|receipt| (receipt, Resolution::Release)).collect();
                drop(shard.resolve(topic, group, &all));
            }
            None => shard.release_checks(topic, receipts),
        });
    }
}

/// If it runs twice, what the first run took comes again when its time is up.
#[derive(Serialize, Deserialize)]
pub(crate) struct Receive {
    group: String,
    filter: Option<String>,
    start: Start,
    poll: Poll,
    must_sync: bool,
}

impl ShardRpc for Receive {
    type Response = Vec<PolledMessage>;

    async fn run(self, at: RpcContext) -> Result<Vec<PolledMessage>> {
        let Self { group, filter, start, poll, must_sync } = self;
        let (filter, start, rules) =
            (at.filter_for(&group, filter).await?, at.locate(start).await?, at.default_group_config());
        let (reply, answer) = oneshot::channel();
        let is_patient = !poll.wait.is_zero();
        let wanted = PollRequest {
            most: poll.max.min(MOST_AT_ONCE),
            hide_for: millis(poll.invisible),
            is_patient,
            caller: 0,
            reply,
        };
        let is_new = at.engine.with(|shard| {
            let is_new = shard.open_group(at.queue, &group, start, &rules)?;
            shard.poll(at.queue, &group, filter, wanted).map(|()| is_new).map_err(as_filter_error)
        })?;
        let open = OpenPoll::new(&at, Some(&group), answer);
        if is_new {
            at.fsync().await?;
        }
        open.finish(if is_patient { poll.wait } else { READ_WITHIN }, must_sync).await
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Resolve {
    group: String,
    all: Vec<(Receipt, Resolution)>,
    must_sync: bool,
}

impl ShardRpc for Resolve {
    type Response = Vec<bool>;

    async fn run(self, at: RpcContext) -> Result<Vec<bool>> {
        let mut good = Vec::with_capacity(self.all.len());
        for slice in self.all.chunks(MOST_AT_ONCE) {
            good.extend(at.engine.with(|shard| shard.resolve(at.queue, &self.group, slice))?);
        }
        if self.must_sync {
            at.fsync().await?;
        }
        Ok(good)
    }
}
