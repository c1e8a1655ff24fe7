//! The figures that have to be counted by looking at what the broker stores.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::{Duration, Instant};

use crossdock_core::admin::Admin;
use crossdock_core::{Broker, ClientInfo, Peer, Result};
use tokio::sync::watch;

use crate::topic::EXCHANGE;

/// Counting takes at most one part in this many of the time, however much is stored.
const REST_FACTOR: u32 = 50;

#[derive(Clone, Copy, Default)]
pub(super) struct Census {
    /// Stored sessions without a client, and their subscriptions.
    pub disconnected: u64,
    pub idle_subscriptions: u64,
    pub retained: u64,
    /// Retained messages, and those in the queues of stored sessions.
    pub stored: u64,
    pub stored_bytes: u64,
    /// What the queues of stored sessions have dropped.
    pub dropped: u64,
    pub memory: u64,
}

pub(super) async fn keep_counting(broker: &Broker, interval: Duration, latest: &watch::Sender<Census>) {
    loop {
        let started = Instant::now();
        let admin = broker.admin();
        let mut census = tokio::task::spawn_blocking(move || count_sessions(&admin)).await.unwrap_or_default();
        let mut is_complete = true;
        for vhost in broker.admin().vhosts() {
            is_complete &= count_retained(broker, &vhost.name, &mut census).await.is_ok();
        }
        if is_complete {
            latest.send_replace(census);
        }
        tokio::time::sleep(interval.max(started.elapsed() * REST_FACTOR)).await;
    }
}

fn count_sessions(admin: &Admin) -> Census {
    let mut census = Census { memory: admin.process().resident_bytes.unwrap_or(0), ..Census::default() };
    for session in admin.vhosts().iter().flat_map(|vhost| admin.mqtt_sessions(&vhost.name)).flatten() {
        let queue = &session.queue;
        if queue.consumers == 0 {
            census.disconnected += 1;
            census.idle_subscriptions += session.subscriptions.len() as u64;
        }
        census.stored += queue.load.now.messages();
        census.stored_bytes += queue.ready_bytes + queue.unacked_bytes;
        census.dropped += queue.load.now.counters.dropped;
    }
    census
}

async fn count_retained(broker: &Broker, vhost: &str, census: &mut Census) -> Result<()> {
    let nowhere = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
    let mut info = ClientInfo::new("MQTT", Peer::new(nowhere, nowhere));
    info.per_request = true;
    let mut client = broker.open_internal(vhost, info)?;
    let mut keys = Vec::new()..vec![u8::MAX];
    while !keys.is_empty() {
        for retained in client.retained().next(EXCHANGE, &mut keys).await? {
            census.retained += 1;
            census.stored += 1;
            census.stored_bytes += retained.message.parts().body.len() as u64;
        }
        tokio::task::yield_now().await;
    }
    Ok(())
}
