//! The codec on whole, cut and damaged packets.

use super::connect::{self, Connect};
use super::frame::{self, Ack, Kind, MAX_PACKET};
use super::publish::{IncomingPublish, OutgoingPublish};
use super::{Qos, Version, put_varint, subscribe};
use super::{ack, disconnect};
use crate::fault::{Reason, Result};

const VERSIONS: [Version; 3] = [Version::V31, Version::V311, Version::V5];

fn packet(first: u8, body: &[u8]) -> Vec<u8> {
    let mut bytes = vec![first];
    put_varint(&mut bytes, body.len());
    [&bytes, body].concat()
}

fn read_connect(body: &[u8]) -> Result<Connect> {
    let (version, is_bridge, rest) = connect::read_version(body)?;
    Connect::read(version, is_bridge, rest)
}

/// Reads one packet as a connection would.
fn read(bytes: &[u8], version: Version) -> Result<()> {
    let Some(frame) = frame::next(bytes, version, MAX_PACKET)? else { return Ok(()) };
    match frame.kind {
        Kind::Publish { flags } => IncomingPublish::read(flags, frame.body, version, &mut Vec::new()).map(drop),
        Kind::Ack(ack) => ack::read_ack(ack, frame.body, version).map(drop),
        Kind::Subscribe => subscribe::read_subscribe(frame.body, version).map(drop),
        Kind::Unsubscribe => subscribe::read_unsubscribe(frame.body, version).map(drop),
        Kind::Disconnect => disconnect::read_disconnect(frame.body, version).map(drop),
        Kind::Ping => Ok(()),
        Kind::Auth => super::auth::read_auth(frame.body, None).map(drop),
    }
}

const CONNECT_5: &[u8] = b"\0\x04MQTT\x05\xee\0\x3c\x08\x11\0\0\0\x09\x21\0\x02\0\x02id\
    \x0c\x18\0\0\0\x05\x26\0\x01k\0\x01v\0\x03a/b\0\x03bye\0\x01u\0\x02\xff\0";

fn samples() -> [Vec<u8>; 6] {
    [
        packet(0x33, b"\0\x03a/b\0\x07\x0f\x02\0\0\0\x09\x23\0\x01\x26\0\x01k\0\x01vhello"),
        packet(0x30, &[b"\0\x01t\0", &[b'x'; 200][..]].concat()),
        packet(0x50, b"\0\x01\x80\x04\x1f\0\x01x"),
        packet(0x82, b"\0\x01\x09\x0b\x07\x26\0\x01k\0\x01v\0\x03a/+\x2d"),
        packet(0xA2, b"\0\x01\0\0\x03a/+"),
        packet(0xE0, b"\x04\x05\x11\0\0\0\x01"),
    ]
}

#[test]
fn a_packet_cut_at_any_byte_is_found_once_the_rest_arrives() {
    for bytes in samples() {
        for cut in 0..bytes.len() {
            assert_eq!(frame::next(&bytes[..cut], Version::V5, MAX_PACKET), Ok(None), "{bytes:?} cut at {cut}");
        }
        let followed = [&bytes[..], b"\xc0\0"].concat();
        assert_eq!(frame::next(&followed, Version::V5, MAX_PACKET).unwrap().unwrap().len, bytes.len());
        assert_eq!(read(&bytes, Version::V5), Ok(()));
    }
    let bytes = packet(0x10, CONNECT_5);
    assert!((0..bytes.len()).all(|cut| frame::first(&bytes[..cut]) == Ok(None)));
    assert!((0..CONNECT_5.len()).all(|cut| read_connect(&CONNECT_5[..cut]).is_err()));
}

#[test]
fn damaged_packets_are_read_or_refused_without_a_panic() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut damage = |bytes: &[u8]| {
        let mut bytes = bytes.to_vec();
        for _ in 0..rng.usize(1..4) {
            let at = rng.usize(..bytes.len().min(60));
            let any = rng.u8(..);
            bytes[at] = [0, 1, 0x7F, 0x80, 0xFF, any][rng.usize(..6)];
        }
        bytes
    };
    let samples = samples();
    let mut refused = 0;
    for round in 0..30_000 {
        refused += usize::from(read(&damage(&samples[round % 6]), VERSIONS[round / 6 % 3]).is_err());
        refused += usize::from(read_connect(&damage(CONNECT_5)).is_err());
    }
    assert!((30_000..60_000).contains(&refused), "{refused}");
}

#[test]
fn connect_is_read_with_its_will_and_a_binary_password() {
    let connect = read_connect(CONNECT_5).unwrap();
    assert_eq!((&*connect.client_id, connect.clean_start, connect.keep_alive), ("id", true, 60));
    assert_eq!((connect.session_expiry, connect.receive_maximum), (9, 2));
    assert_eq!((connect.user.as_deref(), connect.password.as_deref()), (Some("u"), Some(&b"\xff\0"[..])));
    let will = connect.will.unwrap();
    assert_eq!((&*will.topic, &*will.payload), (&b"a/b"[..], &b"bye"[..]));
    assert_eq!((will.qos, will.retain, will.delay, &*will.properties), (Qos::One, true, 5, &b"\x26\0\x01k\0\x01v"[..]));
}

