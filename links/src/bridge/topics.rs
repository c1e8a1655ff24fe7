//! Which topics cross a bridge, and what they are called on the other side.

use std::borrow::Cow;

use anyhow::{Context, Result, ensure};
use crossdock_mqtt::client::{Qos, TopicFilter};

#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    In,
    Out,
    Both,
}

/// The topics that match one pattern after a prefix, which may differ between the two brokers.
#[derive(Clone)]
pub struct Topic {
    direction: Direction,
    pub(super) qos: Qos,
    pub(super) local: Side,
    pub(super) remote: Side,
}

#[derive(Clone)]
pub(super) struct Side {
    prefix: String,
    pub filter: TopicFilter,
}

impl Topic {
    pub fn new(pattern: &str, direction: Direction, qos: Qos, [local, remote]: [&str; 2]) -> Result<Self> {
        ensure!(
            !pattern.is_empty() || !(local.is_empty() || remote.is_empty()),
            "an empty pattern needs both prefixes"
        );
        let side = |prefix: &str| {
            ensure!(!prefix.contains(['+', '#']), "the prefix {prefix:?} has a wildcard");
            let text = format!("{prefix}{pattern}");
            let filter = TopicFilter::parse(text.clone()).with_context(|| format!("{text:?} is not a topic filter"))?;
            Ok(Side { prefix: prefix.to_owned(), filter })
        };
        let topic = Self { direction, qos, local: side(local)?, remote: side(remote)? };
        let is_shared = topic.goes_out() && topic.local.filter.as_str().starts_with("$share/");
        ensure!(!is_shared, "a topic that goes out cannot be a shared subscription");
        Ok(topic)
    }

    pub(super) fn goes_out(&self) -> bool {
        self.direction != Direction::In
    }

    pub(super) fn comes_in(&self) -> bool {
        self.direction != Direction::Out
    }
}

/// A local topic's name at the remote broker, and the highest QoS for it. `None` if it does not go out.
pub(super) fn outward<'a>(topics: &[Topic], name: &'a str) -> Option<(Cow<'a, str>, Qos)> {
    cross(topics.iter().filter(|topic| topic.goes_out()).map(|topic| (&topic.local, &topic.remote, topic.qos)), name)
}

/// The same for a remote topic.
pub(super) fn inward<'a>(topics: &[Topic], name: &'a str) -> Option<(Cow<'a, str>, Qos)> {
    cross(topics.iter().filter(|topic| topic.comes_in()).map(|topic| (&topic.remote, &topic.local, topic.qos)), name)
}

/// As in Mosquitto, the first match that has a prefix renames the topic.
fn cross<'a, 'r>(rules: impl Iterator<Item = (&'r Side, &'r Side, Qos)>, name: &'a str) -> Option<(Cow<'a, str>, Qos)> {
    let (mut highest, mut renamed) = (None, None);
    for (from, to, qos) in rules.filter(|(from, ..)| from.filter.matches(name)) {
        highest = highest.max(Some(qos));
        if renamed.is_none() && !(from.prefix.is_empty() && to.prefix.is_empty()) {
            renamed = Some(match name.strip_prefix(&from.prefix) {
                Some(rest) => format!("{}{rest}", to.prefix),
                // `a/#` also matches `a`, which then stands for the other prefix's last level.
                None if from.prefix.strip_suffix('/') == Some(name) && to.prefix.len() > 1 => {
                    to.prefix.strip_suffix('/').unwrap_or(&to.prefix).to_owned()
                }
                None => format!("{}{name}", to.prefix),
            });
        }
    }
    Some((renamed.map_or(Cow::Borrowed(name), Cow::Owned), highest?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn topics_cross_in_their_direction_and_change_their_prefix() {
        let topics = [
            ("#", Direction::Out, Qos::Zero, ["", ""]),
            ("#", Direction::Both, Qos::One, ["local/", "sites/7/"]),
            ("", Direction::In, Qos::Two, ["clock", "$SYS/broker/uptime"]),
        ];
        let topics = topics.map(|(pattern, way, qos, prefixes)| Topic::new(pattern, way, qos, prefixes).unwrap());
        assert_eq!(outward(&topics, "a.b/c"), Some(("a.b/c".into(), Qos::Zero)));
        assert_eq!(outward(&topics, "local/a"), Some(("sites/7/a".into(), Qos::One)));
        assert_eq!(outward(&topics, "$SYS/a"), None);
        assert_eq!(inward(&topics, "sites/7"), Some(("local".into(), Qos::One)));
        assert_eq!(inward(&topics, "$SYS/broker/uptime"), Some(("clock".into(), Qos::Two)));
        assert_eq!(inward(&topics, "sites/8/a"), None);
    }

    #[test]
    fn rule_that_makes_no_filter_is_refused() {
        for (pattern, prefixes) in [("", ["a", ""]), ("#", ["a", ""]), ("a", ["+/", ""]), ("a/#/b", ["", ""])] {
            assert!(Topic::new(pattern, Direction::Out, Qos::One, prefixes).is_err(), "{pattern} {prefixes:?}");
        }
    }
}
