//! What one user may do in one vhost.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::broker::definitions::{Permission, TopicPermission};
use crate::types::error::Result;
use crate::types::login::Right;
use crate::types::pattern::Pattern;

const NO_MATCH: &str = r"[^\s\S]";

/// Replaced as a whole when it changes, so a client can tell by the pointer.
#[derive(Clone, Default)]
pub(crate) struct Grant {
    /// Without these, the user cannot enter the vhost.
    pub rules: Option<Arc<Rules>>,
    /// By exchange. One that is missing takes any key.
    pub topics: BTreeMap<String, Arc<TopicRules>>,
}

impl Grant {
    /// The grant of every user without an account.
    pub(crate) fn none() -> Arc<Self> {
        static SHARED: std::sync::LazyLock<Arc<Grant>> = std::sync::LazyLock::new(Arc::default);
        SHARED.clone()
    }

    pub(crate) fn unlimited() -> Result<Self> {
        let [configure, write, read] = [".*"; 3].map(String::from);
        let rules = Rules::new(Permission { user: String::new(), vhost: String::new(), configure, write, read })?;
        Ok(Self { rules: Some(Arc::new(rules)), topics: BTreeMap::new() })
    }

    pub(crate) fn allows(&self, right: Right, name: &str) -> bool {
        self.rules.as_ref().is_some_and(|rules| rules.patterns[right as usize].matches(name))
    }

    /// Whether the two allow reading the same.
    pub(crate) fn reads_like(&self, other: &Self) -> bool {
        fn sources(grant: &Grant) -> impl Iterator<Item = (&str, &str)> {
            let topics = grant.topics.iter().map(|(exchange, rules)| (&**exchange, &*rules.source.read));
            grant.rules.iter().map(|rules| ("", &*rules.source.read)).chain(topics)
        }
        sources(self).eq(sources(other))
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

    fn expand(&self, right: Right, variables: Variables<'_>) -> String {
        let client_id = variables.client_id.map_or_else(|| regex::escape("{client_id}"), client_id_as_pattern);
        let pattern = self.pattern(right).replace("{username}", &name_as_pattern(&self.user));
        pattern.replace("{vhost}", &name_as_pattern(&self.vhost)).replace("{client_id}", &client_id)
    }
}

/// A value stays plain text: a client that calls itself `.*` gains nothing by it. One that would be a wildcard in a
/// binding's key matches nothing.
fn name_as_pattern(name: &str) -> String {
    if name.split('.').any(|word| matches!(word, "*" | "#")) { NO_MATCH.to_owned() } else { regex::escape(name) }
}

/// A client chooses its own id, so the id must stay within one level of an MQTT topic, or it would reach into the
/// topics of another. In a routing key, a topic's dot is a slash.
fn client_id_as_pattern(id: &str) -> String {
    if id.contains(['/', '+', '#']) { NO_MATCH.to_owned() } else { name_as_pattern(&id.replace('.', "/")) }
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

    #[test]
    fn variables_are_no_wildcards_and_a_client_id_is_one_level() {
        let allows = |user: &str, client_id, key| {
            let [vhost, exchange, write, read] =
                ["/", "amq.topic", "", r"^({username}|{client_id}|all)\."].map(String::from);
            let rules = TopicRules::new(TopicPermission { user: user.into(), vhost, exchange, write, read }).unwrap();
            rules.pattern(Right::Read, Variables { client_id }).matches(key)
        };
        for (name, key) in [("*", "*.#"), ("#", "#.#"), ("a.*", "a.*.#")] {
            assert!(!allows(name, None, key) && !allows("ann", Some(name), key), "{name}");
            assert!(allows(name, Some(name), "all.#"), "{name}");
        }
        for (id, key) in [("a.b", "a.b.#"), ("a/b", "a.b.#"), ("a/b", "a/b.#"), ("+", "*.#")] {
            assert!(!allows("ann", Some(id), key), "{id}");
        }
        assert!(allows("ann", Some("a.b"), "a/b.#") && allows("ann+1@x.org", None, "ann+1@x.org.#"));
    }
}
