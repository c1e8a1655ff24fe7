//! The faults, and how soon clients must be served again during each.

use crossdock_core::cluster::FakeDisk;

use crate::facts::{self, NodeId, Time};
use crate::workloads::JOB_QUEUES;
use crate::world::{PATIENCE, World};

/// The promise of `docs/cluster.md`, for a node that dies while all else is well.
const FAILOVER: Time = 1000;

/// How soon the nodes that have a majority must serve during any other fault.
const RECOVERY: Time = 20_000;

/// How long after a fault has ended a connection may still be stalled or time out.
const AFTERMATH: Time = 5000;

/// A silent node's session ends after 5 s, or after an election and 5 s.
const SESSION_END: Time = 7000;

const DAY: i64 = 86_400_000;

type Fault = fn(&mut World, NodeId);

/// Each has whether it may make the clients of a living node lose their messages or their connection.
const FAULTS: [(&str, bool, Fault); 16] = [
    ("kill", false, |world, node| fail_over(world, node, true)),
    ("power cut", false, |world, node| fail_over(world, node, false)),
    ("planned restart", false, restart),
    ("rolling upgrade", false, upgrade),
    ("power cut of all", true, cut_all_power),
    ("pause", true, pause),
    ("partition", true, isolate),
    ("one-way partition", true, isolate_one_way),
    ("one broken link", true, cut_link),
    ("flapping network", true, flap),
    ("crashes during recovery", true, crash_repeatedly),
    ("slow disks", true, slow_disks),
    ("clock skew", false, skew),
    ("new disk", false, wipe),
    ("node added", false, grow),
    ("node replaced", false, replace),
];

pub fn names() -> [&'static str; FAULTS.len()] {
    FAULTS.map(|fault| fault.0)
}

/// Injects one fault into a whole cluster, and makes it whole again. It is any fault, unless `only` names one.
pub fn inject(world: &mut World, only: Option<&str>) {
    let any = world.rng.choice(FAULTS).unwrap();
    let (name, disturbs, fault) = FAULTS.into_iter().find(|fault| only == Some(fault.0)).unwrap_or(any);
    let members = world.members();
    let victim = world.rng.choice(members).unwrap();
    let delay = world.rng.u64(..1000);
    world.run_for(delay);
    println!("{} {name}, at node {victim}", facts::stamp());
    facts::with(|facts| {
        facts.victim = Some((victim, facts.now));
        facts.disturbed_until = if disturbs { Time::MAX } else { facts.disturbed_until };
    });
    fault(world, victim);
    println!("{} the fault ends", facts::stamp());
    world.restore();
    expect_service(world, &world.members(), PATIENCE);
    if disturbs {
        facts::with(|facts| facts.disturbed_until = facts.now + AFTERMATH);
    }
}

/// Each of the nodes must confirm a new message for each shard.
fn expect_service(world: &mut World, nodes: &[NodeId], within: Time) {
    let since = facts::now();
    for &node in nodes {
        for queue in JOB_QUEUES {
            let is_served = |_: &World| facts::with(|facts| facts.served.get(&(node, queue)) >= Some(&since));
            let left = (since + within).saturating_sub(facts::now());
            world.run_until(&format!("a confirm for {queue} on node {node}"), left, is_served);
        }
    }
}

/// Most faults are short, and some outlast every timeout but the relay's.
fn duration(world: &mut World) -> Time {
    let longest = world.rng.choice([500, 3000, 8000, 14_000]).unwrap();
    world.rng.u64(longest / 3..longest)
}

fn last_a_while(world: &mut World, serving: &[NodeId]) {
    let duration = duration(world);
    if duration > 3000 {
        expect_service(world, serving, RECOVERY);
    }
    world.run_for(duration);
}

/// Lets a fault last in which nothing at all comes from `node`.
fn stay_silent(world: &mut World, node: NodeId) {
    let ended_by = facts::now() + SESSION_END;
    last_a_while(world, &world.others(node));
    facts::with(|facts| facts.fenced.extend((facts.now > ended_by).then_some((node, ended_by))));
}

fn is_calm() -> bool {
    facts::with(|facts| facts.disturbed_until < facts.now)
}

fn fail_over(world: &mut World, node: NodeId, has_power: bool) {
    let others = world.others(node);
    world.kill(node, has_power);
    if world.rng.u8(..4) > 0 {
        expect_service(world, &others, if is_calm() { FAILOVER } else { RECOVERY });
        last_a_while(world, &others);
    }
}

fn restart(world: &mut World, node: NodeId) {
    world.stop(node);
    expect_service(world, &world.others(node), if is_calm() { FAILOVER } else { RECOVERY });
}

