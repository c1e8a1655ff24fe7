//! The percent-encoding of names in RabbitMQ's addresses, and reply addresses as other protocols have them.

use std::borrow::Cow;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

const QUEUES: &str = "/queues/";
const TOPIC_KEYS: &str = "/exchanges/amq.topic/";

/// The core routes a reply address with this start to that key of the topic exchange.
const TOPIC_REPLY: &str = "amq.topic.";

pub fn encode(name: &str) -> impl std::fmt::Display {
    utf8_percent_encode(name, RESERVED)
}

/// `None` unless the result is text.
#[inline]
pub fn decode(segment: &str) -> Option<Cow<'_, str>> {
    percent_decode_str(segment).decode_utf8().ok()
}

pub fn of_queue(name: &str) -> String {
    format!("{QUEUES}{}", encode(name))
}

/// The address for another protocol's `reply_to`.
pub(crate) fn from_reply_to(reply_to: &str) -> String {
    match reply_to.strip_prefix(TOPIC_REPLY) {
        Some(key) => format!("{TOPIC_KEYS}{}", encode(key)),
        None if reply_to.starts_with("/exchanges/") || reply_to.starts_with(QUEUES) => reply_to.to_owned(),
        None => of_queue(reply_to),
    }
}

/// The other way. An address that is neither a queue nor a topic stays as it is.
pub(crate) fn to_reply_to(address: &str) -> String {
    let name_after = |start| decode(address.strip_prefix(start).filter(|name| !name.contains('/'))?);
    let topic = || name_after(TOPIC_KEYS).map(|key| format!("{TOPIC_REPLY}{key}"));
    name_after(QUEUES).map(Cow::into_owned).or_else(topic).unwrap_or_else(|| address.to_owned())
}
