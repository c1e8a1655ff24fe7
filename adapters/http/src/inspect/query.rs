//! Parsing which messages a request selects. The query of a GET and the body of a POST have the same fields.

use crossdock_core::inspect::{BrowseQuery, BrowseSource};
use serde_json::Value as Json;

use crate::body::JsonObject;
use crate::caller::Caller;
use crate::error::{ApiError, Result};

const FIELDS: [&str; 11] =
    ["positions", "last", "since", "message_id", "header", "sql", "text", "search", "after", "as_of", "limit"];

pub(super) fn source(caller: &Caller) -> BrowseSource<'_> {
    match (caller.optional_segment("exchange"), caller.optional_segment("topic")) {
        (Some(_), _) => BrowseSource::Delayed(caller.exchange("exchange")),
        (_, Some(topic)) => BrowseSource::DelayedInTopic(topic),
        _ => BrowseSource::Queue(caller.segment("name")),
    }
}

/// The query string as a JSON object, so that it is parsed like a body.
pub(crate) fn parameters(caller: &Caller) -> JsonObject {
    let given = caller.query_names().filter_map(|name| Some((name.to_owned(), Json::from(caller.query(name)?))));
    JsonObject(given.collect())
}

/// Refuses a field that is not in `known`. Ignoring a misspelt condition would select too many messages.
pub(crate) fn reject_unknown_fields(fields: &JsonObject, known: &[&str]) -> Result<()> {
    match fields.0.keys().find(|name| !known.contains(&name.as_str())) {
        Some(name) => Err(ApiError::bad_request(format!("'{name}' is unknown here: there are {}", known.join(", ")))),
        None => Ok(()),
    }
}

/// Parses the selection. Any field that is neither part of it nor in `others` is refused.
pub(super) fn parse(fields: &JsonObject, others: &[&str], default_limit: usize) -> Result<BrowseQuery> {
    reject_unknown_fields(fields, &[&FIELDS, others].concat())?;
    let text = |name| fields.text(name).map(|text| text.filter(|text| !text.is_empty()));
    let mut query = BrowseQuery::default();
    query.after = text("after")?.map(str::parse).transpose()?;
    query.as_of = text("as_of")?.map(str::parse).transpose()?;
    query.last = fields.number("last")?;
    query.limit = fields.number("limit")?.unwrap_or(default_limit);
    if query.limit == 0 {
        return Err(ApiError::bad_request("'limit' must be at least 1"));
    }
    let selection = &mut query.selection;
    selection.positions =
        fields.words("positions")?.map(|all| all.iter().map(|it| it.parse()).collect()).transpose()?;
    selection.since = fields.number("since")?;
    selection.message_id = text("message_id")?.map(str::to_owned);
    selection.header = text("header")?.map(|header| match header.split_once('=') {
        Some((name, value)) => (name.to_owned(), Some(value.to_owned())),
        None => (header.to_owned(), None),
    });
    selection.sql = text("sql")?.map(str::to_owned);
    selection.text = text("text")?.map(Vec::from);
    selection.search = text("search")?.map(str::to_owned);
    Ok(query)
}
