//! From the protocol header to `connection.open-ok`.

use std::io;
use std::task::Poll;

use amq_protocol::protocol::AMQPClass;
use amq_protocol::protocol::connection::{self, AMQPMethod as Method};
use crossdock_core::{Broker, ClientInfo, End, Handshake, Heartbeat, Identity, Peer, Socket, Table, Value};

use crate::close::{DROPPING, close_as_server};
use crate::codec::frame::MIN_FRAME_MAX;
use crate::codec::socket::{PROTOCOL_HEADER, read_method, write_method};
use crate::codec::table;
use crate::connection::{Connection, heartbeat};
use crate::fault::{Code, Fault};
use crate::{Amqp, sasl};

/// How py-amqp and other old clients spell 0-9.
const OLD_PROTOCOL_HEADER: &[u8; 8] = b"AMQP\x01\x01\0\x09";

/// A confirm's token has room for no higher number.
pub(crate) const CHANNEL_MAX: u16 = 2047;
const LARGEST_FRAME_MAX: u32 = 16 << 20;
const CONNECTION_OPEN: (u16, u16) = (10, 40);

/// The release whose behaviour we follow. Clients choose features by it.
const RABBITMQ_VERSION: &str = "4.2.0";

/// What the two sides have agreed on.
#[derive(Clone, Copy)]
pub(crate) struct Tuning {
    pub frame_max: usize,
    pub channel_max: u16,
    pub heartbeat: u16,
    pub wants_cancel_notify: bool,
    pub wants_blocked_notify: bool,
}

pub(crate) struct AmqpHandshake<'a> {
    settings: &'a Amqp,
    /// Whether a refused login gets `connection.close`. AMQP itself only closes the socket.
    explains_refused_login: bool,
}

/// A client that has logged in and sent `connection.open`.
pub(crate) struct OpenRequest {
    identity: Identity,
    vhost: String,
    info: ClientInfo,
    tuning: Tuning,
}

impl<'a> AmqpHandshake<'a> {
    pub(crate) fn new(settings: &'a Amqp) -> Self {
        Self { settings, explains_refused_login: false }
    }
}

impl Handshake for AmqpHandshake<'_> {
    const NAME: &'static str = "amqp";

    type Request = OpenRequest;
    type Fault = Fault;
    type Protocol = Connection;

    async fn negotiate(
        &mut self,
        socket: &mut Socket,
        peer: &Peer,
        broker: &Broker,
    ) -> Result<OpenRequest, End<Fault>> {
        read_protocol_header(socket).await.map_err(End::Lost)?;
        let cluster_name = broker.admin().cluster_name().unwrap_or_else(|| self.settings.node_name.clone());
        let Method::StartOk(login) =
            exchange(socket, Method::Start(start(peer, cluster_name, &self.settings.product))).await?
        else {
            return Err(unexpected_method("start-ok"));
        };
        let mut info = ClientInfo::new("AMQP 0-9-1", peer.clone());
        info.properties = table::from_method(&login.client_properties);
        info.mechanism = sasl::mechanisms(peer).iter().copied().find(|&known| known == login.mechanism.as_str());
        self.explains_refused_login = is_capable(&info.properties, "authentication_failure_close");
        let identity = log_in(socket, login, peer, broker).await?;

        let offer = offer(self.settings);
        let Method::TuneOk(answer) = exchange(socket, Method::Tune(offer.clone())).await? else {
            return Err(unexpected_method("tune-ok"));
        };
        let tuning = tune(&offer, &answer, &info.properties)?;
        info.frame_max = Some(tuning.frame_max as u32);
        info.channel_max = Some(tuning.channel_max);
        info.heartbeat = tuning.heartbeat.into();

        let Method::Open(open) = next_method(socket).await? else { return Err(unexpected_method("open")) };
        Ok(OpenRequest { identity, vhost: open.virtual_host.into(), info, tuning })
    }

    async fn open(
        &mut self,
        request: OpenRequest,
        _: &Peer,
        broker: &Broker,
    ) -> Result<(Connection, Heartbeat), Fault> {
        let opened = broker.connect(request.identity, &request.vhost, request.info).await;
        let client = opened.map_err(|error| Code::NotAllowed.because(error).caused_by(CONNECTION_OPEN))?;
        let mut connection = Connection::new(client, request.tuning);
        connection.send(0, &AMQPClass::Connection(Method::OpenOk(connection::OpenOk {})));
        Ok((connection, heartbeat(request.tuning.heartbeat)))
    }

    async fn refuse(self, end: End<Fault>, socket: &mut Socket, peer: &Peer, broker: &Broker) {
        match &end {
            End::TimedOut => broker.log_peer_error(peer, DROPPING, "the handshake took too long"),
            End::Fault(fault) => {
                broker.log_peer_error(peer, "refusing an AMQP connection", fault.text());
                if fault.code() == Code::AccessRefused && !self.explains_refused_login {
                    return;
                }
            }
            End::Closed | End::Lost(_) => {}
        }
        close_as_server(socket, end).await;
    }
}

