//! What crosses a bridge, and how it arrives.

use crossdock_tests::{Broker, eventually};
use serde_json::json;

use super::far::{Line, Visitor, rumqttd};
use super::{BridgeFile, await_field, await_subscribed, heard};
use crate::mqtt::device::*;
use crate::support::api::Api;
use crate::support::{Client, NOTHING};

const BOTH_WAYS: &str = "topics = [{ pattern = 'chat/#', direction = 'both' }]";

#[test]
fn topics_cross_in_their_direction_and_change_their_prefix_and_nothing_echoes() {
    let far = rumqttd();
    let mut visitor = Visitor::listening(far, "#");
    let topics = "notifications = 'local'\ntopics = [
        { pattern = 'up/#' },
        { pattern = '#', local_prefix = 'local/', remote_prefix = 'sites/7/' },
        { pattern = 'set/+', direction = 'in', local_prefix = 'here/', remote_prefix = 'orders/7/' },
        { pattern = 'chat/#', direction = 'both' },
    ]";
    let near = BridgeFile::new(far, topics).start();
    let mut device = Device::anonymous(&near);
    for topic in ["private", "here/set/a", "up/a.b", "local/power"] {
        device.publish(topic, "out", AtLeastOnce);
    }
    assert_eq!([visitor.heard(), visitor.heard()], ["up/a.b out", "sites/7/power out"]);

    let mut listener = Device::listening(&near, clean(""), "#", AtLeastOnce);
    for topic in ["up/b", "orders/8/set/lamp", "orders/7/set/lamp"] {
        visitor.publish(topic, "in");
        assert_eq!(visitor.heard(), format!("{topic} in"));
    }
    assert_eq!(heard(&mut listener), "here/set/lamp in");

    // rumqttd knows no bridges, so it sends each message back.
    for _ in 0..2 {
        device.publish("chat/room", "near", AtLeastOnce);
        assert_eq!([heard(&mut listener), visitor.heard()], ["chat/room near"; 2]);
        visitor.publish("chat/room", "far");
        assert_eq!([heard(&mut listener), visitor.heard()], ["chat/room far"; 2]);
    }
}

#[test]
fn retained_messages_stay_retained_in_every_version() {
    for version in ["3.1", "3.1.1", "5"] {
        let far = Broker::start();
        let mut near = Broker::start();
        Device::anonymous(&near).retain("chat/near/before", "kept");
        Device::anonymous(&far).retain("chat/far/before", "kept");
        let file = BridgeFile::new(far.address("mqtt"), &format!("protocol = '{version}'\n{BOTH_WAYS}"));
        near.settings = file.settings();
        near.restart();
        await_subscribed(&far);
        Device::anonymous(&near).retain("chat/near/after", "kept");
        Device::anonymous(&far).retain("chat/far/after", "kept");
        for broker in [&near, &far] {
            let api = Api::of(broker);
            let count = || api.get("mqtt/retained/%2F").to_string().matches("\"chat/").count();
            eventually("all four to be retained", || (count() == 4).then_some(()));
        }
    }
}

#[test]
fn version_5_keeps_properties_and_other_protocols_cross_too() {
    let far = Broker::start();
    let near = BridgeFile::new(far.address("mqtt"), &format!("protocol = '5'\n{BOTH_WAYS}")).start();
    await_subscribed(&far);
    let sent = PublishProperties {
        content_type: Some("text/plain".into()),
        user_properties: vec![("unit".into(), "kW".into())],
        ..PublishProperties::default()
    };
    let mut listeners = [&near, &far].map(|broker| Device::listening(broker, clean(""), "chat/#", AtLeastOnce));
    for broker in [&near, &far] {
        Device::anonymous(broker)
            .offer(Publish { properties: Some(sent.clone()), ..message("chat/a", "1", AtLeastOnce) });
        for listener in &mut listeners {
            assert_eq!(properties(&listener.take()), sent);
        }
    }
    Client::connect(&near).publish("amq.topic", "chat.a", "end");
    for listener in &mut listeners {
        assert_eq!(listener.until_end(), NOTHING);
    }
}

#[test]
fn message_that_is_too_large_for_the_other_side_holds_up_no_other() {
    let far = Broker::start();
    let file = BridgeFile::new(far.address("mqtt"), &format!("max_packet_size = 100\n{BOTH_WAYS}"));
    let near = Broker::start_with(file.settings().env("CROSSDOCK_LIMITS__MAX_MESSAGE_SIZE", 1000));
    await_subscribed(&far);
    for (from, to, sizes) in [(&near, &far, &[200][..]), (&far, &near, &[2000, 1 << 20])] {
        let mut listener = Device::listening(to, clean(""), "chat/#", AtLeastOnce);
        let mut sender = Device::anonymous(from);
        for &size in sizes {
            sender.publish("chat/a", &"x".repeat(size), AtLeastOnce);
        }
        sender.publish("chat/a", "end", AtLeastOnce);
        assert_eq!(listener.until_end(), NOTHING);
    }
    await_field(&near, "refused", json!(3));
}

#[test]
fn sys_topics_can_go_out_under_another_name_but_cannot_come_in() {
    let far = Broker::start();
    let mut listener = Device::listening(&far, clean(""), "site/#", AtMostOnce);
    let topics = "topics = [
        { pattern = 'version', local_prefix = '$SYS/broker/', remote_prefix = 'site/' },
        { pattern = '#', direction = 'in', local_prefix = '$SYS/', remote_prefix = 'forged/' },
    ]";
    let file = BridgeFile::new(far.address("mqtt"), topics);
    let near = Broker::start_with(file.settings().env("CROSSDOCK_MQTT__SYS_INTERVAL", "1h"));
    assert!(heard(&mut listener).starts_with("site/version crossdock version"));
    Device::anonymous(&far).publish("forged/broker/uptime", "0", AtLeastOnce);
    await_field(&near, "refused", json!(1));
}

#[test]
fn qos_0_can_be_kept_from_waiting_for_a_connection() {
    let far = Broker::start();
    let line = Line::to(far.address("mqtt"));
    let near =
        BridgeFile::new(line.address, "queue_qos0 = false\nstart = 'once'\ntopics = [{ pattern = '#' }]").start();
    await_field(&near, "state", json!("terminated"));
    let mut listener = Device::listening(&far, clean(""), "up", AtLeastOnce);
    let mut device = Device::anonymous(&near);
    device.publish("up", "stale", AtMostOnce);
    device.publish("up", "confirmed", AtLeastOnce);
    line.mend();
    Api::of(&near).delete("bridges/vhost/%2F/cloud/restart");
    await_subscribed(&far);
    device.publish("up", "end", AtMostOnce);
    assert_eq!(listener.until_end(), ["confirmed"]);
}
