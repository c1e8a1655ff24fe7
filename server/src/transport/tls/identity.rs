//! The user that a client certificate names.

use x509_cert::Certificate;
use x509_cert::der::Decode;
use x509_cert::ext::pkix::SubjectAltName;
use x509_cert::ext::pkix::name::GeneralName;

use crate::config::NamedValues;

#[derive(Clone, Copy, Default)]
pub(super) enum UserFrom {
    /// The whole subject in RFC 4514's notation, such as `CN=meter-7,O=Acme`.
    #[default]
    DistinguishedName,
    CommonName,
    Dns,
    Email,
    Uri,
}

impl NamedValues for UserFrom {
    const NAMES: &[(&str, Self)] = &[
        ("distinguished_name", Self::DistinguishedName),
        ("common_name", Self::CommonName),
        ("san_dns", Self::Dns),
        ("san_email", Self::Email),
        ("san_uri", Self::Uri),
    ];
}

impl UserFrom {
    pub(super) fn read(self, verified: &[u8]) -> Option<String> {
        let certificate = Certificate::from_der(verified).ok()?;
        let fields = certificate.tbs_certificate();
        let name = match self {
            Self::DistinguishedName => fields.subject().to_string(),
            Self::CommonName => fields.subject().common_name().ok()??.value().into_owned(),
            Self::Dns | Self::Email | Self::Uri => {
                let (_, SubjectAltName(names)) = fields.get_extension().ok()??;
                names.iter().find_map(|name| match (self, name) {
                    (Self::Dns, GeneralName::DnsName(name))
                    | (Self::Email, GeneralName::Rfc822Name(name))
                    | (Self::Uri, GeneralName::UniformResourceIdentifier(name)) => Some(name.to_string()),
                    _ => None,
                })?
            }
        };
        Some(name).filter(|name| !name.is_empty())
    }
}
