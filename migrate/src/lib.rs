//! `crossdock migrate`: moves what another broker holds into a running crossdock. It is a client of both.
//!
//! Each kind of source has a module, and is chosen by the scheme of `--from`.

mod address;
mod batch;
mod mosquitto;
mod rabbitmq;
mod report;
mod rocketmq;

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use clap::Args;
use crossdock_cli::Remote;

use self::address::Address;

#[derive(Args)]
#[command(after_help = "It can be killed and run again. The exit status is 1 if anything is left behind.")]
pub struct Migrate {
    /// The broker to move from: http://USER:PASSWORD@HOST:15672 for RabbitMQ, mqtt://HOST:1883 for Mosquitto, or
    /// rocketmq://HOST:9876
    #[arg(long, value_name = "URL", env = "CROSSDOCK_FROM", hide_env_values = true)]
    from: String,

    /// RabbitMQ's AMQP port, with amqps:// for TLS [default: the one that it reports]
    #[arg(long, value_name = "HOST:PORT")]
    from_amqp: Option<String>,

    /// RabbitMQ's stream port, with streams:// for TLS [default: the one that it reports]
    #[arg(long, value_name = "HOST:PORT")]
    from_stream: Option<String>,

    /// Trust the authorities in this PEM file for the source, in place of the public ones
    #[arg(long, value_name = "FILE")]
    from_ca: Option<PathBuf>,

    /// The vhost that gets Mosquitto's retained messages, or RocketMQ's topics [default: /]
    #[arg(long, value_name = "NAME")]
    into_vhost: Option<String>,

    /// Only say what would be moved, and what could not be
    #[arg(long)]
    dry_run: bool,

    #[command(flatten)]
    remote: Remote,
}

impl Migrate {
    pub fn run(self) -> Result<()> {
        let scheme = self.from.trim().split_once("://").map(|(scheme, _)| scheme.to_lowercase()).unwrap_or_default();
        self.refuse_flags_of_others(&scheme)?;
        let from = || Address::parse("--from", &self.from);
        let vhost = self.into_vhost.as_deref().unwrap_or("/");
        match &*scheme {
            "http" | "https" => rabbitmq::run(from()?, &self),
            "mqtt" | "mqtts" => {
                mosquitto::run(from()?, self.from_ca.as_deref(), &self.remote.connect()?, vhost, self.dry_run)
            }
            "rocketmq" => rocketmq::run(&self.from, &self.remote.connect()?, vhost, self.dry_run),
            _ => bail!("--from must start with http://, https://, mqtt://, mqtts:// or rocketmq://"),
        }
    }

    fn refuse_flags_of_others(&self, scheme: &str) -> Result<()> {
        let (is_rabbitmq, is_mqtt) = (scheme.starts_with("http"), scheme.starts_with("mqtt"));
        let flags = [
            ("--from-amqp", self.from_amqp.is_some(), is_rabbitmq),
            ("--from-stream", self.from_stream.is_some(), is_rabbitmq),
            ("--from-ca", self.from_ca.is_some(), is_rabbitmq || is_mqtt),
            ("--into-vhost", self.into_vhost.is_some(), !is_rabbitmq),
        ];
        for (flag, is_given, applies) in flags {
            ensure!(!is_given || applies, "{flag} does not apply to this kind of --from");
        }
        Ok(())
    }
}
