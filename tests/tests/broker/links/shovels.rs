//! Shovels.

use std::collections::BTreeSet;
use std::io::Write;
use std::net::TcpListener;

use crossdock_tests::{Broker, eventually, eventually_eq};
use lapin::types::AMQPValue;
use serde_json::json;

use super::{LOCAL_URI, PATH, await_depth, await_failure, history, remote_broker, shovel};
use crate::support::api::Api;
use crate::support::pki::Authority;
use crate::support::{Client, Message, numbered, table};

#[test]
fn backlog_and_later_messages_arrive_in_order_and_unchanged_in_each_direction() {
    let near = Broker::start();
    let remote = Broker::start();
    let api = Api::of(&near);
    let url = remote.amqp_url();
    for (from, to, source, target) in
        [(&*url, LOCAL_URI, &remote, &near), (LOCAL_URI, &url, &near, &remote), (LOCAL_URI, LOCAL_URI, &near, &near)]
    {
        let source_api = Api::of(source);
        let source = Client::connect(source);
        let target = Client::connect(target);
        source.queue("in", table! {});
        source.send("in", numbered(0..300));
        api.put(PATH, shovel(from, to, json!({ "src-prefetch-count": 50 })));
        await_depth(&target, "out", 300);
        let last = Message::new(vec![b'x'; 300_000]).header("n", 7).id("last").priority(3).ttl_ms(600_000);
        source.send("in", [last.clone()]);

        let mut inbox = target.consume("out", 0);
        assert_eq!(inbox.finish(300), numbered(0..300));
        let arrived = inbox.next();
        assert_eq!((&arrived.properties, &arrived.data), (&last.properties, &last.body));
        assert_eq!(arrived.header("n"), Some(&AMQPValue::LongInt(7)));
        eventually_eq(|| api.column("shovels", "forwarded"), json!([301]));

        api.delete(PATH);
        eventually_eq(|| source_api.get("queues/%2F/in")["consumers"].clone(), json!(0));
        assert_eq!(api.get("shovels"), json!([]));
        assert_eq!([source.delete_queue("in"), target.delete_queue("out")], [0, 0]);
    }
}

#[test]
fn nothing_is_lost_when_either_broker_is_killed() {
    let mut near = Broker::start();
    let mut remote = remote_broker();
    let source = Client::connect(&near);
    source.queue("in", table! {});
    source.send("in", numbered(0..3000));
    Api::of(&near).put(PATH, shovel(LOCAL_URI, &remote.amqp_url(), json!({ "src-prefetch-count": 5 })));
    let await_progress = |near: &Broker| {
        let forwarded = || Api::of(near).column("shovels", "forwarded")[0].as_u64().unwrap_or(0);
        let before = forwarded();
        eventually("progress", || (forwarded() > before).then_some(()));
    };
    await_progress(&near);
    remote.crash_and_restart();
    await_progress(&near);
    near.crash_and_restart();

    let mut inbox = Client::connect(&remote).consume("out", 0);
    let mut missing = BTreeSet::from_iter(numbered(0..3000));
    while !missing.is_empty() {
        missing.remove(inbox.next().text());
    }
}

#[test]
fn full_destination_holds_the_shovel_back_without_using_up_delivery_limits() {
    let near = Broker::start();
    let remote = Broker::start();
    let api = Api::of(&near);
    let source = Client::connect(&near);
    source.queue("in", table! { "x-delivery-limit" => 0 });
    for (to, target) in [(remote.amqp_url(), Client::connect(&remote)), (LOCAL_URI.to_owned(), Client::connect(&near))]
    {
        let full = json!({ "dest-queue-args": { "x-max-length": 3, "x-overflow": "reject-publish" } });
        api.put(PATH, shovel(LOCAL_URI, &to, full));
        eventually_eq(|| target.has_queue("out"), true);
        source.send("in", numbered(0..10));
        await_depth(&target, "out", 3);
        assert_eq!(BTreeSet::from_iter(target.consume("out", 1).finish(10)), BTreeSet::from_iter(numbered(0..10)));
        eventually_eq(|| api.get("queues/%2F/in")["messages"].clone(), json!(0));
    }
}

