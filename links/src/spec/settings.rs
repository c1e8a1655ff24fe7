//! Reading the settings in a parameter's value. A key that is never read is refused, since it is most likely misspelt.

use std::ops::RangeInclusive;

use amq_protocol::types::is_sendable_short_string;
use crossdock_core::{Table, Value};

use super::{Address, InvalidParameter};

type Read<T> = Result<Option<T>, InvalidParameter>;

/// Keys that RabbitMQ still takes under their older names.
const OLD_NAMES: [(&str, &str); 5] = [
    ("src-prefetch-count", "prefetch-count"),
    ("src-delete-after", "delete-after"),
    ("dest-publish-properties", "publish-properties"),
    ("dest-add-forward-headers", "add-forward-headers"),
    ("dest-add-timestamp-header", "add-timestamp-header"),
];

pub(super) struct Settings<'a> {
    table: &'a Table,
    asked: Vec<&'static str>,
}

impl<'a> Settings<'a> {
    pub(super) fn of(value: &'a Value) -> Result<Self, InvalidParameter> {
        match value {
            Value::Table(table) => Ok(Self { table, asked: Vec::new() }),
            _ => Err(InvalidParameter::new("value", "expected an object")),
        }
    }

    pub(super) fn finish(self) -> Result<(), InvalidParameter> {
        let unknown = self.table.keys().find(|key| !self.asked.contains(&key.as_str()));
        unknown.map_or(Ok(()), |key| Err(InvalidParameter::new(key, "it is not a known setting")))
    }

    fn find(&mut self, key: &'static str) -> Option<&'a Value> {
        let old = OLD_NAMES.iter().find(|names| names.0 == key).map(|names| names.1);
        self.asked.extend(old.into_iter().chain([key]));
        self.table.get(key).or_else(|| self.table.get(old?)).filter(|value| **value != Value::Null)
    }

    /// Reads one setting. `read` returns `None` for a value that is not what is `expected`.
    pub(super) fn get<T>(
        &mut self,
        key: &'static str,
        expected: &str,
        read: impl Fn(&'a Value) -> Option<T>,
    ) -> Read<T> {
        self.find(key)
            .map(|value| read(value).ok_or_else(|| InvalidParameter::new(key, format!("expected {expected}"))))
            .transpose()
    }

    pub(super) fn number(&mut self, key: &'static str, range: RangeInclusive<u64>) -> Read<u64> {
        let expected = format!("a whole number from {} to {}", range.start(), range.end());
        self.get(key, &expected, |value| u64::try_from(value.as_int()?).ok().filter(|number| range.contains(number)))
    }

    pub(super) fn flag(&mut self, key: &'static str) -> Result<bool, InvalidParameter> {
        let read = |value: &Value| if let Value::Bool(flag) = value { Some(*flag) } else { None };
        Ok(self.get(key, "true or false", read)?.unwrap_or(false))
    }

    /// Reads a name or a routing key.
    pub(super) fn name(&mut self, key: &'static str) -> Read<String> {
        let read = |value: &Value| value.as_str().filter(|text| is_sendable_short_string(text)).map(str::to_owned);
        self.get(key, "a text of up to 255 bytes", read)
    }

    /// Like [`Self::name`], but an empty name counts as absent. Web forms send the fields that were left empty.
    pub(super) fn filled_name(&mut self, key: &'static str) -> Read<String> {
        Ok(self.name(key)?.filter(|name| !name.is_empty()))
    }

    pub(super) fn choice<T: Copy>(&mut self, key: &'static str, choices: &[(&str, T)]) -> Read<T> {
        let expected = choices.iter().map(|choice| choice.0).collect::<Vec<_>>().join(" or ");
        self.get(key, &expected, |value| choices.iter().find(|choice| value.as_str() == Some(choice.0)).map(|it| it.1))
    }

    pub(super) fn table(&mut self, key: &'static str) -> Result<Table, InvalidParameter> {
        let read = |value: &Value| match value {
            Value::Table(table) => Some(table.clone()),
            // How RabbitMQ exports an empty object.
            Value::List(items) if items.is_empty() => Some(Table::new()),
            _ => None,
        };
        Ok(self.get(key, "an object", read)?.unwrap_or_default())
    }

    /// Reads a URI or a list of URIs. The result is never empty.
    pub(super) fn addresses(&mut self, key: &'static str) -> Result<Vec<Address>, InvalidParameter> {
        let expected = || InvalidParameter::new(key, "expected a URI, or a list of them");
        let all = match self.find(key).ok_or_else(expected)? {
            Value::List(all) if !all.is_empty() => all,
            one => std::slice::from_ref(one),
        };
        let parse = |uri: &Value| {
            uri.as_str().ok_or_else(expected)?.parse().map_err(|why: String| InvalidParameter::new(key, why))
        };
        all.iter().map(parse).collect()
    }
}
