//! What Prometheus sees.

use std::collections::{BTreeMap, BTreeSet};

use crossdock_tests::{Broker, Settings, eventually, eventually_eq};
use serde_json::json;

use crate::support::api::{Api, PASSWORD};
use crate::support::{Client, HOUR_MS, Message, numbered, table};

/// `login` is empty, or of the form `user:password@`.
fn fetch(broker: &Broker, login: &str, path: &str) -> Result<String, ureq::Error> {
    let agent: ureq::Agent = ureq::Agent::config_builder().proxy(None).build().into();
    agent.get(format!("http://{login}{}/{path}", broker.address("http"))).call()?.body_mut().read_to_string()
}

/// Each series with its value.
pub(crate) fn scrape(broker: &Broker, path: &str) -> BTreeMap<String, f64> {
    let text = fetch(broker, "", path).unwrap();
    let lines = text.lines().filter(|line| !line.starts_with('#')).filter_map(|line| line.rsplit_once(' '));
    lines.map(|(series, value)| (series.to_owned(), value.parse().unwrap())).collect()
}

#[track_caller]
pub(crate) fn assert_shows(broker: &Broker, path: &str, expected: &[(&str, u64)]) {
    let found = || {
        let all = scrape(broker, path);
        expected.iter().map(|&(name, _)| (name, all.get(name).map_or(u64::MAX, |&it| it as u64))).collect::<Vec<_>>()
    };
    eventually_eq(found, expected);
}

