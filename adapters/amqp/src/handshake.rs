//! From the protocol header to `connection.open-ok`.

use amq_protocol::protocol::AMQPClass;
use amq_protocol::protocol::connection::{self, AMQPMethod as Method};
use crossdock_core::{Broker, Client, ClientInfo, Identity, Peer, Table, Value};

use crate::connection::{End, Link};
use crate::fault::{Code, Fault};
use crate::frame::{self, Frame, HEARTBEAT, METHOD};
use crate::{Amqp, table};

pub(crate) const GREETING: &[u8; 8] = b"AMQP\0\0\x09\x01";
pub(crate) const FRAME_MAX: u32 = 128 << 10;
pub(crate) const SMALLEST_FRAME_MAX: u32 = 4096;
const CHANNEL_MAX: u16 = 2047;

/// Who an anonymous client is, by name and password.
const GUEST: &str = "guest";

/// The release whose behaviour we follow. Clients choose features by it.
const RABBITMQ_VERSION: &str = "4.2.0";

/// What the two sides have agreed on.
#[derive(Clone, Copy)]
pub(crate) struct Tuning {
    pub frame_max: usize,
    pub channel_max: u16,
    pub heartbeat: u16,
    pub hears_of_cancels: bool,
    pub hears_of_blocking: bool,
}

pub(crate) async fn open(
    link: &mut Link,
    settings: &Amqp,
    peer: &Peer,
    broker: &Broker,
) -> Result<(Client, Tuning), End> {
    link.greet().await?;
    let cluster_name = broker.admin().cluster_name().unwrap_or_else(|| settings.node_name.clone());
    link.send(Method::Start(start(peer, cluster_name)));
    let Method::StartOk(login) = link.next_method().await? else { return Err(out_of_turn("start-ok")) };
    let mut info = ClientInfo::new("AMQP 0-9-1", peer.clone());
    info.properties = table::from_method(&login.client_properties);
    let identity = match log_in(link, &login, peer, broker).await {
        // AMQP itself has the socket closed without a word.
        Err(End::Refused(fault))
            if fault.code() == Code::AccessRefused && !is_capable(&info.properties, "authentication_failure_close") =>
        {
            log_refusal(broker, peer, &fault);
            return Err(End::Dropped);
        }
        outcome => outcome?,
    };

    let offer = connection::Tune { channel_max: CHANNEL_MAX, frame_max: FRAME_MAX, heartbeat: settings.heartbeat };
    link.send(Method::Tune(offer));
    let Method::TuneOk(answer) = link.next_method().await? else { return Err(out_of_turn("tune-ok")) };
    let tuning = tune(&answer, &info.properties)?;
    info.mechanism = mechanisms(peer).iter().copied().find(|&known| known == login.mechanism.as_str());
    (info.frame_max, info.channel_max) = (Some(tuning.frame_max as u32), Some(tuning.channel_max));
    info.heartbeat = tuning.heartbeat.into();

    let Method::Open(open) = link.next_method().await? else { return Err(out_of_turn("open")) };
    let opened = broker.open(identity, open.virtual_host.as_str(), info);
    let client = opened.map_err(|error| Code::NotAllowed.because(error).caused_by((10, 40)))?;
    link.send(Method::OpenOk(connection::OpenOk {}));
    Ok((client, tuning))
}

pub(crate) fn log_refusal(broker: &Broker, peer: &Peer, fault: &Fault) {
    broker.log_peer_error(peer, "refusing an AMQP connection", fault.text());
}

/// Clients take the first that they know.
fn mechanisms(peer: &Peer) -> &'static [&'static str] {
    match peer.certified_user {
        Some(_) => &["PLAIN", "AMQPLAIN", "EXTERNAL", "ANONYMOUS"],
        None => &["PLAIN", "AMQPLAIN", "ANONYMOUS"],
    }
}

fn is_capable(properties: &Table, capability: &str) -> bool {
    matches!(properties.get("capabilities"), Some(Value::Table(all)) if all.get(capability) == Some(&true.into()))
}

fn out_of_turn(expected: &str) -> End {
    Code::CommandInvalid.because(format!("expected connection.{expected}")).into()
}

fn start(peer: &Peer, cluster_name: String) -> connection::Start {
    let capabilities = [
        "authentication_failure_close",
        "basic.nack",
        "connection.blocked",
        "consumer_cancel_notify",
        "consumer_priorities",
        "direct_reply_to",
        "exchange_exchange_bindings",
        "per_consumer_qos",
        "publisher_confirms",
    ];
    let properties = [
        ("capabilities", Value::Table(capabilities.map(|name| (name.to_owned(), true.into())).into())),
        ("cluster_name", cluster_name.into()),
        ("product", "crossdock".into()),
        ("product_version", env!("CARGO_PKG_VERSION").into()),
        ("version", RABBITMQ_VERSION.into()),
        ("platform", "Rust".into()),
        ("copyright", "The crossdock authors".into()),
        ("information", concat!("Licensed under ", env!("CARGO_PKG_LICENSE")).into()),
    ];
    connection::Start {
        version_major: 0,
        version_minor: 9,
        server_properties: table::for_method(properties.map(|(name, value)| (name.to_owned(), value)).into()),
        mechanisms: mechanisms(peer).join(" ").into(),
        locales: "en_US".into(),
    }
}

