//! The queries that decide an LDAP user's tags and permissions. They ask no server: each names the fact that it lacks.

use std::collections::HashMap;

use anyhow::{Result, bail};
use regex::Regex;

use super::term::{self, Term};

/// Something that only the directory knows.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Lookup {
    Exists {
        dn: String,
    },
    /// Whether the group's `attribute` names the user, or with `nested` a group that they are in.
    InGroup {
        dn: String,
        attribute: String,
        nested: bool,
    },
    Attribute {
        dn: String,
        attribute: String,
    },
}

/// The values that each lookup has found. A yes is any value.
pub(super) type Facts = HashMap<Lookup, Vec<String>>;

pub(super) type Variables<'a> = &'a [(&'a str, &'a str)];

pub(super) enum Query {
    Constant(bool),
    Exists(String),
    InGroup {
        dn: String,
        attribute: String,
        nested: bool,
    },
    /// The first whose variable has its value decides.
    For(Vec<(String, String, Query)>),
    Not(Box<Query>),
    And(Vec<Query>),
    Or(Vec<Query>),
    Equals(Text, Text),
    Match(Text, Text),
}

pub(super) enum Text {
    Pattern(String),
    Attribute { dn: String, attribute: String },
}

impl Query {
    pub(super) fn parse(source: &str) -> Result<Self> {
        Self::of(&term::parse(source)?)
    }

    /// Reads `[{TAG, QUERY}, ...]`.
    pub(super) fn parse_tags(source: &str) -> Result<Vec<(String, Self)>> {
        let Term::List(tags) = term::parse(source)? else { bail!("it must be a list of {{TAG, QUERY}}") };
        let read = |tag: &Term| match parts(tag) {
            (name, [query]) if !name.is_empty() => Ok((name.to_owned(), Self::of(query)?)),
            _ => bail!("it must be a list of {{TAG, QUERY}}"),
        };
        tags.iter().map(read).collect()
    }

    fn of(term: &Term) -> Result<Self> {
        use Term::{Atom, List};
        let all = |terms: &[Term]| terms.iter().map(Self::of).collect::<Result<_>>();
        Ok(match parts(term) {
            ("constant", [Atom(value)]) if let Ok(value) = value.parse() => Self::Constant(value),
            _ if let Atom(value) = term
                && let Ok(value) = value.parse() =>
            {
                Self::Constant(value)
            }
            ("exists", [Term::Text(dn)]) => Self::Exists(dn.clone()),
            (name @ ("in_group" | "in_group_nested"), [Term::Text(dn), rest @ ..]) => {
                let attribute = match rest {
                    [] => "member",
                    [Term::Text(attribute)] => attribute,
                    [Term::Text(attribute), Atom(scope)] if scope == "subtree" => attribute,
                    _ => bail!("{name} takes a DN, an attribute, and no scope but subtree"),
                };
                Self::InGroup { dn: dn.clone(), attribute: attribute.into(), nested: name == "in_group_nested" }
            }
            ("for", [List(cases)]) => {
                let case = |case: &Term| match parts(case) {
                    (variable, [Atom(value) | Term::Text(value), query]) => {
                        Ok((variable.into(), value.clone(), Self::of(query)?))
                    }
                    _ => bail!("for takes a list of {{VARIABLE, VALUE, QUERY}}"),
                };
                Self::For(cases.iter().map(case).collect::<Result<_>>()?)
            }
            ("not", [inner]) => Self::Not(Box::new(Self::of(inner)?)),
            ("and", [List(terms)]) => Self::And(all(terms)?),
            ("or", [List(terms)]) => Self::Or(all(terms)?),
            ("equals", [left, right]) => Self::Equals(Text::of(left)?, Text::of(right)?),
            ("match", [text, pattern]) => {
                let pattern = Text::of(pattern)?;
                if let Text::Pattern(source) = &pattern {
                    Regex::new(&fill(source, &[], regex::escape))?;
                }
                Self::Match(Text::of(text)?, pattern)
            }
            (name, _) => bail!("{{{name}, ...}} is no query, or has the wrong arguments"),
        })
    }

    pub(super) fn is_always_true(&self) -> bool {
        matches!(self, Self::Constant(true))
    }

