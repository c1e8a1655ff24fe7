//! What a publisher stages for the shards.

use std::mem;
use std::sync::Arc;
use std::task::{Context, Poll};

use twox_hash::XxHash3_128;

use super::batch::ShardBatch;
use super::confirms::{Barrier, Barriers, PendingConfirms};
use crate::broker::cluster::{BatchAck, LeaseEpoch, Relay};
use crate::broker::shards::{ShardRef, Shards};
use crate::broker::topology::Hop;
use crate::shard::{Command, Publish, PublishStatus, Shard, UNCONFIRMED};
use crate::types::delivery::{Event, Lease, Outcome};
use crate::types::error::{Error, Result};
use crate::types::ids::{ClientId, ConsumerId, FORWARDER, QueueId};
use crate::types::mailbox::Mailbox;
use crate::types::message::{Dialects, Draft, Value};
use crate::types::queue_config::QueueConfig;

/// A batch this large is flushed without waiting for the adapter, which keeps each hold of a lock short.
const FULL_ARRIVALS: usize = 2048;
const FULL_BYTES: usize = 1 << 20;

pub(crate) struct Outbox {
    client: ClientId,
    pub mailbox: Arc<Mailbox>,
    /// No more deliveries are wanted for now.
    pub paused: bool,
    staged: Vec<(u8, ShardBatch)>,
    /// The node's lease as it was before this batch's first message was routed.
    routed_under: Option<Option<LeaseEpoch>>,
    lacks_lease: bool,
    arrivals: usize,
    bytes: usize,
    /// The size of the last batch for one shard, in bytes and arrivals.
    expected: (usize, usize),
    /// The tokens of this batch. The verdict on each is one further on, after that on all unwatched messages.
    tokens: Vec<u64>,
    statuses: Vec<PublishStatus>,
    wants_barrier: bool,
    pending_confirms: PendingConfirms,
    answers: Vec<Event>,
    /// Shards, as bits: those changed since the last barrier, and those that asked this publisher to wait.
    changed: u64,
    congested: u64,
}

impl Outbox {
    pub(crate) fn new(client: ClientId, mailbox: Arc<Mailbox>) -> Self {
        Self {
            client,
            routed_under: None,
            lacks_lease: false,
            mailbox,
            paused: false,
            staged: Vec::new(),
            arrivals: 0,
            bytes: 0,
            expected: (0, 0),
            tokens: Vec::new(),
            statuses: Vec::new(),
            wants_barrier: false,
            pending_confirms: PendingConfirms::default(),
            answers: Vec::new(),
            changed: 0,
            congested: 0,
        }
    }

    /// For the broker's own moves, which wait for a shard however long it takes.
    pub(crate) fn for_broker(mailbox: Arc<Mailbox>) -> Self {
        Self::new(FORWARDER, mailbox)
    }

    #[inline]
    fn staged_for(staged: &mut Vec<(u8, ShardBatch)>, shard: u8) -> &mut ShardBatch {
        let index = staged.iter().position(|staged| staged.0 == shard).unwrap_or_else(|| {
            staged.push((shard, ShardBatch::default()));
            staged.len() - 1
        });
        &mut staged[index].1
    }

    /// Call it before routing.
    #[inline]
    pub(crate) fn begin_message(&mut self, shards: &Shards) {
        if self.arrivals >= FULL_ARRIVALS || self.bytes >= FULL_BYTES {
            self.flush(shards);
        }
        self.routed_under.get_or_insert_with(|| shards.lease());
    }

    /// Copies the message once for each shard among its hops.
    #[inline]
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

    /// Like [`Self::stage`], but each hop answers for itself, with the tokens from `first` on.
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

