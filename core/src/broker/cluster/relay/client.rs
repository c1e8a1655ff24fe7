//! The side of a relay where the clients are.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::sync::{Notify, oneshot, watch};
use tokio::time::Instant;

use super::payload::Payload;
use super::protocol::{
    Credit, RelayReply, RelayRequest, RequestFrame, RequestHeader, Subscription, UNNUMBERED, WINDOW,
};
use super::{lateness, protocol};
use crate::broker::cluster::membership::NodeId;
use crate::broker::publish::{BatchOutcome, ShardBatch};
use crate::broker::rpc::AnyRpc;
use crate::broker::shards::shard_ref::Submission;
use crate::shard::{Cancel, StreamStart};
use crate::types::credit::SharedCredit;
use crate::types::delivery::{Event, Fetched};
use crate::types::error::{Error, Result};
use crate::types::ids::{ClientId, ConsumerId, FORWARDER, QueueKey, Seq};
use crate::types::mailbox::Mailbox;
use crate::types::shard_id::ShardId;

/// Publishers wait while more than this is unanswered.
const UNANSWERED_BYTES: usize = 8 << 20;

/// How long clients wait for a shard that nobody serves.
pub(crate) const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

const NO_LEADER: &str = "the nodes that keep a queue cannot be reached, or too few of them are running";

pub(crate) struct Relay {
    pub(crate) shard: ShardId,
    /// The node that is thought to serve the shard.
    pub(crate) leader: watch::Sender<Option<NodeId>>,
    catalog: watch::Receiver<u64>,
    state: Mutex<RelayState>,
    pub(super) has_requests: Notify,
}

#[derive(Default)]
struct RelayState {
    last_number: u64,
    sent_through: u64,
    epoch: u16,
    /// When the last reply came. A call may take long, but the census is answered every few seconds.
    heard: Option<Instant>,
    unanswered: BTreeMap<u64, PendingRequest>,
    unanswered_bytes: usize,
    awaiting_room: Vec<Arc<Mailbox>>,
    consumers_made: u64,
    /// Their ids rise, so this is the order in which they came.
    consumers: BTreeMap<ConsumerId, RelayedConsumer>,
    accounts: HashMap<ClientId, ClientState>,
}

struct PendingRequest {
    frame: RequestFrame,
    since: Instant,
    on_reply: OnReply,
}

enum OnReply {
    /// It is never given up.
    Nothing,
    Acknowledge(Arc<BatchAck>),
    /// Nobody would hear that it was given up, so its client is sent away.
    EvictOnFailure(Arc<Mailbox>),
    Respond(oneshot::Sender<Result<Payload>>),
    Subscribed(ConsumerId, oneshot::Sender<Result<Option<Seq>>>),
}

struct RelayedConsumer {
    subscription: Subscription,
    /// Until then, its request is among the unanswered.
    is_established: bool,
}

struct ClientState {
    mailbox: Arc<Mailbox>,
    consumers: Vec<ConsumerId>,
    received: u64,
    reported: u64,
}

/// The leader's answer to a batch, which comes once the batch is as safe as its shard makes it.
pub(crate) struct BatchAck {
    outcome: OnceLock<BatchOutcome>,
    mailbox: Arc<Mailbox>,
    completed: Notify,
    /// The broker's own moves wait for a leader however long that takes.
    never_times_out: bool,
}

impl BatchAck {
    pub(crate) fn outcome(&self) -> Option<&BatchOutcome> {
        self.outcome.get()
    }

    /// Fails if the batch may not have been applied.
    pub(crate) async fn wait(&self) -> Result<()> {
        loop {
            match self.outcome() {
                None => self.completed.notified().await,
                Some(BatchOutcome::Unknown) => {
                    return Err(Error::Unavailable("a queue lost its leader meanwhile".into()));
                }
                Some(_) => return Ok(()),
            }
        }
    }

    fn complete(&self, outcome: BatchOutcome) {
        let _ = self.outcome.set(outcome);
        self.completed.notify_one();
        self.mailbox.notify_now();
    }
}

impl Relay {
    pub(crate) fn new(shard: ShardId, leader: Option<NodeId>, catalog: watch::Receiver<u64>) -> Self {
        Self {
            shard,
            leader: watch::Sender::new(leader),
            catalog,
            state: Mutex::default(),
            has_requests: Notify::new(),
        }
    }

    fn frame(&self, number: u64, request: RelayRequest) -> RequestFrame {
        (RequestHeader { number, catalog: *self.catalog.borrow() }, request)
    }

    fn send(&self, state: &mut RelayState, request: RelayRequest, on_reply: OnReply) {
        state.last_number += 1;
        state.unanswered_bytes += request.size();
        let frame = self.frame(state.last_number, request);
        state.unanswered.insert(state.last_number, PendingRequest { frame, since: Instant::now(), on_reply });
        self.has_requests.notify_one();
    }

