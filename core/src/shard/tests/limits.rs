//! What a full queue does.

use super::harness::{Harness, With, dead_letter_route};
use crate::shard::PublishStatus;
use crate::types::message::Reason::Overflowed;
use crate::types::queue_config::{Overflow, QueueConfig};

fn of_length(max: u64, overflow: Overflow) -> Harness {
    Harness::new(QueueConfig {
        max_length: Some(max),
        overflow,
        dead_letter: dead_letter_route(),
        ..Default::default()
    })
}

#[test]
fn drop_head_dead_letters_the_oldest() {
    let mut queue = of_length(2, Overflow::DropHead);
    queue.publish(&["a", "b", "c"]);
    assert_eq!(queue.dead_letters(), [("a".into(), Overflowed)]);
    assert_eq!(queue.drain(), ["b", "c"]);
}

#[test]
fn reject_refuses_the_newest() {
    for (overflow, dead) in
        [(Overflow::Reject, vec![]), (Overflow::RejectAndDeadLetter, vec![("b".into(), Overflowed)])]
    {
        let mut queue = of_length(1, overflow);
        queue.publish(&["a"]);
        assert_eq!(queue.publish_with("b", With::default()), PublishStatus::Refused);
        assert_eq!(queue.dead_letters(), dead);
        assert_eq!(queue.drain(), ["a"]);
    }
}

#[test]
fn messages_in_flight_do_not_count() {
    let mut queue = of_length(1, Overflow::Reject);
    queue.subscribe(2);
    queue.publish(&["a", "b", "c"]);
    assert_eq!(queue.publish_with("d", With::default()), PublishStatus::Refused);
    let stats = queue.stats();
    assert_eq!((stats.unacked, stats.ready), (2, 1));
}

#[test]
fn byte_limit_counts_bodies_and_drops_as_many_as_it_takes() {
    let mut queue = Harness::new(QueueConfig { max_bytes: Some(6), ..QueueConfig::default() });
    queue.publish(&["aa", "bb", "cc"]);
    assert_eq!(queue.stats().ready, 3);
    queue.publish(&["dddd"]);
    assert_eq!(queue.drain(), ["cc", "dddd"]);
}

#[test]
fn purge_spares_what_is_in_flight() {
    let mut queue = Harness::new(QueueConfig::default());
    queue.subscribe(1);
    queue.publish(&["a", "b", "c"]);
    assert_eq!(queue.with(|shard, key| shard.purge(key)), 2);
    let stats = queue.stats();
    assert_eq!((stats.unacked, stats.ready), (1, 0));
}

#[test]
fn only_those_who_add_dedup_ids_wait_when_there_is_no_room_for_more() {
    let mut queue = Harness::new(QueueConfig { dedup_window: Some(60_000), ..QueueConfig::default() });
    queue.pressure.has_no_room_for_ids = true;
    queue.publish(&["without an id"]);
    assert!(!queue.is_publisher_throttled());
    assert_eq!(queue.publish_with("with one", With { id: Some(7), ..With::default() }), PublishStatus::Accepted);
    assert!(queue.is_publisher_throttled());
    queue.pressure.has_no_room_for_ids = false;
    queue.advance(500);
    assert!(!queue.is_publisher_throttled());
}
