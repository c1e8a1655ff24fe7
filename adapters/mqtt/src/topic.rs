//! Topics as routing keys.
//!
//! `/` and `.` change places, which can be undone. A filter is kept in that form too, with its `+` and `#`, so that it
//! can be matched against a message's key as it is.

use std::ops::Range;

use crossdock_core::{Binding, Destination, Draft, Table};
pub(crate) use crossdock_core::{MQTT_FILTER_ARGUMENT as FILTER_ARGUMENT, swap_separators as swap};
use serde::{Deserialize, Serialize};

use crate::fault::{Fault, Reason, Result};

pub(crate) const EXCHANGE: &str = "amq.topic";

/// A topic with this prefix names a queue. Response topics use it for callers that wait on a queue.
pub(crate) const QUEUE_PREFIX: &str = "$reply-queue/";

pub(crate) const SHARE_PREFIX: &str = "$share/";
const MAX_LEVELS: usize = 256;

#[inline]
fn swapped(byte: u8) -> u8 {
    byte ^ u8::from(byte & !1 == b'.')
}

/// Appends a topic as a key, or a key as a topic.
#[inline]
pub(crate) fn put_swapped(out: &mut Vec<u8>, name: &[u8]) {
    out.extend(name.iter().map(|&byte| swapped(byte)));
}

/// True for most names: all is ASCII above the wildcards.
#[inline]
fn is_plain(name: &[u8]) -> bool {
    name.iter().fold(true, |plain, &byte| plain & (byte as i8 > b'+' as i8))
}

/// Whether a topic, or a key, can be the topic of a PUBLISH.
#[inline]
pub(crate) fn is_valid_name(name: &[u8]) -> bool {
    let is_text = || !name.iter().any(|byte| matches!(byte, 0 | b'+' | b'#')) && str::from_utf8(name).is_ok();
    (1..=usize::from(u16::MAX)).contains(&name.len()) && (is_plain(name) || is_text())
}

#[inline]
pub(crate) fn check_name(topic: &[u8]) -> Result<()> {
    if !is_valid_name(topic) {
        crate::codec::text(topic)?;
        return Err(Fault::new(Reason::TopicNameInvalid, "a topic must not be empty, or contain + or #"));
    }
    check_depth(topic, Reason::TopicNameInvalid)
}

#[inline]
fn check_depth(topic: &[u8], reason: Reason) -> Result<()> {
    if topic.len() >= MAX_LEVELS && topic.iter().filter(|&&byte| byte == b'/').count() >= MAX_LEVELS {
        return Err(Fault::new(reason, format!("a topic may have at most {MAX_LEVELS} levels")));
    }
    Ok(())
}

/// A message to `topic`. `key` is room for its routing key.
#[inline]
pub(crate) fn draft<'a>(topic: &'a [u8], payload: &'a [u8], key: &'a mut Vec<u8>) -> Draft<'a> {
    if let Some(queue) = topic.strip_prefix(QUEUE_PREFIX.as_bytes()) {
        return Draft::new(b"", queue, payload);
    }
    key.clear();
    put_swapped(key, topic);
    Draft::new(EXCHANGE.as_bytes(), key, payload)
}

/// A valid topic filter.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Filter(Box<str>);

impl Filter {
    /// Also returns whether `text` is that of a shared subscription.
    pub(crate) fn parse(text: &str) -> Result<(Self, bool)> {
        let invalid = |problem| Err(Fault::new(Reason::TopicFilterInvalid, problem));
        let (filter, is_shared) = match text.strip_prefix(SHARE_PREFIX).map(|rest| rest.split_once('/')) {
            None => (text, false),
            Some(Some((group, filter))) if !group.is_empty() && !group.contains(['+', '#']) => (filter, true),
            Some(_) => return invalid("a shared subscription must be $share/GROUP/FILTER, with no wildcard in GROUP"),
        };
        check_depth(filter.as_bytes(), Reason::TopicFilterInvalid)?;
        if !rumqttd::protocol::valid_filter(filter) {
            return invalid("a filter must not be empty, a wildcard must fill its level, and # must come last");
        }
        Ok((Self(swap(filter).into()), is_shared))
    }

    #[inline]
    pub(crate) fn as_bytes(&self) -> &[u8] {
        self.0.as_bytes()
    }

