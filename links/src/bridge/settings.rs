//! What a bridge is told to do.

use std::fmt;
use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use crossdock_mqtt::Statistics;
use crossdock_mqtt::client::{Author, check_topic};

use super::inbound::MAX_TOPICS;
use super::{Tls, Topic, Version};

/// One bridge. `docs/bridges.md` explains the settings.
#[derive(Clone)]
pub struct Bridge {
    pub name: String,
    pub vhost: String,
    pub addresses: Vec<Address>,
    /// Whether the addresses are equals. Otherwise the bridge returns to the first as soon as it can.
    pub round_robin: bool,
    pub bind_address: Option<IpAddr>,
    pub tls: Option<Tls>,
    pub version: Version,
    /// Whether to tell a broker of MQTT 3 that this client is a bridge.
    pub try_private: bool,
    pub client_id: String,
    pub user: Option<String>,
    pub password: Option<String>,
    pub clean_session: bool,
    /// In seconds, as is `session_expiry`.
    pub keep_alive: u16,
    pub session_expiry: u32,
    pub topics: Vec<Topic>,
    /// Whether to end the remote subscriptions of topics that only go out.
    pub unsubscribe: bool,
    /// Whether messages keep their retain flag on the way out.
    pub retain: bool,
    /// Whether messages at QoS 0 wait for a connection too.
    pub queue_qos0: bool,
    pub max_in_flight: u16,
    pub max_packet_size: usize,
    pub notifications: Notifications,
    pub notification_topic: String,
    pub start: Start,
    /// The first and the longest delay before it connects again.
    pub reconnect_delays: [Duration; 2],
    /// This node's `$SYS` topics, which the bridge's topics may include.
    pub statistics: Option<Statistics>,
}

#[derive(Clone)]
pub struct Address {
    pub host: String,
    pub port: u16,
}

/// Where a bridge says whether it is connected.
#[derive(Clone, Copy, PartialEq)]
pub enum Notifications {
    Off,
    Local,
    Both,
}

/// When a bridge connects.
#[derive(Clone, Copy, PartialEq)]
pub enum Start {
    Automatic,
    /// It stays down after a failure.
    Once,
    /// When this many messages wait, and until it has been idle for this long.
    Lazy(u64, Duration),
}

impl Bridge {
    /// Finds what would keep the bridge from ever running. It reads the TLS files.
    pub fn check(&self) -> Result<()> {
        ensure!(!self.addresses.is_empty(), "it needs an address");
        ensure!((1..=MAX_TOPICS).contains(&self.topics.len()), "it needs 1 to {MAX_TOPICS} topics");
        ensure!(!self.client_id.is_empty(), "its client id is empty");
        for text in [&self.client_id].into_iter().chain(&self.user).chain(&self.password) {
            let fits = text.len() <= u16::MAX.into() && !text.contains('\0');
            ensure!(fits, "its client id, user and password must each be shorter than 64 KiB, and have no NUL");
        }
        let may_lack_user = self.password.is_none() || self.version == Version::V5;
        ensure!(self.user.is_some() || may_lack_user, "before MQTT 5, a password needs a user");
        if self.notifications != Notifications::Off {
            check_topic(&self.notification_topic).context("its notification topic is not valid")?;
        }
        self.tls.iter().try_for_each(|tls| tls.connector().map(drop))
    }

    pub(super) fn author(&self) -> Author {
        Author::named(&self.name)
    }

    /// The address with this index, modulo their number.
    pub(super) fn address(&self, index: u64) -> &Address {
        &self.addresses[(index % self.addresses.len() as u64) as usize]
    }

    pub(crate) fn uri(&self, index: u64) -> String {
        let Address { host, port } = self.address(index);
        let scheme = if self.tls.is_some() { "mqtts" } else { "mqtt" };
        if host.contains(':') { format!("{scheme}://[{host}]:{port}") } else { format!("{scheme}://{host}:{port}") }
    }
}

/// A bridge's settings never change while the broker runs.
impl PartialEq for Bridge {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

/// Leaves out the password.
impl fmt::Debug for Bridge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Bridge").field("name", &self.name).finish_non_exhaustive()
    }
}
