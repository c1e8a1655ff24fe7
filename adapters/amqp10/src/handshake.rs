//! From the protocol header, through SASL, to the broker's `open`.

use std::io;
use std::task::Poll;
use std::time::Duration;

use crossdock_core::{Broker, ClientInfo, Credentials, End, Handshake, Heartbeat, Identity, Peer, Socket, Value};
use fe2o3_amqp_types::performatives::{ChannelMax, MaxFrameSize, Open};
use fe2o3_amqp_types::primitives::{Array, Symbol};
use fe2o3_amqp_types::sasl::{SaslChallenge, SaslCode, SaslInit, SaslMechanisms, SaslOutcome, SaslResponse};
use serde::de::DeserializeOwned;

use crate::Amqp10;
use crate::attach::table_of;
use crate::close::{self, DROPPING};
use crate::codec::frame::{self, AMQP, Frame, MAX_FRAME, OPEN, SASL};
use crate::connection::Connection;
use crate::fault::{FRAMING_ERROR, Fault, INVALID_FIELD, NOT_ALLOWED, UNAUTHORIZED};

pub(crate) const SASL_HEADER: &[u8; 8] = b"AMQP\x03\x01\0\0";
pub(crate) const AMQP_HEADER: &[u8; 8] = b"AMQP\0\x01\0\0";

pub(crate) const CHANNEL_MAX: u16 = 2047;
const MIN_FRAME: u32 = 512;
/// The shortest idle time-out that a client may have, in milliseconds.
const MIN_IDLE_TIMEOUT: u32 = 100;

/// The release whose behaviour we follow. Clients choose features by it.
const RABBITMQ_VERSION: &str = "4.2.0";

pub(crate) struct Amqp10Handshake<'a> {
    settings: &'a Amqp10,
    /// Whether the AMQP header has been sent, after which a refusal is a `close`.
    is_past_sasl: bool,
}

pub(crate) struct OpenRequest {
    identity: Identity,
    mechanism: Option<&'static str>,
    open: Open,
}

impl<'a> Amqp10Handshake<'a> {
    pub(crate) fn new(settings: &'a Amqp10) -> Self {
        Self { settings, is_past_sasl: false }
    }

    fn write_open(&self, out: &mut Vec<u8>, broker: &Broker) {
        let Amqp10 { heartbeat, node_name, product } = self.settings;
        let properties = [
            ("product", product.clone()),
            ("product_version", env!("CARGO_PKG_VERSION").into()),
            ("version", RABBITMQ_VERSION.into()),
            ("platform", "Rust".into()),
            ("cluster_name", broker.admin().cluster_name().unwrap_or_else(|| node_name.clone())),
            ("node", node_name.clone()),
        ];
        let open = Open {
            container_id: node_name.clone(),
            hostname: None,
            max_frame_size: MaxFrameSize(MAX_FRAME as u32),
            channel_max: ChannelMax(CHANNEL_MAX),
            // Half of the real one, as the specification advises.
            idle_time_out: Some(u32::from(*heartbeat) * 500).filter(|&millis| millis > 0),
            outgoing_locales: None,
            incoming_locales: None,
            offered_capabilities: Some(symbols(&["LINK_PAIR_V1_0", "ANONYMOUS-RELAY"])),
            desired_capabilities: None,
            properties: Some(properties.into_iter().map(|(name, value)| (name.into(), value.into())).collect()),
        };
        frame::write_encoded(out, AMQP, 0, &open);
    }
}

pub(crate) fn symbols(names: &[&str]) -> Array<Symbol> {
    Array(names.iter().map(|&name| name.into()).collect())
}

