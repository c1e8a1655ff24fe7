//! One message of each order key at a time.

use super::harness::{Harness, With, bodies, body};
use crate::types::delivery::Outcome;
use crate::types::queue_config::QueueConfig;

fn filled(config: QueueConfig, messages: &[(&str, u64)]) -> Harness {
    let mut queue = Harness::new(QueueConfig { order_key: Some("account".into()), ..config });
    for &(body, key) in messages {
        queue.publish_with(body, With { key, ..With::default() });
    }
    queue
}

#[test]
fn busy_key_holds_up_only_its_own_messages() {
    let mut queue = filled(QueueConfig::default(), &[("a1", 1), ("a2", 1), ("b1", 2), ("free", 0), ("also free", 0)]);
    let consumer = queue.subscribe(0);
    let first = consumer.deliveries();
    assert_eq!(bodies(&first), ["a1", "b1", "free", "also free"]);
    queue.settle(&first[0], Outcome::Ack);
    consumer.expect("a2");
}

#[test]
fn key_stays_busy_while_its_message_backs_off() {
    let config = QueueConfig { retry_delays: Some(vec![1000]), ..QueueConfig::default() };
    let mut queue = filled(config, &[("a1", 1), ("a2", 1)]);
    let consumer = queue.subscribe(0);
    queue.settle(&consumer.expect("a1"), Outcome::Requeue);
    assert!(consumer.deliveries().is_empty());
    queue.advance(1001);
    queue.settle(&consumer.expect("a1"), Outcome::Ack);
    consumer.expect("a2");
}

#[test]
fn rejected_message_frees_its_key() {
    let mut queue = filled(QueueConfig::default(), &[("a1", 1), ("a2", 1)]);
    let consumer = queue.subscribe(0);
    queue.settle(&consumer.expect("a1"), Outcome::Reject);
    consumer.expect("a2");
}

#[test]
fn message_that_expires_while_it_waits_is_passed_over() {
    let mut queue = filled(QueueConfig::default(), &[("a1", 1)]);
    let consumer = queue.subscribe(0);
    queue.publish_with("a2", With { key: 1, ttl: Some(100), ..With::default() });
    queue.publish_with("a3", With { key: 1, ..With::default() });
    let first = consumer.expect("a1");
    queue.advance(101);
    queue.settle(&first, Outcome::Ack);
    consumer.expect("a3");
}

#[test]
fn backlog_behind_busy_keys_takes_no_memory_and_keeps_its_order() {
    let mut queue = filled(QueueConfig::default(), &[]);
    let consumer = queue.subscribe(0);
    for number in 0..3000 {
        queue.publish_with(&number.to_string(), With { key: 1 + number % 3, ..With::default() });
    }
    assert!(queue.memory() < 2000, "{} bytes", queue.memory());
    let mut next = [0, 1, 2];
    for _ in 0..1000 {
        for delivery in consumer.deliveries() {
            let number: usize = body(&delivery).parse().unwrap();
            assert_eq!(number, next[number % 3]);
            next[number % 3] += 3;
            queue.settle(&delivery, Outcome::Ack);
        }
    }
    assert_eq!(next, [3000, 3001, 3002]);
    assert_eq!(queue.memory(), 0);
}

#[test]
fn keys_that_share_a_bucket_do_not_hold_each_other_up() {
    let [a, b] = [1 << 32 | 7, 2 << 32 | 7];
    let mut queue = filled(QueueConfig::default(), &[("a1", a), ("a2", a), ("b1", b)]);
    assert_eq!(bodies(&queue.subscribe(0).deliveries()), ["a1", "b1"]);
}

#[test]
fn message_stored_by_format_1_keeps_its_place_before_newer_ones_of_its_key() {
    let mut queue = filled(QueueConfig::default(), &[("old", 7), ("new", 1 << 32 | 7), ("newer", 1 << 32 | 7)]);
    let consumer = queue.subscribe(0);
    for expected in ["old", "new", "newer"] {
        queue.settle(&consumer.expect(expected), Outcome::Ack);
    }
}
