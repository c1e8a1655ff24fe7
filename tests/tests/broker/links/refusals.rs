//! Messages that a destination does not take, and destinations that take none.

use std::collections::BTreeSet;

use crossdock_tests::{Broker, eventually, eventually_eq};
use serde_json::{Value, json};

use super::{
    LOCAL_URI, PATH, await_depth, await_failure, await_messages, await_state, federate, remote_broker, shovel,
};
use crate::mqtt::device::{AtLeastOnce, Device, Publish, PublishProperties, message};
use crate::support::api::{Api, PASSWORD};
use crate::support::wire::{METHOD, Wire, content, frame, method};
use crate::support::{Client, numbered, table};

const MAX_MESSAGE_SIZE: &str = "CROSSDOCK_LIMITS__MAX_MESSAGE_SIZE";

fn to_exchange(exchange: &str, prefetch: u16) -> Value {
    json!({ "dest-queue": null, "dest-exchange": exchange, "src-prefetch-count": prefetch })
}

#[test]
fn unroutable_messages_stay_at_the_source_and_hold_up_no_others() {
    let near = Broker::start();
    let remote = Broker::start();
    let api = Api::of(&near);
    let url = remote.amqp_url();
    for (from, to, source, target) in [(LOCAL_URI, &*url, &near, &remote), (&url, LOCAL_URI, &remote, &near)] {
        let source_api = Api::of(source);
        let source = Client::connect(source);
        let target = Client::connect(target);
        source.bound_queue("in", "amq.topic", "#");
        target.bound_queue("known", "amq.direct", "known");
        for text in numbered(0..20) {
            source.publish("amq.topic", "known", text.as_str());
            source.publish("amq.topic", "new", text);
        }
        api.put(PATH, shovel(from, to, to_exchange("amq.direct", 4)));
        await_depth(&target, "known", 20);
        eventually_eq(|| api.column("shovels", "refused"), json!([20]));
        await_failure(&api, "unroutable");
        await_messages(&source_api, "in", 20);

        target.bound_queue("new", "amq.direct", "new");
        await_messages(&source_api, "in", 0);
        assert_eq!(BTreeSet::from_iter(target.drain("new")), BTreeSet::from_iter(numbered(0..20)));
        assert_eq!(target.drain("known"), numbered(0..20));
        api.delete(PATH);
    }
}

#[test]
fn message_that_is_too_large_waits_alone_until_the_destination_takes_it() {
    let near = Broker::start();
    let mut remote = remote_broker();
    remote.settings = remote.settings.clone().env(MAX_MESSAGE_SIZE, 1000);
    remote.restart();
    let api = Api::of(&near);
    let source = Client::connect(&near);
    source.queue("in", table! { "x-queue-type" => "quorum", "x-delivery-limit" => 1 });
    source.send("in", numbered(0..25));
    source.send("in", [vec![b'x'; 2000]]);
    source.send("in", numbered(25..50));
    api.put(PATH, shovel(LOCAL_URI, &remote.amqp_url(), json!({})));
    await_messages(&api, "in", 1);
    await_failure(&api, "larger than");
    assert_eq!(Client::connect(&remote).drain("out"), numbered(0..50));
    assert!(near.log().contains("a link keeps messages that its destination refuses"));

    remote.settings = remote.settings.clone().env(MAX_MESSAGE_SIZE, 3000);
    remote.restart();
    await_depth(&Client::connect(&remote), "out", 1);
    await_messages(&api, "in", 0);
}

#[test]
fn message_with_a_forbidden_key_is_found_among_others() {
    let near = Broker::start();
    let remote = Broker::start();
    let api = Api::of(&near);
    let source = Client::connect(&near);
    let target = Client::connect(&remote);
    Api::of(&remote).add_user("link", "");
    Api::of(&remote)
        .put("topic-permissions/%2F/link", json!({ "exchange": "amq.topic", "write": "^open", "read": "" }));
    source.bound_queue("in", "amq.topic", "#");
    target.bound_queue("out", "amq.topic", "#");
    for (number, text) in numbered(10..40).into_iter().enumerate() {
        source.publish("amq.topic", if number == 15 { "closed" } else { "open" }, text);
    }
    let uri = format!("amqp://link:{PASSWORD}@{}", remote.address("amqp"));
    api.put(PATH, shovel(LOCAL_URI, &uri, to_exchange("amq.topic", 100)));
    await_messages(&api, "in", 1);
    await_failure(&api, "closed");
    assert_eq!(BTreeSet::from_iter(target.drain("out")).len(), 29);
}

#[test]
fn source_stays_connected_while_the_destination_is_away() {
    let near = Broker::start();
    let mut remote = remote_broker();
    let api = Api::of(&near);
    let source = Client::connect(&near);
    api.put(PATH, shovel(&near.amqp_url(), &remote.amqp_url(), json!({})));
    await_state(&api, "running");
    let connections = api.column("connections", "name");
    remote.kill();
    source.send("in", ["kept"]);
    await_failure(&api, "cannot connect");
    remote.resume();
    await_depth(&Client::connect(&remote), "out", 1);
    await_state(&api, "running");
    assert_eq!(api.column("connections", "name"), connections);
}

