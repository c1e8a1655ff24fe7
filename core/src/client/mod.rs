//! The handle through which an adapter acts for one connection.

mod consume;
mod credit;
mod declare;
mod event;
mod mailbox;
mod outbox;
mod publish;
mod rows;
mod sessions;
mod transaction;

use std::sync::Arc;
use std::task::{Context, Poll};

use foldhash::HashSet;

pub use self::consume::{Fetched, Terms};
pub use self::credit::SharedCredit;
pub use self::event::{ConsumerId, Delivery, Event, Lease, Outcome};
pub(crate) use self::mailbox::Mailbox;
pub(crate) use self::outbox::Outbox;
pub use self::publish::Routed;
pub use self::sessions::ClientInfo;
pub(crate) use self::sessions::Sessions;
pub use self::transaction::{Committed, Transaction};
use crate::access::Identity;
use crate::broker::Broker;
use crate::error::Result;
use crate::shard::ClientId;
use crate::topology::{Router, Vhost};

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
    identity: Identity,
    id: ClientId,
    outbox: Outbox,
    router: Router,
    alarm: publish::Alarm,
    credits: Vec<SharedCredit>,
    exclusive_queues: HashSet<String>,
    /// The shards in which it may have consumers, as bits.
    consumes_from: u64,
}

impl Broker {
    pub fn open(&self, identity: Identity, vhost: &str, info: ClientInfo) -> Result<Client> {
        let vhost = self.0.vhost(vhost)?;
        tracing::debug!(protocol = info.protocol, peer = %info.peer.address, user = ?identity.user(), "client connected");
        let mailbox = Arc::new(Mailbox::default());
        Ok(Client {
            broker: self.clone(),
            vhost,
            identity,
            id: self.0.sessions.join(mailbox.clone()),
            outbox: Outbox::new(mailbox),
            router: Router::default(),
            alarm: publish::Alarm::default(),
            credits: Vec::new(),
            exclusive_queues: HashSet::default(),
            consumes_from: 0,
        })
    }
}

impl Client {
    pub fn broker(&self) -> &Broker {
        &self.broker
    }

    pub fn user(&self) -> &str {
        self.identity.user()
    }

    pub fn vhost(&self) -> &str {
        &self.vhost.name
    }

    /// Hands what is staged to the queues.
    pub fn flush(&mut self) {
        self.outbox.flush(&self.broker.0.shards);
        self.resume_credited();
    }

    /// Flushes, and waits until all that this client has published and settled is on the disk.
    pub async fn sync(&mut self) -> Result<()> {
        self.flush();
        let shards = &self.broker.0.shards;
        let awaited = self.outbox.request_syncs(shards);
        for &(shard, position) in &awaited {
            shards.get(shard).synced(position).await?;
        }
        if awaited.is_empty() { Ok(()) } else { shards.catalog_synced().await }
    }

    /// Appends events to `out`. Ready whenever there is news, even if that is only a change of
    /// [`is_held_back`](Self::is_held_back). The more slowly it is called, the fewer deliveries the client gets.
    pub fn poll_events(&mut self, cx: &mut Context<'_>, out: &mut Vec<Event>) -> Poll<()> {
        let (before, was_held_back) = (out.len(), self.is_held_back());
        let shards = &self.broker.0.shards;
        let news = self.outbox.poll_events(shards, cx, out).is_ready();
        if news {
            self.outbox.is_congested(shards);
            self.resume_credited();
        }
        out.extend(self.alarm.poll(self.broker.0.environment.health.disk_is_low()));
        if news || out.len() > before || was_held_back != self.is_held_back() { Poll::Ready(()) } else { Poll::Pending }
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
        self.credits.retain(|credit| !credit.is_abandoned());
        self.credits.iter().flat_map(SharedCredit::take_starved).for_each(|consumer| self.outbox.resume(consumer));
        self.outbox.flush(&self.broker.0.shards);
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        let shared = &self.broker.0;
        self.outbox.flush(&shared.shards);
        for name in &self.exclusive_queues {
            self.vhost.change(&shared.shards, |change| change.delete_owned(name, self.id));
        }
        for (_, engine) in shared.shards.iter().filter(|(number, _)| self.consumes_from & 1 << number != 0) {
            shared.delete_deserted(engine.with(|shard| {
                shard.abandon_all_of(self.id);
                shard.take_deserted()
            }));
        }
        shared.sessions.leave(self.id);
    }
}
