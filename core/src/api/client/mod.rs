//! The handle through which an adapter acts for one connection.

mod alarms;
pub(crate) mod append;
mod audit;
pub(crate) mod authorize;
pub(crate) mod channel;
pub(crate) mod consume;
pub(crate) mod consume_options;
mod consumers;
mod counters;
mod declare;
mod detach;
mod exclusive;
mod firehose;
mod flow;
pub(crate) mod import;
pub(crate) mod inspect;
mod link_state;
mod outside;
pub(crate) mod publish;
pub(crate) mod receipt;
pub(crate) mod retain;
pub(crate) mod rows;
mod super_stream;
mod takeover;
pub(crate) mod transaction;
pub(crate) mod will;

use std::sync::Arc;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};

pub(crate) use self::consume_options::ConsumeOptions;
use tokio::sync::Semaphore;

use self::consumers::ClientConsumers;
use self::counters::LocalCounters;
use self::exclusive::ExclusiveQueues;
use self::outside::OutsideTasks;
use self::publish::Publisher;
pub(crate) use self::publish::readdress;
#[cfg(test)]
pub(crate) use self::transaction::Transaction;
use crate::broker::Broker;
use crate::broker::auth::{Grant, Identity, Quota};
use crate::broker::events::Actor;
use crate::broker::events::clients::ClientEvents;
use crate::broker::meters::Refusal;
use crate::broker::publish::Outbox;
use crate::broker::sessions::{ClientInfo, ClientSession, NewSession};
use crate::broker::topology::Vhost;
use crate::types::delivery::Event;
use crate::types::error::{Error, Resource, Result};
use crate::types::ids::ClientId;

/// One user's session in one vhost.
///
/// [`publish`](Self::publish) and [`settle`](Self::settle) only stage their work, so that [`flush`](Self::flush) can
/// do a whole read's worth under one lock. An adapter loops: handle all complete input, `flush`,
/// [`poll_events`](Self::poll_events), write. Every other call flushes first.
///
/// Dropping it requeues what its consumers hold, and deletes its exclusive queues.
pub struct Client {
    broker: Broker,
    vhost: Arc<Vhost>,
    session: Arc<ClientSession>,
    /// The connection's session, if this is a [child](Self::child).
    parent: Option<Arc<ClientSession>>,
    is_closed_by_broker: bool,
    id: ClientId,
    /// The epoch of this node's lease when the client was opened. A change of the topology is refused once it has ended.
    session_epoch: Option<u64>,
    outbox: Outbox,
    publisher: Publisher,
    consumers: ClientConsumers,
    exclusive_queues: ExclusiveQueues,
    counters: LocalCounters,
    read_permits: OnceLock<Box<Semaphore>>,
    outside: Option<Box<OutsideTasks>>,
    /// `None` while events are off.
    events: Option<Box<ClientEvents>>,
}

impl Broker {
    /// Like [`Self::open`], and first asks the user's back end about the vhost if that is needed.
    pub async fn connect(&self, identity: Identity, vhost: &str, info: ClientInfo) -> Result<Client> {
        identity.ask_for_vhost(vhost).await;
        self.open(identity, vhost, info)
    }

    /// Fails unless the user has permissions in the vhost, and both have room for another connection.
    pub fn open(&self, identity: Identity, vhost: &str, info: ClientInfo) -> Result<Client> {
        let user = identity.clone();
        let peer = info.peer.address;
        let protocol = info.protocol;
        self.try_open(identity, vhost, info)
            .inspect(|_| tracing::debug!(protocol, %peer, user = user.user(), "client connected"))
            .inspect_err(|error| self.log_refused_login(user.user(), peer, Some((vhost, protocol)), error))
    }

