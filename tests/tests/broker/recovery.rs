//! What outlives the process, and what must not. Each feature's own module tests its state.

use crossdock_tests::Broker;
use lapin::options::{ExchangeDeclareOptions, QueueDeclareOptions};

use crate::support::wire::{Wire, method, publish, reply};
use crate::support::{Client, Message, numbered, table, texts, wait};

#[test]
fn confirmed_messages_survive_a_crash_on_every_queue_type() {
    let mut broker = Broker::start();
    let client = Client::connect(&broker);
    let kinds = ["classic", "quorum"];
    for kind in kinds {
        client.queue(kind, table! { "x-queue-type" => kind });
        client.send(kind, numbered(0..500));
    }

    broker.crash_and_restart();
    let client = Client::connect(&broker);
    for kind in kinds {
        client.send(kind, ["500"]);
        assert_eq!(texts(&client.consume(kind, 0).take(501)), numbered(0..501), "{kind}");
    }
}

#[test]
fn crashes_under_load_lose_nothing_confirmed() {
    let mut broker = Broker::start();
    Client::connect(&broker).queue("jobs", table! {});
    let mut confirmed = Vec::new();
    for round in 0..4 {
        let mut wire = Wire::connect(&broker);
        wire.send(method!(1, Confirm::Select { nowait: true }));
        let mut sent = 0;
        let mut acknowledged = 0;
        // The kill comes with hundreds of messages still on their way to the disk.
        while acknowledged < 500 + 170 * round {
            while sent < acknowledged + 400 {
                sent += 1;
                wire.send(publish("jobs", &[0x10, 0, 2], format!("{:0500}", round * 10_000 + sent).as_bytes()));
            }
            acknowledged = reply!(wire, Basic::Ack).delivery_tag;
        }
        broker.crash_and_restart();
        confirmed.extend((1..=acknowledged).map(|tag| round * 10_000 + tag));
    }

    let client = Client::connect(&broker);
    let depth = client.depth("jobs") as usize;
    let found: Vec<u64> = client.consume("jobs", 0).take(depth).iter().map(|job| job.text().parse().unwrap()).collect();
    assert!(found.is_sorted_by(|a, b| a < b), "messages are doubled or out of order");
    confirmed.retain(|number| found.binary_search(number).is_err());
    assert!(confirmed.is_empty(), "lost: {confirmed:?}");
}

#[test]
fn after_a_crash_held_messages_return_flagged_and_settled_ones_do_not() {
    let mut broker = Broker::start();
    let client = Client::connect(&broker);
    client.queue("jobs", table! {});
    client.send("jobs", ["held", "acknowledged", "rejected", "also held"]);
    let mut worker = client.consume("jobs", 0);
    let held = worker.take(4);
    held[1].ack();
    held[2].reject();
    client.await_disk();

    broker.crash_and_restart();
    let client = Client::connect(&broker);
    assert_eq!(client.depth("jobs"), 2);
    let again = client.consume("jobs", 0).take(2);
    assert_eq!(texts(&again), ["held", "also held"]);
    assert!(again.iter().all(|message| message.redelivered));
}

#[test]
fn clean_stop_remembers_exactly_what_was_delivered() {
    let mut broker = Broker::start();
    let client = Client::connect(&broker);
    client.queue("jobs", table! {});
    client.send("jobs", ["acknowledged", "held", "untouched"]);
    client.get("jobs").unwrap().ack();
    client.get("jobs").unwrap();

    broker.restart();
    let mut worker = Client::connect(&broker).consume("jobs", 0);
    assert!(worker.expect("held").redelivered);
    assert!(!worker.expect("untouched").redelivered);
}

