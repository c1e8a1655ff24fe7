//! Runs the `crossdock` binary and the examples for the tests in `tests/broker`.
//!
//! Each test starts a [`Broker`] of its own, on free ports and a fresh data folder, so tests share no names or state.

mod broker;
mod cluster;
mod command_line;
mod process;
mod programs;
pub mod stream;
mod waiting;

pub use broker::{Broker, Settings};
pub use cluster::{resume_all, start_cluster, stopped_cluster, stopped_nodes};
pub use command_line::{CommandLine, Outcome, Running};
pub use process::Ended;
pub use programs::run_example;
pub use waiting::{TEST_TIMEOUT, eventually, eventually_eq, let_pass};
