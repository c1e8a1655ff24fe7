//! The behaviours. Each takes the protocol under test, and starts a broker of its own.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use crossdock_tests::{Broker, Settings, eventually, eventually_eq};
use serde_json::json;

use super::clients::{ALL, EXCHANGE, Login, Outcome, Protocol, ROUTING_KEY};
use super::proxy::Proxy;
use crate::memory::used;
use crate::support::api::{Api, PASSWORD};
use crate::support::{Client, table};

/// A broker on which the protocol's inbox already collects messages, and to which nobody is connected.
fn start(protocol: &dyn Protocol, settings: Settings) -> Broker {
    let broker = Broker::start_with(settings);
    protocol.create_inbox(&broker);
    await_no_connections(&broker);
    broker
}

fn await_no_connections(broker: &Broker) {
    let api = Api::of(broker);
    eventually_eq(|| api.get("connections"), json!([]));
}

#[track_caller]
fn publish(protocol: &dyn Protocol, broker: &Broker, bodies: &[&str]) {
    let mut publisher = protocol.publisher(Login::guest(protocol, broker)).unwrap();
    for body in bodies {
        publisher.publish(body.as_bytes(), &[]).unwrap();
    }
}

#[track_caller]
fn assert_refused<T>(outcome: Outcome<T>, code: &str) {
    let Err(refusal) = outcome else { panic!("accepted, where {code} was due") };
    assert!(refusal.contains(code), "{refusal}, where {code} was due");
}

fn now_ms() -> u128 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis()
}

pub(super) fn messages_reach_every_protocol_unchanged_and_in_order(protocol: &dyn Protocol) {
    let broker = Broker::start();
    let mut consumers = Vec::new();
    for receiver in ALL {
        receiver.create_inbox(&broker);
        consumers.push((receiver.name(), receiver.consumer(Login::guest(receiver, &broker)).unwrap()));
    }
    // The last body spans several AMQP frames and several reads of a socket.
    let bodies = [Vec::new(), b"text".to_vec(), (0..=255).collect(), (0..=250).cycle().take(300_000).collect()];
    let mut publisher = protocol.publisher(Login::guest(protocol, &broker)).unwrap();
    for body in &bodies {
        publisher.publish(body, &[("region", "eu")]).unwrap();
    }

    for (receiver, mut consumer) in consumers {
        for (index, body) in bodies.iter().enumerate() {
            let delivery = consumer.receive();
            assert!(delivery.body == *body, "body {index} differs in {receiver}");
            assert_eq!(delivery.headers.get("region").map(String::as_str), Some("eu"), "in {receiver}");
            assert!(!delivery.redelivered, "in {receiver}");
            consumer.ack();
        }
    }
}

pub(super) fn confirmed_message_survives_a_crash(protocol: &dyn Protocol) {
    let mut broker = start(protocol, Settings::default());
    let mut publisher = protocol.publisher(Login::guest(protocol, &broker)).unwrap();
    publisher.publish(b"first", &[]).unwrap();
    publisher.publish(b"second", &[]).unwrap();

    broker.crash_and_restart();

    let mut consumer = protocol.consumer(Login::guest(protocol, &broker)).unwrap();
    assert_eq!(consumer.receive().body, b"first");
    assert_eq!(consumer.receive().body, b"second");
}

pub(super) fn acknowledged_message_is_not_delivered_again_after_a_restart(protocol: &dyn Protocol) {
    let mut broker = start(protocol, Settings::default());
    publish(protocol, &broker, &["done", "open"]);
    let mut consumer = protocol.consumer(Login::guest(protocol, &broker)).unwrap();
    assert_eq!(consumer.receive().body, b"done");
    consumer.ack();
    consumer.close();

    broker.restart();

    assert_eq!(protocol.consumer(Login::guest(protocol, &broker)).unwrap().receive().body, b"open");
}

