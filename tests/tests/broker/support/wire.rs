//! AMQP on a bare socket, for what lapin cannot send and for seeing exactly what comes back.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};

use amq_protocol::frame::{AMQPFrame, WriteContext, gen_frame, parse_frame};
use amq_protocol::protocol::AMQPClass;
use crossdock_tests::{Broker, TEST_TIMEOUT};

use super::table;

pub(crate) const GREETING: &[u8] = b"AMQP\0\0\x09\x01";
pub(crate) const METHOD: u8 = 1;
pub(crate) const HEADER: u8 = 2;
pub(crate) const BODY: u8 = 3;
pub(crate) const HEARTBEAT: u8 = 8;

/// Property flags with none set.
pub(crate) const NO_PROPERTIES: &[u8] = &[0, 0];

/// Each class's module under the name of its variant, so that the macros need only one word for both.
pub(crate) mod classes {
    pub(crate) use amq_protocol::protocol::{
        AMQPClass, basic as Basic, channel as Channel, confirm as Confirm, connection as Connection,
        exchange as Exchange, queue as Queue, tx as Tx,
    };
}

/// The bytes of a method frame: `method!(1, Queue::Purge { queue: "jobs" })`. Other fields get their defaults.
macro_rules! method {
    ($channel:expr, $class:ident::$name:ident $({ $($field:ident: $value:expr),* $(,)? })?) => {{
        use $crate::support::wire::{classes, encode};
        #[allow(clippy::needless_update)]
        let fields = classes::$class::$name { $($($field: $value.into(),)*)? ..Default::default() };
        encode($channel, classes::AMQPClass::$class(classes::$class::AMQPMethod::$name(fields)))
    }};
}
pub(crate) use method;

/// The fields of the next method, which must be the one named: `reply!(wire, Queue::PurgeOk)`.
macro_rules! reply {
    ($wire:expr, $class:ident::$name:ident) => {{
        use $crate::support::wire::classes;
        match $wire.next_method() {
            classes::AMQPClass::$class(classes::$class::AMQPMethod::$name(fields)) => fields,
            other => panic!("{other:?} came, where {}::{} was due", stringify!($class), stringify!($name)),
        }
    }};
}
pub(crate) use reply;

pub(crate) fn encode(channel: u16, method: AMQPClass) -> Vec<u8> {
    gen_frame(&AMQPFrame::Method(channel, method))(WriteContext::from(Vec::new())).unwrap().write
}

pub(crate) fn frame(kind: u8, channel: u16, payload: &[u8]) -> Vec<u8> {
    [&[kind][..], &channel.to_be_bytes(), &sized(payload), &[0xCE]].concat()
}

/// Prefixes a 32-bit length, as for a table, an array or a long string.
pub(crate) fn sized(bytes: &[u8]) -> Vec<u8> {
    [&u32::try_from(bytes.len()).unwrap().to_be_bytes(), bytes].concat()
}

pub(crate) fn content_header(channel: u16, body_size: usize, properties: &[u8]) -> Vec<u8> {
    frame(HEADER, channel, &[&[0, 60, 0, 0][..], &(body_size as u64).to_be_bytes(), properties].concat())
}

/// The header and body frames that follow a publish on channel 1, cut to fit any `frame_max`.
pub(crate) fn content(properties: &[u8], body: &[u8]) -> Vec<u8> {
    let mut frames = content_header(1, body.len(), properties);
    frames.extend(body.chunks(4096 - 8).flat_map(|chunk| frame(BODY, 1, chunk)));
    frames
}

/// A whole publish to a queue, on channel 1.
pub(crate) fn publish(queue: &str, properties: &[u8], body: &[u8]) -> Vec<u8> {
    [method!(1, Basic::Publish { routing_key: queue }), content(properties, body)].concat()
}

#[derive(Debug, PartialEq)]
pub(crate) enum Closed {
    Channel(u16),
    Connection(u16),
}

pub(crate) struct Wire {
    socket: TcpStream,
    frame_max: u32,
}

impl Wire {
    /// Logged in, with channel 1 open and no heartbeats.
    pub(crate) fn connect(broker: &Broker) -> Self {
        Self::connect_tuned(broker, 131_072, 0)
    }

    pub(crate) fn connect_tuned(broker: &Broker, frame_max: u32, heartbeat_secs: u16) -> Self {
        let mut wire = Self::greeted(broker);
        wire.log_in("PLAIN", b"\0guest\0guest");
        wire.open(frame_max, heartbeat_secs);
        wire
    }

    /// Connected, with nothing sent.
    pub(crate) fn dial(broker: &Broker) -> Self {
        let socket = TcpStream::connect(broker.address("amqp")).unwrap();
        socket.set_nodelay(true).unwrap();
        socket.set_read_timeout(Some(TEST_TIMEOUT)).unwrap();
        socket.set_write_timeout(Some(TEST_TIMEOUT)).unwrap();
        Self { socket, frame_max: 4096 }
    }

