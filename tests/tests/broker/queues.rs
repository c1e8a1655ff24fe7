//! Declaring, purging and deleting queues, and their lifetimes.

use crossdock_tests::{Broker, eventually, eventually_eq};
use lapin::options::{QueueDeclareOptions, QueueDeleteOptions};

use crate::support::{Client, assert_refused, numbered, table, texts, wait};

#[test]
fn redeclaring_alike_reports_messages_and_consumers() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.queue("jobs", table! { "x-max-length" => 9 });
    client.send("jobs", numbered(0..4));
    let mut worker = client.consume("jobs", 1);
    worker.next();

    let again = client.try_queue("jobs", QueueDeclareOptions::durable(), table! { "x-max-length" => 9i64 }).unwrap();
    assert_eq!((again.message_count(), again.consumer_count()), (3, 1));
}

#[test]
fn redeclaring_differently_names_the_difference() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    let durable = QueueDeclareOptions::durable();
    client.queue("jobs", table! { "x-max-length" => 9 });
    assert_refused(client.try_queue("jobs", durable, table! { "x-max-length" => 8 }), 406, "x-max-length");
    assert_refused(client.try_queue("jobs", Default::default(), table! { "x-max-length" => 9 }), 406, "durable");
}

#[test]
fn broker_gives_unnamed_queues_distinct_names() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    let declare = || client.try_queue("", QueueDeclareOptions::exclusive(), table! {}).unwrap().name().to_string();
    let first = declare();
    let second = declare();
    assert!(first.starts_with("amq.gen-") && first != second, "{first} and {second}");
    client.send(&first, ["hello"]);
    assert_eq!(client.drain(&first), ["hello"]);
}

#[test]
fn exclusive_queue_is_locked_to_others_and_ends_with_its_connection() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    let owner = Client::connect(&broker);
    owner.try_queue("mine", QueueDeclareOptions::exclusive(), table! {}).unwrap();
    assert_refused(client.try_consume("mine", 0, table! {}), 405, "mine");
    client.send("mine", ["from outside"]);
    assert_eq!(owner.drain("mine"), ["from outside"]);

    owner.disconnect();
    eventually("the name to be free", || client.try_queue("mine", QueueDeclareOptions::durable(), table! {}).ok());
}

#[test]
fn auto_delete_queue_lasts_until_its_last_consumer_leaves() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.try_queue("brief", QueueDeclareOptions::default().auto_delete(), table! {}).unwrap();
    let first = client.consume("brief", 0);
    let second = client.consume("brief", 0);
    first.close();
    assert!(client.has_queue("brief"));
    second.cancel();
    eventually_eq(|| client.has_queue("brief"), false);
}

#[test]
fn purge_removes_ready_messages_only() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.queue("jobs", table! {});
    client.send("jobs", numbered(0..4));
    let held = client.get("jobs").unwrap();
    assert_eq!(client.purge("jobs"), 3);
    held.requeue();
    eventually_eq(|| client.drain("jobs"), ["0"]);
}

#[test]
fn delete_obeys_its_conditions_and_cancels_consumers() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.queue("jobs", table! {});
    client.send("jobs", numbered(0..3));
    let mut worker = client.consume("jobs", 1);
    worker.next();
    for (if_empty, if_unused) in [(true, false), (false, true)] {
        let options = QueueDeleteOptions { if_empty, if_unused, nowait: false };
        assert_refused(wait(client.new_channel().channel.queue_delete("jobs".into(), options)), 406, "jobs");
    }

    assert_eq!(client.delete_queue("jobs"), 2);
    worker.assert_cancelled();
    assert!(!client.has_queue("jobs"));
}

#[test]
fn late_ack_does_not_touch_a_new_queue_of_the_same_name() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.queue("jobs", table! {});
    client.send("jobs", ["old"]);
    let old = client.get("jobs").unwrap();
    client.delete_queue("jobs");
    client.queue("jobs", table! {});
    client.send("jobs", ["new"]);
    old.ack();
    assert_eq!(client.drain("jobs"), ["new"]);
}

#[test]
fn every_queue_type_and_mode_keeps_order() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    for (name, arguments) in [
        ("classic", table! { "x-queue-type" => "classic" }),
        ("quorum", table! { "x-queue-type" => "quorum" }),
        ("lazy", table! { "x-queue-mode" => "lazy" }),
        ("unknown argument", table! { "x-colour" => "teal" }),
    ] {
        client.queue(name, arguments);
        client.send(name, numbered(0..300));
        assert_eq!(texts(&client.consume(name, 0).take(300)), numbered(0..300), "{name}");
    }
}

#[test]
fn bad_argument_is_refused_by_name() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    for arguments in [
        table! { "x-queue-type" => "pile" },
        table! { "x-max-length" => -1 },
        table! { "x-max-length-bytes" => "big" },
        table! { "x-overflow" => "spill" },
        table! { "x-message-ttl" => -5 },
        table! { "x-expires" => 0 },
        table! { "x-max-priority" => 300 },
        table! { "x-dead-letter-exchange" => 7 },
        table! { "x-dead-letter-routing-key" => "alone" },
        table! { "x-single-active-consumer" => 1.5 },
        table! { "x-delivery-limit" => "often" },
        table! { "x-consumer-timeout" => "soon" },
        table! { "x-dedup-window" => -1 },
        table! { "x-retry-delays" => [10, -10] },
        table! { "x-retry-delays" => ["later"] },
        table! { "x-order-key" => 7 },
    ] {
        let name = arguments.inner().keys().next().unwrap().to_string();
        assert_refused(client.try_queue("bad", QueueDeclareOptions::durable(), arguments), 406, &name);
    }
    assert!(!client.has_queue("bad"));
}
