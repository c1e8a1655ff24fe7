//! `crossdock check` on damaged data folders.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use crossdock_tests::{Broker, CommandLine, Settings};
use serde_json::{Value, json};

use crate::support::api::Api;
use crate::support::{Client, Message, table, texts, wait};

fn command(broker: &Broker, flags: &[&str]) -> CommandLine {
    CommandLine::new(&[&["check", "--data-dir", broker.data_dir().to_str().unwrap()], flags].concat())
}

fn files(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}

fn shard(broker: &Broker) -> PathBuf {
    broker.data_dir().join("shard-0")
}

/// Repairs the folder. Also asserts that verifying changes nothing and predicts the repair, and that the folder is
/// intact afterwards.
#[track_caller]
fn repair(broker: &Broker) -> Value {
    let before = files(&shard(broker));
    let verified = command(broker, &["--json"]).start().wait();
    assert!(before == files(&shard(broker)), "verifying has changed a file");
    let mut foreseen: Value =
        serde_json::from_slice(&verified.stdout).unwrap_or_else(|_| panic!("{}", verified.stderr));
    assert_eq!(json!(verified.code == Some(0)), foreseen["sound"]);
    let report: Value = serde_json::from_str(&command(broker, &["--json", "--repair"]).succeed()).unwrap();
    foreseen["repaired"] = json!(foreseen["sound"] == false);
    assert_eq!(report, foreseen);
    assert!(command(broker, &[]).succeed().starts_with("Sound"));
    report
}

/// Flips a bit in the log, this far from the first place that has `text`.
fn flip(broker: &Broker, text: &str, distance: isize) {
    flip_bits(broker, text, distance, 0x40);
}

fn flip_bits(broker: &Broker, text: &str, distance: isize, mask: u8) {
    let mut logs = files(&shard(broker)).into_iter().filter(|(path, _)| path.extension().unwrap() == "log");
    let find = |bytes: &[u8]| bytes.windows(text.len()).position(|window| window == text.as_bytes());
    let (at, path, mut bytes) = logs.find_map(|(path, bytes)| Some((find(&bytes)?, path, bytes))).unwrap();
    bytes[at.strict_add_signed(distance)] ^= mask;
    fs::write(path, bytes).unwrap();
}

/// Does `work`, and leaves the folder as a crash does before the next checkpoint.
fn crashed_after(work: impl FnOnce(&Client)) -> Broker {
    let mut broker = Broker::start();
    broker.terminate();
    let index = shard(&broker).join("index.redb");
    let checkpoint = fs::read(&index).unwrap();
    let logs = files(&shard(&broker));
    broker.resume();
    let client = Client::connect(&broker);
    work(&client);
    // The second says that the first was synced.
    for _ in 0..2 {
        client.await_disk();
    }
    broker.kill();
    for (path, bytes) in logs {
        fs::write(path, bytes).unwrap();
    }
    fs::write(index, checkpoint).unwrap();
    broker
}

fn send_singly(client: &Client, queue: &str, bodies: &[&str]) {
    for body in bodies.iter() {
        client.send(queue, [*body]);
    }
}

fn drain_recovered(broker: &Broker, report: &Value) -> Vec<String> {
    let queues = report["recovered"].as_array().unwrap();
    if queues.is_empty() {
        return Vec::new();
    }
    Api::of(broker).put("permissions/recovered/guest", json!({ "configure": ".*", "write": ".*", "read": ".*" }));
    let client = Client::try_connect(&format!("{}/recovered", broker.amqp_url())).unwrap();
    queues.iter().flat_map(|row| client.drain(row["queue"].as_str().unwrap())).collect()
}

#[test]
fn sound_folder_passes_after_a_crash_and_a_running_or_foreign_one_is_refused() {
    let mut broker = Broker::start();
    let client = Client::connect(&broker);
    client.queue("jobs", table! {});
    client.send("jobs", ["a", "bc"]);
    assert!(command(&broker, &[]).fail().contains("another crossdock is using it"));
    broker.kill();
    let report = repair(&broker);
    assert_eq!(
        (&report["sound"], &report["intact"]),
        (&json!(true), &json!({ "queues": 1, "messages": 2, "bytes": 3 }))
    );
    assert!(command(&Broker::stopped(Settings::default()), &["--repair"]).fail().contains("no FORMAT file"));
}

