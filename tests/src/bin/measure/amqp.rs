//! Just enough of a blocking AMQP client to keep a broker busy from one thread. It has one channel.

use std::io::{BufReader, BufWriter, Read, Write};
use std::net::TcpStream;

pub(crate) const DURABLE: u8 = 2;
pub(crate) const EXCLUSIVE: u8 = 4;

pub(crate) struct Connection {
    reader: BufReader<TcpStream>,
    writer: BufWriter<TcpStream>,
    payload: Vec<u8>,
    pub last_tag: u64,
}

pub(crate) fn short(text: &str) -> Vec<u8> {
    [&[text.len() as u8], text.as_bytes()].concat()
}

fn long(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

/// An entry of a table.
pub(crate) fn number(name: &str, value: u64) -> Vec<u8> {
    [&short(name), &b"l"[..], &value.to_be_bytes()].concat()
}

pub(crate) fn text(name: &str, value: &str) -> Vec<u8> {
    [&short(name), &b"S"[..], &long(value.as_bytes())].concat()
}

/// The properties of a persistent message. Empty ones are left out.
pub(crate) fn properties(headers: &[u8], priority: u8, expiration: &str, id: &str) -> Vec<u8> {
    let optional = |flag: u16, field: &str| if field.is_empty() { (0, Vec::new()) } else { (flag, short(field)) };
    let expiration = optional(0x0100, expiration);
    let id = optional(0x0080, id);
    [&(0x3800 | expiration.0 | id.0).to_be_bytes()[..], &long(headers), &[2, priority], &expiration.1, &id.1].concat()
}

impl Connection {
    pub(crate) fn open(address: &str) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_nodelay(true).unwrap();
        let reader = BufReader::with_capacity(1 << 17, stream.try_clone().unwrap());
        let mut this =
            Self { reader, writer: BufWriter::with_capacity(1 << 16, stream), payload: Vec::new(), last_tag: 0 };
        this.writer.write_all(b"AMQP\0\0\x09\x01").unwrap();
        this.expect(10, 10);
        this.frame(1, 0, &[&[0, 10, 0, 11], &long(b""), &short("PLAIN"), &long(b"\0guest\0guest"), &short("en_US")]);
        this.expect(10, 30);
        this.frame(1, 0, &[&[0, 10, 0, 31], &[0, 1, 0, 2, 0, 0, 0, 0]]);
        this.frame(1, 0, &[&[0, 10, 0, 40], &short("/"), &[0, 0]]);
        this.expect(10, 41);
        this.call(20, 10, &[0]);
        this
    }

    fn frame(&mut self, kind: u8, channel: u8, pieces: &[&[u8]]) {
        let size = pieces.iter().map(|piece| piece.len() as u32).sum::<u32>().to_be_bytes();
        for piece in [&[kind, 0, channel][..], &size].iter().chain(pieces).chain([&&[0xCE][..]]) {
            self.writer.write_all(piece).unwrap();
        }
    }

    fn read_frame(&mut self) {
        if self.reader.buffer().is_empty() {
            self.writer.flush().unwrap();
        }
        let mut start = [0; 7];
        self.reader.read_exact(&mut start).unwrap();
        self.payload.resize(u32::from_be_bytes([start[3], start[4], start[5], start[6]]) as usize + 1, 0);
        self.reader.read_exact(&mut self.payload).unwrap();
        self.payload.pop();
    }

    fn expect(&mut self, class: u8, method: u8) {
        self.read_frame();
        assert!(self.payload.starts_with(&[0, class, 0, method]), "{}", String::from_utf8_lossy(&self.payload));
    }

    fn call(&mut self, class: u8, method: u8, fields: &[u8]) {
        self.frame(1, 1, &[&[0, class, 0, method], fields]);
        self.expect(class, method + 1);
    }

    /// Declares a durable queue, and returns how many messages are ready in it. All sent before has been handled.
    pub(crate) fn declare(&mut self, queue: &str, arguments: &[u8]) -> u32 {
        self.declare_as(queue, true, arguments)
    }

    pub(crate) fn declare_as(&mut self, queue: &str, is_durable: bool, arguments: &[u8]) -> u32 {
        self.declare_with(queue, if is_durable { DURABLE } else { 0 }, arguments)
    }

    pub(crate) fn declare_with(&mut self, queue: &str, flags: u8, arguments: &[u8]) -> u32 {
        self.call(50, 10, &[&[0, 0][..], &short(queue), &[flags], &long(arguments)].concat());
        u32::from_be_bytes(self.payload[5 + queue.len()..][..4].try_into().unwrap())
    }

    pub(crate) fn delete(&mut self, queue: &str) {
        self.call(50, 40, &[&[0, 0][..], &short(queue), &[0]].concat());
    }

    pub(crate) fn declare_bound_exchange(&mut self, name: &str, kind: &str, arguments: &[u8], queue: &str) {
        self.call(40, 10, &[&[0, 0][..], &short(name), &short(kind), &[DURABLE], &long(arguments)].concat());
        self.bind(queue, name, "");
    }

    pub(crate) fn bind(&mut self, queue: &str, exchange: &str, key: &str) {
        self.call(50, 20, &[&[0, 0][..], &short(queue), &short(exchange), &short(key), &[0], &long(b"")].concat());
    }

    pub(crate) fn flush(&mut self) {
        self.writer.flush().unwrap();
    }

    pub(crate) fn publish(&mut self, exchange: &str, key: &str, properties: &[u8], body: &[u8]) {
        let exchange = exchange.as_bytes();
        let key = key.as_bytes();
        self.frame(1, 1, &[&[0, 60, 0, 40, 0, 0, exchange.len() as u8], exchange, &[key.len() as u8], key, &[0]]);
        self.frame(2, 1, &[&[0, 60, 0, 0], &(body.len() as u64).to_be_bytes(), properties]);
        self.frame(3, 1, &[body]);
    }

    pub(crate) fn ask_for_confirms(&mut self) {
        self.call(85, 10, &[0]);
    }

    /// The number of the last message that the next confirm covers.
    pub(crate) fn confirm(&mut self) -> u64 {
        self.expect(60, 80);
        u64::from_be_bytes(self.payload[4..12].try_into().unwrap())
    }

    pub(crate) fn consume(&mut self, queue: &str, prefetch: u16) {
        self.call(60, 10, &[&[0; 4][..], &prefetch.to_be_bytes(), &[0]].concat());
        self.call(60, 20, &[&[0, 0][..], &short(queue), &short("c"), &[0], &long(b"")].concat());
    }

    pub(crate) fn consume_without_acks(&mut self, queue: &str) {
        self.call(60, 20, &[&[0, 0][..], &short(queue), &short("c"), &[2], &long(b"")].concat());
    }

    /// The body of the next delivery, which fits one frame.
    pub(crate) fn delivery(&mut self) -> &[u8] {
        self.expect(60, 60);
        self.last_tag += 1;
        self.read_frame();
        self.read_frame();
        &self.payload
    }

    pub(crate) fn ack_all(&mut self) {
        self.frame(1, 1, &[&[0, 60, 0, 80], &self.last_tag.to_be_bytes(), &[1]]);
        self.flush();
    }

    pub(crate) fn ack_last(&mut self) {
        self.frame(1, 1, &[&[0, 60, 0, 80], &self.last_tag.to_be_bytes(), &[0]]);
    }
}
