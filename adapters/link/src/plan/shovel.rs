//! A shovel's parameter.

use crossdock_core::{Table, Value};
use lapin::BasicProperties;

use super::settings::Settings;
use super::{Address, Flow, Invalid};

#[derive(Debug, PartialEq)]
pub(crate) struct Shovel {
    pub from: Vec<Address>,
    pub source: Source,
    pub consumer_arguments: Table,
    pub to: Vec<Address>,
    pub target_queue: Option<NamedQueue>,
    /// Without a queue, these replace each message's own.
    pub target_exchange: Option<String>,
    pub target_key: Option<String>,
    /// Those that are set replace each message's own.
    pub properties: BasicProperties,
    pub adds_history: bool,
    pub adds_timestamp: bool,
    pub delete_after: DeleteAfter,
    pub flow: Flow,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Source {
    Queue(NamedQueue),
    Exchange { name: String, key: String },
}

#[derive(Debug, PartialEq)]
pub(crate) struct NamedQueue {
    pub name: String,
    /// With which to declare it if it is missing, unless that is left to others.
    pub arguments: Option<Table>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum DeleteAfter {
    Never,
    QueueLength,
    Count(u64),
}

impl Shovel {
    pub(crate) fn read(value: &Value) -> Result<Self, Invalid> {
        let mut settings = Settings::of(value)?;
        for key in ["src-protocol", "dest-protocol"] {
            settings.choice(key, &[("amqp091", ()), ("local", ())])?;
        }
        let source_queue = queue(&mut settings, ["src-queue", "src-queue-args", "src-predeclared"])?;
        let source = match (source_queue, settings.filled_name("src-exchange")?, settings.name("src-exchange-key")?) {
            (Some(queue), None, _) => Source::Queue(queue),
            (None, Some(name), key) => Source::Exchange { name, key: key.unwrap_or_default() },
            _ => return Err(Invalid::new("src-exchange", "give either it or 'src-queue'")),
        };
        let delete_after =
            settings.get("src-delete-after", "never, queue-length or a number", |value| match value {
                Value::Int(count) => u64::try_from(*count).ok().map(DeleteAfter::Count),
                Value::Text(word) if word == "never" => Some(DeleteAfter::Never),
                Value::Text(word) if word == "queue-length" => Some(DeleteAfter::QueueLength),
                _ => None,
            })?;
        let properties = read_properties(&Value::Table(settings.table("dest-publish-properties")?));
        let shovel = Self {
            from: settings.addresses("src-uri")?,
            source,
            consumer_arguments: settings.table("src-consumer-args")?,
            to: settings.addresses("dest-uri")?,
            target_queue: queue(&mut settings, ["dest-queue", "dest-queue-args", "dest-predeclared"])?,
            target_exchange: settings.name("dest-exchange")?,
            target_key: settings.name("dest-exchange-key")?,
            properties: properties.map_err(|inner| Invalid::new("dest-publish-properties", inner.to_string()))?,
            adds_history: settings.flag("dest-add-forward-headers")?,
            adds_timestamp: settings.flag("dest-add-timestamp-header")?,
            delete_after: delete_after.unwrap_or(DeleteAfter::Never),
            flow: Flow::read(&mut settings, "src-prefetch-count")?,
        };
        let names_a_route =
            [&shovel.target_exchange, &shovel.target_key].into_iter().flatten().any(|it| !it.is_empty());
        if shovel.target_queue.is_some() && names_a_route {
            return Err(Invalid::new("dest-queue", "give either it, or 'dest-exchange' and 'dest-exchange-key'"));
        }
        settings.finish().map(|()| shovel)
    }
}

fn queue(
    settings: &mut Settings<'_>,
    [name, arguments, predeclared]: [&'static str; 3],
) -> Result<Option<NamedQueue>, Invalid> {
    let (arguments, is_predeclared) = (settings.table(arguments)?, settings.flag(predeclared)?);
    Ok(settings.filled_name(name)?.map(|name| NamedQueue { name, arguments: (!is_predeclared).then_some(arguments) }))
}

fn read_properties(value: &Value) -> Result<BasicProperties, Invalid> {
    let (mut settings, mut properties) = (Settings::of(value)?, BasicProperties::default());
    for (key, _, set) in crate::parcel::TEXTS {
        if let Some(text) = settings.name(key)? {
            properties = set(properties, text.into());
        }
    }
    if properties.expiration().as_ref().is_some_and(|millis| millis.as_str().parse::<u32>().is_err()) {
        return Err(Invalid::new("expiration", "expected a number of milliseconds, as text"));
    }
    if let Some(mode) = settings.number("delivery_mode", 1..=2)? {
        properties = properties.with_delivery_mode(mode as u8);
    }
    if let Some(priority) = settings.number("priority", 0..=255)? {
        properties = properties.with_priority(priority as u8);
    }
    if let Some(seconds) = settings.number("timestamp", 0..=u32::MAX.into())? {
        properties = properties.with_timestamp(seconds);
    }
    settings.finish().map(|()| properties)
}
