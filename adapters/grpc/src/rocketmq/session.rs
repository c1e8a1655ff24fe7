//! A client's session ties its calls together. It has the messages that are kept invisible for the client, and the
//! topics about whose transactions the client can be asked.
//!
//! None of it has to survive this node. A lease that nobody renews ends by itself.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use crossdock_core::Client;
use crossdock_core::topics::{Receipt, Received, Resolution};
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::{Notify, RwLock, watch};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::Result;
use super::inflight::{Inflight, LastAnswer, PushPoll};
use crate::rocketmq_v2::{Code, Status};

/// A push consumer's message is invisible for this long at a time.
pub(super) const LEASE: Duration = Duration::from_secs(30);
const RENEW_INTERVAL: Duration = Duration::from_secs(10);

/// A client without a telemetry stream counts as gone after this.
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);

/// How long a session outlasts the end of its stream or its termination, since the client may still be at work.
const RECONNECT_TIMEOUT: Duration = Duration::from_secs(5);

const MAX_INFLIGHT: usize = 100_000;
const MAX_TOPICS: usize = 10_000;

/// Names a session. It includes the user, so that nobody can act for another's client.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct ClientKey {
    pub user: String,
    pub id: String,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Source {
    pub vhost: String,
    pub topic: String,
    pub group: String,
}

#[derive(Default)]
pub(super) struct SessionRegistry(Mutex<HashMap<ClientKey, Arc<ClientSession>>>);

pub(super) struct ClientSession {
    state: Mutex<SessionState>,
    /// The vhost and name of each topic to which the client produces.
    pub topics: watch::Sender<BTreeSet<(String, String)>>,
    /// Cancelled when the client says that it has stopped. It then gets no more messages and no more checks.
    pub terminated: CancellationToken,
    /// Written while leases are renewed, so that no renewal overtakes the client's settlement of a message.
    renewing: RwLock<()>,
    leaving: Notify,
}

struct SessionState {
    streams: usize,
    /// When the session ends, unless it has a telemetry stream by then.
    expires_at: Instant,
    inflight: HashMap<Source, Inflight>,
}

/// Keeps a session alive while its telemetry stream is open.
pub(super) struct SessionGuard(pub Arc<ClientSession>);

impl SessionRegistry {
    /// Finding a session also puts off its expiry.
    pub(super) fn find(&self, key: &ClientKey) -> Option<Arc<ClientSession>> {
        self.0.lock().get(key).inspect(|session| session.touch()).cloned()
    }

    pub(super) fn get(self: &Arc<Self>, key: &ClientKey) -> Arc<ClientSession> {
        let mut all = self.0.lock();
        let session = all.entry(key.clone()).or_insert_with(|| {
            let state =
                Mutex::new(SessionState { streams: 0, expires_at: Instant::now(), inflight: HashMap::default() });
            let session = Arc::new(ClientSession {
                state,
                topics: watch::Sender::default(),
                terminated: CancellationToken::new(),
                renewing: RwLock::new(()),
                leaving: Notify::new(),
            });
            tokio::spawn(self.clone().renew_until_expired(key.clone(), session.clone()));
            session
        });
        session.touch();
        session.clone()
    }

    /// Attaches a new telemetry stream. A client that has stopped may start again under its id.
    pub(super) fn attach(self: &Arc<Self>, key: &ClientKey) -> SessionGuard {
        let mut all = self.0.lock();
        if all.get(key).is_some_and(|session| session.terminated.is_cancelled()) {
            all.remove(key);
        }
        drop(all);
        let session = self.get(key);
        session.state.lock().streams += 1;
        SessionGuard(session)
    }

    pub(super) fn terminate(self: &Arc<Self>, key: &ClientKey) {
        let session = self.get(key);
        session.terminated.cancel();
        session.expire_soon();
    }

    async fn renew_until_expired(self: Arc<Self>, key: ClientKey, session: Arc<ClientSession>) {
        let mut renew_at = Instant::now() + RENEW_INTERVAL;
        loop {
            let wake_at = session.expires_at().map_or(renew_at, |expires_at| expires_at.min(renew_at));
            let _ = tokio::time::timeout_at(wake_at, session.leaving.notified()).await;
            if self.remove_if_expired(&key, &session) {
                // After an orderly stop, most in-flight messages have only waited in the cache, and were never tried.
                let has_stopped = session.terminated.is_cancelled();
                let how = if has_stopped { Resolution::Release } else { Resolution::Hide(Duration::ZERO) };
                return session.resolve_inflight(Duration::ZERO, how).await;
            }
            if Instant::now() >= renew_at {
                renew_at = Instant::now() + RENEW_INTERVAL;
                // A younger lease lasts until the next round.
                session.resolve_inflight(RENEW_INTERVAL / 2, Resolution::Hide(LEASE)).await;
            }
        }
    }

