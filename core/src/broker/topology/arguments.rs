//! Reads the arguments of declarations and subscriptions. The error for a bad value names the argument, and unknown
//! arguments are ignored.

use std::ops::RangeInclusive;

use crate::types::error::{Error, Resource, Result};
use crate::types::message::{Table, Value};
use crate::types::time::Millis;

#[derive(Clone, Copy)]
pub(crate) struct Arguments<'a>(pub &'a Table);

impl<'a> Arguments<'a> {
    /// Reads an optional argument. `read` returns `None` for a bad value, and `expected` describes a good one for the
    /// error.
    pub(crate) fn get<T>(self, name: &str, expected: &str, read: impl Fn(&'a Value) -> Option<T>) -> Result<Option<T>> {
        let refuse = |value: &Value| match value {
            // Show the decimal point, since a float in place of an integer is often the mistake.
            Value::Float(number) => Error::invalid(name, format!("expected {expected}, not {number:?}")),
            _ => Error::invalid(name, format!("expected {expected}, not {value}")),
        };
        self.0.get(name).map(|value| read(value).ok_or_else(|| refuse(value))).transpose()
    }

    pub(crate) fn number(self, name: &str, range: RangeInclusive<u64>) -> Result<Option<u64>> {
        let expected = match *range.end() {
            u64::MAX => format!("a whole number of at least {}", range.start()),
            end => format!("a whole number from {} to {end}", range.start()),
        };
        self.get(name, &expected, |value| number_in(value, &range))
    }

    pub(crate) fn flag(self, name: &str) -> Result<bool> {
        let read = |value: &Value| if let Value::Bool(flag) = value { Some(*flag) } else { None };
        Ok(self.get(name, "true or false", read)?.unwrap_or(false))
    }

    /// Reads an argument that holds a name or a routing key.
    pub(crate) fn name(self, name: &str) -> Result<Option<&'a str>> {
        self.get(name, "a text of up to 255 bytes", |value| value.as_str().filter(|text| text.len() <= 255))
    }

    pub(crate) fn choice<T: Clone>(self, name: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
        let expected = format!("one of {}", choices.iter().map(|choice| choice.0).collect::<Vec<_>>().join(", "));
        let read = |value: &Value| choices.iter().find(|choice| value.as_str() == Some(choice.0));
        Ok(self.get(name, &expected, read)?.map(|choice| choice.1.clone()))
    }
}

pub(crate) fn number_in(value: &Value, range: &RangeInclusive<u64>) -> Option<u64> {
    u64::try_from(value.as_int()?).ok().filter(|number| range.contains(number))
}

pub(crate) const INTERVAL: &str = "a number followed by Y, M, D, h, m or s, such as 7D";

/// Parses an age such as `7D`.
pub(crate) fn interval(text: &str) -> Option<Millis> {
    const DAY: u64 = 86_400;
    let units = [('Y', 365 * DAY), ('M', 30 * DAY), ('D', DAY), ('h', 3600), ('m', 60), ('s', 1)];
    let (count, seconds) = units.into_iter().find_map(|(unit, seconds)| Some((text.strip_suffix(unit)?, seconds)))?;
    count.parse::<u64>().ok()?.checked_mul(seconds * 1000)
}

/// Compares a redeclaration with the existing queue or exchange, which errors name.
pub(super) struct Comparison(pub Resource);

impl Comparison {
    pub(super) fn same(&self, setting: &str, requested: Option<&Value>, current: Option<&Value>) -> Result<()> {
        if requested == current {
            return Ok(());
        }
        let show = |value: Option<&Value>| value.map_or("none".into(), Value::to_string);
        let resource = Box::new(self.0.clone());
        let setting = setting.to_owned();
        Err(Error::Mismatch { resource, setting, requested: show(requested), current: show(current) })
    }

    pub(super) fn same_flag(&self, setting: &str, requested: bool, current: bool) -> Result<()> {
        self.same(setting, Some(&requested.to_string().into()), Some(&current.to_string().into()))
    }

    pub(super) fn same_arguments(&self, names: &[&str], requested: &Table, current: &Table) -> Result<()> {
        names.iter().try_for_each(|&name| self.same(name, requested.get(name), current.get(name)))
    }
}
