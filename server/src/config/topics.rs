//! The `[topics]`, `[groups]` and `[transactions]` sections.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use crossdock_core::topics::{Flush, RetryPolicy, TopicOptions};
use serde::Deserialize;

use super::{Choice, Config, Count, InRange, NamedValues, TimeSpan, whole_seconds};

const TEN_YEARS: u64 = 315_360_000;

impl NamedValues for Flush {
    const NAMES: &[(&str, Self)] = &Flush::NAMES;
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Topics {
    retention: Option<TimeSpan>,
    flush: Option<Choice<Flush>>,
    auto_create: Option<bool>,
    delay_levels: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Groups {
    max_attempts: Option<Count>,
    retry_delays_ms: Option<NumberList>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Transactions {
    check_interval_ms: Option<Count>,
    first_check_ms: Option<Count>,
    max_checks: Option<Count>,
}

/// A list of numbers: a TOML array, or text with commas as in an environment variable.
#[derive(Deserialize)]
#[serde(try_from = "config::Value")]
struct NumberList(Vec<u64>);

impl TryFrom<config::Value> for NumberList {
    type Error = String;

    fn try_from(value: config::Value) -> Result<Self, String> {
        let items = value.clone().into_array().unwrap_or_else(|_| vec![value]);
        let text = items.iter().map(ToString::to_string).collect::<Vec<_>>().join(",");
        let numbers = text.split(',').map(|number| number.trim().parse()).collect::<Result<_, _>>();
        numbers.map(Self).map_err(|_| format!("expected whole numbers such as \"1000, 5000\", not {text:?},"))
    }
}

impl Config {
    pub(super) fn topic_options(&self) -> Result<TopicOptions> {
        let mut options = TopicOptions::default();
        if let Some(seconds) = whole_seconds(self.topics.retention, "topics.retention", 1..=TEN_YEARS)? {
            options.retention = Duration::from_secs(seconds);
        }
        if let Some(Choice(flush)) = self.topics.flush {
            options.flush = flush;
        }
        options.auto_create = self.topics.auto_create.unwrap_or(options.auto_create);
        if let Some(levels) = &self.topics.delay_levels {
            options.delay_levels = levels.parse().map_err(|problem| anyhow!("`topics.delay_levels`: {problem}"))?;
        }
        let groups = &self.groups;
        let defaults = &options.retries;
        let attempts =
            groups.max_attempts.map_or(defaults.max_attempts(), |Count(count)| count.try_into().unwrap_or(0));
        let delays = groups.retry_delays_ms.as_ref().map_or(defaults.delays_ms(), |NumberList(delays)| delays);
        options.retries = RetryPolicy::new(attempts, delays.to_vec()).context("in the section `groups`")?;
        let interval = self.transactions.check_interval_ms;
        if let Some(Count(millis)) = interval.within("transactions.check_interval_ms", Count(10)..=Count(86_400_000))? {
            options.check_interval = Duration::from_millis(millis);
        }
        let first =
            self.transactions.first_check_ms.within("transactions.first_check_ms", Count(1)..=Count(86_400_000))?;
        options.first_check = first
            .map_or(options.first_check.min(options.check_interval), |Count(millis)| Duration::from_millis(millis));
        if let Some(Count(count)) =
            self.transactions.max_checks.within("transactions.max_checks", Count(1)..=Count(1_000_000))?
        {
            options.max_checks = count as u32;
        }
        Ok(options)
    }
}
