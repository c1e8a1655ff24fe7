//! A shovel resumes where it stopped.

use crossdock_tests::{Broker, Settings, eventually, eventually_eq, resume_all, stopped_cluster};
use serde_json::json;

use super::{LOCAL_URI, PATH, await_depth, await_failure, await_state, federate, remote_broker, shovel};
use crate::support::api::Api;
use crate::support::{Client, Message, numbered, table};

#[test]
fn stream_is_copied_once_through_restarts_of_both_brokers() {
    for (arguments, first) in [(json!({ "x-stream-offset": "first" }), 0), (json!({}), 10)] {
        let mut near = Broker::start();
        let mut remote = remote_broker();
        let source = Client::connect(&remote);
        source.stream("in", table! {});
        source.send("in", numbered(0..10));
        Api::of(&near).put(PATH, shovel(&remote.amqp_url(), LOCAL_URI, json!({ "src-consumer-args": arguments })));
        await_state(&Api::of(&near), "running");
        source.send("in", numbered(10..20));
        await_depth(&Client::connect(&near), "out", 20 - first as u32);

        remote.crash_and_restart();
        Client::connect(&remote).send("in", numbered(20..30));
        await_depth(&Client::connect(&near), "out", 30 - first as u32);
        near.terminate();
        Client::connect(&remote).send("in", numbered(30..40));
        near.resume();
        let target = Client::connect(&near);
        assert_eq!(target.consume("out", 0).finish(40 - first), numbered(first..40));
        assert_eq!(target.depth("out"), 0);
    }
}

#[test]
fn stream_loses_nothing_to_a_break_before_its_first_message() {
    let mut near = Broker::start();
    let remote = Broker::start();
    let source = Client::connect(&remote);
    source.stream("in", table! {});
    Api::of(&near).put(PATH, shovel(&remote.amqp_url(), LOCAL_URI, json!({})));
    await_state(&Api::of(&near), "running");
    near.kill();
    source.send("in", ["meanwhile"]);
    near.resume();
    Client::connect(&near).consume("out", 0).expect("meanwhile");
}

#[test]
fn refused_message_of_a_stream_is_sent_after_a_crash_and_the_others_are_not() {
    let mut broker = Broker::start();
    let api = Api::of(&broker);
    let client = Client::connect(&broker);
    client.stream("in", table! {});
    client.bind("in", "amq.topic", "#");
    client.bound_queue("known", "amq.direct", "known");
    for key in ["new", "known", "known"] {
        client.publish("amq.topic", key, key);
    }
    let settings = json!({ "dest-queue": null, "dest-exchange": "amq.direct", "src-prefetch-count": 1,
                           "src-consumer-args": { "x-stream-offset": "first" } });
    api.put(PATH, shovel(LOCAL_URI, LOCAL_URI, settings));
    eventually_eq(|| api.get("shovels?columns=forwarded,pending"), json!([{ "forwarded": 2, "pending": 1 }]));
    client.await_disk();

    broker.crash_and_restart();
    let client = Client::connect(&broker);
    client.bound_queue("new", "amq.direct", "new");
    client.consume("new", 0).expect("new");
    client.publish("amq.topic", "known", "end");
    assert_eq!(client.consume("known", 0).finish(3), ["known", "known", "end"]);
}

#[test]
fn offset_in_a_header_does_not_make_a_queue_a_stream() {
    let mut broker = Broker::start();
    Api::of(&broker).put(PATH, shovel(LOCAL_URI, LOCAL_URI, json!({})));
    for round in 1..=2 {
        await_state(&Api::of(&broker), "running");
        let client = Client::connect(&broker);
        client.send("in", [Message::new("copied from a stream").header("x-stream-offset", 7)]);
        await_depth(&client, "out", round);
        broker.restart();
    }
}

#[test]
fn count_goes_on_after_a_restart() {
    let mut near = Broker::start();
    let remote = Broker::start();
    let source = Client::connect(&remote);
    source.queue("in", table! {});
    source.send("in", numbered(0..3));
    Api::of(&near).put(PATH, shovel(&remote.amqp_url(), LOCAL_URI, json!({ "src-delete-after": 5 })));
    await_depth(&Client::connect(&near), "out", 3);
    near.restart();
    source.send("in", numbered(3..10));
    eventually_eq(|| Api::of(&near).get("parameters"), json!([]));
    assert_eq!(Client::connect(&near).drain("out"), numbered(0..5));
}

#[test]
fn shovel_with_a_refused_message_is_not_done() {
    let broker = Broker::start();
    let api = Api::of(&broker);
    let client = Client::connect(&broker);
    client.queue("in", table! {});
    client.send("in", ["only"]);
    let settings = json!({ "dest-queue": null, "dest-exchange": "amq.fanout", "src-delete-after": "queue-length" });
    api.put(PATH, shovel(LOCAL_URI, LOCAL_URI, settings));
    await_state(&api, "blocked");
    client.bound_queue("out", "amq.fanout", "");
    eventually_eq(|| api.get("parameters"), json!([]));
    assert_eq!(client.drain("out"), ["only"]);
}

