//! The messages that a link holds, and when each is sent. This is a state machine without I/O or a clock.
//!
//! A message that a full queue has refused blocks those with the same route, and one of them is retried from time to
//! time. A message that is unroutable, or refused for its content, is *parked*: it blocks nothing, and is retried less
//! often.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::Duration;

use crossdock_amqp::client::{Message, Property};
use foldhash::fast::FixedState;
use foldhash::{HashMap, HashSet};
use tokio::time::Instant;

/// The link takes no more from its source while this many bytes are neither confirmed nor parked.
const MAX_BYTES: usize = 16 << 20;

/// The link takes no more while this much is parked, unless that is only a few large messages.
const MAX_PARKED: usize = 100_000;
const MAX_PARKED_BYTES: usize = 64 << 20;
const MIN_PARKED_TO_BLOCK: usize = 4;

const FULL_RETRY_DELAY: Duration = Duration::from_millis(250);
/// If each retry may leave another copy in other queues, the delay doubles up to this.
const MAX_FULL_RETRY_DELAY: Duration = Duration::from_secs(30);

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
pub(crate) struct DestinationTraits {
    /// A remote broker does not tell which queues took a message, and refuses a message by closing the channel.
    pub is_remote: bool,
    pub has_many_queues: bool,
}

pub(crate) struct BacklogEntry<R> {
    pub message: Arc<Message>,
    /// What the caller needs once the message is confirmed.
    pub pending_ack: R,
    pub is_parked: bool,
    /// The destination may have closed the channel over this message, so it is sent alone.
    is_suspect: bool,
    full_since: Option<Instant>,
}

/// What a full queue has refused on one route since the last retry.
struct FullRoute {
    smallest: usize,
    since: Instant,
}

pub(crate) struct Backlog<R> {
    behavior: DestinationTraits,
    /// The messages by number, which is their order of arrival. Each is in exactly one of the next four sets.
    entries: BTreeMap<u64, BacklogEntry<R>>,
    ready: BTreeSet<u64>,
    in_flight: BTreeSet<u64>,
    behind_full: BTreeSet<u64>,
    parked: BTreeSet<u64>,
    next_number: u64,
    /// The size of the entries that are not parked.
    active_bytes: usize,
    parked_bytes: usize,
    parked_count: usize,
    /// How many messages may be in flight. It falls to one after a nack or a disconnect, and grows by one with each
    /// confirm.
    window: usize,
    is_alone_in_flight: bool,
    full_routes: HashMap<u64, FullRoute>,
    full_delay: Duration,
    full_retry_at: Option<Instant>,
    parked_delay: Duration,
    /// When the first of `parked` was parked, and the minimum delay before all of them are retried.
    parked_wait: Option<(Instant, Duration)>,
    /// The largest body, and the kinds of message, that the destination has accepted so far.
    largest_known: usize,
    known_kinds: HashSet<u64>,
    /// The destination has refused a message of a known kind, so the routing key counts towards the kind from then on.
    depends_on_key: bool,
}

fn route_of(message: &Message) -> u64 {
    FixedState::default().hash_one((&message.exchange, &message.routing_key))
}

