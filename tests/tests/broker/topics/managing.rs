use crossdock_tests::{Broker, eventually_eq, let_pass};
use serde_json::{Value, json};

use super::rocket::*;
use super::{RESTARTS, quick};
use crate::support::api::{Api, PASSWORD};
use crate::support::{Client, numbered, table};

const BILLING: &str = "groups/%2F/orders/billing";
const RESET: &str = "groups/%2F/orders/billing/reset";

fn pick<const N: usize>(object: &Value, fields: [&str; N]) -> Value {
    fields.map(|field| object[field].clone()).to_vec().into()
}

#[test]
fn topic_is_created_changed_and_deleted() {
    let mut broker = Broker::start();
    let api = Api::of(&broker);
    assert_eq!(api.call("PUT", "topics/%2F/orders", json!({ "max_bytes": 100, "flush": "background" })).0, 201);
    assert_eq!(api.call("PUT", "topics/%2F/orders", json!({ "retention_ms": 60_000 })).0, 204);
    Rocket::connect(&broker).send_all(["ab", "cde"]);
    Client::connect(&broker).queue("jobs", table! {});

    broker.restart();
    let api = Api::of(&broker);
    let fields = ["messages", "bytes", "next_offset", "retention_ms", "max_bytes", "flush"];
    assert_eq!(pick(&api.get("topics/%2F/orders"), fields), json!([2, 5, 2, 60_000, 100, "background"]));
    assert_eq!(api.column("topics/%2F", "name"), json!(["orders"]));
    assert_eq!(api.status("DELETE", "topics/%2F/jobs"), 400);
    api.delete("topics/%2F/orders");
    assert_eq!(api.status("GET", "topics/%2F/orders"), 404);
}

#[test]
fn retention_removes_old_messages_and_gives_way_to_a_policy() {
    let broker = Broker::start_with(quick().env("CROSSDOCK_TOPICS__RETENTION", "1s"));
    let (rocket, api) = (Rocket::connect(&broker), Api::of(&broker));
    api.put("policies/%2F/long", json!({ "pattern": "^kept$", "definition": { "max-age": "7D" } }));
    rocket.topic("kept").send_all(["old"]);
    rocket.try_send([message("old"), message("delayed").after(HOUR)]).unwrap();
    eventually_eq(|| api.column("topics", "messages"), json!([1, 0]));
    assert_eq!(api.column("topics", "delayed"), json!([0, 1]));
}

#[test]
fn group_shows_its_lag_and_keeps_its_own_policy() {
    for restart in RESTARTS {
        let mut broker = Broker::start_with(quick());
        let (rocket, api) = (Rocket::connect(&broker), Api::of(&broker));
        rocket.send_all(numbered(0..5));
        assert_eq!(api.call("PUT", BILLING, json!({ "offset": 1, "max_attempts": 9 })).0, 201);
        assert_eq!(api.call("PUT", BILLING, json!({ "to": "next", "retry_delays_ms": [5] })).0, 204);
        rocket.expect("1");
        rocket.finish(1);

        restart(&mut broker);
        Rocket::connect(&broker).expect("3");
        let fields = ["offset", "lag", "pending", "max_attempts", "retry_delays_ms", "dead_letter_topic"];
        assert_eq!(pick(&Api::of(&broker).get(BILLING), fields), json!([1, 3, 2, 9, [5], "%DLQ%billing"]));
    }
}

#[test]
fn reset_moves_a_group_and_voids_its_handles() {
    for restart in RESTARTS {
        let mut broker = Broker::start();
        let (rocket, api) = (Rocket::connect(&broker), Api::of(&broker));
        rocket.send_all(["0", "1"]);
        let_pass(MOMENT / 10);
        rocket.send_all(["2", "3"]);
        let held = rocket.take(4);
        let time = api.get("topics/%2F/orders/messages?offset=2")[0]["arrived_at"].clone();
        for (place, offset) in [
            (json!({ "to": "next" }), 4),
            (json!({ "offset": 99 }), 4),
            (json!({ "to": "first" }), 0),
            (json!({ "time": time }), 2),
        ] {
            assert_eq!(api.post(RESET, place)["offset"], offset);
        }

        restart(&mut broker);
        let rocket = Rocket::connect(&broker);
        assert_eq!(rocket.expect("2").attempt(), 1);
        assert_eq!(rocket.ack(&held[2]), Code::InvalidReceiptHandle);
        assert_eq!(rocket.finish(1), ["3"]);
    }
}

