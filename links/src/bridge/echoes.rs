//! Recognising the bridge's own messages when a broker sends them back.
//!
//! Before MQTT 5, only a broker that knows bridges can be asked not to. Any other returns each message that matches one
//! of the bridge's subscriptions, once. If another client's equal message is taken for the echo, the echo stands in for it.

use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::time::Duration;

use crossdock_mqtt::client::Message;
use foldhash::HashMap;
use foldhash::quality::RandomState;
use tokio::time::Instant;

/// An echo that has not come by then is not expected any more.
const PATIENCE: Duration = Duration::from_secs(30);
const MAX_EXPECTED: usize = 100_000;

#[derive(Default)]
pub(super) struct Echoes {
    hasher: RandomState,
    /// The hashes of what was sent, oldest first.
    sent: VecDeque<(u64, Instant)>,
    /// For each hash in `sent`: how often it is there, and how many of those are still to come back.
    counts: HashMap<u64, (u32, u32)>,
}

impl Echoes {
    fn hash(&self, message: &Message<'_>) -> u64 {
        self.hasher.hash_one((&message.topic, message.payload))
    }

    pub(super) fn expect(&mut self, message: &Message<'_>) {
        self.forget_old();
        let hash = self.hash(message);
        self.sent.push_back((hash, Instant::now()));
        let (sent, awaited) = self.counts.entry(hash).or_default();
        (*sent, *awaited) = (*sent + 1, *awaited + 1);
    }

    /// Whether the message is an echo. That one is then no longer expected.
    pub(super) fn take(&mut self, message: &Message<'_>) -> bool {
        self.forget_old();
        let hash = self.hash(message);
        self.counts.get_mut(&hash).filter(|(_, awaited)| *awaited > 0).map(|(_, awaited)| *awaited -= 1).is_some()
    }

    fn forget_old(&mut self) {
        while let Some(&(hash, at)) = self.sent.front()
            && (self.sent.len() > MAX_EXPECTED || at.elapsed() > PATIENCE)
        {
            self.sent.pop_front();
            if let Some((sent, awaited)) = self.counts.remove(&hash).filter(|(sent, _)| *sent > 1) {
                self.counts.insert(hash, (sent - 1, awaited.min(sent - 1)));
            }
        }
    }
}
