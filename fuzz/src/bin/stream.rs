//! Fuzzes the stream protocol's adapter on a real broker.

#![no_main]

use crossdock_fuzz::{contents, run_session};
use crossdock_stream::Stream;

/// A frame from its key's lower half, its version's, and its fields.
fn frame(content: &[u8]) -> Vec<u8> {
    let [key, version, fields @ ..] = content else { return content.to_vec() };
    [&(4 + fields.len() as u32).to_be_bytes()[..], &[key & 0x80, key & 0x1f, 0, 1 + version % 2], fields].concat()
}

/// A login, the stream `s`, and a publisher and a subscription with the id 0.
const OPENING: [&[u8]; 5] = [
    b"\x13\0\0\0\0\0\0\x09ANONYMOUS\0\0\0\0",
    b"\x15\0\0\0\0\0\0\x01/",
    b"\x0d\0\0\0\0\0\0\x01s",
    b"\x01\0\0\0\0\0\0\0\0\0\x01s",
    b"\x07\0\0\0\0\0\0\0\x01s\0\x03\0\xff",
];

// The first byte says how much of the opening comes before the rest.
libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let [mode, rest @ ..] = bytes else { return };
    run_session(&Stream::default(), OPENING.into_iter().take(usize::from(mode % 16)).chain(contents(rest)).map(frame));
});
