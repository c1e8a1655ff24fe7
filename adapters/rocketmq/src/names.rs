//! The names that mean something to RocketMQ's clients.

pub(crate) use crossdock_rocketmq_format::names::{TEMPLATE_TOPIC, TRACE_TOPIC, group_of_retries, retry_topic};
pub(crate) use crossdock_rocketmq_format::stored::MAX_TOPIC_LEN;

use crate::fault::{Code, Refusal, Result};

/// Whether RocketMQ takes this as the name of a topic.
fn is_valid_name(name: &str) -> bool {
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
