use std::io::Write;

use crossdock_tests::{Broker, Settings};

use super::device::*;
use crate::support::{Client, table};

#[test]
fn a_mistake_gets_its_reason_and_ends_only_that_connection() {
    let broker = Broker::start();
    let mut bystander = Device::listening(&broker, clean(""), "t", AtLeastOnce);
    let deep = "a/".repeat(30_000);
    let mistakes: [(&[u8], u8); 7] = [
        (b"\x30\xff\xff\xff\x7f", 0x95),
        (b"\x30\x04\0\x01#\0", 0x90),
        (b"\x30\x07\0\x01t\x03\x23\x01\0", 0x94),
        (b"\x30\x06\0\0\x03\x23\0\x01", 0x82),
        (b"\x82\x08\0\x01\0\0\x02a#\0", 0x8F),
        (b"\x82\x10\0\x01\0\0\x0a$share/g/t\x04", 0x82),
        (b"\xc0\x01\0", 0x81),
    ];
    for (bytes, reason) in mistakes {
        let mut device = Device::anonymous(&broker);
        device.socket.write_all(bytes).unwrap();
        assert_eq!(device.dismissal(), reason, "{}", bytes.escape_ascii());
    }
    let mut device = Device::anonymous(&broker);
    device.send(Packet::Publish(Box::new(message(&deep, "x", AtMostOnce))));
    assert_eq!(device.dismissal(), 0x90);
    Device::anonymous(&broker).publish("t", "end", AtLeastOnce);
    assert!(bystander.until_end().is_empty());
}

#[test]
fn a_refused_login_says_why() {
    let broker = Broker::start();
    let login = |user: &str, password: &'static str| Connect {
        username: Some(user.into()),
        password: Some(password.into()),
        ..clean("")
    };
    let scram = Connect { auth_method: Some("SCRAM-SHA-1".into()), ..clean("") };
    for (connect, reason) in
        [(login("/:guest", "guest"), 0), (login("guest", "x"), 0x86), (login("no:guest", "guest"), 0x87), (scram, 0x8C)]
    {
        assert_eq!(Device::try_connect(&broker, connect).connack.reason_code as u8, reason);
    }
}

#[test]
fn a_message_over_the_clients_maximum_packet_size_is_skipped() {
    let broker = Broker::start();
    let small = Connect { max_packet_size: 20.try_into().ok(), receive_max: Some(ID), ..kept("a") };
    let (mut device, mut publisher) = (Device::listening(&broker, small, "t", AtLeastOnce), Device::anonymous(&broker));
    ["thirteen long", "twelve bytes", "end"].into_iter().for_each(|text| publisher.publish("t", text, AtLeastOnce));
    assert_eq!(device.until_end(), ["twelve bytes"]);
}

#[test]
fn the_configured_caps_are_announced() {
    let settings = Settings::default().env("CROSSDOCK_MQTT__MAX_KEEP_ALIVE", "60s");
    let broker = Broker::start_with(settings.env("CROSSDOCK_MQTT__MAX_SESSION_EXPIRY", "10s"));
    for (keep_alive, told) in [(0, Some(60)), (60, None), (61, Some(60))] {
        let connack = Device::connect(&broker, Connect { keep_alive, ..kept("a") }).connack;
        assert_eq!((connack.server_keepalive_sec, connack.session_expiry_interval_secs), (told, Some(10)));
    }
}

#[test]
fn a_full_queue_refuses_a_message_and_frees_its_identifier() {
    let broker = Broker::start();
    let amqp = Client::connect(&broker);
    amqp.queue("full", table! { "x-max-length" => 1, "x-overflow" => "reject-publish" });
    amqp.bind("full", "amq.topic", "t");
    let mut device = Device::connect(&broker, kept("a"));
    device.publish("t", "fits", AtLeastOnce);
    assert_eq!([AtLeastOnce, ExactlyOnce].map(|qos| device.offer(message("t", "x", qos))), [0x97; 2]);
    amqp.purge("full");
    device.publish("t", "fits", ExactlyOnce);
    assert_eq!(amqp.depth("full"), 1);
}

#[test]
fn a_subscriber_at_qos_0_that_stops_reading_loses_the_oldest() {
    let broker = Broker::start();
    let (mut stalled, mut publisher) =
        (Device::listening(&broker, clean(""), "t", AtMostOnce), Device::anonymous(&broker));
    let megabyte = "x".repeat(1 << 20);
    (0..180).for_each(|_| publisher.publish("t", &megabyte, AtMostOnce));
    publisher.publish("t", "end", AtMostOnce);
    let got = std::iter::repeat_with(|| stalled.receive()).take_while(|message| message.payload != "end").count();
    assert!((127..180).contains(&got), "{got}");
}

#[test]
fn a_stopping_broker_says_so() {
    let mut broker = Broker::start();
    let device = Device::listening(&broker, kept("a"), "t", AtLeastOnce);
    broker.restart();
    assert_eq!(device.dismissal(), 0x8B);
}
