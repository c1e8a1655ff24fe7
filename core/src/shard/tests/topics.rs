//! Long polls and receipts, whose outcomes take the same path as a subscriber's.

use futures_channel::oneshot;

use super::harness::{Harness, With};
use crate::shard::{GroupConfig, Hold, PollRequest, PolledMessage, StreamStart};
use crate::types::message::Reason::{DeliveryLimit, Rejected};
use crate::types::queue_config::{QueueConfig, QueueKind};
use crate::types::topic::{Receipt, Resolution, RetryPolicy};

const INVISIBLE: u64 = 3000;
const RETRY_DELAY: u64 = 500;

/// A topic with one message, and a group that has two attempts.
fn topic() -> Harness {
    let mut topic = Harness::new(QueueConfig { kind: QueueKind::Stream, ..QueueConfig::default() });
    let policy = RetryPolicy::new(2, vec![RETRY_DELAY]).unwrap();
    let config = GroupConfig { policy, is_own: true };
    topic.with(|shard, key| shard.topics().open_group(key, "billing", StreamStart::First, &config)).unwrap();
    topic.publish(&["a"]);
    topic
}

fn poll(topic: &mut Harness) -> Option<Receipt> {
    let (reply, mut answer) = oneshot::channel();
    let request = PollRequest { most: 1, hide_for: INVISIBLE, waits: false, caller: 0, is_provisional: false, reply };
    topic.with(|shard, key| shard.topics().poll(key, "billing", None, request)).unwrap();
    answer.try_recv().unwrap().unwrap().pop().map(|polled| polled.receipt)
}

fn resolve(topic: &mut Harness, receipt: Receipt, how: Resolution) -> bool {
    topic.with(|shard, key| shard.topics().resolve(key, "billing", &[(receipt, how)])).unwrap()[0]
}

#[test]
fn ack_is_idempotent() {
    let mut topic = topic();
    let receipt = poll(&mut topic).unwrap();
    assert!(resolve(&mut topic, receipt, Resolution::Ack) && resolve(&mut topic, receipt, Resolution::Ack));
    topic.advance(2 * INVISIBLE);
    assert_eq!(poll(&mut topic), None);
    assert_eq!(topic.stats().counters.acked, 1);
}

#[test]
fn unanswered_message_returns_and_voids_its_receipt() {
    let mut topic = topic();
    let first = poll(&mut topic).unwrap();
    topic.advance(INVISIBLE);
    assert_eq!(poll(&mut topic), None);
    topic.advance(1);
    assert_eq!(poll(&mut topic).unwrap().attempt, 2);
    assert!(!resolve(&mut topic, first, Resolution::Ack));
}

#[test]
fn repeated_retry_counts_one_attempt_and_the_last_dead_letters() {
    let mut topic = topic();
    let first = poll(&mut topic).unwrap();
    assert!(resolve(&mut topic, first, Resolution::Retry) && resolve(&mut topic, first, Resolution::Retry));
    topic.advance(RETRY_DELAY);
    assert_eq!(poll(&mut topic), None);
    topic.advance(1);
    let second = poll(&mut topic).unwrap();
    assert_eq!(second.attempt, 2);
    assert!(resolve(&mut topic, second, Resolution::Retry));
    assert_eq!(topic.dead_letters(), [("a".into(), DeliveryLimit)]);
}

#[test]
fn retry_is_not_cut_short_by_the_end_of_the_lease() {
    let mut topic = topic();
    let receipt = poll(&mut topic).unwrap();
    topic.advance(INVISIBLE - 1);
    assert!(resolve(&mut topic, receipt, Resolution::Retry));
    topic.advance(RETRY_DELAY);
    assert_eq!(poll(&mut topic), None);
    topic.advance(1);
    assert_eq!(poll(&mut topic).unwrap().attempt, 2);
}

#[test]
fn release_returns_a_message_at_once_with_its_attempt() {
    let mut topic = topic();
    let receipt = poll(&mut topic).unwrap();
    assert!(resolve(&mut topic, receipt, Resolution::Release));
    assert_eq!(poll(&mut topic).unwrap().attempt, 1);
}

#[test]
fn dead_letter_skips_the_retries() {
    let mut topic = topic();
    let receipt = poll(&mut topic).unwrap();
    assert!(resolve(&mut topic, receipt, Resolution::DeadLetter));
    assert_eq!(topic.dead_letters(), [("a".into(), Rejected)]);
}

fn await_checks(topic: &mut Harness, producer: u32) -> oneshot::Receiver<Vec<PolledMessage>> {
    let (reply, answer) = oneshot::channel();
    let request =
        PollRequest { most: 2, hide_for: 60_000, waits: true, caller: producer, is_provisional: false, reply };
    topic.with(|shard, key| shard.topics().await_checks(key, request));
    answer
}

fn offsets(answer: &mut oneshot::Receiver<Vec<PolledMessage>>) -> Vec<u64> {
    answer.try_recv().unwrap().unwrap_or_default().iter().map(|check| check.receipt.offset).collect()
}

#[test]
fn checks_wait_for_a_sender_that_is_answering_and_go_to_another_once_it_is_gone() {
    const SENDER: u32 = 1;
    let mut topic = topic();
    for _ in 0..6 {
        topic.publish_with(
            "half",
            With { hold: Some(Hold::Half { producer: SENDER.into(), check_after: 100 }), ..With::default() },
        );
    }
    let mut first = await_checks(&mut topic, SENDER);
    let mut idle = await_checks(&mut topic, 2);
    topic.advance(101);
    assert_eq!(offsets(&mut first), [0, 1]);
    assert_eq!(offsets(&mut await_checks(&mut topic, SENDER)), [2, 3]);
    topic.advance(999);
    assert!(offsets(&mut idle).is_empty());
    topic.advance(1);
    assert_eq!(offsets(&mut idle), [4, 5]);
}
