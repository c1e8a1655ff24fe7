//! The bare message for one that came in another protocol.

use crossdock_core::{Properties, Value};
use uuid::Uuid;

use crate::dialect::{ENCODED_KIND, KIND, MESSAGE_ID};
use crate::incoming::is_encoded_body;
use crate::stored::{APPLICATION_PROPERTIES, DATA, PROPERTIES};
use crate::{address, write};

/// The content type that says the same as [`ENCODED_KIND`].
const ENCODED_CONTENT: &str = "message/vnd.rabbitmq.amqp";

/// Headers in which other protocols keep what has a property here.
const CORRELATION_ID: &str = "x-correlation-id";
const REPLY_TO_TOPIC: &str = "x-reply-to-topic";

/// Another protocol's properties, sorted into AMQP's sections.
pub(crate) struct Converted {
    /// Its headers are the application properties.
    pub common: Properties,
    pub annotations: Vec<(String, Value)>,
    message_id: Option<Value>,
    correlation_id: Option<Value>,
    is_encoded: bool,
}

impl Converted {
    pub(crate) fn new(mut common: Properties, body: &[u8]) -> Self {
        let is_marked =
            common.kind.as_deref() == Some(ENCODED_KIND) || common.content_type.as_deref() == Some(ENCODED_CONTENT);
        let is_encoded = is_marked && is_encoded_body(body);
        if is_encoded {
            common.kind.take_if(|kind| kind == ENCODED_KIND);
            common.content_type.take_if(|content| content == ENCODED_CONTENT);
        }
        let mut message_id = common.message_id.take().map(Value::Text);
        let mut correlation_id = common.correlation_id.take().map(|id| match String::from_utf8(id) {
            Ok(text) if !common.is_correlation_binary || uuid_in(&text).is_some() => Value::Text(text),
            Ok(text) => Value::Bytes(text.into_bytes()),
            Err(error) => Value::Bytes(error.into_bytes()),
        });
        let mut annotations = Vec::from_iter(common.kind.take().map(|kind| (KIND.to_owned(), kind.into())));
        // A map may have a key only once.
        let mut seen: std::collections::HashSet<_> = annotations.iter().map(|(name, _)| name.clone()).collect();
        for (name, value) in std::mem::take(&mut common.headers) {
            let name = if name == "CC" { "x-cc".into() } else { name };
            let is_id = matches!(value, Value::Text(_) | Value::Bytes(_));
            match &*name {
                MESSAGE_ID if is_id && message_id.is_none() => message_id = Some(value),
                CORRELATION_ID if is_id && correlation_id.is_none() => correlation_id = Some(value),
                REPLY_TO_TOPIC if common.reply_to.is_some() => {}
                _ if !seen.insert(name.clone()) => {}
                _ if name.starts_with("x-") && name.is_ascii() => annotations.push((name, value)),
                // An application property cannot be one.
                _ if matches!(value, Value::List(_) | Value::Table(_)) => {}
                _ => common.headers.push((name, value)),
            }
        }
        Self { common, annotations, message_id, correlation_id, is_encoded }
    }

    /// Writes the bare message, up to where a body of this length begins.
    pub(crate) fn write_bare(&self, out: &mut Vec<u8>, body_len: usize) {
        let Properties { user_id, reply_to, content_type, content_encoding, timestamp, app_id, headers, .. } =
            &self.common;
        let has_text = [user_id, reply_to, content_type, content_encoding, app_id].iter().any(|text| text.is_some());
        if has_text || timestamp.is_some() || self.message_id.is_some() || self.correlation_id.is_some() {
            write::descriptor(out, PROPERTIES);
            write::list(out, |list| {
                write::optional(list.element(), self.message_id.as_ref(), write_id);
                write::optional(list.element(), user_id.as_deref().map(str::as_bytes), write::binary);
                write::null(list.element());
                write::null(list.element());
                write::optional(
                    list.element(),
                    reply_to.as_deref().map(address::from_reply_to).as_deref(),
                    write::string,
                );
                write::optional(list.element(), self.correlation_id.as_ref(), write_id);
                for symbol in [content_type, content_encoding] {
                    write::optional(list.element(), symbol.as_deref().filter(|it| it.is_ascii()), write::symbol);
                }
                write::null(list.element());
                write::optional(list.element(), *timestamp, write::timestamp_of_seconds);
                write::optional(list.element(), app_id.as_deref(), write::string);
            });
        }
        if !headers.is_empty() {
            write::descriptor(out, APPLICATION_PROPERTIES);
            write::map(out, |map| headers.iter().for_each(|(name, value)| write::value(map.string_key(name), value)));
        }
        if !self.is_encoded {
            write::descriptor(out, DATA);
            write::binary_head(out, body_len);
        }
    }
}

fn uuid_in(id: &str) -> Option<Uuid> {
    Uuid::try_parse(id).ok().filter(|_| id.starts_with("urn:uuid:"))
}

fn write_id(out: &mut Vec<u8>, id: &Value) {
    match id.as_str().and_then(uuid_in) {
        Some(uuid) => write::fixed(out, 0x98, uuid.as_bytes()),
        None => write::value(out, id),
    }
}
