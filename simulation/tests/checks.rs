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

/// `fault` is the kind that brings it to light, and `symptoms` are the checks that should notice.
fn is_caught(plant: &str, fault: &str, symptoms: &[&str]) {
    let runs = (1..=SEEDS).map(|seed| run(seed, &["--plant", plant, "--fault", fault]));
    let mut failures = runs.filter(|(has_passed, _)| !has_passed);
    let caught = failures.find(|(_, printed)| symptoms.iter().any(|symptom| printed.contains(symptom)));
    println!("{}", caught.unwrap_or_else(|| panic!("{plant} has gone unnoticed")).1);
}

#[test]
fn missing_fencing_is_caught() {
    is_caught("no-fencing", "pause", &["session had ended", "the will of", "twice", "without the flag"]);
}

#[test]
fn work_that_commits_side_by_side_is_caught() {
    is_caught("no-intents", "kill", &["debits", "credits", "readings", "QoS 2", "dead:"]);
}

#[test]
fn forgotten_holdings_are_caught() {
    is_caught("forgotten-holdings", "kill", &["was taken from", "cut off"]);
}

#[test]
fn timers_shorter_than_an_fsync_are_caught() {
    is_caught("short-timers", "slow disks", &["in vain for a confirm"]);
}

#[test]
fn missing_fsync_is_caught() {
    is_caught(
        "missing-sync",
        "power cut of all",
        &["is lost", "has failed", "cannot start", "without the flag", "two"],
    );
}

#[test]
fn trusted_clock_is_caught() {
    is_caught("trusted-clock", "clock skew", &["long-lived", "before its time", "session is lost"]);
}
