//! What an address names: RabbitMQ's two versions of addresses, and the plain names of JMS.

use std::borrow::Cow;

use crossdock_amqp10_format::address::decode;

use crate::fault::{Fault, INVALID_FIELD};

const TOPIC_EXCHANGE: &str = "amq.topic";

#[derive(Debug, PartialEq)]
pub(crate) enum Address<'a> {
    Management,
    /// In version 1, attaching to a queue declares it if it is missing.
    Queue {
        name: Cow<'a, str>,
        is_declared: bool,
    },
    /// Without a key, each message's subject is its key.
    Exchange {
        name: Cow<'a, str>,
        key: Option<Cow<'a, str>>,
        is_version_1: bool,
    },
}

impl<'a> Address<'a> {
    /// `is_topic` says what a plain name stands for.
    #[inline]
    pub(crate) fn parse(address: &'a str, is_topic: bool) -> Result<Self, Fault> {
        Self::try_parse(address, is_topic).ok_or_else(|| {
            let forms = "/queues/QUEUE, /exchanges/EXCHANGE or /exchanges/EXCHANGE/KEY, with each name percent-encoded";
            INVALID_FIELD.because(format!("expected {forms}, not '{address}'"))
        })
    }

    #[inline]
    fn try_parse(address: &'a str, is_topic: bool) -> Option<Self> {
        let queue = |name: Cow<'a, str>, is_declared| (!name.is_empty()).then_some(Self::Queue { name, is_declared });
        let in_version_1 = |name, key| Some(Self::Exchange { name, key, is_version_1: true });
        let Some(path) = address.strip_prefix('/') else {
            return if is_topic {
                in_version_1(TOPIC_EXCHANGE.into(), Some(address.into()))
            } else {
                queue(address.into(), true)
            };
        };
        let (kind, rest) = path.split_once('/').map_or((path, None), |(kind, rest)| (kind, Some(rest)));
        let two = |rest: &'a str| rest.split_once('/').map_or((rest, None), |(first, second)| (first, Some(second)));
        match (kind, rest.map(two)) {
            ("queues", Some((name, None))) => queue(decode(name)?, false),
            ("exchanges", Some((name, key))) if !name.is_empty() && key.is_none_or(|key| !key.contains('/')) => {
                let name = decode(name).filter(|name| name != "amq.default")?;
                Some(Self::Exchange { name, key: Some(decode(key.unwrap_or_default())?), is_version_1: false })
            }
            ("management", None) => Some(Self::Management),
            ("queue", None) => in_version_1("".into(), None),
            ("queue", Some((name, None))) => queue(unescape(name), true),
            ("amq", Some(("queue", Some(name)))) => queue(unescape(name), false),
            ("topic", Some((key, None))) => in_version_1(TOPIC_EXCHANGE.into(), Some(unescape(key))),
            ("exchange", Some((name, key))) => in_version_1(unescape(name), key.map(unescape)),
            _ => None,
        }
    }
}

/// Version 1 escapes only the slash.
fn unescape(name: &str) -> Cow<'_, str> {
    if name.contains("%2F") { name.replace("%2F", "/").into() } else { name.into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_names_its_queue_or_exchange() {
        let queue = |name: &'static str, is_declared| Some(Address::Queue { name: name.into(), is_declared });
        let exchange = |name: &'static str, key: Option<&'static str>, is_version_1| {
            Some(Address::Exchange { name: name.into(), key: key.map(Cow::from), is_version_1 })
        };
        for (address, expected) in [
            ("/queues/a%2Fb%20%C3%A9+", queue("a/b é+", false)),
            ("/exchanges/x", exchange("x", Some(""), false)),
            ("/exchanges/x/a%2Fb", exchange("x", Some("a/b"), false)),
            ("/management", Some(Address::Management)),
            ("orders", queue("orders", true)),
            ("/queue/a%2Fb%20", queue("a/b%20", true)),
            ("/amq/queue/q", queue("q", false)),
            ("/topic/a.b", exchange("amq.topic", Some("a.b"), true)),
            ("/exchange/x", exchange("x", None, true)),
            ("/queue", exchange("", None, true)),
        ] {
            assert_eq!(Address::try_parse(address, false), expected, "{address}");
        }
        assert_eq!(Address::try_parse("news", true), exchange("amq.topic", Some("news"), true));
        for address in [
            "",
            "/",
            "/queues/",
            "/queues/a/b",
            "/queues/%ff",
            "/exchanges/",
            "/exchanges/x/a/b",
            "/exchanges/amq.default/q",
            "/other/q",
        ] {
            assert_eq!(Address::try_parse(address, false), None, "{address}");
        }
    }
}
