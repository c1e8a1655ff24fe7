//! RocketMQ's JSON, in which a key may be a bare number.

use serde::de::DeserializeOwned;

pub(super) fn parse<T: DeserializeOwned>(body: &[u8]) -> serde_json::Result<T> {
    let (mut strict, mut rest) = (Vec::with_capacity(body.len()), body);
    while let [first, ..] = rest {
        let is_number = matches!(first, b'0'..=b'9' | b'-');
        let len = match first {
            b'"' => string_len(rest),
            _ if is_number => 1 + rest[1..].iter().take_while(|byte| byte.is_ascii_digit()).count(),
            _ => 1,
        };
        let (token, after) = rest.split_at(len);
        let quote: &[u8] = if is_number && after.trim_ascii_start().starts_with(b":") { b"\"" } else { b"" };
        strict.extend(quote.iter().chain(token).chain(quote));
        rest = after;
    }
    serde_json::from_slice(&strict)
}

/// The length of the string at the start of `text`, with its quotes.
fn string_len(text: &[u8]) -> usize {
    let mut is_escaped = false;
    let end = text[1..].iter().position(|&byte| {
        let is_end = byte == b'"' && !is_escaped;
        is_escaped = byte == b'\\' && !is_escaped;
        is_end
    });
    end.map_or(text.len(), |end| end + 2)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    #[test]
    fn bare_keys_are_read_and_strings_stay_as_they_are() {
        let read: Value = super::parse(br#"{"a\\":{0:5,-1 :"{2:\"3:"}, "b":[10,-2.5]}"#).unwrap();
        assert_eq!(read, json!({"a\\": {"0": 5, "-1": "{2:\"3:"}, "b": [10, -2.5]}));
    }
}
