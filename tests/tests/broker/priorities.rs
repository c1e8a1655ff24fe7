//! Priority queues.

use crossdock_tests::Broker;

use crate::support::{Client, Message, NOTHING, table};

fn ranked<const N: usize>(messages: [(&str, u8); N]) -> [Message; N] {
    messages.map(|(text, priority)| Message::new(text).priority(priority))
}

#[test]
fn higher_priority_goes_first_and_excess_counts_as_the_maximum() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.queue("jobs", table! { "x-max-priority" => 3 });
    client.send("jobs", ["unranked"]);
    client.send("jobs", ranked([("low", 1), ("top", 3), ("beyond", 99), ("zero", 0), ("top again", 3)]));
    assert_eq!(client.drain("jobs"), ["top", "beyond", "top again", "low", "unranked", "zero"]);
}

#[test]
fn plain_queue_ignores_priority() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.queue("jobs", table! {});
    client.send("jobs", ranked([("low", 1), ("high", 9)]));
    assert_eq!(client.drain("jobs"), ["low", "high"]);
}

#[test]
fn urgent_newcomer_overtakes_a_requeued_message() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.queue("jobs", table! { "x-max-priority" => 3 });
    client.send("jobs", ranked([("first", 1), ("second", 1)]));
    let mut worker = client.consume("jobs", 1);
    let held = worker.expect("first");
    client.send("jobs", ranked([("urgent", 2)]));
    held.requeue();
    assert_eq!(worker.finish(3), ["urgent", "first", "second"]);
}

#[test]
fn length_limit_and_purge_span_all_priorities() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.queue("jobs", table! { "x-max-priority" => 3, "x-max-length" => 3, "x-overflow" => "reject-publish" });
    client.send("jobs", ranked([("a", 0), ("b", 1), ("c", 2)]));
    assert!(client.offer("", "jobs", Message::new("d").priority(3)).is_nack());
    assert_eq!(client.purge("jobs"), 3);
    assert_eq!(client.drain("jobs"), NOTHING);
}

#[test]
fn overflow_of_a_priority_queue_loses_no_message() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.queue_with_dead_letters("jobs", table! { "x-max-priority" => 3, "x-max-length" => 2 });
    client.send("jobs", ranked([("a", 1), ("b", 3), ("c", 2), ("d", 0), ("e", 3)]));

    let mut all = client.drain("jobs");
    assert_eq!(all.len(), 2);
    all.extend(client.consume("dead", 0).finish(3));
    all.sort();
    assert_eq!(all, ["a", "b", "c", "d", "e"]);
}

#[test]
fn low_priority_message_expires_behind_a_high_one() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.queue_with_dead_letters("jobs", table! { "x-max-priority" => 3 });
    client.send("jobs", [Message::new("high").priority(3), Message::new("low").priority(1).ttl_ms(50)]);
    client.consume("dead", 0).expect("low");
    assert_eq!(client.drain("jobs"), ["high"]);
}

#[test]
fn priorities_survive_a_crash() {
    let mut broker = Broker::start();
    let client = Client::connect(&broker);
    client.queue("jobs", table! { "x-max-priority" => 3 });
    client.send("jobs", ranked([("low", 1), ("high", 3)]));
    broker.crash_and_restart();
    let client = Client::connect(&broker);
    client.send("jobs", ranked([("middle", 2)]));
    assert_eq!(client.drain("jobs"), ["high", "middle", "low"]);
}