impl<R> Backlog<R> {
    pub(crate) fn new(behavior: DestinationTraits) -> Self {
        Self {
            behavior,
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
            full_delay: FULL_RETRY_DELAY,
            full_retry_at: None,
            parked_delay: PARKED_DELAY,
            parked_wait: None,
            largest_known: 0,
            known_kinds: HashSet::default(),
            depends_on_key: false,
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
        self.parked_count >= MAX_PARKED
            || (self.parked_count >= MIN_PARKED_TO_BLOCK && self.parked_bytes >= MAX_PARKED_BYTES)
    }

    pub(crate) fn has_room(&self, prefetch: usize, now: Instant) -> bool {
        let stuck = self.stuck(now).and_then(|number| self.entries.get(&number));
        let count = self.entries.len() - self.parked_count - usize::from(stuck.is_some());
        let bytes = self.active_bytes - stuck.map_or(0, |entry| entry.message.size());
        count < prefetch && bytes < MAX_BYTES && !self.has_parked_too_much()
    }

    pub(crate) fn bytes(&self) -> usize {
        self.active_bytes + self.parked_bytes
    }

    /// The oldest message that waits for a full queue, if it has for long. Like a parked one, it takes up no room.
    pub(crate) fn stuck(&self, now: Instant) -> Option<u64> {
        let number = *self.behind_full.first()?;
        let entry = self.entries.get(&number).filter(|entry| !entry.is_parked)?;
        (now >= entry.full_since? + STUCK_AFTER).then_some(number)
    }

    /// When a full queue first refused the oldest message that is still waiting for it.
    pub(crate) fn full_since(&self) -> Option<Instant> {
        let oldest = [&self.behind_full, &self.in_flight].into_iter().filter_map(BTreeSet::first);
        oldest.filter_map(|number| self.entries.get(number)?.full_since).min()
    }

    pub(crate) fn get_mut(&mut self, number: u64) -> Option<&mut BacklogEntry<R>> {
        self.entries.get_mut(&number)
    }

    /// The messages that the destination has not taken, and that are not in flight.
    pub(crate) fn waiting(&self) -> impl Iterator<Item = (u64, &BacklogEntry<R>)> {
        self.parked.iter().chain(&self.behind_full).filter_map(|&number| Some((number, self.entries.get(&number)?)))
    }

    pub(crate) fn push(&mut self, message: Message, pending_ack: R) {
        self.active_bytes += message.size();
        let entry = BacklogEntry {
            message: Arc::new(message),
            pending_ack,
            is_parked: false,
            is_suspect: false,
            full_since: None,
        };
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
            // A closed channel does not tell which message caused it, or whether earlier ones have arrived.
            let goes_alone = self.behavior.is_remote && (entry.is_suspect || !self.is_known(&entry.message));
            if self.has_in_flight() && (goes_alone || self.is_alone_in_flight || self.in_flight.len() >= self.window) {
                return None;
            }
            self.is_alone_in_flight = goes_alone;
            self.ready.remove(&number);
            self.in_flight.insert(number);
            return Some((number, entry.message.clone()));
        }
    }

    fn is_behind_full(&self, entry: &BacklogEntry<R>, now: Instant) -> bool {
        // A local exchange's other queues can take the message now, and will not get it again on a retry.
        let serves_others = self.behavior.has_many_queues && !self.behavior.is_remote && entry.full_since.is_none();
        if self.full_routes.is_empty() || serves_others {
            return false;
        }
        let full = self.full_routes.get(&route_of(&entry.message));
        full.is_some_and(|full| entry.message.body.len() >= full.smallest || now < full.since + STUCK_AFTER)
    }

    fn kind_of(&self, message: &Message) -> u64 {
        let key = self.depends_on_key.then_some(&message.routing_key);
        FixedState::default().hash_one((&message.exchange, message.property(Property::UserId), key))
    }

    fn is_known(&self, message: &Message) -> bool {
        message.body.len() <= self.largest_known && self.known_kinds.contains(&self.kind_of(message))
    }

    /// Takes a message out of flight, after the destination has answered without closing the channel.
    fn take_answered(&mut self, number: u64) -> Option<&mut BacklogEntry<R>> {
        let message = &self.entries.get(&number).filter(|_| self.in_flight.remove(&number))?.message;
        if self.behavior.is_remote {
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

    pub(crate) fn handle_confirmed(&mut self, number: u64) -> Option<R> {
        if self.take_answered(number)?.full_since.is_some() {
            self.full_delay = FULL_RETRY_DELAY;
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
        Some(entry.pending_ack)
    }

    pub(crate) fn handle_full(&mut self, number: u64, now: Instant) {
        let Some(entry) = self.take_answered(number) else { return };
        let since = *entry.full_since.get_or_insert(now);
        let route = route_of(&entry.message);
        let size = entry.message.body.len();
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
        self.take_answered(number).is_some() && self.park(number, DELAY_PER_UNROUTABLE, now)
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
        self.depends_on_key = true;
        for number in &self.in_flight {
            if let Some(entry) = self.entries.get_mut(number) {
                entry.is_suspect = true;
            }
        }
        self.ready.append(&mut self.in_flight);
        None
    }

    /// Messages in flight are sent again on the next connection, which may be to another broker.
    pub(crate) fn handle_disconnect(&mut self) {
        self.ready.append(&mut self.in_flight);
        self.window = 1;
        self.largest_known = 0;
        self.known_kinds.clear();
    }

    pub(crate) fn set_remote(&mut self, is_remote: bool) {
        self.behavior.is_remote = is_remote;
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
            if self.behavior.is_remote && self.behavior.has_many_queues {
                self.full_delay = MAX_FULL_RETRY_DELAY.min(self.full_delay * 2);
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
