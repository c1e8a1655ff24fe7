//! Which queues a destination stands for, and how long they live.

use crossdock_tests::Broker;

use crate::support::stomp::{Stomp, frame};
use crate::support::{Client, table};

const DURABLE: &str = "durable:true\nauto-delete:false";

/// What RabbitMQ 4.2 calls the queue of a subscription to the topic `news` with the id 1. Version 0.1.0 used the name
/// for that key of any exchange.
const SHORT_NAME: &str = "stomp-subscription-7whgzwrHHBdP6lXLi09vXA";

#[test]
fn topic_and_exchange_subscribers_each_get_a_copy() {
    let broker = Broker::start();
    let mut client = Stomp::connect(&broker);
    client.call("SUBSCRIBE\nid:topic\ndestination:/topic/eu.*", "");
    client.call("SUBSCRIBE\nid:direct\ndestination:/exchange/amq.direct/a%2Fb", "");
    let mut other = Stomp::connect(&broker);
    other.subscribe("/topic/#");
    for destination in ["/topic/us.ny", "/topic/eu.fr"] {
        client.send(destination, &[destination]);
        other.message(destination);
    }
    assert_eq!(client.message("/topic/eu.fr").header("destination"), "/topic/eu.fr");
    client.send("/exchange/amq.direct/a%2Fb", &["routed"]);
    let routed = client.message("routed");
    assert_eq!([routed.header("subscription"), routed.header("destination")], ["direct", "/exchange/amq.direct/a%2Fb"]);
}

#[test]
fn queue_of_a_subscription_goes_with_it_and_is_not_left_by_a_failure() {
    let broker = Broker::start();
    let (amqp, mut client) = (Client::connect(&broker), Stomp::connect(&broker));
    client.subscribe("/topic/t\nx-queue-name:mine");
    assert!(amqp.has_queue("mine"));
    client.call("UNSUBSCRIBE\nid:1", "");
    assert!(!amqp.has_queue("mine"));
    client.write(frame(&format!("SUBSCRIBE\nid:1\ndestination:/exchange/absent\nx-queue-name:mine\n{DURABLE}"), ""));
    client.error("absent");
    assert!(!amqp.has_queue("mine"));
}

#[test]
fn durable_subscription_outlasts_a_restart_until_it_is_removed() {
    let mut broker = Broker::start();
    Stomp::connect(&broker).subscribe(&format!("/topic/news\n{DURABLE}"));
    broker.restart();
    let (amqp, queue) = (Client::connect(&broker), SHORT_NAME);
    assert!(amqp.has_queue(queue));

    let mut client = Stomp::connect(&broker);
    client.send("/topic/news", &["while away"]);
    client.subscribe(&format!("/topic/news\n{DURABLE}"));
    client.message("while away");
    client.call(&format!("UNSUBSCRIBE\nid:1\n{DURABLE}"), "");
    assert!(!amqp.has_queue(queue));
}

#[test]
fn deleted_queue_ends_its_subscribers_and_comes_back_for_its_senders() {
    let broker = Broker::start();
    let (amqp, mut sender, mut subscriber) =
        (Client::connect(&broker), Stomp::connect(&broker), Stomp::connect(&broker));
    subscriber.subscribe("/queue/q");
    sender.send("/queue/q", &["before"]);
    subscriber.message("before");
    amqp.delete_queue("q");
    assert_eq!(subscriber.error("deleted").header("subscription"), "1");
    sender.send("/queue/q", &["after"]);
    assert_eq!(amqp.drain("q"), ["after"]);
}

#[test]
fn queue_must_match_its_headers_unless_it_is_used_as_it_is() {
    let broker = Broker::start();
    Client::connect(&broker).queue("q", table! { "x-max-length" => 5 });
    Stomp::connect(&broker).call("SEND\ndestination:/queue/q\nx-max-length:5", "");
    let mut client = Stomp::connect(&broker);
    client.send("/amq/queue/q", &["as it is"]);
    client.write(frame("SEND\ndestination:/queue/q", ""));
    client.error("x-max-length");
}

#[test]
fn id_is_for_one_subscription_at_a_time() {
    let broker = Broker::start();
    let mut client = Stomp::connect(&broker);
    client.subscribe("/topic/a");
    client.write(frame("SUBSCRIBE\nid:1\ndestination:/topic/b", ""));
    client.error("in use");
}

#[test]
fn stream_is_read_from_an_offset() {
    let broker = Broker::start();
    let mut client = Stomp::connect(&broker);
    client.call("SEND\ndestination:/queue/s\nx-queue-type:stream\npersistent:true", "a");
    client.send("/queue/s", &["b", "c"]);
    client.subscribe("/amq/queue/s\nack:client\nprefetch-count:10\nx-stream-offset:offset=1");
    assert_eq!(["b", "c"].map(|text| client.message(text).header("x-stream-offset").to_owned()), ["1", "2"]);
}

fn subscribe_durably(broker: &Broker, exchange: &str) -> Stomp {
    let mut client = Stomp::connect(broker);
    client.subscribe(&format!("/exchange/{exchange}/news\n{DURABLE}"));
    client
}

/// Each exchange has been sent its own name, and its subscription must get nothing else.
fn assert_apart(broker: &Broker, exchanges: &[&str]) {
    let amqp = Client::connect(broker);
    let mut clients: Vec<_> = exchanges.iter().map(|exchange| subscribe_durably(broker, exchange)).collect();
    for (exchange, client) in exchanges.iter().zip(&mut clients) {
        amqp.publish(exchange, "news", "end");
        client.message(exchange);
        client.message("end");
    }
}

#[test]
fn durable_subscriptions_to_different_exchanges_share_no_queue() {
    let (broker, exchanges) = (Broker::start(), ["amq.direct", "amq.topic", "amq.fanout"]);
    for exchange in exchanges {
        subscribe_durably(&broker, exchange).call("DISCONNECT", "");
        Client::connect(&broker).publish(exchange, "news", exchange);
    }
    assert_apart(&broker, &exchanges);
}

#[test]
fn queue_of_an_older_subscription_stays_with_its_exchange() {
    let broker = Broker::start();
    let amqp = Client::connect(&broker);
    amqp.bound_queue(SHORT_NAME, "amq.direct", "news");
    subscribe_durably(&broker, "amq.topic").call("DISCONNECT", "");
    for exchange in ["amq.topic", "amq.direct"] {
        amqp.publish(exchange, "news", exchange);
    }
    assert_eq!(amqp.depth(SHORT_NAME), 1);
    assert_apart(&broker, &["amq.topic", "amq.direct"]);
}

#[test]
fn queue_that_two_subscriptions_share_is_divided() {
    let broker = Broker::start();
    let amqp = Client::connect(&broker);
    for exchange in ["amq.topic", "amq.direct"] {
        amqp.bound_queue(SHORT_NAME, exchange, "news");
        amqp.publish(exchange, "news", exchange);
    }
    assert_apart(&broker, &["amq.direct", "amq.topic"]);
}
