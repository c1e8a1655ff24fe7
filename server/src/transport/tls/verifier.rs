//! Checking a client's certificate. rustls does it, but for those of X.509 version 1, which it refuses. Many devices
//! have one, since OpenSSL makes it unless it is given extensions.

use std::sync::Arc;

use tokio_rustls::rustls::client::danger::HandshakeSignatureValid;
use tokio_rustls::rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use tokio_rustls::rustls::pki_types::{CertificateDer, SignatureVerificationAlgorithm, UnixTime};
use tokio_rustls::rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use tokio_rustls::rustls::{CertificateError, DigitallySignedStruct, DistinguishedName, Error, SignatureScheme};
use x509_cert::crl::CertificateList;
use x509_cert::der::asn1::AnyRef;
use x509_cert::der::{Decode, Encode};
use x509_cert::ext::pkix::NameConstraints;
use x509_cert::{Certificate, Version};

#[derive(Debug)]
pub(super) struct Verifier {
    pub usual: Arc<dyn ClientCertVerifier>,
    pub algorithms: WebPkiSupportedAlgorithms,
    pub authorities: Vec<Certificate>,
    pub revocation_lists: Vec<CertificateList>,
    pub max_intermediates: Option<usize>,
}

pub(super) fn version_1(encoded: &[u8]) -> Option<Certificate> {
    Certificate::from_der(encoded).ok().filter(|it| it.tbs_certificate().version() == Version::V1)
}

/// Whether `identifier` is the algorithm whose encoding, without its outer tag, is `id`.
fn is_algorithm(identifier: &impl Encode, id: &[u8]) -> bool {
    identifier.to_der().is_ok_and(|encoded| AnyRef::from_der(&encoded).is_ok_and(|any| any.value() == id))
}

fn has_signed(
    signer: &Certificate,
    algorithm: &dyn SignatureVerificationAlgorithm,
    message: &[u8],
    signature: &[u8],
) -> bool {
    let key = signer.tbs_certificate().subject_public_key_info();
    is_algorithm(&key.algorithm, &algorithm.public_key_alg_id())
        && algorithm.verify_signature(key.subject_public_key.raw_bytes(), message, signature).is_ok()
}

/// What a certificate of version 1 is checked against.
#[derive(Clone, Copy)]
pub(super) struct Version1<'a> {
    pub algorithms: &'a WebPkiSupportedAlgorithms,
    pub authorities: &'a [Certificate],
    pub revocation_lists: &'a [CertificateList],
}

impl Version1<'_> {
    /// Its issuer must be one of the trusted authorities itself, and one that may sign any name.
    pub(super) fn verify(self, certificate: &Certificate, now: UnixTime) -> Result<(), CertificateError> {
        let fields = certificate.tbs_certificate();
        let signed = fields.to_der().map_err(|_| CertificateError::BadEncoding)?;
        let is_issuer = |authority: &Certificate| {
            let algorithms = self.algorithms.all.iter();
            let mut fitting =
                algorithms.filter(|it| is_algorithm(certificate.signature_algorithm(), &it.signature_alg_id()));
            authority.tbs_certificate().subject() == fields.issuer()
                && matches!(authority.tbs_certificate().get_extension::<NameConstraints>(), Ok(None))
                && fitting.any(|&it| has_signed(authority, it, &signed, certificate.signature().raw_bytes()))
        };
        let lists =
            self.revocation_lists.iter().map(|list| &list.tbs_cert_list).filter(|list| list.issuer == *fields.issuer());
        let mut revoked = lists.flat_map(|list| list.revoked_certificates.iter().flatten());
        let validity = fields.validity();
        match now.as_secs() {
            _ if !self.authorities.iter().any(is_issuer) => Err(CertificateError::UnknownIssuer),
            now if now < validity.not_before.to_unix_duration().as_secs() => Err(CertificateError::NotValidYet),
            now if now > validity.not_after.to_unix_duration().as_secs() => Err(CertificateError::Expired),
            _ if revoked.any(|it| it.serial_number == *fields.serial_number()) => Err(CertificateError::Revoked),
            _ => Ok(()),
        }
    }

    pub(super) fn verify_tls12_signature(
        self,
        message: &[u8],
        certificate: &Certificate,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let mut algorithms =
            self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme).flat_map(|it| it.1);
        let is_signed = algorithms.any(|&it| has_signed(certificate, it, message, signed.signature()));
        is_signed.then(HandshakeSignatureValid::assertion).ok_or(CertificateError::BadSignature.into())
    }

    pub(super) fn verify_tls13_signature(
        self,
        message: &[u8],
        certificate: &Certificate,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = certificate
            .tbs_certificate()
            .subject_public_key_info()
            .to_der()
            .map_err(|_| CertificateError::BadEncoding)?;
        verify_tls13_signature_with_raw_key(message, &key.into(), signed, self.algorithms)
    }
}

impl Verifier {
    fn version_1(&self) -> Version1<'_> {
        Version1 {
            algorithms: &self.algorithms,
            authorities: &self.authorities,
            revocation_lists: &self.revocation_lists,
        }
    }
}

impl ClientCertVerifier for Verifier {
    fn verify_client_cert(
        &self,
        own: &CertificateDer<'_>,
        others: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        if let Some(certificate) = version_1(own) {
            return Ok(self.version_1().verify(&certificate, now).map(|()| ClientCertVerified::assertion())?);
        }
        // Clients often send the authority's own certificate along.
        let is_authority = |it: &[u8]| Certificate::from_der(it).is_ok_and(|it| self.authorities.contains(&it));
        let intermediates = others.iter().filter(|it| self.max_intermediates.is_none() || !is_authority(it));
        let intermediates: Vec<_> = intermediates.take(self.max_intermediates.unwrap_or(usize::MAX)).cloned().collect();
        self.usual.verify_client_cert(own, &intermediates, now)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let Some(certificate) = version_1(own) else { return self.usual.verify_tls12_signature(message, own, signed) };
        self.version_1().verify_tls12_signature(message, &certificate, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let Some(certificate) = version_1(own) else { return self.usual.verify_tls13_signature(message, own, signed) };
        self.version_1().verify_tls13_signature(message, &certificate, signed)
    }

    fn client_auth_mandatory(&self) -> bool {
        self.usual.client_auth_mandatory()
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.usual.root_hint_subjects()
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.usual.supported_verify_schemes()
    }
}
