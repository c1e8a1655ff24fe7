//! Sizes, durations, counts and choices. Each is parsed from text, so it means the same in the file and in a variable.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

fn parse<'de, D: Deserializer<'de>, T>(
    from: D,
    expected: &str,
    read: impl Fn(&str) -> Option<T>,
) -> Result<T, D::Error> {
    let text = String::deserialize(from)?;
    read(text.trim()).ok_or_else(|| Error::custom(format!("expected {expected}, not {text:?},")))
}

/// A number of bytes.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(crate) struct Size(pub u64);

impl Size {
    /// Formats the size without rounding, unlike `Display`.
    pub(super) fn exact(self) -> String {
        let units = [(1 << 20, "MiB"), (1_000_000, "MB"), (1 << 10, "KiB")];
        let (unit, name) = units.into_iter().find(|(unit, _)| self.0.is_multiple_of(*unit)).unwrap_or((1, "B"));
        format!("{} {name}", self.0 / unit)
    }
}

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        parse(from, "a size such as \"512 KiB\" or \"2 GB\"", |text| {
            ByteSize::from_str(text).ok().map(|size| Self(size.0))
        })
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        ByteSize(self.0).fmt(f)
    }
}

/// A number of bytes, or a share of a whole that the setting names.
#[derive(Clone, Copy)]
pub(crate) enum SizeOrShare {
    Size(u64),
    Percent(f64),
}

impl SizeOrShare {
    pub(super) fn of(self, whole: u64) -> u64 {
        match self {
            Self::Size(bytes) => bytes,
            Self::Percent(percent) => (whole as f64 * percent / 100.0) as u64,
        }
    }
}

impl<'de> Deserialize<'de> for SizeOrShare {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        parse(from, "a size such as \"2 GB\", or a share such as \"40%\"", |text| match text.strip_suffix('%') {
            Some(number) => number.trim().parse().ok().filter(|it| (0.0..=100.0).contains(it)).map(Self::Percent),
            None => ByteSize::from_str(text).ok().map(|size| Self::Size(size.0)),
        })
    }
}

/// A duration. A bare number is refused, since RabbitMQ's settings use seconds in some places and milliseconds in
/// others.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(crate) struct TimeSpan(pub Duration);

impl TimeSpan {
    pub(crate) const fn seconds(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }
}

impl<'de> Deserialize<'de> for TimeSpan {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        // In upper case, "30M" would be thirty months.
        let read = |text: &str| humantime::parse_duration(&text.to_ascii_lowercase()).ok().map(Self);
        parse(from, "a duration with its unit, such as \"500ms\", \"30s\" or \"1h 30min\"", read)
    }
}

impl fmt::Display for TimeSpan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_duration(self.0).fmt(f)
    }
}

/// A whole number. The `config` crate's own conversion would round 1.5, and read `true` as 1.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(crate) struct Count(pub u64);

impl<'de> Deserialize<'de> for Count {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        parse(from, "a whole number", |text| text.parse().ok().map(Self))
    }
}

impl fmt::Display for Count {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The range check of an optional setting.
pub(crate) trait InRange<T> {
    /// Fails with a message that names `key` if the value is set and out of range.
    fn within(self, key: &str, range: RangeInclusive<T>) -> Result<Option<T>>;
}

impl<T: PartialOrd + fmt::Display> InRange<T> for Option<T> {
    fn within(self, key: &str, range: RangeInclusive<T>) -> Result<Option<T>> {
        if let Some(value) = &self {
            ensure!(range.contains(value), "`{key}` must be from {} to {}, not {value}", range.start(), range.end());
        }
        Ok(self)
    }
}

/// Checks a duration that a protocol counts in whole seconds, and returns the seconds.
pub(crate) fn whole_seconds<T>(span: Option<TimeSpan>, key: &str, range: RangeInclusive<T>) -> Result<Option<T>>
where
    T: Copy + Into<u64> + TryFrom<u64>,
{
    let range = TimeSpan::seconds((*range.start()).into())..=TimeSpan::seconds((*range.end()).into());
    let Some(span) = span.within(key, range)? else { return Ok(None) };
    ensure!(span.0.subsec_nanos() == 0, "`{key}` must be whole seconds, not {span}");
    Ok(span.0.as_secs().try_into().ok())
}

/// A type whose few values have names.
pub(crate) trait NamedValues: Copy + 'static {
    const NAMES: &[(&str, Self)];
}

/// One of the names of a [`NamedValues`] type, in any letter case.
#[derive(Clone, Copy)]
pub(crate) struct Choice<T>(pub T);

impl<'de, T: NamedValues> Deserialize<'de> for Choice<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let expected = format!("one of {}", T::NAMES.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", "));
        let find = |text: &str| T::NAMES.iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
        parse(from, &expected, |text| find(text).map(|&(_, value)| Self(value)))
    }
}

#[cfg(test)]
mod tests {
    use config::Value;

    use super::*;

    fn read<T: for<'de> Deserialize<'de>>(value: impl Into<Value>) -> Option<T> {
        value.into().try_deserialize().ok()
    }

    #[test]
    fn sizes_tell_decimal_units_from_binary_ones() {
        for (text, bytes) in [("4096", 4096), ("50MB", 50_000_000), (" 16 mib ", 16 << 20), ("1.5 GiB", 3 << 29)] {
            assert_eq!(read(text).map(|Size(bytes)| bytes), Some(bytes), "{text}");
        }
        assert_eq!(read(4096).map(|Size(bytes)| bytes), Some(4096));
        for text in ["", "MB", "-1", "1,5 GB", "16 MiBs", "1 000"] {
            assert!(read::<Size>(text).is_none(), "{text}");
        }
    }

    #[test]
    fn durations_need_a_unit() {
        for (text, millis) in [("0", 0), ("250ms", 250), ("1h 30min", 5_400_000), ("30M", 1_800_000), ("1.5s", 1500)] {
            assert_eq!(read(text).map(|TimeSpan(span)| span.as_millis()), Some(millis), "{text}");
        }
        assert!(
            read::<TimeSpan>(60).is_none() && read::<TimeSpan>("60").is_none() && read::<TimeSpan>("-5s").is_none()
        );
    }

    #[test]
    fn counts_are_not_rounded() {
        assert_eq!([read(3), read("3")].map(|count| count.map(|Count(count)| count)), [Some(3); 2]);
        assert!([read::<Count>(1.5), read(true), read("on"), read(-1)].iter().all(Option::is_none));
    }
}
