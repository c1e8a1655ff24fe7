//! Dead-letter exchanges and the history that they add.

use crossdock_tests::{Broker, eventually_eq};
use lapin::options::QueueDeclareOptions;

use crate::support::{Client, Field, Message, numbered, table, texts};

#[test]
fn rejected_message_keeps_its_content_and_gains_a_history() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.queue("jobs", table! { "x-dead-letter-exchange" => "amq.topic" });
    client.bind("jobs", "amq.direct", "print.colour");
    client.bound_queue("dead", "amq.topic", "print.*");
    client.publish("amq.direct", "print.colour", Message::new("poster").id("p1").header("copies", 3));
    client.get("jobs").unwrap().reject();

    let letter = client.consume("dead", 0).expect("poster");
    assert_eq!((letter.exchange.as_str(), letter.routing_key.as_str()), ("amq.topic", "print.colour"));
    assert_eq!((letter.properties.message_id(), letter.number("copies")), (&Some("p1".into()), Some(3)));
    assert_eq!(letter.deaths(), ["rejected from jobs x1"]);
    let record = letter.death_records()[0].inner();
    assert_eq!((&record["exchange"], &record["routing-keys"]), (&"amq.direct".field(), &["print.colour"].field()));
    assert!(record["time"].as_timestamp().is_some());
    assert_eq!(letter.header("x-first-death-queue"), Some(&"jobs".field()));
}

#[test]
fn repeated_deaths_are_counted_per_queue_and_reason() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.queue("work", table! { "x-dead-letter-exchange" => "", "x-dead-letter-routing-key" => "rest" });
    client.queue(
        "rest",
        table! { "x-dead-letter-exchange" => "", "x-dead-letter-routing-key" => "work", "x-message-ttl" => 10 },
    );
    let mut worker = client.consume("work", 0);
    client.send("work", ["job"]);
    worker.next().reject();
    worker.next().reject();

    assert_eq!(worker.next().deaths(), ["expired from rest x2", "rejected from work x2"]);
}

#[test]
fn cycle_of_expiries_drops_the_message() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.queue("loop", table! { "x-dead-letter-exchange" => "amq.fanout", "x-message-ttl" => 10 });
    client.bind("loop", "amq.fanout", "");
    client.bound_queue("witness", "amq.fanout", "");
    let mut witness = client.consume("witness", 0);
    client.send("loop", ["once"]);

    witness.expect("once");
    witness.assert_silent();
    assert_eq!(client.depth("loop"), 0);
}

#[test]
fn full_queue_that_dead_letters_to_itself_settles_down() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.queue("loop", table! { "x-dead-letter-exchange" => "", "x-max-length" => 2 });
    client.send("loop", numbered(0..5));
    assert_eq!(client.drain("loop"), ["3", "4"]);
}

#[test]
fn acknowledged_and_purged_messages_are_not_dead_letters() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.queue_with_dead_letters("jobs", table! {});
    client.send("jobs", ["acknowledged", "rejected", "purged"]);
    client.get("jobs").unwrap().ack();
    let held = client.get("jobs").unwrap();
    client.purge("jobs");
    held.reject();

    let mut dead = client.consume("dead", 0);
    dead.expect("rejected");
    dead.assert_silent();
}

#[test]
fn dead_letters_reach_a_transient_queue() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.try_queue("dead", QueueDeclareOptions::exclusive(), table! {}).unwrap();
    client.queue(
        "jobs",
        table! { "x-dead-letter-exchange" => "", "x-dead-letter-routing-key" => "dead", "x-max-length" => 0 },
    );
    client.send("jobs", numbered(0..50));
    assert_eq!(client.consume("dead", 0).finish(50), numbered(0..50));
}

#[test]
fn crash_during_the_move_loses_no_dead_letter() {
    let mut broker = Broker::start();
    let client = Client::connect(&broker);
    client.queue_with_dead_letters("jobs", table! { "x-message-ttl" => 20 });
    client.send("jobs", numbered(0..1000));

    broker.crash_and_restart();
    let client = Client::connect(&broker);
    eventually_eq(|| (client.depth("jobs"), client.depth("dead")), (0, 1000));
    let letters = client.consume("dead", 0).take(1000);
    assert_eq!(texts(&letters), numbered(0..1000));
    assert_eq!(letters[0].deaths(), ["expired from jobs x1"]);
}
