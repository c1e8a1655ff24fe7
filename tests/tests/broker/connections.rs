//! The handshake, logins and heartbeats.

use std::time::{Duration, Instant};

use crossdock_tests::Broker;
use serde_json::json;

use crate::support::api::Api;
use crate::support::wire::{GREETING, HEARTBEAT, NO_PROPERTIES, Wire, content, frame, method, reply, sized};
use crate::support::{Client, assert_refused};

#[test]
fn greeting_lists_mechanisms_and_capabilities() {
    let broker = Broker::start();
    let mut wire = Wire::dial(&broker);
    wire.send(GREETING);
    let start = reply!(wire, Connection::Start);

    let mechanisms = start.mechanisms.to_string();
    for mechanism in ["PLAIN", "AMQPLAIN", "ANONYMOUS"] {
        assert!(mechanisms.split(' ').any(|offered| offered == mechanism), "{mechanisms}");
    }
    let capabilities = start.server_properties.inner()["capabilities"].as_field_table().unwrap().inner();
    for name in ["publisher_confirms", "basic.nack", "consumer_cancel_notify", "connection.blocked"] {
        assert_eq!(capabilities.get(name), Some(&true.into()), "{name}");
    }
}

fn amqplain(password: &[u8]) -> Vec<u8> {
    [b"\x05LOGINS", &sized(b"guest")[..], b"\x08PASSWORDS", &sized(password)].concat()
}

#[test]
fn amqplain_logs_in() {
    let broker = Broker::start();
    let mut wire = Wire::greeted(&broker);
    wire.log_in("AMQPLAIN", &amqplain(b"guest"));
    wire.open(131_072, 0);
    wire.send(method!(1, Queue::Declare { queue: "jobs" }));
    assert_eq!(reply!(wire, Queue::DeclareOk).queue.as_str(), "jobs");
}

#[test]
fn wrong_login_is_refused_with_403() {
    let broker = Broker::start();
    for (mechanism, response) in
        [("PLAIN", &b"\0guest\0guess"[..]), ("PLAIN", b"\0stranger\0guest"), ("AMQPLAIN", &amqplain(b"guess"))]
    {
        let mut wire = Wire::greeted(&broker);
        wire.log_in(mechanism, response);
        assert_eq!(reply!(wire, Connection::Close).reply_code, 403);
    }
}

#[test]
fn unknown_vhost_is_refused_with_530() {
    let broker = Broker::start();
    assert_refused(Client::try_connect(&format!("amqp://{}/elsewhere", broker.address("amqp"))), 530, "elsewhere");
}

#[test]
fn channel_number_can_be_used_again_and_a_close_is_answered() {
    let broker = Broker::start();
    let mut wire = Wire::connect(&broker);
    wire.send(method!(1, Channel::Close { reply_code: 200u16 }));
    reply!(wire, Channel::CloseOk);
    wire.send(method!(1, Channel::Open));
    reply!(wire, Channel::OpenOk);
    wire.send(method!(0, Connection::Close { reply_code: 200u16 }));
    reply!(wire, Connection::CloseOk);
    wire.stop_sending();
    assert_eq!(wire.read_to_end(), b"");
}

#[test]
fn pipelined_nowait_methods_take_effect_in_order_without_replies() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    let mut wire = Wire::connect(&broker);
    let script = [
        method!(1, Exchange::Declare { exchange: "events", kind: "fanout", nowait: true }),
        method!(1, Queue::Declare { queue: "audit", durable: true, nowait: true }),
        method!(1, Queue::Bind { queue: "audit", exchange: "events", nowait: true }),
        method!(1, Basic::Publish { exchange: "events" }),
        content(NO_PROPERTIES, b"hello"),
        method!(0, Connection::Close { reply_code: 200u16 }),
    ];
    wire.send(script.concat());
    reply!(wire, Connection::CloseOk);
    client.consume("audit", 0).expect("hello");
}

#[test]
fn heartbeats_keep_an_idle_connection_and_their_absence_ends_it() {
    let broker = Broker::start();
    let mut wire = Wire::connect_tuned(&broker, 131_072, 1);
    let heartbeat = frame(HEARTBEAT, 0, b"");
    let start = Instant::now();
    while start.elapsed() < Duration::from_millis(3200) {
        assert_eq!(wire.next_frame(), heartbeat);
        wire.send(&heartbeat);
    }
    wire.send(method!(1, Basic::Qos));
    reply!(wire, Basic::QosOk);

    let last_sent = Instant::now();
    wire.read_to_end();
    assert!(last_sent.elapsed() >= Duration::from_secs(1), "dropped after {:?}", last_sent.elapsed());
}

#[test]
fn client_that_has_closed_is_left_to_hang_up_and_may_close_again() {
    let broker = Broker::start();
    let mut wire = Wire::connect(&broker);
    for _ in 0..3 {
        wire.send(method!(1, Basic::Qos));
        wire.send(method!(0, Connection::Close { reply_code: 200u16 }));
        while !format!("{:?}", wire.next_method()).contains("CloseOk") {}
    }
    wire.stop_sending();
    assert_eq!(wire.read_to_end(), b"");
}

#[test]
fn closes_that_cross_are_both_answered() {
    let broker = Broker::start();
    let mut wire = Wire::connect(&broker);
    wire.send([method!(1, Channel::Open), method!(0, Connection::Close { reply_code: 200u16 })].concat());
    reply!(wire, Connection::Close);
    reply!(wire, Connection::CloseOk);
}

#[test]
fn new_secret_leaves_the_connection_open() {
    let broker = Broker::start();
    let mut wire = Wire::connect(&broker);
    wire.send(method!(0, Connection::UpdateSecret { new_secret: "renewed", reason: "it was due" }));
    reply!(wire, Connection::UpdateSecretOk);
    wire.send(method!(1, Basic::Qos));
    reply!(wire, Basic::QosOk);
}

#[test]
fn anonymous_client_is_guest_while_that_has_its_first_password() {
    let broker = Broker::start();
    let mut wire = Wire::greeted(&broker);
    wire.log_in("ANONYMOUS", b"");
    wire.open(131_072, 0);

    Api::of(&broker).put("users/guest", json!({ "password": "another", "tags": "administrator" }));
    let mut wire = Wire::greeted(&broker);
    wire.log_in("ANONYMOUS", b"");
    assert_eq!(reply!(wire, Connection::Close).reply_code, 403);
}

#[test]
fn refused_login_is_explained_only_to_a_client_with_the_capability() {
    let broker = Broker::start();
    let mut wire = Wire::greeted(&broker);
    wire.send(method!(0, Connection::StartOk { mechanism: "PLAIN", response: "\0guest\0guess" }));
    assert_eq!(wire.read_to_end(), b"");
}

#[test]
fn greeting_names_the_cluster_as_the_api_does() {
    let broker = Broker::start();
    let api = Api::of(&broker);
    let assert_alike = || {
        let mut wire = Wire::dial(&broker);
        wire.send(GREETING);
        let properties = reply!(wire, Connection::Start).server_properties;
        let name = properties.inner()["cluster_name"].as_long_string().unwrap().to_string();
        assert_eq!(api.get("cluster-name")["name"], name);
    };
    assert_alike();
    api.put("cluster-name", json!({ "name": "shop-eu" }));
    assert_alike();
}
