//! A bridge's login and TLS, and how its settings are read and changed.

use std::fs;

use crossdock_tests::{Broker, CommandLine, Settings, eventually, eventually_eq};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{BridgeFile, await_field, await_subscribed};
use crate::support::api::{Api, PASSWORD};
use crate::support::pki::Authority;

const UP: &str = "topics = [{ pattern = 'up/#' }]";

#[track_caller]
fn await_failure(near: &Broker, mention: &str) {
    let api = Api::of(near);
    eventually(mention, || api.column("bridges", "reason")[0].as_str()?.contains(mention).then_some(()));
}

#[test]
fn refused_login_is_reported_without_its_password_and_tried_again() {
    let far = Broker::start();
    let near = BridgeFile::new(far.address("mqtt"), &format!("user = 'ann'\npassword = '{PASSWORD}'\n{UP}")).start();
    await_failure(&near, "bad user name or password");
    Api::of(&far).add_user("ann", "");
    await_field(&near, "state", json!("running"));
    assert!(!near.log().contains(PASSWORD));
}

#[test]
fn tls_checks_the_far_broker_and_presents_a_certificate() {
    let (authority, stranger) = (Authority::new(), Authority::new());
    let holder = authority.issue("site", "site", 2);
    authority.write("site.pem", holder.certificate.pem());
    authority.write("site.key", holder.key.serialize_pem());
    let settings = authority.settings().env("CROSSDOCK_MQTT__LISTEN_TLS", "127.0.0.1:0");
    let settings = settings.env("CROSSDOCK_TLS__CLIENT_CA", authority.path("ca.pem").display());
    let far = Broker::start_with(settings.env("CROSSDOCK_TLS__USER_FROM", "common_name"));
    Api::of(&far).add_user("site", "");
    let start = |host: &str, trusted: &Authority, more: &str| {
        let [ca, certificate, key] = [trusted.path("ca.pem"), authority.path("site.pem"), authority.path("site.key")];
        let files = format!("ca = {ca:?}\ncertificate = {certificate:?}\nkey = {key:?}\n{more}\n{UP}");
        BridgeFile::new(format!("{host}:{}", far.address("mqtt+tls").port()), &files).start()
    };
    await_failure(&start("127.0.0.1", &authority, ""), "not valid for name");
    await_failure(&start("localhost", &stranger, "verify_host = false"), "invalid peer certificate");
    await_field(&start("127.0.0.1", &authority, "verify_host = false"), "state", json!("running"));
    let _near = start("localhost", &authority, "");
    await_subscribed(&far);
}

#[test]
fn common_name_stands_for_the_host_only_without_other_names() {
    let authority = Authority::new();
    for (other_names, is_accepted) in [(&[][..], true), (&["elsewhere.example"], false)] {
        let holder = authority.issue_for("localhost", other_names, 3);
        authority.write("certificate.pem", holder.certificate.pem());
        authority.write("key.pem", holder.key.serialize_pem());
        let far = Broker::start_with(authority.settings().env("CROSSDOCK_MQTT__LISTEN_TLS", "127.0.0.1:0"));
        let port = far.address("mqtt+tls").port();
        let start = |host| {
            BridgeFile::new(format!("{host}:{port}"), &format!("ca = {:?}\n{UP}", authority.path("ca.pem"))).start()
        };
        await_failure(&start("127.0.0.1"), "not valid for name");
        await_field(&start("localhost"), "state", json!(if is_accepted { "running" } else { "terminated" }));
    }
}

#[test]
fn queue_follows_the_topics_and_goes_with_the_bridge() {
    let mut near = BridgeFile::new("127.0.0.1:1", UP).start();
    let changed = BridgeFile::new("127.0.0.1:1", "topics = [{ pattern = 'other/+' }]");
    near.settings = changed.settings();
    near.restart();
    assert_eq!(Api::of(&near).column("exchanges/%2F/amq.topic/bindings/source", "routing_key"), json!(["other.*"]));
    near.settings = Settings::default();
    near.restart();
    eventually_eq(|| Api::of(&near).get("queues"), json!([]));
}

#[test]
fn bridge_that_could_never_run_stops_the_start() {
    for (more, mention) in [
        ("", "topics"),
        ("topics = [{ pattern = 'a/#/b' }]", "not a topic filter"),
        ("topics = [{ pattern = 'a', direction = 'up' }]", "out, in, both"),
        ("ca = '/no/such.pem'\ntopics = [{ pattern = 'a' }]", "/no/such.pem"),
        ("tls = false\nca = 'ca.pem'\ntopics = [{ pattern = 'a' }]", "`tls` is false"),
    ] {
        let file = BridgeFile::new("127.0.0.1:1", more);
        let said = CommandLine::new(&["config", "--config", file.0.path().to_str().unwrap()]).fail();
        assert!(said.contains(mention), "{said}");
    }
}

#[test]
fn mosquittos_connection_is_translated_and_printed_as_settings_that_load() {
    let folder = TempDir::new().unwrap();
    let [conf, toml] = ["mosquitto.conf", "own.toml"].map(|name| folder.path().join(name).display().to_string());
    let lines = "connection Cloud.eu\naddress a.example b.example:8884 # two\nremote_username ann\nremote_password p# w\n\
                 restart_timeout 3\nnotifications_local_only true\ntopic #\ntopic \"a b/+\" both 2 \"\" far/\n";
    fs::write(&conf, lines).unwrap();
    let printed = CommandLine::new(&["config", "--mosquitto-config", &conf]).succeed();
    assert!(!printed.contains("p# w"));
    fs::write(&toml, printed).unwrap();
    let all: Value =
        serde_json::from_str(&CommandLine::new(&["config", "--config", &toml, "--json"]).succeed()).unwrap();
    let second = json!({ "pattern": "a b/+", "direction": "both", "qos": "2", "remote_prefix": "far/" });
    for (key, value) in [
        ("address", json!(["a.example:1883", "b.example:8884"])),
        ("max_reconnect_delay", json!("3s")),
        ("notifications", json!("local")),
        ("topics", json!([{ "pattern": "#", "direction": "out", "qos": "0" }, second])),
    ] {
        assert_eq!(all[format!("bridges.Cloud-eu.{key}")]["value"], value, "{key}");
    }
    fs::write(&conf, format!("{lines}bridge_psk 1234\n")).unwrap();
    assert!(CommandLine::new(&["config", "--mosquitto-config", &conf]).fail().contains("bridge_psk"));
}
