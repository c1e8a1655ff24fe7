//! The form in which `crossdock migrate` hands over messages. Numbers are big-endian, and each of the last five fields
//! follows its length, a u32.
//!
//! ```text
//! id u64 | TTL u64, all ones for none | dialect u8 | persistent u8 | priority u8 |
//! exchange | routing key | further routing keys, each after its length | properties | body
//! ```

use super::message::dialect::DialectId;
use super::message::{Annotations, Draft};

const NO_TTL: u64 = u64::MAX;

/// A message of another broker.
pub struct ImportedMessage<'a> {
    /// For a stream, its offset in that broker.
    pub id: u64,
    /// Its annotations are not carried.
    pub draft: Draft<'a>,
    /// The keys by which it is routed beside its own, should it be dead-lettered.
    pub extra_keys: Vec<String>,
}

impl<'a> ImportedMessage<'a> {
    pub fn write(&self, out: &mut Vec<u8>) {
        let Self { id, draft, extra_keys } = self;
        out.extend(id.to_be_bytes());
        out.extend(draft.ttl.unwrap_or(NO_TTL).to_be_bytes());
        out.extend([draft.dialect.0, draft.persistent.into(), draft.priority]);
        let mut keys = Vec::new();
        extra_keys.iter().for_each(|key| write_field(&mut keys, key.as_bytes()));
        for field in [draft.exchange, draft.routing_key, &keys, draft.properties, draft.body] {
            write_field(out, field);
        }
    }

    /// Takes one message from the start of `input`.
    pub fn read(input: &mut &'a [u8]) -> Option<Self> {
        let (id, ttl) = (u64::from_be_bytes(array(input)?), u64::from_be_bytes(array(input)?));
        let [dialect, persistent, priority] = array(input)?;
        let (exchange, routing_key, mut keys) = (field(input)?, field(input)?, field(input)?);
        let (properties, body) = (field(input)?, field(input)?);
        let mut extra_keys = Vec::new();
        while !keys.is_empty() {
            extra_keys.push(str::from_utf8(field(&mut keys)?).ok()?.to_owned());
        }
        let draft = Draft {
            dialect: DialectId(dialect),
            properties,
            persistent: persistent != 0,
            priority,
            ttl: Some(ttl).filter(|&ttl| ttl != NO_TTL),
            ..Draft::new(exchange, routing_key, body)
        };
        Some(Self { id, draft, extra_keys })
    }

    pub(crate) fn with_draft<T>(&self, work: impl FnOnce(&Draft<'_>) -> T) -> T {
        let keys = (!self.extra_keys.is_empty()).then(|| Annotations::with_extra_keys(self.extra_keys.clone(), vec![]));
        work(&Draft { annotations: keys.as_ref(), ..self.draft })
    }
}

fn write_field(out: &mut Vec<u8>, field: &[u8]) {
    out.extend((field.len() as u32).to_be_bytes());
    out.extend_from_slice(field);
}

fn array<const N: usize>(input: &mut &[u8]) -> Option<[u8; N]> {
    input.split_off(..N)?.try_into().ok()
}

fn field<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = u32::from_be_bytes(array(input)?);
    input.split_off(..len as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_is_read_whole_or_not_at_all() {
        let draft = Draft { ttl: Some(0), priority: 3, properties: b"\0\0", ..Draft::new(b"orders", b"eu", b"body") };
        let mut wire = Vec::new();
        ImportedMessage { id: 7, draft, extra_keys: vec!["us".into()] }.write(&mut wire);

        assert!((0..wire.len()).all(|cut| ImportedMessage::read(&mut &wire[..cut]).is_none()));
        let mut again = Vec::new();
        ImportedMessage::read(&mut &wire[..]).unwrap().write(&mut again);
        assert_eq!(again, wire);
    }
}
