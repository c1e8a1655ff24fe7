//! Just enough of a blocking gRPC client to keep a broker busy from one thread: one call, on HTTP/2 by hand. A stock
//! client takes more time for each message than the broker does, and would be what is measured.

use std::io::{BufReader, BufWriter, Read, Write};
use std::net::TcpStream;

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const SETTINGS: u8 = 4;
const PING: u8 = 6;
const WINDOW_UPDATE: u8 = 8;
const ACK: u8 = 1;
const END_HEADERS: u8 = 4;

/// HTTP/2's initial flow-control window.
const FIRST_WINDOW: i64 = 65_535;
const FIRST_FRAME_BYTES: usize = 16_384;
const OUR_WINDOW: u32 = 16 << 20;

pub(crate) struct Call {
    reader: BufReader<TcpStream>,
    writer: BufWriter<TcpStream>,
    /// What may be sent on the connection, and on the stream.
    windows: [i64; 2],
    frame_bytes: usize,
    received: Vec<u8>,
    /// How much of `received` has been handed out, and how much the broker has yet to be told of.
    used: usize,
    unreported: u32,
}

impl Call {
    pub(crate) fn open(address: &str, method: &str) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_nodelay(true).unwrap();
        let reader = BufReader::with_capacity(1 << 17, stream.try_clone().unwrap());
        let writer = BufWriter::with_capacity(1 << 16, stream);
        let windows = [FIRST_WINDOW; 2];
        let frame_bytes = FIRST_FRAME_BYTES;
        let mut this = Self { reader, writer, windows, frame_bytes, received: Vec::new(), used: 0, unreported: 0 };
        this.writer.write_all(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n").unwrap();
        this.frame(SETTINGS, 0, 0, &[&[0, 4][..], &OUR_WINDOW.to_be_bytes()].concat());
        this.frame(WINDOW_UPDATE, 0, 0, &OUR_WINDOW.to_be_bytes());
        let path = format!("/crossdock.v1.Broker/{method}");
        let headers = [
            (":method", "POST"),
            (":scheme", "http"),
            (":path", &path),
            (":authority", address),
            ("content-type", "application/grpc"),
        ];
        let literal = |(name, value): (&str, &str)| {
            [&[0, name.len() as u8], name.as_bytes(), &[value.len() as u8], value.as_bytes()].concat()
        };
        this.frame(HEADERS, END_HEADERS, 1, &headers.map(literal).concat());
        this
    }

    fn frame(&mut self, kind: u8, flags: u8, stream: u8, payload: &[u8]) {
        let [_, high, middle, low] = (payload.len() as u32).to_be_bytes();
        self.writer.write_all(&[high, middle, low, kind, flags, 0, 0, 0, stream]).unwrap();
        self.writer.write_all(payload).unwrap();
    }

    fn read_frame(&mut self) {
        if self.reader.buffer().is_empty() {
            self.writer.flush().unwrap();
        }
        let mut head = [0; 9];
        self.reader.read_exact(&mut head).unwrap();
        let len = u32::from_be_bytes([0, head[0], head[1], head[2]]);
        let kind = head[3];
        let flags = head[4];
        let start = self.received.len();
        self.received.resize(start + len as usize, 0);
        self.reader.read_exact(&mut self.received[start..]).unwrap();
        if kind == DATA {
            self.unreported += len;
            if self.unreported > OUR_WINDOW / 4 {
                let count = std::mem::take(&mut self.unreported).to_be_bytes();
                for stream in 0..2 {
                    self.frame(WINDOW_UPDATE, 0, stream, &count);
                }
            }
            return;
        }
        let payload = self.received.split_off(start);
        let number = |bytes: &[u8]| u32::from_be_bytes(bytes.try_into().unwrap());
        match (kind, flags) {
            (SETTINGS, ACK) | (HEADERS, END_HEADERS) => {}
            (SETTINGS, _) => {
                for setting in payload.chunks(6) {
                    match setting[1] {
                        4 => self.windows[1] += i64::from(number(&setting[2..])) - FIRST_WINDOW,
                        5 => self.frame_bytes = number(&setting[2..]) as usize,
                        _ => {}
                    }
                }
                self.frame(SETTINGS, ACK, 0, &[]);
            }
            (PING, _) => self.frame(PING, ACK, 0, &payload),
            (WINDOW_UPDATE, _) => self.windows[usize::from(head[8])] += i64::from(number(&payload)),
            _ => panic!("the broker ended the call with a frame of type {kind}"),
        }
    }

    pub(crate) fn send(&mut self, request: &[u8]) {
        let whole = [&[0][..], &(request.len() as u32).to_be_bytes(), request].concat();
        let mut rest = &whole[..];
        while !rest.is_empty() {
            let len = (self.windows[0].min(self.windows[1]) as usize).min(self.frame_bytes).min(rest.len());
            if len == 0 {
                self.read_frame();
                continue;
            }
            self.frame(DATA, 0, 1, rest.split_off(..len).unwrap());
            for window in self.windows.iter_mut() {
                *window -= len as i64;
            }
        }
    }

    pub(crate) fn flush(&mut self) {
        self.writer.flush().unwrap();
    }

    pub(crate) fn response(&mut self) -> &[u8] {
        self.received.drain(..self.used);
        let end = |bytes: &[u8]| Some(5 + u32::from_be_bytes(bytes.get(1..5)?.try_into().unwrap()) as usize);
        self.used = loop {
            match end(&self.received) {
                Some(end) if end <= self.received.len() => break end,
                _ => self.read_frame(),
            }
        };
        &self.received[5..self.used]
    }
}

fn write_varint(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

/// Protobuf's fields, for numbers below 16.
pub(crate) fn write_number(out: &mut Vec<u8>, field: u8, value: u64) {
    out.push(field << 3);
    write_varint(out, value);
}

pub(crate) fn write_bytes(out: &mut Vec<u8>, field: u8, bytes: &[u8]) {
    out.push(field << 3 | 2);
    write_varint(out, bytes.len() as u64);
    out.extend_from_slice(bytes);
}

/// The fields with this number, which are messages or bytes.
pub(crate) fn each(mut message: &[u8], field: u64) -> impl Iterator<Item = &[u8]> {
    fn varint(bytes: &mut &[u8]) -> Option<u64> {
        let digits = bytes.split_off(..=bytes.iter().position(|&byte| byte < 0x80)?)?;
        Some(digits.iter().rev().fold(0, |value, &digit| value << 7 | u64::from(digit & 0x7f)))
    }
    std::iter::from_fn(move || {
        loop {
            let key = varint(&mut message)?;
            let value = varint(&mut message)?;
            let bytes = if key & 7 == 2 { message.split_off(..value as usize)? } else { &[] };
            if key >> 3 == field {
                return Some(bytes);
            }
        }
    })
}
