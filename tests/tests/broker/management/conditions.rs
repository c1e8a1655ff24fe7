//! A change is made only if it still does what the broker has said.

use crossdock_tests::Broker;
use serde_json::{Value, json};

use crate::cluster::plain_cluster;
use crate::support::api::Api;

const JOBS: &str = "queues/%2F/jobs";
const CONTENTS: &str = "queues/%2F/jobs/contents";

fn declare(api: &Api, name: &str, arguments: Value) {
    api.put(&format!("queues/%2F/{name}"), json!({ "durable": true, "arguments": arguments }));
}

fn publish(api: &Api, queue: &str, count: usize) {
    for n in 0..count {
        let message = json!({ "routing_key": queue, "payload": n.to_string(), "properties": { "delivery_mode": 2 } });
        let receipt = api.with("prefer", "return=representation").post("exchanges/%2F/amq.default/publish", message);
        assert_eq!(receipt["queued"][0]["name"], queue);
    }
}

fn depth(api: &Api, queue: &str) -> Value {
    api.post(&format!("queues/%2F/{queue}/messages/count"), json!({ "all": true }))["matched"].clone()
}

fn at(api: &Api, version: &Value) -> Api {
    api.with("if-match", version.as_str().unwrap())
}

/// Runs `check` on one node, and then on three with the operator and the clients on different ones.
fn everywhere(check: impl Fn(&Api, &Api)) {
    let broker = Broker::start();
    check(&Api::of(&broker), &Api::of(&broker));
    let nodes = plain_cluster();
    check(&Api::of(&nodes[0]), &Api::of(&nodes[2]));
}

#[test]
fn purge_and_deletion_take_only_the_messages_that_were_counted() {
    everywhere(|operator, client| {
        declare(client, "jobs", json!({}));
        for path in [CONTENTS, JOBS] {
            publish(client, "jobs", 2);
            let shown = operator.get(&format!("impact/{path}"));
            assert_eq!(shown["effects"][0], "It deletes 2 messages. None is dead-lettered.");

            // The count is the same, but one of them is another message.
            client.post("queues/%2F/jobs/get", json!({ "count": 1, "ackmode": "ack_requeue_false" }));
            publish(client, "jobs", 1);
            assert_eq!(at(operator, &shown["version"]).status("DELETE", path), 412);
            assert_eq!(depth(client, "jobs"), 2);
            assert_eq!(at(operator, &shown["version_for_any_count"]).status("DELETE", path), 204);
        }

        declare(client, "jobs", json!({}));
        let shown = operator.get(&format!("impact/{JOBS}"));
        client.delete(JOBS);
        declare(client, "jobs", json!({}));
        assert_eq!(at(operator, &shown["version_for_any_count"]).status("DELETE", JOBS), 412);
        publish(client, "jobs", 3);
        let answer = operator.with("prefer", "return=representation").call("DELETE", CONTENTS, Value::Null);
        assert_eq!(answer, (200, json!({ "messages": 3 })));
    });
}

#[test]
fn chosen_messages_are_not_those_of_a_later_queue_and_a_move_pushes_none_out() {
    everywhere(|operator, client| {
        declare(client, "jobs", json!({}));
        publish(client, "jobs", 1);
        let as_of = operator.get("queues/%2F/jobs/messages")["as_of"].clone();
        client.delete(JOBS);
        declare(client, "jobs", json!({}));
        publish(client, "jobs", 10);
        let chosen = json!({ "positions": ["0-0"], "as_of": as_of });
        assert_eq!(operator.call("POST", "queues/%2F/jobs/messages/delete", chosen).0, 412);

        for (name, limit, fits) in
            [("few", json!({ "x-max-length": 4 }), 3), ("small", json!({ "x-max-length-bytes": 3 }), 2)]
        {
            declare(client, name, limit);
            publish(client, name, 1);
            let before = depth(client, "jobs").as_u64().unwrap();
            let moved = operator.post("queues/%2F/jobs/messages/move", json!({ "all": true, "to_queue": name }));
            assert_eq!([&moved["done"], &moved["skipped"]["refused"]], [fits, before - fits]);
            assert_eq!([depth(client, "jobs"), depth(client, name)], [before - fits, fits + 1]);
        }
    });
}

#[test]
fn deletion_is_refused_once_something_else_depends_on_the_object() {
    let broker = Broker::start();
    let api = Api::of(&broker);
    api.put("exchanges/%2F/failures", json!({ "type": "fanout" }));
    let shown = api.get("impact/exchanges/%2F/failures");
    declare(&api, "jobs", json!({ "x-dead-letter-exchange": "failures" }));
    assert_eq!(at(&api, &shown["version"]).status("DELETE", "exchanges/%2F/failures"), 412);

    let shown = api.get("impact/exchanges/%2F/failures");
    assert!(shown["effects"].to_string().contains("jobs"), "{shown}");
    assert_eq!(at(&api, &shown["version"]).status("DELETE", "exchanges/%2F/failures"), 204);
    assert_eq!(api.get(JOBS)["dead_letter_problem"], "there is no exchange 'failures'");
}

#[test]
fn form_neither_replaces_nor_revives_and_an_unchecked_condition_is_refused() {
    let broker = Broker::start();
    let api = Api::of(&broker);
    api.put("topics/%2F/events", json!({}));
    api.put("users/ann", json!({ "tags": "" }));
    for (path, body) in [
        ("permissions/%2F/ann", json!({ "configure": "", "write": "", "read": "" })),
        ("policies/%2F/short", json!({ "pattern": "^x", "definition": { "max-length": 1 } })),
        ("groups/%2F/events/billing", json!({})),
        ("topics/%2F/more", json!({})),
        ("vhosts/shop", json!({})),
    ] {
        let put = |header| api.with(header, "*").call("PUT", path, body.clone()).0;
        assert_eq!(["if-match", "if-none-match", "if-none-match", "if-match"].map(put), [412, 201, 412, 204], "{path}");
    }
    assert_eq!(api.with("if-match", "*").call("PUT", "cluster-name", json!({ "name": "x" })).0, 400);
    assert_eq!(api.with("if-match", "soon").status("DELETE", "vhosts/shop"), 400);
}

#[test]
fn last_administrator_stays_one() {
    let broker = Broker::start();
    let api = Api::of(&broker);
    let demoted = json!({ "password": "guest", "tags": "monitoring" });
    let file = json!({ "users": [{ "name": "guest", "password": "guest", "tags": [] }] });
    assert_eq!(api.call("PUT", "users/guest", demoted.clone()).0, 400);
    assert_eq!(api.call("POST", "definitions", file).0, 400);
    assert_eq!(api.status("DELETE", "users/guest"), 400);
    assert_eq!(api.call("POST", "users/bulk-delete", json!({ "users": ["guest"] })).0, 400);

    api.add_user("ann", "administrator");
    api.put("users/guest", demoted);
    assert_eq!(api.status("GET", "users"), 401);
}
