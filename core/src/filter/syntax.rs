//! Parses text with sqlparser, restricted to the small part of SQL that a filter needs.

use sqlparser::ast::{BinaryOperator, Expr, UnaryOperator};
use sqlparser::dialect::{Dialect, Precedence};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};

use super::{FilterError, MAX_DEPTH};

pub(super) const CONTAINS: &str = "CONTAINS";
pub(super) const STARTS_WITH: &str = "STARTSWITH";
pub(super) const ENDS_WITH: &str = "ENDSWITH";

/// The only keywords. Every other word is a header name, so `user`, `date` and `select` need no quotes and start no
/// subquery.
const RESERVED: [Keyword; 12] = [
    Keyword::AND,
    Keyword::BETWEEN,
    Keyword::ESCAPE,
    Keyword::FALSE,
    Keyword::IN,
    Keyword::IS,
    Keyword::LIKE,
    Keyword::NOT,
    Keyword::NULL,
    Keyword::OR,
    Keyword::TRUE,
    Keyword::UNKNOWN,
];

pub(super) fn parse(text: &str) -> Result<Expr, FilterError> {
    let mut tokens = Tokenizer::new(&FilterDialect, text).tokenize_with_location().map_err(ParserError::from)?;
    refuse_unquoted_dashes(&tokens)?;
    tokens.iter_mut().try_for_each(restrict_token)?;

    let mut parser = Parser::new(&FilterDialect).with_recursion_limit(MAX_DEPTH).with_tokens_with_locations(tokens);
    let expr = parser.parse_expr()?;
    match parser.peek_token_ref() {
        end if end.token == Token::EOF => Ok(expr),
        extra => Ok(parser.expected_ref("an operator or the end of the condition", extra)?),
    }
}

/// `x-region = 'eu'` is a valid subtraction that would quietly match nothing.
fn refuse_unquoted_dashes(tokens: &[TokenWithSpan]) -> Result<(), FilterError> {
    for [left, dash, right] in tokens.array_windows() {
        if let (Token::Word(left), Token::Minus, Token::Word(right)) = (&left.token, &dash.token, &right.token)
            && left.quote_style.is_none()
        {
            return Err(FilterError::new(format!(
                "put a name with a dash in double quotes, as in \"{left}-{right}\", or spaces around a minus"
            )));
        }
    }
    Ok(())
}

fn restrict_token(token: &mut TokenWithSpan) -> Result<(), FilterError> {
    match &mut token.token {
        Token::Word(word) if !RESERVED.contains(&word.keyword) => word.keyword = Keyword::NoKeyword,
        Token::Word(_) | Token::Number(..) | Token::SingleQuotedString(_) | Token::Whitespace(_) => {}
        Token::Eq | Token::Neq | Token::Lt | Token::LtEq | Token::Gt | Token::GtEq => {}
        Token::Plus | Token::Minus | Token::Mul | Token::Div | Token::Mod => {}
        Token::LParen | Token::RParen | Token::Comma => {}
        other => return Err(FilterError::new(format!("unexpected {other}{}", token.span.start))),
    }
    Ok(())
}

#[derive(Debug)]
struct FilterDialect;

impl Dialect for FilterDialect {
    fn is_delimited_identifier_start(&self, ch: char) -> bool {
        ch == '"'
    }

    fn is_identifier_start(&self, ch: char) -> bool {
        ch.is_alphabetic() || ch == '_'
    }

    fn is_identifier_part(&self, ch: char) -> bool {
        ch.is_alphanumeric() || matches!(ch, '_' | '.' | '$')
    }

    /// Replaces the default, which also accepts functions, tuples and typed literals.
    fn parse_prefix(&self, parser: &mut Parser) -> Option<Result<Expr, ParserError>> {
        Some(parse_operand(parser))
    }

    fn get_next_precedence(&self, parser: &Parser) -> Option<Result<u8, ParserError>> {
        peek_text_operator(parser).map(|_| Ok(self.prec_value(Precedence::Like)))
    }

    fn parse_infix(&self, parser: &mut Parser, left: &Expr, precedence: u8) -> Option<Result<Expr, ParserError>> {
        let name = peek_text_operator(parser)?;
        // The hook only lends `left`, and copying a long chain would recurse through all of it.
        if !matches!(left, Expr::Identifier(_) | Expr::Value(_)) {
            return Some(Err(ParserError::ParserError(format!("{name} must follow a header's name"))));
        }
        let negated = parser.parse_keyword(Keyword::NOT);
        parser.advance_token();
        Some(parser.parse_subexpr(precedence).map(|right| {
            let op = BinaryOperator::Custom(name.to_owned());
            let test = Expr::BinaryOp { left: Box::new(left.clone()), op, right: Box::new(right) };
            if negated { Expr::UnaryOp { op: UnaryOperator::Not, expr: Box::new(test) } } else { test }
        }))
    }
}

fn parse_operand(parser: &mut Parser) -> Result<Expr, ParserError> {
    let next = parser.peek_token();
    let (op, precedence) = match &next.token {
        Token::Minus => (UnaryOperator::Minus, Precedence::MulDivModOp),
        Token::Plus => (UnaryOperator::Plus, Precedence::MulDivModOp),
        Token::Word(word) => match word.keyword {
            Keyword::NOT => (UnaryOperator::Not, Precedence::UnaryNot),
            Keyword::TRUE | Keyword::FALSE | Keyword::NULL => return parser.parse_value().map(Expr::Value),
            Keyword::NoKeyword | Keyword::UNKNOWN => return parser.parse_identifier().map(Expr::Identifier),
            _ => return parser.expected("a header's name or a value", next),
        },
        Token::Number(..) | Token::SingleQuotedString(_) => return parser.parse_value().map(Expr::Value),
        Token::LParen => {
            parser.advance_token();
            let inner = parser.parse_expr()?;
            parser.expect_token(&Token::RParen)?;
            return Ok(inner);
        }
        _ => return parser.expected("a header's name or a value", next),
    };
    parser.advance_token();
    let expr = Box::new(parser.parse_subexpr(FilterDialect.prec_value(precedence))?);
    Ok(Expr::UnaryOp { op, expr })
}

/// The operator's name, if `[NOT] CONTAINS`, `STARTSWITH` or `ENDSWITH` comes next.
fn peek_text_operator(parser: &Parser) -> Option<&'static str> {
    let negated = matches!(&parser.peek_token_ref().token, Token::Word(word) if word.keyword == Keyword::NOT);
    match &parser.peek_nth_token_ref(usize::from(negated)).token {
        Token::Word(word) if word.quote_style.is_none() => {
            [CONTAINS, STARTS_WITH, ENDS_WITH].into_iter().find(|name| name.eq_ignore_ascii_case(&word.value))
        }
        _ => None,
    }
}

impl From<ParserError> for FilterError {
    fn from(error: ParserError) -> Self {
        match error {
            ParserError::TokenizerError(reason) | ParserError::ParserError(reason) => Self::new(reason),
            ParserError::RecursionLimitExceeded => Self::too_deep(),
        }
    }
}
