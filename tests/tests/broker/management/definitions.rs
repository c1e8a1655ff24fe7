//! Importing and exporting definitions.

use std::io::{Read, Write};
use std::net::TcpStream;

use crossdock_tests::{Broker, Settings, start_cluster};
use serde_json::{Value, json};

use super::log_in;
use crate::mqtt::device::{Connect, Device, kept};
use crate::support::Client;
use crate::support::api::{Api, PASSWORD};

const FILE: &str = include_str!("definitions.json");
const PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/broker/management/definitions.json");

fn file() -> Value {
    serde_json::from_str(FILE).unwrap()
}

#[track_caller]
fn assert_shop_works(broker: &Broker) {
    let app = log_in(broker, "app", "imported", "shop").unwrap();
    for key in ["eu.dropped", "eu.kept", "eu.last"] {
        app.publish("sales", key, key);
    }
    assert_eq!(app.drain("orders"), ["eu.kept", "eu.last"]);
}

#[test]
fn export_recreates_the_broker_and_survives_a_crash() {
    let source = Broker::start();
    let mut target = Broker::start();
    let api = Api::of(&source);
    api.post("definitions", file());
    api.add_user("native", "management");
    let exported = api.get("definitions");
    for section in ["topic_permissions", "parameters", "global_parameters", "policies", "exchanges", "bindings"] {
        assert_eq!(exported[section], file()[section], "{section}");
    }
    assert_eq!((&exported["users"][0], &exported["queues"][0]["type"]), (&file()["users"][0], &json!("quorum")));

    for _ in 0..2 {
        Api::of(&target).post("definitions", exported.clone());
    }
    target.crash_and_restart();
    assert_eq!(Api::of(&target).get("definitions"), exported);
    assert_eq!(Api::as_user(&target, "native", PASSWORD).get("overview")["cluster_name"], "shop-eu");
    assert_shop_works(&target);
}

#[test]
fn file_loaded_at_the_start_replaces_guest() {
    let mut broker = Broker::start_with(Settings::default().env("CROSSDOCK_HTTP__DEFINITIONS", PATH));
    assert_eq!(Api::as_user(&broker, "app", "imported").column("users", "name"), json!(["app"]));
    broker.restart();
    assert_shop_works(&broker);
}

#[test]
fn missing_file_stops_the_start_before_the_data_folder_is_touched() {
    let broker = Broker::stopped(Settings::default().env("CROSSDOCK_HTTP__DEFINITIONS", "absent.json"));
    assert!(broker.failed_start().output.contains("absent.json"));
    assert_eq!(broker.data_dir().read_dir().unwrap().count(), 0);
}

#[test]
fn file_saved_on_windows_is_read_and_other_forms_name_their_fault() {
    let broker = Broker::start();
    let api = Api::of(&broker);
    let utf16: Vec<_> = format!("\u{feff}{FILE}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let capitalised = FILE.replace("\"queues\":", "\"Queues\":");
    for (bytes, mention) in
        [(&utf16[..], "UTF-8"), (capitalised.as_bytes(), "'Queues'"), (b"[]", "object"), (b"", "JSON")]
    {
        let (status, answer) = api.send("POST", "definitions", bytes);
        assert!(status == 400 && answer["reason"].as_str().unwrap().contains(mention), "{status} {answer}");
    }
    assert_eq!(api.send("POST", "definitions", format!("\u{feff}{}", FILE.replace('\n', "\r\n")).as_bytes()).0, 204);
    assert_eq!(api.get("vhosts/shop")["description"], "Café");
}

