//! RocketMQ's remoting protocol.

mod access;
mod bad_input;
mod cluster;
mod consuming;
mod files;
mod moving;
mod other_protocols;
mod producing;
mod tools;

use crossdock_tests::Broker;
use serde_json::{Value, json};

use crate::support::api::Api;

const GROUP: &str = "groups/%2F/orders/billing";

/// Gives the group three attempts, and waits that a test can sit out.
fn retry_quickly(broker: &Broker) {
    Api::of(broker).put(GROUP, json!({ "max_attempts": 3, "retry_delays_ms": [50] }));
}

fn lag(broker: &Broker) -> Value {
    Api::of(broker).get(GROUP)["lag"].take()
}