#[test]
fn version_3_1_may_announce_a_login_and_leave_it_out() {
    let connect = read_connect(b"\0\x06MQIsdp\x03\xc0\0\0\0\x01a").unwrap();
    assert_eq!((connect.user, connect.password, connect.session_expiry), (None, None, u32::MAX));
}

#[test]
fn each_mistake_in_connect_has_its_reason() {
    let cases: [(&[u8], Reason); 11] = [
        (b"\0\x04MQTT\x06\x02\0\0\0\0", Reason::UnsupportedVersion),
        (b"\0\x04MQTT\x04\x03\0\0\0\0", Reason::MalformedPacket),
        (b"\0\x04MQTT\x04\x42\0\0\0\0\0\0", Reason::MalformedPacket),
        (b"\0\x04MQTT\x04\x0a\0\0\0\0", Reason::MalformedPacket),
        (b"\0\x04MQTT\x04\x1e\0\0\0\0\0\x01t\0\0", Reason::MalformedPacket),
        (b"\0\x04MQTT\x04\x02\0\0\0\x01\0", Reason::MalformedPacket),
        (b"\0\x04MQTT\x04\x02\0\0\0\0x", Reason::MalformedPacket),
        (b"\0\x04MQTT\x04\x06\0\0\0\0\0\x01#\0\0", Reason::TopicNameInvalid),
        (b"\0\x04MQTT\x05\x02\0\0\x03\x21\0\0\0\0", Reason::ProtocolError),
        (b"\0\x04MQTT\x05\x02\0\0\x04\x17\x01\x17\x01\0\0", Reason::ProtocolError),
        (b"\0\x04MQTT\x05\x02\0\0\x03\x16\0\0\0\0", Reason::ProtocolError),
    ];
    for (body, reason) in cases {
        assert_eq!(read_connect(body).err().map(|fault| fault.reason()), Some(reason), "{}", body.escape_ascii());
    }
}

#[test]
fn each_mistake_in_a_later_packet_has_its_reason() {
    let cases = [
        (packet(0x38, b"\0\x01t\0"), Reason::MalformedPacket),
        (packet(0x30, b"\0\x01t\x02\x01\x02"), Reason::ProtocolError),
        (packet(0x30, b"\0\x01t\x02\x0b\x01"), Reason::ProtocolError),
        (packet(0x30, b"\0\x01t\x04\x08\0\x01#"), Reason::ProtocolError),
        (packet(0x30, b"\0\x01t\x05\x11\0\0\0\0"), Reason::MalformedPacket),
        (b"\xc0\x80\0".to_vec(), Reason::MalformedPacket),
        (packet(0x60, b"\0\x01"), Reason::MalformedPacket),
        (packet(0x40, b"\0\x01\x92"), Reason::MalformedPacket),
        (packet(0x82, b"\0\x01\0\0\x01t\x40"), Reason::MalformedPacket),
        (packet(0x82, b"\0\x01\0\0\x01t\x30"), Reason::ProtocolError),
        (packet(0x82, b"\0\x01\x02\x0b\0\0\x01t\0"), Reason::ProtocolError),
        (packet(0xA2, b"\0\x01\0"), Reason::ProtocolError),
        (packet(0x20, b"\0\0\0"), Reason::ProtocolError),
        (packet(0xF0, b""), Reason::ProtocolError),
        (b"\x82\xff\xff\x7f".to_vec(), Reason::PacketTooLarge),
    ];
    for (bytes, reason) in cases {
        assert_eq!(read(&bytes, Version::V5).map_err(|fault| fault.reason()), Err(reason), "{}", bytes.escape_ascii());
    }
}

#[test]
fn only_version_3_1_may_repeat_a_release_with_the_duplicate_flag() {
    let kind = |version| frame::next(b"\x6a\x02\0\x01", version, MAX_PACKET).map(|frame| frame.unwrap().kind).ok();
    assert_eq!(VERSIONS.map(kind), [Some(Kind::Ack(Ack::PubRel)), None, None]);
}

#[test]
fn a_publish_has_the_size_that_was_foretold_and_reads_back() {
    for len in (100..140).chain(16_350..16_390) {
        let payload = vec![7; len];
        let key = &b"a.b"[..];
        let properties = &b"\x01\x01"[..];
        let qos = Qos::Two;
        let retain = true;
        let duplicate = true;
        let id = 9;
        let alias = Some(3);
        let expiry = Some(60);
        let sent = OutgoingPublish {
            key,
            qos,
            retain,
            duplicate,
            id,
            alias,
            expiry,
            subscription_ids: &[],
            properties,
            payload: &payload,
        };
        let mut bytes = Vec::new();
        let mut passed_on = Vec::new();
        sent.write(Version::V5, &mut bytes);
        assert_eq!(bytes.len(), sent.size(Version::V5));
        let frame = frame::next(&bytes, Version::V5, MAX_PACKET).unwrap().unwrap();
        let found = IncomingPublish::read(bytes[0] & 15, frame.body, Version::V5, &mut passed_on);
        assert_eq!(found, Ok(IncomingPublish { topic: b"a/b", qos, retain, id, alias, expiry, payload: &payload }));
        assert_eq!(passed_on, properties);
    }
}
