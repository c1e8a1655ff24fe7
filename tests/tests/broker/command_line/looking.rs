//! `peek`, `tail`, `trace` and `route`, none of which changes anything.

use crossdock_tests::{Broker, CommandLine, Running, eventually, eventually_eq};
use serde_json::json;

use super::{assert_says, bodies, cells, fail, json_lines, run, run_json, take_all, with_queues};
use crate::support::{Client, numbered};

fn peek(broker: &Broker, flags: &[&str]) -> Vec<String> {
    let found = json_lines(&run(broker, &[&["peek", "jobs", "--json"], flags].concat()));
    bodies(&found).into_iter().map(str::to_owned).collect()
}

fn watch(broker: &Broker, arguments: &[&str]) -> Running {
    let running = CommandLine::at(broker, arguments).start();
    eventually("the trace to be on", || running.so_far().stderr.contains("Watching").then_some(()));
    running
}

#[test]
fn peek_searches_by_each_flag_and_leaves_the_queue_as_it_was() {
    let (broker, api) = with_queues(&["jobs"]);
    run(&broker, &["publish", "jobs", "a&b=c+d", "--id", "one", "-H", "total=5"]);
    run(&broker, &["publish", "jobs", "plain", "--id", "two", "-H", "total=500", "-H", "rush=true"]);

    for flags in [["--id", "two"], ["-H", "rush"], ["-H", "total=500"], ["--sql", "total > 100"], ["--after", "0-0"]] {
        assert_eq!(peek(&broker, &flags), ["plain"], "{flags:?}");
    }
    assert_eq!(peek(&broker, &["--text", "&b=c+", "--since", "1H"]), ["a&b=c+d"]);
    assert!(peek(&broker, &["--since", "2999-01-01T00:00:00Z"]).is_empty());
    assert_says(&fail(&broker, &["peek", "jobs", "--sql", "total >"]), &["error"]);
    assert!(take_all(&api, "jobs").iter().map(|message| &message["redelivered"]).eq(&[json!(false), json!(false)]));
}

#[test]
fn peek_goes_past_the_size_of_a_page_and_says_where_to_go_on() {
    let (broker, _) = with_queues(&["jobs"]);
    let all = numbered(0..2500);
    Client::connect(&broker).send("jobs", all.clone());

    let first = CommandLine::at(&broker, &["peek", "jobs", "-n", "1200"]).start().wait();
    assert_eq!(String::from_utf8(first.stdout).unwrap().lines().count(), 1201);
    let after = first.stderr.split_once("--after ").unwrap().1.trim();
    assert_eq!(peek(&broker, &["--last", "2"]), all[2498..]);
    assert_eq!(peek(&broker, &["--after", after, "-n", "5000"]), all[1200..]);
}

#[test]
fn a_body_is_made_harmless_unless_it_is_asked_for_raw() {
    let (broker, _) = with_queues(&["jobs"]);
    let binary: Vec<u8> = (0..=255).cycle().take(100_000).collect();
    run(&broker, &["publish", "jobs", "a\u{1b}[2J\nb", "-H", "h=\u{1b}[1m"]);
    CommandLine::at(&broker, &["publish", "jobs"]).input(&*binary).succeed();

    for arguments in [&["peek", "jobs"][..], &["peek", "jobs", "0-0"], &["peek", "jobs", "0-1"]] {
        assert!(!run(&broker, arguments).contains('\u{1b}'), "{arguments:?}");
    }
    assert_says(&run(&broker, &["peek", "jobs"]), &[r"a\u{1b}[2J b", "of binary data"]);
    assert_eq!(CommandLine::at(&broker, &["peek", "jobs", "0-1", "--raw"]).start().wait().stdout, binary);
}

#[test]
fn a_queue_that_is_not_there_is_looked_for_elsewhere() {
    let (broker, api) = with_queues(&["orders"]);
    api.put("vhosts/shop", json!({}));
    api.put("queues/shop/carts", json!({}));
    for command in ["peek", "tail", "trace"] {
        assert_says(&fail(&broker, &[command, "Order"]), &["Did you mean orders?"]);
        assert_says(&fail(&broker, &[command, "carts"]), &["--vhost shop"]);
        assert_says(&fail(&broker, &[command, "xyz"]), &["crossdock queues"]);
    }
}

#[test]
fn peek_shows_delayed_messages_with_when_they_are_due() {
    let (broker, api) = with_queues(&["jobs"]);
    api.put("exchanges/%2F/later", json!({ "type": "x-delayed-message", "arguments": { "x-delayed-type": "fanout" } }));
    api.post("bindings/%2F/e/later/q/jobs", json!({}));
    run(&broker, &["publish", "-e", "later", "k", "soon", "-H", "x-delay=90000000"]);
    assert_says(&run(&broker, &["peek", "--delayed", "later"]), &["DUE", "in 1d", "soon"]);
}

#[test]
fn tail_shows_what_a_consumer_takes_at_once_and_ends_its_trace_at_ctrl_c() {
    let (broker, api) = with_queues(&["jobs"]);
    run(&broker, &["publish", "jobs", "before"]);
    let client = Client::connect(&broker);
    let mut inbox = client.consume("jobs", 0);
    inbox.expect("before").ack();

    let tail = watch(&broker, &["tail", "jobs"]);
    client.send("jobs", ["a", "b"]);
    for body in ["a", "b"] {
        inbox.expect(body).ack();
    }
    let printed = tail.interrupt().succeed();
    assert_eq!(cells(&printed).iter().map(|line| line[2]).collect::<Vec<_>>(), ["a", "b"]);
    assert_eq!(api.get("traces"), json!([]));
}

#[test]
fn trace_follows_a_message_into_its_dead_letter_queue() {
    let (broker, api) = with_queues(&["failed"]);
    let arguments = json!({ "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "failed" });
    api.put("queues/%2F/jobs", json!({ "durable": true, "arguments": arguments }));

    let trace = watch(&broker, &["trace", "--pattern", "^(jobs|failed)$", "-n", "5", "--json"]);
    run(&broker, &["publish", "jobs", "poison"]);
    api.post("queues/%2F/jobs/get", json!({ "count": 1, "ackmode": "reject_requeue_false" }));
    let events = json_lines(&trace.succeed());
    let of = |queue: &str| events.iter().filter(|it| it["queue"] == queue).map(|it| &it["event"]).collect::<Vec<_>>();
    assert_eq!(of("jobs"), ["published", "delivered", "rejected", "dead_lettered"]);
    assert_eq!(of("failed"), ["published"]);

    assert_eq!(run(&broker, &["trace", "jobs", "--for", "1ms"]), "");
    eventually_eq(|| api.get("traces"), json!([]));
}

#[test]
fn route_says_which_bindings_match_and_why_not_the_others() {
    let (broker, api) = with_queues(&["eu", "us"]);
    api.put("exchanges/%2F/orders", json!({ "type": "headers" }));
    for region in ["eu", "us"] {
        api.post(&format!("bindings/%2F/e/orders/q/{region}"), json!({ "arguments": { "region": region } }));
    }

    let arguments = ["route", "-e", "orders", "any", "-H", "region=eu"];
    let text = run(&broker, &arguments);
    let answer = run_json(&broker, &arguments);
    let why_not = answer["steps"][0]["bindings"][1]["reason"].as_str().unwrap();
    assert_says(&text, &["It would reach 1 queue: eu", "But eu: it has no consumer", "no     queue us", why_not]);
    assert_says(&run(&broker, &["route", "asia"]), &["no queue 'asia'"]);
    assert!(take_all(&api, "eu").is_empty());
}
