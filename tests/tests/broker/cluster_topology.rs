//! Declarations and deletions in a cluster: which of them need the catalog's log, and what races between nodes do.

use std::sync::Barrier;
use std::thread;

use crossdock_tests::{Broker, eventually, eventually_eq};
use lapin::Confirmation;
use lapin::options::{ExchangeDeclareOptions, ExchangeDeleteOptions, QueueDeclareOptions, QueueDeleteOptions};
use serde_json::json;

use crate::cluster::plain_cluster;
use crate::mqtt::device::{AtLeastOnce, Device, clean, text};
use crate::support::api::Api;
use crate::support::{Client, Message, assert_refused, table, wait};

/// The catalog's term and committed index, as a node reports them. The report lags a little.
fn reported_position(node: &Broker) -> (u64, u64) {
    eventually("a report of the catalog", || {
        let cluster = Api::of(node).get("cluster");
        let catalog = cluster["groups"].as_array()?.iter().find(|group| group["shard"].is_null())?;
        Some((catalog["term"].as_u64()?, catalog["committed"].as_u64()?))
    })
}

/// Commits one entry, and returns the catalog's position once the report has moved.
fn mark_catalog(node: &Broker) -> (u64, u64) {
    let before = reported_position(node);
    Api::of(node).put("global-parameters/mark", json!({ "value": before.1 }));
    eventually("the entry to be reported", || Some(reported_position(node)).filter(|&now| now > before))
}

/// Asserts that `work` adds nothing to the catalog's log.
fn assert_catalog_rests(node: &Broker, work: impl Fn()) {
    // An election adds entries, and a late report of earlier ones looks the same. Neither happens every time.
    eventually("a run that leaves the catalog's committed index alone", || {
        let (term, index) = mark_catalog(node);
        work();
        // Twice, so that a report from the middle of the work cannot pass for the last.
        mark_catalog(node);
        (mark_catalog(node) == (term, index + 2)).then_some(())
    });
}

fn declare_exclusive(client: &Client, name: &str) {
    client.try_queue(name, QueueDeclareOptions::exclusive(), table! {}).unwrap();
}

#[test]
fn declaring_what_exists_writes_nothing_to_the_catalog() {
    let nodes = plain_cluster();
    let clients = nodes.each_ref().map(Client::connect);
    let declare = |client: &Client| {
        client.exchange("events", "topic", table! {});
        client.bound_queue("jobs", "events", "job.*");
    };
    declare(&clients[0]);
    clients[0].send("jobs", ["one"]);
    assert_catalog_rests(&nodes[0], || {
        for client in &clients {
            declare(client);
            assert_eq!(client.try_queue("jobs", QueueDeclareOptions::durable(), table! {}).unwrap().message_count(), 1);
            assert_refused(client.try_queue("jobs", QueueDeclareOptions::default(), table! {}), 406, "durable");
            assert_refused(client.try_exchange("events", "fanout", Default::default(), table! {}), 406, "type");
        }
    });
}

#[test]
fn exclusive_queues_route_from_every_node_and_write_nothing_to_the_catalog() {
    let nodes = plain_cluster();
    let clients = nodes.each_ref().map(Client::connect);
    assert_catalog_rests(&nodes[0], || {
        for (own, node) in nodes.iter().enumerate() {
            let other = &clients[(own + 1) % 3];
            let owner = Client::connect(node);
            declare_exclusive(&owner, "private");
            owner.bind("private", "amq.direct", "key");
            other.publish("amq.direct", "key", Message::new("hello").mandatory());
            assert_eq!(owner.drain("private"), ["hello"]);
            assert_refused(other.try_queue("private", QueueDeclareOptions::durable(), table! {}), 405, "private");
            owner.delete_queue("private");
            assert!(!other.has_queue("private"));

            // Its queue has the same name as on the node that it has just left.
            let mut device = Device::listening(node, clean("roamer"), "news/+", AtLeastOnce);
            other.publish("amq.topic", "news.today", "extra");
            assert_eq!(text(&device.take()), "extra");
        }
    });
}

#[test]
fn node_that_returns_learns_the_exclusive_queues_and_loses_its_own() {
    let mut nodes = plain_cluster();
    let [stays, _, goes] = nodes.each_ref().map(Client::connect);
    declare_exclusive(&goes, "lost");
    declare_exclusive(&stays, "kept");
    nodes[2].kill();
    stays.bind("kept", "amq.fanout", "");
    nodes[2].resume();

    Client::connect(&nodes[2]).publish("amq.fanout", "", Message::new("hello").mandatory());
    assert_eq!(stays.drain("kept"), ["hello"]);
    assert!(!stays.has_queue("lost"));
}

