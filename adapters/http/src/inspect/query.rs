//! Which messages a request is about. The query of a GET and the body of a POST have the same fields.

use crossdock_core::inspect::{BrowseQuery, BrowseSource};
use serde_json::Value as Json;

use crate::body::Object;
use crate::caller::Caller;
use crate::problem::{Problem, Result};

const FIELDS: [&str; 9] = ["positions", "last", "since", "message_id", "header", "sql", "text", "after", "limit"];

pub(super) fn source(caller: &Caller) -> BrowseSource<'_> {
    match (caller.optional("exchange"), caller.optional("topic")) {
        (Some(_), _) => BrowseSource::Delayed(caller.exchange("exchange")),
        (_, Some(topic)) => BrowseSource::DelayedInTopic(topic),
        _ => BrowseSource::Queue(caller.segment("name")),
    }
}

/// The query string as if it were a body.
pub(super) fn parameters(caller: &Caller) -> Object {
    let given = caller.query_names().filter_map(|name| Some((name.to_owned(), Json::from(caller.query(name)?))));
    Object(given.collect())
}

/// A misspelt condition would select too much.
pub(crate) fn refuse_unknown(fields: &Object, known: &[&str]) -> Result<()> {
    match fields.0.keys().find(|name| !known.contains(&name.as_str())) {
        Some(name) => Err(Problem::bad(format!("'{name}' is unknown here: there are {}", known.join(", ")))),
        None => Ok(()),
    }
}

/// Refuses any field but its own and `others`.
pub(super) fn parse(fields: &Object, others: &[&str], default_limit: usize) -> Result<BrowseQuery> {
    refuse_unknown(fields, &[&FIELDS, others].concat())?;
    let text = |name| fields.text(name).map(|text| text.filter(|text| !text.is_empty()));
    let mut query = BrowseQuery::default();
    query.after = text("after")?.map(str::parse).transpose()?;
    query.last = fields.number("last")?;
    query.limit = fields.number("limit")?.unwrap_or(default_limit);
    if query.limit == 0 {
        return Err(Problem::bad("'limit' must be at least 1"));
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
    Ok(query)
}
