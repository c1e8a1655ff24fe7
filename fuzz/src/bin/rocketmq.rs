//! Fuzzes the adapter for RocketMQ's remoting protocol on a real broker.

#![no_main]

use crossdock_fuzz::{contents, run_session};
use crossdock_rocketmq::{RocketMq, Settings};

/// The requests that a mutation would rarely find.
const CODES: [i32; 24] = [
    10, 310, 320, 11, 12, 14, 15, 17, 29, 33, 34, 36, 37, 41, 105, 202, 208, 222, 309, 325, 370, 400, 200_050, 200_051,
];

/// What most requests need. The fuzzer's own fields come first, and so replace these.
const FIELDS: &str = r#""topic":"t","b":"t","consumerGroup":"g","group":"g","queueId":"0","e":"0","queueOffset":"0""#;

/// The first byte picks the request. Fields as JSON follow, and after a `|` the body.
fn frame(content: &[u8]) -> Vec<u8> {
    let [code, rest @ ..] = content else { return Vec::new() };
    let (fields, body) = rest.split_at(rest.iter().position(|&byte| byte == b'|').unwrap_or(rest.len()));
    let start = format!(r#"{{"code":{},"extFields":{{"#, CODES[usize::from(*code) % CODES.len()]);
    let header = [start.as_bytes(), fields, FIELDS.as_bytes(), b"}}"].concat();
    let body = body.get(1..).unwrap_or_default();
    let lengths = [4 + header.len() + body.len(), header.len()].map(|len| (len as u32).to_be_bytes());
    [lengths.as_flattened(), &header, body].concat()
}

// The first byte says whether the rest is raw bytes, or the contents of frames.
libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let [mode, rest @ ..] = bytes else { return };
    let encode = if mode % 4 == 0 { <[u8]>::to_vec } else { frame };
    run_session(&RocketMq::new(Settings::default()), contents(rest).map(encode));
});
