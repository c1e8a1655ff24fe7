use std::io::{Read, Write};
use std::net::TcpStream;

use crossdock_tests::Broker;
use serde_json::{Value, json};

use super::device::*;

/// Calls the HTTP API as `guest`.
#[track_caller]
fn api(broker: &Broker, method: &str, path: &str, body: Value) -> String {
    let (mut socket, body) = (TcpStream::connect(broker.address("http")).unwrap(), body.to_string());
    let headers = "authorization: Basic Z3Vlc3Q6Z3Vlc3Q=\r\ncontent-type: application/json\r\ncontent-length";
    let request = format!("{method} /api/{path} HTTP/1.0\r\n{headers}: {}\r\n\r\n{body}", body.len());
    socket.write_all(request.as_bytes()).unwrap();
    let mut answer = String::new();
    socket.read_to_string(&mut answer).unwrap();
    assert!(answer[8..].starts_with(" 2"), "{answer}");
    answer
}

fn allow(broker: &Broker, vhost: &str, configure: &str) {
    api(broker, "PUT", "users/ada", json!({ "password": "secret", "tags": "" }));
    api(
        broker,
        "PUT",
        &format!("permissions/{vhost}/ada"),
        json!({ "configure": configure, "write": ".*", "read": ".*" }),
    );
}

fn as_user(user: &str, connect: Connect) -> Connect {
    Connect { username: Some(user.into()), password: Some("secret".into()), ..connect }
}

#[test]
fn topic_permissions_hold_for_messages_subscriptions_and_resumed_sessions() {
    let broker = Broker::start();
    allow(&broker, "%2F", ".*");
    let own = r"^own\.{client_id}";
    api(&broker, "PUT", "topic-permissions/%2F/ada", json!({ "exchange": "amq.topic", "write": own, "read": own }));
    let mut device = Device::connect(&broker, as_user("ada", clean("a")));
    let retained = |topic| Publish { retain: true, ..message(topic, "x", AtLeastOnce) };
    assert_eq!(["own/a", "own/b"].map(|topic| device.offer(retained(topic))), [0x10, 0x87]);
    assert_eq!(["#", "$share/g/#"].map(|filter| device.subscribe_with(filter, options(AtMostOnce), 0)), [0x87; 2]);
    device.send(Packet::Publish(Box::new(message("own/b", "x", AtMostOnce))));
    assert_eq!(device.dismissal(), 0x87);

    let mut guest = Device::listening(&broker, kept("b"), "#", AtLeastOnce);
    Device::anonymous(&broker).publish("t", "end", AtLeastOnce);
    assert_eq!((&*guest.take().topic, guest.until_end().len()), ("own/a", 0));
    guest.disconnect();
    assert_eq!(Device::try_connect(&broker, as_user("ada", kept("b"))).connack.reason_code as u8, 0x87);
    assert!(Device::connect(&broker, kept("b")).connack.session_present);
}

#[test]
fn a_user_who_may_only_publish_gets_no_stored_session() {
    let broker = Broker::start();
    allow(&broker, "%2F", "");
    let mut device = Device::connect(&broker, as_user("ada", kept("a")));
    assert_eq!(device.connack.session_expiry_interval_secs, Some(0));
    device.publish("t", "x", ExactlyOnce);
    assert_eq!(device.subscribe_with("t", options(AtMostOnce), 0), 0x87);
}

#[test]
fn a_vhost_has_its_own_client_ids_and_retained_messages_which_go_with_it() {
    let broker = Broker::start();
    let create = || {
        api(&broker, "PUT", "vhosts/shop", json!({}));
        allow(&broker, "shop", ".*");
        Device::connect(&broker, as_user("shop:ada", kept("a")))
    };
    let (mut outside, mut inside) = (Device::connect(&broker, kept("a")), create());
    outside.retain("outside", "outside");
    inside.retain("inside", "inside");
    inside.subscribe("#", AtLeastOnce);
    assert_eq!(text(&inside.take()), "inside");
    inside.ping();
    assert!(api(&broker, "GET", "connections", json!({})).contains("MQTT 5.0"));

    api(&broker, "DELETE", "vhosts/shop", json!({}));
    assert_eq!(inside.dismissal(), 0x98);
    let mut inside = create();
    inside.subscribe("#", AtLeastOnce);
    inside.ping();
    outside.subscribe("#", AtLeastOnce);
    assert_eq!(text(&outside.take()), "outside");
}