#[test]
fn message_near_its_delivery_limit_is_taken_over_and_still_arrives() {
    let mut near = Broker::start();
    let remote = Broker::start();
    let source = Client::connect(&remote);
    source.queue("in", table! { "x-queue-type" => "quorum" });
    source.bind("in", "amq.topic", "#");
    source.publish("amq.topic", "key", "tired");
    for _ in 0..10 {
        eventually("the message", || source.get("in")).requeue();
    }
    Api::of(&near).put(PATH, shovel(&remote.amqp_url(), LOCAL_URI, to_exchange("amq.direct", 10)));
    await_messages(&Api::of(&remote), "in", 0);

    near.crash_and_restart();
    let target = Client::connect(&near);
    target.bound_queue("out", "amq.direct", "key");
    let arrived = target.consume("out", 1).expect("tired");
    assert_eq!((arrived.routing_key.as_str(), arrived.header("x-link-routing-key")), ("key", None));
}

/// The fanout exchange "news" with the queue "free", and "full", which has room for one message.
fn with_a_full_queue(broker: &Broker) -> Client {
    let client = Client::connect(broker);
    client.exchange("news", "fanout", table! {});
    client.bound_queue("free", "news", "");
    client.bound_queue("full", "news", "");
    let limit = json!({ "max-length": 1, "overflow": "reject-publish" });
    Api::of(broker).put("policies/%2F/limit", json!({ "pattern": "^full$", "definition": limit }));
    client
}

#[test]
fn full_queue_multiplies_no_federated_message_in_another() {
    let down = Broker::start();
    let up = Broker::start();
    let api = Api::of(&down);
    let near = with_a_full_queue(&down);
    let remote = Client::connect(&up);
    federate(&down, &up.amqp_url(), json!({}));
    for text in numbered(0..30) {
        remote.publish("news", "", text);
    }
    await_depth(&near, "free", 30);
    eventually_eq(|| api.column("federation-links", "status"), json!(["blocked"]));
    assert!(down.log().contains("a link is blocked"));

    api.delete("policies/%2F/limit");
    await_depth(&near, "full", 30);
    assert_eq!(near.drain("free"), numbered(0..30));
    eventually_eq(|| api.column("federation-links", "status"), json!(["running"]));
}

#[test]
fn full_queue_of_another_broker_costs_few_copies() {
    let near = Broker::start();
    let remote = Broker::start();
    let api = Api::of(&near);
    let source = Client::connect(&near);
    let target = with_a_full_queue(&remote);
    source.queue("in", table! {});
    source.send("in", numbered(10..60));
    api.put(PATH, shovel(LOCAL_URI, &remote.amqp_url(), to_exchange("news", 100)));
    await_state(&api, "blocked");
    Api::of(&remote).delete("policies/%2F/limit");
    await_depth(&target, "full", 50);
    assert!(target.depth("free") < 110, "{} copies of 50", target.depth("free"));
}

#[test]
fn alarm_at_the_destination_is_shown() {
    let near = Broker::start();
    let mut remote = Broker::start();
    Client::connect(&remote).queue("out", table! {});
    remote.settings = remote.settings.clone().env("CROSSDOCK_STORAGE__DISK_FREE_FLOOR", "1000 TB");
    remote.restart();
    let api = Api::of(&near);
    let source = Client::connect(&near);
    source.queue("in", table! {});
    source.send("in", numbered(0..10));
    api.put(PATH, shovel(LOCAL_URI, &remote.amqp_url(), json!({})));
    await_state(&api, "blocked");
    await_failure(&api, "low on disk");
}

#[test]
fn keys_and_properties_that_are_no_text_cross_byte_for_byte() {
    let near = Broker::start();
    let remote = Broker::start();
    let api = Api::of(&near);
    let properties = b"\x04\0\x02\xff\0";
    for (from, to, source, target) in
        [(LOCAL_URI, &*remote.amqp_url(), &near, &remote), (&remote.amqp_url(), LOCAL_URI, &remote, &near)]
    {
        Client::connect(source).bound_queue("in", "amq.fanout", "");
        let reader = Client::connect(target);
        reader.bound_queue("out", "amq.topic", "#");
        let publish = frame(METHOD, 1, b"\0\x3c\0\x28\0\0\x0aamq.fanout\x03k\xff\xfe\0");
        let mut writer = Wire::connect(source);
        writer.send([publish, content(properties, b"body")].concat());
        api.put(PATH, shovel(from, to, to_exchange("amq.topic", 10)));
        await_depth(&reader, "out", 1);
        api.delete(PATH);

        let mut wire = Wire::connect(target);
        wire.send(method!(1, Basic::Get { queue: "out", no_ack: true }));
        assert!(wire.next_frame().windows(4).any(|bytes| bytes == b"\x03k\xff\xfe"));
        assert_eq!(wire.next_content(), (properties.to_vec(), b"body".to_vec()));
    }
}

#[test]
fn longest_mqtt_expiry_crosses() {
    let near = Broker::start();
    let remote = Broker::start();
    Client::connect(&near).bound_queue("in", "amq.topic", "t");
    let properties = PublishProperties { message_expiry_interval: u32::MAX.try_into().ok(), ..Default::default() };
    Device::anonymous(&near).offer(Publish { properties: Some(properties), ..message("t", "x", AtLeastOnce) });
    Api::of(&near).put(PATH, shovel(LOCAL_URI, &remote.amqp_url(), json!({})));
    await_depth(&Client::connect(&remote), "out", 1);
}

#[test]
fn consumer_timeout_of_the_source_does_not_end_a_waiting_shovel() {
    let broker = Broker::start();
    let api = Api::of(&broker);
    let client = with_a_full_queue(&broker);
    client.queue("in", table! { "x-consumer-timeout" => 1 });
    client.send("in", numbered(0..10));
    api.put(PATH, shovel(LOCAL_URI, LOCAL_URI, to_exchange("news", 100)));
    await_state(&api, "blocked");
    api.delete("policies/%2F/limit");
    await_depth(&client, "full", 10);
    assert_eq!(client.drain("free"), numbered(0..10));
}
