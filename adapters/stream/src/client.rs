//! The client's side of the protocol, as far as copying another broker's stream needs it.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};

use crossdock_amqp10_format::{Incoming, STREAM_ENTRY};
use crossdock_core::{Draft, Socket, Transport};

use crate::codec::entry::Content;
use crate::codec::frame::{self, *};
use crate::fault::Code;

/// The most that a chunk may take, packed or unpacked.
const MAX_CHUNK: usize = 512 << 20;

/// Chunks that may be on their way. They wait in the socket, not in memory.
const CREDITS: u16 = 64;

const USER_CHUNK: u8 = 0;

pub struct Client {
    socket: Socket,
    /// The id of the subscription. There is one at a time.
    subscription: u8,
    /// What has come ahead of an answer.
    chunks: VecDeque<Vec<u8>>,
}

/// The offsets of a stream's first chunk and of its last message. Older brokers do not tell the second.
pub struct Bounds {
    pub first: u64,
    pub last: Option<u64>,
}

fn malformed() -> io::Error {
    io::Error::new(ErrorKind::InvalidData, "it does not speak the stream protocol, or has sent a damaged chunk")
}

impl Client {
    pub async fn open(transport: Box<dyn Transport>, name: &str, login: (&str, &str), vhost: &str) -> io::Result<Self> {
        let mut client = Self { socket: Socket::new(transport), subscription: 0, chunks: VecDeque::new() };
        client.call(PEER_PROPERTIES, |it| _ = it.pairs(&[("product", "crossdock"), ("connection_name", name)])).await?;
        client.call(SASL_HANDSHAKE, |_| {}).await?;
        let plain = format!("\0{}\0{}", login.0, login.1);
        client
            .call(SASL_AUTHENTICATE, |it| _ = it.string("PLAIN").u32(plain.len() as u32).raw(plain.as_bytes()))
            .await?;
        let frame_max = match client.frame().await? {
            (TUNE, fields) => Reader(&fields).u32().ok_or_else(malformed)?,
            _ => return Err(malformed()),
        };
        // No heartbeats, since nothing would send them while the caller is busy.
        frame::write(client.socket.output.buffer(), TUNE, |it| _ = it.u32(frame_max).u32(0));
        client.call(OPEN, |it| _ = it.string(vhost)).await?;
        Ok(client)
    }

    /// `None` if the stream is empty.
    pub async fn bounds(&mut self, stream: &str) -> io::Result<Option<Bounds>> {
        let fields = self.call(STREAM_STATS, |it| _ = it.string(stream)).await?;
        let stats = Reader(&fields).list(|it| Some((it.string()?, it.u64()?))).ok_or_else(malformed)?;
        let stat = |name| stats.iter().find(|stat| stat.0 == name && stat.1 != u64::MAX).map(|stat| stat.1);
        Ok(stat("first_chunk_id").map(|first| Bounds { first, last: stat("committed_offset") }))
    }

