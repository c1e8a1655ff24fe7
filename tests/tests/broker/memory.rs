//! The memory budget. The tests read its own metrics, since the resident size depends on the allocator.

use std::io::Write;
use std::thread;

use crossdock_tests::{Broker, Settings, eventually, eventually_eq};
use rmqtt_codec::v5::LastWill;
use serde_json::json;

use crate::configuration::assert_refused;
use crate::monitoring::scrape;
use crate::mqtt::device::{self, AtLeastOnce, Connect, Device};
use crate::support::api::Api;
use crate::support::wire::{self, Closed, Wire, content_header, frame, method, reply};
use crate::support::{Client, table};

const MIB: usize = 1 << 20;
const NO_PROPERTIES: &[u8] = &[0, 0];

/// The least that messages of the default size allow.
fn start() -> (Broker, Client) {
    let broker = Broker::start_with(Settings::default().env("CROSSDOCK_MEMORY__LIMIT", "64 MiB"));
    let client = Client::connect(&broker);
    client.queue("jobs", table! {});
    (broker, client)
}

pub(crate) fn used(broker: &Broker, usage: &str) -> usize {
    scrape(broker, "metrics")[&format!("crossdock_memory_used_bytes{{use=\"{usage}\"}}")] as usize
}

/// A consumer that never reads.
fn stalled_consumer(broker: &Broker, queue: &str) -> Wire {
    let mut wire = Wire::connect(broker);
    wire.send(method!(1, Basic::Consume { queue: queue }));
    reply!(wire, Basic::ConsumeOk);
    wire
}

/// A publisher that stops after `sent` bytes of the largest message.
fn stalled_publisher(broker: &Broker, sent: usize) -> Wire {
    let mut wire = Wire::connect(broker);
    wire.send(
        [method!(1, Basic::Publish { routing_key: "jobs" }), content_header(1, 16 * MIB, NO_PROPERTIES)].concat(),
    );
    wire.send(frame(3, 1, &[0; 4000]).repeat(sent / 4000));
    wire
}

#[test]
fn limit_is_a_size_or_a_share_and_must_fit_the_largest_message() {
    let limit = |value| Settings::default().env("CROSSDOCK_MEMORY__LIMIT", value);
    let shown = |settings| scrape(&Broker::start_with(settings), "metrics")["crossdock_memory_limit_bytes"];
    assert_eq!(shown(limit("100 MB")), 1e8);
    assert_eq!((100.0 * shown(limit("80%")) / shown(Settings::default())).round(), 200.0);
    assert_refused(limit("63 MiB"), &["memory.limit", "limits.max_message_size"]);
    assert_refused(limit("101%"), &["memory.limit"]);
}

#[test]
fn large_body_is_shared_by_its_readers() {
    let (broker, client) = start();
    let readers: Vec<_> = (0..10)
        .map(|n| {
            client.bound_queue(&n.to_string(), "amq.fanout", "");
            stalled_consumer(&broker, &n.to_string())
        })
        .collect();
    let body = "0123456".repeat(2 * MIB);
    client.publish("amq.fanout", "", body.clone());

    eventually_eq(|| scrape(&broker, "metrics")["crossdock_messages_unacked"], 10.0);
    assert!(used(&broker, "outgoing") < MIB);
    for mut reader in readers {
        reply!(reader, Basic::Deliver);
        assert!(reader.next_content().1 == body.as_bytes());
    }
}

#[test]
fn many_large_messages_take_turns_and_all_arrive() {
    let (broker, client) = start();
    let message = wire::publish("jobs", NO_PROPERTIES, &vec![0; 8 * MIB]);
    thread::scope(|scope| {
        let send = || {
            let mut wire = Wire::connect(&broker);
            wire.send(&message);
            wire
        };
        let senders: Vec<_> = (0..12).map(|_| scope.spawn(send)).collect();
        eventually("all messages", || {
            assert!(used(&broker, "incoming") <= 48 * MIB);
            (client.depth("jobs") == 12).then_some(())
        });
        drop(senders);
    });
    eventually_eq(|| used(&broker, "incoming"), 0);
}

#[test]
fn publishers_that_stop_halfway_do_not_block_others() {
    let (broker, client) = start();
    let _announcers: Vec<_> = (0..20).map(|_| stalled_publisher(&broker, 0)).collect();
    assert_eq!(used(&broker, "incoming"), 0);
    let _stalled = stalled_publisher(&broker, 12 * MIB);
    eventually("the bytes to count", || (used(&broker, "incoming") > 11 * MIB).then_some(()));

    client.send("jobs", ["x".repeat(2 * MIB)]);
    assert_eq!(client.depth("jobs"), 1);
}

