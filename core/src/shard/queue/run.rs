//! One turn of a queue: everything that is due, in the order that keeps its guarantees.

use super::Queue;
use crate::shard::consumer::credit;
use crate::shard::consumer::dispatch;
use crate::shard::consumer::settle;
use crate::shard::context::Context;
use crate::shard::flow::limits;
use crate::shard::log::entry::MAIN;
use crate::shard::queue::dead_letters;
use crate::shard::queue::dedup;
use crate::shard::queue::expiry;
use crate::shard::queue::stream;
use crate::shard::topic;

/// Does all that is due, within the work left for this hold of the lock.
pub(crate) fn run(queue: &mut Queue, cx: &mut Context) {
    if queue.is_stopped() {
        return queue.count_resident(cx);
    }
    let readers = queue.readers.take_due();
    if settle::return_in_flight(queue, cx) {
        dispatch::dispatch(queue, MAIN, cx);
        for &reader in &readers {
            dispatch::dispatch(queue, reader, cx);
        }
        if !cx.consumers.draining.is_empty() {
            credit::finish_drains(queue, cx);
        }
    }
    let oldest = queue.delivery_state(MAIN, 0).acks.ack_floor;
    expiry::expire_heads(queue, cx);
    expiry::enforce_limits(queue, cx);
    if queue.delivery_state(MAIN, 0).acks.ack_floor > oldest {
        for reader in queue.readers.ids().skip(1) {
            stream::skip_what_retention_dropped(queue, reader, cx);
        }
    }
    if queue.topic.is_some() {
        topic::run(queue, &readers, cx);
    }
    dead_letters::feed_forwarder(queue, MAIN, cx);
    dedup::forget_old_ids(queue, cx);
    expiry::schedule_expiry(queue, cx);
    if queue.flow.is_some() {
        limits::review(queue, cx);
    }
    if cx.run_queue.is_out_of_work() {
        queue.wake_at(cx.clock.now(), cx);
    }
    queue.count_resident(cx);
    for reader in readers {
        queue.count_memory(reader, cx);
    }
}
