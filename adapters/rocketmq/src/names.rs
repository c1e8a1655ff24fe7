//! The names that mean something to RocketMQ's clients.

use crate::fault::{Code, Refusal, Result};

/// The topic whose route tells a producer that it may create others.
pub(crate) const TEMPLATE_TOPIC: &str = "TBW102";

const RETRIES_OF: &str = "%RETRY%";

/// A stored message has a signed byte for the length of its topic's name.
pub(crate) const MAX_TOPIC_LEN: usize = 127;

/// Whether RocketMQ takes this as the name of a topic, a broker or a cluster.
pub fn is_valid_name(name: &str) -> bool {
    (1..=MAX_TOPIC_LEN).contains(&name.len())
        && name.bytes().all(|it| it.is_ascii_alphanumeric() || b"%|_-".contains(&it))
}

pub(crate) fn check_new_topic(name: &str) -> Result<()> {
    if !is_valid_name(name) {
        let rule = format!("a topic's name must have 1 to {MAX_TOPIC_LEN} letters, digits or signs from %|_-");
        return Err(Refusal::new(Code::BadParameter, rule));
    }
    if name == TEMPLATE_TOPIC || group_of_retries(name).is_some() {
        return Err(Refusal::new(Code::NoPermission, format!("the topic '{name}' belongs to the broker")));
    }
    Ok(())
}

pub(crate) fn retry_topic(group: &str) -> String {
    [RETRIES_OF, group].concat()
}

/// The group whose retry topic this is.
pub(crate) fn group_of_retries(topic: &str) -> Option<&str> {
    topic.strip_prefix(RETRIES_OF)
}
