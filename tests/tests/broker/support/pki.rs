//! A certificate authority for one test.

use std::fs;
use std::net::TcpStream;
use std::path::PathBuf;
use std::sync::Arc;

use crossdock_tests::{Broker, Settings};
use rcgen::{
    BasicConstraints, CertificateParams, CertificateRevocationListParams, CertifiedIssuer, DistinguishedName, DnType,
    IsCa, KeyIdMethod, KeyPair, KeyUsagePurpose, RevokedCertParams, date_time_ymd,
};
use tempfile::TempDir;
use tokio_rustls::rustls::pki_types::PrivateKeyDer;
use tokio_rustls::rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use tokio_rustls::rustls::sign::{CertifiedKey, SingleCertAndKey};

use super::der::{elements, tagged};
use super::stomp::dial;

pub(crate) type TlsStream = StreamOwned<ClientConnection, TcpStream>;

pub(crate) struct Holder {
    pub(crate) certificate: rcgen::Certificate,
    pub(crate) key: KeyPair,
}

/// Its folder holds `ca.pem`, and the broker's `certificate.pem` and `key.pem`.
pub(crate) struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    folder: TempDir,
}

impl Authority {
    pub(crate) fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let authority = Self { issuer, folder: TempDir::new().unwrap() };
        authority.write("ca.pem", authority.issuer.pem());
        authority.renew_broker();
        authority
    }

    pub(crate) fn path(&self, file: &str) -> PathBuf {
        self.folder.path().join(file)
    }

    pub(crate) fn write(&self, file: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(file), contents).unwrap();
    }

    pub(crate) fn renew_broker(&self) -> Holder {
        let holder = self.issue("broker", "localhost", 1);
        self.write("certificate.pem", holder.certificate.pem());
        self.write("key.pem", holder.key.serialize_pem());
        holder
    }

    /// Issues a client certificate whose subject is `CN=name,O=Acme`.
    pub(crate) fn issue(&self, name: &str, dns_name: &str, serial: u64) -> Holder {
        self.issue_for(name, &[dns_name], serial)
    }

    pub(crate) fn issue_for(&self, name: &str, dns_names: &[&str], serial: u64) -> Holder {
        let mut params = CertificateParams::new(dns_names.iter().map(|&name| name.into()).collect::<Vec<_>>()).unwrap();
        let key = KeyPair::generate().unwrap();
        params.distinguished_name = DistinguishedName::new();
        params.serial_number = Some(serial.into());
        params.distinguished_name.push(DnType::OrganizationName, "Acme");
        params.distinguished_name.push(DnType::CommonName, name);
        Holder { certificate: params.signed_by(&key, &self.issuer).unwrap(), key }
    }

    /// Writes `revoked.pem`.
    pub(crate) fn revoke(&self, serial: u64) {
        let revocation_time = date_time_ymd(2020, 1, 1);
        let serial_number = serial.into();
        let revoked = RevokedCertParams { serial_number, revocation_time, reason_code: None, invalidity_date: None };
        let list = CertificateRevocationListParams {
            this_update: revocation_time,
            next_update: date_time_ymd(4000, 1, 1),
            crl_number: serial.into(),
            issuing_distribution_point: None,
            revoked_certs: vec![revoked],
            key_identifier_method: KeyIdMethod::Sha256,
        };
        self.write("revoked.pem", list.signed_by(&self.issuer).unwrap().pem().unwrap());
    }

    /// With TLS listeners for AMQP and STOMP.
    pub(crate) fn settings(&self) -> Settings {
        Settings::default()
            .env("CROSSDOCK_TLS__CERTIFICATE", self.path("certificate.pem").display())
            .env("CROSSDOCK_TLS__KEY", self.path("key.pem").display())
            .env("CROSSDOCK_AMQP__LISTEN_TLS", "127.0.0.1:0")
            .env("CROSSDOCK_STOMP__LISTEN_TLS", "127.0.0.1:0")
    }

    /// Connections made with one such client resume each other's sessions.
    pub(crate) fn client(&self, holder: Option<&Holder>) -> TlsClient {
        let mut roots = RootCertStore::empty();
        roots.add(self.issuer.der().clone()).unwrap();
        #[allow(deprecated, reason = "the provider is ring, as in the broker")]
        let builder = ClientConfig::builder().with_root_certificates(roots);
        TlsClient(Arc::new(match holder {
            Some(Holder { certificate, key }) => {
                let key = PrivateKeyDer::Pkcs8(key.serialize_der().into());
                builder.with_client_auth_cert(vec![certificate.der().clone()], key).unwrap()
            }
            None => builder.with_no_client_auth(),
        }))
    }
}

impl Authority {
    /// A client whose certificate is of X.509 version 1, and signed by `signer`.
    pub(crate) fn version_1_client(&self, holder: &Holder, signer: &Self) -> TlsClient {
        let [(_, fields), (_, algorithm), _] = elements(elements(holder.certificate.der())[0].1)[..] else { panic!() };
        let untagged = elements(fields).into_iter().filter(|&(tag, _)| tag < 0xA0);
        let fields = tagged(0x30, &untagged.flat_map(|(tag, contents)| tagged(tag, contents)).collect::<Vec<_>>());
        let signature = [vec![0], rcgen::SigningKey::sign(signer.issuer.key(), &fields).unwrap()].concat();
        let certificate = tagged(0x30, &[fields, tagged(0x30, algorithm), tagged(3, &signature)].concat());
        let mut config = ClientConfig::clone(&self.client(None).0);
        let key = config
            .crypto_provider()
            .key_provider
            .load_private_key(PrivateKeyDer::Pkcs8(holder.key.serialize_der().into()));
        config.client_auth_cert_resolver =
            Arc::new(SingleCertAndKey::from(CertifiedKey::new(vec![certificate.into()], key.unwrap())));
        TlsClient(Arc::new(config))
    }
}

pub(crate) struct TlsClient(Arc<ClientConfig>);

impl TlsClient {
    /// The handshake happens with the first read or write.
    pub(crate) fn dial(&self, broker: &Broker, listener: &str) -> TlsStream {
        let connection = ClientConnection::new(self.0.clone(), "localhost".try_into().unwrap()).unwrap();
        StreamOwned::new(connection, dial(broker, listener))
    }
}