#[test]
fn rotten_message_is_named_and_its_queue_and_stream_run_again() {
    let mut broker = Broker::start();
    let client = Client::connect(&broker);
    client.bound_queue("jobs", "amq.fanout", "");
    client.stream("log", table! {});
    client.bind("log", "amq.fanout", "");
    for body in ["first", "rotten", "third"] {
        client.publish("amq.fanout", "", body);
    }
    broker.terminate();
    flip(&broker, "rotten", 0);

    let text = String::from_utf8(command(&broker, &[]).start().wait().stdout).unwrap();
    assert!(text.contains("queue 'jobs' in vhost '/': 1 message at 0-1, 6 B, arrived 2"), "{text}");
    let report = repair(&broker);
    assert_eq!((&report["lost"][1]["queue"], &report["log_has_gap"]), (&json!("log"), &json!(false)));
    broker.resume();
    let client = Client::connect(&broker);
    assert_eq!(Api::of(&broker).get("queues/%2F/jobs")["message_bytes"], 10);
    assert_eq!(client.drain("jobs"), ["first", "third"]);
    assert_eq!(
        texts(&client.consume_with("log", 10, table! { "x-stream-offset" => "first" }).take(2)),
        ["first", "third"]
    );
}

#[test]
fn rotten_message_is_set_aside_and_can_be_deleted_while_the_broker_runs() {
    let mut broker = Broker::start();
    let client = Client::connect(&broker);
    client.queue("jobs", table! {});
    client.send("jobs", ["rotten", "next"]);
    broker.terminate();
    flip(&broker, "rotten", 0);
    broker.resume();
    let mut worker = Client::connect(&broker).consume("jobs", 0);
    let api = Api::of(&broker);
    worker.expect("next").ack();
    broker.await_log(&["damaged messages are set aside", "jobs", ".log"]);
    assert_eq!(api.get("queues/%2F/jobs/messages/0-0")["state"], "damaged");
    assert_eq!(api.get("queues/%2F/jobs")["messages_damaged"], 1);
    assert_eq!(api.status("GET", "health/checks/virtual-hosts"), 503);
    crate::monitoring::assert_shows(&broker, "metrics", &[("crossdock_messages_damaged", 1)]);
    api.post("queues/%2F/jobs/messages/delete", json!({ "positions": ["0-0"] }));
    assert_eq!(api.status("GET", "health/checks/virtual-hosts"), 200);
    assert_eq!(api.status("GET", "queues/%2F/jobs/messages/0-0"), 404);
}

#[test]
fn rotten_message_holds_up_no_stream_no_order_key_and_no_dead_letters() {
    let mut broker = Broker::start();
    let client = Client::connect(&broker);
    client.stream("events", table! {});
    client.send("events", ["first", "rotten event", "last"]);
    client.queue("keyed", table! { "x-order-key" => "k" });
    client.send("keyed", ["rotten job", "next job"].map(|text| Message::new(text).header("k", 1)));
    client.queue("dead", table! {});
    client.queue("mortal", table! { "x-dead-letter-exchange" => "", "x-dead-letter-routing-key" => "dead" });
    client.send("mortal", ["rotten letter", "good letter"]);
    broker.terminate();
    for text in ["rotten event", "rotten job", "rotten letter"] {
        flip(&broker, text, 0);
    }
    broker.resume();

    let client = Client::connect(&broker);
    for arguments in [table! { "x-stream-offset" => "first" }, table! { "x-group" => "g", "x-filter" => "TRUE" }] {
        assert_eq!(client.consume_with("events", 9, arguments).finish(2), ["first", "last"]);
    }
    assert_eq!(client.drain("keyed"), ["next job"]);
    Api::of(&broker).put("policies/%2F/none", json!({ "pattern": "^mortal$", "definition": { "max-length": 0 } }));
    client.consume("dead", 0).expect("good letter");
    assert_eq!([client.purge("mortal"), client.purge("mortal")], [1, 0]);
}

