//! A topic holds a message back until its `x-deliver-at`, in whatever protocol it came.

use std::time::{SystemTime, UNIX_EPOCH};

use crossdock_tests::{Broker, eventually_eq};
use serde_json::json;

use crate::mqtt::device::{AtLeastOnce, Device, message, properties};
use crate::support::api::Api;
use crate::support::stomp::Stomp;
use crate::support::{Client, HOUR_MS, Message, table};

fn now_ms() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as i64
}

/// Sends to the topic "orders" in each protocol, with the protocol's name as the body.
fn send_in_each_protocol(broker: &Broker, at: i64) {
    Client::connect(broker).publish("amq.topic", "orders.eu", Message::new("amqp").header("x-deliver-at", at));
    Stomp::connect(broker).call(&format!("SEND\ndestination:/amq/queue/orders\nx-deliver-at:{at}"), "stomp");
    let mut publish = message("orders/eu", "mqtt", AtLeastOnce);
    let mut with_time = properties(&publish);
    with_time.user_properties.push(("x-deliver-at".into(), at.to_string().into()));
    publish.properties = Some(with_time);
    assert_eq!(Device::anonymous(broker).offer(publish), 0);
}

fn start() -> Broker {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.stream("orders", table! {});
    client.bind("orders", "amq.topic", "orders.#");
    client.bound_queue("audit", "amq.topic", "orders.#");
    broker
}

#[test]
fn message_enters_its_topic_when_it_is_due_and_no_other_queue_again() {
    let broker = start();
    let client = Client::connect(&broker);
    let mut inbox = client.consume_with("orders", 10, table! { "x-stream-offset" => "first" });
    let due = now_ms() + 1000;
    send_in_each_protocol(&broker, due);
    for protocol in ["amqp", "stomp", "mqtt"] {
        inbox.expect(protocol);
        assert!(now_ms() >= due, "{protocol} came early");
    }
    assert_eq!(client.drain("audit"), ["amqp", "mqtt"]);
}

#[test]
fn delayed_message_outlasts_a_crash_and_one_that_is_overdue_does_not_wait() {
    let mut broker = start();
    send_in_each_protocol(&broker, now_ms() + i64::from(HOUR_MS));
    send_in_each_protocol(&broker, 1);
    broker.crash_and_restart();
    eventually_eq(|| Api::of(&broker).column("topics", "delayed"), json!([3]));
    assert_eq!(Client::connect(&broker).depth("orders"), 3);
}
