//! Parsing a shovel's parameter.

use crossdock_amqp::client::Property;
use crossdock_core::{Table, Value};

use super::settings::Settings;
use super::{Address, CommonSettings, InvalidParameter, Target};

/// The properties that are text.
const TEXTS: [(&str, Property); 10] = [
    ("content_type", Property::ContentType),
    ("content_encoding", Property::ContentEncoding),
    ("correlation_id", Property::CorrelationId),
    ("reply_to", Property::ReplyTo),
    ("expiration", Property::Expiration),
    ("message_id", Property::MessageId),
    ("type", Property::Kind),
    ("user_id", Property::UserId),
    ("app_id", Property::AppId),
    ("cluster_id", Property::ClusterId),
];

#[derive(Debug, PartialEq)]
pub(crate) struct Shovel {
    /// The id of the shovel's parameter.
    pub id: u64,
    pub from: Vec<Address>,
    pub source: Source,
    pub consumer_arguments: Table,
    pub to: Vec<Address>,
    pub target: Target,
    /// Properties that override those of each message.
    pub properties: Vec<(Property, Vec<u8>)>,
    pub adds_history: bool,
    pub adds_timestamp: bool,
    pub delete_after: DeleteAfter,
    pub common: CommonSettings,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Source {
    Queue(NamedQueue),
    /// `arguments` are those of the queue that the shovel binds to the exchange.
    Exchange {
        name: String,
        key: String,
        arguments: Table,
    },
}

#[derive(Debug, PartialEq)]
pub(crate) struct NamedQueue {
    pub name: String,
    /// The arguments with which to declare the queue if it is missing. `None` if the link must not declare it.
    pub arguments: Option<Table>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum DeleteAfter {
    Never,
    QueueLength,
    Count(u64),
}

impl Shovel {
    pub(crate) fn read(value: &Value, id: u64) -> Result<Self, InvalidParameter> {
        let mut settings = Settings::of(value)?;
        for key in ["src-protocol", "dest-protocol"] {
            settings.choice(key, &[("amqp091", ()), ("local", ())])?;
        }
        let source_queue = queue(&mut settings, ["src-queue", "src-queue-args", "src-predeclared"])?;
        let source = match (source_queue, settings.filled_name("src-exchange")?, settings.name("src-exchange-key")?) {
            (Some(queue), None, _) => Source::Queue(queue),
            (None, Some(name), key) => {
                Source::Exchange { name, key: key.unwrap_or_default(), arguments: settings.table("src-queue-args")? }
            }
            _ => return Err(InvalidParameter::new("src-exchange", "give either it or 'src-queue'")),
        };
        let delete_after =
            settings.get("src-delete-after", "never, queue-length or a number", |value| match value {
                Value::Int(count) => u64::try_from(*count).ok().map(DeleteAfter::Count),
                Value::Text(word) if word == "never" => Some(DeleteAfter::Never),
                Value::Text(word) if word == "queue-length" => Some(DeleteAfter::QueueLength),
                _ => None,
            })?;
        let properties = read_properties(&Value::Table(settings.table("dest-publish-properties")?));
        let target_queue = queue(&mut settings, ["dest-queue", "dest-queue-args", "dest-predeclared"])?;
        let name = settings.name("dest-exchange")?;
        let key = settings.name("dest-exchange-key")?;
        if target_queue.is_some() && [&name, &key].into_iter().flatten().any(|it| !it.is_empty()) {
            return Err(InvalidParameter::new(
                "dest-queue",
                "give either it, or 'dest-exchange' and 'dest-exchange-key'",
            ));
        }
        let shovel = Self {
            id,
            from: settings.addresses("src-uri")?,
            source,
            consumer_arguments: settings.table("src-consumer-args")?,
            to: settings.addresses("dest-uri")?,
            target: target_queue.map_or(Target::Exchange { name, key }, Target::Queue),
            properties: properties
                .map_err(|inner| InvalidParameter::new("dest-publish-properties", inner.to_string()))?,
            adds_history: settings.flag("dest-add-forward-headers")?,
            adds_timestamp: settings.flag("dest-add-timestamp-header")?,
            delete_after: delete_after.unwrap_or(DeleteAfter::Never),
            common: CommonSettings::read(&mut settings, "src-prefetch-count")?,
        };
        settings.finish().map(|()| shovel)
    }

    /// Like [`Self::read`], but an empty `dest-queue` with no other target is a form that was not filled in.
    pub(crate) fn read_new(value: &Value) -> Result<Self, InvalidParameter> {
        let shovel = Self::read(value, 0)?;
        if let (Source::Queue(_), Target::Exchange { name, key }) = (&shovel.source, &shovel.target)
            && [name, key].into_iter().flatten().all(String::is_empty)
            && Settings::of(value)?.name("dest-queue")?.is_some()
        {
            return Err(InvalidParameter::new("dest-queue", "it is empty: name a queue, or give 'dest-exchange'"));
        }
        Ok(shovel)
    }

    /// The queue in which an exchange's messages wait at the source. The name is unique among all brokers' shovels.
    pub(crate) fn buffer(&self, name: &str) -> String {
        format!("shovel: {} -> crossdock-{:016x}", name[..name.floor_char_boundary(200)].replace('\0', ""), self.id)
    }
}

fn queue(
    settings: &mut Settings<'_>,
    [name, arguments, predeclared]: [&'static str; 3],
) -> Result<Option<NamedQueue>, InvalidParameter> {
    let arguments = settings.table(arguments)?;
    let is_predeclared = settings.flag(predeclared)?;
    Ok(settings.filled_name(name)?.map(|name| NamedQueue { name, arguments: (!is_predeclared).then_some(arguments) }))
}

fn read_properties(value: &Value) -> Result<Vec<(Property, Vec<u8>)>, InvalidParameter> {
    let mut settings = Settings::of(value)?;
    let mut properties = Vec::new();
    for (key, property) in TEXTS {
        let Some(text) = settings.name(key)? else { continue };
        if property == Property::Expiration && text.parse::<u32>().is_err() {
            return Err(InvalidParameter::new(key, "expected a number of milliseconds, as text"));
        }
        properties.push((property, text.into_bytes()));
    }
    if let Some(mode) = settings.number("delivery_mode", 1..=2)? {
        properties.push((Property::DeliveryMode, vec![mode as u8]));
    }
    if let Some(priority) = settings.number("priority", 0..=255)? {
        properties.push((Property::Priority, vec![priority as u8]));
    }
    if let Some(seconds) = settings.number("timestamp", 0..=u32::MAX.into())? {
        properties.push((Property::Timestamp, seconds.to_be_bytes().into()));
    }
    settings.finish().map(|()| properties)
}
