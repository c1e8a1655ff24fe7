//! The scenarios for backlogs, delays, the cost of features, and stalls.

use std::time::{Duration, Instant};

use crate::amqp::{Connection, number, properties, text};
use crate::server::Server;

const HOUR: u64 = 3_600_000;

pub(crate) fn plain() -> Vec<u8> {
    properties(&[], 0, "", "")
}

/// Scatters consecutive numbers.
pub(crate) fn scrambled(n: u64) -> u64 {
    n.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 20
}

/// 1 GB of persistent messages, in three shapes.
pub(crate) fn backlog(binary: &str) {
    let shapes = [
        ("10 million of 100 B", 100, 1, false),
        ("1,000 queues", 1000, 1000, false),
        ("unacknowledged", 1000, 1, true),
    ];
    for (name, size, queues, held) in shapes {
        let mut server = Server::start(binary);
        let mut publisher = server.connect();
        let count = 1_000_000_000 / size;
        let queues: Vec<_> = (0..queues).map(|n| format!("q{n}")).collect();
        for queue in queues.iter() {
            assert_eq!(publisher.declare(queue, &[]), 0);
        }
        let properties = plain();
        let body = vec![7; size];
        for queue in queues.iter().cycle().take(count) {
            publisher.publish("", queue, &properties, &body);
        }
        assert_eq!(publisher.declare("q0", &[]) as usize, count / queues.len());
        let mut holder = server.connect();
        if held {
            holder.consume("q0", 0);
            for _ in 0..count {
                assert_eq!(holder.delivery(), body);
            }
        }
        let memory = server.peak_memory();
        let restart = server.kill_and_restart("q0");
        println!("  {name}: peak {memory} MB, first delivery {restart:.2?} after a kill");
    }
}

/// 5 million messages with scattered delays. One in fifty falls due within 10 s of the last publish.
pub(crate) fn delayed(binary: &str) {
    const DUE_SOON: u64 = 100_000;
    let server = Server::start(binary);
    let mut publisher = server.connect();
    let mut consumer = server.connect();
    let start = Instant::now();
    publisher.declare("due", &[]);
    publisher.declare_bound_exchange("later", "x-delayed-message", &text("x-delayed-type", "fanout"), "due");
    let mut publish = |delay: u64| {
        let due = (start.elapsed() + Duration::from_millis(delay)).as_micros() as u64;
        publisher.publish("later", "", &properties(&number("x-delay", delay), 0, "", ""), &due.to_be_bytes());
    };
    for n in 0..5_000_000 - DUE_SOON {
        publish(HOUR + scrambled(n) % HOUR);
    }
    let filled = start.elapsed();
    // In step with the broker, so that time spent in the socket does not count as lateness.
    publisher.declare("due", &[]);
    for n in 0..DUE_SOON {
        let delay = 5000 + scrambled(n) % 5000;
        let due = (start.elapsed() + Duration::from_millis(delay)).as_micros() as u64;
        publisher.publish("later", "", &properties(&number("x-delay", delay), 0, "", ""), &due.to_be_bytes());
        if n % 100 == 99 {
            publisher.declare("due", &[]);
        }
    }
    consumer.consume("due", 0);
    let lateness = (0..DUE_SOON).map(|_| {
        let due = Duration::from_micros(u64::from_be_bytes(consumer.delivery().try_into().unwrap()));
        consumer.ack_last();
        start.elapsed().checked_sub(due).expect("a message came early")
    });
    let [median, p99, worst] = percentiles(lateness.collect());
    println!(
        "  published in {filled:.1?}, peak {} MB; late by {median:.1?}, p99 {p99:.1?}, at most {worst:.1?}",
        server.peak_memory()
    );
}

