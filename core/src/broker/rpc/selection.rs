//! Conditions on messages.

use memchr::memmem::Finder;
use regex::bytes::Regex;
use serde::{Deserialize, Serialize};

use crate::filter::Filter;
use crate::types::error::{Error, Result};
use crate::types::inspect::{AsOf, Cursor, MessagePosition};
use crate::types::message::{Dialects, Message, Value};

const MAX_POSITIONS: usize = 10_000;
const MAX_SEARCH_BYTES: usize = 8 << 10;

/// Conditions that a message must all meet. The default selects everything.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Selection {
    pub positions: Option<Vec<MessagePosition>>,
    /// Arrived at this time or later, in milliseconds since the Unix epoch.
    pub since: Option<u64>,
    pub message_id: Option<String>,
    /// The name of a required header, and optionally its value as text. Here and in `sql`, headers that the broker
    /// adds, such as `x-last-death-reason`, count too.
    pub header: Option<(String, Option<String>)>,
    /// A condition on headers, as in a stream's `x-filter`.
    pub sql: Option<String>,
    /// Bytes that the body must contain.
    pub text: Option<Vec<u8>>,
    /// Text that the body must contain, in any letter case and however its JSON is spaced.
    pub search: Option<String>,
}

/// A compiled [`Selection`].
pub(crate) struct Matcher {
    /// The selection, with its positions sorted.
    pub selection: Selection,
    sql: Option<Filter>,
    text: Option<Finder<'static>>,
    search: Option<Regex>,
    dialects: Dialects,
}

impl Matcher {
    /// Blocks while it parses.
    pub(crate) fn new(mut selection: Selection, dialects: Dialects) -> Result<Self> {
        if let Some(positions) = &mut selection.positions {
            if positions.len() > MAX_POSITIONS {
                return Err(Error::invalid("positions", format!("one call takes at most {MAX_POSITIONS}")));
            }
            positions.sort_unstable();
            positions.dedup();
        }
        let sql = selection.sql.as_deref().map(Filter::parse).transpose();
        Ok(Self {
            sql: sql.map_err(|problem| Error::invalid("sql", problem))?,
            text: selection.text.as_ref().map(|text| Finder::new(text).into_owned()),
            search: selection.search.as_deref().map(loose_pattern).transpose()?,
            selection,
            dialects,
        })
    }

    /// Whether matching needs a message's headers or body.
    pub(crate) fn reads_content(&self) -> bool {
        let Selection { message_id, header, sql, text, search, .. } = &self.selection;
        message_id.is_some() || header.is_some() || sql.is_some() || text.is_some() || search.is_some()
    }

    pub(crate) fn matches(&self, message: &Message) -> bool {
        let parts = message.parts();
        let dialect = self.dialects.get(parts.dialect);
        let header = |name: &str| -> Option<Value> {
            let history = name.starts_with("x-").then(|| parts.annotations()).flatten();
            let added = history.and_then(|history| history.headers().into_iter().find(|(found, _)| found == name));
            added.map(|(_, value)| value).or_else(|| dialect.header(parts.properties, name))
        };
        let has_header = |(name, wanted): &(String, Option<String>)| {
            header(name).is_some_and(|value| wanted.is_none() || value.to_text() == *wanted)
        };
        let Selection { message_id, header: wanted, .. } = &self.selection;
        self.text.as_ref().is_none_or(|text| text.find(parts.body).is_some())
            && (message_id.is_none() || dialect.message_id(parts.properties) == *message_id)
            && self.search.as_ref().is_none_or(|search| search.is_match(parts.body))
            && wanted.as_ref().is_none_or(has_header)
            && self.sql.as_ref().is_none_or(|sql| sql.matches(&header))
    }
}

/// Matches the text in any letter case, with any spacing between its words and around JSON's punctuation.
pub(crate) fn loose_pattern(text: &str) -> Result<Regex> {
    const SPACE: &str = r"(?-u:\s)";
    if text.len() > MAX_SEARCH_BYTES {
        return Err(Error::TooLong { what: "'search'", limit: MAX_SEARCH_BYTES });
    }
    let is_punctuation = |letter: char| "{}[],:".contains(letter);
    let mut pattern = String::from("(?i)");
    let (mut last, mut is_spaced) = (None, false);
    for letter in text.chars() {
        if letter.is_ascii_whitespace() {
            is_spaced = true;
            continue;
        }
        match last.replace(letter) {
            Some(last) if is_punctuation(last) || is_punctuation(letter) => pattern.extend([SPACE, "*"]),
            Some(_) if is_spaced => pattern.extend([SPACE, "+"]),
            _ => {}
        }
        is_spaced = false;
        pattern.push_str(&regex::escape(letter.encode_utf8(&mut [0; 4])));
    }
    if last.is_none() {
        // Otherwise it would match every message.
        return Err(Error::invalid("search", "it needs more than spaces"));
    }
    Regex::new(&pattern).map_err(|error| Error::invalid("search", error))
}

/// Which messages one call is about.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct BrowseQuery {
    pub selection: Selection,
    pub after: Option<Cursor>,
    pub as_of: Option<AsOf>,
    /// Starts this many offsets before the end of each priority.
    pub last: Option<u64>,
    /// The most messages to show, or to act on.
    pub limit: usize,
}

#[cfg(test)]
mod tests {
    use super::loose_pattern;

    #[test]
    fn a_search_ignores_letter_case_and_the_spacing_of_json() {
        let finds = |text: &str, body: &str| loose_pattern(text).unwrap().is_match(body.as_bytes());
        let body = r#"{"id":7,"tags":["Été chaud"],"path":"a.b*"}"#;
        for text in ["\"id\": 7,\n  \"tags\": [\n", "éTÉ  CHAUD", "a.b*", " \"ID\":7 "] {
            assert!(finds(text, body), "{text}");
        }
        for text in ["i d", "Étéchaud", "a.*", "\"id\": 8"] {
            assert!(!finds(text, body), "{text}");
        }
        assert!(finds(r#"{"id":7}"#, "{ \"id\" : 7 }"));
        assert!(loose_pattern(" \n").is_err());
    }
}
