use crossdock_tests::{Broker, Settings};
use serde_json::{Value, json};

use super::log_in;
use crate::support::api::{Api, PASSWORD};

const FILE: &str = include_str!("definitions.json");
const PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/broker/management/definitions.json");

fn file() -> Value {
    serde_json::from_str(FILE).unwrap()
}

#[track_caller]
fn assert_shop_works(broker: &Broker) {
    let app = log_in(broker, "app", "imported", "shop").unwrap();
    ["eu.dropped", "eu.kept", "eu.last"].into_iter().for_each(|key| app.publish("sales", key, key));
    assert_eq!(app.drain("orders"), ["eu.kept", "eu.last"]);
}

#[test]
fn export_recreates_the_broker_and_survives_a_crash() {
    let (source, mut target) = (Broker::start(), Broker::start());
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
    let (before, mut faulty) = (api.get("definitions"), file());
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
        ("queues", json!({ "vhost": "gone", "name": "q" }), "no vhost 'gone'"),
        (
            "bindings",
            json!({ "vhost": "shop", "source": "sales", "destination": "lost", "destination_type": "queue" }),
            "no queue 'lost'",
        ),
    ];
    faults.iter().for_each(|(section, entry, _)| faulty[section].as_array_mut().unwrap().push(entry.clone()));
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
