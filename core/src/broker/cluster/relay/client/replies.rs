//! What a relay does with its leader's replies, and with the requests that get none.

use tokio::time::Instant;

use super::consumers::{State, consumer_id};
use super::requests::{OnReply, Pending, REQUEST_TIMEOUT};
use super::{Relay, RelayState};
use crate::broker::cluster::relay::payload::Payload;
use crate::broker::cluster::relay::protocol::{self, FetchReply, RelayReply, RelayRequest, Subscribed, WINDOW};
use crate::shard::{BatchOutcome, Cancel, Holding, ShardBatch};
use crate::types::delivery::{Event, Lease, Outcome};
use crate::types::error::{Error, Result};
use crate::types::ids::{ClientId, QueueId};

const NO_LEADER: &str = "the nodes that keep a queue cannot be reached, or too few of them are running";

impl Relay {
    pub(super) fn receive(&self, reply: RelayReply) {
        let state = &mut *self.state.lock();
        state.last_reply_at = Some(Instant::now());
        match reply {
            RelayReply::Welcome { applied_through, lost } => self.handle_welcome(state, applied_through, lost),
            RelayReply::Done(number, answer) => {
                self.complete(state, number, answer.map_err(|(kind, text)| Error::Relayed { kind, text }));
            }
            RelayReply::Late(number) => {
                if let Some(pending) = state.requests.remove(number) {
                    state.requests.push(pending);
                    self.has_requests.notify_one();
                }
            }
            RelayReply::Events(client, events, holdings) => self.handle_events(state, client, events, holdings),
            RelayReply::Ready | RelayReply::Goodbye => {}
        }
    }

    /// A transaction cannot go through if a message that it settles may have gone to another consumer.
    fn handle_welcome(&self, state: &mut RelayState, applied_through: u64, lost: Vec<Lease>) {
        for lease in lost {
            state.consumers.mark_lost(lease);
        }
        let has_lost = |pending: &Pending| matches!(&pending.request, RelayRequest::Batch { batch, is_atomic: true, .. } if state.consumers.has_lost_any(&batch.settles));
        for number in state.requests.numbers_where(has_lost).into_iter().filter(|&number| number > applied_through) {
            self.complete(state, number, Ok(Payload::new(BatchOutcome::Rejected)));
        }
    }

    fn handle_events(
        &self,
        state: &mut RelayState,
        client: ClientId,
        events: Vec<Event>,
        holdings: Vec<Option<Holding>>,
    ) {
        let now = Instant::now();
        let mut holdings = holdings.into_iter();
        let mut arrived = Vec::new();
        for event in &events {
            match event {
                Event::Delivery(delivery)
                    if state.consumers.note_delivery(delivery, holdings.next().flatten(), now) =>
                {
                    arrived.push((delivery.lease, Outcome::Ack));
                }
                Event::Cancelled(id) | Event::TimedOut(id, _) => state.consumers.remove(*id),
                Event::Drained(id, total) => state.consumers.note_drained(*id, *total),
                _ => {}
            }
        }
        self.settle(state, client, arrived);
        let Some(client_state) = state.consumers.clients.get_mut(&client) else { return };
        client_state.received += protocol::window_bytes(&events);
        // The client resumes this placeholder consumer once it has collected the events. `send_batch` then reports that
        // to the leader.
        let placeholder =
            (client_state.received - client_state.reported >= WINDOW / 4).then(|| consumer_id(self.shard, 0));
        client_state.mailbox.push_relayed(events, placeholder);
    }

    fn settle(&self, state: &mut RelayState, client: ClientId, settles: Vec<(Lease, Outcome)>) {
        if !settles.is_empty() {
            let batch = ShardBatch { settles, ..ShardBatch::new(client) };
            self.send(state, RelayRequest::Batch { batch, statuses: 1, is_atomic: false }, OnReply::Nothing);
        }
    }

