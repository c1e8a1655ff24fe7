//! A blocking client of RocketMQ's remoting protocol. It has only requests that change nothing.

use std::io::{self, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::ops::Range;
use std::time::Duration;
use std::{fmt, thread};

use anyhow::{Context, Result, anyhow, bail};
use crossdock_rocketmq_format::frame::{self, Frame, Malformed};
use crossdock_rocketmq_format::names::TOOLS_GROUP;
use crossdock_rocketmq_format::refusal::Code;
use crossdock_rocketmq_format::stored::StoredMessage;
use crossdock_rocketmq_format::writer::{HeaderWriter, Kind};
use serde::de::DeserializeOwned;

use super::json;

const PULL: i32 = 11;
const END_OF_QUEUE: i32 = 30;
const START_OF_QUEUE: i32 = 31;

/// In a pull's `sysFlag`: it has its own filter, and neither commits nor waits.
const HAS_FILTER: &str = "4";

/// The outcomes that ask a client to come back: a full thread pool, and flow control.
const BUSY: [i32; 2] = [Code::Busy as i32, 215];
const BUSY_PAUSES_MS: [u64; 6] = [50, 200, 500, 1000, 3000, 5000];

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub(super) struct Login {
    pub access_key: String,
    pub secret: String,
}

/// The other side has answered with an error.
#[derive(Debug)]
pub(super) struct Refused {
    pub code: i32,
    remark: String,
}

/// The connection has failed, so there is no use in asking for other things.
#[derive(Debug)]
pub(super) struct Lost(String);

impl fmt::Display for Refused {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "RocketMQ refuses with code {}: {}", self.code, self.remark.lines().next().unwrap_or_default())
    }
}

impl std::error::Error for Refused {}

impl fmt::Display for Lost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot talk to RocketMQ at {}", self.0)
    }
}

/// It dials on first use.
pub(super) struct Connection {
    address: String,
    login: Option<Login>,
    socket: Option<TcpStream>,
    last_opaque: i32,
}

impl Connection {
    pub(super) fn new(address: &str, login: Option<&Login>) -> Self {
        Self { address: address.to_owned(), login: login.cloned(), socket: None, last_opaque: 0 }
    }

    /// Another connection to the same place.
    pub(super) fn sibling(&self) -> Self {
        Self::new(&self.address, self.login.as_ref())
    }

