//! JSON responses, and conversion between JSON and the core's values.

use axum::body::{Body, to_bytes};
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use crossdock_core::{Portion, Table, Value};
use serde::{Serialize, Serializer};
use serde_json::Value as Json;

use crate::error::{ApiError, Result};

/// The deepest nesting of a value. AMQP has the same limit for headers.
const MAX_DEPTH: usize = 64;

pub(crate) fn response(value: &impl Serialize) -> Response {
    let mut encoded = Vec::new();
    write(value, &mut encoded);
    raw_response(encoded)
}

pub(crate) fn raw_response(encoded: Vec<u8>) -> Response {
    let headers =
        [(CONTENT_TYPE, "application/json"), (CACHE_CONTROL, "no-cache"), (X_CONTENT_TYPE_OPTIONS, "nosniff")];
    (headers, encoded).into_response()
}

/// Makes a rendered response keep its part of `room` until it is sent.
pub(crate) async fn held_in(room: Portion, response: Response) -> Result<Response> {
    let (head, body) = response.into_parts();
    let encoded = to_bytes(body, usize::MAX).await.map_err(ApiError::internal)?;
    Ok(Response::from_parts(head, Body::from(room.hold(encoded.into()))))
}

pub(crate) fn write(value: &(impl Serialize + ?Sized), out: &mut Vec<u8>) {
    // Serialising fails only on a failed write or on a key that is not a string, and neither can happen here.
    let _ = serde_json::to_writer(out, value);
}

/// Serialises a [`Value`] or a [`Table`] as plain JSON, without type tags.
pub(crate) struct AsJson<'a, T>(pub &'a T);

impl Serialize for AsJson<'_, Table> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(name, value)| (name, AsJson(value))))
    }
}

impl Serialize for AsJson<'_, Value> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::Null => serializer.serialize_none(),
            Value::Bool(flag) => flag.serialize(serializer),
            Value::Int(number) => number.serialize(serializer),
            Value::Float(number) => number.serialize(serializer),
            Value::Decimal { scale, digits } => {
                (f64::from(*digits) / 10f64.powi((*scale).into())).serialize(serializer)
            }
            Value::Text(text) => text.serialize(serializer),
            Value::Bytes(bytes) => match str::from_utf8(bytes) {
                Ok(text) => text.serialize(serializer),
                Err(_) => format!("Not UTF-8, base64 is: {}", BASE64.encode(bytes)).serialize(serializer),
            },
            Value::Timestamp(seconds) => seconds.serialize(serializer),
            Value::List(items) => serializer.collect_seq(items.iter().map(AsJson)),
            Value::Table(table) => AsJson(table).serialize(serializer),
        }
    }
}

pub(crate) fn to_value(json: &Json) -> Result<Value> {
    convert(json, MAX_DEPTH)
        .ok_or_else(|| ApiError::bad_request(format!("a value may be nested at most {MAX_DEPTH} deep")))
}

fn convert(json: &Json, depth: usize) -> Option<Value> {
    let inner = |json| convert(json, depth.checked_sub(1)?);
    Some(match json {
        Json::Null => Value::Null,
        Json::Bool(flag) => Value::Bool(*flag),
        Json::Number(number) => number.as_i64().map(Value::Int).or(number.as_f64().map(Value::Float))?,
        Json::String(text) => Value::Text(text.clone()),
        Json::Array(items) => Value::List(items.iter().map(inner).collect::<Option<_>>()?),
        Json::Object(fields) => {
            Value::Table(fields.iter().map(|(name, json)| Some((name.clone(), inner(json)?))).collect::<Option<_>>()?)
        }
    })
}
