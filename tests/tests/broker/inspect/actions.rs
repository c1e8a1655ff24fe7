//! Deleting, moving and redriving selected messages.

use std::collections::BTreeSet;
use std::thread;

use crossdock_tests::{Settings, eventually, eventually_eq};
use serde_json::{Value, json};

use super::{assert_api_error, browse, payloads, start, start_with};
use crate::support::api::{Api, PASSWORD};
use crate::support::{Client, HOUR_MS, Message, NOTHING, numbered, table};

fn act(api: &Api, queue: &str, action: &str, body: Value) -> Value {
    api.post(&format!("queues/%2F/{queue}/messages/{action}"), body)
}

fn with_shards(count: usize) -> Settings {
    Settings::default().env("CROSSDOCK_STORAGE__DURABLE_SHARDS", count)
}

#[test]
fn deletion_spares_held_messages_and_survives_a_crash() {
    let (mut broker, client, api) = start();
    client.queue("jobs", table! {});
    client.send("jobs", ["bad, held", "good", "bad", "fine"]);
    let _held = client.get("jobs").unwrap();
    let answer = act(&api, "jobs", "delete", json!({ "text": "bad" }));
    assert_eq!((&answer["done"], &answer["skipped"]["unacked"], &answer["next"]), (&json!(1), &json!(1), &Value::Null));
    broker.crash_and_restart();
    assert_eq!(Client::connect(&broker).drain("jobs"), ["bad, held", "good", "fine"]);
}

#[test]
fn deleting_the_message_that_blocks_an_order_key_frees_the_next() {
    let (_broker, client, api) = start();
    client.queue("jobs", table! { "x-order-key" => "user", "x-retry-delays" => [HOUR_MS] });
    client.send("jobs", ["poison", "next"].map(|text| Message::new(text).header("user", 7)));
    let mut worker = client.consume("jobs", 0);
    worker.expect("poison").requeue();
    eventually("the retry", || (browse(&api, "jobs", "")[0]["state"] == "retrying").then_some(()));
    assert_eq!(act(&api, "jobs", "delete", json!({ "positions": ["0-0"] }))["done"], 1);
    worker.expect("next");
}

#[test]
fn poison_message_shows_why_it_died_and_goes_back_to_that_queue_alone() {
    let (_broker, client, api) = start();
    client.queue_with_dead_letters("jobs", table! {});
    client.bind("jobs", "amq.topic", "#");
    client.bound_queue("audit", "amq.topic", "#");
    client.publish("amq.topic", "eu.order", "poison");
    client.get("jobs").unwrap().reject();
    eventually_eq(|| client.depth("dead"), 1);
    client.send("dead", ["never died"]);

    let death = &browse(&api, "dead", "header=x-last-death-reason%3Drejected")[0]["death"];
    assert_eq!((&death["queue"], &death["routing_keys"]), (&json!("jobs"), &json!(["eu.order"])));
    let answer = act(&api, "dead", "redrive", json!({ "all": true }));
    assert_eq!((&answer["done"], &answer["skipped"]["no_origin"]), (&json!(1), &json!(1)));
    let back = client.get("jobs").unwrap();
    assert_eq!((back.exchange.as_str(), back.routing_key.as_str()), ("amq.topic", "eu.order"));
    assert_eq!(back.deaths(), ["rejected from jobs x1"]);
    assert_eq!((client.depth("audit"), client.drain("dead")), (1, vec!["never died".to_owned()]));
}

#[test]
fn redrive_does_not_chase_a_message_that_dies_again() {
    let (_broker, client, api) = start();
    client.queue_with_dead_letters("jobs", table! { "x-message-ttl" => 0 });
    client.send("jobs", numbered(0..3));
    eventually_eq(|| client.depth("dead"), 3);
    let mut after = Value::Null;
    let mut done = 0;
    while done == 0 || !after.is_null() {
        let answer = act(&api, "dead", "redrive", json!({ "all": true, "limit": 1, "after": after }));
        after = answer["next"].clone();
        done += answer["done"].as_u64().unwrap();
        eventually_eq(|| client.depth("dead"), 3);
    }
    assert_eq!(done, 3);
}

