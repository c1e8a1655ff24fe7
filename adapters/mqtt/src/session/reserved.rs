//! Topics that start with `$` and have rules of their own.

use crossdock_core::{Draft, Parts};

use super::Session;
use crate::dialect::{self, Envelope};
use crate::fault::{Fault, Reason, Result};
use crate::topic::{self, EXCHANGE, Filter, QUEUE_PREFIX};

/// A bridge tells in `$SYS/broker/connection/CLIENT_ID/state` whether it is connected.
const BRIDGE_STATE: (&str, &str) = ("$SYS/broker/connection/", "/state");

/// Whether a topic or a routing key is under `$SYS`, given what parts its levels.
#[inline]
fn is_system(name: &[u8], separator: u8) -> bool {
    name.strip_prefix(b"$SYS").is_some_and(|rest| rest.first().is_none_or(|&next| next == separator))
}

#[inline]
pub(crate) fn is_system_topic(topic: &[u8]) -> bool {
    is_system(topic, b'/')
}

pub(super) fn is_system_filter(filter: &Filter) -> bool {
    is_system(filter.as_bytes(), b'.')
}

/// Whether a message claims to be the broker's own. To other protocols `$SYS` is a key like any other.
#[inline]
pub(crate) fn is_spoofed_system_message(parts: &Parts<'_>, envelope: &Envelope<'_>) -> bool {
    let is_bridge_state = || {
        let topic = topic::swap(&String::from_utf8_lossy(parts.routing_key));
        envelope.properties.is_some() && bridge_of(topic.as_bytes()).is_some()
    };
    is_system(parts.routing_key, b'.') && !dialect::is_from_broker(parts) && !is_bridge_state()
}

fn bridge_of(topic: &[u8]) -> Option<&[u8]> {
    topic.strip_prefix(BRIDGE_STATE.0.as_bytes())?.strip_suffix(BRIDGE_STATE.1.as_bytes())
}

impl Session {
    /// Fails unless the client may publish to the topic, as far as the core does not check that.
    #[inline]
    pub(crate) fn check_reserved_topic(&self, topic: &[u8]) -> Result<()> {
        if topic.first() == Some(&b'$') { self.check_dollar_topic(topic) } else { Ok(()) }
    }

    /// [`Client::must_ask`](crossdock_core::Client::must_ask), for what [`Self::check_reserved_topic`] needs to know.
    #[inline]
    pub(crate) fn must_ask_for_reserved(&mut self, topic: &[u8]) -> bool {
        topic.starts_with(QUEUE_PREFIX.as_bytes()) && {
            let key = topic::swap(&String::from_utf8_lossy(topic));
            self.client.must_ask(&Draft::new(EXCHANGE.as_bytes(), key.as_bytes(), b""))
        }
    }

    /// Whether the user's ACL hides the message with this key. Other permissions are checked when the client subscribes.
    #[inline]
    pub(crate) fn hides(&self, key: &[u8]) -> bool {
        self.filters_messages && !self.client.may_receive(EXCHANGE, key)
    }

    fn check_dollar_topic(&self, topic: &[u8]) -> Result<()> {
        let is_forbidden = match topic.strip_prefix(QUEUE_PREFIX.as_bytes()) {
            Some(address) => {
                // The message takes the default exchange, to which topic permissions do not apply.
                self.client.check_topic(EXCHANGE, &topic::swap(&String::from_utf8_lossy(topic)))?;
                address.strip_prefix(b"amq.topic.").is_some_and(|key| is_system(key, b'.'))
            }
            None => is_system_topic(topic) && bridge_of(topic) != Some(self.client_id.as_bytes()),
        };
        if is_forbidden {
            return Err(Fault::new(Reason::NotAuthorized, "clients may not publish under $SYS"));
        }
        Ok(())
    }
}
