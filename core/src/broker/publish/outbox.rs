//! One client's publishes and settlements: staged as they come, and submitted to each shard once for each flush.

use std::mem;
use std::sync::Arc;
use std::task::{Context, Poll};

use super::batch::ShardBatch;
use super::buffer::PublishBuffer;
use super::confirms::PendingConfirms;
use crate::broker::shards::LeaseEpoch;
use crate::broker::shards::Shards;
use crate::broker::shards::barrier::Barriers;
use crate::broker::shards::shard_ref::Submission;
use crate::broker::topology::Hop;
use crate::shard::{Command, PublishStatus, Shard, UNCONFIRMED};
use crate::types::budget::MemoryBudget;
use crate::types::delivery::{Event, Lease, Outcome};
use crate::types::error::{Error, Result};
use crate::types::ids::{ClientId, ConsumerId, FORWARDER, QueueId};
use crate::types::mailbox::Mailbox;
use crate::types::message::{Dialects, Draft};
use crate::types::shard_id::{ShardId, ShardSet};

/// A batch this large is flushed without waiting for the adapter, which keeps each hold of a lock short.
const MAX_PUBLISHES: usize = 2048;
const MAX_BYTES: usize = 1 << 20;

pub(crate) struct Outbox {
    client: ClientId,
    pub mailbox: Arc<Mailbox>,
    /// The client wants no more deliveries for now.
    pub paused: bool,
    staged: Vec<Staged>,
    staged_publishes: usize,
    staged_bytes: usize,
    /// The size of the last buffer, used to preallocate the next.
    expected_size: (usize, usize),
    /// The node's lease as it was before the first staged message was routed.
    routed_under: Option<Option<LeaseEpoch>>,
    lacks_lease: bool,
    /// The tokens that are staged. The status of `tokens[n]` is `statuses[n + 1]`, after that of [`UNCONFIRMED`].
    tokens: Vec<u64>,
    statuses: Vec<PublishStatus>,
    wants_fsync: bool,
    pending_confirms: PendingConfirms,
    ready_confirms: Vec<Event>,
    /// The shards that this client has changed since it last asked for an fsync.
    changed: ShardSet,
    /// The shards that have asked this publisher to wait.
    throttled_by: ShardSet,
}

/// What is staged for one shard.
struct Staged {
    shard: ShardId,
    buffer: PublishBuffer,
    /// The value of `staged_publishes` after the last publish that was added to the buffer.
    newest_publish: usize,
    batch: ShardBatch,
}

impl Outbox {
    pub(crate) fn new(client: ClientId, mailbox: Arc<Mailbox>) -> Self {
        Self {
            client,
            mailbox,
            paused: false,
            staged: Vec::new(),
            staged_publishes: 0,
            staged_bytes: 0,
            expected_size: (0, 0),
            routed_under: None,
            lacks_lease: false,
            tokens: Vec::new(),
            statuses: Vec::new(),
            wants_fsync: false,
            pending_confirms: PendingConfirms::default(),
            ready_confirms: Vec::new(),
            changed: ShardSet::default(),
            throttled_by: ShardSet::default(),
        }
    }

    /// An outbox for messages that the broker moves itself. They wait for a shard without a timeout.
    pub(crate) fn for_broker(mailbox: Arc<Mailbox>) -> Self {
        Self::new(FORWARDER, mailbox)
    }

    #[inline(always)]
    fn staged_for(staged: &mut Vec<Staged>, client: ClientId, shard: ShardId) -> &mut Staged {
        let index = staged.iter().position(|staged| staged.shard == shard).unwrap_or_else(|| {
            staged.push(Staged {
                shard,
                buffer: PublishBuffer::default(),
                newest_publish: 0,
                batch: ShardBatch::new(client),
            });
            staged.len() - 1
        });
        &mut staged[index]
    }

    #[inline]
    fn batch_for(&mut self, shard: ShardId) -> &mut ShardBatch {
        &mut Self::staged_for(&mut self.staged, self.client, shard).batch
    }

    /// Call it before a message is routed. It flushes if enough is staged.
    #[inline(always)]
    pub(crate) fn begin_message(&mut self, shards: &Shards) {
        if self.staged_publishes >= MAX_PUBLISHES || self.staged_bytes >= MAX_BYTES {
            self.flush(shards);
        }
        self.routed_under.get_or_insert_with(|| shards.lease());
    }

