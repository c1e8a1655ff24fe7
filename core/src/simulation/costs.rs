//! What the broker reads and holds must stay in proportion to the job.

use super::machine::{Machine, events};
use super::time::Time;
use crate::api::client::{Client, ConsumeOptions};
use crate::store::FakeDisk;
use crate::types::budget::MemoryUse;
use crate::types::delivery::{Event, Outcome};
use crate::types::message::{Draft, Table};
use crate::types::spec::QueueSpec;

fn fill(machine: &mut Machine, client: &mut Client, queue: &str, arguments: Table, count: usize, size: usize) {
    machine.drive(client.declare_queue(QueueSpec { durable: true, arguments, ..QueueSpec::new(queue) })).unwrap();
    let body = vec![7; size];
    for _ in 0..count {
        client.publish(&Draft { persistent: true, ..Draft::new(b"", queue.as_bytes(), &body) }, None).unwrap();
        machine.drive(client.sync()).unwrap();
    }
}

#[test]
fn many_backlogs_with_slow_consumers_are_read_about_once() {
    const QUEUES: usize = 12;
    const EACH: usize = 40;
    const SIZE: usize = 400;
    let disk = FakeDisk::default();
    let mut machine = Machine::start(&disk, &Time::default(), 1).unwrap();
    let mut client = machine.connect();
    for queue in 0..QUEUES {
        fill(&mut machine, &mut client, &queue.to_string(), Table::default(), EACH, SIZE);
    }
    machine.checkpoint().unwrap();
    let before = disk.bytes_read();
    for queue in 0..QUEUES {
        let options = ConsumeOptions { prefetch: 1, ..ConsumeOptions::default() };
        machine.drive(client.subscribe(&queue.to_string(), options)).unwrap();
    }
    let mut received = 0;
    for _ in 0..10 * EACH {
        machine.turn().unwrap();
        for event in events(&mut client) {
            let Event::Delivery(delivery) = event else { continue };
            client.settle(delivery.lease, Outcome::Ack);
            received += 1;
        }
        client.flush();
    }
    assert_eq!(received, QUEUES * EACH);
    let times = (disk.bytes_read() - before) / (received * SIZE);
    assert!(times < 3, "the messages were read {times} times");
}

#[test]
fn dead_letters_that_cannot_arrive_hold_no_bodies() {
    let mut machine = Machine::start(&FakeDisk::default(), &Time::default(), 1).unwrap();
    let mut client = machine.connect();
    let arguments = [
        ("x-queue-type", "quorum".into()),
        ("x-message-ttl", 0.into()),
        ("x-overflow", "reject-publish".into()),
        ("x-dead-letter-exchange", "missing".into()),
        ("x-dead-letter-strategy", "at-least-once".into()),
    ];
    let arguments = arguments.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
    fill(&mut machine, &mut client, "jobs", arguments, 50, 6000);
    for _ in 0..100 {
        machine.turn().unwrap();
    }
    assert_eq!(machine.stats("jobs").leaving, 50);
    let budget = machine.broker.memory_budget();
    assert!(budget.used_for(MemoryUse::Queues) > 0, "the forwarder has not had them");
    assert!(budget.used() < 60_000, "{} bytes are in use", budget.used());
}
