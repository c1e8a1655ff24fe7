//! A subscriber at another broker, which turns the retained messages there into this broker's form.

use std::io::{self, ErrorKind};

use crossdock_core::{Draft, Socket, Transport};

use crate::codec::frame::{self, Ack, MAX_PACKET};
use crate::codec::publish::IncomingPublish;
use crate::codec::{Qos, Reader, Version, put_binary, put_varint};
use crate::fault::Fault;
use crate::{dialect, topic};

const CONNECT: u8 = 0x10;
const CONNACK: u8 = 0x20;
const PUBLISH: u8 = 0x30;
const SUBSCRIBE: u8 = 0x82;
const SUBACK: u8 = 0x90;
const PINGREQ: u8 = 0xC0;
const PINGRESP: u8 = 0xD0;
const DISCONNECT: u8 = 0xE0;

/// Long enough for a pause in which the caller stores what it has got.
const KEEP_ALIVE_SECONDS: u16 = 600;

/// It speaks MQTT 5, in a session that ends with its connection.
pub struct Subscriber {
    socket: Socket,
}

pub enum Received {
    Subscribed,
    Pong,
    Message(Published),
}

pub struct Published {
    pub topic: String,
    /// It was stored before the subscription.
    pub is_retained: bool,
    pub payload: Vec<u8>,
    qos: Qos,
    expiry: Option<u32>,
    properties: Vec<u8>,
}

impl Published {
    /// Calls `work` with the message as this broker would have stored it.
    pub fn with_draft<T>(&mut self, work: impl FnOnce(Draft<'_>) -> T) -> io::Result<T> {
        topic::check_name(self.topic.as_bytes()).map_err(invalid)?;
        let mut key = Vec::new();
        let mut draft = topic::draft(self.topic.as_bytes(), &self.payload, &mut key);
        dialect::finish(&mut draft, &mut self.properties, self.qos, true, self.expiry);
        Ok(work(draft))
    }
}

fn invalid(fault: Fault) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, fault.text().to_owned())
}

fn refused(what: &str, code: u8) -> io::Error {
    let reason = match code {
        0x01 | 0x84 => "it does not speak MQTT 5",
        0x86 => "wrong name or password",
        0x87 => "not authorized",
        _ => "see its log",
    };
    io::Error::other(format!("the broker has {what} with code {code:#04x}: {reason}"))
}

impl Subscriber {
    pub async fn connect(transport: Box<dyn Transport>, id: &str, login: Option<(&str, &str)>) -> io::Result<Self> {
        let mut subscriber = Self { socket: Socket::new(transport) };
        let mut body = b"\0\x04MQTT\x05".to_vec();
        body.push(if login.is_some() { 0xC2 } else { 0x02 });
        body.extend(KEEP_ALIVE_SECONDS.to_be_bytes());
        // The highest Receive Maximum, since Mosquitto drops what is far beyond it.
        body.extend([3, 0x21, 0xFF, 0xFF]);
        for field in [id].into_iter().chain(login.into_iter().flat_map(<[_; 2]>::from)) {
            put_binary(&mut body, field.as_bytes());
        }
        subscriber.send(CONNECT, &body);
        match subscriber.packet().await? {
            (CONNACK, body) if let [_, code, ..] = body[..] => match code {
                0 => Ok(subscriber),
                code => Err(refused("refused the connection", code)),
            },
            _ => Err(io::Error::other("it does not speak MQTT")),
        }
    }

    /// At QoS 2, so that each message comes with its own QoS.
    pub fn subscribe(&mut self, filter: &str) {
        let mut body = vec![0, 1, 0];
        put_binary(&mut body, filter.as_bytes());
        body.push(Qos::Two as u8);
        self.send(SUBSCRIBE, &body);
    }

    pub fn ping(&mut self) {
        self.send(PINGREQ, &[]);
    }

    pub async fn close(mut self) {
        self.send(DISCONNECT, &[]);
        self.socket.close().await;
    }

    /// Dropping the future loses nothing.
    pub async fn receive(&mut self) -> io::Result<Received> {
        loop {
            let (first, body) = self.packet().await?;
            match (first, body.last().copied().unwrap_or_default()) {
                _ if first & 0xF0 == PUBLISH => return self.take(first & 0x0F, &body).map_err(invalid),
                (SUBACK, 0..=2) => return Ok(Received::Subscribed),
                (SUBACK, code) => return Err(refused("refused a subscription", code)),
                (PINGRESP, _) => return Ok(Received::Pong),
                (DISCONNECT, _) => return Err(refused("closed the connection", body.first().copied().unwrap_or(0))),
                _ if first == Ack::PubRel as u8 => {
                    self.send(Ack::PubComp as u8, Reader(&body).take(2).map_err(invalid)?)
                }
                _ => {}
            }
        }
    }

    fn take(&mut self, flags: u8, body: &[u8]) -> Result<Received, Fault> {
        let mut properties = Vec::new();
        dialect::begin(&mut properties, None);
        let IncomingPublish { topic, qos, retain, id, expiry, payload, .. } =
            IncomingPublish::read(flags, body, Version::V5, &mut properties)?;
        if qos != Qos::Zero {
            self.send(if qos == Qos::One { Ack::PubAck } else { Ack::PubRec } as u8, &id.to_be_bytes());
        }
        let (topic, payload) = (crate::codec::text(topic)?.to_owned(), payload.to_vec());
        Ok(Received::Message(Published { topic, is_retained: retain, payload, qos, expiry, properties }))
    }

    fn send(&mut self, first: u8, body: &[u8]) {
        let out = self.socket.output.buffer();
        out.push(first);
        put_varint(out, body.len());
        out.extend_from_slice(body);
    }

    async fn packet(&mut self) -> io::Result<(u8, Vec<u8>)> {
        loop {
            let input = self.socket.input.bytes();
            if let Some(frame) = frame::split(input, (), MAX_PACKET, false).map_err(invalid)? {
                let (packet, len) = ((input[0], frame.body.to_vec()), frame.len);
                self.socket.input.consume(len);
                return Ok(packet);
            }
            self.socket.flush().await?;
            self.socket.fill().await?;
        }
    }
}
