//! Delivery limits and back-off.

use std::time::Instant;

use crossdock_tests::{Broker, eventually};

use crate::support::{Client, HOUR_MS, NOTHING, numbered, table};

#[test]
fn delivery_limit_dead_letters_after_that_many_returns() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.queue_with_dead_letters("jobs", table! { "x-queue-type" => "quorum", "x-delivery-limit" => 2 });
    let mut worker = client.consume("jobs", 0);
    client.send("jobs", ["poison"]);
    for returns in 0..=2 {
        let attempt = worker.next();
        assert_eq!(attempt.number("x-delivery-count").unwrap_or(0), returns);
        attempt.requeue();
    }
    assert_eq!(client.consume("dead", 0).next().deaths(), ["delivery_limit from jobs x1"]);
    worker.assert_silent();
}

#[test]
fn closed_channel_counts_towards_the_delivery_limit() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.queue_with_dead_letters("jobs", table! { "x-queue-type" => "quorum", "x-delivery-limit" => 1 });
    client.send("jobs", ["poison"]);
    for _ in 0..2 {
        let mut worker = client.consume("jobs", 0);
        worker.expect("poison");
        worker.close();
    }
    client.consume("dead", 0).expect("poison");
}

#[test]
fn delivery_count_survives_a_crash() {
    let mut broker = Broker::start();
    let client = Client::connect(&broker);
    client.queue_with_dead_letters("jobs", table! { "x-queue-type" => "quorum", "x-delivery-limit" => 2 });
    client.send("jobs", ["poison"]);
    for _ in 0..2 {
        eventually("the message", || client.get("jobs")).requeue();
    }
    client.await_disk();

    broker.crash_and_restart();
    let client = Client::connect(&broker);
    let last = client.get("jobs").unwrap();
    assert_eq!(last.number("x-delivery-count"), Some(2));
    last.requeue();
    client.consume("dead", 0).expect("poison");
}

#[test]
fn each_requeue_waits_its_own_delay_and_the_last_dead_letters() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.queue_with_dead_letters("jobs", table! { "x-retry-delays" => [0, 100, 300] });
    let mut worker = client.consume("jobs", 0);
    client.send("jobs", ["flaky"]);
    let mut attempt = worker.next();
    for delay in [0, 100, 300] {
        let start = Instant::now();
        attempt.requeue();
        attempt = worker.expect("flaky");
        attempt.assert_waited(start, delay);
        assert!(attempt.redelivered);
    }
    attempt.requeue();
    assert_eq!(client.consume("dead", 0).next().deaths(), ["delivery_limit from jobs x1"]);
}

#[test]
fn waiting_message_takes_no_prefetch_and_blocks_nobody() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.queue("jobs", table! { "x-retry-delays" => [HOUR_MS] });
    client.send("jobs", numbered(0..4));
    let mut worker = client.consume("jobs", 1);
    worker.expect("0").requeue();
    assert_eq!(worker.finish(3), ["1", "2", "3"]);
    worker.assert_silent();
}

#[test]
fn reject_without_requeue_skips_the_remaining_delays() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.queue_with_dead_letters("jobs", table! { "x-retry-delays" => [HOUR_MS] });
    client.send("jobs", ["hopeless"]);
    client.get("jobs").unwrap().reject();
    assert_eq!(client.consume("dead", 0).next().deaths(), ["rejected from jobs x1"]);
}

#[test]
fn message_expires_during_its_back_off() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.queue_with_dead_letters("jobs", table! { "x-retry-delays" => [HOUR_MS], "x-message-ttl" => 300 });
    let mut worker = client.consume("jobs", 0);
    client.send("jobs", ["late"]);
    worker.next().requeue();
    assert_eq!(client.consume("dead", 0).next().deaths(), ["expired from jobs x1"]);
}

#[test]
fn back_off_and_its_place_in_the_delays_survive_a_crash() {
    let mut broker = Broker::start();
    let client = Client::connect(&broker);
    client.queue("slow", table! { "x-retry-delays" => [HOUR_MS] });
    client.queue_with_dead_letters("quick", table! { "x-retry-delays" => [700] });
    let start = Instant::now();
    for queue in ["slow", "quick"] {
        client.send(queue, ["job"]);
        client.get(queue).unwrap().requeue();
    }
    client.await_disk();

    broker.crash_and_restart();
    let client = Client::connect(&broker);
    let mut worker = client.consume("quick", 0);
    let last = worker.next();
    last.assert_waited(start, 700);
    last.requeue();
    assert_eq!(client.consume("dead", 0).next().deaths(), ["delivery_limit from quick x1"]);
    assert_eq!(client.drain("slow"), NOTHING);
}

#[test]
fn neither_a_stop_nor_a_crash_nor_a_forwarding_consumer_uses_up_an_attempt() {
    let mut broker = Broker::start();
    let client = Client::connect(&broker);
    client.queue("jobs", table! { "x-queue-type" => "quorum", "x-delivery-limit" => 0 });
    client.send("jobs", ["job"]);
    for restart in [Broker::restart, Broker::crash_and_restart] {
        let mut worker = Client::connect(&broker).consume("jobs", 0);
        worker.expect("job");
        restart(&mut broker);
    }
    let client = Client::connect(&broker);
    let mut forwarder = client.consume_with("jobs", 0, table! { "x-count-attempts" => false });
    forwarder.expect("job").requeue();
    forwarder.expect("job");
    forwarder.close();
    assert_eq!(client.consume("jobs", 0).expect("job").number("x-delivery-count"), None);
}
