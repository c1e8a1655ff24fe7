//! What the broker's configuration says about topics.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::types::error::{Error, Result};
use crate::types::time::{LONGEST, Millis};

/// RocketMQ's delay levels, in seconds.
const LEVELS: [u64; 18] = [1, 5, 10, 30, 60, 120, 180, 240, 300, 360, 420, 480, 540, 600, 1200, 1800, 3600, 7200];

pub(crate) const MOST_ATTEMPTS: u32 = 1_000_000;
const MOST_DELAYS: usize = 1000;

/// The delay that RocketMQ means by a level from 1 to 18.
pub fn delay_of_level(level: u32) -> Option<Duration> {
    LEVELS.get((level as usize).checked_sub(1)?).copied().map(Duration::from_secs)
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TopicOptions {
    /// The retention of new topics, in whole seconds.
    pub retention: Duration,
    /// When new topics confirm a message.
    pub flush: Flush,
    /// The retry policy for groups that have none of their own.
    pub retries: RetryPolicy,
    /// The time between two checks of an undecided transaction.
    pub check_interval: Duration,
}

impl Default for TopicOptions {
    fn default() -> Self {
        Self {
            retention: Duration::from_secs(72 * 3600),
            flush: Flush::Sync,
            retries: RetryPolicy { max_attempts: 17, delays: LEVELS.map(|seconds| seconds * 1000).into() },
            check_interval: Duration::from_secs(30),
        }
    }
}

/// When a topic confirms a message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Flush {
    /// After the message is fsynced.
    #[default]
    Sync,
    /// At once. A crash loses the messages that were not fsynced yet.
    Background,
}

impl Flush {
    pub const NAMES: [(&str, Self); 2] = [("sync", Self::Sync), ("background", Self::Background)];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize].0
    }
}

/// How often a group tries a message, and how long it waits in between.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RetryPolicy {
    pub(crate) max_attempts: u32,
    delays: Vec<Millis>,
}

impl RetryPolicy {
    /// The first delivery is one of the attempts. The last delay repeats.
    pub fn new(max_attempts: u32, delays_ms: Vec<u64>) -> Result<Self> {
        if !(1..=MOST_ATTEMPTS).contains(&max_attempts) {
            return Err(Error::invalid("max_attempts", format!("it must be from 1 to {MOST_ATTEMPTS}")));
        }
        if !(1..=MOST_DELAYS).contains(&delays_ms.len()) || delays_ms.iter().any(|&delay| delay > LONGEST) {
            let problem = format!("it must have 1 to {MOST_DELAYS} delays, each of at most ten years");
            return Err(Error::invalid("retry_delays_ms", problem));
        }
        Ok(Self { max_attempts, delays: delays_ms })
    }

    pub fn max_attempts(&self) -> u32 {
        self.max_attempts
    }

    pub fn delays_ms(&self) -> &[u64] {
        &self.delays
    }

    pub(crate) fn delay_after(&self, attempt: u32) -> Millis {
        self.delays.get(attempt.saturating_sub(1) as usize).or(self.delays.last()).copied().unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn levels_run_from_one_second_to_two_hours() {
        let seconds = |level| delay_of_level(level).map(|delay| delay.as_secs());
        assert_eq!([0, 1, 5, 14, 18, 19].map(seconds), [None, Some(1), Some(60), Some(600), Some(7200), None]);
    }

    #[test]
    fn last_delay_repeats() {
        let policy = RetryPolicy::new(9, vec![10, 20]).unwrap();
        assert_eq!([1, 2, 3, 8].map(|attempt| policy.delay_after(attempt)), [10, 20, 20, 20]);
    }
}
