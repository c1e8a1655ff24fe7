//! Headers and arguments as the core's values, and back.

use crossdock_core::{Table, Value};
use prost_types::Struct;

use super::{Result, time};
use crate::v1::value::Kind;
use crate::v1::{self, ValueList, ValueTable};

/// A table within a table is three messages deep, and clients decode up to 100.
const MAX_DEPTH: usize = 30;

pub(super) fn arguments(given: Option<Struct>) -> Table {
    given.unwrap_or_default().fields.into_iter().map(|(name, found)| (name, argument(found))).collect()
}

fn argument(found: prost_types::Value) -> Value {
    use prost_types::value::Kind;
    match found.kind {
        None | Some(Kind::NullValue(_)) => Value::Null,
        Some(Kind::BoolValue(flag)) => Value::Bool(flag),
        // A `Struct` has no integers of its own.
        Some(Kind::NumberValue(number)) if number as i64 as f64 == number => Value::Int(number as i64),
        Some(Kind::NumberValue(number)) => Value::Float(number),
        Some(Kind::StringValue(text)) => Value::Text(text),
        Some(Kind::ListValue(list)) => Value::List(list.values.into_iter().map(argument).collect()),
        Some(Kind::StructValue(fields)) => Value::Table(arguments(Some(fields))),
    }
}

pub(super) fn read_header((name, value): (String, v1::Value)) -> Result<(String, Value)> {
    Ok((name, read(value)?))
}

fn read(value: v1::Value) -> Result<Value> {
    Ok(match value.kind {
        None => Value::Null,
        Some(Kind::Text(text)) => Value::Text(text),
        Some(Kind::Integer(number)) => Value::Int(number),
        Some(Kind::Number(number)) => Value::Float(number),
        Some(Kind::Flag(flag)) => Value::Bool(flag),
        Some(Kind::Binary(bytes)) => Value::Bytes(bytes.to_vec()),
        Some(Kind::Time(at)) => Value::Timestamp(time::instant("time", at)? / 1000),
        Some(Kind::List(list)) => Value::List(list.items.into_iter().map(read).collect::<Result<_>>()?),
        Some(Kind::Table(table)) => Value::Table(table.fields.into_iter().map(read_header).collect::<Result<_>>()?),
    })
}

pub(super) fn write_header((name, value): (String, Value)) -> (String, v1::Value) {
    (name, write(value, 0))
}

fn write(value: Value, depth: usize) -> v1::Value {
    let inner = |value| write(value, depth + 1);
    let kind = match value {
        Value::Null => None,
        Value::List(_) | Value::Table(_) if depth >= MAX_DEPTH => None,
        Value::Bool(flag) => Some(Kind::Flag(flag)),
        Value::Int(number) => Some(Kind::Integer(number)),
        Value::Float(number) => Some(Kind::Number(number)),
        Value::Decimal { scale, digits } => Some(Kind::Number(f64::from(digits) / 10f64.powi(scale.into()))),
        Value::Text(text) => Some(Kind::Text(text)),
        Value::Bytes(bytes) => Some(Kind::Binary(bytes.into())),
        Value::Timestamp(seconds) => {
            Some(time::from_seconds(seconds).map_or(Kind::Integer(seconds as i64), Kind::Time))
        }
        Value::List(items) => Some(Kind::List(ValueList { items: items.into_iter().map(inner).collect() })),
        Value::Table(table) => Some(Kind::Table(ValueTable {
            fields: table.into_iter().map(|(name, found)| (name, inner(found))).collect(),
        })),
    };
    v1::Value { kind }
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::*;

    #[test]
    fn header_of_any_depth_can_be_decoded_by_a_client() {
        let deep = (0..63).fold(Value::Timestamp(1), |inner, _| Value::Table([("k".to_owned(), inner)].into()));
        let message = v1::Message { headers: [write_header(("h".into(), deep))].into(), ..Default::default() };
        let delivery = v1::Delivery { message: Some(message), ..Default::default() };
        let response = v1::ConsumeResponse { deliveries: vec![delivery] };
        assert_eq!(v1::ConsumeResponse::decode(&*response.encode_to_vec()), Ok(response));
    }
}
