//! From a new connection to its CONNACK.

use std::sync::Arc;
use std::time::Duration;

use crossdock_core::{Broker, Client, ClientInfo, Credentials, End, ErrorKind, Handshake, Heartbeat, Peer, Socket};

use crossdock_core::login::LoginContext;

use crate::aliases::MAX_ALIASES;
use crate::close::release_client_id;
use crate::codec::auth::TokenMethod;
use crate::codec::connect::{self, ConnAck, Connect};
use crate::codec::frame::{self, Ack, MAX_PACKET};
use crate::codec::{Version, ack};
use crate::connection::Connection;
use crate::fault::{Fault, Reason, Result};
use crate::session::Session;
use crate::statistics::Tally;
use crate::will::StoredWill;
use crate::{AdapterState, Settings};

/// What a PUBLISH may have beside the largest payload.
pub(crate) const PUBLISH_OVERHEAD: usize = crate::codec::property::MAX_LEN + (65 << 10);

pub(crate) struct MqttHandshake<'a> {
    adapter: &'a Arc<AdapterState>,
    /// The version and packet size for a refusal, as far as the client has named them.
    version: Version,
    max_packet: usize,
    connect_len: usize,
}

impl<'a> MqttHandshake<'a> {
    pub(crate) fn new(adapter: &'a Arc<AdapterState>) -> Self {
        Self { adapter, version: Version::V311, max_packet: MAX_PACKET, connect_len: 0 }
    }
}

impl Handshake for MqttHandshake<'_> {
    const NAME: &'static str = "mqtt";

    type Request = Connect;
    type Fault = Fault;
    type Protocol = Connection;

    async fn negotiate(&mut self, socket: &mut Socket, _: &Peer, _: &Broker) -> Result<Connect, End<Fault>> {
        loop {
            if let Some(frame) = frame::first(socket.input.bytes())? {
                let (version, is_bridge, rest) = connect::read_version(frame.body)?;
                self.version = version;
                let connect = Connect::read(version, is_bridge, rest)?;
                self.max_packet = connect.max_packet;
                self.connect_len = frame.len;
                socket.input.consume(frame.len);
                return Ok(connect);
            }
            socket.fill().await.map_err(End::Lost)?;
        }
    }

    async fn open(&mut self, mut connect: Connect, peer: &Peer, broker: &Broker) -> Result<(Connection, Heartbeat)> {
        let settings = &self.adapter.settings;
        let mut connack = apply_limits(&mut connect, self.version, settings, broker)?;
        let mut client = log_in(settings, broker, peer, self.version, &mut connect).await?;
        if connack.assigned_id.is_some() {
            connack.assigned_id = Some(connect.client_id.clone());
        }
        StoredWill::ask_for(&mut client, connect.will.as_ref()).await?;
        let will_room = StoredWill::reserve(&mut client, connect.will.as_ref(), self.version)?;
        let guard = self.adapter.client_ids.acquire(client.vhost(), &connect.client_id).await;
        let taken_over = client.take_over_client_id().await;

        let expiry = connack.session_expiry.unwrap_or(connect.session_expiry);
        let window = connect.receive_maximum.min(settings.max_in_flight.get());
        let mut session = Session::new(self.adapter.clone(), client, &connect.client_id, expiry, window);
        let opened = match taken_over {
            Ok(()) => session.open(connect.clean_start).await,
            Err(error) => Err(error.into()),
        };
        let opened = match opened {
            Ok(opened) => opened,
            Err(fault) => {
                session.log_error("cannot open an MQTT session", &fault);
                release_client_id(session, guard);
                return Err(fault);
            }
        };
        connack.session_present = opened.was_present;
        connack.session_expiry = Some(session.expiry).filter(|&expiry| expiry != connect.session_expiry);

        let mut connection = Connection::new(session, guard, self.version, &connect, connack.max_packet);
        connection.backlog = opened.interleaved;
        connection.tally = self.adapter.statistics.as_ref().map(|all| Tally::new(all, self.connect_len));
        connection.will =
            connect.will.take().and_then(|will| StoredWill::store(&mut connection.session, will, will_room));
        if connection.will.is_some() {
            // Other nodes must have the will before the client relies on it.
            connection.session.client.catch_up().await;
        }
        let out = connection.output.buffer();
        connack.write(self.version, out);
        for id in opened.released {
            ack::write_ack(Ack::PubRel, id, Reason::Success, self.version, out);
        }
        let timeout = Duration::from_secs(connect.keep_alive.into()) * 3 / 2;
        Ok((connection, Heartbeat::new(Duration::ZERO, timeout)))
    }

    async fn refuse(self, end: End<Fault>, socket: &mut Socket, peer: &Peer, broker: &Broker) {
        let fault = match end {
            End::Closed | End::Lost(_) => return,
            End::TimedOut => Fault::protocol("no CONNECT came in time"),
            End::Fault(fault) => fault,
        };
        broker.log_peer_error(peer, "refusing an MQTT connection", fault.text());
        connect::write_refusal(&fault, self.version, self.max_packet, socket.output.buffer());
    }
}

