//! Each argument and policy key against each queue type. The tables are what RabbitMQ 4.2.5 does.
//!
//! A type is `c` (classic), `q` (quorum) or `s` (stream). One after a `+` is crossdock's addition.

use crossdock_tests::{Broker, eventually_eq};
use lapin::Confirmation;
use serde_json::{Value, json};

use crate::support::api::Api;
use crate::support::{Client, numbered, table};

const TYPES: [&str; 3] = ["classic", "quorum", "stream"];

/// A key, a value for it, the types that take it as an argument, those that follow a policy with it, and those that
/// follow an operator policy with it. `-` is a refusal of the policy, and `?` an argument that means nothing.
fn keys() -> Vec<(&'static str, Value, &'static str, &'static str, &'static str)> {
    vec![
        ("alternate-exchange", json!("other"), "?", "cqs", "-"),
        ("consumer-timeout", json!(600_000), "cqs", "cqs", "+cqs"),
        ("dead-letter-exchange", json!("dead"), "cq", "cq", "-"),
        ("dead-letter-routing-key", json!("dead"), "cq", "cq", "-"),
        ("dead-letter-strategy", json!("at-least-once"), "q+c", "q", "-"),
        ("dedup-window", json!(1000), "+cqs", "+cqs", "-"),
        ("delivery-limit", json!(5), "q+c", "q", "q"),
        ("expires", json!(600_000), "cq+s", "cq", "cq"),
        ("federation-upstream", json!("far"), "?", "cqs", "-"),
        ("federation-upstream-pattern", json!("far"), "?", "cqs", "-"),
        ("federation-upstream-set", json!("all"), "?", "cqs", "-"),
        ("flush", json!("background"), "+s", "-", "-"),
        // RabbitMQ 4 refuses new mirroring policies, and lists these keys as not for quorum queues and streams.
        ("ha-mode", json!("all"), "?", "c", "c"),
        ("ha-promote-on-failure", json!("always"), "?", "c", "c"),
        ("ha-promote-on-shutdown", json!("always"), "?", "c", "c"),
        ("ha-sync-mode", json!("automatic"), "?", "c", "c"),
        ("initial-cluster-size", json!(3), "s", "s", "+s"),
        ("max-age", json!("7D"), "s", "s", "+s"),
        ("max-in-memory-bytes", json!(9), "q", "q", "q"),
        ("max-in-memory-length", json!(9), "q", "q", "q"),
        ("max-length", json!(9), "cq+s", "cq", "cq"),
        ("max-length-bytes", json!(9), "cqs", "cqs", "cqs"),
        ("max-priority", json!(9), "c+q", "-", "-"),
        ("message-ttl", json!(1000), "cq", "cq", "cq"),
        ("order-key", json!("customer"), "+cq", "+cq", "-"),
        ("overflow", json!("reject-publish"), "cq", "cq", "cq"),
        ("queue-leader-locator", json!("balanced"), "cqs", "cqs", "+cqs"),
        ("queue-master-locator", json!("min-masters"), "c", "c", "c"),
        ("queue-mode", json!("lazy"), "c+qs", "c", "-"),
        ("queue-version", json!(2), "c", "cqs", "cqs"),
        ("quorum-initial-group-size", json!(3), "q+cs", "-", "-"),
        ("retention", json!("7D"), "+s", "-", "-"),
        ("retry-delays", json!([1000]), "+cq", "+cq", "-"),
        ("single-active-consumer", json!(true), "cq+s", "-", "-"),
        ("stream-filter-size-bytes", json!(32), "cqs", "cqs", "+cqs"),
        ("stream-max-segment-size-bytes", json!(100_000), "s", "s", "+s"),
        ("target-group-size", json!(3), "?", "q", "q"),
    ]
}

fn types_where(holds: impl Fn(&str) -> bool) -> String {
    TYPES.into_iter().filter(|kind| holds(kind)).map(|kind| &kind[..1]).collect()
}

