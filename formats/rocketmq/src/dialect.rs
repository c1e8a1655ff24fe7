//! How a message's properties are stored, and how other protocols see them.
//!
//! They are an [`Envelope`], and then the properties as the sender wrote them. This is part of the stored format.

use std::net::{Ipv4Addr, SocketAddrV4};

use bytes::{Buf, BufMut};
use crossdock_core::topics::Labels;
use crossdock_core::{Dialect, DialectId, Properties, Value};

use crate::properties::{self, UNIQUE_KEY};

pub const DIALECT: DialectId = DialectId(4);

const ENVELOPE_LEN: usize = 25;

/// The properties that have other names as headers.
const RENAMED: [(&str, &str); 3] = [("TAGS", "x-tag"), ("KEYS", "x-keys"), ("__SHARDINGKEY", "x-message-group")];

const CORRELATION_ID: &str = "CORRELATION_ID";

/// The properties that are no headers.
const HIDDEN: [&str; 4] = [UNIQUE_KEY, CORRELATION_ID, "WAIT", properties::PRODUCER_GROUP];

// The first three are also what the gRPC adapter calls them.
const BORN_AT: &str = "x-born-at";
const BORN_HOST: &str = "x-born-host";
const TRANSACTIONAL: &str = "x-transactional";
const FLAG: &str = "x-flag";

/// What RocketMQ keeps of a message beside its properties.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Envelope {
    pub queue: u16,
    /// The application's own number.
    pub flag: i32,
    pub born_at: u64,
    pub born_host: SocketAddrV4,
    pub body_crc: u32,
    pub is_transactional: bool,
}

pub const NO_HOST: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, 0);

#[inline]
pub fn body_crc(body: &[u8]) -> u32 {
    crc32fast::hash(body) & 0x7FFF_FFFF
}

impl Envelope {
    #[inline]
    pub fn write(&self, out: &mut Vec<u8>) {
        let mut encoded = [0; ENVELOPE_LEN];
        let mut fields = &mut encoded[..];
        fields.put_u16(self.queue);
        fields.put_i32(self.flag);
        fields.put_u64(self.born_at);
        fields.put_u32(self.born_host.ip().to_bits());
        fields.put_u16(self.born_host.port());
        fields.put_u32(self.body_crc);
        fields.put_u8(self.is_transactional.into());
        out.extend_from_slice(&encoded);
    }

    /// The envelope, and the properties after it.
    #[inline]
    pub fn read(raw: &[u8]) -> (Self, &[u8]) {
        let (envelope, properties) = raw.split_first_chunk().unwrap_or((&[0; ENVELOPE_LEN], &[]));
        let mut fields = &envelope[..];
        let envelope = Self {
            queue: fields.get_u16(),
            flag: fields.get_i32(),
            born_at: fields.get_u64(),
            born_host: SocketAddrV4::new(fields.get_u32().into(), fields.get_u16()),
            body_crc: fields.get_u32(),
            is_transactional: fields.get_u8() != 0,
        };
        (envelope, properties)
    }

    fn header(&self, name: &str) -> Option<Value> {
        match name {
            BORN_AT => self.born_at.try_into().ok().map(Value::Int),
            BORN_HOST => (self.born_host != NO_HOST).then(|| self.born_host.ip().to_string().into()),
            TRANSACTIONAL => self.is_transactional.then_some(true.into()),
            FLAG => (self.flag != 0).then(|| Value::Int(self.flag.into())),
            _ => None,
        }
    }
}

fn text(bytes: &[u8]) -> String {
    str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes).into_owned(), str::to_owned)
}

pub struct RemotingDialect;

impl Dialect for RemotingDialect {
    fn id(&self) -> DialectId {
        DIALECT
    }

    fn decode(&self, raw: &[u8]) -> Properties {
        let (envelope, own) = Envelope::read(raw);
        let mut decoded = Properties::default();
        decoded.message_id = self.message_id(raw);
        decoded.correlation_id = properties::find(own, CORRELATION_ID).map(Vec::from);
        decoded.timestamp = Some(envelope.born_at / 1000);
        for name in [BORN_AT, BORN_HOST, TRANSACTIONAL, FLAG] {
            decoded.headers.extend(envelope.header(name).map(|value| (name.to_owned(), value)));
        }
        for (name, value) in properties::pairs(own).map(|(name, value)| (text(name), value)) {
            if !HIDDEN.contains(&&*name) {
                let renamed =
                    RENAMED.iter().find(|(property, _)| *property == name).map(|(_, header)| (*header).to_owned());
                decoded.headers.push((renamed.unwrap_or(name), text(value).into()));
            }
        }
        decoded
    }

    fn header(&self, raw: &[u8], name: &str) -> Option<Value> {
        let (envelope, own) = Envelope::read(raw);
        if HIDDEN.contains(&name) || RENAMED.iter().any(|(property, _)| *property == name) {
            return None;
        }
        let renamed = || properties::find(own, RENAMED.iter().find(|(_, header)| *header == name)?.0);
        envelope.header(name).or_else(|| Some(text(renamed().or_else(|| properties::find(own, name))?).into()))
    }

    fn message_id(&self, raw: &[u8]) -> Option<String> {
        properties::find(Envelope::read(raw).1, UNIQUE_KEY).map(text)
    }

    fn partition(&self, raw: &[u8]) -> Option<u16> {
        Some(Envelope::read(raw).0.queue)
    }
}

/// The raw properties that a message of another protocol would have in this dialect. Lists and tables are left out.
pub fn encode(mut foreign: Properties, body: &[u8], arrived_at: u64) -> Vec<u8> {
    let number = |name| foreign.header(name).and_then(Value::as_int);
    // AMQP senders often put milliseconds where seconds belong.
    let by_timestamp = foreign.timestamp.filter(|&seconds| seconds < 1 << 36).map(|seconds| seconds * 1000);
    let born_ip = foreign.header(BORN_HOST).and_then(|host| host.as_str()?.parse().ok());
    let envelope = Envelope {
        queue: 0,
        flag: number(FLAG).and_then(|flag| flag.try_into().ok()).unwrap_or(0),
        born_at: number(BORN_AT).and_then(|at| at.try_into().ok()).or(by_timestamp).unwrap_or(arrived_at),
        born_host: born_ip.map_or(NO_HOST, |ip| SocketAddrV4::new(ip, 0)),
        body_crc: body_crc(body),
        is_transactional: foreign.header(TRANSACTIONAL).is_some(),
    };
    let mut raw = Vec::new();
    envelope.write(&mut raw);
    let labels = Labels::detach(&mut foreign);
    for (name, value) in &foreign.headers {
        if let Some(value) = value.to_text().filter(|_| envelope.header(name).is_none()) {
            properties::push(&mut raw, name, value);
        }
    }
    // Of two properties with one name, clients take the later.
    let keys = Some(labels.keys.join(" ")).filter(|keys| !keys.is_empty());
    let renamed = RENAMED.iter().map(|(property, _)| *property).zip([labels.tag, keys, labels.message_group]);
    let correlation_id = foreign.correlation_id.and_then(|id| String::from_utf8(id).ok());
    for (name, value) in renamed.chain([(CORRELATION_ID, correlation_id), (UNIQUE_KEY, foreign.message_id)]) {
        value.inspect(|value| properties::push(&mut raw, name, value));
    }
    raw
}