#[test]
fn faulty_import_names_every_entry_and_changes_nothing() {
    let broker = Broker::start();
    let api = Api::of(&broker);
    api.put("queues/%2F/old", json!({ "durable": true }));
    let before = api.get("definitions");
    let mut faulty = file();
    faulty["groups"] = json!([]);
    let faults = [
        ("users", json!({ "name": "bad", "password_hash": "not base64!" }), "users[1] 'bad'"),
        (
            "permissions",
            json!({ "user": "nobody", "vhost": "shop", "configure": "", "write": "", "read": "" }),
            "nobody",
        ),
        (
            "parameters",
            json!({ "component": "shovel", "vhost": "shop", "name": "s", "value": {} }),
            "parameters[2] 's'",
        ),
        (
            "policies",
            json!({ "vhost": "shop", "name": "ha", "pattern": "", "definition": { "ha-mode": "nodes" } }),
            "ha-mode",
        ),
        ("exchanges", json!({ "vhost": "shop", "name": "odd", "type": "x-random" }), "exchanges[1] 'odd'"),
        ("queues", json!({ "vhost": "/", "name": "old", "durable": false }), "queues[1] 'old': inequivalent"),
        ("groups", json!({ "vhost": "shop", "topic": "orders", "name": "billing" }), "no topic 'orders'"),
        ("queues", json!({ "vhost": "gone", "name": "q" }), "no vhost 'gone'"),
        (
            "bindings",
            json!({ "vhost": "shop", "source": "sales", "destination": "lost", "destination_type": "queue" }),
            "no queue 'lost'",
        ),
    ];
    for (section, entry, _) in faults.iter() {
        faulty[section].as_array_mut().unwrap().push(entry.clone());
    }
    let (status, answer) = api.call("POST", "definitions", faulty);
    assert_eq!(status, 400);
    for (_, _, mention) in faults {
        assert!(answer["reason"].as_str().unwrap().contains(mention), "{mention} is not in {answer}");
    }
    assert_eq!(api.get("definitions"), before);
}

#[test]
fn deleted_vhost_leaves_nothing_to_its_successor() {
    let mut broker = Broker::start();
    let api = Api::of(&broker);
    api.put("vhosts/shop", json!({}));
    let empty = api.get("definitions/shop");
    api.post("definitions", file());
    let queues: Vec<_> = (0..1000).map(|number| json!({ "name": format!("q{number}"), "durable": true })).collect();
    assert_eq!(api.call("POST", "definitions/shop", json!({ "queues": queues })).0, 400, "over the vhost's limit");
    api.delete("vhost-limits/shop/max-queues");
    api.post("definitions/shop", json!({ "queues": queues }));
    assert_eq!(api.get("queues/shop?page=1")["total_count"], 1001);

    api.post("vhosts/shop/deletion/protection", json!({}));
    assert_eq!(api.status("DELETE", "vhosts/shop"), 412);
    api.delete("vhosts/shop/deletion/protection");
    api.delete("vhosts/shop");
    api.put("vhosts/shop", json!({}));
    broker.crash_and_restart();
    let api = Api::of(&broker);
    assert_eq!((api.get("definitions/shop"), api.get("users/app/permissions")), (empty, json!([])));
}

#[test]
fn what_an_entry_leaves_out_is_as_in_rabbitmq() {
    let mut broker = Broker::start();
    let api = Api::of(&broker);
    api.add_user("app", "");
    let queues = json!([{ "name": "orders" }, { "name": "brief", "durable": false }]);
    api.post("definitions/%2F", json!({ "queues": queues, "exchanges": [{ "name": "sales", "type": "topic" }] }));
    api.post("definitions", json!({ "users": [{ "name": "app", "administrator": true }] }));
    api.put("queues/%2F/put", json!({}));
    broker.restart();
    let api = Api::of(&broker);
    assert_eq!(api.column("queues", "name"), json!(["orders"]));
    assert_eq!(api.get("exchanges/%2F/sales")["durable"], true);
    assert_eq!(
        api.get("users/app?columns=tags,password_hash"),
        json!({ "tags": ["administrator"], "password_hash": "" })
    );
}

#[test]
fn export_carries_secrets_links_and_groups_into_a_cluster() {
    let source = Broker::start();
    let nodes = start_cluster(|_| Settings::default());
    let api = Api::of(&source);
    let upstream = json!({ "uri": "amqp://ann:hush@127.0.0.1:1" });
    api.put("users/guest/access-secret", json!({ "secret": "key" }));
    api.put("parameters/federation-upstream/%2F/far", json!({ "value": upstream }));
    api.put("topics/%2F/orders", json!({}));
    api.put("groups/%2F/orders/billing", json!({ "max_attempts": 500, "retry_delays_ms": [10, 20] }));
    api.put("groups/%2F/orders/plain", json!({}));
    let exported = api.get("definitions");
    assert_eq!(exported["parameters"][0]["value"], upstream);
    assert_eq!(exported["groups"][1], json!({ "vhost": "/", "topic": "orders", "name": "plain" }));
    assert_eq!(api.get("users/guest").get("access_secret"), None);
    api.add_user("maker", "policymaker");
    assert_eq!(Api::as_user(&source, "maker", PASSWORD).status("GET", "definitions/%2F"), 401);

    Api::of(&nodes[0]).post("definitions", exported.clone());
    let api = Api::of(&nodes[1]);
    assert_eq!(api.get("users/guest/access-secret")["secret"], "key");
    assert_eq!(api.get("groups/%2F/orders/billing")["max_attempts"], 500);
    assert_eq!(api.get("definitions")["groups"], exported["groups"]);
}