fn listed(cell: &str) -> String {
    types_where(|kind| cell == "?" || cell.contains(&kind[..1]))
}

fn declare(api: &Api, name: &str, kind: &str, mut arguments: Value) -> u16 {
    arguments["x-queue-type"] = kind.into();
    api.call("PUT", &format!("queues/%2F/{name}"), json!({ "durable": true, "arguments": arguments })).0
}

fn set_policy(api: &Api, list: &str, name: &str, definition: Value) -> u16 {
    api.call("PUT", &format!("{list}/%2F/{name}"), json!({ "pattern": format!("^{name}"), "definition": definition })).0
}

#[test]
fn each_type_takes_its_own_arguments() {
    let broker = Broker::start();
    let api = Api::of(&broker);
    for (key, value, expected, ..) in keys() {
        let mut arguments = json!({ format!("x-{key}"): value });
        if key == "dead-letter-routing-key" {
            arguments["x-dead-letter-exchange"] = "".into();
        }
        let taking = types_where(|kind| declare(&api, &format!("{key}-{kind}"), kind, arguments.clone()) == 201);
        assert_eq!(taking, listed(expected), "x-{key}");
    }
    for (kind, arguments) in [("stream", json!({ "x-max-age": "0s" })), ("classic", json!({ "x-queue-version": 3 }))] {
        assert_eq!(declare(&api, "bad", kind, arguments), 400);
    }
    assert_eq!(set_policy(&api, "policies", "bad", json!({ "max-age": "0s" })), 400);
}

#[test]
fn each_type_skips_policies_with_keys_of_other_types() {
    let broker = Broker::start();
    let api = Api::of(&broker);
    for kind in TYPES {
        declare(&api, &format!("q-{kind}"), kind, json!({}));
    }
    for (key, value, _, ordinary, operator) in keys() {
        for (list, field, expected) in
            [("policies", "policy", ordinary), ("operator-policies", "operator_policy", operator)]
        {
            let is_refused = set_policy(&api, list, "q", json!({ key: value })) == 400;
            assert_eq!(is_refused, expected == "-", "{key} in {list}");
            if !is_refused {
                let following = types_where(|kind| api.get(&format!("queues/%2F/q-{kind}"))[field] == "q");
                assert_eq!(following, listed(expected), "{key} in {list}");
                api.delete(&format!("{list}/%2F/q"));
            }
        }
    }
}

/// Gives a queue's argument, its policy and its operator policy each a value for `key`, unless that is null.
fn set_all_three(
    api: &Api,
    name: &str,
    kind: &str,
    mut arguments: Value,
    key: &str,
    [own, ordinary, operator]: [Value; 3],
) {
    if !own.is_null() {
        arguments[format!("x-{key}")] = own;
    }
    assert_eq!(declare(api, name, kind, arguments), 201);
    for (list, value) in [("policies", ordinary), ("operator-policies", operator)] {
        if !value.is_null() {
            assert_eq!(set_policy(api, list, name, json!({ key: value })), 201);
        }
    }
}

#[test]
fn lowest_length_wins_in_queues() {
    let broker = Broker::start();
    let api = Api::of(&broker);
    let client = Client::connect(&broker);
    for kind in ["classic", "quorum"] {
        for key in ["max-length", "max-length-bytes"] {
            for (row, values) in [[2, 3, 4], [3, 2, 4], [4, 3, 2]].into_iter().enumerate() {
                let name = format!("{row}-{key}-{kind}");
                set_all_three(&api, &name, kind, json!({}), key, values.map(Value::from));
                client.send(&name, numbered(0..6));
                assert_eq!(client.drain(&name), numbered(4..6), "{name}");
            }
        }
    }
}

