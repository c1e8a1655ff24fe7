//! Browsing, acting on and tracing messages through the HTTP API.

mod actions;
mod browse;
mod explain;
mod firehose;
mod trace;

use crossdock_tests::{Broker, Settings};
use serde_json::Value;

use crate::support::Client;
use crate::support::api::Api;

fn start() -> (Broker, Client, Api) {
    start_with(Settings::default())
}

fn start_with(settings: Settings) -> (Broker, Client, Api) {
    let broker = Broker::start_with(settings);
    let client = Client::connect(&broker);
    let api = Api::of(&broker);
    (broker, client, api)
}

/// Follows `next` to the end. `path` must have a query.
#[track_caller]
fn all_pages(api: &Api, path: &str) -> Vec<Value> {
    let mut messages = Vec::new();
    let mut after = String::new();
    loop {
        let page = api.get(&format!("{path}&after={after}"));
        messages.extend(page["messages"].as_array().unwrap().iter().cloned());
        let Some(next) = page["next"].as_str() else { return messages };
        after = next.to_owned();
    }
}

#[track_caller]
fn browse(api: &Api, queue: &str, query: &str) -> Vec<Value> {
    all_pages(api, &format!("queues/%2F/{queue}/messages?{query}"))
}

fn field(rows: &[Value], name: &str) -> Vec<String> {
    rows.iter().map(|row| row[name].as_str().unwrap_or_default().to_owned()).collect()
}

#[track_caller]
fn payloads(api: &Api, queue: &str, query: &str) -> Vec<String> {
    field(&browse(api, queue, query), "payload")
}

#[track_caller]
fn assert_api_error((status, answer): (u16, Value), expected: u16, mention: &str) {
    assert!(status == expected && answer["reason"].as_str().unwrap().contains(mention), "{status} {answer}");
}
