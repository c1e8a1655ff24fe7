//! A bridge whose line, broker or node fails.

use crossdock_tests::{Broker, CommandLine, eventually, start_cluster};
use serde_json::json;

use super::far::{Line, Visitor, rumqttd};
use super::{BridgeFile, STATE, await_field, await_subscribed, heard};
use crate::mqtt::device::*;
use crate::support::api::Api;
use crate::support::{Client, numbered};

const UP: &str = "topics = [{ pattern = 'up/#' }]";

#[test]
fn messages_wait_in_order_while_the_far_side_is_down_and_over_a_crash() {
    let far = rumqttd();
    let line = Line::to(far);
    let mut visitor = Visitor::listening(far, "up/#");
    let file = BridgeFile::new(line.address, &format!("notifications = 'local'\n{UP}"));
    let mut near = file.start();
    let mut device = Device::anonymous(&near);
    for text in numbered(0..100) {
        device.publish("up/count", &text, AtLeastOnce);
    }
    near.crash_and_restart();
    await_field(&near, "retrying", json!(true));
    await_field(&near, "pending", json!(100));
    line.mend();
    for text in numbered(0..100) {
        assert_eq!(visitor.heard(), format!("up/count {text}"));
    }
    await_field(&near, "pending", json!(0));
    await_field(&near, "forwarded", json!(100));
    let listed = CommandLine::at(&near, &["links"]).succeed();
    assert!(
        ["bridge", "cloud", "running", &format!("mqtt://{}", line.address)].iter().all(|it| listed.contains(it)),
        "{listed}"
    );
    CommandLine::at(&near, &["links", "restart", "bridge", "cloud"]).succeed();
}

#[test]
fn both_brokers_are_told_whether_the_bridge_is_up() {
    let far = Broker::start();
    let line = Line::to(far.address("mqtt"));
    let mut near = BridgeFile::new(line.address, UP).start();
    let mut watchers = [&near, &far].map(|broker| Device::listening(broker, clean(""), STATE, AtLeastOnce));
    assert_eq!(text(&watchers[0].take()), "0");
    for (change, state) in [(Line::mend as fn(&Line), "1"), (Line::cut, "0"), (Line::mend, "1")] {
        change(&line);
        for watcher in &mut watchers {
            // The near broker's first state may come twice: as it is published, and as a retained message.
            while text(&watcher.take()) != state {}
        }
    }
    near.terminate();
    assert_eq!(text(&watchers[1].take()), "0");
}

#[test]
fn qos_2_arrives_once_although_its_answer_was_lost_in_a_crash() {
    let far = Broker::start();
    let line = Line::to(far.address("mqtt"));
    line.mend();
    let file = BridgeFile::new(
        line.address,
        "topics = [{ pattern = 'up/#', qos = 2 }, { pattern = 'down/#', direction = 'in', qos = 2 }]",
    );
    let mut near = file.start();
    await_subscribed(&far);
    Client::connect(&near).bound_queue("got", "amq.topic", "down.#");
    let mut listener = Device::listening(&far, clean(""), "up/#", AtLeastOnce);
    line.lose_answers();
    Device::anonymous(&near).publish("up/a", "once", ExactlyOnce);
    Device::anonymous(&far).publish("down/a", "once", ExactlyOnce);
    assert_eq!(heard(&mut listener), "up/a once");
    near.kill();
    line.cut();
    line.mend();
    near.resume();
    Device::anonymous(&near).publish("up/a", "end", ExactlyOnce);
    assert_eq!(heard(&mut listener), "up/a end");
    Device::anonymous(&far).publish("down/a", "end", ExactlyOnce);
    assert_eq!(Client::connect(&near).consume("got", 0).finish(2), ["once", "end"]);
}

#[test]
fn next_address_takes_over() {
    let [first, second] = [Broker::start(), Broker::start()];
    let line = Line::to(first.address("mqtt"));
    line.mend();
    let near = BridgeFile::new(format!("{}, {}", line.address, second.address("mqtt")), UP).start();
    await_subscribed(&first);
    let mut listener = Device::listening(&second, clean(""), "up/#", AtLeastOnce);
    line.cut();
    Device::anonymous(&near).publish("up/a", "1", AtLeastOnce);
    assert_eq!(heard(&mut listener), "up/a 1");
    line.mend();
    await_field(&near, "uri", json!(format!("mqtt://{}", line.address)));
}

