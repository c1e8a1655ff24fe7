//! What a consumer asks for. An adapter reads its client's `x-*` arguments into these once, and the core sees no text.

use std::time::Duration;

use crate::broker::topology::{Arguments, INTERVAL, interval};
use crate::filter::Filter;
use crate::types::credit::{Credit, SharedCredit};
use crate::types::error::{Error, Result};
use crate::types::message::{Table, Value};
use crate::types::names;
use crate::types::time::LONGEST;

/// How a consumer wants its messages.
#[derive(Clone)]
#[non_exhaustive]
pub struct ConsumeOptions {
    /// The client's name for the consumer, shown in listings.
    pub name: String,
    /// How many messages it may hold unsettled. Zero is no limit.
    pub prefetch: u32,
    /// How many messages it may be given, until [`Client::set_credit`](crate::Client::set_credit) changes that.
    pub credit: Credit,
    /// Messages are settled as they are sent, and prefetch does not apply.
    pub auto_ack: bool,
    /// The consumer must be the queue's only one.
    pub exclusive: bool,
    /// A consumer gets messages only while those of a higher priority have no room.
    pub priority: i64,
    /// How long it may hold a message, if not as long as the broker's default.
    pub timeout: Option<Duration>,
    /// Whether a message that it requeues, or holds when it goes, uses up an attempt.
    pub counts_attempts: bool,
    /// A prefetch limit that it shares with other consumers.
    pub shared_credit: Option<SharedCredit>,
    pub stream: StreamSelection,
}

/// Which messages of a stream a consumer reads.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct StreamSelection {
    /// Where to start. By default a new group starts at the first message, and a consumer without a group at the next.
    pub offset: Option<StreamOffset>,
    /// Consumers with the same group share the messages and one stored position.
    pub group: Option<String>,
    /// An SQL-92 condition on headers.
    pub filter: Option<String>,
    /// RabbitMQ's filter values: if there are any, only messages that carry one of them are read.
    pub filter_values: Vec<String>,
    /// Messages without a filter value are read too.
    pub matches_unfiltered: bool,
    /// A message that a consumer without a group gives back comes again. Otherwise it is passed over.
    pub redelivers: bool,
}

/// Where in a stream a consumer starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StreamOffset {
    First,
    Last,
    Next,
    Offset(u64),
    /// At the first message that arrived then or later, in milliseconds since the Unix epoch.
    Time(u64),
    /// At the first message that is at most this many milliseconds old.
    Age(u64),
}

impl Default for ConsumeOptions {
    fn default() -> Self {
        Self {
            name: String::new(),
            prefetch: 0,
            credit: Credit::UNLIMITED,
            auto_ack: false,
            exclusive: false,
            priority: 0,
            timeout: None,
            counts_attempts: true,
            shared_credit: None,
            stream: StreamSelection::default(),
        }
    }
}

impl ConsumeOptions {
    /// Sets the options that `docs/arguments.md` lists for consumers. A bad value is refused by its name, and an
    /// unknown name is ignored.
    pub fn read_arguments(&mut self, table: &Table) -> Result<()> {
        let arguments = Arguments(table);
        self.priority = arguments.get(names::PRIORITY, "a whole number", Value::as_int)?.unwrap_or(0);
        self.timeout = arguments.number(names::CONSUMER_TIMEOUT, 1..=LONGEST)?.map(Duration::from_millis);
        self.counts_attempts = !table.contains_key(names::COUNT_ATTEMPTS) || arguments.flag(names::COUNT_ATTEMPTS)?;
        self.stream = StreamSelection::read(arguments)?;
        Ok(())
    }
}

impl StreamSelection {
    /// Fails unless `filter` is an SQL condition that a consumer can have.
    pub fn check_filter(filter: &str) -> Result<()> {
        Filter::parse(filter).map(drop).map_err(|problem| Error::invalid(names::FILTER, problem))
    }

    fn read(arguments: Arguments<'_>) -> Result<Self> {
        let text = |value: &Value| value.as_str().map(str::to_owned);
        let group_name = |value| text(value).filter(|name| (1..=255).contains(&name.len()));
        let texts = |value: &Value| match value {
            Value::List(values) => values.iter().map(text).collect(),
            one => Some(vec![text(one)?]),
        };
        let offsets = format!("first, last, next, an offset, a timestamp, or {INTERVAL}");
        let filter_values =
            arguments.get(names::STREAM_FILTER, "a text, or a list of texts", texts)?.unwrap_or_default();
        Ok(Self {
            redelivers: false,
            group: arguments.get(names::GROUP, "a name of 1 to 255 bytes", group_name)?,
            filter: arguments.get(names::FILTER, "an SQL condition as text", text)?,
            offset: arguments.get(names::STREAM_OFFSET, &offsets, StreamOffset::read)?,
            matches_unfiltered: !filter_values.is_empty() && arguments.flag(names::STREAM_MATCH_UNFILTERED)?,
            filter_values,
        })
    }

    /// The filter and the filter values as one SQL condition.
    pub(super) fn condition(&self) -> Option<String> {
        if self.filter_values.is_empty() {
            return self.filter.clone();
        }
        let header = format!("\"{}\"", names::STREAM_FILTER_VALUE);
        let quoted: Vec<_> =
            self.filter_values.iter().map(|value| format!("'{}'", value.replace('\'', "''"))).collect();
        let or_none = if self.matches_unfiltered { format!(" OR {header} IS NULL") } else { String::new() };
        let values = format!("{header} IN ({}){or_none}", quoted.join(","));
        Some(match &self.filter {
            Some(filter) => format!("({filter}) AND ({values})"),
            None => values,
        })
    }

    /// Fails if it selects anything, since `queue` is not a stream. Filter values are ignored, as in RabbitMQ.
    pub(super) fn refuse_for_queue(&self, queue: &str) -> Result<()> {
        let name = match self {
            Self { offset: Some(_), .. } => names::STREAM_OFFSET,
            Self { group: Some(_), .. } => names::GROUP,
            Self { filter: Some(_), .. } => names::FILTER,
            _ => return Ok(()),
        };
        Err(Error::invalid(name, format!("it is for streams, and '{queue}' is not one")))
    }
}

impl StreamOffset {
    /// Reads a value of the argument `x-stream-offset`.
    pub fn read(value: &Value) -> Option<Self> {
        match value {
            Value::Int(offset) => u64::try_from(*offset).ok().map(Self::Offset),
            Value::Timestamp(seconds) => Some(Self::Time(seconds.saturating_mul(1000))),
            _ => match value.as_str()? {
                "first" => Some(Self::First),
                "last" => Some(Self::Last),
                "next" => Some(Self::Next),
                age => interval(age).map(Self::Age),
            },
        }
    }
}