/// Checks a CONNECT against the broker's limits, and fills in its client id and keep-alive where they are overridden.
fn apply_limits(connect: &mut Connect, version: Version, settings: &Settings, broker: &Broker) -> Result<ConnAck> {
    if let Some(method) = connect.authentication_method.as_deref().filter(|&name| TokenMethod::named(name).is_none()) {
        let text = format!("the authentication method '{method:.64}' is not supported: send a password, or a JWT");
        return Err(Fault::new(Reason::BadAuthenticationMethod, text));
    }
    let mut assigned_id = None;
    if connect.client_id.is_empty() {
        if version == Version::V31 || (version == Version::V311 && !connect.clean_start) {
            return Err(Fault::new(Reason::ClientIdNotValid, "the client id is empty"));
        }
        connect.client_id = format!("auto-{}", uuid::Uuid::new_v4().simple());
        assigned_id = Some(connect.client_id.clone());
    }
    let keep_alive = settings.max_keep_alive.map(u16::from).filter(|&cap| !(1..=cap).contains(&connect.keep_alive));
    if let Some(cap) = keep_alive {
        if version != Version::V5 {
            return Err(Fault::new(
                Reason::ClientIdNotValid,
                format!("the keep-alive must be from 1 to {cap} seconds"),
            ));
        }
        connect.keep_alive = cap;
    }
    let connack = ConnAck {
        session_present: false,
        assigned_id,
        authentication_method: connect.authentication_method.clone(),
        session_expiry: settings.max_session_expiry.filter(|&cap| cap < connect.session_expiry),
        keep_alive,
        max_packet: MAX_PACKET
            .min(broker.options().max_message_size + PUBLISH_OVERHEAD)
            .min(settings.max_packet_size.unwrap_or(usize::MAX)),
        topic_alias_maximum: MAX_ALIASES,
    };
    if connect.max_packet < MAX_PACKET {
        let mut trial = Vec::new();
        connack.write(version, &mut trial);
        if trial.len() > connect.max_packet {
            return Err(Fault::new(Reason::PacketTooLarge, "the maximum packet size leaves no room for a CONNACK"));
        }
    }
    Ok(connack)
}

async fn log_in(
    settings: &Settings,
    broker: &Broker,
    peer: &Peer,
    version: Version,
    connect: &mut Connect,
) -> Result<Client> {
    let name = connect.user.as_deref().unwrap_or_default();
    let (vhost, user) =
        name.rsplit_once(':').filter(|_| settings.vhost_in_user_name).unwrap_or((&settings.vhost, name));
    let password = connect.authentication_data.as_deref().or(connect.password.as_deref()).unwrap_or_default();
    let names_no_other_user = user.is_empty() || peer.certified_user.as_deref() == Some(user);
    let credentials = if password.is_empty() && names_no_other_user {
        Credentials::implied_by(peer)
    } else {
        Credentials::Password { user, password }
    };
    // An ACL must never see the id that the client has claimed, if that is replaced.
    let rules = broker.login_rules(peer);
    let is_certified = rules.certificate_users.is_some() || matches!(credentials, Credentials::Certificate);
    let name = peer.certified_user.as_deref().filter(|_| is_certified).unwrap_or(user);
    let client_id = Some(if rules.user_is_client_id { name } else { &connect.client_id });
    let identity = broker.authenticate_in(LoginContext { client_id, vhost: Some(vhost) }, credentials, peer).await?;
    if rules.user_is_client_id {
        if name.is_empty() {
            return Err(Fault::new(Reason::NotAuthorized, "this listener needs a user name, which is the client id"));
        }
        connect.client_id = identity.user().to_owned();
    }
    let mut info = ClientInfo::new(version.name(), peer.clone());
    info.client_id = Some(connect.client_id.as_str().into());
    info.heartbeat = connect.keep_alive.into();
    broker.connect(identity, vhost, info).await.map_err(|error| match error.kind() {
        ErrorKind::NotFound => Fault::new(Reason::NotAuthorized, error.to_string()),
        _ => error.into(),
    })
}