    /// Returns the leader's answer to come, if the batch is awaited.
    pub(crate) fn send_batch(
        &self,
        mut batch: ShardBatch,
        statuses: u32,
        how: Submission<'_>,
    ) -> Option<Arc<BatchAck>> {
        let state = &mut *self.state.lock();
        // The only consumers that a relay has resumed are the stand-ins that `receive` names.
        if !std::mem::take(&mut batch.resumes).is_empty()
            && let Some(account) = state.accounts.get_mut(&batch.client)
        {
            account.reported = account.received;
            let collected =
                RelayRequest::Collected { client: batch.client, epoch: state.epoch, bytes: account.received };
            self.send(state, collected, OnReply::Nothing);
        }
        let is_brokers_own = batch.client == FORWARDER;
        let ack = how.is_awaited.then(|| {
            Arc::new(BatchAck {
                outcome: OnceLock::new(),
                mailbox: how.mailbox.clone(),
                completed: Notify::new(),
                never_times_out: is_brokers_own,
            })
        });
        let on_reply = match &ack {
            Some(ack) => OnReply::Acknowledge(ack.clone()),
            None if batch.adds_data() && !is_brokers_own => OnReply::EvictOnFailure(how.mailbox.clone()),
            None if batch.adds_data() || !batch.settles.is_empty() => OnReply::Nothing,
            None => return None,
        };
        self.send(state, RelayRequest::Batch { batch, statuses, is_atomic: how.is_atomic }, on_reply);
        ack
    }

    /// Whether publishers should wait. If so, `mailbox` is nudged when they may go on.
    pub(crate) fn throttle(&self, mailbox: &Arc<Mailbox>) -> bool {
        let mut state = self.state.lock();
        let congested = state.unanswered_bytes > UNANSWERED_BYTES;
        if congested && !state.awaiting_room.iter().any(|waiting| Arc::ptr_eq(waiting, mailbox)) {
            state.awaiting_room.push(mailbox.clone());
        }
        congested
    }

