//! RabbitMQ's feature flags, by which tools find out what a broker can do. Here they cannot be turned off.

use axum::http::StatusCode;
use axum::response::Response;
use serde_json::json;

use super::NO_CONTENT;
use crate::caller::Caller;
use crate::error::{ApiError, Result};

/// Only the flags that stand for something that a client can use.
const FLAGS: [(&str, &str); 8] = [
    ("detailed_queues_endpoint", "The route /api/queues/detailed"),
    ("empty_basic_get_metric", "Counting gets that find no message"),
    ("implicit_default_bindings", "Every queue is bound to the default exchange"),
    ("mqtt_v5", "MQTT 5"),
    ("quorum_queue", "Quorum queues"),
    ("stream_queue", "Streams"),
    ("user_limits", "Limits on a user's connections and channels"),
    ("virtual_host_metadata", "Descriptions and tags of vhosts"),
];

pub(crate) async fn list(caller: Caller) -> Result<Response> {
    let describe = |(name, description)| {
        json!({
            "name": name, "desc": description, "doc_url": "", "state": "enabled", "stability": "required",
            "provided_by": "crossdock",
        })
    };
    caller.list(move |_| Ok(FLAGS.map(describe).into())).await
}

pub(crate) async fn enable(caller: Caller) -> Result<StatusCode> {
    caller.require_administrator()?;
    match caller.segment("name") {
        name if FLAGS.iter().any(|flag| flag.0 == name) => Ok(NO_CONTENT),
        name => Err(ApiError::bad_request(format!("there is no feature flag '{name}'"))),
    }
}
