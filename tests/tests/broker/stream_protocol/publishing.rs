use std::io::Write;

use crossdock_tests::eventually_eq;
use crossdock_tests::stream::{CLOSE, FIRST, METADATA_UPDATE, entry, fields};
use serde_json::json;

use super::{connect, entries, read, start, texts};
use crate::support::api::Api;
use crate::support::{self, Client, numbered, table};

fn sub_batch(is_gzip: bool, count: u16, messages: &[u8]) -> Vec<u8> {
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(messages).unwrap();
    let (kind, packed) = if is_gzip { (0x90, gzip.finish().unwrap()) } else { (0x80, messages.to_vec()) };
    fields().raw([kind]).u16(count).u32(messages.len()).raw(entry(packed)).0
}

#[test]
fn named_publishers_repeats_are_dropped_also_after_restarts() {
    let (mut broker, mut client) = start();
    client.declare_publisher(1, "writer", "events").unwrap();
    assert_eq!(client.declare_publisher(2, "writer", "events"), Err(17));
    client.publish(1, 0, &entries(numbered(0..3))).unwrap();
    client.publish(1, 1, &entries(numbered(1..4))).unwrap();
    // The first restart reads the highest id from the log, and the second from a checkpoint.
    broker.crash_and_restart();
    broker.restart();

    let mut client = connect(&broker);
    assert_eq!(["writer", "other"].map(|name| client.highest_id("events", name)), [Ok(3), Ok(0)]);
    client.declare_publisher(1, "writer", "events").unwrap();
    client.publish(1, 3, &[sub_batch(true, 2, &entries(["repeated", "batch"]).concat())]).unwrap();
    client.publish(1, 0, &entries(numbered(0..6))).unwrap();
    client.subscribe(0, "events", FIRST, 1, &[]).unwrap();
    assert_eq!(texts(read(&mut client, 6)), numbered(0..6));
}

#[test]
fn sub_batch_comes_back_as_it_came_and_reaches_others_one_by_one() {
    let (mut broker, mut client) = start();
    let sent = [
        sub_batch(true, 3000, &entries(numbered(0..3000)).concat()),
        sub_batch(false, 3000, &entries(numbered(3000..6000)).concat()),
        entry("no AMQP"),
    ];
    client.publish(0, 0, &sent).unwrap();
    broker.restart();

    let mut client = connect(&broker);
    client.subscribe(0, "events", FIRST, 10, &[]).unwrap();
    let (mut next, mut data) = (0, Vec::<u8>::new());
    while next < 6001 {
        let chunk = client.chunk();
        assert_eq!(chunk.offset, next);
        next += chunk.messages;
        data.extend(chunk.data());
    }
    assert!(data == sent.concat());
    client.subscribe(1, "events", (4, Some(2998)), 1, &[]).unwrap();
    assert_eq!(client.chunk().entries().next().unwrap()[8..], *b"2998");
    let reader = Client::connect(&broker);
    let mut inbox = reader.consume_with("events", 10_000, table! { "x-stream-offset" => "first" });
    assert_eq!(support::texts(&inbox.take(6001)), [numbered(0..6000), vec!["no AMQP".into()]].concat());
}

#[test]
fn bad_sub_batch_or_frame_is_refused_to_its_client_alone() {
    let (broker, mut client) = start();
    assert_eq!(client.publish(0, 0, &[sub_batch(true, 3, &entries(["one"]).concat())]), Err(17));
    assert_eq!(client.publish(0, 0, &[sub_batch(true, 1, &entry(vec![0; 17 << 20]))]), Err(17));
    broker.await_log(&["a sub-batch has more than 16777216 bytes"]);
    assert_eq!(client.publish(9, 0, &entries(["no publisher"])), Err(18));
    for (frame, code) in
        [(&b"\x7f\0\0\0\0\x02\0\x01"[..], 14), (b"\0\0\0\x04\0\x63\0\x01", 13), (b"\0\0\0\x05\0\x0d\0\x01\0", 13)]
    {
        let mut other = connect(&broker);
        other.write(frame);
        assert_eq!(other.expect(CLOSE).number(6), code);
    }
    client.publish(0, 0, &entries(["fine"])).unwrap();
    client.subscribe(0, "events", FIRST, 1, &[]).unwrap();
    assert_eq!(read(&mut client, 1), [(0, "fine".into())]);
}

#[test]
fn publisher_is_listed_and_told_when_its_stream_is_gone() {
    let (broker, mut client) = start();
    client.publish(0, 0, &entries(numbered(0..3))).unwrap();
    eventually_eq(|| Api::of(&broker).column("stream/publishers/%2F/events", "confirmed"), json!([3]));
    let mut other = connect(&broker);
    assert_eq!([&[][..], &[("max-age", "1h")]].map(|arguments| other.create("events", arguments)), [Err(5), Err(17)]);
    other.delete("events").unwrap();
    other.create("events", &[]).unwrap();
    let mut update = client.expect(METADATA_UPDATE);
    assert_eq!((update.number(2), update.text()), (6, "events".into()));
    assert_eq!(client.publish(0, 3, &entries(["late"])), Err(18));
}