    /// The call is in line when this returns, whether or not its answer is awaited.
    pub(crate) fn call<T: DeserializeOwned + 'static>(
        &self,
        queue: QueueKey,
        call: AnyRpc,
    ) -> impl Future<Output = Result<T>> + use<T> {
        let (reply, answer) = oneshot::channel();
        self.send(&mut self.state.lock(), RelayRequest::Call(queue, call), OnReply::Respond(reply));
        answered(answer)
    }

    /// Returns `None` if the queue is gone.
    pub(crate) async fn subscribe(&self, subscription: Subscription) -> Result<Option<ConsumerId>> {
        let (reply, answer) = oneshot::channel();
        let id = {
            let state = &mut *self.state.lock();
            let id = self.new_consumer(state);
            state.account(&subscription).consumers.push(id);
            self.send(state, RelayRequest::Subscribe(id, subscription.clone()), OnReply::Subscribed(id, reply));
            state.consumers.insert(id, RelayedConsumer { subscription, is_established: false });
            id
        };
        Ok(answer.await.map_err(|_| stopping())??.map(|_| id))
    }

    /// Returns `None` if the queue is gone.
    pub(crate) async fn fetch(&self, subscription: Subscription) -> Result<Option<Option<Fetched>>> {
        let (reply, answer) = oneshot::channel();
        {
            let state = &mut *self.state.lock();
            let id = self.new_consumer(state);
            state.account(&subscription);
            self.send(state, RelayRequest::Fetch(id, subscription), OnReply::Respond(reply));
        }
        let asked = Instant::now();
        let mut fetched: Option<Option<Fetched>> = answered(answer).await?;
        if let Some(Some(Fetched { delivery, .. })) = &mut fetched {
            delivery.redelivered |= lateness::is_too_long(asked.elapsed());
        }
        Ok(fetched)
    }

    fn new_consumer(&self, state: &mut RelayState) -> ConsumerId {
        state.consumers_made += 1;
        self.consumer_id(state.consumers_made)
    }

    fn consumer_id(&self, number: u64) -> ConsumerId {
        let slots = ConsumerId::MAX_SLOTS as u64;
        ConsumerId::new(self.shard, (number % slots) as usize, (number / slots) as u32)
    }

    pub(crate) fn set_prefetch(&self, consumers: Vec<ConsumerId>, prefetch: u32) {
        let state = &mut *self.state.lock();
        for id in &consumers {
            if let Some(consumer) = state.consumers.get_mut(id) {
                consumer.subscription.config.prefetch = prefetch;
            }
        }
        self.send(state, RelayRequest::SetPrefetch { consumers, prefetch }, OnReply::Nothing);
    }

    pub(crate) fn cancel(&self, consumers: Vec<ConsumerId>, how: Cancel) {
        let state = &mut *self.state.lock();
        consumers.iter().for_each(|&id| drop(state.forget(id)));
        self.send(state, RelayRequest::Cancel { consumers, how }, OnReply::Nothing);
    }

    pub(crate) fn share_credit(&self, client: ClientId, credit: &SharedCredit, joining: Vec<ConsumerId>) {
        let (state, credit) = (&mut *self.state.lock(), Credit { id: credit.id(), limit: credit.limit() });
        let Some(account) = state.accounts.get(&client) else { return };
        for id in &account.consumers {
            let Some(RelayedConsumer { subscription, .. }) = state.consumers.get_mut(id) else { continue };
            if subscription.credit.map_or(joining.contains(id), |known| known.id == credit.id) {
                subscription.credit = Some(credit).filter(|_| !subscription.config.auto_ack);
            }
        }
        self.send(state, RelayRequest::ShareCredit { client, credit, joining }, OnReply::Nothing);
    }

    /// A client's running consumers, each with its queue's name.
    pub(crate) fn subscriptions_of(&self, client: ClientId) -> Vec<(ConsumerId, Arc<str>)> {
        let state = self.state.lock();
        let ids = state.accounts.get(&client).into_iter().flat_map(|account| &account.consumers);
        ids.filter_map(|id| Some((*id, state.consumers.get(id)?.subscription.queue_name.clone()))).collect()
    }

    pub(crate) fn leave(&self, client: ClientId, how: Cancel) {
        let state = &mut *self.state.lock();
        let Some(account) = state.accounts.remove(&client) else { return };
        account.consumers.iter().for_each(|id| drop(state.consumers.remove(id)));
        self.send(state, RelayRequest::Leave(client, how), OnReply::Nothing);
    }

    pub(super) fn is_idle(&self) -> bool {
        let state = self.state.lock();
        state.unanswered.is_empty() && state.consumers.is_empty()
    }

    /// Returns the epoch of a new stream, and the requests that bring the consumers back.
    pub(super) fn begin_stream(&self) -> (u16, Vec<RequestFrame>) {
        let state = &mut *self.state.lock();
        (state.epoch, state.sent_through) = (state.epoch.wrapping_add(1), 0);
        state.accounts.values_mut().for_each(|account| (account.received, account.reported) = (0, 0));
        let established = state.consumers.iter().filter(|(_, consumer)| consumer.is_established);
        let requests = established.map(|(&id, consumer)| RelayRequest::Subscribe(id, consumer.subscription.clone()));
        (state.epoch, requests.map(|request| self.frame(UNNUMBERED, request)).collect())
    }

    pub(super) fn take_unsent(&self) -> Vec<RequestFrame> {
        let mut state = self.state.lock();
        let from = std::mem::replace(&mut state.sent_through, 0) + 1;
        state.sent_through = state.last_number;
        state.unanswered.range(from..).map(|(_, pending)| pending.frame.clone()).collect()
    }

    pub(super) fn receive(&self, reply: RelayReply, is_late: bool) {
        let state = &mut *self.state.lock();
        state.heard = Some(Instant::now());
        match reply {
            RelayReply::Done(number, answer) => {
                state.complete(number, answer.map_err(|(kind, text)| Error::Relayed { kind, text }));
            }
            RelayReply::Events(client, mut events) => {
                if is_late {
                    events.iter_mut().for_each(Event::mark_as_redelivered);
                }
                events.iter().for_each(|event| state.observe(event));
                let Some(account) = state.accounts.get_mut(&client) else { return };
                account.received += protocol::window_bytes(&events);
                // The client resumes this stand-in when it has collected the events, and the host is then told.
                let stand_in = (account.received - account.reported >= WINDOW / 4).then(|| self.consumer_id(0));
                account.mailbox.push_relayed(events, stand_in);
            }
        }
    }

    /// Ends the calls that nobody waits for, and fails what clients have waited too long for. That may still have been
    /// done.
    pub(crate) fn time_out_requests(&self) {
        let state = &mut *self.state.lock();
        let is_dropped =
            |pending: &PendingRequest| matches!(&pending.on_reply, OnReply::Respond(reply) if reply.is_closed());
        let dropped = state.unanswered.iter_mut().filter(|(_, pending)| is_dropped(pending));
        for number in
            dropped.map(|(&number, pending)| (pending.on_reply = OnReply::Nothing, number).1).collect::<Vec<_>>()
        {
            self.send(state, RelayRequest::Abort(number), OnReply::Nothing);
        }
        if state.heard.is_some_and(|heard| heard.elapsed() < REQUEST_TIMEOUT) {
            return;
        }
        let is_impatient = |pending: &PendingRequest| match &pending.on_reply {
            OnReply::Nothing => false,
            OnReply::Acknowledge(ack) => !ack.never_times_out,
            _ => true,
        };
        let impatient = || state.unanswered.iter().filter(|(_, pending)| is_impatient(pending));
        // All at once, so that nothing succeeds that relies on something that failed.
        if impatient().next().is_some_and(|(_, oldest)| oldest.since.elapsed() >= REQUEST_TIMEOUT) {
            for number in impatient().map(|(&number, _)| number).collect::<Vec<_>>() {
                if let Some(PendingRequest { on_reply: OnReply::Subscribed(id, _), .. }) = state.unanswered.get(&number)
                {
                    self.send(
                        state,
                        RelayRequest::Cancel { consumers: vec![*id], how: Cancel::Release },
                        OnReply::Nothing,
                    );
                }
                state.complete(number, Err(Error::Unavailable(NO_LEADER.into())));
            }
        }
    }

    /// The shard's queues are gone with their node. What was sent to them is as if they had been deleted just after.
    pub(crate) fn reset(&self) {
        let state = &mut *self.state.lock();
        while let Some((&number, pending)) = state.unanswered.first_key_value() {
            let answer = match pending.on_reply {
                OnReply::Acknowledge(_) | OnReply::EvictOnFailure(_) => {
                    Ok(Payload::new(BatchOutcome::Applied { refused: Vec::new(), placed: Vec::new() }))
                }
                _ => Err(Error::Unavailable("the node of the queue has stopped".into())),
            };
            state.complete(number, answer);
        }
        while let Some(&id) = state.consumers.keys().next() {
            state.forget(id).into_iter().for_each(|it| it.config.mailbox.push_now(Event::Cancelled(id)));
        }
    }
}

