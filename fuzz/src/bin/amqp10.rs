//! Fuzzes the AMQP 1.0 adapter on a real broker.

#![no_main]

use crossdock_amqp10::Amqp10;
use crossdock_fuzz::{contents, run_session};

fn frame(body: &[u8]) -> Vec<u8> {
    [&(8 + body.len() as u32).to_be_bytes()[..], &[2, 0, 0, 0], body].concat()
}

/// An open, a begin, a sender and a receiver of the queue `q`, and credit for the receiver.
const OPENING: [&[u8]; 5] = [
    b"\0\x53\x10\xc0\x04\x01\xa1\x01c",
    b"\0\x53\x11\xc0\x07\x04\x40\x43\x52\xff\x52\xff",
    b"\0\x53\x12\xc0\x12\x07\xa1\x01s\x43\x42\x40\x40\x40\0\x53\x29\xc0\x04\x01\xa1\x01q",
    b"\0\x53\x12\xc0\x12\x06\xa1\x01r\x52\x01\x41\x40\x40\0\x53\x28\xc0\x04\x01\xa1\x01q",
    b"\0\x53\x13\xc0\x0b\x07\x43\x52\xff\x43\x43\x52\x01\x43\x52\xff",
];

/// A transfer on the sender's link, up to its message.
const TRANSFER: &[u8] = b"\0\x53\x14\xc0\x03\x02\x43\x43";

// The first byte says whether the rest is a whole connection, frames of an open one, or messages.
libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let [mode, rest @ ..] = bytes else { return };
    if mode % 3 == 0 {
        return run_session(&Amqp10::default(), contents(rest).map(<[u8]>::to_vec));
    }
    let head = if mode % 3 == 1 { &[] } else { TRANSFER };
    let frames = OPENING.map(frame).into_iter().chain(contents(rest).map(|body| frame(&[head, body].concat())));
    run_session(&Amqp10::default(), [b"AMQP\0\x01\0\0".to_vec()].into_iter().chain(frames));
});
