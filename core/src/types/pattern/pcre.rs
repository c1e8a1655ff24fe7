//! From PCRE, in which RabbitMQ's users write their patterns, to the syntax of `fancy_regex`.
//!
//! The two differ mostly within classes: there PCRE has no nesting and no set operators, and a dash that cannot make a
//! range is itself.

use std::sync::LazyLock;

use regex::Regex;

/// The first token of a pattern, if it is longer than one character.
static TOKEN: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let escape = r"\\(?:Q.*?(?:\\E|\z)|[pPxgkb]\{[^}]*\}|[pP].|x[[:xdigit:]]{1,2}|0[0-7]{0,2}|[1-3][0-7]{2}|g[0-9]+|.)";
    Regex::new(&format!(r"(?s)\A(?:{escape}|\[:\^?[a-z]+:\]|\{{[0-9]+(?:,[0-9]*)?\}}|\(\?#[^)]*\))")).ok()
});

pub(super) fn translate(mut rest: &str) -> String {
    let mut out = String::new();
    while let Some(token) = next_token(&mut rest, false) {
        match token {
            "[" => translate_class(&mut rest, &mut out),
            "{" | "}" => out += &literal(token),
            _ => out += &quoted(token).map_or_else(|| translate_escape(token), literal),
        }
    }
    out
}

fn next_token<'a>(rest: &mut &'a str, in_class: bool) -> Option<&'a str> {
    let first = rest.chars().next()?;
    let may_be_long = first == '\\' || if in_class { first == '[' } else { matches!(first, '{' | '(') };
    let long = TOKEN.as_ref().filter(|_| may_be_long).and_then(|token| token.find(rest));
    let (token, after) = rest.split_at(long.map_or(first.len_utf8(), |found| found.end()));
    *rest = after;
    Some(token)
}

/// `rest` starts after the opening bracket.
fn translate_class(rest: &mut &str, out: &mut String) {
    out.push('[');
    if let Some(after) = rest.strip_prefix('^') {
        out.push('^');
        *rest = after;
    }
    let (start, mut may_start_range, mut ends_range) = (out.len(), false, false);
    while let Some(token) = next_token(rest, true) {
        if token == "]" && out.len() > start {
            return out.push(']');
        }
        if token == "-" && may_start_range && !rest.starts_with(']') && !is_set(rest) {
            out.push('-');
            (may_start_range, ends_range) = (false, true);
            continue;
        }
        let text = quoted(token).or((token.chars().count() == 1).then_some(token));
        *out += &text.map_or_else(|| translate_escape(token), literal);
        may_start_range = !std::mem::take(&mut ends_range) && !is_set(token);
    }
}

/// Whether `text` starts with something that stands for several characters.
fn is_set(text: &str) -> bool {
    text.starts_with("[:") || text.strip_prefix('\\').is_some_and(|rest| rest.starts_with(|c| "dDhHpPsSwW".contains(c)))
}

/// The text between `\Q` and `\E`.
fn quoted(token: &str) -> Option<&str> {
    token.strip_prefix(r"\Q").map(|text| text.strip_suffix(r"\E").unwrap_or(text))
}

fn literal(text: &str) -> String {
    regex::escape(text)
}

fn translate_escape(token: &str) -> String {
    let Some(escape) = token.strip_prefix('\\') else { return token.to_owned() };
    let is_octal = escape.starts_with('0') || escape.len() == 3;
    if let Some(code) = u8::from_str_radix(escape, 8).ok().filter(|_| is_octal) {
        return format!(r"\x{{{code:x}}}");
    }
    if let Some(group) = escape.strip_prefix('g').filter(|group| !group.is_empty()) {
        return format!(r"\k<{}>", group.trim_matches(['{', '}']));
    }
    match escape {
        "<" | ">" => escape,
        "E" => "",
        "h" => r"[\t\x20]",
        "H" => r"[^\t\x20]",
        _ => token,
    }
    .to_owned()
}
