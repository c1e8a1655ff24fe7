//! Just enough of a blocking AMQP 1.0 client: one session with one link, and messages of one frame.

use std::io::{BufReader, BufWriter, Read, Write};
use std::net::TcpStream;

const FLOW: u8 = 0x13;
const TRANSFER: u8 = 0x14;
const DISPOSITION: u8 = 0x15;
const ACCEPTED: &[u8] = b"\0\x53\x24\x45";

/// A receiver's credit.
const CREDIT: u32 = 2000;

pub(crate) struct Link {
    reader: BufReader<TcpStream>,
    writer: BufWriter<TcpStream>,
    frame: Vec<u8>,
    /// How many messages it has sent or received.
    count: u32,
    /// A sender may go on up to these counts, by its link's credit and its session's window.
    limits: [u32; 2],
    /// How many messages are accepted.
    pub(crate) accepted: u64,
}

fn uint(number: u32) -> Vec<u8> {
    [&[0x70][..], &number.to_be_bytes()].concat()
}

fn text(code: u8, text: &str) -> Vec<u8> {
    [&[code, text.len() as u8], text.as_bytes()].concat()
}

fn described(code: u8, fields: &[&[u8]]) -> Vec<u8> {
    let encoded = fields.concat();
    [&[0, 0x53, code, 0xc0, encoded.len() as u8 + 1, fields.len() as u8][..], &encoded].concat()
}

/// The first fields of a performative, as far as they are numbers, flags or null.
fn numbers(frame: &[u8]) -> [Option<u32>; 7] {
    let mut rest = &frame[if frame[3] == 0xc0 { 6 } else { 12 }..];
    [(); 7].map(|()| {
        let width = [(0x40..0x45, 0), (0x52..0x53, 1), (0x70..0x71, 4)]
            .into_iter()
            .find(|it| rest.first().is_some_and(|code| it.0.contains(code)))?
            .1;
        let field = rest.split_off(..1 + width)?;
        (field[0] != 0x40).then(|| field[1..].iter().fold(0, |number, &byte| number << 8 | u32::from(byte)))
    })
}

