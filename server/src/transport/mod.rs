//! The layers between a socket and an adapter: the PROXY protocol, TLS and WebSocket.

mod proxy;
pub(crate) mod tls;
pub(crate) mod websocket;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use crossdock_core::{Broker, Connection, Peer, Transport};
use tokio::net::TcpStream;

use self::tls::Tls;
use self::websocket::Profile;
use crate::listeners::ListenerRules;

/// What a listener puts on top of TCP.
#[derive(Clone, Copy)]
pub(crate) struct Layers {
    pub tls: bool,
    pub websocket: Option<&'static Profile>,
    /// Whether a listener without `tls` accepts it too, from a client that starts with it.
    pub has_optional_tls: bool,
    /// Whether TLS offers `h2`.
    pub grpc: bool,
    /// Whether TLS 1.3 sends tickets for session resumption.
    pub session_tickets: bool,
}

impl Layers {
    pub(crate) const TCP: Self =
        Self { tls: false, websocket: None, has_optional_tls: false, grpc: false, session_tickets: true };
    pub(crate) const TLS: Self = Self { tls: true, ..Self::TCP };

    pub(crate) const fn with_websocket(self, profile: &'static Profile) -> Self {
        Self { websocket: Some(profile), ..self }
    }

    pub(crate) const fn with_optional_tls(self) -> Self {
        Self { has_optional_tls: true, ..self }
    }

    pub(crate) const fn for_grpc(self) -> Self {
        Self { grpc: true, ..self.with_optional_tls() }
    }

    pub(crate) const fn without_session_tickets(self) -> Self {
        Self { session_tickets: false, ..self }
    }

    pub(crate) fn is_bare(self) -> bool {
        !self.tls && self.websocket.is_none() && !self.has_optional_tls
    }

    /// The listener's name in the log, such as `mqtt+wss`.
    pub(crate) fn label(self, protocol: &str) -> String {
        self.suffix().map_or(protocol.into(), |suffix| format!("{protocol}+{suffix}"))
    }

    /// The setting that configures the listener, such as `mqtt.listen_wss`.
    pub(crate) fn key(self, protocol: &str) -> String {
        self.suffix().map_or(format!("{protocol}.listen"), |suffix| format!("{protocol}.listen_{suffix}"))
    }

    fn suffix(self) -> Option<&'static str> {
        match (self.tls, self.websocket) {
            (false, None) => None,
            (true, None) => Some("tls"),
            (false, Some(_)) => Some("ws"),
            (true, Some(_)) => Some("wss"),
        }
    }
}

/// Performs the TLS and WebSocket handshakes of new connections.
pub(crate) struct Handshakes {
    pub tls: Option<Arc<Tls>>,
    pub timeout: Duration,
}

impl Handshakes {
    pub(crate) async fn complete(
        &self,
        mut socket: TcpStream,
        mut peer: Peer,
        (layers, rules): (Layers, &ListenerRules),
        broker: &Broker,
    ) -> Result<Connection> {
        if rules.proxy_protocol {
            proxy::accept(&mut socket, &mut peer).await?;
        }
        if !(layers.tls || layers.has_optional_tls && starts_with_tls(&socket).await?) {
            return finish(socket, peer, layers, broker).await;
        }
        match rules.tls.as_ref().or(self.tls.as_ref()) {
            Some(tls) => {
                let stream = tls.accept(socket, &mut peer, layers).await?;
                peer.certified_user.take_if(|_| rules.ignores_certificate_user);
                finish(stream, peer, layers, broker).await
            }
            #[cfg(any(feature = "grpc", feature = "rocketmq"))]
            None if layers.has_optional_tls => {
                finish(tls::self_signed::accept(socket, &mut peer).await?, peer, layers, broker).await
            }
            None => bail!("TLS is not set up"),
        }
    }
}

async fn finish(
    stream: impl Transport + 'static,
    mut peer: Peer,
    layers: Layers,
    broker: &Broker,
) -> Result<Connection> {
    let Some(profile) = layers.websocket else { return Ok(Connection::new(stream, peer)) };
    let stream = websocket::accept(stream, &mut peer, profile, broker).await?;
    Ok(Connection::new(stream, peer))
}

/// This machine's host name.
pub(crate) fn machine_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

async fn starts_with_tls(socket: &TcpStream) -> Result<bool> {
    const HANDSHAKE_RECORD: u8 = 0x16;
    let mut first = [0];
    socket.peek(&mut first).await?;
    Ok(first == [HANDSHAKE_RECORD])
}