    /// Past `connection.start`, not yet logged in.
    pub(crate) fn greeted(broker: &Broker) -> Self {
        let mut wire = Self::dial(broker);
        wire.send(GREETING);
        reply!(wire, Connection::Start);
        wire
    }

    pub(crate) fn log_in(&mut self, mechanism: &str, response: &[u8]) {
        let capabilities = table! { "authentication_failure_close" => true, "consumer_cancel_notify" => true };
        let client = table! { "capabilities" => capabilities };
        self.send(method!(
            0,
            Connection::StartOk {
                client_properties: client,
                mechanism: mechanism,
                response: response,
                locale: "en_US"
            }
        ));
    }

    /// The handshake after the login, and channel 1.
    pub(crate) fn open(&mut self, frame_max: u32, heartbeat_secs: u16) {
        reply!(self, Connection::Tune);
        self.frame_max = frame_max;
        self.send(method!(
            0,
            Connection::TuneOk { channel_max: 100u16, frame_max: frame_max, heartbeat: heartbeat_secs }
        ));
        self.send(method!(0, Connection::Open { virtual_host: "/" }));
        reply!(self, Connection::OpenOk);
        self.send(method!(1, Channel::Open));
        reply!(self, Channel::OpenOk);
    }

    #[track_caller]
    pub(crate) fn send(&mut self, bytes: impl AsRef<[u8]>) {
        self.try_send(bytes).unwrap();
    }

    /// For input on which the broker may hang up half way.
    pub(crate) fn try_send(&mut self, bytes: impl AsRef<[u8]>) -> io::Result<()> {
        self.socket.write_all(bytes.as_ref())
    }

    /// Tells the broker that nothing more will come.
    pub(crate) fn stop_sending(&mut self) {
        // It may have hung up first.
        let _ = self.socket.shutdown(Shutdown::Write);
    }

    /// One whole frame, which must be well formed and within `frame_max`.
    #[track_caller]
    pub(crate) fn next_frame(&mut self) -> Vec<u8> {
        let mut frame = vec![0; 7];
        self.socket.read_exact(&mut frame).expect("no frame came");
        let length = u32::from_be_bytes(frame[3..].try_into().unwrap()).saturating_add(8);
        assert!(length <= self.frame_max, "a frame of {length} bytes is over frame_max");
        frame.resize(length as usize, 0);
        self.socket.read_exact(&mut frame[7..]).expect("half a frame came");
        assert_eq!(frame.last(), Some(&0xCE));
        frame
    }

    #[track_caller]
    pub(crate) fn next_method(&mut self) -> AMQPClass {
        loop {
            match parse_frame(&self.next_frame()[..]).unwrap().1 {
                AMQPFrame::Method(_, method) => return method,
                AMQPFrame::Heartbeat => {}
                other => panic!("{other:?} came, where a method was due"),
            }
        }
    }

    /// The encoded properties and the body that follow a delivery or a return.
    #[track_caller]
    pub(crate) fn next_content(&mut self) -> (Vec<u8>, Vec<u8>) {
        let header = self.next_payload(HEADER);
        let size = u64::from_be_bytes(header[4..12].try_into().unwrap());
        let mut body = Vec::new();
        while (body.len() as u64) < size {
            body.extend(self.next_payload(BODY));
        }
        (header[12..].to_vec(), body)
    }

    #[track_caller]
    fn next_payload(&mut self, kind: u8) -> Vec<u8> {
        let frame = self.next_frame();
        assert_eq!(frame[0], kind, "the type of a frame");
        frame[7..frame.len() - 1].to_vec()
    }

    /// Skips to the broker's close of the channel or the connection, and gives its code and text.
    #[track_caller]
    pub(crate) fn refusal(&mut self) -> (Closed, String) {
        loop {
            match self.next_method() {
                AMQPClass::Channel(classes::Channel::AMQPMethod::Close(close)) => {
                    return (Closed::Channel(close.reply_code), close.reply_text.into());
                }
                AMQPClass::Connection(classes::Connection::AMQPMethod::Close(close)) => {
                    return (Closed::Connection(close.reply_code), close.reply_text.into());
                }
                _ => {}
            }
        }
    }

    /// All that comes before the broker hangs up.
    #[track_caller]
    pub(crate) fn read_to_end(&mut self) -> Vec<u8> {
        let mut rest = Vec::new();
        match self.socket.read_to_end(&mut rest) {
            Err(error) if error.kind() != ErrorKind::ConnectionReset => panic!("the broker did not hang up: {error}"),
            _ => rest,
        }
    }
}
