//! Properties and bodies arrive as they were sent.

use crossdock_tests::Broker;
use fastrand::Rng;

use crate::support::wire::{BODY, NO_PROPERTIES, Wire, content_header, frame, method, publish, reply, sized};
use crate::support::{Client, table};

fn short(text: &str) -> Vec<u8> {
    [&[text.len() as u8], text.as_bytes()].concat()
}

/// All fourteen properties, with a header of every type. The headers are out of order, which re-encoding would undo.
fn every_property() -> Vec<u8> {
    let fields: [(&str, u8, &[u8]); 18] = [
        ("void", b'V', &[]),
        ("bool", b't', &[1]),
        ("i8", b'b', &[0x80]),
        ("u8", b'B', &[0xFF]),
        ("i16", b's', &[0x80, 1]),
        ("u16", b'u', &[0xFF, 1]),
        ("i32", b'I', &(-7i32).to_be_bytes()),
        ("u32", b'i', &u32::MAX.to_be_bytes()),
        ("i64", b'l', &i64::MIN.to_be_bytes()),
        ("f32", b'f', &0.1f32.to_be_bytes()),
        ("f64", b'd', &(-0.0f64).to_be_bytes()),
        ("decimal", b'D', &[2, 0, 0, 7, 207]),
        ("time", b'T', &1_800_000_000u64.to_be_bytes()),
        ("text", b'S', &sized("größe".as_bytes())),
        ("binary text", b'S', &sized(&[0xFF, 0, 0xFE])),
        ("bytes", b'x', &sized(&[0, 1, 2])),
        ("array", b'A', &sized(b"t\x01V")),
        ("table", b'F', &sized(b"\x01zV\x01aV")),
    ];
    let headers = fields.map(|(name, tag, value)| [&short(name)[..], &[tag], value].concat()).concat();
    [
        vec![0xFF, 0xFC],
        ["text/plain", "identity"].map(short).concat(),
        sized(&headers),
        vec![2, 9],
        ["call-1", "answers", "3600000", "id-1"].map(short).concat(),
        1_800_000_000u64.to_be_bytes().to_vec(),
        ["greeting", "guest", "tests", "cluster"].map(short).concat(),
    ]
    .concat()
}

fn send_confirmed(wire: &mut Wire, properties: &[u8], body: &[u8]) {
    wire.send(method!(1, Confirm::Select { nowait: true }));
    wire.send(publish("parcels", properties, body));
    reply!(wire, Basic::Ack);
}

fn fetch(wire: &mut Wire) -> (Vec<u8>, Vec<u8>) {
    wire.send(method!(1, Basic::Get { queue: "parcels", no_ack: true }));
    reply!(wire, Basic::GetOk);
    wire.next_content()
}

#[test]
fn properties_arrive_byte_for_byte() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.queue("parcels", table! {});
    let empty_headers = vec![0x20, 0, 0, 0, 0, 0];
    for properties in [every_property(), NO_PROPERTIES.to_vec(), empty_headers] {
        let mut wire = Wire::connect(&broker);
        send_confirmed(&mut wire, &properties, b"body");
        assert_eq!(fetch(&mut wire), (properties, b"body".to_vec()));
    }
}

#[test]
fn properties_come_back_from_disk_byte_for_byte() {
    let mut broker = Broker::start();
    let client = Client::connect(&broker);
    client.queue("parcels", table! {});
    send_confirmed(&mut Wire::connect(&broker), &every_property(), b"body");
    broker.crash_and_restart();
    assert_eq!(fetch(&mut Wire::connect(&broker)), (every_property(), b"body".to_vec()));
}

fn noise(size: usize) -> Vec<u8> {
    let mut bytes = vec![0; size];
    Rng::with_seed(size as u64).fill(&mut bytes);
    bytes
}

#[test]
fn bodies_are_cut_and_joined_for_a_frame_max_of_4096() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.queue("parcels", table! {});
    for size in [0, 1, 4088, 4089, 300_000] {
        let mut narrow = Wire::connect_tuned(&broker, 4096, 0);
        let body = noise(size);
        client.send("parcels", [body.clone()]);
        assert!(fetch(&mut narrow).1 == body, "{size} bytes to the narrow client");
        send_confirmed(&mut narrow, NO_PROPERTIES, &body);
        assert!(client.get("parcels").unwrap().data == body, "{size} bytes from the narrow client");
    }
}

#[test]
fn body_of_exactly_the_size_limit_is_kept_whole() {
    let mut broker = Broker::start();
    let client = Client::connect(&broker);
    client.queue("parcels", table! {});
    let body = noise(16 << 20);
    send_confirmed(&mut Wire::connect(&broker), &[0x10, 0, 2], &body);
    broker.crash_and_restart();
    assert!(fetch(&mut Wire::connect(&broker)).1 == body);
}

#[test]
fn frames_may_arrive_one_byte_at_a_time() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.queue("parcels", table! {});
    let mut wire = Wire::connect(&broker);
    for byte in publish("parcels", &every_property(), b"drip") {
        wire.send([byte]);
    }
    assert_eq!(client.consume("parcels", 0).next().text(), "drip");
}

#[test]
fn content_of_two_channels_may_interleave() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.queue("parcels", table! {});
    let mut wire = Wire::connect(&broker);
    wire.send(method!(2, Channel::Open));
    for channel in [1, 2] {
        wire.send(method!(channel, Basic::Publish { routing_key: "parcels" }));
        wire.send(content_header(channel, 4, NO_PROPERTIES));
    }
    for (channel, part) in [(1, b"ab"), (2, b"wx"), (2, b"yz"), (1, b"cd")] {
        wire.send(frame(BODY, channel, part));
    }
    let mut bodies = client.consume("parcels", 0).finish(2);
    bodies.sort();
    assert_eq!(bodies, ["abcd", "wxyz"]);
}
