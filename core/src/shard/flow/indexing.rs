//! Giving each entry of a fair queue its place in the turns.
//!
//! A new message is labelled under the lock that has admitted it. A backlog is read back for that, oldest first, and
//! deliveries go on from what is done. After a restart the labels are there already, and a survey of them is enough.

use std::ops::Range;

use super::survey::Survey;
use super::tenants::Tenants;
use super::{FlowCommand, fairness_in, limits, tenants_in, turns};
use crate::shard::consumer::ConsumerState;
use crate::shard::context::Context;
use crate::shard::log::entry::MAIN;
use crate::shard::log::loading::{self, Asker, LoadItem, LoadRequest};
use crate::shard::queue::Queue;
use crate::shard::reader::order_keys::KeyLookup;
use crate::shard::reader::reservation;
use crate::types::flow::{NO_TENANT, TenantId, tenant_of};
use crate::types::ids::{LaneId, Seq};
use crate::types::time::Millis;

/// The most tenants that a queue keeps in memory, and the most while queues take too much of the memory budget. The
/// messages after theirs wait until a quarter of them are done.
const MAX_TENANTS: usize = 1 << 18;
const MAX_TENANTS_WHEN_SHORT_OF_MEMORY: usize = 1 << 12;
/// After a restart, deliveries wait this long for the survey. Then they go on among the tenants that it has found.
const AWAIT_SURVEY: Millis = 1000;
/// How soon indexing looks again while it waits for a checkpoint, and while it waits for memory.
const RETRY_AFTER_CHECKPOINT: Millis = 5;
const RETRY_FOR_MEMORY: Millis = 500;

/// A load for a fair queue.
pub(crate) struct TenantLoad {
    /// That of the labels which it was made for.
    epoch: u64,
    pub job: TenantJob,
    /// The index has failed in a way that will not pass.
    pub is_damaged: bool,
}

pub(crate) enum TenantJob {
    /// Label the load's items.
    Label,
    /// The load's items are strays.
    Identify,
    Search(Vec<KeyLookup<TenantId>>),
    Survey(Survey),
}

impl TenantJob {
    /// How many items it counts as among the queued loads, beside those that it has.
    pub(crate) fn weight(&self) -> usize {
        match self {
            Self::Label | Self::Identify => 0,
            Self::Search(lookups) => lookups.len(),
            Self::Survey(_) => loading::READ_AHEAD,
        }
    }
}

pub(super) fn request(queue: &mut Queue, asker: Asker, job: TenantJob, places: Vec<(LaneId, Seq)>, cx: &mut Context) {
    if let Some(epoch) = queue.fairness().map(|fairness| fairness.labels.epoch) {
        loading::load_for_tenants(queue, asker, TenantLoad { epoch, job, is_damaged: false }, places, cx);
    }
}

/// Brings the turns up to date. Call it before delivering.
pub(crate) fn catch_up(queue: &mut Queue, cx: &mut Context) {
    if !queue.is_fair() {
        return;
    }
    open(queue, cx);
    if let Some(tenants) = tenants_in(&mut queue.flow) {
        tenants.is_short_of_memory = cx.memory.pressure.has_much_queue_state;
        tenants.wake_rested(cx.clock.now(), &mut cx.run_queue);
        tenants.sweep(&queue.readers[MAIN].delivery_states, cx.clock.now(), &mut cx.run_queue);
    }
    for lane_id in queue.lane_ids() {
        queue.delivery_state_mut(MAIN, lane_id).advance_past_taken();
        survey(queue, lane_id, cx);
        label(queue, lane_id, cx);
    }
    turns::identify_strays(queue, cx);
}

fn open(queue: &mut Queue, cx: &Context) {
    let Some(flow) = &mut queue.flow else { return };
    let Some(fairness) = &mut flow.fairness else { return };
    let is_new = fairness.tenants.is_none();
    let new = || Tenants::new(flow.config.per_key, queue.taken_over_at, cx.clock.now() + AWAIT_SURVEY);
    let tenants = fairness.tenants.get_or_insert_with(new);
    for (lane_id, state) in queue.readers[MAIN].delivery_states.iter_mut().filter(|(_, state)| state.strays.is_none()) {
        state.strays = Some(Default::default());
        tenants.open_lane(lane_id);
    }
    if is_new {
        let consumers = queue.subscribers.attached.iter().map(|&slot| &cx.consumers.slots[slot]);
        let holders: Vec<_> = consumers.filter(|it| !matches!(it.state, ConsumerState::Forwarding)).collect();
        for (_, in_flight) in holders.into_iter().flat_map(|consumer| consumer.in_flight.iter()) {
            turns::adopt_holding(queue, in_flight.message_ref);
        }
    }
}

fn max_tenants(cx: &Context) -> usize {
    if cx.memory.pressure.has_much_queue_state { MAX_TENANTS_WHEN_SHORT_OF_MEMORY } else { MAX_TENANTS }
}

