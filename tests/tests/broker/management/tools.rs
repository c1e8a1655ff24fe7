//! What probes, monitors and client libraries written for RabbitMQ ask of the API.

use std::io::{Read, Write};
use std::net::TcpStream;

use crossdock_tests::{Broker, Settings, eventually_eq, start_cluster};
use serde_json::{Value, json};

use crate::support::api::Api;
use crate::support::{Client, numbered, table};

/// The whole answer to a GET without a login.
fn get_without_login(broker: &Broker, path: &str, host: &str) -> String {
    let mut socket = TcpStream::connect(broker.address("http")).unwrap();
    let mut answer = String::new();
    write!(socket, "GET /{path} HTTP/1.0\r\nhost: {host}\r\n\r\n").unwrap();
    socket.read_to_string(&mut answer).unwrap();
    answer
}

#[test]
fn probes_need_no_login_and_all_else_names_rabbitmqs_realm() {
    let broker = Broker::start();
    for check in ["is-in-service", "ready-to-serve-clients", "below-node-connection-limit"] {
        assert!(get_without_login(&broker, &format!("api/health/checks/{check}"), "localhost").contains(r#""ok""#));
    }
    assert!(get_without_login(&broker, "api/version", "localhost").contains(" 200 "));
    for path in ["api/overview", "api/health/checks/alarms", "api/aliveness-test/%2F"] {
        assert!(
            get_without_login(&broker, path, "localhost").contains(r#"Basic realm="RabbitMQ Management""#),
            "{path}"
        );
    }
}

#[test]
fn metrics_need_a_login_through_a_proxy_or_under_a_host_name_that_could_be_anyones() {
    let broker = Broker::start();
    for path in ["metrics", "metrics/rabbitmq"] {
        assert!(get_without_login(&broker, path, "localhost:15672").contains(" 200 OK"));
        assert!(get_without_login(&broker, path, "rebound.example:15672").contains(" 401 "));
        assert!(get_without_login(&broker, path, "localhost\r\nx-forwarded-for: 192.0.2.1").contains(" 401 "));
    }
}

#[track_caller]
fn assert_has_stats(api: &Api, node: &Value) {
    for (used, total) in [
        ("proc_used", "proc_total"),
        ("fd_used", "fd_total"),
        ("sockets_used", "sockets_total"),
        ("mem_used", "mem_limit"),
    ] {
        assert!((1..=node[total].as_u64().unwrap()).contains(&node[used].as_u64().unwrap()), "{used} of {node}");
    }
    let memory = api.get(&format!("nodes/{}/memory", node["name"].as_str().unwrap()));
    assert!(memory["memory"]["total"]["rss"].as_u64().unwrap() > 0);
}

#[test]
fn node_answers_what_monitors_and_libraries_require() {
    let broker = Broker::start();
    let api = Api::of(&broker);
    let node = &api.get("nodes")[0];
    assert_has_stats(&api, node);
    assert_eq!(
        api.get(&format!("nodes/{}", node["name"].as_str().unwrap().replace("crossdock", "rabbit")))["running"],
        true
    );
    assert_eq!(api.status("GET", "nodes/other/memory"), 404);
    let flags = api.get("feature-flags?name=_queue&columns=name,state");
    assert!(flags.as_array().unwrap().contains(&json!({ "name": "stream_queue", "state": "enabled" })));
    assert_eq!(api.get("overview")["disable_stats"], false);
    assert_eq!(api.get("definitions")["rabbit_version"], api.get("version"));
    assert_eq!(api.status("POST", "rebalance/queues"), 204);
    assert_eq!(api.get("health/checks/quorum-queues-without-elected-leaders/all-vhosts/")["status"], "ok");
}

#[test]
fn any_node_of_a_cluster_gives_the_stats_of_all() {
    let nodes = start_cluster(|_| Settings::default());
    let api = Api::of(&nodes[0]);
    eventually_eq(|| api.column("nodes", "mem_alarm"), json!([false, false, false]));
    for node in api.get("nodes").as_array().unwrap() {
        assert_has_stats(&api, node);
    }
}

#[test]
fn get_shows_all_that_it_removes_whatever_the_query() {
    let broker = Broker::start();
    let api = Api::of(&broker);
    let client = Client::connect(&broker);
    client.queue("jobs", table! {});
    for query in ["name=other", "page=1&page_size=1", "columns=nothing"] {
        client.send("jobs", numbered(0..3));
        let got =
            api.post(&format!("queues/%2F/jobs/get?{query}"), json!({ "count": 2, "ackmode": "ack_requeue_false" }));
        assert_eq!([&got[0]["payload"], &got[1]["payload"]], ["0", "1"], "{query}");
        assert_eq!(client.drain("jobs"), ["2"]);
    }
}

#[test]
fn looking_with_get_uses_up_no_attempt() {
    let broker = Broker::start();
    let api = Api::of(&broker);
    let client = Client::connect(&broker);
    client.queue("jobs", table! { "x-queue-type" => "quorum", "x-delivery-limit" => 1 });
    client.send("jobs", ["order"]);
    for _ in 0..3 {
        let got = api.post("queues/%2F/jobs/get", json!({ "count": 1, "ackmode": "ack_requeue_true" }));
        assert_eq!(got[0]["payload"], "order");
    }
}

#[test]
fn dead_letters_that_no_queue_takes_are_counted() {
    let broker = Broker::start();
    let api = Api::of(&broker);
    let client = Client::connect(&broker);
    let arguments = table! {
        "x-queue-type" => "quorum", "x-message-ttl" => 0, "x-dead-letter-exchange" => "amq.fanout",
        "x-dead-letter-strategy" => "at-least-once", "x-overflow" => "reject-publish",
    };
    client.queue("jobs", arguments);
    client.send("jobs", numbered(0..5));
    let expected = json!({ "messages": 5, "messages_ready": 0, "messages_dlx": 5 });
    eventually_eq(|| api.get("queues/%2F/jobs?columns=messages,messages_ready,messages_dlx"), expected);
    assert_eq!(api.get("overview")["queue_totals"]["messages"], 5);
    assert!(get_without_login(&broker, "metrics", "localhost").contains("\ncrossdock_dead_letters_pending 5\n"));
    assert!(get_without_login(&broker, "metrics/rabbitmq", "localhost").contains("\nrabbitmq_queue_messages 5\n"));
    assert_eq!(api.status("DELETE", "queues/%2F/jobs?if-empty=true"), 400);
}

#[test]
fn line_ends_are_dropped_from_declared_names() {
    let broker = Broker::start();
    let api = Api::of(&broker);
    let client = Client::connect(&broker);
    client.exchange("sales\r\n", "fanout", table! {});
    client.bound_queue("jobs\n", "sales\r\n", "");
    api.put("queues/%2F/other%0D%0A", json!({}));
    client.publish("sales", "", "order");
    assert_eq!(client.drain("jobs"), ["order"]);
    assert_eq!(api.column("queues", "name"), json!(["jobs", "other"]));

    // An import keeps them, as RabbitMQ's does.
    api.post("definitions/%2F", json!({ "queues": [{ "name": "jobs\n" }] }));
    client.delete_queue("jobs\n");
    client.delete_queue("other\n");
    assert_eq!(api.column("queues", "name"), json!(["jobs"]));
}
