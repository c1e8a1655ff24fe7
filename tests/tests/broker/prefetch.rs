//! Which consumers a new prefetch limit reaches.

use crossdock_tests::Broker;
use lapin::options::{BasicConsumeOptions, BasicQosOptions};

use crate::support::{Client, Inbox, numbered, table, wait};

fn set_prefetch(client: &Client, limit: u16) {
    wait(client.channel.basic_qos(limit, BasicQosOptions::default())).unwrap();
}

fn fill(client: &Client, queue: &str) {
    client.queue(queue, table! {});
    client.send(queue, numbered(0..10));
}

fn consume(client: &Client, queue: &str) -> Inbox {
    client.subscribe(queue, BasicConsumeOptions::default(), table! {}).unwrap()
}

#[test]
fn raised_limit_reaches_running_consumers_as_celery_expects() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    set_prefetch(&client, 1);
    let mut inboxes = ["a", "b"].map(|queue| {
        fill(&client, queue);
        consume(&client, queue)
    });
    for limit in 1..=3 {
        set_prefetch(&client, limit);
        for inbox in &mut inboxes {
            inbox.expect(&(limit - 1).to_string());
        }
    }
    assert_eq!((client.depth("a"), client.depth("b")), (7, 7));
}

#[test]
fn limit_that_a_consume_follows_is_for_the_new_consumer_alone() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    for queue in ["a", "b", "witness"] {
        fill(&client, queue);
    }
    set_prefetch(&client, 1);
    let mut first = consume(&client, "a");
    set_prefetch(&client, 4);
    let mut second = consume(&client, "b");
    first.take(1);
    second.take(4);
    set_prefetch(&client, 8);

    // Once a later raise has reached the consumer of another channel, an earlier one would have too.
    let other = client.new_channel();
    set_prefetch(&other, 1);
    let mut witness = consume(&other, "witness");
    set_prefetch(&other, 2);
    witness.take(2);
    assert_eq!((client.depth("a"), client.depth("b")), (9, 6));
}