/// Whether the queue has too many tenants to go on with a survey.
pub(super) fn is_crowded(tenants: &Tenants, cx: &Context) -> bool {
    tenants.len() >= max_tenants(cx) / 4 * 3
}

/// The entries that have a label, but no place in the turns.
pub(super) fn unsurveyed(queue: &Queue, lane_id: LaneId) -> Range<Seq> {
    let Some((fairness, tenants)) = queue.fairness().zip(queue.tenants()) else { return 0..0 };
    queue.delivery_state(MAIN, lane_id).acks.next_unsettled(tenants.known_below(lane_id))..fairness.labels.end(lane_id)
}

/// How many messages have no place in the turns yet.
pub(super) fn unindexed(queue: &Queue) -> u64 {
    let known_below = |lane_id| queue.tenants().map_or(0, |tenants| tenants.known_below(lane_id));
    let count = |lane_id| {
        queue.delivery_state(MAIN, lane_id).acks.unsettled_in(known_below(lane_id)..queue.lane(lane_id).end())
    };
    if queue.is_fair() { queue.lane_ids().map(count).sum() } else { 0 }
}

/// Whether a consumer that has got nothing may only be waiting for the index.
pub(crate) fn is_awaited(queue: &Queue, cx: &Context) -> bool {
    queue.tenants().is_some_and(|tenants| !is_crowded(tenants, cx) && tenants.all_held_by().is_none())
        && limits::held_by(queue, MAIN, cx).is_none()
        && unindexed(queue) > 0
}

fn survey(queue: &mut Queue, lane_id: LaneId, cx: &mut Context) {
    let seqs = unsurveyed(queue, lane_id);
    let Some((fairness, tenants)) = queue.fairness().zip(queue.tenants()).filter(|_| !seqs.is_empty()) else { return };
    if is_crowded(tenants, cx) {
        return queue.wake_at(cx.clock.now() + RETRY_FOR_MEMORY, cx);
    }
    let saved_below = fairness.labels.saved_below(lane_id);
    if seqs.start >= saved_below {
        let mut survey = Survey::new(lane_id, seqs, &queue.delivery_state(MAIN, lane_id).acks);
        fairness.labels.blocks(lane_id).for_each(|block| survey.add_block(block));
        handle_surveyed(queue, survey);
    } else if loading::may_load(queue, Asker::Tenants, cx) {
        let survey = Survey::new(lane_id, seqs.start..saved_below, &queue.delivery_state(MAIN, lane_id).acks);
        request(queue, Asker::Tenants, TenantJob::Survey(survey), Vec::new(), cx);
    }
}

fn handle_surveyed(queue: &mut Queue, Survey { lane_id, seqs, found, .. }: Survey) {
    let Some(tenants) = tenants_in(&mut queue.flow).filter(|it| it.known_below(lane_id) <= seqs.start) else { return };
    let mut shares: Vec<_> = found.into_iter().collect();
    shares.sort_unstable_by_key(|(_, share)| share.seqs.start);
    for (tenant, share) in shares {
        tenants.push_range(tenant, lane_id, share.seqs);
    }
    tenants.set_known_below(lane_id, seqs.end);
}

/// The labels for a stretch of a lane. A settled entry gets that of the one before it, so the stretch has no gaps.
struct NewLabels {
    lane_id: LaneId,
    seqs: Range<Seq>,
    runs: Vec<(TenantId, u64)>,
}

impl NewLabels {
    /// They start with the first entry that needs one.
    fn new(queue: &Queue, lane_id: LaneId) -> Self {
        let end = queue.fairness().map_or(0, |fairness| fairness.labels.end(lane_id));
        let first = queue.delivery_state(MAIN, lane_id).acks.next_unsettled(end);
        Self { lane_id, seqs: first..first, runs: Vec::new() }
    }

    #[inline]
    fn push(&mut self, tenant: TenantId, queue: &Queue) {
        let next = queue.delivery_state(MAIN, self.lane_id).acks.next_unsettled(self.seqs.end + 1);
        let len = next - std::mem::replace(&mut self.seqs.end, next);
        match self.runs.last_mut().filter(|(last, _)| *last == tenant) {
            Some((_, last_len)) => *last_len += len,
            None => self.runs.push((tenant, len)),
        }
    }

