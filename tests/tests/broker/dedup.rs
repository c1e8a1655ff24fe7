//! `x-dedup-window`.

use std::time::Duration;

use crossdock_tests::{Broker, let_pass};

use crate::support::{Client, HOUR_MS, Message, NOTHING, table};

#[test]
fn repeated_id_is_confirmed_and_dropped_even_after_the_first_was_consumed() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.queue("orders", table! { "x-dedup-window" => HOUR_MS });
    client
        .send("orders", [("first", "a"), ("repeat", "a"), ("other", "b")].map(|(text, id)| Message::new(text).id(id)));
    client.send("orders", ["anonymous", "anonymous"]);
    assert_eq!(client.drain("orders"), ["first", "other", "anonymous", "anonymous"]);

    Client::connect(&broker).send("orders", [Message::new("late repeat").id("a").mandatory()]);
    assert_eq!(client.drain("orders"), NOTHING);
}

#[test]
fn id_is_taken_again_once_the_window_has_passed() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.queue("orders", table! { "x-dedup-window" => 200 });
    client.send("orders", [Message::new("first").id("a")]);
    let_pass(Duration::from_millis(220));
    client.send("orders", [Message::new("second").id("a")]);
    assert_eq!(client.drain("orders"), ["first", "second"]);
}

#[test]
fn ids_belong_to_one_queue_and_go_with_it() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    let declare = |queue| {
        client.queue(queue, table! { "x-dedup-window" => HOUR_MS });
        client.bind(queue, "amq.fanout", "");
    };
    declare("kept");
    declare("replaced");
    client.publish("amq.fanout", "", Message::new("first").id("a"));
    client.delete_queue("replaced");
    declare("replaced");
    client.publish("amq.fanout", "", Message::new("second").id("a"));

    assert_eq!(client.drain("kept"), ["first"]);
    assert_eq!(client.drain("replaced"), ["second"]);
}

#[test]
fn refused_message_may_be_sent_again_under_its_id() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client
        .queue("orders", table! { "x-dedup-window" => HOUR_MS, "x-max-length" => 1, "x-overflow" => "reject-publish" });
    client.send("orders", ["filler"]);
    let order = Message::new("order").id("a");
    assert!(client.offer("", "orders", order.clone()).is_nack());
    client.purge("orders");
    client.send("orders", [order]);
    assert_eq!(client.drain("orders"), ["order"]);
}

#[test]
fn duplicate_pushes_nothing_out_of_a_full_queue() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.queue("orders", table! { "x-dedup-window" => HOUR_MS, "x-max-length" => 2 });
    client.send("orders", ["a", "b", "b"].map(|id| Message::new(id).id(id)));
    assert_eq!(client.drain("orders"), ["a", "b"]);
}

#[test]
fn ids_are_remembered_over_restarts() {
    let mut broker = Broker::start();
    Client::connect(&broker).queue("orders", table! { "x-dedup-window" => HOUR_MS });
    Client::connect(&broker).send("orders", [Message::new("first").id("a")]);
    for restart in [Broker::crash_and_restart, Broker::restart] {
        restart(&mut broker);
        Client::connect(&broker).send("orders", [Message::new("repeat").id("a")]);
    }
    assert_eq!(Client::connect(&broker).drain("orders"), ["first"]);
}
