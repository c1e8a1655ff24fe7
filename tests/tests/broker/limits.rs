//! Limits on length and bytes.

use crossdock_tests::{Broker, eventually_eq};

use crate::support::{Client, Message, numbered, table, texts};

#[test]
fn full_queue_drops_its_oldest_as_dead_letters() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.queue_with_dead_letters("jobs", table! { "x-max-length" => 3 });
    client.send("jobs", numbered(0..5));

    assert_eq!(client.drain("jobs"), ["2", "3", "4"]);
    let letters = client.consume("dead", 0).take(2);
    assert_eq!(texts(&letters), ["0", "1"]);
    assert_eq!(letters[0].deaths(), ["maxlen from jobs x1"]);
}

#[test]
fn byte_limit_counts_bodies_and_may_drop_several() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.queue("jobs", table! { "x-max-length-bytes" => 8 });
    client.send("jobs", ["aa", "bb", "cc", "dd", "eeeee"].map(|body| Message::new(body).id("not counted")));
    assert_eq!(client.drain("jobs"), ["dd", "eeeee"]);
}

#[test]
fn held_messages_do_not_count() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.queue("jobs", table! { "x-max-length" => 1, "x-overflow" => "reject-publish" });
    client.send("jobs", ["held"]);
    client.get("jobs").unwrap();
    client.send("jobs", ["ready"]);
    assert!(client.offer("", "jobs", "refused").is_nack());
}

#[test]
fn only_reject_publish_dlx_dead_letters_what_it_refuses() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    for overflow in ["reject-publish", "reject-publish-dlx"] {
        client.queue_with_dead_letters(overflow, table! { "x-max-length" => 1, "x-overflow" => overflow });
        client.send(overflow, ["first"]);
        assert!(client.offer("", overflow, "second").is_nack(), "{overflow}");
        assert_eq!(client.drain(overflow), ["first"]);
        client.send(overflow, ["room again"]);
    }
    let mut dead = client.consume("dead", 0);
    assert_eq!(dead.expect("second").deaths(), ["maxlen from reject-publish-dlx x1"]);
    dead.assert_silent();
}

#[test]
fn one_full_queue_means_a_nack_but_the_others_keep_their_copy() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.queue("full", table! { "x-max-length" => 1, "x-overflow" => "reject-publish" });
    client.bind("full", "amq.fanout", "");
    client.bound_queue("roomy", "amq.fanout", "");
    client.send("full", ["filler"]);

    assert!(client.offer("amq.fanout", "", "news").is_nack());
    eventually_eq(|| client.drain("roomy"), ["news"]);
}

#[test]
fn byte_count_is_right_after_a_crash() {
    let mut broker = Broker::start();
    let client = Client::connect(&broker);
    client.queue("jobs", table! { "x-max-length-bytes" => 6 });
    client.send("jobs", ["aa", "bb", "cc", "dd"]);
    client.get("jobs").unwrap().ack();
    client.await_disk();

    broker.crash_and_restart();
    let client = Client::connect(&broker);
    client.send("jobs", ["ee", "ff"]);
    assert_eq!(client.drain("jobs"), ["dd", "ee", "ff"]);
}