    /// Fails with the next fact that it needs.
    pub(super) fn decide(&self, variables: Variables<'_>, facts: &Facts) -> Result<bool, Lookup> {
        let has = |lookup| facts.get(&lookup).map(|values| !values.is_empty()).ok_or(lookup);
        let has_outcome = |queries: &[Self], wanted| {
            let mut outcomes = queries.iter().map(|query| query.decide(variables, facts));
            outcomes
                .find(|outcome| outcome.as_ref().map_or(true, |&it| it == wanted))
                .transpose()
                .map(|it| it.is_some())
        };
        match self {
            Self::Constant(value) => Ok(*value),
            Self::Exists(dn) => has(Lookup::Exists { dn: fill_dn(dn, variables) }),
            Self::InGroup { dn, attribute, nested } => {
                has(Lookup::InGroup { dn: fill_dn(dn, variables), attribute: attribute.clone(), nested: *nested })
            }
            Self::For(cases) => {
                let case = cases.iter().find(|(name, value, _)| variables.contains(&(name, value)));
                case.map_or(Ok(false), |(_, _, query)| query.decide(variables, facts))
            }
            Self::Not(inner) => Ok(!inner.decide(variables, facts)?),
            Self::And(queries) => Ok(!has_outcome(queries, false)?),
            Self::Or(queries) => has_outcome(queries, true),
            Self::Equals(left, right) => {
                let right = right.values(variables, facts, str::to_owned)?;
                Ok(left.values(variables, facts, str::to_owned)?.iter().any(|value| right.contains(value)))
            }
            Self::Match(text, pattern) => {
                let texts = text.values(variables, facts, str::to_owned)?;
                let patterns = pattern.values(variables, facts, regex::escape)?;
                let mut patterns = patterns.iter().filter_map(|source| Regex::new(source).ok());
                Ok(patterns.any(|pattern| texts.iter().any(|text| pattern.is_match(text))))
            }
        }
    }
}

/// A tuple's first atom and the rest.
fn parts(term: &Term) -> (&str, &[Term]) {
    match term {
        Term::Tuple(items) if let [Term::Atom(name), rest @ ..] = &items[..] => (name, rest),
        _ => ("", &[]),
    }
}

impl Text {
    fn of(term: &Term) -> Result<Self> {
        Ok(match (term, parts(term)) {
            (Term::Text(pattern), _) | (_, ("string", [Term::Text(pattern)])) => Self::Pattern(pattern.clone()),
            (_, ("attribute", [Term::Text(dn), Term::Text(attribute)])) => {
                Self::Attribute { dn: dn.clone(), attribute: attribute.clone() }
            }
            _ => bail!("a text must be a string, {{string, PATTERN}} or {{attribute, DN, NAME}}"),
        })
    }

    fn values(
        &self,
        variables: Variables<'_>,
        facts: &Facts,
        escape: fn(&str) -> String,
    ) -> Result<Vec<String>, Lookup> {
        match self {
            Self::Pattern(pattern) => Ok(vec![fill(pattern, variables, escape)]),
            Self::Attribute { dn, attribute } => {
                let lookup = Lookup::Attribute { dn: fill_dn(dn, variables), attribute: attribute.clone() };
                facts.get(&lookup).cloned().ok_or(lookup)
            }
        }
    }
}

/// Replaces each `${NAME}` in one pass, so a value that looks like one stays text. An unknown name stays as it is.
fn fill(mut pattern: &str, variables: Variables<'_>, escape: fn(&str) -> String) -> String {
    let mut filled = String::new();
    while let Some((before, after)) = pattern.split_once("${")
        && let Some((name, rest)) = after.split_once('}')
    {
        let value = variables.iter().find(|(known, _)| *known == name);
        filled += before;
        filled += &value.map_or_else(|| escape(&format!("${{{name}}}")), |(_, value)| escape(value));
        pattern = rest;
    }
    filled + pattern
}

/// A value cannot add parts to a DN. A pattern without `=` is no DN of its own, such as `${user_dn}`.
pub(super) fn fill_dn(pattern: &str, variables: Variables<'_>) -> String {
    if !pattern.contains('=') {
        return fill(pattern, variables, str::to_owned);
    }
    let pieces = pattern.split("${user_dn}").map(|piece| fill(piece, variables, |it| ldap3::dn_escape(it).into()));
    pieces.collect::<Vec<_>>().join(&fill("${user_dn}", variables, str::to_owned))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_query_names_the_facts_that_it_needs_and_no_others() {
        let source = r#"{for, [{permission, read, {constant, true}}, % anyone
            {permission, write, {'or', [{match, "${name}", {string, "^${username}-"}},
                                        {'not', {in_group, "cn=${vhost},dc=test"}}]}}]}."#;
        let query = Query::parse(source).unwrap();
        let decide = |permission, name, facts: &Facts| {
            query.decide(&[("permission", permission), ("name", name), ("username", "a.b"), ("vhost", "x,dc=y")], facts)
        };
        let none = Facts::new();
        assert_eq!([decide("read", "", &none), decide("configure", "", &none)], [Ok(true), Ok(false)]);
        assert_eq!(decide("write", "a.b-1", &none), Ok(true));
        let lookup = decide("write", "aXb-1", &none).unwrap_err();
        assert!(matches!(&lookup, Lookup::InGroup { dn, .. } if dn == r"cn=x\2cdc\3dy,dc=test"), "{lookup:?}");
        assert_eq!(decide("write", "aXb-1", &Facts::from([(lookup, vec![String::new()])])), Ok(false));
    }

    #[test]
    fn a_query_that_is_cut_anywhere_is_refused() {
        let source = r#"{'and', [{exists, <<"a=\"b">>}, {equals, "a", {attribute, "${user_dn}", "mail"}}]}"#;
        assert!(Query::parse(source).is_ok());
        for cut in 0..source.len() {
            assert!(Query::parse(&source[..cut]).is_err(), "cut at {cut}");
        }
    }
}
