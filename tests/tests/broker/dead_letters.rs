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

#[test]
fn full_target_gets_its_dead_letters_later_and_the_other_gets_each_once() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.queue("archive", table! {});
    client.queue("alerts", table! { "x-max-length" => 10, "x-overflow" => "reject-publish" });
    client.bind("archive", "amq.fanout", "");
    client.bind("alerts", "amq.fanout", "");
    let insisting = table! {
        "x-message-ttl" => 0, "x-dead-letter-exchange" => "amq.fanout", "x-dead-letter-strategy" => "at-least-once"
    };
    client.queue("jobs", insisting);
    client.send("jobs", numbered(0..100));
    broker.await_log(&["WARN", "dead letters wait", "jobs", "messages=90"]);
    assert_eq!(client.consume("alerts", 0).finish(100), numbered(0..100));
    assert_eq!(client.drain("archive"), numbered(0..100));
}

#[test]
fn headers_exchange_routes_dead_letters_by_why_they_died() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.queue("jobs", table! { "x-dead-letter-exchange" => "amq.headers" });
    for reason in ["rejected", "expired"] {
        client.queue(reason, table! {});
        client.bind_with(
            reason,
            "amq.headers",
            "",
            table! { "x-match" => "all-with-x", "x-first-death-reason" => reason },
        );
    }
    client.send("jobs", [Message::new("bad"), Message::new("late").ttl_ms(1)]);
    client.get("jobs").unwrap().reject();
    client.consume("rejected", 0).expect("bad");
    client.consume("expired", 0).expect("late");
}

#[test]
fn count_of_deaths_goes_on_after_a_client_has_published_the_letter_again() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.queue("dead", table! {});
    client.queue("jobs", table! { "x-dead-letter-exchange" => "", "x-dead-letter-routing-key" => "dead" });
    let mut letters = client.consume("dead", 0);
    let mut message = Message::new("poison");
    for count in 1..=3 {
        client.send("jobs", [message]);
        client.get("jobs").unwrap().reject();
        let letter = letters.next();
        assert_eq!(letter.deaths(), [format!("rejected from jobs x{count}")]);
        message = Message::new("poison").with(|_| letter.properties.clone());
    }
}

#[test]
fn dead_letter_that_comes_back_is_no_duplicate() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    for (queue, next, ttl) in [("work", "wait", 60_000), ("wait", "work", 1)] {
        let arguments = table! {
            "x-dedup-window" => 60_000, "x-message-ttl" => ttl,
            "x-dead-letter-exchange" => "", "x-dead-letter-routing-key" => next
        };
        client.queue(queue, arguments);
    }
    client.send("work", [Message::new("order").id("17")]);
    let mut worker = client.consume("work", 0);
    for _ in 0..3 {
        worker.expect("order").reject();
    }
}

#[test]
fn whatever_is_dropped_for_want_of_a_dead_letter_queue_is_logged() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.queue("limited", table! { "x-delivery-limit" => 0 });
    client.queue("mortal", table! { "x-message-ttl" => 0 });
    client.queue("short", table! { "x-max-length" => 0 });
    client.queue("astray", table! { "x-message-ttl" => 0, "x-dead-letter-exchange" => "nowhere" });
    client.queue("unused", table! { "x-expires" => 500 });
    for queue in ["unused", "limited", "mortal", "short", "astray"] {
        client.send(queue, ["job"]);
    }
    client.get("limited").unwrap().requeue();
    for (queue, why) in [
        ("limited", "delivery limit"),
        ("mortal", "expired"),
        ("short", "full queue"),
        ("astray", "no queue takes them"),
        ("unused", "unused queue"),
    ] {
        broker.await_log(&[&format!("queue=\"{queue}\""), why, "messages=1"]);
    }
}
