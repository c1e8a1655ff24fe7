//! From the peer's properties, through SASL and tuning, to the answer to `Open`.

use std::io;
use std::task::Poll;
use std::time::Duration;

use crossdock_core::{Broker, ClientInfo, Credentials, End, Handshake, Heartbeat, Identity, Peer, Socket};

use crate::Stream;
use crate::close::DROPPING;
use crate::codec::frame::{self, Correlation, Frame, HEARTBEAT, MAX_REQUEST, RESPONSE, TUNE};
use crate::codec::request::Request;
use crate::connection::Connection;
use crate::fault::{Code, Fault};
use crate::metadata::{self, Location};

/// The largest frame before the connection is open.
const MAX_HANDSHAKE_FRAME: usize = 64 << 10;

/// What a frame may have beside the largest message.
const FRAME_HEADROOM: usize = 1024;

/// The release whose behaviour we follow. Clients choose features by it.
const RABBITMQ_VERSION: &str = "4.2.0";

pub(crate) struct StreamHandshake<'a> {
    settings: &'a Stream,
    /// The request that a refusal answers.
    last_request: Option<Correlation>,
}

pub(crate) struct OpenRequest {
    identity: Identity,
    vhost: String,
    info: ClientInfo,
}

/// The largest frame that the broker takes.
pub(crate) fn max_frame(broker: &Broker) -> usize {
    (broker.options().max_message_size + FRAME_HEADROOM).clamp(MAX_REQUEST, i32::MAX as usize)
}

pub(crate) fn mechanisms(peer: &Peer) -> &'static [&'static str] {
    if peer.certified_user.is_some() { &["PLAIN", "EXTERNAL", "ANONYMOUS"] } else { &["PLAIN", "ANONYMOUS"] }
}

pub(crate) async fn authenticate(
    mechanism: &str,
    response: &[u8],
    peer: &Peer,
    broker: &Broker,
) -> Result<Identity, Fault> {
    let mut parts = response.splitn(3, |&byte| byte == 0).skip(1);
    let credentials = match (mechanism, parts.next().and_then(|user| str::from_utf8(user).ok()).zip(parts.next())) {
        ("PLAIN", Some((user, password))) => Credentials::Password { user, password },
        ("PLAIN", None) => return Err(Code::SaslError.because("the response to PLAIN is malformed")),
        ("ANONYMOUS", _) => Credentials::Anonymous,
        ("EXTERNAL", _) => Credentials::Certificate,
        _ => return Err(Code::UnknownMechanism.because(format!("there is no SASL mechanism '{mechanism}'"))),
    };
    Ok(broker.authenticate(credentials, peer).await?)
}

impl<'a> StreamHandshake<'a> {
    pub(crate) fn new(settings: &'a Stream) -> Self {
        Self { settings, last_request: None }
    }

    fn write_properties(&self, out: &mut Vec<u8>, to: Correlation, broker: &Broker) {
        let cluster_name = broker.admin().cluster_name().unwrap_or_else(|| self.settings.node_name.clone());
        let properties = [
            ("product", &*self.settings.product),
            ("product_version", env!("CARGO_PKG_VERSION")),
            ("version", RABBITMQ_VERSION),
            ("platform", "Rust"),
            ("cluster_name", &cluster_name),
        ];
        to.respond(out, Code::Ok, |fields| _ = fields.pairs(&properties));
    }

    /// Writes what is waiting, and reads up to the next request. The client's tuning goes into `info`.
    async fn next_request(
        &mut self,
        socket: &mut Socket,
        info: &mut ClientInfo,
    ) -> Result<(Correlation, Request), End<Fault>> {
        self.last_request = None;
        socket.flush().await.map_err(End::Lost)?;
        loop {
            let Some(Frame { key, mut fields, len, .. }) = Frame::split(socket.input.bytes(), MAX_HANDSHAKE_FRAME)?
            else {
                socket.fill().await.map_err(End::Lost)?;
                continue;
            };
            let request = match key & !RESPONSE {
                HEARTBEAT => None,
                TUNE => {
                    let (frame_max, heartbeat) = fields.u32().zip(fields.u32()).ok_or_else(|| frame::malformed(key))?;
                    info.frame_max = info.frame_max.map(|own| if frame_max == 0 { own } else { own.min(frame_max) });
                    info.heartbeat = heartbeat;
                    None
                }
                _ => Some(Request::read(key, fields).ok_or_else(|| frame::malformed(key))?),
            };
            socket.input.consume(len);
            if let Some(request) = request {
                self.last_request = Some(request.0);
                return Ok(request);
            }
        }
    }
}

