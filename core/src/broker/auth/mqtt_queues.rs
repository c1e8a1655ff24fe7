//! Who may use the queue behind an MQTT session or shared subscription.
//!
//! Every device needs permissions on all of `^mqtt-subscription-`, so those alone cannot keep devices apart.

use super::Identity;
use super::grant::{Grant, Variables};
use crate::types::login::Right;

const PREFIX: &str = "mqtt-subscription-";
const SESSION_SUFFIXES: [&str; 2] = ["qos0", "qos1"];
const SHARED_SUFFIX: &str = "-shared";
const EXCHANGE: &str = "amq.topic";

/// A client id that is too long for a queue's name is cut to no less than this, and a hash follows.
const KEPT_OF_LONG_ID: usize = 198;

const OPERATOR_TAGS: [&str; 3] = ["management", "monitoring", "policymaker"];

pub(crate) fn is_mqtt_queue(name: &str) -> bool {
    name.starts_with(PREFIX)
}

/// The client id in the name of a session's queue. A long id is cut there.
pub(crate) fn client_id_of(queue: &str) -> Option<&str> {
    let rest = queue.strip_prefix(PREFIX)?;
    SESSION_SUFFIXES.iter().find_map(|suffix| rest.strip_suffix(suffix))
}

/// Whether the queue is some device's, and closed to this client whatever its permissions say.
pub(crate) fn is_foreign_session(queue: &str, identity: &Identity, client_id: Option<&str>, grant: &Grant) -> bool {
    let Some(rest) = queue.strip_prefix(PREFIX) else { return false };
    let is_own = match client_id_of(queue) {
        Some(owner) => client_id.is_some_and(|id| is_same_id(id.as_bytes(), owner.as_bytes())),
        // An MQTT client joins one only after it has bound it, which its topic permissions must allow.
        None if rest.ends_with(SHARED_SUFFIX) => client_id.is_some(),
        None => return false,
    };
    !is_own && !is_operator(identity, grant)
}

fn is_same_id(id: &[u8], in_name: &[u8]) -> bool {
    id == in_name || id.get(..KEPT_OF_LONG_ID).is_some_and(|start| in_name.starts_with(start))
}

/// Other than an administrator, only someone who could subscribe to all topics anyway, and is no mere device.
fn is_operator(identity: &Identity, grant: &Grant) -> bool {
    let has_tag = |wanted: &str| identity.tags().iter().any(|tag| tag == wanted);
    let topics = grant.topics.get(EXCHANGE).map(|rules| rules.pattern(Right::Read, Variables::default()));
    let reads_all_topics = topics.is_none_or(|pattern| pattern.matches_anything()) && !identity.restricts_topics();
    has_tag("administrator")
        || (reads_all_topics && (grant.allows_all(Right::Read) || OPERATOR_TAGS.into_iter().any(has_tag)))
}
