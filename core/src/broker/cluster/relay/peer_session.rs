//! The leader's state for one relay stream: it applies a peer node's requests to the shard, and collects the replies.

use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::{io, mem};

use foldhash::HashMap;
use futures_channel::oneshot;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use tokio::task::{AbortHandle, JoinSet};

use super::payload::Payload;
use super::protocol;
use super::protocol::{Credit, Hello, RelayReply, RelayRequest, Subscription, UNNUMBERED, WINDOW};
use crate::broker::BrokerState;
use crate::broker::cluster::membership::NodeId;
use crate::broker::publish::{BatchOutcome, ShardBatch};
use crate::broker::rpc::RpcContext;
use crate::engine::Engine;
use crate::shard::{Admitted, Cancel, Command, ConsumerConfig, Position, PublishStatus, RESERVED};
use crate::types::codec;
use crate::types::credit::SharedCredit;
use crate::types::delivery::{Event, Fetched};
use crate::types::error::Result;
use crate::types::ids::{ClientId, ConsumerId, FORWARDER, QueueId};
use crate::types::mailbox::Mailbox;

/// The reserved queue id under which the shard stores a [`PeerProgress`] row for each node.
const PEERS: QueueId = RESERVED + 15;

/// How long the consumers of a broken stream have to resubscribe before their auto-delete queues are deleted.
const RESUBSCRIBE_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(5);

/// A lease number has the stream's epoch in the bits from here up.
const EPOCH_SHIFT: u32 = 48;

/// Which of a peer's batches have been applied. It is logged with each batch, so that any leader can drop duplicates.
#[derive(Default, Serialize, Deserialize)]
struct PeerProgress {
    incarnation: u64,
    /// The number of the last applied batch.
    last: u64,
    /// The number of the last batch that was refused in whole or in part. A resent batch with a higher number is known
    /// to have been accepted. The outcome of any other is unknown.
    last_refused: u64,
}

pub(super) struct PeerSession {
    shared: Arc<BrokerState>,
    engine: Arc<Engine>,
    peer: NodeId,
    epoch: u16,
    progress: PeerProgress,
    clients: HashMap<ClientId, ClientState>,
    /// Maps the peer's id for a consumer, its alias, to the shard's id for it.
    id_by_alias: HashMap<ConsumerId, ConsumerId>,
    alias_by_id: HashMap<ConsumerId, ConsumerId>,
    /// The shard's ids of consumers that may have ended.
    ending: Vec<ConsumerId>,
    ready_list: Arc<ReadyList>,
    /// Notified when the shard is no longer congested.
    throttle_waiter: ClientState,
    is_congested: bool,
    replies: Vec<RelayReply>,
    /// Whether the replies must wait for their commit even with background replication.
    needs_commit: bool,
    calls: JoinSet<(u64, Result<Payload>, Option<ConsumerId>)>,
    abortable: HashMap<u64, AbortHandle>,
}

pub(super) struct Replies {
    pub list: Vec<RelayReply>,
    /// The end of the shard's log when the replies were made. They may be sent once this is committed.
    pub end_of_log: Position,
    pub needs_commit: bool,
}

struct ClientState {
    mailbox: Arc<Mailbox>,
    waker: Waker,
    credits: HashMap<usize, SharedCredit>,
    sent: u64,
    collected: u64,
}

/// The clients whose mailboxes have events.
#[derive(Default)]
struct ReadyList {
    ready: Mutex<Vec<ClientId>>,
    signal: Notify,
}

struct ReadyWaker(Arc<ReadyList>, ClientId);

impl Wake for ReadyWaker {
    fn wake(self: Arc<Self>) {
        self.0.ready.lock().push(self.1);
        self.0.signal.notify_one();
    }
}

impl ClientState {
    fn new(ready_list: &Arc<ReadyList>, client: ClientId) -> Self {
        let mailbox = Arc::<Mailbox>::default();
        let waker = Arc::new(ReadyWaker(ready_list.clone(), client)).into();
        mailbox.register_waker(&waker);
        Self { mailbox, waker, credits: HashMap::default(), sent: 0, collected: 0 }
    }

    fn credit(&mut self, credit: Credit) -> SharedCredit {
        let shared = self.credits.entry(credit.id).or_default();
        shared.set_limit(credit.limit);
        shared.clone()
    }
}

