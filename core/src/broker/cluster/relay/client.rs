//! The client side of a relay. It runs on the clients' node, and keeps what is needed to resume with another leader.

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

/// Publishers are throttled while the unanswered requests are larger than this.
const MAX_UNANSWERED_BYTES: usize = 8 << 20;

/// How long clients wait for a shard that has no leader.
pub(crate) const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

const NO_LEADER: &str = "the nodes that keep a queue cannot be reached, or too few of them are running";

/// This node's connection to one shard, shared by all its clients.
pub(crate) struct Relay {
    pub(crate) shard: ShardId,
    /// The node that is believed to lead the shard.
    pub(crate) leader: watch::Sender<Option<NodeId>>,
    /// The index of the catalog's last applied entry, which goes into each request.
    catalog: watch::Receiver<u64>,
    state: Mutex<RelayState>,
    pub(super) has_requests: Notify,
}

#[derive(Default)]
struct RelayState {
    last_number: u64,
    /// The number of the last request that was sent on the current stream.
    sent_through: u64,
    /// Counts the streams. See [`Hello`](protocol::Hello).
    epoch: u16,
    /// When the last reply arrived. One call may take long, but a live leader answers the metrics poll every few
    /// seconds.
    last_reply_at: Option<Instant>,
    unanswered: BTreeMap<u64, PendingRequest>,
    unanswered_bytes: usize,
    throttled: Vec<Arc<Mailbox>>,
    last_consumer_number: u64,
    /// Ordered by id, which is the order in which they subscribed.
    consumers: BTreeMap<ConsumerId, RelayedConsumer>,
    clients: HashMap<ClientId, ClientState>,
}

struct PendingRequest {
    frame: RequestFrame,
    since: Instant,
    on_reply: OnReply,
}

/// What to do when a request is answered or times out.
enum OnReply {
    /// Nobody waits for the reply. The request is resent until it is answered, and never times out.
    Nothing,
    Acknowledge(Arc<BatchAck>),
    /// A publish without a confirm. If it fails, its client is disconnected, which is the only way to report that.
    EvictOnFailure(Arc<Mailbox>),
    Respond(oneshot::Sender<Result<Payload>>),
    Subscribed(ConsumerId, oneshot::Sender<Result<Option<Seq>>>),
}

struct RelayedConsumer {
    subscription: Subscription,
    /// Whether the leader has accepted it. Until then, its `Subscribe` request is still among the unanswered.
    is_established: bool,
}

struct ClientState {
    mailbox: Arc<Mailbox>,
    consumers: Vec<ConsumerId>,
    /// Bytes of deliveries that have arrived on the current stream.
    received: u64,
    /// How many of the received bytes the leader has been told are collected.
    reported: u64,
}

/// The leader's answer to a batch. It arrives once the batch is as durable as the shard's replication mode requires.
pub(crate) struct BatchAck {
    outcome: OnceLock<BatchOutcome>,
    mailbox: Arc<Mailbox>,
    completed: Notify,
    /// Set for messages that the broker moves itself, such as dead letters. They wait for a leader indefinitely.
    never_times_out: bool,
}

impl BatchAck {
    pub(crate) fn outcome(&self) -> Option<&BatchOutcome> {
        self.outcome.get()
    }

    /// Waits for the answer. Fails if it is unknown whether the batch was applied.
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

    /// Queues a batch. Returns a handle for the leader's answer if the caller waits for it.
    pub(crate) fn send_batch(
        &self,
        mut batch: ShardBatch,
        statuses: u32,
        how: Submission<'_>,
    ) -> Option<Arc<BatchAck>> {
        let state = &mut *self.state.lock();
        // The only consumer that is ever resumed here is the placeholder from `receive`. It means that the client has
        // collected its deliveries, so the leader may send more.
        if !std::mem::take(&mut batch.resumes).is_empty()
            && let Some(client_state) = state.clients.get_mut(&batch.client)
        {
            client_state.reported = client_state.received;
            let collected =
                RelayRequest::Collected { client: batch.client, epoch: state.epoch, bytes: client_state.received };
            self.send(state, collected, OnReply::Nothing);
        }
        let is_from_forwarder = batch.client == FORWARDER;
        let ack = how.is_awaited.then(|| {
            Arc::new(BatchAck {
                outcome: OnceLock::new(),
                mailbox: how.mailbox.clone(),
                completed: Notify::new(),
                never_times_out: is_from_forwarder,
            })
        });
        let on_reply = match &ack {
            Some(ack) => OnReply::Acknowledge(ack.clone()),
            None if batch.adds_data() && !is_from_forwarder => OnReply::EvictOnFailure(how.mailbox.clone()),
            None if batch.adds_data() || !batch.settles.is_empty() => OnReply::Nothing,
            None => return None,
        };
        self.send(state, RelayRequest::Batch { batch, statuses, is_atomic: how.is_atomic }, on_reply);
        ack
    }

