//! A message is its log record: one run of bytes, copied once on the way in and once on the way out.
//!
//! ```text
//! checksum u32 | length u32 | flags u8 | dialect u8 | priority u8 | exchange length u8 | key length u16 |
//! properties length u32 | exchange | routing key | properties | [ttl u64] | [length u32, annotations] | body
//! ```
//! Numbers are little-endian. The checksum covers all that follows it, and is filled in on the way to the disk.

use bytes::Bytes;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::annotations::Annotations;
use super::dialect::{DialectId, Dialects};
use crate::types::budget::Charge;
use crate::types::error::Error;

const HEADER_LEN: usize = 18;
const PERSISTENT: u8 = 1;
const HAS_TTL: u8 = 2;
const ANNOTATED: u8 = 4;

/// A message about to be published, borrowed from wherever the adapter found it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Draft<'a> {
    pub exchange: &'a [u8],
    pub routing_key: &'a [u8],
    pub body: &'a [u8],
    /// The dialect that can decode `properties`.
    pub dialect: DialectId,
    /// The properties as the sender encoded them. The adapter has checked that they are well formed.
    pub properties: &'a [u8],
    pub persistent: bool,
    pub priority: u8,
    /// Milliseconds that the message may wait in a queue.
    pub ttl: Option<u64>,
    pub annotations: Option<&'a Annotations>,
}

impl<'a> Draft<'a> {
    /// A transient message without properties.
    #[inline]
    pub fn new(exchange: &'a [u8], routing_key: &'a [u8], body: &'a [u8]) -> Self {
        Self {
            exchange,
            routing_key,
            body,
            dialect: DialectId::NATIVE,
            properties: &[],
            persistent: false,
            priority: 0,
            ttl: None,
            annotations: None,
        }
    }

    /// Appends the record to `out` and returns its length.
    #[inline]
    pub(crate) fn write(&self, out: &mut Vec<u8>) -> Result<u32, Error> {
        let too_long = |what, limit| Error::TooLong { what, limit };
        let exchange_len = u8::try_from(self.exchange.len()).map_err(|_| too_long("an exchange's name", 255))?;
        let key_len = u16::try_from(self.routing_key.len()).map_err(|_| too_long("a routing key", 65_535))?;
        let annotations = self.annotations.map(Annotations::encode);
        let len = HEADER_LEN
            + self.exchange.len()
            + self.routing_key.len()
            + self.properties.len()
            + self.ttl.map_or(0, |_| 8)
            + annotations.as_ref().map_or(0, |encoded| 4 + encoded.len())
            + self.body.len();
        let len = u32::try_from(len).map_err(|_| too_long("a message", u32::MAX as usize))?;

        let mut header = [0; HEADER_LEN];
        header[4..8].copy_from_slice(&len.to_le_bytes());
        header[8] = (u8::from(self.persistent) * PERSISTENT)
            | (u8::from(self.ttl.is_some()) * HAS_TTL)
            | (u8::from(annotations.is_some()) * ANNOTATED);
        header[9] = self.dialect.0;
        header[10] = self.priority;
        header[11] = exchange_len;
        header[12..14].copy_from_slice(&key_len.to_le_bytes());
        header[14..18].copy_from_slice(&(self.properties.len() as u32).to_le_bytes());

        out.reserve(len as usize);
        out.extend_from_slice(&header);
        out.extend_from_slice(self.exchange);
        out.extend_from_slice(self.routing_key);
        out.extend_from_slice(self.properties);
        if let Some(ttl) = self.ttl {
            out.extend_from_slice(&ttl.to_le_bytes());
        }
        if let Some(encoded) = annotations {
            out.extend_from_slice(&(encoded.len() as u32).to_le_bytes());
            out.extend_from_slice(&encoded);
        }
        out.extend_from_slice(self.body);
        Ok(len)
    }

