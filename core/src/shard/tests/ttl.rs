//! Messages and queues expiring.

use super::harness::{Harness, NOTHING, With, dead_letter_route};
use crate::types::delivery::Outcome;
use crate::types::message::Reason::Expired;
use crate::types::queue_config::QueueConfig;

fn with_dead_letters(message_ttl: Option<u64>) -> Harness {
    Harness::new(QueueConfig { message_ttl, dead_letter: dead_letter_route(), ..QueueConfig::default() })
}

fn ttl(ttl: u64) -> With {
    With { ttl: Some(ttl), ..With::default() }
}

#[test]
fn message_lives_until_its_deadline_and_no_longer() {
    let mut queue = with_dead_letters(Some(1000));
    queue.publish(&["a"]);
    queue.advance(1000);
    assert_eq!(queue.stats().ready, 1);
    queue.advance(1);
    assert_eq!(queue.dead_letters(), [("a".into(), Expired)]);
    assert_eq!(queue.drain(), NOTHING);
}

#[test]
fn short_ttl_behind_a_long_one_expires_on_time() {
    let mut queue = with_dead_letters(None);
    queue.publish_with("long", ttl(600_000));
    queue.publish_with("short", ttl(1000));
    queue.advance(1001);
    assert_eq!(queue.dead_letters(), [("short".into(), Expired)]);
    assert_eq!(queue.drain(), ["long"]);
}

#[test]
fn shorter_of_the_queues_and_the_messages_ttl_counts() {
    let mut queue = with_dead_letters(Some(500));
    queue.publish_with("capped", ttl(9000));
    queue.publish_with("own", ttl(100));
    queue.advance(101);
    assert_eq!(queue.dead_letters(), [("own".into(), Expired)]);
    queue.advance(400);
    assert_eq!(queue.dead_letters(), [("capped".into(), Expired)]);
}

#[test]
fn messages_leave_in_the_order_of_their_deadlines() {
    let mut queue = with_dead_letters(None);
    for (body, time) in [("third", 300), ("first", 100), ("fourth", 400), ("second", 200)] {
        queue.publish_with(body, ttl(time));
    }
    queue.advance(1000);
    let order: Vec<_> = queue.dead_letters().into_iter().map(|(body, _)| body).collect();
    assert_eq!(order, ["first", "second", "third", "fourth"]);
}

#[test]
fn zero_ttl_reaches_only_a_consumer_that_has_room() {
    let mut queue = with_dead_letters(Some(0));
    let consumer = queue.subscribe(1);
    queue.publish(&["taken", "too late"]);
    consumer.expect("taken");
    assert_eq!(queue.dead_letters(), [("too late".into(), Expired)]);
}

#[test]
fn message_in_flight_expires_only_when_it_is_requeued() {
    let mut queue = with_dead_letters(Some(100));
    let consumer = queue.subscribe(0);
    queue.publish(&["a"]);
    let delivery = consumer.expect("a");
    queue.advance(5000);
    assert_eq!(queue.dead_letters(), []);
    queue.settle(&delivery, Outcome::Requeue);
    assert_eq!(queue.dead_letters(), [("a".into(), Expired)]);
    assert!(consumer.deliveries().is_empty());
}

#[test]
fn queue_expires_after_its_last_use() {
    let mut queue = Harness::new(QueueConfig { expires: Some(1000), ..QueueConfig::default() });
    queue.advance(900);
    queue.with(|shard, key| shard.mark_used(key));
    queue.advance(1000);
    assert!(queue.with(|shard, _| shard.take_pending_deletes()).is_empty());
    queue.advance(1);
    assert!(!queue.with(|shard, _| shard.take_pending_deletes()).is_empty());
}

#[test]
fn queue_with_a_consumer_never_expires() {
    let mut queue = Harness::new(QueueConfig { expires: Some(1000), ..QueueConfig::default() });
    queue.subscribe(0);
    queue.advance(60_000);
    assert!(queue.with(|shard, _| shard.take_pending_deletes()).is_empty());
}