#[test]
fn message_for_a_queue_that_was_deleted_is_not_taken_for_delivered() {
    let near = Broker::start();
    let remote = Broker::start();
    let api = Api::of(&near);
    let source = Client::connect(&near);
    for (to, target) in [(remote.amqp_url(), Client::connect(&remote)), (LOCAL_URI.to_owned(), Client::connect(&near))]
    {
        api.put(PATH, shovel(LOCAL_URI, &to, json!({})));
        eventually_eq(|| (target.has_queue("out"), api.column("shovels", "state")), (true, json!(["running"])));
        target.delete_queue("out");
        source.send("in", ["kept"]);
        await_depth(&target, "out", 1);
        eventually_eq(|| api.get("queues/%2F/in")["messages"].clone(), json!(0));
    }
}

#[test]
fn exchanges_at_both_ends_with_new_properties_and_a_history() {
    let near = Broker::start();
    let remote = Broker::start();
    let api = Api::of(&near);
    let source = Client::connect(&remote);
    let target = Client::connect(&near);
    target.bound_queue("all", "amq.fanout", "");
    let settings = json!({
        "src-queue": null, "src-exchange": "amq.topic", "src-exchange-key": "eu.*",
        "dest-queue": null, "dest-exchange": "amq.fanout",
        "dest-publish-properties": { "app_id": "mover", "delivery_mode": 2 },
        "dest-add-forward-headers": true, "dest-add-timestamp-header": true,
    });
    api.put(PATH, shovel(&remote.amqp_url(), LOCAL_URI, settings));
    eventually_eq(|| api.column("shovels", "state"), json!(["running"]));
    source.publish("amq.topic", "us.boston", "no");
    source.publish("amq.topic", "eu.paris", Message::new("yes").transient().id("kept"));

    let arrived = target.consume("all", 1).expect("yes");
    let expected = lapin::BasicProperties::default().with_delivery_mode(2).with_app_id("mover".into());
    let headers = arrived.properties.headers().clone().unwrap();
    assert_eq!(arrived.properties, expected.with_message_id("kept".into()).with_headers(headers));
    assert_eq!([arrived.exchange.as_str(), arrived.routing_key.as_str()], ["amq.fanout", "eu.paris"]);
    assert_eq!(history(&arrived, "x-shovelled", "shovel-name"), ["move"]);
    assert!(arrived.number("x-shovelled-timestamp") > Some(1_700_000_000));
}

#[test]
fn messages_of_other_protocols_and_dead_letters_cross_as_amqp_would_show_them() {
    let near = Broker::start();
    let remote = Broker::start();
    let api = Api::of(&near);
    let source = Client::connect(&near);
    source.queue("in", table! {});
    source.queue("mortal", table! { "x-dead-letter-exchange" => "", "x-dead-letter-routing-key" => "in" });
    let properties = json!({ "message_id": "a\0b", "type": "kind", "headers": { "n": 1 } });
    let message =
        json!({ "routing_key": "in", "properties": properties, "payload": "http", "payload_encoding": "string" });
    api.post("exchanges/%2F/amq.default/publish", message);
    source.send("mortal", [Message::new("dead").ttl_ms(1)]);
    api.put(PATH, shovel(LOCAL_URI, &remote.amqp_url(), json!({})));

    let target = Client::connect(&remote);
    await_depth(&target, "out", 2);
    let mut inbox = target.consume("out", 0);
    let http = inbox.expect("http");
    let dead = inbox.expect("dead");
    assert_eq!((http.properties.kind(), http.number("n")), (&Some("kind".into()), Some(1)));
    assert_eq!(
        (history(&dead, "x-death", "reason"), dead.properties.expiration()),
        (vec!["expired".to_owned()], &None)
    );
}

