//! Long polls, and resolving their receipts.

use std::sync::Arc;
use std::time::Duration;

use futures_channel::oneshot;
use serde::{Deserialize, Serialize};

use super::groups::{Start, as_filter_error};
use crate::broker::rpc::{RpcContext, ShardRpc};
use crate::filter::Filter;
use crate::shard::{PollRequest, PolledMessage};
use crate::types::error::{Error, Result};
use crate::types::ids::QueueId;
use crate::types::time::millis;
use crate::types::topic::{Receipt, Resolution, Stored};

const MAX_BATCH_LEN: usize = 4096;

/// How long a poll that does not wait for messages still waits for the disk.
const READ_TIMEOUT: Duration = Duration::from_secs(1);

/// How much a long poll takes, and for how long.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Poll {
    /// One answer has at most 4,096 messages, and if it has several at most 1 MiB.
    pub max: usize,
    /// The visibility timeout. When it ends, unacknowledged messages are delivered again as their next attempt.
    pub invisible: Duration,
    /// How long to wait for the first message.
    pub wait: Duration,
}

impl PolledMessage {
    pub(crate) fn into_stored(self, topic: QueueId) -> Stored {
        Stored { offset: self.receipt.offset, arrived_at: self.arrival, message: self.message, topic }
    }
}

impl RpcContext {
    /// A filter comes with every poll, so it is parsed only when it differs from the group's.
    pub(super) async fn filter_for(&self, group: &str, text: Option<String>) -> Result<Option<Arc<Filter>>> {
        let Some(text) = text else { return Ok(None) };
        match self.engine.with(|shard| shard.topics().filter_of_group(self.queue, group)) {
            Some(current) if current.text() == text => Ok(Some(current)),
            _ => match self.run_blocking(move |_, _| Ok(Filter::parse(&text))).await? {
                Ok(filter) => Ok(Some(Arc::new(filter))),
                Err(problem) => Err(Error::invalid("filter", problem)),
            },
        }
    }
}

/// A long poll that is registered in its shard. If it is dropped early, the messages that it has taken are released.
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

    /// Waits for messages, and returns none if the topic or group is deleted meanwhile. With `must_sync`, the leases
    /// are fsynced first.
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
        self.taken.extend(self.answer.try_recv().ok().flatten().unwrap_or_default());
    }
}

impl Drop for OpenPoll<'_> {
    fn drop(&mut self) {
        if self.is_answered {
            return;
        }
        self.close();
        let receipts = self.taken.iter().map(|polled| polled.receipt);
        let topic = self.at.queue;
        self.at.engine.with(|shard| match self.group {
            Some(group) => {
                let all: Vec<_> = receipts.map(|receipt| (receipt, Resolution::Release)).collect();
                drop(shard.topics().resolve(topic, group, &all));
            }
            None => shard.topics().release_checks(topic, receipts),
        });
    }
}

/// A group's long poll. If the RPC runs twice, the first run's messages are redelivered after their visibility timeout.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Receive {
    pub group: String,
    pub filter: Option<String>,
    pub start: Start,
    pub poll: Poll,
    pub must_sync: bool,
    /// The answer goes to another node, which may hang. It uses up an attempt only after [`ConfirmPolled`].
    pub is_provisional: bool,
}

/// Tells a topic that these messages have reached the node of the consumer that polled for them.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ConfirmPolled(pub String, pub Vec<Receipt>);

impl ShardRpc for ConfirmPolled {
    type Response = ();

    async fn run(self, at: RpcContext) -> Result<()> {
        at.engine.with(|shard| shard.topics().confirm_polled(at.queue, &self.0, &self.1));
        Ok(())
    }
}

impl ShardRpc for Receive {
    type Response = Vec<PolledMessage>;

    async fn run(self, at: RpcContext) -> Result<Vec<PolledMessage>> {
        let Self { group, filter, start, poll, must_sync, is_provisional } = self;
        let filter = at.filter_for(&group, filter).await?;
        let start = at.locate(start).await?;
        let config = at.default_group_config();
        let (reply, answer) = oneshot::channel();
        let waits = !poll.wait.is_zero();
        let request = PollRequest {
            most: poll.max.min(MAX_BATCH_LEN),
            hide_for: millis(poll.invisible),
            waits,
            is_provisional,
            caller: 0,
            reply,
        };
        let is_new = at.engine.with(|shard| {
            let is_new = shard.topics().open_group(at.queue, &group, start, &config)?;
            shard.topics().poll(at.queue, &group, filter, request).map(|()| is_new).map_err(as_filter_error)
        })?;
        let open = OpenPoll::new(&at, Some(&group), answer);
        if is_new {
            at.fsync().await?;
        }
        open.finish(if waits { poll.wait } else { READ_TIMEOUT }, must_sync).await
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Resolve {
    pub group: String,
    pub all: Vec<(Receipt, Resolution)>,
    pub must_sync: bool,
}

impl ShardRpc for Resolve {
    type Response = Vec<bool>;

    async fn run(self, at: RpcContext) -> Result<Vec<bool>> {
        let mut valid = Vec::with_capacity(self.all.len());
        for slice in self.all.chunks(MAX_BATCH_LEN) {
            valid.extend(at.engine.with(|shard| shard.topics().resolve(at.queue, &self.group, slice))?);
        }
        if self.must_sync {
            at.fsync().await?;
        }
        Ok(valid)
    }
}
