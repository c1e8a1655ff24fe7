//! The broker's own events, on `amq.rabbitmq.event`.

use crossdock_tests::{Broker, Settings, start_cluster};
use lapin::options::QueueDeclareOptions;
use lapin::types::AMQPValue;
use serde_json::json;

use crate::support::api::{Api, PASSWORD};
use crate::support::{Client, Inbox, table};

const EXCHANGE: &str = "amq.rabbitmq.event";

fn with_events() -> Settings {
    Settings::default().env("CROSSDOCK_EVENTS__VHOST", "/")
}

fn watch(client: &Client, keys: &[&str]) -> Inbox {
    client.queue("watched", table! {});
    let inbox = client.consume("watched", 0);
    for key in keys {
        client.bind("watched", EXCHANGE, key);
    }
    inbox
}

/// The next event's routing key and these headers, with a space between them.
#[track_caller]
fn next(inbox: &mut Inbox, headers: &[&str]) -> String {
    let event = inbox.next();
    assert!(!format!("{:?}", event.properties.headers()).contains(PASSWORD));
    let texts = headers.iter().map(|name| match event.header(name) {
        Some(AMQPValue::LongString(text)) => format!(" {text}"),
        other => panic!("{} has {name} = {other:?}", event.routing_key),
    });
    event.routing_key.to_string() + &texts.collect::<String>()
}

const BY: &str = "user_who_performed_action";

#[test]
fn exchange_is_missing_by_default_and_its_bindings_outlast_the_setting() {
    let mut broker = Broker::start();
    assert!(!Client::connect(&broker).has_exchange(EXCHANGE));
    broker.settings = with_events();
    broker.restart();
    Client::connect(&broker).bound_queue("watched", EXCHANGE, "user.created");
    broker.settings = Settings::default();
    broker.restart();
    Api::of(&broker).add_user("ann", "");
    assert_eq!(Client::connect(&broker).depth("watched"), 0);
}

#[test]
fn changes_by_operators_are_reported_without_secrets() {
    let broker = Broker::start_with(with_events());
    let (api, client) = (Api::of(&broker), Client::connect(&broker));
    let keys = ["user.created", "user.deleted", "user.password.*", "vhost.*", "policy.*", "parameter.*"];
    let mut inbox = watch(&client, &keys);
    api.add_user("ann", "");
    api.put("users/ann", json!({ "password": "another", "tags": "" }));
    api.delete("users/ann");
    api.put("vhosts/shop", json!({}));
    api.put("policies/shop/short", json!({ "pattern": "^x", "definition": { "max-length": 1 } }));
    let uri = format!("amqp://ann:{PASSWORD}@127.0.0.1:1");
    api.put("parameters/federation-upstream/shop/far", json!({ "value": { "uri": uri } }));
    api.delete("vhosts/shop");
    for expected in [
        "user.created ann",
        "user.password.changed ann",
        "user.deleted ann",
        "vhost.created shop",
        "policy.set short",
        "parameter.set far",
        "vhost.deleted shop",
    ] {
        assert_eq!(next(&mut inbox, &["name", BY]), format!("{expected} guest"));
    }
}

#[test]
fn connection_reports_all_that_it_starts_and_that_ends_with_it() {
    let broker = Broker::start_with(with_events());
    Api::of(&broker).add_user("ann", "");
    let watcher = Client::connect(&broker);
    let mut inbox =
        watch(&watcher, &["connection.*", "consumer.deleted", "queue.deleted", "user.authentication.failure"]);
    assert!(Client::try_connect(&format!("amqp://ann:wrong@{}", broker.address("amqp"))).is_err());
    // The watcher's own connection may have been reported after the binding was made.
    while next(&mut inbox, &["name"]) != "user.authentication.failure ann" {}

    let ann = Client::try_connect(&format!("amqp://ann:{PASSWORD}@{}", broker.address("amqp"))).unwrap();
    assert_eq!(next(&mut inbox, &["user", "vhost"]), "connection.created ann /");
    ann.try_queue("own", QueueDeclareOptions { exclusive: true, ..Default::default() }, table! {}).unwrap();
    let _consumer = ann.consume("own", 0);
    ann.disconnect();
    assert_eq!(next(&mut inbox, &["queue", BY]), "consumer.deleted own ann");
    assert_eq!(next(&mut inbox, &["name", BY]), "queue.deleted own rmq-internal");
    assert_eq!(next(&mut inbox, &["user"]), "connection.closed ann");
}

#[test]
fn cluster_reports_each_event_once() {
    let nodes = start_cluster(|_| with_events());
    let watcher = Client::connect(&nodes[0]);
    let mut inbox = watch(&watcher, &["queue.deleted", "exchange.deleted", "user.created"]);
    for (node, name) in nodes.iter().zip(["a", "b", "c"]) {
        let client = Client::connect(node);
        client.queue(name, table! {});
        client.delete_queue(name);
        assert_eq!(next(&mut inbox, &["name", BY]), format!("queue.deleted {name} guest"));
        client.try_queue(name, QueueDeclareOptions { exclusive: true, ..Default::default() }, table! {}).unwrap();
        client.disconnect();
        assert_eq!(next(&mut inbox, &["name", BY]), format!("queue.deleted {name} rmq-internal"));
        Api::of(node).add_user(name, "");
        assert_eq!(next(&mut inbox, &["name", BY]), format!("user.created {name} guest"));
    }
    inbox.assert_silent();
}
