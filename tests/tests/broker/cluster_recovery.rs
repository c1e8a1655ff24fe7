//! Backing a cluster up, checking a node's folder, and running a survivor alone.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::path::Path;
use std::time::Duration;

use crossdock_tests::{Broker, CommandLine, Settings, eventually_eq, resume_all, stopped_cluster};
use serde_json::json;
use tempfile::TempDir;

use crate::cluster::plain_cluster;
use crate::support::api::{Api, PASSWORD};
use crate::support::{Client, numbered, table};

/// One in each shard.
const QUEUES: [&str; 3] = ["first", "second", "third"];

fn fill(node: &Broker) {
    let client = Client::connect(node);
    Api::of(node).add_user("app", "management");
    for queue in QUEUES {
        client.bound_queue(queue, "amq.fanout", "");
        client.send(queue, numbered(0..49));
        client.get(queue).unwrap().ack();
        // This confirm covers the acknowledgement, which is in the same log.
        client.send(queue, numbered(49..50));
    }
}

#[track_caller]
fn assert_filled(node: &Broker) {
    let client = Client::connect(node);
    client.publish("amq.fanout", "", "50");
    for queue in QUEUES {
        assert_eq!(client.drain(queue), numbered(1..51), "{queue}");
    }
    assert_eq!(Api::as_user(node, "app", PASSWORD).get("whoami")["name"], "app");
}

fn on_folder(node: &Broker, words: &[&str]) -> CommandLine {
    CommandLine::new(&[words, &["--data-dir", node.data_dir().to_str().unwrap()]].concat())
}

fn back_up(node: &Broker, to: &Path) {
    let place = TempDir::new().unwrap();
    let folder = place.path().join("backup");
    CommandLine::at(node, &["backup", folder.to_str().unwrap()]).succeed();
    fs::rename(folder, to).unwrap();
}

#[test]
fn backup_of_a_running_cluster_restores_to_one_node_or_to_a_new_cluster() {
    let nodes = plain_cluster();
    fill(&nodes[0]);
    let mut alone = Broker::stopped(Settings::default());
    let mut successors = stopped_cluster(|_| Settings::default());
    back_up(&nodes[1], alone.data_dir());
    back_up(&nodes[2], successors[1].data_dir());
    assert_filled(&nodes[0]);
    drop(nodes);

    alone.resume();
    assert_filled(&alone);
    resume_all(&mut successors);
    eventually_eq(|| Api::of(&successors[1]).status("GET", "health/checks/node-is-quorum-critical"), 200);
    successors[1].kill();
    assert_filled(&successors[0]);
}

#[test]
fn survivor_runs_alone_once_that_is_confirmed_and_says_what_it_lacks() {
    let mut nodes = plain_cluster();
    let client = Client::connect(&nodes[0]);
    let lone: Vec<_> = (0..3).map(|number| format!("lone-{number}")).collect();
    for queue in &lone {
        client.queue(queue, table! { "x-quorum-initial-group-size" => 1 });
    }
    let is_elsewhere = |queue: &&String| crate::cluster::leader_of(queue, &nodes[0]) != 0;
    let elsewhere: Vec<_> = lone.iter().filter(is_elsewhere).collect();
    // With the second node gone, the first is part of every majority.
    nodes[1].kill();
    fill(&nodes[0]);
    assert!(on_folder(&nodes[0], &["cluster", "recover", "--yes"]).fail().contains("is locked"));
    nodes[2].kill();
    nodes[0].kill();

    let asked = on_folder(&nodes[0], &["cluster", "recover"]).start().wait();
    let warning = String::from_utf8(asked.stdout).unwrap();
    assert!(asked.code != Some(0) && asked.stderr.contains("--yes"), "{}", asked.stderr);
    assert!(!elsewhere.is_empty() && elsewhere.iter().all(|queue| warning.contains(*queue)), "{warning}");
    assert!(warning.contains("147 messages"), "{warning}");
    on_folder(&nodes[0], &["cluster", "recover", "--yes"]).succeed();
    assert!(on_folder(&nodes[0], &["cluster", "recover", "--yes"]).fail().contains("single node"));
    nodes[0].settings = Settings::default();
    nodes[0].resume();
    assert_filled(&nodes[0]);
    assert_eq!(Api::of(&nodes[0]).get(&format!("queues/%2F/{}", elsewhere[0]))["messages"], json!(0));
}