    /// Copies the message once for each shard among its hops.
    #[inline(always)]
    pub(crate) fn stage(
        &mut self,
        draft: &Draft<'_>,
        hops: &[Hop],
        token: Option<u64>,
        dialects: &Dialects,
    ) -> Result<()> {
        let status = if token.is_some() { self.tokens.len() as u32 + 1 } else { UNCONFIRMED };
        self.copy_for(draft, hops.iter().map(|hop| (hop, status)), dialects)?;
        if let Some(token) = token {
            self.await_confirm(token, PublishStatus::Accepted);
        }
        Ok(())
    }

    /// Like [`Self::stage`], but each hop is confirmed by itself, with the tokens from `first` on.
    pub(crate) fn stage_with_token_each(
        &mut self,
        draft: &Draft<'_>,
        hops: &[Hop],
        first: u64,
        dialects: &Dialects,
    ) -> Result<()> {
        self.copy_for(draft, hops.iter().zip(self.tokens.len() as u32 + 1..), dialects)?;
        for token in (first..).take(hops.len()) {
            self.await_confirm(token, PublishStatus::Accepted);
        }
        Ok(())
    }

    /// Copies the message into the buffer of each hop's shard. Each hop comes with the index of its status.
    #[inline(always)]
    fn copy_for<'a>(
        &mut self,
        draft: &Draft<'_>,
        hops: impl Iterator<Item = (&'a Hop, u32)>,
        dialects: &Dialects,
    ) -> Result<()> {
        let before_message = self.staged_publishes;
        for (hop, status) in hops {
            let staged = Self::staged_for(&mut self.staged, self.client, hop.addr.shard);
            if staged.newest_publish <= before_message {
                if staged.buffer.is_empty() {
                    staged.buffer.reserve(self.expected_size);
                }
                self.staged_bytes += staged.buffer.write_record(draft)?;
            }
            staged.buffer.address_to(hop, draft, status, None, dialects);
            self.staged_publishes += 1;
            staged.newest_publish = self.staged_publishes;
        }
        Ok(())
    }

    #[inline]
    fn await_confirm(&mut self, token: u64, status: PublishStatus) {
        if self.statuses.is_empty() {
            self.statuses.push(PublishStatus::Accepted);
        }
        self.tokens.push(token);
        self.statuses.push(status);
    }

    #[inline]
    pub(crate) fn settle(&mut self, lease: Lease, outcome: Outcome) {
        self.batch_for(lease.consumer.shard()).settles.push((lease, outcome));
    }

    pub(crate) fn command(&mut self, shard: ShardId, queue: QueueId, command: Command) {
        self.batch_for(shard).commands.push((queue, command));
    }

    pub(crate) fn resume(&mut self, consumer: ConsumerId) {
        self.batch_for(consumer.shard()).resumes.push(consumer);
    }

    /// Confirms `token` once all that this client has staged so far is fsynced.
    pub(crate) fn confirm_after_fsync(&mut self, token: u64) {
        self.wants_fsync = true;
        self.await_confirm(token, PublishStatus::AcceptedAfterFsync);
    }

    pub(crate) fn mark_changed(&mut self, shard: ShardId) {
        self.changed.insert(shard);
    }

    /// Submits what is staged, which takes each shard's lock once.
    pub(crate) fn flush(&mut self, shards: &Shards) {
        if self.staged.is_empty() && self.tokens.is_empty() {
            self.routed_under = None;
            return;
        }
        let barriers = self.submit(shards, false);
        if self.lease_lapsed_since_routing(shards) {
            self.statuses.fill(PublishStatus::Refused);
        }
        let tokens = mem::take(&mut self.tokens);
        let statuses = mem::take(&mut self.statuses);
        self.pending_confirms.push(tokens, statuses, barriers, &mut self.ready_confirms);
    }

    /// Flushes a transaction, which has no tokens, and waits until it is safe. Returns whether a message was refused.
    pub(crate) async fn commit(&mut self, shards: &Shards) -> Result<bool> {
        let mut barriers = self.submit(shards, true);
        let mut statuses = mem::take(&mut self.statuses);
        if self.lease_lapsed_since_routing(shards) {
            return Err(Error::cut_off());
        }
        self.request_fsyncs(shards, &mut barriers);
        for barrier in &barriers {
            barrier.wait().await?;
            if let Some(outcome) = barrier.outcome() {
                outcome.mark_refused(&mut statuses);
            }
        }
        if !barriers.is_empty() {
            shards.catalog_synced().await?;
        }
        Ok(statuses[UNCONFIRMED as usize] == PublishStatus::Refused)
    }

