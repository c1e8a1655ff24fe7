//! What `mqadmin`, the dashboard and the exporter ask.

pub(crate) mod broker;
pub(crate) mod clients;
pub(crate) mod groups;
pub(crate) mod topics;

use serde_json::{Value, json};

use crate::session::Session;

/// A table by queue. RocketMQ writes each key as an object, which JSON does not allow.
fn table_by_queue(rows: impl IntoIterator<Item = (Value, Value)>) -> String {
    format!("{{{}}}", rows.into_iter().map(|(queue, row)| format!("{queue}:{row}")).collect::<Vec<_>>().join(","))
}

/// Tools want one with each table of settings, and do not look into it.
fn data_version(session: &Session) -> Value {
    json!({"counter": 0, "timestamp": session.broker().admin().node().started_at})
}
