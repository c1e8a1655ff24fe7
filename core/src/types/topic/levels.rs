//! RocketMQ's delay levels: the delays that a sender or a failing consumer names by a number.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use crate::types::time::LONGEST;

const DEFAULT: &str = "1s 5s 10s 30s 1m 2m 3m 4m 5m 6m 7m 8m 9m 10m 20m 30m 1h 2h";
const UNITS: [(&str, u64); 4] = [("s", 1), ("m", 60), ("h", 3600), ("d", 86_400)];

/// A list such as `1s 5s 2m 1h`, which is never empty. It prints as it was written.
#[derive(Clone, Debug)]
pub struct DelayLevels(Arc<[(u64, &'static str, Duration)]>);

impl DelayLevels {
    /// Levels count from 1.
    pub fn get(&self, level: u32) -> Option<Duration> {
        self.0.get((level as usize).checked_sub(1)?).map(|level| level.2)
    }

    /// Like [`Self::get`], but a level past the last is the last.
    pub fn at_most(&self, level: u32) -> Option<Duration> {
        self.get(level.min(self.last()))
    }

    pub fn last(&self) -> u32 {
        self.0.len() as u32
    }
}

impl Default for DelayLevels {
    fn default() -> Self {
        Self(DEFAULT.split(' ').filter_map(level).collect())
    }
}

fn level(word: &str) -> Option<(u64, &'static str, Duration)> {
    UNITS.iter().find_map(|&(unit, seconds)| {
        let count: u64 = word.strip_suffix(unit)?.parse().ok()?;
        let seconds = count.checked_mul(seconds).filter(|&seconds| seconds <= LONGEST / 1000)?;
        Some((count, unit, Duration::from_secs(seconds)))
    })
}

impl FromStr for DelayLevels {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let expected = |word: &str| format!("expected delays of up to ten years, as in \"1s 5m 2h 1d\", not {word:?}");
        let levels = text.split_whitespace().map(|word| level(word).ok_or_else(|| expected(word)));
        let levels: Arc<[_]> = levels.collect::<Result<_, _>>()?;
        if levels.is_empty() { Err(expected(text)) } else { Ok(Self(levels)) }
    }
}

impl fmt::Display for DelayLevels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let words: Vec<_> = self.0.iter().map(|(count, unit, _)| format!("{count}{unit}")).collect();
        f.write_str(&words.join(" "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn default_levels_run_from_one_second_to_two_hours() {
        let seconds = |level| DelayLevels::default().get(level).map(|delay| delay.as_secs());
        assert_eq!([0, 1, 5, 14, 18, 19].map(seconds), [None, Some(1), Some(60), Some(600), Some(7200), None]);
    }

    #[test]
    fn level_past_the_last_is_the_last() {
        let levels: DelayLevels = " 60s  1d ".parse().unwrap();
        assert_eq!([0, 1, 9].map(|level| levels.at_most(level).map(|it| it.as_secs())), [None, Some(60), Some(86_400)]);
        assert_eq!(levels.to_string(), "60s 1d");
        assert!(["", "5", "1s,2s", "500ms", "-1s", "9999d"].iter().all(|text| text.parse::<DelayLevels>().is_err()));
    }
}