#[test]
fn exchange_collects_for_a_shovel_that_is_down_until_that_is_deleted() {
    let mut near = Broker::start();
    let remote = Broker::start();
    let source = Client::connect(&remote);
    let from_key = |key| {
        shovel(
            &remote.amqp_url(),
            LOCAL_URI,
            json!({ "src-queue": null, "src-exchange": "amq.topic", "src-exchange-key": key }),
        )
    };
    Api::of(&near).put(PATH, from_key("old"));
    await_state(&Api::of(&near), "running");
    near.kill();
    source.publish("amq.topic", "old", "meanwhile");
    near.resume();
    Client::connect(&near).consume("out", 0).expect("meanwhile").ack();

    Api::of(&near).put(PATH, from_key("new"));
    eventually_eq(|| Api::of(&remote).column("exchanges/%2F/amq.topic/bindings/source", "routing_key"), json!(["new"]));
    Api::of(&near).delete(PATH);
    eventually_eq(|| Api::of(&remote).get("queues"), json!([]));
}

#[test]
fn exchange_collects_while_the_destination_has_never_been_there() {
    let broker = Broker::start();
    let api = Api::of(&broker);
    let client = Client::connect(&broker);
    api.put(
        PATH,
        shovel(
            LOCAL_URI,
            LOCAL_URI,
            json!({ "src-queue": null, "src-exchange": "amq.fanout", "dest-predeclared": true }),
        ),
    );
    await_failure(&api, "no queue 'out'");
    client.publish("amq.fanout", "", "early");
    client.queue("out", table! {});
    client.consume("out", 0).expect("early");
}

#[test]
fn bindings_come_back_to_an_upstream_exchange_that_was_declared_anew() {
    let down = Broker::start();
    let up = Broker::start();
    let near = Client::connect(&down);
    let api = Api::of(&up);
    near.exchange("news", "topic", table! {});
    near.bound_queue("inbox", "news", "key");
    federate(&down, &up.amqp_url(), json!({}));
    api.delete("exchanges/%2F/news");
    Client::connect(&up).exchange("news", "topic", table! {});
    eventually_eq(|| api.column("exchanges/%2F/news/bindings/source", "routing_key"), json!(["key"]));
}

#[test]
fn node_that_takes_a_shovel_over_goes_on_in_the_stream() {
    let mut nodes = stopped_cluster(|_| Settings::default());
    let remote = Broker::start();
    resume_all(&mut nodes);
    let source = Client::connect(&remote);
    source.stream("in", table! {});
    source.send("in", numbered(0..10));
    let from_first = json!({ "src-consumer-args": { "x-stream-offset": "first" } });
    Api::of(&nodes[0]).put(PATH, shovel(&remote.amqp_url(), LOCAL_URI, from_first));
    let has_moved = |node: &Broker| Api::of(node).column("shovels", "forwarded") == json!([10]);
    eventually("the first messages", || has_moved(&nodes[0]).then_some(()));
    let owner = crate::cluster::index_of(&Api::of(&nodes[0]).get("shovels")[0]["node"]).unwrap();

    nodes[owner].terminate();
    source.send("in", numbered(10..20));
    let others = || nodes.iter().enumerate().filter(|(index, _)| *index != owner).map(|(_, node)| node);
    let heir = eventually("the later messages", || others().find(|node| has_moved(node)));
    assert_eq!(Client::connect(heir).drain("out"), numbered(0..20));
}

#[test]
fn stream_that_is_declared_anew_is_copied_from_its_start() {
    for length in [2, 8] {
        let mut near = Broker::start();
        let remote = Broker::start();
        let source = Client::connect(&remote);
        source.stream("in", table! {});
        source.send("in", numbered(0..5));
        let settings = json!({ "src-consumer-args": { "x-stream-offset": "first" } });
        Api::of(&near).put(PATH, shovel(&remote.amqp_url(), LOCAL_URI, settings));
        await_depth(&Client::connect(&near), "out", 5);
        near.terminate();
        Api::of(&remote).delete("queues/%2F/in");
        source.stream("in", table! {});
        source.send("in", numbered(5..5 + length));
        near.resume();
        assert_eq!(Client::connect(&near).consume("out", 0).finish(5 + length), numbered(0..5 + length));
    }
}

#[test]
fn messages_that_were_held_at_a_restart_count() {
    let mut broker = Broker::start();
    let api = Api::of(&broker);
    let client = Client::connect(&broker);
    client.queue("in", table! {});
    client.send("in", numbered(0..30));
    let limit = json!({ "max-length": 5, "overflow": "reject-publish" });
    api.put("policies/%2F/limit", json!({ "pattern": "^out$", "definition": limit }));
    api.put(PATH, shovel(LOCAL_URI, LOCAL_URI, json!({ "src-delete-after": 10 })));
    await_state(&api, "blocked");
    broker.restart();
    Api::of(&broker).delete("policies/%2F/limit");
    eventually_eq(|| Api::of(&broker).get("parameters"), json!([]));
    assert_eq!(Client::connect(&broker).drain("out"), numbered(0..10));
}
