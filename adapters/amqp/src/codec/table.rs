//! Field tables, read in place. The type tags are RabbitMQ's. Every function takes a table without its length.

use amq_protocol::frame::WriteContext;
use amq_protocol::types::FieldTable;
use amq_protocol::types::generation::gen_field_table;
use amq_protocol::types::parsing::parse_field_table;
use crossdock_core::{Table, Value};

use crate::codec::frame::{Reader, write_short_string};

const MAX_DEPTH: usize = 64;

/// A value that has been measured but not decoded.
#[derive(Clone, Copy)]
pub(crate) struct Field<'a> {
    tag: u8,
    data: &'a [u8],
}

impl<'a> Field<'a> {
    #[inline]
    fn read(reader: &mut Reader<'a>) -> Option<Self> {
        let tag = reader.byte()?;
        let data = match tag {
            b'V' => &[],
            b't' | b'b' | b'B' => reader.take(1)?,
            b's' | b'U' | b'u' => reader.take(2)?,
            b'I' | b'i' | b'f' => reader.take(4)?,
            b'D' => reader.take(5)?,
            b'l' | b'L' | b'd' | b'T' => reader.take(8)?,
            b'S' | b'x' | b'A' | b'F' => reader.long_string()?,
            _ => return None,
        };
        Some(Self { tag, data })
    }

    /// Whether all inside it is well formed, and not nested too deeply.
    #[inline]
    pub(crate) fn is_well_formed(self) -> bool {
        !matches!(self.tag, b'A' | b'F') || self.is_well_formed_at(1)
    }

    fn is_well_formed_at(self, depth: usize) -> bool {
        let is_well_formed = |field: Option<Self>| field.is_some_and(|field| field.is_well_formed_at(depth + 1));
        match self.tag {
            b'A' => depth < MAX_DEPTH && items(self.data).all(is_well_formed),
            b'F' => depth < MAX_DEPTH && entries(self.data).all(|entry| is_well_formed(entry.map(|entry| entry.field))),
            _ => true,
        }
    }

    /// It must be sound.
    pub(crate) fn decode(self) -> Value {
        let unsigned = || self.data.iter().fold(0u64, |number, &byte| number << 8 | u64::from(byte));
        match self.tag {
            b't' => Value::Bool(unsigned() != 0),
            b'b' => Value::Int((unsigned() as i8).into()),
            b's' | b'U' => Value::Int((unsigned() as i16).into()),
            b'I' => Value::Int((unsigned() as i32).into()),
            b'B' | b'u' | b'i' | b'l' | b'L' => Value::Int(unsigned() as i64),
            b'f' => Value::Float(f32::from_bits(unsigned() as u32).into()),
            b'd' => Value::Float(f64::from_bits(unsigned())),
            b'D' => Value::Decimal { scale: (unsigned() >> 32) as u8, digits: unsigned() as u32 },
            b'T' => Value::Timestamp(unsigned()),
            b'S' => String::from_utf8(self.data.to_vec())
                .map_or_else(|binary| Value::Bytes(binary.into_bytes()), Value::Text),
            b'x' => Value::Bytes(self.data.to_vec()),
            b'A' => Value::List(items(self.data).flatten().map(Self::decode).collect()),
            b'F' => Value::Table(decode(self.data).collect()),
            _ => Value::Null,
        }
    }
}

pub(crate) struct Entry<'a> {
    pub name: &'a [u8],
    pub field: Field<'a>,
    /// Name and value as they were sent.
    pub encoded: &'a [u8],
}

/// A malformed entry comes as `None`, and is the last.
#[inline]
pub(crate) fn entries(table: &[u8]) -> impl Iterator<Item = Option<Entry<'_>>> {
    each(table, |reader| {
        let start = reader.0;
        let name = reader.short_string()?;
        let field = Field::read(reader)?;
        Some(Entry { name, field, encoded: &start[..start.len() - reader.0.len()] })
    })
}

fn items(array: &[u8]) -> impl Iterator<Item = Option<Field<'_>>> {
    each(array, Field::read)
}

#[inline]
fn each<'a, T>(bytes: &'a [u8], read: impl Fn(&mut Reader<'a>) -> Option<T>) -> impl Iterator<Item = Option<T>> {
    let mut reader = Reader(bytes);
    std::iter::from_fn(move || {
        let item = (!reader.0.is_empty()).then(|| read(&mut reader))?;
        if item.is_none() {
            reader.0 = &[];
        }
        Some(item)
    })
}

pub(crate) fn decode(table: &[u8]) -> impl Iterator<Item = (String, Value)> {
    entries(table).flatten().map(|entry| (String::from_utf8_lossy(entry.name).into_owned(), entry.field.decode()))
}

/// Leaves out entries whose names do not fit.
pub(crate) fn encode<'a>(entries: impl IntoIterator<Item = (&'a String, &'a Value)>, out: &mut Vec<u8>) {
    for (name, value) in entries.into_iter().filter(|(name, _)| name.len() <= 255) {
        write_short_string(out, name.as_bytes());
        encode_value(value, out);
    }
}

