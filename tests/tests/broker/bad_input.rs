//! A broken or stalled client hurts only itself.

use crossdock_tests::Broker;
use fastrand::Rng;

use crate::support::wire::{
    BODY, Closed, GREETING, METHOD, NO_PROPERTIES, Wire, content_header, frame, method, publish, reply, sized,
};
use crate::support::{Client, Message, table};

#[track_caller]
fn assert_still_served(bystander: &Client) {
    bystander.queue("bystander", table! {});
    bystander.send("bystander", ["fine"]);
    assert_eq!(bystander.drain("bystander"), ["fine"]);
}

#[track_caller]
fn assert_all_end_the_connection(codes: &[u16], inputs: &[(&str, Vec<u8>)]) {
    let broker = Broker::start();
    let bystander = Client::connect(&broker);
    for (name, input) in inputs {
        let mut wire = Wire::connect(&broker);
        wire.send(input);
        let (closed, text) = wire.refusal();
        assert!(matches!(closed, Closed::Connection(code) if codes.contains(&code)), "{name}: {closed:?} {text}");
    }
    assert_still_served(&bystander);
}

#[test]
fn other_protocols_are_told_which_one_is_spoken() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    for greeting in [&b"GET / HTTP/1.1\r\n\r\n"[..], b"AMQP\x01\x01\x00\x0A", b"\x16\x03\x01\x00\x05hello"] {
        let mut wire = Wire::dial(&broker);
        wire.send(greeting);
        assert_eq!(wire.read_to_end(), GREETING);
    }
    assert_still_served(&client);
}

#[test]
fn damaged_frames_are_501_or_502() {
    let mut wrong_end = method!(1, Tx::Select);
    *wrong_end.last_mut().unwrap() = 0;
    let declare = |arguments: &[u8]| frame(METHOD, 1, &[b"\0\x32\0\x0A\0\0\x01q\0", arguments].concat());
    let nested = (0..5000).fold(sized(b""), |inner, _| sized(&[b"\x01nF", &inner[..]].concat()));
    assert_all_end_the_connection(
        &[501, 502],
        &[
            ("wrong end marker", wrong_end),
            ("unknown frame type", frame(77, 1, b"")),
            ("frame of 2 GB", vec![METHOD, 0, 1, 0x80, 0, 0, 0, 0]),
            ("half a method id", frame(METHOD, 1, &[0, 50, 0])),
            ("table past the frame's end", declare(&[0, 0, 1, 0])),
            ("unknown value type", declare(&sized(b"\x01n!"))),
            ("NUL in an argument's name", declare(&sized(b"\x02n\0V"))),
            ("NUL in a queue's name", frame(METHOD, 1, b"\0\x32\0\x0A\0\0\x02q\0\0\0\0\0\0")),
            ("tables nested 5000 deep", declare(&nested)),
        ],
    );
}

#[test]
fn refusal_can_name_an_exchange_with_a_nul() {
    let broker = Broker::start();
    let mut wire = Wire::connect(&broker);
    wire.send([frame(METHOD, 1, b"\0\x3C\0\x28\0\0\x02e\0\0\0"), content_header(1, 0, NO_PROPERTIES)].concat());
    let (closed, text) = wire.refusal();
    assert!(matches!(closed, Closed::Channel(404)) && text.contains(r"'e\0'"), "{closed:?} {text}");
}

#[test]
fn content_out_of_sequence_is_505() {
    let begin = method!(1, Basic::Publish);
    let header = content_header(1, 3, NO_PROPERTIES);
    assert_all_end_the_connection(
        &[505],
        &[
            ("header alone", header.clone()),
            ("body alone", frame(BODY, 1, b"abc")),
            ("two publishes", begin.repeat(2)),
            ("two headers", [begin, header.repeat(2)].concat()),
        ],
    );
}

#[test]
fn misused_channels_are_504() {
    assert_all_end_the_connection(
        &[504],
        &[("never opened", method!(9, Tx::Select)), ("opened twice", method!(1, Channel::Open))],
    );
}

#[test]
fn oversized_message_is_refused_on_its_announcement() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    let mut wire = Wire::connect(&broker);
    wire.send([method!(1, Basic::Publish), content_header(1, (16 << 20) + 1, NO_PROPERTIES)].concat());
    let (closed, text) = wire.refusal();
    assert_eq!(closed, Closed::Channel(406), "{text}");
    assert_still_served(&client);
}

#[test]
fn nothing_is_done_for_a_client_that_skips_the_login() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    let mut wire = Wire::greeted(&broker);
    wire.send([method!(1, Channel::Open), method!(1, Queue::Declare { queue: "sneaked", durable: true })].concat());
    wire.stop_sending();
    wire.read_to_end();
    assert!(!client.has_queue("sneaked"));
}

#[test]
fn half_sent_message_is_never_delivered() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.queue("jobs", table! {});
    let mut wire = Wire::connect(&broker);
    wire.send(method!(1, Basic::Publish { routing_key: "jobs" }));
    wire.send([content_header(1, 8, NO_PROPERTIES), frame(BODY, 1, b"half")].concat());
    wire.stop_sending();
    wire.read_to_end();

    client.send("jobs", ["whole"]);
    assert_eq!(client.drain("jobs"), ["whole"]);
}

#[test]
fn client_that_never_speaks_is_dropped() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    let mut mute = Wire::dial(&broker);
    let mut stalled = Wire::greeted(&broker);
    assert_still_served(&client);
    mute.read_to_end();
    stalled.read_to_end();
}

#[test]
fn consumer_that_stops_reading_leaves_the_backlog_to_others() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.queue("bulk", table! {});
    let mut deaf = Wire::connect(&broker);
    deaf.send(method!(1, Basic::Consume { queue: "bulk", no_ack: true }));
    reply!(deaf, Basic::ConsumeOk);
    client.send("bulk", (0..400).map(|_| Message::new(vec![0; 100_000]).transient()));

    assert!(client.get("bulk").is_some(), "all 40 MB went to a consumer that reads nothing");
    assert_still_served(&client);
}

#[test]
fn randomly_damaged_conversations_harm_nobody_else() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    let properties = [&[0x20, 0][..], &sized(&[b"\x02CCA", &sized(b"S\0\0\0\x01q")[..]].concat())].concat();
    let script = [
        method!(1, Queue::Declare { queue: "q", exclusive: true, arguments: table! { "x-retry-delays" => [1] } }),
        method!(1, Queue::Bind { queue: "q", exchange: "amq.topic", routing_key: "#.a" }),
        method!(1, Basic::Consume { queue: "q", arguments: table! { "x-priority" => 1 } }),
        publish("q", &properties, b"body"),
        method!(1, Basic::Nack { multiple: true, requeue: true }),
    ]
    .concat();
    for seed in 0..300 {
        let mut rng = Rng::with_seed(seed);
        let mut damaged = script.clone();
        for _ in 0..rng.u8(1..4) {
            damaged[rng.usize(..script.len())] = rng.u8(..);
        }
        let mut wire = Wire::connect(&broker);
        if wire.try_send(damaged).is_ok() {
            wire.stop_sending();
            wire.read_to_end();
        }
        assert!(!broker.log().contains("panicked at"), "seed {seed}");
    }
    assert_still_served(&client);
}
