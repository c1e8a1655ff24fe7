//! The audit trail.

use crossdock_tests::{Broker, Settings, eventually};
use serde_json::{Value, json};

use super::{connect_as, log_in};
use crate::mqtt::device::{Connect, Device, clean};
use crate::support::api::{Api, PASSWORD};
use crate::support::stomp::Stomp;
use crate::support::table;

/// A broker with the administrator `boss`.
fn start() -> (Broker, Api) {
    let broker = Broker::start();
    Api::of(&broker).add_user("boss", "administrator");
    let api = Api::as_user(&broker, "boss", PASSWORD);
    (broker, api)
}

fn lines(broker: &Broker, parts: &[&str]) -> Vec<String> {
    broker.log().lines().filter(|line| parts.iter().all(|part| line.contains(part))).map(str::to_owned).collect()
}

#[track_caller]
fn assert_logged(broker: &Broker, parts: &[&str]) {
    eventually(&format!("a line with {parts:?}"), || lines(broker, parts).pop());
}

#[test]
fn every_administrative_change_names_who_made_it_and_no_secret() {
    let (broker, api) = start();
    let all = json!({ "configure": "", "write": "", "read": "" });
    let topics = json!({ "exchange": "amq.topic", "write": "", "read": "" });
    let policy = json!({ "pattern": "", "definition": { "max-length": 1 } });
    let upstream = json!({ "value": { "uri": "amqp://ann:hush-1@127.0.0.1:1" } });
    let changes = [
        ("vhosts/shop", json!({}), "vhost set", "vhost deleted", "shop"),
        ("users/ann", json!({ "password": "hush-2" }), "user created", "user deleted", "ann"),
        ("users/ann/access-secret", json!({ "secret": "hush-3" }), "access secret set", "access secret deleted", "ann"),
        ("permissions/shop/ann", all, "permissions set", "permissions deleted", "ann"),
        ("topic-permissions/shop/ann", topics, "topic permissions set", "topic permissions deleted", "ann"),
        ("policies/shop/cap", policy.clone(), "policy set", "policy deleted", "cap"),
        ("operator-policies/shop/cap", policy, "operator policy set", "operator policy deleted", "cap"),
        ("vhost-limits/shop/max-queues", json!({ "value": 5 }), "max-queues 5", "max-queues lifted", "shop"),
        ("user-limits/ann/max-channels", json!({ "value": 5 }), "max-channels 5", "max-channels lifted", "ann"),
        ("global-parameters/key", json!({ "value": "hush-4" }), "parameter set", "parameter deleted", "key"),
        ("parameters/federation-upstream/shop/far", upstream, "link set", "link deleted", "far"),
    ];
    let assert_by_boss = |what, name| {
        assert_logged(&broker, &[what, &format!(r#"name="{name}" user="boss""#), "peer=127.0.0.1:", "INFO"]);
    };
    for (path, body, set, _, name) in &changes {
        api.put(path, body.clone());
        assert_by_boss(*set, *name);
    }
    for (path, _, _, deleted, name) in changes.iter().rev() {
        api.delete(path);
        assert_by_boss(*deleted, *name);
    }
    assert_logged(&broker, &["policy set", r#"vhost="shop""#]);

    api.post("definitions", json!({ "users": [{ "name": "eve", "password": "hush-5", "tags": "administrator" }] }));
    assert_by_boss("user created", "eve");
    assert_logged(&broker, &["imported definitions", r#"user="boss""#]);
    let broken = json!({ "value": { "uri": "amqp://ann:hush-6@127.0.0.1:port" } });
    assert_eq!(api.call("PUT", "parameters/federation-upstream/%2F/bad", broken).0, 400);
    assert_logged(&broker, &["refusing an HTTP request", "federation-upstream", r#"user="boss""#]);
    assert!(!broker.log().contains("hush-") && !broker.log().contains(PASSWORD));
}

#[test]
fn purges_and_deletions_are_logged_whatever_the_protocol() {
    let (broker, api) = start();
    let client = connect_as(&broker, "boss");
    let assert_by_boss = |what, name, protocol| {
        assert_logged(&broker, &[what, &format!(r#"name="{name}" user="boss" vhost="/" peer=127.0.0.1:"#), protocol]);
    };
    client.exchange("sales", "fanout", table! {});
    client.bound_queue("jobs", "sales", "key");
    client.queue("other", table! {});
    client.send("jobs", ["a", "b", "c", "d"]);
    api.post("queues/%2F/jobs/messages/delete", json!({ "text": "a" }));
    assert_by_boss("messages deleted", "jobs", "HTTP");
    api.post("queues/%2F/jobs/messages/move", json!({ "text": "b", "to_queue": "other" }));
    assert_by_boss("messages moved", "jobs", "to queue 'other'");
    api.post("queues/%2F/jobs/get", json!({ "count": 1, "ackmode": "ack_requeue_false" }));
    assert_by_boss("messages taken", "jobs", "HTTP");
    client.purge("jobs");
    assert_by_boss("queue purged", "jobs", "AMQP");
    api.delete("bindings/%2F/e/sales/q/jobs/key");
    assert_by_boss("binding deleted", "jobs", "sales");
    client.delete_queue("absent");
    client.delete_queue("jobs");
    assert_by_boss("queue deleted", "jobs", "AMQP");
    api.delete("exchanges/%2F/sales");
    assert_by_boss("exchange deleted", "sales", "HTTP");

    api.put("topics/%2F/orders", json!({}));
    api.put("groups/%2F/orders/billing", json!({}));
    api.post("groups/%2F/orders/billing/reset", json!({ "to": "next" }));
    assert_by_boss("group reset", "billing", "orders");
    api.delete("groups/%2F/orders/billing");
    assert_by_boss("group deleted", "billing", "orders");
    assert_eq!(lines(&broker, &["absent"]), [""; 0]);
}

#[test]
fn refused_login_is_logged_in_every_protocol() {
    let (broker, api) = start();
    assert!(log_in(&broker, "by-amqp", "hush", "%2F").is_err());
    assert_eq!(Api::as_user(&broker, "by-http", "hush").status("GET", "overview"), 401);
    let connect = Connect { username: Some("by-mqtt".into()), password: Some("hush".into()), ..clean("a") };
    assert_ne!(Device::try_connect(&broker, connect).connack.reason_code as u8, 0);
    let mut stomp = Stomp::over(crate::support::stomp::dial(&broker, "stomp"));
    stomp.write("CONNECT\naccept-version:1.2\nlogin:by-stomp\npasscode:hush\n\n\0");
    stomp.expect("ERROR");
    api.put("vhosts/closed", json!({}));
    assert!(log_in(&broker, "guest", "guest", "closed").is_err());

    assert_logged(&broker, &["login refused", r#"user="guest" vhost="closed" peer=127.0.0.1:"#]);
    for user in ["by-amqp", "by-http", "by-mqtt", "by-stomp"] {
        assert_logged(&broker, &["login refused", &format!(r#"user="{user}" peer=127.0.0.1:"#)]);
    }
    assert!(!broker.log().contains("hush"));
}

#[test]
fn flood_of_refusals_is_counted_and_hides_no_change() {
    const ATTEMPTS: usize = 400;
    let (mut broker, api) = start();
    let stranger = Api::as_user(&broker, "stranger", "wrong");
    for _ in 0..ATTEMPTS {
        stranger.status("GET", "overview");
    }
    api.put("users/ann", json!({}));
    assert_logged(&broker, &["user created", "ann"]);
    broker.terminate();

    let count = |line: &String| line.split_once("suppressed=")?.1.split(' ').next()?.parse::<usize>().ok();
    let suppressed: usize = lines(&broker, &["suppressed=", "stranger"]).iter().filter_map(count).sum();
    assert_eq!(lines(&broker, &["login refused"]).len() + suppressed, ATTEMPTS);
    assert!(suppressed > ATTEMPTS / 2);
}

#[test]
fn flood_of_refused_connections_is_limited() {
    const ATTEMPTS: usize = 300;
    let broker = Broker::start();
    for _ in 0..ATTEMPTS {
        Device::try_connect(&broker, Connect { username: Some("stranger".into()), ..clean("a") });
    }
    assert!(lines(&broker, &["refusing an MQTT connection"]).len() < ATTEMPTS);
}

#[test]
fn name_cannot_forge_a_line() {
    let (broker, api) = start();
    api.put("users/ann%0Aforged%1B%22", json!({}));
    assert_logged(&broker, &["user created", r#"name="ann\nforged\u{1b}\"""#]);
}

#[test]
fn json_log_has_each_value_as_it_was_given() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, json!({ "users": [{ "name": "a \"b\"" }] }).to_string()).unwrap();
    let settings = Settings::default().env("CROSSDOCK_LOG__FORMAT", "json");
    let mut broker = Broker::stopped(settings.env("CROSSDOCK_HTTP__DEFINITIONS", file.path().display()));
    broker.launch();
    let line: Value = eventually("the line", || serde_json::from_str(&lines(&broker, &["user created"]).pop()?).ok());
    assert_eq!([&line["name"], &line["user"], &line["audit"]], ["a \"b\"", "(broker)", "change"]);
}
