//! A peer node's consumers in the shard, for as long as one stream lasts.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Wake, Waker};

use futures_channel::oneshot;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::LeaderHandle;
use super::absence::PER_LOCK;
use super::attendance::{Attended, AttendedQueues};
use crate::broker::cluster::relay::protocol::{
    self, KnownConsumer, RelayReply, SharedLimit, Subscribed, Subscription, WINDOW,
};
use crate::shard::{Attendance, BatchOutcome, Cancel, ConsumerConfig, Returning, Sequence, Shard};
use crate::types::credit::{Credit, SharedCredit};
use crate::types::delivery::{Event, Fetched, Lease, Outcome};
use crate::types::error::Result;
use crate::types::hash::HashMap;
use crate::types::ids::{ClientId, ConsumerId, FORWARDER, QueueId};
use crate::types::mailbox::Mailbox;
use crate::types::message::Amendment;
use crate::types::planted::Planted;

pub(super) struct PeerConsumers {
    leader: Arc<LeaderHandle>,
    session: u64,
    clients: BTreeMap<ClientId, ClientState>,
    /// Maps the peer's id for a consumer, its alias, to the shard's id for it.
    id_by_alias: HashMap<ConsumerId, ConsumerId>,
    /// The other way, with the queue that the consumer counts as attending.
    alias_by_id: HashMap<ConsumerId, (ConsumerId, Option<QueueId>)>,
    /// The shard's ids of consumers that may have ended.
    pub ending: Vec<ConsumerId>,
    attended: Attended,
    ready_list: Arc<ReadyList>,
}

struct ClientState {
    mailbox: Arc<Mailbox>,
    waker: Waker,
    credits: BTreeMap<usize, SharedCredit>,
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
        Self { mailbox, waker, credits: BTreeMap::new(), sent: 0, collected: 0 }
    }

    fn credit(&mut self, credit: SharedLimit) -> SharedCredit {
        let shared = self.credits.entry(credit.id).or_default();
        shared.set_limit(credit.limit);
        shared.clone()
    }

    fn waiting_for_credit(&self) -> impl Iterator<Item = ConsumerId> {
        self.credits.values().flat_map(SharedCredit::take_waiting)
    }
}

impl Subscription {
    /// A lone reader of a stream takes nothing from other consumers, so no leader need wait for it.
    fn shares_its_messages(&self) -> bool {
        self.stream.as_ref().is_none_or(|stream| stream.group.is_some())
    }
}

impl PeerConsumers {
    pub(super) fn new(leader: Arc<LeaderHandle>, session: u64) -> Self {
        Self {
            leader,
            session,
            clients: BTreeMap::new(),
            id_by_alias: HashMap::default(),
            alias_by_id: HashMap::default(),
            ending: Vec::new(),
            attended: Attended::new(session, AttendedQueues::new()),
            ready_list: Arc::default(),
        }
    }

    /// Takes over the consumers of the session's last stream, with this leader or another. Returns the first replies.
    pub(super) fn restore(&mut self, known: Vec<KnownConsumer>, applied_through: u64) -> Vec<RelayReply> {
        let (leader, session) = (self.leader.clone(), self.session);
        let absence = leader.absences.take(session);
        let (queues, clients) = absence.map(|absence| (absence.queues, absence.clients)).unwrap_or_default();
        // The queues stay stopped while the old consumers are exchanged for the new, so nobody else gets their messages.
        leader.each_queue(&queues, |shard, queue| shard.consumers().await_session(queue, session, queues[&queue]));
        for chunk in clients.as_deref().unwrap_or_default().chunks(PER_LOCK) {
            leader.engine.with(|shard| chunk.iter().for_each(|&client| shard.consumers().withdraw_all_of(client)));
        }
        self.attended = Attended::new(session, queues.clone());
        let (mut lost, mut replies) = (Vec::new(), Vec::new());
        let is_open = |by: Option<u64>| by.is_none_or(|number| number > applied_through);
        let mut known = known.into_iter().filter(|consumer| is_open(consumer.ended_by)).peekable();
        while known.peek().is_some() {
            leader.engine.with(|shard| {
                for KnownConsumer { alias, subscription, is_draining, last_number, held, .. } in
                    known.by_ref().take(PER_LOCK)
                {
                    let held =
                        held.into_iter().filter(|held| is_open(held.settled_by) && !Planted::ForgottenHoldings.is_on());
                    let returning = Returning {
                        config: self.consumer_config(shard, alias, &subscription),
                        stream: subscription.stream.clone(),
                        is_draining,
                        last_number,
                        holdings: held.map(|held| (held.number, held.holding, held.held_for)).collect(),
                        is_known: clients.is_some(),
                    };
                    match shard.consumers().restore(subscription.queue, returning) {
                        Some((id, numbers)) => {
                            lost.extend(numbers.into_iter().map(|number| Lease { consumer: alias, number }));
                            self.add(shard, (alias, id), &subscription, !is_draining);
                            self.ending.extend(is_draining.then_some(id));
                        }
                        None if is_draining => {}
                        None => replies.push(RelayReply::Events(
                            subscription.config.client,
                            vec![Event::Cancelled(alias)],
                            Vec::new(),
                        )),
                    }
                }
            });
        }
        leader.each_queue(&queues, |shard, queue| shard.consumers().stop_awaiting(queue, session, true));
        replies.insert(0, RelayReply::Welcome { applied_through, lost });
        replies
    }

