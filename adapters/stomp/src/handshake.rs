//! From the first byte to the CONNECTED frame.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use crossdock_core::{Broker, ClientInfo, Credentials, End, Handshake, Heartbeat, Identity, Peer, Socket};

use crate::Stomp;
use crate::codec::decode::{Decoder, padding};
use crate::codec::frame::{Command, Frame};
use crate::codec::version::{Version, unescape};
use crate::connection::Connection;
use crate::fault::{Fault, Result};
use crate::host::choose_vhost;

/// CONNECT has no body. This much is read only so that a wrong first frame gets its proper answer.
const MAX_BODY_BEFORE_LOGIN: usize = 64 << 10;

const MIN_HEARTBEAT_MS: u32 = 1000;

pub(crate) struct StompHandshake<'a> {
    settings: &'a Stomp,
    /// The `receipt` header of the first frame, which an ERROR must name.
    receipt: Option<Vec<u8>>,
}

/// A CONNECT whose login has been accepted.
pub(crate) struct Connect {
    identity: Identity,
    mechanism: &'static str,
    host: Option<String>,
    version: Version,
    intervals: HeartbeatIntervals,
}

/// Milliseconds between the heart-beats that the broker sends, and those that it expects. Zero is none.
#[derive(Clone, Copy, Default)]
struct HeartbeatIntervals {
    sending: u32,
    receiving: u32,
}

impl HeartbeatIntervals {
    /// The answer to a client's `heart-beat` header.
    fn negotiate(header: &str) -> Option<Self> {
        let agree = |asked: &str| match asked.trim().parse::<u32>().ok()? {
            0 => Some(0),
            millis => Some(millis.max(MIN_HEARTBEAT_MS)),
        };
        let (client_sends, client_expects) = header.split_once(',')?;
        Some(Self { sending: agree(client_expects)?, receiving: agree(client_sends)? })
    }

    /// Both directions get a margin: the broker sends a little early, and waits a little over two intervals.
    fn heartbeat(self) -> Heartbeat {
        let sending = Duration::from_millis(self.sending.into());
        let receiving = Duration::from_millis(self.receiving.into());
        Heartbeat::new(sending * 9 / 10, receiving * 9 / 4)
    }
}

impl<'a> StompHandshake<'a> {
    pub(crate) fn new(settings: &'a Stomp) -> Self {
        Self { settings, receipt: None }
    }
}

impl Handshake for StompHandshake<'_> {
    const NAME: &'static str = "stomp";

    type Request = Connect;
    type Fault = Fault;
    type Protocol = Connection;

    async fn negotiate(&mut self, socket: &mut Socket, peer: &Peer, broker: &Broker) -> Result<Connect, End<Fault>> {
        let mut decoder = Decoder::new(Version::default(), MAX_BODY_BEFORE_LOGIN);
        // The frame is copied out, so that the socket can be watched during the login.
        let first = loop {
            socket.input.consume(padding(socket.input.bytes()));
            if let Some(frame) = decoder.next(socket.input.bytes())? {
                break frame.bytes.to_vec();
            }
            socket.fill().await.map_err(End::Lost)?;
        };
        socket.input.consume(first.len());
        socket.input.consume(padding(socket.input.bytes()));
        let mut decoder = Decoder::new(Version::default(), MAX_BODY_BEFORE_LOGIN);
        let mut frame = decoder.next(&first)?.expect("the frame is whole");
        let connect = {
            // A login that has to wait gives up its place when its client has gone.
            let mut login = pin!(read_connect(&mut frame, peer, broker));
            poll_fn(|cx| match login.as_mut().poll(cx) {
                Poll::Ready(outcome) => Poll::Ready(outcome.map_err(End::from)),
                Poll::Pending => {
                    socket.poll_hangup(cx).map(|()| Err(End::Lost(std::io::ErrorKind::UnexpectedEof.into())))
                }
            })
            .await
        };
        self.receipt = frame.get("receipt").map(Vec::from);
        connect
    }

    async fn open(&mut self, connect: Connect, peer: &Peer, broker: &Broker) -> Result<(Connection, Heartbeat)> {
        let Connect { identity, mechanism, host, version, intervals } = connect;
        let mut info = ClientInfo::new(version.protocol(), peer.clone());
        info.mechanism = Some(mechanism);
        info.heartbeat = intervals.receiving.div_ceil(1000);
        let vhost = choose_vhost(host, identity.user(), self.settings, &broker.admin());
        let client = broker.connect(identity, &vhost, info).await.map_err(bad_connect)?;

        let mut connection = Connection::new(client, version);
        let connected = format!(
            "CONNECTED\nversion:{}\nserver:crossdock/{}\nsession:session-{}\nheart-beat:{},{}\n\n\0",
            version.number(),
            env!("CARGO_PKG_VERSION"),
            connection.session_id,
            intervals.sending,
            intervals.receiving,
        );
        connection.output.buffer().extend_from_slice(connected.as_bytes());
        Ok((connection, intervals.heartbeat()))
    }

    async fn refuse(self, end: End<Fault>, socket: &mut Socket, peer: &Peer, broker: &Broker) {
        let fault = match end {
            End::Closed | End::Lost(_) => return,
            End::TimedOut => Fault::new("Timeout", "no login within 10 seconds"),
            End::Fault(fault) => fault.with_header("receipt-id", self.receipt.as_deref()),
        };
        broker.log_peer_error(peer, "refusing a STOMP connection", fault.detail());
        fault.write(Version::default(), socket.output.buffer());
    }
}

fn bad_connect(error: crossdock_core::Error) -> Fault {
    Fault::new("Bad CONNECT", error)
}

/// Checks the first frame and its login. The frame is given the agreed version, which decides how its headers read.
async fn read_connect(frame: &mut Frame<'_>, peer: &Peer, broker: &Broker) -> Result<Connect> {
    if !matches!(frame.command, Command::Connect | Command::Stomp) {
        return Err(Fault::new("Illegal command", "the first frame must be CONNECT"));
    }
    frame.version = Version::negotiate(frame.get("accept-version").as_deref().unwrap_or(b"1.0"))
        .ok_or_else(|| Fault::new("Version mismatch", "the supported versions are 1.0,1.1,1.2"))?;
    let expected = "two numbers of milliseconds with a comma between";
    let intervals = frame.read("heart-beat", expected, HeartbeatIntervals::negotiate)?.unwrap_or_default();
    let host = frame.text("host")?;

    let login = frame.text("login")?;
    let passcode = frame.get("passcode").unwrap_or_default();
    let credentials = match login.as_deref() {
        // Some clients send the header even when they have nothing to put in it.
        None | Some("") => Credentials::implied_by(peer),
        Some(user) => Credentials::Password { user, password: &passcode },
    };
    let identity = authenticate(credentials, peer, broker).await.map_err(bad_connect)?;
    Ok(Connect { identity, mechanism: credentials.mechanism(), host, version: frame.version, intervals })
}

/// The specification exempts CONNECT from escaping, and many libraries escape it all the same. So a login with escapes
/// is tried both ways.
async fn authenticate(credentials: Credentials<'_>, peer: &Peer, broker: &Broker) -> crossdock_core::Result<Identity> {
    if let Credentials::Password { user, password } = credentials
        && let (Some(plain_user), Some(plain_password)) = (unescape(user.as_bytes()), unescape(password))
        && (*plain_user != *user.as_bytes() || *plain_password != *password)
        && let Ok(identity) = broker.log_in(&String::from_utf8_lossy(&plain_user), &plain_password, peer).await
    {
        return Ok(identity);
    }
    broker.authenticate(credentials, peer).await
}
