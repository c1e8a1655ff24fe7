//! A blocking client of RabbitMQ's stream protocol, for the tests and the benchmark. It shares no code with the adapter.

use std::collections::VecDeque;
use std::io::{BufReader, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};

use crate::TEST_TIMEOUT;

pub const CONFIRM: u16 = 3;
pub const ERROR: u16 = 4;
pub const DELIVER: u16 = 8;
pub const METADATA_UPDATE: u16 = 16;
pub const CLOSE: u16 = 22;
pub const CONSUMER_UPDATE: u16 = 26;

/// Where a subscription starts: the protocol's number for the kind, and an offset or a time.
pub type Start = (u16, Option<u64>);
pub const FIRST: Start = (1, None);
pub const LAST: Start = (2, None);
pub const NEXT: Start = (3, None);

/// A response code other than that for success.
pub type Outcome<T> = Result<T, u16>;

/// The fields of a frame that is being written.
#[derive(Default)]
pub struct Fields(pub Vec<u8>);

impl Fields {
    pub fn raw(mut self, bytes: impl AsRef<[u8]>) -> Self {
        self.0.extend_from_slice(bytes.as_ref());
        self
    }

    pub fn u16(self, number: u16) -> Self {
        self.raw(number.to_be_bytes())
    }

    pub fn u32(self, number: usize) -> Self {
        self.raw((number as u32).to_be_bytes())
    }

    pub fn u64(self, number: u64) -> Self {
        self.raw(number.to_be_bytes())
    }

    pub fn text(self, text: &str) -> Self {
        self.u16(text.len() as u16).raw(text)
    }

    pub fn texts(self, texts: &[&str]) -> Self {
        texts.iter().fold(self.u32(texts.len()), |fields, text| fields.text(text))
    }

    pub fn pairs(self, pairs: &[(&str, &str)]) -> Self {
        pairs.iter().fold(self.u32(pairs.len()), |fields, (name, value)| fields.text(name).text(value))
    }

    pub fn start(self, (kind, at): Start) -> Self {
        at.into_iter().fold(self.u16(kind), Self::u64)
    }
}

pub fn fields() -> Fields {
    Fields::default()
}

/// The fields of a frame that has come.
pub struct Received {
    bytes: Vec<u8>,
    at: usize,
}

impl Received {
    pub fn take(&mut self, len: usize) -> &[u8] {
        self.at += len;
        &self.bytes[self.at - len..self.at]
    }

    pub fn number(&mut self, width: usize) -> u64 {
        self.take(width).iter().fold(0, |number, &byte| number << 8 | u64::from(byte))
    }

    pub fn text(&mut self) -> String {
        let len = self.number(2) as usize;
        String::from_utf8(self.take(len).to_vec()).expect("text")
    }

    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> T) -> Vec<T> {
        (0..self.number(4)).map(|_| item(self)).collect()
    }
}

/// A chunk whose checksum is right.
pub struct Chunk {
    pub subscription: u8,
    pub offset: u64,
    pub messages: u64,
    /// Milliseconds since the Unix epoch.
    pub time: u64,
    frame: Received,
}

impl Chunk {
    /// Its entries as they came.
    pub fn data(&self) -> &[u8] {
        &self.frame.bytes[self.frame.at..]
    }

    /// Its messages, unless it has a sub-batch.
    pub fn entries(&self) -> impl Iterator<Item = &[u8]> {
        let mut rest = self.data();
        std::iter::from_fn(move || {
            let len = u32::from_be_bytes(rest.split_off(..4)?.try_into().ok()?);
            Some(rest.split_off(..len as usize).expect("a whole message"))
        })
    }
}

/// An AMQP message with this body and nothing else.
pub fn data(body: impl AsRef<[u8]>) -> Vec<u8> {
    fields().raw([0, 0x53, 0x75, 0xb0]).u32(body.as_ref().len()).raw(body).0
}

/// A message as an entry of a publish frame, after its id.
pub fn entry(message: impl AsRef<[u8]>) -> Vec<u8> {
    fields().u32(message.as_ref().len()).raw(message).0
}

pub struct StreamClient {
    socket: BufReader<TcpStream>,
    /// The frames that came while another was awaited, with their keys.
    early: VecDeque<(u16, Received)>,
    /// The host and port that the broker has advertised.
    pub advertised: String,
}

impl StreamClient {
    pub fn connect(address: impl ToSocketAddrs) -> Self {
        Self::log_in(address, "guest", "guest", 0).expect("a login")
    }

    pub fn log_in(address: impl ToSocketAddrs, user: &str, password: &str, heartbeat: usize) -> Outcome<Self> {
        let socket = TcpStream::connect(address).expect("a connection");
        socket
            .set_nodelay(true)
            .and_then(|()| socket.set_read_timeout(Some(TEST_TIMEOUT)))
            .expect("a socket's options");
        let mut client = Self {
            socket: BufReader::with_capacity(1 << 16, socket),
            early: VecDeque::new(),
            advertised: String::new(),
        };
        client.call(17, fields().pairs(&[("product", "tests")]))?;
        client.call(18, fields())?;
        client.call(19, fields().text("PLAIN").raw(entry(format!("\0{user}\0{password}"))))?;
        let frame_max = client.expect(20).number(4) as usize;
        client.send(0x8014, 1, fields().u32(frame_max).u32(heartbeat));
        let mut properties = client.call(21, fields().text("/"))?.list(|it| (it.text(), it.text()));
        properties.sort();
        client.advertised = format!("{}:{}", properties[0].1, properties[1].1);
        Ok(client)
    }

    pub fn write(&mut self, bytes: &[u8]) {
        self.socket.get_mut().write_all(bytes).expect("an open connection");
    }

