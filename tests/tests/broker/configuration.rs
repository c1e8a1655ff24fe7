//! The file, the variables and the flags.

use std::fs;

use crossdock_tests::{Broker, Settings};
use tempfile::NamedTempFile;

use crate::support::Client;
use crate::support::stomp::{Stomp, frame};
use crate::support::wire::{Wire, reply};

fn with_file(contents: impl AsRef<[u8]>) -> (NamedTempFile, Settings) {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, contents).unwrap();
    let settings = Settings::default().flag("--config", file.path().display());
    (file, settings)
}

fn offered_heartbeat(settings: Settings) -> u16 {
    let broker = Broker::start_with(settings);
    let mut wire = Wire::greeted(&broker);
    wire.log_in("PLAIN", b"\0guest\0guest");
    reply!(wire, Connection::Tune).heartbeat
}

/// The start must fail, and leave the data folder empty.
#[track_caller]
pub(crate) fn assert_refused(settings: Settings, mentions: &[&str]) -> String {
    let broker = Broker::stopped(settings);
    let output = broker.failed_start().output;
    assert!(mentions.iter().all(|mention| output.contains(mention)), "{mentions:?} are not all in: {output}");
    assert_eq!(fs::read_dir(broker.data_dir()).unwrap().count(), 0);
    output
}

#[test]
fn variables_override_the_file_and_flags_override_both() {
    // No machine has this address, so the start succeeds only if the harness's flag wins.
    let (_file, settings) = with_file("[amqp]\nheartbeat = '2min'\nlisten = '192.0.2.1:1'\n");
    assert_eq!(offered_heartbeat(settings.clone()), 120);
    let settings = settings.env("CROSSDOCK_AMQP__HEARTBEAT", "7s").env("CROSSDOCK_AMQP__LISTEN", "192.0.2.1:2");
    assert_eq!(offered_heartbeat(settings), 7);
}

#[test]
fn file_saved_on_windows_reads_the_same() {
    let (_file, settings) = with_file("\u{feff}# caf\u{e9}\r\n\r\n[amqp]\r\nheartbeat = \"45 S\"  \r\n");
    assert_eq!(offered_heartbeat(settings), 45);
}

#[test]
fn variables_without_a_section_belong_to_others() {
    assert_eq!(offered_heartbeat(Settings::default().env("CROSSDOCK_PORT", "tcp://10.0.0.1:5672")), 60);
}

#[test]
fn largest_message_is_set_as_people_write_it() {
    let broker = Broker::start_with(Settings::default().env("CROSSDOCK_LIMITS__MAX_MESSAGE_SIZE", "1.5 KiB"));
    let mut client = Stomp::connect(&broker);
    client.call("SEND\ndestination:/topic/t", [0; 1536]);
    client.write(frame("SEND\ndestination:/topic/t", [0; 1537]));
    client.error("1536");
}

#[test]
fn listeners_can_be_off_or_have_several_addresses() {
    let settings = Settings::default().flag("--stomp", "off").flag("--amqp", "127.0.0.1:0,127.0.0.1:0");
    let mut broker = Broker::start_with(settings);
    let log = broker.terminate().output;
    assert_eq!(["protocol=stomp", "protocol=amqp ", "+"].map(|text| log.matches(text).count()), [0, 2, 0], "{log}");
}

#[test]
fn mistakes_in_the_file_are_named() {
    for (contents, mention) in [
        ("[storge]\ncache_size = 1", "storge"),
        ("[storage]\ncache = '1 GB'", "`cache`"),
        ("[storage]\ncache_size = 'lots'", "storage.cache_size"),
        ("[storage]\ndurable_shards = 1.5", "storage.durable_shards"),
        ("[storage]\ndurable_shards = 0", "storage.durable_shards"),
        ("[storage]\nscratch_shards = 129", "storage.scratch_shards"),
        ("[limits]\nmax_message_size = '1 GiB'", "limits.max_message_size"),
        ("[limits]\nconsumer_timeout = 1800000", "limits.consumer_timeout"),
        ("[amqp]\nheartbeat = '1500ms'", "amqp.heartbeat"),
        ("[amqp]\nlisten_tls = '127.0.0.1'", "amqp.listen_tls"),
        ("[log]\nlevel = 'loud'", "log.level"),
        ("[log]\nlevel = 'info'\nlevel = 'warn'", "line 3"),
    ] {
        let (_file, settings) = with_file(contents);
        assert_refused(settings, &[mention]);
    }
}

