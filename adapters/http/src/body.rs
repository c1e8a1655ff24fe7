//! Reading a request's body. An error names the faulty field but never quotes it, since it may be a password.

use std::future::poll_fn;
use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use axum::extract::{FromRequest, Request};
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, StatusCode};
use crossdock_core::{Intake, LARGE_MESSAGE, MemoryBudget, MemoryUse, Table, Value};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use serde_json::{Map, Value as Json};

use crate::connection::IO_TIMEOUT;
use crate::error::{ApiError, Result};
use crate::json;

const MAX_JSON_BYTES: usize = 1 << 20;

/// A body gets one more second, on top of [`IO_TIMEOUT`], for each this many bytes.
const MIN_BYTES_PER_SECOND: usize = 256 << 10;

pub(crate) async fn read(body: Body, limit: usize, budget: &MemoryBudget) -> Result<Bytes> {
    let too_large = || {
        let reason = format!("the body of this request may be at most {limit} bytes long");
        ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "payload_too_large", reason)
    };
    let size = body.size_hint();
    if size.lower() > limit as u64 {
        return Err(too_large());
    }
    let extra_seconds = size.exact().unwrap_or(limit as u64) / MIN_BYTES_PER_SECOND as u64;
    let mut body = Limited::new(body, limit);
    // Chunks are copied as they arrive. If they were kept, each tiny chunk would pin a whole read buffer.
    let mut received = Vec::new();
    let mut intake = Intake::new(budget);
    let reading = async {
        while let Some(frame) = body.frame().await {
            received.extend_from_slice(frame?.data_ref().map_or(&[], |data| data));
            intake.hold(received.len());
            poll_fn(|cx| intake.poll_room(cx)).await;
        }
        Ok::<_, axum::BoxError>(())
    };
    match tokio::time::timeout(IO_TIMEOUT + Duration::from_secs(extra_seconds), reading).await {
        Ok(Ok(())) if received.len() < LARGE_MESSAGE => Ok(received.into()),
        Ok(Ok(())) => Ok(budget.charge(MemoryUse::Messages, 0).attach(received)),
        Ok(Err(error)) if error.is::<LengthLimitError>() => Err(too_large()),
        Ok(Err(error)) => Err(ApiError::bad_request(format!("the body cannot be read: {error}"))),
        Err(_) if intake.is_waiting() => Err(crossdock_core::Error::ShortOfMemory("this request").into()),
        Err(_) => Err(ApiError::new(StatusCode::REQUEST_TIMEOUT, "request_timeout", "the body came too slowly")),
    }
}

pub(crate) fn text(bytes: &[u8]) -> Result<&str> {
    let text = str::from_utf8(bytes)
        .map_err(|error| ApiError::bad_request(format!("JSON must be saved as UTF-8: {error}")))?;
    Ok(text.trim_start_matches('\u{feff}'))
}

pub(crate) fn not_json(error: serde_json::Error) -> ApiError {
    ApiError::bad_request(format!("this is not JSON: {error}"))
}

/// A JSON object, read as leniently as RabbitMQ does: null is the same as absent, and text may stand for a number or a
/// flag.
#[derive(Default)]
pub(crate) struct JsonObject(pub Map<String, Json>);

impl<S: Sync> FromRequest<S> for JsonObject {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &S) -> Result<Self> {
        let (head, body) = request.into_parts();
        let budget =
            head.extensions.get::<MemoryBudget>().ok_or_else(|| ApiError::internal("the request has no connection"))?;
        Self::parse(text(&read(body, MAX_JSON_BYTES, budget).await?)?)
    }
}

impl JsonObject {
    pub(crate) fn parse(text: &str) -> Result<Self> {
        if text.trim().is_empty() {
            return Ok(Self::default());
        }
        match serde_json::from_str(text).map_err(not_json)? {
            Json::Object(fields) => Ok(Self(fields)),
            _ => Err(ApiError::bad_request("expected a JSON object")),
        }
    }

    fn get<'a, T>(&'a self, name: &str, expected: &str, read: impl Fn(&'a Json) -> Option<T>) -> Result<Option<T>> {
        let found = self.0.get(name).filter(|json| !json.is_null());
        found
            .map(|json| read(json).ok_or_else(|| ApiError::bad_request(format!("'{name}' must be {expected}"))))
            .transpose()
    }

