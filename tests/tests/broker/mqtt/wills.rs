use std::time::{Duration, Instant};

use crossdock_tests::Broker;
use rmqtt_codec::v5::{Disconnect, DisconnectReasonCode, LastWill};

use super::device::*;

/// Its will says its client id.
pub(super) fn with_will(connect: Connect, delay: u32) -> Connect {
    let will = LastWill {
        qos: AtLeastOnce,
        retain: true,
        topic: "wills".into(),
        message: connect.client_id.to_string().into(),
        will_delay_interval_sec: Some(delay),
        correlation_data: None,
        message_expiry_interval: None,
        content_type: Some("text/plain".into()),
        user_properties: Vec::new(),
        is_utf8_payload: None,
        response_topic: None,
    };
    Connect { last_will: Some(will), ..connect }
}

fn wills_so_far(broker: &Broker, watcher: &mut Device) -> Vec<String> {
    Device::anonymous(broker).publish("wills", "end", AtLeastOnce);
    watcher.until_end()
}

#[test]
fn a_will_is_published_unless_the_client_says_a_plain_goodbye() {
    let broker = Broker::start();
    let mut watcher = Device::listening(&broker, clean(""), "wills", AtLeastOnce);
    let device = |id| Device::connect(&broker, with_will(clean(id), 3600));
    device("polite").disconnect();
    device("lost").vanish();
    device("asked").disconnect_with(Disconnect::new(DisconnectReasonCode::DisconnectWithWillMessage));
    let _replaced = [device("replaced"), Device::connect(&broker, clean("replaced"))];
    assert_eq!(wills_so_far(&broker, &mut watcher), ["lost", "asked", "replaced"]);

    let got = Device::listening(&broker, clean(""), "wills", AtLeastOnce).take();
    assert_eq!((text(&got), got.retain), ("replaced", true));
    assert_eq!(properties(&got).content_type.as_deref(), Some("text/plain"));
}

#[test]
fn a_silent_client_is_dropped_and_its_will_published() {
    let broker = Broker::start();
    let mut watcher = Device::listening(&broker, clean(""), "wills", AtLeastOnce);
    let start = Instant::now();
    let silent = Device::connect(&broker, Connect { keep_alive: 1, ..with_will(clean("silent"), 0) });
    assert_eq!((silent.dismissal(), text(&watcher.take())), (0x8D, "silent"));
    assert!(start.elapsed() >= Duration::from_millis(1500));
}

#[test]
fn a_delayed_will_waits_for_its_time_or_the_end_of_its_session() {
    let mut broker = Broker::start();
    let mut watcher = Device::listening(&broker, kept("watcher"), "wills", AtLeastOnce);
    for id in ["back", "restarted"] {
        Device::connect(&broker, with_will(kept(id), 3000)).vanish();
    }
    Device::connect(&broker, kept("back")).disconnect();
    let start = Instant::now();
    Device::connect(&broker, with_will(kept("gone"), 1)).vanish();
    assert_eq!(text(&watcher.take()), "gone");
    assert!(start.elapsed() >= Duration::from_millis(990));
    watcher.disconnect();

    broker.restart();
    let mut watcher = Device::connect(&broker, kept("watcher"));
    assert!(wills_so_far(&broker, &mut watcher).is_empty());
    ["back", "restarted"].into_iter().for_each(|id| Device::connect(&broker, clean(id)).disconnect());
    assert_eq!(wills_so_far(&broker, &mut watcher), ["restarted"]);
}

#[test]
fn the_wills_of_connected_clients_are_published_after_a_crash() {
    let mut broker = Broker::start();
    Device::connect(&broker, with_will(clean("polite"), 0)).disconnect();
    let mut connected = Device::connect(&broker, with_will(clean("connected"), 0));
    connected.ping();
    Device::listening(&broker, kept("watcher"), "wills", AtLeastOnce).disconnect();

    broker.crash_and_restart();
    let mut watcher = Device::connect(&broker, kept("watcher"));
    assert_eq!(text(&watcher.take()), "connected");
    assert!(wills_so_far(&broker, &mut watcher).is_empty());
}
