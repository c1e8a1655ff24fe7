//! Short ways to write AMQP tables.

use lapin::types::{AMQPValue, FieldTable};

/// `table! { "x-max-length" => 5, "x-overflow" => "reject-publish" }`
macro_rules! table {
    ($($name:expr => $value:expr),* $(,)?) => {
        lapin::types::FieldTable::from(std::collections::BTreeMap::from([
            $(($name.into(), $crate::support::Field::field($value))),*
        ]))
    };
}
pub(crate) use table;

/// A Rust value as most clients would encode it.
pub(crate) trait Field {
    fn field(self) -> AMQPValue;
}

macro_rules! fields {
    ($($kind:ty),*) => {$(
        impl Field for $kind {
            fn field(self) -> AMQPValue {
                self.into()
            }
        }
    )*};
}
fields!(AMQPValue, FieldTable, bool, f64, i32, i64);

impl Field for &str {
    fn field(self) -> AMQPValue {
        AMQPValue::LongString(self.into())
    }
}

impl<T: Field, const N: usize> Field for [T; N] {
    fn field(self) -> AMQPValue {
        AMQPValue::FieldArray(Vec::from(self.map(T::field)).into())
    }
}