#[test]
fn durable_topology_survives_a_crash_with_its_arguments() {
    let mut broker = Broker::start();
    let client = Client::connect(&broker);
    client.exchange("front", "topic", table! { "alternate-exchange" => "amq.fanout" });
    client.exchange("back", "headers", table! {});
    wait(client.channel.exchange_bind("back".into(), "front".into(), "eu.#".into(), Default::default(), table! {}))
        .unwrap();
    client.queue("newest", table! { "x-max-length" => 1 });
    client.bind_with("newest", "back", "", table! { "paid" => true });
    client.bound_queue("strays", "amq.fanout", "");

    broker.crash_and_restart();
    let client = Client::connect(&broker);
    for (key, paid) in [("eu.de", true), ("eu.fr", true), ("eu.it", false)] {
        client.publish("front", key, Message::new(key).header("paid", paid));
    }
    assert_eq!(client.drain("newest"), ["eu.fr"]);
    client.purge("strays");
    client.publish("front", "us.ny", "stray");
    assert_eq!(client.drain("strays"), ["stray"]);
}

#[test]
fn purges_deletions_and_unbindings_survive_a_crash() {
    let mut broker = Broker::start();
    let client = Client::connect(&broker);
    for queue in ["purged", "deleted", "replaced"] {
        client.bound_queue(queue, "amq.fanout", "");
    }
    client.exchange("gone", "direct", table! {});
    client.publish("amq.fanout", "", "old");
    wait(client.channel.queue_unbind("purged".into(), "amq.fanout".into(), "".into(), table! {})).unwrap();
    wait(client.channel.exchange_delete("gone".into(), Default::default())).unwrap();
    client.delete_queue("deleted");
    client.delete_queue("replaced");
    client.queue("replaced", table! {});
    client.purge("purged");

    broker.crash_and_restart();
    let client = Client::connect(&broker);
    client.publish("amq.fanout", "", "new");
    assert_eq!((client.depth("purged"), client.depth("replaced")), (0, 0));
    assert!(!client.has_queue("deleted") && !client.has_exchange("gone"));
}

#[test]
fn transient_things_end_with_the_process() {
    for restart in [Broker::crash_and_restart, Broker::restart] {
        let mut broker = Broker::start();
        let client = Client::connect(&broker);
        client.try_exchange("transient", "fanout", ExchangeDeclareOptions::default(), table! {}).unwrap();
        client.try_queue("transient", QueueDeclareOptions::default(), table! {}).unwrap();
        let exclusive = QueueDeclareOptions { durable: true, exclusive: true, ..Default::default() };
        client.try_queue("exclusive", exclusive, table! {}).unwrap();
        client.bound_queue("durable", "transient", "");
        client.send("durable", [Message::new("first"), Message::new("fleeting").transient(), Message::new("last")]);

        restart(&mut broker);
        let client = Client::connect(&broker);
        assert!(!client.has_exchange("transient") && !client.has_queue("transient") && !client.has_queue("exclusive"));
        assert_eq!(client.depth("durable"), 2);
        assert_eq!(client.drain("durable"), ["first", "last"]);
    }
}

#[test]
fn quorum_queue_keeps_even_transient_messages() {
    let mut broker = Broker::start();
    let client = Client::connect(&broker);
    client.queue("jobs", table! { "x-queue-type" => "quorum" });
    client.send("jobs", [Message::new("kept").transient()]);
    broker.crash_and_restart();
    assert_eq!(Client::connect(&broker).drain("jobs"), ["kept"]);
}

#[test]
fn backlog_is_consumed_once_over_mixed_restarts() {
    let mut broker = Broker::start();
    let client = Client::connect(&broker);
    client.queue("jobs", table! {});
    client.send("jobs", numbered(0..600));

    for (round, restart) in [Broker::restart, Broker::crash_and_restart].repeat(2).into_iter().enumerate() {
        restart(&mut broker);
        let client = Client::connect(&broker);
        assert_eq!(client.consume("jobs", 20).finish(150), numbered(round * 150..(round + 1) * 150));
        client.await_disk();
    }
    assert_eq!(Client::connect(&broker).depth("jobs"), 0);
}
