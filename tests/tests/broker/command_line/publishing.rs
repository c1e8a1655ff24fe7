//! `publish`.

use crossdock_tests::CommandLine;
use serde_json::json;

use super::{assert_says, bodies, fail, run, run_json, take_all, with_queues};

#[test]
fn a_message_has_the_properties_that_the_flags_give() {
    let (broker, api) = with_queues(&["jobs"]);
    let flags =
        ["-H", "n=7", "-H", "to=a=b", "--id", "j-1", "--content-type", "text/plain", "--priority", "3", "--ttl", "1h"];
    assert_eq!(run(&broker, &[&["publish", "jobs", "héllo"][..], &flags].concat()), "Published 1 message.\n");
    run(&broker, &["publish", "jobs", "", "--transient"]);

    let taken = take_all(&api, "jobs");
    assert_eq!(bodies(&taken), ["héllo", ""]);
    let expected = json!({
        "headers": { "n": 7, "to": "a=b" }, "message_id": "j-1", "content_type": "text/plain", "priority": 3,
        "expiration": "3600000", "delivery_mode": 2,
    });
    assert_eq!([&taken[0]["properties"], &taken[1]["properties"]], [&expected, &json!({})]);
}

#[test]
fn standard_input_is_sent_byte_for_byte() {
    let (broker, api) = with_queues(&["jobs"]);
    CommandLine::at(&broker, &["publish", "jobs"]).input(*b"\xff\0\r\n").succeed();
    assert_eq!(bodies(&take_all(&api, "jobs")), ["/wANCg=="]);
}

#[test]
fn lines_are_the_same_however_the_file_was_saved() {
    let (broker, api) = with_queues(&["jobs"]);
    let file = tempfile::NamedTempFile::new().unwrap();
    let publish = ["publish", "jobs", "--lines", "--file", file.path().to_str().unwrap()];
    for text in ["a\nb c\n", "a\nb c", "\u{feff}a\r\n\r\nb c\r\n\r\n"] {
        std::fs::write(&file, text).unwrap();
        assert_eq!(run_json(&broker, &publish), json!({ "published": 2, "delayed": 0, "duplicates": 0 }));
        assert_eq!(bodies(&take_all(&api, "jobs")), ["a", "b c"], "{text:?}");
    }
    std::fs::write(&file, b"\xff\xfea\0\n\0").unwrap();
    assert_says(&fail(&broker, &publish), &["UTF-16"]);
}

#[test]
fn a_refused_line_is_named_with_how_many_went_before_it() {
    let (broker, api) = with_queues(&[]);
    api.put("queues/%2F/small", json!({ "arguments": { "x-max-length": 2, "x-overflow": "reject-publish" } }));
    let error = CommandLine::at(&broker, &["publish", "small", "--lines"]).input("a\n\nb\nc\nd\n").fail();
    assert_says(&error, &["line 4, after 2 messages"]);
}

#[test]
fn a_message_that_goes_nowhere_is_a_failure_with_a_way_on() {
    let (broker, api) = with_queues(&[]);
    api.put("exchanges/%2F/orders", json!({ "type": "topic" }));
    assert_says(&fail(&broker, &["publish", "jobs", "x"]), &["no queue", "crossdock queues"]);
    assert_says(&fail(&broker, &["publish", "-e", "orders", "eu new", "x"]), &["crossdock route -e orders 'eu new'"]);
    assert_says(&fail(&broker, &["publish", "-e", "order", "eu", "x"]), &["Did you mean orders?"]);
}