pub(super) fn unacknowledged_message_is_redelivered_after_a_lost_connection(protocol: &dyn Protocol) {
    let broker = start(protocol, Settings::default());
    publish(protocol, &broker, &["job"]);
    let login = Login::guest(protocol, &broker);
    let proxy = Proxy::to(login.address);
    let mut first = protocol.consumer(Login { address: proxy.address, ..login }).unwrap();
    assert!(!first.receive().redelivered);

    drop(proxy);
    await_no_connections(&broker);

    let again = protocol.consumer(login).unwrap().receive();
    assert_eq!(again.body, b"job");
    assert!(again.redelivered);
}

pub(super) fn silent_peer_is_closed_and_its_message_redelivered(protocol: &dyn Protocol) {
    let mut broker = start(protocol, Settings::default());
    publish(protocol, &broker, &["job"]);
    // In MQTT, gRPC and AMQP 1.0, the broker sets the interval. In AMQP 0-9-1 and STOMP, the client asks for it.
    broker.settings = Settings::default()
        .env("CROSSDOCK_MQTT__MAX_KEEP_ALIVE", "1s")
        .env("CROSSDOCK_GRPC__KEEP_ALIVE", "1s")
        .env("CROSSDOCK_AMQP__HEARTBEAT", "2s");
    broker.restart();
    let login = Login::guest(protocol, &broker);
    let proxy = Proxy::to(login.address);
    let connected_at = Instant::now();
    let mut silent = protocol.consumer(Login { address: proxy.address, heartbeat_secs: 1, ..login }).unwrap();
    silent.receive();

    proxy.stop_forwarding();
    await_no_connections(&broker);

    assert!(connected_at.elapsed() >= Duration::from_millis(1500), "closed after {:?}", connected_at.elapsed());
    let again = protocol.consumer(login).unwrap().receive();
    assert_eq!(again.body, b"job");
    assert!(again.redelivered);
}

pub(super) fn connection_is_listed_and_an_operator_can_close_it(protocol: &dyn Protocol) {
    let broker = start(protocol, Settings::default());
    let api = Api::of(&broker);
    protocol.add_user(&api, "app");
    let _consumer = protocol.consumer(Login::user(protocol, &broker, "app", PASSWORD)).unwrap();

    let listed = eventually("the connection to be listed", || api.get("connections").get(0).cloned());
    assert_eq!(listed["user"], "app");
    assert_eq!(listed["vhost"], "/");
    assert!(listed["protocol"].as_str().unwrap().to_lowercase().starts_with(protocol.listener()), "{listed}");

    let name: String = listed["name"].as_str().unwrap().bytes().map(|byte| format!("%{byte:02X}")).collect();
    api.delete(&format!("connections/{name}"));
    await_no_connections(&broker);
}

