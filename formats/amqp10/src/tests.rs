use crossdock_core::{Dialect, Table, Value};
use fastrand::Rng;

use super::*;

fn random_value(rng: &mut Rng, depth: usize) -> Value {
    let text = |rng: &mut Rng| "é".repeat(rng.choice([0, 3, 200]).unwrap());
    match rng.u8(..if depth == 0 { 7 } else { 9 }) {
        0 => Value::Null,
        1 => Value::Bool(rng.bool()),
        2 => Value::Int(rng.i64(..)),
        3 => Value::Float(rng.f64()),
        4 => Value::Text(text(rng)),
        5 => Value::Bytes(vec![0xff; rng.usize(..400)]),
        6 => Value::Timestamp(rng.u32(..).into()),
        7 => Value::List((0..rng.usize(..4)).map(|_| random_value(rng, depth - 1)).collect()),
        _ => Value::Table((0..rng.usize(..4)).map(|_| (text(rng), random_value(rng, depth - 1))).collect()),
    }
}

fn section(code: u8, value: &Value) -> Vec<u8> {
    let mut out = Vec::new();
    write::descriptor(&mut out, code);
    write::value(&mut out, value);
    out
}

fn random_message(rng: &mut Rng) -> Vec<u8> {
    let list = |rng: &mut Rng| Value::List((0..rng.usize(..14)).map(|_| random_value(rng, 0)).collect());
    let map = |rng: &mut Rng| Value::Table(Table::from([("x-a".into(), random_value(rng, 3))]));
    let data = |rng: &mut Rng| section(0x75, &Value::Bytes(vec![7; rng.usize(..300)]));
    let body = match rng.u8(..4) {
        0 => data(rng),
        1 => [data(rng), data(rng)].concat(),
        2 => section(0x77, &random_value(rng, 2)),
        _ => section(0x76, &list(rng)),
    };
    let heads = [(0x70, list(rng)), (0x71, map(rng)), (0x72, map(rng)), (0x73, list(rng)), (0x74, map(rng))];
    let all = heads.iter().map(|(code, value)| section(*code, value)).chain([body, section(0x78, &map(rng))]);
    all.collect::<Vec<_>>().into_iter().filter(|_| rng.bool()).flatten().collect()
}

/// Stores a stream's entry, reads it as every caller does, and puts it together again.
fn round_trip(entry: &[u8], filter_value: Option<&[u8]>) -> Vec<u8> {
    let mut incoming = Incoming::of_entry(entry);
    incoming.sections.marks.filter_value = filter_value;
    let mut scratch = Vec::new();
    let draft = incoming.draft(STREAM_ENTRY, &mut scratch);
    let dialect = Amqp10Dialect(STREAM_ENTRY);
    let common = dialect.decode(draft.properties);
    assert_eq!(dialect.header(draft.properties, "x-a").as_ref(), common.header("x-a"));
    assert!(dialect.plain_body_start(draft.properties, draft.body) <= draft.body.len());
    let stored = Stored::read(draft.properties);
    assert_eq!(stored.marks.filter_value, filter_value);
    [stored.before_body, draft.body, stored.footer].concat()
}

#[test]
fn value_is_read_as_it_was_written_and_never_from_less() {
    for seed in 0..300 {
        let value = random_value(&mut Rng::with_seed(seed), 3);
        let mut encoded = Vec::new();
        write::value(&mut encoded, &value);
        let item = Item::split(&mut &encoded[..]).unwrap();
        assert_eq!((item.is_sound(), item.encoded, item.to_value()), (true, &encoded[..], value), "seed {seed}");
        assert!((0..encoded.len()).all(|cut| Item::split(&mut &encoded[..cut]).is_none()), "seed {seed}");
    }
}

#[test]
fn any_entry_comes_back_byte_for_byte_whether_it_is_a_message_or_not() {
    for seed in 0..3000 {
        let rng = &mut Rng::with_seed(seed);
        let mut entry = random_message(rng);
        assert!(Incoming::parse(&entry).is_ok(), "seed {seed}");
        for _ in 0..rng.usize(..4).min(entry.len()) {
            let at = rng.usize(..entry.len());
            entry[at] = rng.u8(..);
        }
        assert_eq!(round_trip(&entry, rng.bool().then_some(b"red")), entry, "seed {seed}");
    }
}

#[test]
fn only_a_single_data_section_is_a_plain_body() {
    let data = section(0x75, &Value::Bytes(b"hi".into()));
    let text = section(0x77, &"hi".into());
    let seen = |payload: &[u8]| {
        let mut scratch = Vec::new();
        let draft = Incoming::parse(payload).unwrap().draft(AMQP10, &mut scratch);
        let dialect = Amqp10Dialect(AMQP10);
        let plain = &draft.body[dialect.plain_body_start(draft.properties, draft.body)..];
        (draft.body.to_vec(), dialect.decode(draft.properties).kind.is_some(), plain.to_vec())
    };
    assert_eq!(seen(&data), (b"hi".into(), false, b"hi".into()));
    assert_eq!(seen(&text), (text.clone(), true, b"hi".into()));
    assert_eq!(seen(&data.repeat(2)), (data.repeat(2), true, data.repeat(2)));
    assert_eq!(seen(&[]), (vec![], false, vec![]));
}

#[test]
fn sections_out_of_order_or_nested_too_deep_are_refused() {
    let nested = |depth| (0..depth).fold(Value::Null, |inner, _| Value::Table([("k".into(), inner)].into()));
    let data = section(0x75, &Value::Bytes(Vec::new()));
    let value = section(0x77, &Value::Null);
    assert!(Incoming::parse(&section(0x72, &nested(MAX_DEPTH))).is_ok());
    assert!(Incoming::parse(&section(0x77, &nested(500))).is_ok(), "a body is not looked into");
    for payload in [
        section(0x72, &nested(MAX_DEPTH + 1)),
        [&data[..], &section(0x73, &Value::List(Vec::new()))].concat(),
        [&data[..], &value].concat(),
        value.repeat(2),
        section(0x75, &"text".into()),
        section(0x79, &Value::Null),
        vec![0; 1 << 20],
    ] {
        assert!(Incoming::parse(&payload).is_err(), "{:?}", &payload[..8.min(payload.len())]);
    }
}

#[test]
fn array_cannot_make_many_elements_of_few_bytes() {
    let nulls = Item::split(&mut &b"\xf0\0\0\0\x05\xff\xff\xff\xff\x40"[..]).unwrap();
    assert!(!nulls.is_sound() && nulls.elements().count() <= 5);
}

#[test]
fn reply_addresses_convert_both_ways() {
    for (reply_to, address) in [
        ("my replies/1", "/queues/my%20replies%2F1"),
        ("amq.topic.a.b", "/exchanges/amq.topic/a.b"),
        ("/exchanges/x/k", "/exchanges/x/k"),
    ] {
        assert_eq!(
            (address::from_reply_to(reply_to), address::to_reply_to(address)),
            (address.into(), reply_to.into())
        );
    }
}
