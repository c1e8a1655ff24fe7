//! Sessions that come with RabbitMQ's definitions.

use crossdock_tests::Broker;
use serde_json::{Value, json};

use super::device::*;
use crate::support::Client;
use crate::support::api::Api;

fn import(broker: &Broker, queue: &str, queue_type: &str, key: &str, arguments: Value) {
    let queue_arguments = json!({ "x-queue-type": queue_type, "x-expires": 86_400_000 });
    let definitions = json!({
        "queues": [{ "vhost": "/", "name": queue, "durable": true, "arguments": queue_arguments }],
        "bindings": [{ "vhost": "/", "source": "amq.topic", "destination": queue, "destination_type": "queue",
                       "routing_key": key, "arguments": arguments }],
    });
    Api::of(broker).post("definitions", definitions);
}

#[test]
fn an_imported_session_keeps_its_messages_and_subscriptions() {
    for queue_type in ["classic", "quorum"] {
        let mut broker = Broker::start();
        let options = json!({ "x-mqtt-subscription-opts": { "qos": 1, "no-local": false, "id": 7 } });
        import(&broker, "mqtt-subscription-aqos1", queue_type, "valves.*.open", options);
        Device::anonymous(&broker).publish("valves/1/open", "collected", AtLeastOnce);

        let mut device = Device::connect(&broker, kept("a"));
        let collected = device.take();
        assert_eq!((device.connack.session_present, text(&collected), collected.qos), (true, "collected", AtLeastOnce));
        assert_eq!(properties(&collected).subscription_ids, [7.try_into().unwrap()]);
        device.disconnect();

        broker.restart();
        let mut publisher = Device::anonymous(&broker);
        publisher.publish("valves/2/open", "later", AtLeastOnce);
        let mut device = Device::connect(&broker, kept("a"));
        assert_eq!(text(&device.take()), "later");
        assert_eq!(device.unsubscribe("valves/+/open"), 0);
        assert_eq!(publisher.offer(message("valves/3/open", "x", AtLeastOnce)), 0x10);
    }
}

#[test]
fn the_queue_of_qos_0_subscriptions_is_merged_into_the_session() {
    let broker = Broker::start();
    import(&broker, "mqtt-subscription-aqos0", "classic", "news.#", json!({}));
    let mut publisher = Device::anonymous(&broker);
    publisher.publish("news/1", "collected", AtLeastOnce);
    let mut device = Device::connect(&broker, kept("a"));
    publisher.publish("news/2", "end", AtLeastOnce);
    assert_eq!((device.connack.session_present, device.until_end()), (true, vec!["collected".to_owned()]));
    assert!(!Client::connect(&broker).has_queue("mqtt-subscription-aqos0"));
}

#[test]
fn a_clean_start_discards_an_imported_session() {
    let broker = Broker::start();
    for queue in ["mqtt-subscription-aqos0", "mqtt-subscription-aqos1"] {
        import(&broker, queue, "classic", "t", json!({}));
    }
    let mut device = Device::connect(&broker, clean("a"));
    assert!(!device.connack.session_present);
    assert_eq!(device.offer(message("t", "x", AtLeastOnce)), 0x10);
}
