//! What a publisher stages for the shards, and the confirms that it is owed.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::task::{Context, Poll};

use smallvec::SmallVec;
use twox_hash::XxHash3_128;

use super::{ConsumerId, Event, Lease, Mailbox, Outcome};
use crate::error::Result;
use crate::message::{Dialects, Draft};
use crate::shard::{Arrival, Batch, Command, Position, QueueId, Settings, Shard, UNWATCHED, Verdict};
use crate::shards::Shards;
use crate::topology::Hop;

/// A batch this large is flushed without waiting for the adapter, which keeps each hold of a lock short.
const FULL_ARRIVALS: usize = 2048;
const FULL_BYTES: usize = 1 << 20;

pub(crate) struct Outbox {
    pub mailbox: Arc<Mailbox>,
    /// No more deliveries are wanted for now.
    pub paused: bool,
    staged: Vec<Staged>,
    arrivals: usize,
    bytes: usize,
    /// The size of the last batch for one shard, in bytes and arrivals.
    expected: (usize, usize),
    /// The tokens of this batch. The verdict on each is one further on, after that on all unwatched messages.
    tokens: Vec<u64>,
    verdicts: Vec<Verdict>,
    wants_barrier: bool,
    tickets: VecDeque<Ticket>,
    answers: Vec<Event>,
    /// Shards, as bits: those changed since the last barrier, and those that asked this publisher to wait.
    changed: u64,
    congested: u64,
}

struct Staged {
    shard: u8,
    batch: Batch,
    settles: Vec<(Lease, Outcome)>,
    commands: Vec<(QueueId, Command)>,
    resumes: Vec<ConsumerId>,
}

/// Confirms that wait for syncs.
struct Ticket {
    awaited: SmallVec<[(u8, Position); 2]>,
    confirms: Vec<Event>,
}

impl Outbox {
    pub(crate) fn new(mailbox: Arc<Mailbox>) -> Self {
        Self {
            mailbox,
            paused: false,
            staged: Vec::new(),
            arrivals: 0,
            bytes: 0,
            expected: (0, 0),
            tokens: Vec::new(),
            verdicts: Vec::new(),
            wants_barrier: false,
            tickets: VecDeque::new(),
            answers: Vec::new(),
            changed: 0,
            congested: 0,
        }
    }

    #[inline]
    fn staged_for(staged: &mut Vec<Staged>, shard: u8) -> &mut Staged {
        let index = staged.iter().position(|staged| staged.shard == shard).unwrap_or_else(|| {
            let (batch, settles, commands, resumes) = Default::default();
            staged.push(Staged { shard, batch, settles, commands, resumes });
            staged.len() - 1
        });
        &mut staged[index]
    }

    #[inline]
    pub(crate) fn make_room(&mut self, shards: &Shards) {
        if self.arrivals >= FULL_ARRIVALS || self.bytes >= FULL_BYTES {
            self.flush(shards);
        }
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
        let verdict = if token.is_some() { self.tokens.len() as u32 + 1 } else { UNWATCHED };
        let (mut copied_to, mut record_len) = (0u64, 0);
        for hop in hops {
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
            batch.ids.extend(id);
            batch.arrivals.push(Arrival {
                queue: hop.place.key,
                offset: batch.records.len() as u32 - record_len,
                record_len,
                body_len: draft.body.len() as u32,
                key,
                verdict,
                ttl: hop.delay.or(draft.ttl),
                priority: draft.priority,
                persistent: draft.persistent,
                has_id: id.is_some(),
            });
        }
        self.arrivals += hops.len();
        if let Some(token) = token {
            self.watch(token, Verdict::Taken);
        }
        Ok(())
    }

    #[inline]
    fn watch(&mut self, token: u64, verdict: Verdict) {
        if self.verdicts.is_empty() {
            self.verdicts.push(Verdict::Taken);
        }
        self.tokens.push(token);
        self.verdicts.push(verdict);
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
        self.watch(token, Verdict::TakenOnceSynced);
    }

    pub(crate) fn mark_changed(&mut self, shard: u8) {
        self.changed |= 1 << shard;
    }

