//! Waiting for a condition, with a deadline.

use std::fmt::Debug;
use std::thread;
use std::time::{Duration, Instant};

/// How long a test waits for something that should happen. Only a failing test waits this long.
pub const TEST_TIMEOUT: Duration = Duration::from_secs(20);

/// Calls `probe` until it gives a value. `what` completes "gave up waiting for".
#[track_caller]
pub fn eventually<T>(what: &str, probe: impl FnMut() -> Option<T>) -> T {
    let Some(found) = poll(probe) else { panic!("gave up waiting for {what}") };
    found
}

/// Calls `probe` until it gives `expected`.
#[track_caller]
pub fn eventually_eq<T: Debug + PartialEq<U>, U: Debug>(mut probe: impl FnMut() -> T, expected: U) {
    if poll(|| (probe() == expected).then_some(())).is_none() {
        assert_eq!(probe(), expected, "gave up waiting");
    }
}

/// For tests in which age itself is the subject. To wait for the broker to act, use [`eventually`].
pub fn let_pass(time: Duration) {
    thread::sleep(time);
}

pub(crate) fn poll<T>(mut probe: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        let found = probe();
        if found.is_some() || start.elapsed() > TEST_TIMEOUT {
            return found;
        }
        thread::sleep((start.elapsed() / 10).clamp(Duration::from_millis(2), Duration::from_millis(100)));
    }
}
