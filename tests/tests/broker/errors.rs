//! Well-formed calls that are wrong get RabbitMQ's codes, and a text that points at the mistake.

use crossdock_tests::Broker;
use lapin::options::ExchangeDeclareOptions;

use crate::support::wire::{Closed, NO_PROPERTIES, Wire, content, method, publish, reply};
use crate::support::{Client, assert_refused, table};

/// Sends each mistake on a connection of its own, with a queue `jobs` and an internal exchange `inner` in place.
#[track_caller]
fn assert_all_close(expected: Closed, mistakes: &[(Vec<u8>, &str)]) {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.queue("jobs", table! {});
    let internal = ExchangeDeclareOptions { internal: true, ..Default::default() };
    client.try_exchange("inner", "fanout", internal, table! {}).unwrap();

    for (number, (mistake, mention)) in mistakes.iter().enumerate() {
        let mut wire = Wire::connect(&broker);
        wire.send(mistake);
        let (closed, text) = wire.refusal();
        assert!(closed == expected && text.contains(mention), "mistake {number} ({mention}): {closed:?} {text}");
    }
}

fn publish_to(exchange: &str) -> Vec<u8> {
    [method!(1, Basic::Publish { exchange: exchange }), content(NO_PROPERTIES, b"x")].concat()
}

#[test]
fn reserved_things_are_403() {
    assert_all_close(
        Closed::Channel(403),
        &[
            (method!(1, Queue::Declare { queue: "amq.own" }), "amq."),
            (method!(1, Exchange::Declare { exchange: "amq.own", kind: "direct" }), "amq."),
            (method!(1, Exchange::Delete { exchange: "amq.topic" }), "amq."),
            (method!(1, Queue::Bind { queue: "jobs", exchange: "" }), "default"),
            (publish_to("inner"), "inner"),
        ],
    );
}

#[test]
fn missing_things_are_404() {
    let mistakes = [
        method!(1, Queue::Declare { queue: "absent", passive: true }),
        method!(1, Exchange::Declare { exchange: "absent", passive: true }),
        method!(1, Queue::Bind { queue: "absent", exchange: "amq.topic" }),
        method!(1, Queue::Bind { queue: "jobs", exchange: "absent" }),
        method!(1, Exchange::Bind { destination: "absent", source: "amq.topic" }),
        method!(1, Queue::Purge { queue: "absent" }),
        method!(1, Basic::Get { queue: "absent" }),
        method!(1, Basic::Consume { queue: "absent" }),
        publish_to("absent"),
    ];
    assert_all_close(Closed::Channel(404), &mistakes.map(|mistake| (mistake, "absent")));
}

#[test]
fn contradictions_are_406() {
    assert_all_close(
        Closed::Channel(406),
        &[
            (method!(1, Exchange::Declare { exchange: "inner", kind: "topic", internal: true }), "type"),
            (method!(1, Queue::Declare { queue: "new", arguments: table! { "x-queue-type" => "quorum" } }), "durable"),
            (
                method!(
                    1,
                    Queue::Bind { queue: "jobs", exchange: "amq.match", arguments: table! { "x-match" => "some" } }
                ),
                "x-match",
            ),
            (method!(1, Basic::Ack { delivery_tag: 41u64 }), "41"),
            (method!(1, Basic::Reject { delivery_tag: 42u64 }), "42"),
            (method!(1, Tx::Commit), "transaction"),
            ([method!(1, Confirm::Select), method!(1, Tx::Select)].concat(), "confirm"),
            (method!(1, Basic::Consume { queue: "amq.rabbitmq.reply-to" }), "reply"),
            (publish("jobs", b"\x01\x00\x05never", b""), "expiration"),
            (publish("jobs", b"\x00\x10\x05admin", b""), "user_id"),
        ],
    );
}

#[test]
fn reused_consumer_tag_is_530() {
    let consume = method!(1, Basic::Consume { queue: "jobs", consumer_tag: "twin" });
    assert_all_close(Closed::Connection(530), &[(consume.repeat(2), "twin")]);
}

#[test]
fn immediate_flag_is_540() {
    let immediate = method!(1, Basic::Publish { routing_key: "jobs", immediate: true });
    assert_all_close(Closed::Connection(540), &[([immediate, content(NO_PROPERTIES, b"x")].concat(), "immediate")]);
}

#[test]
fn channel_error_names_the_method_and_spares_the_connection() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.queue("jobs", table! {});
    let mut wire = Wire::connect(&broker);
    wire.send(method!(1, Queue::Purge { queue: "absent" }));
    wire.send(publish("jobs", NO_PROPERTIES, b"sent before the client heard"));
    let close = reply!(wire, Channel::Close);
    assert_eq!((close.reply_code, close.class_id, close.method_id), (404, 50, 30));

    wire.send([method!(1, Channel::CloseOk), method!(1, Channel::Open)].concat());
    reply!(wire, Channel::OpenOk);
    wire.send(publish("jobs", NO_PROPERTIES, b"afterwards"));
    client.consume("jobs", 0).expect("afterwards");
}

#[test]
fn error_about_the_longest_name_still_fits_its_frame() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    let name = "é".repeat(127);
    assert_refused(client.try_consume(&name, 0, table! {}), 404, "ééé");
}
