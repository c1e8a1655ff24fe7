//! Just enough of a blocking STOMP client, for bodies without a NUL.

use std::io::{BufRead, BufReader, BufWriter, Write};
use std::net::TcpStream;

pub(crate) struct Session {
    reader: BufReader<TcpStream>,
    writer: BufWriter<TcpStream>,
    frame: Vec<u8>,
}

impl Session {
    pub(crate) fn open(address: &str) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_nodelay(true).unwrap();
        let reader = BufReader::with_capacity(1 << 17, stream.try_clone().unwrap());
        let mut this = Self { reader, writer: BufWriter::with_capacity(1 << 16, stream), frame: Vec::new() };
        this.call("CONNECT\naccept-version:1.2\nhost:/\nlogin:guest\npasscode:guest\n\n\0", b"CONNECTED");
        this
    }

    fn call(&mut self, frame: &str, answer: &[u8]) {
        self.writer.write_all(frame.as_bytes()).unwrap();
        self.flush();
        self.read(answer);
    }

    /// Returns the frame without its NUL.
    fn read(&mut self, command: &[u8]) -> &[u8] {
        self.frame.clear();
        self.reader.read_until(0, &mut self.frame).unwrap();
        assert!(self.frame.trim_ascii_start().starts_with(command), "{}", self.frame.escape_ascii());
        &self.frame[..self.frame.len() - 1]
    }

    pub(crate) fn subscribe(&mut self, destination: &str) {
        self.call(&format!("SUBSCRIBE\nid:s\ndestination:{destination}\nreceipt:r\n\n\0"), b"RECEIPT");
    }

    pub(crate) fn send(&mut self, destination: &str, body: &[u8]) {
        for piece in [b"SEND\ndestination:", destination.as_bytes(), b"\n\n", body, b"\0"] {
            self.writer.write_all(piece).unwrap();
        }
    }

    /// The end of the next message.
    pub(crate) fn body(&mut self, len: usize) -> &[u8] {
        let frame = self.read(b"MESSAGE");
        &frame[frame.len() - len..]
    }

    pub(crate) fn flush(&mut self) {
        self.writer.flush().unwrap();
    }
}
