//! Between RocketMQ's messages and the core's.

use std::io::Read;
use std::time::Duration;

use bytes::Bytes;
use crossdock_core::topics::{Half, Labels, Outgoing, Stored};
use crossdock_core::{Broker, Properties, Value};
use flate2::bufread::{MultiGzDecoder, ZlibDecoder};
use md5::{Digest as _, Md5};
use prost_types::Timestamp;

use super::Result;
use crate::rocketmq_v2::{
    Code, DeadLetterQueue, Digest, DigestType, Encoding, Message, MessageType, Resource, Status, SystemProperties,
};

/// System properties that the core has no place for travel as these headers.
const BORN_AT: &str = "x-born-at";
const BORN_HOST: &str = "x-born-host";
const TRACE_CONTEXT: &str = "x-trace-context";
const TRANSACTIONAL: &str = "x-transactional";
const HEADERS: [&str; 4] = [BORN_AT, BORN_HOST, TRACE_CONTEXT, TRANSACTIONAL];

/// The longest message id or property name. An AMQP consumer can be given no more.
const MAX_NAME: usize = 255;
const MAX_PROPERTIES: usize = 1024;
const MAX_PROPERTY_BYTES: usize = 64 << 10;

pub(super) fn timestamp(millis: u64) -> Timestamp {
    Timestamp { seconds: (millis / 1000) as i64, nanos: (millis % 1000) as i32 * 1_000_000 }
}

/// Rounded up, so that nothing comes early. A time before 1970 is as good as any other in the past.
fn millis(time: Timestamp) -> u64 {
    let part = u64::try_from(time.nanos).unwrap_or(0).div_ceil(1_000_000);
    u64::try_from(time.seconds).map_or(0, |seconds| seconds.saturating_mul(1000).saturating_add(part))
}

/// Returns `None` for a negative duration.
pub(super) fn duration(given: prost_types::Duration) -> Option<Duration> {
    Duration::from_secs(given.seconds.try_into().ok()?).checked_add(Duration::from_nanos(given.nanos.try_into().ok()?))
}

pub(super) fn wire_duration(time: Duration) -> prost_types::Duration {
    prost_types::Duration { seconds: time.as_secs() as i64, nanos: time.subsec_nanos() as i32 }
}

pub(super) fn is_compressed(message: &Message) -> bool {
    message.system_properties.as_ref().is_some_and(|system| system.body_encoding() == Encoding::Gzip)
}

/// Checks a message, and inflates its body up to `room` bytes.
pub(super) fn read(message: Message, producer: &str, room: usize) -> Result<Outgoing> {
    let Message { user_properties, system_properties, body, .. } = message;
    let system = system_properties.unwrap_or_default();
    check(&system, user_properties.iter())?;
    let body = match Encoding::try_from(system.body_encoding) {
        Ok(Encoding::Gzip) => inflate(&body, room)?,
        Ok(Encoding::Identity | Encoding::Unspecified) => body,
        Err(_) => return Err(Status::new(Code::MessageCorrupted, "the body's encoding is unknown")),
    };
    let half = (system.message_type() == MessageType::Transaction).then(|| Half {
        producer: producer.to_owned(),
        check_after: system.orphaned_transaction_recovery_duration.and_then(duration).filter(|time| !time.is_zero()),
    });

    let mut properties = Properties::default();
    let born_at = system.born_timestamp.map(millis);
    properties.message_id = Some(system.message_id);
    properties.timestamp = born_at.map(|millis| millis / 1000);
    let given = |text: Option<String>| text.filter(|text| !text.is_empty());
    let mut labels = Labels::default();
    labels.tag = given(system.tag);
    labels.keys = system.keys;
    labels.message_group = given(system.message_group);
    labels.deliver_at = system.delivery_timestamp.map(millis);
    labels.attach(&mut properties);
    let values = [
        born_at.and_then(|millis| millis.try_into().ok()).map(Value::Int),
        given(Some(system.born_host)).map(Value::Text),
        given(system.trace_context).map(Value::Text),
        half.is_some().then_some(Value::Bool(true)),
    ];
    properties
        .headers
        .extend(HEADERS.into_iter().zip(values).filter_map(|(name, value)| Some((name.to_owned(), value?))));
    properties.headers.extend(user_properties.into_iter().map(|(name, value)| (name, Value::Text(value))));
    let mut outgoing = Outgoing::new(properties, body);
    outgoing.half = half;
    Ok(outgoing)
}

fn check<'a>(system: &SystemProperties, own: impl ExactSizeIterator<Item = (&'a String, &'a String)>) -> Result<()> {
    if !(1..=MAX_NAME).contains(&system.message_id.len()) {
        return Err(Status::new(Code::IllegalMessageId, format!("a message needs an id of 1 to {MAX_NAME} bytes")));
    }
    if system.tag().contains('|') {
        return Err(Status::new(
            Code::IllegalMessageTag,
            "a tag may not contain '|', which parts the tags of a filter",
        ));
    }
    if system.lite_topic.is_some() || system.priority.is_some() || MessageType::try_from(system.message_type).is_err() {
        return Err(Status::new(Code::Unsupported, "lite topics and priorities are not supported"));
    }
    let count = own.len().max(system.keys.len());
    let texts = [system.tag(), system.message_group(), system.trace_context(), &system.born_host];
    let mut bytes: usize = texts.into_iter().chain(system.keys.iter().map(String::as_str)).map(str::len).sum();
    for (name, value) in own {
        if !(1..=MAX_NAME).contains(&name.len()) {
            let problem = format!("a property needs a name of 1 to {MAX_NAME} bytes");
            return Err(Status::new(Code::IllegalMessagePropertyKey, problem));
        }
        if Labels::HEADERS.contains(&&**name) || HEADERS.contains(&&**name) {
            return Err(Status::new(
                Code::IllegalMessagePropertyKey,
                format!("the name '{name}' belongs to the broker"),
            ));
        }
        bytes += name.len() + value.len();
    }
    if count > MAX_PROPERTIES || bytes > MAX_PROPERTY_BYTES {
        let problem = format!(
            "a message may have {MAX_PROPERTIES} properties and keys each, of {MAX_PROPERTY_BYTES} bytes in all"
        );
        return Err(Status::new(Code::MessagePropertiesTooLarge, problem));
    }
    Ok(())
}

