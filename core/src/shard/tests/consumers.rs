//! Which consumer gets a message.

use super::harness::{Harness, NOTHING, bodies};
use crate::shard::Cancel;
use crate::types::delivery::{Event, Outcome};
use crate::types::queue_config::QueueConfig;

#[test]
fn consumers_take_turns() {
    let mut queue = Harness::new(QueueConfig::default());
    let consumers = [queue.subscribe(0), queue.subscribe(0)];
    queue.publish(&["a", "b", "c", "d"]);
    assert_eq!(bodies(&consumers[0].deliveries()), ["a", "c"]);
    assert_eq!(bodies(&consumers[1].deliveries()), ["b", "d"]);
}

#[test]
fn lower_priority_consumer_gets_only_the_overflow() {
    let mut queue = Harness::new(QueueConfig::default());
    let spare = queue.subscribe(0);
    let preferred = queue.subscribe_with(|config| {
        config.priority = 1;
        config.prefetch = 2;
    });
    queue.publish(&["a", "b", "c"]);
    assert_eq!(bodies(&preferred.deliveries()), ["a", "b"]);
    spare.expect("c");
}

#[test]
fn single_active_consumer_hands_over_in_order() {
    let mut queue = Harness::new(QueueConfig { single_active_consumer: true, ..QueueConfig::default() });
    let active = queue.subscribe(1);
    let standby = queue.subscribe(0);
    queue.publish(&["a", "b"]);
    active.expect("a");
    assert_eq!(bodies(&standby.deliveries()), NOTHING);
    queue.with(|shard, _| shard.consumers().cancel(active.id, Cancel::Requeue));
    assert_eq!(bodies(&standby.deliveries()), ["a", "b"]);
}

#[test]
fn consumer_that_holds_a_message_too_long_loses_it() {
    let mut queue = Harness::new(QueueConfig::default());
    let slow = queue.subscribe_with(|config| config.timeout = Some(2000));
    queue.publish(&["a"]);
    let late = slow.expect("a");
    let other = queue.subscribe(0);
    queue.advance(2000);
    assert!(slow.events().is_empty());
    queue.advance(1000);
    assert!(matches!(slow.events()[..], [Event::TimedOut(id, 2000)] if id == slow.id));
    assert!(other.expect("a").redelivered);
    queue.settle(&late, Outcome::Ack);
    assert_eq!(queue.stats().unacked, 1);
}

#[test]
fn those_who_stay_keep_their_turns_when_others_leave() {
    let mut queue = Harness::new(QueueConfig::default());
    let consumers: Vec<_> = (0..5).map(|_| queue.subscribe(0)).collect();
    for leaving in [0, 2, 4] {
        queue.with(|shard, _| shard.consumers().cancel(consumers[leaving].id, Cancel::Drain));
    }
    queue.publish(&["a", "b", "c"]);
    assert_eq!(bodies(&consumers[1].deliveries()), ["a", "c"]);
    consumers[3].expect("b");
}

#[test]
fn consumer_without_a_prefetch_pauses_while_queues_are_short_of_memory() {
    let mut queue = Harness::new(QueueConfig::default());
    let consumer = queue.subscribe(0);
    queue.pressure.has_much_queue_state = true;
    queue.publish(&["a"; 1100]);
    assert_eq!(consumer.deliveries().len(), 1024);
    queue.pressure.has_much_queue_state = false;
    queue.advance(1000);
    assert_eq!(consumer.deliveries().len(), 76);
}