    /// Logs the labels. Unless a survey is behind them, their entries join the turns at once.
    fn commit(self, queue: &mut Queue, cx: &mut Context) {
        let Self { lane_id, seqs, runs } = self;
        if runs.is_empty() {
            return;
        }
        let is_next = unsurveyed(queue, lane_id).is_empty();
        let mut newest_turn = None;
        if let Some(tenants) = tenants_in(&mut queue.flow).filter(|it| is_next && it.len() < max_tenants(cx)) {
            let mut first = seqs.start;
            for &(tenant, len) in &runs {
                if tenants.push(tenant, lane_id, first..first + len) {
                    newest_turn = Some(first);
                }
                first += len;
            }
            tenants.set_known_below(lane_id, seqs.end);
        }
        super::log_and_apply(queue, FlowCommand::Label { lane_id, first: seqs.start, runs }, cx);
        if is_next && !unsurveyed(queue, lane_id).is_empty() {
            queue.wake_at(cx.clock.now() + RETRY_FOR_MEMORY, cx);
        }
        // A newcomer's turn is near. Reserved now, it shares the fsync of its own arrival.
        if let Some(seq) = newest_turn.filter(|_| !queue.readers[MAIN].members.is_empty())
            && let Some(entry) = queue.lane(lane_id).get(seq)
        {
            reservation::may_deliver(queue, MAIN, entry.message_ref(lane_id, seq), cx);
        }
    }
}

/// The tenant of an entry, if its message is in memory.
#[inline]
pub(super) fn cached_tenant(queue: &Queue, lane_id: LaneId, seq: Seq, cx: &mut Context) -> Option<TenantId> {
    let entry = queue.entry(lane_id, seq, cx)?;
    let message = queue.message(entry.message_ref(lane_id, seq), &entry, cx)?;
    Some(tenant_of(&message, &queue.fairness()?.labels.header, &cx.dialects))
}

fn label(queue: &mut Queue, lane_id: LaneId, cx: &mut Context) {
    let end = queue.lane(lane_id).end();
    let mut labels = NewLabels::new(queue, lane_id);
    while labels.seqs.end < end && cx.run_queue.spend_work() {
        let next = labels.seqs.end;
        let Some(tenant) = cached_tenant(queue, lane_id, next, cx) else {
            labels.commit(queue, cx);
            return read_backlog(queue, lane_id, next, cx);
        };
        labels.push(tenant, queue);
    }
    labels.commit(queue, cx);
}

#[cold]
fn read_backlog(queue: &mut Queue, lane_id: LaneId, first: Seq, cx: &mut Context) {
    // Labels stay in memory until a checkpoint, so labelling waits for it as a publisher would.
    let unsaved = queue.flow.as_ref().map_or(0, |flow| flow.unsaved_labels(lane_id));
    if unsaved >= cx.limits.checkpoint_items || (unsaved >= loading::READ_AHEAD && cx.is_congested()) {
        return queue.wake_at(cx.clock.now() + RETRY_AFTER_CHECKPOINT, cx);
    }
    if loading::may_load(queue, Asker::Tenants, cx) {
        let (acks, end) = (&queue.delivery_state(MAIN, lane_id).acks, queue.lane(lane_id).end());
        let seqs = std::iter::successors(Some(first), |seq| Some(acks.next_unsettled(seq + 1)));
        let places = seqs.take_while(|&seq| seq < end).take(loading::READ_AHEAD).map(|seq| (lane_id, seq)).collect();
        request(queue, Asker::Tenants, TenantJob::Label, places, cx);
    }
}

/// The tenant of a message that was read. A damaged one has none, and is set aside when its turn comes.
fn loaded_tenant(item: &LoadItem, header: &str, cx: &Context) -> Option<TenantId> {
    let tenant = item.message.as_ref().map(|message| tenant_of(message, header, &cx.dialects));
    tenant.or(item.damage.as_ref().map(|_| NO_TENANT))
}

/// Takes the loader's answer. Returns the problem if the load is to be tried again later.
pub(crate) fn handle_loaded(
    queue: &mut Queue,
    asked: TenantLoad,
    load: LoadRequest,
    cx: &mut Context,
) -> Option<String> {
    let header = fairness_in(&mut queue.flow).filter(|it| it.labels.epoch == asked.epoch)?.labels.header.clone();
    if asked.is_damaged {
        // The messages themselves say all that the labels did.
        super::relabel(queue, Some(header.to_string()), cx);
        return None;
    }
    let is_harmless = |first: &LoadItem| {
        first.damage.is_some() || queue.delivery_state(MAIN, first.lane_id).acks.is_settled(first.seq)
    };
    if load.problem.is_some() && !load.items.first().is_some_and(is_harmless) {
        return load.problem;
    }
    match asked.job {
        TenantJob::Survey(survey) => handle_surveyed(queue, survey),
        TenantJob::Search(lookups) => {
            let tenants = tenants_in(&mut queue.flow)?;
            lookups.iter().for_each(|lookup| tenants.add_found(lookup));
        }
        TenantJob::Identify => {
            for item in &load.items {
                if let Some(tenant) = loaded_tenant(item, &header, cx) {
                    turns::place_stray(queue, item.lane_id, item.seq, tenant);
                }
            }
        }
        TenantJob::Label => {
            let mut labels = NewLabels::new(queue, load.items.first()?.lane_id);
            for item in &load.items {
                if item.seq == labels.seqs.end
                    && let Some(tenant) = loaded_tenant(item, &header, cx)
                {
                    labels.push(tenant, queue);
                }
            }
            labels.commit(queue, cx);
        }
    }
    None
}