    /// Returns when a client has events, or [`Self::waker`] was woken.
    pub(super) async fn ready(&self) {
        self.ready_list.signal.notified().await;
    }

    pub(super) fn waker(&self) -> Waker {
        Arc::new(ReadyWaker(self.ready_list.clone(), FORWARDER)).into()
    }

    fn consumer_config(&mut self, shard: &mut Shard, alias: ConsumerId, subscription: &Subscription) -> ConsumerConfig {
        let client = subscription.config.client;
        let client_state = self.clients.entry(client).or_insert_with(|| ClientState::new(&self.ready_list, client));
        ConsumerConfig {
            mailbox: client_state.mailbox.clone(),
            shared_credit: subscription.credit.map(|credit| client_state.credit(credit)),
            alias: Some(alias),
            settles_on_arrival: shard.journal().durable && subscription.shares_its_messages(),
            counts_attempts: subscription.config.counts_attempts && !subscription.config.auto_ack,
            ..subscription.config.clone()
        }
    }

    fn add(
        &mut self,
        shard: &mut Shard,
        (alias, id): (ConsumerId, ConsumerId),
        subscription: &Subscription,
        is_subscribed: bool,
    ) {
        let queue = subscription.shares_its_messages().then_some(subscription.queue.id);
        if let Some(queue) = queue {
            let is_exclusive = is_subscribed && shard.consumers().is_exclusive(id);
            self.attended.add_consumer(shard, queue, Attendance { is_subscribed, is_exclusive });
        }
        self.id_by_alias.insert(alias, id);
        self.alias_by_id.insert(id, (alias, queue));
    }

    fn forget(&mut self, id: ConsumerId) {
        if let Some((alias, queue)) = self.alias_by_id.remove(&id) {
            self.id_by_alias.remove(&alias);
            queue.inspect(|&queue| self.attended.remove_consumer(queue));
        }
    }

    fn ids_of(&self, aliases: &[ConsumerId]) -> Vec<ConsumerId> {
        aliases.iter().filter_map(|alias| self.id_by_alias.get(alias).copied()).collect()
    }

    /// Replaces the aliases in leases, and drops the leases of consumers that have ended.
    pub(super) fn translate(&mut self, settles: &mut Vec<(Lease, Outcome)>) {
        settles.retain_mut(|(lease, _)| self.id_by_alias.get(&lease.consumer).map(|&id| lease.consumer = id).is_some());
        self.ending.extend(settles.chunk_by(|a, b| a.0.consumer == b.0.consumer).map(|run| run[0].0.consumer));
    }

    pub(super) fn subscribe(
        &mut self,
        alias: ConsumerId,
        mut subscription: Subscription,
    ) -> Result<Option<Subscribed>> {
        let seniority = self.leader.next_seniority.fetch_add(1, Relaxed);
        subscription.config.seniority = seniority;
        self.leader.engine.clone().with(|shard| {
            let config = self.consumer_config(shard, alias, &subscription);
            let id =
                shard.consumers().subscribe(subscription.queue, config, subscription.stream.clone()).transpose()?;
            Ok(id.map(|id| {
                self.add(shard, (alias, id), &subscription, true);
                Subscribed { start: shard.consumers().next_offset(id), seniority }
            }))
        })
    }

    pub(super) fn fetch(
        &mut self,
        alias: ConsumerId,
        subscription: Subscription,
        reply: oneshot::Sender<Result<Option<Fetched>>>,
    ) -> Result<Option<ConsumerId>> {
        self.leader.engine.clone().with(|shard| {
            let config = self.consumer_config(shard, alias, &subscription);
            let id = shard.consumers().fetch(subscription.queue, config, reply)?;
            Ok(id.inspect(|&id| self.add(shard, (alias, id), &subscription, false)))
        })
    }

    pub(super) fn set_prefetch(&self, aliases: &[ConsumerId], prefetch: u32) {
        let ids = self.ids_of(aliases);
        self.leader.engine.with(|shard| ids.into_iter().for_each(|id| shard.consumers().set_prefetch(id, prefetch)));
    }

    pub(super) fn set_credit(&self, alias: ConsumerId, credit: Credit) {
        if let Some(&id) = self.id_by_alias.get(&alias) {
            self.leader.engine.with(|shard| shard.consumers().set_credit(id, credit));
        }
    }

    pub(super) fn amend(&self, lease: Lease, amendments: Vec<Amendment>) {
        if let Some(&consumer) = self.id_by_alias.get(&lease.consumer) {
            self.leader.engine.with(|shard| shard.amend(Lease { consumer, ..lease }, amendments));
        }
    }

