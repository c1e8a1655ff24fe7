//! Opening a connection to another broker.

use std::sync::Arc;
use std::time::Duration;

use amq_protocol::uri::{AMQPScheme, AMQPUri, SASLMechanism};
use anyhow::{Result, anyhow, ensure};
use crossdock_amqp::client::Connection;
use crossdock_core::{MemoryBudget, Transport};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use tokio_rustls::rustls::{ClientConfig, RootCertStore};

use super::GUEST;
use crate::spec::TlsFiles;
use crate::tls::{provider, read_pem};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) async fn connect(
    uri: &AMQPUri,
    files: &TlsFiles,
    connection_name: &str,
    may_be_guest: bool,
    budget: &MemoryBudget,
) -> Result<Connection> {
    let connecting = async {
        let socket = TcpStream::connect((&*uri.authority.host, uri.authority.port)).await?;
        socket.set_nodelay(true)?;
        // Any host name can resolve to this machine, so only the socket's address tells.
        let is_local = socket.local_addr()?.ip().to_canonical().is_loopback();
        let is_guest =
            uri.authority.userinfo.username == GUEST || uri.query.auth_mechanism == Some(SASLMechanism::Anonymous);
        ensure!(
            may_be_guest || !(is_local && is_guest),
            "only an administrator's link may log in as '{GUEST}' on this machine"
        );
        let transport: Box<dyn Transport> = match uri.scheme {
            AMQPScheme::AMQP => Box::new(socket),
            AMQPScheme::AMQPS => {
                let files = files.clone();
                let connector = tokio::task::spawn_blocking(move || connector(&files)).await??;
                Box::new(connector.connect(ServerName::try_from(uri.authority.host.clone())?, socket).await?)
            }
        };
        Ok(Connection::open(transport, uri, connection_name, budget).await?)
    };
    let limit = uri.query.connection_timeout().unwrap_or(CONNECT_TIMEOUT);
    tokio::time::timeout(limit, connecting).await.map_err(|_| anyhow!("it did not answer"))?
}

/// Builds the TLS connector. The call blocks while it reads the files.
fn connector(TlsFiles { authorities, certificate, key }: &TlsFiles) -> Result<TlsConnector> {
    let mut roots = RootCertStore { roots: webpki_roots::TLS_SERVER_ROOTS.to_vec() };
    if let Some(path) = authorities {
        for authority in read_pem::<CertificateDer<'_>>(path)? {
            roots.add(authority)?;
        }
    }
    let config = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    let config = config.with_root_certificates(roots);
    let config = match (certificate, key) {
        (Some(chain), Some(key)) => {
            config.with_client_auth_cert(read_pem(chain)?, read_pem::<PrivateKeyDer<'_>>(key)?.swap_remove(0))?
        }
        _ => config.with_no_client_auth(),
    };
    Ok(Arc::new(config).into())
}