impl PeerSession {
    pub(super) async fn open(
        shared: Arc<BrokerState>,
        engine: Arc<Engine>,
        peer: NodeId,
        hello: Hello,
    ) -> io::Result<Self> {
        let reader = engine.clone();
        let row = tokio::task::spawn_blocking(move || reader.rows(PEERS)).await??.remove(&[peer][..]);
        let progress = row.map(|row| codec::decode::<PeerProgress>(&row)).transpose()?;
        let fresh = PeerProgress { incarnation: hello.incarnation, ..PeerProgress::default() };
        let ready_list = Arc::default();
        Ok(Self {
            shared,
            engine,
            peer,
            epoch: hello.epoch,
            progress: progress.filter(|known| known.incarnation == hello.incarnation).unwrap_or(fresh),
            clients: HashMap::default(),
            id_by_alias: HashMap::default(),
            alias_by_id: HashMap::default(),
            ending: Vec::new(),
            throttle_waiter: ClientState::new(&ready_list, FORWARDER),
            ready_list,
            is_congested: false,
            replies: Vec::new(),
            needs_commit: false,
            calls: JoinSet::new(),
            abortable: HashMap::default(),
        })
    }

    /// Whether to stop reading requests. If so, [`Self::ready`] returns when that may have changed.
    pub(super) fn is_congested(&mut self) -> bool {
        if self.is_congested {
            self.throttle_waiter.mailbox.register_waker(&self.throttle_waiter.waker);
            self.is_congested = self.engine.with(|shard| shard.log().throttle(&self.throttle_waiter.mailbox));
        }
        self.is_congested
    }

    /// Waits until a client has events, or an RPC has finished.
    pub(super) async fn ready(&mut self) {
        tokio::select! {
            () = self.ready_list.signal.notified() => {}
            Some(ended) = self.calls.join_next() => {
                let Ok((number, answer, fetcher)) = ended else { return };
                self.abortable.remove(&number);
                self.ending.extend(fetcher);
                self.replies.push(RelayReply::done(number, answer));
            }
        }
    }

    pub(super) fn handle(&mut self, number: u64, request: RelayRequest) {
        let response = match request {
            RelayRequest::Batch { batch, statuses, is_atomic } => {
                Ok(Payload::new(self.apply_batch(number, batch, statuses, is_atomic)))
            }
            RelayRequest::Subscribe(id, subscription) => self.subscribe(number, id, subscription),
            RelayRequest::Fetch(id, subscription) => return self.fetch(number, id, subscription),
            RelayRequest::Call(queue, call) => {
                let context = RpcContext { shared: self.shared.clone(), engine: self.engine.clone(), queue };
                let mut running = call.run(context);
                // Poll once here, so that whatever the RPC does without waiting happens in request order.
                let Poll::Ready(response) = running.as_mut().poll(&mut Context::from_waker(Waker::noop())) else {
                    self.abortable.insert(number, self.calls.spawn(async move { (number, running.await, None) }));
                    return;
                };
                response
            }
            other => {
                self.handle_control(other);
                Ok(Payload::new(()))
            }
        };
        if number != UNNUMBERED {
            self.replies.push(RelayReply::done(number, response));
        }
    }

    /// Handles the requests whose reply carries no data.
    fn handle_control(&mut self, request: RelayRequest) {
        match request {
            RelayRequest::SetPrefetch { consumers, prefetch } => {
                let ids = consumers.iter().filter_map(|id| self.id_by_alias.get(id));
                self.engine.with(|shard| {
                    for &id in ids {
                        shard.consumers().set_prefetch(id, prefetch);
                    }
                });
            }
            RelayRequest::Cancel { consumers, how } => {
                let ids: Vec<_> = consumers.iter().filter_map(|id| self.id_by_alias.get(id).copied()).collect();
                self.engine.with(|shard| {
                    for &id in &ids {
                        shard.consumers().cancel(id, how);
                    }
                });
                // Deliveries to the cancelled consumers must precede the reply.
                self.collect();
                self.ending.extend(ids);
                for client_state in self.clients.values() {
                    resume_waiting_for_credit(&self.engine, client_state);
                }
            }
            RelayRequest::ShareCredit { client, credit, joining } => {
                let Some(client_state) = self.clients.get_mut(&client) else { return };
                let credit = client_state.credit(credit);
                let ids = joining.iter().filter_map(|id| self.id_by_alias.get(id));
                self.engine.with(|shard| {
                    for &id in ids {
                        shard.consumers().share_credit(id, &credit);
                    }
                });
                resume_waiting_for_credit(&self.engine, client_state);
            }
            RelayRequest::Collected { client, epoch, bytes } if epoch == self.epoch => {
                if let Some(client_state) = self.clients.get_mut(&client) {
                    client_state.collected = bytes;
                    client_state.waker.wake_by_ref();
                }
            }
            RelayRequest::Abort(number) => {
                if let Some(call) = self.abortable.remove(&number) {
                    call.abort();
                }
                self.replies.push(RelayReply::done(number, Ok(Payload::new(()))));
            }
            RelayRequest::Leave(client, how) if self.clients.remove(&client).is_some() => {
                for id in self.engine.with(|shard| shard.consumers().cancel_all_of(client, how)) {
                    self.remove_alias(id);
                }
            }
            _ => {}
        }
    }

