//! MQTT 3.1.1 with a stock client, and 3.1 byte by byte.

use std::io::{Read, Write};
use std::net::TcpStream;

use crossdock_tests::{Broker, Settings, TEST_TIMEOUT};
use rumqttc::{Client, Event, MqttOptions};

use super::device::{AtLeastOnce, Device, socket};

#[test]
fn a_stock_client_gets_all_its_messages_in_order_at_every_qos() {
    let broker = Broker::start();
    for (level, is_clean) in (0..3).flat_map(|level| [(level, true), (level, false)]) {
        let (name, qos) = (format!("{level}-{is_clean}"), rumqttc::qos(level).unwrap());
        let mut options = MqttOptions::new(&name, "127.0.0.1", broker.address("mqtt").port());
        options.set_clean_session(is_clean);
        let (client, mut connection) = Client::new(options, 512);
        client.subscribe(&name, qos).unwrap();
        let sent: Vec<_> = (0..300).map(|number| number.to_string()).collect();
        sent.iter().for_each(|text| client.publish(&name, qos, false, text.as_str()).unwrap());
        let events = std::iter::repeat_with(|| connection.recv_timeout(TEST_TIMEOUT).unwrap().unwrap());
        let messages = events.filter_map(|event| match event {
            Event::Incoming(rumqttc::Packet::Publish(message)) => Some(message.payload),
            _ => None,
        });
        assert_eq!(messages.take(sent.len()).collect::<Vec<_>>(), sent, "{name}");
    }
}

/// All that the broker sends in answer to `bytes`, which must make it close the connection.
fn conversation(broker: &Broker, bytes: &[u8]) -> Vec<u8> {
    let (mut socket, mut answer) = (socket(broker), Vec::new());
    socket.write_all(bytes).unwrap();
    socket.read_to_end(&mut answer).unwrap();
    answer
}

#[test]
fn version_3_1_is_served_and_never_told_of_a_session() {
    let broker = Broker::start();
    Device::anonymous(&broker).retain("t", "x");
    let connect = b"\x10\x0f\0\x06MQIsdp\x03\0\0\0\0\x01a";
    let answer = conversation(&broker, &[&connect[..], b"\x8a\x06\0\x07\0\x01t\0", b"\xe0\0"].concat());
    assert!(answer.starts_with(b"\x20\x02\0\0\x90\x03\0\x07\0"), "{answer:?}");

    Device::anonymous(&broker).publish("t", "y", AtLeastOnce);
    let (mut socket, mut answer) = (socket(&broker), Vec::new());
    socket.write_all(connect).unwrap();
    while !answer.ends_with(b"\x30\x04\0\x01ty") {
        let mut byte = [0];
        socket.read_exact(&mut byte).unwrap();
        answer.extend(byte);
    }
    assert!(answer.starts_with(b"\x20\x02\0\0"), "{answer:?}");
}

#[test]
fn old_versions_are_refused_with_their_own_codes() {
    let broker = Broker::start_with(Settings::default().env("CROSSDOCK_MQTT__MAX_KEEP_ALIVE", "60s"));
    let cases: [(&[u8], &[u8]); 5] = [
        (b"\x10\x0c\0\x04MQTT\x09\x02\0\x09\0\0", b"\x20\x02\0\x01"),
        (b"\x10\x0c\0\x04MQTT\x04\0\0\x09\0\0", b"\x20\x02\0\x02"),
        (b"\x10\x0c\0\x04MQTT\x04\x02\0\x3d\0\0", b"\x20\x02\0\x02"),
        (b"\x10\x0f\0\x04MQTT\x04\x82\0\x09\0\0\0\x01u", b"\x20\x02\0\x04"),
        (b"\x10\x0c\0\x04MQTT\x04\x03\0\x09\0\0", b""),
    ];
    for (connect, expected) in cases {
        assert_eq!(conversation(&broker, connect), expected, "{}", connect.escape_ascii());
    }
}

#[track_caller]
fn exchange(socket: &mut TcpStream, sent: &[u8], expected: &[u8]) {
    socket.write_all(sent).unwrap();
    let mut answer = vec![0; expected.len()];
    socket.read_exact(&mut answer).unwrap();
    assert_eq!(answer, expected);
}

#[test]
fn packets_of_a_finished_qos_2_exchange_are_answered_again() {
    let broker = Broker::start();
    let mut socket = socket(&broker);
    exchange(&mut socket, b"\x10\x0d\0\x04MQTT\x04\0\0\0\0\x01a", b"\x20\x02\0\0");
    exchange(&mut socket, b"\x62\x02\0\x09", b"\x70\x02\0\x09");
    exchange(&mut socket, b"\x50\x02\0\x07", b"\x62\x02\0\x07");
}

#[test]
fn a_bridge_gets_no_echo_and_sees_what_is_retained() {
    let broker = Broker::start();
    for connect in [&b"\x10\x0d\0\x04MQTT\x84\x02\0\0\0\x01a"[..], b"\x10\x0f\0\x06MQIsdp\x83\x02\0\0\0\x01b"] {
        let mut bridge = socket(&broker);
        exchange(&mut bridge, connect, b"\x20\x02\0\0");
        exchange(&mut bridge, b"\x82\x06\0\x01\0\x01t\0", b"\x90\x03\0\x01\0");
        exchange(&mut bridge, b"\x32\x08\0\x01t\0\x02own", b"\x40\x02\0\x02");
        // Without a payload, it leaves nothing retained for the next round.
        Device::anonymous(&broker).retain("t", "");
        exchange(&mut bridge, b"", b"\x31\x03\0\x01t");
    }
}

#[test]
fn an_old_client_that_publishes_under_sys_stays_connected() {
    let broker = Broker::start();
    let mut socket = socket(&broker);
    exchange(&mut socket, b"\x10\x0d\0\x04MQTT\x04\x02\0\0\0\x01a", b"\x20\x02\0\0");
    exchange(&mut socket, b"\x32\x0b\0\x06$SYS/a\0\x02x", b"\x40\x02\0\x02");
    exchange(&mut socket, b"\xc0\0", b"\xd0\0");
}
