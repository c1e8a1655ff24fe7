//! `x-order-key`: at most one message of each key is unacknowledged at a time.

use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use crossdock_tests::{Broker, TEST_TIMEOUT};
use fastrand::Rng;
use lapin::options::BasicConsumeOptions;
use lapin::types::FieldTable;

use crate::support::{Client, Field, HOUR_MS, Message, numbered, table, texts};

/// Messages such as `a1` and `b2`, whose key is their letter.
fn keyed<const N: usize>(texts: [&str; N]) -> [Message; N] {
    texts.map(|text| Message::new(text).header("account", &text[..1]))
}

/// Declares `events`, ordered by `account`, with its dead letters in `dead`.
fn ordered_queue(client: &Client, mut arguments: FieldTable) {
    arguments.insert("x-order-key".into(), "account".field());
    client.queue_with_dead_letters("events", arguments);
}

#[test]
fn next_message_of_a_key_waits_for_the_ack_while_other_keys_flow() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    ordered_queue(&client, table! {});
    client.send("events", keyed(["a1", "a2", "b1", "a3", "b2"]));
    let mut worker = client.consume("events", 0);
    let a1 = worker.expect("a1");
    let b1 = worker.expect("b1");
    worker.assert_silent();

    b1.ack();
    worker.expect("b2");
    a1.ack();
    worker.expect("a2");
    worker.assert_silent();
}

#[test]
fn key_is_held_against_other_consumers_and_against_get() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    ordered_queue(&client, table! {});
    client.send("events", keyed(["a1", "a2", "b1"]));
    let a1 = client.get("events").unwrap();
    assert_eq!(client.get("events").unwrap().text(), "b1");
    assert!(client.get("events").is_none());
    let mut other = Client::connect(&broker).consume("events", 0);
    other.assert_silent();

    a1.ack();
    other.expect("a2");
}

#[test]
fn messages_without_the_header_flow_freely() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    ordered_queue(&client, table! {});
    client.send("events", keyed(["a1", "a2"]));
    client.send("events", [Message::new("bare"), Message::new("bare too"), Message::new("other").header("user", "a")]);
    assert_eq!(texts(&client.consume("events", 0).take(4)), ["a1", "bare", "bare too", "other"]);
}

#[test]
fn numbers_are_keys_too_whatever_their_width() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    ordered_queue(&client, table! {});
    let accounts = [("7", 7.field()), ("7 again", 7i64.field()), ("8", 8.field())];
    client.send("events", accounts.map(|(text, account)| Message::new(text).header("account", account)));
    let mut worker = client.consume("events", 0);
    let first = worker.expect("7");
    worker.expect("8");
    first.ack();
    worker.expect("7 again");
}

#[test]
fn no_ack_consumer_gets_each_key_in_order_without_stalling() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    ordered_queue(&client, table! {});
    client.send("events", keyed(["a1", "a2", "a3"]));
    let no_ack = BasicConsumeOptions { no_ack: true, ..Default::default() };
    assert_eq!(texts(&client.subscribe("events", no_ack, table! {}).unwrap().take(3)), ["a1", "a2", "a3"]);
}

#[test]
fn requeued_message_comes_again_before_its_successor() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    ordered_queue(&client, table! {});
    client.send("events", keyed(["a1", "a2"]));
    let mut worker = client.consume("events", 0);
    worker.expect("a1").requeue();
    assert_eq!(worker.finish(2), ["a1", "a2"]);
}

#[test]
fn key_of_a_departed_consumer_resumes_in_order_on_another() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    ordered_queue(&client, table! {});
    client.send("events", keyed(["a1", "a2", "a3"]));
    let mut leaver = client.consume("events", 0);
    leaver.expect("a1").ack();
    leaver.expect("a2");
    let mut heir = client.consume("events", 0);
    leaver.close();
    assert_eq!(heir.finish(2), ["a2", "a3"]);
}

#[test]
fn back_off_holds_only_its_own_key() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    ordered_queue(&client, table! { "x-retry-delays" => [HOUR_MS] });
    client.send("events", keyed(["a1", "a2", "b1", "b2"]));
    let mut worker = client.consume("events", 1);
    worker.expect("a1").requeue();
    assert_eq!(worker.finish(2), ["b1", "b2"]);
    client.send("events", keyed(["a3"]));
    worker.assert_silent();
}

#[test]
fn key_moves_on_when_its_message_is_rejected_or_out_of_retries() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    ordered_queue(&client, table! { "x-retry-delays" => [50] });
    client.send("events", keyed(["a1", "a2", "a3"]));
    let mut worker = client.consume("events", 0);
    worker.expect("a1").reject();
    worker.expect("a2").requeue();
    worker.expect("a2").requeue();
    worker.expect("a3");
    assert_eq!(client.consume("dead", 0).finish(2), ["a1", "a2"]);
}