    fn remove_if_expired(&self, key: &ClientKey, session: &Arc<ClientSession>) -> bool {
        let mut all = self.0.lock();
        let has_expired = session.expires_at().is_some_and(|expires_at| expires_at <= Instant::now());
        if has_expired && all.get(key).is_some_and(|current| Arc::ptr_eq(current, session)) {
            all.remove(key);
        }
        has_expired
    }
}

impl ClientSession {
    /// `None` while a telemetry stream keeps the session alive. Go's client leaves its stream open when it stops.
    fn expires_at(&self) -> Option<Instant> {
        let state = self.state.lock();
        (state.streams == 0 || self.terminated.is_cancelled()).then_some(state.expires_at)
    }

    fn touch(&self) {
        let silence = if self.terminated.is_cancelled() { RECONNECT_TIMEOUT } else { IDLE_TIMEOUT };
        self.state.lock().expires_at = Instant::now() + silence;
    }

    fn expire_soon(&self) {
        self.state.lock().expires_at = Instant::now() + RECONNECT_TIMEOUT;
        self.leaving.notify_one();
    }

    pub(super) fn produces(&self, vhost: &str, topic: &str) {
        self.topics.send_if_modified(|topics| topics.len() < MAX_TOPICS && topics.insert((vhost.into(), topic.into())));
    }

    /// Notes a push consumer's poll, and returns what has become of the answer to its last one.
    pub(super) fn begin_poll(&self, source: &Source, client: &Arc<Client>, poll: &PushPoll) -> Result<LastAnswer> {
        let mut state = self.state.lock();
        if state.inflight.values().map(Inflight::len).sum::<usize>() >= MAX_INFLIGHT {
            return Err(Status::new(
                Code::TooManyRequests,
                format!("the client holds {MAX_INFLIGHT} unacknowledged messages"),
            ));
        }
        Ok(state.inflight.entry(source.clone()).or_insert_with(|| Inflight::new(client.clone())).begin_poll(poll))
    }

    /// Returns false if the client has given up on this poll, or has stopped.
    pub(super) fn hold(&self, source: &Source, client: &Arc<Client>, poll: PushPoll, received: &[Received]) -> bool {
        let mut state = self.state.lock();
        let is_wanted = !poll.superseded.is_cancelled() && !self.terminated.is_cancelled();
        if is_wanted {
            state.inflight.entry(source.clone()).or_insert_with(|| Inflight::new(client.clone())).add(poll, received);
        }
        is_wanted
    }

    /// Once this returns, the leases are renewed no more.
    pub(super) async fn stop_renewing(&self, source: &Source, receipts: impl Iterator<Item = Receipt>) {
        let _no_renewal = self.renewing.read().await;
        self.forget(source, receipts);
    }

    fn forget(&self, source: &Source, receipts: impl Iterator<Item = Receipt>) {
        if let Some(inflight) = self.state.lock().inflight.get_mut(source) {
            inflight.remove(receipts);
        }
    }

    /// Resolves the messages that have been in flight for at least `age`.
    async fn resolve_inflight(&self, age: Duration, how: Resolution) {
        let _renewing = self.renewing.write().await;
        for (source, client, receipts) in self.inflight_for(age) {
            let all = receipts.iter().map(|&receipt| (receipt, how)).collect();
            let good = client.topics().resolve(&source.topic, &source.group, all).await.unwrap_or_default();
            let lost = (0..receipts.len()).filter(|&index| good.get(index) != Some(&true));
            self.forget(&source, lost.map(|index| receipts[index]));
        }
    }

    fn inflight_for(&self, age: Duration) -> Vec<(Source, Arc<Client>, Vec<Receipt>)> {
        let mut state = self.state.lock();
        state.inflight.retain(|_, inflight| inflight.prune());
        let old = state
            .inflight
            .iter()
            .map(|(source, inflight)| (source.clone(), inflight.client.clone(), inflight.older_than(age)));
        old.filter(|(.., receipts)| !receipts.is_empty()).collect()
    }
}

impl Drop for SessionGuard {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.streams -= 1;
        let is_last = state.streams == 0;
        drop(state);
        if is_last {
            self.0.expire_soon();
        }
    }
}