    fn dial(&self) -> io::Result<TcpStream> {
        // RocketMQ puts no brackets around an IPv6 address.
        let parts = self.address.rsplit_once(':').and_then(|(host, port)| Some((host, port.parse::<u16>().ok()?)));
        let (host, port) = parts.ok_or_else(|| io::Error::other("expected HOST:PORT"))?;
        let mut outcome = Err(io::Error::other("the name has no address"));
        for address in (host.trim_matches(['[', ']']), port).to_socket_addrs()? {
            outcome = outcome.or_else(|_| TcpStream::connect_timeout(&address, CONNECT_TIMEOUT));
        }
        let socket = outcome?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(ANSWER_TIMEOUT))?;
        socket.set_write_timeout(Some(ANSWER_TIMEOUT)).map(|()| socket)
    }

    fn exchange(&mut self, code: i32, fields: &[(&str, &str)]) -> io::Result<Frame<'static>> {
        let fields = fields.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        let mut request = Frame { fields, ..Frame::default() };
        self.login.iter().for_each(|login| request.sign(&login.access_key, login.secret.as_bytes()));
        self.last_opaque = self.last_opaque % i32::MAX + 1;
        let mut encoded = Vec::new();
        let mut header = HeaderWriter::new(&mut encoded, Kind::Request, code, self.last_opaque);
        request.fields.iter().for_each(|(name, value)| header.text(name, value));
        header.finish("", 0);

        let mut socket = self.socket.take().map_or_else(|| self.dial(), Ok)?;
        socket.write_all(&encoded)?;
        loop {
            let frame = read_frame(&mut socket).map_err(|error| match error.kind() {
                io::ErrorKind::WouldBlock => io::Error::other(format!("no answer in {ANSWER_TIMEOUT:?}")),
                io::ErrorKind::UnexpectedEof => io::Error::other("it has closed the connection"),
                _ => error,
            })?;
            if frame.is_response() && frame.opaque == self.last_opaque {
                self.socket = Some(socket);
                return Ok(frame);
            }
        }
    }

    /// Fails unless the outcome is success, or one of `accepted`.
    fn call(&mut self, code: i32, fields: &[(&str, &str)], accepted: &[Code]) -> Result<Frame<'static>> {
        let mut pauses = BUSY_PAUSES_MS.into_iter();
        loop {
            let was_idle = self.socket.is_some();
            // RocketMQ closes a connection that has been idle.
            let answer = self
                .exchange(code, fields)
                .or_else(|error| if was_idle { self.exchange(code, fields) } else { Err(error) });
            let answer = answer.with_context(|| Lost(self.address.clone()))?;
            match pauses.next().filter(|_| BUSY.contains(&answer.code)) {
                Some(pause) => thread::sleep(Duration::from_millis(pause)),
                None if [Code::Success].iter().chain(accepted).any(|&code| code as i32 == answer.code) => {
                    return Ok(answer);
                }
                None => bail!(Refused { code: answer.code, remark: answer.remark.into() }),
            }
        }
    }

    /// Asks for one of the tables that take no fields.
    pub(super) fn table<T: DeserializeOwned>(&mut self, code: i32) -> Result<T> {
        json::parse(&self.call(code, &[], &[])?.body)
            .with_context(|| format!("cannot read the answer to request {code}"))
    }

    /// The offsets that a queue has now.
    pub(super) fn offsets(&mut self, topic: &str, queue: u32) -> Result<Range<u64>> {
        let mut ask =
            |code| number(&self.call(code, &[("topic", topic), ("queueId", &queue.to_string())], &[])?, "offset");
        let end = ask(END_OF_QUEUE)?;
        Ok(if end == 0 { 0..0 } else { ask(START_OF_QUEUE)?.min(end)..end })
    }

    /// Gives `take` the messages at these offsets, in order. It passes over what RocketMQ cannot give.
    pub(super) fn read(
        &mut self,
        (topic, queue): (&str, u32),
        offsets: Range<u64>,
        mut take: impl FnMut(StoredMessage<'_>) -> Result<()>,
    ) -> Result<()> {
        let mut offset = offsets.start;
        while offset < offsets.end {
            let fields = [
                ("consumerGroup", TOOLS_GROUP),
                ("topic", topic),
                ("queueId", &queue.to_string()),
                ("queueOffset", &offset.to_string()),
                ("maxMsgNums", "256"),
                ("sysFlag", HAS_FILTER),
                ("commitOffset", "0"),
                ("suspendTimeoutMillis", "0"),
                ("subscription", "*"),
                ("expressionType", "TAG"),
                ("subVersion", "0"),
            ];
            let answer = self.call(PULL, &fields, &[Code::NothingNew, Code::NothingMatched, Code::OffsetMoved])?;
            let messages = StoredMessage::all_in(&answer.body)
                .with_context(|| format!("the messages from offset {offset} on are malformed"))?;
            messages
                .into_iter()
                .filter(|it| (offset..offsets.end).contains(&it.head.offset))
                .try_for_each(&mut take)?;
            match number(&answer, "nextBeginOffset")? {
                next if next > offset => offset = next,
                _ => break,
            }
        }
        Ok(())
    }
}

/// RocketMQ says -1 for an offset that it does not have.
fn number(answer: &Frame<'_>, field: &str) -> Result<u64> {
    answer.number::<i64>(field).map(|number| number.max(0) as u64).map_err(|refusal| anyhow!(refusal.remark))
}

fn read_frame(socket: &mut TcpStream) -> io::Result<Frame<'static>> {
    let malformed = |Malformed(problem)| io::Error::other(format!("this is not its remoting protocol: {problem}"));
    let mut head = vec![0; 8];
    socket.read_exact(&mut head)?;
    let (len, body_at) = frame::lengths(&head).map_err(malformed)?.unwrap_or((8, 8));
    head.resize(body_at, 0);
    socket.read_exact(&mut head[8..])?;
    let mut body = vec![0; len - body_at];
    socket.read_exact(&mut body)?;
    Ok(Frame { body: body.into(), ..Frame::parse_header(&head).map_err(malformed)?.into_owned() })
}
