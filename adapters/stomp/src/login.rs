//! From the first byte to the CONNECTED frame.

use crossdock_core::{Broker, ClientInfo, Identity, Peer};

use crate::Stomp;
use crate::connection::{End, Link};
use crate::decode::padding;
use crate::fault::{Fault, Result};
use crate::frame::{Command, Frame};
use crate::heartbeat::Intervals;
use crate::host::choose_vhost;
use crate::session::Session;
use crate::version::{Version, unescape};

const GUEST: &str = "guest";

/// No frame that is allowed yet has a body. This much only lets a mistake get its proper answer.
const BODY_BEFORE_LOGIN: usize = 64 << 10;

pub(crate) async fn open(
    link: &mut Link,
    settings: &Stomp,
    peer: &Peer,
    broker: &Broker,
) -> std::result::Result<(Session, Intervals), End> {
    link.decoder.max_body = BODY_BEFORE_LOGIN;
    loop {
        link.input.consume(padding(link.input.bytes()));
        if let Some(mut frame) = link.decoder.next(link.input.bytes())? {
            let opened = connect(&mut frame, settings, peer, broker).await;
            let opened = opened.map_err(|fault| fault.with_header("receipt-id", frame.get("receipt").as_deref()))?;
            let (len, version) = (frame.bytes.len(), frame.version);
            link.input.consume(len);
            (link.decoder.version, link.decoder.max_body) = (version, broker.options().max_message_size);
            link.received = (len + link.input.bytes().len()) as u64;
            return Ok(opened);
        }
        link.input.fill(&mut *link.transport).await?;
    }
}

async fn connect(
    frame: &mut Frame<'_>,
    settings: &Stomp,
    peer: &Peer,
    broker: &Broker,
) -> Result<(Session, Intervals)> {
    if !matches!(frame.command, Command::Connect | Command::Stomp) {
        return Err(Fault::new("Illegal command", "the first frame must be CONNECT"));
    }
    frame.version = Version::negotiate(frame.get("accept-version").as_deref().unwrap_or(b"1.0"))
        .ok_or_else(|| Fault::new("Version mismatch", "the supported versions are 1.0,1.1,1.2"))?;
    let expected = "two numbers of milliseconds with a comma between";
    let intervals = frame.read("heart-beat", expected, Intervals::negotiate)?.unwrap_or_default();
    let host = frame.text("host")?;

    let refuse = |error| Fault::new("Bad CONNECT", error);
    // Some clients send the header even when they have nothing to put in it.
    let (mechanism, identity) = match frame.text("login")?.filter(|login| !login.is_empty()) {
        Some(login) => ("PLAIN", log_in(&login, &frame.get("passcode").unwrap_or_default(), peer, broker).await),
        None if peer.certified_user.is_some() => ("EXTERNAL", broker.log_in_by_certificate(peer).await),
        None => ("ANONYMOUS", broker.log_in(GUEST, GUEST.as_bytes(), peer).await),
    };
    let identity = identity.map_err(refuse)?;
    let mut info = ClientInfo::new(frame.version.protocol(), peer.clone());
    (info.mechanism, info.heartbeat) = (Some(mechanism), intervals.receiving.div_ceil(1000));
    let vhost = choose_vhost(host, identity.user(), settings, &broker.admin());
    let client = broker.open(identity, &vhost, info).map_err(refuse)?;

    let mut session = Session::new(client, frame.version);
    let (version, server, id) = (frame.version.number(), env!("CARGO_PKG_VERSION"), &session.id);
    let Intervals { sending, receiving } = intervals;
    let connected = format!(
        "CONNECTED\nversion:{version}\nserver:crossdock/{server}\nsession:session-{id}\n\
         heart-beat:{sending},{receiving}\n\n\0"
    );
    session.output.buffer().extend_from_slice(connected.as_bytes());
    Ok((session, intervals))
}

/// The specification exempts CONNECT from escaping, and many libraries escape it all the same.
async fn log_in(login: &str, passcode: &[u8], peer: &Peer, broker: &Broker) -> crossdock_core::Result<Identity> {
    if let (Some(plain_login), Some(plain_passcode)) = (unescape(login.as_bytes()), unescape(passcode))
        && (*plain_login != *login.as_bytes() || *plain_passcode != *passcode)
        && let Ok(identity) = broker.log_in(&String::from_utf8_lossy(&plain_login), &plain_passcode, peer).await
    {
        return Ok(identity);
    }
    broker.log_in(login, passcode, peer).await
}
