//! The tree of a condition, and its three-valued evaluation.

use std::borrow::Cow;

use super::like::Pattern;
use super::scalar::{Arithmetic, Scalar};
use crate::types::message::Value;

/// `None` is SQL's unknown.
type Truth = Option<bool>;

type Headers<'a> = &'a dyn Fn(&str) -> Option<Value>;

#[derive(Clone)]
pub(super) enum Condition {
    All(Vec<Condition>),
    Any(Vec<Condition>),
    Not(Box<Condition>),
    Is(Box<Condition>, Truth),
    /// A value that stands alone, as `vip` does in `vip AND age > 18`.
    Flag(Operand),
    IsNull(Operand),
    Compare(Operand, Comparison, Operand),
    In(Operand, Vec<Operand>),
    Text(Operand, TextTest),
}

impl Condition {
    pub(super) fn negated_if(self, negated: bool) -> Self {
        if negated { Self::Not(Box::new(self)) } else { self }
    }

    pub(super) fn evaluate(&self, headers: Headers<'_>) -> Truth {
        match self {
            Self::All(parts) => decided_by(false, parts.iter().map(|part| part.evaluate(headers))),
            Self::Any(parts) => decided_by(true, parts.iter().map(|part| part.evaluate(headers))),
            Self::Not(inner) => inner.evaluate(headers).map(|truth| !truth),
            Self::Is(inner, truth) => Some(inner.evaluate(headers) == *truth),
            Self::Flag(operand) => operand.evaluate(headers).to_bool(),
            Self::IsNull(operand) => Some(matches!(*operand.evaluate(headers), Scalar::Null)),
            Self::Compare(left, comparison, right) => {
                comparison.holds(&left.evaluate(headers), &right.evaluate(headers))
            }
            Self::In(operand, list) => {
                let value = operand.evaluate(headers);
                decided_by(true, list.iter().map(|item| Comparison::Equal.holds(&value, &item.evaluate(headers))))
            }
            Self::Text(operand, test) => operand.evaluate(headers).as_text().map(|text| test.passes(text)),
        }
    }
}

/// Three-valued `AND` and `OR`. One `decisive` part decides the result: false for `AND`, true for `OR`. Otherwise any
/// unknown part makes the result unknown.
fn decided_by(decisive: bool, parts: impl Iterator<Item = Truth>) -> Truth {
    let mut whole = Some(!decisive);
    for part in parts {
        match part {
            Some(truth) if truth == decisive => return part,
            Some(_) => {}
            None => whole = None,
        }
    }
    whole
}

#[derive(Clone)]
pub(super) enum Operand {
    Header(String),
    Literal(Scalar),
    Computed(Box<Operand>, Arithmetic, Box<Operand>),
}

impl Operand {
    fn evaluate(&self, headers: Headers<'_>) -> Cow<'_, Scalar> {
        match self {
            Self::Header(name) => Cow::Owned(headers(name).map_or(Scalar::Null, Scalar::from)),
            Self::Literal(scalar) => Cow::Borrowed(scalar),
            Self::Computed(left, arithmetic, right) => {
                let numbers = left.evaluate(headers).to_number().zip(right.evaluate(headers).to_number());
                let result = numbers.and_then(|(left, right)| arithmetic.apply(left, right));
                Cow::Owned(result.map_or(Scalar::Null, Scalar::Number))
            }
        }
    }
}

#[derive(Clone, Copy)]
pub(super) enum Comparison {
    Equal,
    Unequal,
    Less,
    AtMost,
    Greater,
    AtLeast,
}

impl Comparison {
    fn holds(self, left: &Scalar, right: &Scalar) -> Truth {
        left.compare(right).map(|order| match self {
            Self::Equal => order.is_eq(),
            Self::Unequal => order.is_ne(),
            Self::Less => order.is_lt(),
            Self::AtMost => order.is_le(),
            Self::Greater => order.is_gt(),
            Self::AtLeast => order.is_ge(),
        })
    }
}

#[derive(Clone)]
pub(super) enum TextTest {
    Like(Pattern),
    Contains(String),
    StartsWith(String),
    EndsWith(String),
}

impl TextTest {
    fn passes(&self, text: &str) -> bool {
        match self {
            Self::Like(pattern) => pattern.matches(text),
            Self::Contains(part) => text.contains(part),
            Self::StartsWith(part) => text.starts_with(part),
            Self::EndsWith(part) => text.ends_with(part),
        }
    }
}
