//! The one budget over the memory that clients can make the broker hold.
//!
//! Memory is counted by a [`Charge`], which gives it back when it is dropped. Message bodies carry their charge inside
//! their allocation ([`Charge::attach`]), so a body counts once, however many caches and connections share it.
//!
//! | Used | What happens |
//! | --- | --- |
//! | Below three quarters | Nothing |
//! | Above that, the budget is *tight* | Publishers wait, and caches shrink. Consumers and acknowledgements go on. |
//! | At the limit | Reads that would not fit wait, or are refused |

use std::future::poll_fn;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::task::{Poll, Waker};

use crate::types::hash::HashMap;
use bytes::Bytes;
use parking_lot::Mutex;

use super::intake::Turns;
use super::share::Share;
use super::shortage::Shortage;

/// From this size on, a message is paced on its way in, and shared on its way out. Below it, a copy costs less.
pub const LARGE_MESSAGE: usize = 64 << 10;

/// What memory is used for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MemoryUse {
    /// Messages that have partly arrived.
    Incoming,
    /// Published messages: in the cache, on their way to the disk, or on their way to consumers.
    Messages,
    /// Messages that were read back from the disk, for consumers, browsing and look-ups.
    Reads,
    /// Connections' own output buffers. The bodies that they share count where they came from.
    Outgoing,
    /// Transactions that are not committed yet.
    Transactions,
    /// What shovels and federation links have taken from other brokers.
    Links,
    /// What queues keep about single messages: recent entries, messages in flight, order keys and dedup ids.
    Queues,
    /// Large batches that are decoded or wait for that, and HTTP answers with messages that are not sent yet.
    Requests,
    /// MQTT wills, unless they are small.
    Wills,
}

impl MemoryUse {
    pub const ALL: [Self; 9] = [
        Self::Incoming,
        Self::Messages,
        Self::Reads,
        Self::Outgoing,
        Self::Transactions,
        Self::Links,
        Self::Queues,
        Self::Requests,
        Self::Wills,
    ];

    /// As metrics and the HTTP API show it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Incoming => "incoming",
            Self::Messages => "messages",
            Self::Reads => "reads",
            Self::Outgoing => "outgoing",
            Self::Transactions => "transactions",
            Self::Links => "links",
            Self::Queues => "queues",
            Self::Requests => "requests",
            Self::Wills => "wills",
        }
    }
}

/// A handle to a broker's memory budget. Clones share it.
#[derive(Clone)]
pub struct MemoryBudget(Arc<Inner>);

struct Inner {
    limit: usize,
    used: AtomicUsize,
    by_use: [AtomicUsize; MemoryUse::ALL.len()],
    /// Spares a release the lock while nobody waits.
    has_waiters: AtomicBool,
    /// By task, each with the use at or below which it is woken.
    waiters: Mutex<HashMap<usize, (usize, Waker)>>,
    /// The highest of those.
    wake_at: AtomicUsize,
    turns: Mutex<Turns>,
    shortage: Shortage,
    answers: Share,
    batches: Share,
}

/// Memory that counts against the budget until this is dropped.
#[must_use]
pub struct Charge {
    budget: MemoryBudget,
    usage: MemoryUse,
    bytes: usize,
}

impl MemoryBudget {
    pub fn new(limit: usize) -> Self {
        Self::for_messages_up_to(limit, limit / 4)
    }

    pub(crate) fn for_messages_up_to(limit: usize, max_message_size: usize) -> Self {
        Self(Arc::new(Inner {
            limit,
            used: AtomicUsize::new(0),
            by_use: Default::default(),
            has_waiters: AtomicBool::new(false),
            waiters: Mutex::default(),
            wake_at: AtomicUsize::new(0),
            turns: Mutex::new(Turns::new(max_message_size)),
            shortage: Shortage::default(),
            answers: Share::new(limit / 4),
            batches: Share::new(limit / 8),
        }))
    }

    pub(super) fn turns(&self) -> &Mutex<Turns> {
        &self.0.turns
    }

