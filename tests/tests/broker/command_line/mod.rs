//! The `crossdock` commands.

mod ctl;
mod dead_letters;
mod destroying;
mod looking;
mod managing;
mod migrate;
mod objects;
mod publishing;
mod reaching;
mod settings;

use crossdock_tests::{Broker, CommandLine};
use serde_json::{Value, json};

use crate::support::api::Api;

#[track_caller]
fn run(broker: &Broker, arguments: &[&str]) -> String {
    CommandLine::at(broker, arguments).succeed()
}

#[track_caller]
fn run_json(broker: &Broker, arguments: &[&str]) -> Value {
    serde_json::from_str(&run(broker, &[arguments, &["--json"]].concat())).unwrap()
}

#[track_caller]
fn fail(broker: &Broker, arguments: &[&str]) -> String {
    CommandLine::at(broker, arguments).fail()
}

#[track_caller]
fn assert_says(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}

fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The words of each line.
fn cells(table: &str) -> Vec<Vec<&str>> {
    table.lines().map(|line| line.split_whitespace().collect()).collect()
}

fn with_queues(names: &[&str]) -> (Broker, Api) {
    let broker = Broker::start();
    let api = Api::of(&broker);
    for name in names.iter() {
        api.put(&format!("queues/%2F/{name}"), json!({ "durable": true }));
    }
    (broker, api)
}

/// Empties the queue.
fn take_all(api: &Api, queue: &str) -> Vec<Value> {
    let all = api.post(&format!("queues/%2F/{queue}/get"), json!({ "count": 5000, "ackmode": "ack_requeue_false" }));
    all.as_array().unwrap().clone()
}

fn bodies(messages: &[Value]) -> Vec<&str> {
    messages.iter().map(|message| message["payload"].as_str().unwrap()).collect()
}