#[test]
fn shovel_deletes_itself_after_a_count_or_the_backlog() {
    let near = Broker::start();
    let remote = Broker::start();
    let api = Api::of(&near);
    let source = Client::connect(&remote);
    let target = Client::connect(&near);
    source.queue("in", table! {});
    source.send("in", numbered(0..10));
    for (after, moved) in [(json!(4), 0..4), (json!("queue-length"), 4..10), (json!("queue-length"), 10..10)] {
        api.put(PATH, shovel(&remote.amqp_url(), LOCAL_URI, json!({ "src-delete-after": after })));
        eventually_eq(|| api.get("parameters/shovel"), json!([]));
        await_depth(&source, "in", 10 - moved.end as u32);
        assert_eq!(target.drain("out"), numbered(moved));
    }
}

#[test]
fn weaker_ack_modes_acknowledge_without_a_confirm() {
    let broker = Broker::start();
    let api = Api::of(&broker);
    let client = Client::connect(&broker);
    client.queue("in", table! {});
    client.queue("out", table! { "x-max-length" => 0, "x-overflow" => "reject-publish" });
    for (mode, kept) in [("no-ack", 0), ("on-publish", 0), ("on-confirm", 1)] {
        api.put(PATH, shovel(LOCAL_URI, LOCAL_URI, json!({ "ack-mode": mode })));
        client.send("in", [mode]);
        eventually_eq(|| api.column("shovels", "pending"), json!([1]));
        eventually_eq(|| api.get("queues/%2F/in")["messages"].clone(), json!(kept));
        api.delete(PATH);
        eventually_eq(|| api.get("queues/%2F/in")["consumers"].clone(), json!(0));
    }
}

#[test]
fn next_address_is_tried_when_one_answers_with_garbage() {
    let near = Broker::start();
    let remote = Broker::start();
    let mock = TcpListener::bind("127.0.0.1:0").unwrap();
    let addresses = json!([format!("amqp://{}", mock.local_addr().unwrap()), remote.amqp_url()]);
    Api::of(&near).put(PATH, shovel(LOCAL_URI, "", json!({ "dest-uri": addresses })));
    mock.accept().unwrap().0.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n").unwrap();
    eventually_eq(|| Api::of(&near).column("shovels", "state"), json!(["running"]));
    assert_eq!(Api::of(&near).column("shovels", "dest_uri"), json!([remote.amqp_url()]));
}

#[test]
fn tls_trusts_the_named_authority_and_shows_a_certificate() {
    let authority = Authority::new();
    let settings = authority.settings().env("CROSSDOCK_TLS__CLIENT_CA", authority.path("ca.pem").display());
    let settings =
        settings.env("CROSSDOCK_TLS__USER_FROM", "common_name").env("CROSSDOCK_AMQP__LISTEN_TLS", "127.0.0.1:0");
    let near = Broker::start();
    let remote = Broker::start_with(settings);
    Api::of(&remote).add_user("link", "");
    let holder = authority.issue("link", "link.example", 7);
    authority.write("link.pem", holder.certificate.pem());
    authority.write("link.key", holder.key.serialize_pem());
    let api = Api::of(&near);
    let bare = format!("amqps://localhost:{}", remote.address("amqp+tls").port());

    api.put(PATH, shovel(LOCAL_URI, &bare, json!({})));
    await_failure(&api, "certificate");
    let [ca, certificate, key] =
        ["ca.pem", "link.pem", "link.key"].map(|file| authority.path(file).display().to_string());
    let uri = format!("{bare}?cacertfile={ca}&certfile={certificate}&keyfile={key}&auth_mechanism=external");
    api.put(PATH, shovel(LOCAL_URI, &uri, json!({})));
    eventually_eq(|| api.column("shovels", "state"), json!(["running"]));
    eventually_eq(|| Api::of(&remote).column("connections", "user"), json!(["link"]));
}