#[test]
fn one_of_three_nodes_gets_an_exclusive_name_that_all_declare_at_once() {
    let nodes = plain_cluster();
    let clients = nodes.each_ref().map(Client::connect);
    for round in 0..30 {
        let name = format!("lock-{round}");
        let channels = clients.each_ref().map(Client::new_channel);
        let start = Barrier::new(3);
        let declare = |client: &Client| {
            start.wait();
            wait(client.channel.queue_declare(name.as_str().into(), QueueDeclareOptions::exclusive(), table! {}))
                .is_ok()
        };
        let has_won = thread::scope(|scope| {
            channels.each_ref().map(|client| scope.spawn(|| declare(client))).map(|racer| racer.join().unwrap())
        });
        let winners: Vec<_> = (0..3).filter(|&node| has_won[node]).collect();
        assert_eq!(winners.len(), 1, "{name}: {has_won:?}");
        for client in &clients {
            client.publish("", &name, "hello");
        }
        assert_eq!(clients[winners[0]].depth(&name), 3);
    }
}

#[test]
fn exclusive_queues_count_for_exchanges_and_limits_on_other_nodes() {
    let mut nodes = plain_cluster();
    let [observer, first, second] = nodes.each_ref().map(Client::connect);
    let auto_delete = ExchangeDeclareOptions { auto_delete: true, ..Default::default() };
    for exchange in ["brief", "orphaned"] {
        observer.try_exchange(exchange, "fanout", auto_delete, table! {}).unwrap();
    }
    observer.exchange("plain", "fanout", table! {});
    observer.bound_queue("jobs", "brief", "");
    for (client, queue, other) in [(&first, "first", "plain"), (&second, "second", "orphaned")] {
        declare_exclusive(client, queue);
        client.bind(queue, "brief", "");
        client.bind(queue, other, "");
    }

    let if_unused = ExchangeDeleteOptions { if_unused: true, ..Default::default() };
    assert_refused(wait(observer.new_channel().channel.exchange_delete("plain".into(), if_unused)), 406, "in use");
    let api = Api::of(&nodes[0]);
    api.put("vhost-limits/%2F/max-queues", json!({ "value": 3 }));
    assert_refused(observer.try_queue("fourth", QueueDeclareOptions::durable(), table! {}), 406, "limit");

    observer.delete_queue("jobs");
    second.delete_queue("second");
    assert!(observer.has_exchange("brief") && !observer.has_exchange("orphaned"));
    nodes[1].kill();
    eventually_eq(|| observer.has_exchange("brief"), false);
}

#[test]
fn queue_that_is_deleted_if_empty_takes_no_confirmed_message_with_it() {
    let nodes = plain_cluster();
    let [janitor, publisher, _] = nodes.each_ref().map(Client::connect);
    let if_empty = QueueDeleteOptions { if_empty: true, ..Default::default() };
    for round in 0..30 {
        let name = format!("jobs-{round}");
        let janitor = janitor.new_channel();
        janitor.queue(&name, table! {});
        let (is_deleted, confirmation) = thread::scope(|scope| {
            let deletion = scope.spawn(|| wait(janitor.channel.queue_delete(name.as_str().into(), if_empty)).is_ok());
            for _ in 0..round % 4 {
                publisher.has_exchange("amq.direct");
            }
            let confirmation = publisher.offer("", &name, Message::new("job").mandatory());
            (deletion.join().unwrap(), confirmation)
        });
        assert_eq!(matches!(confirmation, Confirmation::Ack(None)), !is_deleted, "{name}: {confirmation:?}");
    }
}

#[test]
fn auto_delete_queue_that_is_declared_right_after_its_last_cancel_is_a_new_one() {
    let nodes = plain_cluster();
    let client = Client::connect(&nodes[0]);
    for (round, durable) in (0..12).zip([true, false].into_iter().cycle()) {
        let options = QueueDeclareOptions { durable, auto_delete: true, ..Default::default() };
        wait(client.channel.queue_declare("brief".into(), options, table! {})).unwrap();
        client.send("brief", [round.to_string().as_str()]);
        let mut inbox = client.consume("brief", 1);
        inbox.expect(&round.to_string());
        inbox.cancel();
    }
}
