//! One client's publishes and settlements: staged as they come, and submitted to each shard once for each flush.

use std::mem;
use std::sync::Arc;
use std::task::{Context, Poll};

use super::atomic::AtomicWork;
use super::buffer::PublishBuffer;
use super::confirms::{Line, PendingConfirms};
use crate::broker::shards::LeaseEpoch;
use crate::broker::shards::Shards;
use crate::broker::shards::barrier::{Barrier, Barriers};
use crate::broker::shards::shard_ref::Submission;
use crate::broker::topology::Hop;
use crate::shard::{BatchOutcome, Command, PublishStatus, ShardBatch, Source, UNCONFIRMED};
use crate::shard::{Numbering, Placed, Publishes};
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
    /// The node session that the client belongs to. Nothing is submitted once that has ended.
    pub session: Option<u64>,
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
    atomic: Option<Box<AtomicWork>>,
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
    pub(crate) fn new(client: ClientId, session: Option<u64>, mailbox: Arc<Mailbox>) -> Self {
        Self {
            client,
            session,
            atomic: None,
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
        Self::new(FORWARDER, None, mailbox)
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
        if self.atomic.is_some() {
            self.keep_atomic_publishes_apart(shards);
        }
        self.routed_under.get_or_insert_with(|| shards.lease());
    }

    /// Atomic publishes take a longer way than others, so a flush has only one kind and each kind keeps its order.
    #[cold]
    fn keep_atomic_publishes_apart(&mut self, shards: &Shards) {
        let Some(work) = &mut self.atomic else { return };
        let (home, is_atomic) = (work.home, mem::take(&mut work.takes_next_publish));
        if work.has_publishes != is_atomic && self.staged_publishes > 0 {
            self.flush(shards);
        }
        let work = self.atomic.get_or_insert_default();
        work.has_publishes = is_atomic;
        work.home = if is_atomic { home } else { work.home };
    }

    /// Makes the settlements of the next flush atomic with its changes to `home`.
    pub(crate) fn tie_settlements_to(&mut self, home: ShardId, shards: &Shards) {
        if self.atomic.as_ref().is_some_and(|work| work.home.is_some_and(|known| known != home)) {
            self.flush(shards);
        }
        if shards.has_several_logs() || self.client == FORWARDER {
            self.atomic.get_or_insert_default().home = Some(home);
        }
    }

    /// Makes the next message atomic with them as well. Call it before [`Self::begin_message`].
    pub(crate) fn tie_next_publish_to(&mut self, home: ShardId, shards: &Shards) {
        self.tie_settlements_to(home, shards);
        if let Some(work) = &mut self.atomic {
            work.takes_next_publish = true;
        }
    }

    /// The index of the status that the next token gets.
    pub(crate) fn next_status(&self) -> u32 {
        self.tokens.len() as u32 + 1
    }

    /// Has the home shard settle a message once the copies that were just staged have arrived.
    pub(crate) fn add_source(&mut self, source: Source) {
        self.atomic.get_or_insert_default().sources.push(source);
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

    /// Begins a run of messages that have one token between them. [`Self::stage_in_run`] adds each, with no flush between.
    pub(crate) fn begin_run(&mut self, token: u64, shards: &Shards) {
        self.begin_message(shards);
        self.await_confirm(token, PublishStatus::Accepted);
    }

    #[inline(always)]
    pub(crate) fn stage_in_run(
        &mut self,
        draft: &Draft<'_>,
        hop: &Hop,
        numbering: Option<Numbering>,
        dialects: &Dialects,
    ) -> Result<()> {
        self.copy_for(draft, std::iter::once((hop, self.tokens.len() as u32)), dialects)?;
        if let Some(numbering) = numbering {
            Self::staged_for(&mut self.staged, self.client, hop.addr.shard).buffer.number_newest(numbering);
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
        let has_lapsed = self.lease_lapsed_since_routing(shards);
        let submitted = self.submit(shards, false, has_lapsed);
        if has_lapsed && !submitted.2 {
            self.statuses.fill(PublishStatus::Refused);
        }
        let tokens = mem::take(&mut self.tokens);
        let statuses = mem::take(&mut self.statuses);
        self.pending_confirms.push(tokens, statuses, submitted, &mut self.ready_confirms);
    }

    /// Flushes a transaction, which has no tokens, and waits until it is safe. Returns whether a message was refused.
    pub(crate) async fn commit(&mut self, shards: &Shards) -> Result<bool> {
        // Only the home can still refuse the whole, so it is a shard that must check a lease.
        let durable = self.staged.iter().filter(|staged| shards.is_durable(staged.shard));
        let home = durable.max_by_key(|staged| staged.batch.settles.len()).or(self.staged.first());
        if let Some(home) = home.map(|staged| staged.shard).filter(|_| shards.has_several_logs()) {
            let work = self.atomic.get_or_insert_default();
            (work.home, work.has_publishes) = (Some(home), true);
        }
        let has_lapsed = self.lease_lapsed_since_routing(shards);
        let (mut barriers, ..) = self.submit(shards, true, has_lapsed);
        let mut statuses = mem::take(&mut self.statuses);
        if has_lapsed {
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
        self.settle_carried();
        Ok(statuses[UNCONFIRMED as usize] == PublishStatus::Refused)
    }

    /// Whether the topology may have been out of date at any time since the first staged message was routed.
    fn lease_lapsed_since_routing(&mut self, shards: &Shards) -> bool {
        let Some(lease_at_start) = self.routed_under.take().filter(|_| self.client != FORWARDER) else { return false };
        let now = shards.lease();
        self.lacks_lease = now.is_none();
        now.is_none() || now != lease_at_start
    }

    /// Returns what the confirms wait for, and whether the flush was atomic. An atomic flush is rejected if its messages
    /// were routed without a lease, since it could not be repeated.
    fn submit(&mut self, shards: &Shards, is_commit: bool, has_lapsed: bool) -> (Barriers, Line, bool) {
        if self.statuses.is_empty() {
            self.statuses.push(PublishStatus::Accepted);
        }
        (self.staged_publishes, self.staged_bytes) = (0, 0);
        let home =
            self.atomic.as_mut().and_then(|work| if work.takes_next_publish { work.home } else { work.home.take() });
        let mut submitted = (Barriers::new(), 0, home.is_some() && self.client != FORWARDER);
        if !shards.is_current(self.session) {
            return self.reject(submitted.2);
        }
        match home {
            None => {
                for staged in mem::take(&mut self.staged) {
                    let (shard, batch) = self.finish(staged, shards);
                    self.submit_batch((shard, batch), (is_commit, is_commit), shards, &mut submitted);
                }
            }
            Some(_) if has_lapsed => return self.reject(true),
            Some(home) => {
                if self.submit_atomically(home, is_commit, shards, &mut submitted).is_none() {
                    return self.reject(true);
                }
            }
        }
        if mem::take(&mut self.wants_fsync) {
            self.request_fsyncs(shards, &mut submitted.0);
        }
        shards.add_catalog_barrier(&mut submitted.0, &self.mailbox);
        submitted
    }

    #[inline]
    fn finish(&mut self, Staged { shard, buffer, mut batch, .. }: Staged, shards: &Shards) -> (ShardId, ShardBatch) {
        if !buffer.is_empty() {
            let (bytes, publishes) = buffer.size();
            self.expected_size = ((bytes + bytes / 8).min(MAX_BYTES), publishes);
            batch.publishes = buffer.finish(&shards.budget);
        }
        (shard, batch)
    }

    #[inline]
    fn submit_batch(
        &mut self,
        (shard, batch): (ShardId, ShardBatch),
        (is_atomic, is_awaited): (bool, bool),
        shards: &Shards,
        (barriers, line, _): &mut (Barriers, Line, bool),
    ) {
        let is_awaited = is_awaited || !(batch.publishes.list.is_empty() || self.tokens.is_empty());
        let how = Submission { mailbox: &self.mailbox, is_atomic, is_awaited };
        let submitted = shards.get(shard).submit(batch, &mut self.statuses, how);
        if let Some(barrier) = submitted.barrier {
            *line ^= if barrier.brings_outcome() {
                (1 + Line::from(shard.0)).wrapping_mul(0x9e37_79b9_7f4a_7c15)
            } else {
                0
            };
            barriers.push(barrier);
        }
        self.changed.insert(shard);
        if submitted.is_throttled {
            self.throttled_by.insert(shard);
        }
    }

    #[cold]
    fn submit_atomically(
        &mut self,
        home: ShardId,
        is_commit: bool,
        shards: &Shards,
        submitted: &mut (Barriers, Line, bool),
    ) -> Option<()> {
        self.batch_for(home);
        let mut batches: Vec<_> =
            mem::take(&mut self.staged).into_iter().map(|staged| self.finish(staged, shards)).collect();
        let carried = self.atomic.as_mut()?.bind((home, self.statuses.len() as u32), &mut batches, shards)?;
        let last = batches.pop()?;
        for other in batches.into_iter().filter(|(_, it)| it.adds_data() || it.settles.len() + it.resumes.len() > 0) {
            self.submit_batch(other, (false, is_commit), shards, submitted);
        }
        let is_awaited = is_commit || !self.tokens.is_empty() || !carried.is_empty();
        self.submit_batch(last, (true, is_awaited), shards, submitted);
        if let Some(Barrier::Ack(ack)) = submitted.0.last().filter(|_| !carried.is_empty()) {
            self.atomic.as_mut()?.carried.push((ack.clone(), carried));
        }
        Some(())
    }

    /// Submits messages that ask for a report, apart from what is staged. Returns what to wait for, and where they went
    /// unless the first barrier brings that.
    pub(crate) fn submit_reported(
        &mut self,
        shard: ShardId,
        publishes: Publishes,
        shards: &Shards,
    ) -> (Barriers, Vec<Placed>) {
        if !shards.is_current(self.session) {
            return (Barriers::from_iter([Barrier::rejected(&self.mailbox)]), Vec::new());
        }
        let how = Submission { mailbox: &self.mailbox, is_atomic: false, is_awaited: true };
        let batch = ShardBatch { publishes, ..ShardBatch::new(self.client) };
        let submitted = shards.get(shard).submit(batch, &mut [PublishStatus::Accepted; 2], how);
        if submitted.is_throttled {
            self.throttled_by.insert(shard);
        }
        let mut barriers = Barriers::from_iter(submitted.barrier);
        shards.add_catalog_barrier(&mut barriers, &self.mailbox);
        (barriers, submitted.placed)
    }

    /// Drops what is staged.
    #[cold]
    fn reject(&mut self, is_atomic: bool) -> (Barriers, Line, bool) {
        self.staged.clear();
        self.wants_fsync = false;
        if is_atomic && self.tokens.is_empty() {
            self.mailbox.push_now(Event::Evicted(Error::cut_off().to_string()));
        }
        (Barriers::from_iter([Barrier::rejected(&self.mailbox)]), 0, is_atomic)
    }

    /// Stages the settlements whose intents have ended.
    fn settle_carried(&mut self) {
        let Some(work) = &mut self.atomic else { return };
        let ended: Vec<_> = work.carried.extract_if(.., |(ack, _)| ack.get().is_some()).collect();
        for (ack, settles) in ended {
            if ack.get().is_some_and(BatchOutcome::is_applied) {
                settles.into_iter().for_each(|(lease, outcome)| self.settle(lease, outcome));
            } else {
                self.mailbox.push_now(Event::Evicted(Error::cut_off().to_string()));
            }
        }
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
        let has_carried = self.atomic.as_ref().is_some_and(|work| !work.carried.is_empty());
        if !waiting.is_empty() || has_carried {
            self.settle_carried();
            for consumer in waiting {
                self.resume(consumer);
            }
            self.flush(shards);
        }
        out.extend(mem::take(&mut self.ready_confirms));
        self.pending_confirms.drain_ready(out);
        if out.len() > before && shards.may_have_lost_messages(self.session) {
            for event in &mut out[before..] {
                event.mark_as_redelivered();
            }
        }
        if was_notified || out.len() > before { Poll::Ready(()) } else { Poll::Pending }
    }
}