    /// Takes each shard's lock once. Returns whether a message without a token was refused.
    pub(crate) fn flush(&mut self, shards: &Shards) -> bool {
        if self.staged.is_empty() && self.tokens.is_empty() {
            return false;
        }
        if self.verdicts.is_empty() {
            self.verdicts.push(Verdict::Taken);
        }
        let mut awaited = SmallVec::new();
        for mut staged in mem::take(&mut self.staged) {
            let (number, publishes) = (staged.shard, !staged.batch.arrivals.is_empty());
            let adds_data = publishes || !staged.commands.is_empty();
            self.mark_changed(number);
            if publishes {
                let records = &mut staged.batch.records;
                self.expected = ((records.len() + records.len() / 8).min(FULL_BYTES), staged.batch.arrivals.len());
                if records.len() < records.capacity() / 2 {
                    *records = records.clone();
                }
            }
            shards.get(number).with(|shard| {
                staged.settles.iter().for_each(|&(lease, outcome)| shard.settle(lease, outcome));
                staged.resumes.iter().for_each(|&consumer| shard.resume(consumer));
                let needs_sync = shard.admit(&mut staged.batch, &mut self.verdicts);
                staged.commands.drain(..).for_each(|(queue, command)| shard.commit(queue, command));
                if needs_sync {
                    awaited.push((number, shard.sync(Some(&self.mailbox))));
                }
                if adds_data && shard.hold_back(&self.mailbox) {
                    self.congested |= 1 << number;
                }
            });
        }
        (self.arrivals, self.bytes) = (0, 0);
        if mem::take(&mut self.wants_barrier) {
            awaited.extend(self.request_syncs(shards));
        }
        // A message on another shard is no safer than the declaration of its queue.
        if !awaited.is_empty() && awaited.iter().all(|&(shard, _)| shard != 0) && !shards.catalog_is_synced() {
            awaited.push((0, shards.get(0).with(|shard| shard.sync(Some(&self.mailbox)))));
        }
        self.answer(awaited)
    }

    /// In the place of a flush, for messages that all go to a shard whose lock the caller holds. Returns the verdict on
    /// each token.
    pub(crate) fn admit_to(mut self, shard: &mut Shard) -> Vec<Verdict> {
        self.staged.iter_mut().for_each(|staged| _ = shard.admit(&mut staged.batch, &mut self.verdicts));
        self.verdicts.into_iter().skip(1).collect()
    }

    /// Asks each durable shard that was changed since the last call for a sync.
    pub(crate) fn request_syncs(&mut self, shards: &Shards) -> SmallVec<[(u8, Position); 2]> {
        let changed = mem::take(&mut self.changed);
        let durable = shards.iter().filter(|(number, engine)| changed & 1 << number != 0 && engine.is_durable());
        durable.map(|(number, engine)| (number, engine.with(|shard| shard.sync(Some(&self.mailbox))))).collect()
    }

    fn answer(&mut self, awaited: SmallVec<[(u8, Position); 2]>) -> bool {
        let (tokens, verdicts) = (mem::take(&mut self.tokens), mem::take(&mut self.verdicts));
        let mut later = Vec::new();
        for (&token, verdict) in tokens.iter().zip(&verdicts[1..]) {
            match verdict {
                Verdict::Taken => add_confirm(&mut self.answers, token),
                Verdict::TakenOnceSynced => add_confirm(&mut later, token),
                Verdict::Refused => self.answers.push(Event::Refused(token)),
            }
        }
        if !later.is_empty() {
            self.tickets.push_back(Ticket { awaited, confirms: later });
        }
        verdicts[UNWATCHED as usize] == Verdict::Refused
    }

    #[inline]
    pub(crate) fn was_congested(&self) -> bool {
        self.congested != 0
    }

    /// Asks the shards again. The mailbox is nudged when the answer changes.
    pub(crate) fn is_congested(&mut self, shards: &Shards) -> bool {
        for (number, engine) in shards.iter().take_while(|_| self.congested != 0).collect::<SmallVec<[_; 4]>>() {
            if self.congested & 1 << number != 0 && !engine.with(|shard| shard.hold_back(&self.mailbox)) {
                self.congested &= !(1 << number);
            }
        }
        self.was_congested()
    }

    /// Ready when there is news, which need not be an event.
    pub(crate) fn poll_events(&mut self, shards: &Shards, cx: &mut Context<'_>, out: &mut Vec<Event>) -> Poll<()> {
        let before = out.len();
        let (news, starved) = self.mailbox.collect(cx.waker(), !self.paused, out);
        if !starved.is_empty() {
            starved.into_iter().for_each(|consumer| self.resume(consumer));
            self.flush(shards);
        }
        out.extend(mem::take(&mut self.answers));
        let is_done = |ticket: &mut Ticket| ticket.awaited.iter().all(|&(shard, end)| shards.get(shard).is_synced(end));
        while let Some(ticket) = self.tickets.pop_front_if(is_done) {
            out.extend(ticket.confirms);
        }
        if news || out.len() > before { Poll::Ready(()) } else { Poll::Pending }
    }
}

#[inline]
fn add_confirm(events: &mut Vec<Event>, token: u64) {
    match events.last_mut() {
        Some(Event::Confirmed(run)) if run.end == token => run.end += 1,
        _ => events.push(Event::Confirmed(token..token + 1)),
    }
}

/// The hashes of the order key (or zero) and of the message id, as far as the queue uses them.
#[cold]
fn key_and_id(draft: &Draft<'_>, settings: &Settings, dialects: &Dialects) -> (u32, Option<u128>) {
    let dialect = dialects.get(draft.dialect);
    let key = settings.order_key.as_ref().and_then(|name| dialect.header(draft.properties, name));
    let id = settings.dedup_window.and_then(|_| dialect.message_id(draft.properties)).filter(|id| !id.is_empty());
    (key.map_or(0, crate::Value::into_order_key), id.map(|id| XxHash3_128::oneshot(id.as_bytes())))
}