#[test]
fn reset_reaches_subscribers_and_their_filter_holds() {
    let broker = Broker::start();
    let (rocket, api) = (Rocket::connect(&broker), Api::of(&broker));
    rocket.try_send([message("0").tag("a"), message("skipped"), message("2").tag("a")]).unwrap();
    let client = Client::connect(&broker);
    let mut member = client.consume_with("orders", 1, table! { "x-group" => "billing", "x-filter" => "TAGS = 'a'" });
    member.finish(1);
    let void = member.expect("2");
    api.post(RESET, json!({ "to": "first" }));
    void.ack();
    assert_eq!(member.finish(2), ["0", "2"]);
    assert_eq!(api.status("DELETE", BILLING), 400);
}

#[test]
fn deleted_group_starts_afresh() {
    for restart in RESTARTS {
        let mut broker = Broker::start();
        let rocket = Rocket::connect(&broker);
        rocket.send_all(["0", "1"]);
        assert_eq!(rocket.dead_letter(&rocket.expect("0")), Code::Ok);
        let held = rocket.expect("1");
        Api::of(&broker).delete(BILLING);
        assert_eq!(Api::of(&broker).status("GET", BILLING), 404);

        restart(&mut broker);
        let rocket = Rocket::connect(&broker);
        assert_eq!(texts(&rocket.take(2)), ["0", "1"]);
        assert_eq!(rocket.ack(&held), Code::InvalidReceiptHandle);
    }
}

#[test]
fn bad_requests_are_refused_by_name() {
    let broker = Broker::start();
    let api = Api::of(&broker);
    api.put("topics/%2F/orders", json!({}));
    for (method, path, body, status, mention) in [
        ("PUT", "topics/%2F/orders", json!({ "retention": 5 }), 400, "retention"),
        ("PUT", "topics/%2F/orders", json!({ "retention_ms": 1500 }), 400, "whole seconds"),
        ("PUT", "topics/%2F/orders", json!({ "flush": "never" }), 400, "flush"),
        ("PUT", BILLING, json!({ "max_attempts": 0 }), 400, "max_attempts"),
        ("PUT", BILLING, json!({ "retry_delays_ms": [-1] }), 400, "retry_delays_ms"),
        ("PUT", "groups/%2F/nothing/billing", json!({}), 404, "nothing"),
        ("POST", RESET, json!({ "offset": 0, "time": 0 }), 400, "one of"),
        ("POST", RESET, json!({ "offset": 0 }), 404, "billing"),
        ("GET", "topics/%2F/orders/messages", json!(null), 400, "one of"),
        ("GET", "topics/%2F/orders/messages?key=a&limit=0", json!(null), 400, "limit"),
        ("GET", "topics/%2F/orders/messages?since=yesterday", json!(null), 400, "since"),
    ] {
        let (found, answer) = api.call(method, path, body);
        assert!(found == status && answer["reason"].as_str().unwrap().contains(mention), "{path}: {found} {answer}");
    }
}

#[test]
fn reader_may_look_but_not_move_a_group() {
    let broker = Broker::start();
    let admin = Api::of(&broker);
    ["topics/%2F/orders", "topics/%2F/secret", BILLING].iter().for_each(|path| admin.put(path, json!({})));
    admin.add_user("ann", "management");
    admin.permit("ann", ["", "", "^orders$"]);
    let api = Api::as_user(&broker, "ann", PASSWORD);
    assert_eq!(
        ["orders", "secret"].map(|name| api.status("GET", &format!("topics/%2F/{name}/messages?offset=0"))),
        [200, 401]
    );
    assert_eq!([api.call("POST", RESET, json!({ "offset": 0 })).0, api.status("DELETE", BILLING)], [401; 2]);
}
