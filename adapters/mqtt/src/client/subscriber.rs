//! A subscriber at another broker, for copying the retained messages there.

use std::io::{self, ErrorKind};

use crossdock_core::{Draft, Socket, Transport};

use super::write::write_subscription;
use super::{Ack, Connect, DISCONNECT, Invalid, Message, PING, Packet, Qos, Version, describe_code, write_ack};
use crate::codec::frame::MAX_PACKET;
use crate::{dialect, topic};

/// Long enough for a pause in which the caller stores what it has got.
const KEEP_ALIVE_SECONDS: u16 = 600;
const VERSION: Version = Version::V5;

/// It speaks MQTT 5, in a session that ends with its connection.
pub struct Subscriber {
    socket: Socket,
}

pub enum Received {
    Connected,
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
    fn of(Message { topic, qos, retain, expiry, properties: own, payload }: Message<'_>) -> Self {
        let mut properties = Vec::new();
        dialect::begin(&mut properties, None);
        properties.extend_from_slice(&own);
        Self { topic: topic.into(), is_retained: retain, payload: payload.into(), qos, expiry, properties }
    }

    /// Calls `work` with the message as this broker would have stored it.
    pub fn with_draft<T>(&mut self, work: impl FnOnce(Draft<'_>) -> T) -> io::Result<T> {
        super::check_topic(&self.topic).map_err(invalid)?;
        let mut key = Vec::new();
        let mut draft = topic::draft(self.topic.as_bytes(), &self.payload, &mut key);
        dialect::finish(&mut draft, &mut self.properties, self.qos, true, self.expiry);
        Ok(work(draft))
    }
}

fn invalid(problem: Invalid) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, problem)
}

fn refused(what: &str, code: u8) -> io::Error {
    io::Error::other(format!("the broker has {what}: {}", describe_code(code)))
}

impl Subscriber {
    pub async fn connect(transport: Box<dyn Transport>, id: &str, login: Option<(&str, &str)>) -> io::Result<Self> {
        let mut subscriber = Self { socket: Socket::new(transport) };
        let (user, password) = login.unzip();
        let connect = Connect {
            version: VERSION,
            is_bridge: false,
            client_id: id,
            clean_start: true,
            keep_alive: KEEP_ALIVE_SECONDS,
            session_expiry: 0,
            max_packet: MAX_PACKET,
            // The highest, since Mosquitto drops what is far beyond it.
            receive_maximum: Some(u16::MAX),
            user,
            password,
            will: None,
        };
        connect.write(subscriber.socket.output.buffer());
        match subscriber.receive().await? {
            Received::Connected => Ok(subscriber),
            _ => Err(io::Error::other("it does not speak MQTT")),
        }
    }

    /// At QoS 2, so that each message comes with its own QoS.
    pub fn subscribe(&mut self, filter: &str) {
        write_subscription(1, filter, Qos::Two as u8, VERSION, self.socket.output.buffer());
    }

    pub fn ping(&mut self) {
        self.socket.output.buffer().extend(PING);
    }

    pub async fn close(mut self) {
        self.socket.output.buffer().extend(DISCONNECT);
        self.socket.close().await;
    }

    /// Dropping the future loses nothing.
    pub async fn receive(&mut self) -> io::Result<Received> {
        loop {
            let Socket { input, output, .. } = &mut self.socket;
            let Some((packet, len)) = Packet::read(input.bytes(), VERSION, MAX_PACKET).map_err(invalid)? else {
                self.socket.flush().await?;
                self.socket.fill().await?;
                continue;
            };
            let (answer, received) = match packet {
                Packet::Publish(message, id) => {
                    let kind = [None, Some(Ack::PubAck), Some(Ack::PubRec)][message.qos as usize];
                    (kind.zip(Some(id)), Some(Received::Message(Published::of(message))))
                }
                Packet::Ack(Ack::PubRel, id, _) => (Some((Ack::PubComp, id)), None),
                Packet::ConnAck(connack) if connack.code != 0 => {
                    return Err(refused("refused the connection", connack.code));
                }
                Packet::ConnAck(_) => (None, Some(Received::Connected)),
                Packet::SubAck(_, 0..=2) => (None, Some(Received::Subscribed)),
                Packet::SubAck(_, code) => return Err(refused("refused a subscription", code)),
                Packet::Disconnect(code) => return Err(refused("closed the connection", code)),
                Packet::Pong => (None, Some(Received::Pong)),
                _ => (None, None),
            };
            answer.into_iter().for_each(|(kind, id)| write_ack(kind, id, VERSION, output.buffer()));
            input.consume(len);
            if let Some(received) = received {
                return Ok(received);
            }
        }
    }
}
