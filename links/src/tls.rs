//! What every link needs to be a TLS client.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use tokio_rustls::rustls::crypto::CryptoProvider;
use tokio_rustls::rustls::pki_types::pem::PemObject;

const MAX_PEM_BYTES: u64 = 4 << 20;

pub(crate) fn provider() -> Arc<CryptoProvider> {
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but is the one provider of this build")]
    Arc::new(tokio_rustls::rustls::crypto::ring::default_provider())
}

/// Reads at least one PEM item. The parser's own error is dropped, because it may quote a private key.
pub(crate) fn read_pem<T: PemObject>(path: &Path) -> Result<Vec<T>> {
    let mut pem = Vec::new();
    let read = File::open(path).and_then(|file| file.take(MAX_PEM_BYTES).read_to_end(&mut pem));
    read.with_context(|| format!("cannot read {}", path.display()))?;
    let found =
        T::pem_slice_iter(pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&pem)).collect::<Result<Vec<_>, _>>();
    found
        .ok()
        .filter(|all| !all.is_empty())
        .with_context(|| format!("{} is not the PEM that it should be", path.display()))
}
