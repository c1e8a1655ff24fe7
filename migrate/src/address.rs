//! Where a source is, and opening a connection to it.

use std::fmt::{self, Display};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use crossdock_core::Transport;
use percent_encoding::percent_decode_str;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName};
use tokio_rustls::rustls::{ClientConfig, RootCertStore};

/// How long a source may be silent when it owes an answer.
pub(crate) const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// `[SCHEME://][USER[:PASSWORD]@]HOST[:PORT][/PATH]`. It is shown without its login.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Address {
    pub scheme: String,
    pub login: Option<(String, String)>,
    /// An IPv6 address has no brackets here.
    pub host: String,
    pub port: Option<u16>,
    pub path: String,
}

impl Address {
    /// An error does not quote the text, which may hold a password.
    pub(crate) fn parse(flag: &str, text: &str) -> Result<Self> {
        let (scheme, rest) = text.trim().split_once("://").unwrap_or(("", text.trim()));
        let (login, place) = rest.rsplit_once('@').map_or((None, rest), |(login, place)| (Some(login), place));
        let decode = |part| percent_decode_str(part).decode_utf8_lossy().into_owned();
        let login = login.map(|it| it.split_once(':').unwrap_or((it, ""))).map(|it| (decode(it.0), decode(it.1)));
        let place = place.split(['#', '?']).next().unwrap_or_default().trim_end_matches('/');
        let (authority, path) = place.split_at(place.find('/').unwrap_or(place.len()));
        let (host, port) = match authority.rsplit_once(':').filter(|(_, port)| !port.contains(']')) {
            Some((host, port)) => (host, Some(port.parse().map_err(|_| anyhow!("{flag} has no valid port"))?)),
            None => (authority, None),
        };
        ensure!(!host.is_empty() && !host.contains(' '), "{flag} has no valid host");
        let (host, path) = (host.trim_matches(['[', ']']).to_owned(), path.trim_end_matches("/api").to_owned());
        Ok(Self { scheme: scheme.to_lowercase(), login, host, port, path })
    }

    /// Fails unless the scheme is `plain`, the same with an `s`, or missing. Each of the two has its default port.
    pub(crate) fn of_protocol(self, flag: &str, plain: &str, ports: [u16; 2]) -> Result<Self> {
        let scheme = if self.scheme.is_empty() { plain.to_owned() } else { self.scheme };
        ensure!(scheme == plain || scheme == format!("{plain}s"), "{flag} must be HOST:PORT, or {plain}s://HOST:PORT");
        Ok(Self { port: self.port.or(Some(ports[usize::from(scheme != plain)])), scheme, ..self })
    }

    pub(crate) fn is_tls(&self) -> bool {
        self.scheme.ends_with('s')
    }

    pub(crate) async fn connect(&self, tls: &TlsConnector) -> Result<Box<dyn Transport>> {
        let connecting = async {
            let socket = TcpStream::connect((&*self.host, self.port.unwrap_or_default())).await?;
            socket.set_nodelay(true)?;
            anyhow::Ok(match self.is_tls() {
                true => Box::new(tls.connect(ServerName::try_from(self.host.clone())?, socket).await?) as _,
                false => Box::new(socket) as Box<dyn Transport>,
            })
        };
        within(CONNECT_TIMEOUT, connecting).await.with_context(|| format!("cannot connect to {self}"))
    }
}

impl Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { scheme, host, path, .. } = self;
        let host = if host.contains(':') { format!("[{host}]") } else { host.clone() };
        write!(f, "{scheme}://{host}{}{path}", self.port.map(|port| format!(":{port}")).unwrap_or_default())
    }
}

pub(crate) async fn within<T, E: Into<anyhow::Error>>(
    limit: Duration,
    work: impl Future<Output = Result<T, E>>,
) -> Result<T> {
    let outcome = tokio::time::timeout(limit, work).await;
    outcome.map_err(|_| anyhow!("there was no answer within {} s", limit.as_secs()))?.map_err(Into::into)
}

/// It trusts the authorities in the file, or without one the public ones.
pub(crate) fn tls_connector(ca: Option<&Path>) -> Result<TlsConnector> {
    let mut roots = RootCertStore::empty();
    match ca {
        None => roots.roots = webpki_roots::TLS_SERVER_ROOTS.to_vec(),
        Some(path) => {
            let pem = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
            let pem = pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&pem);
            roots.add_parsable_certificates(CertificateDer::pem_slice_iter(pem).map_while(Result::ok));
            ensure!(!roots.is_empty(), "{} has no certificate in PEM form", path.display());
        }
    }
    #[allow(deprecated, reason = "ring builds without CMake")]
    let provider = Arc::new(tokio_rustls::rustls::crypto::ring::default_provider());
    let config = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    Ok(Arc::new(config.with_root_certificates(roots).with_no_client_auth()).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_is_decoded_and_never_shown() {
        let address = Address::parse("--from", " HTTP://ops:p%40ss/w:d@[::1]:15672/mq/api/#/queues ").unwrap();
        assert_eq!(address.login, Some(("ops".into(), "p@ss/w:d".into())));
        assert_eq!(address.to_string(), "http://[::1]:15672/mq");
        assert!(!Address::parse("--from", "http://ops:secret").unwrap_err().to_string().contains("secret"));
    }

    #[test]
    fn a_port_is_implied_by_the_scheme() {
        let amqp = |text| Address::parse("", text)?.of_protocol("", "amqp", [5672, 5671]).map(|it| it.to_string());
        assert_eq!([amqp("mq").unwrap(), amqp("amqps://[::1]").unwrap()], ["amqp://mq:5672", "amqps://[::1]:5671"]);
        assert!(amqp("http://mq").is_err());
    }
}