    #[inline]
    pub(crate) fn matches(&self, key: &[u8]) -> bool {
        let filter = self.as_bytes();
        if filter == key {
            return true;
        }
        let hides_it = key.first() == Some(&b'$') && matches!(filter.first(), Some(b'+' | b'#'));
        !hides_it && self.matches_with(key, |word| word == b"+")
    }

    /// Whether its binding lets `key` through. That knows nothing of `$` topics, and takes a level `*` for a wildcard.
    pub(crate) fn binding_matches(&self, key: &[u8]) -> bool {
        self.matches_with(key, |word| word == b"+" || word == b"*")
    }

    #[inline]
    fn matches_with(&self, key: &[u8], is_wildcard: impl Fn(&[u8]) -> bool) -> bool {
        let mut levels = key.split(|&byte| byte == b'.');
        for word in self.as_bytes().split(|&byte| byte == b'.') {
            if word == b"#" {
                return true;
            }
            if !levels.next().is_some_and(|level| is_wildcard(word) || word == level) {
                return false;
            }
        }
        levels.next().is_none()
    }

    pub(crate) fn binding(&self, queue: &str) -> Binding {
        let mut arguments = Table::new();
        // Otherwise `a/*` and `a/+` would share a binding, and ending one would end both.
        if self.0.split('.').any(|word| word == "*") {
            arguments.insert(FILTER_ARGUMENT.to_owned(), swap(&self.0).into());
        }
        let destination = Destination::Queue(queue.to_owned());
        Binding { source: EXCHANGE.to_owned(), destination, key: self.0.replace('+', "*"), arguments }
    }

    /// The keys among which its matches lie.
    pub(crate) fn keys(&self) -> Range<Vec<u8>> {
        let (start, after) = match self.0.find(['+', '#']) {
            None => (&*self.0, 0),
            Some(0) => ("", u8::MAX),
            // Without the dot before it, since `a/#` matches `a`.
            Some(wildcard) => (&self.0[..wildcard - 1], b'.' + 1),
        };
        start.as_bytes().to_vec()..[start.as_bytes(), &[after]].concat()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slashes_and_dots_change_places() {
        assert_eq!(swap("fw/v1.2/é温"), "fw.v1/2.é温");
        let mut key = Vec::new();
        put_swapped(&mut key, "fw.v1/2.é温-0".as_bytes());
        assert_eq!(key, "fw/v1.2/é温-0".as_bytes());
    }

    #[test]
    fn filters_match_as_the_specification_says() {
        let cases = [
            ("a/#", "a", true),
            ("a/#", "a/b/c", true),
            ("a/#", "ab", false),
            ("a/+", "a", false),
            ("a/+", "a/", true),
            ("+/+", "/a", true),
            ("/#", "/", true),
            ("+", "/a", false),
            ("+", "a.b", true),
            ("a/*", "a/b", false),
            ("#", "$SYS/a", false),
            ("+/a", "$SYS/a", false),
            ("$SYS/#", "$SYS/a", true),
            ("a/+", "a/$b", true),
            ("+/b", "温/b", true),
        ];
        for (text, topic, expected) in cases {
            let filter = Filter::parse(text).unwrap().0;
            let key = swap(topic).into_bytes();
            assert_eq!(filter.matches(&key), expected, "{text} on {topic}");
            assert!(!expected || (filter.binding_matches(&key) && filter.keys().contains(&key)), "{text} on {topic}");
        }
    }

    #[test]
    fn invalid_filters_and_names_are_refused() {
        let deep = "a/".repeat(MAX_LEVELS);
        for text in ["", "a+", "a/#/b", "a#", "$share/g", "$share//a", "$share/+/a", "$share/g/", &deep] {
            assert_eq!(Filter::parse(text).unwrap_err().reason(), Reason::TopicFilterInvalid, "{text}");
        }
        for name in ["", "a/+", "#", &deep] {
            assert_eq!(check_name(name.as_bytes()).unwrap_err().reason(), Reason::TopicNameInvalid, "{name}");
        }
        for name in [&b"a\0"[..], b"\xff", b"\xed\xa0\x80"] {
            assert_eq!(check_name(name).unwrap_err().reason(), Reason::MalformedPacket, "{name:?}");
        }
        assert_eq!(check_name(&deep.as_bytes()[..deep.len() - 1]), Ok(()));
    }
}