impl RelayState {
    fn account(&mut self, subscription: &Subscription) -> &mut ClientState {
        self.accounts.entry(subscription.config.client).or_insert_with(|| ClientState {
            mailbox: subscription.config.mailbox.clone(),
            consumers: Vec::new(),
            received: 0,
            reported: 0,
        })
    }

    fn forget(&mut self, id: ConsumerId) -> Option<Subscription> {
        let subscription = self.consumers.remove(&id)?.subscription;
        self.accounts.get_mut(&subscription.config.client)?.consumers.retain(|&other| other != id);
        Some(subscription)
    }

    fn observe(&mut self, event: &Event) {
        match event {
            Event::Delivery(delivery) => self.continue_from(delivery.lease.consumer, delivery.sequence + 1),
            Event::Cancelled(id) | Event::TimedOut(id, _) => drop(self.forget(*id)),
            _ => {}
        }
    }

    /// A lone reader of a stream has no stored position, so it is kept here.
    fn continue_from(&mut self, id: ConsumerId, offset: Seq) {
        if let Some(stream) = self.consumers.get_mut(&id).and_then(|it| it.subscription.stream.as_mut()) {
            stream.start = StreamStart::Offset(offset);
        }
    }

    fn complete(&mut self, number: u64, answer: Result<Payload>) {
        let Some(pending) = self.unanswered.remove(&number) else { return };
        self.unanswered_bytes -= pending.frame.1.size();
        match pending.on_reply {
            OnReply::Acknowledge(ack) => ack.complete(answer.and_then(Payload::take).unwrap_or(BatchOutcome::Unknown)),
            OnReply::EvictOnFailure(mailbox) if answer.is_err() => mailbox.push_now(Event::Evicted(NO_LEADER.into())),
            OnReply::Nothing | OnReply::EvictOnFailure(_) => {}
            OnReply::Respond(reply) => drop(reply.send(answer)),
            OnReply::Subscribed(id, reply) => {
                let answer = answer.and_then(Payload::take::<Option<Seq>>);
                let start = answer.as_ref().ok().copied().flatten();
                match (start, self.consumers.get_mut(&id)) {
                    (Some(start), Some(consumer)) => {
                        consumer.is_established = true;
                        self.continue_from(id, start);
                    }
                    _ => drop(self.forget(id)),
                }
                drop(reply.send(answer));
            }
        }
        if self.unanswered_bytes <= UNANSWERED_BYTES / 2 {
            self.awaiting_room.drain(..).for_each(|mailbox| mailbox.notify_now());
        }
    }
}

async fn answered<T: DeserializeOwned + 'static>(answer: oneshot::Receiver<Result<Payload>>) -> Result<T> {
    answer.await.map_err(|_| stopping())??.take()
}

fn stopping() -> Error {
    Error::Unavailable("the broker is stopping".into())
}