    /// An owned copy.
    pub fn to_message(&self) -> Result<Message, Error> {
        let mut record = Vec::new();
        self.write(&mut record)?;
        Ok(Message(record.into()))
    }
}

/// A message that the broker holds. Cloning it shares the bytes.
#[derive(Clone, Debug)]
pub struct Message(Bytes);

impl Serialize for Message {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.0)
    }
}

impl<'de> Deserialize<'de> for Message {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let record = Some(<&[u8]>::deserialize(deserializer)?).filter(|record| is_well_formed(record));
        Ok(Self(Bytes::copy_from_slice(record.ok_or_else(|| D::Error::custom("a message is malformed"))?)))
    }
}

/// The fields of a [`Message`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Parts<'a> {
    pub exchange: &'a [u8],
    pub routing_key: &'a [u8],
    pub body: &'a [u8],
    pub dialect: DialectId,
    pub properties: &'a [u8],
    pub persistent: bool,
    pub priority: u8,
    /// The time to live in milliseconds. It overrides `properties`, because dead-lettering removes it only here.
    pub ttl: Option<u64>,
    annotations: &'a [u8],
}

impl Message {
    /// `record` was made by [`Draft::write`], and has passed [`is_intact`] if it came from the disk.
    #[inline]
    pub(crate) fn from_record(record: Bytes) -> Self {
        Self(record)
    }

    /// The bytes that it occupies, with its properties.
    #[inline]
    pub fn size(&self) -> usize {
        self.0.len()
    }

    /// Shares the bytes.
    #[inline]
    pub fn body(&self) -> Bytes {
        self.0.slice(self.0.len() - self.parts().body.len()..)
    }

    /// Keeps `charge` for as long as this message, a clone of it or its [body](Self::body) lives.
    pub fn tie(&mut self, charge: Charge) {
        self.0 = charge.tie_to(std::mem::take(&mut self.0));
    }

    pub(crate) fn record(&self) -> &Bytes {
        &self.0
    }

    /// A copy with at most this much of the body.
    pub(crate) fn truncated(&self, body_len: usize) -> Self {
        let mut record = self.0[..self.0.len() - self.parts().body.len().saturating_sub(body_len)].to_vec();
        let len = record.len() as u32;
        record[4..8].copy_from_slice(&len.to_le_bytes());
        Self(record.into())
    }

    #[inline]
    pub fn parts(&self) -> Parts<'_> {
        let (header, rest) = self.0.split_at(HEADER_LEN);
        let flags = header[8];
        let (exchange, rest) = rest.split_at(header[11].into());
        let (routing_key, rest) = rest.split_at(u16::from_le_bytes([header[12], header[13]]).into());
        let (properties, mut rest) = rest.split_at(u32_at(header, 14) as usize);
        let (mut ttl, mut annotations) = (None, &[][..]);
        if flags & HAS_TTL != 0
            && let Some((bytes, after)) = rest.split_first_chunk()
        {
            (ttl, rest) = (Some(u64::from_le_bytes(*bytes)), after);
        }
        if flags & ANNOTATED != 0 {
            (annotations, rest) = rest[4..].split_at(u32_at(rest, 0) as usize);
        }
        Parts {
            exchange,
            routing_key,
            body: rest,
            dialect: DialectId(header[9]),
            properties,
            persistent: flags & PERSISTENT != 0,
            priority: header[10],
            ttl,
            annotations,
        }
    }
}

impl<'a> Parts<'a> {
    #[inline]
    pub(crate) fn annotations(&self) -> Option<Annotations> {
        (!self.annotations.is_empty()).then(|| Annotations::decode(self.annotations))
    }

    /// The message's annotations. If this broker has never dead-lettered it, its history is taken from its headers.
    pub(crate) fn history(&self, dialects: &Dialects) -> Annotations {
        let mut annotations = self.annotations().unwrap_or_default();
        annotations.adopt_history(|name| dialects.get(self.dialect).header(self.properties, name));
        annotations
    }

