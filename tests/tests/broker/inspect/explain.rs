//! Explaining where a message would be routed.

use serde_json::{Value, json};

use super::{field, start};
use crate::support::api::Api;
use crate::support::{table, wait};

fn explain(api: &Api, exchange: &str, key: &str, headers: Value) -> Value {
    let body = json!({ "routing_key": key, "properties": { "headers": headers } });
    api.post(&format!("exchanges/%2F/{exchange}/explain"), body)
}

fn reasons(step: &Value) -> Vec<String> {
    field(step["bindings"].as_array().unwrap(), "reason")
}

#[test]
fn route_names_each_step_and_why_bindings_do_not_match() {
    let (_broker, client, api) = start();
    client.exchange("front", "topic", table! { "alternate-exchange" => "amq.fanout" });
    wait(client.channel.exchange_bind(
        "amq.match".into(),
        "front".into(),
        "eu.#".into(),
        Default::default(),
        table! {},
    ))
    .unwrap();
    client.bound_queue("us", "front", "us.*");
    client.bound_queue("strays", "amq.fanout", "");
    for (queue, arguments) in [("paid", table! { "paid" => true }), ("large", table! { "size" => "xl", "gift" => 1 })] {
        client.queue(queue, table! {});
        client.bind_with(queue, "amq.match", "", arguments);
    }

    let route = explain(&api, "front", "eu.fr", json!({ "paid": true, "size": "s" }));
    assert_eq!(route["queues"], json!(["paid"]));
    assert_eq!(reasons(&route["steps"][0]), ["'eu.#' matches 'eu.fr'", "'us.*' does not match 'eu.fr'"]);
    let by_headers = ["header 'paid' is true", "header 'gift' is missing; header 'size' is 's', not 'xl'"];
    assert_eq!(reasons(&route["steps"][1]), by_headers);
    assert_eq!(route["warnings"], json!([{ "queue": "paid", "reason": "it has no consumer" }]));
    assert_eq!(client.depth("paid"), 0);

    let stray = explain(&api, "front", "asia", json!({}));
    assert_eq!((&stray["steps"][0]["alternate"], &stray["queues"]), (&json!("amq.fanout"), &json!(["strays"])));
    assert!(
        explain(&api, "amq.default", "absent", json!({}))["steps"][0]["note"].as_str().unwrap().contains("no queue")
    );
    assert_eq!(api.call("POST", "exchanges/%2F/absent/explain", json!({})).0, 404);
}

#[test]
fn explanation_agrees_with_real_routing_in_random_topologies() {
    let (_broker, client, api) = start();
    let mut rng = fastrand::Rng::with_seed(8);
    let kinds = ["topic", "direct", "fanout", "topic", "x-consistent-hash"];
    let queues = ["q0", "q1", "q2", "q3", "q4", "q5"];
    for (number, kind) in kinds.iter().enumerate() {
        let alternate = format!("e{}", rng.usize(0..6));
        client.exchange(&format!("e{number}"), kind, table! { "alternate-exchange" => alternate.as_str() });
    }
    for queue in queues.iter() {
        client.queue(queue, table! {});
    }
    for _ in 0..16 {
        let source = rng.usize(0..kinds.len());
        let key = if source == 4 { "1" } else { rng.choice(["a", "a.*", "#.b", "b", "a.b"]).unwrap() };
        let to = if rng.u8(0..4) == 0 { format!("e/e{}", rng.usize(0..5)) } else { format!("q/q{}", rng.usize(0..6)) };
        api.post(&format!("bindings/%2F/e/e{source}/{to}"), json!({ "routing_key": key }));
    }
    for exchange in (0..kinds.len()).map(|number| format!("e{number}")) {
        for key in ["a", "b", "a.b", "a.c", "c"] {
            client.publish(&exchange, key, "probe");
            let reached: Vec<_> = queues.iter().filter(|queue| !client.drain(queue).is_empty()).collect();
            assert_eq!(explain(&api, &exchange, key, json!({}))["queues"], json!(reached), "{exchange} {key}");
        }
    }
}
