//! The core's values as AMQP's field tables.

use crossdock_core::Value;
use lapin::types::{AMQPValue, DecimalValue, FieldTable, ShortString, is_sendable_short_string};

/// `None` for what AMQP cannot carry as a name.
pub(crate) fn short(text: &str) -> Option<ShortString> {
    is_sendable_short_string(text).then(|| text.into())
}

pub(crate) fn text(text: &str) -> AMQPValue {
    AMQPValue::LongString(text.into())
}

/// Of repeated names the first counts. Those that do not fit are left out.
pub(crate) fn table(entries: impl IntoIterator<Item = (String, Value), IntoIter: DoubleEndedIterator>) -> FieldTable {
    let entries = entries.into_iter().rev().filter_map(|(name, found)| Some((short(&name)?, value(found))));
    entries.collect::<std::collections::BTreeMap<_, _>>().into()
}

fn value(found: Value) -> AMQPValue {
    match found {
        Value::Null => AMQPValue::Void,
        Value::Bool(flag) => AMQPValue::Boolean(flag),
        Value::Int(number) => AMQPValue::LongLongInt(number),
        Value::Float(number) => AMQPValue::Double(number),
        Value::Decimal { scale, digits } => AMQPValue::DecimalValue(DecimalValue { scale, value: digits }),
        Value::Text(text) => AMQPValue::LongString(text.into()),
        Value::Bytes(bytes) => AMQPValue::ByteArray(bytes.into()),
        Value::Timestamp(seconds) => AMQPValue::Timestamp(seconds),
        Value::List(items) => AMQPValue::FieldArray(items.into_iter().map(value).collect::<Vec<_>>().into()),
        Value::Table(entries) => AMQPValue::FieldTable(table(entries)),
    }
}

pub(crate) fn text_in<'a>(table: &'a FieldTable, name: &str) -> Option<&'a str> {
    str::from_utf8(table.inner().get(name)?.as_long_string()?.as_bytes()).ok()
}
