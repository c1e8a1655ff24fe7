//! The `[storage]`, `[memory]`, `[limits]`, `[queues]` and `[events]` sections, and building the core's options. A key
//! that is left out keeps the core's default.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use crossdock_core::{EventOptions, Options};
use serde::Deserialize;

use super::{Choice, Config, Count, InRange, NamedValues, Size, SizeOrShare, TimeSpan};

pub(super) const DATA_DIR: &str = "crossdock-data";
pub(super) const HANDSHAKE_TIMEOUT: TimeSpan = TimeSpan::seconds(10);

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Storage {
    data_dir: Option<PathBuf>,
    disk_free_floor: Option<Size>,
    cache_size: Option<Size>,
    durable_shards: Option<Count>,
    scratch_shards: Option<Count>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Memory {
    limit: Option<SizeOrShare>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Limits {
    max_message_size: Option<Size>,
    consumer_timeout: Option<TimeSpan>,
    handshake_timeout: Option<TimeSpan>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Queues {
    default_type: Option<Choice<QueueType>>,
}

/// The core's name for the type. It needs none for classic queues.
#[derive(Clone, Copy)]
struct QueueType(Option<&'static str>);

impl NamedValues for QueueType {
    const NAMES: &[(&str, Self)] =
        &[("classic", Self(None)), ("quorum", Self(Some("quorum"))), ("stream", Self(Some("stream")))];
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Events {
    vhost: Option<String>,
}

fn check_vhost(name: &str, key: &str) -> Result<String> {
    ensure!((1..=255).contains(&name.len()), "`{key}` must be 1 to 255 bytes long");
    Ok(name.to_owned())
}

impl Config {
    /// The vhost of clients that name none.
    pub(crate) fn default_vhost(&self) -> &str {
        self.admin.vhost.as_deref().unwrap_or("/")
    }

    pub(crate) fn options(&self) -> Result<Options> {
        let storage = &self.storage;
        let limits = &self.limits;
        let mut options = Options::new(storage.data_dir.clone().unwrap_or_else(|| DATA_DIR.into()));
        ensure!(!options.data_dir.as_os_str().is_empty(), "`storage.data_dir` is empty");
        if let Some(Size(bytes)) = storage.disk_free_floor {
            options.disk_free_floor = bytes;
        }
        if let Some(Size(bytes)) = storage.cache_size.within("storage.cache_size", Size(1 << 20)..=Size(1 << 40))? {
            options.cache_size = bytes.try_into()?;
        }
        if let Some(limit) = self.memory.limit {
            options.memory_limit = Some(limit.of(Options::available_memory() as u64).try_into()?);
        }
        let shards = Count(1)..=Count(crossdock_core::MAX_SHARDS as u64);
        if let Some(Count(count)) = storage.durable_shards.within("storage.durable_shards", shards.clone())? {
            options.durable_shards = count as usize;
        }
        if let Some(Count(count)) = storage.scratch_shards.within("storage.scratch_shards", shards)? {
            options.scratch_shards = count as usize;
        }
        let sizes = Size(1)..=Size(512 << 20);
        if let Some(Size(bytes)) = limits.max_message_size.within("limits.max_message_size", sizes)? {
            options.max_message_size = bytes as usize;
        }
        let spans = TimeSpan(Duration::from_millis(1))..=TimeSpan::seconds(10 * 31_557_600);
        if let Some(TimeSpan(span)) = limits.consumer_timeout.within("limits.consumer_timeout", spans)? {
            options.consumer_timeout = span;
        }
        if let Some(admin) = self.admin.credentials()? {
            options.first_admin = Some(admin);
        }
        options.default_vhost = check_vhost(self.default_vhost(), "admin.vhost")?;
        options.default_queue_type = self.queues.default_type.and_then(|Choice(kind)| kind.0).map(str::to_owned);
        if let Some(vhost) = &self.events.vhost {
            let node_name = crate::protocols::node_name(self);
            options.events = Some(EventOptions { vhost: check_vhost(vhost, "events.vhost")?, node_name });
        }
        options.topics = self.topic_options()?;
        Ok(options)
    }

    /// The time that a client gets for its TLS and WebSocket handshakes together.
    pub(crate) fn handshake_timeout(&self) -> Result<Duration> {
        let spans = TimeSpan(Duration::from_millis(100))..=TimeSpan::seconds(3600);
        Ok(self.limits.handshake_timeout.within("limits.handshake_timeout", spans)?.unwrap_or(HANDSHAKE_TIMEOUT).0)
    }
}
