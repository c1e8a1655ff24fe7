//! `crossdock migrate`: moves what another broker holds into a running crossdock. It is a client of both.
//!
//! Each kind of source has a folder, and is chosen by the scheme of `--from`.

use anyhow::{Result, bail};
use clap::Args;
use crossdock_cli::Remote;

#[derive(Args)]
pub struct Migrate {
    /// The broker to move from: http://USER:PASSWORD@HOST:15672 for RabbitMQ, mqtt://HOST:1883 for Mosquitto, or
    /// rocketmq://HOST:9876
    #[arg(long, value_name = "URL", env = "CROSSDOCK_FROM", hide_env_values = true)]
    from: String,

    /// RabbitMQ's AMQP port [default: the one that it reports]
    #[arg(long, value_name = "HOST:PORT")]
    from_amqp: Option<String>,

    /// Only say what would be moved, and what could not be
    #[arg(long)]
    dry_run: bool,

    #[command(flatten)]
    remote: Remote,
}

impl Migrate {
    pub fn run(self) -> Result<()> {
        let scheme = self.from.trim().split_once("://").map(|(scheme, _)| scheme.to_lowercase()).unwrap_or_default();
        match &*scheme {
            "http" | "https" => bail!("this crossdock cannot move from RabbitMQ"),
            "mqtt" | "mqtts" => bail!("this crossdock cannot move from Mosquitto"),
            "rocketmq" => bail!("this crossdock cannot move from RocketMQ"),
            _ => bail!("--from must start with http://, https://, mqtt://, mqtts:// or rocketmq://"),
        }
    }
}
