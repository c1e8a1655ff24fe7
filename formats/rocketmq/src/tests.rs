use std::io::Write;

use crossdock_core::{Dialect, Properties, Value};
use fastrand::Rng;

use super::frame::{Frame, MAX_FIELDS};
use super::inflate::{COMPRESSED, inflate};
use super::stored::{Head, StoredMessage};
use super::writer::{HeaderWriter, Kind};
use super::{batch, properties};
use crate::dialect::{self, RemotingDialect};

fn text(rng: &mut Rng) -> String {
    let signs = ['a', 'Z', '"', '\\', '\u{1}', '\u{2}', '\n', '{', ',', 'é', '杭', '📦'];
    (0..rng.usize(..12)).map(|_| rng.choice(signs).unwrap()).collect()
}

fn random_frame(rng: &mut Rng) -> Frame<'static> {
    Frame {
        code: rng.i16(..).into(),
        language: "OTHER".into(),
        version: 515,
        opaque: rng.i32(..),
        flag: 0,
        remark: text(rng).into(),
        fields: (0..rng.usize(..20)).map(|_| (text(rng).into(), text(rng).into())).collect(),
        body: (0..rng.usize(..40)).map(|_| rng.u8(..)).collect(),
    }
}

fn as_json(frame: &Frame<'_>) -> Vec<u8> {
    let mut encoded = Vec::new();
    let mut header = HeaderWriter::new(&mut encoded, Kind::Request, frame.code, frame.opaque);
    frame.fields.iter().for_each(|(name, value)| header.text(name, value));
    header.finish(&frame.remark, frame.body.len());
    [&encoded, &*frame.body].concat()
}

fn sized<const N: usize>(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes()[4 - N..], bytes].concat()
}

fn framed(encoding: u8, header: &[u8], body: &[u8]) -> Vec<u8> {
    sized::<4>(&[&[encoding], &*sized::<3>(header), body].concat())
}

fn as_binary(frame: &Frame<'_>) -> Vec<u8> {
    let pair =
        |(name, value): &(&str, &str)| [sized::<2>(str::as_bytes(name)), sized::<4>(str::as_bytes(value))].concat();
    let pairs: Vec<_> = frame.fields.iter().flat_map(|(name, value)| pair(&(&**name, &**value))).collect();
    let numbers = [&(frame.code as i16).to_be_bytes()[..], &[7, 2, 3], &frame.opaque.to_be_bytes(), &[0; 4]].concat();
    framed(1, &[numbers, sized::<4>(frame.remark.as_bytes()), sized::<4>(&pairs)].concat(), &frame.body)
}

#[test]
fn frame_is_the_same_in_both_encodings_and_waits_for_its_last_byte() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..300 {
        let frame = random_frame(&mut rng);
        for encoded in [as_json(&frame), as_binary(&frame)] {
            assert!((0..encoded.len()).all(|len| Frame::parse(&encoded[..len]).unwrap().is_none()));
            let followed = [&encoded[..], b"\0\0"].concat();
            let (parsed, len) = Frame::parse(&followed).unwrap().unwrap();
            assert_eq!((&parsed.into_owned(), len), (&frame, encoded.len()));
        }
    }
}

#[test]
fn damaged_frame_is_refused_or_stays_within_its_input() {
    let mut rng = Rng::with_seed(2);
    let mut refused = 0;
    for _ in 0..20_000 {
        let frame = random_frame(&mut rng);
        let mut encoded = if rng.bool() { as_json(&frame) } else { as_binary(&frame) };
        let at = rng.usize(..encoded.len());
        encoded[at] = rng.u8(..);
        match Frame::parse(&encoded) {
            Ok(found) => assert!(found.is_none_or(|(_, len)| len <= encoded.len())),
            Err(_) => refused += 1,
        }
        let mut rest = &encoded[..];
        while batch::next_entry(&mut rest).is_some() {}
    }
    assert!(refused > 1000);
}

