//! A token's permissions, in scopes such as `read:VHOST/NAME/KEY`. In each part, `*` stands for any text.

use crossdock_core::login::{Authority, Question, Right, Subject};
use percent_encoding::percent_decode_str;
use serde_json::Value as Json;

/// Stands for the vhost in a pattern's text. No scope can hold it, since it is removed from what a token says.
const VHOST: char = '\0';

/// The texts between a pattern's stars.
struct Pattern(Vec<String>);

impl Pattern {
    /// `{vhost}` and `{CLAIM}` are replaced by their values, which stay plain text.
    fn new(source: &str, claims: &Json) -> Self {
        let expand = |mut text: &str| {
            let mut out = String::new();
            let plain = |text: &str| percent_decode_str(text).decode_utf8_lossy().replace(VHOST, "");
            while let Some((before, after)) = text.split_once('{')
                && let Some((name, rest)) = after.split_once('}')
            {
                out += &plain(before);
                match claims[name].as_str() {
                    _ if name == "vhost" => out.push(VHOST),
                    Some(value) => out += &value.replace(VHOST, ""),
                    None => out += &plain(&format!("{{{name}}}")),
                }
                text = rest;
            }
            out + &plain(text)
        };
        Self(source.split('*').map(expand).collect())
    }

    fn matches_anything(&self) -> bool {
        self.0.len() > 1 && self.0.iter().all(String::is_empty)
    }

    fn matches(&self, text: &str, vhost: &str) -> bool {
        if self.0.iter().any(|part| part.contains(VHOST)) {
            return Self(self.0.iter().map(|part| part.replace(VHOST, vhost)).collect()).matches_plainly(text);
        }
        self.matches_plainly(text)
    }

    fn matches_plainly(&self, text: &str) -> bool {
        let [first, middle @ .., last] = &self.0[..] else { return self.0.first().is_some_and(|whole| whole == text) };
        let rest = middle.iter().fold(text.strip_prefix(&**first), |rest, part| Some(rest?.split_once(&**part)?.1));
        rest.is_some_and(|rest| rest.ends_with(&**last))
    }
}

struct Scope {
    right: Right,
    vhost: Pattern,
    name: Pattern,
    key: Pattern,
}

pub(super) struct Scopes {
    all: Vec<Scope>,
    restricts_topics: bool,
}

impl Scopes {
    /// Leaves out the scopes that are no permissions.
    pub(super) fn new(scopes: &[String], claims: &Json) -> Self {
        let read = |scope: &String| {
            let (right, place) = scope.split_once(':')?;
            let right = [Right::Configure, Right::Write, Right::Read].into_iter().find(|it| it.name() == right)?;
            let parts = match place.split('/').collect::<Vec<_>>()[..] {
                [vhost, name] => [vhost, name, "*"],
                [vhost, name, key] => [vhost, name, key],
                _ => return None,
            };
            let [vhost, name, key] = parts.map(|part| Pattern::new(part, claims));
            Some(Scope { right, vhost, name, key })
        };
        let all: Vec<_> = scopes.iter().filter_map(read).collect();
        Self { restricts_topics: all.iter().any(|scope| !scope.key.matches_anything()), all }
    }
}

impl Authority for Scopes {
    fn decide(&self, Question { subject, right, vhost, name, key }: Question<'_>) -> Option<bool> {
        let allows = |scope: &Scope| {
            subject == Subject::Vhost
                || (scope.right == right
                    && scope.name.matches(name, vhost)
                    && (subject != Subject::Topic || scope.key.matches(key, vhost)))
        };
        Some(self.all.iter().any(|scope| scope.vhost.matches(vhost, vhost) && allows(scope)))
    }

    fn restricts_topics(&self) -> bool {
        self.restricts_topics
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_star_of_the_scope_itself_is_a_wildcard() {
        let claims = serde_json::json!({ "sub": "a*" });
        let cases = [
            ("a*b*a", "aba", true),
            ("ab*ba", "aba", false),
            ("%2F", "/", true),
            ("%2A", "x", false),
            ("{sub}.*", "a*.x", true),
            ("{sub}.*", "ab.x", false),
            ("x-{vhost}-*", "x-shop-1", true),
            ("{missing}", "", false),
        ];
        for (pattern, text, expected) in cases {
            assert_eq!(Pattern::new(pattern, &claims).matches(text, "shop"), expected, "{pattern} on {text}");
        }
    }
}
