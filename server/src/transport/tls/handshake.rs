//! A TLS 1.3 handshake whose Finished message has a record of its own.
//!
//! rustls packs all of the server's encrypted messages into one record, and has no setting against that. RabbitMQ's
//! Java client with `useNio()` then waits for ever: it notices that its turn has come only after a record that holds
//! nothing but Finished, as other servers send it. So the last record is opened before it leaves, and sealed as two.

use std::io::IoSlice;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};
use std::{fmt, io};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::crypto::cipher::{InboundOpaqueMessage, OutboundPlainMessage};
use tokio_rustls::rustls::crypto::tls13::OkmBlock;
use tokio_rustls::rustls::internal::{derive_traffic_iv, derive_traffic_key};
use tokio_rustls::rustls::{ContentType, KeyLog, ProtocolVersion, ServerConfig, Tls13CipherSuite};
use tokio_rustls::server::TlsStream;

const RECORD_HEADER_LEN: usize = 5;
const MESSAGE_HEADER_LEN: usize = 4;

pub(super) async fn accept(socket: TcpStream, mut config: ServerConfig) -> io::Result<TlsStream<Socket>> {
    let secret = Arc::new(HandshakeSecret::default());
    config.key_log = secret.clone();
    let config = Arc::new(config);
    let socket = Socket { socket, awaited: Some((secret, config.clone())), unsent: Vec::new() };
    TlsAcceptor::from(config).accept(socket).await
}

/// A socket that rewrites one write: the first after the handshake secret is known, which holds Finished.
pub(crate) struct Socket {
    socket: TcpStream,
    awaited: Option<(Arc<HandshakeSecret>, Arc<ServerConfig>)>,
    unsent: Vec<u8>,
}

impl Socket {
    fn poll_unsent(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.unsent.is_empty() {
            match ready!(Pin::new(&mut self.socket).poll_write(cx, &self.unsent))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                written => self.unsent = self.unsent.split_off(written),
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_unsent(cx))?;
        let Some((secret, config)) = self.awaited.take_if(|(secret, _)| secret.0.get().is_some()) else {
            return Pin::new(&mut self.socket).poll_write_vectored(cx, slices);
        };
        let flight: Vec<u8> = slices.iter().flat_map(|slice| slice.iter().copied()).collect();
        let len = flight.len();
        // Try each suite: only the negotiated one can decrypt the record.
        let mut suites = config.crypto_provider().cipher_suites.iter().filter_map(|suite| suite.tls13());
        self.unsent = suites.find_map(|suite| split_off_finished(&flight, suite, secret.0.get()?)).unwrap_or(flight);
        Poll::Ready(Ok(len))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_unsent(cx))?;
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_unsent(cx))?;
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}

impl AsyncRead for Socket {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_read(cx, buffer)
    }
}

/// Re-encrypts the flight's last record as two, the second holding only Finished.
///
/// No nonce is used twice on the wire: the original record is never sent, and rustls does not use this key again.
fn split_off_finished(flight: &[u8], suite: &Tls13CipherSuite, secret: &OkmBlock) -> Option<Vec<u8>> {
    let (start, sequence) = last_encrypted_record(flight)?;
    let expander = suite.hkdf_provider.expander_for_okm(secret);
    let key = || derive_traffic_key(&*expander, suite.aead_alg);
    let mut decrypter = suite.aead_alg.decrypter(key(), derive_traffic_iv(&*expander));
    let mut encrypter = suite.aead_alg.encrypter(key(), derive_traffic_iv(&*expander));

    let version = ProtocolVersion::TLSv1_2;
    let mut sealed = flight.get(start + RECORD_HEADER_LEN..)?.to_vec();
    let record = InboundOpaqueMessage::new(ContentType::ApplicationData, version, &mut sealed);
    let messages = decrypter.decrypt(record, sequence).ok()?.payload;
    let finished_len = MESSAGE_HEADER_LEN + expander.hash_len();
    let (others, finished) = messages.split_at(messages.len().checked_sub(finished_len).filter(|&len| len > 0)?);

    let mut split = flight[..start].to_vec();
    for (part, sequence) in [(others, sequence), (finished, sequence + 1)] {
        let record = OutboundPlainMessage { typ: ContentType::Handshake, version, payload: part.into() };
        split.extend(encrypter.encrypt(record, sequence).ok()?.encode());
    }
    Some(split)
}

/// Returns the offset of the flight's last record, and the number of encrypted records before it.
fn last_encrypted_record(flight: &[u8]) -> Option<(usize, u64)> {
    let mut start = 0;
    let mut sequence = 0;
    loop {
        let &[kind, _, _, high, low] = flight.get(start..)?.first_chunk()?;
        let is_encrypted = ContentType::from(kind) == ContentType::ApplicationData;
        let end = start + RECORD_HEADER_LEN + usize::from(u16::from_be_bytes([high, low]));
        if end == flight.len() {
            return is_encrypted.then_some((start, sequence));
        }
        start = end;
        sequence += u64::from(is_encrypted);
    }
}

/// The secret that protects the server's part of one handshake, and nothing after it.
#[derive(Default)]
struct HandshakeSecret(OnceLock<OkmBlock>);

impl KeyLog for HandshakeSecret {
    fn will_log(&self, label: &str) -> bool {
        label == "SERVER_HANDSHAKE_TRAFFIC_SECRET"
    }

    fn log(&self, label: &str, _client_random: &[u8], secret: &[u8]) {
        if self.will_log(label) {
            let _ = self.0.set(OkmBlock::new(secret));
        }
    }
}

impl fmt::Debug for HandshakeSecret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("HandshakeSecret")
    }
}
