//! The client side of a relay. It runs on the clients' node, and keeps what is needed to resume with another leader.

mod consumers;
mod replies;
mod requests;
pub(super) mod stream;

use std::sync::Arc;

use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::sync::{Notify, oneshot, watch};
use tokio::time::Instant;

use self::consumers::{Consumers, State};
use self::requests::{OnReply, Pending, Requests};
use super::payload::Payload;
use super::protocol::{RelayRequest, SharedLimit, Subscription};
use crate::broker::cluster::Cluster;
use crate::broker::cluster::membership::{NodeId, owner_of};
use crate::broker::rpc::AnyRpc;
use crate::broker::shards::shard_ref::Submission;
use crate::shard::{BatchAck, BatchOutcome, Cancel, Settlement, ShardBatch};
use crate::types::credit::{Credit, SharedCredit};
use crate::types::delivery::{Fetched, Lease, Outcome};
use crate::types::error::{Error, Result};
use crate::types::ids::{ClientId, ConsumerId, FORWARDER, QueueKey};
use crate::types::mailbox::Mailbox;
use crate::types::message::Amendment;
use crate::types::planted::Planted;
use crate::types::shard_id::ShardId;

/// This node's connection to one shard, shared by all its clients.
pub(crate) struct Relay {
    pub(crate) shard: ShardId,
    /// The node that is believed to lead the shard.
    pub(crate) leader: watch::Sender<Option<NodeId>>,
    /// The index of the catalog's last applied entry, which goes into each request.
    catalog: watch::Receiver<u64>,
    /// This node's session. Without one, every request fails at once.
    session: watch::Receiver<Option<u64>>,
    state: Mutex<RelayState>,
    has_requests: Notify,
}

#[derive(Default)]
struct RelayState {
    requests: Requests,
    consumers: Consumers,
    /// When the last reply arrived. One call may take long, but a live leader answers the metrics poll every few
    /// seconds.
    last_reply_at: Option<Instant>,
}

impl Relay {
    pub(crate) fn new(shard: ShardId, cluster: &Cluster) -> Self {
        Self {
            shard,
            leader: watch::Sender::new(owner_of(shard)),
            catalog: cluster.applied.subscribe(),
            session: cluster.joined.subscribe(),
            state: Mutex::default(),
            has_requests: Notify::new(),
        }
    }

    /// Returns the request's number.
    fn send(&self, state: &mut RelayState, request: RelayRequest, on_reply: OnReply) -> u64 {
        let catalog = *self.catalog.borrow();
        let number = state.requests.push(Pending { request, catalog, since: Instant::now(), on_reply });
        if self.session.borrow().is_none() && !Planted::NoFencing.is_on() {
            self.complete(state, number, Err(Error::cut_off()));
        }
        self.has_requests.notify_one();
        number
    }

    /// Queues a batch. Returns a handle for the leader's answer if the caller waits for it.
    pub(crate) fn send_batch(
        &self,
        mut batch: ShardBatch,
        statuses: u32,
        how: Submission<'_>,
    ) -> Option<Arc<BatchAck>> {
        let state = &mut *self.state.lock();
        // The only consumer that is ever resumed here is the placeholder from `handle_events`. It means that the client
        // has collected its deliveries, so the leader may send more.
        if !std::mem::take(&mut batch.resumes).is_empty()
            && let Some(client_state) = state.consumers.clients.get_mut(&batch.client)
        {
            client_state.reported = client_state.received;
            let collected = RelayRequest::Collected { client: batch.client, bytes: client_state.received };
            self.send(state, collected, OnReply::Nothing);
        }
        let ack = how.is_awaited.then(|| BatchAck::new(how.mailbox));
        let on_reply = match &ack {
            Some(ack) => OnReply::Acknowledge(ack.clone()),
            None if batch.adds_data() && batch.client != FORWARDER => OnReply::EvictOnFailure(how.mailbox.clone()),
            None if batch.adds_data() || !batch.settles.is_empty() => OnReply::Nothing,
            None => return None,
        };
        let is_rejected = how.is_atomic && state.consumers.has_lost_any(&batch.settles);
        let number = self.send(state, RelayRequest::Batch { batch, statuses, is_atomic: how.is_atomic }, on_reply);
        if is_rejected {
            self.complete(state, number, Ok(Payload::new(BatchOutcome::Rejected)));
        }
        ack
    }

    /// Leaves out the leases that have ended. Returns `None` if a message may have gone to another consumer.
    pub(crate) fn settlements(&self, settles: &[(Lease, Outcome)]) -> Option<Vec<Settlement>> {
        let consumers = &self.state.lock().consumers;
        let all = settles.iter().filter_map(|&(lease, outcome)| consumers.settlement(lease, outcome));
        (!consumers.has_lost_any(settles)).then(|| all.collect())
    }

    /// Whether publishers should wait. If so, `mailbox` is notified when they may continue.
    pub(crate) fn throttle(&self, mailbox: &Arc<Mailbox>) -> bool {
        self.state.lock().requests.throttle(mailbox)
    }