fn of_queue(metric: &str, queue: &str) -> String {
    format!(r#"crossdock_queue_{metric}{{vhost="/",queue="{queue}",type="classic"}}"#)
}

#[test]
fn metrics_equal_the_work_done_under_both_sets_of_names() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.queue_with_dead_letters("jobs", table! { "x-max-length" => 7, "x-overflow" => "reject-publish" });
    client.exchange("later", "x-delayed-message", table! { "x-delayed-type" => "fanout" });
    client.send("jobs", numbered(0..7));
    client.offer("", "jobs", "x".repeat(101));
    client.offer("", "nowhere", Message::new("returned").mandatory());
    client.publish("later", "", Message::new("delayed").header("x-delay", HOUR_MS));
    client.get("jobs").unwrap().ack();
    client.get("jobs").unwrap().reject();
    let _held = client.get("jobs").unwrap();
    assert!(Client::try_connect(&format!("amqp://guest:wrong@{}", broker.address("amqp"))).is_err());

    let own = [
        (&*of_queue("messages_ready", "jobs"), 4),
        (&of_queue("messages_unacked", "jobs"), 1),
        (&of_queue("dead_lettered_total", "jobs"), 1),
        (&of_queue("messages_ready", "dead"), 1),
        (r#"crossdock_exchange_messages_delayed{vhost="/",exchange="later"}"#, 1),
        (r#"crossdock_connections{protocol="amqp"}"#, 1),
        (r#"crossdock_connections{protocol="mqtt"}"#, 0),
        (r#"crossdock_messages_published_total{protocol="amqp"}"#, 10),
        (r#"crossdock_messages_confirmed_total{protocol="amqp"}"#, 9),
        (r#"crossdock_messages_nacked_total{protocol="amqp"}"#, 1),
        (r#"crossdock_messages_delivered_total{protocol="amqp"}"#, 3),
        (r#"crossdock_messages_acked_total{protocol="amqp"}"#, 1),
        (r#"crossdock_message_size_bytes_bucket{protocol="amqp",le="100"}"#, 9),
        (r#"crossdock_refusals_total{reason="login"}"#, 1),
        (r#"crossdock_refusals_total{reason="queue_full"}"#, 1),
    ];
    assert_shows(&broker, "metrics", &own);
    let all = scrape(&broker, "metrics");
    assert!(all[r#"crossdock_confirm_duration_seconds_count{protocol="amqp"}"#] >= 4.0);
    assert!(all["crossdock_sync_duration_seconds_sum"] > 0.0);
    let theirs = [
        ("rabbitmq_queue_messages_ready", 5),
        ("rabbitmq_global_publishers", 1),
        ("rabbitmq_global_messages_received_total", 10),
        ("rabbitmq_global_messages_unroutable_returned_total", 1),
        ("rabbitmq_global_messages_unroutable_dropped_total", 0),
    ];
    assert_shows(&broker, "metrics/rabbitmq", &theirs);
}

#[test]
fn oldest_message_is_found_on_the_disk() {
    let mut broker = Broker::start();
    let client = Client::connect(&broker);
    client.queue("jobs", table! {});
    client.send("jobs", ["first"]);
    eventually("time to pass", || {
        (scrape(&broker, "metrics")[&of_queue("oldest_message_age_seconds", "jobs")] > 0.0).then_some(())
    });
    client.send("jobs", ["second"]);
    broker.restart();
    let client = Client::connect(&broker);
    let api = Api::of(&broker);
    for position in ["0-0", "0-1"] {
        assert!(scrape(&broker, "metrics")[&of_queue("oldest_message_age_seconds", "jobs")] > 0.0);
        let arrival = api.get(&format!("queues/%2F/jobs/messages/{position}"))["arrived_at"].clone();
        assert_eq!(api.get("queues/%2F/jobs")["oldest_message_at"], arrival);
        client.get("jobs").unwrap().ack();
        client.await_disk();
    }
    assert_eq!(scrape(&broker, "metrics")[&of_queue("oldest_message_age_seconds", "jobs")], 0.0);
}

#[test]
fn series_go_with_their_queue_while_totals_outlive_its_vhost() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    let api = Api::of(&broker);
    client.queue("a\\\"b", table! {});
    client.send("a\\\"b", ["1"]);
    assert_shows(&broker, "metrics", &[(&of_queue("messages_ready", r#"a\\\"b"#), 1)]);
    client.drain("a\\\"b");
    api.delete("vhosts/%2F");
    assert!(!scrape(&broker, "metrics").keys().any(|series| series.contains("queue=")));
    assert_shows(&broker, "metrics/rabbitmq", &[("rabbitmq_global_messages_delivered_total", 1)]);
}

#[test]
fn cap_keeps_the_deepest_queues_and_true_totals() {
    let broker = Broker::start_with(Settings::default().env("CROSSDOCK_HTTP__METRICS_MAX_SERIES", 30));
    let client = Client::connect(&broker);
    for depth in [3, 0, 4, 1] {
        client.queue(&depth.to_string(), table! {});
        client.send(&depth.to_string(), numbered(0..depth));
    }
    let kept = [(&*of_queue("messages_ready", "3"), 3), (&of_queue("messages_ready", "4"), 4)];
    assert_shows(&broker, "metrics", &kept);
    assert_shows(&broker, "metrics", &[("crossdock_series_omitted", 30), ("crossdock_messages_ready", 8)]);
}

#[test]
fn login_can_be_required() {
    let broker = Broker::start_with(Settings::default().env("CROSSDOCK_HTTP__METRICS_LOGIN", "always"));
    let api = Api::of(&broker);
    api.add_user("app", "management");
    api.put("users/prometheus", json!({ "password": PASSWORD, "tags": "monitoring" }));
    for path in ["metrics", "metrics/rabbitmq"] {
        for login in ["", &format!("app:{PASSWORD}@"), "prometheus:wrong@"] {
            assert!(matches!(fetch(&broker, login, path), Err(ureq::Error::StatusCode(401))), "{login}");
        }
        fetch(&broker, &format!("prometheus:{PASSWORD}@"), path).unwrap();
    }
}

fn names_in(text: &str) -> BTreeSet<&str> {
    let words = text.split(|letter: char| !letter.is_ascii_lowercase() && letter != '_');
    words.filter(|word| word.starts_with("crossdock_")).map(|name| name.trim_end_matches("_bucket")).collect()
}

#[test]
fn manual_lists_every_metric_and_the_examples_use_no_other() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.stream("log", table! {});
    client.exchange("later", "x-delayed-message", table! { "x-delayed-type" => "fanout" });
    let _member = client.consume_with("log", 1, table! { "x-group" => "billing" });
    client.send("log", numbered(0..3));
    assert_shows(&broker, "metrics", &[(r#"crossdock_group_lag_messages{vhost="/",topic="log",group="billing"}"#, 3)]);
    let text = fetch(&broker, "", "metrics").unwrap();
    let types = text.lines().filter(|line| line.starts_with("# TYPE")).collect::<Vec<_>>().join("\n");
    let manual = names_in(include_str!("../../../docs/monitoring.md"));
    let examples = [
        include_str!("../../../examples/monitoring/dashboard.json"),
        include_str!("../../../examples/monitoring/alerts.yml"),
    ];
    for text in [&*types, examples[0], examples[1]] {
        assert_eq!(names_in(text).difference(&manual).collect::<Vec<_>>(), [&""; 0]);
    }
}

#[test]
fn links_show_their_state_and_go_with_their_parameters() {
    let broker = Broker::start();
    let api = Api::of(&broker);
    let client = Client::connect(&broker);
    client.queue("in", table! {});
    client.send("in", numbered(0..3));
    for (name, source) in [("good", "amqp://"), ("bad", "amqp:///missing")] {
        let shovel = json!({ "src-uri": source, "src-queue": "in", "dest-uri": "amqp://", "dest-queue": "out" });
        api.put(&format!("parameters/shovel/%2F/{name}"), json!({ "value": shovel }));
    }
    let series = |metric, link| format!(r#"crossdock_link_{metric}{{vhost="/",link="{link}",kind="shovel"}}"#);
    let [good, bad, moved] = [series("up", "good"), series("up", "bad"), series("messages_total", "good")];
    assert_shows(&broker, "metrics", &[(&good, 1), (&bad, 0), (&moved, 3)]);
    api.delete("parameters/shovel/%2F/bad");
    eventually_eq(|| scrape(&broker, "metrics").contains_key(&bad), false);
}
