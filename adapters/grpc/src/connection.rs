//! What the calls on one connection share: its peer, its traffic counts, and its entries in the connection list.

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
use tracing::Span;

use crate::memory::Holdings;

/// The state of one HTTP/2 connection. Each request carries it in its extensions.
pub(crate) struct ConnectionState {
    pub broker: Broker,
    pub peer: Peer,
    /// Names the user and vhost of the first call. It is never entered, since that would cost each message.
    pub span: Span,
    pub keep_alive: Duration,
    pub received: AtomicU64,
    pub sent: AtomicU64,
    /// Bytes of RocketMQ's answers that wait for the client to read them.
    pub unread: AtomicUsize,
    pub holdings: Holdings,
    /// Cancelled when the connection has ended, or must end.
    pub closing: CancellationToken,
    eviction_reason: OnceLock<String>,
    /// One listing for each protocol, user and vhost, since each call logs in by itself.
    listings: Mutex<HashMap<(&'static str, String, String), Listing>>,
    /// The listing to which all of the connection's traffic is counted.
    first_listing: OnceLock<Listing>,
}

/// A client that keeps the connection listed, and counted against its user's and its vhost's limits.
type Listing = Arc<Mutex<Client>>;

/// How a call has logged in.
pub(crate) struct Login<'a> {
    pub protocol: &'static str,
    pub mechanism: &'static str,
    pub identity: Identity,
    pub vhost: &'a str,
    pub metadata: &'a MetadataMap,
}

impl ConnectionState {
    pub(crate) fn new(
        broker: Broker,
        span: Span,
        peer: Peer,
        keep_alive: Duration,
        closing: CancellationToken,
    ) -> Arc<Self> {
        Arc::new(Self {
            holdings: Holdings::new(broker.memory_budget()),
            broker,
            peer,
            span,
            keep_alive,
            received: AtomicU64::new(0),
            sent: AtomicU64::new(0),
            unread: AtomicUsize::new(0),
            closing,
            eviction_reason: OnceLock::new(),
            listings: Mutex::default(),
            first_listing: OnceLock::new(),
        })
    }

    pub(crate) fn of<T>(request: &Request<T>) -> Result<Arc<Self>, Status> {
        request.extensions().get().cloned().ok_or_else(|| Status::internal("the call has no connection"))
    }

    /// A client for one call, with events and leases of its own. Operators see it as part of this connection.
    pub(crate) fn open(self: &Arc<Self>, login: Login<'_>) -> crossdock_core::Result<Client> {
        let key = (login.protocol, login.identity.user().to_owned(), login.vhost.to_owned());
        let mut listings = self.listings.lock();
        if let Some(listing) = listings.get(&key) {
            // Each call has the rights of its own token, and the connection lasts as long as the latest.
            let listed = listing.lock();
            listed.extend_login(&login.identity);
            return listed.child_as(login.identity);
        }
        let mut info = ClientInfo::new(login.protocol, self.peer.clone());
        info.mechanism = Some(login.mechanism);
        info.heartbeat = self.keep_alive.as_secs() as u32;
        let agent = login.metadata.get("user-agent").and_then(|agent| agent.to_str().ok());
        info.properties.extend(agent.map(|agent| ("product".into(), agent.into())));
        let listed = self.broker.open(login.identity, login.vhost, info)?;
        let client = listed.child()?;
        let listing = Arc::new(Mutex::new(listed));
        if self.first_listing.set(listing.clone()).is_ok() {
            tracing::record_all!(self.span, user = client.user(), vhost = client.vhost());
        }
        listings.insert(key, listing.clone());
        tokio::spawn(self.closing.clone().run_until_cancelled_owned(self.clone().close_once_evicted(listing)));
        Ok(client)
    }

    async fn close_once_evicted(self: Arc<Self>, listing: Listing) {
        let mut events = Vec::new();
        loop {
            poll_fn(|cx| listing.lock().poll_events(cx, &mut events)).await;
            for event in events.drain(..) {
                if let Event::Evicted(reason) = event {
                    tracing::info!(parent: &self.span, reason, "closing a gRPC connection");
                    self.eviction_reason.get_or_init(|| reason);
                    return self.closing.cancel();
                }
            }
        }
    }

    /// Evicts its clients, so that the messages which they hold use up no attempt.
    pub(crate) fn evict_as_stalled(&self) {
        let listings = self.listings.lock();
        for listing in listings.values() {
            listing.lock().evict_as_stalled();
        }
        if listings.is_empty() {
            self.closing.cancel();
        }
    }

    /// Waits until the connection must end, and returns the status with which to end its open streams.
    pub(crate) async fn closed(&self) -> Status {
        self.closing.cancelled().await;
        Status::unavailable(self.eviction_reason.get().map_or("the broker is shutting down", String::as_str))
    }

    pub(crate) fn report_traffic(&self) {
        if let Some(listing) = self.first_listing.get() {
            listing.lock().report_traffic(self.received.load(Relaxed), self.sent.load(Relaxed));
        }
    }
}
