//! What the broker's configuration says about topics.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::DelayLevels;
use crate::types::error::{Error, Result};
use crate::types::time::{LONGEST, Millis, millis};

pub(crate) const MOST_ATTEMPTS: u32 = 1_000_000;
const MOST_DELAYS: usize = 1000;

/// A half message is rolled back, and kept for the operator, once this many checks have not decided it.
pub(crate) const DEFAULT_MAX_CHECKS: u32 = 15;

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
    /// The time until a transaction's first check, unless its sender names one.
    pub first_check: Duration,
    /// After this many checks a transaction is undecided.
    pub max_checks: u32,
    pub delay_levels: DelayLevels,
    /// Whether using a topic that does not exist creates it.
    pub auto_create: bool,
}

impl Default for TopicOptions {
    fn default() -> Self {
        let delay_levels = DelayLevels::default();
        let delays = (1..).map_while(|level| delay_levels.get(level)).map(millis).collect();
        Self {
            retention: Duration::from_secs(72 * 3600),
            flush: Flush::Sync,
            retries: RetryPolicy { max_attempts: 17, delays },
            check_interval: Duration::from_secs(30),
            first_check: Duration::from_secs(6),
            max_checks: DEFAULT_MAX_CHECKS,
            delay_levels,
            auto_create: true,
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
    fn last_delay_repeats() {
        let policy = RetryPolicy::new(9, vec![10, 20]).unwrap();
        assert_eq!([1, 2, 3, 8].map(|attempt| policy.delay_after(attempt)), [10, 20, 20, 20]);
    }
}
