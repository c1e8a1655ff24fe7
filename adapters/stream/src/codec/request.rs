//! The requests that have a correlation id, and get a response.

use super::frame::*;

/// Where a subscription starts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Start {
    First,
    /// With the messages that were published last, together.
    Last,
    Next,
    Offset(u64),
    Time(u64),
}

impl Start {
    /// `Some(None)` if the client names none.
    pub(crate) fn read(fields: &mut Reader<'_>) -> Option<Option<Self>> {
        Some(Some(match fields.u16()? {
            0 => return Some(None),
            1 => Self::First,
            2 => Self::Last,
            3 => Self::Next,
            4 => Self::Offset(fields.u64()?),
            5 => Self::Time((fields.u64()? as i64).max(0) as u64),
            _ => return None,
        }))
    }
}

pub(crate) type Pairs = Vec<(String, String)>;

#[derive(Debug, PartialEq)]
pub(crate) enum Request {
    PeerProperties(Pairs),
    SaslHandshake,
    Authenticate {
        mechanism: String,
        response: Vec<u8>,
    },
    Open {
        vhost: String,
    },
    Close,
    /// Each key with the highest version that the client knows.
    CommandVersions(Vec<(u16, u16)>),
    DeclarePublisher {
        id: u8,
        name: String,
        stream: String,
    },
    DeletePublisher(u8),
    QuerySequence {
        name: String,
        stream: String,
    },
    Subscribe {
        id: u8,
        stream: String,
        start: Start,
        credit: u16,
        properties: Pairs,
    },
    Unsubscribe(u8),
    QueryOffset {
        name: String,
        stream: String,
    },
    Create {
        stream: String,
        arguments: Pairs,
    },
    Delete(String),
    Metadata(Vec<String>),
    Stats(String),
    Route {
        key: String,
        super_stream: String,
    },
    Partitions(String),
    CreateSuperStream {
        name: String,
        streams: Vec<String>,
        keys: Vec<String>,
        arguments: Pairs,
    },
    DeleteSuperStream(String),
}

impl Request {
    pub(crate) fn read(key: u16, mut fields: Reader<'_>) -> Option<(Correlation, Self)> {
        let it = &mut fields;
        let correlation = Correlation { key, id: it.u32()? };
        let request = match key {
            PEER_PROPERTIES => Self::PeerProperties(it.pairs()?),
            SASL_HANDSHAKE => Self::SaslHandshake,
            SASL_AUTHENTICATE => {
                Self::Authenticate { mechanism: it.string()?, response: it.bytes().unwrap_or_default().into() }
            }
            OPEN => Self::Open { vhost: it.string()? },
            CLOSE => Self::Close,
            COMMAND_VERSIONS => Self::CommandVersions(it.list(|it| Some((it.u16()?, it.u16().and(it.u16())?)))?),
            DECLARE_PUBLISHER => Self::DeclarePublisher { id: it.u8()?, name: it.string()?, stream: it.string()? },
            DELETE_PUBLISHER => Self::DeletePublisher(it.u8()?),
            QUERY_SEQUENCE => Self::QuerySequence { name: it.string()?, stream: it.string()? },
            SUBSCRIBE => Self::Subscribe {
                id: it.u8()?,
                stream: it.string()?,
                start: Start::read(it)?.unwrap_or(Start::Next),
                credit: it.u16()?,
                properties: it.pairs()?,
            },
            UNSUBSCRIBE => Self::Unsubscribe(it.u8()?),
            QUERY_OFFSET => Self::QueryOffset { name: it.string()?, stream: it.string()? },
            CREATE => Self::Create { stream: it.string()?, arguments: it.pairs()? },
            DELETE => Self::Delete(it.string()?),
            METADATA => Self::Metadata(it.list(Reader::string)?),
            STREAM_STATS => Self::Stats(it.string()?),
            ROUTE => Self::Route { key: it.string()?, super_stream: it.string()? },
            PARTITIONS => Self::Partitions(it.string()?),
            CREATE_SUPER_STREAM => Self::CreateSuperStream {
                name: it.string()?,
                streams: it.list(Reader::string)?,
                keys: it.list(Reader::string)?,
                arguments: it.pairs()?,
            },
            DELETE_SUPER_STREAM => Self::DeleteSuperStream(it.string()?),
            _ => return None,
        };
        Some((correlation, request))
    }
}

/// The fields that a response has after its code, for one that refuses its request. Clients read them all the same.
pub(crate) fn empty_fields(key: u16) -> &'static [u8] {
    match key {
        QUERY_SEQUENCE | QUERY_OFFSET => &[0; 8],
        ROUTE | PARTITIONS | STREAM_STATS => &[0; 4],
        _ => &[],
    }
}
