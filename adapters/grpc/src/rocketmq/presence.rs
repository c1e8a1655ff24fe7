//! What ties one client's calls together: the messages that are kept invisible for it, and the topics about whose
//! transactions it can be asked.
//!
//! None of it has to survive this node. A lease that nobody renews ends by itself.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use crossdock_core::Client;
use crossdock_core::topics::{Receipt, Resolution};
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::{Notify, RwLock, watch};
use tokio::time::Instant;

use super::Result;
use crate::rocketmq_v2::{Code, Status};

/// A push consumer's message is invisible for this long at a time.
pub(super) const LEASE: Duration = Duration::from_secs(30);
const RENEW_EVERY: Duration = Duration::from_secs(10);

/// So that a handler that hangs does not keep a message for ever.
const LONGEST_HOLD: Duration = Duration::from_secs(3 * 3600);

/// A client without a telemetry stream counts as gone after this.
const LONGEST_SILENCE: Duration = Duration::from_secs(60);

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
    /// Written while leases are renewed, so that no renewal overtakes the client's word on a message.
    renewing: RwLock<()>,
    stream_ended: Notify,
}

struct State {
    streams: usize,
    /// Unless it has a stream by then.
    gone_at: Instant,
    held: HashMap<Source, Held>,
}

struct Held {
    client: Arc<Client>,
    since: HashMap<Receipt, Instant>,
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
            let (topics, renewing, stream_ended) = Default::default();
            let presence = Arc::new(Presence { state, topics, renewing, stream_ended });
            tokio::spawn(self.clone().look_after(key.clone(), presence.clone()));
            presence
        });
        presence.show_life();
        presence.clone()
    }

    async fn look_after(self: Arc<Self>, key: ClientKey, presence: Arc<Presence>) {
        loop {
            let _ = tokio::time::timeout(RENEW_EVERY, presence.stream_ended.notified()).await;
            if self.remove_if_gone(&key, &presence) {
                return presence.hide_held(Duration::ZERO, Duration::ZERO).await;
            }
            // One that is younger lasts until the next round.
            presence.hide_held(RENEW_EVERY / 2, LEASE).await;
        }
    }

    fn remove_if_gone(&self, key: &ClientKey, presence: &Presence) -> bool {
        let (mut all, state) = (self.0.lock(), presence.state.lock());
        state.streams == 0 && state.gone_at <= Instant::now() && all.remove(key).is_some()
    }
}

impl Presence {
    fn show_life(&self) {
        self.state.lock().gone_at = Instant::now() + LONGEST_SILENCE;
    }

    pub(super) fn attend(self: Arc<Self>) -> Attendance {
        self.state.lock().streams += 1;
        Attendance(self)
    }

    pub(super) fn produces(&self, vhost: &str, topic: &str) {
        self.topics.send_if_modified(|topics| topics.len() < MAX_TOPICS && topics.insert((vhost.into(), topic.into())));
    }

    pub(super) fn check_room(&self) -> Result<()> {
        if self.state.lock().held.values().map(|held| held.since.len()).sum::<usize>() < MAX_HELD {
            return Ok(());
        }
        Err(Status::new(Code::TooManyRequests, format!("the client holds {MAX_HELD} unacknowledged messages")))
    }

    pub(super) fn hold(&self, source: Source, client: Client, receipts: impl Iterator<Item = Receipt>) {
        let (mut state, now) = (self.state.lock(), Instant::now());
        let held =
            state.held.entry(source).or_insert_with(|| Held { client: client.into(), since: HashMap::default() });
        held.since.extend(receipts.map(|receipt| (receipt, now)));
    }

    /// Once this returns, the leases are renewed no more.
    pub(super) async fn let_go(&self, source: &Source, receipts: impl Iterator<Item = Receipt>) {
        let _no_renewal = self.renewing.read().await;
        self.forget(source, receipts);
    }

    fn forget(&self, source: &Source, receipts: impl Iterator<Item = Receipt>) {
        if let Some(held) = self.state.lock().held.get_mut(source) {
            receipts.for_each(|receipt| _ = held.since.remove(&receipt));
        }
    }

    /// Gives the messages that it has held for `age` a new invisible `time`.
    async fn hide_held(&self, age: Duration, time: Duration) {
        let _renewing = self.renewing.write().await;
        for (source, client, receipts) in self.held_for(age) {
            let all = receipts.iter().map(|&receipt| (receipt, Resolution::Hide(time))).collect();
            let good = client.resolve(&source.topic, &source.group, all).await.unwrap_or_default();
            let lost = (0..receipts.len()).filter(|&index| good.get(index) != Some(&true));
            self.forget(&source, lost.map(|index| receipts[index]));
        }
    }

    fn held_for(&self, age: Duration) -> Vec<(Source, Arc<Client>, Vec<Receipt>)> {
        let (mut state, now) = (self.state.lock(), Instant::now());
        state.held.retain(|_, held| {
            held.since.retain(|_, since| now - *since < LONGEST_HOLD);
            !held.since.is_empty()
        });
        let old = state.held.iter().map(|(source, held)| {
            let receipts = held.since.iter().filter(|(_, since)| now - **since >= age).map(|(&receipt, _)| receipt);
            (source.clone(), held.client.clone(), receipts.collect::<Vec<_>>())
        });
        old.filter(|(.., receipts)| !receipts.is_empty()).collect()
    }
}

impl Drop for Attendance {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.streams -= 1;
        if state.streams == 0 {
            state.gone_at = Instant::now();
            self.0.stream_ended.notify_one();
        }
    }
}
