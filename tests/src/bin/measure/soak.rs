//! Half an hour of mixed load in all protocols, in which connections, queues and backlogs keep coming and going.

use std::thread;
use std::time::{Duration, Instant};

use crate::amqp::{number, properties, text};
use crate::flows::{Flow, Workload};
use crate::http::request;
use crate::server::Server;
use crate::{mqtt, streams};

const REPORTS: u32 = 10;
const REPORT_EVERY: Duration = Duration::from_secs(180);
const ROUND_EVERY: Duration = Duration::from_secs(1);

pub(crate) fn soak(binary: &str) {
    let server = Server::start(binary);
    let start = Instant::now();
    let mut rounds = 0;
    for report in 1..=REPORTS {
        let mut samples = Vec::new();
        while start.elapsed() < report * REPORT_EVERY {
            let began = Instant::now();
            rounds += 1;
            round(&server, rounds);
            thread::sleep(ROUND_EVERY.saturating_sub(began.elapsed()));
            let disk: u64 = server.files().iter().flat_map(std::fs::metadata).map(|file| file.len()).sum();
            samples.push([server.memory("RssAnon") / 1_000_000, server.descriptors() as u64, disk / 1_000_000]);
        }
        let [memory, descriptors, disk] = [0, 1, 2].map(|column| {
            samples.sort_unstable_by_key(|sample| sample[column]);
            format!("{} (at most {})", samples[samples.len() / 2][column], samples[samples.len() - 1][column])
        });
        let minutes = start.elapsed().as_secs() / 60;
        println!("  {minutes} min, {rounds} rounds: memory {memory} MB, descriptors {descriptors}, disk {disk} MB");
    }
}

/// No name is ever used again.
fn round(server: &Server, round: u64) {
    for workload in Workload::ALL {
        let mut flow =
            Flow::open(workload, server.address(workload.shape().1), &format!("f{round}-{}", workload as u8));
        flow.run_for(Duration::from_millis(10));
        flow.close();
    }
    streams::pass_through_grpc(server, 5000);
    let subscribe =
        |n| mqtt::connect(server.address("mqtt"), &format!("d{round}-{n}"), Some((&format!("{round}/#"), 1)));
    let _vanishing: Vec<_> = (0..50).map(subscribe).collect();

    // A backlog that partly expires, is partly held by a consumer that vanishes, and is deleted 20 rounds later.
    let mut connection = server.connect();
    let queue = format!("backlog{round}");
    connection.declare("dead", &number("x-max-length", 10_000));
    connection
        .declare(&queue, &[text("x-dead-letter-exchange", ""), text("x-dead-letter-routing-key", "dead")].concat());
    connection.bind(&queue, "amq.topic", &format!("{round}.*"));
    for n in 0..2000 {
        let ttl = if n % 4 == 0 { (1000 + n).to_string() } else { String::new() };
        connection.publish("", &queue, &properties(&[], 0, &ttl, ""), &[7; 500]);
    }
    connection.publish("amq.topic", &format!("{round}.news"), &[0, 0], b"for the devices");
    connection.delete(&format!("backlog{}", round.wrapping_sub(20)));
    connection.consume(&queue, 100);
    connection.delivery();
    request(server, "GET", ["/metrics", "/api/queues", "/api/overview"][round as usize % 3], "");
}
