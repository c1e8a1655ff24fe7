//! Converts sqlparser's tree to a [`Condition`], which is shallow and distinguishes conditions from values.

use sqlparser::ast;
use sqlparser::ast::{BinaryOperator, Expr, InTarget, UnaryOperator};

use super::condition::{Comparison, Condition, Operand, TextTest};
use super::like::Pattern;
use super::scalar::{Arithmetic, Number, Scalar};
use super::syntax::{CONTAINS, ENDS_WITH, STARTS_WITH};
use super::{FilterError, MAX_DEPTH};

pub(super) fn condition(expr: &Expr, depth: usize) -> Result<Condition, FilterError> {
    let depth = deeper(depth)?;
    let value = |expr: &Expr| operand(expr, depth);
    let is = |expr: &Expr, truth| condition(expr, depth).map(|inner| Condition::Is(Box::new(inner), truth));
    Ok(match expr {
        Expr::BinaryOp { op: op @ BinaryOperator::And, .. } => Condition::All(chain(expr, op, depth)?),
        Expr::BinaryOp { op: op @ BinaryOperator::Or, .. } => Condition::Any(chain(expr, op, depth)?),
        Expr::UnaryOp { op: UnaryOperator::Not, expr } => condition(expr, depth)?.negated_if(true),
        Expr::BinaryOp { left, op: BinaryOperator::Custom(name), right } => {
            Condition::Text(value(left)?, text_test(name, right)?)
        }
        Expr::BinaryOp { left, op, right } if let Some(comparison) = comparison(op) => {
            Condition::Compare(value(left)?, comparison, value(right)?)
        }
        Expr::Between { expr, negated, low, high } => Condition::All(vec![
            Condition::Compare(value(expr)?, Comparison::AtLeast, value(low)?),
            Condition::Compare(value(expr)?, Comparison::AtMost, value(high)?),
        ])
        .negated_if(*negated),
        Expr::In { expr, target: InTarget::List(list), negated, .. } => {
            Condition::In(value(expr)?, list.iter().map(value).collect::<Result<_, _>>()?).negated_if(*negated)
        }
        Expr::Like { expr, negated, pattern, escape_char, .. } => {
            Condition::Text(value(expr)?, like(pattern, escape_char.as_deref())?).negated_if(*negated)
        }
        Expr::IsNull(expr) => Condition::IsNull(value(expr)?),
        Expr::IsNotNull(expr) => Condition::IsNull(value(expr)?).negated_if(true),
        Expr::IsTrue(expr) => is(expr, Some(true))?,
        Expr::IsNotTrue(expr) => is(expr, Some(true))?.negated_if(true),
        Expr::IsFalse(expr) => is(expr, Some(false))?,
        Expr::IsNotFalse(expr) => is(expr, Some(false))?.negated_if(true),
        Expr::IsUnknown(expr) => is(expr, None)?,
        Expr::IsNotUnknown(expr) => is(expr, None)?.negated_if(true),
        _ => match value(expr)? {
            flag @ (Operand::Header(_) | Operand::Literal(Scalar::Bool(_) | Scalar::Null)) => Condition::Flag(flag),
            _ => return Err(FilterError::new("a number or a text is not a condition; compare it with something")),
        },
    })
}

/// Flattens a chain such as `a OR b OR c`. The parser nests it to the left, so a loop over that side keeps a long chain
/// from counting as deep.
fn chain(mut expr: &Expr, operator: &BinaryOperator, depth: usize) -> Result<Vec<Condition>, FilterError> {
    let mut operands = Vec::new();
    while let Expr::BinaryOp { left, op, right } = expr
        && op == operator
    {
        operands.push(&**right);
        expr = left;
    }
    operands.push(expr);
    operands.into_iter().rev().map(|part| condition(part, depth)).collect()
}