impl Link {
    fn attach(address: &str, queue: &str, is_receiver: bool, is_settled: bool) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_nodelay(true).unwrap();
        let reader = BufReader::with_capacity(1 << 17, stream.try_clone().unwrap());
        let writer = BufWriter::with_capacity(1 << 16, stream);
        let mut this = Self { reader, writer, frame: Vec::new(), count: 0, limits: [0; 2], accepted: 0 };
        this.exchange_headers(b"AMQP\x03\x01\0\0");
        this.write(1, &[&described(0x41, &[&text(0xa3, "PLAIN"), &text(0xa0, "\0guest\0guest")])]);
        this.await_frame(0x44);
        this.exchange_headers(b"AMQP\0\x01\0\0");
        this.write(0, &[&described(0x10, &[&text(0xa1, "measure")])]);
        this.write(0, &[&described(0x11, &[b"\x40", &uint(0), &uint(1 << 30), &uint(1 << 30)])]);
        let queue = text(0xa1, &format!("/queues/{queue}"));
        let [source, target] = [(0x28, is_receiver), (0x29, !is_receiver)]
            .map(|(code, is_queue)| described(code, &[if is_queue { &queue } else { b"\x40" }]));
        let [role, mode] = [&[0x42 - u8::from(is_receiver)][..], &[0x50, is_settled.into()]];
        this.write(
            0,
            &[&described(
                0x12,
                &[&text(0xa1, "link"), &uint(0), role, mode, b"\x40", &source, &target, b"\x40", b"\x40", &uint(0)],
            )],
        );
        this.await_frame(0x12);
        this
    }

    pub(crate) fn sender(address: &str, queue: &str, is_settled: bool) -> Self {
        Self::attach(address, queue, false, is_settled)
    }

    pub(crate) fn receiver(address: &str, queue: &str) -> Self {
        let mut this = Self::attach(address, queue, true, false);
        this.grant();
        this
    }

    fn exchange_headers(&mut self, header: &[u8; 8]) {
        self.writer.write_all(header).unwrap();
        self.flush();
        self.reader.read_exact(&mut [0; 8]).unwrap();
    }

    fn write(&mut self, kind: u8, pieces: &[&[u8]]) {
        let len = 8 + pieces.iter().map(|piece| piece.len()).sum::<usize>() as u32;
        for piece in [&len.to_be_bytes()[..], &[2, kind, 0, 0]].iter().chain(pieces) {
            self.writer.write_all(piece).unwrap();
        }
    }

    pub(crate) fn flush(&mut self) {
        self.writer.flush().unwrap();
    }

    /// Reads up to the next frame of this kind, and takes in the flows and dispositions on the way.
    fn await_frame(&mut self, wanted: u8) {
        self.flush();
        while self.read_frame() != Some(wanted) {}
    }

    fn read_frame(&mut self) -> Option<u8> {
        let mut header = [0; 8];
        self.reader.read_exact(&mut header).unwrap();
        self.frame.resize(u32::from_be_bytes(*header.first_chunk().unwrap()) as usize - 8, 0);
        self.reader.read_exact(&mut self.frame).unwrap();
        let code = *self.frame.get(2)?;
        match code {
            FLOW => {
                let [next, window, _, _, _, count, credit] = numbers(&self.frame);
                self.limits =
                    [count.zip(credit).map_or(self.limits[0], |(a, b)| a + b), next.unwrap() + window.unwrap()];
            }
            DISPOSITION => {
                assert!(self.frame.windows(3).any(|it| it == &ACCEPTED[..3]), "{}", self.frame.escape_ascii());
                let [_, first, last, ..] = numbers(&self.frame);
                self.accepted += u64::from(last.or(first).unwrap() - first.unwrap() + 1);
            }
            0x16..=0x18 => panic!("{}", self.frame.escape_ascii()),
            _ => {}
        }
        Some(code)
    }

    /// A durable message is sent unsettled.
    pub(crate) fn send(&mut self, body: &[u8], is_durable: bool) {
        while self.limits.iter().any(|&limit| self.count >= limit) {
            self.await_frame(FLOW);
        }
        let id = self.count.to_be_bytes();
        let (settled, durable) = ([0x41 + u8::from(is_durable)], [0x42 - u8::from(is_durable)]);
        let len = (body.len() as u32).to_be_bytes();
        self.write(
            0,
            &[
                b"\0\x53\x14\xc0\x0f\x05\x43\x70",
                &id,
                b"\xa0\x04",
                &id,
                b"\x43",
                &settled,
                b"\0\x53\x70\xc0\x02\x01",
                &durable,
                b"\0\x53\x75\xb0",
                &len,
                body,
            ],
        );
        self.count += 1;
    }

    pub(crate) fn await_outcome(&mut self) {
        self.await_frame(DISPOSITION);
    }

    /// The end of the next message.
    pub(crate) fn body(&mut self, len: usize) -> &[u8] {
        while self.read_frame() != Some(TRANSFER) {}
        self.count += 1;
        &self.frame[self.frame.len() - len..]
    }

    /// Accepts all that has come, and renews the credit.
    pub(crate) fn accept_all(&mut self) {
        self.write(
            0,
            &[&described(
                DISPOSITION,
                &[b"\x41", &uint(self.accepted as u32), &uint(self.count - 1), b"\x41", ACCEPTED],
            )],
        );
        self.accepted = self.count.into();
        self.grant();
    }

    fn grant(&mut self) {
        let [count, window, zero, credit] = [self.count, 1 << 30, 0, CREDIT].map(uint);
        self.write(0, &[&described(FLOW, &[&count, &window, &zero, &window, &zero, &count, &credit])]);
        self.flush();
    }
}
