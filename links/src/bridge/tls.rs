//! A bridge as a TLS client. Its files are read for each connection, so renewed ones need no restart.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::client::WebPkiServerVerifier;
use tokio_rustls::rustls::client::danger::ServerCertVerifier;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::sign::{CertifiedKey, SingleCertAndKey};
use tokio_rustls::rustls::{ALL_VERSIONS, ClientConfig, RootCertStore, version};

use crate::tls::{provider, read_pem};

/// Makes what checks the remote broker's certificate: from the usual check, the authorities in the bridge's own files,
/// and whether the certificate must name the host.
pub type MakeVerifier = fn(Arc<dyn ServerCertVerifier>, &[CertificateDer<'_>], bool) -> Arc<dyn ServerCertVerifier>;

#[derive(Clone)]
pub struct Tls {
    /// The files of the authorities to trust, or folders of such files.
    pub authorities: Vec<PathBuf>,
    pub trusts_public_authorities: bool,
    /// The files of the client's certificate and key.
    pub identity: Option<[PathBuf; 2]>,
    pub verifies_host: bool,
    pub verifier: MakeVerifier,
    pub requires_tls13: bool,
    pub alpn: Option<String>,
}

impl Tls {
    /// Blocks while it reads the files.
    pub(super) fn connector(&self) -> Result<TlsConnector> {
        let mut roots = RootCertStore::empty();
        if self.trusts_public_authorities {
            roots.roots.extend_from_slice(webpki_roots::TLS_SERVER_ROOTS);
        }
        let authorities =
            self.authorities.iter().map(|path| read_authorities(path)).collect::<Result<Vec<_>>>()?.concat();
        roots.add_parsable_certificates(authorities.iter().cloned());
        let verifier = WebPkiServerVerifier::builder_with_provider(roots.into(), provider()).build();
        let verifier = verifier.context("it trusts no certificate authority")?;
        let versions = if self.requires_tls13 { &[&version::TLS13] } else { ALL_VERSIONS };
        let config = ClientConfig::builder_with_provider(provider()).with_protocol_versions(versions)?;
        let config = config.dangerous().with_custom_certificate_verifier((self.verifier)(
            verifier,
            &authorities,
            self.verifies_host,
        ));
        let mut config = match &self.identity {
            // The certificate is not parsed, so one of X.509 version 1 works too.
            Some([chain, key]) => {
                let key =
                    provider().key_provider.load_private_key(read_pem::<PrivateKeyDer<'_>>(key)?.swap_remove(0))?;
                let identity = CertifiedKey::new(read_pem(chain)?, key);
                config.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity)))
            }
            None => config.with_no_client_auth(),
        };
        config.alpn_protocols.extend(self.alpn.clone().map(String::into_bytes));
        Ok(Arc::new(config).into())
    }
}

/// In a folder, the files that hold no certificate are passed over.
fn read_authorities(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    if !path.is_dir() {
        return read_pem(path);
    }
    let entries = fs::read_dir(path).with_context(|| format!("cannot read {}", path.display()))?;
    let files = entries.flatten().map(|entry| entry.path()).filter(|file| file.is_file());
    Ok(files.flat_map(|file| read_pem(&file)).flatten().collect())
}