fn operand(expr: &Expr, depth: usize) -> Result<Operand, FilterError> {
    let depth = deeper(depth)?;
    let (left, arithmetic, right) = match expr {
        Expr::Identifier(name) => return Ok(Operand::Header(name.value.clone())),
        Expr::Value(value) => return literal(&value.value).map(Operand::Literal),
        Expr::UnaryOp { op: sign @ (UnaryOperator::Plus | UnaryOperator::Minus), expr } => {
            let arithmetic = if *sign == UnaryOperator::Plus { Arithmetic::Add } else { Arithmetic::Subtract };
            (Operand::Literal(Scalar::Number(Number::Int(0))), arithmetic, expr)
        }
        Expr::BinaryOp { left, op, right } if let Some(arithmetic) = arithmetic(op) => {
            (operand(left, depth)?, arithmetic, right)
        }
        _ => return Err(FilterError::new("a condition stands where a value should; join conditions with AND or OR")),
    };
    Ok(Operand::Computed(Box::new(left), arithmetic, Box::new(operand(right, depth)?)))
}

fn deeper(depth: usize) -> Result<usize, FilterError> {
    if depth < MAX_DEPTH { Ok(depth + 1) } else { Err(FilterError::too_deep()) }
}

fn literal(value: &ast::Value) -> Result<Scalar, FilterError> {
    match value {
        ast::Value::Null => Ok(Scalar::Null),
        ast::Value::Boolean(flag) => Ok(Scalar::Bool(*flag)),
        ast::Value::SingleQuotedString(text) => Ok(Scalar::Text(text.clone())),
        ast::Value::Number(digits, _) if let Some(number) = Number::parse(digits) => Ok(Scalar::Number(number)),
        other => Err(FilterError::new(format!("{other} is not a usable value"))),
    }
}

fn comparison(op: &BinaryOperator) -> Option<Comparison> {
    match op {
        BinaryOperator::Eq => Some(Comparison::Equal),
        BinaryOperator::NotEq => Some(Comparison::Unequal),
        BinaryOperator::Lt => Some(Comparison::Less),
        BinaryOperator::LtEq => Some(Comparison::AtMost),
        BinaryOperator::Gt => Some(Comparison::Greater),
        BinaryOperator::GtEq => Some(Comparison::AtLeast),
        _ => None,
    }
}

fn arithmetic(op: &BinaryOperator) -> Option<Arithmetic> {
    match op {
        BinaryOperator::Plus => Some(Arithmetic::Add),
        BinaryOperator::Minus => Some(Arithmetic::Subtract),
        BinaryOperator::Multiply => Some(Arithmetic::Multiply),
        BinaryOperator::Divide => Some(Arithmetic::Divide),
        BinaryOperator::Modulo => Some(Arithmetic::Remainder),
        _ => None,
    }
}

fn text_test(name: &str, part: &Expr) -> Result<TextTest, FilterError> {
    let part = text_after(name, part)?.to_owned();
    match name {
        CONTAINS => Ok(TextTest::Contains(part)),
        STARTS_WITH => Ok(TextTest::StartsWith(part)),
        ENDS_WITH => Ok(TextTest::EndsWith(part)),
        _ => Err(FilterError::new(format!("there is no operator {name}"))),
    }
}

fn like(pattern: &Expr, escape: Option<&Expr>) -> Result<TextTest, FilterError> {
    let one_character =
        |expr| text_after("ESCAPE", expr)?.parse().map_err(|_| FilterError::new("ESCAPE takes exactly one character"));
    Pattern::parse(text_after("LIKE", pattern)?, escape.map(one_character).transpose()?).map(TextTest::Like)
}

fn text_after<'a>(keyword: &str, expr: &'a Expr) -> Result<&'a str, FilterError> {
    match expr {
        Expr::Value(ast::ValueWithSpan { value: ast::Value::SingleQuotedString(text), .. }) => Ok(text),
        _ => Err(FilterError::new(format!("{keyword} must be followed by text in single quotes"))),
    }
}
