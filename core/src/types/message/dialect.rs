//! Dialects: how the core reads message properties that are kept in the encoding of the sender's protocol.

use super::native::Native;
use super::properties::Properties;
use super::value::Value;

/// Names an encoding of properties. It is stored with each message, so a number is never given a new meaning.
/// Numbers below 128 belong to crossdock's own adapters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DialectId(pub u8);

impl DialectId {
    /// The encoding of [`Properties::encode`]. No bytes at all mean no properties.
    pub const NATIVE: Self = Self(0);
}

/// Reads one protocol's raw properties for everyone else, so that a message that stays within its protocol is never
/// converted.
pub trait Dialect: Send + Sync {
    fn id(&self) -> DialectId;

    fn decode(&self, raw: &[u8]) -> Properties;

    /// Reads one header. Some exchanges and queues call this for each message, so override it to decode less.
    fn header(&self, raw: &[u8], name: &str) -> Option<Value> {
        self.decode(raw).header(name).cloned()
    }

    /// Reads the message id. Queues that deduplicate call this for each message.
    fn message_id(&self, raw: &[u8]) -> Option<String> {
        self.decode(raw).message_id
    }

    /// Reads what a filter calls `properties.NAME`, for the names of AMQP 1.0. Times are in milliseconds.
    fn property(&self, raw: &[u8], name: &str) -> Option<Value> {
        self.decode(raw).named(name)
    }

    /// Reads what a filter calls `application_properties.NAME`.
    fn application_property(&self, raw: &[u8], name: &str) -> Option<Value> {
        self.header(raw, name)
    }

    /// If the body is one text or binary value in this dialect's encoding, where the value itself begins.
    fn plain_body_start(&self, _raw: &[u8], _body: &[u8]) -> usize {
        0
    }

    /// The partition that the sender has chosen, in a protocol that has a place for that. Streams call this for each
    /// message.
    fn partition(&self, _raw: &[u8]) -> Option<u16> {
        None
    }
}

/// Stands in for the dialect of an adapter that this build lacks.
struct Unknown;

impl Dialect for Unknown {
    fn id(&self) -> DialectId {
        DialectId(u8::MAX)
    }

    fn decode(&self, _: &[u8]) -> Properties {
        Properties::default()
    }
}

#[derive(Clone, Default)]
pub(crate) struct Dialects(pub Vec<&'static dyn Dialect>);

impl Dialects {
    pub(crate) fn get(&self, id: DialectId) -> &'static dyn Dialect {
        if id == DialectId::NATIVE {
            return &Native;
        }
        self.0.iter().copied().find(|dialect| dialect.id() == id).unwrap_or(&Unknown)
    }
}
