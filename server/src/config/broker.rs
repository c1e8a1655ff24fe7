//! The `[storage]`, `[memory]` and `[limits]` sections, and building the core's options. A key that is left out keeps
//! the core's default.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use crossdock_core::Options;
use serde::Deserialize;

use super::{Config, Count, InRange, Size, SizeOrShare, TimeSpan};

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

impl Config {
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
        options.topics = self.topic_options()?;
        Ok(options)
    }

    /// The time that a client gets for its TLS and WebSocket handshakes together.
    pub(crate) fn handshake_timeout(&self) -> Result<Duration> {
        let spans = TimeSpan(Duration::from_millis(100))..=TimeSpan::seconds(3600);
        Ok(self.limits.handshake_timeout.within("limits.handshake_timeout", spans)?.unwrap_or(HANDSHAKE_TIMEOUT).0)
    }
}
