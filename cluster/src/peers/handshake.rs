//! The handshake between two nodes: they check the protocol version, and each proves that it knows the secret. Every
//! field has a fixed size, so an unauthenticated peer cannot cause an allocation.
//!
//! ```text
//! greeting: "XDOCKNET" | version u16 | member u64 | random 16 bytes
//! answerer: greeting      caller: greeting, proof      answerer: proof
//! proof:    HMAC-SHA-256 of the sender's role and both greetings
//! ```

use std::io;
use std::time::Duration;

use crossdock_core::Transport;
use crossdock_core::cluster::{MAX_NODES, MemberId, NodeId, node_of};
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

pub(super) const TIMEOUT: Duration = Duration::from_secs(3);

const MAGIC: &[u8; 8] = b"XDOCKNET";

/// The protocol version. Raise it in any release that older nodes cannot work with.
const VERSION: u16 = 2;

const CALLER: &[u8] = b"caller";
const ANSWERER: &[u8] = b"answerer";

struct Greeting([u8; 34]);

impl Greeting {
    fn new(member: MemberId) -> Self {
        let mut bytes = [0; 34];
        let random = uuid::Uuid::new_v4().into_bytes();
        bytes.copy_from_slice(&[&MAGIC[..], &VERSION.to_be_bytes(), &member.to_be_bytes(), &random].concat());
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
            other => {
                Err(refusal(format!("it speaks version {other} of the cluster's protocol, and this node {VERSION}")))
            }
        }
    }

    fn member(&self) -> MemberId {
        self.0[10..18].iter().fold(0, |member, &byte| member << 8 | u64::from(byte))
    }
}

fn refusal(problem: String) -> io::Error {
    io::Error::new(io::ErrorKind::PermissionDenied, problem)
}

fn proof(secret: &[u8], role: &[u8], caller: &Greeting, answerer: &Greeting) -> io::Result<Hmac<Sha256>> {
    let mac = Hmac::<Sha256>::new_from_slice(secret).map_err(io::Error::other)?;
    Ok(mac.chain_update(role).chain_update(caller.0).chain_update(answerer.0))
}

async fn check_proof(stream: &mut dyn Transport, expected: Hmac<Sha256>) -> io::Result<()> {
    let mut given = [0; 32];
    let is_right = stream.read_exact(&mut given).await.is_ok() && expected.verify_slice(&given).is_ok();
    if is_right { Ok(()) } else { Err(refusal("the two nodes do not have the same `cluster.secret`".into())) }
}

async fn send(stream: &mut dyn Transport, bytes: &[u8]) -> io::Result<()> {
    stream.write_all(bytes).await?;
    stream.flush().await
}

/// The dialling side. Fails unless the other end is node `to` and knows the secret.
pub(super) async fn call(stream: &mut dyn Transport, secret: &[u8], own: MemberId, to: NodeId) -> io::Result<()> {
    let caller = Greeting::new(own);
    let answerer = Greeting::read(stream).await?;
    if node_of(answerer.member()) != to {
        return Err(refusal(format!("its address leads to node {}", node_of(answerer.member()))));
    }
    let own_proof = proof(secret, CALLER, &caller, &answerer)?.finalize().into_bytes();
    send(stream, &[&caller.0[..], &own_proof].concat()).await?;
    check_proof(stream, proof(secret, ANSWERER, &caller, &answerer)?).await
}

/// The accepting side. Returns the caller's member id. The caller sends its proof first, so that an attacker who
/// connects gets no HMAC to guess the secret from.
pub(super) async fn answer(stream: &mut dyn Transport, secret: &[u8], own: MemberId) -> io::Result<MemberId> {
    let answerer = Greeting::new(own);
    send(stream, &answerer.0).await?;
    let caller = Greeting::read(stream).await?;
    check_proof(stream, proof(secret, CALLER, &caller, &answerer)?).await?;
    if !(1..=MAX_NODES).contains(&node_of(caller.member())) || node_of(caller.member()) == node_of(own) {
        return Err(refusal("it has this node's id, or one that no node can have".into()));
    }
    send(stream, &proof(secret, ANSWERER, &caller, &answerer)?.finalize().into_bytes()).await?;
    Ok(caller.member())
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn handshake(secret: &[u8], expected: NodeId) -> (io::Result<()>, io::Result<MemberId>) {
        let (mut near, mut far) = tokio::io::duplex(256);
        tokio::join!(async move { call(&mut near, secret, 0x101, expected).await }, async move {
            answer(&mut far, b"right", 0x202).await
        })
    }

    #[tokio::test]
    async fn nodes_meet_only_with_the_same_secret_and_the_expected_id() {
        assert!(matches!(handshake(b"right", 2).await, (Ok(()), Ok(0x101))));
        let (caller, answerer) = handshake(b"wrong", 2).await;
        assert!(caller.unwrap_err().to_string().contains("cluster.secret") && answerer.is_err());
        assert!(handshake(b"right", 3).await.0.unwrap_err().to_string().contains("leads to node 2"));
    }

    #[tokio::test]
    async fn another_version_and_garbage_are_named() {
        let mut newer = Greeting::new(0x101).0;
        newer[9] += 1;
        for (sent, expected) in [(&newer[..], "version 3"), (b"GET / HTTP/1.1\r\n", "not a crossdock node")] {
            let (mut near, mut far) = tokio::io::duplex(256);
            near.write_all(sent).await.unwrap();
            assert!(answer(&mut far, b"right", 0x202).await.unwrap_err().to_string().contains(expected));
        }
    }
}
