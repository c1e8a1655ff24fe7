//! What a host does for one guest's clients, while one stream lasts.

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

/// Owns a [`Progress`] for each node.
const PEERS: QueueId = RESERVED + 15;

/// How long the consumers of a broken stream have to come back before their auto-delete queues go.
const RETURN_WITHIN: std::time::Duration = std::time::Duration::from_secs(5);

const EPOCH_SHIFT: u32 = 48;

/// How far a guest's writes have been taken.
#[derive(Default, Serialize, Deserialize)]
struct PeerProgress {
    incarnation: u64,
    last: u64,
    /// The verdicts on a repeated write are not known any more, unless it came after this one.
    last_refused: u64,
}

pub(super) struct PeerSession {
    shared: Arc<BrokerState>,
    engine: Arc<Engine>,
    peer: NodeId,
    epoch: u16,
    progress: PeerProgress,
    accounts: HashMap<ClientId, ClientState>,
    /// The shard's id for each of the guest's, and the reverse.
    inward: HashMap<ConsumerId, ConsumerId>,
    outward: HashMap<ConsumerId, ConsumerId>,
    /// The shard's ids of consumers that may have ended.
    ending: Vec<ConsumerId>,
    ready_list: Arc<ReadyList>,
    /// Nudged when the shard has room again.
    room: ClientState,
    is_congested: bool,
    replies: Vec<RelayReply>,
    /// Whether the replies must wait for their commit even with background replication.
    needs_commit: bool,
    calls: JoinSet<(u64, Result<Payload>, Option<ConsumerId>)>,
    abortable: HashMap<u64, AbortHandle>,
}

