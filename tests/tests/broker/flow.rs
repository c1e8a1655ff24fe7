//! Fair, rate-limited and paused queues. `core/src/shard/tests/flow.rs` has the rules one by one.

use std::time::Instant;

use crossdock_tests::{Broker, CommandLine, eventually_eq};
use lapin::options::QueueDeclareOptions;
use serde_json::{Value, json};

use crate::cluster::{leader_of, plain_cluster};
use crate::monitoring::{assert_shows, scrape};
use crate::support::api::{Api, PASSWORD};
use crate::support::remoting::Remoting;
use crate::support::stomp::Stomp;
use crate::support::{Client, Message, assert_refused, numbered, table, texts};
use crate::topics::rocket::Rocket;

/// Sends `"whale 0"`, `"whale 1"` and so on to `jobs`.
fn fill(client: &Client, tenant: &str, count: usize) {
    client.send("jobs", (0..count).map(|n| Message::new(format!("{tenant} {n}")).header("tenant", tenant)));
}

fn set_policy(api: &Api, definition: Value) {
    api.put("policies/%2F/flow", json!({ "pattern": "^jobs$", "definition": definition }));
}

#[track_caller]
fn assert_field(api: &Api, field: &str, expected: impl Into<Value>) {
    eventually_eq(|| api.get("queues/%2F/jobs")[field].clone(), expected.into());
}

#[test]
fn policy_makes_a_backlog_on_the_disk_fair_and_restarts_keep_it_so() {
    let mut broker = Broker::start();
    let client = Client::connect(&broker);
    client.queue("jobs", table! {});
    fill(&client, "whale", 3000);
    fill(&client, "minnow", 3);
    broker.restart();
    set_policy(&Api::of(&broker), json!({ "fair-key": "tenant" }));
    assert_field(&Api::of(&broker), "messages_unindexed", 0);

    for (n, restart) in [Broker::restart, Broker::crash_and_restart].into_iter().enumerate() {
        restart(&mut broker);
        let (client, api) = (Client::connect(&broker), Api::of(&broker));
        assert_field(&api, "messages_unindexed", 0);
        assert_eq!(api.column("queues/%2F/jobs/tenants", "messages"), json!([3000 - n, 3 - n]));
        for tenant in ["whale", "minnow"] {
            let got = client.get("jobs").unwrap();
            assert_eq!(got.text(), format!("{tenant} {n}"));
            assert!(n > 0 || !got.redelivered);
            got.ack();
        }
        client.await_disk();
    }
    Api::of(&broker).delete("policies/%2F/flow");
    assert_eq!(Client::connect(&broker).consume("jobs", 3).finish(3), ["whale 2", "whale 3", "whale 4"]);
}

#[test]
fn gets_and_consumers_share_a_rate_that_a_policy_can_raise() {
    let broker = Broker::start();
    let (client, api) = (Client::connect(&broker), Api::of(&broker));
    client.queue("jobs", table! {});
    client.send("jobs", numbered(0..30));
    set_policy(&api, json!({ "rate-limit": 0.001 }));
    client.get("jobs").unwrap().ack();
    assert!(client.get("jobs").is_none());
    let mut inbox = client.consume("jobs", 0);
    inbox.assert_silent();
    assert_field(&api, "waiting_for", "rate_limit");
    assert!(CommandLine::at(&broker, &["queues"]).succeed().contains("rate-limit"));

    let raised = Instant::now();
    set_policy(&api, json!({ "rate-limit": 20 }));
    inbox.take(29)[28].assert_waited(raised, 400);
    let series =
        r#"crossdock_queue_held_back_seconds_total{vhost="/",queue="jobs",type="classic",reason="rate_limit"}"#;
    assert!(scrape(&broker, "metrics")[series] >= 0.1);
}

#[test]
fn lower_of_an_argument_and_a_policy_is_the_limit() {
    let broker = Broker::start();
    let (client, api) = (Client::connect(&broker), Api::of(&broker));
    client.queue("jobs", table! { "x-fair-key" => "tenant", "x-rate-limit" => 2, "x-max-unacked" => 5 });
    set_policy(&api, json!({ "rate-limit": 0.5, "max-unacked": 9, "rate-limit-per-key": 0.25 }));
    let queue = api.get("queues/%2F/jobs");
    assert_eq!(json!([queue["rate_limit"], queue["max_unacked"], queue["rate_limit_per_key"]]), json!([0.5, 5, 0.25]));
    // The same rate, written as another client would.
    client.queue("jobs", table! { "x-fair-key" => "tenant", "x-rate-limit" => 2.0, "x-max-unacked" => 5 });
}

