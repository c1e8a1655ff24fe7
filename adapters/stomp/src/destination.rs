//! RabbitMQ's destinations.

use std::borrow::Cow;

use crate::fault::{Fault, Result, quoted};

pub(crate) const TOPIC_EXCHANGE: &str = "amq.topic";
pub(crate) const TEMP_QUEUE: &str = "/temp-queue/";
pub(crate) const REPLY_QUEUE: &str = "/reply-queue/";

/// A parsed `destination` header, with each `%2F` in a name turned back into a slash.
#[derive(Debug, PartialEq)]
pub(crate) enum Destination<'a> {
    /// Declared by its first use.
    Queue(Cow<'a, str>),
    ExistingQueue(Cow<'a, str>),
    Exchange {
        name: Cow<'a, str>,
        key: Cow<'a, str>,
    },
}

impl<'a> Destination<'a> {
    pub(crate) fn parse(header: &'a [u8]) -> Result<Self> {
        let refuse = |message, problem| Fault::new(message, format!("{} {problem}", quoted(header)));
        let invalid = |problem| refuse("Invalid destination", problem);
        let text = str::from_utf8(header).map_err(|_| invalid("is not UTF-8 text"))?;
        let segment = |text: &'a str| match text.bytes().find(|byte| matches!(byte, b'/' | b'%')) {
            None => Ok(Cow::from(text)),
            Some(_) if text.contains('/') => Err(invalid("has a slash in a name: write it as %2F")),
            Some(_) => Ok(text.replace("%2F", "/").replace("%2f", "/").into()),
        };
        let name = |text: &'a str| if text.is_empty() { Err(invalid("lacks a name")) } else { segment(text) };
        Ok(if let Some(rest) = text.strip_prefix("/queue/") {
            Self::Queue(name(rest)?)
        } else if let Some(rest) = text.strip_prefix("/topic/") {
            Self::Exchange { name: TOPIC_EXCHANGE.into(), key: name(rest)? }
        } else if let Some(rest) = text.strip_prefix("/exchange/") {
            match rest.split_once('/') {
                Some((exchange, key)) => Self::Exchange { name: segment(exchange)?, key: segment(key)? },
                None => Self::Exchange { name: name(rest)?, key: "".into() },
            }
        } else if let Some(rest) = text.strip_prefix("/amq/queue/") {
            Self::ExistingQueue(name(rest)?)
        } else if let Some(rest) = text.strip_prefix(REPLY_QUEUE).filter(|rest| !rest.is_empty()) {
            Self::ExistingQueue(rest.into())
        } else if text.starts_with(TEMP_QUEUE) {
            return Err(invalid("is only for the reply-to header, which also subscribes to it"));
        } else if !text.contains('/') {
            Self::Queue(name(text)?)
        } else {
            let kinds = "starts with none of /queue/, /topic/, /exchange/, /amq/queue/ and /reply-queue/";
            return Err(refuse("Unknown destination", kinds));
        })
    }

    /// The exchange and the routing key.
    pub(crate) fn route(&self) -> (&str, &str) {
        match self {
            Self::Queue(name) | Self::ExistingQueue(name) => ("", name),
            Self::Exchange { name, key } => (name, key),
        }
    }
}

/// Appends the destination that stands for an exchange and a routing key.
pub(crate) fn write(exchange: &[u8], key: &[u8], out: &mut Vec<u8>) {
    if exchange.is_empty() {
        segment(b"/queue/", key, out);
    } else if exchange == TOPIC_EXCHANGE.as_bytes() && !key.is_empty() {
        segment(b"/topic/", key, out);
    } else {
        segment(b"/exchange/", exchange, out);
        if !key.is_empty() {
            segment(b"/", key, out);
        }
    }
}

fn segment(prefix: &[u8], name: &[u8], out: &mut Vec<u8>) {
    out.extend_from_slice(prefix);
    for (index, part) in name.split(|&byte| byte == b'/').enumerate() {
        if index > 0 {
            out.extend_from_slice(b"%2F");
        }
        out.extend_from_slice(part);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_has_its_route_and_is_written_back() {
        for (header, route, written) in [
            ("/queue/a%2Fb", ("", "a/b"), "/queue/a%2Fb"),
            ("jobs", ("", "jobs"), "/queue/jobs"),
            ("/amq/queue/100%", ("", "100%"), "/queue/100%"),
            ("/reply-queue/a/b%2F", ("", "a/b%2F"), "/queue/a%2Fb%2F"),
            ("/topic/eu.世界", ("amq.topic", "eu.世界"), "/topic/eu.世界"),
            ("/exchange/logs", ("logs", ""), "/exchange/logs"),
            ("/exchange/a%2fb/c%2Fd", ("a/b", "c/d"), "/exchange/a%2Fb/c%2Fd"),
            ("/exchange//jobs", ("", "jobs"), "/queue/jobs"),
            ("/exchange/amq.topic/", ("amq.topic", ""), "/exchange/amq.topic"),
        ] {
            assert_eq!(Destination::parse(header.as_bytes()).unwrap().route(), route);
            let mut out = Vec::new();
            write(route.0.as_bytes(), route.1.as_bytes(), &mut out);
            assert_eq!(out, written.as_bytes());
        }
    }

    #[test]
    fn other_forms_are_refused() {
        for header in ["", "/queue/", "/queue/a/b", "/topic/", "/exchange/", "/exchange/a/b/c", "/temp-queue/a", "/x/y"]
        {
            assert!(Destination::parse(header.as_bytes()).is_err(), "{header}");
        }
    }
}
