use std::io::Write;
use std::time::Duration;

use crossdock_grpc::rocketmq_v2::receive_message_response::Content;
use crossdock_grpc::rocketmq_v2::{Encoding, Resource};
use crossdock_tests::{Broker, Settings, eventually};
use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::json;

use super::rocket::*;
use crate::support::api::Api;
use crate::support::{Client, table, wait};

const LARGEST: usize = 4 << 20;

fn gzip(plain: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(plain).unwrap();
    encoder.finish().unwrap()
}

fn packed(bytes: Vec<u8>) -> Message {
    message(bytes).with(|system| system.set_body_encoding(Encoding::Gzip))
}

#[test]
fn one_bad_message_refuses_its_whole_batch() {
    let broker = Broker::start();
    let rocket = Rocket::connect(&broker);
    let elsewhere = Some(Resource { name: "other".into(), ..Resource::default() });
    for (bad, code) in [
        (message("").tag("a|b"), Code::IllegalMessageTag),
        (message("").with(|system| system.message_id.clear()), Code::IllegalMessageId),
        (Message::default(), Code::IllegalMessageId),
        (message("").property("x-tag", "forged"), Code::IllegalMessagePropertyKey),
        (message("").property("large", &"x".repeat(70_000)), Code::MessagePropertiesTooLarge),
        (message("").after(HOUR * 24 * 365 * 11), Code::IllegalDeliveryTime),
        (message("").with(|system| system.priority = Some(1)), Code::Unsupported),
        (Message { topic: elsewhere, ..message("") }, Code::IllegalTopic),
        (packed(b"not packed".into()), Code::MessageCorrupted),
        (message(vec![0; LARGEST]), Code::MessageBodyTooLarge),
        (message(vec![0; 5 * LARGEST]), Code::MessageBodyTooLarge),
        // A gigabyte of zeros.
        (packed(gzip(&[0; 1 << 20]).repeat(1000)), Code::MessageBodyTooLarge),
    ] {
        assert_eq!(rocket.try_send([message("good"), bad]).unwrap_err(), code);
    }
    assert_eq!(rocket.try_send([]).unwrap_err(), Code::BadRequest);
    rocket.assert_silent();
}

#[test]
fn largest_body_passes_packed_or_not() {
    let broker = Broker::start();
    let (rocket, body) = (Rocket::connect(&broker), vec![b'x'; LARGEST]);
    rocket.send(message(body.clone()));
    rocket.send(packed(gzip(&body)));
    assert!(rocket.take(2).iter().all(|got| got.body == body && got.system().body_encoding() == Encoding::Identity));
}

#[test]
fn bad_names_and_other_kinds_of_queue_are_no_topics() {
    let broker = Broker::start();
    Client::connect(&broker).queue("jobs", table! {});
    let rocket = Rocket::connect(&broker);
    for name in ["", "jobs", "amq.mine", &"x".repeat(256)] {
        assert_eq!(rocket.topic(name).try_send([message("")]).unwrap_err(), Code::IllegalTopic, "{name}");
        assert_eq!(rocket.topic(name).try_receive(1).unwrap_err(), Code::IllegalTopic, "{name}");
    }
}

#[test]
fn bad_receive_is_refused_and_leaves_no_group() {
    let broker = Broker::start();
    let rocket = Rocket::connect(&broker);
    for (bad, code) in [
        (rocket.sql("age >= AND"), Code::IllegalFilterExpression),
        (rocket.sql(&"(".repeat(4000)), Code::IllegalFilterExpression),
        (rocket.tags("||"), Code::IllegalFilterExpression),
        (rocket.group(""), Code::IllegalConsumerGroup),
        (rocket.group(&"g".repeat(251)), Code::IllegalConsumerGroup),
        (rocket.invisible(Duration::ZERO), Code::IllegalInvisibleTime),
        (rocket.invisible(13 * HOUR), Code::IllegalInvisibleTime),
    ] {
        assert_eq!(bad.try_receive(1).unwrap_err(), code);
    }
    assert_eq!(rocket.try_receive(0).unwrap_err(), Code::BadRequest);
    assert_eq!(Api::of(&broker).get("groups"), json!([]));
}

#[test]
fn handle_is_good_for_its_own_group_and_topic_only() {
    let broker = Broker::start();
    let rocket = Rocket::connect(&broker);
    let readers = [rocket.clone(), rocket.group("shipping"), rocket.topic("other")];
    let held = readers.each_ref().map(|reader| {
        reader.send(message("job"));
        reader.expect("job")
    });
    let [own, of_group, of_topic] = held.each_ref().map(|message| message.system().receipt_handle());
    let (overall, each) = rocket.ack_all(&[of_group, "", own, "0-1-0-0", of_topic, "é"]);
    let [good, bad] = [Code::Ok, Code::InvalidReceiptHandle];
    assert_eq!((overall, each), (Code::MultipleResults, vec![bad, bad, good, bad, bad, bad]));
    assert_eq!([rocket.group("nobody").ack(&held[0]), rocket.topic("gone").ack(&held[0])], [bad; 2]);
}

#[test]
fn connection_that_reads_no_answers_is_given_no_more() {
    let broker = Broker::start();
    let (sender, stalled) = (Rocket::connect(&broker), Rocket::connect(&broker));
    sender.send(message(vec![0; LARGEST]));
    let mut unread = Vec::new();
    let is_refused = |number: usize| {
        let request = stalled.group(&number.to_string()).poll_for(1);
        let mut replies = wait(stalled.stub().receive_message(request)).unwrap().into_inner();
        let first = wait(async { tokio::time::timeout(MOMENT / 3, replies.message()).await });
        unread.push(replies);
        let content = first.ok().and_then(|first| first.unwrap()?.content);
        matches!(content, Some(Content::Status(status)) if status.code() == Code::TooManyRequests)
    };
    (0..40).any(is_refused);
    let served = Api::of(&broker).get("groups").as_array().unwrap().len();
    assert!(served <= 20, "{served} answers of 4 MiB are held");
    assert_eq!(sender.take(1).len(), 1);

    drop(unread);
    eventually("room", || stalled.group("again").try_receive(1).ok());
}

#[test]
fn sending_is_refused_while_the_disk_is_nearly_full() {
    let broker = Broker::start_with(Settings::default().env("CROSSDOCK_STORAGE__DISK_FREE_FLOOR", "1000 PB"));
    assert_eq!(Rocket::connect(&broker).try_send([message("")]).unwrap_err(), Code::TooManyRequests);
}

#[test]
fn bad_settings_stop_the_start_by_name() {
    for (name, value, mention) in [
        ("GROUPS__MAX_ATTEMPTS", "0", "max_attempts"),
        ("GROUPS__RETRY_DELAYS_MS", "1s", "retry_delays_ms"),
        ("TOPICS__FLUSH", "never", "background"),
        ("TOPICS__RETENTION", "1500ms", "topics.retention"),
    ] {
        let ended = Broker::stopped(Settings::default().env(&format!("CROSSDOCK_{name}"), value)).failed_start();
        assert!(ended.output.contains(mention), "{}", ended.output);
    }
}