    /// Whether the topology may have been out of date at any time since the first staged message was routed.
    fn lease_lapsed_since_routing(&mut self, shards: &Shards) -> bool {
        let Some(lease_at_start) = self.routed_under.take().filter(|_| self.client != FORWARDER) else { return false };
        let now = shards.lease();
        self.lacks_lease = now.is_none();
        now.is_none() || now != lease_at_start
    }

    fn submit(&mut self, shards: &Shards, is_atomic: bool) -> Barriers {
        if self.statuses.is_empty() {
            self.statuses.push(PublishStatus::Accepted);
        }
        let mut barriers = Barriers::new();
        for Staged { shard, buffer, mut batch, .. } in mem::take(&mut self.staged) {
            let is_awaited = is_atomic || !(buffer.is_empty() || self.tokens.is_empty());
            if !buffer.is_empty() {
                let (bytes, publishes) = buffer.size();
                self.expected_size = ((bytes + bytes / 8).min(MAX_BYTES), publishes);
                batch.publishes = buffer.finish(&shards.budget);
            }
            let how = Submission { mailbox: &self.mailbox, is_atomic, is_awaited };
            let submitted = shards.get(shard).submit(batch, &mut self.statuses, how);
            barriers.extend(submitted.barrier);
            self.changed.insert(shard);
            if submitted.is_throttled {
                self.throttled_by.insert(shard);
            }
        }
        self.staged_publishes = 0;
        self.staged_bytes = 0;
        if mem::take(&mut self.wants_fsync) {
            self.request_fsyncs(shards, &mut barriers);
        }
        shards.add_catalog_barrier(&mut barriers, &self.mailbox);
        barriers
    }

    /// Replaces a flush when all messages go to one shard, whose lock the caller holds. Returns the status of each
    /// token.
    pub(crate) fn admit_to(mut self, shard: &mut Shard, budget: &MemoryBudget) -> Vec<PublishStatus> {
        for staged in self.staged {
            shard.admit(staged.buffer.finish(budget), &mut self.statuses);
        }
        self.statuses.into_iter().skip(1).collect()
    }

    /// Asks each shard that was changed since the last call for an fsync.
    fn request_fsyncs(&mut self, shards: &Shards, barriers: &mut Barriers) {
        for shard in mem::take(&mut self.changed).iter() {
            barriers.extend(shards.get(shard).request_fsync(self.client, &self.mailbox));
        }
    }

    /// Waits until the shards that were changed, and those in `also`, have done all that was flushed to them.
    pub(crate) async fn catch_up(&mut self, shards: &Shards, also: &ShardSet) {
        let mut all = self.changed.clone();
        all.insert_all(also);
        let barriers: Vec<_> =
            all.iter().filter_map(|shard| shards.get(shard).request_round_trip(self.client, &self.mailbox)).collect();
        for barrier in barriers {
            let _ = barrier.wait().await;
        }
    }

    /// Makes this publisher wait for the shards that have throttled the other outbox.
    pub(crate) fn inherit_throttling(&mut self, other: &Self) {
        self.throttled_by.insert_all(&other.throttled_by);
    }

    #[inline]
    pub(crate) fn was_throttled(&self) -> bool {
        !self.throttled_by.is_empty() || self.lacks_lease
    }

    /// Asks the shards whether they still throttle this publisher. The mailbox is notified when that changes.
    pub(crate) fn is_throttled(&mut self, shards: &Shards) -> bool {
        self.lacks_lease = self.lacks_lease && shards.lease().is_none();
        self.throttled_by.retain(|shard| shards.get(shard).throttle(&self.mailbox));
        self.was_throttled()
    }

    /// Ready when there are events, or the mailbox has been notified.
    pub(crate) fn poll_events(&mut self, shards: &Shards, cx: &mut Context<'_>, out: &mut Vec<Event>) -> Poll<()> {
        let before = out.len();
        let (was_notified, waiting) = self.mailbox.collect(cx.waker(), !self.paused, out);
        if !waiting.is_empty() {
            for consumer in waiting {
                self.resume(consumer);
            }
            self.flush(shards);
        }
        out.extend(mem::take(&mut self.ready_confirms));
        self.pending_confirms.drain_ready(out);
        if out.len() > before && shards.recently_paused() {
            for event in &mut out[before..] {
                event.mark_as_redelivered();
            }
        }
        if was_notified || out.len() > before { Poll::Ready(()) } else { Poll::Pending }
    }
}