pub(super) struct Replies {
    pub list: Vec<RelayReply>,
    /// What the replies rest on ends here.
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

/// The clients for whom there is news.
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
        let (mailbox, waker) = (Arc::<Mailbox>::default(), Arc::new(ReadyWaker(ready_list.clone(), client)).into());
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
            accounts: HashMap::default(),
            inward: HashMap::default(),
            outward: HashMap::default(),
            ending: Vec::new(),
            room: ClientState::new(&ready_list, FORWARDER),
            ready_list,
            is_congested: false,
            replies: Vec::new(),
            needs_commit: false,
            calls: JoinSet::new(),
            abortable: HashMap::default(),
        })
    }

    /// If so, there is news when that changes.
    pub(super) fn is_congested(&mut self) -> bool {
        if self.is_congested {
            self.room.mailbox.register_waker(&self.room.waker);
            self.is_congested = self.engine.with(|shard| shard.throttle(&self.room.mailbox));
        }
        self.is_congested
    }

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
                // What an RPC does at once, it does in the order of the requests.
                let Poll::Ready(response) = running.as_mut().poll(&mut Context::from_waker(Waker::noop())) else {
                    self.abortable.insert(number, self.calls.spawn(async move { (number, running.await, None) }));
                    return;
                };
                response
            }
            other => {
                self.handle_notice(other);
                Ok(Payload::new(()))
            }
        };
        if number != UNNUMBERED {
            self.replies.push(RelayReply::done(number, response));
        }
    }

    fn handle_notice(&mut self, request: RelayRequest) {
        match request {
            RelayRequest::SetPrefetch { consumers, prefetch } => {
                let ids = consumers.iter().filter_map(|id| self.inward.get(id));
                self.engine.with(|shard| ids.for_each(|&id| shard.set_prefetch(id, prefetch)));
            }
            RelayRequest::Cancel { consumers, how } => {
                let ids: Vec<_> = consumers.iter().filter_map(|id| self.inward.get(id).copied()).collect();
                self.engine.with(|shard| ids.iter().for_each(|&id| shard.cancel(id, how)));
                // What they were given comes before the answer.
                self.collect();
                self.ending.extend(ids);
                self.accounts.values().for_each(|account| resume_credited(&self.engine, account));
            }
            RelayRequest::ShareCredit { client, credit, joining } => {
                let Some(account) = self.accounts.get_mut(&client) else { return };
                let (credit, ids) = (account.credit(credit), joining.iter().filter_map(|id| self.inward.get(id)));
                self.engine.with(|shard| ids.for_each(|&id| shard.share_credit(id, &credit)));
                resume_credited(&self.engine, account);
            }
            RelayRequest::Collected { client, epoch, bytes } if epoch == self.epoch => {
                if let Some(account) = self.accounts.get_mut(&client) {
                    account.collected = bytes;
                    account.waker.wake_by_ref();
                }
            }
            RelayRequest::Abort(number) => {
                self.abortable.remove(&number).inspect(AbortHandle::abort);
                self.replies.push(RelayReply::done(number, Ok(Payload::new(()))));
            }
            RelayRequest::Leave(client, how) if self.accounts.remove(&client).is_some() => {
                for id in self.engine.with(|shard| shard.cancel_all_of(client, how)) {
                    self.outward.remove(&id).and_then(|alias| self.inward.remove(&alias));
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
            is_current && self.inward.get(&lease.consumer).map(|&id| lease.consumer = id).is_some()
        });
        let is_void = is_atomic && batch.settles.len() < settles;
        self.ending.extend(batch.settles.chunk_by(|a, b| a.0.consumer == b.0.consumer).map(|run| run[0].0.consumer));
        let (adds_data, is_topic_send, client) = (batch.adds_data(), batch.publishes.is_topic_send, batch.client);
        let mut statuses = vec![PublishStatus::Accepted; (statuses as usize).min(1 << 24)];
        let outcome = self.engine.with(|shard| {
            let admitted = if is_void { Admitted::default() } else { batch.apply(shard, &mut statuses) };
            self.needs_commit |= is_topic_send && admitted.needs_fsync;
            let refused = (0..).zip(&statuses).filter(|(_, status)| **status == PublishStatus::Refused);
            let refused: Vec<u32> = refused.map(|(index, _)| index).collect();
            if adds_data || is_atomic {
                progress.last = number;
                if is_void || !refused.is_empty() {
                    progress.last_refused = number;
                }
                shard.log_and_apply(PEERS, Command::Row { key: vec![self.peer], value: Some(codec::encode(progress)) });
                self.is_congested = shard.throttle(&self.room.mailbox);
            }
            if is_void { BatchOutcome::Unknown } else { BatchOutcome::Applied { refused, placed: admitted.placed } }
        });
        if let Some(account) = self.accounts.get(&client) {
            resume_credited(&self.engine, account);
        }
        outcome
    }

    fn consumer_config(&mut self, id: ConsumerId, subscription: &Subscription) -> ConsumerConfig {
        let client = subscription.config.client;
        let account = self.accounts.entry(client).or_insert_with(|| ClientState::new(&self.ready_list, client));
        let shared_credit = subscription.credit.map(|credit| account.credit(credit));
        ConsumerConfig {
            mailbox: account.mailbox.clone(),
            shared_credit,
            alias: Some(id),
            ..subscription.config.clone()
        }
    }

    fn pair(&mut self, alias: ConsumerId, id: ConsumerId) {
        self.inward.insert(alias, id);
        self.outward.insert(id, alias);
    }

    fn subscribe(&mut self, number: u64, alias: ConsumerId, subscription: Subscription) -> Result<Payload> {
        let config = self.consumer_config(alias, &subscription);
        let client = config.client;
        let subscribed = self.engine.with(|shard| {
            let id = shard.subscribe(subscription.queue, config, subscription.stream).transpose()?;
            Ok(id.map(|id| (id, shard.next_offset(id))))
        });
        match subscribed {
            Ok(Some((id, _))) => self.pair(alias, id),
            _ if number == UNNUMBERED => self.replies.push(RelayReply::Events(client, vec![Event::Cancelled(alias)])),
            _ => {}
        }
        subscribed.map(|subscribed| Payload::new(subscribed.map(|(_, start)| start)))
    }

    fn fetch(&mut self, number: u64, alias: ConsumerId, subscription: Subscription) {
        let (config, (reply, answer)) = (self.consumer_config(alias, &subscription), oneshot::channel());
        let id = match self.engine.with(|shard| shard.fetch(subscription.queue, config, reply)) {
            Ok(id) => id,
            Err(error) => return self.replies.push(RelayReply::done(number, Err(error))),
        };
        id.into_iter().for_each(|id| self.pair(alias, id));
        let epoch = u64::from(self.epoch) << EPOCH_SHIFT;
        self.calls.spawn(async move {
            let mut fetched = answer.await.ok().transpose();
            if let Ok(Some(Some(Fetched { delivery, .. }))) = &mut fetched {
                (delivery.lease.consumer, delivery.lease.number) = (alias, delivery.lease.number | epoch);
            }
            (number, fetched.map(Payload::new), id)
        });
    }

    fn collect(&mut self) {
        let ready = mem::take(&mut *self.ready_list.ready.lock());
        for client in ready {
            let Some(account) = self.accounts.get_mut(&client) else { continue };
            let mut events = Vec::new();
            let has_room = account.sent.saturating_sub(account.collected) < WINDOW;
            let (_, waiting) = account.mailbox.collect(&account.waker, has_room, &mut events);
            if !waiting.is_empty() {
                self.engine.with(|shard| waiting.into_iter().for_each(|id| shard.resume(id)));
            }
            resume_credited(&self.engine, account);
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
                self.outward.get(id).map(|&alias| *id = alias).is_some()
            });
            if !events.is_empty() {
                account.sent += protocol::window_bytes(&events);
                self.replies.push(RelayReply::Events(client, events));
            }
        }
    }

    pub(super) fn take_replies(&mut self) -> Option<Replies> {
        let mut ended = mem::take(&mut self.ending);
        if !ended.is_empty() {
            self.engine.with(|shard| ended.retain(|&id| !shard.has_consumer(id)));
        }
        // Nothing more comes for those that have ended, so this is the last use of their names.
        self.collect();
        for id in ended {
            self.outward.remove(&id).and_then(|alias| self.inward.remove(&alias));
        }
        let list = Some(mem::take(&mut self.replies)).filter(|replies| !replies.is_empty())?;
        let end_of_log = self.engine.with(|shard| shard.dispatch_and_close_frame());
        Some(Replies { list, end_of_log, needs_commit: mem::take(&mut self.needs_commit) })
    }
}

fn resume_credited(engine: &Engine, account: &ClientState) {
    let waiting: Vec<_> = account.credits.values().flat_map(SharedCredit::take_waiting).collect();
    if !waiting.is_empty() {
        engine.with(|shard| waiting.into_iter().for_each(|id| shard.resume(id)));
    }
}

impl Drop for PeerSession {
    fn drop(&mut self) {
        let pending_deletes = self.engine.with(|shard| {
            self.accounts.keys().for_each(|&client| drop(shard.cancel_all_of(client, Cancel::Release)));
            shard.take_pending_deletes()
        });
        if !pending_deletes.is_empty() {
            let (shared, engine) = (self.shared.clone(), self.engine.clone());
            tokio::spawn(async move {
                tokio::time::sleep(RETURN_WITHIN).await;
                shared.delete_unused_queues(&engine, pending_deletes);
            });
        }
    }
}
