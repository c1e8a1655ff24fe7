//! The decoder on whole, cut and damaged frames.

use super::decode::{Decoder, MAX_HEAD, MAX_HEADERS, padding};
use super::frame::Command;
use super::version::Version;

type Owned = (Command, Vec<(Vec<u8>, Vec<u8>)>, Vec<u8>);

/// Feeds the pieces one by one, and gives the frames or the first fault's detail.
fn decode<'a>(version: Version, pieces: impl IntoIterator<Item = &'a [u8]>) -> std::result::Result<Vec<Owned>, String> {
    let mut decoder = Decoder::new(version, 100);
    let mut input = vec![];
    let mut frames = vec![];
    for piece in pieces {
        input.extend_from_slice(piece);
        input.drain(..padding(&input));
        while let Some(frame) = decoder.next(&input).map_err(|fault| fault.detail().to_owned())? {
            let headers = frame.fields.iter().map(|field| (frame.name(field).into(), frame.value(field).into()));
            frames.push((frame.command, headers.collect(), frame.body.to_vec()));
            let len = frame.bytes.len();
            input.drain(..len + padding(&input[len..]));
        }
        decoder.release_buffers();
    }
    Ok(frames)
}

fn owned(command: Command, headers: &[(&str, &str)], body: &[u8]) -> Owned {
    (command, headers.iter().map(|&(name, value)| (name.into(), value.into())).collect(), body.into())
}

const WIRE: &[u8] = b"\r\nCONNECT\r\npasscode:a\\c:\r\n\r\n\0\n\n\
    SEND\ncontent-length:4\ncontent-length:1\na\\cb: x\\n\\r\\\\ \nempty:\n\na\0\n\0\0\
    SEND\n\n\nplain\0UNSUBSCRIBE\r\n\n\0";

#[test]
fn input_cut_at_any_bytes_gives_the_same_frames() {
    let headers = [("content-length", "4"), ("content-length", "1"), ("a:b", " x\n\r\\ "), ("empty", "")];
    let expected = Ok(vec![
        owned(Command::Connect, &[("passcode", "a\\c:")], b""),
        owned(Command::Send, &headers, b"a\0\n\0"),
        owned(Command::Send, &[], b"\nplain"),
        owned(Command::Unsubscribe, &[], b""),
    ]);
    for cut in 0..=WIRE.len() {
        assert_eq!(decode(Version::V1_2, [&WIRE[..cut], &WIRE[cut..]]), expected, "cut at byte {cut}");
    }
    assert_eq!(decode(Version::V1_2, WIRE.chunks(1)), expected);
}

#[test]
fn damaged_input_has_one_outcome_however_it_is_cut() {
    let mut random = fastrand::Rng::with_seed(2);
    for _ in 0..5000 {
        let mut wire = WIRE.to_vec();
        for _ in 0..random.usize(1..4) {
            wire[random.usize(..WIRE.len())] = *random.choice(b"\0\n\r\\:9x\xff").unwrap();
        }
        let pieces = wire.chunks(random.usize(1..20));
        assert_eq!(decode(Version::V1_2, pieces), decode(Version::V1_2, [&wire[..]]), "{}", wire.escape_ascii());
    }
}

#[test]
fn version_1_0_has_no_escapes_and_allows_a_space_after_the_colon() {
    let frames = decode(Version::V1_0, [&b"SEND\npath: c:\\new\\table\ncontent-length: 1\n\n\0\0"[..]]);
    assert_eq!(frames, Ok(vec![owned(Command::Send, &[("path", "c:\\new\\table"), ("content-length", "1")], b"\0")]));
}

#[test]
fn mistakes_are_named_before_the_frame_ends() {
    for (wire, mention) in [
        ("send\n", "not a STOMP command"),
        ("GET / HTTP/1.1", "not a STOMP command"),
        ("SEND\noops\n", "colon"),
        ("SEND\n:v\n", "name"),
        ("SEND\nk:\\t\n", "backslash"),
        ("SEND\nk:v\\\n", "backslash"),
        ("SEND\nk:v\0", "empty line"),
        ("SEND\ncontent-length:-5\n", "content-length"),
        ("SEND\ncontent-length:99999999999999999999\n", "content-length"),
        ("SEND\ncontent-length:101\n\n", "larger than"),
        ("SEND\ncontent-length:1\n\nab", "longer than"),
    ] {
        let detail = decode(Version::V1_2, [wire.as_bytes()]).unwrap_err();
        assert!(detail.contains(mention), "{wire:?}: {detail}");
    }
}

#[test]
fn limits_are_exact() {
    let fits = |wire: String| decode(Version::V1_2, [wire.as_bytes()]).map(|frames| frames.len()) == Ok(1);
    for (excess, expected) in [(0, true), (1, false)] {
        assert_eq!(fits(format!("SEND\n\n{}\0", "b".repeat(100 + excess))), expected);
        assert_eq!(fits(format!("SEND\n{}\n\0", "k:v\n".repeat(MAX_HEADERS + excess))), expected);
        assert_eq!(fits(format!("SEND\nk:{}\n\n\0", "v".repeat(MAX_HEAD - 9 + excess))), expected);
    }
}
