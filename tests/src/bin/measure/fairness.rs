//! The scenarios for fair queues: what fairness costs, and how long a newcomer waits behind a large backlog.

use std::time::{Duration, Instant};

use crate::amqp::{Connection, properties, text};
use crate::http::request;
use crate::scenarios::{percentiles, scrambled};
use crate::server::Server;

const BODY: [u8; 100] = [7; 100];
const BATCH: u64 = 500;

/// `MEASURE_SCALE=0.01` shrinks all counts of messages, for a quick try.
fn scaled(count: u64) -> u64 {
    let scale = std::env::var("MEASURE_SCALE").map_or(1.0, |scale| scale.parse().expect("MEASURE_SCALE is a number"));
    ((count as f64 * scale) as u64).next_multiple_of(BATCH)
}

fn fair() -> Vec<u8> {
    text("x-fair-key", "tenant")
}

/// The properties of each tenant's messages, made beforehand so that the generator is not the bottleneck.
struct Tenants {
    properties: Vec<Vec<u8>>,
    /// Otherwise they publish in rotation.
    is_shuffled: bool,
}

impl Tenants {
    fn new(count: u64, is_shuffled: bool) -> Self {
        let of = |tenant| properties(&text("tenant", &format!("customer-{tenant}")), 0, "", "");
        Self { properties: (0..count).map(of).collect(), is_shuffled }
    }

    fn publish(&self, publisher: &mut Connection, numbers: std::ops::Range<u64>) {
        for number in numbers {
            let tenant = if self.is_shuffled { mixed(number) } else { number };
            publisher.publish("", "q", &self.properties[tenant as usize % self.properties.len()], &BODY);
        }
        publisher.flush();
    }
}

/// [`scrambled`] alone would deal the messages out almost in rotation.
fn mixed(number: u64) -> u64 {
    scrambled(scrambled(number) ^ number)
}

fn consume(consumer: &mut Connection, count: u64) {
    for _ in 0..count / BATCH {
        (0..BATCH).for_each(|_| assert_eq!(consumer.delivery(), BODY));
        consumer.ack_all();
    }
}

/// Messages a second with a consumer that keeps up, and through a backlog that is first built and then drained.
fn rates(binary: &str, arguments: &[u8], tenants: &Tenants) -> [f64; 2] {
    let count = scaled(2_000_000);
    let server = Server::start_on_one_core(binary);
    let (mut publisher, mut consumer) = (server.connect(), server.connect());
    publisher.declare("q", arguments);
    let start = Instant::now();
    tenants.publish(&mut publisher, 0..count);
    assert_eq!(u64::from(publisher.declare("q", arguments)), count);
    consumer.consume("q", 2000);
    consume(&mut consumer, count);
    let through_backlog = start.elapsed();

    let start = Instant::now();
    tenants.publish(&mut publisher, 0..BATCH);
    for first in (BATCH..count).step_by(BATCH as usize) {
        tenants.publish(&mut publisher, first..first + BATCH);
        consume(&mut consumer, BATCH);
    }
    consume(&mut consumer, BATCH);
    [start.elapsed(), through_backlog].map(|time| count as f64 / time.as_secs_f64())
}

/// The rates of a fair queue, against those of a plain one that gets the same messages.
pub(crate) fn fair_rates(binary: &str) {
    for (count, is_shuffled) in [(1, false), (100, false), (100, true), (100_000, false), (100_000, true)] {
        let tenants = Tenants::new(count, is_shuffled);
        println!("  tenants: {count}, {}", if is_shuffled { "shuffled" } else { "in rotation" });
        let [plain, fair] = [Vec::new(), fair()].map(|arguments| rates(binary, &arguments, &tenants));
        for (index, title) in ["passing through", "through a backlog"].into_iter().enumerate() {
            let (fair, plain) = (fair[index], plain[index]);
            println!("    {title}: {fair:.0} a second, {:.2} of the plain {plain:.0}", fair / plain);
        }
    }
}

