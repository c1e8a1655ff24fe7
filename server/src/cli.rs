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
    #[command(after_help = "ADDR is HOST:PORT, several of them with commas between, or \"off\".\n\
                            Flags override CROSSDOCK_SECTION__KEY variables, which override the file.")]
    Serve(ServeFlags),
}

#[derive(Args)]
pub(crate) struct ServeFlags {
    /// A TOML file of settings
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,

    /// Where to keep messages and topology [default: crossdock-data]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<String>,

    /// Where to listen for AMQP 0-9-1 [default: 0.0.0.0:5672]
    #[cfg(feature = "amqp")]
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

    /// Where to listen for STOMP [default: 0.0.0.0:61613]
    #[cfg(feature = "stomp")]
    #[arg(long, value_name = "ADDR")]
    stomp: Option<String>,
}

impl ServeFlags {
    /// Each flag with the setting that it overrides.
    pub(crate) fn overrides(&self) -> Vec<(&'static str, Option<&str>)> {
        vec![
            ("storage.data_dir", self.data_dir.as_deref()),
            #[cfg(feature = "amqp")]
            ("amqp.listen", self.amqp.as_deref()),
            #[cfg(feature = "grpc")]
            ("grpc.listen", self.grpc.as_deref()),
            #[cfg(feature = "http")]
            ("http.listen", self.http.as_deref()),
            #[cfg(feature = "mqtt")]
            ("mqtt.listen", self.mqtt.as_deref()),
            #[cfg(feature = "stomp")]
            ("stomp.listen", self.stomp.as_deref()),
        ]
    }
}
