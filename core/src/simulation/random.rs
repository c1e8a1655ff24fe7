//! The life of one data folder for each seed: several runs that end badly, and a last one that must find everything.

use std::collections::BTreeSet;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::machine::TINY;
use super::model::Kind;
use super::run::{Fault, IN_TRANSACTIONS, Reached, Run, World};
use super::topic::NAME;
use crate::store::FakeDisk;

type Simulation = fn(&mut World, u8);

const FIXED_SEEDS: std::ops::Range<u64> = 0..12;
const FRESH_SEEDS: usize = 4;

/// The seeds that `SIM_SEEDS` asks for.
pub(super) fn named_seeds() -> Option<std::ops::Range<u64>> {
    let seeds = std::env::var("SIM_SEEDS").ok()?;
    let (first, end) = seeds.split_once("..").expect("SIM_SEEDS looks like 0..100");
    Some(first.parse().unwrap()..end.parse().unwrap())
}

/// Unless `SIM_SEEDS` names them, the seeds together must reach each of `faults`.
fn for_each_seed(faults: &[Fault], simulate: Simulation) {
    if let Some(seeds) = named_seeds() {
        return seeds.for_each(|seed| drop(simulate_from(seed, simulate)));
    }
    let fresh = [(); FRESH_SEEDS].map(|()| fastrand::u64(..1 << 48));
    let reached: Vec<_> = FIXED_SEEDS.chain(fresh).flat_map(|seed| simulate_from(seed, simulate).into_keys()).collect();
    for fault in faults {
        assert!(reached.contains(fault), "no seed has reached {fault:?}");
    }
}

fn simulate_from(seed: u64, simulate: Simulation) -> Reached {
    // The store draws on it too.
    fastrand::seed(seed);
    let (time, reached, model, topic, transactions) = Default::default();
    let mut world =
        World { rng: fastrand::Rng::with_seed(seed), time, reached, model, topic, last_id: 0, transactions };
    let outcome = catch_unwind(AssertUnwindSafe(|| simulate(&mut world, if seed % 4 == 3 { 3 } else { 1 })));
    assert!(outcome.is_ok(), "seed {seed} has failed: repeat it with SIM_SEEDS={seed}..{}", seed + 1);
    world.reached
}

#[test]
fn nothing_confirmed_is_lost_wherever_the_power_fails() {
    use Fault::*;
    for_each_seed(
        &[Kill, PowerCut, FailedWrite, FailedSync, CrashInRecovery, CleanStop, FullDisk, ClockStep],
        |world, shards| {
            let disk = after_crashes(5, world, shards);
            let mut run = Run::start(world, &disk, shards).unwrap();
            run.drain().unwrap();
            assert_all_came(&run, shards);

            for stream in [&Kind::Stream.queue(false), NAME] {
                run.machine.drive(run.client.delete_queue(stream, Default::default())).unwrap();
            }
            (0..2).try_for_each(|_| run.machine.checkpoint()).unwrap();
            let expected = usize::from(shards) * 2 * TINY.segment_bytes as usize;
            assert!(disk.message_bytes() < expected, "space did not come back");

            let budget = run.machine.broker.memory_budget().clone();
            drop(run);
            assert_eq!(budget.used(), 0, "memory did not come back");
        },
    );
}

#[test]
fn a_flipped_bit_is_harmless_or_reported() {
    for_each_seed(&[Fault::HarmlessFlip, Fault::RefusedFlip, Fault::SetAsideFlip], flip_a_bit);
}

fn flip_a_bit(world: &mut World, shards: u8) {
    let disk = after_crashes(1, world, shards);
    let mut run = Run::start(world, &disk, shards).unwrap();
    run.work().and_then(|()| run.machine.come_to_rest()).unwrap();
    let disk = disk.after_kill();
    drop(run);
    world.restarted(shards);

    let damaged = disk.flip_any_bit(&mut world.rng);
    let names_the_shard = |problem: &str| {
        assert!(problem.contains(damaged.parent().unwrap().to_str().unwrap()), "{damaged:?}: {problem}");
    };
    let mut run = match Run::start(world, &disk, shards) {
        Ok(run) => run,
        Err(refusal) => {
            names_the_shard(&refusal.to_string());
            return world.reach(Fault::RefusedFlip);
        }
    };
    run.world.topic.may_have_damage = true;
    match (run.drain(), &run.machine.read_problems()[..]) {
        (Err(error), _) => names_the_shard(&error.to_string()),
        (Ok(()), []) => {
            assert_all_came(&run, shards);
            run.world.reach(Fault::HarmlessFlip);
        }
        (Ok(()), problems) => {
            for problem in problems.iter() {
                names_the_shard(problem);
            }
            if damaged.extension().is_some_and(|extension| extension == "log")
                && problems[0].contains("fails its checksum")
            {
                let lost: BTreeSet<_> = run.world.model.outstanding().into_iter().map(|(_, id)| id).collect();
                assert!(lost.len() + run.world.topic.owed() <= 1, "one bad record has held up others: {lost:?}");
            }
            run.world.reach(Fault::SetAsideFlip);
        }
    }
}

fn after_crashes(count: usize, world: &mut World, shards: u8) -> FakeDisk {
    let mut disk = FakeDisk::default();
    for _ in 0..count {
        if world.rng.u8(..6) == 0 {
            disk.fail_after(world.rng.u32(..60));
        }
        let mut has_started = false;
        let outcome: io::Result<()> =
            Run::start(world, &disk, shards).inspect(|_| has_started = true).and_then(Run::live);
        if let Err(error) = outcome {
            let text = error.to_string();
            assert!(text.contains("the power is off") || text.contains("the sync failed"), "{text}");
            world.reach(match has_started {
                false => Fault::CrashInRecovery,
                true if text.contains("the sync failed") => Fault::FailedSync,
                true => Fault::FailedWrite,
            });
        }
        let is_killed = world.rng.u8(..3) == 0;
        disk = if is_killed { disk.after_kill() } else { disk.after_power_cut(&mut world.rng) };
        world.reach(if is_killed { Fault::Kill } else { Fault::PowerCut });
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
    assert_eq!(model.outstanding(), [], "confirmed messages are lost");
    topic.assert_all_came();
    run.assert_empty();
    for &id in transactions.iter().filter(|_| shards == 1) {
        let [first, second] = IN_TRANSACTIONS.map(|kind| model.was_delivered(kind, id));
        assert_eq!(first, second, "half of transaction {id} survived");
    }
}
