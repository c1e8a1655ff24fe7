use crossdock_tests::{Broker, run_example};

use super::device::*;
use crate::support::{Client, Message};

#[test]
fn an_amqp_service_answers_an_mqtt_caller() {
    let broker = Broker::start();
    let service = Client::connect(&broker);
    service.bound_queue("requests", "amq.topic", "fw.*");
    let mut caller = Device::listening(&broker, clean(""), "answers/a.b", AtLeastOnce);
    let sent = PublishProperties {
        response_topic: Some("answers/a.b".into()),
        correlation_data: Some("call-1".into()),
        content_type: Some("text/plain".into()),
        message_expiry_interval: 600.try_into().ok(),
        user_properties: vec![("unit".into(), "C".into())],
        ..PublishProperties::default()
    };
    caller.offer(Publish { properties: Some(sent), ..message("fw/1.2", "ping", AtLeastOnce) });

    let request = service.consume("requests", 1).expect("ping");
    let found = &request.properties;
    let texts =
        [found.content_type(), found.correlation_id(), found.expiration()].map(|text| text.as_ref().unwrap().as_str());
    assert_eq!((request.routing_key.as_str(), texts), ("fw.1/2", ["text/plain", "call-1", "600000"]));
    assert!(request.header("unit").is_some() && request.header("x-reply-to-topic").is_some());

    let answer =
        Message::new("pong").header("level", 3).with(|properties| properties.with_correlation_id("call-1".into()));
    service.publish("", found.reply_to().as_ref().unwrap().as_str(), answer);
    let got = caller.take();
    assert_eq!((text(&got), got.qos, properties(&got).correlation_data), ("pong", AtLeastOnce, Some("call-1".into())));
    assert_eq!(properties(&got).user_properties, [("level".into(), "3".into())]);
}

#[test]
fn an_mqtt_service_answers_an_amqp_caller() {
    let broker = Broker::start();
    let (caller, mut service) =
        (Client::connect(&broker), Device::listening(&broker, clean(""), "requests", AtLeastOnce));
    caller.queue("answers.1", Default::default());
    caller.publish(
        "amq.topic",
        "requests",
        Message::new("ping").with(|properties| properties.with_reply_to("answers.1".into())),
    );
    let address = properties(&service.take()).response_topic.unwrap();
    service.publish(&address, "pong", AtLeastOnce);
    caller.consume("answers.1", 1).expect("pong");
}

#[test]
fn a_routing_key_that_is_no_topic_is_not_delivered() {
    let broker = Broker::start();
    let (amqp, mut device) = (Client::connect(&broker), Device::listening(&broker, clean(""), "#", AtLeastOnce));
    for (key, text) in [("", "empty"), ("a.#", "hash"), ("a+", "plus"), ("a", "end")] {
        amqp.publish("amq.topic", key, Message::new(text));
    }
    assert!(device.until_end().is_empty());
}

#[test]
fn the_sensor_example_feeds_its_worker() {
    let expected = [
        "sensor sent house/kitchen/temperature: 21.5",
        "sensor sent house/kitchen/humidity: 40",
        "sensor sent house/cellar/temperature: 12.0",
        "worker got house.kitchen.temperature: 21.5",
        "worker got house.cellar.temperature: 12.0",
    ];
    assert_eq!(run_example("sensor", &Broker::start()), expected);
}
