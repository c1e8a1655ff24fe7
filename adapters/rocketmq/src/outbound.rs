//! Messages on their way to a client, in the form in which RocketMQ stores them.

use std::net::SocketAddrV4;

use crossdock_core::topics::{MessageNumber, Stored};
use crossdock_core::{LARGE_MESSAGE, Message, Output};
pub(crate) use crossdock_rocketmq_format::stored::MAX_BODY_LEN;
use crossdock_rocketmq_format::stored::{COMMITTED, HEAD_LEN, Head, host_bytes};

use crate::Settings;
use crate::codec::properties;
use crate::dialect::{self, DIALECT, Envelope};
use crate::fault::{Code, Refusal, Result};
use crate::names::MAX_TOPIC_LEN;
use crate::session::Session;

/// What a sender's properties may take, so that the broker's own always fit beside them.
pub(crate) const MAX_OWN_PROPERTIES: usize = properties::MAX_LEN - 512;

pub(crate) struct Outbound {
    message: Message,
    /// Its raw properties in this adapter's dialect, if it came in another.
    converted: Option<Vec<u8>>,
    /// Properties of this one delivery.
    added: Vec<u8>,
    stored_at: u64,
    pub number: MessageNumber,
    /// Its queue, and its offset there.
    pub place: (u16, u64),
    pub retries: u32,
}

/// Without the cluster's name no reply can be made, and without the other two a consumer writes no trace.
pub(crate) fn added_properties(settings: &Settings) -> Vec<u8> {
    let mut added = Vec::new();
    for (name, value) in properties::ADDED_BY_BROKER.iter().zip([&*settings.cluster_name, "DefaultRegion", "true"]) {
        properties::push(&mut added, name, value);
    }
    added
}

/// Appends a message's id by offset: the broker's address and the message's number, in hex.
#[inline]
pub(crate) fn write_id(out: &mut Vec<u8>, host: SocketAddrV4, number: MessageNumber) {
    let bytes = (u128::from(host_bytes(host)) << 64 | u128::from(number.0)).to_be_bytes();
    out.extend(
        bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]).map(|digit| b"0123456789ABCDEF"[usize::from(digit)]),
    );
}

pub(crate) fn id_of(host: SocketAddrV4, number: MessageNumber) -> String {
    let mut id = Vec::new();
    write_id(&mut id, host, number);
    String::from_utf8_lossy(&id).into_owned()
}

pub(crate) fn number_in_id(id: &str) -> Result<MessageNumber> {
    let number = id.get(16..).filter(|_| id.len() == 32).and_then(|number| u64::from_str_radix(number, 16).ok());
    number.map(MessageNumber).ok_or_else(|| Refusal::new(Code::BadParameter, "a message's id has 32 hex digits"))
}

pub(crate) fn check_topic(topic: &str) -> Result<()> {
    let too_long = || Refusal::new(Code::NoTopic, format!("these clients read names of up to {MAX_TOPIC_LEN} bytes"));
    (topic.len() <= MAX_TOPIC_LEN).then_some(()).ok_or_else(too_long)
}

impl Outbound {
    #[inline]
    pub(crate) fn new(stored: Stored, place: (u16, u64), retries: u32, session: &Session) -> Self {
        let parts = stored.message.parts();
        let converted = (parts.dialect != DIALECT)
            .then(|| dialect::encode(session.broker().stored_properties(&stored), parts.body, stored.arrived_at));
        let (origin, number, stored_at) = (stored.origin(), stored.number(), stored.arrived_at);
        let mut outbound =
            Self { message: stored.message, converted, added: Vec::new(), stored_at, number, place, retries };
        if let Some(origin) = origin {
            outbound.name_original(&origin.topic, origin.number(), session);
        }
        outbound
    }

    /// Says of a retry or a dead letter where it was first.
    pub(crate) fn name_original(&mut self, topic: &str, number: MessageNumber, session: &Session) {
        self.added.clear();
        self.add(properties::RETRY_TOPIC, topic);
        self.add("ORIGIN_MESSAGE_ID", &id_of(session.id_host, number));
    }

    pub(crate) fn add(&mut self, name: &str, value: &str) {
        properties::push(&mut self.added, name, value);
    }

    pub(crate) fn property(&self, name: &str) -> Option<&str> {
        properties::find_text(self.raw().1, name)
    }

    #[inline]
    fn raw(&self) -> (Envelope, &[u8]) {
        Envelope::read(self.converted.as_deref().unwrap_or_else(|| self.message.parts().properties))
    }

    #[inline]
    fn properties_len(&self, session: &Session) -> usize {
        self.raw().1.len() + session.listener.added_properties.len() + self.added.len()
    }

    /// Fails if a client could not read it, and would drop the rest of the answer with it.
    #[inline]
    pub(crate) fn check(&self, session: &Session) -> Result<()> {
        let problem = if self.properties_len(session) > properties::MAX_LEN {
            format!("its properties have more than {} bytes", properties::MAX_LEN)
        } else if self.message.parts().body.len() > MAX_BODY_LEN {
            format!("its body has more than {MAX_BODY_LEN} bytes")
        } else {
            return Ok(());
        };
        Err(Refusal::new(Code::IllegalMessage, format!("RocketMQ's clients cannot read this message: {problem}")))
    }

    #[inline]
    pub(crate) fn len(&self, topic: &str, session: &Session) -> usize {
        HEAD_LEN + self.message.parts().body.len() + 1 + topic.len() + 2 + self.properties_len(session)
    }

    #[inline]
    fn write_head(&self, out: &mut Vec<u8>, topic: &str, session: &Session) {
        let envelope = self.raw().0;
        let head = Head {
            body_crc: envelope.body_crc,
            queue: self.place.0.into(),
            flag: envelope.flag,
            offset: self.place.1,
            number: self.number.0,
            sys_flag: if envelope.is_transactional { COMMITTED } else { 0 },
            born_at: envelope.born_at,
            born_host: envelope.born_host,
            stored_at: self.stored_at,
            store_host: session.id_host,
            retries: self.retries,
        };
        head.write(out, self.len(topic, session), self.message.parts().body.len());
    }

    #[inline]
    fn write_tail(&self, out: &mut Vec<u8>, topic: &str, session: &Session) {
        out.push(topic.len() as u8);
        out.extend_from_slice(topic.as_bytes());
        out.extend_from_slice(&(self.properties_len(session) as u16).to_be_bytes());
        out.extend_from_slice(self.raw().1);
        out.extend_from_slice(&session.listener.added_properties);
        out.extend_from_slice(&self.added);
    }

    pub(crate) fn encode(&self, out: &mut Vec<u8>, topic: &str, session: &Session) {
        self.write_head(out, topic, session);
        out.extend_from_slice(self.message.parts().body);
        self.write_tail(out, topic, session);
    }

    /// Like [`Self::encode`], but a large body is not copied.
    #[inline]
    pub(crate) fn write(&self, output: &mut Output, topic: &str, session: &Session) {
        self.write_head(output.buffer(), topic, session);
        match self.message.parts().body {
            body if body.len() < LARGE_MESSAGE => output.buffer().extend_from_slice(body),
            _ => output.append_shared(self.message.body()),
        }
        self.write_tail(output.buffer(), topic, session);
    }
}
