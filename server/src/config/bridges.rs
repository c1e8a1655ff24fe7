//! The `[bridges.NAME]` sections: bridges to other MQTT brokers.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use config::Value;
use crossdock_link::bridge::{Address, Bridge, Direction, Notifications, Qos, Start, Tls, Topic, Version};
use crossdock_mqtt::Statistics;
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::{Choice, Config, Count, InRange, NamedValues, Size, TimeSpan, read_secret, whole_seconds};
use crate::transport::{machine_name, tls};

const KEEP_ALIVE: TimeSpan = TimeSpan::seconds(60);
const RECONNECT_DELAYS: [TimeSpan; 2] = [TimeSpan::seconds(1), TimeSpan::seconds(30)];
const IDLE_TIMEOUT: TimeSpan = TimeSpan::seconds(60);
const THRESHOLD: Count = Count(10);
const MAX_IN_FLIGHT: Count = Count(20);

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Section {
    address: Option<Value>,
    round_robin: bool,
    bind_address: Option<IpAddr>,
    vhost: Option<String>,
    topics: Vec<TopicSection>,
    protocol: Option<Choice<Version>>,
    try_private: Option<bool>,
    client_id: Option<String>,
    user: Option<String>,
    password: Option<Value>,
    password_file: Option<PathBuf>,
    clean_session: bool,
    session_expiry: Option<TimeSpan>,
    keep_alive: Option<TimeSpan>,
    unsubscribe: Option<bool>,
    retain: Option<bool>,
    queue_qos0: Option<bool>,
    max_in_flight: Option<Count>,
    max_packet_size: Option<Size>,
    notifications: Option<Choice<Notifications>>,
    notification_topic: Option<String>,
    start: Option<Choice<Start>>,
    threshold: Option<Count>,
    idle_timeout: Option<TimeSpan>,
    reconnect_delay: Option<TimeSpan>,
    max_reconnect_delay: Option<TimeSpan>,
    tls: Option<bool>,
    ca: Option<Value>,
    public_ca: Option<bool>,
    certificate: Option<PathBuf>,
    key: Option<PathBuf>,
    verify_host: Option<bool>,
    min_tls_version: Option<Choice<RequiresTls13>>,
    alpn: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TopicSection {
    pattern: String,
    direction: Option<Choice<Direction>>,
    qos: Option<Choice<Qos>>,
    #[serde(default)]
    local_prefix: String,
    #[serde(default)]
    remote_prefix: String,
}

#[derive(Clone, Copy)]
struct RequiresTls13(bool);

impl NamedValues for RequiresTls13 {
    const NAMES: &[(&str, Self)] = &[("1.2", Self(false)), ("1.3", Self(true))];
}

impl NamedValues for Version {
    const NAMES: &[(&str, Self)] = &[("3.1", Self::V31), ("3.1.1", Self::V311), ("5", Self::V5)];
}

impl NamedValues for Qos {
    const NAMES: &[(&str, Self)] = &[("0", Self::Zero), ("1", Self::One), ("2", Self::Two)];
}

impl NamedValues for Direction {
    const NAMES: &[(&str, Self)] = &[("out", Self::Out), ("in", Self::In), ("both", Self::Both)];
}

impl NamedValues for Notifications {
    const NAMES: &[(&str, Self)] = &[("both", Self::Both), ("local", Self::Local), ("off", Self::Off)];
}

impl NamedValues for Start {
    const NAMES: &[(&str, Self)] =
        &[("automatic", Self::Automatic), ("once", Self::Once), ("lazy", Self::Lazy(THRESHOLD.0, IDLE_TIMEOUT.0))];
}

impl Config {
    /// Checks the bridges, and reads their TLS files.
    pub(crate) fn bridges(&self, statistics: Option<&Statistics>) -> Result<Vec<Bridge>> {
        let read = |(name, section): (&String, &Section)| {
            let bridge = Bridge { statistics: statistics.cloned(), ..section.read(name, self)? };
            bridge.check().map(|()| bridge)
        };
        self.bridges.iter().map(|it| read(it).with_context(|| format!("`bridges.{}` cannot run", it.0))).collect()
    }

    /// The keys that each bridge may leave out, with their defaults.
    pub(super) fn bridge_defaults(&self) -> Vec<(String, Json)> {
        let of = |(name, section): (&String, &Section)| {
            let [shortest, longest] = section.reconnect_delays().map(|span| span.to_string());
            let defaults = [
                ("vhost", json!(self.mqtt.vhost(self))),
                ("client_id", json!(default_client_id(name))),
                ("protocol", json!("3.1.1")),
                ("clean_session", json!(false)),
                ("keep_alive", json!(KEEP_ALIVE.to_string())),
                ("max_in_flight", json!(MAX_IN_FLIGHT.0)),
                ("notifications", json!("both")),
                ("queue_qos0", json!(true)),
                ("reconnect_delay", json!(shortest)),
                ("max_reconnect_delay", json!(longest)),
                ("retain", json!(true)),
                ("round_robin", json!(false)),
                ("start", json!("automatic")),
                ("tls", json!(section.has_tls_keys())),
                ("try_private", json!(true)),
                ("unsubscribe", json!(true)),
            ];
            defaults.map(|(key, value)| (format!("bridges.{name}.{key}"), value))
        };
        self.bridges.iter().flat_map(of).collect()
    }
}

/// As in Mosquitto, so that the bridge finds the session that it had there.
pub(super) fn default_client_id(name: &str) -> String {
    format!("{}.{name}", machine_name())
}

impl Section {
    fn read(&self, name: &str, config: &Config) -> Result<Bridge> {
        let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
        ensure!(
            is_plain && (1..=200).contains(&name.len()),
            "its name must have 1 to 200 letters, digits, `_` and `-`"
        );
        ensure!(
            self.client_id.is_some() || !config.is_cluster(),
            "in a cluster it needs a `client_id`, the same on all nodes"
        );
        let client_id = self.client_id.clone().unwrap_or_else(|| default_client_id(name));
        let tls = self.tls()?;
        let default_port = if tls.is_some() { 8883 } else { 1883 };
        let addresses = texts(self.address.as_ref(), "address")?;
        let addresses = addresses.iter().flat_map(|list| list.split(',')).map(|it| address(it.trim(), default_port));
        let times = TimeSpan(Duration::from_millis(10))..=TimeSpan::seconds(86_400);
        self.reconnect_delay.within("reconnect_delay", times.clone())?;
        let [shortest, longest] = self.reconnect_delays();
        Some(longest).within("max_reconnect_delay", shortest..=*times.end())?;
        let start = match self.start.map_or(Start::Automatic, |it| it.0) {
            Start::Lazy(threshold, idle) => Start::Lazy(
                self.threshold.within("threshold", Count(1)..=Count(1_000_000))?.map_or(threshold, |it| it.0),
                self.idle_timeout.within("idle_timeout", times)?.map_or(idle, |it| it.0),
            ),
            _ if self.threshold.is_some() || self.idle_timeout.is_some() => {
                bail!("`threshold` and `idle_timeout` need `start = \"lazy\"`")
            }
            start => start,
        };
        let max_in_flight = self.max_in_flight.within("max_in_flight", Count(1)..=Count(10_000))?;
        let max_packet_size = self.max_packet_size.within("max_packet_size", Size(1)..=Size(4 << 30))?;
        Ok(Bridge {
            name: name.to_owned(),
            vhost: self.vhost.as_deref().unwrap_or(config.mqtt.vhost(config)).to_owned(),
            addresses: addresses.collect::<Result<_>>()?,
            round_robin: self.round_robin,
            bind_address: self.bind_address,
            tls,
            version: self.protocol.map_or(Version::V311, |it| it.0),
            try_private: self.try_private.unwrap_or(true),
            user: self.user.clone(),
            password: read_secret(
                &format!("bridges.{name}.password"),
                self.password.as_ref(),
                self.password_file.as_deref(),
            )?,
            clean_session: self.clean_session,
            keep_alive: whole_seconds(self.keep_alive.or(Some(KEEP_ALIVE)), "keep_alive", 5..=u16::MAX)?.unwrap_or(0),
            session_expiry: whole_seconds(self.session_expiry, "session_expiry", 0..=u32::MAX)?.unwrap_or(u32::MAX),
            topics: self.topics.iter().map(TopicSection::read).collect::<Result<_>>()?,
            unsubscribe: self.unsubscribe.unwrap_or(true),
            retain: self.retain.unwrap_or(true),
            queue_qos0: self.queue_qos0.unwrap_or(true),
            max_in_flight: max_in_flight.unwrap_or(MAX_IN_FLIGHT).0 as u16,
            max_packet_size: max_packet_size.map_or(usize::MAX, |it| it.0.try_into().unwrap_or(usize::MAX)),
            notifications: self.notifications.map_or(Notifications::Both, |it| it.0),
            notification_topic: self
                .notification_topic
                .clone()
                .unwrap_or(format!("$SYS/broker/connection/{client_id}/state")),
            client_id,
            start,
            reconnect_delays: [shortest.0, longest.0],
            statistics: None,
        })
    }

    fn reconnect_delays(&self) -> [TimeSpan; 2] {
        let shortest = self.reconnect_delay.unwrap_or(RECONNECT_DELAYS[0]);
        [shortest, self.max_reconnect_delay.unwrap_or(TimeSpan(shortest.0.max(RECONNECT_DELAYS[1].0)))]
    }

    /// Any of them turns TLS on, so that none is ignored.
    fn has_tls_keys(&self) -> bool {
        let has_files = self.ca.is_some() || self.certificate.is_some() || self.key.is_some();
        let has_rules = self.public_ca.is_some() || self.verify_host.is_some() || self.min_tls_version.is_some();
        has_files || has_rules || self.alpn.is_some()
    }

    fn tls(&self) -> Result<Option<Tls>> {
        if !self.tls.unwrap_or(self.has_tls_keys()) {
            ensure!(!self.has_tls_keys(), "it has settings for TLS, but `tls` is false");
            return Ok(None);
        }
        ensure!(self.certificate.is_some() == self.key.is_some(), "`certificate` goes together with `key`");
        ensure!(self.alpn.iter().all(|name| (1..=255).contains(&name.len())), "`alpn` must have 1 to 255 bytes");
        let authorities: Vec<_> = texts(self.ca.as_ref(), "ca")?.into_iter().map(PathBuf::from).collect();
        Ok(Some(Tls {
            trusts_public_authorities: self.public_ca.unwrap_or(authorities.is_empty()),
            authorities,
            identity: self.certificate.clone().zip(self.key.clone()).map(Into::into),
            verifies_host: self.verify_host.unwrap_or(true),
            verifier: tls::remote::verifier,
            requires_tls13: self.min_tls_version.is_some_and(|it| it.0.0),
            alpn: self.alpn.clone(),
        }))
    }
}

impl TopicSection {
    fn read(&self) -> Result<Topic> {
        let (direction, qos) = (self.direction.map_or(Direction::Out, |it| it.0), self.qos.map_or(Qos::One, |it| it.0));
        Topic::new(&self.pattern, direction, qos, [&self.local_prefix, &self.remote_prefix])
    }
}

/// Reads one text, or a list of them.
fn texts(value: Option<&Value>, key: &str) -> Result<Vec<String>> {
    let Some(value) = value else { return Ok(Vec::new()) };
    let list = value.clone().try_deserialize().or_else(|_| value.clone().into_string().map(|text| vec![text]));
    list.ok().with_context(|| format!("`{key}` must be a text, or a list of texts"))
}

/// The host is not looked up here: a bridge may start while its name server is out of reach.
fn address(text: &str, default_port: u16) -> Result<Address> {
    let (host, port) = match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
        Some((host, port)) => (host, port.parse().ok()),
        None => (text, Some(default_port)),
    };
    let host = host.trim_start_matches('[').trim_end_matches(']');
    let is_host = !host.is_empty() && host.bytes().all(|it| it.is_ascii_alphanumeric() || b".-_:%".contains(&it));
    // The text is not quoted, since a URI may have a password in it.
    let port = port.filter(|&port| is_host && port > 0).context("an `address` must be HOST or HOST:PORT")?;
    Ok(Address { host: host.to_owned(), port })
}
