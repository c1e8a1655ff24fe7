//! Policies and operator policies.

use crossdock_tests::{Broker, eventually_eq};
use serde_json::{Value, json};

use crate::support::api::Api;
use crate::support::{Client, Message, numbered, table};

fn policy(pattern: &str, definition: Value) -> Value {
    json!({ "pattern": pattern, "definition": definition })
}

#[test]
fn operator_policy_caps_a_live_queue_until_it_is_lifted() {
    let mut broker = Broker::start();
    let api = Api::of(&broker);
    let client = Client::connect(&broker);
    client.queue("jobs", table! { "x-max-length" => 4 });
    client.send("jobs", numbered(0..4));
    api.put("policies/%2F/loose", policy(r"^(?!amq\.)", json!({ "max-length": 3 })));
    api.put("operator-policies/%2F/tight", policy("", json!({ "max-length": 2 })));
    assert_eq!(client.drain("jobs"), numbered(2..4));

    broker.crash_and_restart();
    let api = Api::of(&broker);
    let client = Client::connect(&broker);
    assert_eq!(
        api.get("queues/%2F/jobs?columns=policy,operator_policy,effective_policy_definition"),
        json!({ "policy": "loose", "operator_policy": "tight", "effective_policy_definition": { "max-length": 2 } })
    );
    api.delete("operator-policies/%2F/tight");
    client.purge("jobs");
    client.send("jobs", numbered(0..9));
    assert_eq!(client.drain("jobs"), numbered(6..9));
}

#[test]
fn policy_ttl_spares_messages_that_are_already_queued_as_in_rabbitmq() {
    let broker = Broker::start();
    let api = Api::of(&broker);
    let client = Client::connect(&broker);
    client.queue("jobs", table! {});
    client.queue("dead", table! {});
    client.send("jobs", ["old"]);
    let definition = json!({ "message-ttl": 1, "dead-letter-exchange": "", "dead-letter-routing-key": "dead" });
    api.put("policies/%2F/short", policy("^jobs$", definition));
    client.send("jobs", ["new"]);
    client.consume("dead", 0).expect("new");
    assert_eq!(client.drain("jobs"), ["old"]);
}

#[test]
fn publisher_with_a_known_route_learns_of_a_new_dedup_window() {
    let broker = Broker::start();
    let api = Api::of(&broker);
    let client = Client::connect(&broker);
    client.queue("jobs", table! {});
    client.send("jobs", [Message::new("before").id("a")]);
    api.put("policies/%2F/once", policy("jobs", json!({ "dedup-window": 3_600_000 })));
    client.send("jobs", [Message::new("first").id("b"), Message::new("repeat").id("b")]);
    assert_eq!(client.drain("jobs"), ["before", "first"]);
}

#[test]
fn policy_order_key_holds_back_a_second_message_of_one_key() {
    let broker = Broker::start();
    let api = Api::of(&broker);
    let client = Client::connect(&broker);
    client.queue("jobs", table! {});
    api.put("policies/%2F/ordered", policy("jobs", json!({ "order-key": "of" })));
    client
        .send("jobs", [("a1", "a"), ("a2", "a"), ("b1", "b")].map(|(text, key)| Message::new(text).header("of", key)));
    let mut inbox = client.consume("jobs", 0);
    let first = inbox.expect("a1");
    inbox.expect("b1");
    first.ack();
    inbox.expect("a2");
}

#[test]
fn default_queue_type_applies_to_new_queues_that_can_take_it() {
    let broker = Broker::start();
    let api = Api::of(&broker);
    let client = Client::connect(&broker);
    client.queue("before", table! {});
    api.put("vhosts/%2F", json!({ "default_queue_type": "quorum" }));
    for name in ["before", "durable", "durable"] {
        client.queue(name, table! {});
    }
    api.put("queues/%2F/transient", json!({ "durable": false }));
    eventually_eq(|| api.column("queues", "type"), json!(["classic", "quorum", "classic"]));
}
