//! Backups of a running broker, and restoring them.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::{fs, thread};

use crossdock_tests::{Broker, CommandLine, Settings, eventually, eventually_eq};
use serde_json::json;
use tempfile::TempDir;

use crate::support::api::{Api, PASSWORD};
use crate::support::{Client, HOUR_MS, Message, numbered, table, texts};

/// A stopped broker whose data folder is a backup of `original`, made by the command line.
pub(crate) fn restored(original: &Broker) -> Broker {
    let copy = Broker::stopped(Settings::default());
    let place = TempDir::new().unwrap();
    let folder = place.path().join("backup");
    CommandLine::at(original, &["backup", folder.to_str().unwrap()]).succeed();
    assert!(CommandLine::new(&["check", "--data-dir", folder.to_str().unwrap()]).succeed().starts_with("Sound"));
    fs::rename(folder, copy.data_dir()).unwrap();
    copy
}

#[test]
fn restored_broker_has_all_that_was_confirmed_before_the_backup_and_nothing_later() {
    let mut broker = Broker::start();
    let client = Client::connect(&broker);
    client.bound_queue("jobs", "amq.topic", "eu.#");
    client.stream("log", table! {});
    client.exchange("later", "x-delayed-message", table! { "x-delayed-type" => "fanout" });
    client.publish("later", "", Message::new("tomorrow").header("x-delay", HOUR_MS));
    client.send("jobs", numbered(0..300));
    client.send("log", numbered(0..3));
    // Some of the messages are now in the index, and some only in the log.
    broker.restart();
    let client = Client::connect(&broker);
    Api::of(&broker).add_user("app", "management");
    client.get("jobs").unwrap().ack();
    client.send("jobs", numbered(300..400));

    let mut copy = restored(&broker);
    client.send("jobs", ["too late"]);
    copy.resume();
    let restored = Client::connect(&copy);
    restored.publish("amq.topic", "eu.fr", "400");
    assert_eq!(restored.drain("jobs"), numbered(1..401));
    let mut reader = restored.consume_with("log", 10, table! { "x-stream-offset" => "first" });
    assert_eq!(texts(&reader.take(3)), numbered(0..3));
    assert_eq!(Api::as_user(&copy, "app", PASSWORD).column("delayed", "messages"), json!([1]));
    assert_eq!(client.depth("jobs"), 400);
    let mut left = fs::read_dir(broker.data_dir().join("scratch")).unwrap();
    assert!(left.all(|entry| !entry.unwrap().file_name().to_str().unwrap().starts_with("backup")));
}

#[test]
fn backup_under_load_loses_nothing_that_is_moving_between_shards() {
    let broker = Broker::start_with(Settings::default().env("CROSSDOCK_STORAGE__DURABLE_SHARDS", 2));
    let client = Client::connect(&broker);
    client.queue_with_dead_letters("jobs", table! { "x-message-ttl" => 1 });
    let confirmed = AtomicUsize::new(0);
    let is_done = AtomicBool::new(false);
    let (before, mut copy) = thread::scope(|scope| {
        scope.spawn(|| {
            for start in (0..20_000).step_by(20).take_while(|_| !is_done.load(SeqCst)) {
                client.send("jobs", numbered(start..start + 20));
                confirmed.store(start + 20, SeqCst);
            }
        });
        let before = eventually("some load", || Some(confirmed.load(SeqCst)).filter(|&count| count >= 200));
        let copy = restored(&broker);
        is_done.store(true, SeqCst);
        (before, copy)
    });
    copy.resume();
    let api = Api::of(&copy);
    eventually_eq(|| api.get("queues/%2F/jobs/messages")["messages"].clone(), json!([]));
    let found: BTreeSet<usize> = Client::connect(&copy).drain("dead").iter().map(|it| it.parse().unwrap()).collect();
    assert!(found.len() >= before && found.iter().copied().eq(0..found.len()), "{} of {before}", found.len());
}

#[test]
fn archive_is_a_plain_tar_for_administrators_alone() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    let api = Api::of(&broker);
    client.queue("jobs", table! {});
    client.send("jobs", ["kept"]);
    api.add_user("watcher", "monitoring");
    assert_eq!(Api::as_user(&broker, "watcher", PASSWORD).status("GET", "backup"), 401);

    let mut copy = Broker::stopped(Settings::default());
    tar::Archive::new(&*api.try_send("GET", "backup", b"").unwrap().1).unpack(copy.data_dir()).unwrap();
    copy.resume();
    assert_eq!(Client::connect(&copy).drain("jobs"), ["kept"]);
    assert!(CommandLine::at(&broker, &["backup", copy.data_dir().to_str().unwrap()]).fail().contains("exists already"));
}
