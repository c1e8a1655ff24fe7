//! Browsing and searching a queue without changing it.

use std::time::Duration;

use crossdock_tests::{Settings, eventually_eq, let_pass};
use lapin::options::QueueDeclareOptions;
use serde_json::{Value, json};

use super::{all_pages, assert_api_error, browse, field, payloads, start, start_with};
use crate::support::api::{Api, PASSWORD};
use crate::support::{HOUR_MS, Message, NOTHING, numbered, table};

#[test]
fn browsing_shows_each_state_and_changes_nothing() {
    let (_broker, client, api) = start();
    client.queue("jobs", table! { "x-retry-delays" => [HOUR_MS] });
    client.send("jobs", ["done", "failed", "held", "waiting"]);
    client.get("jobs").unwrap().ack();
    client.get("jobs").unwrap().requeue();
    let _held = client.get("jobs").unwrap();

    let shown = browse(&api, "jobs", "");
    assert_eq!(field(&shown, "payload"), ["failed", "held", "waiting"]);
    assert_eq!(field(&shown, "state"), ["retrying", "unacked", "ready"]);
    assert_eq!(shown[0]["attempts"], 1);
    assert_eq!(api.get("queues/%2F/jobs")["oldest_message_at"], shown[0]["arrived_at"]);
    let next = client.get("jobs").unwrap();
    assert_eq!((next.text(), next.redelivered), ("waiting", false));
}

#[test]
fn pages_cover_a_backlog_on_the_disk_once_in_order_of_delivery() {
    let (mut broker, client, _) = start();
    client.queue("jobs", table! { "x-max-priority" => 3 });
    client.send("jobs", numbered(0..1500));
    client.send("jobs", [Message::new("urgent").priority(3)]);
    broker.restart();
    let expected = [vec!["urgent".to_owned()], numbered(0..1500)].concat();
    assert_eq!(payloads(&Api::of(&broker), "jobs", "limit=333"), expected);
}

#[test]
fn backlog_of_a_transient_queue_is_shown_beyond_the_cache() {
    let (_broker, client, api) = start_with(Settings::default().env("CROSSDOCK_STORAGE__CACHE_SIZE", "1MiB"));
    client.try_queue("jobs", QueueDeclareOptions::default(), table! {}).unwrap();
    client.send("jobs", (0..200).map(|number| format!("{number:<20000}")));
    let shown = payloads(&api, "jobs", "truncate=3");
    assert_eq!(shown.iter().map(|text| text.trim()).collect::<Vec<_>>(), numbered(0..200));
}

#[test]
fn search_by_id_header_condition_text_and_time() {
    let (_broker, client, api) = start();
    client.stream("log", table! {});
    let order = |text: &str, total: i32| Message::new(text).id(&format!("id-{total}")).header("total", total);
    client.send("log", [order("red hat", 5), order("blue hat", 50)]);
    let_pass(Duration::from_millis(5));
    client.send("log", [order("red shoe", 500).header("gift", true), Message::new("bare")]);

    let since = format!("since={}", browse(&api, "log", "")[2]["arrived_at"]);
    for (query, expected) in [
        ("message_id=id-50", &["blue hat"][..]),
        ("header=gift", &["red shoe"]),
        ("header=total%3D5", &["red hat"]),
        ("sql=total+%3E+10", &["blue hat", "red shoe"]),
        ("text=red", &["red hat", "red shoe"]),
        ("text=red&sql=total+%3E+10", &["red shoe"]),
        ("positions=0-3,0-0,0-99,7-0", &["red hat", "bare"]),
        ("last=1", &["bare"]),
        ("last=3&limit=1", &["blue hat", "red shoe", "bare"]),
        (&since, &["red shoe", "bare"]),
        ("text=green", &NOTHING),
    ] {
        assert_eq!(payloads(&api, "log", query), expected, "{query}");
    }
}

#[test]
fn bodies_are_cut_as_asked_and_whole_at_their_position() {
    let (_broker, client, api) = start();
    client.queue("jobs", table! {});
    client.send("jobs", [Message::new("größe"), Message::new([0xff, 0, 1, 2])]);
    let shown = browse(&api, "jobs", "truncate=3");
    assert_eq!(field(&shown, "payload"), ["gr", "/wAB"]);
    assert_eq!(field(&shown, "payload_encoding"), ["string", "base64"]);
    assert_eq!((&shown[0]["payload_bytes"], &shown[0]["truncated"]), (&json!(7), &json!(true)));
    assert_eq!(api.get("queues/%2F/jobs/messages/0-0")["payload"], "größe");
    client.purge("jobs");
    assert_eq!(api.status("GET", "queues/%2F/jobs/messages/0-0"), 404);
}

#[test]
fn mistakes_are_named() {
    let (_broker, client, api) = start();
    client.queue("jobs", table! {});
    for (query, mention) in
        [("txet=a", "'txet'"), ("sql=a+%3D", "sql"), ("after=x", "after"), ("limit=0", "limit"), ("limit=1001", "1000")]
    {
        assert_api_error(api.call("GET", &format!("queues/%2F/jobs/messages?{query}"), Value::Null), 400, mention);
    }
    assert_eq!(api.status("GET", "queues/%2F/absent/messages"), 404);
}

#[test]
fn browsing_takes_the_right_to_read() {
    let (broker, client, api) = start();
    client.queue("mine", table! {});
    client.queue("theirs", table! {});
    api.add_user("ann", "administrator");
    api.permit("ann", [".*", ".*", "^mine$"]);
    let ann = Api::as_user(&broker, "ann", PASSWORD);
    assert_eq!(ann.status("GET", "queues/%2F/mine/messages"), 200);
    assert_api_error(ann.call("GET", "queues/%2F/theirs/messages", Value::Null), 401, "read access");
}

#[test]
fn delayed_messages_are_counted_listed_and_cancelled_for_good() {
    let (mut broker, client, api) = start();
    client.exchange("later", "x-delayed-message", table! { "x-delayed-type" => "fanout" });
    for id in ["a", "b", "c"] {
        client.publish("later", "", Message::new(id).id(id).header("x-delay", HOUR_MS));
    }
    let listed = all_pages(&api, "exchanges/%2F/later/delayed?");
    assert_eq!(field(&listed, "state"), ["delayed"; 3]);
    assert_eq!(listed[0]["due_at"].as_i64(), listed[0]["arrived_at"].as_i64().map(|at| at + i64::from(HOUR_MS)));
    assert_eq!(api.post("exchanges/%2F/later/delayed/cancel", json!({ "message_id": "b" }))["done"], 1);

    broker.crash_and_restart();
    let api = Api::of(&broker);
    assert_eq!(field(&all_pages(&api, "exchanges/%2F/later/delayed?"), "payload"), ["a", "c"]);
    eventually_eq(|| api.get("delayed"), json!([{ "vhost": "/", "exchange": "later", "messages": 2 }]));
    assert_api_error(api.call("GET", "exchanges/%2F/amq.topic/delayed", Value::Null), 400, "not a delayed exchange");
}