    pub(super) fn shortage(&self) -> &Shortage {
        &self.0.shortage
    }

    pub(super) fn answers(&self) -> &Share {
        &self.0.answers
    }

    pub(super) fn batches(&self) -> &Share {
        &self.0.batches
    }

    pub fn limit(&self) -> usize {
        self.0.limit
    }

    #[inline]
    pub fn used(&self) -> usize {
        self.0.used.load(SeqCst)
    }

    pub fn used_for(&self, usage: MemoryUse) -> usize {
        self.0.by_use[usage as usize].load(Relaxed)
    }

    /// The most that can be used before the budget is tight.
    #[inline]
    pub fn publish_limit(&self) -> usize {
        self.0.limit / 4 * 3
    }

    /// Whether publishers should wait.
    #[inline]
    pub fn is_tight(&self) -> bool {
        self.used() > self.publish_limit()
    }

    /// Counts memory without asking. It is for what is already allocated, in steps that are small beside the budget.
    #[inline]
    pub fn charge(&self, usage: MemoryUse, bytes: usize) -> Charge {
        let mut charge = Charge { budget: self.clone(), usage, bytes: 0 };
        charge.set(bytes);
        charge
    }

    /// Returns `None` if that would take the use above `ceiling`, which is [`Self::limit`] or [`Self::publish_limit`].
    pub fn try_reserve(&self, usage: MemoryUse, bytes: usize, ceiling: usize) -> Option<Charge> {
        self.0.used.fetch_update(SeqCst, SeqCst, |used| used.checked_add(bytes).filter(|&sum| sum <= ceiling)).ok()?;
        self.0.by_use[usage as usize].fetch_add(bytes, Relaxed);
        Some(Charge { budget: self.clone(), usage, bytes })
    }

    /// Returns `None` if that would take this one use above `share`, unless nothing else has any of it.
    pub(crate) fn try_reserve_share(&self, usage: MemoryUse, bytes: usize, share: usize) -> Option<Charge> {
        let add = |used: usize| Some(used + bytes).filter(|&sum| sum <= share || used == 0);
        self.0.by_use[usage as usize].fetch_update(Relaxed, Relaxed, add).ok()?;
        self.0.used.fetch_add(bytes, SeqCst);
        Some(Charge { budget: self.clone(), usage, bytes })
    }

    /// Waits until [`Self::try_reserve`] succeeds. `bytes` must not be above `ceiling`.
    pub async fn reserve(&self, usage: MemoryUse, bytes: usize, ceiling: usize) -> Charge {
        poll_fn(|cx| match self.try_reserve(usage, bytes, ceiling) {
            Some(charge) => Poll::Ready(charge),
            None => {
                self.wake_at(ceiling.saturating_sub(bytes), cx.waker());
                Poll::Pending
            }
        })
        .await
    }

    /// Wakes `waker` once, as soon as no more than `used` bytes are in use.
    pub fn wake_at(&self, used: usize, waker: &Waker) {
        let mut waiters = self.0.waiters.lock();
        // A task that is polled again while it waits keeps its one entry.
        let entry = waiters.entry(waker.data().addr()).or_insert_with(|| (used, waker.clone()));
        entry.0 = entry.0.max(used);
        self.0.wake_at.fetch_max(used, SeqCst);
        self.0.has_waiters.store(true, SeqCst);
        drop(waiters);
        self.wake_waiters();
    }

    #[inline]
    fn wake_waiters(&self) {
        if self.0.has_waiters.load(SeqCst) && self.used() <= self.0.wake_at.load(SeqCst) {
            self.wake_ready_waiters();
        }
    }

    #[cold]
    fn wake_ready_waiters(&self) {
        let mut waiters = self.0.waiters.lock();
        let used = self.used();
        let ready: Vec<_> = waiters.extract_if(|_, (at, _)| used <= *at).map(|(_, (_, waker))| waker).collect();
        self.0.wake_at.store(waiters.values().map(|&(at, _)| at).max().unwrap_or(0), SeqCst);
        self.0.has_waiters.store(!waiters.is_empty(), SeqCst);
        drop(waiters);
        for waker in ready {
            waker.wake();
        }
    }
}

