//! Conditions on messages.

use memchr::memmem::Finder;
use serde::{Deserialize, Serialize};

use crate::filter::Filter;
use crate::types::error::{Error, Result};
use crate::types::inspect::{Cursor, MessagePosition};
use crate::types::message::{Dialects, Message, Value};

const MAX_POSITIONS: usize = 10_000;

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
}

/// A compiled [`Selection`].
pub(crate) struct Matcher {
    /// The selection, with its positions sorted.
    pub selection: Selection,
    sql: Option<Filter>,
    text: Option<Finder<'static>>,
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
            selection,
            dialects,
        })
    }

    /// Whether matching needs a message's headers or body.
    pub(crate) fn reads_content(&self) -> bool {
        let Selection { message_id, header, sql, text, .. } = &self.selection;
        message_id.is_some() || header.is_some() || sql.is_some() || text.is_some()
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
            && wanted.as_ref().is_none_or(has_header)
            && self.sql.as_ref().is_none_or(|sql| sql.matches(&header))
    }
}

/// Which messages one call is about.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct BrowseQuery {
    pub selection: Selection,
    pub after: Option<Cursor>,
    /// Starts this many offsets before the end of each priority.
    pub last: Option<u64>,
    /// The most messages to show, or to act on.
    pub limit: usize,
}
