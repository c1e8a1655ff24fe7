//! Each kind of object is added, listed, changed and deleted.

use crossdock_tests::eventually_eq;

use super::*;
use crate::monitoring::assert_shows;
use crate::support::Client;

#[track_caller]
fn say(broker: &Broker, line: &str) -> String {
    run(broker, &line.split(' ').collect::<Vec<_>>())
}

#[test]
fn ping_needs_no_login_and_fails_without_a_broker() {
    let broker = Broker::start();
    CommandLine::at(&broker, &["ping"]).env("CROSSDOCK_USER", "nobody").succeed();
    let url = format!("http://{}", broker.address("http"));
    drop(broker);
    CommandLine::new(&["ping", "--url", &url]).fail();
}

#[test]
fn topics_and_groups() {
    let (broker, api) = with_queues(&[]);
    say(&broker, "topics add events --keep 2h --max-size 1GiB --partitions 2");
    say(&broker, "groups add events billing --attempts 3 --delays 1s,1m");
    CommandLine::at(&broker, &["publish", "events", "--lines"]).input("a\nb\n").succeed();
    let group = api.get("groups/%2F/events/billing");
    assert_eq!(json!([group["lag"], group["max_attempts"], group["retry_delays_ms"]]), json!([2, 3, [1000, 60_000]]));
    for command in ["topics show events", "groups", "groups show events billing"] {
        assert_says(&say(&broker, command), &["events", "billing"]);
    }
    assert_says(&fail(&broker, &["topics", "add", "events"]), &["exists already"]);
    assert_says(&fail(&broker, &["groups", "reset", "events", "billing", "next"]), &["skips 2 messages"]);
    say(&broker, "groups reset events billing next --yes");
    assert_eq!(api.get("groups/%2F/events/billing")["lag"], 0);

    say(&broker, "topics change events --max-size unlimited");
    let topic = api.get("topics/%2F/events");
    assert_eq!(json!([topic["retention_ms"], topic["max_bytes"], topic["partitions"]]), json!([7_200_000, null, 2]));
    say(&broker, "groups delete events billing --yes");
    assert_says(&fail(&broker, &["groups", "change", "events", "billing", "--attempts", "2"]), &["billing"]);
    assert_says(&say(&broker, "topics delete events --yes"), &["2 messages"]);
    assert_eq!(run_json(&broker, &["topics"]), json!([]));
}

#[test]
fn exchanges_bindings_policies_limits_and_links() {
    let (broker, api) = with_queues(&["old", "new"]);
    say(&broker, "declare exchange orders --type topic");
    say(&broker, "bindings add orders old eu.#");
    assert_says(&say(&broker, "bindings list old"), &["orders", "eu.#"]);
    say(&broker, "publish -e orders eu.paid carried");
    say(&broker, "links add shovel drain src-uri=amqp:// src-queue=old dest-uri=amqp:// dest-queue=new");
    eventually_eq(|| api.get("queues/%2F/new")["messages"].clone(), json!(1));
    assert_says(&say(&broker, "links"), &["drain", "running"]);
    say(&broker, "links change shovel drain reconnect-delay=9");
    assert_eq!(api.get("parameters/shovel/%2F/drain")["value"]["dest-queue"], "new");
    say(&broker, "links delete shovel drain --yes");
    assert_eq!(api.get("parameters/shovel"), json!([]));

    assert_says(&say(&broker, "policies set long ^new max-length=9"), &["1 queue"]);
    assert_says(&fail(&broker, &["policies", "set", "long", "^old", "max-length=9"]), &["exists already"]);
    assert_eq!(api.column("policies", "pattern"), json!(["^new"]));
    say(&broker, "vhosts limit / --queues 5 --connections unlimited");
    assert_eq!(api.get("vhost-limits")[0]["value"], json!({ "max-queues": 5 }));
    say(&broker, "bindings delete orders old eu.#");
    assert_eq!(api.get("exchanges/%2F/orders/bindings/source"), json!([]));
    say(&broker, "delete exchange orders --yes");
    assert_eq!(api.status("GET", "exchanges/%2F/orders"), 404);
}

#[test]
fn holder_is_named_and_closed_and_status_agrees_with_the_metrics() {
    let (broker, api) = with_queues(&["jobs"]);
    let client = Client::connect(&broker);
    client.send("jobs", ["a", "b", "c"]);
    let _inbox = client.consume("jobs", 2);
    eventually_eq(|| api.column("queues/%2F/jobs/holders", "messages"), json!([2]));
    let name = api.column("connections", "name")[0].as_str().unwrap().to_owned();
    let address = name.split(' ').next().unwrap();
    for command in ["connections", "channels", "consumers", "consumers jobs --holders"] {
        assert_says(&say(&broker, command), &[address]);
    }
    assert_says(&say(&broker, "status"), &["1 ready", "2 unacked"]);
    assert_shows(&broker, "metrics", &[("crossdock_messages_ready", 1), ("crossdock_messages_unacked", 2)]);

    say(&broker, &format!("connections close {address}"));
    eventually_eq(|| api.get("queues/%2F/jobs")["messages_ready"].clone(), json!(3));
}