    /// Whether publishers should wait. If so, `mailbox` is notified when they may continue.
    pub(crate) fn throttle(&self, mailbox: &Arc<Mailbox>) -> bool {
        let mut state = self.state.lock();
        let congested = state.unanswered_bytes > MAX_UNANSWERED_BYTES;
        if congested && !state.throttled.iter().any(|waiting| Arc::ptr_eq(waiting, mailbox)) {
            state.throttled.push(mailbox.clone());
        }
        congested
    }

    /// Calls an RPC on the leader. The request is queued when this returns, even if the future is never polled.
    pub(crate) fn call<T: DeserializeOwned + 'static>(
        &self,
        queue: QueueKey,
        call: AnyRpc,
    ) -> impl Future<Output = Result<T>> + use<T> {
        let (reply, answer) = oneshot::channel();
        self.send(&mut self.state.lock(), RelayRequest::Call(queue, call), OnReply::Respond(reply));
        receive_response(answer)
    }

    /// Returns `None` if the queue is gone.
    pub(crate) async fn subscribe(&self, subscription: Subscription) -> Result<Option<ConsumerId>> {
        let (reply, answer) = oneshot::channel();
        let id = {
            let state = &mut *self.state.lock();
            let id = self.new_consumer(state);
            state.client_state(&subscription).consumers.push(id);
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
            state.client_state(&subscription);
            self.send(state, RelayRequest::Fetch(id, subscription), OnReply::Respond(reply));
        }
        let sent_at = Instant::now();
        let mut fetched: Option<Option<Fetched>> = receive_response(answer).await?;
        if let Some(Some(Fetched { delivery, .. })) = &mut fetched {
            delivery.redelivered |= lateness::is_too_long(sent_at.elapsed());
        }
        Ok(fetched)
    }

    fn new_consumer(&self, state: &mut RelayState) -> ConsumerId {
        state.last_consumer_number += 1;
        self.consumer_id(state.last_consumer_number)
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
        for &id in &consumers {
            state.remove_consumer(id);
        }
        self.send(state, RelayRequest::Cancel { consumers, how }, OnReply::Nothing);
    }

    pub(crate) fn share_credit(&self, client: ClientId, credit: &SharedCredit, joining: Vec<ConsumerId>) {
        let state = &mut *self.state.lock();
        let credit = Credit { id: credit.id(), limit: credit.limit() };
        let Some(client_state) = state.clients.get(&client) else { return };
        for id in &client_state.consumers {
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
        let ids = state.clients.get(&client).into_iter().flat_map(|client_state| &client_state.consumers);
        ids.filter_map(|id| Some((*id, state.consumers.get(id)?.subscription.queue_name.clone()))).collect()
    }

    pub(crate) fn leave(&self, client: ClientId, how: Cancel) {
        let state = &mut *self.state.lock();
        let Some(client_state) = state.clients.remove(&client) else { return };
        for id in &client_state.consumers {
            state.consumers.remove(id);
        }
        self.send(state, RelayRequest::Leave(client, how), OnReply::Nothing);
    }

    pub(super) fn is_idle(&self) -> bool {
        let state = self.state.lock();
        state.unanswered.is_empty() && state.consumers.is_empty()
    }

    /// Begins a new stream. Returns its epoch, and the requests that subscribe the existing consumers again.
    pub(super) fn begin_stream(&self) -> (u16, Vec<RequestFrame>) {
        let state = &mut *self.state.lock();
        state.epoch = state.epoch.wrapping_add(1);
        state.sent_through = 0;
        for client_state in state.clients.values_mut() {
            client_state.received = 0;
            client_state.reported = 0;
        }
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
        state.last_reply_at = Some(Instant::now());
        match reply {
            RelayReply::Done(number, answer) => {
                state.complete(number, answer.map_err(|(kind, text)| Error::Relayed { kind, text }));
            }
            RelayReply::Events(client, mut events) => {
                if is_late {
                    for event in &mut events {
                        event.mark_as_redelivered();
                    }
                }
                for event in events.iter() {
                    state.observe(event);
                }
                let Some(client_state) = state.clients.get_mut(&client) else { return };
                client_state.received += protocol::window_bytes(&events);
                // The client resumes this placeholder consumer once it has collected the events. `send_batch` then
                // reports that to the leader.
                let placeholder =
                    (client_state.received - client_state.reported >= WINDOW / 4).then(|| self.consumer_id(0));
                client_state.mailbox.push_relayed(events, placeholder);
            }
        }
    }

    /// Aborts calls that nobody waits for any more, and fails requests that have waited too long for a leader. A
    /// request that fails here may still have been applied.
    pub(crate) fn time_out_requests(&self) {
        let state = &mut *self.state.lock();
        let is_abandoned =
            |pending: &PendingRequest| matches!(&pending.on_reply, OnReply::Respond(reply) if reply.is_closed());
        let mut abandoned = Vec::new();
        for (&number, pending) in &mut state.unanswered {
            if is_abandoned(pending) {
                pending.on_reply = OnReply::Nothing;
                abandoned.push(number);
            }
        }
        for number in abandoned {
            self.send(state, RelayRequest::Abort(number), OnReply::Nothing);
        }
        if state.last_reply_at.is_some_and(|last_reply_at| last_reply_at.elapsed() < REQUEST_TIMEOUT) {
            return;
        }
        let can_time_out = |pending: &PendingRequest| match &pending.on_reply {
            OnReply::Nothing => false,
            OnReply::Acknowledge(ack) => !ack.never_times_out,
            _ => true,
        };
        let expirable = || state.unanswered.iter().filter(|(_, pending)| can_time_out(pending));
        // Fail them all together, so that no request succeeds that depends on a failed one.
        if expirable().next().is_some_and(|(_, oldest)| oldest.since.elapsed() >= REQUEST_TIMEOUT) {
            for number in expirable().map(|(&number, _)| number).collect::<Vec<_>>() {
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

    /// Called when a scratch shard has been lost with its node. Pending batches succeed, as if their queues had been
    /// deleted just afterwards. Other requests fail, and consumers are cancelled.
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
            if let Some(subscription) = state.remove_consumer(id) {
                subscription.config.mailbox.push_now(Event::Cancelled(id));
            }
        }
    }
}

impl RelayState {
    fn client_state(&mut self, subscription: &Subscription) -> &mut ClientState {
        self.clients.entry(subscription.config.client).or_insert_with(|| ClientState {
            mailbox: subscription.config.mailbox.clone(),
            consumers: Vec::new(),
            received: 0,
            reported: 0,
        })
    }

    fn remove_consumer(&mut self, id: ConsumerId) -> Option<Subscription> {
        let subscription = self.consumers.remove(&id)?.subscription;
        self.clients.get_mut(&subscription.config.client)?.consumers.retain(|&other| other != id);
        Some(subscription)
    }

    fn observe(&mut self, event: &Event) {
        match event {
            Event::Delivery(delivery) => self.continue_from(delivery.lease.consumer, delivery.sequence + 1),
            Event::Cancelled(id) | Event::TimedOut(id, _) => drop(self.remove_consumer(*id)),
            _ => {}
        }
    }

    /// Remembers a stream consumer's next offset for resubscribing, because the leader stores none outside a group.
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
                    _ => drop(self.remove_consumer(id)),
                }
                drop(reply.send(answer));
            }
        }
        if self.unanswered_bytes <= MAX_UNANSWERED_BYTES / 2 {
            for mailbox in self.throttled.drain(..) {
                mailbox.notify_now();
            }
        }
    }
}

async fn receive_response<T: DeserializeOwned + 'static>(answer: oneshot::Receiver<Result<Payload>>) -> Result<T> {
    answer.await.map_err(|_| stopping())??.take()
}

fn stopping() -> Error {
    Error::Unavailable("the broker is stopping".into())
}
