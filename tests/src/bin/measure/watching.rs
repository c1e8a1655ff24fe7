//! What it costs to watch a broker: scrapes, the console, traces and searches.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use crate::amqp::{Connection, number, properties};
use crate::http::request;
use crate::scenarios::report;
use crate::server::Server;

const QUEUES: usize = 10_000;
const SCRAPE_EVERY: Duration = Duration::from_secs(5);
const ROUNDS: usize = 9;

/// What the console's overview keeps asking for.
const CONSOLE: [&str; 3] =
    ["/api/overview", "/api/nodes", "/api/queues?sort=messages&sort_reverse=true&page=1&page_size=50"];

/// Publishes, consumes and acknowledges persistent messages for as long as between two scrapes. Returns their rate.
fn throughput(connection: &mut Connection) -> f64 {
    const BATCH: usize = 500;
    let start = Instant::now();
    let properties = properties(&[], 0, "", "");
    let mut count = 0;
    let publish = |connection: &mut Connection| {
        for _ in 0..BATCH {
            connection.publish("", "busy", &properties, &[7; 100]);
        }
    };
    publish(connection);
    loop {
        let goes_on = start.elapsed() < SCRAPE_EVERY;
        if goes_on {
            publish(connection);
        }
        for _ in 0..BATCH {
            assert_eq!(connection.delivery(), [7; 100]);
            connection.ack_last();
        }
        count += BATCH;
        if !goes_on {
            return count as f64 / start.elapsed().as_secs_f64();
        }
    }
}

/// Compares rounds with and without a load. They alternate, so that changes in the machine's speed affect both.
fn compare(name: &str, connection: &mut Connection, mut with: impl FnMut(&mut Connection) -> f64) {
    let rounds: Vec<_> = (0..ROUNDS).map(|_| (throughput(connection), with(connection))).collect();
    let mut ratios: Vec<_> = rounds.iter().map(|(plain, watched)| 100.0 * watched / plain).collect();
    ratios.sort_by(f64::total_cmp);
    let plain = rounds.iter().map(|(plain, _)| plain).sum::<f64>() / ROUNDS as f64;
    let [least, median, most] = [0, ROUNDS / 2, ROUNDS - 1].map(|index| ratios[index]);
    println!("  {name}: {median:.1}% of {plain:.0} messages/s (rounds from {least:.1}% to {most:.1}%)");
}

/// Throughput through one queue beside 10,000 others that each hold a message.
pub(crate) fn monitoring(binary: &str) {
    let server = Server::start(binary);
    let mut connection = server.connect();
    for queue in (0..QUEUES).map(|n| format!("orders.region-{n}")) {
        connection.declare(&queue, &[]);
        connection.publish("", &queue, &properties(&[], 0, "", ""), b"waiting");
    }
    connection.declare("busy", &[]);
    connection.consume("busy", 0);
    throughput(&mut connection);
    for path in ["/metrics", "/metrics/rabbitmq"].iter().chain(&CONSOLE) {
        let start = Instant::now();
        let size = (0..10).map(|_| request(&server, "GET", path, "").len()).max().unwrap();
        println!("  {path}: {:.1?} for {size} bytes", start.elapsed() / 10);
    }

    let mut due = [Duration::ZERO; CONSOLE.len()];
    compare("scraped every 5 s, with the console open", &mut connection, |connection| {
        thread::scope(|scope| {
            scope.spawn(|| ["/metrics", "/metrics/rabbitmq"].map(|path| request(&server, "GET", path, "").len()));
            for (path, due) in CONSOLE.iter().zip(&mut due) {
                scope.spawn(|| poll_like_the_console(&server, path, due));
            }
            throughput(connection)
        })
    });
    compare("traced", &mut connection, |connection| {
        request(&server, "PUT", "/api/traces/%2F/t", r#"{"queue": "busy"}"#);
        (throughput(connection), request(&server, "DELETE", "/api/traces/%2F/t", "")).0
    });
}

/// Polls for one round. `due` is when to poll next, from the start of the round.
fn poll_like_the_console(server: &Server, path: &str, due: &mut Duration) {
    let start = Instant::now();
    while *due < SCRAPE_EVERY {
        thread::sleep(due.saturating_sub(start.elapsed()));
        let asked = Instant::now();
        request(server, "GET", path, "");
        *due = start.elapsed() + (100 * asked.elapsed()).clamp(Duration::from_secs(2), Duration::from_secs(10));
    }
    *due -= SCRAPE_EVERY;
}

/// Round trips through one queue while 5 million messages of another in the same shard are searched in vain.
pub(crate) fn search(binary: &str) {
    const COUNT: u32 = 5_000_000;
    let server = Server::start(binary);
    let mut bystander = server.connect();
    let mut publisher = server.connect();
    publisher.declare("deep", &[]);
    for n in 0..COUNT {
        publisher.publish("", "deep", &properties(&number("n", n.into()), 0, "", ""), &[7; 200]);
    }
    assert_eq!(publisher.declare("deep", &[]), COUNT);
    bystander.declare("calm", &[]);
    bystander.consume("calm", 1);
    // Until the last checkpoint is done.
    thread::sleep(Duration::from_secs(6));
    let start = Instant::now();
    report("nothing else going on", &mut bystander, || start.elapsed().as_secs() >= 2);

    for (name, query) in [("a search for text", "text=needle"), ("a search by SQL", "sql=n%3C0")] {
        let is_over = AtomicBool::new(false);
        thread::scope(|scope| {
            scope.spawn(|| {
                let mut after = Some(String::new());
                while let Some(cursor) = after {
                    let page =
                        request(&server, "GET", &format!("/api/queues/%2F/deep/messages?{query}&after={cursor}"), "");
                    after =
                        page.split_once(r#""next":""#).and_then(|(_, rest)| Some(rest.split_once('"')?.0.to_owned()));
                }
                is_over.store(true, Relaxed);
            });
            report(name, &mut bystander, || is_over.load(Relaxed));
        });
    }
}
