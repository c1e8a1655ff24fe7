//! The crossdock server: wires the core to the adapters of this build.

// What the adapters share is partly unused in a build that leaves some out.
#![cfg_attr(not(all(feature = "amqp", feature = "grpc", feature = "mqtt", feature = "stomp")), allow(dead_code))]

mod cli;
mod config;
#[cfg(feature = "http")]
mod http;
mod listen;
mod logging;
mod protocols;
mod serve;
mod transport;

use std::process::ExitCode;

use clap::Parser;

use crate::cli::{Cli, Command};
use crate::config::Config;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let Command::Serve(flags) = Cli::parse().command;
    let config = Config::load(&flags);
    logging::start(config.as_ref().map(|config| config.log).unwrap_or_default());
    match config.and_then(serve::run) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error:#}");
            ExitCode::FAILURE
        }
    }
}
