//! Encoding a delivery of any protocol. Each function writes what comes before the stored body, and returns what
//! comes after it.

use crossdock_core::{Amendment, Broker, Delivery, Parts, Table, Value};

use crate::convert::Converted;
use crate::dialect::{AMQP10, FILTER_VALUE, STREAM_ENTRY};
use crate::item::Item;
use crate::stored::{DATA, HEADER, MESSAGE_ANNOTATIONS, Stored};
use crate::write::{self, Compound};

const EXCHANGE: &str = "x-exchange";
const ROUTING_KEY: &str = "x-routing-key";
const OFFSET: &str = "x-stream-offset";
const DEATHS: &str = "x-opt-deaths";

/// For an AMQP 1.0 link. The header and the annotations are the broker's, and the bare message is as it was sent.
#[inline]
pub fn write_for_link<'a>(
    out: &mut Vec<u8>,
    delivery: &Delivery,
    parts: &Parts<'a>,
    delivery_count: u32,
    broker: &Broker,
) -> &'a [u8] {
    write_annotated(out, delivery, parts, broker, Some(delivery_count))
}

/// For a stream's entry. One that came as an entry is as it was sent.
#[inline]
pub fn write_for_stream<'a>(out: &mut Vec<u8>, delivery: &Delivery, parts: &Parts<'a>, broker: &Broker) -> &'a [u8] {
    if parts.dialect != STREAM_ENTRY || parts.is_annotated() {
        return write_annotated(out, delivery, parts, broker, None);
    }
    // A message with a footer has marks.
    if parts.properties.first().is_none_or(|&first| first == 0) {
        out.extend_from_slice(parts.properties);
        return &[];
    }
    let stored = Stored::read(parts.properties);
    out.extend_from_slice(stored.before_body);
    stored.footer
}

/// The annotations that the broker sets, beside the route and the offset. Most messages have none.
#[derive(Default)]
struct Added {
    values: Vec<(String, Value)>,
    amendments: Vec<Amendment>,
}

impl Added {
    #[cold]
    fn of(delivery: &Delivery) -> Self {
        let (mut values, mut amendments) = (delivery.added_headers(), delivery.amendments());
        amendments.retain(|it| !is_the_brokers(&it.name));
        values.retain(|(name, _)| name != "x-delivery-count" && amendments.iter().all(|it| it.name != *name));
        Self { values, amendments }
    }

    #[inline]
    fn has(&self, name: &str) -> bool {
        let is_named = |own: &String| own == name || (own == "x-death" && name == DEATHS);
        self.values.iter().any(|(own, _)| is_named(own)) || self.amendments.iter().any(|it| it.name == name)
    }
}

#[inline]
fn is_the_brokers(name: &str) -> bool {
    matches!(name, EXCHANGE | ROUTING_KEY | OFFSET)
}

/// Only a link has a `delivery_count`.
#[inline]
fn write_annotated<'a>(
    out: &mut Vec<u8>,
    delivery: &Delivery,
    parts: &Parts<'a>,
    broker: &Broker,
    delivery_count: Option<u32>,
) -> &'a [u8] {
    let is_amqp = parts.dialect == AMQP10 || parts.dialect == STREAM_ENTRY;
    let stored = if is_amqp { Stored::read(parts.properties) } else { Stored::EMPTY };
    let converted = (!is_amqp).then(|| Converted::new(broker.properties(&delivery.message), parts.body));
    let mut added = if delivery.is_amended() || parts.is_annotated() { Added::of(delivery) } else { Added::default() };
    if let Some(value) = stored.marks.filter_value {
        added.values.push((FILTER_VALUE.into(), String::from_utf8_lossy(value).into_owned().into()));
    }

    let priority = match &converted {
        Some(converted) => converted.common.priority,
        None => stored.header.fields().and_then(|[_, priority]| priority.present()).map(|_| parts.priority),
    };
    write_header(out, parts, priority, delivery_count.map(|count| (delivery, count)));

    write::descriptor(out, MESSAGE_ANNOTATIONS);
    write::map(out, |map| {
        write::string(map.symbol_key(EXCHANGE), &String::from_utf8_lossy(parts.exchange));
        write::string(map.symbol_key(ROUTING_KEY), &String::from_utf8_lossy(parts.routing_key));
        if delivery_count.is_some() && delivery.is_from_stream() {
            write::long(map.symbol_key(OFFSET), delivery.sequence as i64);
        }
        let is_kept = |name: &str| !is_the_brokers(name) && !added.has(name);
        for (key, value) in stored.annotations.entries().filter(|(key, _)| key.as_str().is_none_or(is_kept)) {
            map.element().extend_from_slice(key.encoded);
            map.element().extend_from_slice(value.encoded);
        }
        let own = converted.iter().flat_map(|it| &it.annotations).filter(|(name, _)| is_kept(name));
        for (name, value) in own.chain(added.values.iter().filter(|(name, _)| !is_the_brokers(name))) {
            write_annotation(map, name, value);
        }
        for Amendment { name, value, encoded } in &added.amendments {
            match Item::split(&mut &encoded[..]) {
                Some(item) => map.symbol_key(name).extend_from_slice(item.encoded),
                None => write::value(map.symbol_key(name), value),
            }
        }
    });

    match converted {
        Some(converted) => converted.write_bare(out, parts.body.len()),
        None if stored.marks.is_opaque => {
            write::descriptor(out, DATA);
            write::binary_head(out, parts.body.len());
        }
        None => out.extend_from_slice(stored.bare),
    }
    stored.footer
}

#[inline]
fn write_header(out: &mut Vec<u8>, parts: &Parts<'_>, priority: Option<u8>, delivery: Option<(&Delivery, u32)>) {
    write::descriptor(out, HEADER);
    write::list(out, |list| {
        write::boolean(list.element(), parts.persistent);
        write::optional(list.element(), priority, |out, priority| write::fixed(out, 0x50, &[priority]));
        write::optional(list.element(), parts.ttl.map(|ttl| ttl.try_into().unwrap_or(u32::MAX)), write::uint);
        if let Some((delivery, count)) = delivery {
            write::boolean(list.element(), !delivery.redelivered && !delivery.is_from_stream());
            write::uint(list.element(), count);
        }
    });
}

fn write_annotation(map: &mut Compound<'_>, name: &str, value: &Value) {
    match (name, value) {
        ("x-death", Value::List(deaths)) => {
            let tables =
                deaths.iter().filter_map(|death| if let Value::Table(table) = death { Some(table) } else { None });
            write::array_of_maps(map.symbol_key(DEATHS), tables, write_death);
        }
        _ => write::value(map.symbol_key(name), value),
    }
}

fn write_death(map: &mut Compound<'_>, death: &Table) {
    for (name, value) in death {
        match (&**name, value) {
            ("reason", Value::Text(reason)) => write::symbol(map.symbol_key(name), reason),
            ("count", Value::Int(count)) => write::ulong(map.symbol_key(name), *count as u64),
            ("time", _) => ["first-time", "last-time"].iter().for_each(|key| write::value(map.symbol_key(key), value)),
            ("routing-keys", Value::List(keys)) => {
                write::array_of_strings(map.symbol_key(name), keys.iter().filter_map(Value::as_str));
            }
            ("original-expiration", Value::Text(ttl)) => {
                write::optional(map.symbol_key("ttl"), ttl.parse().ok(), write::uint)
            }
            _ => write::value(map.symbol_key(name), value),
        }
    }
}
