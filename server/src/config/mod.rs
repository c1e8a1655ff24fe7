//! Loading the settings. The TOML file overrides other brokers' files, environment variables override both, and flags
//! override all.

mod addresses;
mod admin;
#[cfg(feature = "link")]
mod bridges;
mod broker;
mod effective;
mod foreign;
mod secret;
mod topics;
mod values;

use std::path::Path;
use std::{env, fs};

use anyhow::{Context, Result, anyhow, ensure};
use config::{ConfigError, Environment, File, FileFormat, Map};
use serde::Deserialize;

pub(crate) use self::addresses::Addresses;
pub(crate) use self::effective::EffectiveConfig;
pub(crate) use self::foreign::ForeignFiles;
pub(crate) use self::secret::read_secret;
pub(crate) use self::values::{Choice, Count, InRange, NamedValues, Size, SizeOrShare, TimeSpan, whole_seconds};
use crate::cli::ServeFlags;
use crate::{logging, protocols, transport};

const PREFIX: &str = "CROSSDOCK_";
const SEPARATOR: &str = "__";

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Config {
    #[serde(skip)]
    pub translation: foreign::Translation,
    storage: broker::Storage,
    memory: broker::Memory,
    limits: broker::Limits,
    admin: admin::Section,
    queues: broker::Queues,
    events: broker::Events,
    #[cfg(feature = "link")]
    bridges: std::collections::BTreeMap<String, bridges::Section>,
    topics: topics::Topics,
    groups: topics::Groups,
    transactions: topics::Transactions,
    pub log: logging::Section,
    pub tls: transport::tls::Section,
    pub logins: crate::logins::Section,
    pub listeners: std::collections::BTreeMap<String, crate::listeners::Section>,
    #[cfg(any(feature = "amqp", feature = "amqp10"))]
    pub amqp: protocols::amqp::Section,
    #[cfg(feature = "cluster")]
    pub cluster: crate::cluster::Section,
    #[cfg(feature = "grpc")]
    pub grpc: protocols::grpc::Section,
    #[cfg(feature = "http")]
    pub http: protocols::http::Section,
    #[cfg(feature = "http")]
    pub metrics: protocols::http::metrics::Section,
    #[cfg(feature = "mqtt")]
    pub mqtt: protocols::mqtt::Section,
    #[cfg(feature = "rocketmq")]
    pub rocketmq: protocols::rocketmq::Section,
    #[cfg(feature = "stomp")]
    pub stomp: protocols::stomp::Section,
    #[cfg(feature = "stream")]
    pub stream: protocols::stream::Section,
}

impl Config {
    pub(crate) fn load(flags: &ServeFlags) -> Result<Self> {
        let translation = flags.foreign.translate().context("invalid configuration")?;
        let mut layers = config::Config::builder().add_source(translation.layer()?);
        if let Some(path) = &flags.config {
            layers = layers.add_source(file_layer(path)?);
        }
        layers = layers.add_source(variables_layer()?);
        for (key, value) in flags.overrides() {
            layers = layers.set_override_option(key, value)?;
        }
        // Settings from before these listeners existed must not find another port open, or taken.
        if !layers.build_cloned().is_ok_and(|given| names_a_listener(&given)) {
            for &(key, address) in LATER_LISTENERS {
                layers = layers.set_default(key, address)?;
            }
        }
        let config: Self = layers.build().and_then(config::Config::try_deserialize).context("invalid configuration")?;
        if let Some(source) = &translation.needs_cluster {
            ensure!(config.is_cluster(), "{source} asks for copies on other machines, but no `cluster.peers` are set");
        }
        Ok(Self { translation, ..config })
    }

    fn is_cluster(&self) -> bool {
        #[cfg(feature = "cluster")]
        return self.cluster.is_set();
        #[cfg(not(feature = "cluster"))]
        false
    }

    /// Says which of other brokers' settings have no effect.
    pub(crate) fn warn_of_ignored(&self) {
        if !self.translation.ignored.is_empty() {
            tracing::warn!(keys = ?self.translation.ignored.join(" "), "ignoring keys that have no effect in crossdock");
        }
        self.translation.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        if env::var_os("RABBITMQ_DEFAULT_USER").is_some() && !self.translation.settings.contains_key("admin.user") {
            tracing::warn!("RABBITMQ_DEFAULT_USER is read only with --rabbitmq-config");
        }
    }
}

const LATER_LISTENERS: &[(&str, &str)] = &[
    #[cfg(feature = "rocketmq")]
    ("rocketmq.listen", protocols::rocketmq::DEFAULT_ADDRESS),
    #[cfg(feature = "stream")]
    ("stream.listen", protocols::stream::DEFAULT_ADDRESS),
];

fn names_a_listener(settings: &config::Config) -> bool {
    let sections = settings.cache.clone().into_table().into_iter().flatten();
    // The port for Prometheus came later still.
    let sections = sections.filter(|(name, _)| name != "metrics").flat_map(|(_, section)| section.into_table());
    settings.get_table("listeners").is_ok() || sections.flatten().any(|(key, _)| key.starts_with("listen"))
}

fn file_layer(path: &Path) -> Result<config::Config> {
    read(path).with_context(|| format!("cannot read the configuration file {}", path.display()))
}

fn read(path: &Path) -> Result<config::Config> {
    let text = fs::read_to_string(path)?;
    config::Config::builder().add_source(File::from_str(&text, FileFormat::Toml)).build().map_err(redact_source_line)
}

/// Removes the faulty line from a TOML error, since it may hold a password. The position and the message stay.
fn redact_source_line(error: ConfigError) -> anyhow::Error {
    let is_quoted = |line: &str| line.trim_start_matches(|c: char| c == ' ' || c.is_ascii_digit()).starts_with('|');
    anyhow!(error.to_string().lines().filter(|line| !is_quoted(line)).collect::<Vec<_>>().join(": "))
}

/// The `CROSSDOCK_SECTION__KEY` variables. One without the double underscore is ignored: Kubernetes sets
/// `CROSSDOCK_PORT` for a service named crossdock.
fn variables_layer() -> Result<Environment> {
    let ours = env::vars_os().filter_map(|(name, value)| {
        let key = name.to_str()?.strip_prefix(PREFIX).filter(|key| key.contains(SEPARATOR))?;
        let value = value.into_string().map_err(|_| anyhow!("{PREFIX}{key} is not UTF-8 text"));
        Some(value.map(|value| (key.to_owned(), value)))
    });
    Ok(Environment::default().separator(SEPARATOR).source(Some(ours.collect::<Result<Map<_, _>>>()?)))
}
