//! The `x-delayed-message` exchange.

use std::time::Instant;

use crossdock_tests::Broker;

use crate::support::{Client, Field, HOUR_MS, Message, assert_refused, table};

/// Declares the exchange `later`, which routes like a topic exchange.
fn delayed_exchange(client: &Client) {
    client.exchange("later", "x-delayed-message", table! { "x-delayed-type" => "topic" });
}

fn delayed(text: &str, delay_ms: impl Field) -> Message {
    Message::new(text).header("x-delay", delay_ms)
}

#[test]
fn messages_arrive_in_order_of_their_due_time_and_never_early() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    delayed_exchange(&client);
    client.bound_queue("due", "later", "mail.*");
    let mut due = client.consume("due", 0);
    let start = Instant::now();
    for message in [delayed("hour", HOUR_MS), delayed("soon", 100), delayed("as text", "300")] {
        client.publish("later", "mail.out", message.mandatory());
    }

    let soon = due.expect("soon");
    soon.assert_waited(start, 100);
    assert_eq!((soon.exchange.as_str(), soon.routing_key.as_str()), ("later", "mail.out"));
    due.expect("as text").assert_waited(start, 300);
    due.assert_silent();
}

#[test]
fn message_without_a_positive_delay_is_routed_at_once() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    delayed_exchange(&client);
    client.bound_queue("due", "later", "#");
    for message in [Message::new("none"), delayed("zero", 0), delayed("negative", -1)] {
        client.publish("later", "", message);
    }
    assert_eq!(client.drain("due"), ["none", "zero", "negative"]);
}

#[test]
fn binding_made_during_the_delay_counts() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    delayed_exchange(&client);
    client.queue("due", table! {});
    client.publish("later", "key", delayed("reminder", 1000));
    client.bind("due", "later", "key");
    client.consume("due", 0).expect("reminder");
}

#[test]
fn ttl_starts_when_the_delay_ends() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    delayed_exchange(&client);
    client.queue_with_dead_letters("due", table! {});
    client.bind("due", "later", "#");
    let mut dead = client.consume("dead", 0);
    let start = Instant::now();
    client.publish("later", "", delayed("offer", 200).ttl_ms(200));

    let letter = dead.expect("offer");
    letter.assert_waited(start, 400);
    assert_eq!(letter.deaths(), ["expired from due x1"]);
}

#[test]
fn dead_letter_sent_to_a_delayed_exchange_waits_there() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    delayed_exchange(&client);
    client.queue("jobs", table! { "x-dead-letter-exchange" => "later" });
    client.bind("jobs", "later", "jobs");
    let mut worker = client.consume("jobs", 0);
    client.send("jobs", [delayed("job", 200)]);
    let first = worker.next();
    let start = Instant::now();
    first.reject();

    let second = worker.expect("job");
    second.assert_waited(start, 200);
    assert_eq!(second.deaths(), ["rejected from jobs x1"]);
}

#[test]
fn pending_messages_survive_a_crash_and_delivered_ones_do_not_repeat() {
    let mut broker = Broker::start();
    let client = Client::connect(&broker);
    delayed_exchange(&client);
    client.bound_queue("due", "later", "#");
    client.publish("later", "", delayed("before", 1));
    client.consume("due", 1).expect("before").ack();
    let start = Instant::now();
    client.publish("later", "", delayed("hour", HOUR_MS));
    client.publish("later", "", delayed("after", 700));

    broker.crash_and_restart();
    let mut due = Client::connect(&broker).consume("due", 0);
    due.expect("after").assert_waited(start, 700);
    due.assert_silent();
}

#[test]
fn delayed_exchange_needs_a_known_way_to_route() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    for arguments in [table! {}, table! { "x-delayed-type" => "sideways" }] {
        let result = client.try_exchange("later", "x-delayed-message", Default::default(), arguments);
        assert_refused(result, 406, "x-delayed-type");
    }
}

#[test]
fn delay_that_has_been_served_is_negative() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.exchange("later", "x-delayed-message", table! { "x-delayed-type" => "fanout" });
    client.bound_queue("due", "later", "");
    client.publish("later", "", Message::new("reminder").header("x-delay", 20));
    assert_eq!(client.consume("due", 0).expect("reminder").number("x-delay"), Some(-20));
}

#[test]
fn messages_with_one_delay_keep_their_order_around_a_longer_one() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.exchange("later", "x-delayed-message", table! { "x-delayed-type" => "fanout" });
    client.bound_queue("due", "later", "");
    let delayed = |text: &str, delay: i32| Message::new(text).header("x-delay", delay);
    client.publish("later", "", delayed("first", 1000));
    client.publish("later", "", delayed("reminder", 3_600_000));
    client.publish("later", "", delayed("second", 1000));
    // Both fall due while no broker runs.
    let mut broker = broker;
    broker.kill();
    crossdock_tests::let_pass(std::time::Duration::from_secs(1));
    broker.resume();
    assert_eq!(Client::connect(&broker).consume("due", 0).finish(2), ["first", "second"]);
}

#[test]
fn delayed_dead_letter_exchange_delays_every_rejection() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.exchange("later", "x-delayed-message", table! { "x-delayed-type" => "fanout" });
    client.queue("jobs", table! { "x-dead-letter-exchange" => "later" });
    client.bind("jobs", "later", "");
    client.send("jobs", [Message::new("flaky").header("x-delay", 100)]);
    let mut worker = client.consume("jobs", 0);
    let mut held = worker.expect("flaky");
    for _ in 0..3 {
        let rejected = Instant::now();
        held.reject();
        held = worker.expect("flaky");
        assert!(rejected.elapsed().as_millis() >= 99);
    }
}
