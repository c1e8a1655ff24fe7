//! What reclaiming frees, and how much work that takes, when many queues share the log.

use super::machine::{Job, Machine, TINY};
use crate::api::client::Client;
use crate::store::{Disk, FakeDisk};
use crate::types::message::Draft;
use crate::types::spec::{Binding, Destination, QueueSpec};

const QUEUES: usize = 40;
const SEGMENTS: usize = 12;

/// In each segment, one notice for all queues lies beside dead traffic.
fn spread_notices(disk: &FakeDisk) -> (Machine, Client) {
    let mut machine = Machine::start(disk, &Default::default(), 1).unwrap();
    let mut client = machine.connect();
    machine.drive(client.declare_queue(QueueSpec { durable: true, ..QueueSpec::new("busy") })).unwrap();
    for name in (0..QUEUES).map(|number| number.to_string()) {
        machine.drive(client.declare_queue(QueueSpec { durable: true, ..QueueSpec::new(&name) })).unwrap();
        let (source, destination) = ("amq.fanout".into(), Destination::Queue(name));
        let binding = Binding { source, destination, key: String::new(), arguments: Default::default() };
        machine.drive(client.bind(binding)).unwrap();
    }
    let traffic = vec![0; TINY.segment_bytes as usize];
    for _ in 0..SEGMENTS {
        for draft in [Draft::new(b"amq.fanout", b"", &[1; 200]), Draft::new(b"", b"busy", &traffic)] {
            client.publish(&Draft { persistent: true, ..draft }, None).unwrap();
        }
        machine.drive(client.sync()).unwrap();
    }
    machine.drive(client.purge("busy")).unwrap();
    for _ in 0..4 {
        machine.checkpoint().unwrap();
    }
    (machine, client)
}

fn slices_after_checkpoint(machine: &mut Machine) -> usize {
    machine.on_all_shards(&[Job::BeginCheckpoint, Job::Write, Job::SaveCheckpoint]).unwrap();
    machine.count_reclaim_slices()
}

#[test]
fn record_of_a_fan_out_counts_once_and_stays_for_its_last_queue() {
    let disk = FakeDisk::default();
    let (mut machine, mut client) = spread_notices(&disk);
    assert!(disk.message_bytes() < TINY.segment_bytes as usize, "{} bytes", disk.message_bytes());
    for queue in 1..QUEUES {
        machine.drive(client.purge(&queue.to_string())).unwrap();
        machine.checkpoint().unwrap();
    }
    let disk = disk.after_power_cut(&mut fastrand::Rng::with_seed(1));
    let mut machine = Machine::start(&disk, &Default::default(), 1).unwrap();
    let mut client = machine.connect();
    machine.checkpoint().unwrap();
    assert_eq!(std::iter::from_fn(|| machine.drive(client.fetch("0", true)).unwrap()).count(), SEGMENTS);
}

#[test]
fn work_follows_what_was_settled_and_comes_in_slices() {
    let disk = FakeDisk::default();
    let (mut machine, mut client) = spread_notices(&disk);
    machine.drive(client.fetch("0", true)).unwrap().unwrap();
    machine.drive(client.sync()).unwrap();
    assert_eq!(slices_after_checkpoint(&mut machine), 1);

    for queue in (0..QUEUES).map(|number| number.to_string()) {
        if queue.len() == 1 {
            machine.drive(client.delete_queue(&queue, Default::default())).unwrap();
        } else {
            machine.drive(client.purge(&queue)).unwrap();
        }
    }
    assert!(slices_after_checkpoint(&mut machine) >= QUEUES * SEGMENTS / TINY.work);
    machine.checkpoint().unwrap();
    assert!(disk.list("shard-0".as_ref()).unwrap().iter().all(|(name, _)| !name.ends_with(".pack")));
}
