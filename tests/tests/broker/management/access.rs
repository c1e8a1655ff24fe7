//! Users, passwords, permissions, vhosts and limits.

use crossdock_tests::{Broker, eventually_eq};
use lapin::options::QueueDeclareOptions;
use serde_json::json;

use super::{connect_as, log_in};
use crate::support::api::{Api, PASSWORD};
use crate::support::wire::{Closed, NO_PROPERTIES, Wire, content, method};
use crate::support::{Client, Message, assert_refused, table, wait};

fn wire_as(broker: &Broker, user: &str) -> Wire {
    let mut wire = Wire::greeted(broker);
    wire.log_in("PLAIN", format!("\0{user}\0{PASSWORD}").as_bytes());
    wire.open(131_072, 0);
    wire
}

fn try_publish(client: &Client, exchange: &str, key: &str, message: Message) -> lapin::Result<()> {
    let channel = client.channel.clone();
    let exchange = exchange.into();
    let key = key.into();
    let Message { body, properties, .. } = message;
    wait(async { channel.basic_publish(exchange, key, Default::default(), &body, properties).await?.await.map(drop) })
}

#[test]
fn changed_password_replaces_the_remembered_one_and_survives_a_crash() {
    let mut broker = Broker::start();
    let api = Api::of(&broker);
    api.add_user("app", "");
    connect_as(&broker, "app").disconnect();
    api.put("users/app", json!({ "password": "another-word" }));
    for _ in 0..2 {
        assert_refused(log_in(&broker, "app", PASSWORD, "%2F"), 403, "wrong name or password");
        log_in(&broker, "app", "another-word", "%2F").unwrap().disconnect();
        broker.crash_and_restart();
    }
    assert!(!broker.log().contains(PASSWORD) && !broker.log().contains("another-word"));
}

#[test]
fn deleted_guest_and_default_vhost_stay_deleted() {
    let mut broker = Broker::start();
    Api::of(&broker).add_user("boss", "administrator");
    let api = Api::as_user(&broker, "boss", PASSWORD);
    api.delete("users/guest");
    api.delete("vhosts/%2F");
    broker.crash_and_restart();
    let api = Api::as_user(&broker, "boss", PASSWORD);
    assert_eq!((api.column("users", "name"), api.get("vhosts")), (json!(["boss"]), json!([])));
    assert_eq!(api.get("permissions"), json!([]));
}

#[test]
fn withdrawn_write_permission_stops_a_publisher_that_had_it() {
    let broker = Broker::start();
    let api = Api::of(&broker);
    api.add_user("app", "");
    let app = connect_as(&broker, "app");
    app.publish("amq.direct", "key", "first");
    api.permit("app", ["", r"^(?!amq\.topic)", ""]);
    app.publish("amq.direct", "key", "second");
    api.permit("app", ["", r"^amq\.topic$", ""]);
    assert_refused(
        try_publish(&app, "amq.direct", "key", "third".into()),
        403,
        "write access to exchange 'amq.direct'",
    );
}

#[test]
fn withdrawn_read_permission_cancels_only_the_consumers_that_needed_it() {
    let broker = Broker::start();
    let api = Api::of(&broker);
    let guest = Client::connect(&broker);
    api.add_user("app", "");
    guest.queue("kept", table! {});
    guest.queue("lost", table! {});
    let app = connect_as(&broker, "app");
    let mut kept = app.consume("kept", 0);
    let mut lost = app.consume("lost", 0);
    api.permit("app", ["", "", "^kept$"]);
    guest.send("lost", ["private"]);
    guest.send("kept", ["public"]);
    kept.expect("public");
    lost.assert_cancelled();
    assert_eq!(guest.drain("lost"), ["private"]);
}

#[test]
fn losing_the_user_the_permissions_or_the_vhost_closes_connections() {
    let broker = Broker::start();
    let api = Api::of(&broker);
    for (path, mention) in
        [("users/app", "is deleted"), ("permissions/%2F/app", "lost access"), ("vhosts/%2F", "vhost '/' is deleted")]
    {
        api.add_user("app", "");
        let mut wire = wire_as(&broker, "app");
        api.delete(path);
        let (closed, text) = wire.refusal();
        assert!(closed == Closed::Connection(320) && text.contains(mention), "{path}: {closed:?} {text}");
    }
}