    fn apply_batch(&mut self, number: u64, mut batch: ShardBatch, statuses: u32, is_atomic: bool) -> BatchOutcome {
        let progress = &mut self.progress;
        if number <= progress.last {
            return if number <= progress.last_refused { BatchOutcome::Unknown } else { BatchOutcome::AppliedBefore };
        }
        let settles = batch.settles.len();
        batch.settles.retain_mut(|(lease, _)| {
            let is_current = lease.number >> EPOCH_SHIFT == u64::from(self.epoch);
            lease.number &= (1 << EPOCH_SHIFT) - 1;
            is_current && self.id_by_alias.get(&lease.consumer).map(|&id| lease.consumer = id).is_some()
        });
        let is_rejected = is_atomic && batch.settles.len() < settles;
        self.ending.extend(batch.settles.chunk_by(|a, b| a.0.consumer == b.0.consumer).map(|run| run[0].0.consumer));
        let adds_data = batch.adds_data();
        let is_topic_send = batch.publishes.is_topic_send;
        let client = batch.client;
        let mut statuses = vec![PublishStatus::Accepted; (statuses as usize).min(1 << 24)];
        let outcome = self.engine.with(|shard| {
            let admitted = if is_rejected { Admitted::default() } else { batch.apply(shard, &mut statuses) };
            self.needs_commit |= is_topic_send && admitted.needs_fsync;
            let refused = (0..).zip(&statuses).filter(|(_, status)| **status == PublishStatus::Refused);
            let refused: Vec<u32> = refused.map(|(index, _)| index).collect();
            if adds_data || is_atomic {
                progress.last = number;
                if is_rejected || !refused.is_empty() {
                    progress.last_refused = number;
                }
                shard.log_and_apply(PEERS, Command::Row { key: vec![self.peer], value: Some(codec::encode(progress)) });
                self.is_congested = shard.log().throttle(&self.throttle_waiter.mailbox);
            }
            if is_rejected { BatchOutcome::Unknown } else { BatchOutcome::Applied { refused, placed: admitted.placed } }
        });
        if let Some(client_state) = self.clients.get(&client) {
            resume_waiting_for_credit(&self.engine, client_state);
        }
        outcome
    }

    fn consumer_config(&mut self, id: ConsumerId, subscription: &Subscription) -> ConsumerConfig {
        let client = subscription.config.client;
        let client_state = self.clients.entry(client).or_insert_with(|| ClientState::new(&self.ready_list, client));
        let shared_credit = subscription.credit.map(|credit| client_state.credit(credit));
        ConsumerConfig {
            mailbox: client_state.mailbox.clone(),
            shared_credit,
            alias: Some(id),
            ..subscription.config.clone()
        }
    }

    fn add_alias(&mut self, alias: ConsumerId, id: ConsumerId) {
        self.id_by_alias.insert(alias, id);
        self.alias_by_id.insert(id, alias);
    }

    fn remove_alias(&mut self, id: ConsumerId) {
        if let Some(alias) = self.alias_by_id.remove(&id) {
            self.id_by_alias.remove(&alias);
        }
    }

