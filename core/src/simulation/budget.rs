//! A broker whose memory budget is far smaller than its traffic.

use std::collections::BTreeSet;

use super::machine::{Job, Machine, events};
use super::time::Time;
use crate::api::client::ConsumeOptions;
use crate::store::FakeDisk;
use crate::types::budget::MemoryBudget;
use crate::types::delivery::{Event, Outcome};
use crate::types::message::Draft;
use crate::types::spec::QueueSpec;

const LIMIT: usize = 64 << 10;
const QUEUES: u32 = 12;
const MESSAGES: u32 = 300;
const JOBS: [Job; 6] = [Job::Write, Job::Load, Job::Load, Job::Tick, Job::BeginCheckpoint, Job::SaveCheckpoint];

/// The machine checks after each job that the budget is not passed.
#[test]
fn budget_is_never_passed_and_is_all_given_back() {
    for seed in 0..8 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let budget = MemoryBudget::new(LIMIT);
        let mut machine = Machine::start_within(budget.clone(), &FakeDisk::default(), &Time::default(), 1).unwrap();
        let mut publisher = machine.connect();
        let mut consumers = Vec::new();
        for number in 0..QUEUES {
            let spec = QueueSpec { durable: number % 2 == 0, ..QueueSpec::new(number.to_string()) };
            machine.drive(publisher.declare_queue(spec)).unwrap();
            let mut consumer = machine.connect();
            let options = ConsumeOptions { prefetch: 4, ..ConsumeOptions::default() };
            machine.drive(consumer.subscribe(&number.to_string(), options)).unwrap();
            consumers.push(consumer);
        }

        let mut published = 0;
        let mut received = BTreeSet::new();
        let mut was_tight = false;
        for step in 0..100_000 {
            // At first the consumers take nothing, so what was delivered to them stays in memory.
            match rng.u8(..if step < 500 { 2 } else { 3 }) {
                0 => {
                    events(&mut publisher);
                    if published < MESSAGES && !publisher.is_throttled() {
                        let mut body = vec![0; rng.usize(4..4000)];
                        body[..4].copy_from_slice(&published.to_le_bytes());
                        let queue = rng.u32(..QUEUES).to_string();
                        let draft = Draft { persistent: true, ..Draft::new(b"", queue.as_bytes(), &body) };
                        publisher.publish(&draft, None).unwrap();
                        publisher.flush();
                        published += 1;
                    }
                }
                1 => machine.run(rng.usize(..machine.shards()), JOBS[rng.usize(..JOBS.len())]).unwrap(),
                _ => {
                    let consumer = &mut consumers[rng.usize(..QUEUES as usize)];
                    for event in events(consumer) {
                        let Event::Delivery(delivery) = event else { panic!("a consumer was told {event:?}") };
                        assert!(received.insert(delivery.message.parts().body[..4].to_vec()), "seed {seed}");
                        consumer.settle(delivery.lease, Outcome::Ack);
                    }
                    consumer.flush();
                }
            }
            was_tight |= budget.is_tight();
            if received.len() == MESSAGES as usize {
                break;
            }
        }
        assert_eq!(received.len(), MESSAGES as usize, "seed {seed}");
        assert!(was_tight, "seed {seed}");
        drop((publisher, consumers, machine));
        assert_eq!(budget.used(), 0, "seed {seed}");
    }
}