/// The cluster must reach the new level with its last node, and no earlier.
fn upgrade(world: &mut World, witness: NodeId) {
    let level = |world: &World| world.broker(witness).admin().cluster().level;
    let old = world.shape.level;
    world.shape.level += 1;
    for node in world.members() {
        assert_eq!(level(world), old, "the level has risen before node {node} was upgraded");
        world.stop(node);
        world.restore();
    }
    world.run_until("the new level", 2000, |world| level(world) == old + 1);
}

fn cut_all_power(world: &mut World, _: NodeId) {
    let mut members = world.members();
    members.iter().for_each(|&node| world.kill(node, false));
    world.rng.shuffle(&mut members);
    for node in members {
        let delay = world.rng.u64(..1500);
        world.run_for(delay);
        world.start_node(node);
    }
}

fn pause(world: &mut World, node: NodeId) {
    world.machine(node).paused_until = Time::MAX;
    stay_silent(world, node);
    world.machine(node).paused_until = 0;
}

fn isolate(world: &mut World, node: NodeId) {
    for other in world.others(node) {
        world.network.cut(node, other);
        world.network.cut(other, node);
    }
    stay_silent(world, node);
}

fn isolate_one_way(world: &mut World, node: NodeId) {
    let (others, is_mute) = (world.others(node), world.rng.bool());
    for &other in &others {
        if is_mute { world.network.cut(node, other) } else { world.network.cut(other, node) }
    }
    last_a_while(world, &others);
}

fn cut_link(world: &mut World, node: NodeId) {
    let others = world.others(node);
    world.network.cut(node, world.rng.choice(others).unwrap());
    last_a_while(world, &world.members());
}

fn flap(world: &mut World, _: NodeId) {
    let members = world.members();
    for _ in 0..world.rng.u8(3..10) {
        world.network.heal();
        for _ in 0..world.rng.usize(..members.len() + 1) {
            world.network.cut(*world.rng.choice(&members).unwrap(), *world.rng.choice(&members).unwrap());
        }
        if world.rng.u8(..3) == 0 {
            world.network.reset_some();
        }
        let duration = world.rng.u64(50..2000);
        world.run_for(duration);
    }
}

fn crash_repeatedly(world: &mut World, _: NodeId) {
    let members = world.members();
    for _ in 0..world.rng.u8(4..12) {
        let node = *world.rng.choice(&members).unwrap();
        let (has_power, delay) = (world.rng.bool(), world.rng.u64(..1200));
        if world.machine(node).runtime.is_some() {
            world.kill(node, has_power)
        } else {
            world.start_node(node)
        }
        world.run_for(delay);
    }
}

fn slow_disks(world: &mut World, node: NodeId) {
    let millis = world.rng.u64(400..1000);
    world.machines.values().for_each(|machine| machine.disk.set_sync_time(millis));
    world.run_for(2000);
    expect_service(world, &world.members(), RECOVERY);
    world.kill(node, false);
    expect_service(world, &world.others(node), RECOVERY);
    world.machines.values().for_each(|machine| machine.disk.set_sync_time(0));
}

/// The node's clock stays wrong until the next such fault.
fn skew(world: &mut World, node: NodeId) {
    let skew = world.rng.choice([120_000, -120_000, 4 * DAY, -4 * DAY]).unwrap();
    world.machines.iter().for_each(|(&id, machine)| machine.set_skew(if id == node { skew } else { 0 }));
    world.run_for(2000);
    let (others, has_power) = (world.others(node), world.rng.bool());
    let other = world.rng.choice(others).unwrap();
    world.kill(other, has_power);
    expect_service(world, &world.others(other), RECOVERY);
}

fn wipe(world: &mut World, node: NodeId) {
    world.kill(node, false);
    world.machine(node).disk = FakeDisk::default();
    last_a_while(world, &world.others(node));
}

fn grow(world: &mut World, _: NodeId) {
    let new = world.machines.keys().max().unwrap() + 1;
    facts::with(|facts| facts.members.push(new));
    world.start_node(new);
}

fn replace(world: &mut World, node: NodeId) {
    grow(world, node);
    world.restore();
    world.stop(node);
    facts::with(|facts| facts.members.retain(|&member| member != node));
    let operator = world.members()[0];
    let admin = world.broker(operator).admin();
    world.run_on(operator, "a node's removal", async move {
        while admin.remove_node_losing_messages(node).await.is_err() {
            tokio::time::sleep(std::time::Duration::from_millis(200)).await;
        }
    });
}