    fn subscribe(&mut self, number: u64, alias: ConsumerId, subscription: Subscription) -> Result<Payload> {
        let config = self.consumer_config(alias, &subscription);
        let client = config.client;
        let subscribed = self.engine.with(|shard| {
            let id = shard.consumers().subscribe(subscription.queue, config, subscription.stream).transpose()?;
            Ok(id.map(|id| (id, shard.consumers().next_offset(id))))
        });
        match subscribed {
            Ok(Some((id, _))) => self.add_alias(alias, id),
            _ if number == UNNUMBERED => self.replies.push(RelayReply::Events(client, vec![Event::Cancelled(alias)])),
            _ => {}
        }
        subscribed.map(|subscribed| Payload::new(subscribed.map(|(_, start)| start)))
    }

    fn fetch(&mut self, number: u64, alias: ConsumerId, subscription: Subscription) {
        let config = self.consumer_config(alias, &subscription);
        let (reply, answer) = oneshot::channel();
        let id = match self.engine.with(|shard| shard.consumers().fetch(subscription.queue, config, reply)) {
            Ok(id) => id,
            Err(error) => return self.replies.push(RelayReply::done(number, Err(error))),
        };
        if let Some(id) = id {
            self.add_alias(alias, id);
        }
        let epoch = u64::from(self.epoch) << EPOCH_SHIFT;
        self.calls.spawn(async move {
            let mut fetched = answer.await.ok().transpose();
            if let Ok(Some(Some(Fetched { delivery, .. }))) = &mut fetched {
                delivery.lease.consumer = alias;
                delivery.lease.number |= epoch;
            }
            (number, fetched.map(Payload::new), id)
        });
    }

    /// Turns the ready clients' events into replies, with the peer's consumer ids.
    fn collect(&mut self) {
        let ready = mem::take(&mut *self.ready_list.ready.lock());
        for client in ready {
            let Some(client_state) = self.clients.get_mut(&client) else { continue };
            let mut events = Vec::new();
            let has_room = client_state.sent.saturating_sub(client_state.collected) < WINDOW;
            let (_, waiting) = client_state.mailbox.collect(&client_state.waker, has_room, &mut events);
            if !waiting.is_empty() {
                self.engine.with(|shard| {
                    for id in waiting {
                        shard.consumers().resume(id);
                    }
                });
            }
            resume_waiting_for_credit(&self.engine, client_state);
            events.retain_mut(|event| {
                let id = match event {
                    Event::Delivery(delivery) => {
                        delivery.lease.number |= u64::from(self.epoch) << EPOCH_SHIFT;
                        &mut delivery.lease.consumer
                    }
                    Event::Cancelled(id) | Event::TimedOut(id, _) => {
                        self.ending.push(*id);
                        id
                    }
                    _ => return true,
                };
                self.alias_by_id.get(id).map(|&alias| *id = alias).is_some()
            });
            if !events.is_empty() {
                client_state.sent += protocol::window_bytes(&events);
                self.replies.push(RelayReply::Events(client, events));
            }
        }
    }

    pub(super) fn take_replies(&mut self) -> Option<Replies> {
        let mut ended = mem::take(&mut self.ending);
        if !ended.is_empty() {
            self.engine.with(|shard| ended.retain(|&id| !shard.consumers().has_consumer(id)));
        }
        // Collect before removing the aliases of ended consumers, because their last events still need them.
        self.collect();
        for id in ended {
            self.remove_alias(id);
        }
        let list = Some(mem::take(&mut self.replies)).filter(|replies| !replies.is_empty())?;
        let end_of_log = self.engine.with(|shard| shard.log().dispatch_and_close_frame());
        Some(Replies { list, end_of_log, needs_commit: mem::take(&mut self.needs_commit) })
    }
}

fn resume_waiting_for_credit(engine: &Engine, client_state: &ClientState) {
    let waiting: Vec<_> = client_state.credits.values().flat_map(SharedCredit::take_waiting).collect();
    if !waiting.is_empty() {
        engine.with(|shard| {
            for id in waiting {
                shard.consumers().resume(id);
            }
        });
    }
}

impl Drop for PeerSession {
    fn drop(&mut self) {
        let pending_deletes = self.engine.with(|shard| {
            for &client in self.clients.keys() {
                shard.consumers().cancel_all_of(client, Cancel::Release);
            }
            shard.take_pending_deletes()
        });
        if !pending_deletes.is_empty() {
            let shared = self.shared.clone();
            let engine = self.engine.clone();
            tokio::spawn(async move {
                tokio::time::sleep(RESUBSCRIBE_TIMEOUT).await;
                shared.delete_unused_queues(&engine, pending_deletes);
            });
        }
    }
}
