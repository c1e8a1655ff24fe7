//! Three processes as one broker. `simulation/` covers partitions, power cuts, clocks and membership.

use std::io::{Read, Write};

use crossdock_tests::{Broker, CommandLine, Settings, eventually, eventually_eq, resume_all, start_cluster};
use lapin::options::{BasicConsumeOptions, QueueDeclareOptions};
use serde_json::json;

use crate::support::api::Api;
use crate::support::pki::Authority;
use crate::support::stomp::dial;
use crate::support::{Client, numbered, table, texts};

pub(crate) fn plain_cluster() -> [Broker; 3] {
    start_cluster(|_| Settings::default())
}

/// The index among the nodes of the one that the API names.
pub(crate) fn index_of(name: &serde_json::Value) -> Option<usize> {
    Some(name.as_str()?.strip_prefix("crossdock@")?.parse::<usize>().ok()? - 1)
}

pub(crate) fn leader_of(queue: &str, node: &Broker) -> usize {
    eventually("a leader", || index_of(&Api::of(node).get(&format!("queues/%2F/{queue}"))["leader"]))
}

#[test]
fn clients_of_other_nodes_outlast_the_leader_and_lose_nothing() {
    let mut nodes = plain_cluster();
    Client::connect(&nodes[0]).queue("jobs", table! {});
    let leader = leader_of("jobs", &nodes[0]);
    let [publisher, consumer] = [1, 2].map(|step| Client::connect(&nodes[(leader + step) % 3]));
    let all = numbered(0..200);
    publisher.send("jobs", all[..100].iter().map(String::as_str));

    nodes[leader].kill();
    publisher.send("jobs", all[100..].iter().map(String::as_str));
    assert_eq!(texts(&consumer.consume("jobs", 0).take(200)), all);
    let survivor = &nodes[(leader + 1) % 3];
    let running = [0, 1, 2].map(|node| node != leader);
    eventually_eq(|| Api::of(survivor).column("nodes?sort=name", "running"), json!(running));
    assert_eq!(Api::of(survivor).status("GET", "health/checks/node-is-quorum-critical"), 503);
    assert!(CommandLine::at(survivor, &["cluster"]).succeed().contains("degraded"));
}

#[test]
fn exclusive_queues_hear_publishers_on_every_node() {
    let nodes = plain_cluster();
    let clients = nodes.each_ref().map(Client::connect);
    let mut inboxes = [(0, true), (0, false), (1, true), (2, true)].map(|(node, no_ack)| {
        let client = &clients[node];
        let queue = format!("{node}-{no_ack}");
        client.try_queue(&queue, QueueDeclareOptions::exclusive(), table! {}).unwrap();
        client.bind(&queue, "amq.fanout", "");
        let options = BasicConsumeOptions { no_ack, ..Default::default() };
        client.new_channel().subscribe(&queue, options, table! {}).unwrap()
    });
    for (number, text) in numbered(0..9).iter().enumerate() {
        clients[number % 3].publish("amq.fanout", "", text.as_str());
    }
    for inbox in &mut inboxes {
        assert_eq!(texts(&inbox.take(9)), numbered(0..9));
    }
}

#[test]
fn all_that_was_confirmed_is_back_after_every_node_has_crashed() {
    let mut nodes = plain_cluster();
    Api::of(&nodes[2]).add_user("ada", "");
    let client = Client::connect(&nodes[0]);
    client.queue("jobs", table! {});
    client.send("jobs", ["one", "two"]);

    for node in &mut nodes {
        node.kill();
    }
    resume_all(&mut nodes);
    assert_eq!(texts(&Client::connect(&nodes[1]).consume("jobs", 0).take(2)), ["one", "two"]);
    assert_eq!(Api::of(&nodes[0]).get("users/ada")["name"], "ada");
}

#[test]
fn nodes_talk_tls_and_refuse_unknown_peers() {
    let authority = Authority::new();
    let mut nodes = start_cluster(|address| {
        let holder = authority.issue("node", &address.ip().to_string(), 2);
        let name = address.port().to_string();
        authority.write(&name, holder.certificate.pem() + &holder.key.serialize_pem());
        Settings::default()
            .env("CROSSDOCK_CLUSTER__TLS", true)
            .env("CROSSDOCK_TLS__CERTIFICATE", authority.path(&name).display())
            .env("CROSSDOCK_TLS__KEY", authority.path(&name).display())
            .env("CROSSDOCK_TLS__CLIENT_CA", authority.path("ca.pem").display())
    });
    let mut stranger = dial(&nodes[0], "cluster");
    stranger.write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
    let mut answer = Vec::new();
    let _ = stranger.read_to_end(&mut answer);
    assert!(!answer.starts_with(b"XDOCK"), "it spoke in the clear");

    nodes[2].terminate();
    nodes[2].settings = nodes[2].settings.clone().env("CROSSDOCK_CLUSTER__SECRET", "quite another secret");
    nodes[2].launch();
    let mentions_it = |node: &Broker| node.log().contains("secret");
    eventually("the log to name the cause", || mentions_it(&nodes[2]).then_some(()));
    assert!(nodes.iter().all(|node| !node.log().contains("another secret")));

    let client = Client::connect(&nodes[0]);
    client.queue("jobs", table! {});
    client.send("jobs", ["sealed"]);
    Client::connect(&nodes[1]).consume("jobs", 1).expect("sealed");
}