#[test]
fn file_is_taken_as_the_field_of_a_form() {
    let broker = Broker::start();
    let part = |name, text| format!("--cut\r\ncontent-disposition: form-data; name=\"{name}\"\r\n\r\n{text}\r\n");
    let form = format!("{}{}--cut--\r\n", part("redirect", "/"), part("file", FILE));
    let head = "authorization: Basic Z3Vlc3Q6Z3Vlc3Q=\r\ncontent-type: multipart/form-data; boundary=cut";
    let mut socket = TcpStream::connect(broker.address("http")).unwrap();
    let mut answer = String::new();
    write!(socket, "POST /api/definitions HTTP/1.0\r\n{head}\r\ncontent-length: {}\r\n\r\n{form}", form.len()).unwrap();
    socket.read_to_string(&mut answer).unwrap();
    assert!(answer.contains(" 204 "), "{answer}");
    assert_shop_works(&broker);
}

#[test]
fn reserved_queue_is_skipped_and_whole_numbers_may_be_floats() {
    let broker = Broker::start();
    let api = Api::of(&broker);
    let file = json!({
        "queues": [{ "name": "amq.leftover" }, { "name": "jobs", "arguments": { "x-message-ttl": 60000.0 } }],
        "bindings": [{ "source": "amq.direct", "destination": "amq.leftover", "destination_type": "queue" }],
        "policies": [{ "name": "cap", "pattern": "", "priority": 1.0, "definition": { "retry-delays": [1e3] } }],
    });
    api.post("definitions/%2F", file);
    assert_eq!(api.column("queues", "arguments"), json!([{ "x-message-ttl": 60000 }]));
    assert!(broker.log().contains("queues[0] 'amq.leftover'"));
    assert_eq!(api.call("PUT", "queues/%2F/half", json!({ "arguments": { "x-max-length": 1.5 } })).0, 400);
}

#[test]
fn start_leaves_what_exists_as_it_is_and_imports_the_rest() {
    let mut broker = Broker::start();
    let file = tempfile::NamedTempFile::new().unwrap();
    let api = Api::of(&broker);
    api.put("queues/%2F/jobs", json!({ "durable": true, "arguments": { "x-max-length": 5 } }));
    api.put("exchanges/%2F/sales", json!({ "durable": true, "type": "topic" }));
    Client::connect(&broker).send("jobs", ["kept"]);
    let mut edited = api.get("definitions");
    edited["queues"][0]["arguments"]["x-max-length"] = 0.into();
    edited["exchanges"][0]["type"] = "fanout".into();
    edited["queues"].as_array_mut().unwrap().push(json!({ "vhost": "/", "name": "new" }));
    std::fs::write(&file, edited.to_string()).unwrap();

    broker.settings = Settings::default().env("CROSSDOCK_HTTP__DEFINITIONS", file.path().display());
    broker.restart();
    let client = Client::connect(&broker);
    assert!(client.has_queue("new") && client.drain("jobs") == ["kept"]);
    assert!(broker.log().contains("queues[0] 'jobs': inequivalent arg 'x-max-length'"));
}

#[test]
fn own_export_is_taken_after_a_session_has_changed_its_expiry() {
    let broker = Broker::start();
    let api = Api::of(&broker);
    Device::connect(&broker, kept("meter")).disconnect();
    let exported = api.get("definitions");
    let _device = Device::connect(&broker, Connect { session_expiry_interval_secs: 7200, ..kept("meter") });
    api.post("definitions", exported.clone());
    assert_ne!(api.get("definitions")["queues"], exported["queues"]);
}
