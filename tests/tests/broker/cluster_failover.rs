//! What clients of the other nodes see when a leader goes.

use crossdock_tests::{Broker, eventually_eq};
use serde_json::json;

use crate::cluster::{leader_of, plain_cluster};
use crate::support::api::Api;
use crate::support::{Client, numbered, table, texts, wait};

/// A planned stop, and a crash.
const ENDS: [fn(&mut Broker); 2] = [|node| drop(node.terminate()), Broker::kill];

#[test]
fn worker_keeps_its_job_and_its_right_to_acknowledge_it() {
    for end in ENDS {
        let mut nodes = plain_cluster();
        Client::connect(&nodes[0]).queue("jobs", table! {});
        let leader = leader_of("jobs", &nodes[0]);
        let [first, second] = [1, 2].map(|step| Client::connect(&nodes[(leader + step) % 3]));
        let mut busy = first.consume("jobs", 1);
        first.send("jobs", ["long"]);
        let held = busy.expect("long");
        let mut idle = second.consume("jobs", 1);

        end(&mut nodes[leader]);
        second.send("jobs", ["short"]);
        idle.expect("short").ack();
        held.ack();
        let survivor = Api::of(&nodes[(leader + 1) % 3]);
        eventually_eq(|| survivor.get("queues/%2F/jobs")["messages"].clone(), json!(0));
        idle.assert_silent();
        busy.assert_silent();
    }
}

#[test]
fn single_active_consumer_stays_the_active_one() {
    for end in ENDS {
        let mut nodes = plain_cluster();
        Client::connect(&nodes[0]).queue("jobs", table! { "x-single-active-consumer" => true });
        let leader = leader_of("jobs", &nodes[0]);
        let [first, second] = [2, 1].map(|step| Client::connect(&nodes[(leader + step) % 3]));
        let (mut active, mut waiting) = (first.consume("jobs", 0), second.consume("jobs", 0));

        end(&mut nodes[leader]);
        second.send("jobs", numbered(0..20));
        assert_eq!(texts(&active.take(20)), numbered(0..20));
        waiting.assert_silent();
    }
}

#[test]
fn transaction_over_three_shards_waits_for_a_new_leader_and_takes_effect_once() {
    let mut nodes = plain_cluster();
    let queues = ["in", "left", "right"];
    for queue in queues {
        Client::connect(&nodes[0]).queue(queue, table! {});
    }
    let leader = leader_of("left", &nodes[0]);
    let client = Client::connect(&nodes[(leader + 1) % 3]);
    client.send("in", ["order"]);
    let worker = client.new_channel();
    wait(worker.channel.tx_select()).unwrap();
    worker.consume("in", 1).expect("order").ack();
    for queue in ["left", "right"] {
        drop(worker.begin_publish("", queue, "booked"));
    }

    nodes[leader].kill();
    wait(worker.channel.tx_commit()).unwrap();
    worker.close_channel();
    assert_eq!(queues.map(|queue| client.drain(queue)), [&[][..], &["booked"], &["booked"]]);
}
