//! The handshake between two nodes: they check the protocol version, and then run Noise with the secret as its
//! pre-shared key. Every field has a fixed size, so an unauthenticated peer cannot cause an allocation.
//!
//! ```text
//! greeting: "XDOCKNET" | version u16 | member u64 | 16 zero bytes
//! answerer: greeting    caller: greeting, Noise's first message    answerer: its second    caller: an empty message
//! ```
//! The caller proves itself first, so that someone who connects gets nothing to guess the secret from. Its last message
//! shows that the first was no replay.

use std::io;
use std::time::Duration;

use crossdock_core::Transport;
use crossdock_core::cluster::{MAX_NODES, MemberId, NodeId, node_of};
use sha2::{Digest, Sha256};
use snow::{HandshakeState, TransportState};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::encrypted::Encrypted;

pub(super) const TIMEOUT: Duration = Duration::from_secs(3);

const MAGIC: &[u8; 8] = b"XDOCKNET";

/// Nodes of different versions refuse each other, so it never changes again: later releases add to the protocol under a
/// higher feature level.
const VERSION: u16 = 2;

const NOISE: &str = "Noise_NNpsk0_25519_AESGCM_SHA256";

/// A public key and a tag.
const NOISE_MESSAGE_LEN: usize = 48;
const TAG_LEN: usize = 16;

/// What the answerer sends for its Noise message if the caller has another secret.
const REFUSED: [u8; NOISE_MESSAGE_LEN] = [0; NOISE_MESSAGE_LEN];

/// What a node brings to a handshake.
pub(super) struct Credentials {
    pub member: MemberId,
    key: [u8; 32],
    /// False if the network encrypts by itself.
    encrypts: bool,
}

/// As long as that of version 1, so that such a node reads it all and names the difference.
struct Greeting([u8; 34]);

impl Greeting {
    fn new(member: MemberId) -> Self {
        let mut bytes = [0; 34];
        bytes[..18].copy_from_slice(&[&MAGIC[..], &VERSION.to_be_bytes(), &member.to_be_bytes()].concat());
        Self(bytes)
    }

    async fn read(stream: &mut dyn Transport) -> io::Result<Self> {
        let mut bytes = [0; 34];
        stream.read_exact(&mut bytes[..MAGIC.len()]).await?;
        if !bytes.starts_with(MAGIC) {
            return Err(refusal("it is not a crossdock node, or only one side uses TLS".into()));
        }
        stream.read_exact(&mut bytes[MAGIC.len()..]).await?;
        match u16::from_be_bytes([bytes[8], bytes[9]]) {
            VERSION => Ok(Self(bytes)),
            other => Err(refusal(format!(
                "it speaks version {other} of the cluster's protocol, and this node {VERSION}: stop all nodes to upgrade them"
            ))),
        }
    }

    fn member(&self) -> MemberId {
        self.0[10..18].iter().fold(0, |member, &byte| member << 8 | u64::from(byte))
    }
}

fn refusal(problem: String) -> io::Error {
    io::Error::new(io::ErrorKind::PermissionDenied, problem)
}

fn wrong_secret(_: snow::Error) -> io::Error {
    refusal("the two nodes do not have the same `cluster.secret`".into())
}

fn failed(error: snow::Error) -> io::Error {
    io::Error::other(error.to_string())
}

async fn send(stream: &mut dyn Transport, bytes: &[u8]) -> io::Result<()> {
    stream.write_all(bytes).await?;
    stream.flush().await
}

async fn receive<const LEN: usize>(stream: &mut dyn Transport) -> io::Result<[u8; LEN]> {
    let mut bytes = [0; LEN];
    stream.read_exact(&mut bytes).await.map(|_| bytes)
}

fn next_message(noise: &mut HandshakeState) -> io::Result<[u8; NOISE_MESSAGE_LEN]> {
    let mut message = [0; NOISE_MESSAGE_LEN];
    noise.write_message(&[], &mut message).map(|_| message).map_err(failed)
}

impl Credentials {
    pub(super) fn new(member: MemberId, secret: &[u8], encrypts: bool) -> Self {
        Self { member, key: Sha256::digest(secret).into(), encrypts }
    }

    /// Both greetings go into the keys, so neither can be changed on the way.
    fn begin(&self, caller: &Greeting, answerer: &Greeting) -> Result<HandshakeState, snow::Error> {
        let greetings = [caller.0, answerer.0];
        let builder = snow::Builder::new(NOISE.parse()?).prologue(greetings.as_flattened())?.psk(0, &self.key)?;
        if caller.member() == self.member { builder.build_initiator() } else { builder.build_responder() }
    }

