//! Fuzzes the STOMP adapter on a real broker.

#![no_main]

use crossdock_fuzz::{contents, run_session};
use crossdock_stomp::Stomp;

// The first byte picks the version, or leaves connecting to the rest.
libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let [mode, rest @ ..] = bytes else { return };
    let opening = ["1.0", "1.1", "1.2"].get(usize::from(mode % 4)).map(|version| {
        format!("CONNECT\naccept-version:{version}\n\n\0SUBSCRIBE\nid:s\nack:client\ndestination:/topic/#\n\n\0")
    });
    run_session(
        &Stomp::default(),
        opening.map(String::into_bytes).into_iter().chain(contents(rest).map(<[u8]>::to_vec)),
    );
});
