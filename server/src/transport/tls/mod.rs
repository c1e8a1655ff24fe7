//! TLS for any listener, with certificates that can change while the broker runs.

#[cfg(feature = "http")]
mod expiry;
mod files;
mod handshake;
mod identity;
#[cfg(feature = "link")]
pub(crate) mod remote;
#[cfg(any(feature = "grpc", feature = "rocketmq"))]
pub(super) mod self_signed;
mod verifier;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use crossdock_core::Peer;
use serde::Deserialize;
use tokio::net::TcpStream;
use tokio::signal::unix::Signal;
use tokio::sync::watch;
use tokio_rustls::rustls::version::TLS13;
use tokio_rustls::rustls::{ALL_VERSIONS, ServerConfig, SupportedProtocolVersion};
use tokio_rustls::server::TlsStream;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use self::files::{Contents, TlsFiles};
use self::identity::UserFrom;
use super::Layers;
use crate::config::{Choice, Count, NamedValues};

const RELOAD_INTERVAL: Duration = Duration::from_secs(5);

type Versions = &'static [&'static SupportedProtocolVersion];

impl NamedValues for Versions {
    const NAMES: &[(&str, Self)] = &[("1.2", ALL_VERSIONS), ("1.3", &[&TLS13])];
}

/// The `[tls]` section, or a listener's own.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Section {
    certificate: Option<PathBuf>,
    key: Option<PathBuf>,
    client_ca: Option<PathBuf>,
    revocation_list: Option<PathBuf>,
    require_client_certificate: Option<bool>,
    user_from: Option<Choice<UserFrom>>,
    max_intermediates: Option<Count>,
    min_version: Option<Choice<Versions>>,
}

impl Section {
    pub(crate) fn asks_for_certificates(&self) -> bool {
        self.client_ca.is_some()
    }

    /// Reads the TLS files. Returns `None` if TLS is not configured.
    pub(crate) fn load(&self) -> Result<Option<Tls>> {
        for (key, is_set) in [
            ("revocation_list", self.revocation_list.is_some()),
            ("require_client_certificate", self.require_client_certificate == Some(true)),
            ("user_from", self.user_from.is_some()),
            ("max_intermediates", self.max_intermediates.is_some()),
        ] {
            ensure!(!is_set || self.client_ca.is_some(), "`tls.{key}` needs `tls.client_ca`");
        }
        let (certificate, key) = match (self.certificate.clone(), self.key.clone()) {
            (Some(certificate), Some(key)) => (certificate, key),
            (None, None) if self.client_ca.is_none() => return Ok(None),
            _ => bail!("TLS needs both `tls.certificate` and `tls.key`"),
        };
        let files = TlsFiles {
            certificate,
            key,
            client_ca: self.client_ca.clone(),
            revocation_list: self.revocation_list.clone(),
            require_client_certificate: self.require_client_certificate.unwrap_or(true),
            max_intermediates: self.max_intermediates.map(|Count(count)| count as usize),
            versions: self.min_version.map_or(ALL_VERSIONS, |Choice(versions)| versions),
        };
        let contents = files.read()?;
        let current = watch::Sender::new(Loaded::new(&files, contents)?);
        Ok(Some(Tls { files, current, user_from: self.user_from.map(|choice| choice.0).unwrap_or_default() }))
    }
}

pub(crate) struct Tls {
    files: TlsFiles,
    current: watch::Sender<Loaded>,
    user_from: UserFrom,
}

struct Loaded {
    acceptor: TlsAcceptor,
    connector: Option<TlsConnector>,
    contents: Contents,
}

impl Loaded {
    fn new(files: &TlsFiles, contents: Contents) -> Result<Self> {
        Ok(Self { acceptor: files.acceptor(&contents)?, connector: contents.connector()?, contents })
    }
}

impl Tls {
    pub(crate) fn asks_for_certificates(&self) -> bool {
        self.files.client_ca.is_some()
    }

    pub(crate) fn acceptor(&self) -> TlsAcceptor {
        self.current.borrow().acceptor.clone()
    }

    /// The connector to other cluster nodes. There is none without `tls.client_ca`, by which they are verified.
    pub(crate) fn connector(&self) -> Option<TlsConnector> {
        self.current.borrow().connector.clone()
    }

    pub(super) async fn accept(
        &self,
        socket: TcpStream,
        peer: &mut Peer,
        layers: Layers,
    ) -> Result<TlsStream<handshake::Socket>> {
        let mut config = ServerConfig::clone(self.acceptor().config());
        if !layers.session_tickets {
            config.send_tls13_tickets = 0;
        }
        if layers.grpc {
            config.alpn_protocols = vec![b"h2".to_vec()];
        }
        let stream = handshake::accept(socket, config).await?;
        let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
        peer.secure = true;
        peer.certified_user = certificate.and_then(|certificate| self.user_from.read(certificate));
        Ok(stream)
    }

    /// Reloads the files when they change, and at once on `signal`. Open connections are not affected.
    pub(crate) async fn watch_files(self: Arc<Self>, mut signal: Signal) {
        let mut reported = None;
        loop {
            let was_signalled = tokio::time::timeout(RELOAD_INTERVAL, signal.recv()).await.is_ok();
            let tls = self.clone();
            let Ok(outcome) = tokio::task::spawn_blocking(move || tls.reload()).await else { return };
            match outcome.map_err(|error| format!("{error:#}")) {
                Ok(changed) => {
                    if reported.take().is_some() || changed || was_signalled {
                        tracing::info!(changed, "reloaded the TLS certificates");
                    }
                }
                Err(problem) => {
                    if reported.replace(problem.clone()).as_ref() != Some(&problem) || was_signalled {
                        tracing::error!("keeping the previous TLS certificates: {problem}");
                    }
                }
            }
        }
    }

    /// Returns whether any file has changed. A new acceptor has an empty session cache, so a revoked client cannot
    /// resume.
    fn reload(&self) -> Result<bool> {
        let contents = self.files.read()?;
        let changed = contents != self.current.borrow().contents;
        if changed {
            self.current.send_replace(Loaded::new(&self.files, contents)?);
        }
        Ok(changed)
    }
}
