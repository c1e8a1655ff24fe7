//! The handle through which an adapter acts for one connection.

mod adopt;
mod audit;
mod authorize;
pub(crate) mod channel;
pub(crate) mod consume;
mod counters;
mod declare;
mod firehose;
mod inspect;
mod link_state;
pub(crate) mod publish;
mod retain;
mod rows;
mod takeover;
pub(crate) mod transaction;
pub(crate) mod will;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};

use foldhash::HashSet;

use self::authorize::AuthzCache;
pub(crate) use self::consume::ConsumeOptions;
use self::counters::LocalCounters;
use self::publish::DiskAlarm;
pub(crate) use self::publish::readdress;
#[cfg(test)]
pub(crate) use self::transaction::Transaction;
use crate::broker::Broker;
use crate::broker::auth::{Grant, Identity};
use crate::broker::meters::Refusal;
use crate::broker::publish::{Outbox, PartialPublishes};
use crate::broker::sessions::{ClientInfo, ClientSession, NewSession};
use crate::broker::topology::{Router, TopologyRequest, Vhost};
use crate::types::credit::SharedCredit;
use crate::types::delivery::Event;
use crate::types::error::{Error, Resource, Result};
use crate::types::ids::ClientId;
use crate::types::shard_id::ShardSet;

/// One user's presence in one vhost.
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
    /// Of the connection, if this is a branch.
    parent: Option<Arc<ClientSession>>,
    is_closed_by_broker: bool,
    id: ClientId,
    /// That of its node, in a cluster.
    session_epoch: Option<u64>,
    authz_cache: AuthzCache,
    outbox: Outbox,
    /// Made for the first message, since many clients never publish one.
    router: Option<Box<Router>>,
    remaining: Option<Box<PartialPublishes>>,
    alarm: DiskAlarm,
    counters: LocalCounters,
    credits: Vec<SharedCredit>,
    exclusive_queues: HashSet<String>,
    /// The shards in which it may have consumers.
    consumes_from: ShardSet,
}

impl Broker {
    /// Fails unless the user has permissions in the vhost, and both have room for another connection.
    pub fn open(&self, identity: Identity, vhost: &str, info: ClientInfo) -> Result<Client> {
        let (user, peer, protocol) = (identity.clone(), info.peer.address, info.protocol);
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
        let account = directory.account(identity.user()).map_err(|_| refusal())?;
        let grant = account.grant_in(&vhost.name).ok_or_else(refusal)?.clone();
        let take_shares = || {
            let of_vhost = vhost.connections.acquire("connection", || Resource::global("vhost", &vhost.name))?;
            Ok([of_vhost, account.connections.acquire("connection", || Resource::global("user", identity.user()))?])
        };
        let shares: Result<_> = (!info.per_request).then(take_shares).transpose();
        Ok(self.admit(
            session_epoch,
            NewSession {
                shares: shares.inspect_err(|_| meters.refuse(Refusal::ConnectionLimit))?,
                identity,
                vhost,
                info,
                now: self.0.environment.clock.date(),
                grant,
                channel_quota: account.channels.clone(),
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
                shares: None,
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
        let (session, meters) = (self.0.sessions.join(admission), &self.0.admin.meters);
        Client {
            broker: self.clone(),
            vhost: session.vhost.clone(),
            id: session.id,
            session_epoch,
            outbox: Outbox::new(session.id, session.mailbox.clone()),
            counters: LocalCounters::new(meters.of(session.info.protocol), session.is_listed()),
            session,
            parent: None,
            is_closed_by_broker: false,
            authz_cache: AuthzCache::default(),
            router: None,
            remaining: None,
            alarm: DiskAlarm::default(),
            credits: Vec::new(),
            exclusive_queues: HashSet::default(),
            consumes_from: ShardSet::default(),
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
        let info = &self.session.info;
        let info = ClientInfo { per_request: true, parent_id: info.parent_id.or(Some(self.id)), ..(**info).clone() };
        let mut branch = self.broker.open(self.session.identity.clone(), self.vhost(), info)?;
        branch.parent = Some(self.parent.as_ref().unwrap_or(&self.session).clone());
        Ok(branch)
    }

    pub fn user(&self) -> &str {
        self.session.identity.user()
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
        self.resume_credited();
        self.counters.report();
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
        self.outbox.catch_up(&self.broker.0.shards, &self.consumes_from).await;
    }

    /// Appends events to `out`. Ready whenever there is news, even if that is only a change of
    /// [`is_throttled`](Self::is_held_back). The more slowly it is called, the fewer deliveries the client gets.
    pub fn poll_events(&mut self, cx: &mut Context<'_>, out: &mut Vec<Event>) -> Poll<()> {
        let (before, was_held_back) = (out.len(), self.is_throttled());
        let shards = &self.broker.0.shards;
        let news = self.outbox.poll_events(shards, cx, out).is_ready();
        if news {
            self.outbox.is_throttled(shards);
            self.resume_credited();
            if let Some(remaining) = &mut self.remaining {
                remaining.merge_answers(out, before);
            }
            self.counters.count_events(&out[before..]);
            if self.is_traced() {
                self.trace_deliveries(&out[before..]);
            }
        }
        if let Some(event) = self.alarm.poll(self.broker.0.environment.health.disk_is_low()) {
            self.session.blocked.store(matches!(event, Event::Blocked), Relaxed);
            out.push(event);
        }
        if news || out.len() > before || was_held_back != self.is_throttled() { Poll::Ready(()) } else { Poll::Pending }
    }

    /// While paused, at most one more window of deliveries comes, and other events go on. Takes effect with the next
    /// [`poll_events`](Self::poll_events).
    #[inline]
    pub fn pause_deliveries(&mut self, paused: bool) {
        self.outbox.paused = paused;
    }

    fn resume_credited(&mut self) {
        if self.credits.is_empty() {
            return;
        }
        self.credits.retain(|credit| !credit.is_unused());
        self.credits.iter().flat_map(SharedCredit::take_waiting).for_each(|consumer| self.outbox.resume(consumer));
        self.outbox.flush(&self.broker.0.shards);
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        let shared = &self.broker.0;
        self.outbox.flush(&shared.shards);
        for name in self.exclusive_queues.drain() {
            shared.request_and_forget(&self.vhost, TopologyRequest::DeleteOwned { name, client: self.id });
        }
        let how = self.cancel_mode();
        for shard in self.consumes_from.iter() {
            shared.shards.get(shard).leave(shared, self.id, how);
        }
        shared.sessions.leave(&self.session);
    }
}
