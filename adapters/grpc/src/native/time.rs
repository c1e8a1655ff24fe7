//! Protobuf's times and durations. Each reader takes the name of its field, for the refusal.

use std::time::Duration;

use prost_types::Timestamp;

use super::Result;
use super::fault::invalid;

/// Ten years, as for the other protocols.
const MAX_DURATION: Duration = Duration::from_secs(315_360_000);
const MAX_WAIT: Duration = Duration::from_secs(600);

/// The end of the year 9999, and of what a `Timestamp` may hold.
const LAST_SECOND: u64 = 253_402_300_799;

pub(super) fn duration(field: &str, given: prost_types::Duration) -> Result<Duration> {
    let length = Duration::try_from(given).ok().filter(|length| *length <= MAX_DURATION);
    length.ok_or_else(|| invalid(format!("'{field}' must be from zero to ten years")))
}

pub(super) fn optional_duration(field: &str, given: Option<prost_types::Duration>) -> Result<Option<Duration>> {
    given.map(|given| duration(field, given)).transpose()
}

pub(super) fn wait(given: Option<prost_types::Duration>) -> Result<Duration> {
    let wait = optional_duration("wait", given)?.unwrap_or_default();
    if wait > MAX_WAIT { Err(invalid("'wait' may be at most 10 minutes")) } else { Ok(wait) }
}

/// Milliseconds since the Unix epoch.
pub(super) fn instant(field: &str, Timestamp { seconds, nanos }: Timestamp) -> Result<u64> {
    match (u64::try_from(seconds), u64::try_from(nanos)) {
        (Ok(seconds @ ..=LAST_SECOND), Ok(nanos @ ..1_000_000_000)) => Ok(seconds * 1000 + nanos / 1_000_000),
        _ => Err(invalid(format!("'{field}' must be a time from 1970 to 9999"))),
    }
}

/// Other protocols take any number for a time, and clients fail on a `Timestamp` that is out of range.
pub(super) fn from_seconds(seconds: u64) -> Option<Timestamp> {
    (seconds <= LAST_SECOND).then_some(Timestamp { seconds: seconds as i64, nanos: 0 })
}

pub(super) fn from_millis(millis: u64) -> Option<Timestamp> {
    from_seconds(millis / 1000).map(|whole| Timestamp { nanos: (millis % 1000 * 1_000_000) as i32, ..whole })
}
