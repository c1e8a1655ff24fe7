//! Counts, lists and times as they stand in a sentence.

use std::time::Duration;

const MAX_NAMES: usize = 8;

/// Such as "1,200 messages".
pub(crate) fn some(count: impl TryInto<u64>, noun: &str) -> String {
    let count = count.try_into().unwrap_or(u64::MAX);
    let digits = count.to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    let number = groups.join(",");
    match noun.strip_suffix('y') {
        _ if count == 1 => format!("1 {noun}"),
        Some(stem) => format!("{number} {stem}ies"),
        None => format!("{number} {noun}s"),
    }
}

/// Such as "2 queues ('a', 'b')". `None` without any.
pub(crate) fn named(names: impl IntoIterator<Item = impl AsRef<str>>, noun: &str) -> Option<String> {
    let mut names: Vec<_> = names.into_iter().map(|name| format!("'{}'", name.as_ref())).collect();
    names.sort_unstable();
    names.dedup();
    let rest = if names.len() > MAX_NAMES { ", …" } else { "" };
    let shown = names[..names.len().min(MAX_NAMES)].join(", ");
    (!names.is_empty()).then(|| format!("{} ({shown}{rest})", some(names.len(), noun)))
}

pub(crate) fn time(duration: Duration) -> String {
    let units = [(86_400_000, "day"), (3_600_000, "hour"), (60_000, "minute"), (1000, "second")];
    let millis = duration.as_millis();
    let (size, unit) =
        units.into_iter().find(|unit| millis > 0 && millis.is_multiple_of(unit.0)).unwrap_or((1, "millisecond"));
    some(millis / size, unit)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_lists_and_times_read_as_english() {
        assert_eq!(
            [some(1, "policy"), some(0, "policy"), some(1_234_567, "message")],
            ["1 policy", "0 policies", "1,234,567 messages"]
        );
        assert_eq!(named(["b", "a", "b"], "queue").unwrap(), "2 queues ('a', 'b')");
        assert!(named((0..20).map(|n| n.to_string()), "queue").unwrap().ends_with("'15', …)"));
        assert_eq!([7200, 90].map(|seconds| time(Duration::from_secs(seconds))), ["2 hours", "90 seconds"]);
    }
}
