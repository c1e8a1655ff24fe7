//! Each scenario runs at a usual size and at ten times that, to show what grows faster than the job.

use std::fs::File;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use rustix::fs::{Advice, fadvise};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::flows::{Flow, Workload};
use crate::http::request;
use crate::mqtt;
use crate::scenarios::{plain, report, scrambled};
use crate::server::Server;

fn timed<T>(work: impl FnOnce() -> T) -> Duration {
    let start = Instant::now();
    work();
    start.elapsed()
}

/// Durable queues with ten topic bindings each, and a million messages spread over them.
pub(crate) fn topology(binary: &str) {
    const MESSAGES: u64 = 1_000_000;
    for queues in [10_000, 100_000] {
        let mut server = Server::start(binary);
        let import = (0..queues).step_by(5000).map(|first| {
            let definitions = definitions(first..first + 5000);
            timed(|| request(&server, "POST", "/api/definitions/%2F", &definitions))
        });
        let (import, declared): (Duration, _) = (import.sum(), server.memory("RssAnon") / 1_000_000);
        let mut publisher = server.connect();
        let properties = plain();
        let before = server.cpu_time();
        for n in 0..MESSAGES {
            let key = format!("region.{}.kind.{}.new", scrambled(n) % queues, n % 10);
            publisher.publish("amq.topic", &key, &properties, &[7; 100]);
        }
        assert!(publisher.declare("q0", &[]) > 0);
        let cpu = (server.cpu_time() - before) / MESSAGES as u32;
        let peak = server.peak_memory();
        let restart = server.kill_and_restart("q0");
        println!(
            "  {queues} queues, {} bindings: import {import:.2?}, then {declared} MB; {cpu:.2?} of CPU a message, peak \
             {peak} MB; first delivery {restart:.2?} after a kill",
            10 * queues
        );
    }
}

fn definitions(numbers: std::ops::Range<u64>) -> String {
    let queues: Vec<_> = numbers.clone().map(|n| format!(r#"{{"name":"q{n}","durable":true}}"#)).collect();
    let binding = |n, kind| {
        let ends = format!(r#""source":"amq.topic","destination":"q{n}","destination_type":"queue""#);
        format!(r#"{{{ends},"routing_key":"region.{n}.kind.{kind}.*"}}"#)
    };
    let bindings: Vec<_> = numbers.flat_map(|n| (0..10).map(move |kind| binding(n, kind))).collect();
    format!(r#"{{"queues":[{}],"bindings":[{}]}}"#, queues.join(","), bindings.join(","))
}

/// Idle MQTT subscribers, up to the limit on open files or the ports of one address.
pub(crate) fn connections(binary: &str) {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    let most = maximum.map_or(u64::MAX, |limit| limit.saturating_sub(1000)).min(27_000);
    for count in [most / 10, most] {
        let server = Server::start(binary);
        let address = server.address("mqtt");
        let before = server.memory("RssAnon");
        let cpu = server.cpu_time();
        let connect = |n| mqtt::connect(address, &format!("device-{n}"), Some((&format!("commands/{n}"), 0)));
        let _crowd: Vec<_> = (0..count).map(connect).collect();
        let each = (server.memory("RssAnon") - before) / count;
        let cpu = (server.cpu_time() - cpu) / count as u32;
        let (passed, time) = Flow::open(Workload::Qos0, address, "busy").run_for(Duration::from_secs(2));
        let rate = passed as f64 / time.as_secs_f64();
        println!("  {count}: {each} B and {cpu:.0?} of CPU each; beside them {rate:.0} messages a second");
    }
}

/// One queue fills with persistent messages of 100 B at full speed, while another passes single ones.
pub(crate) fn depth(binary: &str) {
    for count in [2_000_000, 20_000_000] {
        let mut server = Server::start(binary);
        let mut bystander = server.connect();
        let mut publisher = server.connect();
        let is_over = AtomicBool::new(false);
        bystander.declare("calm", &[]);
        bystander.consume("calm", 1);
        publisher.declare("deep", &[]);
        thread::scope(|scope| {
            scope.spawn(|| {
                let properties = plain();
                for _ in 0..count {
                    publisher.publish("", "deep", &properties, &[7; 100]);
                }
                assert_eq!(publisher.declare("deep", &[]), count);
                is_over.store(true, Relaxed);
            });
            report(&format!("while {count} are queued"), &mut bystander, || is_over.load(Relaxed));
        });
        let peak = server.peak_memory();
        let restart = server.kill_and_restart("deep");
        println!("    peak {peak} MB, first delivery {restart:.2?} after a kill");
    }
}

/// Messages of 1,000 B are dealt out to the queues in turn. Then one queue is drained, with nothing in the page cache.
pub(crate) fn cold(binary: &str) {
    const EACH: usize = 2000;
    for queues in [100, 1000] {
        let mut server = Server::start(binary);
        let mut publisher = server.connect();
        let properties = plain();
        let names: Vec<_> = (0..queues).map(|n| format!("q{n}")).collect();
        for queue in names.iter() {
            assert_eq!(publisher.declare(queue, &[]), 0);
        }
        for it in names.iter().cycle().take(EACH * queues) {
            publisher.publish("", it, &properties, &[7; 1000]);
        }
        assert_eq!(publisher.declare("q7", &[]) as usize, EACH);
        thread::sleep(Duration::from_secs(1));
        server.kill_and_restart("q0");
        for file in server.files().into_iter().flat_map(File::open) {
            file.sync_all().unwrap();
            fadvise(&file, 0, None, Advice::DontNeed).unwrap();
        }
        let mut consumer = server.connect();
        let time = timed(|| {
            consumer.consume("q7", 0);
            for _ in 0..EACH {
                assert_eq!(consumer.delivery(), [7; 1000]);
            }
        });
        println!("  {EACH} messages from one of {queues} queues: {time:.1?}");
    }
}