impl Handshake for Amqp10Handshake<'_> {
    const NAME: &'static str = "amqp10";

    type Request = OpenRequest;
    type Fault = Fault;
    type Protocol = Connection;

    async fn negotiate(
        &mut self,
        socket: &mut Socket,
        peer: &Peer,
        broker: &Broker,
    ) -> Result<OpenRequest, End<Fault>> {
        let mut login = None;
        if exchange_headers(socket, &[SASL_HEADER, AMQP_HEADER]).await? == SASL_HEADER {
            login = Some(log_in(socket, peer, broker).await?);
            exchange_headers(socket, &[AMQP_HEADER]).await?;
        }
        self.is_past_sasl = true;
        let open = read(socket, AMQP, OPEN, "open").await?;
        let (identity, mechanism) = match login {
            Some((identity, mechanism)) => (identity, Some(mechanism)),
            None => (broker.authenticate(Credentials::implied_by(peer), peer).await.map_err(Fault::from)?, None),
        };
        Ok(OpenRequest { identity, mechanism, open })
    }

    async fn open(
        &mut self,
        request: OpenRequest,
        peer: &Peer,
        broker: &Broker,
    ) -> Result<(Connection, Heartbeat), Fault> {
        let OpenRequest { identity, mechanism, open } = request;
        let idle_timeout = open.idle_time_out.unwrap_or(0);
        if open.max_frame_size.0 < MIN_FRAME || (1..MIN_IDLE_TIMEOUT).contains(&idle_timeout) {
            let rule = format!("max-frame-size must be at least {MIN_FRAME}, and idle-time-out {MIN_IDLE_TIMEOUT} ms");
            return Err(INVALID_FIELD.because(rule));
        }
        let mut info = ClientInfo::new("AMQP 1-0", peer.clone());
        info.properties = table_of(open.properties.as_ref());
        info.properties.entry("container_id".into()).or_insert(Value::Text(open.container_id));
        info.mechanism = mechanism;
        info.heartbeat = self.settings.heartbeat.into();
        info.frame_max = Some(open.max_frame_size.0.min(MAX_FRAME as u32));
        info.channel_max = Some(open.channel_max.0.min(CHANNEL_MAX));
        let vhost = open.hostname.as_deref().and_then(|name| name.strip_prefix("vhost:"));
        let vhost = vhost.unwrap_or(&broker.options().default_vhost);
        let client = broker.connect(identity, vhost, info).await.map_err(|error| NOT_ALLOWED.because(error))?;
        let mut connection = Connection::new(client, open.max_frame_size.0 as usize, self.settings.node_name.clone());
        self.write_open(connection.output.buffer(), broker);
        let timeout = Duration::from_secs(self.settings.heartbeat.into());
        Ok((connection, Heartbeat::new(Duration::from_millis(idle_timeout.into()) / 2, timeout)))
    }

    async fn refuse(self, end: End<Fault>, socket: &mut Socket, peer: &Peer, broker: &Broker) {
        match &end {
            End::TimedOut => broker.log_peer_error(peer, DROPPING, "the handshake took too long"),
            End::Fault(fault) => {
                broker.log_peer_error(peer, "refusing an AMQP 1.0 connection", fault.text());
                // A connection can only be closed once it is open.
                if self.is_past_sasl {
                    self.write_open(socket.output.buffer(), broker);
                    close::close(socket, end).await;
                }
            }
            End::Closed | End::Lost(_) => {}
        }
    }
}

