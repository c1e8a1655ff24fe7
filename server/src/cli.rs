use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};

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
    Serve(ServeFlags),
}

#[derive(Args)]
pub(crate) struct ServeFlags {
    /// Where to keep messages and topology
    #[arg(long, value_name = "DIR", default_value = "crossdock-data")]
    pub data_dir: PathBuf,

    /// Where to listen for AMQP 0-9-1
    #[cfg(feature = "amqp")]
    #[arg(long, value_name = "ADDR", default_value = "0.0.0.0:5672")]
    pub amqp: String,
}
