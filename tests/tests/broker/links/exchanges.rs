//! Federated exchanges.

use crossdock_tests::{Broker, eventually_eq};
use lapin::Confirmation;
use lapin::types::AMQPValue;
use serde_json::json;

use super::{federate, history, remote_broker};
use crate::support::api::Api;
use crate::support::{Client, Message, numbered, table};

/// A client that has declared the topic exchange "news", and the queue "inbox" bound to it by `keys`.
fn reader(broker: &Broker, keys: &[&str]) -> Client {
    let client = Client::connect(broker);
    client.exchange("news", "topic", table! {});
    client.queue("inbox", table! {});
    for key in keys.iter() {
        client.bind("inbox", "news", key);
    }
    client
}

#[track_caller]
fn await_keys(broker: &Broker, expected: &[&str]) {
    let keys = || {
        let all = Api::of(broker).get("exchanges/%2F/news/bindings/source");
        let made = all.as_array().unwrap().iter().filter(|binding| binding["destination_type"] == "exchange");
        let mut keys: Vec<_> = made.map(|binding| binding["routing_key"].as_str().unwrap().to_owned()).collect();
        keys.sort();
        keys
    };
    eventually_eq(keys, expected);
}

#[test]
fn only_bound_keys_cross_and_the_link_follows_the_bindings() {
    let down = Broker::start();
    let up = Broker::start();
    let near = reader(&down, &["eu.*"]);
    let remote = Client::connect(&up);
    federate(&down, &up.amqp_url(), json!({}));
    let probe = remote.offer("news", "us.boston", Message::new("no").mandatory());
    assert!(matches!(probe, Confirmation::Ack(Some(_))), "{probe:?}");
    remote.publish("news", "eu.paris", Message::new("yes").with(|it| it.with_user_id("guest".into())));
    let mut inbox = near.consume("inbox", 0);
    let arrived = inbox.expect("yes");
    assert_eq!([arrived.exchange.as_str(), arrived.routing_key.as_str()], ["news", "eu.paris"]);
    assert_eq!(history(&arrived, "x-received-from", "uri"), [up.amqp_url()]);
    assert_eq!(arrived.properties.user_id(), &None);
    let copy = AMQPValue::FieldArray(vec![AMQPValue::LongString("eu.rome".into())].into());
    remote.publish("news", "us.boston", Message::new("copied").header("CC", copy));
    inbox.expect("copied");

    near.bound_queue("other", "news", "us.*");
    await_keys(&up, &["eu.*", "us.*"]);
    near.delete_queue("inbox");
    await_keys(&up, &["us.*"]);
}

#[test]
fn upstream_keeps_messages_while_the_link_is_down_and_forgets_bindings_that_went_meanwhile() {
    let mut down = Broker::start();
    let mut up = remote_broker();
    reader(&down, &["kept"]).bound_queue("doomed", "news", "gone");
    federate(&down, &up.amqp_url(), json!({}));
    up.kill();
    Client::connect(&down).delete_queue("doomed");
    down.kill();
    up.resume();
    let remote = Client::connect(&up);
    for text in numbered(0..50) {
        remote.publish("news", "kept", text);
    }

    down.resume();
    assert_eq!(Client::connect(&down).consume("inbox", 0).finish(50), numbered(0..50));
    await_keys(&up, &["kept"]);
}

#[test]
fn ring_gives_each_broker_each_message_once_and_lets_go_of_bindings() {
    let brokers = [(); 3].map(|()| Broker::start());
    let clients = brokers.each_ref().map(|broker| reader(broker, &[]));
    for (index, broker) in brokers.iter().enumerate() {
        federate(broker, &brokers[(index + 1) % 3].amqp_url(), json!({ "max-hops": 5 }));
    }
    clients[0].bind("inbox", "news", "far");
    await_keys(&brokers[2], &["far"]);
    clients[2].publish("news", "far", "two hops");
    let arrived = clients[0].consume("inbox", 0).expect("two hops");
    assert_eq!(history(&arrived, "x-received-from", "uri"), [brokers[1].amqp_url(), brokers[2].amqp_url()]);
    clients[0].delete_queue("inbox");
    for broker in brokers.iter() {
        await_keys(broker, &[]);
    }

    for client in clients.iter() {
        client.bound_queue("inbox", "news", "all");
    }
    for broker in brokers.iter() {
        await_keys(broker, &["all"]);
    }
    let mut inboxes = clients.each_ref().map(|client| client.consume("inbox", 0));
    for (client, text) in clients.iter().zip(["a", "b", "c"]) {
        client.publish("news", "all", text);
        for inbox in inboxes.iter_mut() {
            inbox.expect(text).ack();
        }
    }
    for inbox in inboxes.iter_mut() {
        inbox.assert_silent();
    }
}