/// Stops one byte past `room`. Apache's C++ client sends zlib under the name of gzip.
fn inflate(compressed: &[u8], room: usize) -> Result<Bytes> {
    let mut body = Vec::new();
    let most = room as u64 + 1;
    let read = match compressed {
        [0x1f, 0x8b, ..] => MultiGzDecoder::new(compressed).take(most).read_to_end(&mut body),
        _ => ZlibDecoder::new(compressed).take(most).read_to_end(&mut body),
    };
    match read {
        Ok(_) if !compressed.is_empty() => Ok(body.into()),
        _ => Err(Status::new(Code::MessageCorrupted, "the body is neither gzip nor zlib, or is damaged")),
    }
}

/// The caller adds what belongs to a delivery.
pub(super) fn write(stored: &Stored, topic: &Resource, broker: &Broker) -> (Message, SystemProperties) {
    let mut properties = broker.stored_properties(stored);
    let labels = Labels::detach(&mut properties);
    let body = stored.message.body();
    let mut system = SystemProperties {
        message_id: properties.message_id.unwrap_or_default(),
        body_digest: Some(Digest { r#type: DigestType::Md5.into(), checksum: hex::encode_upper(Md5::digest(&body)) }),
        body_encoding: Encoding::Identity.into(),
        born_timestamp: Some(timestamp(born_at(properties.timestamp, stored.arrived_at))),
        store_timestamp: Some(timestamp(stored.arrived_at)),
        delivery_timestamp: labels.deliver_at.map(timestamp),
        tag: labels.tag,
        keys: labels.keys,
        message_group: labels.message_group,
        ..SystemProperties::default()
    };
    system.dead_letter_queue =
        stored.origin().map(|origin| DeadLetterQueue { topic: origin.topic, message_id: system.message_id.clone() });
    system.set_message_type(match (&system.message_group, system.delivery_timestamp) {
        (Some(_), _) => MessageType::Fifo,
        (None, Some(_)) => MessageType::Delay,
        (None, None) => MessageType::Normal,
    });
    let mut message = Message { topic: Some(topic.clone()), body, ..Message::default() };
    for (name, value) in properties.headers {
        match (&*name, value) {
            (BORN_AT, Value::Int(millis @ 0..LAST_TIME)) => system.born_timestamp = Some(timestamp(millis as u64)),
            (BORN_HOST, Value::Text(host)) => system.born_host = host,
            (TRACE_CONTEXT, Value::Text(context)) => system.trace_context = Some(context),
            (TRANSACTIONAL, _) => system.set_message_type(MessageType::Transaction),
            (_, Value::Text(text)) => _ = message.user_properties.entry(name).or_insert(text),
            (_, other) => {
                if let Some(text) = other.to_text() {
                    message.user_properties.insert(name, text);
                }
            }
        }
    }
    system.delivery_timestamp.take_if(|time| time.seconds >= LAST_TIME / 1000);
    (message, system)
}

/// The end of the year 9999, past which clients fail on a timestamp.
const LAST_TIME: i64 = 253_402_300_800_000;

/// AMQP senders often put milliseconds where seconds belong.
fn born_at(seconds: Option<u64>, arrived_at: u64) -> u64 {
    seconds
        .map(|seconds| seconds.saturating_mul(1000))
        .filter(|&millis| millis < LAST_TIME as u64)
        .unwrap_or(arrived_at)
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use flate2::Compression;
    use flate2::write::{GzEncoder, ZlibEncoder};

    use super::*;

    fn both_ways(plain: &[u8]) -> [Vec<u8>; 2] {
        let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
        let mut zlib = ZlibEncoder::new(Vec::new(), Compression::fast());
        gzip.write_all(plain).and(zlib.write_all(plain)).unwrap();
        [gzip.finish().unwrap(), zlib.finish().unwrap()]
    }

    #[test]
    fn inflating_stops_just_past_the_room() {
        for compressed in both_ways(&[7; 100_000]) {
            assert_eq!(inflate(&compressed, 100_000).unwrap(), [7; 100_000][..]);
            assert_eq!(inflate(&compressed, 10).unwrap().len(), 11);
        }
    }

    #[test]
    fn body_that_is_cut_anywhere_is_corrupted() {
        for compressed in both_ways(b"some words, some words, some words") {
            for cut in 0..compressed.len() {
                assert_eq!(
                    inflate(&compressed[..cut], 100).map_err(|status| status.code()),
                    Err(Code::MessageCorrupted),
                    "{cut}"
                );
            }
        }
    }

    #[test]
    fn odd_times_are_no_panic() {
        for (seconds, nanos, expected) in [(1, 1, 1001), (-5, 0, 0), (i64::MAX, i32::MAX, u64::MAX), (2, -1, 2000)] {
            assert_eq!(millis(Timestamp { seconds, nanos }), expected);
            assert_eq!(duration(prost_types::Duration { seconds, nanos }).is_some(), seconds >= 0 && nanos >= 0);
        }
    }
}
