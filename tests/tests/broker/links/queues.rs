//! Federated queues.

use std::collections::BTreeSet;
use std::time::Duration;

use crossdock_tests::{Broker, eventually_eq, let_pass};
use serde_json::json;

use super::{federate, history};
use crate::support::api::Api;
use crate::support::{Client, numbered, table};

/// Long enough for a link to check its queue several times.
const SEVERAL_POLLS: Duration = Duration::from_millis(600);

fn with_queue(broker: &Broker) -> Client {
    let client = Client::connect(broker);
    client.queue("news", table! {});
    client
}

#[test]
fn messages_move_only_while_consumers_downstream_want_them() {
    let down = Broker::start();
    let up = Broker::start();
    let near = with_queue(&down);
    let remote = with_queue(&up);
    remote.send("news", numbered(0..100));
    federate(&down, &up.amqp_url(), json!({ "prefetch-count": 5 }));
    let_pass(SEVERAL_POLLS);
    assert_eq!(remote.depth("news"), 100);

    let mut inbox = near.consume("news", 1);
    let first = inbox.expect("0");
    assert_eq!(history(&first, "x-received-from", "queue"), ["news"]);
    eventually_eq(|| Api::of(&up).column("queues", "consumers"), json!([0]));
    assert!(remote.depth("news") >= 80, "a busy consumer drew {} messages", 100 - remote.depth("news"));
    first.ack();
    assert_eq!(inbox.finish(99), numbered(1..100));
}

#[test]
fn upstream_serves_its_own_consumers_first() {
    let down = Broker::start();
    let up = Broker::start();
    let near = with_queue(&down);
    let remote = with_queue(&up);
    federate(&down, &up.amqp_url(), json!({}));
    let mut guest = near.consume("news", 0);
    let mut own = remote.consume("news", 3);
    eventually_eq(|| Api::of(&up).column("queues", "consumers"), json!([2]));
    remote.send("news", numbered(0..5));
    assert_eq!(crate::support::texts(&own.take(3)), numbered(0..3));
    assert_eq!(guest.finish(2), numbered(3..5));
}

#[test]
fn pair_does_not_pass_messages_back_and_forth() {
    let brokers = [Broker::start(), Broker::start()];
    let clients = brokers.each_ref().map(with_queue);
    federate(&brokers[0], &brokers[1].amqp_url(), json!({}));
    federate(&brokers[1], &brokers[0].amqp_url(), json!({}));
    clients[0].send("news", numbered(0..10));
    clients[1].send("news", numbered(10..20));
    let all = clients[0].consume("news", 0).finish(20);
    assert_eq!(BTreeSet::from_iter(all), BTreeSet::from_iter(numbered(0..20)));
    let_pass(SEVERAL_POLLS);
    let forwarded = brokers.each_ref().map(|broker| Api::of(broker).column("federation-links", "forwarded"));
    assert_eq!(forwarded, [json!([10]), json!([0])]);
}