    fn try_open(&self, identity: Identity, vhost: &str, info: ClientInfo) -> Result<Client> {
        let session_epoch = self.0.shards.session_epoch()?;
        // Held until the session is listed, so that it misses no change of permissions.
        let directory = self.0.directory.read();
        let vhost = self.0.vhost(vhost)?;
        let meters = &self.0.admin.meters;
        let refusal = || {
            meters.refuse(Refusal::Permission);
            Error::VhostRefused { vhost: vhost.name.to_string(), user: identity.user().to_owned() }
        };
        let (account, grant) = match identity.answer_for_vhost(&vhost.name) {
            Some(Ok(true)) => (None, Grant::none()),
            Some(Err(error @ Error::Unavailable(_))) => return Err(error),
            Some(_) => return Err(refusal()),
            None => {
                let account = directory.account(identity.user()).map_err(|_| refusal())?;
                (Some(account), account.grant_in(&vhost.name).ok_or_else(refusal)?.clone())
            }
        };
        let [connections, channel_quota] =
            account.map_or_else(Quota::unlimited, |it| [it.connections.clone(), it.channels.clone()]);
        let take_permits = || {
            let of_vhost = vhost.connections.acquire("connection", || Resource::global("vhost", &vhost.name))?;
            Ok([of_vhost, connections.acquire("connection", || Resource::global("user", identity.user()))?])
        };
        let permits: Result<_> = (!info.per_request).then(take_permits).transpose();
        Ok(self.admit(
            session_epoch,
            NewSession {
                permits: permits.inspect_err(|_| meters.refuse(Refusal::ConnectionLimit))?,
                identity,
                vhost,
                info,
                now: self.0.environment.clock.date(),
                grant,
                channel_quota,
            },
        ))
    }

    /// A client with every permission, for work that the broker does itself. It counts against no limit.
    pub fn open_internal(&self, vhost: &str, info: ClientInfo) -> Result<Client> {
        let session_epoch = self.0.shards.session_epoch()?;
        // Held until the session is listed, so that it does not miss the deletion of its vhost.
        let _directory = self.0.directory.read();
        Ok(self.admit(
            session_epoch,
            NewSession {
                permits: None,
                identity: Identity::of_broker(),
                vhost: self.0.vhost(vhost)?,
                info,
                now: self.0.environment.clock.date(),
                grant: Arc::new(Grant::unlimited()?),
                channel_quota: Arc::default(),
            },
        ))
    }

    fn admit(&self, session_epoch: Option<u64>, admission: NewSession) -> Client {
        let session = self.0.sessions.join(admission);
        let meters = &self.0.admin.meters;
        Client {
            broker: self.clone(),
            vhost: session.vhost.clone(),
            id: session.id,
            session_epoch,
            outbox: Outbox::new(session.id, session_epoch, session.mailbox.clone()),
            counters: LocalCounters::new(meters.of(session.info.protocol), session.is_listed()),
            outside: OutsideTasks::start(&session),
            events: ClientEvents::begin(&self.0, &session),
            session,
            parent: None,
            is_closed_by_broker: false,
            publisher: Publisher::default(),
            consumers: ClientConsumers::default(),
            exclusive_queues: ExclusiveQueues::default(),
            read_permits: OnceLock::new(),
        }
    }
}

impl Client {
    pub fn broker(&self) -> &Broker {
        &self.broker
    }

    /// Another client for the same connection, with events and leases of its own, for a protocol that runs several
    /// calls side by side. It is not counted, and its consumers are listed under this one.
    pub fn child(&self) -> Result<Self> {
        self.child_as(self.session.identity.clone())
    }

    /// Like [`Self::child`], for a call that has logged in by itself.
    pub fn child_as(&self, identity: Identity) -> Result<Self> {
        let info = &self.session.info;
        let info = ClientInfo { per_request: true, parent_id: info.parent_id.or(Some(self.id)), ..(**info).clone() };
        let mut child = self.broker.open(identity, self.vhost(), info)?;
        child.parent = Some(self.parent.as_ref().unwrap_or(&self.session).clone());
        Ok(child)
    }

    /// Fails once this node has been cut off, even if it has joined again since.
    fn require_session(&self) -> Result<()> {
        self.broker.0.shards.is_current(self.session_epoch).then_some(()).ok_or_else(Error::cut_off)
    }

    fn actor(&self) -> Option<Actor> {
        self.events.as_ref().map(|events| events.actor.clone())
    }

    pub(crate) fn session(&self) -> &ClientSession {
        &self.session
    }

    /// The id of the listed client that this one is, or is a child of.
    pub(crate) fn connection_id(&self) -> ClientId {
        self.session.info.parent_id.unwrap_or(self.id)
    }