    pub(super) fn complete(&self, state: &mut RelayState, number: u64, answer: Result<Payload>) {
        let Some(Pending { request, on_reply, .. }) = state.requests.remove(number) else { return };
        match (request, on_reply) {
            (RelayRequest::Batch { batch, is_atomic, .. }, on_reply) => {
                let outcome = answer.and_then(Payload::take).unwrap_or(BatchOutcome::Unknown);
                if outcome.is_applied() {
                    state.consumers.release(&batch.settles);
                } else if !is_atomic && !matches!(on_reply, OnReply::Nothing) {
                    // They only shared the batch with publishes, and have no deadline.
                    self.settle(state, batch.client, batch.settles);
                }
                match on_reply {
                    OnReply::Acknowledge(ack) => ack.set(outcome),
                    OnReply::EvictOnFailure(mailbox) if !outcome.is_applied() => {
                        mailbox.push_now(Event::Evicted(NO_LEADER.into()));
                    }
                    _ => {}
                }
            }
            (RelayRequest::Cancel { consumers, .. }, _) => {
                consumers.into_iter().for_each(|id| state.consumers.finish_cancel(id, number));
            }
            (RelayRequest::Leave(client, _), _) => {
                let left = state.consumers.clients.remove(&client).into_iter().flat_map(|it| it.consumers);
                left.for_each(|id| state.consumers.remove(id));
            }
            (_, OnReply::Respond(reply)) => drop(reply.send(answer)),
            (_, OnReply::Subscribed(id, reply)) => {
                let answer = answer.and_then(Payload::take::<Option<Subscribed>>);
                match (&answer, state.consumers.all.get_mut(&id)) {
                    (Ok(Some(subscribed)), Some(consumer)) => {
                        consumer.state = State::Subscribed;
                        consumer.subscription.config.seniority = subscribed.seniority;
                        consumer.continue_from(subscribed.start);
                    }
                    _ => state.consumers.remove(id),
                }
                drop(reply.send(answer.map(|subscribed| subscribed.is_some())));
            }
            (_, OnReply::Fetched(id, reply)) => {
                let answer = answer.and_then(Payload::take::<FetchReply>);
                if let Some(consumer) = state.consumers.all.get_mut(&id) {
                    consumer.state = State::Draining;
                    let client = consumer.subscription.config.client;
                    if let Ok(Some(Some((fetched, holding)))) = &answer
                        && state.consumers.note_delivery(&fetched.delivery, *holding, Instant::now())
                    {
                        self.settle(state, client, vec![(fetched.delivery.lease, Outcome::Ack)]);
                    }
                    state.consumers.remove_if_drained(id);
                }
                drop(reply.send(answer.map(|found| found.map(|found| found.map(|(fetched, _)| fetched)))));
            }
            _ => {}
        }
    }

    /// Aborts calls that nobody waits for any more, and fails requests that have waited too long for a leader. A
    /// request that fails here may have been applied, but cannot be from now on.
    pub(crate) fn time_out_requests(&self) {
        let state = &mut *self.state.lock();
        for number in state.requests.numbers_where(Pending::is_abandoned) {
            match state.requests.unanswered.get_mut(&number) {
                Some(pending) if !pending.is_destructive() => pending.on_reply = OnReply::Nothing,
                _ => drop(state.requests.remove(number)),
            }
            self.send(state, RelayRequest::Abort(number), OnReply::Nothing);
        }
        let oldest = state.requests.unanswered.values().find(|pending| pending.can_time_out());
        if state.last_reply_at.is_some_and(|last_reply_at| last_reply_at.elapsed() < REQUEST_TIMEOUT)
            || oldest.is_none_or(|oldest| oldest.since.elapsed() < REQUEST_TIMEOUT)
        {
            return;
        }
        let is_overdue = |pending: &Pending| pending.can_time_out() && pending.since.elapsed() >= REQUEST_TIMEOUT;
        for number in state.requests.numbers_where(is_overdue) {
            if let Some(Pending { on_reply: OnReply::Subscribed(id, _) | OnReply::Fetched(id, _), .. }) =
                state.requests.unanswered.get(&number)
            {
                self.send(state, RelayRequest::Cancel { consumers: vec![*id], how: Cancel::Release }, OnReply::Nothing);
            }
            self.complete(state, number, Err(Error::Unavailable(NO_LEADER.into())));
        }
    }

    /// Called when this node's session has ended. Nothing that its clients have asked for is sent any more.
    pub(crate) fn end_session(&self) {
        let state = &mut *self.state.lock();
        while let Some(&number) = state.requests.unanswered.keys().next() {
            self.complete(state, number, Err(Error::cut_off()));
        }
        state.consumers.all.clear();
        state.consumers.clients.clear();
    }

    /// Called while a scratch shard is lost with its node. Requests fail, and consumers are cancelled. A message for an
    /// exclusive queue counts as taken, since the only client that could have had it has gone too.
    pub(crate) fn reset(&self, is_exclusive: impl Fn(QueueId) -> bool) {
        let state = &mut *self.state.lock();
        while let Some((&number, pending)) = state.requests.unanswered.first_key_value() {
            let answer = match &pending.request {
                RelayRequest::Batch { batch, .. } => {
                    let lost = batch.publishes.list.iter().filter(|publish| !is_exclusive(publish.queue.id));
                    let refused = lost.map(|publish| publish.status).collect();
                    Ok(Payload::new(BatchOutcome::Applied { refused, placed: Vec::new() }))
                }
                _ => Err(Error::Unavailable("the node of the queue has stopped".into())),
            };
            self.complete(state, number, answer);
        }
        for (id, consumer) in std::mem::take(&mut state.consumers.all) {
            if consumer.state == State::Subscribed {
                consumer.subscription.config.mailbox.push_now(Event::Cancelled(id));
            }
        }
        state.consumers.clients.clear();
    }
}
