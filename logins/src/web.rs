//! Requests to a login service or a token issuer.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use crossdock_core::login::Denial;
use tokio::sync::Semaphore;
use ureq::Agent;
use ureq::http::{Response, Uri};
use ureq::tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfig};

use crate::settings::{ClientTls, Timeout, provider};

/// Each takes a thread while it lasts.
const MAX_REQUESTS: usize = 32;
const MAX_ANSWER: u64 = 1 << 20;

pub(crate) struct Web {
    agent: Agent,
    turns: Arc<Semaphore>,
    timeout: Duration,
}

impl Web {
    pub(crate) fn new(tls: &ClientTls, Timeout(timeout): Timeout) -> Result<Self> {
        let owned = |all: &[_]| {
            Vec::from_iter(all.iter().map(|der: &_| Certificate::from_der(AsRef::<[u8]>::as_ref(der)).to_owned()))
        };
        let mut config = TlsConfig::builder().unversioned_rustls_crypto_provider(provider());
        if let Some(authorities) = tls.authorities()? {
            config = config.root_certs(RootCerts::new_with_certs(&owned(&authorities)));
        }
        if let Some((chain, _)) = tls.identity()? {
            config = config
                .client_cert(Some(ClientCert::new_with_certs(&owned(&chain), PrivateKey::from_pem(&tls.key_pem()?)?)));
        }
        // A redirect or a proxy would take a password to another host.
        let agent = Agent::config_builder().tls_config(config.build()).max_redirects(0).proxy(None);
        let agent = agent.max_idle_connections(MAX_REQUESTS).max_idle_connections_per_host(MAX_REQUESTS);
        let agent = agent.timeout_global(Some(timeout)).user_agent("crossdock").build().into();
        Ok(Self { agent, turns: Arc::new(Semaphore::new(MAX_REQUESTS)), timeout })
    }

    /// The body of a successful answer to the request that `send` makes. `url` is for the log.
    pub(crate) async fn text(
        &self,
        url: &str,
        send: impl FnOnce(&Agent) -> Result<Response<ureq::Body>, ureq::Error> + Send + 'static,
    ) -> Result<String, Denial> {
        let request = async {
            let (turn, agent) = (self.turns.clone().acquire_owned().await?, self.agent.clone());
            let request = move || {
                let _turn = turn;
                let mut response = send(&agent)?;
                ensure!(response.status().is_success(), "its status is {}", response.status());
                Ok(response.body_mut().with_config().limit(MAX_ANSWER).read_to_string()?)
            };
            tokio::task::spawn_blocking(request).await?
        };
        let outcome = tokio::time::timeout(self.timeout, request).await.unwrap_or_else(|late| Err(late.into()));
        let host = url.parse::<Uri>().ok().and_then(|url| url.host().map(String::from)).unwrap_or_default();
        outcome.map_err(|error| Denial::Failed(format!("a request to {host} has failed: {error}")))
    }

    pub(crate) async fn get(&self, url: &str) -> Result<String, Denial> {
        let target = url.to_owned();
        self.text(url, move |agent| agent.get(target).call()).await
    }
}

/// Fails unless `url` is one of HTTP. With `needs_tls`, plain HTTP is only for this machine.
pub(crate) fn check_url(key: &str, url: &str, needs_tls: bool) -> Result<()> {
    let url = url.parse::<Uri>().unwrap_or_default();
    ensure!(
        matches!(url.scheme_str(), Some("http" | "https")),
        "`{key}` must be a URL that starts with https:// or http://"
    );
    let is_local = matches!(url.host(), Some("localhost" | "127.0.0.1" | "[::1]"));
    ensure!(!needs_tls || is_local || url.scheme_str() == Some("https"), "`{key}` must start with https://");
    Ok(())
}