#[test]
fn open_transactions_share_a_quarter_of_the_budget() {
    let (broker, client) = start();
    let message = wire::publish("jobs", NO_PROPERTIES, &vec![0; 10 * MIB]);
    let [mut first, mut second] = [(); 2].map(|()| {
        let mut wire = Wire::connect(&broker);
        wire.send(method!(1, Tx::Select));
        reply!(wire, Tx::SelectOk);
        wire.send(&message);
        eventually("the message to count", || (used(&broker, "transactions") > 10 * MIB).then_some(()));
        wire
    });

    let (closed, text) = second.refusal();
    assert!(closed == Closed::Channel(406) && text.contains("no memory to spare"), "{text}");
    first.send(method!(1, Tx::Commit));
    reply!(first, Tx::CommitOk);
    assert_eq!((client.depth("jobs"), used(&broker, "transactions")), (1, 0));
}

#[test]
fn stalled_consumers_raise_the_alarm_and_are_closed_without_using_up_attempts() {
    let (broker, client) = start();
    let api = Api::of(&broker);
    client.send("jobs", ["waiting"]);
    let queues = ["a", "b", "c", "d"];
    let _stalled = queues.map(|queue| {
        client.queue(queue, table! { "x-delivery-limit" => 0 });
        let consumer = stalled_consumer(&broker, queue);
        Client::connect(&broker).send(queue, ["x".repeat(13 * MIB)]);
        consumer
    });

    broker.await_log(&["memory is short"]);
    assert_eq!(api.call("GET", "health/checks/alarms", json!(null)).1["alarms"][0]["resource"], "memory");
    assert_eq!(api.column("nodes", "mem_alarm"), json!([true]));
    assert_eq!(client.drain("jobs"), ["waiting"]);

    broker.await_log(&["closing a stalled connection"]);
    broker.await_log(&["there is memory again"]);
    client.send("jobs", ["x".repeat(MIB)]);
    let metrics = scrape(&broker, "metrics");
    assert_eq!(metrics["crossdock_messages_ready"] + metrics["crossdock_messages_unacked"], 5.0);
}

#[test]
fn many_http_gets_at_once_are_all_answered_from_the_disk() {
    let (mut broker, client) = start();
    let api = Api::of(&broker);
    api.put("queues/%2F/cold", json!({ "durable": true }));
    let message = json!({
        "routing_key": "cold", "payload": "x".repeat(100_000), "properties": { "delivery_mode": 2 },
    });
    for _ in 0..24 {
        api.post("exchanges/%2F/amq.default/publish", message.clone());
    }
    drop(client);
    broker.restart();

    thread::scope(|scope| {
        for _ in 0..12 {
            scope.spawn(|| {
                let got =
                    Api::of(&broker).post("queues/%2F/cold/get", json!({ "count": 2, "ackmode": "ack_requeue_false" }));
                assert_eq!(got.as_array().unwrap().len(), 2);
            });
        }
    });
    eventually_eq(|| used(&broker, "requests"), 0);
}

#[test]
fn unfinished_message_counts_although_it_is_not_large() {
    let (broker, _client) = start();
    let mut device = Device::anonymous(&broker);
    // A PUBLISH of 49,152 bytes.
    device.socket.write_all(&[&[0x30, 0x80, 0x80, 3][..], &[0; 40_000]].concat()).unwrap();
    eventually_eq(|| used(&broker, "incoming"), 40_004);
    drop(device);
    eventually_eq(|| used(&broker, "incoming"), 0);
}

#[test]
fn large_wills_share_an_eighth_of_the_budget() {
    let settings = Settings::default().env("CROSSDOCK_LIMITS__MAX_MESSAGE_SIZE", "1 MiB");
    let broker = Broker::start_with(settings.env("CROSSDOCK_MEMORY__LIMIT", "16 MiB"));
    let connect = |len| {
        let will = LastWill {
            qos: AtLeastOnce,
            retain: false,
            topic: "wills".into(),
            message: vec![0; len].into(),
            will_delay_interval_sec: None,
            correlation_data: None,
            message_expiry_interval: None,
            content_type: None,
            user_properties: Vec::new(),
            is_utf8_payload: None,
            response_topic: None,
        };
        Device::try_connect(&broker, Connect { last_will: Some(will), ..device::clean("") })
    };
    let devices: Vec<_> = (0..32).map(|_| connect(65_000)).collect();
    assert!(devices.iter().all(|device| device.connack.reason_code as u8 == 0));
    assert_eq!([65_000, 100].map(|len| connect(len).connack.reason_code as u8), [0x97, 0]);
    drop(devices);
    eventually_eq(|| used(&broker, "wills"), 0);
}
