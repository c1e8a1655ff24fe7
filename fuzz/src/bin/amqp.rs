//! Fuzzes the AMQP adapter on a real broker.

#![no_main]

use crossdock_amqp::Amqp;
use crossdock_fuzz::{contents, run_session};

const HEADER: &[u8] = b"AMQP\0\0\x09\x01";

/// Each starts with its type and channel: start-ok, tune-ok, open, channel.open, queue.declare and basic.consume.
const OPENING: [&[u8]; 6] = [
    b"\x01\0\0\x0a\0\x0b\0\0\0\0\x05PLAIN\0\0\0\x0c\0guest\0guest\x02en",
    b"\x01\0\0\x0a\0\x1f\0\0\0\0\x10\0\0\0",
    b"\x01\0\0\x0a\0\x28\x01/\0\0",
    b"\x01\x01\0\x14\0\x0a\0",
    b"\x01\x01\0\x32\0\x0a\0\0\x01q\x04\0\0\0\0",
    b"\x01\x01\0\x3c\0\x14\0\0\x01q\x01c\0\0\0\0\0",
];

fn frame(content: &[u8]) -> Vec<u8> {
    let [kind, channel, payload @ ..] = content else { return content.to_vec() };
    [&[*kind, 0, *channel][..], &(payload.len() as u32).to_be_bytes(), payload, &[0xCE]].concat()
}

// The first byte says how far the connection has come, and whether the rest is sent as it is.
libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let [mode, rest @ ..] = bytes else { return };
    let opening = OPENING.into_iter().take((mode % 16).into()).map(frame);
    let rest = if mode & 0x80 == 0 { contents(rest).map(frame).collect() } else { vec![rest.to_vec()] };
    run_session(&Amqp::default(), [HEADER.to_vec()].into_iter().chain(opening).chain(rest));
});