impl Handshake for StreamHandshake<'_> {
    const NAME: &'static str = "stream";

    type Request = OpenRequest;
    type Fault = Fault;
    type Protocol = Connection;

    async fn negotiate(
        &mut self,
        socket: &mut Socket,
        peer: &Peer,
        broker: &Broker,
    ) -> Result<OpenRequest, End<Fault>> {
        let mut info = ClientInfo::new("stream", peer.clone());
        (info.frame_max, info.heartbeat) = (Some(max_frame(broker) as u32), self.settings.heartbeat.into());
        let mut logged_in = None;
        loop {
            let (to, request) = self.next_request(socket, &mut info).await?;
            match (request, logged_in.take()) {
                (Request::PeerProperties(properties), None) => {
                    info.properties = properties.into_iter().map(|(name, value)| (name, value.into())).collect();
                    self.write_properties(socket.output.buffer(), to, broker);
                }
                (Request::SaslHandshake, None) => {
                    to.respond(socket.output.buffer(), Code::Ok, |fields| {
                        _ = fields.list(mechanisms(peer), |it, name| it.string(name))
                    });
                }
                (Request::Authenticate { mechanism, response }, None) => {
                    // A login that has to wait gives up its place when its client has gone.
                    let mut login = std::pin::pin!(authenticate(&mechanism, &response, peer, broker));
                    let outcome = std::future::poll_fn(|cx| match login.as_mut().poll(cx) {
                        Poll::Ready(outcome) => Poll::Ready(outcome.map_err(End::from)),
                        Poll::Pending => {
                            socket.poll_hangup(cx).map(|()| Err(End::Lost(io::ErrorKind::UnexpectedEof.into())))
                        }
                    });
                    logged_in = Some(outcome.await?);
                    info.mechanism = mechanisms(peer).iter().copied().find(|&known| known == mechanism);
                    to.respond(socket.output.buffer(), Code::Ok, |_| ());
                    frame::write(socket.output.buffer(), TUNE, |fields| {
                        _ = fields.u32(max_frame(broker) as u32).u32(self.settings.heartbeat.into())
                    });
                }
                (Request::Open { vhost }, Some(identity)) => return Ok(OpenRequest { identity, vhost, info }),
                (Request::Close, _) => {
                    to.respond(socket.output.buffer(), Code::Ok, |_| ());
                    return Err(End::Closed);
                }
                _ => {
                    self.last_request = None;
                    return Err(frame::malformed(to.key).into());
                }
            }
        }
    }

    async fn open(
        &mut self,
        request: OpenRequest,
        peer: &Peer,
        broker: &Broker,
    ) -> Result<(Connection, Heartbeat), Fault> {
        let OpenRequest { identity, vhost, info } = request;
        let (interval, frame_max) = (Duration::from_secs(info.heartbeat.into()), info.frame_max.unwrap_or(u32::MAX));
        let client = broker.connect(identity, &vhost, info).await.map_err(|error| Code::VhostRefused.because(error))?;
        let own = metadata::own_endpoint(self.settings.advertised(peer.secure), peer, broker);
        let mut connection =
            Connection::new(client, frame_max as usize, Location { own: own.clone(), peer: peer.clone() });
        if let Some(to) = self.last_request {
            let properties = [("advertised_host", &*own.host), ("advertised_port", &own.port.to_string())];
            to.respond(connection.output.buffer(), Code::Ok, |fields| _ = fields.pairs(&properties));
        }
        Ok((connection, Heartbeat::new(interval / 2, interval * 9 / 4)))
    }

    async fn refuse(self, end: End<Fault>, socket: &mut Socket, peer: &Peer, broker: &Broker) {
        match end {
            End::TimedOut => broker.log_peer_error(peer, DROPPING, "the handshake took too long"),
            End::Fault(fault) => {
                broker.log_peer_error(peer, "refusing a stream connection", &fault.text);
                match self.last_request {
                    Some(to) => to.respond(socket.output.buffer(), fault.code, |_| ()),
                    None => crate::close::write_close(socket.output.buffer(), &fault),
                }
            }
            End::Closed | End::Lost(_) => {}
        }
    }
}