#[test]
fn topic_permissions_limit_keys_of_messages_and_bindings() {
    let broker = Broker::start();
    let api = Api::of(&broker);
    api.add_user("app", "");
    for exchange in ["amq.topic", "amq.direct"] {
        api.put(
            "topic-permissions/%2F/app",
            json!({ "exchange": exchange, "write": r"^{username}\.", "read": "^news" }),
        );
    }
    let app = connect_as(&broker, "app");
    app.bound_queue("inbox", "amq.topic", "news.#");
    app.publish("amq.topic", "app.mine", "allowed");
    app.publish("amq.direct", "other", "not a topic exchange");
    for mistake in [
        [method!(1, Basic::Publish { exchange: "amq.topic", routing_key: "other" }), content(NO_PROPERTIES, b"")]
            .concat(),
        method!(1, Queue::Bind { queue: "inbox", exchange: "amq.topic", routing_key: "#" }),
    ] {
        let mut wire = wire_as(&broker, "app");
        wire.send(mistake);
        let (closed, text) = wire.refusal();
        assert!(closed == Closed::Channel(403) && text.contains("access to topic"), "{closed:?} {text}");
    }
    let smuggled =
        json!({ "routing_key": "app.mine", "payload": "", "properties": { "headers": { "BCC": ["other"] } } });
    api.add_user("app", "management");
    assert_eq!(Api::as_user(&broker, "app", PASSWORD).call("POST", "exchanges/%2F/amq.topic/publish", smuggled).0, 401);
}

#[test]
fn dead_lettering_needs_permission_to_write_to_its_exchange() {
    let broker = Broker::start();
    let api = Api::of(&broker);
    api.add_user("app", "");
    api.permit("app", [".*", "^mine", ".*"]);
    let declared = connect_as(&broker, "app").try_queue(
        "mine",
        QueueDeclareOptions::durable(),
        table! { "x-dead-letter-exchange" => "amq.fanout" },
    );
    assert_refused(declared, 403, "amq.fanout");
}

#[test]
fn only_an_impersonator_may_name_another_sender() {
    let broker = Broker::start();
    let api = Api::of(&broker);
    api.add_user("relay", "impersonator");
    api.add_user("app", "");
    let forged = || Message::new("hello").with(|properties| properties.with_user_id("someone".into()));
    try_publish(&connect_as(&broker, "relay"), "amq.fanout", "", forged()).unwrap();
    assert_refused(try_publish(&connect_as(&broker, "app"), "amq.fanout", "", forged()), 406, "someone");
}

#[test]
fn limits_refuse_one_too_many_and_free_their_places() {
    let mut broker = Broker::start();
    let api = Api::of(&broker);
    api.add_user("app", "");
    api.put("vhost-limits/%2F/max-queues", json!({ "value": 1 }));
    api.put("vhost-limits/%2F/max-connections", json!({ "value": 2 }));
    api.put("user-limits/app/max-connections", json!({ "value": 1 }));
    api.put("user-limits/app/max-channels", json!({ "value": 1 }));
    broker.crash_and_restart();

    let api = Api::of(&broker);
    let mut app = wire_as(&broker, "app");
    assert_refused(log_in(&broker, "app", PASSWORD, "%2F"), 530, "connection limit (1) is reached for user");
    let guest = Client::connect(&broker);
    assert_refused(Client::try_connect(&broker.amqp_url()), 530, "connection limit (2) is reached for vhost");
    api.put("queues/%2F/first", json!({ "durable": true }));
    assert_refused(guest.try_queue("second", QueueDeclareOptions::durable(), table! {}), 406, "queue limit (1)");
    guest.delete_queue("first");
    guest.queue("second", table! {});

    app.send(method!(2, Channel::Open {}));
    assert_eq!(app.refusal().0, Closed::Connection(530));
    eventually_eq(|| api.column("connections", "user"), json!(["guest"]));
    connect_as(&broker, "app");
}

#[test]
fn tags_and_permissions_decide_what_the_api_shows() {
    let broker = Broker::start();
    let api = Api::of(&broker);
    api.put("vhosts/other", json!({}));
    api.put("queues/other/hidden", json!({}));
    let paths = ["overview", "parameters", "nodes", "queues/other", "users", "definitions"];
    for (tag, expected) in [
        ("none", [401, 401, 401, 401, 401, 401]),
        ("management", [200, 401, 401, 401, 401, 401]),
        ("policymaker", [200, 200, 401, 401, 401, 401]),
        ("monitoring", [200, 401, 200, 401, 401, 401]),
        ("administrator", [200, 200, 200, 200, 200, 200]),
    ] {
        api.add_user(tag, tag);
        assert_eq!(paths.map(|path| Api::as_user(&broker, tag, PASSWORD).status("GET", path)), expected, "{tag}");
    }
    let _connections = [Client::connect(&broker), connect_as(&broker, "management")];
    let [plain, monitor] = ["management", "monitoring"].map(|user| Api::as_user(&broker, user, PASSWORD));
    assert_eq!((plain.get("queues"), plain.column("connections", "user")), (json!([]), json!(["management"])));
    assert_eq!(monitor.column("connections", "user"), json!(["guest", "management"]));
    assert_eq!(monitor.status("DELETE", "connections/username/guest"), 401);
}
