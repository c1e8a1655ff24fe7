//! The registry of connected clients, through which operators list and disconnect them.

pub(crate) mod channel;
pub(crate) mod report;
pub(crate) mod stream_use;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};

use parking_lot::Mutex;

use self::channel::OpenChannel;
use super::auth::{Grant, Identity, Permit, Quota};
use super::samples::Traffic;
use super::topology::Vhost;
use crate::types::delivery::Event;
use crate::types::ids::{ClientId, FORWARDER};
use crate::types::mailbox::Mailbox;
use crate::types::message::Table;
use crate::types::peer::Peer;
use crate::types::time::Timestamp;

/// What an adapter knows about a connection, for logs and listings.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ClientInfo {
    /// The protocol and its version, such as `AMQP 0-9-1`.
    pub protocol: &'static str,
    pub peer: Peer,
    /// What the client says about itself.
    pub properties: Table,
    /// The client id, in protocols that have one. Topic permissions can refer to it.
    pub client_id: Option<Arc<str>>,
    /// The login mechanism, such as `PLAIN`.
    pub mechanism: Option<&'static str>,
    /// The heartbeat interval in seconds. Zero means no heartbeats.
    pub heartbeat: u32,
    /// The largest frame, in protocols that negotiate it.
    pub frame_max: Option<u32>,
    /// The highest channel number, in protocols that negotiate it.
    pub channel_max: Option<u16>,
    /// The client serves a single request, so it is not listed and does not count against connection limits.
    pub per_request: bool,
    /// For a child client, the listed client that it belongs to.
    pub(crate) parent_id: Option<ClientId>,
}

impl ClientInfo {
    pub fn new(protocol: &'static str, peer: Peer) -> Self {
        Self {
            protocol,
            peer,
            properties: Table::new(),
            client_id: None,
            mechanism: None,
            heartbeat: 0,
            frame_max: None,
            channel_max: None,
            per_request: false,
            parent_id: None,
        }
    }
}

/// The part of a [`Client`](crate::Client) that other tasks may read.
pub(crate) struct ClientSession {
    pub id: ClientId,
    pub identity: Identity,
    pub vhost: Arc<Vhost>,
    pub info: Arc<ClientInfo>,
    pub connected_at: Timestamp,
    pub blocked: AtomicBool,
    pub mailbox: Arc<Mailbox>,
    pub grant: Mutex<Arc<Grant>>,
    /// Incremented after `grant` has been replaced, so that the client can refresh its cached permissions.
    pub grant_version: AtomicU64,
    pub channels: Mutex<BTreeMap<u64, Arc<OpenChannel>>>,
    pub channel_quota: Arc<Quota>,
    pub stream_use: Mutex<Option<Box<stream_use::StreamUse>>>,
    pub meters: SessionMeters,
    /// What its open transactions hold.
    pub transaction_bytes: AtomicU32,
    is_evicted: AtomicBool,
}

/// A session's traffic counters. Only its own client writes them.
#[derive(Default)]
pub(crate) struct SessionMeters {
    pub bytes_received: AtomicU64,
    pub bytes_sent: AtomicU64,
    pub published: AtomicU64,
    pub unroutable: AtomicU64,
}

/// What a session starts from.
pub(crate) struct NewSession {
    pub identity: Identity,
    pub vhost: Arc<Vhost>,
    pub info: ClientInfo,
    pub now: Timestamp,
    pub grant: Arc<Grant>,
    pub channel_quota: Arc<Quota>,
    /// Its permits under the connection limits of its vhost and its user.
    pub permits: Option<[Permit; 2]>,
}

impl ClientSession {
    pub(crate) fn is_listed(&self) -> bool {
        !self.info.per_request
    }

    pub(crate) fn name(&self) -> String {
        format!("{} -> {}", self.info.peer.address, self.info.peer.local_address)
    }

    pub(crate) fn evict(&self, reason: &str) {
        if !self.is_evicted.swap(true, Ordering::Relaxed) {
            self.mailbox.push_now(Event::Evicted(reason.to_owned()));
        }
    }

    pub(crate) fn is_evicted(&self) -> bool {
        self.is_evicted.load(Ordering::Relaxed)
    }

    pub(crate) fn traffic(&self) -> Traffic {
        let SessionMeters { bytes_received, bytes_sent, published, unroutable } = &self.meters;
        let [bytes_received, bytes_sent, published, unroutable] =
            [bytes_received, bytes_sent, published, unroutable].map(|meter| meter.load(Ordering::Relaxed));
        Traffic { bytes_received, bytes_sent, published, unroutable }
    }

