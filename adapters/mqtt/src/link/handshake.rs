//! From a new connection to its CONNACK.

use std::sync::Arc;
use std::time::Duration;

use crossdock_core::{Broker, Client, ClientInfo, Connection, ErrorKind, Input, Output, Peer, Transport};
use tokio::time::timeout;

use super::will::StoredWill;
use super::{KeepAlive, Link};
use crate::codec::connect::{self, Connect, Welcome};
use crate::codec::frame::{self, Ack, MAX_PACKET};
use crate::codec::{Version, short};
use crate::dialogue::{Dialogue, MAX_ALIASES};
use crate::fault::{Fault, Reason, Result};
use crate::seats::Seat;
use crate::session::{Opening, Session};
use crate::{Settings, Shared};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Who a client without credentials is, by name and password.
const GUEST: &str = "guest";

/// What a PUBLISH may have beside the largest payload.
const PUBLISH_OVERHEAD: usize = crate::codec::property::MAX_LEN + (65 << 10);

/// A connection that has not been let in yet.
struct Applicant {
    transport: Box<dyn Transport>,
    peer: Peer,
    input: Input,
    received: u64,
    /// How to word a refusal, as far as the client has said.
    version: Version,
    max_packet: usize,
}

/// Returns `None` once a client that is not let in has been told.
pub(crate) async fn accept(shared: Arc<Shared>, connection: Connection, broker: Broker) -> Option<Box<Link>> {
    let Connection { transport, peer, .. } = connection;
    let (input, version) = (Input::default(), Version::V311);
    let mut applicant = Applicant { transport, peer, input, received: 0, version, max_packet: MAX_PACKET };
    let admitted = match timeout(CONNECT_TIMEOUT, applicant.read_connect()).await {
        Ok(Ok(None)) => return None,
        Ok(Ok(Some(connect))) => applicant.admit(shared, &broker, connect).await,
        Ok(Err(fault)) => Err(fault),
        Err(_) => Err(Fault::protocol("no CONNECT came in time")),
    };
    match admitted {
        Ok(admitted) => Some(applicant.into_link(admitted)),
        Err(fault) => {
            broker.log_peer_error(&applicant.peer, "refusing an MQTT connection", fault.text());
            let mut output = Output::default();
            connect::write_refusal(&fault, applicant.version, applicant.max_packet, output.buffer());
            applicant.input = Input::default();
            output.close(&mut *applicant.transport).await;
            None
        }
    }
}

struct Admitted {
    dialogue: Dialogue,
    seat: Seat,
    keep_alive: u16,
    will: Option<StoredWill>,
    asked_for_expiry: bool,
}

impl Applicant {
    /// Returns `None` if the client hangs up first.
    async fn read_connect(&mut self) -> Result<Option<Connect>> {
        loop {
            if let Some(frame) = frame::first(self.input.bytes())? {
                let (version, is_bridge, rest) = connect::read_version(frame.body)?;
                self.version = version;
                let connect = Connect::read(version, is_bridge, rest)?;
                (self.max_packet, self.received) = (connect.max_packet, self.input.bytes().len() as u64);
                self.input.consume(frame.len);
                if self.input.bytes().is_empty() {
                    self.input = Input::default();
                }
                return Ok(Some(connect));
            }
            if self.input.fill(&mut *self.transport).await.is_err() {
                return Ok(None);
            }
        }
    }