    /// The request's number is logged, so that a later leader knows that these messages have been given back.
    pub(super) fn cancel(
        &mut self,
        aliases: &[ConsumerId],
        how: Cancel,
        sequence: &Sequence,
        replies: &mut Vec<RelayReply>,
    ) {
        let ids = self.ids_of(aliases);
        self.leader.engine.with(|shard| {
            ids.iter().for_each(|&id| shard.consumers().cancel(id, how));
            shard.record_outcome(Some(sequence), BatchOutcome::ACCEPTED);
        });
        // Deliveries to the cancelled consumers must precede the reply.
        self.collect(replies);
        if how == Cancel::Drain {
            self.ending.extend(ids);
        } else {
            ids.into_iter().for_each(|id| self.forget(id));
        }
        self.resume(self.clients.values().flat_map(ClientState::waiting_for_credit).collect());
    }

    pub(super) fn leave(&mut self, client: ClientId, how: Cancel, sequence: &Sequence) {
        if self.clients.remove(&client).is_some() {
            let ids = self.leader.engine.with(|shard| {
                shard.record_outcome(Some(sequence), BatchOutcome::ACCEPTED);
                shard.consumers().cancel_all_of(client, how)
            });
            ids.into_iter().for_each(|id| self.forget(id));
        }
    }

    pub(super) fn share_credit(&mut self, client: ClientId, credit: SharedLimit, joining: &[ConsumerId]) {
        let Some(credit) = self.clients.get_mut(&client).map(|client_state| client_state.credit(credit)) else {
            return;
        };
        let ids = self.ids_of(joining);
        self.leader.engine.with(|shard| ids.into_iter().for_each(|id| shard.consumers().share_credit(id, &credit)));
        self.resume_waiting_for_credit(client);
    }

    pub(super) fn note_collected(&mut self, client: ClientId, bytes: u64) {
        if let Some(client_state) = self.clients.get_mut(&client) {
            client_state.collected = bytes;
            client_state.waker.wake_by_ref();
        }
    }

    pub(super) fn resume_waiting_for_credit(&self, client: ClientId) {
        self.resume(self.clients.get(&client).into_iter().flat_map(ClientState::waiting_for_credit).collect());
    }

    fn resume(&self, ids: Vec<ConsumerId>) {
        if !ids.is_empty() {
            self.leader.engine.with(|shard| ids.into_iter().for_each(|id| shard.consumers().resume(id)));
        }
    }

    /// Turns the ready clients' events into replies, with the peer's consumer ids.
    fn collect(&mut self, replies: &mut Vec<RelayReply>) {
        let ready = mem::take(&mut *self.ready_list.ready.lock());
        for client in ready {
            let Some(client_state) = self.clients.get_mut(&client) else { continue };
            let (mut events, mut holdings) = (Vec::new(), Vec::new());
            let has_room = client_state.sent.saturating_sub(client_state.collected) < WINDOW;
            let (_, mut waiting) = client_state.mailbox.collect(&client_state.waker, has_room, &mut events);
            waiting.extend(client_state.waiting_for_credit());
            if events.is_empty() && waiting.is_empty() {
                continue;
            }
            self.leader.engine.with(|shard| {
                events.retain_mut(|event| match event {
                    Event::Delivery(delivery) => {
                        self.alias_by_id.get(&delivery.lease.consumer).is_some_and(|&(alias, _)| {
                            holdings.push(shard.consumers().holding(delivery.lease).map(|(_, holding)| holding));
                            delivery.lease.consumer = alias;
                            true
                        })
                    }
                    Event::Drained(id, _) => self.alias_by_id.get(id).map(|&(alias, _)| *id = alias).is_some(),
                    Event::Cancelled(id) | Event::TimedOut(id, _) => {
                        self.ending.push(*id);
                        self.alias_by_id.get(id).map(|&(alias, _)| *id = alias).is_some()
                    }
                    _ => true,
                });
                waiting.into_iter().for_each(|id| shard.consumers().resume(id));
            });
            if !events.is_empty() {
                client_state.sent += protocol::window_bytes(&events);
                replies.push(RelayReply::Events(client, events, holdings));
            }
        }
    }

    pub(super) fn collect_and_forget_ended(&mut self, replies: &mut Vec<RelayReply>) {
        let mut ended = mem::take(&mut self.ending);
        if !ended.is_empty() {
            self.leader.engine.with(|shard| ended.retain(|&id| !shard.consumers().has_consumer(id)));
        }
        // Collect first, because the last events of ended consumers still need their aliases.
        self.collect(replies);
        ended.into_iter().for_each(|id| self.forget(id));
        self.attended.sweep(&self.leader.engine);
    }
}

/// The consumers stay in the shard with what they hold, and get no more.
impl Drop for PeerConsumers {
    fn drop(&mut self) {
        if self.clients.is_empty() && self.attended.queues.is_empty() {
            return;
        }
        for client_state in self.clients.values() {
            client_state.mailbox.close_window();
        }
        let clients = self.clients.keys().copied().collect();
        self.leader.absences.begin(self.session, mem::take(&mut self.attended.queues), clients);
    }
}
