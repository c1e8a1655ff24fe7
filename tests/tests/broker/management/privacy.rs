//! Private queues: one client cannot reach another's, even where its permissions match the name.

use crossdock_tests::{Broker, eventually_eq};
use lapin::options::QueueDeclareOptions;
use serde_json::json;

use super::{connect_as, log_in};
use crate::mqtt::device::{AtLeastOnce, Connect, Device, clean, kept, options, text};
use crate::support::api::{Api, PASSWORD};
use crate::support::stomp::Stomp;
use crate::support::{Client, assert_refused, table, wait};

const SESSION: &str = "mqtt-subscription-meter-7qos1";
const NOT_AUTHORIZED: u8 = 0x87;

/// With the login `fleet`, which confines each device to the topics under its client id.
fn start_with_fleet() -> (Broker, Api) {
    let broker = Broker::start();
    let api = Api::of(&broker);
    let own = r"^devices\.{client_id}\.";
    api.add_user("fleet", "management");
    api.put("topic-permissions/%2F/fleet", json!({ "exchange": "amq.topic", "write": own, "read": own }));
    (broker, api)
}

fn of_fleet(connect: Connect) -> Connect {
    Connect { username: Some("fleet".into()), password: Some(PASSWORD.into()), ..connect }
}

fn leave_message_for_meter(broker: &Broker) {
    Device::listening(broker, of_fleet(kept("meter-7")), "devices/meter-7/#", AtLeastOnce).disconnect();
    eventually_eq(|| Api::of(broker).get(&format!("queues/%2F/{SESSION}"))["consumers"].clone(), 0);
    Device::anonymous(broker).publish("devices/meter-7/key", "private", AtLeastOnce);
}

#[test]
fn user_put_without_a_password_has_none() {
    let broker = Broker::start();
    let api = Api::of(&broker);
    api.add_user("app", "");
    connect_as(&broker, "app").disconnect();
    api.put("users/app", json!({ "tags": "" }));
    for password in [PASSWORD, ""] {
        assert!(log_in(&broker, "app", password, "%2F").is_err());
    }
}

#[test]
fn client_id_reaches_only_its_own_level_of_a_topic() {
    let (broker, _) = start_with_fleet();
    let subscribe =
        |id, filter| Device::connect(&broker, of_fleet(clean(id))).subscribe_with(filter, options(AtLeastOnce), 0);
    for (id, filter) in [
        ("*", "devices/+/#"),
        ("+", "devices/+/#"),
        ("meter-7.key", "devices/meter-7/key/#"),
        ("meter-7/key", "devices/meter-7/key/#"),
        ("meter/7", "devices/meter.7/#"),
    ] {
        assert_eq!(subscribe(id, filter), NOT_AUTHORIZED, "{id}");
    }
    assert_eq!(subscribe("meter.7", "devices/meter.7/#"), AtLeastOnce as u8);
}

#[test]
fn device_cannot_reach_the_session_of_another_over_any_protocol() {
    let (broker, api) = start_with_fleet();
    leave_message_for_meter(&broker);
    let _member = Device::listening(&broker, clean("backend"), "$share/all/devices/#", AtLeastOnce);
    api.add_user("device", "");
    api.permit("device", [r"^(mqtt-subscription-|amq\.topic$)"; 3]);

    for user in ["fleet", "device"] {
        let thief = connect_as(&broker, user);
        for queue in [SESSION, "mqtt-subscription-$share/all/devices/#-shared"] {
            assert_refused(thief.try_consume(queue, 0, table! {}), 403, "MQTT session");
            assert_refused(wait(thief.new_channel().channel.basic_get(queue.into(), Default::default())), 403, "MQTT");
            assert_refused(
                wait(thief.new_channel().channel.queue_purge(queue.into(), Default::default())),
                403,
                "MQTT",
            );
            assert_refused(
                wait(thief.new_channel().channel.queue_delete(queue.into(), Default::default())),
                403,
                "MQTT",
            );
        }
        let ahead = thief.try_queue("mqtt-subscription-meter-8qos1", QueueDeclareOptions::durable(), table! {});
        assert_refused(ahead, 403, "MQTT session");
        let mut stomp = Stomp::connect_with(
            &broker,
            &format!("CONNECT\naccept-version:1.2\nlogin:{user}\npasscode:{PASSWORD}\n\n\0"),
        );
        stomp.write(format!("SUBSCRIBE\nid:1\ndestination:/amq/queue/{SESSION}\n\n\0"));
        stomp.expect("ERROR");
    }

    let thief = Api::as_user(&broker, "fleet", PASSWORD);
    let queue = format!("queues/%2F/{SESSION}");
    assert_eq!(thief.status("GET", &format!("{queue}/messages")), 401);
    assert_eq!(
        thief.call("POST", &format!("{queue}/get"), json!({ "count": 1, "ackmode": "ack_requeue_false" })).0,
        401
    );
    thief.put("traces/%2F/all", json!({ "pattern": "" }));
    Device::anonymous(&broker).publish("devices/meter-7/key", "traced", AtLeastOnce);
    assert_eq!(thief.get("traces/%2F/all/events")["events"], json!([]));
    assert_eq!(text(&Device::connect(&broker, of_fleet(kept("meter-7"))).take()), "private");
}

