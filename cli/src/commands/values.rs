//! Parsers for the values of flags that several commands have.

use std::time::{Duration, UNIX_EPOCH};

use serde_json::Value as Json;

use crate::output::now;

pub(super) type Pair = (String, Json);

/// `NAME=VALUE`. A value that is JSON keeps that type, unless the setting names something.
pub(super) fn setting(text: &str) -> Result<Pair, &'static str> {
    let (name, value) = header(text)?;
    let is_a_name = ["exchange", "queue", "-key", "upstream", "upstream-set"].iter().any(|end| name.ends_with(end));
    let value = if is_a_name && !value.is_string() && !value.is_null() { text[name.len() + 1..].into() } else { value };
    Ok((name, value))
}

/// `NAME=VALUE`. A value that is JSON keeps that type.
pub(super) fn header(text: &str) -> Result<Pair, &'static str> {
    let (name, value) = text.split_once('=').filter(|(name, _)| !name.is_empty()).ok_or("expected NAME=VALUE")?;
    // A value with too many digits for an integer stays text. As a float it would be rounded.
    let is_exact = |json: &Json| !json.is_number() || json.is_i64() || value.contains('.');
    Ok((name.to_owned(), serde_json::from_str(value).ok().filter(is_exact).unwrap_or_else(|| value.into())))
}

pub(super) fn table(pairs: &[Pair]) -> Json {
    Json::Object(pairs.iter().cloned().collect())
}

/// An unset shell variable must not choose everything.
pub(super) fn not_empty(text: &str) -> Result<String, &'static str> {
    if text.is_empty() { Err("it cannot be empty") } else { Ok(text.to_owned()) }
}

/// A length of time in milliseconds.
pub(super) fn millis(text: &str) -> Result<u64, &'static str> {
    // In upper case, "30M" would be thirty months.
    humantime::parse_duration(&text.to_lowercase()).map(whole_millis).map_err(|_| "expected a time such as 30s or 2h")
}

/// A time in milliseconds since the Unix epoch: so long ago, or in UTC.
pub(super) fn time(text: &str) -> Result<u64, &'static str> {
    let ago = millis(text).ok().map(|millis| now().saturating_sub(millis));
    ago.or_else(|| humantime::parse_rfc3339_weak(text).ok()?.duration_since(UNIX_EPOCH).ok().map(whole_millis))
        .ok_or("expected a length of time such as 2h, or a UTC time such as 2026-01-31T09:00:00Z")
}

fn whole_millis(duration: Duration) -> u64 {
    u64::try_from(duration.as_millis()).unwrap_or(u64::MAX)
}

/// A number, or `unlimited`, which the API calls -1.
pub(super) fn limit(text: &str) -> Result<i64, &'static str> {
    match text.parse::<u32>() {
        _ if text.eq_ignore_ascii_case("unlimited") => Ok(-1),
        number => number.map(i64::from).map_err(|_| "expected a number, or unlimited"),
    }
}

/// The fields that have a value, as a JSON object.
pub(super) fn given<const N: usize>(fields: [(&str, Json); N]) -> Json {
    Json::Object(
        fields.into_iter().filter(|(_, value)| !value.is_null()).map(|(name, value)| (name.into(), value)).collect(),
    )
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_header_keeps_its_type_and_its_digits() {
        let values = ["n=7", "n=1.5", "n=\"7\"", "n=007", "n=a=b", "n=", "n=123456789012345678901234", "n=12e3"];
        let expected = json!([7, 1.5, "7", "007", "a=b", "", "123456789012345678901234", "12e3"]);
        assert_eq!(values.into_iter().map(|text| header(text).unwrap().1).collect::<Json>(), expected);
        assert!(header("name").is_err() && header("=7").is_err());
    }
}
