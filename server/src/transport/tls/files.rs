//! Reading the PEM files of `[tls]`, and building rustls's configuration from them.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use tokio_rustls::rustls::crypto::{CryptoProvider, ring};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, CertificateRevocationListDer, PrivateKeyDer};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::server::danger::ClientCertVerifier;
use tokio_rustls::rustls::{ClientConfig, RootCertStore, ServerConfig, SupportedProtocolVersion};
use tokio_rustls::{TlsAcceptor, TlsConnector};
use x509_cert::der::Decode;

use super::verifier::Verifier;

pub(super) struct TlsFiles {
    pub certificate: PathBuf,
    pub key: PathBuf,
    pub client_ca: Option<PathBuf>,
    pub revocation_list: Option<PathBuf>,
    pub require_client_certificate: bool,
    pub max_intermediates: Option<usize>,
    pub versions: &'static [&'static SupportedProtocolVersion],
}

#[derive(PartialEq)]
pub(super) struct Contents {
    certificate: Pem,
    key: Pem,
    client_ca: Option<Pem>,
    revocation_list: Option<Pem>,
}

#[derive(PartialEq)]
struct Pem {
    /// The setting and its path, for error messages.
    name: String,
    bytes: Vec<u8>,
}

impl Pem {
    fn read(key: &str, path: &Path) -> Result<Self> {
        let name = format!("`tls.{key}` ({})", path.display());
        let bytes = if path.is_dir() { read_folder(path) } else { fs::read(path) };
        let bytes = bytes.with_context(|| format!("cannot read {name}"))?;
        Ok(Self { name, bytes: bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec() })
    }

    fn roots(&self) -> Result<RootCertStore> {
        let mut roots = RootCertStore::empty();
        for certificate in self.all("a certificate")? {
            roots.add(certificate).with_context(|| format!("cannot use {}", self.name))?;
        }
        Ok(roots)
    }

    /// Parses every item of one kind. The parser's own error is dropped, because it may quote a private key.
    fn all<T: PemObject>(&self, what: &str) -> Result<Vec<T>> {
        let found = T::pem_slice_iter(&self.bytes).collect::<Result<Vec<_>, _>>().ok();
        let found = found.with_context(|| format!("{} is damaged, or is not plain PEM with {what}", self.name))?;
        ensure!(!found.is_empty(), "{} does not hold {what} in PEM form", self.name);
        Ok(found)
    }
}

/// The files of a folder of authorities, one after another.
fn read_folder(folder: &Path) -> std::io::Result<Vec<u8>> {
    let mut paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()?;
    paths.retain(|path| path.is_file());
    paths.sort();
    Ok(paths.iter().map(fs::read).collect::<std::io::Result<Vec<_>>>()?.join(&b'\n'))
}

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but is the one provider of this build")]
pub(super) fn provider() -> Arc<CryptoProvider> {
    Arc::new(ring::default_provider())
}

impl Contents {
    fn identity(&self) -> Result<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>)> {
        Ok((self.certificate.all("a certificate")?, self.key.all("an unencrypted private key")?.swap_remove(0)))
    }

    pub(super) fn connector(&self) -> Result<Option<TlsConnector>> {
        let Some(authority) = &self.client_ca else { return Ok(None) };
        let (chain, private_key) = self.identity()?;
        let config = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
        let config = config.with_root_certificates(authority.roots()?).with_client_auth_cert(chain, private_key)?;
        Ok(Some(Arc::new(config).into()))
    }
}

impl TlsFiles {
    pub(super) fn read(&self) -> Result<Contents> {
        let optional = |key, path: &Option<PathBuf>| path.as_deref().map(|path| Pem::read(key, path)).transpose();
        Ok(Contents {
            certificate: Pem::read("certificate", &self.certificate)?,
            key: Pem::read("key", &self.key)?,
            client_ca: optional("client_ca", &self.client_ca)?,
            revocation_list: optional("revocation_list", &self.revocation_list)?,
        })
    }

    pub(super) fn acceptor(&self, contents: &Contents) -> Result<TlsAcceptor> {
        let Contents { certificate, key, .. } = contents;
        let provider = provider();
        let (chain, private_key) = contents.identity()?;
        let config = ServerConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(self.versions)?
            .with_client_cert_verifier(self.verifier(contents, provider)?)
            .with_single_cert(chain, private_key)
            .with_context(|| format!("cannot use {} with {}", key.name, certificate.name))?;
        Ok(Arc::new(config).into())
    }

    fn verifier(&self, contents: &Contents, provider: Arc<CryptoProvider>) -> Result<Arc<dyn ClientCertVerifier>> {
        let Some(client_ca) = &contents.client_ca else { return Ok(WebPkiClientVerifier::no_client_auth()) };
        let algorithms = provider.signature_verification_algorithms;
        let mut verifier = WebPkiClientVerifier::builder_with_provider(client_ca.roots()?.into(), provider);
        if !self.require_client_certificate {
            verifier = verifier.allow_unauthenticated();
        }
        let list = contents.revocation_list.as_ref();
        let lists: Vec<CertificateRevocationListDer<'_>> =
            list.map_or(Ok(Vec::new()), |it| it.all("a revocation list"))?;
        let unusable = || format!("cannot use {}", list.unwrap_or(client_ca).name);
        let revocation_lists =
            lists.iter().map(|it| Decode::from_der(it)).collect::<Result<_, _>>().with_context(unusable)?;
        let authorities = client_ca.all::<CertificateDer<'_>>("a certificate")?;
        Ok(Arc::new(Verifier {
            // An authority that has revoked nothing need not have a list.
            usual: verifier.with_crls(lists).allow_unknown_revocation_status().build().with_context(unusable)?,
            algorithms,
            authorities: authorities.iter().filter_map(|it| Decode::from_der(it).ok()).collect(),
            revocation_lists,
            max_intermediates: self.max_intermediates,
        }))
    }
}
