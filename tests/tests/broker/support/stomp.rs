//! STOMP on any stream, for seeing exactly what comes back.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use crossdock_tests::{Broker, TEST_TIMEOUT};

pub(crate) const CONNECT: &str = "CONNECT\naccept-version:1.2\nhost:/\nlogin:guest\npasscode:guest\n\n\0";

/// A socket to the listener with this name in the log, such as `"stomp+tls"`.
pub(crate) fn dial(broker: &Broker, listener: &str) -> TcpStream {
    let socket = TcpStream::connect(broker.address(listener)).unwrap();
    socket.set_nodelay(true).unwrap();
    socket.set_read_timeout(Some(TEST_TIMEOUT)).unwrap();
    socket.set_write_timeout(Some(TEST_TIMEOUT)).unwrap();
    socket
}

/// `head` is the command and the headers, without the last line end.
pub(crate) fn frame(head: &str, body: impl AsRef<[u8]>) -> Vec<u8> {
    let body = body.as_ref();
    [format!("{head}\ncontent-length:{}\n\n", body.len()).as_bytes(), body, b"\0"].concat()
}

/// Its headers are still escaped.
#[derive(Debug)]
pub(crate) struct Frame {
    pub(crate) command: String,
    pub(crate) headers: Vec<(String, String)>,
    pub(crate) body: Vec<u8>,
}

impl Frame {
    pub(crate) fn get(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(found, _)| found == name).map(|(_, value)| value.as_str())
    }

    #[track_caller]
    pub(crate) fn header(&self, name: &str) -> &str {
        self.get(name).unwrap_or_else(|| panic!("no {name} in {self:?}"))
    }

    pub(crate) fn text(&self) -> &str {
        str::from_utf8(&self.body).unwrap()
    }
}

pub(crate) struct Stomp<S = TcpStream> {
    pub(crate) stream: BufReader<S>,
    /// Those that came while a receipt was awaited.
    pub(crate) early: Vec<Frame>,
}

impl Stomp {
    /// Logged in with version 1.2.
    pub(crate) fn connect(broker: &Broker) -> Self {
        Self::connect_with(broker, CONNECT)
    }

    #[track_caller]
    pub(crate) fn connect_with(broker: &Broker, connect: &str) -> Self {
        let mut client = Self::over(dial(broker, "stomp"));
        client.write(connect);
        client.expect("CONNECTED");
        client
    }
}

impl<S: Read + Write> Stomp<S> {
    pub(crate) fn over(stream: S) -> Self {
        Self { stream: BufReader::new(stream), early: Vec::new() }
    }

    pub(crate) fn write(&mut self, bytes: impl AsRef<[u8]>) {
        self.stream.get_mut().write_all(bytes.as_ref()).unwrap();
    }

    /// Sends a frame and waits for its receipt.
    #[track_caller]
    pub(crate) fn call(&mut self, head: &str, body: impl AsRef<[u8]>) {
        self.write(frame(&format!("{head}\nreceipt:call"), body));
        loop {
            let frame = self.read().expect("a receipt");
            if frame.command != "MESSAGE" {
                return assert_eq!((&*frame.command, frame.get("receipt-id")), ("RECEIPT", Some("call")), "{frame:?}");
            }
            self.early.push(frame);
        }
    }

    #[track_caller]
    pub(crate) fn send(&mut self, destination: &str, bodies: &[&str]) {
        for body in bodies.iter() {
            self.call(&format!("SEND\ndestination:{destination}"), body);
        }
    }

    /// With the id 1. `destination` may be followed by more headers.
    #[track_caller]
    pub(crate) fn subscribe(&mut self, destination: &str) {
        self.call(&format!("SUBSCRIBE\nid:1\ndestination:{destination}"), "");
    }

    #[track_caller]
    pub(crate) fn expect(&mut self, command: &str) -> Frame {
        let frame = if self.early.is_empty() { self.read().expect("an open connection") } else { self.early.remove(0) };
        assert_eq!(frame.command, command, "{frame:?}");
        frame
    }

    #[track_caller]
    pub(crate) fn message(&mut self, text: &str) -> Frame {
        let message = self.expect("MESSAGE");
        assert_eq!(message.text(), text);
        message
    }

    /// An ERROR frame with `mention` in its body, and then the close.
    #[track_caller]
    pub(crate) fn error(&mut self, mention: &str) -> Frame {
        let error = self.expect("ERROR");
        assert!(error.text().contains(mention), "{:?} does not mention {mention:?}", error.text());
        assert!(self.read().is_none(), "the connection stayed open");
        error
    }

    /// `None` at the end of the stream.
    pub(crate) fn read(&mut self) -> Option<Frame> {
        let mut lines = (&mut self.stream).split(b'\n').map(|line| String::from_utf8(line.unwrap()).unwrap());
        let command = lines.find(|line| !line.is_empty())?;
        let header = |line: String| line.split_once(':').map(|(name, value)| (name.to_owned(), value.to_owned()));
        let mut frame = Frame { command, headers: lines.map_while(header).collect(), body: Vec::new() };
        frame.body.resize(frame.get("content-length").map_or(0, |len| len.parse().unwrap()) + 1, 1);
        self.stream.read_exact(&mut frame.body).unwrap();
        assert_eq!(frame.body.pop(), Some(0));
        Some(frame)
    }
}
