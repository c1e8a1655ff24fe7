//! Three brokers that form a cluster.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};

use crate::{Broker, Settings};

/// Starts nodes 1 to 3, and waits until they listen. `settings` is given the address of each.
pub fn start_cluster(settings: impl Fn(SocketAddr) -> Settings) -> [Broker; 3] {
    let mut nodes = stopped_cluster(settings);
    resume_all(&mut nodes);
    nodes
}

/// Nodes 1 to 3 with empty data folders.
pub fn stopped_cluster(settings: impl Fn(SocketAddr) -> Settings) -> [Broker; 3] {
    stopped_nodes([1, 2, 3], settings)
}

/// Nodes with these ids and empty data folders.
pub fn stopped_nodes<const N: usize>(ids: [u16; N], settings: impl Fn(SocketAddr) -> Settings) -> [Broker; N] {
    static CLUSTERS: AtomicU16 = AtomicU16::new(0);
    // Nodes must know each other's ports beforehand, so each test process takes a loopback address of its own.
    let host = Ipv4Addr::from_bits(0x7F40_0000 | std::process::id() & 0x3F_FFFF);
    let first_port = 20_000 + 64 * CLUSTERS.fetch_add(1, Relaxed);
    let address = |node: u16| SocketAddr::from((host, first_port + node));
    let peers = ids.map(|node| format!("{node}={}", address(node))).join(",");
    ids.map(|node| {
        let own = settings(address(node)).flag("--node-id", node).flag("--cluster", address(node));
        Broker::stopped(own.flag("--peers", &peers).env("CROSSDOCK_CLUSTER__SECRET", "the nodes' own secret"))
    })
}

/// No node listens before it has found the others.
pub fn resume_all(nodes: &mut [Broker]) {
    for node in &mut *nodes {
        node.launch();
    }
    for node in nodes {
        node.await_listeners();
    }
}
