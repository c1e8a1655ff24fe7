//! Connections between the nodes of a cluster: TCP, with TLS if `cluster.tls` is set.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use crossdock_cluster::Network;
use crossdock_core::Transport;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpListener, TcpSocket, TcpStream, lookup_host};
use tokio_rustls::rustls::pki_types::ServerName;

use crate::transport::tls::Tls;

/// A connection fails once its data has gone unacknowledged for this long. By default TCP would retry for 15 minutes.
const TCP_USER_TIMEOUT: Duration = Duration::from_secs(4);

/// TCP resends a lost SYN after one second, and the next after two more. Connecting afresh is quicker.
const CONNECT_TIMEOUT: Duration = Duration::from_millis(1200);

pub(super) struct Tcp {
    listener: TcpListener,
    tls: Option<Arc<Tls>>,
}

impl Tcp {
    pub(super) async fn listen(address: SocketAddr, tls: Option<Arc<Tls>>) -> io::Result<Self> {
        let listener = TcpListener::bind(address).await?;
        tracing::info!(protocol = %"cluster", address = %listener.local_addr()?, "listening");
        Ok(Self { listener, tls })
    }

    /// Connects from the IP address that this node listens on, so that a firewall can recognise the node.
    async fn connect(&self, address: &str) -> io::Result<TcpStream> {
        let local = SocketAddr::new(self.listener.local_addr()?.ip(), 0);
        let remote = lookup_host(address)
            .await?
            .find(|remote| remote.is_ipv4() == local.is_ipv4() || local.ip().is_unspecified());
        let remote =
            remote.ok_or_else(|| io::Error::other(format!("{address} has no address like this node's own")))?;
        let socket = if remote.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        if !local.ip().is_unspecified() {
            socket.bind(local)?;
        }
        set_socket_options(tokio::time::timeout(CONNECT_TIMEOUT, socket.connect(remote)).await??)
    }
}

fn set_socket_options(stream: TcpStream) -> io::Result<TcpStream> {
    let socket = SockRef::from(&stream);
    let probe = Duration::from_secs(1);
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(probe).with_interval(probe))?;
    #[cfg(target_os = "linux")]
    socket.set_tcp_user_timeout(Some(TCP_USER_TIMEOUT))?;
    Ok(stream)
}

#[async_trait]
impl Network for Tcp {
    async fn dial(&self, address: &str) -> io::Result<Box<dyn Transport>> {
        let stream = self.connect(address).await?;
        let Some(tls) = &self.tls else { return Ok(Box::new(stream)) };
        let host = address.rsplit_once(':').map_or(address, |(host, _)| host.trim_matches(['[', ']']));
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        Ok(Box::new(tls.connector().ok_or(io::ErrorKind::NotFound)?.connect(name, stream).await?))
    }

    async fn accept(&self) -> Box<dyn Transport> {
        loop {
            match self.listener.accept().await.and_then(|(stream, _)| set_socket_options(stream)) {
                Ok(stream) => return Box::new(stream),
                Err(error) => tracing::warn!(%error, "cannot accept a connection from another node"),
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    fn is_encrypted(&self) -> bool {
        self.tls.is_some()
    }

    async fn secure(&self, accepted: Box<dyn Transport>) -> io::Result<Box<dyn Transport>> {
        let Some(tls) = &self.tls else { return Ok(accepted) };
        Ok(Box::new(tls.acceptor().accept(accepted).await?))
    }
}