    /// Each hop comes with the number of its verdict.
    #[inline]
    fn copy_for<'a>(
        &mut self,
        draft: &Draft<'_>,
        hops: impl Iterator<Item = (&'a Hop, u32)>,
        dialects: &Dialects,
    ) -> Result<()> {
        let (mut copied_to, mut record_len) = (0u64, 0);
        for (hop, status) in hops {
            self.arrivals += 1;
            let batch = &mut Self::staged_for(&mut self.staged, hop.place.shard).batch;
            if copied_to & 1 << hop.place.shard == 0 {
                copied_to |= 1 << hop.place.shard;
                if batch.records.is_empty() {
                    batch.records.reserve_exact(self.expected.0);
                    batch.arrivals.reserve_exact(self.expected.1);
                }
                record_len = draft.write(&mut batch.records)?;
                self.bytes += record_len as usize;
            }
            let (key, id) = hop.settings.as_ref().map_or((0, None), |settings| key_and_id(draft, settings, dialects));
            let id = id.filter(|_| hop.may_be_duplicate);
            batch.ids.extend(id);
            batch.arrivals.push(Publish {
                queue: hop.place.key,
                offset: batch.records.len() as u32 - record_len,
                record_len,
                body_len: draft.body.len() as u32,
                key,
                status,
                ttl: hop.delay.or(draft.ttl),
                priority: draft.priority,
                persistent: draft.persistent,
                has_id: id.is_some(),
            });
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
        Self::staged_for(&mut self.staged, lease.consumer.shard() as u8).settles.push((lease, outcome));
    }

    pub(crate) fn command(&mut self, shard: u8, queue: QueueId, command: Command) {
        Self::staged_for(&mut self.staged, shard).commands.push((queue, command));
    }

    pub(crate) fn resume(&mut self, consumer: ConsumerId) {
        Self::staged_for(&mut self.staged, consumer.shard() as u8).resumes.push(consumer);
    }

    /// Confirms `token` once all that this publisher has staged so far is synced.
    pub(crate) fn barrier(&mut self, token: u64) {
        self.wants_barrier = true;
        self.await_confirm(token, PublishStatus::AcceptedAfterFsync);
    }

    pub(crate) fn mark_changed(&mut self, shard: u8) {
        self.changed |= 1 << shard;
    }

    /// Takes each shard's lock once.
    pub(crate) fn flush(&mut self, shards: &Shards) {
        if self.staged.is_empty() && self.tokens.is_empty() {
            self.routed_under = None;
            return;
        }
        let waits = self.submit(shards, false);
        if self.lease_lapsed_since_routing(shards) {
            self.statuses.fill(PublishStatus::Refused);
        }
        self.pending_confirms.push(
            mem::take(&mut self.tokens),
            mem::take(&mut self.statuses),
            waits,
            &mut self.answers,
        );
    }

    /// Flushes a transaction, which has no tokens, and waits until it is safe. Returns whether a message was refused.
    pub(crate) async fn commit(&mut self, shards: &Shards) -> Result<bool> {
        let mut waits = self.submit(shards, true);
        let mut refused = mem::take(&mut self.statuses)[UNCONFIRMED as usize] == PublishStatus::Refused;
        if self.lease_lapsed_since_routing(shards) {
            return Err(Error::Unavailable("this node is cut off from the cluster".into()));
        }
        waits.extend(self.request_fsyncs(shards));
        for wait in &waits {
            refused |= wait.wait(shards).await?;
        }
        if !waits.is_empty() {
            shards.catalog_synced().await?;
        }
        Ok(refused)
    }

    /// Whether the topology may have been out of date at any time since the batch began.
    fn lease_lapsed_since_routing(&mut self, shards: &Shards) -> bool {
        let Some(at_first) = self.routed_under.take().filter(|_| self.client != FORWARDER) else { return false };
        let now = shards.lease();
        self.lacks_lease = now.is_none();
        now.is_none() || now != at_first
    }

    fn submit(&mut self, shards: &Shards, atomic: bool) -> Barriers {
        if self.statuses.is_empty() {
            self.statuses.push(PublishStatus::Accepted);
        }
        let mut waits = Barriers::new();
        for (number, mut work) in mem::take(&mut self.staged) {
            let (publishes, adds_data) = (!work.batch.arrivals.is_empty(), work.adds_data());
            self.mark_changed(number);
            if publishes {
                let records = &mut work.batch.records;
                self.expected = ((records.len() + records.len() / 8).min(FULL_BYTES), work.batch.arrivals.len());
                if records.len() < records.capacity() / 2 {
                    *records = records.clone();
                }
            }
            let is_congested = match shards.get(number) {
                ShardRef::Local(engine) => engine.with(|shard| {
                    if work.apply(shard, &mut self.statuses) {
                        waits.push(Barrier::Sync(number, shard.dispatch_and_request_fsync(Some(&self.mailbox))));
                    }
                    adds_data && shard.throttle(&self.mailbox)
                }),
                ShardRef::Relayed(relay) => {
                    waits.extend(self.relay(relay, work, atomic, atomic || (publishes && !self.tokens.is_empty())));
                    adds_data && relay.throttle(&self.mailbox)
                }
            };
            self.congested |= u64::from(is_congested) << number;
        }
        (self.arrivals, self.bytes) = (0, 0);
        if mem::take(&mut self.wants_barrier) {
            waits.extend(self.request_fsyncs(shards));
        }
        // A message on another shard is no safer than the declaration of its queue.
        if !waits.is_empty()
            && !waits.iter().any(|wait| matches!(wait, Barrier::Sync(0, _)))
            && let Some((engine, _)) = shards.unsynced_catalog()
        {
            waits.push(Barrier::Sync(0, engine.with(|shard| shard.dispatch_and_request_fsync(Some(&self.mailbox)))));
        }
        waits
    }

    fn relay(&self, relay: &Relay, work: ShardBatch, atomic: bool, is_awaited: bool) -> Option<Barrier> {
        let is_patient = self.client == FORWARDER;
        let receipt = is_awaited.then(|| BatchAck::new(self.mailbox.clone(), is_patient));
        let (work, mailbox) = (ShardBatch { client: self.client, ..work }, Some(&self.mailbox).filter(|_| !is_patient));
        relay.send_batch(work, self.statuses.len() as u32, atomic, receipt.clone(), mailbox);
        receipt.map(Barrier::Ack)
    }

    /// In the place of a flush, for messages that all go to a shard whose lock the caller holds. Returns the verdict on
    /// each token.
    pub(crate) fn admit_to(mut self, shard: &mut Shard) -> Vec<PublishStatus> {
        self.staged.iter_mut().for_each(|(_, work)| _ = shard.admit(&mut work.batch, &mut self.statuses));
        self.statuses.into_iter().skip(1).collect()
    }

    /// Asks each durable shard that was changed since the last call for a sync.
    fn request_fsyncs(&mut self, shards: &Shards) -> Barriers {
        let changed = shards.select(mem::take(&mut self.changed));
        let waits = changed.filter_map(|(number, shard_ref)| match shard_ref {
            ShardRef::Local(engine) if !engine.is_durable() => None,
            ShardRef::Local(engine) => {
                Some(Barrier::Sync(number, engine.with(|shard| shard.dispatch_and_request_fsync(Some(&self.mailbox)))))
            }
            ShardRef::Relayed(relay) => self.relay(relay, ShardBatch::default(), false, true),
        });
        waits.collect()
    }

    /// Waits for the answers of other nodes to all that was flushed to these shards, or to any that was changed.
    pub(crate) async fn catch_up(&mut self, shards: &Shards, bits: u64) {
        let relays = shards.select(bits | self.changed).filter_map(|(number, _)| shards.relay(number));
        for wait in relays.filter_map(|relay| self.relay(relay, ShardBatch::default(), false, true)).collect::<Vec<_>>()
        {
            let _ = wait.wait(shards).await;
        }
    }

    /// Makes this publisher wait for the shards that asked the other outbox to.
    pub(crate) fn inherit_congestion(&mut self, other: &Self) {
        self.congested |= other.congested;
    }

    #[inline]
    pub(crate) fn was_congested(&self) -> bool {
        self.congested != 0 || self.lacks_lease
    }

    /// Asks the shards again. The mailbox is nudged when the answer changes.
    pub(crate) fn is_congested(&mut self, shards: &Shards) -> bool {
        self.lacks_lease = self.lacks_lease && shards.lease().is_none();
        for (number, shard_ref) in shards.select(self.congested) {
            let is_congested = match shard_ref {
                ShardRef::Local(engine) => engine.with(|shard| shard.throttle(&self.mailbox)),
                ShardRef::Relayed(relay) => relay.throttle(&self.mailbox),
            };
            self.congested &= !(u64::from(!is_congested) << number);
        }
        self.was_congested()
    }

    /// Ready when there is news, which need not be an event.
    pub(crate) fn poll_events(&mut self, shards: &Shards, cx: &mut Context<'_>, out: &mut Vec<Event>) -> Poll<()> {
        let before = out.len();
        let (news, waiting) = self.mailbox.collect(cx.waker(), !self.paused, out);
        if !waiting.is_empty() {
            waiting.into_iter().for_each(|consumer| self.resume(consumer));
            self.flush(shards);
        }
        out.extend(mem::take(&mut self.answers));
        self.pending_confirms.drain_ready(shards, out);
        if out.len() > before && shards.cluster().is_some_and(|cluster| cluster.node_lease.recently_paused()) {
            out[before..].iter_mut().for_each(Event::mark_as_redelivered);
        }
        if news || out.len() > before { Poll::Ready(()) } else { Poll::Pending }
    }
}

/// The hashes of the order key (or zero) and of the message id, as far as the queue uses them.
#[cold]
fn key_and_id(draft: &Draft<'_>, settings: &QueueConfig, dialects: &Dialects) -> (u32, Option<u128>) {
    let dialect = dialects.get(draft.dialect);
    let key = settings.order_key.as_ref().and_then(|name| dialect.header(draft.properties, name));
    let id = settings.dedup_window.and_then(|_| dialect.message_id(draft.properties)).filter(|id| !id.is_empty());
    (key.map_or(0, Value::into_order_key), id.map(|id| XxHash3_128::oneshot(id.as_bytes())))
}
