//! Shovels and federation, between brokers that each test starts.

mod exchanges;
mod managing;
mod progress;
mod queues;
mod refusals;
mod rights;
mod shovels;

use crossdock_tests::{Broker, eventually, eventually_eq};
use serde_json::{Value, json};

use crate::support::api::Api;
use crate::support::{Client, Received};

const LOCAL_URI: &str = "amqp://";
const PATH: &str = "parameters/shovel/%2F/move";

/// A broker that links can find again after a restart.
fn remote_broker() -> Broker {
    let mut broker = Broker::start();
    broker.settings = broker.settings.clone().flag("--amqp", broker.address("amqp"));
    // Only a port that was asked for by its number can be taken again while old connections linger.
    broker.restart();
    broker
}

fn merged(mut base: Value, more: Value) -> Value {
    base.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    json!({ "value": base })
}

/// From the queue "in" to the queue "out", unless `more` says otherwise.
fn shovel(from: &str, to: &str, more: Value) -> Value {
    merged(json!({ "src-uri": from, "src-queue": "in", "dest-uri": to, "dest-queue": "out" }), more)
}

/// Makes the exchange or queue "news" follow `upstream`, and waits until it does.
fn federate(down: &Broker, upstream: &str, more: Value) {
    let api = Api::of(down);
    api.put("parameters/federation-upstream/%2F/up", merged(json!({ "uri": upstream }), more));
    api.put("policies/%2F/follow", json!({ "pattern": "^news$", "definition": { "federation-upstream": "up" } }));
    eventually_eq(|| api.column("federation-links", "status"), json!(["running"]));
}

#[track_caller]
fn await_state(api: &Api, state: &str) {
    eventually_eq(|| api.column("shovels", "state"), json!([state]));
}

/// Waits for the count of the queue's messages, with those that a consumer holds.
#[track_caller]
fn await_messages(api: &Api, queue: &str, count: u64) {
    eventually_eq(|| api.get(&format!("queues/%2F/{queue}"))["messages"].clone(), json!(count));
}

#[track_caller]
fn await_failure(api: &Api, mention: &str) {
    eventually(mention, || api.column("shovels", "reason")[0].as_str()?.contains(mention).then_some(()));
}

#[track_caller]
fn await_depth(client: &Client, queue: &str, depth: u32) {
    eventually_eq(|| client.has_queue(queue).then(|| client.depth(queue)), Some(depth));
}

/// One field of each entry of a header that is a list of tables.
fn history(message: &Received, header: &str, field: &str) -> Vec<String> {
    let entries = message.header(header).unwrap().as_array().unwrap().as_slice();
    entries
        .iter()
        .map(|entry| entry.as_field_table().unwrap().inner()[field].as_long_string().unwrap().to_string())
        .collect()
}
