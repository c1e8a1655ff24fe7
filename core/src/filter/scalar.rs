//! The values in a condition, and the conversions between their types.

use std::cmp::Ordering;

use crate::types::message::Value;

#[derive(Clone)]
pub(super) enum Scalar {
    Null,
    Bool(bool),
    Number(Number),
    Text(String),
    /// A list, a table or binary data: not null, but comparable with nothing.
    Opaque,
}

impl Scalar {
    pub(super) fn compare(&self, other: &Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Text(left), Self::Text(right)) => Some(left.cmp(right)),
            (Self::Bool(_), _) | (_, Self::Bool(_)) => Some(self.to_bool()?.cmp(&other.to_bool()?)),
            _ => self.to_number()?.compare(other.to_number()?),
        }
    }

    pub(super) fn as_text(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            _ => None,
        }
    }

    pub(super) fn to_bool(&self) -> Option<bool> {
        match self {
            Self::Bool(flag) => Some(*flag),
            Self::Text(text) if text.eq_ignore_ascii_case("true") => Some(true),
            Self::Text(text) if text.eq_ignore_ascii_case("false") => Some(false),
            _ => None,
        }
    }

    pub(super) fn to_number(&self) -> Option<Number> {
        match self {
            Self::Number(number) => Some(*number),
            Self::Text(text) => Number::parse(text),
            _ => None,
        }
    }
}

impl From<Value> for Scalar {
    fn from(value: Value) -> Self {
        match value {
            Value::Null => Self::Null,
            Value::Bool(flag) => Self::Bool(flag),
            Value::Int(number) => Self::Number(Number::Int(number.into())),
            Value::Timestamp(seconds) => Self::Number(Number::Int(seconds.into())),
            Value::Float(number) => Self::Number(Number::Float(number)),
            Value::Decimal { scale, digits } => {
                Self::Number(Number::Float(f64::from(digits) / 10f64.powi(scale.into())))
            }
            Value::Text(text) => Self::Text(text),
            Value::Bytes(bytes) => String::from_utf8(bytes).map_or(Self::Opaque, Self::Text),
            Value::List(_) | Value::Table(_) => Self::Opaque,
        }
    }
}

/// Integers stay exact, since a float cannot tell neighbouring 64-bit ids apart.
#[derive(Clone, Copy)]
pub(super) enum Number {
    Int(i128),
    Float(f64),
}

impl Number {
    pub(super) fn parse(text: &str) -> Option<Self> {
        text.parse().map(Self::Int).ok().or_else(|| Self::finite(text.parse().ok()?))
    }

    fn finite(number: f64) -> Option<Self> {
        number.is_finite().then_some(Self::Float(number))
    }

    fn compare(self, other: Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Int(left), Self::Int(right)) => Some(left.cmp(&right)),
            _ => self.to_float().partial_cmp(&other.to_float()),
        }
    }

    fn to_float(self) -> f64 {
        match self {
            Self::Int(number) => number as f64,
            Self::Float(number) => number,
        }
    }
}

#[derive(Clone, Copy)]
pub(super) enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

impl Arithmetic {
    /// An overflow or a division by zero has no result. Dividing integers drops the fraction.
    pub(super) fn apply(self, left: Number, right: Number) -> Option<Number> {
        if let (Number::Int(left), Number::Int(right)) = (left, right) {
            let result = match self {
                Self::Add => left.checked_add(right),
                Self::Subtract => left.checked_sub(right),
                Self::Multiply => left.checked_mul(right),
                Self::Divide => left.checked_div(right),
                Self::Remainder => left.checked_rem(right),
            };
            return result.map(Number::Int);
        }
        let left = left.to_float();
        let right = right.to_float();
        Number::finite(match self {
            Self::Add => left + right,
            Self::Subtract => left - right,
            Self::Multiply => left * right,
            Self::Divide => left / right,
            Self::Remainder => left % right,
        })
    }
}
