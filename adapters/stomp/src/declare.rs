//! The queues that a frame's destination and headers call for.

use base64::Engine;
use crossdock_core::{QueueSpec, Table, Value};
use foldhash::HashSet;
use md5::{Digest, Md5};

use crate::codec::frame::{Frame, flag};
use crate::connection::Connection;
use crate::fault::Result;

/// A client that has used more queues than this declares them once more.
const MAX_DECLARED: usize = 1 << 14;

/// How to read a header that stands for the argument of the same name.
#[derive(Clone, Copy)]
enum Kind {
    Number,
    Fraction,
    Text,
    Flag,
    Numbers,
    Offset,
}

const QUEUE_ARGUMENTS: [(&str, Kind); 24] = [
    ("x-dead-letter-exchange", Kind::Text),
    ("x-dead-letter-routing-key", Kind::Text),
    ("x-dead-letter-strategy", Kind::Text),
    ("x-dedup-window", Kind::Number),
    ("x-delivery-limit", Kind::Number),
    ("x-expires", Kind::Number),
    ("x-fair-key", Kind::Text),
    ("x-max-age", Kind::Text),
    ("x-max-length", Kind::Number),
    ("x-max-length-bytes", Kind::Number),
    ("x-max-priority", Kind::Number),
    ("x-max-unacked", Kind::Number),
    ("x-max-unacked-per-key", Kind::Number),
    ("x-message-ttl", Kind::Number),
    ("x-order-key", Kind::Text),
    ("x-overflow", Kind::Text),
    ("x-queue-mode", Kind::Text),
    ("x-queue-type", Kind::Text),
    ("x-rate-limit", Kind::Fraction),
    ("x-rate-limit-per-key", Kind::Fraction),
    ("x-retry-delays", Kind::Numbers),
    ("x-single-active-consumer", Kind::Flag),
    ("x-stream-filter-size-bytes", Kind::Number),
    ("x-stream-max-segment-size-bytes", Kind::Number),
];

const CONSUMER_ARGUMENTS: [(&str, Kind); 5] = [
    ("x-consumer-timeout", Kind::Number),
    ("x-filter", Kind::Text),
    ("x-group", Kind::Text),
    ("x-priority", Kind::Number),
    ("x-stream-offset", Kind::Offset),
];

impl Kind {
    fn expected(self) -> &'static str {
        match self {
            Self::Number => "a whole number",
            Self::Fraction => "a number",
            Self::Text => "UTF-8 text",
            Self::Flag => "true or false",
            Self::Numbers => "whole numbers with commas between",
            Self::Offset => "first, last, next, offset=NUMBER, timestamp=SECONDS or an age such as 7D",
        }
    }

    fn read(self, text: &str) -> Option<Value> {
        let text = text.trim();
        match self {
            Self::Number => text.parse().ok().map(Value::Int),
            Self::Fraction => Self::Number.read(text).or_else(|| text.parse().ok().map(Value::Float)),
            Self::Text => Some(text.into()),
            Self::Flag => flag(text.as_bytes()).map(Value::Bool),
            Self::Numbers => {
                text.split(',').map(|item| Self::Number.read(item)).collect::<Option<_>>().map(Value::List)
            }
            Self::Offset => match text.split_once('=') {
                Some(("offset", number)) => Self::Number.read(number),
                Some(("timestamp", seconds)) => seconds.parse().ok().map(Value::Timestamp),
                Some(_) => None,
                None => Self::Number.read(text).or_else(|| Some(text.into())),
            },
        }
    }
}

fn arguments(frame: &Frame<'_>, known: &[(&str, Kind)]) -> Result<Table> {
    let mut table = Table::new();
    for &(name, kind) in known {
        table.extend(frame.read(name, kind.expected(), |text| kind.read(text))?.map(|value| (name.to_owned(), value)));
    }
    Ok(table)
}

pub(crate) fn consumer_arguments(frame: &Frame<'_>) -> Result<Table> {
    arguments(frame, &CONSUMER_ARGUMENTS)
}

/// Whether the frame says anything about what its queue is like.
pub(crate) fn describes_queue(frame: &Frame<'_>) -> bool {
    let mut names = QUEUE_ARGUMENTS.iter().map(|&(name, _)| name).chain(["durable", "auto-delete", "exclusive"]);
    names.any(|name| frame.get(name).is_some())
}

/// `persistent` is the older name of the header.
pub(crate) fn is_durable_subscription(frame: &Frame<'_>) -> Result<bool> {
    Ok(frame.flag("durable")? == Some(true) || frame.flag("persistent")? == Some(true))
}

/// The queue of a subscription to an exchange. It is called `name` unless the frame chooses a name.
pub(crate) fn for_subscription(frame: &Frame<'_>, name: String) -> Result<QueueSpec> {
    let durable = is_durable_subscription(frame)?;
    let chosen_name = frame.text("x-queue-name")?;
    let is_private = !durable && chosen_name.is_none();
    let mut spec = QueueSpec::new(chosen_name.unwrap_or(name));
    spec.durable = durable;
    spec.auto_delete = frame.flag("auto-delete")?.unwrap_or(true);
    spec.exclusive = frame.flag("exclusive")?.unwrap_or(is_private && spec.auto_delete);
    spec.arguments = arguments(frame, &QUEUE_ARGUMENTS)?;
    Ok(spec)
}

/// A hash of the parts as a tuple in Erlang's external term format. For a key and an id, it is the name that RabbitMQ
/// gives the queue, so that a durable subscription finds its own among imported definitions.
pub(crate) fn subscription_queue_name(parts: &[&[u8]]) -> String {
    let mut term = vec![131, b'h', parts.len() as u8];
    for &text in parts {
        if text.is_empty() {
            term.push(b'j');
        } else {
            term.push(b'k');
            term.extend((text.len() as u16).to_be_bytes());
            term.extend(text);
        }
    }
    format!("stomp-subscription-{}", base64::engine::general_purpose::URL_SAFE_NO_PAD.encode(Md5::digest(term)))
}

/// The `/queue/` destinations that this client has declared. Its later frames need not repeat their arguments.
#[derive(Default)]
pub(crate) struct DeclaredQueues(HashSet<Box<str>>);

impl DeclaredQueues {
    #[inline]
    pub(crate) fn contains(&self, name: &str) -> bool {
        self.0.contains(name)
    }

    pub(crate) fn remove(&mut self, name: &str) {
        self.0.remove(name);
    }
}

impl Connection {
    /// Declares the queue of a `/queue/` destination.
    pub(crate) async fn declare_queue(&mut self, name: &str, frame: &Frame<'_>) -> Result<()> {
        let mut spec = QueueSpec::new(name);
        spec.durable = frame.flag("durable")?.unwrap_or(true);
        spec.auto_delete = frame.flag("auto-delete")?.unwrap_or(!spec.durable);
        spec.exclusive = frame.flag("exclusive")?.unwrap_or(!spec.durable);
        spec.arguments = arguments(frame, &QUEUE_ARGUMENTS)?;
        self.client.declare_queue(spec).await?;
        if self.declared.0.len() == MAX_DECLARED {
            self.declared.0.clear();
        }
        self.declared.0.insert(name.into());
        Ok(())
    }
}