#[test]
fn moved_message_is_neither_a_duplicate_nor_a_loop() {
    let (_broker, client, api) = start();
    client.queue_with_dead_letters("second", table! { "x-message-ttl" => 0 });
    let onward = table! {
        "x-message-ttl" => 0, "x-dead-letter-exchange" => "", "x-dead-letter-routing-key" => "second",
        "x-dedup-window" => HOUR_MS,
    };
    client.queue("first", onward);
    client.send("first", [Message::new("again").id("1")]);
    eventually_eq(|| client.depth("dead"), 1);
    assert_eq!(act(&api, "dead", "move", json!({ "all": true, "to_queue": "first" }))["done"], 1);
    let deaths = client.consume("dead", 0).expect("again").deaths();
    assert_eq!(deaths, ["expired from second x2", "expired from first x2"]);
}

#[test]
fn what_the_target_does_not_take_stays() {
    for shards in [1, 2] {
        let (_broker, client, api) = start_with(with_shards(shards));
        client.queue("from", table! {});
        client.queue("to", table! { "x-max-length" => 2, "x-overflow" => "reject-publish" });
        client.send("from", numbered(0..4));
        let nowhere = act(&api, "from", "move", json!({ "all": true, "to_exchange": "amq.topic" }));
        assert_eq!(nowhere["skipped"]["unroutable"], 4);
        let answer =
            act(&api, "from", "move", json!({ "all": true, "to_exchange": "amq.default", "routing_key": "to" }));
        assert_eq!((&answer["done"], &answer["skipped"]["refused"]), (&json!(2), &json!(2)));
        assert_eq!((client.drain("to"), client.drain("from")), (numbered(0..2), numbered(2..4)));
    }
}

#[test]
fn crash_during_a_move_loses_nothing() {
    const COUNT: usize = 6000;
    for shards in [1, 2] {
        let (mut broker, client, api) = start_with(with_shards(shards));
        client.queue("from", table! {});
        client.queue("to", table! {});
        client.send("from", numbered(0..COUNT));
        let body = json!({ "all": true, "to_queue": "to" }).to_string();
        thread::scope(|scope| {
            scope.spawn(|| api.try_send("POST", "queues/%2F/from/messages/move", body.as_bytes()));
            eventually("the move to begin", || (client.depth("to") > 0).then_some(()));
            broker.kill();
        });
        broker.resume();
        let api = Api::of(&broker);
        let all = [payloads(&api, "from", "limit=1000"), payloads(&api, "to", "limit=1000")].concat();
        assert_eq!(all.iter().collect::<BTreeSet<_>>().len(), COUNT);
        assert!(shards > 1 || all.len() == COUNT, "one shard moves atomically");
    }
}

#[test]
fn careless_or_forbidden_requests_change_nothing() {
    let (broker, client, api) = start();
    client.queue("jobs", table! {});
    client.stream("log", table! {});
    client.send("jobs", ["kept"]);
    api.add_user("reader", "management");
    api.permit("reader", ["", "", ".*"]);
    let reader = Api::as_user(&broker, "reader", PASSWORD);
    for (api, path, body, status, mention) in [
        (&api, "jobs/messages/delete", json!({}), 400, "\"all\""),
        (&api, "jobs/messages/delete", json!({ "text": "" }), 400, "\"all\""),
        (&api, "jobs/messages/delete", json!({ "all": true, "txet": "a" }), 400, "'txet'"),
        (&api, "jobs/messages/delete?text=a", json!({ "all": true }), 400, "in the body"),
        (&api, "jobs/messages/move", json!({ "all": true }), 400, "to_queue"),
        (&api, "jobs/messages/move", json!({ "all": true, "to_queue": "absent" }), 404, "absent"),
        (&api, "log/messages/delete", json!({ "all": true }), 400, "stream"),
        (&reader, "jobs/messages/move", json!({ "all": true, "to_queue": "log" }), 401, "write access"),
    ] {
        assert_api_error(api.call("POST", &format!("queues/%2F/{path}"), body), status, mention);
    }
    assert_eq!(act(&api, "jobs", "delete", json!({ "positions": [] }))["done"], 0);
    assert_eq!(payloads(&api, "log", ""), NOTHING);
    assert_eq!(client.drain("jobs"), ["kept"]);
}