#[test]
fn what_cannot_work_is_refused_with_the_reason() {
    let broker = Broker::start();
    let (client, api) = (Client::connect(&broker), Api::of(&broker));
    for (arguments, reason) in [
        (table! { "x-rate-limit" => 0 }, "a number from 0.000001"),
        (table! { "x-rate-limit" => f64::NAN }, "a number from 0.000001"),
        (table! { "x-max-unacked" => 1.5 }, "a whole number of at least 1"),
        (table! { "x-fair-key" => "" }, "a header's name"),
        (table! { "x-rate-limit-per-key" => 5 }, "it needs x-fair-key"),
        (table! { "x-fair-key" => "tenant", "x-order-key" => "account" }, "cannot be combined with x-order-key"),
        (table! { "x-queue-type" => "stream", "x-max-unacked" => 5 }, "a stream queue does not take it"),
    ] {
        assert_refused(client.try_queue("new", QueueDeclareOptions::durable(), arguments), 406, reason);
    }

    client.queue("jobs", table! { "x-order-key" => "account" });
    for (apply_to, definition, reason) in [
        ("all", json!({ "rate-limit": "fast" }), "a number from 0.000001"),
        ("all", json!({ "fair-key": "tenant", "order-key": "account" }), "cannot be combined with order-key"),
        ("all", json!({ "fair-key": "tenant" }), "queue 'jobs' has x-order-key"),
        ("streams", json!({ "rate-limit": 5 }), "for classic and quorum queues"),
    ] {
        let policy = json!({ "pattern": "^jobs", "apply-to": apply_to, "definition": definition });
        let (status, answer) = api.call("PUT", "policies/%2F/flow", policy);
        assert!(status == 400 && answer.to_string().contains(reason), "{status} {answer}");
    }
    api.put("policies/%2F/flow", json!({ "pattern": "^new", "definition": { "fair-key": "tenant" } }));
    let ordered = table! { "x-order-key" => "account" };
    assert_refused(client.try_queue("new", QueueDeclareOptions::durable(), ordered), 406, "cannot be combined");
    let queue = json!({ "vhost": "/", "name": "imported", "durable": true, "arguments": { "x-rate-limit": -1 } });
    assert_eq!(api.call("POST", "definitions", json!({ "queues": [queue] })).0, 400);
}

#[test]
fn stomp_declares_a_fair_queue_with_a_fraction_as_its_rate() {
    let broker = Broker::start();
    let mut stomp = Stomp::connect(&broker);
    for (tenant, body) in [("a", "a1"), ("a", "a2"), ("b", "b1")] {
        let arguments = "x-fair-key:tenant\nx-rate-limit-per-key:0.001";
        stomp.call(&format!("SEND\ndestination:/queue/jobs\n{arguments}\ntenant:{tenant}"), body);
    }
    assert_eq!(Client::connect(&broker).drain("jobs"), ["a1", "b1"]);
    assert_field(&Api::of(&broker), "waiting_for", "rate_limit_per_key");
}

#[test]
fn pause_outlasts_restarts_and_needs_the_permission_to_configure() {
    let mut broker = Broker::start();
    Client::connect(&broker).queue("jobs", table! {});
    Api::of(&broker).add_user("ann", "management");
    Api::of(&broker).permit("ann", ["^$", ".*", ".*"]);
    assert!(matches!(Api::as_user(&broker, "ann", PASSWORD).status("PUT", "queues/%2F/jobs/pause"), 401 | 403));
    assert_eq!(Api::of(&broker).status("PUT", "queues/%2F/missing/pause"), 404);
    assert_eq!(CommandLine::at(&broker, &["pause", "jobs"]).succeed().trim(), "Paused jobs in /.");
    broker.await_log(&["queue paused", "jobs"]);

    for restart in [Broker::crash_and_restart, Broker::restart] {
        restart(&mut broker);
        let client = Client::connect(&broker);
        client.send("jobs", ["waits"]);
        assert!(client.get("jobs").is_none());
        assert_field(&Api::of(&broker), "state", "paused");
    }
    assert_shows(&broker, "metrics", &[("crossdock_queues_paused", 1)]);
    let mut inbox = Client::connect(&broker).consume("jobs", 0);
    CommandLine::at(&broker, &["resume", "jobs"]).succeed();
    assert_eq!(inbox.finish(2), ["waits", "waits"]);
    assert_field(&Api::of(&broker), "state", "running");
}

