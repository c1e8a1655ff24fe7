//! Credit that a client grants a consumer, and giving back what is left of it.

use std::mem;

use super::subscribe;
use crate::shard::context::Context;
use crate::shard::flow::indexing;
use crate::shard::queue::Queue;
use crate::shard::views::ConsumerView;
use crate::types::credit::Credit;
use crate::types::delivery::Event;
use crate::types::ids::ConsumerId;

impl ConsumerView<'_> {
    pub(crate) fn set_credit(&mut self, id: ConsumerId, credit: Credit) {
        let consumers = &mut self.shard.cx.consumers;
        let Some(consumer) = consumers.get_mut(id) else { return };
        if !mem::replace(&mut consumer.config.credit, credit).drains && credit.drains {
            consumers.draining.push(id);
        }
        self.resume(id);
    }
}

/// Ends the drains of the queue's consumers that have had all that they can get now. Call it after dispatching.
#[cold]
pub(crate) fn finish_drains(queue: &Queue, cx: &mut Context) {
    let is_pending = queue.awaits_write || cx.run_queue.is_out_of_work() || !cx.journal.is_serving();
    let is_pending = is_pending || indexing::is_awaited(queue, cx);
    let mut draining = mem::take(&mut cx.consumers.draining);
    draining.retain(|&id| {
        let Some(consumer) = cx.consumers.slots.get(id.slot()).filter(|it| it.id == id) else { return false };
        let Credit { total, drains } = consumer.config.credit;
        if !drains || consumer.queue.id != queue.key.id {
            return drains;
        }
        // Dispatching leaves a consumer in the round robin only if there was nothing for it.
        let reader = &queue.readers[consumer.reader];
        let awaits_disk = reader.loading || reader.delivery_states.values().any(|it| it.reservation.is_pending());
        let has_run_dry = consumer.is_in_round_robin && !is_pending && !awaits_disk;
        let is_passed_over = !subscribe::is_active(queue, id.slot(), cx) || cx.consumers.paused.contains(&id);
        if !(has_run_dry || is_passed_over || !consumer.has_share()) {
            return true;
        }
        let consumer = &mut cx.consumers.slots[id.slot()];
        consumer.config.credit = Credit::up_to(consumer.next_number);
        cx.wakers.extend(consumer.config.mailbox.push(Event::Drained(id, total)));
        false
    });
    cx.consumers.draining = draining;
}
