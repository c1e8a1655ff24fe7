//! The settings that several back ends have.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use tokio_rustls::rustls::crypto::{CryptoProvider, ring};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

/// A list: a TOML array, or text with commas as in an environment variable.
#[derive(Clone, Default, Deserialize)]
#[serde(from = "ListOrText")]
pub struct Words(pub Vec<String>);

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a list of texts,")]
enum ListOrText {
    List(Vec<String>),
    Text(String),
}

impl From<ListOrText> for Words {
    fn from(given: ListOrText) -> Self {
        match given {
            ListOrText::List(words) => Self(words),
            ListOrText::Text(text) => {
                Self(text.split(',').map(str::trim).filter(|it| !it.is_empty()).map(String::from).collect())
            }
        }
    }
}

/// How long one question to a back end may take, with its wait for a turn.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub struct Timeout(pub Duration);

impl Default for Timeout {
    fn default() -> Self {
        Self(Duration::from_secs(5))
    }
}

impl TryFrom<String> for Timeout {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let span = humantime::parse_duration(&text.to_ascii_lowercase()).ok();
        let span = span.filter(|span| !span.is_zero() && span.as_secs() <= 3600);
        span.map(Self).ok_or_else(|| format!("expected a duration of up to an hour, such as \"5s\", not {text:?},"))
    }
}

/// How the broker checks a back end's server, and shows who it is.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ClientTls {
    /// Without it, the public authorities are trusted.
    ca: Option<PathBuf>,
    certificate: Option<PathBuf>,
    key: Option<PathBuf>,
}

impl ClientTls {
    pub(crate) fn authorities(&self) -> Result<Option<Vec<CertificateDer<'static>>>> {
        self.ca.as_deref().map(read_pem).transpose()
    }

    pub(crate) fn identity(&self) -> Result<Option<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>)>> {
        match (&self.certificate, &self.key) {
            (Some(certificate), Some(key)) => Ok(Some((read_pem(certificate)?, read_pem(key)?.swap_remove(0)))),
            (None, None) => Ok(None),
            _ => bail!("`tls.certificate` and `tls.key` go together"),
        }
    }

    /// The key as it is in its file.
    pub(crate) fn key_pem(&self) -> Result<Vec<u8>> {
        self.key.as_deref().map_or(Ok(Vec::new()), read_file)
    }
}

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but is the one provider of this build")]
pub(crate) fn provider() -> Arc<CryptoProvider> {
    Arc::new(ring::default_provider())
}

/// Reads a file without its byte order mark.
pub(crate) fn read_file(path: &Path) -> Result<Vec<u8>> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
}

/// The parser's own error is dropped, because it may quote a private key.
fn read_pem<T: PemObject>(path: &Path) -> Result<Vec<T>> {
    let found: Vec<T> = T::pem_slice_iter(&read_file(path)?).collect::<Result<_, _>>().unwrap_or_default();
    ensure!(!found.is_empty(), "{} is damaged, or lacks the certificate or key in plain PEM", path.display());
    Ok(found)
}