#[test]
fn flipped_bit_in_a_raft_log_is_named_by_check_and_by_the_node() {
    const TEXT: &[u8] = b"to be damaged";
    let mut nodes = plain_cluster();
    let client = Client::connect(&nodes[0]);
    client.queue("jobs", table! {});
    nodes[1].kill();
    for text in ["earlier", str::from_utf8(TEXT).unwrap(), "later", "latest"] {
        client.send("jobs", [text]);
    }
    nodes[0].kill();
    assert!(on_folder(&nodes[0], &["check"]).succeed().starts_with("Sound"));

    let folders = fs::read_dir(nodes[0].data_dir().join("cluster")).unwrap().map(|entry| entry.unwrap().path());
    let logs = folders.filter(|folder| folder.file_name().unwrap().to_str().unwrap().starts_with("log-"));
    let mut files = logs.flat_map(|log| fs::read_dir(log).unwrap()).map(|entry| entry.unwrap().path());
    let find = |path: std::path::PathBuf| {
        let bytes = fs::read(&path).unwrap();
        Some((bytes.windows(TEXT.len()).position(|window| window == TEXT)?, bytes, path))
    };
    let (at, mut bytes, path) = files.find_map(find).unwrap();
    bytes[at] ^= 1;
    fs::write(&path, &bytes).unwrap();
    let name = path.file_name().unwrap().to_str().unwrap();
    assert!(on_folder(&nodes[0], &["check"]).fail().contains(name));
    assert!(nodes[0].failed_start().output.contains(name));
    assert_eq!(fs::read(&path).unwrap(), bytes);

    assert!(on_folder(&nodes[0], &["cluster", "recover", "--yes"]).succeed().contains(name));
    nodes[0].settings = Settings::default();
    nodes[0].resume();
    assert_eq!(Client::connect(&nodes[0]).drain("jobs"), ["earlier"]);
}

#[test]
fn empty_data_folder_does_not_replace_the_only_replica_of_a_queue() {
    let mut nodes = plain_cluster();
    let client = Client::connect(&nodes[0]);
    client.queue("lone", table! { "x-quorum-initial-group-size" => 1 });
    client.send("lone", ["precious"]);
    let holder = crate::cluster::leader_of("lone", &nodes[0]);
    let other = (holder + 1) % 3;
    nodes[holder].terminate();
    eventually_eq(|| Api::of(&nodes[other]).get("queues/%2F/lone")["state"].clone(), "down");

    let place = TempDir::new().unwrap();
    fs::rename(nodes[holder].data_dir(), place.path().join("real")).unwrap();
    nodes[holder].launch();
    nodes[holder].await_log(&["only replica", "'lone'", "cluster remove"]);
    nodes[holder].kill();
    fs::remove_dir_all(nodes[holder].data_dir()).unwrap();
    fs::rename(place.path().join("real"), nodes[holder].data_dir()).unwrap();
    nodes[holder].resume();
    assert_eq!(Client::connect(&nodes[other]).drain("lone"), ["precious"]);
}

#[test]
fn change_that_is_asked_for_just_after_the_majority_has_gone_does_not_happen_when_it_returns() {
    let mut nodes = plain_cluster();
    let api = Api::of(&nodes[0]);
    let leader = crossdock_tests::eventually("a leader", || api.get("cluster")["groups"][0]["leader"].as_u64());
    let leader = leader as usize - 1;
    let others = [(leader + 1) % 3, (leader + 2) % 3];
    others.iter().for_each(|&other| nodes[other].kill());
    let mut caller = TcpStream::connect(nodes[leader].address("http")).unwrap();
    let guest = "Authorization: Basic Z3Vlc3Q6Z3Vlc3Q=";
    write!(caller, "PUT /api/vhosts/late HTTP/1.1\r\nHost: localhost\r\n{guest}\r\nContent-Length: 0\r\n\r\n").unwrap();
    caller.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    assert!(BufReader::new(caller).lines().next().unwrap().unwrap().contains("503"));
    assert!(CommandLine::at(&nodes[leader], &["status"]).start().wait().stderr.contains("no majority"));

    nodes[others[0]].resume();
    let api = Api::of(&nodes[others[0]]);
    api.put("vhosts/later", json!({}));
    assert_eq!(api.column("vhosts", "name"), json!(["/", "later"]));
}
