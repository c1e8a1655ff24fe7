//! A backlog behind busy order keys, most of which only the index by key can find.

use std::collections::{BTreeMap, VecDeque};

use super::machine::{Machine, events};
use super::time::Time;
use crate::api::client::ConsumeOptions;
use crate::store::FakeDisk;
use crate::types::delivery::{Event, Outcome};
use crate::types::message::{Draft, Properties};
use crate::types::spec::QueueSpec;

#[test]
fn each_key_keeps_its_order_through_checkpoints_and_a_restart() {
    for seed in 0..6 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let keys = [2, 7, 40][seed as usize % 3];
        let time = Time::default();
        let mut disk = FakeDisk::default();
        let mut expected = BTreeMap::<u8, VecDeque<u32>>::new();
        let mut published: u32 = 0;
        for (publish_until, leave) in [(1500, 700), (2000, 0)] {
            let mut machine = Machine::start(&disk, &time, 1).unwrap();
            let mut client = machine.connect();
            let arguments = [("x-order-key".to_owned(), "key".into())].into();
            machine
                .drive(client.declare_queue(QueueSpec { durable: true, arguments, ..QueueSpec::new("jobs") }))
                .unwrap();
            machine.drive(client.subscribe("jobs", ConsumeOptions::default())).unwrap();
            let mut held = Vec::new();
            let mut idle_turns = 0;
            while published < publish_until || expected.values().map(VecDeque::len).sum::<usize>() > leave {
                for _ in 0..rng.u32(..200).min(publish_until - published) {
                    // The lower keys are the more common.
                    let key = rng.u8(..keys).min(rng.u8(..keys));
                    let headers = vec![("key".to_owned(), i64::from(key).into())];
                    let properties = Properties { headers, ..Properties::default() }.encode();
                    let body = [&[key][..], &published.to_le_bytes()].concat();
                    let draft = Draft { persistent: true, properties: &properties, ..Draft::new(b"", b"jobs", &body) };
                    client.publish(&draft, None).unwrap();
                    expected.entry(key).or_default().push_back(published);
                    published += 1;
                }
                client.flush();
                if published < publish_until && rng.bool() {
                    machine.checkpoint().unwrap();
                }
                machine.turn().unwrap();
                held.extend(events(&mut client).into_iter().filter_map(|event| match event {
                    Event::Delivery(delivery) => Some(delivery),
                    _ => None,
                }));
                idle_turns = if held.is_empty() { idle_turns + 1 } else { 0 };
                assert!(idle_turns < 1000, "seed {seed}: nothing more is delivered");
                for delivery in held.extract_if(.., |_| rng.u8(..4) > 0) {
                    let body = delivery.message.parts().body;
                    let number = u32::from_le_bytes(body[1..].try_into().unwrap());
                    assert_eq!(expected.get_mut(&body[0]).unwrap().pop_front(), Some(number), "seed {seed}");
                    client.settle(delivery.lease, Outcome::Ack);
                }
            }
            drop(client);
            machine.stop().unwrap();
            disk = disk.after_kill();
        }
    }
}
