//! Opening a connection. The protocol has no handshake, so the first request says who the client is. It stays in the
//! input, and is handled like any other.

use std::sync::Arc;
use std::time::Duration;

use crossdock_core::{Broker, ClientInfo, End, Handshake, Heartbeat, Identity, LARGE_MESSAGE, Peer, Socket};

use crate::auth::{self, Login};
use crate::codec::frame::{self, Frame};
use crate::connection::Connection;
use crate::fault::{Code, Fault, Refusal};
use crate::refused::{refuse_all, refuse_next};
use crate::{Access, Listener};

/// As in RocketMQ. Clients send a heartbeat, or ask for their routes, every 30 seconds.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);

/// Slows down guessing.
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_millis(100);

pub(crate) struct RemotingHandshake {
    listener: Arc<Listener>,
}

pub(crate) struct Greeting {
    login: Login,
    identity: Identity,
    info: ClientInfo,
}

impl RemotingHandshake {
    pub(crate) fn new(listener: Arc<Listener>) -> Self {
        Self { listener }
    }

    async fn greet(&self, socket: &mut Socket, peer: &Peer, broker: &Broker) -> Result<Greeting, End<Fault>> {
        let (len, body_at) = loop {
            match frame::lengths(socket.input.bytes()).map_err(Fault::from)? {
                Some(lengths) => break lengths,
                None => socket.fill().await.map_err(End::Lost)?,
            }
        };
        // Clients that have not logged in share a small part of the memory budget.
        let reserve = async |len| match len {
            0..LARGE_MESSAGE => Ok(None),
            _ => broker.memory_budget().reserve_batch(len, 0).await.map(Some).map_err(|_| End::TimedOut),
        };
        let mut room = reserve(body_at).await?;
        fill_to(socket, body_at).await?;
        let mut first = Frame::parse_header(&socket.input.bytes()[..body_at]).map_err(Fault::from)?.into_owned();
        if auth::is_signed(&first) {
            drop(room.take());
            room = reserve(len).await?;
            fill_to(socket, len).await?;
            first.body = socket.input.bytes()[body_at..len].to_vec().into();
        }
        let login = Login::by(&first, peer, broker, &self.listener.settings).await;
        drop(room);
        let (login, identity, mechanism) = login.map_err(Fault::Refused)?;
        let mut info = ClientInfo::new("RocketMQ remoting", peer.clone());
        info.mechanism = Some(mechanism);
        info.properties.insert("platform".into(), first.language[..first.language.floor_char_boundary(64)].into());
        Ok(Greeting { login, identity, info })
    }
}

async fn fill_to(socket: &mut Socket, len: usize) -> Result<(), End<Fault>> {
    while socket.input.bytes().len() < len {
        socket.fill().await.map_err(End::Lost)?;
    }
    Ok(())
}

impl Handshake for RemotingHandshake {
    const NAME: &'static str = "rocketmq";

    type Request = Greeting;
    type Fault = Fault;
    type Protocol = Connection;

    async fn negotiate(&mut self, socket: &mut Socket, peer: &Peer, broker: &Broker) -> Result<Greeting, End<Fault>> {
        loop {
            match self.greet(socket, peer, broker).await {
                // The ACL files may change, so a later request can be admitted.
                Err(End::Fault(Fault::Refused(refusal))) if matches!(self.listener.settings.access, Access::Acl(_)) => {
                    refuse_next(&refusal, socket).await.ok_or(End::Closed)?;
                    tokio::time::sleep(PAUSE_AFTER_REFUSAL).await;
                }
                greeting => return greeting,
            }
        }
    }

    async fn open(&mut self, greeting: Greeting, _: &Peer, broker: &Broker) -> Result<(Connection, Heartbeat), Fault> {
        let Greeting { login, identity, info } = greeting;
        let peer = info.peer.clone();
        let opened = broker
            .open(identity, login.vhost(broker), info)
            .and_then(|it| Connection::new(it, login, &peer, self.listener.clone()));
        // A client would take "no such topic" for a missing vhost as leave to create the topic.
        let connection =
            opened.map_err(|error| Fault::Refused(Refusal::recode(error, Code::NoTopic, Code::NoPermission)))?;
        Ok((connection, Heartbeat::new(Duration::ZERO, IDLE_TIMEOUT)))
    }

    async fn refuse(self, end: End<Fault>, socket: &mut Socket, peer: &Peer, broker: &Broker) {
        // Clients open connections to name servers that they may never ask, and the core has logged a refused login.
        if let End::Fault(Fault::Malformed(problem)) = &end {
            broker.log_peer_error(peer, "refusing a RocketMQ connection", problem);
        }
        if let End::Fault(Fault::Refused(refusal)) = end {
            refuse_all(&refusal, socket).await;
        }
    }
}
