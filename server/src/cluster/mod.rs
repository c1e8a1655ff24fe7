//! The `[cluster]` section, and starting a node.

mod network;
pub(crate) mod recover;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use config::Value;
use crossdock_cluster::{Cluster, Settings};
use crossdock_core::Options;
use crossdock_core::cluster::MAX_NODES;
use serde::Deserialize;

use self::network::Tcp;
use crate::config::{Choice, Count, InRange, NamedValues, Size, read_secret};
use crate::transport::tls::Tls;

const MIN_SECRET_BYTES: usize = 16;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Section {
    node_id: Option<Count>,
    listen: Option<String>,
    peers: Option<String>,
    secret: Option<Value>,
    secret_file: Option<PathBuf>,
    tls: bool,
    replication: Option<Choice<Replication>>,
    catch_up_size: Option<Size>,
}

#[derive(Clone, Copy, PartialEq)]
enum Replication {
    Sync,
    Background,
}

impl NamedValues for Replication {
    const NAMES: &[(&str, Self)] = &[("sync", Self::Sync), ("background", Self::Background)];
}

/// The validated settings of a cluster node.
pub(crate) struct NodeConfig {
    settings: Settings,
    listen: SocketAddr,
    tls: Option<Arc<Tls>>,
}

impl Section {
    pub(crate) fn is_set(&self) -> bool {
        self.node_id.is_some()
    }

    pub(crate) fn node_id(&self) -> Option<u64> {
        self.node_id.map(|id| id.0)
    }

    /// Validates the section. Returns `None` for a standalone node.
    pub(crate) fn node_config(&self, tls: Option<&Arc<Tls>>) -> Result<Option<NodeConfig>> {
        let secret = read_secret("cluster.secret", self.secret.as_ref(), self.secret_file.as_deref())?;
        let node = self.node_id.within("cluster.node_id", Count(1)..=Count(MAX_NODES.into()))?.map(|id| id.0 as u8);
        let (node, listen, peers) = match (node, &self.listen, &self.peers) {
            (None, None, None) if !self.tls && self.replication.is_none() && self.catch_up_size.is_none() => {
                return Ok(None);
            }
            (Some(node), Some(listen), Some(peers)) => (node, listen, parse_peers(peers)?),
            _ => bail!("a node of a cluster needs all of --node-id, --cluster and --peers"),
        };
        ensure!(peers.contains_key(&node), "`cluster.peers` must list this node, {node}, as well");
        let listen =
            listen.trim().parse().with_context(|| format!("`cluster.listen` must be IP:PORT, not {listen:?}"))?;
        let secret =
            secret.context("a cluster needs `cluster.secret` (CROSSDOCK_CLUSTER__SECRET), the same on each node")?;
        ensure!(secret.len() >= MIN_SECRET_BYTES, "`cluster.secret` must be at least {MIN_SECRET_BYTES} bytes long");
        let tls = tls.filter(|tls| self.tls && tls.connector().is_some()).cloned();
        ensure!(self.tls == tls.is_some(), "`cluster.tls` needs `tls.certificate`, `tls.key` and `tls.client_ca`");

        let mut settings = Settings::new(node, peers, secret);
        settings.replicates_in_background = self.replication.is_some_and(|it| it.0 == Replication::Background);
        let catch_up = self.catch_up_size.within("cluster.catch_up_size", Size(1 << 20)..=Size(1 << 40))?;
        settings.catch_up_bytes = catch_up.map_or(settings.catch_up_bytes, |size| size.0);
        Ok(Some(NodeConfig { settings, listen, tls }))
    }
}

fn parse_peers(list: &str) -> Result<BTreeMap<u8, String>> {
    let mut peers = BTreeMap::new();
    for peer in list.split(',').map(str::trim).filter(|peer| !peer.is_empty()) {
        let parse = || {
            let (node, address) = peer.split_once('=')?;
            address.rsplit_once(':').filter(|(host, port)| !host.trim().is_empty() && port.parse::<u16>().is_ok())?;
            Some((node.trim().parse().ok().filter(|node| (1..=MAX_NODES).contains(node))?, address.trim().to_owned()))
        };
        let (node, address) = parse().with_context(|| {
            format!("`cluster.peers` takes ID=HOST:PORT with an id from 1 to {MAX_NODES}, not {peer:?}")
        })?;
        ensure!(!peers.values().any(|other| *other == address), "`cluster.peers` has {address} twice");
        ensure!(peers.insert(node, address).is_none(), "`cluster.peers` has node {node} twice");
    }
    Ok(peers)
}

impl NodeConfig {
    pub(crate) async fn start(self, options: Options) -> Result<Cluster> {
        let cannot_listen = || format!("cannot listen on {} for `cluster.listen`", self.listen);
        let network = Tcp::listen(self.listen, self.tls).await.with_context(cannot_listen)?;
        let folder = format!("cannot open the data folder {}", options.data_dir.display());
        Cluster::start(options, self.settings, Arc::new(network)).await.context(folder)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn peers_are_read_as_people_type_them() {
        let peers = parse_peers(" 1 = a.example:7 , 10=[::1]:8,").unwrap();
        assert_eq!(Vec::from_iter(peers), [(1, "a.example:7".into()), (10, "[::1]:8".into())]);
        for wrong in ["a:1", "0=a:1", "65=a:1", "1=a", "1=:1", "1=a:1,1=b:1", "1=a:1,2=a:1"] {
            assert!(parse_peers(wrong).is_err(), "{wrong}");
        }
    }
}
