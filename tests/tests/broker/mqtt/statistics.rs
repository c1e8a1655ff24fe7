//! The `$SYS/broker` topics.

use crossdock_tests::{Broker, Settings};

use super::device::*;
use crate::support::NOTHING;
use crate::support::api::Api;

fn start(interval: &str) -> Broker {
    Broker::start_with(Settings::default().env("CROSSDOCK_MQTT__SYS_INTERVAL", interval))
}

/// Reads until each topic under `$SYS/broker` has had its text.
#[track_caller]
fn await_figures(device: &mut Device, expected: &[(&str, &str)]) {
    let deadline = std::time::Instant::now() + crossdock_tests::TEST_TIMEOUT;
    let mut missing = expected.to_vec();
    while !missing.is_empty() {
        assert!(std::time::Instant::now() < deadline, "these never came: {missing:?}");
        let message = device.receive();
        missing.retain(|&(topic, value)| (&*message.topic, text(&message)) != (&format!("$SYS/broker/{topic}"), value));
    }
}

#[test]
fn there_are_none_by_default() {
    let broker = Broker::start();
    Device::listening(&broker, clean(""), "$SYS/#", AtMostOnce).ping();
}

#[test]
fn new_subscriber_gets_them_at_once_and_nothing_is_stored() {
    let broker = start("1h");
    let mut device = Device::listening(&broker, kept("probe"), "$SYS/+/version", AtLeastOnce);
    let message = device.receive();
    assert!(message.retain && message.qos == AtMostOnce && text(&message).starts_with("crossdock version "));
    device.ping();
    let api = Api::of(&broker);
    assert_eq!(api.column("queues", "messages"), serde_json::json!([0]));
}

#[test]
fn what_is_stored_is_counted_right_after_a_start() {
    let mut broker = start("1h");
    Device::anonymous(&broker).retain("door", "open");
    broker.restart();
    let mut device = Device::listening(&broker, clean(""), "$SYS/#", AtMostOnce);
    await_figures(&mut device, &[("retained messages/count", "1")]);
}

#[test]
fn figures_follow_what_clients_do_and_no_wildcard_reaches_them() {
    let broker = start("100ms");
    Device::listening(&broker, kept("away"), "work", AtLeastOnce).disconnect();
    let mut all = Device::listening(&broker, clean("all"), "#", AtMostOnce);
    let mut exporter = Device::listening(&broker, clean("exporter"), "$SYS/#", AtMostOnce);
    let mut sender = Device::anonymous(&broker);
    sender.retain("work", "end");
    assert_eq!(all.until_end(), NOTHING);
    let expected = [
        ("clients/connected", "3"),
        ("clients/disconnected", "1"),
        ("clients/total", "4"),
        ("subscriptions/count", "3"),
        ("publish/messages/received", "1"),
        ("publish/bytes/received", "3"),
        ("retained messages/count", "1"),
        ("store/messages/count", "2"),
    ];
    await_figures(&mut exporter, &expected);
    all.ping();
    all.disconnect();
    await_figures(&mut exporter, &[("clients/connected", "2"), ("subscriptions/count", "2")]);
}
