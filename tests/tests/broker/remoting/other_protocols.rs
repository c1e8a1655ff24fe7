use std::io::Write;

use crossdock_tests::{Broker, eventually_eq};
use serde_json::json;

use super::{lag, retry_quickly};
use crate::support::api::Api;
use crate::support::remoting::{Remoting, properties};
use crate::support::{Client, Message, table};
use crate::topics::rocket::Rocket;

#[test]
fn amqp_reads_all_queues_in_the_order_of_sending_and_unpacked() {
    let broker = Broker::start();
    let mut producer = Remoting::connect(&broker);
    let long = "long ".repeat(200_000);
    let mut packed = flate2::write::ZlibEncoder::new(Vec::new(), Default::default());
    packed.write_all(long.as_bytes()).unwrap();
    let own = properties(&[("TAGS", "paid"), ("KEYS", "k1 k2"), ("城市", "杭州")]);
    producer.call(10, &[("queueId", "3"), ("sysFlag", "1"), ("properties", &own)], &packed.finish().unwrap()).ok();
    producer.send(0, "second");

    let mut inbox = Client::connect(&broker).consume_with("orders", 10, table! { "x-stream-offset" => "first" });
    let first = inbox.expect(&long);
    let header = |name| first.header(name).unwrap().as_long_string().unwrap().to_string();
    assert_eq!(["x-tag", "x-keys", "城市"].map(header), ["paid", "k1 k2", "杭州"]);
    inbox.expect("second");
}

#[test]
fn earlier_messages_of_a_stream_are_its_first_queue_and_later_ones_may_choose() {
    let broker = Broker::start();
    let (amqp, mut client) = (Client::connect(&broker), Remoting::connect(&broker));
    amqp.stream("orders", table! {});
    amqp.send("orders", ["a", "b"]);
    assert_eq!(client.pull(0, 0).texts(), ["a", "b"]);

    client.declare("8");
    amqp.stream("orders", table! {});
    amqp.send("orders", [Message::new("chosen").header("x-partition", 7).header("x-tag", "paid").id("id")]);
    let message = client.pull(7, 0).messages().remove(0);
    assert_eq!([&message.properties["TAGS"], &message.properties["UNIQ_KEY"]], ["paid", "id"]);
    let partitions = Api::of(&broker).column("topics/%2F/orders/partitions", "next_offset");
    assert_eq!(partitions, json!([2, 0, 0, 0, 0, 0, 0, 1]));
}

#[test]
fn group_moves_to_grpc_and_back_with_its_commits_and_its_retries() {
    let broker = Broker::start();
    let mut puller = Remoting::connect(&broker);
    for (queue, text) in [(1, "uncommitted"), (0, "done"), (0, "failed"), (1, "last")] {
        puller.send(queue, text);
    }
    retry_quickly(&broker);
    let failed = puller.pull(0, 0).messages().remove(1);
    puller.send_back(&failed, 0);
    puller.commit(0, 2);
    assert_eq!(lag(&broker), 3);

    let rocket = Rocket::connect(&broker).group("billing");
    rocket.assert_silent();
    drop(puller);
    let mut taken = rocket.take(3);
    taken.sort_by_key(|message| message.body.clone());
    let attempts = taken.iter().map(|message| message.system_properties.as_ref().unwrap().delivery_attempt);
    assert_eq!(crate::topics::rocket::texts(&taken), ["failed", "last", "uncommitted"]);
    assert_eq!(attempts.collect::<Vec<_>>(), [Some(2), Some(1), Some(1)]);
    taken[..2].iter().for_each(|message| _ = rocket.ack(message));

    let mut puller = Remoting::connect(&broker);
    assert_eq!([puller.committed(0), puller.committed(1)], [2, 0]);
    assert_eq!(puller.pull(1, 0).texts(), ["uncommitted"]);
}

#[test]
fn message_that_these_clients_cannot_read_is_dead_lettered_and_the_rest_comes() {
    let broker = Broker::start();
    let (amqp, mut client) = (Client::connect(&broker), Remoting::connect(&broker));
    client.declare("1");
    let heavy = Message::new("heavy").header("filler", &*"x".repeat(40_000));
    amqp.send("orders", [Message::new("before"), heavy, Message::new("after")]);
    assert_eq!(client.pull(0, 0).texts(), ["before", "after"]);
    broker.await_log(&["dead-lettering a message", "of topic 'orders'", "32767 bytes"]);
    let api = Api::of(&broker);
    eventually_eq(|| api.call("GET", "topics/%2F/%25DLQ%25billing", json!(null)).1["messages"].take(), 1);
}
