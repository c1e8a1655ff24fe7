//! A client's connection: its addresses, its TLS state, and its byte stream.

use std::net::SocketAddr;
use std::sync::Arc;

use tokio::io::{AsyncRead, AsyncWrite};

use super::login::LoginRules;

/// The two ends of a connection.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Peer {
    pub address: SocketAddr,
    pub local_address: SocketAddr,
    /// Whether TLS protects it.
    pub secure: bool,
    /// The user that its verified client certificate names.
    pub certified_user: Option<String>,
    /// Whether a web page of another site opened the connection. If so, a loopback address does not show that the
    /// client is local.
    pub is_cross_site: bool,
    /// Its listener's own rules for logins, if it has any.
    pub logins: Option<Arc<LoginRules>>,
}

impl Peer {
    pub fn new(address: SocketAddr, local_address: SocketAddr) -> Self {
        Self { address, local_address, secure: false, certified_user: None, is_cross_site: false, logins: None }
    }
}

/// A stream of bytes to a client.
pub trait Transport: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Transport for T {}
