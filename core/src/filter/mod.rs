//! SQL-92 conditions on a message's headers.
//!
//! | Kind | Forms |
//! |---|---|
//! | Values | `name`, `a.b`, `"any-name"`, `'it''s'`, `12`, `2.5`, `TRUE`, `FALSE`, `NULL`, `+ - * / %` |
//! | Comparisons | `= <> != < <= > >=`, `[NOT] BETWEEN`, `[NOT] IN (...)`, `IS [NOT] NULL` |
//! | Text | `[NOT] LIKE 'a%' [ESCAPE '!']`, `[NOT] CONTAINS`, `[NOT] STARTSWITH`, `[NOT] ENDSWITH` |
//! | Logic | `NOT`, `AND`, `OR`, brackets, `IS [NOT] TRUE`, `IS [NOT] FALSE`, `IS [NOT] UNKNOWN` |
//!
//! Keywords ignore case; names and text do not. A missing header, or a comparison of unlike kinds, is unknown, and
//! only a true condition selects. Some protocols have only text headers, so text that meets a number or a boolean is
//! read as one. `TAGS` stands for a message's tag, as in RocketMQ.

mod condition;
mod like;
mod lower;
mod scalar;
mod syntax;
#[cfg(test)]
mod tests;

use std::{fmt, panic, thread};

use self::condition::Condition;
use crate::types::message::Value;
use crate::types::topic::TAG;

/// The longest condition, in bytes. This also bounds the parser's tree for a chain such as `a OR b OR ...`, which is
/// dropped recursively.
const MAX_LENGTH: usize = 4096;

/// How far brackets and operators may nest. A chain of `AND` or of `OR` counts once.
const MAX_DEPTH: usize = 64;

/// Unoptimised, sqlparser takes some 60 KB of stack for each level, more than a caller's thread may have to spare.
const PARSER_STACK: usize = MAX_DEPTH * 256 * 1024;

/// A parsed condition. Two filters are equal when their texts are.
#[derive(Clone)]
pub(crate) struct Filter {
    text: String,
    condition: Condition,
}

impl Filter {
    /// Parses on a short-lived thread, so keep the result rather than parse again for each message.
    pub(crate) fn parse(text: &str) -> Result<Self, FilterError> {
        if text.len() > MAX_LENGTH {
            return Err(FilterError::new(format!("the condition has {} bytes; the limit is {MAX_LENGTH}", text.len())));
        }
        let condition = thread::scope(|scope| {
            thread::Builder::new()
                .stack_size(PARSER_STACK)
                .spawn_scoped(scope, || lower::condition(&syntax::parse(text)?, 0))
                .map_err(|error| FilterError::new(format!("cannot start the parser: {error}")))?
                .join()
                .unwrap_or_else(|cause| panic::resume_unwind(cause))
        })?;
        Ok(Self { text: text.to_owned(), condition })
    }

    pub(crate) fn text(&self) -> &str {
        &self.text
    }

    /// Whether the condition is true of the message whose headers `header` looks up by name.
    pub(crate) fn matches(&self, header: &dyn Fn(&str) -> Option<Value>) -> bool {
        let header_or_tag = |name: &str| header(name).or_else(|| header(Some(TAG).filter(|_| name == "TAGS")?));
        self.condition.evaluate(&header_or_tag) == Some(true)
    }
}

impl PartialEq for Filter {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl Eq for Filter {}

impl fmt::Debug for Filter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Filter").field(&self.text).finish()
    }
}

/// Why a text is not a usable condition.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{reason}")]
pub(crate) struct FilterError {
    reason: String,
}

impl FilterError {
    fn new(reason: impl Into<String>) -> Self {
        Self { reason: reason.into() }
    }

    fn too_deep() -> Self {
        Self::new(format!("the condition is nested more than {MAX_DEPTH} levels deep"))
    }
}

/// A filter is sent to other nodes as its text, and parsed again there.
impl serde::Serialize for Filter {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.text())
    }
}

impl<'de> serde::Deserialize<'de> for Filter {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::parse(&String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
    }
}