    /// Bounds the pulls that bring messages from the disk or from another node, and so what a slow client holds.
    pub(crate) fn read_permits(&self) -> &Semaphore {
        self.read_permits.get_or_init(|| Box::new(Semaphore::new(8)))
    }

    pub(crate) fn shared_session(&self) -> Arc<ClientSession> {
        self.session.clone()
    }

    pub fn user(&self) -> &str {
        self.session.identity.user()
    }

    /// Whether a later request is signed with the current access secret of the user that the client has logged in as.
    pub fn is_signed(&self, is_signed_with: impl FnOnce(&[u8]) -> bool) -> bool {
        self.broker().0.is_signed_by(self.user(), is_signed_with)
    }

    pub fn vhost(&self) -> &str {
        &self.vhost.name
    }

    /// Tells listings how many bytes the connection has carried so far.
    #[inline]
    pub fn report_traffic(&self, received: u64, sent: u64) {
        self.session.meters.bytes_received.store(received, Relaxed);
        self.session.meters.bytes_sent.store(sent, Relaxed);
    }

    /// Hands what is staged to the queues.
    pub fn flush(&mut self) {
        self.outbox.flush(&self.broker.0.shards);
        self.consumers.resume_credited(&mut self.outbox, &self.broker.0.shards);
        self.counters.report();
        self.check_memory();
    }

    /// Flushes, and waits until all that this client has published and settled is on the disk.
    pub async fn sync(&mut self) -> Result<()> {
        self.flush();
        self.outbox.commit(&self.broker.0.shards).await.map(drop)
    }

    /// Flushes, and in a cluster waits until the other nodes have done all that this client has asked for. What they
    /// delivered before that can then be polled.
    pub async fn catch_up(&mut self) {
        self.flush();
        self.outbox.catch_up(&self.broker.0.shards, &self.consumers.shards).await;
    }

    /// Appends events to `out`. Ready whenever there is news, even if that is only a change of
    /// [`is_throttled`](Self::is_throttled). The more slowly it is called, the fewer deliveries the client gets.
    pub fn poll_events(&mut self, cx: &mut Context<'_>, out: &mut Vec<Event>) -> Poll<()> {
        let before = out.len();
        let was_throttled = self.is_throttled();
        if let Some(outside) = &mut self.outside {
            let _ = outside.poll_answer(cx);
        }
        let shards = &self.broker.0.shards;
        let news = self.outbox.poll_events(shards, cx, out).is_ready();
        if news {
            self.outbox.is_throttled(shards);
            self.consumers.resume_credited(&mut self.outbox, &self.broker.0.shards);
            if let Some(remaining) = &mut self.publisher.remaining {
                remaining.merge_confirms(out, before);
            }
            self.counters.count_events(&out[before..]);
            if self.is_traced() {
                self.firehose().copy_deliveries(&out[before..]);
            }
            if let Some(events) = &mut self.events {
                for event in &out[before..] {
                    if let Event::Cancelled(consumer) | Event::TimedOut(consumer, _) = event {
                        events.consumer_ended(*consumer);
                    }
                }
            }
            if self.consumers.super_streams.is_some() {
                self.merge_partitions(out, before);
            }
        }
        if let Some(event) = self.poll_alarms(cx.waker()) {
            out.push(event);
        }
        if news || out.len() > before || was_throttled != self.is_throttled() { Poll::Ready(()) } else { Poll::Pending }
    }

    /// While paused, at most one more window of deliveries comes, and other events go on. Takes effect with the next
    /// [`poll_events`](Self::poll_events).
    #[inline]
    pub fn pause_deliveries(&mut self, paused: bool) {
        self.outbox.paused = paused;
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        let shared = &self.broker.0;
        self.outbox.flush(&shared.shards);
        if let Some(events) = &mut self.events {
            events.all_consumers_ended();
        }
        for name in self.exclusive_queues.drain() {
            shared.delete_owned(&self.vhost, name, self.id);
        }
        let how = self.cancel_mode();
        for shard in self.consumers.shards.iter() {
            shared.shards.get(shard).leave(shared, self.id, how);
        }
        shared.sessions.leave(&self.session);
    }
}
