//! Lifetimes of messages and queues.

use std::time::{Duration, Instant};

use crossdock_tests::{Broker, eventually_eq, let_pass};
use lapin::Confirmation;

use crate::support::{Client, Field, HOUR_MS, Message, table};

#[test]
fn queue_ttl_expires_messages_in_order_and_not_early() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.queue_with_dead_letters("jobs", table! { "x-message-ttl" => 200 });
    let mut dead = client.consume("dead", 0);
    let start = Instant::now();
    client.send("jobs", [Message::new("plain"), Message::new("longer").ttl_ms(HOUR_MS)]);

    dead.expect("plain").assert_waited(start, 200);
    assert_eq!(dead.expect("longer").deaths(), ["expired from jobs x1"]);
    assert_eq!(client.depth("jobs"), 0);
}

#[test]
fn message_expires_at_its_own_deadline_behind_longer_lived_ones() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.queue_with_dead_letters("jobs", table! {});
    let mut dead = client.consume("dead", 0);
    let start = Instant::now();
    client.send(
        "jobs",
        [Message::new("forever"), Message::new("hour").ttl_ms(HOUR_MS), Message::new("brief").ttl_ms(150)],
    );

    let letter = dead.expect("brief");
    letter.assert_waited(start, 150);
    assert_eq!(letter.properties.expiration(), &None);
    assert_eq!(letter.death_records()[0].inner()["original-expiration"], "150".field());
    assert_eq!(client.depth("jobs"), 2);
    assert_eq!(client.drain("jobs"), ["forever", "hour"]);
}

#[test]
fn ttl_of_zero_delivers_only_to_a_waiting_consumer() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.queue_with_dead_letters("live", table! { "x-message-ttl" => 0 });
    client.send("live", ["missed"]);
    client.consume("dead", 0).expect("missed");

    let mut viewer = client.consume("live", 0);
    client.send("live", ["seen"]);
    viewer.expect("seen");
}

#[test]
fn message_does_not_expire_while_a_consumer_holds_it() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.queue_with_dead_letters("jobs", table! { "x-message-ttl" => 200 });
    let mut worker = client.consume("jobs", 1);
    let mut dead = client.consume("dead", 0);
    client.send("jobs", ["held", "waiting"]);
    let held = worker.expect("held");
    dead.expect("waiting");

    held.requeue();
    dead.expect("held");
    worker.assert_silent();
}

#[test]
fn deadline_passes_while_the_broker_is_down() {
    let mut broker = Broker::start();
    let client = Client::connect(&broker);
    client.queue_with_dead_letters("jobs", table! {});
    client.send("jobs", [Message::new("fresh").ttl_ms(HOUR_MS), Message::new("stale").ttl_ms(300)]);
    broker.kill();
    let_pass(Duration::from_millis(300));

    broker.resume();
    let client = Client::connect(&broker);
    assert_eq!(client.drain("jobs"), ["fresh"]);
    client.consume("dead", 0).expect("stale");
}

/// A publish does not count as use, as a passive declare would. A refusal means that the queue is just going.
fn is_gone(client: &Client, queue: &str) -> bool {
    matches!(client.offer("", queue, Message::new("probe").mandatory()), Confirmation::Ack(Some(_)))
}

#[test]
fn queue_expires_once_it_has_no_consumer() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.queue("used", table! { "x-expires" => 1000 });
    let user = client.consume("used", 0);
    client.queue("idle", table! { "x-expires" => 1000 });
    eventually_eq(|| is_gone(&client, "idle"), true);
    assert!(!is_gone(&client, "used"));

    let start = Instant::now();
    user.close();
    eventually_eq(|| is_gone(&client, "used"), true);
    assert!(start.elapsed() >= Duration::from_millis(998), "gone after {:?}", start.elapsed());
}

#[test]
fn queue_still_expires_after_a_crash() {
    let mut broker = Broker::start();
    let client = Client::connect(&broker);
    client.queue("idle", table! { "x-expires" => 500 });
    broker.crash_and_restart();
    let client = Client::connect(&broker);
    eventually_eq(|| is_gone(&client, "idle"), true);
}