/// The broker's CPU time for each message that is queued up and then consumed with an ack.
pub(crate) fn features(binary: &str) {
    type Properties = fn(u64) -> Vec<u8>;
    let features: [(&str, Vec<u8>, Properties); 6] = [
        ("plain", Vec::new(), |_| plain()),
        ("queue TTL", number("x-message-ttl", HOUR), |_| plain()),
        ("scattered TTLs", Vec::new(), |n| properties(&[], 0, &(HOUR + scrambled(n) % HOUR).to_string(), "")),
        ("10 priorities", number("x-max-priority", 9), |n| properties(&[], (scrambled(n) % 10) as u8, "", "")),
        ("dedup", number("x-dedup-window", HOUR), |n| properties(&[], 0, "", &n.to_string())),
        ("1,000 order keys", text("x-order-key", "k"), |n| properties(&number("k", scrambled(n) % 1000), 0, "", "")),
    ];
    for (name, arguments, properties) in features {
        let [small, large] = [100_000, 1_000_000].map(|count| {
            let server = Server::start(binary);
            let mut connection = server.connect();
            connection.declare("q", &arguments);
            let before = server.cpu_time();
            for n in 0..count {
                connection.publish("", "q", &properties(n), &[7; 100]);
            }
            assert_eq!(u64::from(connection.declare("q", &arguments)), count);
            connection.consume("q", 1000);
            for _ in 0..count {
                assert_eq!(connection.delivery(), [7; 100]);
                connection.ack_last();
            }
            assert_eq!(connection.declare("q", &arguments), 0);
            (server.cpu_time() - before) / count as u32
        });
        println!("  {name}: {small:.2?} with 100,000 queued, {large:.2?} with 1 million");
    }
}

/// Round trips through one queue while a million messages leave or re-enter another in the same shard.
pub(crate) fn stall(binary: &str) {
    const COUNT: u32 = 1_000_000;
    let server = Server::start(binary);
    let mut bystander = server.connect();
    let mut other = server.connect();
    bystander.declare("calm", &[]);
    bystander.consume("calm", 1);
    let start = Instant::now();
    report("nothing else going on", &mut bystander, || start.elapsed().as_secs() >= 1);

    other.declare("dead", &[]);
    let arguments = [text("x-dead-letter-exchange", ""), text("x-dead-letter-routing-key", "dead")].concat();
    other.declare("mortal", &arguments);
    let deadline = Instant::now() + Duration::from_secs(8);
    for _ in 0..COUNT {
        let ttl = deadline.saturating_duration_since(Instant::now()).as_millis().to_string();
        other.publish("", "mortal", &properties(&[], 0, &ttl, ""), &[7; 100]);
    }
    other.declare("mortal", &arguments);
    std::thread::sleep(deadline.saturating_duration_since(Instant::now()));
    report("a million dead-lettered at once", &mut bystander, || other.declare("dead", &[]) == COUNT);

    let mut holder = server.connect();
    holder.consume("dead", 0);
    for _ in 0..COUNT {
        assert_eq!(holder.delivery().len(), 100);
    }
    drop(holder);
    report("a million requeued at once", &mut bystander, || other.declare("dead", &[]) == COUNT);
}

pub(crate) fn report(name: &str, bystander: &mut Connection, mut is_over: impl FnMut() -> bool) {
    let start = Instant::now();
    let mut round_trips = Vec::new();
    while round_trips.len() % 10 != 1 || !is_over() {
        let sent = Instant::now();
        bystander.publish("", "calm", &plain(), b"ping");
        bystander.delivery();
        bystander.ack_last();
        round_trips.push(sent.elapsed());
    }
    let [median, p99, worst] = percentiles(round_trips);
    println!("  {name} ({:.2?}): round trip {median:.2?}, p99 {p99:.2?}, at most {worst:.2?}", start.elapsed());
}

/// The median, the 99th percentile and the maximum.
pub(crate) fn percentiles(mut times: Vec<Duration>) -> [Duration; 3] {
    times.sort_unstable();
    [50, 99, 100].map(|percent| times[(times.len() - 1) * percent / 100])
}