#[test]
fn lowest_delivery_limit_wins_and_a_negative_one_is_none() {
    let broker = Broker::start();
    let api = Api::of(&broker);
    let cases = json!([
        [null, null, null, 20],
        [null, 50, null, 50],
        [3, 5, null, 3],
        [5, 9, 4, 4],
        [-1, 5, null, 5],
        [5, -1, null, 5],
        [null, -1, 7, 7],
        [null, -1, null, "unlimited"],
    ]);
    for (row, case) in cases.as_array().unwrap().iter().enumerate() {
        set_all_three(
            &api,
            &row.to_string(),
            "quorum",
            json!({}),
            "delivery-limit",
            [0, 1, 2].map(|at| case[at].clone()),
        );
        assert_eq!(api.get(&format!("queues/%2F/{row}"))["delivery_limit"], case[3], "{case}");
    }
}

#[test]
fn policy_decides_what_a_stream_retains() {
    let broker = Broker::start();
    let api = Api::of(&broker);
    let cases = json!([
        ["max-age", "2s", "7s", null, "retention_ms", 7000],
        ["max-age", "7s", "2s", null, "retention_ms", 2000],
        ["max-length-bytes", 10, 900, null, "max_bytes", 900],
        ["max-length-bytes", 10, 900, 500, "max_bytes", 500],
        ["max-length-bytes", 10, 500, 900, "max_bytes", 500],
        ["max-length-bytes", 10, null, 900, "max_bytes", 900],
    ]);
    for (row, case) in cases.as_array().unwrap().iter().enumerate() {
        let key = case[0].as_str().unwrap();
        let field = case[4].as_str().unwrap();
        set_all_three(&api, &row.to_string(), "stream", json!({}), key, [1, 2, 3].map(|at| case[at].clone()));
        assert_eq!(api.get(&format!("topics/%2F/{row}"))[field], case[5], "{case}");
    }
}

#[test]
fn overflow_is_the_arguments_in_a_classic_queue_and_the_policys_in_a_quorum_queue() {
    let broker = Broker::start();
    let api = Api::of(&broker);
    let client = Client::connect(&broker);
    let drop = Some("drop-head");
    let reject = Some("reject-publish");
    let cases = [
        ("classic", [reject, drop, None], reject),
        ("classic", [reject, None, drop], reject),
        ("classic", [drop, reject, reject], drop),
        ("classic", [None, drop, reject], reject),
        ("quorum", [drop, reject, None], reject),
        ("quorum", [reject, drop, None], drop),
        ("quorum", [drop, drop, reject], reject),
    ];
    for (row, (kind, values, expected)) in cases.into_iter().enumerate() {
        let name = row.to_string();
        set_all_three(&api, &name, kind, json!({ "x-max-length": 1 }), "overflow", values.map(Value::from));
        client.send(&name, ["first"]);
        let is_rejected = matches!(client.offer("", &name, "second"), Confirmation::Nack(_));
        assert_eq!(is_rejected, expected == reject, "{kind} {values:?}");
    }
}

#[test]
fn dead_letter_route_is_the_arguments() {
    let broker = Broker::start();
    let api = Api::of(&broker);
    let client = Client::connect(&broker);
    client.queue("dead", table! {});
    for kind in ["classic", "quorum"] {
        let arguments =
            json!({ "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead", "x-message-ttl": 0 });
        declare(&api, kind, kind, arguments);
        let definition = json!({ "dead-letter-exchange": "amq.direct", "dead-letter-routing-key": "other", "message-ttl": 3_600_000 });
        set_policy(&api, "policies", kind, definition);
        client.send(kind, [kind]);
        eventually_eq(|| client.drain("dead"), [kind]);
    }
}

#[test]
fn start_names_a_policy_that_queues_skip() {
    let mut broker = Broker::start();
    let api = Api::of(&broker);
    declare(&api, "jobs", "classic", json!({}));
    set_policy(&api, "policies", "jobs", json!({ "delivery-limit": 2, "max-length": 9 }));
    broker.restart();
    assert!(broker.log().contains(r#"policy="jobs" key="delivery-limit" queue_type="classic" queues=1"#));
}
