//! Exchanges and bindings.

use crossdock_tests::{Broker, eventually_eq};
use lapin::options::{ExchangeDeclareOptions, QueueDeclareOptions};

use crate::support::{Client, Message, NOTHING, numbered, table, wait};

#[test]
fn default_exchange_reaches_the_queue_of_that_name() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.queue("jobs", table! {});
    client.queue("other", table! {});
    client.send("jobs", ["hello"]);

    let got = client.consume("jobs", 0).expect("hello");
    assert_eq!((got.exchange.as_str(), got.routing_key.as_str(), got.redelivered), ("", "jobs", false));
    assert_eq!(client.depth("other"), 0);
}

#[test]
fn direct_exchange_needs_the_exact_key() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.bound_queue("errors", "amq.direct", "error");
    client.bound_queue("star", "amq.direct", "*");
    for key in ["error", "ERROR", "error.disk", "*"] {
        client.publish("amq.direct", key, key);
    }
    assert_eq!(client.drain("errors"), ["error"]);
    assert_eq!(client.drain("star"), ["*"]);
}

#[test]
fn fanout_reaches_durable_and_transient_queues_once_each() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.try_queue("transient", QueueDeclareOptions::default(), table! {}).unwrap();
    client.bind("transient", "amq.fanout", "");
    client.bound_queue("durable", "amq.fanout", "one");
    client.bind("durable", "amq.fanout", "two");
    client.publish("amq.fanout", "any", "news");

    assert_eq!(client.drain("transient"), ["news"]);
    assert_eq!(client.drain("durable"), ["news"]);
}

#[test]
fn topic_star_is_one_word_and_hash_is_any_number() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    let keys = ["", "ship", "ship.eu", "ship.eu.late", "ship..late", "shipping", "bill.eu"];
    let cases: [(&str, &[&str]); 7] = [
        ("#", &keys),
        ("*", &["ship", "shipping"]),
        ("ship.#", &["ship", "ship.eu", "ship.eu.late", "ship..late"]),
        ("*.eu", &["ship.eu", "bill.eu"]),
        ("ship.*.late", &["ship.eu.late", "ship..late"]),
        ("#.eu.#", &["ship.eu", "ship.eu.late", "bill.eu"]),
        ("ship*", &[]),
    ];
    for (pattern, _) in cases {
        client.bound_queue(pattern, "amq.topic", pattern);
    }
    for key in keys {
        client.publish("amq.topic", key, key);
    }
    for (pattern, expected) in cases {
        assert_eq!(client.drain(pattern), expected, "{pattern}");
    }
}

#[test]
fn topic_pattern_of_many_hashes_does_not_stall_routing() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.bound_queue("tangle", "amq.topic", &format!("{}end", "#.a.".repeat(30)));
    client.publish("amq.topic", &format!("{}miss", "a.".repeat(100)), "miss");
    client.publish("amq.topic", &format!("{}end", "a.".repeat(100)), "hit");
    assert_eq!(client.drain("tangle"), ["hit"]);
}

#[test]
fn headers_exchange_matches_all_or_any() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    for mode in ["all", "any"] {
        client.queue(mode, table! {});
        client.bind_with(mode, "amq.headers", "", table! { "x-match" => mode, "size" => 2, "colour" => "red" });
    }
    let parcel = |text: &str| Message::new(text).header("size", 2i64);
    client.publish("amq.headers", "", parcel("both").header("colour", "red"));
    client.publish("amq.headers", "", parcel("size only").header("colour", "blue"));
    client.publish("amq.headers", "", Message::new("size as text").header("size", "2"));
    client.publish("amq.headers", "", "no headers");

    assert_eq!(client.drain("all"), ["both"]);
    assert_eq!(client.drain("any"), ["both", "size only"]);
}

#[test]
fn unbinding_leaves_the_other_bindings() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.bound_queue("jobs", "amq.topic", "eu.*");
    client.bind("jobs", "amq.topic", "*.urgent");
    client.publish("amq.topic", "eu.urgent", "twice bound");
    client.publish("amq.topic", "eu.slow", "before");
    wait(client.channel.queue_unbind("jobs".into(), "amq.topic".into(), "eu.*".into(), table! {})).unwrap();
    client.publish("amq.topic", "eu.slow", "after");
    client.publish("amq.topic", "eu.urgent", "still bound");

    assert_eq!(client.drain("jobs"), ["twice bound", "before", "still bound"]);
}