/// Answers the client's header with the same one. Any other is answered with the first of `known`.
async fn exchange_headers(socket: &mut Socket, known: &[&'static [u8; 8]]) -> Result<&'static [u8; 8], End<Fault>> {
    socket.flush().await.map_err(End::Lost)?;
    loop {
        let seen = &socket.input.bytes()[..socket.input.bytes().len().min(8)];
        let Some(&header) = known.iter().find(|header| header.starts_with(seen)) else {
            socket.output.buffer().extend(known[0]);
            return Err(End::Lost(io::Error::new(io::ErrorKind::InvalidData, "the client does not speak AMQP 1.0")));
        };
        if seen.len() == header.len() {
            socket.input.consume(header.len());
            socket.output.buffer().extend(header);
            return Ok(header);
        }
        socket.fill().await.map_err(End::Lost)?;
    }
}

/// Writes what is waiting, and reads the next frame, which must be this performative.
async fn read<T: DeserializeOwned>(socket: &mut Socket, kind: u8, code: u8, name: &str) -> Result<T, End<Fault>> {
    socket.flush().await.map_err(End::Lost)?;
    loop {
        let Some(frame) = Frame::split(socket.input.bytes())? else {
            socket.fill().await.map_err(End::Lost)?;
            continue;
        };
        let performative = (!frame.body.is_empty()).then(|| frame.performative()).transpose()?;
        if performative.as_ref().is_some_and(|it| (frame.kind, it.code) != (kind, code)) {
            return Err(FRAMING_ERROR.because(format!("expected {name}")).into());
        }
        let decoded = performative.map(|it| it.decode(name)).transpose()?;
        socket.input.consume(frame.len);
        if let Some(decoded) = decoded {
            return Ok(decoded);
        }
    }
}

async fn log_in(socket: &mut Socket, peer: &Peer, broker: &Broker) -> Result<(Identity, &'static str), End<Fault>> {
    const INIT: u8 = 0x41;
    const RESPONSE: u8 = 0x43;
    let offered: &[&'static str] = match peer.certified_user {
        Some(_) => &["PLAIN", "EXTERNAL", "ANONYMOUS"],
        None => &["PLAIN", "ANONYMOUS"],
    };
    frame::write_encoded(socket.output.buffer(), SASL, 0, &SaslMechanisms { sasl_server_mechanisms: symbols(offered) });
    let init: SaslInit = read(socket, SASL, INIT, "sasl-init").await?;
    let mechanism = offered.iter().copied().find(|&name| name == init.mechanism.as_str());
    let mut response = init.initial_response.unwrap_or_default();
    // SASL lets a client wait to be asked.
    if mechanism == Some("PLAIN") && response.is_empty() {
        frame::write_encoded(socket.output.buffer(), SASL, 0, &SaslChallenge { challenge: Default::default() });
        response = read::<SaslResponse>(socket, SASL, RESPONSE, "sasl-response").await?.response;
    }
    let outcome = match mechanism.zip(mechanism.and_then(|mechanism| credentials(mechanism, &response))) {
        Some((mechanism, credentials)) => {
            // A login that has to wait gives up its place when its client has gone.
            let mut login = std::pin::pin!(broker.authenticate(credentials, peer));
            let outcome = std::future::poll_fn(|cx| match login.as_mut().poll(cx) {
                Poll::Ready(outcome) => Poll::Ready(Ok(outcome)),
                Poll::Pending => socket.poll_hangup(cx).map(|()| Err(End::Lost(io::ErrorKind::UnexpectedEof.into()))),
            });
            outcome.await?.map(|identity| (identity, mechanism)).map_err(Fault::from)
        }
        None => Err(UNAUTHORIZED.because("the SASL mechanism was not offered, or its response is malformed")),
    };
    let code = match &outcome {
        Ok(_) => SaslCode::Ok,
        Err(fault) if fault.condition() == UNAUTHORIZED => SaslCode::Auth,
        Err(_) => SaslCode::SysTemp,
    };
    frame::write_encoded(socket.output.buffer(), SASL, 0, &SaslOutcome { code, additional_data: None });
    Ok(outcome?)
}

fn credentials<'a>(mechanism: &str, response: &'a [u8]) -> Option<Credentials<'a>> {
    match mechanism {
        "ANONYMOUS" => Some(Credentials::Anonymous),
        "EXTERNAL" => Some(Credentials::Certificate),
        _ => {
            let mut parts = response.splitn(3, |&byte| byte == 0).skip(1);
            Some(Credentials::Password { user: str::from_utf8(parts.next()?).ok()?, password: parts.next()? })
        }
    }
}