    pub(crate) fn text(&self, name: &str) -> Result<Option<&str>> {
        self.get(name, "text", Json::as_str)
    }

    pub(crate) fn required_text(&self, name: &str) -> Result<&str> {
        self.text(name)?.ok_or_else(|| missing(name))
    }

    pub(crate) fn flag(&self, name: &str) -> Result<Option<bool>> {
        self.get(name, "true or false", |json| json.as_bool().or_else(|| json.as_str()?.to_lowercase().parse().ok()))
    }

    pub(crate) fn number<T: TryFrom<i64>>(&self, name: &str) -> Result<Option<T>> {
        self.get(name, "a whole number within its range", number)
    }

    /// Reads a list of strings, or one string with commas between the items.
    pub(crate) fn words(&self, name: &str) -> Result<Option<Vec<String>>> {
        self.get(name, "a list of texts", |json| {
            let words: Vec<_> = match json {
                Json::String(text) => text.split(',').collect(),
                other => other.as_array()?.iter().map(Json::as_str).collect::<Option<_>>()?,
            };
            Some(words.into_iter().map(str::trim).filter(|word| !word.is_empty()).map(str::to_owned).collect())
        })
    }

    /// Reads a nested object. RabbitMQ writes an empty object as `[]`, and sometimes a full one as a list of pairs.
    pub(crate) fn object(&self, name: &str) -> Result<Self> {
        let pair = |json: &Json| match json.as_array()?.as_slice() {
            [Json::String(name), value] => Some((name.clone(), value.clone())),
            _ => None,
        };
        let fields = self.get(name, "an object", |json| match json {
            Json::Array(pairs) => pairs.iter().map(pair).collect(),
            other => other.as_object().cloned(),
        })?;
        Ok(Self(fields.unwrap_or_default()))
    }

    pub(crate) fn table(&self, name: &str) -> Result<Table> {
        self.object(name)?.0.into_iter().map(|(name, json)| Ok((name, json::to_value(&json)?))).collect()
    }

    /// Like [`Self::table`], but reads 60000.0 as an integer, since many programs write every number as a float.
    pub(crate) fn settings(&self, name: &str) -> Result<Table> {
        let mut table = self.table(name)?;
        for value in table.values_mut() {
            whole_floats_to_ints(value);
        }
        Ok(table)
    }

    pub(crate) fn value(&self, name: &str) -> Result<Value> {
        json::to_value(self.0.get(name).ok_or_else(|| missing(name))?)
    }
}

pub(crate) fn number<T: TryFrom<i64>>(json: &Json) -> Option<T> {
    json.as_i64().or_else(|| as_integer(json.as_f64()?)).or_else(|| json.as_str()?.parse().ok())?.try_into().ok()
}

fn as_integer(number: f64) -> Option<i64> {
    (number.fract() == 0.0 && number.abs() < i64::MAX as f64).then_some(number as i64)
}

fn whole_floats_to_ints(value: &mut Value) {
    match value {
        Value::Float(number) if let Some(number) = as_integer(*number) => *value = Value::Int(number),
        Value::List(items) => {
            for item in items {
                whole_floats_to_ints(item);
            }
        }
        _ => {}
    }
}

/// Returns the field `file` of a multipart form, as `curl -F` and RabbitMQ's UI send it. Any other body is returned as
/// it is.
pub(crate) async fn file_in(headers: &HeaderMap, body: Bytes) -> Result<Bytes> {
    let content_type = headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
    let Some(boundary) = content_type.and_then(|value| multer::parse_boundary(value).ok()) else { return Ok(body) };
    let unreadable = |error| ApiError::bad_request(format!("the form cannot be read: {error}"));
    let mut form = multer::Multipart::new(Body::from(body).into_data_stream(), boundary);
    while let Some(field) = form.next_field().await.map_err(unreadable)? {
        if field.name() == Some("file") {
            return field.bytes().await.map_err(unreadable);
        }
    }
    Err(ApiError::bad_request("the form has no field 'file'"))
}

pub(crate) fn missing(name: &str) -> ApiError {
    ApiError::bad_request(format!("'{name}' is missing"))
}
