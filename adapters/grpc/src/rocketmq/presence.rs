//! What ties one client's calls together: the messages that are kept invisible for it, and the topics about whose
//! transactions it can be asked.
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
use super::held::{Held, Predecessor, PushPoll};
use crate::rocketmq_v2::{Code, Status};

/// A push consumer's message is invisible for this long at a time.
pub(super) const LEASE: Duration = Duration::from_secs(30);
const RENEW_EVERY: Duration = Duration::from_secs(10);

/// A client without a telemetry stream counts as gone after this.
const LONGEST_SILENCE: Duration = Duration::from_secs(60);

/// How long a client has to call again after its stream has ended or it has said goodbye. It may still be at work.
const RETURN_TIMEOUT: Duration = Duration::from_secs(5);

const MAX_HELD: usize = 100_000;
const MAX_TOPICS: usize = 10_000;

/// With the user, so that nobody can act for another's client.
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
pub(super) struct Presences(Mutex<HashMap<ClientKey, Arc<Presence>>>);

pub(super) struct Presence {
    state: Mutex<State>,
    /// Each with its vhost.
    pub topics: watch::Sender<BTreeSet<(String, String)>>,
    /// Cancelled when the client says that it has stopped. It then gets no more messages and no more checks.
    pub terminated: CancellationToken,
    /// Written while leases are renewed, so that no renewal overtakes the client's word on a message.
    renewing: RwLock<()>,
    leaving: Notify,
}

struct State {
    streams: usize,
    /// Unless it has a stream by then.
    gone_at: Instant,
    held: HashMap<Source, Held>,
}

/// Keeps a client present while its telemetry stream is open.
pub(super) struct Attendance(pub Arc<Presence>);

impl Presences {
    /// It also counts as a sign of life.
    pub(super) fn find(&self, key: &ClientKey) -> Option<Arc<Presence>> {
        self.0.lock().get(key).inspect(|presence| presence.show_life()).cloned()
    }

    pub(super) fn get(self: &Arc<Self>, key: &ClientKey) -> Arc<Presence> {
        let mut all = self.0.lock();
        let presence = all.entry(key.clone()).or_insert_with(|| {
            let state = Mutex::new(State { streams: 0, gone_at: Instant::now(), held: HashMap::default() });
            let (topics, terminated, renewing, leaving) = Default::default();
            let presence = Arc::new(Presence { state, topics, terminated, renewing, leaving });
            tokio::spawn(self.clone().look_after(key.clone(), presence.clone()));
            presence
        });
        presence.show_life();
        presence.clone()
    }

    /// For a new telemetry stream. A client that has stopped may start again under its id.
    pub(super) fn attend(self: &Arc<Self>, key: &ClientKey) -> Attendance {
        let mut all = self.0.lock();
        if all.get(key).is_some_and(|presence| presence.terminated.is_cancelled()) {
            all.remove(key);
        }
        drop(all);
        let presence = self.get(key);
        presence.state.lock().streams += 1;
        Attendance(presence)
    }

    pub(super) fn terminate(self: &Arc<Self>, key: &ClientKey) {
        let presence = self.get(key);
        presence.terminated.cancel();
        presence.expect_return();
    }

    async fn look_after(self: Arc<Self>, key: ClientKey, presence: Arc<Presence>) {
        let mut renew_at = Instant::now() + RENEW_EVERY;
        loop {
            let wake_at = presence.gone_at().map_or(renew_at, |gone_at| gone_at.min(renew_at));
            let _ = tokio::time::timeout_at(wake_at, presence.leaving.notified()).await;
            if self.remove_if_gone(&key, &presence) {
                // What a client leaves when it stops in order has mostly just waited in its cache.
                let has_stopped = presence.terminated.is_cancelled();
                let how = if has_stopped { Resolution::Release } else { Resolution::Hide(Duration::ZERO) };
                return presence.resolve_held(Duration::ZERO, how).await;
            }
            if Instant::now() >= renew_at {
                renew_at = Instant::now() + RENEW_EVERY;
                // One that is younger lasts until the next round.
                presence.resolve_held(RENEW_EVERY / 2, Resolution::Hide(LEASE)).await;
            }
        }
    }

