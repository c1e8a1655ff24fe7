//! Data that a release has stored opens whole. `fixtures/` has a single node's folder and a cluster's for each format.
//!
//! A new format gets its own with `cargo test --workspace write_fixtures -- --ignored`. Older ones never change, so
//! nothing in them may expire.

use std::fs::File;
use std::path::PathBuf;

use crossdock_tests::{Broker, Settings, eventually_eq, resume_all, stopped_cluster};
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use serde_json::json;

use crate::mqtt::device::{AtLeastOnce, Device, clean, kept, text};
use crate::support::api::Api;
use crate::support::{Client, Message, table};
use crate::topics::rocket::{Code, Described, Rocket, TransactionResolution, message};

const FORMAT: u32 = 1;
const TEN_YEARS_MS: i64 = 3650 * 86_400_000;

fn fixture(format: u32, name: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "fixtures", &format!("format-{format}-{name}.tar.gz")].iter().collect()
}

fn setups() -> [(&'static str, Vec<Broker>); 2] {
    [
        ("single", vec![Broker::stopped(Settings::default())]),
        ("cluster", stopped_cluster(|_| Settings::default()).into()),
    ]
}

#[test]
fn every_released_format_opens_whole() {
    for format in 1..=FORMAT {
        for (name, mut nodes) in setups() {
            let unpacked = tempfile::tempdir().unwrap();
            let mut archive = tar::Archive::new(GzDecoder::new(File::open(fixture(format, name)).unwrap()));
            archive.unpack(&unpacked).unwrap();
            for (number, node) in nodes.iter().enumerate() {
                std::fs::rename(unpacked.path().join(number.to_string()), node.data_dir()).unwrap();
            }
            resume_all(&mut nodes);
            assert_whole(&nodes[0]);
        }
    }
}

#[test]
#[ignore = "writes into the source tree"]
fn write_fixtures() {
    for (name, mut nodes) in setups() {
        resume_all(&mut nodes);
        declare(&nodes[0]);
        // The first round is in a checkpoint, and the second only in the log.
        fill(&nodes[0], "old");
        for node in nodes.iter_mut() {
            drop(node.terminate());
        }
        resume_all(&mut nodes);
        fill(&nodes[0], "new");
        for node in &mut nodes {
            node.kill();
        }

        let file = File::create_new(fixture(FORMAT, name)).unwrap();
        let mut archive = tar::Builder::new(GzEncoder::new(file, Compression::best()));
        archive.mode(tar::HeaderMode::Deterministic);
        for (number, node) in nodes.iter().enumerate() {
            std::fs::remove_file(node.data_dir().join("reserve")).unwrap();
            archive.append_dir_all(number.to_string(), node.data_dir()).unwrap();
        }
        archive.into_inner().unwrap().finish().unwrap();
    }
}

fn declare(broker: &Broker) {
    let api = Api::of(broker);
    let client = Client::connect(broker);
    api.add_user("ada", "monitoring");
    api.put("policies/%2F/short", json!({ "pattern": "^jobs$", "definition": { "max-length": 1000 } }));
    client.queue("dead", table! {});
    client.queue("jobs", table! { "x-max-priority" => 5 });
    client.queue("doomed", table! { "x-dead-letter-exchange" => "", "x-dead-letter-routing-key" => "dead" });
    client.bind("jobs", "amq.topic", "jobs.*");
    client.exchange("later", "x-delayed-message", table! { "x-delayed-type" => "fanout" });
    client.bind("jobs", "later", "");
    client.stream("orders", table! {});
    let mut for_ever = kept("sleeper");
    for_ever.session_expiry_interval_secs = u32::MAX;
    Device::listening(broker, for_ever, "news/+", AtLeastOnce).disconnect();
}

fn fill(broker: &Broker, round: &str) {
    let client = Client::connect(broker);
    for priority in [1, 4] {
        let id = format!("{round} {priority}");
        client.publish("amq.topic", "jobs.any", Message::new(&*id).id(&id).priority(priority).header("n", 7));
    }
    client.publish("later", "", Message::new(round).header("x-delay", TEN_YEARS_MS));
    let dead = client.depth("dead");
    client.send("doomed", [round]);
    client.consume("doomed", 1).expect(round).reject();
    eventually_eq(|| client.depth("dead"), dead + 1);

    let rocket = Rocket::connect(broker);
    let half = rocket.send(message(round).half()).transaction_id;
    assert_eq!(rocket.end(&half, TransactionResolution::Commit), Code::Ok);
    rocket.send(message("undecided").half());
    if round == "old" {
        assert_eq!(rocket.finish(1), ["old"]);
    }
    Device::anonymous(broker).retain(&format!("news/{round}"), round);
    client.await_disk();
}

fn assert_whole(broker: &Broker) {
    let api = Api::of(broker);
    let client = Client::connect(broker);
    assert_eq!(api.get("users/ada")["tags"], json!(["monitoring"]));
    assert_eq!(api.get("queues/%2F/jobs")["policy"], "short");
    client.publish("amq.topic", "jobs.any", Message::new("sent today").id("today"));
    assert_eq!(client.get("jobs").map(|job| (job.text().to_owned(), job.number("n"))), Some(("old 4".into(), Some(7))));
    assert_eq!(client.drain("jobs"), ["new 4", "old 1", "new 1", "sent today"]);
    for letter in client.consume("dead", 0).take(2) {
        assert_eq!(letter.deaths(), ["rejected from doomed x1"]);
    }
    eventually_eq(|| api.column("delayed", "messages"), json!([2]));

    assert_eq!(Rocket::connect(broker).finish(1), ["new"]);
    eventually_eq(|| api.get("topics/%2F/orders")["half"].clone(), json!(2));
    assert_eq!(client.consume_with("orders", 9, table! { "x-stream-offset" => "first" }).finish(2), ["old", "new"]);

    let mut sleeper = Device::connect(broker, kept("sleeper"));
    assert_eq!([text(&sleeper.take()), text(&sleeper.take())], ["old", "new"]);
    assert_eq!(text(&Device::listening(broker, clean(""), "news/old", AtLeastOnce).take()), "old");
}