#[test]
fn folder_that_has_lost_a_shard_is_refused() {
    for (lost, keeps_directory) in [("shard-0", false), ("shard-0", true), ("shard-1", false), ("shard-1", true)] {
        let mut broker = Broker::start_with(Settings::default().env("CROSSDOCK_STORAGE__DURABLE_SHARDS", 2));
        let client = Client::connect(&broker);
        for queue in ["one", "two"] {
            client.queue(queue, table! {});
            client.send(queue, ["kept"]);
        }
        broker.terminate();
        let path = broker.data_dir().join(lost);
        let elsewhere = broker.data_dir().join("elsewhere");
        fs::rename(&path, &elsewhere).unwrap();
        if keeps_directory {
            fs::create_dir(&path).unwrap();
        }
        assert!(broker.failed_start().output.contains(&format!("{lost} or its index is missing")));

        fs::rename(&elsewhere, &path).unwrap();
        broker.resume();
        let client = Client::connect(&broker);
        assert_eq!([client.drain("one"), client.drain("two")], [["kept"], ["kept"]]);
    }
}

#[test]
fn other_users_cannot_enter_a_shard_also_after_it_was_copied() {
    use std::os::unix::fs::PermissionsExt;
    let mut broker = Broker::start();
    let open_bits = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o077;
    broker.terminate();
    assert!(files(&shard(&broker)).keys().chain([&shard(&broker)]).all(|path| open_bits(path) == 0));
    fs::set_permissions(shard(&broker), fs::Permissions::from_mode(0o755)).unwrap();
    broker.resume();
    assert_eq!([shard(&broker), broker.data_dir().join("scratch")].map(|path| open_bits(&path)), [0, 0]);
}

#[test]
fn damaged_body_that_stops_the_start_costs_that_message_alone() {
    let mut broker = crashed_after(|client| {
        client.queue("jobs", table! {});
        send_singly(client, "jobs", &["done", "rotten", "third"]);
        client.get("jobs").unwrap().ack();
    });
    flip(&broker, "rotten", 0);
    assert!(broker.failed_start().output.contains("crossdock check"));
    let report = repair(&broker);
    assert_eq!((&report["lost"][0]["first"], &report["log_has_gap"]), (&json!("0-1"), &json!(false)));
    broker.resume();
    assert_eq!(Client::connect(&broker).drain("jobs"), ["third"]);
}

#[test]
fn after_a_gap_no_acknowledgement_takes_the_wrong_message() {
    let mut broker = crashed_after(|client| {
        client.queue("jobs", table! {});
        send_singly(client, "jobs", &["before", "within", "done", "open"]);
        for _ in 0..3 {
            client.get("jobs").unwrap().ack();
            client.await_disk();
        }
    });
    flip(&broker, "within", "within".len() as isize);
    let report = repair(&broker);
    assert_eq!(report["returning"][0], json!({ "vhost": "/", "queue": "jobs", "messages": 2 }));
    broker.resume();
    assert_eq!(Client::connect(&broker).drain("jobs"), ["done", "open"]);
    assert_eq!(drain_recovered(&broker, &report), ["within"]);
}

#[test]
fn messages_outlive_the_declaration_of_their_queue() {
    let mut broker = crashed_after(|client| {
        client.bound_queue("forgotten", "amq.fanout", "");
        client.publish("amq.fanout", "", "kept");
    });
    flip(&broker, "forgotten", 0);
    let report = repair(&broker);
    assert!(report["changes"].to_string().contains("the binding from 'amq.fanout' to 'forgotten'"), "{report}");
    broker.resume();
    assert_eq!(drain_recovered(&broker, &report), ["kept"]);
}

#[test]
fn lost_index_is_made_again_from_the_log() {
    let damages: [fn(PathBuf); 2] =
        [|index| fs::remove_file(index).unwrap(), |index| fs::write(index, [7; 9000]).unwrap()];
    for damage in damages {
        let mut broker = Broker::start();
        let client = Client::connect(&broker);
        client.queue("jobs", table! {});
        client.send("jobs", ["done", "open"]);
        client.get("jobs").unwrap().ack();
        client.await_disk();
        broker.terminate();
        damage(shard(&broker).join("index.redb"));
        let report = repair(&broker);
        assert_eq!(
            (&report["damage"][0]["file"], &report["log_has_gap"]),
            (&json!("shard-0/index.redb"), &json!(false))
        );
        broker.resume();
        assert_eq!(Client::connect(&broker).drain("jobs"), ["open"]);
    }
}

