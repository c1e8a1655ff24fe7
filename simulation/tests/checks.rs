//! The simulation is worth only as much as it replays, and as it notices.

use std::process::Command;

/// A planted fault must be caught within this many seeds.
const SEEDS: u64 = 40;

/// Whether the seed has passed, and all that it has printed.
fn run(seed: u64, options: &[&str]) -> (bool, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_crossdock-simulation"));
    let output = command.arg(format!("--seed={seed}")).args(options).output().unwrap();
    (output.status.success(), String::from_utf8(output.stdout).unwrap())
}

#[test]
fn seed_replays_to_the_last_packet() {
    let seed = fastrand::u64(..);
    let first = run(seed, &[]);
    assert!(first.1.contains("digest="), "{}", first.1);
    assert_eq!(run(seed, &[]), first);
}

/// `symptoms` are the checks that should notice. The search begins at a seed that has caught it before, to save time.
fn is_caught(plant: &str, first_seed: u64, symptoms: &[&str]) {
    let seeds = first_seed..first_seed + SEEDS;
    let mut failures = seeds.map(|seed| run(seed, &["--plant", plant])).filter(|(has_passed, _)| !has_passed);
    let caught = failures.find(|(_, printed)| symptoms.iter().any(|symptom| printed.contains(symptom)));
    println!("{}", caught.unwrap_or_else(|| panic!("{plant} has gone unnoticed")).1);
}

#[test]
fn missing_fencing_is_caught() {
    is_caught("no-fencing", 6, &["session had ended", "the will of", "twice", "without the flag"]);
}

#[test]
fn work_that_commits_side_by_side_is_caught() {
    is_caught("no-intents", 1, &["debits", "credits", "readings", "QoS 2", "dead:"]);
}

#[test]
fn forgotten_holdings_are_caught() {
    is_caught("forgotten-holdings", 1, &["was taken from", "cut off"]);
}

#[test]
fn timers_shorter_than_an_fsync_are_caught() {
    is_caught("short-timers", 2, &["in vain for a confirm"]);
}

#[test]
fn missing_fsync_is_caught() {
    is_caught("missing-sync", 1, &["is lost", "has failed", "cannot start", "without the flag", "two"]);
}

#[test]
fn trusted_clock_is_caught() {
    is_caught("trusted-clock", 4, &["long-lived", "before its time", "session is lost"]);
}
