//! The mailbox through which shards pass events to a client.

use std::mem;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;

use parking_lot::{Mutex, MutexGuard};

use super::delivery::Event;
use super::ids::ConsumerId;

/// Bytes of deliveries that may wait for one client. A client that stops collecting them gets no more.
const WINDOW: usize = 256 << 10;

/// Where shards leave events for one client. Locked after a shard, never before.
#[derive(Default)]
pub(crate) struct Mailbox {
    inner: Mutex<Inner>,
    /// Whether the window is full. It lets a shard skip the lock while there is room.
    full: AtomicBool,
}

#[derive(Default)]
struct Inner {
    events: Vec<Event>,
    bytes: usize,
    /// How many events were last collected, which is likely how many come next.
    expected: u32,
    /// Consumers that were passed over, and wait to be offered messages again.
    waiting: Vec<ConsumerId>,
    notified: bool,
    waker: Option<Waker>,
}

pub(crate) struct MailboxGuard<'a> {
    inner: MutexGuard<'a, Inner>,
    full: &'a AtomicBool,
}

impl MailboxGuard<'_> {
    /// Returns whether there is room for more.
    #[inline(always)]
    pub(crate) fn push(&mut self, event: Event) -> bool {
        let inner = &mut *self.inner;
        if let Event::Delivery(delivery) = &event {
            inner.bytes += delivery.message.size() + size_of::<Event>();
            if inner.bytes >= WINDOW {
                self.full.store(true, Relaxed);
            }
        }
        if inner.events.capacity() == 0 {
            inner.events = Vec::with_capacity(inner.expected as usize);
        }
        inner.events.push(event);
        inner.bytes < WINDOW
    }

    #[inline(always)]
    #[must_use]
    pub(crate) fn close(mut self) -> Option<Waker> {
        self.inner.waker.take()
    }
}

impl Mailbox {
    /// Returns the waker to fire once the shard is unlocked.
    #[inline(always)]
    #[must_use]
    pub(crate) fn push(&self, event: Event) -> Option<Waker> {
        let mut open = self.open();
        open.push(event);
        open.close()
    }

    /// For pushing several events under one lock.
    #[inline(always)]
    pub(crate) fn open(&self) -> MailboxGuard<'_> {
        MailboxGuard { inner: self.inner.lock(), full: &self.full }
    }

    /// Pushes events from a relay, whose leader enforces a window of its own. The consumer `placeholder` is resumed once
    /// they are collected.
    pub(crate) fn push_relayed(&self, mut events: Vec<Event>, placeholder: Option<ConsumerId>) {
        let mut inner = self.inner.lock();
        inner.events.append(&mut events);
        if let Some(placeholder) = placeholder.filter(|placeholder| !inner.waiting.contains(placeholder)) {
            inner.waiting.push(placeholder);
        }
        let waker = inner.waker.take();
        drop(inner);
        if let Some(waker) = waker {
            waker.wake();
        }
    }

    /// Wakes the client to check state that is not an event, such as how far a log is fsynced.
    #[must_use]
    pub(crate) fn notify(&self) -> Option<Waker> {
        let mut inner = self.inner.lock();
        inner.notified = true;
        inner.waker.take()
    }

    /// Pushes an event and wakes the client at once. The caller must not hold a shard's lock.
    pub(crate) fn push_now(&self, event: Event) {
        if let Some(waker) = self.push(event) {
            waker.wake();
        }
    }

    pub(crate) fn notify_now(&self) {
        if let Some(waker) = self.notify() {
            waker.wake();
        }
    }

    /// Takes no more deliveries, until the next collection.
    pub(crate) fn close_window(&self) {
        self.inner.lock().bytes = WINDOW;
        self.full.store(true, Relaxed);
    }

    /// Registers a waker without collecting, for a client that cannot take events now.
    pub(crate) fn register_waker(&self, waker: &Waker) {
        self.inner.lock().waker = Some(waker.clone());
    }

    #[inline]
    pub(crate) fn has_room(&self) -> bool {
        !self.full.load(Relaxed)
    }

    /// Whether `consumer` may be given a message. If not, it is resumed after the next collection.
    #[inline]
    pub(crate) fn admits(&self, consumer: ConsumerId) -> bool {
        if self.has_room() {
            return true;
        }
        let mut inner = self.inner.lock();
        let full = inner.bytes >= WINDOW;
        if full {
            inner.waiting.push(consumer);
        }
        !full
    }

    /// Moves all events to `out`. Returns whether there was anything new, and the consumers to resume. The window is
    /// reset only if `reopen` is set.
    pub(crate) fn collect(&self, waker: &Waker, reopen: bool, out: &mut Vec<Event>) -> (bool, Vec<ConsumerId>) {
        let mut inner = self.inner.lock();
        let news = mem::take(&mut inner.notified) || !inner.events.is_empty();
        if inner.events.is_empty() {
            // An idle client holds no buffer.
            inner.events = Vec::new();
        } else if out.is_empty() {
            inner.expected = inner.events.len().min(WINDOW / size_of::<Event>()) as u32;
            mem::swap(out, &mut inner.events);
        } else {
            out.append(&mut inner.events);
        }
        if !inner.waker.as_ref().is_some_and(|stored| stored.will_wake(waker)) {
            inner.waker = Some(waker.clone());
        }
        if !reopen {
            return (news, Vec::new());
        }
        inner.bytes = 0;
        self.full.store(false, Relaxed);
        (news, mem::take(&mut inner.waiting))
    }
}
