//! What a broker starts with and assumes: its first vhost, its definitions, its queue type and its limits on clients.

use std::fs;

use crossdock_tests::{Broker, Settings};
use lapin::options::QueueDeclareOptions;
use serde_json::json;
use tempfile::TempDir;

use crate::mqtt::device::{AtLeastOnce, Device, Packet, message};
use crate::support::api::{Api, PASSWORD};
use crate::support::{Client, table};

#[test]
fn first_vhost_is_also_that_of_clients_that_name_none() {
    let broker = Broker::start_with(Settings::default().env("CROSSDOCK_ADMIN__VHOST", "shop"));
    assert_eq!(Api::of(&broker).column("vhosts", "name"), json!(["shop"]));
    let client = Client::try_connect(&format!("{}/shop", broker.amqp_url())).unwrap();
    client.bound_queue("doors", "amq.topic", "door.*");
    Device::anonymous(&broker).publish("door/1", "open", AtLeastOnce);
    assert_eq!(client.drain("doors"), ["open"]);
}

#[test]
fn default_queue_type_yields_to_the_declaration_the_vhost_and_what_exists() {
    let mut broker = Broker::start();
    Client::connect(&broker).queue("older", table! {});
    broker.settings = Settings::default().env("CROSSDOCK_QUEUES__DEFAULT_TYPE", "quorum");
    broker.restart();
    let (api, client) = (Api::of(&broker), Client::connect(&broker));
    for name in ["older", "plain", "plain"] {
        client.queue(name, table! {});
    }
    client.queue("named", table! { "x-queue-type" => "classic" });
    client.try_queue("own", QueueDeclareOptions { exclusive: true, ..Default::default() }, table! {}).unwrap();
    let queue = |vhost| json!({ "vhost": vhost, "name": "imported", "durable": true });
    let vhosts = json!([{ "name": "logs", "default_queue_type": "stream" }]);
    for _ in 0..2 {
        api.post("definitions", json!({ "vhosts": vhosts, "queues": [queue("/"), queue("logs")] }));
    }
    assert_eq!(api.column("queues", "name"), json!(["imported", "named", "older", "own", "plain", "imported"]));
    assert_eq!(api.column("queues", "type"), json!(["quorum", "classic", "classic", "classic", "quorum", "stream"]));
    assert_eq!(api.column("vhosts", "default_queue_type"), json!(["quorum", "stream"]));
}

#[test]
fn folder_of_definitions_is_loaded_in_name_order_in_place_of_the_defaults() {
    let folder = TempDir::new().unwrap();
    let user = json!({ "name": "app", "password": PASSWORD, "tags": "administrator" });
    for (name, text) in [
        ("20-queues.json", json!({ "queues": [{ "vhost": "shop", "name": "orders", "durable": true }] }).to_string()),
        ("10-access.json", json!({ "users": [user], "vhosts": [{ "name": "shop" }] }).to_string()),
        (".20-queues.json.swp", "not JSON".into()),
    ] {
        fs::write(folder.path().join(name), text).unwrap();
    }
    let settings = Settings::default().env("CROSSDOCK_HTTP__DEFINITIONS", folder.path().display());
    let broker = Broker::start_with(settings.env("CROSSDOCK_HTTP__DEFINITIONS_REPLACE_VHOST", true));
    let api = Api::as_user(&broker, "app", PASSWORD);
    assert_eq!(
        ["users", "vhosts", "queues"].map(|it| api.column(it, "name")),
        ["app", "shop", "orders"].map(|it| json!([it]))
    );
}

#[test]
fn clients_are_told_the_limits_and_held_to_them() {
    let limits = [("AMQP__CHANNEL_MAX", "7"), ("AMQP__FRAME_MAX", "8 KiB"), ("MQTT__MAX_PACKET_SIZE", "100")];
    let settings =
        limits.iter().fold(Settings::default(), |all, (key, value)| all.env(&format!("CROSSDOCK_{key}"), value));
    let broker = Broker::start_with(settings);
    let client = Client::connect(&broker);
    client.queue("large", table! {});
    client.send("large", ["x".repeat(20_000)]);
    assert_eq!(client.drain("large")[0].len(), 20_000);
    let connection = &Api::of(&broker).get("connections")[0];
    assert_eq!((&connection["channel_max"], &connection["frame_max"]), (&json!(7), &json!(8192)));

    let mut device = Device::anonymous(&broker);
    assert_eq!(device.connack.max_packet_size, Some(100));
    device.publish("t", &"x".repeat(90), AtLeastOnce);
    device.send(Packet::Publish(Box::new(message("t", &"x".repeat(100), AtLeastOnce))));
    assert_eq!(device.dismissal(), 0x95);
}