/// How long other tenants' messages take, from their publish to a worker that takes the backlog's one at a time.
fn newcomers(server: &Server) -> String {
    let (mut publisher, mut worker) = (server.connect(), server.connect());
    worker.consume("q", 1);
    worker.delivery();
    let wait = |number: u32| {
        let start = Instant::now();
        publisher.publish("", "q", &properties(&text("tenant", &format!("newcomer-{number}")), 0, "", ""), b"new");
        publisher.declare("q", &fair());
        let ahead = (0..).find(|_| {
            worker.ack_last();
            worker.delivery() == b"new"
        });
        assert!(ahead <= Some(1), "a newcomer has waited behind {ahead:?} messages");
        start.elapsed()
    };
    let waits: Vec<_> = (0..200).map(wait).collect();
    let first = waits[0];
    let [median, _, worst] = percentiles(waits);
    format!("a newcomer waits {median:.2?}, the first {first:.2?}, at most {worst:.2?}")
}

fn await_index(server: &Server) -> Duration {
    let start = Instant::now();
    let state = || request(server, "GET", "/api/queues/%2F/q?columns=messages_unindexed", "");
    while !state().contains("\"messages_unindexed\":0") {
        std::thread::sleep(Duration::from_millis(20));
    }
    start.elapsed()
}

fn filled(binary: &str, arguments: &[u8], tenants: u64) -> Server {
    let count = scaled(10_000_000);
    let server = Server::start(binary);
    let mut publisher = server.connect();
    publisher.declare("q", arguments);
    Tenants::new(tenants, true).publish(&mut publisher, 0..count);
    assert_eq!(u64::from(publisher.declare("q", arguments)), count);
    server
}

/// 10 million messages: of one tenant, of 100,000, and in a queue that is made fair only afterwards.
pub(crate) fn fair_backlog(binary: &str) {
    let mut server = filled(binary, &fair(), 1);
    println!("  1 tenant: {}; peak {} MB", newcomers(&server), server.peak_memory());
    let restart = server.kill_and_restart("q");
    println!("    first delivery {restart:.2?} after a kill: {}; peak {} MB", newcomers(&server), server.peak_memory());

    let take_some = |server: &Server| {
        let (mut consumer, count, start) = (server.connect(), scaled(1_000_000), Instant::now());
        consumer.consume("q", 2000);
        consume(&mut consumer, count);
        format!(
            "{:.0} deliveries a second; peak {} MB",
            count as f64 / start.elapsed().as_secs_f64(),
            server.peak_memory()
        )
    };
    server = filled(binary, &fair(), 100_000);
    println!("  100,000 tenants: {}", take_some(&server));
    let restart = server.kill_and_restart("q");
    let known = restart + await_index(&server);
    println!(
        "    first delivery {restart:.2?} after a kill, all tenants known after {known:.2?}: {}",
        take_some(&server)
    );

    server = filled(binary, &[], 100);
    let mut consumer = server.connect();
    consumer.consume("q", 1);
    request(&server, "PUT", "/api/policies/%2F/fair", r#"{"pattern":"^q$","definition":{"fair-key":"tenant"}}"#);
    let mut gaps = Vec::new();
    let indexed = std::thread::scope(|scope| {
        let indexing = scope.spawn(|| await_index(&server));
        while gaps.is_empty() || !indexing.is_finished() {
            let start = Instant::now();
            consumer.delivery();
            consumer.ack_last();
            gaps.push(start.elapsed());
            std::thread::sleep(Duration::from_millis(1));
        }
        indexing.join().unwrap()
    });
    let [.., worst] = percentiles(gaps);
    let memory = server.peak_memory();
    println!(
        "  made fair by a policy: indexed in {indexed:.1?}, deliveries wait at most {worst:.1?}; peak {memory} MB"
    );
}
