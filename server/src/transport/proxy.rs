//! The PROXY protocol, by which a load balancer tells the addresses of the connection that it passes on.

use std::net::SocketAddr;

use anyhow::{Result, bail, ensure};
use crossdock_core::Peer;
use ppp::{HeaderResult, v1, v2};
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

/// No header of either version is shorter.
const SHORTEST: usize = 15;
const LONGEST_TEXT: usize = 107;
const FIXED_BINARY: usize = 16;

/// Reads the header and not a byte more, since the rest belongs to TLS or to the protocol.
pub(super) async fn accept(socket: &mut TcpStream, peer: &mut Peer) -> Result<()> {
    let mut header = vec![0; v1::PROTOCOL_PREFIX.len()];
    socket.read_exact(&mut header).await?;
    if header == v1::PROTOCOL_PREFIX.as_bytes() {
        read_up_to(socket, &mut header, SHORTEST).await?;
        while header.last() != Some(&b'\n') {
            let mut ahead = [0; LONGEST_TEXT];
            let seen = socket.peek(&mut ahead[header.len()..]).await?;
            ensure!(seen > 0, "the PROXY header has no end");
            let len = ahead[header.len()..][..seen].iter().position(|&byte| byte == b'\n').map_or(seen, |at| at + 1);
            let total = header.len() + len;
            read_up_to(socket, &mut header, total).await?;
        }
    } else {
        ensure!(v2::PROTOCOL_PREFIX.starts_with(&header), "this listener needs a PROXY header");
        read_up_to(socket, &mut header, FIXED_BINARY).await?;
        let len = u16::from_be_bytes([header[14], header[15]]);
        read_up_to(socket, &mut header, FIXED_BINARY + usize::from(len)).await?;
    }
    // A client on another machine must not pass for a local one, whatever it claims.
    let is_local = |address: SocketAddr| address.ip().to_canonical().is_loopback();
    if let Some([source, destination]) = addresses(&header)?
        && (!is_local(source) || is_local(peer.address))
    {
        (peer.address, peer.local_address) = (source, destination);
    }
    Ok(())
}

async fn read_up_to(socket: &mut TcpStream, header: &mut Vec<u8>, len: usize) -> Result<()> {
    let start = header.len();
    header.resize(len, 0);
    Ok(socket.read_exact(&mut header[start..]).await.map(drop)?)
}

/// `None` for the balancer's own connections, such as its health checks.
fn addresses(header: &[u8]) -> Result<Option<[SocketAddr; 2]>> {
    let of_v4 = |it: v1::IPv4| {
        [(it.source_address, it.source_port).into(), (it.destination_address, it.destination_port).into()]
    };
    let of_v6 = |it: v1::IPv6| {
        [(it.source_address, it.source_port).into(), (it.destination_address, it.destination_port).into()]
    };
    Ok(match HeaderResult::parse(header) {
        HeaderResult::V1(Ok(header)) => match header.addresses {
            v1::Addresses::Tcp4(addresses) => Some(of_v4(addresses)),
            v1::Addresses::Tcp6(addresses) => Some(of_v6(addresses)),
            v1::Addresses::Unknown => None,
        },
        HeaderResult::V2(Ok(header)) => match header.addresses {
            _ if header.command == v2::Command::Local => None,
            v2::Addresses::IPv4(addresses) => Some(of_v4(addresses)),
            v2::Addresses::IPv6(addresses) => Some(of_v6(addresses)),
            _ => None,
        },
        _ => bail!("the PROXY header is malformed"),
    })
}