pub(super) fn wrong_password_is_refused_and_logged(protocol: &dyn Protocol) {
    let broker = start(protocol, Settings::default());
    protocol.add_user(&Api::of(&broker), "app");
    let publish_as =
        |user, password| protocol.publisher(Login::user(protocol, &broker, user, password))?.publish(b"", &[]);

    assert_refused(publish_as("app", "not-the-password"), protocol.codes().wrong_password);
    assert_refused(publish_as("nobody", PASSWORD), protocol.codes().wrong_password);
    publish_as("app", PASSWORD).unwrap();

    broker.await_log(&["login refused", r#"user="app""#, "peer=127.0.0.1:"]);
    assert!(!broker.log().contains("not-the-password"));
}

pub(super) fn publishing_and_consuming_need_permission(protocol: &dyn Protocol) {
    let broker = Broker::start();
    let api = Api::of(&broker);
    protocol.add_user(&api, "app");
    api.permit("app", [""; 3]);
    let app = Login::user(protocol, &broker, "app", PASSWORD);

    assert_refused(protocol.consumer(app), protocol.codes().forbidden);
    protocol.create_inbox(&broker);
    assert_refused(protocol.publisher(app).unwrap().publish(b"forbidden", &[]), protocol.codes().forbidden);

    broker.await_log(&[r#"user="app""#, r#"vhost="/""#, "write access"]);
    publish(protocol, &broker, &["allowed"]);
    assert_eq!(protocol.consumer(Login::guest(protocol, &broker)).unwrap().receive().body, b"allowed");
}

pub(super) fn message_over_the_size_limit_is_refused(protocol: &dyn Protocol) {
    let broker = start(protocol, Settings::default().env("CROSSDOCK_LIMITS__MAX_MESSAGE_SIZE", 2000));
    let login = Login::guest(protocol, &broker);

    assert_refused(protocol.publisher(login).unwrap().publish(&[b'x'; 2001], &[]), protocol.codes().too_large);
    protocol.publisher(login).unwrap().publish(&[b'x'; 2000], &[]).unwrap();

    assert_eq!(protocol.consumer(login).unwrap().receive().body.len(), 2000);
}

pub(super) fn large_messages_pass_through_a_small_memory_budget(protocol: &dyn Protocol) {
    let settings =
        Settings::default().env("CROSSDOCK_MEMORY__LIMIT", "16 MiB").env("CROSSDOCK_LIMITS__MAX_MESSAGE_SIZE", "1 MiB");
    let broker = start(protocol, settings);
    let login = Login::guest(protocol, &broker);
    let mut publisher = protocol.publisher(login).unwrap();
    for n in 0..64 {
        publisher.publish(&vec![n; 300_000], &[]).unwrap();
    }

    let mut consumer = protocol.consumer(login).unwrap();
    for n in 0..64 {
        assert!(consumer.receive().body == vec![n; 300_000], "body {n} differs");
        consumer.ack();
    }
    eventually_eq(|| [used(&broker, "incoming"), used(&broker, "outgoing")], [0, 0]);
}

pub(super) fn topic_holds_a_message_until_its_delivery_time(protocol: &dyn Protocol) {
    let broker = Broker::start();
    let reader = Client::connect(&broker);
    reader.stream("history", table! {});
    reader.bind("history", EXCHANGE, ROUTING_KEY);
    let mut history = reader.consume_with("history", 10, table! { "x-stream-offset" => "first" });
    let mut publisher = protocol.publisher(Login::guest(protocol, &broker)).unwrap();

    let due = now_ms() + 1000;
    publisher.publish(b"in an hour", &[("x-deliver-at", &(due + 3_600_000).to_string())]).unwrap();
    publisher.publish(b"in a second", &[("x-deliver-at", &due.to_string())]).unwrap();

    history.expect("in a second");
    assert!(now_ms() >= due, "the message came early");
}

pub(super) fn tenants_take_turns_after_a_pause(protocol: &dyn Protocol) {
    let broker = start(protocol, Settings::default());
    let api = Api::of(&broker);
    let inbox = format!("queues/%2F/{}", api.column("queues", "name")[0].as_str().unwrap());
    api.put("policies/%2F/fair", json!({ "pattern": "", "definition": { "fair-key": "tenant", "max-unacked": 1 } }));
    api.put(&format!("{inbox}/pause"), json!({}));
    let mut consumer = protocol.consumer(Login::guest(protocol, &broker)).unwrap();
    let mut publisher = protocol.publisher(Login::guest(protocol, &broker)).unwrap();
    for body in ["a1", "a2", "a3", "b1"] {
        publisher.publish(body.as_bytes(), &[("tenant", &body[..1])]).unwrap();
    }

    api.put(&format!("{inbox}/resume"), json!({}));
    for body in ["a1", "b1", "a2", "a3"] {
        assert_eq!(consumer.receive().body, body.as_bytes());
        assert_eq!(api.get(&inbox)["messages_unacknowledged"], 1);
        consumer.ack();
    }
}
