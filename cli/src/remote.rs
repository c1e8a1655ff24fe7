//! The flags that say which broker to talk to, and as which user.

use std::io::{IsTerminal, stdin};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use clap::Args;
use percent_encoding::percent_decode_str;
use tokio_rustls::rustls::crypto::ring;
use ureq::Agent;
use ureq::http::Uri;
use ureq::tls::{Certificate, ClientCert, PemItem, PrivateKey, RootCerts, TlsConfig, parse_pem};

use crate::Api;
use crate::api::Way;
use crate::output::shell_quote;

const DEFAULT_URL: &str = "http://localhost:15672";
const GUEST: &str = "guest";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Enough for each of a migration's workers to keep its own.
const KEPT_CONNECTIONS: usize = 8;

#[derive(Args)]
#[command(next_help_heading = "Broker")]
pub struct Remote {
    /// Its HTTP port, or unix:DIR for the control socket in its data folder
    #[arg(
        long,
        global = true,
        env = "CROSSDOCK_URL",
        hide_env_values = true,
        default_value = DEFAULT_URL
    )]
    url: String,

    /// Who to log in as. The password comes from CROSSDOCK_PASSWORD, or is asked for [default: guest]
    #[arg(long, short, global = true, env = "CROSSDOCK_USER", value_name = "NAME")]
    user: Option<String>,

    /// Trust the authorities in this PEM file, in place of the public ones
    #[arg(long, global = true, env = "CROSSDOCK_CA", value_name = "FILE")]
    ca: Option<PathBuf>,

    /// A PEM file with a client certificate and its key, for a broker that requires one
    #[arg(long, global = true, env = "CROSSDOCK_IDENTITY", value_name = "FILE")]
    identity: Option<PathBuf>,
}

impl Remote {
    /// Builds the client. No request is sent yet.
    pub fn connect(&self) -> Result<Api> {
        self.connect_with(|user| {
            ensure!(stdin().is_terminal(), "there is no password for {user}\nPut it in CROSSDOCK_PASSWORD.");
            Ok(rpassword::prompt_password(format!("Password of {user}: "))?)
        })
    }

    /// `ask` is for a user whose password is not given.
    pub(crate) fn connect_with(&self, ask: impl FnOnce(&str) -> Result<String>) -> Result<Api> {
        if let Some(folder) = self.url.strip_prefix("unix:").filter(|rest| rest.parse::<u16>().is_err()) {
            return Ok(Api::in_folder(Path::new(folder)));
        }
        let url = Url::parse(&self.url)?;
        let is_tls = url.base.starts_with("https:");
        ensure!(is_tls || (self.ca.is_none() && self.identity.is_none()), "--ca and --identity need an https:// URL");
        let user = self.user.clone().or(url.user.clone()).unwrap_or(GUEST.into());
        let own_password = url.password.filter(|_| url.user.as_ref() == Some(&user));
        let password = match own_password.or_else(|| env::var("CROSSDOCK_PASSWORD").ok()) {
            Some(password) => password,
            None if user == GUEST => GUEST.into(),
            None => ask(&user)?,
        };
        let flags = self.flags(&url.base, &user);
        Ok(Api::new(Way::Port, self.agent()?, url.base, flags).logged_in(user, &password))
    }

    /// The management API of the broker that a migration moves from. `base` has no login in it.
    pub fn source(base: String, user: &str, password: &str, ca: Option<PathBuf>) -> Result<Api> {
        let agent = Self { url: String::new(), user: None, ca, identity: None }.agent()?;
        Ok(Api::new(Way::Source, agent, base, String::new()).logged_in(user.to_owned(), password))
    }

    fn agent(&self) -> Result<Agent> {
        // No proxy and no redirects, so that the password goes only to the named broker.
        let config = Agent::config_builder().proxy(None).max_redirects(0).http_status_as_error(false);
        let config = config.max_idle_connections_per_host(KEPT_CONNECTIONS).timeout_connect(Some(CONNECT_TIMEOUT));
        Ok(config.tls_config(self.tls()?).build().into())
    }