#[test]
fn message_that_waits_for_its_key_still_expires() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    ordered_queue(&client, table! {});
    let mut worker = client.consume("events", 0);
    let [a1, a2, a3] = keyed(["a1", "a2", "a3"]);
    client.send("events", [a1, a2.ttl_ms(50), a3]);
    let held = worker.expect("a1");
    client.consume("dead", 0).expect("a2");
    held.ack();
    worker.expect("a3");
}

#[test]
fn messages_that_wait_for_their_key_are_counted_and_purged() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    ordered_queue(&client, table! {});
    let mut worker = client.consume("events", 0);
    client.send("events", keyed(["a1", "a2", "a3"]));
    let held = worker.expect("a1");
    assert_eq!((client.depth("events"), client.purge("events")), (2, 2));

    client.send("events", keyed(["a4"]));
    worker.assert_silent();
    held.ack();
    worker.expect("a4");
}

#[test]
fn length_limit_drops_the_oldest_that_waits_for_its_key() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    ordered_queue(&client, table! { "x-max-length" => 2 });
    let mut worker = client.consume("events", 0);
    client.send("events", keyed(["a1"]));
    let held = worker.expect("a1");
    client.send("events", keyed(["a2", "a3", "a4"]));
    client.consume("dead", 0).expect("a2");
    held.ack();
    assert_eq!(worker.finish(2), ["a3", "a4"]);
}

#[test]
fn key_is_held_across_priorities() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    ordered_queue(&client, table! { "x-max-priority" => 3 });
    let mut worker = client.consume("events", 0);
    client.send("events", keyed(["a1"]));
    let held = worker.expect("a1");
    client.send("events", keyed(["a2", "b1"]).map(|message| message.priority(3)));
    worker.expect("b1");
    held.ack();
    worker.expect("a2");
}

#[test]
fn long_run_of_one_key_does_not_hide_the_key_behind_it() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    ordered_queue(&client, table! {});
    client.send("events", numbered(0..2000).into_iter().map(|text| Message::new(text).header("account", "a")));
    client.send("events", keyed(["b1"]));
    let mut worker = client.consume("events", 0);
    let held = worker.expect("0");
    worker.expect("b1");
    held.ack();
    assert_eq!(worker.finish(100), numbered(1..101));
}

#[test]
fn order_and_back_off_survive_restarts() {
    for restart in [Broker::crash_and_restart, Broker::restart] {
        let mut broker = Broker::start();
        let client = Client::connect(&broker);
        ordered_queue(&client, table! { "x-retry-delays" => [HOUR_MS] });
        client.send("events", keyed(["a1", "a2", "b1", "b2", "b3"]));
        client.get("events").unwrap().requeue();
        client.get("events").unwrap().ack();
        client.await_disk();

        restart(&mut broker);
        let mut worker = Client::connect(&broker).consume("events", 0);
        let b2 = worker.expect("b2");
        worker.assert_silent();
        b2.ack();
        worker.expect("b3");
    }
}

#[test]
fn competing_workers_that_fail_at_random_never_break_a_keys_order() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    const KEYS: usize = 8;
    const STEPS: usize = 50;
    ordered_queue(&client, table! {});
    // For each key, the step that is due and whether a worker has it.
    let progress = Mutex::new([(0, false); KEYS]);
    let start = Instant::now();

    let work = |seed| {
        let mut rng = Rng::with_seed(seed);
        let mut worker = Client::connect(&broker).consume("events", 3);
        while *progress.lock().unwrap() != [(STEPS, false); KEYS] {
            assert!(start.elapsed() < TEST_TIMEOUT, "stuck at {progress:?}");
            let Some(event) = worker.next_within(Duration::from_millis(20)) else { continue };
            let key = event.number("account").unwrap() as usize;
            let step = event.text().parse().unwrap();
            let before = std::mem::replace(&mut progress.lock().unwrap()[key], (step, true));
            assert_eq!(before, (step, false), "key {key}");
            thread::yield_now();
            let succeeded = rng.u8(..5) > 0;
            progress.lock().unwrap()[key] = (step + usize::from(succeeded), false);
            if succeeded { event.ack() } else { event.requeue() }
        }
    };
    thread::scope(|scope| {
        for seed in 0..4 {
            scope.spawn(move || work(seed));
        }
        for step in numbered(0..STEPS) {
            client.send("events", (0..KEYS).map(|key| Message::new(step.as_str()).header("account", key as i64)));
        }
    });
    assert_eq!(client.depth("events"), 0);
}