#[test]
fn narrowed_topic_permission_ends_only_the_subscriptions_that_needed_it() {
    let (broker, api) = start_with_fleet();
    let mut kept_on = Device::listening(&broker, of_fleet(clean("a")), "devices/a/state", AtLeastOnce);
    let cut_off = Device::listening(&broker, of_fleet(kept("b")), "devices/b/#", AtLeastOnce);
    let state = r"^devices\.{client_id}\.state$";
    api.put("topic-permissions/%2F/fleet", json!({ "exchange": "amq.topic", "write": state, "read": state }));
    cut_off.dismissal();
    assert_eq!(Device::try_connect(&broker, of_fleet(kept("b"))).connack.reason_code as u8, NOT_AUTHORIZED);
    Device::anonymous(&broker).publish("devices/a/state", "on", AtLeastOnce);
    assert_eq!(text(&kept_on.take()), "on");
}

#[test]
fn operators_and_shovels_reach_a_session() {
    let (broker, api) = start_with_fleet();
    leave_message_for_meter(&broker);
    api.add_user("support", "monitoring");
    api.permit("support", ["", "", "^mqtt-subscription-"]);
    for operator in [&api, &Api::as_user(&broker, "support", PASSWORD)] {
        assert_eq!(operator.get(&format!("queues/%2F/{SESSION}/messages"))["messages"][0]["payload"], "private");
    }
    api.add_user("mover", "");
    let source = format!("amqp://mover:{PASSWORD}@{}", broker.address("amqp"));
    let shovel = json!({ "src-uri": source, "src-queue": SESSION, "dest-uri": "amqp://", "dest-queue": "saved" });
    let client = Client::connect(&broker);
    client.queue("saved", table! {});
    api.put("parameters/shovel/%2F/save", json!({ "value": shovel }));
    client.consume("saved", 0).expect("private");
}

#[test]
fn nobody_else_browses_moves_or_traces_an_exclusive_queue() {
    let broker = Broker::start();
    let api = Api::of(&broker);
    let owner = Client::connect(&broker);
    owner.queue("shared", table! {});
    api.put("traces/%2F/before", json!({ "pattern": "" }));
    owner.try_queue("mine", QueueDeclareOptions::exclusive(), table! {}).unwrap();
    api.put("traces/%2F/after", json!({ "pattern": "" }));
    owner.send("mine", ["one-time code"]);
    for (method, path, body) in [
        ("GET", "queues/%2F/mine/messages", json!(null)),
        ("GET", "queues/%2F/mine/messages/0-0", json!(null)),
        ("POST", "queues/%2F/mine/get", json!({ "count": 1, "ackmode": "ack_requeue_true" })),
        ("POST", "queues/%2F/mine/messages/move", json!({ "all": true, "to_queue": "shared" })),
        ("PUT", "traces/%2F/one", json!({ "queue": "mine" })),
    ] {
        let (status, answer) = api.call(method, path, body);
        assert!(status == 400 && answer["reason"].as_str().unwrap().contains("exclusive"), "{path}: {answer}");
    }
    assert_eq!(owner.drain("mine"), ["one-time code"]);
    owner.delete_queue("mine");
    for trace in ["before", "after"] {
        assert_eq!(api.get(&format!("traces/%2F/{trace}/events"))["events"], json!([]));
    }
}

#[test]
fn topic_permission_also_guards_stomp_subscriptions_and_dead_letter_keys() {
    let broker = Broker::start();
    let api = Api::of(&broker);
    let own = r"^devices\.{username}\.";
    api.add_user("eve", "");
    api.put("topic-permissions/%2F/eve", json!({ "exchange": "amq.topic", "write": own, "read": own }));
    Stomp::connect(&broker)
        .call("SUBSCRIBE\nid:1\ndestination:/topic/devices.ann.#\ndurable:true\nauto-delete:false", "");
    let eve = connect_as(&broker, "eve");
    let names = api.column("queues", "name");
    assert_refused(eve.try_consume(names[0].as_str().unwrap(), 0, table! {}), 403, "devices.ann.#");

    let declare = |key: &str| {
        let arguments = table! { "x-dead-letter-exchange" => "amq.topic", "x-dead-letter-routing-key" => key };
        eve.try_queue("relay", QueueDeclareOptions::durable(), arguments)
    };
    assert_refused(declare("devices.ann.open"), 403, "devices.ann.open");
    declare("devices.eve.dead").unwrap();
}

#[test]
fn stomp_connection_that_the_broker_closes_uses_up_no_attempt() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.queue("jobs", table! { "x-delivery-limit" => 0 });
    client.queue("other", table! {});
    client.send("jobs", ["job"]);
    let mut stomp = Stomp::connect(&broker);
    stomp.call("SUBSCRIBE\nid:1\ndestination:/amq/queue/other", "");
    stomp.write("SUBSCRIBE\nid:2\ndestination:/amq/queue/jobs\nack:client\n\n\0");
    stomp.message("job");
    Api::of(&broker).delete("queues/%2F/other");
    stomp.expect("ERROR");
    client.consume("jobs", 0).expect("job");
}