    pub(crate) fn channels(&self) -> Vec<Arc<OpenChannel>> {
        self.channels.lock().values().cloned().collect()
    }
}

pub(crate) struct Sessions(Mutex<Registry>);

#[derive(Default)]
struct Registry {
    last_id: u64,
    open: BTreeMap<ClientId, (Arc<ClientSession>, Option<[Permit; 2]>)>,
    /// Sessions by client id, for takeovers from other nodes. `None` on a single node.
    by_client_id: Option<BTreeSet<(Arc<str>, ClientId)>>,
    /// Set once the broker accepts no more clients, with the reason.
    closed: Option<String>,
}

impl Sessions {
    /// In a cluster, ids start above `first_in_cluster`.
    pub(crate) fn new(first_in_cluster: Option<ClientId>) -> Self {
        let last_id = first_in_cluster.unwrap_or(0);
        let by_client_id = first_in_cluster.map(|_| BTreeSet::new());
        Self(Mutex::new(Registry { last_id, by_client_id, ..Registry::default() }))
    }

    pub(crate) fn join(&self, new: NewSession) -> Arc<ClientSession> {
        let NewSession { identity, vhost, info, now, grant, channel_quota, permits } = new;
        vhost.connections_opened.fetch_add(u64::from(!info.per_request), Ordering::Relaxed);
        let mut registry = self.0.lock();
        registry.last_id += 1;
        let session = Arc::new(ClientSession {
            id: FORWARDER + registry.last_id,
            identity,
            vhost,
            info: Arc::new(info),
            connected_at: now,
            blocked: AtomicBool::new(false),
            mailbox: Arc::default(),
            grant: Mutex::new(grant),
            grant_version: AtomicU64::new(1),
            channels: Mutex::default(),
            stream_use: Mutex::default(),
            channel_quota,
            meters: SessionMeters::default(),
            transaction_bytes: AtomicU32::new(0),
            is_evicted: AtomicBool::new(false),
        });
        if let Some(reason) = &registry.closed {
            session.evict(reason);
        }
        if let (Some(known), Some(client_id)) = (&mut registry.by_client_id, &session.info.client_id) {
            known.insert((client_id.clone(), session.id));
        }
        registry.open.insert(session.id, (session.clone(), permits));
        session
    }

    pub(crate) fn leave(&self, session: &ClientSession) {
        let mut registry = self.0.lock();
        registry.open.remove(&session.id);
        if let (Some(known), Some(client_id)) = (&mut registry.by_client_id, &session.info.client_id) {
            known.remove(&(client_id.clone(), session.id));
        }
        drop(registry);
        *session.vhost.past_traffic.lock() += &session.traffic();
    }

    pub(crate) fn get(&self, id: ClientId) -> Option<Arc<ClientSession>> {
        self.0.lock().open.get(&id).map(|(session, _)| session.clone())
    }

    pub(super) fn with_client_id(&self, client_id: &Arc<str>) -> Vec<Arc<ClientSession>> {
        let registry = self.0.lock();
        let range = (client_id.clone(), 0)..(client_id.clone(), ClientId::MAX);
        let ids = registry.by_client_id.iter().flat_map(|known| known.range(range.clone()));
        ids.filter_map(|(_, id)| Some(registry.open.get(id)?.0.clone())).collect()
    }

    pub(crate) fn all(&self) -> Vec<Arc<ClientSession>> {
        self.0.lock().open.values().map(|(session, _)| session.clone()).collect()
    }

    /// The oldest `count` sessions among those that are newer than `id`.
    pub(crate) fn after(&self, id: ClientId, count: usize) -> Vec<Arc<ClientSession>> {
        let registry = self.0.lock();
        let newer = registry.open.range((Bound::Excluded(id), Bound::Unbounded));
        newer.take(count).map(|(_, (session, _))| session.clone()).collect()
    }

    pub(crate) fn notify_all(&self) {
        for session in self.all() {
            session.mailbox.notify_now();
        }
    }

    pub(crate) fn close(&self, reason: &str) {
        self.0.lock().closed.get_or_insert_with(|| reason.to_owned());
        self.evict_all(reason);
    }

    pub(crate) fn evict_all(&self, reason: &str) {
        for session in self.all() {
            session.evict(reason);
        }
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.0.lock().closed.is_some()
    }
}
