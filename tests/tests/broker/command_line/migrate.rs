//! `crossdock migrate`, with a second crossdock in the place of RabbitMQ or Mosquitto.

use crossdock_tests::stream::{FIRST, StreamClient, data, entry};
use crossdock_tests::{Broker, CommandLine, Settings};
use lapin::options::QueueDeclareOptions;
use serde_json::json;

use super::assert_says;
use crate::mqtt::device::*;
use crate::support::api::{Api, PASSWORD};
use crate::support::{Client, Message, numbered, table};

fn migrate(old: &Broker, new: &Broker, flags: &[&str]) -> CommandLine {
    CommandLine::at(new, &[&["migrate", "--from", &format!("http://{}", old.address("http"))], flags].concat())
}

/// What a run says that must leave something behind.
#[track_caller]
fn left_behind(command: CommandLine) -> String {
    let outcome = command.start().wait();
    assert_eq!(outcome.code, Some(1), "{}", outcome.stderr);
    String::from_utf8(outcome.stdout).unwrap()
}

#[test]
fn a_backlog_keeps_its_route_sender_and_order_and_reaches_no_other_queue() {
    let (old, mut new) = (Broker::start(), Broker::start());
    Api::of(&old).add_user("app", "");
    let client = Client::try_connect(&format!("amqp://app:{PASSWORD}@{}", old.address("amqp"))).unwrap().confirming();
    client.exchange("orders", "topic", table! {});
    client.bound_queue("jobs", "orders", "#");
    client.publish("orders", "eu.paid", Message::new("first").header("n", 1).with(|it| it.with_user_id("app".into())));
    client.send("jobs", numbered(0..2500));
    client.bound_queue("late", "orders", "#");

    assert_says(&migrate(&old, &new, &["--dry-run"]).succeed(), &["Would add user 'app'", "Would move 2,501 messages"]);
    assert_eq!(Api::of(&new).get("queues"), json!([]));
    assert_says(&migrate(&old, &new, &[]).succeed(), &["Moved 2,501 messages of queue 'jobs'"]);

    assert_eq!(client.depth("jobs"), 0);
    new.crash_and_restart();
    let got = Api::of(&new).post("queues/%2F/jobs/get", json!({ "count": 1, "ackmode": "ack_requeue_false" }));
    assert_eq!([&got[0]["exchange"], &got[0]["routing_key"]], ["orders", "eu.paid"]);
    assert_eq!(got[0]["properties"], json!({ "delivery_mode": 2, "user_id": "app", "headers": { "n": 1 } }));
    let client = Client::connect(&new);
    assert_eq!((client.consume("jobs", 500).finish(2500), client.depth("late")), (numbered(0..2500), 0));
}

#[test]
fn a_full_queue_drops_nothing_and_the_next_run_moves_the_rest() {
    for limit in [json!({ "max-length": 4 }), json!({ "max-length-bytes": 4 })] {
        let (old, new) = (Broker::start(), Broker::start());
        let client = Client::connect(&old);
        // It would be deleted with its messages, were it consumed.
        let options = QueueDeclareOptions { durable: true, auto_delete: true, ..Default::default() };
        client.try_queue("jobs", options, table! {}).unwrap();
        client.send("jobs", numbered(0..10));
        Api::of(&new).put("policies/%2F/small", json!({ "pattern": "jobs", "definition": limit }));

        assert_says(&left_behind(migrate(&old, &new, &[])), &["Not moved: 6 messages of queue 'jobs'", "full"]);
        Api::of(&new).delete("policies/%2F/small");
        migrate(&old, &new, &[]).succeed();
        assert_eq!(Client::connect(&new).drain("jobs"), numbered(0..10));
    }
}

#[test]
fn a_small_message_does_not_overtake_one_that_exceeds_the_byte_limit() {
    let (old, new) = (Broker::start(), Broker::start());
    let (client, texts) = (Client::connect(&old), ["1", "too large", "3"]);
    client.queue("jobs", table! {});
    client.send("jobs", texts);
    Api::of(&new).put("policies/%2F/small", json!({ "pattern": "jobs", "definition": { "max-length-bytes": 4 } }));

    assert_says(&left_behind(migrate(&old, &new, &[])), &["Not moved: 2 messages of queue 'jobs'", "full"]);
    Api::of(&new).delete("policies/%2F/small");
    migrate(&old, &new, &[]).succeed();
    assert_eq!(Client::connect(&new).drain("jobs"), texts);
}

#[test]
fn what_cannot_move_is_named_and_all_else_moves() {
    let (old, new) = (Broker::start(), Broker::start());
    let client = Client::connect(&old);
    for queue in ["held", "other", "plain"] {
        client.queue(queue, table! {});
        client.send(queue, ["x"]);
    }
    let _held = client.get("held");
    Client::connect(&new).queue("other", table! { "x-max-length" => 5 });

    let said = left_behind(migrate(&old, &new, &[]));
    assert_says(&said, &["1 message of queue 'held'", "consumers hold", "inequivalent", "1 message of queue 'other'"]);
    assert_eq!((client.depth("other"), Client::connect(&new).drain("plain")), (1, vec!["x".to_owned()]));
    assert_says(&migrate(&old, &old, &[]).fail(), &["the same broker"]);
}

