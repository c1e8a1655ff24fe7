use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// Milliseconds since the Unix epoch. Deadlines are stored, so they are wall-clock times.
pub(crate) type Timestamp = u64;

/// A length of time in milliseconds.
pub(crate) type Millis = u64;

pub(crate) const NEVER: Timestamp = u64::MAX;

pub(crate) fn now() -> Timestamp {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as u64)
}

pub(crate) fn millis(duration: Duration) -> Millis {
    duration.as_millis().try_into().unwrap_or(Millis::MAX)
}
