//! The limits on a whole queue's deliveries, and counting the time for which anything holds them back.

use super::allowance::Pace;
use super::{Flow, indexing, tenants_in, turns};
use crate::shard::context::Context;
use crate::shard::log::entry::{MAIN, ReaderId};
use crate::shard::queue::Queue;
use crate::types::flow::{FlowStats, HeldBy};
use crate::types::ids::MessageRef;
use crate::types::stats::Counters;
use crate::types::time::Timestamp;

/// The messages that consumers hold. Dead letters and damaged messages are out too, but nobody works on them.
fn unacked(queue: &Queue, cx: &Context) -> u64 {
    let out: u64 = queue.readers[MAIN].delivery_states.values().map(|state| state.out - state.damaged.len()).sum();
    let forwarded = queue.dead_letters.forwarder.map_or(0, |slot| cx.consumers.slots[slot].in_flight.len());
    out.saturating_sub((queue.dead_letters.waiting.len() + forwarded) as u64)
}

fn pace(queue: &Queue, flow: &Flow) -> Option<Pace> {
    Some(Pace { rate: flow.config.overall.rate?, unknown_before: queue.taken_over_at })
}

/// When the queue's rate allows its next delivery, unless that is now.
fn next_allowed(queue: &Queue, flow: &Flow, now: Timestamp) -> Option<Timestamp> {
    flow.allowance.next_at(pace(queue, flow)?, now)
}

/// What keeps a reader from delivering anything now.
pub(crate) fn held_by(queue: &Queue, reader: ReaderId, cx: &Context) -> Option<HeldBy> {
    let flow = queue.flow.as_deref()?;
    if queue.is_paused(reader) {
        Some(HeldBy::Pause)
    } else if flow.config.overall.max_unacked.is_some_and(|max| unacked(queue, cx) >= max) {
        Some(HeldBy::MaxUnacked)
    } else {
        next_allowed(queue, flow, cx.clock.now()).map(|_| HeldBy::RateLimit)
    }
}

/// Charges a delivery to the limits, and passes the turn on. The consumer `holds` the message unless it is settled at
/// once.
pub(crate) fn count_delivery(queue: &mut Queue, message_ref: MessageRef, holds: bool, cx: &Context) {
    let pace = queue.flow.as_deref().and_then(|flow| pace(queue, flow));
    if let Some((flow, pace)) = queue.flow.as_mut().zip(pace) {
        flow.allowance.spend(pace, cx.clock.now());
    }
    turns::end_turn(queue, message_ref, holds, cx);
}

/// Ends a queue's run: counts the time that it was held back, and has it served again when a rate allows more.
pub(crate) fn review(queue: &mut Queue, cx: &mut Context) {
    let Some(flow) = queue.flow.as_deref() else { return };
    let now = cx.clock.now();
    let held_by = if !flow.paused.is_empty() {
        Some(HeldBy::Pause)
    } else if queue.ready().0 > 0 {
        held_by(queue, MAIN, cx).or_else(|| {
            let tenants = queue.tenants()?;
            // Tenants without messages, kept only for the rate that they have used, can leave no room for others.
            let keeps_others_out = indexing::is_crowded(tenants, cx) && tenants.all_rest();
            tenants.all_held_by().or(keeps_others_out.then_some(HeldBy::RateLimitPerKey))
        })
    } else {
        None
    };
    let next_allowed = next_allowed(queue, flow, now).filter(|_| held_by == Some(HeldBy::RateLimit));
    let next_rested = tenants_in(&mut queue.flow).and_then(|tenants| tenants.next_rested());
    for at in next_allowed.into_iter().chain(next_rested) {
        queue.wake_at(at, cx);
    }
    queue.counters = counters(queue, now);
    if let Some(flow) = &mut queue.flow {
        flow.held = held_by.map(|held_by| (held_by, now));
    }
    queue.flow.take_if(|flow| flow.is_unused());
}

/// The queue's counters, with the time held back up to now.
pub(crate) fn counters(queue: &Queue, now: Timestamp) -> Counters {
    let mut counters = queue.counters;
    if let Some((held_by, since)) = queue.flow.as_ref().and_then(|flow| flow.held) {
        counters.held_back[held_by as usize] += now.saturating_sub(since);
    }
    counters
}

pub(crate) fn stats(queue: &Queue) -> FlowStats {
    let Some(flow) = &queue.flow else { return FlowStats::default() };
    // A paused group counts towards its stream's time, but the stream itself goes on.
    let by_limit = flow.held.map(|(held_by, _)| held_by).filter(|&held_by| held_by != HeldBy::Pause);
    FlowStats {
        held_by: if queue.is_paused(MAIN) { Some(HeldBy::Pause) } else { by_limit },
        tenants: queue.tenants().map_or(0, |tenants| tenants.len() as u64),
        unindexed: indexing::unindexed(queue),
    }
}
