//! Headers such as `x-received-from`, which list where a message has been, the latest hop first.

use crossdock_amqp::client::Message;
use crossdock_core::{Table, Value};

/// The longest history. A message that circles between queues or shovels must not grow without bound.
const MAX_ENTRIES: usize = 100;

pub(crate) fn read(message: &Message, header: &str) -> Vec<Table> {
    let Some(Value::List(entries)) = message.header(header) else { return Vec::new() };
    entries.into_iter().filter_map(|entry| if let Value::Table(entry) = entry { Some(entry) } else { None }).collect()
}

pub(crate) fn add(message: &mut Message, header: &str, latest: Table) {
    let entries = [latest].into_iter().chain(read(message, header)).take(MAX_ENTRIES);
    message.set_header(header, Some(Value::List(entries.map(Value::Table).collect())));
}

/// A name or key as a header's value.
pub(crate) fn text_or_bytes(name: &[u8]) -> Value {
    str::from_utf8(name).map_or_else(|_| Value::Bytes(name.to_vec()), Value::from)
}