#[test]
fn lazy_bridge_connects_for_enough_messages_and_rests_again() {
    let far = Broker::start();
    let near =
        BridgeFile::new(far.address("mqtt"), &format!("start = 'lazy'\nthreshold = 2\nidle_timeout = '50ms'\n{UP}"))
            .start();
    let mut listener = Device::listening(&far, clean(""), "up/#", AtLeastOnce);
    let mut device = Device::anonymous(&near);
    device.publish("up/a", "1", AtLeastOnce);
    await_field(&near, "state", json!("idle"));
    listener.ping();
    device.publish("up/a", "end", AtLeastOnce);
    assert_eq!(listener.until_end(), ["1"]);
    await_field(&near, "state", json!("idle"));
}

#[test]
fn cluster_runs_a_bridge_once_and_moves_it_with_its_backlog() {
    let far = Broker::start();
    let line = Line::to(far.address("mqtt"));
    let file = BridgeFile::new(line.address, UP);
    let mut nodes = start_cluster(|_| file.settings());
    let mut listener = Device::listening(&far, clean(""), "up/#", AtLeastOnce);
    for (node, text) in nodes.iter().zip(["1", "2", "3"]) {
        Device::anonymous(node).publish("up/a", text, AtLeastOnce);
    }
    let owner = eventually("one node to run the bridge", || {
        let names = Api::of(&nodes[0]).column("bridges", "node");
        (1..=3).position(|id| names == json!([format!("crossdock@{id}")]))
    });
    nodes[owner].terminate();
    line.mend();
    let survivor = &nodes[(owner + 1) % 3];
    Device::anonymous(survivor).publish("up/a", "end", AtLeastOnce);
    assert_eq!(listener.until_end(), ["1", "2", "3"]);
    await_field(survivor, "state", json!("running"));
}

#[test]
fn before_mqtt_5_one_qos_2_message_is_in_flight() {
    let far = Broker::start();
    let line = Line::to(far.address("mqtt"));
    line.mend();
    let near = BridgeFile::new(line.address, "topics = [{ pattern = 'up/#', qos = 2 }]").start();
    await_subscribed(&far);
    let mut listener = Device::listening(&far, clean(""), "up/#", AtLeastOnce);
    line.lose_answers();
    let mut device = Device::anonymous(&near);
    device.publish("up/a", "1", ExactlyOnce);
    assert_eq!(heard(&mut listener), "up/a 1");
    device.publish("up/a", "2", ExactlyOnce);
    await_field(&near, "pending", json!(2));
    Device::anonymous(&far).publish("up/a", "between", AtLeastOnce);
    assert_eq!(heard(&mut listener), "up/a between");
    line.cut();
    line.mend();
    assert_eq!(heard(&mut listener), "up/a 2");
}

#[test]
fn full_queue_repeats_only_the_message_that_it_refuses() {
    let far = Broker::start();
    let line = Line::to(far.address("mqtt"));
    line.mend();
    let near = BridgeFile::new(line.address, "topics = [{ pattern = 'down/#', direction = 'in', qos = 1 }]").start();
    await_subscribed(&far);
    let client = Client::connect(&near);
    client.bound_queue("full", "amq.topic", "down.full");
    client.bound_queue("healthy", "amq.topic", "down.healthy");
    let limit = json!({ "pattern": "full", "definition": { "max-length": 0, "overflow": "reject-publish" } });
    Api::of(&near).put("policies/%2F/small", limit);
    line.cut();
    await_field(&near, "retrying", json!(true));
    let mut device = Device::anonymous(&far);
    device.publish("down/healthy", "once", AtLeastOnce);
    device.publish("down/full", "late", AtLeastOnce);
    line.mend();
    eventually("some attempts", || (Api::of(&near).column("bridges", "received")[0].as_u64() > Some(5)).then_some(()));
    Api::of(&near).delete("policies/%2F/small");
    assert_eq!(client.consume("full", 0).finish(1), ["late"]);
    assert_eq!(client.drain("healthy"), ["once"]);
}

#[test]
fn retained_message_that_changed_during_an_outage_wins_on_a_two_way_topic() {
    let far = Broker::start();
    let line = Line::to(far.address("mqtt"));
    let near = BridgeFile::new(line.address, "topics = [{ pattern = 'chat/#', direction = 'both', qos = 1 }]").start();
    Device::anonymous(&far).retain("chat/a", "old");
    Device::anonymous(&near).retain("chat/a", "new");
    let mut listener = Device::listening(&near, clean(""), "chat/end", AtLeastOnce);
    line.mend();
    await_subscribed(&far);
    Device::anonymous(&far).publish("chat/end", "end", AtLeastOnce);
    assert_eq!(heard(&mut listener), "chat/end end");
    for broker in [&near, &far] {
        assert_eq!(heard(&mut Device::listening(broker, clean(""), "chat/a", AtLeastOnce)), "chat/a new");
    }
}