impl Charge {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn budget(&self) -> &MemoryBudget {
        &self.budget
    }

    /// Makes it count this many bytes, without asking.
    #[inline]
    pub fn set(&mut self, bytes: usize) {
        let inner = &self.budget.0;
        let before = mem::replace(&mut self.bytes, bytes);
        if bytes > before {
            inner.used.fetch_add(bytes - before, SeqCst);
            inner.by_use[self.usage as usize].fetch_add(bytes - before, Relaxed);
        } else if bytes < before {
            inner.by_use[self.usage as usize].fetch_sub(before - bytes, Relaxed);
            inner.used.fetch_sub(before - bytes, SeqCst);
            self.budget.wake_waiters();
        }
    }

    /// Takes over a charge for the same use.
    pub(crate) fn merge(&mut self, mut other: Self) {
        self.bytes += mem::take(&mut other.bytes);
    }

    /// Moves up to `bytes` of it into a charge of their own.
    pub fn split_off(&mut self, bytes: usize) -> Self {
        let bytes = bytes.min(self.bytes);
        self.bytes -= bytes;
        Self { budget: self.budget.clone(), usage: self.usage, bytes }
    }

    /// Shares `buffer`. Its capacity counts until the last slice of the result is dropped.
    pub fn attach(mut self, buffer: Vec<u8>) -> Bytes {
        self.set(buffer.capacity());
        Bytes::from_owner(ChargedBuffer { buffer, _charge: self })
    }

    /// Keeps the charge as it is until the last slice of the result is dropped.
    pub fn tie_to(self, bytes: Bytes) -> Bytes {
        Bytes::from_owner(ChargedBuffer { buffer: bytes, _charge: self })
    }
}

impl Drop for Charge {
    #[inline]
    fn drop(&mut self) {
        self.set(0);
    }
}

struct ChargedBuffer<B> {
    buffer: B,
    _charge: Charge,
}

impl<B: AsRef<[u8]>> AsRef<[u8]> for ChargedBuffer<B> {
    fn as_ref(&self) -> &[u8] {
        self.buffer.as_ref()
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;
    use std::task::{Context, Wake};

    use super::*;

    #[derive(Default)]
    struct Wakes(AtomicUsize);

    impl Wake for Wakes {
        fn wake(self: Arc<Self>) {
            self.0.fetch_add(1, SeqCst);
        }
    }

    #[test]
    fn shared_body_counts_once_until_its_last_slice_goes() {
        let budget = MemoryBudget::new(1000);
        let body = budget.charge(MemoryUse::Messages, 0).attach(vec![7; 300]);
        let slices = [body.slice(..1), body.slice(1..)];
        drop(body);
        assert_eq!((budget.used(), budget.used_for(MemoryUse::Messages)), (300, 300));
        drop(slices);
        assert_eq!(budget.used(), 0);
    }

    #[test]
    fn reservation_waits_until_it_fits() {
        let budget = MemoryBudget::new(1000);
        let mut held = budget.charge(MemoryUse::Messages, 900);
        assert!(budget.is_tight());
        let wakes = Arc::new(Wakes::default());
        let waker = Waker::from(wakes.clone());
        let mut reserving = pin!(budget.reserve(MemoryUse::Reads, 400, budget.limit()));
        assert!(reserving.as_mut().poll(&mut Context::from_waker(&waker)).is_pending());
        held.set(601);
        assert_eq!(wakes.0.load(SeqCst), 0);
        held.set(600);
        assert_eq!(wakes.0.load(SeqCst), 1);
        let reserved = reserving.poll(&mut Context::from_waker(&waker));
        assert!(reserved.is_ready());
        assert_eq!(budget.used(), 1000);
    }
}
