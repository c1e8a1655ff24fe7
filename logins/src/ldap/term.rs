//! The Erlang terms in which RabbitMQ's LDAP queries are written.

use anyhow::{Context, Result, bail, ensure};

const MAX_DEPTH: usize = 64;

#[derive(Debug, PartialEq)]
pub(super) enum Term {
    Atom(String),
    Text(String),
    Tuple(Vec<Term>),
    List(Vec<Term>),
}

pub(super) fn parse(mut text: &str) -> Result<Term> {
    let term = read(&mut text, 0)?;
    take(&mut text, ".");
    take(&mut text, "");
    ensure!(text.is_empty(), "there is more after the query: {text:.20}");
    Ok(term)
}

/// Skips blanks and comments, and then `token` if it is next.
fn take(text: &mut &str, token: &str) -> bool {
    *text = text.trim_start();
    while text.starts_with('%') {
        *text = text.split_once('\n').map_or("", |(_, rest)| rest.trim_start());
    }
    text.strip_prefix(token).map(|rest| *text = rest).is_some()
}

fn read(text: &mut &str, depth: usize) -> Result<Term> {
    ensure!(depth < MAX_DEPTH, "it is nested more than {MAX_DEPTH} deep");
    Ok(match () {
        () if take(text, "{") => Term::Tuple(items(text, "}", depth)?),
        () if take(text, "[") => Term::List(items(text, "]", depth)?),
        () if take(text, "\"") => Term::Text(quoted(text, '"')?),
        () if take(text, "'") => Term::Atom(quoted(text, '\'')?),
        () if take(text, "<<") => {
            let inner = read(text, depth + 1)?;
            ensure!(take(text, ">>"), "a << is not closed");
            inner
        }
        () => {
            let (word, rest) =
                text.split_at(text.find(|it: char| !it.is_alphanumeric() && it != '_').unwrap_or(text.len()));
            ensure!(!word.is_empty(), "a term is missing before: {rest:.20}");
            *text = rest;
            Term::Atom(word.into())
        }
    })
}

fn items(text: &mut &str, end: &str, depth: usize) -> Result<Vec<Term>> {
    let mut items = Vec::new();
    while !take(text, end) {
        if !items.is_empty() && !take(text, ",") {
            bail!("a comma or {end} is missing before: {text:.20}");
        }
        items.push(read(text, depth + 1)?);
    }
    Ok(items)
}

fn quoted(text: &mut &str, quote: char) -> Result<String> {
    let (mut value, mut chars) = (String::new(), text.chars());
    loop {
        match chars.next().with_context(|| format!("a {quote} is not closed"))? {
            '\\' => value.extend(chars.next()),
            next if next == quote => break,
            next => value.push(next),
        }
    }
    *text = chars.as_str();
    Ok(value)
}