    /// Without an offset it starts at the last chunk. The first chunk may have messages from before the offset.
    pub async fn subscribe(&mut self, stream: &str, offset: Option<u64>) -> io::Result<()> {
        self.subscription = self.subscription.wrapping_add(1);
        let id = self.subscription;
        let request = |it: &mut Writer<'_>| {
            it.u8(id).string(stream);
            match offset {
                Some(offset) => it.u16(4).u64(offset),
                None => it.u16(2),
            };
            it.u16(CREDITS).pairs(&[]);
        };
        self.call(SUBSCRIBE, request).await.map(drop)
    }

    pub async fn unsubscribe(&mut self) -> io::Result<()> {
        let id = self.subscription;
        self.call(UNSUBSCRIBE, |it| _ = it.u8(id)).await?;
        self.chunks.clear();
        Ok(())
    }

    pub async fn close(mut self) {
        let _ = self.call(CLOSE, |it| _ = it.u16(Code::Ok as u16).string("done")).await;
    }

    pub async fn next_chunk(&mut self) -> io::Result<Chunk> {
        loop {
            while let Some(fields) = self.chunks.pop_front() {
                let id = self.subscription;
                if fields.first() == Some(&id) {
                    frame::write(self.socket.output.buffer(), CREDIT, |it| _ = it.u8(id).u16(1));
                    return Ok(Chunk(fields));
                }
            }
            let (key, fields) = self.frame().await?;
            self.handle_unasked(key, fields)?;
        }
    }

    /// Returns what follows the code in the response.
    async fn call(&mut self, key: u16, request: impl FnOnce(&mut Writer<'_>)) -> io::Result<Vec<u8>> {
        frame::write(self.socket.output.buffer(), key, |it| request(it.u32(1)));
        loop {
            let (found, fields) = self.frame().await?;
            if found == key | RESPONSE {
                let mut rest = Reader(&fields);
                return match rest.u32().and(rest.u16()).ok_or_else(malformed)? {
                    code if code == Code::Ok as u16 => Ok(rest.0.to_vec()),
                    code => Err(io::Error::other(format!("it has refused command {key} with code {code}"))),
                };
            }
            self.handle_unasked(found, fields)?;
        }
    }

    fn handle_unasked(&mut self, key: u16, fields: Vec<u8>) -> io::Result<()> {
        match key {
            DELIVER if self.chunks.len() > CREDITS.into() => return Err(malformed()),
            DELIVER => self.chunks.push_back(fields),
            METADATA_UPDATE => return Err(io::Error::other("the stream is no longer available")),
            CLOSE => return Err(io::Error::other("it has closed the connection")),
            _ => {}
        }
        Ok(())
    }

    async fn frame(&mut self) -> io::Result<(u16, Vec<u8>)> {
        loop {
            let mut input = Reader(self.socket.input.bytes());
            match input.u32().map(|size| size as usize) {
                Some(size) if !(4..=MAX_CHUNK).contains(&size) => return Err(malformed()),
                Some(size) if let Some([k1, k0, _, _, fields @ ..]) = input.take(size) => {
                    let frame = (u16::from_be_bytes([*k1, *k0]), fields.to_vec());
                    self.socket.input.consume(4 + size);
                    return Ok(frame);
                }
                _ => {}
            }
            self.socket.flush().await?;
            self.socket.fill().await?;
        }
    }
}

/// The fields of a `Deliver` frame.
pub struct Chunk(Vec<u8>);

impl Chunk {
    /// Calls `take` with the offset and the draft of each message. Stream clients get such a draft back byte for byte.
    pub fn read(&self, stream: &str, mut take: impl FnMut(u64, Draft<'_>)) -> io::Result<()> {
        let (mut offset, mut entries) = self.entries().ok_or_else(malformed)?;
        let mut scratch = Vec::new();
        let mut convert = |message: &[u8]| {
            let incoming = Incoming::of_entry(message);
            let mut draft = incoming.draft(STREAM_ENTRY, &mut scratch);
            // RabbitMQ notes there how a message from another protocol was routed.
            let noted = |name| incoming.sections.annotations.get(name)?.as_text_bytes().filter(|it| it.len() <= 255);
            draft.exchange = noted("x-exchange").unwrap_or_default();
            draft.routing_key = noted("x-routing-key").unwrap_or(stream.as_bytes());
            draft.persistent |= incoming.sections.header.is_null();
            take(offset, draft);
            offset += 1;
        };
        while !entries.0.is_empty() {
            match Content::read(&mut entries).ok_or_else(malformed)? {
                Content::Message(message) => convert(message),
                Content::SubBatch(batch) => {
                    let unpacked = batch.unpack(MAX_CHUNK).map_err(|fault| io::Error::other(fault.text))?;
                    let mut messages = Reader(&unpacked);
                    std::iter::from_fn(|| messages.bytes()).for_each(&mut convert);
                }
            }
        }
        Ok(())
    }

    /// The first offset, and the entries. `chunk.rs` has the layout.
    fn entries(&self) -> Option<(u64, Reader<'_>)> {
        let mut fields = Reader(&self.0);
        let (kind, _) = (fields.take(3)?[2], fields.take(22)?);
        let (offset, checksum, len) = (fields.u64()?, fields.u32()?, fields.u32()?);
        let data = fields.take(8).and_then(|_| fields.take(len as usize))?;
        (crc32fast::hash(data) == checksum).then_some((offset, Reader(if kind == USER_CHUNK { data } else { &[] })))
    }
}
