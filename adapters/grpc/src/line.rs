//! A connection, as its calls see it.

use std::future::poll_fn;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use crossdock_core::{Broker, Client, ClientInfo, Event, Identity, Peer};
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use tonic::metadata::MetadataMap;
use tonic::{Request, Status};

/// Travels with each request.
pub(crate) struct Line {
    pub broker: Broker,
    pub peer: Peer,
    pub keep_alive: Duration,
    pub received: AtomicU64,
    pub sent: AtomicU64,
    /// Bytes of RocketMQ's answers that wait for the client to read them.
    pub unread: AtomicUsize,
    /// Cancelled when the connection has ended, or must end.
    pub closing: CancellationToken,
    reason: OnceLock<String>,
    /// By protocol, user and vhost, since each call logs in by itself.
    entries: Mutex<HashMap<(&'static str, String, String), Entry>>,
    /// The connection's traffic is put down to this one.
    first_entry: OnceLock<Entry>,
}

/// Keeps the connection listed, and counted against its user's and its vhost's limits.
type Entry = Arc<Mutex<Client>>;

/// How a call has logged in.
pub(crate) struct Login<'a> {
    pub protocol: &'static str,
    pub mechanism: &'static str,
    pub identity: Identity,
    pub vhost: &'a str,
    pub metadata: &'a MetadataMap,
}

impl Line {
    pub(crate) fn new(broker: Broker, peer: Peer, keep_alive: Duration, closing: CancellationToken) -> Arc<Self> {
        let (received, sent, unread, reason, entries, first_entry) = Default::default();
        Arc::new(Self { broker, peer, keep_alive, received, sent, unread, closing, reason, entries, first_entry })
    }

    pub(crate) fn of<T>(request: &Request<T>) -> Result<Arc<Self>, Status> {
        request.extensions().get().cloned().ok_or_else(|| Status::internal("the call has no connection"))
    }

    /// A client for one call, with events and leases of its own. Operators see it as part of this connection.
    pub(crate) fn open(self: &Arc<Self>, login: Login<'_>) -> crossdock_core::Result<Client> {
        let key = (login.protocol, login.identity.user().to_owned(), login.vhost.to_owned());
        let mut entries = self.entries.lock();
        if let Some(entry) = entries.get(&key) {
            return entry.lock().child();
        }
        let mut info = ClientInfo::new(login.protocol, self.peer.clone());
        (info.mechanism, info.heartbeat) = (Some(login.mechanism), self.keep_alive.as_secs() as u32);
        let agent = login.metadata.get("user-agent").and_then(|agent| agent.to_str().ok());
        info.properties.extend(agent.map(|agent| ("product".into(), agent.into())));
        let listed = self.broker.open(login.identity, login.vhost, info)?;
        let client = listed.child()?;
        let entry = Arc::new(Mutex::new(listed));
        self.first_entry.get_or_init(|| entry.clone());
        entries.insert(key, entry.clone());
        tokio::spawn(self.closing.clone().run_until_cancelled_owned(self.clone().close_once_evicted(entry)));
        Ok(client)
    }

    async fn close_once_evicted(self: Arc<Self>, entry: Entry) {
        let mut events = Vec::new();
        loop {
            poll_fn(|cx| entry.lock().poll_events(cx, &mut events)).await;
            for event in events.drain(..) {
                if let Event::Evicted(reason) = event {
                    tracing::info!(peer = %self.peer.address, reason, "closing a gRPC connection");
                    self.reason.get_or_init(|| reason);
                    return self.closing.cancel();
                }
            }
        }
    }

    /// Waits until the connection must end, and gives the status with which its open streams do.
    pub(crate) async fn closed(&self) -> Status {
        self.closing.cancelled().await;
        Status::unavailable(self.reason.get().map_or("the broker is shutting down", String::as_str))
    }

    pub(crate) fn report_traffic(&self) {
        if let Some(entry) = self.first_entry.get() {
            entry.lock().report_traffic(self.received.load(Relaxed), self.sent.load(Relaxed));
        }
    }
}
