//! What the requests of one connection share. They run side by side.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV4};
use std::sync::Arc;

use crossdock_core::topics::{GroupMember, Selector, Topics};
use crossdock_core::{Broker, Client, Peer};
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::Listener;
use crate::consume::filters::SqlFilters;
use crate::consume::retry_queue::RetryQueue;
use crate::dialect::NO_HOST;

pub(crate) struct Session {
    pub client: Arc<Client>,
    pub listener: Arc<Listener>,
    pub peer: SocketAddr,
    /// The client's address as its messages keep it.
    pub born_host: SocketAddrV4,
    /// The broker's address, as routes name it.
    pub address: String,
    /// The same in messages' ids.
    pub id_host: SocketAddrV4,
    pub state: Mutex<State>,
    pub has_heartbeat: Notify,
}

#[derive(Default)]
pub(crate) struct State {
    /// The client's name for itself. Empty until it has said it.
    pub client_id: Arc<str>,
    /// The consumer groups that it has named in a heartbeat, or has consumed for.
    pub groups: HashMap<String, Group>,
    pub sql_filters: SqlFilters,
}

#[derive(Default)]
pub(crate) struct Group {
    pub is_broadcast: bool,
    /// By topic, as of the last heartbeat.
    pub subscriptions: HashMap<String, Selector>,
    /// How the connection has last consumed each topic.
    pub modes: HashMap<String, Mode>,
    pub retry_queue: Option<Arc<RetryQueue>>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Mode {
    Pull,
    Pop,
}

fn as_v4(address: SocketAddr) -> Option<SocketAddrV4> {
    let IpAddr::V4(ip) = address.ip().to_canonical() else { return None };
    Some(SocketAddrV4::new(ip, address.port()))
}

impl Session {
    pub(crate) fn new(client: Client, peer: &Peer, listener: Arc<Listener>) -> Self {
        let settings = &listener.settings;
        let local =
            SocketAddr::new(peer.local_address.ip(), settings.advertised_port.unwrap_or(peer.local_address.port()));
        let reached = as_v4(local).map_or(local, SocketAddr::V4);
        let loopback = SocketAddrV4::new(Ipv4Addr::LOCALHOST, local.port());
        Self {
            client: Arc::new(client),
            peer: peer.address,
            born_host: as_v4(peer.address).unwrap_or(NO_HOST),
            address: settings.advertise.clone().unwrap_or_else(|| reached.to_string()),
            id_host: settings.advertise_in_ids.or(as_v4(local)).unwrap_or(loopback),
            listener,
            state: Mutex::default(),
            has_heartbeat: Notify::new(),
        }
    }

    pub(crate) fn broker(&self) -> &Broker {
        self.client.broker()
    }

    pub(crate) fn topics(&self) -> Topics<'_> {
        self.client.topics()
    }

    pub(crate) fn broker_name(&self) -> &str {
        &self.listener.settings.broker_name
    }

    pub(crate) fn client_id(&self) -> Arc<str> {
        self.state.lock().client_id.clone()
    }

    /// Notes how the connection consumes a topic, and returns how it did before. It is noted only for a topic that
    /// exists, so that a client cannot fill the table with names.
    pub(crate) fn set_mode(&self, group: &str, topic: &str, mode: Mode) -> Option<Mode> {
        let known = self.state.lock().groups.get(group).and_then(|group| group.modes.get(topic).copied());
        if known != Some(mode) && self.topics().spec(topic).is_ok() {
            self.with_group(group, |group| group.modes.insert(topic.to_owned(), mode));
        }
        known
    }

    /// Returns `None` if the connection is in too many groups to take another.
    pub(crate) fn with_group<T>(&self, name: &str, change: impl FnOnce(&mut Group) -> T) -> Option<T> {
        const MAX_GROUPS: usize = 10_000;
        const MAX_NAME_LEN: usize = 255;
        let groups = &mut self.state.lock().groups;
        if !groups.contains_key(name) && groups.len() < MAX_GROUPS && name.len() <= MAX_NAME_LEN {
            groups.insert(name.to_owned(), Group::default());
        }
        groups.get_mut(name).map(change)
    }

    /// Lets the group's other members have what this connection has held.
    pub(crate) async fn leave_group(&self, name: &str) {
        let Some(group) = self.state.lock().groups.remove(name) else { return };
        for topic in group.modes.keys().chain(group.subscriptions.keys()) {
            self.topics().stop_pulling(topic, name);
            tokio::task::coop::consume_budget().await;
        }
        if let Some(retry_queue) = group.retry_queue {
            retry_queue.release_from(0, self).await;
        }
    }
}

/// A member whose name does not matter to the request.
pub(crate) fn member_of(group: &str) -> GroupMember<'_> {
    GroupMember { group, name: "" }
}