    async fn admit(&mut self, shared: Arc<Shared>, broker: &Broker, mut connect: Connect) -> Result<Admitted> {
        let settings = &shared.settings;
        let mut welcome = negotiate(&mut connect, self.version, settings, broker)?;
        let mut client = log_in(settings, broker, &self.peer, self.version, &connect).await?;
        let seat = shared.seats.take(client.vhost(), &connect.client_id).await;
        client.take_over_client_id().await;

        let expiry = welcome.session_expiry.unwrap_or(connect.session_expiry);
        let window = connect.receive_maximum.min(settings.max_in_flight.get());
        let mut session = Session::new(shared.clone(), client, &connect.client_id, expiry, window);
        let Opening { was_present, released, interleaved } = match session.open(connect.clean_start).await {
            Ok(opening) => opening,
            Err(fault) => {
                session.log_error("cannot open an MQTT session", &fault);
                let vhost = session.client.vhost().to_owned();
                drop(session);
                shared.seats.leave(&vhost, &connect.client_id, seat);
                return Err(fault);
            }
        };
        let will = connect.will.take().and_then(|will| StoredWill::store(&mut session, will));
        welcome.session_present = was_present;
        welcome.session_expiry = Some(session.expiry).filter(|&expiry| expiry != connect.session_expiry);

        let mut dialogue = Dialogue::new(session, self.version, &connect, welcome.max_packet, interleaved);
        let out = dialogue.output.buffer();
        welcome.write(self.version, out);
        released.into_iter().for_each(|id| short::write_ack(Ack::Released, id, Reason::Success, self.version, out));
        Ok(Admitted {
            dialogue,
            seat,
            keep_alive: connect.keep_alive,
            will,
            asked_for_expiry: connect.session_expiry > 0,
        })
    }

    fn into_link(self, admitted: Admitted) -> Box<Link> {
        Box::new(Link {
            transport: self.transport,
            address: self.peer.address,
            input: self.input,
            received: self.received,
            is_starved: false,
            events: Vec::new(),
            dialogue: admitted.dialogue,
            keep_alive: KeepAlive::new(admitted.keep_alive),
            seat: admitted.seat,
            will: admitted.will,
            asked_for_expiry: admitted.asked_for_expiry,
        })
    }
}

/// Holds a CONNECT against the broker's limits, and fills in its client id and keep-alive where they are overridden.
fn negotiate(connect: &mut Connect, version: Version, settings: &Settings, broker: &Broker) -> Result<Welcome> {
    if let Some(method) = &connect.authentication_method {
        let text =
            format!("the authentication method '{method:.64}' is not supported: send a user name and a password");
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
    let welcome = Welcome {
        session_present: false,
        assigned_id,
        session_expiry: settings.max_session_expiry.filter(|&cap| cap < connect.session_expiry),
        keep_alive,
        max_packet: MAX_PACKET.min(broker.options().max_message_size + PUBLISH_OVERHEAD),
        topic_alias_maximum: MAX_ALIASES,
    };
    if connect.max_packet < MAX_PACKET {
        let mut trial = Vec::new();
        welcome.write(version, &mut trial);
        if trial.len() > connect.max_packet {
            return Err(Fault::new(Reason::PacketTooLarge, "the maximum packet size leaves no room for a CONNACK"));
        }
    }
    Ok(welcome)
}

async fn log_in(
    settings: &Settings,
    broker: &Broker,
    peer: &Peer,
    version: Version,
    connect: &Connect,
) -> Result<Client> {
    let name = connect.user.as_deref().unwrap_or_default();
    let (vhost, user) =
        name.rsplit_once(':').filter(|_| settings.vhost_in_user_name).unwrap_or((&settings.vhost, name));
    let password = connect.password.as_deref().unwrap_or_default();
    let identity = match &peer.certified_user {
        Some(certified) if password.is_empty() && (user.is_empty() || user == certified) => {
            broker.log_in_by_certificate(peer).await?
        }
        _ if user.is_empty() && password.is_empty() => broker.log_in(GUEST, GUEST.as_bytes(), peer).await?,
        _ => broker.log_in(user, password, peer).await?,
    };
    let mut info = ClientInfo::new(version.name(), peer.clone());
    info.client_id = Some(connect.client_id.as_str().into());
    info.heartbeat = connect.keep_alive.into();
    broker.open(identity, vhost, info).map_err(|error| match error.kind() {
        ErrorKind::NotFound => Fault::new(Reason::NotAuthorized, error.to_string()),
        _ => error.into(),
    })
}