/// A client that asks for another protocol is answered with the header of this one.
async fn read_protocol_header(socket: &mut Socket) -> io::Result<()> {
    loop {
        let input = socket.input.bytes();
        let seen = &input[..input.len().min(PROTOCOL_HEADER.len())];
        if !PROTOCOL_HEADER.starts_with(seen) && !OLD_PROTOCOL_HEADER.starts_with(seen) {
            socket.output.buffer().extend(PROTOCOL_HEADER);
            return Err(io::Error::new(io::ErrorKind::InvalidData, "the client does not speak AMQP 0-9-1"));
        }
        if seen.len() == PROTOCOL_HEADER.len() {
            socket.input.consume(PROTOCOL_HEADER.len());
            return Ok(());
        }
        socket.fill().await?;
    }
}

/// Sends a method, and waits for the client's next.
async fn exchange(socket: &mut Socket, method: Method) -> Result<Method, End<Fault>> {
    write_method(socket, method);
    next_method(socket).await
}

async fn next_method(socket: &mut Socket) -> Result<Method, End<Fault>> {
    match read_method(socket).await? {
        Method::Close(_) => Err(End::Closed),
        method => Ok(method),
    }
}

fn is_capable(properties: &Table, capability: &str) -> bool {
    matches!(properties.get("capabilities"), Some(Value::Table(all)) if all.get(capability) == Some(&true.into()))
}

fn unexpected_method(expected: &str) -> End<Fault> {
    Code::CommandInvalid.because(format!("expected connection.{expected}")).into()
}

fn start(peer: &Peer, cluster_name: String, product: &str) -> connection::Start {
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
        ("product", product.into()),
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
        mechanisms: sasl::mechanisms(peer).join(" ").into(),
        locales: "en_US".into(),
    }
}

async fn log_in(
    socket: &mut Socket,
    login: connection::StartOk,
    peer: &Peer,
    broker: &Broker,
) -> Result<Identity, End<Fault>> {
    let mechanism = login.mechanism.as_str();
    let mut response = login.response;
    // SASL lets a client wait to be asked.
    if mechanism == "PLAIN" && response.as_bytes().is_empty() {
        let Method::SecureOk(answer) = exchange(socket, Method::Secure(connection::Secure::default())).await? else {
            return Err(unexpected_method("secure-ok"));
        };
        response = answer.response;
    }
    // A login that has to wait gives up its place when its client has gone.
    let mut login = std::pin::pin!(sasl::authenticate(mechanism, response.as_bytes(), peer, broker));
    std::future::poll_fn(|cx| match login.as_mut().poll(cx) {
        Poll::Ready(outcome) => Poll::Ready(outcome.map_err(End::from)),
        Poll::Pending => socket.poll_hangup(cx).map(|()| Err(End::Lost(std::io::ErrorKind::UnexpectedEof.into()))),
    })
    .await
}

fn offer(&Amqp { channel_max, frame_max, heartbeat, .. }: &Amqp) -> connection::Tune {
    connection::Tune {
        channel_max: if channel_max == 0 { CHANNEL_MAX } else { channel_max.min(CHANNEL_MAX) },
        frame_max: if frame_max == 0 { LARGEST_FRAME_MAX } else { frame_max.clamp(MIN_FRAME_MAX, LARGEST_FRAME_MAX) },
        heartbeat,
    }
}

/// Checks the limits that the client has chosen. Zero leaves a limit to the broker.
fn tune(offer: &connection::Tune, answer: &connection::TuneOk, properties: &Table) -> Result<Tuning, Fault> {
    let frame_max = if answer.frame_max == 0 { offer.frame_max } else { answer.frame_max };
    let channel_max = if answer.channel_max == 0 { offer.channel_max } else { answer.channel_max };
    if !(MIN_FRAME_MAX..=offer.frame_max).contains(&frame_max) {
        return Err(Code::NotAllowed
            .because(format!("frame_max must be from {MIN_FRAME_MAX} to {}, not {frame_max}", offer.frame_max)));
    }
    if channel_max > offer.channel_max {
        return Err(
            Code::NotAllowed.because(format!("channel_max may be at most {}, not {channel_max}", offer.channel_max))
        );
    }
    Ok(Tuning {
        frame_max: frame_max as usize,
        channel_max,
        heartbeat: answer.heartbeat,
        wants_cancel_notify: is_capable(properties, "consumer_cancel_notify"),
        wants_blocked_notify: is_capable(properties, "connection.blocked"),
    })
}
