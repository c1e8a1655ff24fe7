//! What one user may do in one vhost.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Pattern;
use crate::admin::{Permission, TopicPermission};
use crate::error::Result;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Right {
    Configure,
    Write,
    Read,
}

impl Right {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Configure => "configure",
            Self::Write => "write",
            Self::Read => "read",
        }
    }
}

/// Replaced as a whole when it changes, so a client can tell by the pointer.
#[derive(Clone, Default)]
pub(crate) struct Grant {
    /// Without these, the user cannot enter the vhost.
    pub rules: Option<Arc<Rules>>,
    /// By exchange. One that is missing takes any key.
    pub topics: BTreeMap<String, Arc<TopicRules>>,
}

impl Grant {
    pub(crate) fn unlimited() -> Result<Self> {
        let ([user, vhost], [configure, write, read]) = (Default::default(), [".*"; 3].map(String::from));
        let rules = Rules::new(Permission { user, vhost, configure, write, read })?;
        Ok(Self { rules: Some(Arc::new(rules)), topics: BTreeMap::new() })
    }

    pub(crate) fn allows(&self, right: Right, name: &str) -> bool {
        self.rules.as_ref().is_some_and(|rules| rules.patterns[right as usize].matches(name))
    }

    pub(crate) fn allows_all(&self, right: Right) -> bool {
        self.rules.as_ref().is_some_and(|rules| rules.patterns[right as usize].matches_anything())
    }
}

pub(crate) struct Rules {
    pub source: Permission,
    /// In the order of [`Right`].
    patterns: [Pattern; 3],
}

impl Rules {
    pub(crate) fn new(source: Permission) -> Result<Self> {
        let patterns = [
            compile(Right::Configure, &source.configure)?,
            compile(Right::Write, &source.write)?,
            compile(Right::Read, &source.read)?,
        ];
        Ok(Self { source, patterns })
    }
}

/// In a permission, the empty pattern allows nothing.
fn compile(right: Right, source: &str) -> Result<Pattern> {
    if source.is_empty() { Ok(Pattern::NOTHING) } else { Pattern::new(right.name(), source) }
}

/// What a topic permission may refer to beyond its own user and vhost.
#[derive(Clone, Copy, Default)]
pub(crate) struct Variables<'a> {
    pub client_id: Option<&'a str>,
}

pub(crate) struct TopicRules {
    pub source: TopicPermission,
    write: Pattern,
    read: Pattern,
}

impl TopicRules {
    pub(crate) fn new(source: TopicPermission) -> Result<Self> {
        let expanded = |right| compile(right, &source.expand(right, Variables::default()));
        Ok(Self { write: expanded(Right::Write)?, read: expanded(Right::Read)?, source })
    }

    pub(crate) fn pattern(&self, right: Right, variables: Variables<'_>) -> Pattern {
        if variables.client_id.is_some() && self.source.pattern(right).contains("{client_id}") {
            return compile(right, &self.source.expand(right, variables)).unwrap_or(Pattern::NOTHING);
        }
        if right == Right::Read { self.read.clone() } else { self.write.clone() }
    }
}

impl TopicPermission {
    fn pattern(&self, right: Right) -> &str {
        if right == Right::Read { &self.read } else { &self.write }
    }

    /// Values stay plain text: a client that calls itself `.*` gains nothing by it.
    fn expand(&self, right: Right, variables: Variables<'_>) -> String {
        let values = [
            ("{username}", &*self.user),
            ("{vhost}", &self.vhost),
            ("{client_id}", variables.client_id.unwrap_or("{client_id}")),
        ];
        let pattern = self.pattern(right).to_owned();
        values.iter().fold(pattern, |pattern, (name, value)| pattern.replace(name, &regex::escape(value)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variables_in_topic_permissions_stay_plain_text() {
        let rules = TopicRules::new(TopicPermission {
            user: "a.b".into(),
            vhost: "/".into(),
            exchange: "amq.topic".into(),
            write: r"^{username}\.{client_id}$".into(),
            read: String::new(),
        })
        .unwrap();
        let allows = |right, client_id, key| rules.pattern(right, Variables { client_id }).matches(key);
        assert!(allows(Right::Write, Some("lamp"), "a.b.lamp"));
        assert!(!allows(Right::Write, Some("lamp"), "aXb.lamp"));
        assert!(!allows(Right::Write, Some(".*"), "a.b.lamp"));
        assert!(!allows(Right::Write, None, "a.b."));
        assert!(!allows(Right::Read, None, ""));
    }
}
