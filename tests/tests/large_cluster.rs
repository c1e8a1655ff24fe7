//! Ten processes as one broker. Unoptimised, they keep a core busy, so this is a test binary of its own: Cargo runs
//! nothing beside it.

#[allow(dead_code, unused_imports, unused_macros, reason = "the other test binary uses the rest")]
#[path = "broker/support/mod.rs"]
mod support;

use crossdock_tests::{Settings, resume_all, stopped_nodes};
use lapin::options::QueueDeclareOptions;

use crate::support::{Client, numbered, table};

#[test]
fn more_than_nine_nodes_with_many_scratch_shards_act_as_one_broker() {
    let settings = |_| Settings::default().env("CROSSDOCK_STORAGE__SCRATCH_SHARDS", "6");
    let mut nodes = stopped_nodes([1, 2, 3, 4, 5, 6, 7, 8, 9, 64], settings);
    resume_all(&mut nodes);
    let first = Client::connect(&nodes[0]);
    let last = Client::connect(&nodes[9]);
    // Queues take the shards in turn, so these reach every one.
    let durable = numbered(0..10);
    let transient = numbered(10..16);
    for queue in &durable {
        last.bound_queue(queue, "amq.fanout", "");
    }
    for queue in &transient {
        last.try_queue(queue, QueueDeclareOptions::default(), table! {}).unwrap();
        last.bind(queue, "amq.fanout", "");
    }
    Client::connect(&nodes[8]).publish("amq.fanout", "", "news");
    for queue in durable.iter().chain(&transient) {
        first.consume(queue, 0).expect("news");
    }
}