#[test]
fn the_user_of_the_run_gets_its_old_password_last() {
    let (old, new) = (Broker::start(), Broker::start());
    let client = Client::connect(&old);
    client.queue("jobs", table! {});
    client.send("jobs", ["x"]);
    Api::of(&old).put("users/guest", json!({ "password": "p@ss" }));

    CommandLine::at(&new, &["migrate", "--from", &format!("http://guest:p%40ss@{}", old.address("http"))]).succeed();
    assert_eq!(Api::as_user(&new, "guest", "p@ss").get("queues/%2F/jobs")["messages"], 1);
}

#[test]
fn a_stream_is_copied_once_and_stored_offsets_name_the_same_messages() {
    let (old, mut new) = (Broker::start(), Broker::start());
    let connect = |broker: &Broker| StreamClient::connect(broker.address("stream"));
    let mut source = connect(&old);
    for (mut client, texts) in [(connect(&old), numbered(0..5)), (connect(&new), numbered(100..102))] {
        client.create("log", &[]).unwrap();
        client.declare_publisher(0, "", "log").unwrap();
        client.publish(0, 0, &Vec::from_iter(texts.iter().map(|text| entry(data(text))))).unwrap();
    }
    let mut store = |offset| {
        source.store_offset("log", "reader", offset);
        assert_eq!(source.stored_offset("log", "reader"), Ok(offset));
    };
    store(1);
    migrate(&old, &new, &[]).succeed();
    assert_eq!(connect(&new).stored_offset("log", "reader"), Ok(3));

    new.crash_and_restart();
    Client::connect(&old).send("log", ["5"]);
    store(3);
    migrate(&old, &new, &[]).succeed();
    let mut target = connect(&new);
    assert_eq!(target.stored_offset("log", "reader"), Ok(5));
    assert_eq!(Api::of(&new).get("queues/%2F/log")["messages"], 8);
    target.subscribe(0, "log", FIRST, 10, &[]).unwrap();
    let copy = std::iter::repeat_with(|| target.chunk()).find(|chunk| chunk.offset == 2).unwrap();
    assert!(copy.entries().next().unwrap().ends_with(&data("0")));
}

#[test]
fn a_stream_that_was_made_anew_is_not_taken_for_the_old_one() {
    let (old, new) = (Broker::start(), Broker::start());
    let client = Client::connect(&old);
    client.stream("log", table! {});
    client.send("log", numbered(0..3));
    migrate(&old, &new, &[]).succeed();
    Api::of(&old).delete("queues/%2F/log");
    client.stream("log", table! {});
    client.send("log", numbered(10..15));

    assert_says(&left_behind(migrate(&old, &new, &[])), &["made anew"]);
    assert_eq!(Api::of(&new).get("queues/%2F/log")["messages"], 3);
}

#[test]
fn a_stream_is_read_over_amqp_if_the_source_has_no_stream_port() {
    let (old, new) = (Broker::start_with(Settings::default().flag("--stream", "off")), Broker::start());
    let client = Client::connect(&old);
    client.stream("log", table! {});
    for part in [0..1200, 1200..1201] {
        client.send("log", numbered(part.start..part.end - 1));
        // Only a last chunk of one message is sure to come at once.
        client.await_disk();
        client.send("log", numbered(part.end - 1..part.end));
        migrate(&old, &new, &[]).succeed();
    }
    let mut reader = Client::connect(&new).consume_with("log", 500, table! { "x-stream-offset" => "first" });
    assert_eq!(reader.finish(1201), numbered(0..1201));
}

#[test]
fn retained_messages_keep_their_qos_and_are_not_published_again() {
    let (old, new) = (Broker::start(), Broker::start());
    let mut publisher = Device::anonymous(&old);
    publisher.offer(Publish { retain: true, ..message("valve/1.a", "open", ExactlyOnce) });
    publisher.release();
    let mut listener = Device::listening(&new, clean(""), "#", AtLeastOnce);

    let said = CommandLine::at(&new, &["migrate", "--from", &format!("mqtt://{}", old.address("mqtt"))]).succeed();
    assert_says(&said, &["Copied 1 retained message."]);
    let copy = Device::listening(&new, clean(""), "valve/+", ExactlyOnce).receive();
    assert_eq!((&*copy.topic, text(&copy), copy.qos, copy.retain), ("valve/1.a", "open", ExactlyOnce, true));
    Device::anonymous(&new).publish("next", "next", AtLeastOnce);
    assert_eq!(text(&listener.receive()), "next");
}

#[test]
fn only_an_administrator_imports_and_a_damaged_batch_changes_nothing() {
    let broker = Broker::start();
    let api = Api::of(&broker);
    api.put("queues/%2F/jobs", json!({ "durable": true }));
    api.add_user("app", "management");
    assert_eq!(Api::as_user(&broker, "app", PASSWORD).send("POST", "queues/%2F/jobs/import", b"").0, 401);
    assert_eq!(api.send("POST", "queues/%2F/jobs/import", &[1; 60]).0, 400);
    assert_eq!(api.get("queues/%2F/jobs")["messages"], 0);
}
