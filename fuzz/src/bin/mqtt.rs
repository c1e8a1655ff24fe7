//! Fuzzes the MQTT adapter on a real broker.

#![no_main]

use crossdock_fuzz::{contents, run_session};
use crossdock_mqtt::Mqtt;

/// Each starts with its type: a CONNECT, and a SUBSCRIBE to all topics.
const OPENINGS: [&[&[u8]]; 4] = [
    &[],
    &[b"\x10\0\x04MQTT\x04\x02\0\0\0\x01a", b"\x82\0\x01\0\x01#\x02"],
    &[b"\x10\0\x04MQTT\x05\x02\0\0\x03\x22\0\x02\0\x01a", b"\x82\0\x01\0\0\x01#\x02"],
    &[b"\x10\0\x04MQTT\x05\0\0\0\x05\x11\0\0\0\x09\0\x01b", b"\x82\0\x01\0\0\x01#\x02"],
];

fn packet(content: &[u8]) -> Vec<u8> {
    match (content, content.len().saturating_sub(1)) {
        ([first, body @ ..], len @ ..128) => [&[*first, len as u8], body].concat(),
        ([first, body @ ..], len) => [&[*first, len as u8 | 0x80, (len >> 7) as u8], body].concat(),
        _ => Vec::new(),
    }
}

// The first byte picks the opening, and says whether the rest is sent as it is.
libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let [mode, rest @ ..] = bytes else { return };
    let opening = OPENINGS[usize::from(mode % 4)].iter().copied().map(packet);
    let rest = if mode & 0x80 == 0 { contents(rest).map(packet).collect() } else { vec![rest.to_vec()] };
    run_session(&Mqtt::default(), opening.chain(rest));
});
