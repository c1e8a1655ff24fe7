//! The protocol-neutral values of headers and arguments.

use std::collections::BTreeMap;
use std::fmt;
use std::hash::{Hash, Hasher};

use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use crate::types::ids::KeyHash;

/// Named values, such as the arguments of a declaration.
pub type Table = BTreeMap<String, Value>;

/// A header or argument, whatever protocol carried it. Integers of every width are one kind.
// Stored on disk by position: add variants at the end.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Value {
    Null,
    Bool(bool),
    Int(i64),
    Float(f64),
    /// `digits` divided by ten to the power of `scale`.
    Decimal {
        scale: u8,
        digits: u32,
    },
    Text(String),
    Bytes(Vec<u8>),
    /// Seconds since the Unix epoch.
    Timestamp(u64),
    List(Vec<Value>),
    Table(Table),
}

impl Value {
    pub fn as_str(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            _ => None,
        }
    }

    pub fn as_int(&self) -> Option<i64> {
        match *self {
            Self::Int(number) => Some(number),
            _ => None,
        }
    }

    /// What to hash when the value serves as a key. The number 7 and the text "7" are one key, since some protocols
    /// have only text.
    pub(crate) fn into_key(self) -> Vec<u8> {
        match self {
            Self::Text(text) => text.into_bytes(),
            Self::Bytes(bytes) => bytes,
            other => other.to_string().into_bytes(),
        }
    }

    /// The hash by which a queue knows an order key. Zero is none.
    pub(crate) fn into_order_key(self) -> KeyHash {
        if self == Self::Null {
            return 0;
        }
        let hash = XxHash3_64::oneshot(&self.into_key());
        (hash >> 32).max(1) << 32 | u64::from((hash as u32).max(1))
    }

    /// The value as text, for protocols whose headers are all text. Lists, tables and binary data have none.
    pub fn to_text(&self) -> Option<String> {
        match self {
            Self::Null | Self::List(_) | Self::Table(_) => None,
            Self::Text(text) => Some(text.clone()),
            Self::Bytes(bytes) => String::from_utf8(bytes.clone()).ok(),
            Self::Bool(_) | Self::Int(_) | Self::Float(_) | Self::Decimal { .. } | Self::Timestamp(_) => {
                Some(self.to_string())
            }
        }
    }
}

/// Floats are compared by their bits, so that a binding with a NaN argument can be found and removed again.
impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Null, Self::Null) => true,
            (Self::Bool(a), Self::Bool(b)) => a == b,
            (Self::Int(a), Self::Int(b)) => a == b,
            (Self::Float(a), Self::Float(b)) => a.to_bits() == b.to_bits(),
            (Self::Decimal { scale: a, digits: x }, Self::Decimal { scale: b, digits: y }) => (a, x) == (b, y),
            (Self::Text(a), Self::Text(b)) => a == b,
            (Self::Bytes(a), Self::Bytes(b)) => a == b,
            (Self::Timestamp(a), Self::Timestamp(b)) => a == b,
            (Self::List(a), Self::List(b)) => a == b,
            (Self::Table(a), Self::Table(b)) => a == b,
            _ => false,
        }
    }
}

impl Eq for Value {}

impl Hash for Value {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self {
            Self::Null => {}
            Self::Bool(flag) => flag.hash(state),
            Self::Int(number) => number.hash(state),
            Self::Float(number) => number.to_bits().hash(state),
            Self::Decimal { scale, digits } => (scale, digits).hash(state),
            Self::Text(text) => text.hash(state),
            Self::Bytes(bytes) => bytes.hash(state),
            Self::Timestamp(seconds) => seconds.hash(state),
            Self::List(items) => items.hash(state),
            Self::Table(table) => table.hash(state),
        }
    }
}

/// As a person would write it, for error texts.
impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => f.write_str("null"),
            Self::Bool(flag) => flag.fmt(f),
            Self::Int(number) => number.fmt(f),
            Self::Float(number) => number.fmt(f),
            Self::Decimal { scale, digits } => (f64::from(*digits) / 10f64.powi(i32::from(*scale))).fmt(f),
            Self::Text(text) => write!(f, "'{text}'"),
            Self::Bytes(bytes) => write!(f, "{} bytes", bytes.len()),
            Self::Timestamp(seconds) => seconds.fmt(f),
            Self::List(items) => write!(f, "[{}]", items.iter().map(Self::to_string).collect::<Vec<_>>().join(", ")),
            Self::Table(table) => {
                let pairs: Vec<_> = table.iter().map(|(name, value)| format!("{name}: {value}")).collect();
                write!(f, "{{{}}}", pairs.join(", "))
            }
        }
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl From<i64> for Value {
    fn from(number: i64) -> Self {
        Self::Int(number)
    }
}

impl From<bool> for Value {
    fn from(flag: bool) -> Self {
        Self::Bool(flag)
    }
}
