//! What the log says of a client's mistakes.

use crossdock_tests::{Broker, Settings, eventually, eventually_eq};
use serde_json::{Value, json};

use crate::mqtt::device::{AtMostOnce, Connect, Device, Packet, clean, message};
use crate::support::api::{Api, PASSWORD};
use crate::support::stomp::{Stomp, frame};
use crate::support::{Client, table};

#[test]
fn errors_of_every_protocol_are_logged_with_user_vhost_and_peer() {
    let broker = Broker::start();
    let api = Api::of(&broker);
    api.put("vhosts/shop", json!({}));
    api.put("users/ada", json!({ "password": PASSWORD, "tags": "" }));
    api.put("permissions/shop/ada", json!({ "configure": "", "write": "", "read": "" }));

    let amqp = Client::try_connect(&format!("amqp://ada:{PASSWORD}@{}/shop", broker.address("amqp"))).unwrap();
    assert!(amqp.try_consume("by-amqp", 1, table! {}).is_err());
    let mut stomp = Stomp::connect_with(&broker, &format!("CONNECT\nhost:shop\nlogin:ada\npasscode:{PASSWORD}\n\n\0"));
    stomp.write(frame("SEND\ndestination:/queue/by-stomp", ""));
    stomp.error("by-stomp");
    let login = Connect { username: Some("shop:ada".into()), password: Some(PASSWORD.into()), ..clean("by-mqtt") };
    let mut device = Device::connect(&broker, login);
    device.send(Packet::Publish(Box::new(message("t", "x", AtMostOnce))));
    device.dismissal();

    for mark in ["by-amqp", "by-stomp", "by-mqtt"] {
        let line = eventually(mark, || broker.log().lines().find(|line| line.contains(mark)).map(str::to_owned));
        assert!(["ada", "shop", "127.0.0.1:"].iter().all(|part| line.contains(part)), "{line}");
    }
}

#[test]
fn json_log_quotes_a_text_once() {
    let mut broker = Broker::stopped(Settings::default().env("CROSSDOCK_LOG__FORMAT", "json"));
    broker.launch();
    let records = |broker: &Broker| -> Vec<Value> {
        broker.log().lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    };
    for protocol in ["amqp", "mqtt", "stomp"] {
        let listener =
            eventually("the listener", || records(&broker).into_iter().find(|it| it["protocol"] == protocol));
        let mut socket = std::net::TcpStream::connect(listener["address"].as_str().unwrap()).unwrap();
        std::io::Write::write_all(&mut socket, b"AMQP\0\0\x09\x01 and then nothing that makes sense\n").unwrap();
    }
    let is_refusal = |record: &&Value| record["message"].as_str().is_some_and(|text| text.starts_with("refusing"));
    eventually_eq(|| records(&broker).iter().filter(is_refusal).count(), 3);
    for record in records(&broker) {
        let mut texts = record.as_object().unwrap().values().filter_map(Value::as_str);
        assert!(texts.all(|text| !text.starts_with('"')), "{record}");
    }
}
