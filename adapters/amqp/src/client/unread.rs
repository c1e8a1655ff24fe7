//! The deliveries that the connection's task has read and its caller has yet to take. A prefetch counts messages, so
//! only this bounds their bytes.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Waker;

use crossdock_core::{Charge, MemoryBudget, MemoryUse};

const MAX_BYTES: usize = 8 << 20;

/// The charge changes in steps of this size, and not for each message.
const STEP: usize = 64 << 10;

#[derive(Clone)]
pub(super) struct Unread(Arc<Mutex<State>>);

struct State {
    bytes: usize,
    limit: usize,
    charge: Charge,
    reader: Option<Waker>,
}

impl Unread {
    pub(super) fn new(budget: &MemoryBudget) -> Self {
        let limit = MAX_BYTES.min(budget.limit() / 32);
        Self(Arc::new(Mutex::new(State { bytes: 0, limit, charge: budget.charge(MemoryUse::Links, 0), reader: None })))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn add(&self, bytes: usize) {
        let state = &mut *self.state();
        state.bytes += bytes;
        state.charge.set(state.bytes / STEP * STEP);
    }

    pub(super) fn remove(&self, bytes: usize) {
        let state = &mut *self.state();
        state.bytes = state.bytes.saturating_sub(bytes);
        state.charge.set(state.bytes / STEP * STEP);
        if let Some(reader) = state.reader.take_if(|_| state.bytes < state.limit) {
            reader.wake();
        }
    }

    pub(super) fn is_full(&self) -> bool {
        let state = self.state();
        state.bytes >= state.limit
    }

    /// If there is none, `reader` is woken when there is.
    pub(super) fn has_room(&self, reader: &Waker) -> bool {
        let mut state = self.state();
        state.reader = (state.bytes >= state.limit).then(|| reader.clone());
        state.reader.is_none()
    }

    /// Whether it has gone so far beyond its limit that it crowds out the broker's other work.
    pub(super) fn is_overflowing(&self) -> bool {
        let state = self.state();
        state.bytes > state.limit + state.charge.budget().limit() / 4
    }
}
