//! Runs fresh seeds, each in a process of its own, so that one's panic or memory cannot affect the next.

use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

#[derive(Default)]
struct Totals {
    seeds: u64,
    failures: u64,
    seconds: u64,
    messages: u64,
}

pub fn run(duration: Duration, jobs: usize, plant: Option<&str>) -> ExitCode {
    let end = Instant::now() + duration;
    let totals = Mutex::default();
    std::thread::scope(|scope| {
        for _ in 0..jobs {
            scope.spawn(|| {
                while Instant::now() < end {
                    run_seed(fastrand::u32(..), plant, &totals);
                }
            });
        }
    });
    let Totals { seeds, failures, seconds, messages } = totals.into_inner();
    println!("{seeds} seeds, {failures} failed. The others ran {seconds} simulated seconds and {messages} messages.");
    if failures == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn run_seed(seed: u32, plant: Option<&str>, totals: &Mutex<Totals>) {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.arg(format!("--seed={seed}")).args(plant.map(|plant| format!("--plant={plant}")));
    let output = command.output().unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    let verdict = printed.lines().last().unwrap_or_default();
    let figure = |name| verdict.split(' ').find_map(|word| word.strip_prefix(name)?.parse::<u64>().ok()).unwrap();
    let mut totals = totals.lock();
    totals.seeds += 1;
    if output.status.success() {
        totals.seconds += figure("seconds=");
        totals.messages += figure("messages=");
    } else {
        totals.failures += 1;
        println!("--seed {seed}: {verdict} {}", String::from_utf8_lossy(&output.stderr));
    }
}
