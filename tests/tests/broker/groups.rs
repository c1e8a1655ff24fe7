//! `x-group`: consumers of a stream that share its messages and one durable position.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use crossdock_tests::{Broker, TEST_TIMEOUT, eventually};
use fastrand::Rng;

use crate::support::{Client, Field, Inbox, Message, numbered, table, texts};

fn join(client: &Client, group: &str, prefetch: u16) -> Inbox {
    client.consume_with("log", prefetch, table! { "x-group" => group })
}

fn join_at(client: &Client, group: &str, offset: impl Field) -> Inbox {
    client.consume_with("log", 100, table! { "x-group" => group, "x-stream-offset" => offset })
}

/// Declares the stream `log` with messages numbered from 0.
fn filled_stream(client: &Client, count: usize) {
    client.stream("log", table! {});
    client.send("log", numbered(0..count));
}

#[test]
fn members_share_the_messages() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    filled_stream(&client, 5);
    let mut first = join(&client, "billing", 2);
    assert_eq!(texts(&first.take(2)), ["0", "1"]);
    let mut second = join(&Client::connect(&broker), "billing", 2);
    assert_eq!(second.finish(3), ["2", "3", "4"]);
    first.assert_silent();
}

#[test]
fn idle_members_get_new_messages_in_turn() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    filled_stream(&client, 0);
    let mut members = [join(&client, "billing", 100), join(&client, "billing", 100)];
    client.send("log", numbered(0..6));
    let mut shares = members.each_mut().map(|member| member.finish(3));
    shares.sort();
    assert_eq!(shares, [["0", "2", "4"], ["1", "3", "5"]]);
}

#[test]
fn every_group_and_lone_reader_gets_everything() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    filled_stream(&client, 4);
    assert_eq!(join(&client, "billing", 1).finish(4), numbered(0..4));
    assert_eq!(join(&client, "shipping", 1).finish(4), numbered(0..4));
    assert_eq!(client.consume_with("log", 1, table! { "x-stream-offset" => "first" }).finish(4), numbered(0..4));
}

#[test]
fn offset_places_a_new_group_but_does_not_move_a_known_one() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    filled_stream(&client, 5);
    let mut founder = join_at(&client, "billing", 3);
    founder.expect("3").ack();
    founder.close();
    assert_eq!(join_at(&client, "billing", "first").expect("4").number("x-stream-offset"), Some(4));
}

#[test]
fn group_that_starts_at_next_keeps_its_place_while_empty() {
    let mut broker = Broker::start();
    let client = Client::connect(&broker);
    filled_stream(&client, 2);
    join_at(&client, "billing", "next").close();
    client.send("log", ["while away"]);

    broker.crash_and_restart();
    join_at(&Client::connect(&broker), "billing", "next").expect("while away");
}

#[test]
fn what_a_member_leaves_unacknowledged_goes_to_another() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    filled_stream(&client, 3);
    let mut leaver = join(&client, "billing", 3);
    leaver.take(3)[1].ack();
    let mut heir = join(&client, "billing", 3);
    heir.assert_silent();
    leaver.close();

    let inherited = heir.take(2);
    assert_eq!(texts(&inherited), ["0", "2"]);
    assert!(inherited.iter().all(|message| message.redelivered));
    heir.assert_silent();
}

#[test]
fn requeue_repeats_a_message_for_its_group_only_and_reject_skips_it() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    filled_stream(&client, 2);
    let mut billing = join(&client, "billing", 1);
    let mut shipping = join(&client, "shipping", 10);
    billing.expect("0").requeue();
    billing.expect("0").reject();
    billing.expect("1");
    assert_eq!(shipping.finish(2), ["0", "1"]);
    shipping.assert_silent();
}

#[test]
fn position_with_gaps_survives_restarts() {
    for restart in [Broker::crash_and_restart, Broker::restart] {
        let mut broker = Broker::start();
        let client = Client::connect(&broker);
        filled_stream(&client, 6);
        let mut member = join(&client, "billing", 10);
        let held = member.take(6);
        held[1].ack_with_earlier();
        held[3].ack();
        client.await_disk();

        restart(&mut broker);
        let client = Client::connect(&broker);
        assert_eq!(join(&client, "billing", 10).finish(3), ["2", "4", "5"]);
        join(&client, "newcomers", 10).expect("0");
    }
}

#[test]
fn group_belongs_to_one_stream_and_goes_with_it() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    filled_stream(&client, 2);
    let mut member = join(&client, "billing", 10);
    member.finish(2);
    client.stream("other", table! {});
    client.send("other", ["elsewhere"]);
    client.consume_with("other", 1, table! { "x-group" => "billing" }).expect("elsewhere");

    client.delete_queue("log");
    member.assert_cancelled();
    filled_stream(&client, 1);
    join(&client, "billing", 10).expect("0");
}

#[test]
fn group_with_a_filter_resumes_after_what_it_skipped() {
    let mut broker = Broker::start();
    let client = Client::connect(&broker);
    client.stream("log", table! {});
    client.send("log", (0..10).map(|number| Message::new(number.to_string()).header("n", number)));
    let arguments = table! { "x-group" => "thirds", "x-filter" => "n % 3 = 0" };
    let mut member = client.consume_with("log", 1, arguments.clone());
    assert_eq!(member.finish(2), ["0", "3"]);
    client.await_disk();

    broker.crash_and_restart();
    assert_eq!(Client::connect(&broker).consume_with("log", 1, arguments).finish(2), ["6", "9"]);
}

#[test]
fn absent_group_does_not_stop_retention_and_resumes_at_the_oldest() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.stream("log", table! { "x-max-length-bytes" => 20_000 });
    join(&client, "billing", 1).close();
    client.send("log", (0..100).map(|number| format!("{number:01000}")));
    let left = eventually("the trim", || Some(client.depth("log")).filter(|depth| *depth <= 20));

    let first = join(&client, "billing", 1).next();
    assert_eq!(first.number("x-stream-offset"), Some(100 - i64::from(left)));
}

#[test]
fn members_that_come_and_go_finish_each_message_exactly_once() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    const COUNT: usize = 600;
    filled_stream(&client, COUNT);
    let finished = Mutex::new(BTreeSet::new());
    let start = Instant::now();

    let work = |seed| {
        let mut rng = Rng::with_seed(seed);
        let client = Client::connect(&broker);
        while finished.lock().unwrap().len() < COUNT {
            assert!(start.elapsed() < TEST_TIMEOUT, "some messages never came");
            let mut member = join(&client, "billing", rng.u16(1..10));
            for _ in 0..rng.u8(..40) {
                let Some(message) = member.next_within(Duration::from_millis(20)) else { break };
                assert!(finished.lock().unwrap().insert(message.text().to_owned()), "{} came twice", message.text());
                message.ack();
            }
            member.close();
        }
    };
    thread::scope(|scope| {
        for seed in 0..3 {
            scope.spawn(move || work(seed));
        }
    });
    join(&client, "billing", 10).assert_silent();
}
