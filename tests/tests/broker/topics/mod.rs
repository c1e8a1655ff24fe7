//! Topics, through RocketMQ's protocol and the HTTP API.

mod access;
mod bad_input;
mod delays;
mod finding;
mod groups;
mod managing;
mod other_protocols;
mod retries;
pub(crate) mod rocket;
mod sending;
mod transactions;

use crossdock_tests::{Broker, Settings};

/// Three attempts, and waits that a test can sit out.
fn quick() -> Settings {
    Settings::default()
        .env("CROSSDOCK_GROUPS__MAX_ATTEMPTS", 3)
        .env("CROSSDOCK_GROUPS__RETRY_DELAYS_MS", "100,300")
        .env("CROSSDOCK_TRANSACTIONS__CHECK_INTERVAL_MS", 100)
}

/// Both ways to come back: by replaying the log, and from a checkpoint.
const RESTARTS: [fn(&mut Broker); 2] = [Broker::crash_and_restart, Broker::restart];
