use std::io::Write;

use crossdock_tests::{Broker, Settings};

use crate::support::remoting::Remoting;

#[test]
fn requests_may_be_split_anywhere_or_joined() {
    let broker = Broker::start();
    let mut client = Remoting::connect(&broker);
    let mut rng = fastrand::Rng::with_seed(1);
    let texts: Vec<_> = (0..30).map(|number| number.to_string().repeat(1 + number * 50)).collect();
    let all: Vec<_> = texts.iter().flat_map(|text| client.request(10, &[], text.as_bytes())).collect();
    let mut rest = &all[..];
    while !rest.is_empty() {
        let most = rng.choice([3, 50, 3000]).unwrap();
        client.socket.write_all(rest.split_off(..rng.usize(1..most).min(rest.len())).unwrap()).unwrap();
    }
    client.answer_to(30).ok();
    assert_eq!(client.pull(0, 0).texts(), texts);
}

#[test]
fn bad_frame_closes_its_own_connection_alone() {
    let broker = Broker::start();
    let mut bystander = Remoting::connect(&broker);
    let bad: [(&[u8], _); 5] = [
        (b"\x40\0\0\0", "a frame must have"),
        (b"\0\0\0\x08\0\0\x10\0", "a header must fit"),
        (b"\0\0\0\x06\x07\0\0\x02{}", "encoding 7"),
        (b"\0\0\0\x06\0\0\0\x02{]", "a bad JSON header"),
        (b"\0\0\0\x06\x01\0\0\x02\0\0", "a bad binary header"),
    ];
    for (index, (frame, problem)) in bad.into_iter().enumerate() {
        let mut client = Remoting::connect(&broker);
        if index % 2 == 0 {
            client.call(106, &[], b"").ok();
        }
        client.socket.write_all(frame).unwrap();
        assert_eq!(client.read().unwrap_err().kind(), std::io::ErrorKind::UnexpectedEof);
        broker.await_log(&[problem]);
        bystander.send(0, "still here");
    }
}

#[test]
fn bad_request_is_refused_and_the_connection_goes_on() {
    let broker = Broker::start_with(Settings::default().env("CROSSDOCK_LIMITS__MAX_MESSAGE_SIZE", "8 MiB"));
    let mut client = Remoting::connect(&broker);
    let mut bomb = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
    bomb.write_all(&vec![0; 9 << 20]).unwrap();
    client.call(31_999, &[], b"").assert_refused(3, "31999 not supported");
    client.call(10, &[("sysFlag", "1")], &bomb.finish().unwrap()).assert_refused(13, "unpack to at most");
    client.call(10, &[("sysFlag", "1")], b"plain").assert_refused(13, "cannot be unpacked");
    client.call(10, &[("topic", "with space")], b"").assert_refused(29, "a topic's name");
    client.try_send(0, &vec![0; (4 << 20) + 1], &[]).assert_refused(13, "at most 4194304");
    client.try_send(0, b"", &[("filler", &"x".repeat(32_300))]).assert_refused(13, "properties");
    client.try_send(0, b"", &[("DELAY", "soon")]).assert_refused(13, "DELAY must be");
    client.try_send(0, b"", &[("TIMER_DELAY_SEC", &i64::MAX.to_string())]).assert_refused(29, "ten years");
    client.call(11, &[("queueOffset", "first")], b"").assert_refused(29, "'queueOffset'");
    client.call(34, &[], b"{").assert_refused(29, "a bad body");
    client
        .call(46, &[], br#"{"subscriptionData":{"expressionType":"SQL92","subString":"a >"}}"#)
        .assert_refused(23, "filter");
    for number in [i64::MAX.to_string(), u64::MAX.to_string()] {
        let names =
            ["queueOffset", "commitOffset", "offset", "timestamp", "endTimestamp", "maxMsgNums", "commitLogOffset"];
        let fields: Vec<_> =
            names.into_iter().map(|name| (name, &*number)).chain([("key", "k"), ("sysFlag", "1")]).collect();
        [11, 12, 15, 29, 33, 36, 37, 222].into_iter().for_each(|code| drop(client.call(code, &fields, b"")));
    }
    assert_eq!(client.send(0, "fine").field("queueOffset"), "0");
}
