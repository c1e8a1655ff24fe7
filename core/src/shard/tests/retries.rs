//! Attempts, back-off and delivery limits.

use super::harness::{Harness, With, dead_letter_route};
use crate::shard::Cancel;
use crate::types::delivery::Outcome;
use crate::types::message::Reason::{DeliveryLimit, Expired, Rejected};
use crate::types::queue_config::QueueConfig;

fn with_delays(delays: &[u64]) -> Harness {
    let retry_delays = Some(delays.to_vec());
    Harness::new(QueueConfig { retry_delays, dead_letter: dead_letter_route(), ..QueueConfig::default() })
}

fn with_limit(limit: u64) -> Harness {
    Harness::new(QueueConfig {
        delivery_limit: Some(limit),
        dead_letter: dead_letter_route(),
        ..QueueConfig::default()
    })
}

#[test]
fn each_retry_waits_its_delay_and_the_last_failure_dead_letters() {
    let mut queue = with_delays(&[100, 2000]);
    let consumer = queue.subscribe(0);
    queue.publish(&["a"]);
    let mut delivery = consumer.expect("a");
    for (attempts, delay) in [(1, 100), (2, 2000)] {
        queue.settle(&delivery, Outcome::Requeue);
        queue.advance(delay);
        assert!(consumer.deliveries().is_empty());
        assert_eq!(queue.stats().backing_off, 1);
        queue.advance(1);
        delivery = consumer.expect("a");
        assert_eq!((delivery.attempts, delivery.redelivered), (attempts, true));
    }
    queue.settle(&delivery, Outcome::Requeue);
    assert_eq!(queue.dead_letters(), [("a".into(), DeliveryLimit)]);
}

#[test]
fn message_that_backs_off_holds_up_no_other() {
    let mut queue = with_delays(&[1000]);
    let consumer = queue.subscribe(1);
    queue.publish(&["a", "b"]);
    queue.settle(&consumer.expect("a"), Outcome::Requeue);
    consumer.expect("b");
}

#[test]
fn back_off_ends_at_the_messages_deadline() {
    let mut queue = with_delays(&[5000]);
    let consumer = queue.subscribe(0);
    queue.publish_with("a", With { ttl: Some(200), ..With::default() });
    queue.settle(&consumer.expect("a"), Outcome::Requeue);
    queue.advance(201);
    assert_eq!(queue.dead_letters(), [("a".into(), Expired)]);
}

#[test]
fn limit_allows_that_many_redeliveries() {
    let mut queue = with_limit(2);
    let consumer = queue.subscribe(0);
    queue.publish(&["a"]);
    for _ in 0..3 {
        assert_eq!(queue.dead_letters(), []);
        queue.settle(&consumer.expect("a"), Outcome::Requeue);
    }
    assert_eq!(queue.dead_letters(), [("a".into(), DeliveryLimit)]);
}

#[test]
fn release_uses_up_no_attempt() {
    let mut queue = with_limit(0);
    let consumer = queue.subscribe(0);
    queue.publish(&["a"]);
    queue.settle(&consumer.expect("a"), Outcome::Release);
    assert_eq!(consumer.expect("a").attempts, 0);
}

#[test]
fn consumer_that_goes_uses_up_an_attempt_unless_the_broker_ends_it() {
    for (how, attempts) in [(Cancel::Requeue, 1), (Cancel::Release, 0)] {
        let mut queue = with_limit(5);
        let first = queue.subscribe(0);
        queue.publish(&["a"]);
        first.expect("a");
        queue.with(|shard, _| shard.consumers().cancel(first.id, how));
        assert_eq!(queue.subscribe(0).expect("a").attempts, attempts);
    }
}

#[test]
fn reject_skips_the_retries() {
    let mut queue = with_delays(&[100]);
    let consumer = queue.subscribe(0);
    queue.publish(&["a"]);
    queue.settle(&consumer.expect("a"), Outcome::Reject);
    assert_eq!(queue.dead_letters(), [("a".into(), Rejected)]);
}