    fn protect(&self, stream: Box<dyn Transport>, keys: TransportState) -> Box<dyn Transport> {
        if self.encrypts { Box::new(Encrypted::new(stream, keys)) } else { stream }
    }

    /// The dialling side. Fails unless the other end is node `to` and knows the secret.
    pub(super) async fn call(&self, mut stream: Box<dyn Transport>, to: NodeId) -> io::Result<Box<dyn Transport>> {
        let (caller, answerer) = (Greeting::new(self.member), Greeting::read(&mut stream).await?);
        if node_of(answerer.member()) != to {
            return Err(refusal(format!("its address leads to node {}", node_of(answerer.member()))));
        }
        let mut noise = self.begin(&caller, &answerer).map_err(failed)?;
        send(&mut stream, &[&caller.0[..], &next_message(&mut noise)?].concat()).await?;
        noise.read_message(&receive::<NOISE_MESSAGE_LEN>(&mut stream).await?, &mut []).map_err(wrong_secret)?;
        let (mut keys, mut proof) = (noise.into_transport_mode().map_err(failed)?, [0; TAG_LEN]);
        keys.write_message(&[], &mut proof).map_err(failed)?;
        send(&mut stream, &proof).await?;
        Ok(self.protect(stream, keys))
    }

    /// The accepting side. Returns the caller's member id.
    pub(super) async fn answer(&self, mut stream: Box<dyn Transport>) -> io::Result<(MemberId, Box<dyn Transport>)> {
        let answerer = Greeting::new(self.member);
        send(&mut stream, &answerer.0).await?;
        let caller = Greeting::read(&mut stream).await?;
        if !(1..=MAX_NODES).contains(&node_of(caller.member())) || node_of(caller.member()) == node_of(self.member) {
            return Err(refusal("it has this node's id, or one that no node can have".into()));
        }
        let mut noise = self.begin(&caller, &answerer).map_err(failed)?;
        if let Err(error) = noise.read_message(&receive::<NOISE_MESSAGE_LEN>(&mut stream).await?, &mut []) {
            send(&mut stream, &REFUSED).await?;
            return Err(wrong_secret(error));
        }
        send(&mut stream, &next_message(&mut noise)?).await?;
        let mut keys = noise.into_transport_mode().map_err(failed)?;
        keys.read_message(&receive::<TAG_LEN>(&mut stream).await?, &mut []).map_err(wrong_secret)?;
        Ok((caller.member(), self.protect(stream, keys)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    type Stream = Box<dyn Transport>;

    async fn answer(stream: Stream) -> io::Result<(MemberId, Stream)> {
        Credentials::new(0x202, b"right", true).answer(stream).await
    }

    async fn handshake(secret: &[u8], expected: NodeId) -> (io::Result<Stream>, io::Result<(MemberId, Stream)>) {
        let (near, far) = tokio::io::duplex(256);
        let caller = Credentials::new(0x101, secret, true);
        tokio::join!(caller.call(Box::new(near), expected), answer(Box::new(far)))
    }

    #[tokio::test]
    async fn nodes_meet_only_with_the_same_secret_and_the_expected_id() {
        assert!(matches!(handshake(b"right", 2).await, (Ok(_), Ok((0x101, _)))));
        let (caller, answerer) = handshake(b"wrong", 2).await;
        assert!(caller.err().unwrap().to_string().contains("cluster.secret") && answerer.is_err());
        assert!(handshake(b"right", 3).await.0.err().unwrap().to_string().contains("leads to node 2"));
    }

    #[tokio::test]
    async fn writes_of_any_size_arrive_whole() {
        let (Ok(mut near), Ok((_, mut far))) = handshake(b"right", 2).await else { panic!("no handshake") };
        let mut rng = fastrand::Rng::with_seed(1);
        for len in [1, 65_519, 65_520, 300_000] {
            let sent: Vec<u8> = std::iter::repeat_with(|| rng.u8(..)).take(len).collect();
            let mut received = vec![0; len];
            tokio::try_join!(send(&mut near, &sent), far.read_exact(&mut received)).unwrap();
            assert!(sent == received);
        }
    }

    #[tokio::test]
    async fn another_version_garbage_and_a_peer_that_stops_are_told_apart() {
        let mut newer = Greeting::new(0x101).0;
        newer[9] += 1;
        let stopped = Greeting::new(0x101).0;
        for (sent, expected) in
            [(&newer[..], "version 3"), (b"GET / HTTP/1.1\r\n", "not a crossdock node"), (&stopped, "eof")]
        {
            let stream = tokio::io::join(io::Cursor::new(sent.to_vec()), tokio::io::sink());
            assert!(answer(Box::new(stream)).await.err().unwrap().to_string().contains(expected));
        }
    }
}
