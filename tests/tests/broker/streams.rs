//! Streams: offsets, retention and filters.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use crossdock_tests::{Broker, eventually, eventually_eq, let_pass};
use lapin::options::QueueDeclareOptions;
use lapin::types::AMQPValue;

use crate::support::{Client, Field, Inbox, Message, assert_refused, numbered, table};

fn read_from(client: &Client, offset: impl Field) -> Inbox {
    client.consume_with("log", 100, table! { "x-stream-offset" => offset })
}

#[test]
fn reading_removes_nothing_and_each_message_carries_its_offset() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.stream("log", table! {});
    client.send("log", numbered(0..300));
    assert_eq!(read_from(&client, "first").finish(300), numbered(0..300));

    let offsets: Vec<_> =
        read_from(&client, "first").take(3).iter().map(|entry| entry.number("x-stream-offset")).collect();
    assert_eq!(offsets, [Some(0), Some(1), Some(2)]);
}

#[test]
fn reader_starts_where_its_offset_says() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.stream("log", table! {});
    for text in numbered(0..4) {
        client.send("log", [text]);
    }
    let readers = [
        (read_from(&client, "first"), 0),
        (read_from(&client, 2), 2),
        (read_from(&client, 1i64), 1),
        (read_from(&client, "last"), 3),
        (read_from(&client, "next"), 4),
        (read_from(&client, 4), 4),
        (client.consume("log", 100), 4),
    ];
    client.send("log", ["4"]);
    for (number, (mut reader, first)) in readers.into_iter().enumerate() {
        assert_eq!(reader.finish(5 - first), numbered(first..5), "reader {number}");
    }
}

#[test]
fn every_offset_of_an_empty_stream_waits_for_the_first_message() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.stream("log", table! {});
    let offsets = ["first".field(), "last".field(), "next".field(), 0.field(), "1h".field(), AMQPValue::Timestamp(1)];
    let readers = offsets.map(|offset| read_from(&client, offset));
    client.send("log", ["opening"]);
    for mut reader in readers {
        reader.expect("opening");
    }
}

#[test]
fn timestamp_and_interval_skip_what_is_older() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.stream("log", table! {});
    client.send("log", ["old"]);
    let_pass(Duration::from_millis(2100));
    let boundary = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs();
    client.send("log", ["new"]);

    read_from(&client, "2s").expect("new");
    read_from(&client, AMQPValue::Timestamp(boundary)).expect("new");
    for interval in ["90s", "5m", "1h", "7D", "1M", "1Y"] {
        read_from(&client, interval).expect("old");
    }
}

#[test]
fn slow_reader_is_paced_by_its_acks_and_holds_up_nobody() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.stream("log", table! {});
    let mut slow = client.consume("log", 2);
    let mut fast = client.consume("log", 100);
    client.send("log", numbered(0..10));
    assert_eq!(fast.finish(10), numbered(0..10));

    let held = slow.take(2);
    slow.assert_silent();
    held[0].ack();
    slow.expect("2");
}

#[test]
fn offsets_continue_after_a_crash() {
    let mut broker = Broker::start();
    let client = Client::connect(&broker);
    client.stream("log", table! {});
    client.send("log", numbered(0..3));
    read_from(&client, "first").finish(3);

    broker.crash_and_restart();
    let client = Client::connect(&broker);
    client.send("log", ["3"]);
    assert_eq!(read_from(&client, "first").finish(4), numbered(0..4));
    assert_eq!(read_from(&client, 3).expect("3").number("x-stream-offset"), Some(3));
}

fn oldest_offset(client: &Client) -> i64 {
    let mut reader = client.consume_with("log", 1, table! { "x-stream-offset" => "first" });
    let offset = reader.next().number("x-stream-offset").unwrap();
    reader.close();
    offset
}

#[test]
fn size_limit_trims_the_oldest_for_good_and_keeps_the_offsets() {
    let mut broker = Broker::start();
    let client = Client::connect(&broker);
    client.stream("log", table! { "x-max-length-bytes" => 20_000 });
    client.send("log", (0..100).map(|number| format!("{number:01000}")));
    let oldest = eventually("the trim", || Some(oldest_offset(&client)).filter(|offset| *offset >= 80));
    assert!(oldest <= 85, "only {} of the 20 messages that fit are left", 100 - oldest);
    client.await_disk();

    broker.crash_and_restart();
    let entry = read_from(&Client::connect(&broker), 0).next();
    let number: i64 = entry.text().parse().unwrap();
    assert!((oldest..=85).contains(&number), "{number} is the oldest, where {oldest} was");
    assert_eq!(entry.number("x-stream-offset"), Some(number));
}

