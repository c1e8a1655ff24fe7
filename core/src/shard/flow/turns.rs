//! Choosing a fair queue's next message.
//!
//! The reader's cursor plays no part: entries are taken ahead of it. An entry that becomes ready again, as after a retry
//! delay, is a *stray* until its header has been read once more. So nothing is kept about the messages that back off.

use super::indexing::{self, TenantJob};
use super::tenants::Turn;
use super::{fairness_in, tenants_in};
use crate::shard::consumer::dispatch::{self, Found};
use crate::shard::context::Context;
use crate::shard::log::entry::{Entry, MAIN};
use crate::shard::log::loading::{self, Asker};
use crate::shard::queue::{Queue, expiry};
use crate::types::flow::TenantId;
use crate::types::ids::{LaneId, MessageRef, Seq};
use crate::types::message::{Message, Reason};
use crate::types::time::Timestamp;

/// The most messages that one load reads, and the most tenants that it looks up. Those of the next turns lie scattered,
/// so the more are asked for at once, the more of them share a read.
const READ_AHEAD_OF_SEVERAL: usize = 8 * loading::READ_AHEAD;

/// The message of the tenant whose turn it is. The queue waits for it rather than pass that tenant over.
pub(crate) fn next_in_lane(
    queue: &mut Queue,
    lane_id: LaneId,
    cx: &mut Context,
) -> Found<(MessageRef, Entry, Message)> {
    loop {
        if !identify_strays(queue, cx) || awaits_survey(queue, lane_id, cx) {
            return Found::Later;
        }
        let Some(tenants) = tenants_in(&mut queue.flow) else { return Found::Later };
        let state = &queue.readers[MAIN].delivery_states[lane_id];
        let seq = match tenants.next(lane_id, state, cx.clock.now(), &mut cx.run_queue) {
            Turn::Entry(seq) => seq,
            Turn::Unlisted => match look_up(queue, lane_id, cx) {
                true => continue,
                false => return Found::Later,
            },
            Turn::OutOfWork => return Found::Later,
            Turn::Nobody if tenants.has_held(lane_id) => return Found::None,
            Turn::Nobody if state.acks.next_unsettled(tenants.known_below(lane_id)) < queue.lanes[lane_id].end() => {
                if indexing::is_crowded(tenants, cx) {
                    return Found::None;
                }
                // The tenants that have kept a survey from starting may have gone in this very run.
                if !indexing::unsurveyed(queue, lane_id).is_empty() {
                    queue.wake_at(cx.clock.now() + 1, cx);
                }
                return Found::Later;
            }
            // An entry whose label a repair has lost must not wait for ever.
            Turn::Nobody => match dispatch::next_seq(queue, MAIN, lane_id) {
                Some(seq) => {
                    queue.delivery_state_mut(MAIN, lane_id).add_stray(seq);
                    continue;
                }
                None => return Found::None,
            },
        };
        let Some(entry) = queue.entry(lane_id, seq, cx) else { return load_upcoming(queue, lane_id, cx) };
        let message_ref = entry.message_ref(lane_id, seq);
        if entry.deadline() < cx.clock.now() {
            expiry::discard_ready(queue, message_ref, Reason::Expired, cx);
            continue;
        }
        let Some(message) = queue.message(message_ref, &entry, cx) else { return load_upcoming(queue, lane_id, cx) };
        queue.readers[MAIN].window.count_use();
        return Found::Some((message_ref, entry, message));
    }
}

#[inline]
fn awaits_survey(queue: &mut Queue, lane_id: LaneId, cx: &mut Context) -> bool {
    let Some(tenants) = queue.tenants().filter(|it| cx.clock.now() < it.awaits_survey_until) else { return false };
    let is_surveying = !indexing::unsurveyed(queue, lane_id).is_empty() && !indexing::is_crowded(tenants, cx);
    if is_surveying {
        queue.wake_at(tenants.awaits_survey_until, cx);
    }
    is_surveying
}

#[cold]
fn load_upcoming<T>(queue: &mut Queue, lane_id: LaneId, cx: &mut Context) -> Found<T> {
    if loading::may_load(queue, Asker::Reader(MAIN), cx)
        && let Some(tenants) = queue.tenants()
    {
        let state = queue.delivery_state(MAIN, lane_id);
        let most = if tenants.len() > 1 { READ_AHEAD_OF_SEVERAL } else { loading::READ_AHEAD };
        let seqs = tenants.upcoming(lane_id, queue.readers[MAIN].window.size_up_to(most));
        let places = seqs.into_iter().filter(|&seq| state.is_ready(seq)).map(|seq| (lane_id, seq)).collect();
        loading::load_bodies(queue, places, cx);
    }
    Found::Later
}