#[test]
fn missing_segment_is_told_as_one_run_of_messages() {
    let mut broker = Broker::start();
    for batch in [["a", "b"], ["c", "d"], ["e", "f"]] {
        let client = Client::connect(&broker);
        client.queue("jobs", table! {});
        client.send("jobs", batch);
        broker.restart();
    }
    broker.terminate();
    let second = files(&shard(&broker)).into_keys().find(|path| path.file_stem().unwrap() == "0000000002");
    fs::remove_file(second.unwrap()).unwrap();
    let lost = &repair(&broker)["lost"];
    assert_eq!((&lost[0]["first"], &lost[0]["last"], &lost[1]), (&json!("0-2"), &json!("0-3"), &Value::Null));
    broker.resume();
    assert_eq!(Client::connect(&broker).drain("jobs"), ["a", "b", "e", "f"]);
}

#[test]
fn after_random_damage_the_broker_starts_with_every_message_whose_bytes_are_intact() {
    let bodies: Vec<_> = (0..40).map(|number| format!("message {number:02}")).collect();
    let mut broker = crashed_after(|client| {
        client.queue("jobs", table! { "x-max-priority" => 2, "x-delivery-limit" => 9 });
        for batch in bodies.chunks(4) {
            client.send("jobs", batch.iter().map(String::as_str));
        }
        client.get("jobs").unwrap().ack();
        client.get("jobs").unwrap().requeue();
    });
    let original = files(&shard(&broker));
    let (log, bytes) = original.iter().rfind(|(path, _)| path.extension().unwrap() == "log").unwrap();
    let find = |bytes: &[u8], text: &str| bytes.windows(text.len()).position(|window| window == text.as_bytes());
    let end = find(bytes, &bodies[39]).unwrap();
    let seeds = std::env::var("DAMAGE_SEEDS").map_or(12, |count| count.parse().unwrap());
    for seed in 0..seeds {
        let mut rng = fastrand::Rng::with_seed(seed);
        for path in files(&shard(&broker)).into_keys() {
            fs::remove_file(path).unwrap();
        }
        for (path, bytes) in original.iter() {
            fs::write(path, bytes).unwrap();
        }
        let mut damaged = bytes.clone();
        let start = rng.usize(32..end);
        let hit = start..end.min(start + rng.choice([1, 1, 30, 300]).unwrap());
        for byte in damaged[hit.clone()].iter_mut() {
            *byte = if seed % 3 == 0 { 0 } else { *byte ^ rng.u8(1..) };
        }
        fs::write(log, damaged).unwrap();

        let report = repair(&broker);
        broker.resume();
        let client = Client::connect(&broker);
        let in_place = if client.has_queue("jobs") { client.drain("jobs") } else { Vec::new() };
        let found: BTreeSet<_> = in_place.into_iter().chain(drain_recovered(&broker, &report)).collect();
        for body in &bodies[1..] {
            let at = find(bytes, body).unwrap();
            // A record has less than 40 bytes before its body.
            let was_hit = hit.start < at + body.len() && at - 40 < hit.end;
            assert!(was_hit || found.contains(body), "seed {seed}: {body} is lost: {report}");
        }
        broker.kill();
    }
}

#[test]
fn damage_that_runs_from_a_body_into_the_commands_costs_no_other_message() {
    // The byte after the last body is the id of the first message's queue. These make it no queue's, and another's.
    for mask in [0x40, 0x03] {
        let mut broker = crashed_after(|client| {
            client.queue("jobs", table! {});
            client.queue("other", table! {});
            let together = client.new_channel();
            wait(together.channel.tx_select()).unwrap();
            for body in ["first", "second", "third"] {
                together.begin_publish("", "jobs", body).unwrap();
            }
            wait(together.channel.tx_commit()).unwrap();
        });
        flip(&broker, "third", 4);
        flip_bits(&broker, "thir", 5, mask);
        let report = repair(&broker);
        broker.resume();
        let found = [Client::connect(&broker).drain("jobs"), drain_recovered(&broker, &report)].concat();
        assert_eq!(found, ["first", "second"], "{report}");
    }
}

#[test]
fn damaged_message_hides_no_other_from_a_look_up() {
    let mut broker = Broker::start();
    let client = Client::connect(&broker);
    client.stream("events", table! {});
    client.send("events", ["first", "rotten", "last"].map(|text| Message::new(text).header("x-keys", "k")));
    broker.terminate();
    flip(&broker, "rotten", 0);
    broker.resume();
    let offsets = |query| Api::of(&broker).column(&format!("topics/%2F/events/messages?{query}"), "offset");
    assert_eq!([offsets("offset=0"), offsets("key=k")], [json!([0, 2]), json!([2, 0])]);
}
