//! The connection to the remote broker, from dialling to its CONNACK.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use crossdock_core::Transport;
use crossdock_mqtt::client::{ConnAck, Connect, Packet, describe_code};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream, lookup_host};
use tokio::time::timeout;
use tokio_rustls::rustls::pki_types::ServerName;

use super::{Address, Bridge, Notifications, Version};

/// For each IP address to accept the connection, and for all steps together.
const DIAL_TIMEOUT: Duration = Duration::from_secs(5);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);

/// A broker that has accepted the bridge.
pub(super) struct Remote {
    pub transport: Box<dyn Transport>,
    /// What has come after the CONNACK.
    pub input: Vec<u8>,
    pub connack: ConnAck,
    /// Whether it treats the bridge as any client of MQTT 3, and so sends its own messages back.
    pub echoes: bool,
}

/// `max_packet` is the largest packet that the bridge takes.
pub(super) async fn connect(bridge: &Bridge, address_index: u64, max_packet: usize) -> Result<Remote> {
    let connecting = async {
        let attempt = |is_bridge| log_in(bridge, bridge.address(address_index), is_bridge, max_packet);
        let is_bridge = bridge.try_private && bridge.version != Version::V5;
        let mut remote = attempt(is_bridge).await?;
        // A broker that does not know bridges may just hang up, but so does a proxy whose broker is starting.
        if is_bridge && remote.is_none() {
            remote = attempt(true).await?;
        }
        if is_bridge && remote.as_ref().is_none_or(|remote| remote.connack.is_for_wrong_version()) {
            remote = attempt(false).await?;
        }
        let remote = remote.context("it hung up without an answer")?;
        ensure!(remote.connack.code == 0, "it refused: {}", describe_code(remote.connack.code));
        Ok(remote)
    };
    let outcome = timeout(CONNECT_TIMEOUT, connecting).await.unwrap_or_else(|_| Err(anyhow!("it did not answer")));
    outcome.with_context(|| format!("cannot connect to {}", bridge.uri(address_index)))
}

/// `None` if the broker hangs up.
async fn log_in(bridge: &Bridge, address: &Address, is_bridge: bool, max_packet: usize) -> Result<Option<Remote>> {
    let socket = dial(bridge, address).await?;
    let mut transport: Box<dyn Transport> = match bridge.tls.clone() {
        None => Box::new(socket),
        Some(tls) => {
            let connector = tokio::task::spawn_blocking(move || tls.connector()).await??;
            Box::new(connector.connect(ServerName::try_from(address.host.clone())?, socket).await?)
        }
    };
    let will = (&*bridge.notification_topic, "0", bridge.retain);
    let connect = Connect {
        version: bridge.version,
        is_bridge,
        client_id: &bridge.client_id,
        clean_start: bridge.clean_session,
        keep_alive: bridge.keep_alive,
        session_expiry: if bridge.clean_session { 0 } else { bridge.session_expiry },
        max_packet,
        receive_maximum: None,
        user: bridge.user.as_deref(),
        password: bridge.password.as_deref(),
        will: (bridge.notifications == Notifications::Both).then_some(will),
    };
    let mut packet = Vec::new();
    connect.write(&mut packet);
    transport.write_all(&packet).await?;
    transport.flush().await?;

    let mut input = Vec::new();
    loop {
        match Packet::read(&input, bridge.version, max_packet).context("it does not speak MQTT")? {
            Some((Packet::ConnAck(connack), len)) => {
                input.drain(..len);
                return Ok(Some(Remote {
                    transport,
                    input,
                    connack,
                    echoes: !is_bridge && bridge.version != Version::V5,
                }));
            }
            Some(_) => bail!("its first packet is no CONNACK"),
            None => {}
        }
        match transport.read_buf(&mut input).await {
            Ok(0) => return Ok(None),
            Err(error) if matches!(error.kind(), ErrorKind::ConnectionReset | ErrorKind::UnexpectedEof) => {
                return Ok(None);
            }
            read => read?,
        };
    }
}

async fn dial(bridge: &Bridge, Address { host, port }: &Address) -> Result<TcpStream> {
    let mut outcome = Err(anyhow!("its name has no address that can be reached from here"));
    for target in lookup_host((&**host, *port)).await? {
        if bridge.bind_address.is_some_and(|own| own.is_ipv4() != target.is_ipv4()) {
            continue;
        }
        let connecting = async {
            let socket = if target.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            bridge.bind_address.map(|own| socket.bind(SocketAddr::new(own, 0))).transpose()?;
            socket.set_nodelay(true)?;
            anyhow::Ok(socket.connect(target).await?)
        };
        outcome = timeout(DIAL_TIMEOUT, connecting).await.unwrap_or_else(|_| Err(anyhow!("it did not answer")));
        if outcome.is_ok() {
            break;
        }
    }
    outcome
}
