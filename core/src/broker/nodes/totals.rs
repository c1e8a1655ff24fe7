//! The totals of one node's clients.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::types::hash::HashMap;
use serde::{Deserialize, Serialize};

use super::SESSIONS_PER_SLICE;
use crate::broker::rpc::{RpcContext, ShardRpc};
use crate::broker::samples::{Traffic, Trend};
use crate::types::error::Result;

/// The clients that one node has in one vhost.
#[derive(Serialize, Deserialize)]
pub(crate) struct VhostClients {
    pub vhost: Arc<str>,
    pub connections: usize,
    pub channels: usize,
    pub connections_opened: u64,
    pub channels_opened: u64,
    pub traffic: Trend<Traffic>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct CountClients;

impl ShardRpc for CountClients {
    type Response = Vec<VhostClients>;

    async fn run(self, at: RpcContext) -> Result<Self::Response> {
        let earlier = at.shared.earlier_sample();
        let mut totals = HashMap::default();
        for vhost in at.shared.all_vhosts() {
            let before = earlier.vhosts.get(&vhost.id).map(|(_, traffic)| traffic);
            let clients = VhostClients {
                vhost: vhost.name.clone(),
                connections: 0,
                channels: 0,
                connections_opened: vhost.connections_opened.load(Relaxed),
                channels_opened: vhost.channels_opened.load(Relaxed),
                traffic: earlier.trend(*vhost.past_traffic.lock(), before),
            };
            totals.insert(vhost.id, clients);
        }
        // Taken at once, so that a session that closes between two slices still adds its traffic.
        for slice in at.shared.sessions.all().chunks(SESSIONS_PER_SLICE) {
            for session in slice {
                let Some(clients) = totals.get_mut(&session.vhost.id) else { continue };
                clients.traffic.now += &session.traffic();
                clients.connections += usize::from(session.is_listed());
                clients.channels += session.channels.lock().len();
            }
            tokio::task::yield_now().await;
        }
        Ok(totals.into_values().collect())
    }
}
