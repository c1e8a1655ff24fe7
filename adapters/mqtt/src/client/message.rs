//! Between a PUBLISH and a message of this broker.

use std::borrow::Cow;
use std::ops::Range;

use crossdock_core::{Binding, Broker, Draft};

use super::{Invalid, Qos, Version};
use crate::codec::publish::OutgoingPublish;
use crate::dialect::{self, Envelope, Origin};
use crate::session::is_spoofed_system_message;
use crate::topic::{self, Filter};

/// The exchange whose routing keys are MQTT's topics.
pub const EXCHANGE: &str = topic::EXCHANGE;

/// Marks the messages that one bridge publishes here, so that it can tell them from all others.
#[derive(Clone, Copy)]
pub struct Author(Origin);

impl Author {
    pub fn named(name: &str) -> Self {
        // No client id has a NUL.
        Self(Origin::of(&format!("\0{name}")))
    }
}

#[derive(Debug, PartialEq)]
pub struct Message<'a> {
    pub topic: Cow<'a, str>,
    pub qos: Qos,
    pub retain: bool,
    /// In seconds.
    pub expiry: Option<u32>,
    /// The properties that travel with it, as MQTT 5 encodes them.
    pub(super) properties: Cow<'a, [u8]>,
    pub payload: &'a [u8],
}

impl<'a> Message<'a> {
    /// A retained message without properties.
    pub fn retained(topic: &'a str, text: &'a str, qos: Qos) -> Self {
        Self {
            topic: topic.into(),
            qos,
            retain: true,
            expiry: None,
            properties: Cow::default(),
            payload: text.as_bytes(),
        }
    }

    /// A stored message as a subscriber would get it. `None` if none could, or if `author` has published it.
    /// `expires_at` is in milliseconds since the Unix epoch.
    pub fn from_stored(
        stored: &'a crossdock_core::Message,
        expires_at: Option<u64>,
        (author, version): (Author, Version),
        broker: &Broker,
    ) -> Option<Self> {
        let parts = stored.parts();
        let envelope = Envelope::of(&parts);
        let key = str::from_utf8(parts.routing_key).ok().filter(|key| topic::is_valid_name(key.as_bytes()))?;
        if envelope.origin == Some(author.0) || is_spoofed_system_message(&parts, &envelope) {
            return None;
        }
        let (properties, plain_from) = dialect::content(broker, stored, (&parts, &envelope), version);
        let seconds_left = |deadline: u64| deadline.saturating_sub(broker.date()).div_ceil(1000);
        let expiry =
            expires_at.filter(|_| parts.ttl.is_some()).map(|it| seconds_left(it).try_into().unwrap_or(u32::MAX));
        let Envelope { qos, retain, .. } = envelope;
        Some(Self {
            topic: topic::swap(key).into(),
            qos,
            retain,
            expiry,
            properties,
            payload: &parts.body[plain_from..],
        })
    }

    /// Calls `publish` with the message in the form that the broker stores. It counts as the broker's own, so it may be
    /// under `$SYS`. The topic must pass [`check_topic`].
    pub fn with_draft<T>(&self, author: Author, publish: impl FnOnce(&Draft<'_>) -> T) -> T {
        let key = topic::swap(&self.topic);
        let mut raw = Vec::new();
        dialect::begin(&mut raw, Some(author.0));
        dialect::mark_as_from_broker(&mut raw);
        raw.extend_from_slice(&self.properties);
        let mut draft = Draft::new(EXCHANGE.as_bytes(), key.as_bytes(), self.payload);
        dialect::finish(&mut draft, &mut raw, self.qos, self.retain, self.expiry);
        publish(&draft)
    }

    /// Writes the PUBLISH, unless it would be larger than `limit`. The topic must pass [`check_topic`].
    #[must_use]
    pub fn write(&self, (id, duplicate): (u16, bool), version: Version, limit: usize, out: &mut Vec<u8>) -> bool {
        let key = topic::swap(&self.topic);
        let packet = OutgoingPublish {
            key: key.as_bytes(),
            qos: self.qos,
            retain: self.retain,
            duplicate: duplicate && self.qos != Qos::Zero,
            id,
            alias: None,
            expiry: self.expiry,
            subscription_ids: &[],
            properties: &self.properties,
            payload: self.payload,
        };
        let fits = packet.size(version) <= limit;
        if fits {
            packet.write(version, out);
        }
        fits
    }
}

pub fn check_topic(topic: &str) -> Result<(), Invalid> {
    Ok(topic::check_name(topic.as_bytes())?)
}

pub fn is_system_topic(topic: &str) -> bool {
    crate::session::is_system_topic(topic.as_bytes())
}

/// A valid topic filter. That of a shared subscription matches what its last part does.
#[derive(Clone, Debug, PartialEq)]
pub struct TopicFilter {
    text: String,
    filter: Filter,
}

impl TopicFilter {
    pub fn parse(text: String) -> Result<Self, Invalid> {
        if text.len() > u16::MAX.into() || text.contains('\0') {
            return Err(Invalid("a filter must be shorter than 64 KiB, and have no NUL".into()));
        }
        Ok(Self { filter: Filter::parse(&text)?.0, text })
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub fn matches(&self, topic: &str) -> bool {
        self.filter.matches(topic::swap(topic).as_bytes())
    }

    /// The binding that brings its matches to a queue, and perhaps a few more.
    pub fn binding(&self, queue: &str) -> Binding {
        self.filter.binding(queue)
    }

    /// The routing keys among which its matches lie.
    pub fn keys(&self) -> Range<Vec<u8>> {
        self.filter.keys()
    }
}
