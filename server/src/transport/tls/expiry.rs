use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::Result;
use tokio_rustls::rustls::pki_types::CertificateDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use x509_cert::Certificate;
use x509_cert::der::Decode;

use super::Tls;

impl Tls {
    /// When the first of the chain in the certificate's file runs out. Blocks while it reads that file.
    pub(crate) fn read_expiry(&self) -> Result<Option<SystemTime>> {
        let expiries = CertificateDer::pem_file_iter(&self.files.certificate)?.map(|encoded| {
            Ok(UNIX_EPOCH + Certificate::from_der(&encoded?)?.tbs_certificate().validity().not_after.to_unix_duration())
        });
        Ok(expiries.collect::<Result<Vec<_>>>()?.into_iter().min())
    }
}
