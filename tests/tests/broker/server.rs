//! Starting and stopping, and the data folder.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{fs, thread};

use crossdock_tests::{Broker, Settings};

use crate::support::wire::{Wire, method, reply};
use crate::support::{Client, table};

#[test]
fn sigterm_tells_clients_320_and_exits_with_success() {
    let mut broker = Broker::start();
    let mut wire = Wire::connect(&broker);
    let listener = thread::spawn(move || {
        let close = reply!(wire, Connection::Close);
        // The broker need not wait for the answer.
        let _ = wire.try_send(method!(0, Connection::CloseOk));
        close.reply_code
    });

    assert_eq!(broker.terminate().status.code(), Some(0));
    assert_eq!(listener.join().unwrap(), 320);
}

#[test]
fn sigterm_is_not_held_up_by_clients_that_do_not_answer() {
    let mut broker = Broker::start();
    let _unresponsive = [Wire::connect(&broker), Wire::greeted(&broker), Wire::dial(&broker)];
    assert_eq!(broker.terminate().status.code(), Some(0));
}

#[test]
fn second_broker_is_refused_the_data_folder() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.queue("jobs", table! {});
    client.send("jobs", ["safe"]);

    let output = broker.failed_start().output;
    assert!(output.contains(broker.data_dir().to_str().unwrap()), "{output}");
    assert_eq!(client.drain("jobs"), ["safe"]);
}

#[test]
fn busy_port_stops_the_start_with_its_address() {
    let first = Broker::start();
    let address = first.address("amqp").to_string();
    let output = Broker::stopped(Settings::default().flag("--amqp", &address)).failed_start().output;
    assert!(output.contains(&address), "{output}");
}

/// Every file under `folder`, with its size and the time of its last change.
fn inventory(folder: &Path) -> BTreeMap<PathBuf, (u64, SystemTime)> {
    let mut files = BTreeMap::new();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        let facts = path.metadata().unwrap();
        if facts.is_dir() {
            files.extend(inventory(&path));
        } else {
            files.insert(path, (facts.len(), facts.modified().unwrap()));
        }
    }
    files
}

#[test]
fn data_of_a_newer_format_is_refused_and_left_untouched() {
    let mut broker = Broker::start();
    let client = Client::connect(&broker);
    client.queue("jobs", table! {});
    client.send("jobs", ["kept"]);
    broker.kill();
    let marker = broker.data_dir().join("FORMAT");
    let current = fs::read_to_string(&marker).unwrap();
    assert_eq!(current.trim(), "crossdock 2");

    fs::write(&marker, "crossdock 4711\n").unwrap();
    let before = inventory(broker.data_dir());
    let output = broker.failed_start().output;
    assert!(output.contains("4711"), "{output}");
    assert_eq!(inventory(broker.data_dir()), before);

    fs::write(&marker, current).unwrap();
    broker.resume();
    assert_eq!(Client::connect(&broker).drain("jobs"), ["kept"]);
}