#[test]
fn by_default_a_message_crosses_one_link() {
    let brokers = [(); 3].map(|()| Broker::start());
    let [first, second, third] = brokers.each_ref().map(|broker| reader(broker, &["#"]));
    federate(&brokers[1], &brokers[0].amqp_url(), json!({}));
    federate(&brokers[2], &brokers[1].amqp_url(), json!({}));
    first.publish("news", "key", "from afar");
    second.consume("inbox", 0).expect("from afar").ack();
    second.publish("news", "key", "from next door");
    third.consume("inbox", 0).expect("from next door");
}

#[test]
fn two_downstreams_of_one_name_each_get_everything_and_clean_up_after_themselves() {
    let up = Broker::start();
    let downs = [Broker::start(), Broker::start()];
    let readers = downs.each_ref().map(|down| reader(down, &["#"]));
    federate(&downs[0], &up.amqp_url(), json!({ "expires": 3_600_000, "queue-type": "quorum" }));
    federate(&downs[1], &up.amqp_url(), json!({ "resource-cleanup-mode": "never" }));
    let api = Api::of(&up);
    let remote = Client::connect(&up);
    for text in numbered(0..10) {
        remote.publish("news", "key", text);
    }
    for reader in readers.iter() {
        assert_eq!(reader.consume("inbox", 0).finish(10), numbered(0..10));
    }
    assert_eq!(api.column("queues?sort=type", "type"), json!(["classic", "quorum"]));

    for down in downs.iter() {
        Api::of(down).delete("policies/%2F/follow");
    }
    eventually_eq(|| api.column("queues", "consumers"), json!([0]));
    assert_eq!(api.column("queues", "type"), json!(["classic"]));
    assert_eq!(api.get("exchanges?name=federation").as_array().unwrap().len(), 1);
}

#[test]
fn sets_and_patterns_choose_upstreams_also_in_other_vhosts() {
    let broker = Broker::start();
    let api = Api::of(&broker);
    let near = Client::connect(&broker);
    near.exchange("news", "headers", table! {});
    near.queue("inbox", table! {});
    near.bind_with("inbox", "news", "", table! { "x-match" => "all-with-x", "x-lang" => "fr" });
    for name in ["eu", "us"] {
        api.put(&format!("vhosts/{name}"), json!({}));
        api.put(
            &format!("parameters/federation-upstream/%2F/{name}"),
            json!({ "value": { "uri": format!("amqp:///{name}") } }),
        );
    }
    api.put(
        "parameters/federation-upstream-set/%2F/some",
        json!({ "value": [{ "upstream": "eu", "exchange": "wire" }] }),
    );
    let follow = |key: &str, value: &str, expected| {
        api.put("policies/%2F/follow", json!({ "pattern": "^news$", "definition": { key: value } }));
        let links = || api.get("federation-links?columns=upstream,upstream_exchange,status");
        eventually_eq(links, expected);
    };
    let link = |upstream, exchange| json!({ "upstream": upstream, "upstream_exchange": exchange, "status": "running" });
    follow("federation-upstream-set", "all", json!([link("eu", "news"), link("us", "news")]));
    follow("federation-upstream-pattern", "^u", json!([link("us", "news")]));
    follow("federation-upstream", "missing", json!([]));
    follow("federation-upstream-set", "some", json!([link("eu", "wire")]));

    let remote = Client::try_connect(&format!("{}/eu", broker.amqp_url())).unwrap().confirming();
    remote.publish("wire", "", Message::new("hello").header("x-lang", "en"));
    remote.publish("wire", "", Message::new("bonjour").header("x-lang", "fr"));
    near.consume("inbox", 0).expect("bonjour");
}
