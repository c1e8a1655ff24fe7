//! The flags that select messages for `peek` and `redrive`, and paging through the matches.

use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;
use clap::Args;
use serde_json::{Map, Value as Json, json};

use crate::api::escape;
use crate::output::{JsonExt, count, now, plain, progress};
use crate::{Api, name};

const PAGE_SIZE: u64 = 1000;

#[derive(Args)]
#[command(next_help_heading = "Choosing messages (all that are given must hold)")]
pub(crate) struct Selection {
    /// Its message id is this
    #[arg(long, value_parser = not_empty)]
    id: Option<String>,

    /// It has this header, or has it with this value
    #[arg(long, short = 'H', value_name = "NAME[=VALUE]", value_parser = name)]
    header: Option<String>,

    /// Its headers make this SQL condition true, such as "region = 'eu' AND total > 100"
    #[arg(long, value_name = "CONDITION", value_parser = not_empty)]
    sql: Option<String>,

    /// Its body contains this
    #[arg(long, value_parser = not_empty)]
    text: Option<String>,

    /// It arrived within this long, such as 2h, or since this time, such as 2026-01-31T09:00:00Z
    #[arg(long, value_name = "TIME", value_parser = time)]
    since: Option<u64>,

    /// It stands behind this position
    #[arg(long, value_name = "POSITION", value_parser = not_empty)]
    after: Option<String>,
}

/// An unset shell variable must not choose every message.
fn not_empty(text: &str) -> Result<String, &'static str> {
    if text.is_empty() { Err("it cannot be empty") } else { Ok(text.to_owned()) }
}

fn time(text: &str) -> Result<u64, &'static str> {
    let millis = |duration_text: Duration| u64::try_from(duration_text.as_millis()).unwrap_or(u64::MAX);
    // In upper case, "30M" would be thirty months.
    let ago = humantime::parse_duration(&text.to_lowercase())
        .ok()
        .map(|duration_text| now().saturating_sub(millis(duration_text)));
    ago.or_else(|| humantime::parse_rfc3339_weak(text).ok()?.duration_since(UNIX_EPOCH).ok().map(millis))
        .ok_or("expected a length of time such as 2h, or a UTC time such as 2026-01-31T09:00:00Z")
}

impl Selection {
    /// The selection as fields of an API request.
    pub(crate) fn fields(&self, positions: &[String]) -> Map<String, Json> {
        let fields = [
            ("positions", json!(Some(positions).filter(|positions| !positions.is_empty()))),
            ("message_id", json!(self.id)),
            ("header", json!(self.header)),
            ("sql", json!(self.sql)),
            ("text", json!(self.text)),
            ("since", json!(self.since)),
            ("after", json!(self.after)),
        ];
        fields.into_iter().filter(|(_, value)| !value.is_null()).map(|(name, value)| (name.to_owned(), value)).collect()
    }
}

/// Passes the messages that `fields` select to `take`, one page at a time, up to `limit`. Returns the cursor from which
/// to continue, or `None` at the end.
pub(crate) fn browse(
    api: &Api,
    route: &str,
    mut fields: Map<String, Json>,
    limit: u64,
    mut take: impl FnMut(&[Json]) -> Result<()>,
) -> Result<Option<String>> {
    let bar = progress("searching", None);
    let mut scanned = 0;
    let mut found = 0;
    loop {
        fields.insert("limit".into(), (limit - found).min(PAGE_SIZE).into());
        let page = api.get(&format!("{route}?{}", query(&fields)))?;
        let messages = page["messages"].rows();
        scanned += page.number("scanned");
        found += messages.len() as u64;
        bar.set_message(format!("searched {}, found {}", count(scanned), count(found)));
        bar.suspend(|| take(messages))?;
        match page["next"].as_str() {
            Some(next) if found < limit => fields.insert("after".into(), next.into()),
            next => return Ok(next.map(str::to_owned)),
        };
    }
}

fn query(fields: &Map<String, Json>) -> String {
    let text = |value: &Json| match value {
        Json::Array(items) => items.iter().map(plain).collect::<Vec<_>>().join(","),
        other => plain(other),
    };
    fields.iter().map(|(name, value)| format!("{name}={}", escape(&text(value)))).collect::<Vec<_>>().join("&")
}
