use crossdock_tests::stream::{DELIVER, FIRST, LAST, NEXT, StreamClient, data, entry, fields};
use crossdock_tests::{Broker, Settings, eventually, eventually_eq};
use serde_json::json;

use super::{connect, entries, read, start, texts};
use crate::support::api::Api;
use crate::support::{Client, numbered, table};

/// Publishes a frame that arrives in a later millisecond than any before it. Returns that time.
fn publish_apart(client: &mut StreamClient, texts: Vec<String>) -> u64 {
    crossdock_tests::let_pass(std::time::Duration::from_millis(5));
    client.subscribe(9, "events", NEXT, 1, &[]).unwrap();
    client.publish(0, 0, &entries(texts)).unwrap();
    let time = client.chunk().time;
    client.call(12, fields().raw([9])).unwrap();
    time
}

#[test]
fn each_credit_buys_one_frames_messages_from_wherever_the_subscription_starts() {
    let (mut broker, mut client) = start();
    let times = [0..40, 40..41, 41..100].map(|numbers| publish_apart(&mut client, numbered(numbers)));
    broker.restart();
    let mut client = connect(&broker);
    let starts = [(FIRST, 0, 40), (LAST, 41, 59), ((4, Some(7)), 7, 33), ((5, Some(times[1])), 40, 1)];
    for (id, (start, offset, messages)) in (0..).zip(starts) {
        client.subscribe(id, "events", start, 1, &[]).unwrap();
        let chunk = client.chunk();
        assert_eq!((chunk.subscription, chunk.offset, chunk.messages), (id, offset, messages));
    }
    assert!(!client.has_received(DELIVER));
    client.credit(0, 1);
    assert_eq!(read(&mut client, 1), [(40, "40".into())]);
    assert_eq!(client.subscribe(0, "events", FIRST, 1, &[]), Err(3));
}

#[test]
fn subscription_without_credit_holds_up_no_other() {
    let (broker, mut client) = start();
    let bodies = Vec::from_iter((0..200).map(|number| format!("{number:010000}")));
    client.subscribe(0, "events", FIRST, 0, &[("identifier", "idle")]).unwrap();
    client.subscribe(1, "events", FIRST, 1, &[]).unwrap();
    client.publish(0, 0, &entries(&bodies)).unwrap();
    assert_eq!(texts(read(&mut client, 200)), bodies);
    eventually_eq(|| Api::of(&broker).column("stream/consumers/%2F", "consumed"), json!([0, 200]));
    client.credit(0, 1);
    assert_eq!(texts(read(&mut client, 200)), bodies);
}

#[test]
fn filter_values_are_shared_with_other_protocols() {
    let (broker, mut client) = start();
    let values = ["red", "blue", "", "red"];
    let frame = (0..)
        .zip(values)
        .fold(fields().raw([0]).u32(4), |all, (id, value)| all.u64(id).text(value).raw(entry(data(value))));
    client.send(2, 2, frame);
    client.subscribe(0, "events", FIRST, 1, &[("filter.0", "red"), ("match-unfiltered", "true")]).unwrap();
    assert_eq!(read(&mut client, 3), [(0, "red".into()), (2, "".into()), (3, "red".into())]);
    let reader = Client::connect(&broker);
    reader
        .consume_with("events", 10, table! { "x-stream-offset" => "first", "x-stream-filter" => "blue" })
        .expect("blue");
}

#[test]
fn stored_offset_survives_a_crash_and_goes_with_its_stream() {
    let (mut broker, mut client) = start();
    client.store_offset("events", "reader", 7);
    client.store_offset("events", "reader", 4);
    client.publish(0, 0, &entries(["a confirm, so that they are synced"])).unwrap();
    broker.crash_and_restart();
    let mut client = connect(&broker);
    assert_eq!(["reader", "read"].map(|name| client.stored_offset("events", name)), [Ok(4), Err(19)]);
    client.delete("events").unwrap();
    assert_eq!(client.stored_offset("events", "reader"), Err(2));
    client.create("events", &[]).unwrap();
    assert_eq!(client.stored_offset("events", "reader"), Err(19));
}

#[test]
fn clients_are_told_the_address_that_they_dialled_unless_another_is_set() {
    let (broker, mut client) = start();
    let dialled = broker.address("stream").to_string();
    assert_eq!(
        (client.locate("events"), client.locate("none"), &client.advertised),
        (vec![dialled.clone()], vec![], &dialled)
    );
    let broker = Broker::start_with(Settings::default().env("CROSSDOCK_STREAM__ADVERTISE", "streams.example:15552"));
    let mut client = connect(&broker);
    client.create("events", &[]).unwrap();
    assert_eq!(eventually("a leader", || client.locate("events").pop()), "streams.example:15552");
}
