//! Other brokers' configuration files. Each is translated into crossdock's own settings, and nothing else knows of it.

mod mosquitto;
mod rabbitmq;
#[cfg(feature = "rocketmq")]
mod rocketmq;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Args;
use config::Value;

/// The listeners that are open by default. With another broker's file, only those that it names are.
const DEFAULT_LISTENERS: &[&str] = &[
    #[cfg(any(feature = "amqp", feature = "amqp10"))]
    "amqp.listen",
    #[cfg(feature = "grpc")]
    "grpc.listen",
    #[cfg(feature = "http")]
    "http.listen",
    #[cfg(feature = "mqtt")]
    "mqtt.listen",
    #[cfg(feature = "stomp")]
    "stomp.listen",
];

#[derive(Args, Default)]
pub(crate) struct ForeignFiles {
    /// RabbitMQ's rabbitmq.conf. The conf.d beside it and the RABBITMQ_DEFAULT_* variables are read too
    #[arg(long, value_name = "FILE")]
    rabbitmq_config: Option<PathBuf>,
    /// Mosquitto's mosquitto.conf
    #[arg(long, value_name = "FILE")]
    mosquitto_config: Option<PathBuf>,
    /// RocketMQ's broker.conf. With aclEnable, its plain_acl.yml is read too
    #[cfg(feature = "rocketmq")]
    #[arg(long, value_name = "FILE")]
    rocketmq_config: Option<PathBuf>,
}

impl ForeignFiles {
    pub(super) fn translate(&self) -> Result<Translation> {
        type Translate = fn(&Path, &mut Translation) -> Result<()>;
        let files: [(_, Translate); _] = [
            (&self.rabbitmq_config, rabbitmq::translate),
            (&self.mosquitto_config, mosquitto::translate),
            #[cfg(feature = "rocketmq")]
            (&self.rocketmq_config, rocketmq::translate),
        ];
        let mut out = Translation::default();
        for (path, translate) in files {
            let Some(path) = path else { continue };
            if !std::mem::replace(&mut out.has_files, true) {
                DEFAULT_LISTENERS.iter().for_each(|key| out.set(key, "off", path.display()));
            }
            translate(path, &mut out)?;
        }
        Ok(out)
    }
}

/// What other brokers' files say, in crossdock's own keys.
#[derive(Default)]
pub(crate) struct Translation {
    pub has_files: bool,
    /// Each value with the place that it comes from.
    pub(super) settings: BTreeMap<String, (Value, String)>,
    /// The keys that have no effect here.
    pub ignored: Vec<String>,
    /// What a file gets wrong that its own broker passes over too.
    pub warnings: Vec<String>,
    /// The place of a key that promises copies on other machines, if there is one.
    pub(super) needs_cluster: Option<String>,
}

impl Translation {
    fn set(&mut self, key: &str, value: impl Into<Value>, source: impl Display) {
        self.settings.insert(key.to_owned(), (value.into(), source.to_string()));
    }

    fn ignore(&mut self, key: &str) {
        if !self.ignored.iter().any(|known| known == key) {
            self.ignored.push(key.to_owned());
        }
    }

    /// Stops the start unless crossdock's own settings describe a cluster.
    fn require_cluster(&mut self, source: impl Display) {
        self.needs_cluster = Some(source.to_string());
    }

    pub(super) fn layer(&self) -> Result<config::Config> {
        let mut layer = config::Config::builder();
        for (key, (value, source)) in &self.settings {
            layer = layer.set_override(key, Value::new(Some(source), value.kind.clone()))?;
        }
        Ok(layer.build()?)
    }
}

/// Reads a text file without its byte order mark. Bytes that are not UTF-8 are common in comments, so they pass.
fn read_text(path: &Path) -> Result<String> {
    let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    anyhow::ensure!(!bytes.contains(&0), "{} is not UTF-8 text: it may have been saved as UTF-16", path.display());
    Ok(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

/// A folder's `*.conf` files, in the order of their names.
fn conf_files(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut files: Vec<PathBuf> = entries.with_context(|| format!("cannot read {}", folder.display()))?;
    files.retain(|path| path.extension().is_some_and(|it| it == "conf") && !path.is_dir());
    files.sort();
    Ok(files)
}

/// `HOST:PORT`, with brackets around an IPv6 address.
fn address(host: &str, port: impl Display) -> String {
    if host.contains(':') && !host.starts_with('[') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}