    pub fn send(&mut self, key: u16, version: u16, rest: Fields) {
        self.write(&fields().u32(4 + rest.0.len()).u16(key).u16(version).raw(rest.0).0);
    }

    /// The next frame with its key, or `None` at the end of the connection.
    pub fn read(&mut self) -> Option<(u16, Received)> {
        let mut size = [0; 4];
        self.socket
            .read_exact(&mut size)
            .inspect_err(|error| assert!(error.kind() != std::io::ErrorKind::WouldBlock, "no frame came"))
            .ok()?;
        let mut frame = Received { bytes: vec![0; u32::from_be_bytes(size) as usize], at: 0 };
        self.socket.read_exact(&mut frame.bytes).ok()?;
        Some(((frame.number(4) >> 16) as u16, frame))
    }

    /// The next frame with one of these keys. Others are kept for later.
    #[track_caller]
    pub fn expect_any(&mut self, keys: &[u16]) -> (u16, Received) {
        let early = self.early.iter().position(|(key, _)| keys.contains(key));
        let mut found = early.and_then(|index| self.early.remove(index));
        while found.as_ref().is_none_or(|(key, _)| !keys.contains(key)) {
            self.early.extend(found);
            found = Some(self.read().expect("an open connection"));
        }
        found.expect("a frame")
    }

    #[track_caller]
    pub fn expect(&mut self, key: u16) -> Received {
        self.expect_any(&[key]).1
    }

    /// Whether a frame with this key has come before the answer to a request that is sent now.
    pub fn has_received(&mut self, key: u16) -> bool {
        let _ = self.call(18, fields());
        self.early.iter().any(|(early, _)| *early == key)
    }

    #[track_caller]
    pub fn call(&mut self, key: u16, rest: Fields) -> Outcome<Received> {
        self.send(key, 1, fields().u32(1).raw(rest.0));
        let mut response = self.expect(key | 0x8000);
        match response.number(6) as u16 {
            1 => Ok(response),
            code => Err(code),
        }
    }

    pub fn create(&mut self, stream: &str, arguments: &[(&str, &str)]) -> Outcome<()> {
        self.call(13, fields().text(stream).pairs(arguments)).map(drop)
    }

    pub fn delete(&mut self, stream: &str) -> Outcome<()> {
        self.call(14, fields().text(stream)).map(drop)
    }

    pub fn declare_publisher(&mut self, id: u8, name: &str, stream: &str) -> Outcome<()> {
        self.call(1, fields().raw([id]).text(name).text(stream)).map(drop)
    }

    /// Sends one frame, and waits for the confirms. The entries have the ids from `first_id` on.
    #[track_caller]
    pub fn publish(&mut self, publisher: u8, first_id: u64, entries: &[Vec<u8>]) -> Outcome<()> {
        let head = fields().raw([publisher]).u32(entries.len());
        self.send(2, 1, entries.iter().zip(first_id..).fold(head, |all, (entry, id)| all.u64(id).raw(entry)));
        let mut confirmed = Vec::new();
        while confirmed.len() < entries.len() {
            let (key, mut answer) = self.expect_any(&[CONFIRM, ERROR]);
            assert_eq!(answer.take(1), [publisher]);
            match key {
                CONFIRM => confirmed.extend(answer.list(|it| it.number(8))),
                _ => return Err(answer.list(|it| it.number(10) as u16)[0]),
            }
        }
        assert!(confirmed.into_iter().eq((first_id..).take(entries.len())), "other ids are confirmed");
        Ok(())
    }

    pub fn subscribe(
        &mut self,
        id: u8,
        stream: &str,
        start: Start,
        credit: u16,
        properties: &[(&str, &str)],
    ) -> Outcome<()> {
        self.call(7, fields().raw([id]).text(stream).start(start).u16(credit).pairs(properties)).map(drop)
    }

    pub fn credit(&mut self, id: u8, credit: u16) {
        self.send(9, 1, fields().raw([id]).u16(credit));
    }

    #[track_caller]
    pub fn chunk(&mut self) -> Chunk {
        let mut frame = self.expect(DELIVER);
        let [subscription, _magic, _entries, messages, time, _epoch, offset, checksum, len, _trailer] =
            [1, 2, 2, 4, 8, 8, 8, 4, 4, 8].map(|width| frame.number(width));
        frame.bytes.truncate(frame.at + len as usize);
        let chunk = Chunk { subscription: subscription as u8, offset, messages, time, frame };
        assert_eq!(u64::from(crc32fast::hash(chunk.data())), checksum, "the chunk's checksum");
        chunk
    }

    pub fn store_offset(&mut self, stream: &str, name: &str, offset: u64) {
        self.send(10, 1, fields().text(name).text(stream).u64(offset));
    }

    pub fn stored_offset(&mut self, stream: &str, name: &str) -> Outcome<u64> {
        Ok(self.call(11, fields().text(name).text(stream))?.number(8))
    }

    pub fn highest_id(&mut self, stream: &str, name: &str) -> Outcome<u64> {
        Ok(self.call(5, fields().text(name).text(stream))?.number(8))
    }

    /// The address of a stream's leader, and then those of its replicas.
    pub fn locate(&mut self, stream: &str) -> Vec<String> {
        self.send(15, 1, fields().u32(1).texts(&[stream]));
        let mut response = self.expect(0x800f);
        response.take(4);
        let nodes = response.list(|it| (it.number(2), format!("{}:{}", it.text(), it.number(4))));
        let (_, _, _, leader) = (response.number(4), response.text(), response.number(2), response.number(2));
        let references = [vec![leader], response.list(|it| it.number(2))].concat();
        references
            .iter()
            .filter_map(|wanted| nodes.iter().find(|(node, _)| node == wanted))
            .map(|(_, at)| at.clone())
            .collect()
    }
}