#[test]
fn mistakes_in_variables_and_flags_are_named() {
    assert_refused(Settings::default().env("CROSSDOCK_AMQP__HEARTBEET", "1s"), &["heartbeet", "heartbeat"]);
    assert_refused(Settings::default().env("CROSSDOCK_STORAGE__CACHE_SIZE", ""), &["storage.cache_size"]);
    assert_refused(Settings::default().flag("--stomp", "127.0.0.1:70000"), &["stomp.listen", "70000"]);
    assert_refused(Settings::default().flag("--config", "no-such-file.toml"), &["no-such-file.toml"]);
}

#[test]
fn port_that_is_taken_is_refused_before_the_data_folder_is_touched() {
    let first = Broker::start();
    let address = first.address("stomp").to_string();
    assert_refused(Settings::default().flag("--stomp", &address), &[&address, "stomp.listen"]);
}

#[test]
fn line_that_does_not_parse_is_not_quoted() {
    let (_file, settings) = with_file("[admin]\npassword = hunter2 again\n");
    assert!(!assert_refused(settings, &["line 2"]).contains("hunter2"));
}

#[test]
fn log_can_be_json_and_quiet() {
    let settings = Settings::default().env("CROSSDOCK_LOG__FORMAT", "JSON").env("CROSSDOCK_LOG__LEVEL", "warn");
    let broker = Broker::stopped(settings);
    fs::write(broker.data_dir().join("FORMAT"), "crossdock 4711\n").unwrap();
    let output = broker.failed_start().output;
    let line: serde_json::Value = serde_json::from_str(&output).unwrap();
    assert!(line["level"] == "ERROR" && line["message"].as_str().unwrap().contains("4711"), "{output}");
}

#[test]
fn first_admin_takes_the_place_of_guest_in_a_new_data_folder() {
    let (secret, _) = with_file("\u{feff}007 \r\n");
    let named = Settings::default().env("CROSSDOCK_ADMIN__USER", "root");
    let mut broker = Broker::start_with(named.clone().env("CROSSDOCK_ADMIN__PASSWORD_FILE", secret.path().display()));
    assert!(Client::try_connect(&broker.amqp_url()).is_err());

    broker.settings = named.env("CROSSDOCK_ADMIN__PASSWORD", "too late");
    broker.restart();
    Stomp::connect_with(&broker, "CONNECT\naccept-version:1.2\nlogin:root\npasscode:007 \n\n\0")
        .send("/queue/q", &["in"]);
}

#[test]
fn first_admin_needs_a_password_that_is_text() {
    assert_refused(Settings::default().env("CROSSDOCK_ADMIN__USER", "root"), &["admin.password"]);
    let (_file, settings) = with_file("[admin]\nuser = 'root'\npassword = 987654.10\n");
    assert!(!assert_refused(settings, &["admin.password", "quotes"]).contains("987654.1"));
}

#[test]
fn manual_lists_every_setting() {
    // The refusal of an unknown name lists the known ones.
    let known = |variable: &str| {
        let output = assert_refused(Settings::default().env(variable, 1), &["expected"]);
        let list = output.split_once("expected").unwrap().1.split(" for key").next().unwrap();
        list.split('`').skip(1).step_by(2).map(str::to_owned).collect::<Vec<_>>()
    };
    let manual = include_str!("../../../docs/configuration.md");
    let sections = known("CROSSDOCK_UNKNOWN__KEY");
    assert!(sections.len() >= 7, "{sections:?}");
    let own_pages: [(_, &[_]); 3] = [
        (include_str!("../../../docs/bridges.md"), &["BRIDGES__NAME"]),
        (include_str!("../../../docs/listeners.md"), &["LISTENERS__NAME"]),
        (include_str!("../../../docs/logins.md"), &["LOGINS", "LOGINS__HTTP", "LOGINS__LDAP", "LOGINS__OAUTH2"]),
    ];
    for (page, table) in own_pages.iter().flat_map(|(page, tables)| tables.iter().map(move |table| (page, table))) {
        for key in known(&format!("CROSSDOCK_{table}__UNKNOWN")) {
            assert!(page.contains(&format!("`{key}")), "no {key} of {table}");
        }
    }
    for section in sections.iter().filter(|section| !["bridges", "listeners", "logins"].contains(&section.as_str())) {
        let (_, page) = manual.split_once(&format!("## `[{section}]`")).unwrap_or_else(|| panic!("no [{section}]"));
        let page = page.split("\n## ").next().unwrap();
        for key in known(&format!("CROSSDOCK_{section}__UNKNOWN")) {
            assert!(key.starts_with("listen") || page.contains(&format!("| `{key}` |")), "no {section}.{key}");
        }
    }
}

#[test]
fn definitions_that_cannot_be_read_stop_the_start() {
    let (file, _) = with_file("{\"queues\": [");
    let path = file.path().display().to_string();
    assert_refused(Settings::default().env("CROSSDOCK_HTTP__DEFINITIONS", &path), &[&path]);
}