#[test]
fn age_limit_trims_a_stream_that_nobody_writes_to() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.stream("log", table! { "x-max-age" => "1s" });
    let start = Instant::now();
    client.send("log", ["old", "old"]);
    eventually_eq(|| client.depth("log"), 0);
    assert!(start.elapsed() >= Duration::from_millis(998), "trimmed after {:?}", start.elapsed());

    let mut reader = read_from(&client, "first");
    client.send("log", ["new"]);
    assert_eq!(reader.expect("new").number("x-stream-offset"), Some(2));
}

#[test]
fn reader_that_the_trim_overtakes_goes_on_with_what_is_left() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.stream("log", table! { "x-max-length-bytes" => 20_000 });
    let mut reader = client.consume("log", 1);
    client.send("log", ["held"]);
    let held = reader.next();
    client.send("log", (1..100).map(|number| format!("{number:01000}")));
    let oldest = eventually("the trim", || Some(oldest_offset(&client)).filter(|offset| *offset >= 80));

    held.ack();
    assert!(reader.next().number("x-stream-offset") >= Some(oldest));
}

#[test]
fn bad_stream_arguments_are_refused_by_name() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    let arguments = table! { "x-queue-type" => "stream", "x-max-age" => "ages" };
    assert_refused(client.try_queue("bad", QueueDeclareOptions::durable(), arguments), 406, "x-max-age");

    client.stream("log", table! {});
    for (name, value) in [
        ("x-stream-offset", "middle".field()),
        ("x-stream-offset", true.field()),
        ("x-group", 7.field()),
        ("x-filter", 7.field()),
        ("x-filter", "size >".field()),
        ("x-filter", format!("{}a{}", "(".repeat(1000), ")".repeat(1000)).as_str().field()),
        ("x-filter", format!("{}a", "a OR ".repeat(10_000)).as_str().field()),
    ] {
        assert_refused(client.try_consume("log", 1, table! { name => value }), 406, name);
    }
}

fn read_where(client: &Client, condition: &str, prefetch: u16) -> Inbox {
    client.consume_with("log", prefetch, table! { "x-stream-offset" => "first", "x-filter" => condition })
}

#[test]
fn filter_selects_by_headers_of_any_type() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.stream("log", table! {});
    client.send(
        "log",
        [
            Message::new("crate").header("kg", 40).header("x-port", "Oslo").header("cold", true),
            Message::new("letter").header("kg", 0.02).header("x-port", "Osaka"),
            Message::new("box").header("kg", "9").header("cold", false),
            Message::new("unlabelled"),
        ],
    );
    let cases: [(&str, &[&str]); 5] = [
        ("kg < 10", &["letter", "box"]),
        (r#""x-port" LIKE 'Os%' AND kg > 1"#, &["crate"]),
        ("NOT cold", &["box"]),
        ("kg IS NULL OR cold", &["crate", "unlabelled"]),
        ("kg > 1000", &[]),
    ];
    let readers = cases.map(|(condition, _)| read_where(&client, &format!("done OR {condition}"), 100));
    client.send("log", [Message::new("end").header("done", true)]);
    for (mut reader, (condition, expected)) in readers.into_iter().zip(cases) {
        assert_eq!(reader.finish(expected.len() + 1), [expected, &["end"]].concat(), "{condition}");
    }
}

#[test]
fn filter_skips_a_long_run_from_disk_without_using_prefetch() {
    let mut broker = Broker::start();
    let client = Client::connect(&broker);
    client.stream("log", table! {});
    client.send("log", (0..3000).map(|number| Message::new(number.to_string()).header("n", number)));
    broker.restart();

    let mut reader = read_where(&Client::connect(&broker), "n IN (1500, 2999)", 1);
    let first = reader.expect("1500");
    assert_eq!(first.number("x-stream-offset"), Some(1500));
    reader.assert_silent();
    first.ack();
    reader.expect("2999");
}

#[test]
fn consumer_names_the_filter_values_that_it_wants() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.stream("events", table! {});
    client.send(
        "events",
        ["north", "south", "o'east"].map(|text| Message::new(text).header("x-stream-filter-value", text)),
    );
    client.send("events", ["none"]);
    let one = table! { "x-stream-offset" => "first", "x-stream-filter" => "south" };
    assert_eq!(client.consume_with("events", 9, one).finish(1), ["south"]);
    let several = table! {
        "x-stream-offset" => "first", "x-stream-filter" => ["north", "o'east"], "x-stream-match-unfiltered" => true
    };
    assert_eq!(client.consume_with("events", 9, several).finish(3), ["north", "o'east", "none"]);
}
