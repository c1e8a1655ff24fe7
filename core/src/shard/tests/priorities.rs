//! Which message goes first.

use super::harness::{Harness, With};
use crate::types::delivery::Outcome;
use crate::types::queue_config::{QueueConfig, QueueKind};

fn filled(config: QueueConfig, messages: &[(&str, u8)]) -> Harness {
    let mut queue = Harness::new(config);
    for &(body, priority) in messages {
        queue.publish_with(body, With { priority, ..With::default() });
    }
    queue
}

fn up_to(max: u8) -> QueueConfig {
    QueueConfig { max_priority: Some(max), ..QueueConfig::default() }
}

#[test]
fn higher_priorities_go_first_each_in_order() {
    let mut queue = filled(up_to(5), &[("low", 0), ("high 1", 5), ("middle", 2), ("high 2", 5)]);
    assert_eq!(queue.drain(), ["high 1", "high 2", "middle", "low"]);
}

#[test]
fn priority_above_the_maximum_counts_as_the_maximum() {
    assert_eq!(filled(up_to(2), &[("a", 2), ("b", 200)]).drain(), ["a", "b"]);
}

#[test]
fn classic_queue_without_a_maximum_ignores_priorities() {
    assert_eq!(filled(QueueConfig::default(), &[("a", 0), ("b", 9)]).drain(), ["a", "b"]);
}

#[test]
fn quorum_queue_serves_two_high_for_one_normal() {
    let config = QueueConfig { kind: QueueKind::Quorum, ..QueueConfig::default() };
    let messages = [("n1", 4), ("n2", 0), ("h1", 5), ("h2", 9), ("h3", 5), ("h4", 5), ("h5", 5)];
    assert_eq!(filled(config, &messages).drain(), ["h1", "h2", "n1", "h3", "h4", "n2", "h5"]);
}

#[test]
fn requeued_message_regains_its_place_within_its_priority() {
    let mut queue = filled(up_to(5), &[("a", 1), ("b", 1)]);
    let consumer = queue.subscribe(1);
    let first = consumer.expect("a");
    queue.publish_with("urgent", With { priority: 5, ..With::default() });
    queue.settle(&first, Outcome::Requeue);
    for expected in ["urgent", "a", "b"] {
        queue.settle(&consumer.expect(expected), Outcome::Ack);
    }
}

#[test]
fn only_the_priorities_in_use_get_lanes() {
    let mut queue = filled(up_to(255), &[("low", 0), ("top", 255), ("high", 200)]);
    assert_eq!(queue.with(|shard, key| shard.queues.get(key).unwrap().lanes.len()), 3);
    assert_eq!(queue.drain(), ["top", "high", "low"]);
}
