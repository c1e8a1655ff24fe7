//! The crossdock program. It only wires: it reads flags and settings, opens the listeners, and hands each connection to
//! an adapter. `serve.rs` has the order in which a broker starts and stops.

// A build that leaves out some features does not use all of the shared code.
#![cfg_attr(
    not(all(
        feature = "amqp",
        feature = "amqp10",
        feature = "cluster",
        feature = "grpc",
        feature = "http",
        feature = "mqtt",
        feature = "rocketmq",
        feature = "stomp",
        feature = "stream"
    )),
    allow(unused)
)]

mod check;
mod cli;
#[cfg(feature = "cluster")]
mod cluster;
mod config;
#[cfg(feature = "http")]
mod control;
mod listen;
mod listeners;
mod logging;
mod logins;
mod protocols;
mod serve;
mod transport;

use std::process::ExitCode;

use clap::Parser;

use crate::cli::{Cli, Command, ServeFlags};
use crate::config::Config;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    if let Some(code) = crossdock_cli::ctl::run_if_named(std::env::args_os(), cli::BUILT_IN) {
        return code;
    }
    crossdock_cli::exit_code(match Cli::parse().command {
        Command::Serve(flags) => return run_broker(&flags),
        #[cfg(feature = "cluster")]
        Command::Remote(command) => command.run(cluster::recover::run),
        #[cfg(not(feature = "cluster"))]
        Command::Remote(command) => command.run(|_, _| anyhow::bail!("this crossdock is built without clustering")),
        Command::Ctl { words } => return crossdock_cli::ctl::run(words, cli::BUILT_IN),
        Command::Migrate(migrate) => migrate.run(),
        Command::Check(check) => check.run(),
        Command::Config { flags, json } => cli::print_config(&flags, json),
        Command::Completions { shell } => cli::print_completions(shell),
    })
}

fn run_broker(flags: &ServeFlags) -> ExitCode {
    let config = Config::load(flags);
    logging::start(config.as_ref().map(|config| config.log).unwrap_or_default());
    match config.and_then(serve::run) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error:#}");
            ExitCode::FAILURE
        }
    }
}