/// Lists more entries of the tenant whose turn it is. Returns false if they are being read, along with those of others.
fn look_up(queue: &mut Queue, lane_id: LaneId, cx: &mut Context) -> bool {
    let Some(fairness) = fairness_in(&mut queue.flow) else { return false };
    let Some(tenants) = &mut fairness.tenants else { return false };
    let acks = &queue.readers[MAIN].delivery_states[lane_id].acks;
    let saved_below = fairness.labels.saved_below(lane_id);
    let Some(mut first) = tenants.lookups(lane_id, 1).next() else { return false };
    first.floor = acks.next_unsettled(first.seqs.start);
    if first.floor >= saved_below.min(first.seqs.end) {
        fairness.labels.search(&mut first);
        tenants.add_found(&first);
        return true;
    }
    if loading::may_load(queue, Asker::Reader(MAIN), cx)
        && let Some(tenants) = queue.tenants()
    {
        let acks = &queue.delivery_state(MAIN, lane_id).acks;
        let on_disk = tenants.lookups(lane_id, READ_AHEAD_OF_SEVERAL).filter_map(|mut lookup| {
            lookup.floor = acks.next_unsettled(lookup.seqs.start);
            lookup.seqs.end = lookup.seqs.end.min(saved_below);
            (lookup.floor < lookup.seqs.end).then_some(lookup)
        });
        let job = TenantJob::Search(on_disk.collect());
        indexing::request(queue, Asker::Reader(MAIN), job, Vec::new(), cx);
    }
    false
}

/// The message that [`next_in_lane`] has found is delivered.
#[inline]
pub(super) fn end_turn(queue: &mut Queue, message_ref: MessageRef, is_unacked: bool, cx: &Context) {
    if let Some(tenants) = tenants_in(&mut queue.flow) {
        tenants.end_turn(message_ref.lane_id, message_ref.seq, is_unacked, cx.clock.now());
        queue.delivery_state_mut(MAIN, message_ref.lane_id).reach(message_ref.seq);
    }
}

/// A consumer no longer holds the message. Call it once the outcome has been carried out.
#[inline]
pub(crate) fn end_holding(queue: &mut Queue, MessageRef { lane_id, seq, .. }: MessageRef, now: Timestamp) {
    let Some(tenants) = tenants_in(&mut queue.flow) else { return };
    let state = &mut queue.readers[MAIN].delivery_states[lane_id];
    let is_ready = state.first_stray().is_some() && state.is_ready(seq);
    if tenants.end_holding(lane_id, seq, is_ready, now) {
        state.remove_stray(seq);
    }
}

/// Counts a message against its tenant's limit, although it was delivered before the queue was fair, or by another leader.
pub(crate) fn adopt_holding(queue: &mut Queue, MessageRef { lane_id, seq, .. }: MessageRef) {
    if let Some(tenants) = tenants_in(&mut queue.flow) {
        tenants.add_unknown_holding(lane_id, seq);
        queue.delivery_state_mut(MAIN, lane_id).add_stray(seq);
    }
}

/// Returns false while some are left. Nothing is delivered until then, since a stray may be next, or use up a limit.
#[inline]
pub(super) fn identify_strays(queue: &mut Queue, cx: &mut Context) -> bool {
    queue.readers[MAIN].delivery_states.values().all(|state| state.first_stray().is_none())
        || queue.lane_ids().all(|lane_id| identify_in_lane(queue, lane_id, cx))
}

/// Whether it matters whose a stray is. One that is not indexed yet gets its place like any other entry.
fn needs_tenant(queue: &Queue, lane_id: LaneId, seq: Seq) -> bool {
    queue.tenants().is_some_and(|tenants| {
        tenants.is_unknown_holding(lane_id, seq)
            || (seq < tenants.known_below(lane_id) && queue.delivery_state(MAIN, lane_id).is_ready(seq))
    })
}

#[cold]
fn identify_in_lane(queue: &mut Queue, lane_id: LaneId, cx: &mut Context) -> bool {
    while let Some(seq) = queue.delivery_state(MAIN, lane_id).first_stray() {
        if !cx.run_queue.spend_work() {
            return false;
        }
        if !needs_tenant(queue, lane_id, seq) {
            queue.delivery_state_mut(MAIN, lane_id).remove_stray(seq);
        } else if let Some(tenant) = indexing::cached_tenant(queue, lane_id, seq, cx) {
            place_stray(queue, lane_id, seq, tenant);
        } else {
            if loading::may_load(queue, Asker::Reader(MAIN), cx) {
                let strays = queue.delivery_state(MAIN, lane_id).strays.iter().flat_map(|strays| strays.iter());
                let wanted = strays.take(loading::READ_AHEAD).filter(|&seq| needs_tenant(queue, lane_id, seq));
                let places = wanted.map(|seq| (lane_id, seq)).collect();
                indexing::request(queue, Asker::Reader(MAIN), TenantJob::Identify, places, cx);
            }
            return false;
        }
    }
    true
}

pub(super) fn place_stray(queue: &mut Queue, lane_id: LaneId, seq: Seq, tenant: TenantId) {
    let is_needed = needs_tenant(queue, lane_id, seq);
    queue.delivery_state_mut(MAIN, lane_id).remove_stray(seq);
    match tenants_in(&mut queue.flow).filter(|_| is_needed) {
        Some(tenants) if tenants.is_unknown_holding(lane_id, seq) => tenants.name_holding(tenant, lane_id, seq),
        Some(tenants) => tenants.put_back(tenant, lane_id, seq),
        None => {}
    }
}
