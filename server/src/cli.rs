//! The command line: every subcommand, and the flags of `serve`.

use std::io::{Write, stdout};
use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, CommandFactory, Parser, Subcommand};
use clap_complete::Shell;

use crate::config::{Config, EffectiveConfig, ForeignFiles};

/// The features of this build that stand for plugins of RabbitMQ.
pub(crate) const BUILT_IN: &[(&str, bool)] = &[
    ("amqp10", cfg!(feature = "amqp10")),
    ("http", cfg!(feature = "http")),
    ("link", cfg!(feature = "link")),
    ("mqtt", cfg!(feature = "mqtt")),
    ("stomp", cfg!(feature = "stomp")),
    ("stream", cfg!(feature = "stream")),
];

/// A fast, crash-safe message broker.
#[derive(Parser)]
#[command(version)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Run the broker until SIGTERM or Ctrl-C
    #[command(after_help = "ADDR is HOST:PORT, several of them with commas between, or \"off\".\n\
                            Flags override CROSSDOCK_SECTION__KEY variables, which override the file.")]
    Serve(ServeFlags),

    #[command(flatten)]
    Remote(Box<crossdock_cli::Command>),

    /// Run a command of rabbitmqctl, rabbitmq-diagnostics or rabbitmq-plugins on this machine's broker
    #[command(disable_help_flag = true)]
    Ctl {
        #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
        words: Vec<std::ffi::OsString>,
    },

    /// Move what a running RabbitMQ, Mosquitto or RocketMQ holds into this broker
    Migrate(Box<crossdock_migrate::Migrate>),

    /// Verify the data folder of a stopped broker, or repair it, and say what is lost
    Check(crate::check::Check),

    /// Check the settings that `serve` would use with the same flags, and print them
    Config {
        #[command(flatten)]
        flags: ServeFlags,

        /// Print JSON, for scripts
        #[arg(long)]
        json: bool,
    },

    /// Print a script that completes these commands in a shell
    #[command(after_help = "Example:\n  source <(crossdock completions bash)")]
    Completions { shell: Shell },
}

pub(crate) fn print_config(flags: &ServeFlags, json: bool) -> Result<()> {
    let config = Config::load(flags)?;
    crate::serve::check(&config)?;
    let effective = EffectiveConfig::of(flags, &config)?;
    Ok(stdout().write_all(if json { effective.to_json() } else { effective.to_toml() }.as_bytes())?)
}

pub(crate) fn print_completions(shell: Shell) -> Result<()> {
    // clap_complete panics if a write fails, so it writes to a buffer.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "crossdock", &mut script);
    Ok(stdout().write_all(&script)?)
}

#[derive(Args, Default)]
pub(crate) struct ServeFlags {
    /// A TOML file of settings
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    #[command(flatten)]
    pub foreign: ForeignFiles,

    /// Where to keep messages and topology [default: crossdock-data]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<String>,

    /// Where to listen for AMQP 0-9-1 and 1.0 [default: 0.0.0.0:5672]
    #[cfg(any(feature = "amqp", feature = "amqp10"))]
    #[arg(long, value_name = "ADDR")]
    amqp: Option<String>,

    /// Where to listen for gRPC [default: 0.0.0.0:8081]
    #[cfg(feature = "grpc")]
    #[arg(long, value_name = "ADDR")]
    grpc: Option<String>,

    /// Where to listen for the management HTTP API [default: 0.0.0.0:15672]
    #[cfg(feature = "http")]
    #[arg(long, value_name = "ADDR")]
    http: Option<String>,

    /// Where to listen for MQTT [default: 0.0.0.0:1883]
    #[cfg(feature = "mqtt")]
    #[arg(long, value_name = "ADDR")]
    mqtt: Option<String>,

    /// Where to listen for RocketMQ's remoting protocol [default: 0.0.0.0:9876, or off if another address is named]
    #[cfg(feature = "rocketmq")]
    #[arg(long, value_name = "ADDR")]
    rocketmq: Option<String>,
    /// Where to listen for STOMP [default: 0.0.0.0:61613]
    #[cfg(feature = "stomp")]
    #[arg(long, value_name = "ADDR")]
    stomp: Option<String>,

    /// Where to listen for RabbitMQ's stream protocol [default: 0.0.0.0:5552, or off if another address is named]
    #[cfg(feature = "stream")]
    #[arg(long, value_name = "ADDR")]
    stream: Option<String>,

    /// This node's id in a cluster, from 1 to 64
    #[cfg(feature = "cluster")]
    #[arg(long, value_name = "ID")]
    node_id: Option<String>,

    /// Where to listen for the cluster's other nodes
    #[cfg(feature = "cluster")]
    #[arg(long, value_name = "IP:PORT")]
    cluster: Option<String>,

    /// The cluster's nodes, with this one. They share the secret in CROSSDOCK_CLUSTER__SECRET
    #[cfg(feature = "cluster")]
    #[arg(long, value_name = "ID=HOST:PORT,...")]
    peers: Option<String>,
}

impl ServeFlags {
    pub(crate) fn for_data_dir(config: Option<PathBuf>, data_dir: Option<String>) -> Self {
        #[allow(clippy::needless_update, reason = "a build without features has no other field")]
        Self { config, data_dir, ..Self::default() }
    }

    /// Each flag with the setting that it overrides.
    pub(crate) fn overrides(&self) -> Vec<(&'static str, Option<&str>)> {
        vec![
            ("storage.data_dir", self.data_dir.as_deref()),
            #[cfg(any(feature = "amqp", feature = "amqp10"))]
            ("amqp.listen", self.amqp.as_deref()),
            #[cfg(feature = "grpc")]
            ("grpc.listen", self.grpc.as_deref()),
            #[cfg(feature = "http")]
            ("http.listen", self.http.as_deref()),
            #[cfg(feature = "mqtt")]
            ("mqtt.listen", self.mqtt.as_deref()),
            #[cfg(feature = "rocketmq")]
            ("rocketmq.listen", self.rocketmq.as_deref()),
            #[cfg(feature = "stomp")]
            ("stomp.listen", self.stomp.as_deref()),
            #[cfg(feature = "stream")]
            ("stream.listen", self.stream.as_deref()),
            #[cfg(feature = "cluster")]
            ("cluster.node_id", self.node_id.as_deref()),
            #[cfg(feature = "cluster")]
            ("cluster.listen", self.cluster.as_deref()),
            #[cfg(feature = "cluster")]
            ("cluster.peers", self.peers.as_deref()),
        ]
    }
}
