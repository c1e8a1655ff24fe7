//! Regular expressions for policies, permissions and traces.

mod pcre;

use std::sync::Arc;

use fancy_regex::{Regex, RegexBuilder};

use super::error::{Error, Result};

const MAX_LEN: usize = 8192;
const MAX_COMPILED_BYTES: usize = 1 << 20;

/// Enough to try every pair of positions in the longest name.
const MAX_BACKTRACKS: usize = 50_000;

/// A user's regular expression, found anywhere in a name unless it is anchored.
///
/// Look-arounds work, since `^(?!amq\.)` is in half of all policies. Only they and back-references need backtracking,
/// and a name that takes too much of it does not match.
#[derive(Clone, Debug)]
pub struct Pattern(Form);

#[derive(Clone, Debug)]
enum Form {
    Anything,
    Nothing,
    Regex(Arc<Regex>),
}

impl Pattern {
    pub(crate) const NOTHING: Self = Self(Form::Nothing);

    /// Compiles a pattern. `setting` is its name in an error.
    pub fn new(setting: &str, source: &str) -> Result<Self> {
        if source.len() > MAX_LEN {
            return Err(Error::invalid(setting, format!("a pattern may be at most {MAX_LEN} bytes long")));
        }
        if matches!(source, "" | ".*" | "^.*") {
            return Ok(Self(Form::Anything));
        }
        let build = |source: &str| {
            RegexBuilder::new(source).backtrack_limit(MAX_BACKTRACKS).delegate_size_limit(MAX_COMPILED_BYTES).build()
        };
        // What is not valid PCRE may be valid in the library's own syntax, and its error quotes what the user wrote.
        let regex = build(&pcre::translate(source)).or_else(|_| build(source));
        let refuse = |error| Error::invalid(setting, format!("'{source}' is not a usable regular expression: {error}"));
        Ok(Self(Form::Regex(Arc::new(regex.map_err(refuse)?))))
    }

    pub fn matches(&self, name: &str) -> bool {
        match &self.0 {
            Form::Anything => true,
            Form::Nothing => false,
            Form::Regex(regex) => regex.is_match(name).unwrap_or(false),
        }
    }

    pub(crate) fn matches_anything(&self) -> bool {
        matches!(self.0, Form::Anything)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_from_rabbitmq_setups_mean_the_same() {
        for (pattern, yes, no) in [
            (r"^(?!amq\.).*", "orders", "amq.gen-1"),
            (r"(?<!\.dlq)$", "orders", "orders.dlq"),
            (r"^((?!tmp).)*$", "orders", "a.tmp.b"),
            (r"^(amq\.gen.*|amq\.default)$", "amq.default", "amq.topic"),
            (r"(?i)^app\-\w+\/", "APP-x/1", "app-/"),
            ("job", "my.jobs", "my.work"),
            (r"^[\w-.]+$", "a-b.c", "a/b"),
            (r"^[\d-z]$", "-", "a"),
            (r"^[[:alpha:]-.]+$", "a-.", "1"),
            (r"^[a-c-e]$", "-", "d"),
            (r"^[+--]$", ",", "a"),
            (r"^[a-z--x]$", "/", "~"),
            (r"^[a[]$", "[", "b"),
            (r"^[]a]$", "]", "b"),
            (r"^[^]a]$", "b", "]"),
            (r"^[a&&b]$", "&", "c"),
            (r"^[a~~b]$", "~", "c"),
            (r"^[\x41-\x43]$", "B", "-"),
            (r"^[\p{Lu}-]$", "-", "a"),
            (r"^[\Q]-\E]$", "-", "a"),
            (r"^\Qa.b\E+$", "a.bb", "axb"),
            (r"^\Qa.b", "a.b", "axb"),
            (r"^a{2}b{1,}c{1,2}$", "aabc", "abc"),
            (r"^a{,2}$", "a{,2}", "aa"),
            (r"^{x}$", "{x}", "x"),
            (r"^\<a\>$", "<a>", "a"),
            (r"^a\h$", "a ", "a1"),
            (r"^\101[\102]\056$", "AB.", "ABx"),
            (r"^(a|b)\g1\g{1}\1$", "aaaa", "abaa"),
            (r"^(?#a [ comment)a$", "a", "b"),
        ] {
            let compiled = Pattern::new("pattern", pattern).unwrap();
            assert!(compiled.matches(yes) && !compiled.matches(no), "{pattern}");
        }
    }

    #[test]
    fn explosive_patterns_are_refused_or_give_up() {
        let name = "a".repeat(255);
        for pattern in ["(a+)+b", r"^(a*)*\1b", "^((?=a)a|a)*(?!a)b"] {
            assert!(!Pattern::new("pattern", pattern).unwrap().matches(&name), "{pattern}");
        }
        for pattern in ["(", "((a{1000}){1000}){1000}", &"(".repeat(4000), &"a".repeat(MAX_LEN + 1)] {
            assert!(Pattern::new("pattern", pattern).is_err());
        }
    }
}
