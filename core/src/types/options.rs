//! The options with which a broker is started.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use super::machine;
use super::message::Dialect;
use super::names::GUEST;
use super::shard_id::MAX_SHARDS;
use super::topic::TopicOptions;

const LARGEST_MESSAGE: usize = 512 << 20;

const LEAST_MEMORY_LIMIT: usize = 16 << 20;

/// How to run a broker. [`Options::new`] gives the defaults.
#[derive(Clone)]
#[non_exhaustive]
pub struct Options {
    /// The data folder. It is created if it is missing.
    pub data_dir: PathBuf,
    /// The dialects of all adapters in the program, since a stored message may have come through any of them.
    pub dialects: Vec<&'static dyn Dialect>,
    /// The largest body, in bytes, up to 512 MiB.
    pub max_message_size: usize,
    /// Publishers are blocked while fewer bytes than this are free.
    pub disk_free_floor: u64,
    /// Bytes of message bodies kept in memory, over all shards. At most a quarter of `memory_limit` is used.
    pub cache_size: usize,
    /// Bytes that clients can make the broker hold in all, including the cache. It must be at least four times
    /// `max_message_size`. By default it is 40% of [`Self::available_memory`], or that least size if it is more.
    pub memory_limit: Option<usize>,
    /// How long a consumer may hold a message, unless its queue or its arguments say otherwise.
    pub consumer_timeout: Duration,
    /// How many shards, each with its own log, hold the durable queues. A single one shares fsyncs best, and makes
    /// every transaction atomic. The number can be raised later, but lowering it has no effect.
    pub durable_shards: usize,
    /// How many shards, each with its own lock, hold the non-durable and exclusive queues.
    pub scratch_shards: usize,
    /// The name and password of the administrator that a new data folder starts with. Later starts ignore it.
    pub first_admin: Option<(String, String)>,
    pub logins: super::login::LoginRules,
    /// The vhost of clients that name none.
    pub default_vhost: String,
    /// Whether a new data folder starts with `default_vhost`, in which `first_admin` may do anything.
    pub creates_default_vhost: bool,
    /// The type of a durable queue that is declared without one, in a vhost that has no default of its own.
    pub default_queue_type: Option<String>,
    /// Where the broker publishes its own events. With `None` it makes none.
    pub events: Option<EventOptions>,
    pub topics: TopicOptions,
}

/// Where the broker publishes its events, and under which name.
#[derive(Clone)]
pub struct EventOptions {
    /// The vhost that has the exchange `amq.rabbitmq.event`.
    pub vhost: String,
    pub node_name: String,
}

impl Options {
    /// The rest is for connections, queues, the allocator's slack and the page cache.
    pub const DEFAULT_MEMORY_PERCENT: usize = 40;

    pub fn new(data_dir: impl Into<PathBuf>) -> Self {
        Self {
            data_dir: data_dir.into(),
            dialects: Vec::new(),
            max_message_size: 16 << 20,
            disk_free_floor: 50_000_000,
            cache_size: 64 << 20,
            memory_limit: None,
            consumer_timeout: Duration::from_secs(30 * 60),
            durable_shards: 1,
            scratch_shards: std::thread::available_parallelism().map_or(1, |cores| cores.get().min(8)),
            first_admin: Some((GUEST.into(), GUEST.into())),
            logins: Default::default(),
            default_vhost: "/".into(),
            creates_default_vhost: true,
            default_queue_type: None,
            events: None,
            topics: TopicOptions::default(),
        }
    }

    /// The least of the machine's memory, the limit of the process's control group, and its resource limits.
    pub fn available_memory() -> usize {
        machine::available_memory()
    }

    fn least_memory_limit(&self) -> usize {
        LEAST_MEMORY_LIMIT.max(4 * self.max_message_size)
    }

    fn default_memory_share() -> usize {
        Self::available_memory() / 100 * Self::DEFAULT_MEMORY_PERCENT
    }

    /// The limit that applies. A running broker's options have it set.
    pub fn memory_limit_or_default(&self) -> usize {
        self.memory_limit.unwrap_or_else(|| Self::default_memory_share().max(self.least_memory_limit()))
    }

    /// Checks the options, and fits the cache into the memory limit.
    pub(crate) fn checked(mut self) -> io::Result<Self> {
        self.check()?;
        let limit = self.memory_limit_or_default();
        if self.memory_limit.is_none() && limit > Self::default_memory_share() {
            tracing::warn!(
                bytes = limit,
                "the memory limit is raised above its usual share, to fit the largest message"
            );
        }
        self.memory_limit = Some(limit);
        if self.cache_size > limit / 4 {
            self.cache_size = limit / 4;
            tracing::info!(bytes = self.cache_size, "the cache is lowered to a quarter of the memory limit");
        }
        Ok(self)
    }

    fn check(&self) -> io::Result<()> {
        if self.max_message_size > LARGEST_MESSAGE {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, "the largest message size may be at most 512 MiB"));
        }
        let needed = self.least_memory_limit();
        if let Some(limit) = self.memory_limit.filter(|&limit| limit < needed) {
            let problem = format!(
                "the memory limit is {} bytes, and messages of up to {} bytes need {needed}: raise `memory.limit`, or \
                 lower `limits.max_message_size`",
                limit, self.max_message_size
            );
            return Err(io::Error::new(io::ErrorKind::InvalidInput, problem));
        }
        if [self.durable_shards, self.scratch_shards].iter().any(|count| !(1..=MAX_SHARDS).contains(count)) {
            let problem = format!("there must be 1 to {MAX_SHARDS} durable shards, and as many scratch shards");
            return Err(io::Error::new(io::ErrorKind::InvalidInput, problem));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn default_memory_limit_grows_to_fit_the_largest_message() {
        let options = Options { max_message_size: LARGEST_MESSAGE, ..Options::new("") }.checked().unwrap();
        assert!(options.memory_limit_or_default() >= 4 * LARGEST_MESSAGE);
        assert!(Options { memory_limit: Some(LARGEST_MESSAGE), ..options }.checked().is_err());
    }
}