    /// Whether the broker has stored anything with it, such as its history as a dead letter.
    #[inline]
    pub fn is_annotated(&self) -> bool {
        !self.annotations.is_empty()
    }

    /// For publishing the message again.
    pub fn to_draft(self, annotations: Option<&'a Annotations>) -> Draft<'a> {
        let Self { exchange, routing_key, body, dialect, properties, persistent, priority, ttl, .. } = self;
        Draft { exchange, routing_key, body, dialect, properties, persistent, priority, ttl, annotations }
    }
}

/// Fills in the checksum of each record in a run of them.
pub(crate) fn seal_all(mut records: &mut [u8]) {
    while !records.is_empty() {
        let (record, rest) = records.split_at_mut(u32_at(records, 4) as usize);
        let checksum = crc32fast::hash(&record[4..]);
        record[..4].copy_from_slice(&checksum.to_le_bytes());
        records = rest;
    }
}

/// Whether the lengths in a record's header fit it, which is all that [`Message::parts`] relies on.
pub(crate) fn is_well_formed(record: &[u8]) -> bool {
    let Some(header) = record.first_chunk::<HEADER_LEN>() else { return false };
    let names = usize::from(header[11]) + usize::from(u16::from_le_bytes([header[12], header[13]]));
    let mut body_at = HEADER_LEN + names + u32_at(header, 14) as usize + if header[8] & HAS_TTL != 0 { 8 } else { 0 };
    if header[8] & ANNOTATED != 0 {
        body_at += 4 + record.get(body_at..body_at + 4).map_or(0, |len| u32_at(len, 0) as usize);
    }
    u32_at(header, 4) as usize == record.len() && body_at <= record.len()
}

/// Like [`is_well_formed`], for consecutive records.
pub(crate) fn are_well_formed(mut records: &[u8]) -> bool {
    while let Some(header) = records.first_chunk::<HEADER_LEN>() {
        match records.split_at_checked(u32_at(header, 4) as usize) {
            Some((record, rest)) if is_well_formed(record) => records = rest,
            _ => return false,
        }
    }
    records.is_empty()
}

pub(crate) fn is_intact(record: &[u8]) -> bool {
    record.len() >= HEADER_LEN
        && u32_at(record, 4) as usize == record.len()
        && u32_at(record, 0) == crc32fast::hash(&record[4..])
}

#[inline]
pub(crate) fn u32_at(bytes: &[u8], at: usize) -> u32 {
    u32::from_le_bytes([bytes[at], bytes[at + 1], bytes[at + 2], bytes[at + 3]])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn full_record() -> Vec<u8> {
        let annotations = Annotations::with_extra_keys(vec!["cc".into()], Vec::new());
        let mut draft = Draft::new(b"orders", b"eu.new", b"\0body\xff");
        (draft.properties, draft.persistent, draft.priority) = (b"raw", true, 7);
        (draft.ttl, draft.annotations, draft.dialect) = (Some(1500), Some(&annotations), DialectId(9));
        let mut record = Vec::new();
        draft.write(&mut record).unwrap();
        seal_all(&mut record);
        record
    }

    #[test]
    fn every_field_comes_back() {
        let message = Message::from_record(full_record().into());
        let parts = message.parts();
        assert_eq!([parts.exchange, parts.routing_key], [b"orders", b"eu.new"]);
        assert_eq!((parts.properties, parts.body), (&b"raw"[..], &b"\0body\xff"[..]));
        assert_eq!((parts.persistent, parts.priority, parts.ttl, parts.dialect), (true, 7, Some(1500), DialectId(9)));
        assert_eq!(parts.annotations().unwrap().extra_keys, ["cc"]);
    }

    #[test]
    fn any_flipped_bit_is_noticed() {
        let record = full_record();
        assert!(is_intact(&record));
        for bit in 0..record.len() * 8 {
            let mut damaged = record.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert!(!is_intact(&damaged), "bit {bit}");
        }
    }
}