    /// The flags that a suggested command must repeat, because the environment does not imply them.
    fn flags(&self, base: &str, user: &str) -> String {
        let is_usual = |variable, default: &str, value: &str| env::var(variable).as_deref().unwrap_or(default) == value;
        let [ca, identity] =
            [&self.ca, &self.identity].map(|path| path.clone().unwrap_or_default().display().to_string());
        let is_usual_url = is_usual("CROSSDOCK_URL", DEFAULT_URL, &self.url);
        let is_usual_user = (self.user.is_none() && is_usual_url) || is_usual("CROSSDOCK_USER", GUEST, user);
        let all = [
            ("url", base, is_usual_url),
            ("user", user, is_usual_user),
            ("ca", &ca, is_usual("CROSSDOCK_CA", "", &ca)),
            ("identity", &identity, is_usual("CROSSDOCK_IDENTITY", "", &identity)),
        ];
        all.iter()
            .filter(|(.., is_usual)| !is_usual)
            .map(|(name, value, _)| format!(" --{name} {}", shell_quote(value)))
            .collect()
    }

    fn tls(&self) -> Result<TlsConfig> {
        #[allow(deprecated, reason = "ring builds without CMake")]
        let mut tls = TlsConfig::builder().unversioned_rustls_crypto_provider(Arc::new(ring::default_provider()));
        if let Some(path) = &self.ca {
            tls = tls.root_certs(RootCerts::new_with_certs(&read_pem(path)?.0));
        }
        if let Some(path) = &self.identity {
            let (chain, key) = read_pem(path)?;
            let key = key.with_context(|| format!("{} has no private key\nAppend the key to it.", path.display()))?;
            tls = tls.client_cert(Some(ClientCert::new_with_certs(&chain, key)));
        }
        Ok(tls.build())
    }
}

fn read_pem(path: &Path) -> Result<(Vec<Certificate<'static>>, Option<PrivateKey<'static>>)> {
    let text = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let mut certificates = Vec::new();
    let mut key = None;
    for item in parse_pem(text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text)) {
        // The parser's own error may quote a key.
        match item.ok().with_context(|| format!("{} is damaged, or is not PEM", path.display()))? {
            PemItem::Certificate(certificate) => certificates.push(certificate),
            PemItem::PrivateKey(found) => key = Some(found),
            _ => {}
        }
    }
    ensure!(!certificates.is_empty(), "{} has no certificate in PEM form", path.display());
    Ok((certificates, key))
}

#[derive(Debug, PartialEq)]
struct Url {
    /// The URL without its credentials, so that it can be shown.
    base: String,
    user: Option<String>,
    password: Option<String>,
}

impl Url {
    fn parse(text: &str) -> Result<Self> {
        const EXPECTED: &str = "--url must name the broker's HTTP port, as in http://localhost:15672";
        let (scheme, rest) = text.trim().split_once("://").unwrap_or(("http", text.trim()));
        let scheme = scheme.to_lowercase();
        ensure!(scheme == "http" || scheme == "https", EXPECTED);
        let (login, place) = rest.rsplit_once('@').map_or((None, rest), |(login, place)| (Some(login), place));
        // Accept a URL that was copied from the console, or that ends in `/api`.
        let place = place.split(['#', '?']).next().unwrap_or_default().trim_end_matches('/');
        let base = format!("{scheme}://{}", place.strip_suffix("/api").unwrap_or(place));
        base.parse::<Uri>().ok().filter(|uri| uri.host().is_some_and(|host| !host.is_empty())).context(EXPECTED)?;
        let mut login = login.into_iter().flat_map(|login| login.splitn(2, ':'));
        let mut next = || login.next().map(|part| percent_decode_str(part).decode_utf8_lossy().into_owned());
        Ok(Self { base, user: next(), password: next() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_may_be_written_as_people_copy_it() {
        for text in ["mq:15672", "http://mq:15672/", " HTTP://mq:15672/api/ ", "http://mq:15672/#/queues?sort=name"] {
            assert_eq!(Url::parse(text).unwrap().base, "http://mq:15672", "{text}");
        }
        assert_eq!(Url::parse("https://[::1]/behind/proxy/").unwrap().base, "https://[::1]/behind/proxy");
    }

    #[test]
    fn a_login_is_taken_out_of_the_url() {
        let url = Url::parse("http://ann%20b:p@ss:w%2Fd@mq").unwrap();
        assert_eq!(
            url,
            Url { base: "http://mq".into(), user: Some("ann b".into()), password: Some("p@ss:w/d".into()) }
        );
    }

    #[test]
    fn a_wrong_url_is_refused_without_being_quoted() {
        for text in ["", "amqp://ann:secret@mq", "http://ann:secret@", "http://a b"] {
            assert!(!Url::parse(text).unwrap_err().to_string().contains("secret"), "{text}");
        }
    }
}
