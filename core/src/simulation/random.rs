//! The life of one data folder for each seed: several runs that end badly, and a last one that must find everything.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use super::machine::TINY;
use super::model::Kind;
use super::run::{IN_TRANSACTIONS, Run, World};
use super::topic;
use crate::store::fake::FakeDisk;

fn for_each_seed(by_default: &str, simulate: fn(World, u8)) {
    let seeds = std::env::var("SIM_SEEDS").unwrap_or(by_default.into());
    let (first, end) = seeds.split_once("..").expect("SIM_SEEDS looks like 0..100");
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        simulate_from(seed, simulate);
    }
}

fn simulate_from(seed: u64, simulate: fn(World, u8)) {
    println!("seed {seed}");
    // The store draws on it too.
    fastrand::seed(seed);
    let (rng, clock) = (fastrand::Rng::with_seed(seed), Arc::new(AtomicU64::new(1_000_000)));
    let (model, topic, transactions) = Default::default();
    simulate(World { rng, clock, model, topic, last_id: 0, transactions }, if seed % 4 == 3 { 3 } else { 1 });
}

#[test]
fn nothing_confirmed_is_lost_wherever_the_power_fails() {
    for_each_seed("0..12", |mut world, shards| {
        let disk = after_crashes(5, &mut world, shards);
        let mut run = Run::start(&mut world, &disk, shards).unwrap();
        run.drain().unwrap();
        assert_all_came(&run, shards);

        for stream in [&Kind::Stream.queue(false), topic::NAME] {
            run.machine.drive(run.client.delete_queue(stream, Default::default())).unwrap();
        }
        (0..2).try_for_each(|_| run.machine.checkpoint()).unwrap();
        let expected = usize::from(shards) * 2 * TINY.segment_bytes as usize;
        assert!(disk.message_bytes() < expected, "space did not come back");
    });
}

#[test]
fn a_flipped_bit_is_harmless_or_reported() {
    for_each_seed("0..12", flip_a_bit);
}

#[test]
fn damage_that_stops_one_reader_is_reported_while_another_reads_on() {
    simulate_from(14_758, flip_a_bit);
}

fn flip_a_bit(mut world: World, shards: u8) {
    let disk = after_crashes(1, &mut world, shards);
    let mut run = Run::start(&mut world, &disk, shards).unwrap();
    run.work().and_then(|()| run.machine.come_to_rest()).unwrap();
    let disk = disk.after_kill();
    drop(run);
    world.restarted(shards);

    let damaged = disk.flip_any_bit(&mut world.rng);
    let names_the_shard = |problem: &str| {
        assert!(problem.contains(damaged.parent().unwrap().to_str().unwrap()), "{damaged:?}: {problem}");
    };
    let mut run = match Run::start(&mut world, &disk, shards) {
        Ok(run) => run,
        Err(refusal) => return names_the_shard(&refusal.to_string()),
    };
    match (run.drain(), run.fault()) {
        (_, Some(fault)) => names_the_shard(&fault),
        (Err(error), None) => names_the_shard(&error.to_string()),
        (Ok(()), None) => assert_all_came(&run, shards),
    }
}

fn after_crashes(count: usize, world: &mut World, shards: u8) -> FakeDisk {
    let mut disk = FakeDisk::default();
    for _ in 0..count {
        if world.rng.u8(..6) == 0 {
            disk.fail_after(world.rng.u32(..60));
        }
        let outcome: io::Result<()> = Run::start(world, &disk, shards).and_then(Run::live);
        if let Err(error) = outcome {
            let text = error.to_string();
            assert!(text.contains("the power is off") || text.contains("the sync failed"), "{text}");
        }
        disk = if world.rng.u8(..3) == 0 { disk.after_kill() } else { disk.after_power_cut(&mut world.rng) };
        world.restarted(shards);
    }
    disk
}

impl World {
    fn restarted(&mut self, shards: u8) {
        self.model.restarted(shards > 1);
        self.topic.restarted();
    }
}

fn assert_all_came(run: &Run<'_>, shards: u8) {
    let World { model, topic, transactions, .. } = &*run.world;
    assert_eq!(model.owed(), [], "confirmed messages are lost");
    topic.assert_all_came();
    run.assert_empty();
    for &id in transactions.iter().filter(|_| shards == 1) {
        let [first, second] = IN_TRANSACTIONS.map(|kind| model.was_delivered(kind, id));
        assert_eq!(first, second, "half of transaction {id} survived");
    }
}
