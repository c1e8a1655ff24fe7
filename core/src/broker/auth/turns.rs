//! Fair queueing for logins that have to wait.
//!
//! An attempt takes a turn among those like it, and then among ever wider groups. Each group has at most one attempt in
//! the next line, so a crowd delays a newcomer from another group by one attempt, however large it is.

use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::Arc;

use crate::types::hash::HashMap;
use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;

type Line = Arc<tokio::sync::Mutex<()>>;

/// A line for each key. It exists only while someone is in it, so there are never more than waiting logins.
#[derive(Default)]
pub(super) struct Turns {
    keys: RandomState,
    lines: Mutex<HashMap<u64, (Line, usize)>>,
}

/// A place in a line. Dropping it lets the next one go on.
pub(super) struct Turn<'a> {
    turns: &'a Turns,
    key: u64,
    guard: Option<OwnedMutexGuard<()>>,
}

impl Turns {
    pub(super) async fn take(&self, key: impl Hash) -> Turn<'_> {
        let key = self.keys.hash_one(key);
        let line = {
            let mut lines = self.lines.lock();
            let (line, len) = lines.entry(key).or_default();
            *len += 1;
            line.clone()
        };
        let mut turn = Turn { turns: self, key, guard: None };
        turn.guard = Some(line.lock_owned().await);
        turn
    }

    #[cfg(test)]
    pub(super) fn is_empty(&self) -> bool {
        self.lines.lock().is_empty()
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let mut lines = self.turns.lines.lock();
        let Some((_, len)) = lines.get_mut(&self.key) else { return };
        *len -= 1;
        if *len == 0 {
            lines.remove(&self.key);
        }
    }
}
