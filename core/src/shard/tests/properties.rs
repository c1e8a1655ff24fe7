//! What holds for any mix of the rules, checked on seeded random histories.

use std::collections::BTreeSet;

use super::harness::{Harness, With, body, dead_letter_route};
use crate::types::delivery::{Delivery, Outcome};
use crate::types::queue_config::QueueConfig;

const KEYS: u32 = 4;

fn random_config(rng: &mut fastrand::Rng) -> QueueConfig {
    QueueConfig {
        max_priority: rng.bool().then_some(2),
        max_length: rng.bool().then_some(8),
        retry_delays: rng.bool().then(|| vec![0, 30, 200]),
        delivery_limit: rng.bool().then_some(2),
        order_key: Some("key".into()),
        dead_letter: dead_letter_route(),
        ..QueueConfig::default()
    }
}

/// A body is the message's number, from which its order key follows.
fn number(delivery: &Delivery) -> u32 {
    body(delivery).parse().unwrap()
}

#[test]
fn every_message_ends_once_and_no_key_is_in_flight_twice() {
    const MESSAGES: u32 = 100;
    for seed in 0..100 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut queue = Harness::new(random_config(&mut rng));
        let consumers = [queue.subscribe(rng.u32(1..4)), queue.subscribe(rng.u32(1..4))];
        let mut in_flight: Vec<Delivery> = Vec::new();
        let mut ended = Vec::new();
        let mut published = 0;
        for _ in 0..5000 {
            match rng.u8(..3) {
                0 if published < MESSAGES => {
                    let ttl = (rng.u8(..3) == 0).then(|| rng.u64(..300));
                    queue.publish_with(
                        &published.to_string(),
                        With { ttl, priority: rng.u8(..3), key: (published % KEYS).into(), ..With::default() },
                    );
                    published += 1;
                }
                1 if !in_flight.is_empty() => {
                    let delivery = in_flight.swap_remove(rng.usize(..in_flight.len()));
                    let outcome = [Outcome::Ack, Outcome::Requeue, Outcome::Reject, Outcome::Release][rng.usize(..4)];
                    ended.extend((outcome == Outcome::Ack).then(|| number(&delivery)));
                    queue.settle(&delivery, outcome);
                }
                _ => queue.advance(rng.u64(..40)),
            }
            ended.extend(queue.dead_letters().iter().map(|(body, _)| body.parse::<u32>().unwrap()));
            in_flight.extend(consumers.iter().flat_map(|consumer| consumer.deliveries()));
            let keys: Vec<_> = in_flight.iter().map(|it| number(it) % KEYS).filter(|&key| key != 0).collect();
            assert_eq!(keys.len(), BTreeSet::from_iter(&keys).len(), "seed {seed}");
            if ended.len() >= MESSAGES as usize {
                break;
            }
        }
        ended.sort_unstable();
        assert_eq!(ended, Vec::from_iter(0..MESSAGES), "seed {seed}");
        let stats = queue.stats();
        assert_eq!(
            [stats.ready, stats.unacked, stats.backing_off, stats.leaving, stats.ready_bytes],
            [0; 5],
            "seed {seed}"
        );
    }
}
