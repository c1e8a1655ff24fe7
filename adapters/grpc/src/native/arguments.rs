//! JSON-like arguments as the core's tables.

use crossdock_core::{Table, Value};
use prost_types::Struct;
use prost_types::value::Kind;

pub(super) fn table(arguments: Option<Struct>) -> Table {
    arguments.unwrap_or_default().fields.into_iter().map(|(name, found)| (name, value(found))).collect()
}

fn value(found: prost_types::Value) -> Value {
    match found.kind {
        None | Some(Kind::NullValue(_)) => Value::Null,
        Some(Kind::BoolValue(flag)) => Value::Bool(flag),
        // A `Struct` has no integers of its own.
        Some(Kind::NumberValue(number)) if number as i64 as f64 == number => Value::Int(number as i64),
        Some(Kind::NumberValue(number)) => Value::Float(number),
        Some(Kind::StringValue(text)) => Value::Text(text),
        Some(Kind::ListValue(list)) => Value::List(list.values.into_iter().map(value).collect()),
        Some(Kind::StructValue(fields)) => Value::Table(table(Some(fields))),
    }
}
