//! Asking producers what became of the transactions that are due for a check.

use std::mem;
use std::sync::Arc;

use super::hold::PRODUCER_GROUP;
use crate::shard::views::TopicView;
use crate::types::hash::HashMap;
use crate::types::ids::{KeyHash, QueueKey, Seq};
use crate::types::queue_config::QueueConfig;

use super::HALF;
use super::polls::{self, Polls, Waiter};
use crate::shard::consumer::dispatch::{self, Found};
use crate::shard::context::Context;
use crate::shard::log::entry::MAIN;
use crate::shard::queue::Queue;
use crate::shard::queue::seqs::Seqs;
use crate::types::ids::key_bucket;
use crate::types::time::{Millis, Timestamp};

/// A producer that was asked this recently counts as present, since it needs a moment to come back for more.
const COMES_BACK_WITHIN: Millis = 1000;

#[derive(Default)]
pub(super) struct Checks {
    /// The producers that wait to be asked.
    pub polls: Polls,
    /// The producers that were asked lately, by the hash of their name.
    present: HashMap<u32, Producer>,
    /// The due half messages about which only a producer group may be asked, by that group. They are passed over too.
    of_groups: HashMap<KeyHash, Seqs>,
    /// The other due half messages, which were passed over to find those, while no producer waited.
    unclaimed: Seqs,
}

#[derive(Default)]
struct Producer {
    asked_at: Timestamp,
    /// Its half messages that became due while it was answering. They are passed over in memory, and nothing is logged.
    waiting: Seqs,
}

/// Asks the sender of each half message that is due, or if the sender is gone another producer.
pub(super) fn dispatch(queue: &mut Queue, cx: &mut Context) {
    let Some(topic) = &mut queue.topic else { return };
    let mut checks = mem::take(&mut topic.checks);
    checks.resume_waiting(queue, cx);
    if dispatch::next_seq(queue, MAIN, HALF).is_some() {
        checks.ask(queue, cx);
    }
    let with_waiting = checks.present.values().filter(|producer| !producer.waiting.is_empty());
    if let Some(asked_at) = with_waiting.map(|producer| producer.asked_at).min() {
        queue.wake_at(asked_at + COMES_BACK_WITHIN, cx);
    }
    queue.topic.get_or_insert_default().checks = checks;
}

impl Checks {
    /// Makes ready what a producer that has come back can take, and all that waits for one that has not.
    fn resume_waiting(&mut self, queue: &mut Queue, cx: &mut Context) {
        let now = cx.clock.now();
        if !self.unclaimed.is_empty() && self.polls.open() > 0 {
            let state = queue.delivery_state_mut(MAIN, HALF);
            state.acks.remove_settled_from(&mut self.unclaimed);
            state.returned.add_all(&mem::take(&mut self.unclaimed));
        }
        self.present.retain(|&name, producer| {
            let is_gone = producer.asked_at + COMES_BACK_WITHIN <= now;
            let own_polls = self.polls.waiting.iter().filter(|waiter| waiter.request.caller == name);
            let mut room = if is_gone { usize::MAX } else { own_polls.map(|waiter| waiter.request.most).sum() };
            while room > 0
                && let Some(seq) = producer.waiting.min()
                && cx.run_queue.spend_work()
            {
                producer.waiting.remove(seq);
                // The transaction may have ended meanwhile.
                let delivery_state = queue.delivery_state_mut(MAIN, HALF);
                if delivery_state.waiting.contains(seq) {
                    delivery_state.make_ready(seq);
                    room -= 1;
                }
            }
            !(is_gone && producer.waiting.is_empty())
        });
    }

    fn ask(&mut self, queue: &mut Queue, cx: &mut Context) {
        let now = cx.clock.now();
        self.polls.drop_closed();
        // Only a sender that chooses a partition names a producer group.
        while (!self.polls.waiting.is_empty() || queue.partitions().is_some())
            && let Found::Some(found @ (half, ..)) = dispatch::next_in_lane(queue, MAIN, HALF, cx)
        {
            if half.key & PRODUCER_GROUP != 0 {
                self.of_groups.entry(half.key).or_default().insert(half.seq);
                cx.due_checks.insert((half.key, queue.key));
                queue.delivery_state_mut(MAIN, HALF).wait_for_key(half.seq);
                continue;
            }
            if self.polls.waiting.is_empty() {
                self.unclaimed.insert(half.seq);
                queue.delivery_state_mut(MAIN, HALF).wait_for_key(half.seq);
                continue;
            }
            let name = key_bucket(half.key);
            let sender = self.polls.waiting.iter().position(|waiter| waiter.request.caller == name);
            if sender.is_none()
                && let Some(producer) = self.present.get_mut(&name).filter(|it| it.asked_at + COMES_BACK_WITHIN > now)
            {
                producer.waiting.insert(half.seq);
                queue.delivery_state_mut(MAIN, HALF).wait_for_key(half.seq);
                continue;
            }
            let index = sender.unwrap_or(0);
            let waiter = &mut self.polls.waiting[index];
            self.present.entry(waiter.request.caller).or_default().asked_at = now;
            if !polls::add_to_poll(queue, MAIN, waiter, found, cx)
                && let Some(waiter) = self.polls.waiting.remove(index)
            {
                waiter.answer();
            }
        }
        self.polls.answer_where(Waiter::has_any);
    }
}

impl TopicView<'_> {
    /// The topics that have half messages to check with these producer groups, each with the group.
    pub(crate) fn topics_with_checks(&mut self, groups: &[KeyHash]) -> Vec<(KeyHash, Arc<QueueConfig>)> {
        let (queues, due) = (&mut self.shard.queues, &mut self.shard.cx.due_checks);
        due.retain(|&(group, key)| {
            let Some(queue) = queues.get_mut(key) else { return false };
            let Some(checks) = queue.topic.as_mut().map(|topic| &mut topic.checks) else { return false };
            let Some(seqs) = checks.of_groups.get_mut(&group) else { return false };
            queue.readers[MAIN].delivery_states[HALF].acks.remove_settled_from(seqs);
            !seqs.is_empty() || checks.of_groups.remove(&group).is_none()
        });
        let wanted = due.iter().filter(|(group, _)| groups.binary_search(group).is_ok());
        wanted.filter_map(|&(group, key)| Some((group, queues.get(key)?.config.clone()))).collect()
    }

    /// The first half messages that are due for a check with a producer group.
    pub(crate) fn due_checks(&mut self, key: QueueKey, group: KeyHash, most: usize) -> Vec<Seq> {
        let Some((queue, _)) = self.topic(key) else { return Vec::new() };
        let due = queue.topic.iter().filter_map(|topic| topic.checks.of_groups.get(&group)).flat_map(Seqs::iter);
        due.filter(|&seq| queue.delivery_state(MAIN, HALF).waiting.contains(seq)).take(most).collect()
    }

    /// Counts a check of one of those, and hides it until the next. Returns false if it is no longer due.
    pub(crate) fn take_check(&mut self, key: QueueKey, group: KeyHash, seq: Seq, interval: Millis) -> bool {
        let Some((queue, cx)) = self.topic(key) else { return false };
        let due = queue.topic.as_mut().and_then(|topic| topic.checks.of_groups.get_mut(&group));
        let is_due = due.is_some_and(|due| due.remove(seq)) && queue.delivery_state(MAIN, HALF).waiting.contains(seq);
        if is_due {
            queue.delivery_state_mut(MAIN, HALF).leased.insert(seq);
            polls::lease(queue, MAIN, super::pending::held(HALF, seq), interval, cx);
        }
        is_due
    }
}
