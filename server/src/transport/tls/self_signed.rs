//! A self-signed certificate for the gRPC and RocketMQ ports, when none is configured. Several RocketMQ clients insist on
//! TLS but do not verify the server.

use std::sync::{Arc, LazyLock};

use anyhow::{Result, anyhow};
use crossdock_core::Peer;
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::pki_types::PrivateKeyDer;
use tokio_rustls::server::TlsStream;

static ACCEPTOR: LazyLock<Result<TlsAcceptor>> = LazyLock::new(|| {
    let made = rcgen::generate_simple_self_signed(["localhost".to_owned()])?;
    let mut config = ServerConfig::builder_with_provider(super::files::provider())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![made.cert.into()], PrivateKeyDer::Pkcs8(made.signing_key.serialize_der().into()))?;
    tracing::warn!("answering TLS with a self-signed certificate: set `tls.certificate` to be trusted");
    config.alpn_protocols = vec![b"h2".to_vec()];
    Ok(Arc::new(config).into())
});

pub(crate) async fn accept(socket: TcpStream, peer: &mut Peer) -> Result<TlsStream<TcpStream>> {
    let acceptor = ACCEPTOR.as_ref().map_err(|error| anyhow!("cannot make a certificate: {error}"))?;
    peer.secure = true;
    Ok(acceptor.accept(socket).await?)
}