    fn remove_if_gone(&self, key: &ClientKey, presence: &Arc<Presence>) -> bool {
        let mut all = self.0.lock();
        let is_gone = presence.gone_at().is_some_and(|gone_at| gone_at <= Instant::now());
        if is_gone && all.get(key).is_some_and(|current| Arc::ptr_eq(current, presence)) {
            all.remove(key);
        }
        is_gone
    }
}

impl Presence {
    /// `None` while a stream vouches for it. Go's client leaves its stream open when it stops.
    fn gone_at(&self) -> Option<Instant> {
        let state = self.state.lock();
        (state.streams == 0 || self.terminated.is_cancelled()).then_some(state.gone_at)
    }

    fn show_life(&self) {
        let silence = if self.terminated.is_cancelled() { RETURN_TIMEOUT } else { LONGEST_SILENCE };
        self.state.lock().gone_at = Instant::now() + silence;
    }

    fn expect_return(&self) {
        self.state.lock().gone_at = Instant::now() + RETURN_TIMEOUT;
        self.leaving.notify_one();
    }

    pub(super) fn produces(&self, vhost: &str, topic: &str) {
        self.topics.send_if_modified(|topics| topics.len() < MAX_TOPICS && topics.insert((vhost.into(), topic.into())));
    }

    /// Notes a push consumer's poll, and returns what has become of the answer to its last one.
    pub(super) fn begin_poll(&self, source: &Source, client: &Arc<Client>, poll: &PushPoll) -> Result<Predecessor> {
        let mut state = self.state.lock();
        if state.held.values().map(Held::len).sum::<usize>() >= MAX_HELD {
            return Err(Status::new(
                Code::TooManyRequests,
                format!("the client holds {MAX_HELD} unacknowledged messages"),
            ));
        }
        Ok(state.held.entry(source.clone()).or_insert_with(|| Held::new(client.clone())).begin_poll(poll))
    }

    /// Returns false if the client has given up on this poll, or has stopped.
    pub(super) fn hold(&self, source: &Source, client: &Arc<Client>, poll: PushPoll, received: &[Received]) -> bool {
        let mut state = self.state.lock();
        let is_wanted = !poll.superseded.is_cancelled() && !self.terminated.is_cancelled();
        if is_wanted {
            state.held.entry(source.clone()).or_insert_with(|| Held::new(client.clone())).add(poll, received);
        }
        is_wanted
    }

    /// Once this returns, the leases are renewed no more.
    pub(super) async fn let_go(&self, source: &Source, receipts: impl Iterator<Item = Receipt>) {
        let _no_renewal = self.renewing.read().await;
        self.forget(source, receipts);
    }

    fn forget(&self, source: &Source, receipts: impl Iterator<Item = Receipt>) {
        if let Some(held) = self.state.lock().held.get_mut(source) {
            held.remove(receipts);
        }
    }

    /// For the messages that it has held for `age`.
    async fn resolve_held(&self, age: Duration, how: Resolution) {
        let _renewing = self.renewing.write().await;
        for (source, client, receipts) in self.held_for(age) {
            let all = receipts.iter().map(|&receipt| (receipt, how)).collect();
            let good = client.topics().resolve(&source.topic, &source.group, all).await.unwrap_or_default();
            let lost = (0..receipts.len()).filter(|&index| good.get(index) != Some(&true));
            self.forget(&source, lost.map(|index| receipts[index]));
        }
    }

    fn held_for(&self, age: Duration) -> Vec<(Source, Arc<Client>, Vec<Receipt>)> {
        let mut state = self.state.lock();
        state.held.retain(|_, held| held.prune());
        let old = state.held.iter().map(|(source, held)| (source.clone(), held.client.clone(), held.older_than(age)));
        old.filter(|(.., receipts)| !receipts.is_empty()).collect()
    }
}

impl Drop for Attendance {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.streams -= 1;
        let is_last = state.streams == 0;
        drop(state);
        if is_last {
            self.0.expect_return();
        }
    }
}