#[test]
fn json_header_may_have_numbers_nulls_and_unknown_members() {
    let header = br#"{"code":11,"extra":[{}],"remark":null,"language":0,"extFields":{"a":-1,"b":true,"c":null}}"#;
    let encoded = framed(0, header, b"");
    let (frame, _) = Frame::parse(&encoded).unwrap().unwrap();
    assert_eq!(["a", "b", "c"].map(|name| frame.optional(name)), [Some("-1"), Some("true"), None]);
}

#[test]
fn number_of_fields_is_bounded() {
    let with = |count| Frame { fields: vec![("a".into(), "b".into()); count], ..Frame::default() };
    for encode in [as_json, as_binary] {
        assert!(
            Frame::parse(&encode(&with(MAX_FIELDS))).is_ok() && Frame::parse(&encode(&with(MAX_FIELDS + 1))).is_err()
        );
    }
}

#[test]
fn properties_need_no_last_separator_and_skip_what_has_no_value() {
    let pairs: Vec<_> = properties::pairs(b"a\x011\x02\x02junk\x02b\x01\x02c\x01x\x01y").collect();
    assert_eq!(pairs, [(&b"a"[..], &b"1"[..]), (b"b", b""), (b"c", b"x\x01y")]);
}

#[test]
fn header_of_another_protocol_cannot_add_a_property() {
    let mut foreign = Properties::default();
    foreign.message_id = Some("id".into());
    foreign.headers = vec![("note".into(), "a\u{2}TAGS\u{1}paid".into()), ("x-keys".into(), "k1 k2".into())];
    let raw = dialect::encode(foreign, b"", 5000);
    let decoded = RemotingDialect.decode(&raw);
    assert_eq!((decoded.message_id.as_deref(), decoded.timestamp), (Some("id"), Some(5)));
    for (name, value) in [("note", Some("a TAGS paid")), ("x-keys", Some("k1 k2")), ("x-tag", None), ("UNIQ_KEY", None)]
    {
        assert_eq!(
            [decoded.header(name).cloned(), RemotingDialect.header(&raw, name)],
            [0; 2].map(|_| value.map(Value::from))
        );
    }
}

#[test]
fn body_is_unpacked_by_its_method_and_only_up_to_the_limit() {
    let body = b"a line that repeats\n".repeat(500);
    let mut zlib = flate2::write::ZlibEncoder::new(Vec::new(), Default::default());
    let mut lz4 = lz4_flex::frame::FrameEncoder::new(Vec::new());
    zlib.write_all(&body).unwrap();
    lz4.write_all(&body).unwrap();
    let zstd = ruzstd::encoding::compress_to_vec(&body[..], ruzstd::encoding::CompressionLevel::Fastest);
    for (method, packed) in [(0, zlib.finish().unwrap()), (0x100, lz4.finish().unwrap()), (0x200, zstd)] {
        let flag = COMPRESSED | method;
        assert_eq!(inflate(&packed, flag, body.len()).unwrap().as_ref(), Some(&body));
        assert_eq!(inflate(&packed, flag, body.len() - 1).unwrap(), None);
        assert!(inflate(&packed[..packed.len() / 2], flag, body.len()).is_err(), "method {method:x}");
        assert!(inflate(b"plain text", flag, body.len()).is_err());
    }
}

#[test]
fn stored_messages_are_read_back_and_a_cut_one_is_refused() {
    let host = "10.0.0.1:10911".parse().unwrap();
    let head = Head {
        body_crc: 1,
        queue: 2,
        flag: -3,
        offset: 4,
        number: 5,
        sys_flag: 8,
        born_at: 6,
        born_host: host,
        stored_at: 7,
        store_host: host,
        retries: 9,
    };
    let message = StoredMessage { head, body: b"body", properties: b"a\x011\x02" };
    let mut encoded = Vec::new();
    message.write(&mut encoded);
    assert!((1..encoded.len()).all(|len| StoredMessage::all_in(&encoded[..len]).is_none()));
    message.write(&mut encoded);
    assert_eq!(StoredMessage::all_in(&encoded), Some(vec![message; 2]));
}