async fn log_in(link: &mut Link, login: &connection::StartOk, peer: &Peer, broker: &Broker) -> Result<Identity, End> {
    let (mechanism, mut response) = (login.mechanism.as_str(), login.response.as_bytes().to_vec());
    if mechanism == "PLAIN" && response.is_empty() {
        // SASL lets a client wait to be asked.
        link.send(Method::Secure(connection::Secure::default()));
        let Method::SecureOk(answer) = link.next_method().await? else { return Err(out_of_turn("secure-ok")) };
        response = answer.response.as_bytes().to_vec();
    }
    let refuse = |reason: &dyn std::fmt::Display| {
        Code::AccessRefused.because(format!("Login was refused using authentication mechanism {mechanism}: {reason}"))
    };
    let credentials = match mechanism {
        "PLAIN" => plain(&response),
        "AMQPLAIN" => amqplain(&response),
        "ANONYMOUS" => Some((GUEST.to_owned(), GUEST.into())),
        "EXTERNAL" => return Ok(broker.log_in_by_certificate(peer).await.map_err(|error| refuse(&error))?),
        _ => {
            return Err(Code::CommandInvalid.because(format!("unknown authentication mechanism '{mechanism}'")).into());
        }
    };
    let (user, password) = credentials.ok_or_else(|| refuse(&"the response is malformed"))?;
    Ok(broker.log_in(&user, &password, peer).await.map_err(|error| refuse(&error))?)
}

fn plain(response: &[u8]) -> Option<(String, Vec<u8>)> {
    let mut parts = response.splitn(3, |&byte| byte == 0).skip(1);
    Some((str::from_utf8(parts.next()?).ok()?.to_owned(), parts.next()?.to_vec()))
}

fn amqplain(response: &[u8]) -> Option<(String, Vec<u8>)> {
    let find = |name: &[u8]| {
        let entry = table::entries(response).flatten().find(|entry| entry.name == name && entry.field.is_sound())?;
        match entry.field.decode() {
            Value::Text(text) => Some(text.into_bytes()),
            Value::Bytes(bytes) => Some(bytes),
            _ => None,
        }
    };
    Some((String::from_utf8(find(b"LOGIN")?).ok()?, find(b"PASSWORD")?))
}

/// Zero leaves a limit to the broker.
fn tune(answer: &connection::TuneOk, properties: &Table) -> Result<Tuning, Fault> {
    let frame_max = if answer.frame_max == 0 { FRAME_MAX } else { answer.frame_max };
    let channel_max = if answer.channel_max == 0 { CHANNEL_MAX } else { answer.channel_max };
    if !(SMALLEST_FRAME_MAX..=FRAME_MAX).contains(&frame_max) {
        return Err(Code::NotAllowed
            .because(format!("frame_max must be from {SMALLEST_FRAME_MAX} to {FRAME_MAX}, not {frame_max}")));
    }
    if channel_max > CHANNEL_MAX {
        return Err(Code::NotAllowed.because(format!("channel_max may be at most {CHANNEL_MAX}, not {channel_max}")));
    }
    Ok(Tuning {
        frame_max: frame_max as usize,
        channel_max,
        heartbeat: answer.heartbeat,
        hears_of_cancels: is_capable(properties, "consumer_cancel_notify"),
        hears_of_blocking: is_capable(properties, "connection.blocked"),
    })
}

impl Link {
    async fn greet(&mut self) -> Result<(), End> {
        loop {
            let seen = &self.input.bytes()[..self.input.bytes().len().min(GREETING.len())];
            // The second is how py-amqp and other old clients spell 0-9.
            let known = [GREETING, b"AMQP\x01\x01\0\x09"];
            if !known.iter().any(|greeting| greeting.starts_with(seen)) {
                self.output.buffer().extend(GREETING);
                return Err(End::Dropped);
            }
            if seen.len() == GREETING.len() {
                self.input.consume(GREETING.len());
                return Ok(());
            }
            self.input.fill(&mut *self.transport).await?;
        }
    }

    pub(crate) fn send(&mut self, method: Method) {
        frame::write_method(self.output.buffer(), 0, &AMQPClass::Connection(method));
    }

    async fn next_method(&mut self) -> Result<Method, End> {
        match self.read_method().await? {
            Method::Close(_) => Err(End::Closed),
            method => Ok(method),
        }
    }

    pub(crate) async fn read_method(&mut self) -> Result<Method, End> {
        self.output.flush(&mut *self.transport).await?;
        loop {
            let Some((frame, _)) = Frame::split(self.input.bytes(), FRAME_MAX as usize)? else {
                self.input.fill(&mut *self.transport).await?;
                continue;
            };
            let (place, len) = ((frame.kind, frame.channel), frame.payload.len() + frame::OVERHEAD);
            let method = (place == (METHOD, 0)).then(|| frame.method()).transpose()?;
            self.input.consume(len);
            match method {
                Some(AMQPClass::Connection(method)) => return Ok(method),
                None if place == (HEARTBEAT, 0) => {}
                _ => return Err(Code::CommandInvalid.because("the connection is not open yet").into()),
            }
        }
    }
}
