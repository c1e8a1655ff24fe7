//! The messages that a link holds, and when each is sent. It has no connection and reads no clock.
//!
//! A message that a full queue has refused holds up those that would go the same way, and one of them asks again from
//! time to time. One that is refused for what it is, or finds no queue, is *parked*: it holds up nothing, and is sent
//! again less often.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::Duration;

use crossdock_amqp::client::{Message, Property};
use foldhash::fast::FixedState;
use foldhash::{HashMap, HashSet};
use tokio::time::Instant;

/// No more is taken from the source while this much is neither confirmed nor parked.
const MAX_BYTES: usize = 16 << 20;

/// Nor while this much is parked, unless that is only a few large messages.
const MAX_PARKED: usize = 100_000;
const MAX_PARKED_BYTES: usize = 64 << 20;
const FEW: usize = 4;

const FULL_DELAY: Duration = Duration::from_millis(250);
/// Where each try may leave one more copy in other queues, the delay doubles up to this.
const MAX_FULL_DELAY: Duration = Duration::from_secs(30);

/// A message that has been refused for this long may be too large for the queue ever to take, so smaller ones pass it.
const STUCK_AFTER: Duration = Duration::from_secs(3);

const PARKED_DELAY: Duration = Duration::from_millis(500);
const MAX_PARKED_DELAY: Duration = Duration::from_secs(8);
/// What each parked message adds to the least delay, so that retries never take most of the time.
const DELAY_PER_UNROUTABLE: Duration = Duration::from_millis(1);
const DELAY_PER_REFUSED: Duration = Duration::from_millis(20);

const MAX_KNOWN_KINDS: usize = 10_000;

/// How the destination behaves.
#[derive(Clone, Copy)]
pub(crate) struct Traits {
    /// It does not tell which of its queues have taken a message, and refuses one by closing the channel.
    pub is_remote: bool,
    pub has_many_queues: bool,
}

pub(crate) struct Entry<R> {
    pub message: Arc<Message>,
    /// What the caller needs once the message is safe.
    pub receipt: R,
    pub is_parked: bool,
    /// It may be the one that the destination has refused, so it is sent alone.
    is_suspect: bool,
    full_since: Option<Instant>,
}

/// What a full queue has refused on one route since the last retry.
struct FullRoute {
    smallest: usize,
    since: Instant,
}

pub(crate) struct Backlog<R> {
    traits: Traits,
    /// By number, which is the order of arrival. Each is in one of the four sets.
    entries: BTreeMap<u64, Entry<R>>,
    ready: BTreeSet<u64>,
    in_flight: BTreeSet<u64>,
    behind_full: BTreeSet<u64>,
    parked: BTreeSet<u64>,
    next_number: u64,
    /// Of the entries that are not parked, and of those that are.
    active_bytes: usize,
    parked_bytes: usize,
    parked_count: usize,
    /// How many may be in flight. It falls to one at a setback, and grows by one with each confirm.
    window: usize,
    is_alone_in_flight: bool,
    full_routes: HashMap<u64, FullRoute>,
    full_delay: Duration,
    full_retry_at: Option<Instant>,
    parked_delay: Duration,
    /// When the first of `parked` came there, and the least delay for all of them.
    parked_wait: Option<(Instant, Duration)>,
    /// The largest body and the kinds of message to which the destination has had no objection.
    largest_known: usize,
    known_kinds: HashSet<u64>,
    /// It has objected to something that was like others in all but perhaps its key.
    minds_keys: bool,
}

fn route_of(message: &Message) -> u64 {
    FixedState::default().hash_one((&message.exchange, &message.routing_key))
}