    /// Calls an RPC on the leader. The request is queued when this returns, even if the future is never polled.
    pub(crate) fn call<T: DeserializeOwned + 'static>(
        &self,
        queue: QueueKey,
        call: AnyRpc,
    ) -> impl Future<Output = Result<T>> + use<T> {
        let (reply, answer) = oneshot::channel();
        self.send(&mut self.state.lock(), RelayRequest::Call(queue, call), OnReply::Respond(reply));
        async { answer.await.map_err(|_| stopping())??.take() }
    }

    /// Returns `None` if the queue is gone.
    pub(crate) async fn subscribe(&self, subscription: Subscription) -> Result<Option<ConsumerId>> {
        let (reply, answer) = oneshot::channel();
        let id = {
            let state = &mut *self.state.lock();
            let id = state.consumers.add(self.shard, subscription.clone());
            self.send(state, RelayRequest::Subscribe(id, subscription), OnReply::Subscribed(id, reply));
            id
        };
        Ok(answer.await.map_err(|_| stopping())??.then_some(id))
    }

    /// Returns `None` if the queue is gone.
    pub(crate) async fn fetch(&self, subscription: Subscription) -> Result<Option<Option<Fetched>>> {
        let (reply, answer) = oneshot::channel();
        {
            let state = &mut *self.state.lock();
            let id = state.consumers.add(self.shard, subscription.clone());
            self.send(state, RelayRequest::Fetch(id, subscription), OnReply::Fetched(id, reply));
        }
        answer.await.map_err(|_| stopping())?
    }

    pub(crate) fn set_prefetch(&self, consumers: Vec<ConsumerId>, prefetch: u32) {
        let state = &mut *self.state.lock();
        for id in &consumers {
            if let Some(consumer) = state.consumers.all.get_mut(id) {
                consumer.subscription.config.prefetch = prefetch;
            }
        }
        self.send(state, RelayRequest::SetPrefetch { consumers, prefetch }, OnReply::Nothing);
    }

    pub(crate) fn set_credit(&self, consumer: ConsumerId, credit: Credit) {
        let state = &mut *self.state.lock();
        if let Some(known) = state.consumers.all.get_mut(&consumer) {
            known.subscription.config.credit = credit;
        }
        self.send(state, RelayRequest::SetCredit(consumer, credit), OnReply::Nothing);
    }

    pub(crate) fn amend(&self, lease: Lease, amendments: Vec<Amendment>) {
        self.send(&mut self.state.lock(), RelayRequest::Amend(lease, amendments), OnReply::Nothing);
    }

    pub(crate) fn cancel(&self, consumers: Vec<ConsumerId>, how: Cancel) {
        let state = &mut *self.state.lock();
        let number = self.send(state, RelayRequest::Cancel { consumers: consumers.clone(), how }, OnReply::Nothing);
        for id in consumers {
            state.consumers.begin_cancel(id, how, number);
        }
    }

    pub(crate) fn share_credit(&self, client: ClientId, credit: &SharedCredit, joining: Vec<ConsumerId>) {
        let state = &mut *self.state.lock();
        let credit = SharedLimit { id: credit.id(), limit: credit.limit() };
        let Some(client_state) = state.consumers.clients.get(&client) else { return };
        for id in &client_state.consumers {
            let Some(subscription) = state.consumers.all.get_mut(id).map(|it| &mut it.subscription) else { continue };
            if subscription.credit.map_or(joining.contains(id), |known| known.id == credit.id) {
                subscription.credit = Some(credit).filter(|_| !subscription.config.auto_ack);
            }
        }
        self.send(state, RelayRequest::ShareCredit { client, credit, joining }, OnReply::Nothing);
    }

    /// A client's running consumers, each with its queue's name.
    pub(crate) fn subscriptions_of(&self, client: ClientId) -> Vec<(ConsumerId, Arc<str>)> {
        let consumers = &self.state.lock().consumers;
        let ids = consumers.clients.get(&client).into_iter().flat_map(|client_state| &client_state.consumers);
        let running = |id| consumers.all.get(id).filter(|it| matches!(it.state, State::Requested | State::Subscribed));
        ids.filter_map(|id| Some((*id, running(id)?.subscription.queue_name.clone()))).collect()
    }

    pub(crate) fn leave(&self, client: ClientId, how: Cancel) {
        let state = &mut *self.state.lock();
        let Some(consumers) = state.consumers.clients.get(&client).map(|it| it.consumers.clone()) else { return };
        let number = self.send(state, RelayRequest::Leave(client, how), OnReply::Nothing);
        for id in consumers {
            state.consumers.begin_cancel(id, how, number);
        }
    }

    /// Whether a leader has answered since this process began.
    pub(crate) fn has_had_leader(&self) -> bool {
        self.state.lock().last_reply_at.is_some()
    }

    /// Whether all that clients have sent has been answered, apart from calls, which may wait for long.
    pub(crate) fn is_drained(&self) -> bool {
        self.state.lock().requests.unanswered.values().all(|pending| matches!(pending.on_reply, OnReply::Respond(_)))
    }
}

fn stopping() -> Error {
    Error::Unavailable("the broker is stopping".into())
}
