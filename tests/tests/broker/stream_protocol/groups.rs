use std::collections::BTreeSet;

use crossdock_tests::stream::{CONSUMER_UPDATE, DELIVER, FIRST, StreamClient, fields};
use crossdock_tests::{Broker, Settings, eventually_eq, start_cluster};
use fe2o3_amqp_types::primitives::OrderedMap;
use serde_json::json;

use super::{connect, entries, read, texts};
use crate::support::amqp10::Amqp10;
use crate::support::api::Api;
use crate::support::{self, Client, table};

const PARTITIONS: [&str; 2] = ["orders-west", "orders-east"];

/// Creates the super stream `orders`. Publisher 0 writes to its first partition, and 1 to its second.
fn create_orders(broker: &Broker) -> StreamClient {
    let mut client = connect(broker);
    client.call(29, fields().text("orders").texts(&PARTITIONS).texts(&["west", "east"]).pairs(&[])).unwrap();
    for (id, partition) in (0..).zip(PARTITIONS) {
        client.declare_publisher(id, "", partition).unwrap();
    }
    client
}

fn join(broker: &Broker) -> StreamClient {
    let mut client = connect(broker);
    let properties = [("single-active-consumer", "true"), ("name", "billing"), ("super-stream", "orders")];
    for (id, partition) in (0..).zip(PARTITIONS) {
        client.subscribe(id, partition, FIRST, 10, &properties).unwrap();
    }
    client
}

/// Waits for the next update. Returns its subscription, whether that is to be active, and what answers it.
fn update(client: &mut StreamClient) -> (u8, bool, impl FnOnce(&mut StreamClient) + use<>) {
    let mut update = client.expect(CONSUMER_UPDATE);
    let [correlation, id, is_active] = [4, 1, 1].map(|width| update.number(width) as usize);
    let answer = move |client: &mut StreamClient| {
        let start = client.stored_offset(PARTITIONS[id], "billing").map_or(FIRST, |last| (4, Some(last + 1)));
        client.send(0x8000 | CONSUMER_UPDATE, 1, fields().u32(correlation).u16(1).start(start));
    };
    (id as u8, is_active == 1, answer)
}

fn activate(client: &mut StreamClient) -> u8 {
    let (id, is_active, answer) = update(client);
    assert!(is_active);
    answer(client);
    id
}

#[test]
fn partitions_are_shared_and_handed_over_across_the_nodes_of_a_cluster() {
    let mut nodes = start_cluster(|_| Settings::default());
    let mut writer = create_orders(&nodes[0]);
    let leader = crate::cluster::leader_of(PARTITIONS[0], &nodes[0]);
    let addresses = nodes.each_ref().map(|node| node.address("stream").to_string());
    let mut located = || Some(writer.locate(PARTITIONS[0])).map(|all| (all[0].clone(), BTreeSet::from_iter(all)));
    eventually_eq(&mut located, Some((addresses[leader].clone(), BTreeSet::from(addresses.clone()))));

    let mut first = join(&nodes[1]);
    assert_eq!(BTreeSet::from([activate(&mut first), activate(&mut first)]), BTreeSet::from([0, 1]));
    writer.publish(1, 0, &entries(["read by the first"])).unwrap();
    assert_eq!(texts(read(&mut first, 1)), ["read by the first"]);

    let mut second = join(&nodes[2]);
    let (id, is_active, answer) = update(&mut first);
    assert_eq!((id, is_active), (1, false));
    writer.publish(1, 1, &entries(["between"])).unwrap();
    assert!(!first.has_received(DELIVER) && !second.has_received(CONSUMER_UPDATE));
    first.store_offset(PARTITIONS[1], "billing", 0);
    answer(&mut first);
    assert_eq!(activate(&mut second), 1);
    assert_eq!(read(&mut second, 1), [(1, "between".into())]);

    writer.publish(0, 0, &entries(["left behind"])).unwrap();
    nodes[1].kill();
    assert_eq!(activate(&mut second), 0);
    assert_eq!(texts(read(&mut second, 1)), ["left behind"]);
}

#[test]
fn group_in_another_protocol_reads_a_super_stream_whole() {
    let broker = Broker::start();
    let mut writer = create_orders(&broker);
    writer.publish(0, 0, &entries(["w1", "w2"])).unwrap();
    writer.publish(1, 0, &entries(["e1", "e2"])).unwrap();

    let old = Client::connect(&broker);
    let mut inbox = old.consume_with("orders", 1, table! { "x-group" => "billing" });
    let done = inbox.take(1);
    inbox.assert_silent();
    done[0].ack();
    let held = inbox.take(1);
    old.disconnect();

    let mut new = Amqp10::connect(&broker);
    let group = Some(OrderedMap::from_iter([("x-group".into(), "billing".into())]));
    let link = new.receiver_with("/queues/orders", 0, |attach| attach.properties = group).unwrap();
    let rest = new.drain(link, 10);
    assert!(rest.iter().any(|text| text == held[0].text()));
    let mut all = [vec![done[0].text().to_owned()], rest].concat();
    all.sort();
    assert_eq!(all, ["e1", "e2", "w1", "w2"]);

    let by_offset = Client::connect(&broker).try_consume("orders", 1, table! { "x-stream-offset" => 1 });
    support::assert_refused(by_offset, 406, "its own offsets");
    writer.delete(PARTITIONS[0]).unwrap();
    assert!(new.try_receive(link).is_err_and(|refusal| refusal.contains("resource-deleted")));
    eventually_eq(|| Api::of(&broker).get("consumers"), json!([]));
}

#[test]
fn super_stream_is_created_whole_or_not_at_all() {
    let broker = Broker::start();
    let mut client = connect(&broker);
    let mut create =
        |streams: &[&str]| client.call(29, fields().text("orders").texts(streams).texts(&["a", "b"]).pairs(&[])).err();
    assert_eq!([&["a", "amq.b"][..], &["a"], &["a", "a"]].map(&mut create), [Some(17); 3]);
    assert_eq!(Api::of(&broker).get("queues"), json!([]));
    assert_eq!([&PARTITIONS[..], &PARTITIONS].map(create), [None, Some(5)]);
    assert_eq!(client.call(25, fields().text("orders")).unwrap().list(|it| it.text()), PARTITIONS);
    assert_eq!(client.call(24, fields().text("b").text("orders")).unwrap().list(|it| it.text()), [PARTITIONS[1]]);
    client.call(30, fields().text("orders")).unwrap();
    assert_eq!((Api::of(&broker).get("queues"), client.call(25, fields().text("orders")).err()), (json!([]), Some(2)));
}
