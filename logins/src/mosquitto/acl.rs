//! Mosquitto's ACL file.

use std::collections::HashMap;

use anyhow::{Result, bail, ensure};
use crossdock_core::login::Right;

#[derive(Clone, Copy, PartialEq)]
enum Access {
    Only(Right),
    ReadWrite,
    Deny,
}

struct Rule {
    access: Access,
    filter: String,
}

#[derive(Default)]
pub(super) struct Acl {
    /// The `topic` lines before the first `user`.
    anonymous: Vec<Rule>,
    users: HashMap<String, Vec<Rule>>,
    patterns: Vec<Rule>,
}

/// What `%u` and `%c` stand for.
#[derive(Clone, Copy)]
pub(super) struct Names<'a> {
    pub user: Option<&'a str>,
    pub client_id: &'a str,
}

impl Acl {
    pub(super) fn parse<'a>(lines: impl Iterator<Item = (usize, &'a str)>) -> Result<Self> {
        let mut acl = Self::default();
        let mut user = None;
        for (number, line) in lines {
            let (keyword, rest) = first_word(line);
            ensure!(!rest.is_empty(), "line {number} is incomplete");
            let rules = match (keyword, user) {
                ("user", _) => {
                    user = Some(rest);
                    continue;
                }
                ("pattern", _) => &mut acl.patterns,
                ("topic", Some(user)) => acl.users.entry(user.to_owned()).or_default(),
                ("topic", None) => &mut acl.anonymous,
                _ => bail!("line {number} must start with user, topic or pattern"),
            };
            let (access, filter) = match first_word(rest) {
                (filter, "") => (Access::ReadWrite, filter),
                ("read", filter) => (Access::Only(Right::Read), filter),
                ("write", filter) => (Access::Only(Right::Write), filter),
                ("readwrite", filter) => (Access::ReadWrite, filter),
                ("deny", filter) => (Access::Deny, filter),
                _ => bail!("line {number} must have read, write, readwrite or deny before its topic"),
            };
            let is_plain = |level: &str| level == "+" || !level.contains(['+', '#']);
            let is_valid = filter == "#" || filter.strip_suffix("/#").unwrap_or(filter).split('/').all(is_plain);
            ensure!(is_valid, "line {number} has a wildcard that is not a whole level, or something after a #");
            rules.push(Rule { access, filter: filter.into() });
        }
        Ok(acl)
    }

    /// The user's own rules decide before the patterns, and among either a `deny` wins.
    pub(super) fn allows(&self, right: Right, key: &str, names: Names<'_>) -> bool {
        let judge = |rules: &[Rule], names: Option<Names<'_>>| {
            let matching = rules.iter().filter(|rule| matches(&rule.filter, key, names).is_some());
            let verdicts = matching.filter_map(|rule| match rule.access {
                Access::Only(own) => (own == right).then_some(true),
                access => Some(access == Access::ReadWrite),
            });
            verdicts.min()
        };
        let own = names.user.map_or(Some(&self.anonymous), |user| self.users.get(user));
        let has_wildcard = || names.user.into_iter().chain([names.client_id]).any(|name| name.contains(['+', '#']));
        let verdict = own.and_then(|rules| judge(rules, None));
        verdict.unwrap_or_else(|| judge(&self.patterns, Some(names)) == Some(true) && !has_wildcard())
    }
}

fn first_word(text: &str) -> (&str, &str) {
    text.split_once([' ', '\t']).map_or((text, ""), |(word, rest)| (word, rest.trim_start()))
}

/// Whether a topic filter matches a routing key, in which a topic's dots and slashes have changed places.
fn matches(filter: &str, key: &str, names: Option<Names<'_>>) -> Option<()> {
    if key.starts_with('$') && filter.starts_with(['+', '#']) {
        return None;
    }
    let mut left = Some(key.as_bytes());
    for mut level in filter.split('/') {
        let mut rest = match (level, left) {
            ("#", _) => return Some(()),
            (_, left) => left?,
        };
        if level == "+" {
            (level, rest) = ("", &rest[rest.iter().position(|&byte| byte == b'.').unwrap_or(rest.len())..]);
        }
        while let Some(names) = names
            && let Some(at) = ["%u", "%c"].iter().filter_map(|variable| level.find(variable)).min()
        {
            let name = if level[at..].starts_with("%u") { names.user? } else { names.client_id };
            (rest, level) = (strip(strip(rest, &level[..at])?, name)?, &level[at + 2..]);
        }
        rest = strip(rest, level)?;
        left = if rest.is_empty() { None } else { Some(rest.strip_prefix(b".")?) };
    }
    left.is_none().then_some(())
}

/// Takes a piece of a topic off the start of a key.
fn strip<'a>(key: &'a [u8], piece: &str) -> Option<&'a [u8]> {
    let swapped = piece.bytes().map(|byte| match byte {
        b'.' => b'/',
        b'/' => b'.',
        other => other,
    });
    let (start, rest) = key.split_at_checked(piece.len())?;
    swapped.eq(start.iter().copied()).then_some(rest)
}

#[cfg(test)]
mod tests {
    use crossdock_core::swap_separators;

    use super::*;

    #[test]
    fn rules_mean_what_they_do_in_mosquitto() {
        let file = "topic read public/#\nuser ann\ntopic #\ntopic deny safe/+\nuser bob\ntopic write a b/v1.0\n\
                    pattern read dev/%u/id-%c/#\npattern write $SYS/broker/connection/%c/state";
        let acl = Acl::parse(file.lines().enumerate()).unwrap();
        let cases = [
            (None, Right::Read, "public", true),
            (None, Right::Write, "public/a", false),
            (None, Right::Read, "dev//id-c.1", false),
            (Some("ann"), Right::Write, "safe", true),
            (Some("ann"), Right::Read, "safe/", false),
            (Some("ann"), Right::Read, "safe/a/b", true),
            (Some("ann"), Right::Read, "$SYS/broker/uptime", false),
            (Some("bob"), Right::Read, "public/a", false),
            (Some("bob"), Right::Write, "a b/v1.0", true),
            (Some("bob"), Right::Write, "a b/v1/0", false),
            (Some("bob"), Right::Read, "dev/bob/id-c.1/x", true),
            (Some("bob"), Right::Read, "dev/bob/id-c.10", false),
            (Some("+"), Right::Read, "dev/+/id-c.1", false),
            (Some("eve"), Right::Write, "$SYS/broker/connection/c.1/state", true),
        ];
        for (user, right, topic, expected) in cases {
            let allowed = acl.allows(right, &swap_separators(topic), Names { user, client_id: "c.1" });
            assert_eq!(allowed, expected, "{user:?} {right:?} {topic}");
        }
    }

    #[test]
    fn a_line_that_makes_no_sense_is_named() {
        for line in ["topic", "topic raed a", "Topic a", "topic a/#/b", "pattern a+", "topic read a # remark"] {
            let problem = Acl::parse([(7, line)].into_iter()).err().map(|error| error.to_string());
            assert!(problem.is_some_and(|text| text.starts_with("line 7")), "{line}");
        }
    }
}