impl<R> Backlog<R> {
    pub(crate) fn new(traits: Traits) -> Self {
        Self {
            traits,
            entries: BTreeMap::new(),
            ready: BTreeSet::new(),
            in_flight: BTreeSet::new(),
            behind_full: BTreeSet::new(),
            parked: BTreeSet::new(),
            next_number: 0,
            active_bytes: 0,
            parked_bytes: 0,
            parked_count: 0,
            window: usize::MAX,
            is_alone_in_flight: false,
            full_routes: HashMap::default(),
            full_delay: FULL_DELAY,
            full_retry_at: None,
            parked_delay: PARKED_DELAY,
            parked_wait: None,
            largest_known: 0,
            known_kinds: HashSet::default(),
            minds_keys: false,
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(crate) fn parked_count(&self) -> usize {
        self.parked_count
    }

    pub(crate) fn has_in_flight(&self) -> bool {
        !self.in_flight.is_empty()
    }

    pub(crate) fn has_parked_too_much(&self) -> bool {
        self.parked_count >= MAX_PARKED || (self.parked_count >= FEW && self.parked_bytes >= MAX_PARKED_BYTES)
    }

    pub(crate) fn has_room(&self, prefetch: usize, now: Instant) -> bool {
        let stuck = self.stuck(now).and_then(|number| self.entries.get(&number));
        let count = self.entries.len() - self.parked_count - usize::from(stuck.is_some());
        let bytes = self.active_bytes - stuck.map_or(0, |entry| entry.message.size());
        count < prefetch && bytes < MAX_BYTES && !self.has_parked_too_much()
    }

    /// The oldest message that waits for a full queue, if it has for long. Like a parked one, it takes up no room.
    pub(crate) fn stuck(&self, now: Instant) -> Option<u64> {
        let number = *self.behind_full.first()?;
        let entry = self.entries.get(&number).filter(|entry| !entry.is_parked)?;
        (now >= entry.full_since? + STUCK_AFTER).then_some(number)
    }

    /// Since when the oldest of the messages that a full queue has refused is waiting.
    pub(crate) fn full_since(&self) -> Option<Instant> {
        let oldest = [&self.behind_full, &self.in_flight].into_iter().filter_map(BTreeSet::first);
        oldest.filter_map(|number| self.entries.get(number)?.full_since).min()
    }

    pub(crate) fn get_mut(&mut self, number: u64) -> Option<&mut Entry<R>> {
        self.entries.get_mut(&number)
    }

    /// Those that the destination has not taken, and that are not being sent now.
    pub(crate) fn waiting(&self) -> impl Iterator<Item = (u64, &Entry<R>)> {
        self.parked.iter().chain(&self.behind_full).filter_map(|&number| Some((number, self.entries.get(&number)?)))
    }

    pub(crate) fn push(&mut self, message: Message, receipt: R) {
        self.active_bytes += message.size();
        let entry =
            Entry { message: Arc::new(message), receipt, is_parked: false, is_suspect: false, full_since: None };
        self.entries.insert(self.next_number, entry);
        self.ready.insert(self.next_number);
        self.next_number += 1;
    }

    /// The next message to send, which from then on is in flight.
    pub(crate) fn poll_send(&mut self, now: Instant) -> Option<(u64, Arc<Message>)> {
        loop {
            let number = *self.ready.first()?;
            let entry = self.entries.get(&number)?;
            if self.is_behind_full(entry, now) {
                self.ready.remove(&number);
                self.behind_full.insert(number);
                continue;
            }
            // A closed channel leaves unknown which message it was about, and whether those before it have arrived.
            let goes_alone = self.traits.is_remote && (entry.is_suspect || !self.is_known(&entry.message));
            if self.has_in_flight() && (goes_alone || self.is_alone_in_flight || self.in_flight.len() >= self.window) {
                return None;
            }
            self.is_alone_in_flight = goes_alone;
            self.ready.remove(&number);
            self.in_flight.insert(number);
            return Some((number, entry.message.clone()));
        }
    }

    fn is_behind_full(&self, entry: &Entry<R>, now: Instant) -> bool {
        // In this broker the other queues can have it now, and will not get it again.
        let serves_others = self.traits.has_many_queues && !self.traits.is_remote && entry.full_since.is_none();
        if self.full_routes.is_empty() || serves_others {
            return false;
        }
        let full = self.full_routes.get(&route_of(&entry.message));
        full.is_some_and(|full| entry.message.body.len() >= full.smallest || now < full.since + STUCK_AFTER)
    }

    fn kind_of(&self, message: &Message) -> u64 {
        let key = self.minds_keys.then_some(&message.routing_key);
        FixedState::default().hash_one((&message.exchange, message.property(Property::UserId), key))
    }

    fn is_known(&self, message: &Message) -> bool {
        message.body.len() <= self.largest_known && self.known_kinds.contains(&self.kind_of(message))
    }

    /// The destination has answered for the message, and not closed the channel over it.
    fn land(&mut self, number: u64) -> Option<&mut Entry<R>> {
        let message = &self.entries.get(&number).filter(|_| self.in_flight.remove(&number))?.message;
        if self.traits.is_remote {
            let kind = self.kind_of(message);
            self.largest_known = self.largest_known.max(message.body.len());
            if self.known_kinds.len() == MAX_KNOWN_KINDS {
                self.known_kinds.clear();
            }
            self.known_kinds.insert(kind);
        }
        let entry = self.entries.get_mut(&number)?;
        entry.is_suspect = false;
        Some(entry)
    }

    pub(crate) fn handle_safe(&mut self, number: u64) -> Option<R> {
        if self.land(number)?.full_since.is_some() {
            self.full_delay = FULL_DELAY;
        }
        self.window = self.window.saturating_add(1);
        self.remove(number)
    }

    pub(crate) fn remove(&mut self, number: u64) -> Option<R> {
        let entry = self.entries.remove(&number)?;
        self.behind_full.remove(&number);
        self.parked.remove(&number);
        if entry.is_parked {
            self.parked_bytes -= entry.message.size();
            self.parked_count -= 1;
            self.parked_delay = PARKED_DELAY;
        } else {
            self.active_bytes -= entry.message.size();
        }
        Some(entry.receipt)
    }

    pub(crate) fn handle_full(&mut self, number: u64, now: Instant) {
        let Some(entry) = self.land(number) else { return };
        let since = *entry.full_since.get_or_insert(now);
        let (route, size) = (route_of(&entry.message), entry.message.body.len());
        let full = self.full_routes.entry(route).or_insert(FullRoute { smallest: size, since });
        full.smallest = full.smallest.min(size);
        full.since = full.since.min(since);
        self.behind_full.insert(number);
        self.window = 1;
        self.full_retry_at.get_or_insert(now + self.full_delay);
    }

    /// Returns whether the message is parked for the first time.
    pub(crate) fn handle_unroutable(&mut self, number: u64, now: Instant) -> bool {
        self.window = self.window.saturating_add(1);
        self.land(number).is_some() && self.park(number, DELAY_PER_UNROUTABLE, now)
    }

    /// Returns whether the message is parked for the first time.
    pub(crate) fn handle_refused(&mut self, number: u64, now: Instant) -> bool {
        let Some(entry) = self.entries.get_mut(&number).filter(|_| self.in_flight.remove(&number)) else {
            return false;
        };
        entry.is_suspect = true;
        self.park(number, DELAY_PER_REFUSED, now)
    }

    /// The destination has refused one of those in flight. Returns its number if that is known, for
    /// [`Self::handle_refused`]. Otherwise each is sent again alone.
    pub(crate) fn handle_aborted(&mut self) -> Option<u64> {
        if self.in_flight.len() <= 1 {
            return self.in_flight.first().copied();
        }
        self.minds_keys = true;
        for number in &self.in_flight {
            if let Some(entry) = self.entries.get_mut(number) {
                entry.is_suspect = true;
            }
        }
        self.ready.append(&mut self.in_flight);
        None
    }

    /// What was in flight goes to the next connection, whose broker may be another.
    pub(crate) fn handle_disconnect(&mut self) {
        self.ready.append(&mut self.in_flight);
        self.window = 1;
        self.largest_known = 0;
        self.known_kinds.clear();
    }

    pub(crate) fn set_remote(&mut self, is_remote: bool) {
        self.traits.is_remote = is_remote;
    }

    fn park(&mut self, number: u64, delay: Duration, now: Instant) -> bool {
        let Some(entry) = self.entries.get_mut(&number) else { return false };
        self.parked.insert(number);
        self.parked_wait.get_or_insert((now, Duration::ZERO)).1 += delay;
        let is_new = !std::mem::replace(&mut entry.is_parked, true);
        if is_new {
            self.active_bytes -= entry.message.size();
            self.parked_bytes += entry.message.size();
            self.parked_count += 1;
        }
        is_new
    }

    fn parked_retry_at(&self) -> Option<Instant> {
        self.parked_wait.map(|(since, least)| since + least.max(self.parked_delay))
    }

    /// When the caller should next call [`Self::handle_timeout`].
    pub(crate) fn poll_timeout(&self) -> Option<Instant> {
        self.full_retry_at.into_iter().chain(self.parked_retry_at()).min()
    }

    pub(crate) fn handle_timeout(&mut self, now: Instant) {
        if self.full_retry_at.take_if(|due| *due <= now).is_some() {
            self.full_routes.clear();
            self.ready.append(&mut self.behind_full);
            self.window = 1;
            if self.traits.is_remote && self.traits.has_many_queues {
                self.full_delay = MAX_FULL_DELAY.min(self.full_delay * 2);
            }
        }
        if self.parked_retry_at().is_some_and(|due| due <= now) {
            self.parked_wait = None;
            self.ready.append(&mut self.parked);
            self.parked_delay = MAX_PARKED_DELAY.min(self.parked_delay * 2);
        }
    }
}

#[cfg(test)]
mod tests;