#[test]
fn exchanges_bound_in_a_ring_deliver_once() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    for name in ["a", "b", "c"] {
        client.exchange(name, "fanout", table! {});
    }
    for (from, to) in [("a", "b"), ("b", "c"), ("c", "a")] {
        wait(client.channel.exchange_bind(to.into(), from.into(), "".into(), Default::default(), table! {})).unwrap();
    }
    client.bound_queue("end", "b", "");
    client.bind("end", "c", "");
    client.publish("a", "", "round");
    wait(client.channel.exchange_unbind("b".into(), "a".into(), "".into(), Default::default(), table! {})).unwrap();
    client.publish("a", "", "cut off");

    assert_eq!(client.drain("end"), ["round"]);
}

#[test]
fn redeclared_exchange_or_queue_has_no_old_bindings() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.exchange("events", "fanout", table! {});
    client.bound_queue("kept", "events", "");
    client.bound_queue("replaced", "events", "");
    client.delete_queue("replaced");
    client.queue("replaced", table! {});
    client.publish("events", "", "first");
    wait(client.channel.exchange_delete("events".into(), Default::default())).unwrap();
    client.exchange("events", "fanout", table! {});
    client.publish("events", "", "second");

    assert_eq!(client.drain("kept"), ["first"]);
    assert_eq!(client.drain("replaced"), NOTHING);
}

#[test]
fn auto_delete_exchange_goes_with_its_last_binding() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    let auto_delete = ExchangeDeclareOptions { auto_delete: true, ..Default::default() };
    client.try_exchange("brief", "fanout", auto_delete, table! {}).unwrap();
    client.bound_queue("one", "brief", "");
    client.bound_queue("two", "brief", "");
    client.delete_queue("one");
    assert!(client.has_exchange("brief"));
    client.delete_queue("two");
    eventually_eq(|| client.has_exchange("brief"), false);
}

#[test]
fn alternate_exchange_gets_only_the_unrouted_and_prevents_a_return() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.exchange("front", "direct", table! { "alternate-exchange" => "amq.fanout" });
    client.bound_queue("known", "front", "known");
    client.bound_queue("strays", "amq.fanout", "");
    for key in ["known", "unknown"] {
        client.publish("front", key, Message::new(key).mandatory());
    }
    assert_eq!(client.drain("known"), ["known"]);
    assert_eq!(client.drain("strays"), ["unknown"]);
}

#[test]
fn ring_of_alternate_exchanges_ends_in_a_return() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.exchange("ping", "direct", table! { "alternate-exchange" => "pong" });
    client.exchange("pong", "direct", table! { "alternate-exchange" => "ping" });
    let returned = client.offer("ping", "key", Message::new("lost").mandatory()).take_message();
    assert_eq!(returned.unwrap().reply_code, 312);
}

#[test]
fn cc_and_bcc_reach_more_queues_and_bcc_is_removed() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    let queues = ["to", "copy", "blind"];
    for queue in queues {
        client.queue(queue, table! {});
    }
    client.send("to", [Message::new("memo").header("CC", ["copy", "to"]).header("BCC", ["blind"])]);

    for queue in queues {
        let memo = client.get(queue).expect(queue);
        assert_eq!(memo.properties.headers(), &Some(table! { "CC" => ["copy", "to"] }));
        assert_eq!(client.depth(queue), 0);
    }
}

#[test]
fn consistent_hash_keeps_each_key_on_one_queue_across_a_restart() {
    let mut broker = Broker::start();
    let client = Client::connect(&broker);
    client.exchange("spread", "x-consistent-hash", table! {});
    let queues = ["left", "middle", "right"];
    for queue in queues {
        client.bound_queue(queue, "spread", "10");
    }
    let shares = |client: &Client| {
        for key in numbered(0..60) {
            client.publish("spread", &key, key.as_str());
        }
        queues.map(|queue| client.drain(queue))
    };

    let before = shares(&client);
    assert_eq!(before.concat().len(), 60);
    assert!(before.iter().all(|share| !share.is_empty()), "{before:?}");
    broker.restart();
    assert_eq!(shares(&Client::connect(&broker)), before);
}

#[test]
fn consistent_hash_may_use_a_header_instead_of_the_key() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.exchange("spread", "x-consistent-hash", table! { "hash-header" => "tenant" });
    client.bound_queue("left", "spread", "10");
    client.bound_queue("right", "spread", "10");
    for key in numbered(0..20) {
        client.publish("spread", &key, Message::new("job").header("tenant", "acme"));
    }
    assert!(matches!((client.depth("left"), client.depth("right")), (20, 0) | (0, 20)));
}

#[test]
fn local_random_exchange_gives_each_message_to_one_queue() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.exchange("any", "x-local-random", table! {});
    client.bound_queue("one", "any", "");
    client.bound_queue("two", "any", "");
    for _ in 0..50 {
        client.publish("any", "", "request");
    }
    let depths = ["one", "two"].map(|queue| client.depth(queue));
    assert!(depths[0] + depths[1] == 50 && !depths.contains(&0), "{depths:?}");
}
