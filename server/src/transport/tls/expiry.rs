//! When the server's certificate expires, for the HTTP API's health check.

use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::Result;
use tokio_rustls::rustls::pki_types::CertificateDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use x509_cert::Certificate;
use x509_cert::der::Decode;

use super::Tls;

impl Tls {
    /// The earliest expiry in the certificate chain. The call blocks while it reads the file.
    pub(crate) fn read_expiry(&self) -> Result<Option<SystemTime>> {
        let expiries = CertificateDer::pem_file_iter(&self.files.certificate)?.map(|encoded| {
            Ok(UNIX_EPOCH + Certificate::from_der(&encoded?)?.tbs_certificate().validity().not_after.to_unix_duration())
        });
        Ok(expiries.collect::<Result<Vec<_>>>()?.into_iter().min())
    }
}
