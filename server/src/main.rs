//! The crossdock server: wires the core to the adapters of this build.

// What the adapters share is partly unused in a build that leaves some out.
#![cfg_attr(
    not(all(
        feature = "amqp",
        feature = "cluster",
        feature = "grpc",
        feature = "http",
        feature = "mqtt",
        feature = "stomp"
    )),
    allow(unused, clippy::needless_update)
)]

mod check;
mod cli;
#[cfg(feature = "cluster")]
mod cluster;
mod config;
mod listen;
mod logging;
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
    crossdock_cli::report(match Cli::parse().command {
        Command::Serve(flags) => return run_broker(&flags),
        Command::Remote(command) => command.run(),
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
