//! Checking the certificate of a broker that a bridge dials.
//!
//! Mosquitto's own instructions make one of X.509 version 1 that has its host in the common name. rustls refuses both,
//! so they are checked here, and only against the authorities in the bridge's own files.

use std::sync::Arc;

use tokio_rustls::rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use tokio_rustls::rustls::crypto::WebPkiSupportedAlgorithms;
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use tokio_rustls::rustls::{CertificateError, DigitallySignedStruct, Error, SignatureScheme};
use x509_cert::Certificate;
use x509_cert::der::Decode;
use x509_cert::ext::pkix::SubjectAltName;

use super::verifier::{Version1, version_1};

#[derive(Debug)]
struct RemoteVerifier {
    usual: Arc<dyn ServerCertVerifier>,
    algorithms: WebPkiSupportedAlgorithms,
    authorities: Vec<Certificate>,
    verifies_host: bool,
}

pub(crate) fn verifier(
    usual: Arc<dyn ServerCertVerifier>,
    authorities: &[CertificateDer<'_>],
    verifies_host: bool,
) -> Arc<dyn ServerCertVerifier> {
    let authorities = authorities.iter().filter_map(|it| Certificate::from_der(it).ok()).collect();
    let algorithms = super::files::provider().signature_verification_algorithms;
    Arc::new(RemoteVerifier { usual, algorithms, authorities, verifies_host })
}

impl RemoteVerifier {
    fn version_1(&self) -> Version1<'_> {
        Version1 { algorithms: &self.algorithms, authorities: &self.authorities, revocation_lists: &[] }
    }

    /// The common name counts only if the certificate has no other names, and one of the authorities has itself issued it.
    fn has_common_name(&self, encoded: &[u8], host: &ServerName<'_>, now: UnixTime) -> bool {
        Certificate::from_der(encoded).is_ok_and(|certificate| {
            let fields = certificate.tbs_certificate();
            let name = fields.subject().common_name().ok().flatten();
            matches!(fields.get_extension::<SubjectAltName>(), Ok(None))
                && name.is_some_and(|name| name.value().eq_ignore_ascii_case(&host.to_str()))
                && self.version_1().verify(&certificate, now).is_ok()
        })
    }
}

impl ServerCertVerifier for RemoteVerifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        others: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        // Either way the name is checked last, so that error means that all else is right.
        let verdict = match version_1(own) {
            Some(certificate) => self
                .version_1()
                .verify(&certificate, now)
                .and(Err(CertificateError::NotValidForName))
                .map_err(Error::from),
            None => self.usual.verify_server_cert(own, others, host, ocsp, now),
        };
        match verdict {
            Err(Error::InvalidCertificate(
                CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
            )) if !self.verifies_host || self.has_common_name(own, host, now) => Ok(ServerCertVerified::assertion()),
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match version_1(own) {
            Some(certificate) => self.version_1().verify_tls12_signature(message, &certificate, signed),
            None => self.usual.verify_tls12_signature(message, own, signed),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match version_1(own) {
            Some(certificate) => self.version_1().verify_tls13_signature(message, &certificate, signed),
            None => self.usual.verify_tls13_signature(message, own, signed),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.usual.supported_verify_schemes()
    }
}
