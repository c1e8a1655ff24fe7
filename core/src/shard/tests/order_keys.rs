//! One message of each order key at a time.

use super::harness::{Harness, With, bodies};
use crate::types::delivery::Outcome;
use crate::types::queue_config::QueueConfig;

fn filled(config: QueueConfig, messages: &[(&str, u32)]) -> Harness {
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