#[test]
fn paused_group_gets_nothing_by_any_protocol_while_other_groups_go_on() {
    let mut broker = Broker::start();
    let api = Api::of(&broker);
    api.put("topics/%2F/orders", json!({ "partitions": 1 }));
    assert_eq!(api.status("PUT", "groups/%2F/orders/missing/pause"), 404);
    let groups = ["billing", "polling", "subscribing"];
    for group in groups {
        api.put(&format!("groups/%2F/orders/{group}"), json!({}));
        CommandLine::at(&broker, &["pause", "orders", "--group", group]).succeed();
    }
    broker.crash_and_restart();

    let (api, client) = (Api::of(&broker), Client::connect(&broker));
    let poller = Rocket::connect(&broker).topic("orders").group("polling");
    let mut puller = Remoting::connect(&broker);
    puller.join("a");
    client.send("orders", ["one"]);
    let mut subscriber = client.consume_with("orders", 1, table! { "x-group" => "subscribing" });
    assert_eq!(poller.group("unpaused").finish(1), ["one"]);
    poller.assert_silent();
    subscriber.assert_silent();
    let pull = puller.begin_pull(0, 0, &[("suspendTimeoutMillis", "30")]);
    assert_eq!(puller.answer_to(pull).code(), 19);
    assert_eq!(api.column("groups/%2F/orders", "state"), json!(["paused", "paused", "paused", "running"]));

    for group in groups {
        api.put(&format!("groups/%2F/orders/{group}/resume"), json!({}));
    }
    subscriber.expect("one");
    assert_eq!(puller.pull(0, 0).texts(), ["one"]);
    poller.expect("one");

    // A new group does not inherit the pause of one that was deleted, but that of its topic holds for all.
    api.put("groups/%2F/orders/unpaused/pause", json!({}));
    api.delete("groups/%2F/orders/unpaused");
    api.put("queues/%2F/orders/pause", json!({}));
    let mut newcomer = client.consume_with("orders", 1, table! { "x-group" => "new" });
    newcomer.assert_silent();
    api.put("queues/%2F/orders/resume", json!({}));
    newcomer.expect("one");
}

#[test]
fn command_line_lists_the_largest_tenants_as_text() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.queue("jobs", table! { "x-fair-key" => "tenant", "x-max-unacked-per-key" => 1 });
    fill(&client, "whale", 5);
    let _held = client.get("jobs").unwrap();
    client.send("jobs", ["nobody's", "nobody's"]);
    fill(&client, "red\x1b[31m", 1);
    let shown = CommandLine::at(&broker, &["tenants", "jobs"]).succeed();
    let lines: Vec<_> = shown.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    assert_eq!(lines[0], "3 tenants by the header tenant. The largest:");
    assert_eq!(lines[3..5], ["whale 5 1 max-unacked-per-key", "(no header) 2 0 -"]);
    assert!(lines[5].contains("red") && !shown.contains('\x1b'), "{shown}");
    client.queue("plain", table! {});
    assert!(CommandLine::at(&broker, &["tenants", "plain"]).fail().contains("no fair key"));
}

#[test]
fn turns_limits_and_a_pause_outlast_the_leader() {
    let mut nodes = plain_cluster();
    let client = Client::connect(&nodes[0]);
    client.queue("jobs", table! {});
    fill(&client, "whale", 200);
    fill(&client, "minnow", 3);
    let leader = leader_of("jobs", &nodes[0]);
    let [first, second] = [1, 2].map(|step| (leader + step) % 3);
    let api = Api::of(&nodes[first]);
    set_policy(&api, json!({ "fair-key": "tenant", "max-unacked-per-key": 1 }));
    eventually_eq(|| api.column("queues/%2F/jobs/tenants", "messages"), json!([200, 3]));
    let mut inbox = Client::connect(&nodes[first]).consume("jobs", 0);
    let held = inbox.take(2);
    assert_eq!(texts(&held), ["whale 0", "minnow 0"]);
    api.put("queues/%2F/jobs/pause", json!({}));
    assert_field(&api, "state", "paused");

    nodes[leader].kill();
    let other = Client::connect(&nodes[second]);
    held[1].ack();
    fill(&other, "sprat", 1);
    assert!(other.get("jobs").is_none());
    assert_field(&Api::of(&nodes[second]), "state", "paused");
    api.put("queues/%2F/jobs/resume", json!({}));
    let mut rest = inbox.finish(3);
    rest.sort();
    assert_eq!(rest, ["minnow 1", "minnow 2", "sprat 0"]);
    assert!(other.get("jobs").is_none(), "the whale is still at its limit");
    assert_eq!(api.get("queues/%2F/jobs/tenants")[0]["messages_unacknowledged"], 1);
    held[0].ack();
    inbox.expect("whale 1");
}