fn encode_value(value: &Value, out: &mut Vec<u8>) {
    let mut fixed = |tag, data: &[u8]| out.extend([&[tag], data].into_iter().flatten());
    match value {
        Value::Null => fixed(b'V', &[]),
        Value::Bool(flag) => fixed(b't', &[u8::from(*flag)]),
        Value::Int(number) => fixed(b'l', &number.to_be_bytes()),
        Value::Float(number) => fixed(b'd', &number.to_be_bytes()),
        Value::Decimal { scale, digits } => fixed(b'D', &[&[*scale][..], &digits.to_be_bytes()].concat()),
        Value::Timestamp(seconds) => fixed(b'T', &seconds.to_be_bytes()),
        Value::Text(text) => sized(b'S', out, |out| out.extend(text.as_bytes())),
        Value::Bytes(bytes) => sized(b'x', out, |out| out.extend(bytes)),
        Value::List(items) => sized(b'A', out, |out| {
            for item in items {
                encode_value(item, out);
            }
        }),
        Value::Table(table) => sized(b'F', out, |out| encode(table, out)),
    }
}

fn sized(tag: u8, out: &mut Vec<u8>, contents: impl FnOnce(&mut Vec<u8>)) {
    out.extend([tag, 0, 0, 0, 0]);
    let at = out.len();
    contents(out);
    let len = (out.len() - at) as u32;
    out[at - 4..at].copy_from_slice(&len.to_be_bytes());
}

/// Goes through the wire form, so that a type means the same in an argument as in a header.
pub(crate) fn from_method(table: &FieldTable) -> Table {
    let encoded = gen_field_table(table)(WriteContext::from(Vec::new())).map(|done| done.write).unwrap_or_default();
    decode(encoded.get(4..).unwrap_or_default()).collect()
}

pub(crate) fn for_method(table: Table) -> FieldTable {
    let mut encoded = Vec::new();
    encode_value(&Value::Table(table), &mut encoded);
    parse_field_table(&encoded[1..]).map(|(_, table)| table).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn any_value(rng: &mut fastrand::Rng, depth: u32) -> Value {
        match rng.u8(..if depth == 0 { 8 } else { 10 }) {
            0 => Value::Null,
            1 => Value::Bool(rng.bool()),
            2 => Value::Int(rng.i64(..)),
            3 => Value::Float(rng.f64()),
            4 => Value::Decimal { scale: rng.u8(..), digits: rng.u32(..) },
            5 => Value::Text((0..rng.u8(..9)).map(|_| rng.char(..)).collect()),
            6 => Value::Bytes((0..rng.u8(..9)).map(|_| rng.u8(..)).collect()),
            7 => Value::Timestamp(rng.u64(..)),
            8 => Value::List((0..rng.u8(..4)).map(|_| any_value(rng, depth - 1)).collect()),
            _ => Value::Table(any_table(rng, depth - 1)),
        }
    }

    fn any_table(rng: &mut fastrand::Rng, depth: u32) -> Table {
        (0..rng.u8(..5)).map(|_| (rng.alphabetic().to_string(), any_value(rng, depth))).collect()
    }

    fn is_well_formed(table: &[u8]) -> bool {
        entries(table).all(|entry| entry.is_some_and(|entry| entry.field.is_well_formed()))
    }

    #[test]
    fn tables_survive_our_coding_and_that_of_amq_protocol() {
        for seed in 0..500 {
            let table = any_table(&mut fastrand::Rng::with_seed(seed), 3);
            assert_eq!(from_method(&for_method(table.clone())), table, "seed {seed}");
        }
    }

    #[test]
    fn damaged_tables_are_judged_as_amq_protocol_judges_them() {
        for seed in 0..3000 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut encoded = Vec::new();
            encode(&any_table(&mut rng, 3), &mut encoded);
            if let Some(byte) = rng.choice(&mut encoded) {
                *byte = rng.u8(..0x80);
            }
            let sized = [&(encoded.len() as u32).to_be_bytes(), &*encoded].concat();
            let is_writable = |table: &FieldTable| gen_field_table(table)(WriteContext::from(Vec::new())).is_ok();
            if let Some((_, theirs)) = parse_field_table(&*sized).ok().filter(|(_, theirs)| is_writable(theirs)) {
                assert!(is_well_formed(&encoded), "seed {seed}");
                assert_eq!(decode(&encoded).collect::<Table>(), from_method(&theirs), "seed {seed}");
            }
        }
    }

    #[test]
    fn integers_of_every_width_keep_their_sign() {
        let table = b"\x01ab\xff\x01bB\xff\x01cs\xff\xfe\x01du\xff\xfe\x01eI\xff\xff\xff\xfd\x01fi\xff\xff\xff\xfd";
        let numbers: Vec<_> = decode(table).filter_map(|(_, value)| value.as_int()).collect();
        assert_eq!(numbers, [-1, 255, -2, 65_534, -3, 4_294_967_293]);
    }

    #[test]
    fn nesting_is_limited() {
        for (depth, sound) in [(MAX_DEPTH - 1, true), (MAX_DEPTH, false)] {
            let value = (0..depth).fold(Value::Null, |inner, _| Value::List(vec![inner]));
            let mut encoded = Vec::new();
            encode([(&"k".to_owned(), &value)], &mut encoded);
            assert_eq!(is_well_formed(&encoded), sound);
        }
    }
}
