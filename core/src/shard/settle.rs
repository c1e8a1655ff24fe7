//! What happens when a consumer is done with a message, or goes away holding it.

use super::consumer::{Held, State};
use super::reader::Role;
use super::{Cause, Command, Context, MAIN, Queue, QueueKind, ReaderId, Seq, Shard};
use crate::client::{Lease, Outcome};
use crate::inspect::Happening;
use crate::message::Reason;

impl Shard {
    #[inline]
    pub(crate) fn settle(&mut self, lease: Lease, outcome: Outcome) {
        let cx = &mut self.cx;
        let Some(consumer) = cx.consumers.get_mut(lease.consumer) else { return };
        let Some(queue) = self.queues.get_mut(consumer.queue) else { return };
        let Some(held) = consumer.held.remove(lease.number) else { return };
        if let Some(credit) = &consumer.demand.shared_credit {
            credit.release(1);
        }
        let reader = consumer.reader;
        let wants_more = matches!(consumer.state, State::Subscribed);
        let is_in_turn = consumer.in_turn;
        let is_forwarder = matches!(consumer.state, State::Forwarding);
        let holds_nothing = consumer.held.is_empty();
        let outcome =
            if outcome == Outcome::Requeue && !consumer.demand.counts_attempts { Outcome::Release } else { outcome };

        match outcome {
            // The forwarder rejects what no queue took.
            Outcome::Ack | Outcome::Reject if is_forwarder => {
                let arrived = outcome == Outcome::Ack;
                // A topic's main reader forwards only delayed messages that are due.
                if reader != MAIN || !queue.is_stream() {
                    *(if arrived { &mut queue.counters.dead_lettered } else { &mut queue.counters.dropped }) += 1;
                    queue.trace(held.slot, cx, |_, _| Happening::DeadLettered { arrived });
                }
                if !arrived {
                    queue.report(reader, Cause::NotForwarded, 1, cx);
                }
                queue.exit.last_moved = cx.now;
                queue.finish(reader, held.slot, cx);
            }
            Outcome::Ack => {
                queue.counters.acked += 1;
                queue.trace(held.slot, cx, |_, _| Happening::Acked { automatically: false });
                queue.finish(reader, held.slot, cx);
            }
            Outcome::Reject => queue.discard(reader, held.slot, Reason::Rejected, cx),
            // As in RabbitMQ: a lone reader of a stream cannot put a message back.
            Outcome::Requeue | Outcome::Release if queue.reader(reader).role == Role::Private => {
                queue.finish(reader, held.slot, cx)
            }
            Outcome::Requeue => queue.requeue(reader, held, true, cx),
            Outcome::Release => queue.release(reader, held, cx),
        }
        if holds_nothing {
            queue.finish_handover(lease.consumer.slot(), cx);
        }
        if !wants_more {
            queue.detach_if_done(lease.consumer.slot(), cx);
        } else if !is_in_turn {
            queue.offer_turn(lease.consumer.slot(), cx);
        }
        queue.touch(cx);
    }
}

impl Queue {
    /// Makes a message ready again, with all the attempts that it had.
    fn release(&mut self, reader: ReaderId, Held { slot, deadline, .. }: Held, cx: &mut Context) {
        if deadline <= cx.now {
            return self.discard(reader, slot, Reason::Expired, cx);
        }
        self.trace(slot, cx, |_, _| Happening::Requeued { asked: false });
        let track = self.track_mut(reader, slot.level);
        track.take_back(slot);
        track.make_ready(slot.seq);
    }

    /// Only a requeue that the consumer `asked` for backs off: a consumer that restarts has not failed at all it held.
    fn requeue(&mut self, reader: ReaderId, held: Held, asked: bool, cx: &mut Context) {
        let Held { slot, deadline, .. } = held;
        if self.reader(reader).managed.is_some() {
            return self.fail(reader, slot, asked, cx);
        }
        let track = self.track(reader, slot.level);
        if deadline <= cx.now {
            return self.discard(reader, slot, Reason::Expired, cx);
        }
        let failures = track.progress.attempts.get(slot.seq);
        let settings = &self.settings;
        let delays = settings.retry_delays.as_ref().filter(|_| asked);
        let delay = delays.and_then(|delays| delays.get(failures as usize));
        let limit = settings.delivery_limit;
        if limit.is_some_and(|limit| u64::from(failures) >= limit) || (delays.is_some() && delay.is_none()) {
            return self.discard(reader, slot, Reason::DeliveryLimit, cx);
        }

        // A back-off ends early at the deadline, so that the message is found and expires on time.
        let due = delay.filter(|&&delay| delay > 0).map(|&delay| cx.now.saturating_add(delay).min(deadline));
        if limit.is_some() || delay.is_some() || settings.kind == QueueKind::Quorum {
            self.commit_for(reader, Command::Fail { reader, slot, due }, cx);
        }
        self.trace(slot, cx, |_, cx| match due {
            Some(due) => Happening::Retrying { delay: due - cx.now },
            None => Happening::Requeued { asked },
        });
        let track = self.track_mut(reader, slot.level);
        track.take_back(slot);
        if due.is_none() {
            track.make_ready(slot.seq);
        }
    }

    /// Returns what abandoned consumers held, a slice at a time. Nothing is dispatched until this returns true, so
    /// that the messages regain their places.
    pub(super) fn return_abandoned(&mut self, cx: &mut Context) -> bool {
        while let Some(&slot) = self.abandoned.last() {
            let reader = cx.consumers.slots[slot].reader;
            if self.reader(reader).role != Role::Private {
                while !cx.consumers.slots[slot].held.is_empty() {
                    if !cx.spend_work() {
                        return false;
                    }
                    let consumer = &mut cx.consumers.slots[slot];
                    match consumer.held.pop_through(u64::MAX) {
                        Some((_, held)) if consumer.demand.counts_attempts => self.requeue(reader, held, false, cx),
                        Some((_, held)) => self.release(reader, held, cx),
                        None => {}
                    }
                }
            }
            self.abandoned.pop();
            self.detach(slot, cx);
        }
        true
    }

    /// Settles all that is not out, and returns how many messages that was.
    pub(super) fn purge(&mut self, cx: &mut Context) -> u64 {
        let mut kept = vec![Vec::new(); self.lanes.len()];
        let held = self.attached.iter().flat_map(|&slot| cx.consumers.slots[slot].held.iter());
        for slot in held.map(|(_, held)| held.slot).chain(self.exit.line.iter().map(|&(slot, _)| slot)) {
            kept[usize::from(slot.level)].push(slot);
        }
        let mut purged = 0;
        for (level, kept) in self.levels().zip(kept.into_iter().rev()) {
            let count = self.track(MAIN, level).progress.unsettled(self.lane(level).end()) - kept.len() as u64;
            if count > 0 {
                purged += count;
                self.commit(Command::Purge { level, kept }, cx);
                let track = self.track_mut(MAIN, level);
                (track.returned, track.waiting) = Default::default();
                self.forget_damaged(MAIN, level, Seq::MAX);
            }
        }
        let main = &mut self.readers[MAIN as usize];
        main.keys.retain_owners(|level, seq| !main.tracks[usize::from(level)].progress.is_settled(seq));
        if self.is_traced {
            self.note(None, Happening::Purged { messages: purged }, None, cx);
        }
        self.fault = None;
        self.touch(cx);
        purged
    }
}
