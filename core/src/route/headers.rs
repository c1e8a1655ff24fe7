//! Matching for headers exchanges.

use crate::types::message::{Table, Value};

/// The condition of a binding on a headers exchange.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct HeaderMatch {
    pub(super) needs_all: bool,
    /// The headers to match. A null value requires only that the header is present.
    pub(super) wanted: Vec<(String, Value)>,
}

/// Whether a header matches a wanted value. As in RabbitMQ, text equals a byte string with the same bytes.
fn satisfies(found: &Value, wanted: &Value) -> bool {
    match (found, wanted) {
        (_, Value::Null) => true,
        (Value::Text(text), Value::Bytes(bytes)) | (Value::Bytes(bytes), Value::Text(text)) => text.as_bytes() == bytes,
        _ => found == wanted,
    }
}

impl HeaderMatch {
    pub(super) fn parse(arguments: &Table) -> Result<Self, String> {
        let (needs_all, with_x) = match arguments.get("x-match").map(|value| (value, value.as_str())) {
            None | Some((_, Some("all"))) => (true, false),
            Some((_, Some("any"))) => (false, false),
            Some((_, Some("all-with-x"))) => (true, true),
            Some((_, Some("any-with-x"))) => (false, true),
            Some((other, _)) => return Err(format!("expected all, any, all-with-x or any-with-x, not {other}")),
        };
        let counts = |name: &str| name != "x-match" && (with_x || !name.starts_with("x-"));
        let wanted =
            arguments.iter().filter(|(name, _)| counts(name)).map(|(name, value)| (name.clone(), value.clone()));
        Ok(Self { needs_all, wanted: wanted.collect() })
    }

    pub(super) fn matches<'a>(&self, header: impl Fn(&str) -> Option<&'a Value>) -> bool {
        let holds = |(name, wanted): &(String, Value)| header(name).is_some_and(|found| satisfies(found, wanted));
        if self.needs_all { self.wanted.iter().all(holds) } else { self.wanted.iter().any(holds) }
    }

    /// Explains a match or a mismatch by the headers that decided it.
    pub(super) fn reason(&self, matched: bool, header: impl Fn(&str) -> Option<Value>) -> String {
        let judge = |(name, wanted): &(String, Value)| match header(name) {
            None => (false, format!("header '{name}' is missing")),
            Some(found) if satisfies(&found, wanted) => (true, format!("header '{name}' is {found}")),
            Some(found) => (false, format!("header '{name}' is {found}, not {wanted}")),
        };
        let deciding = self.wanted.iter().map(judge).filter(|(holds, _)| *holds == matched);
        match deciding.map(|(_, why)| why).collect::<Vec<_>>().join("; ") {
            none if none.is_empty() => "the binding names no header".into(),
            reasons => reasons,
        }
    }
}
