//! Turns, rates, limits on unacknowledged messages, and pauses.

use std::sync::Arc;

use super::harness::{Harness, NOTHING, With, bodies, body, dead_letter_route};
use crate::types::delivery::Outcome;
use crate::types::flow::{DeliveryLimits, FlowConfig, HeldBy, Rate};
use crate::types::message::Reason;
use crate::types::queue_config::QueueConfig;

const NONE: DeliveryLimits = DeliveryLimits { rate: None, max_unacked: None };

fn rate(per_second: f64) -> DeliveryLimits {
    DeliveryLimits { rate: Rate::of(per_second), ..NONE }
}

fn max_unacked(max: u64) -> DeliveryLimits {
    DeliveryLimits { max_unacked: Some(max), ..NONE }
}

fn limited(overall: DeliveryLimits) -> QueueConfig {
    QueueConfig { flow: Some(Arc::new(FlowConfig { overall, ..FlowConfig::default() })), ..QueueConfig::default() }
}

fn fair(per_key: DeliveryLimits) -> QueueConfig {
    let flow = FlowConfig { fair_key: Some("tenant".into()), overall: NONE, per_key };
    QueueConfig { flow: Some(Arc::new(flow)), ..QueueConfig::default() }
}

/// A body's first letter is its tenant.
fn of(body: &str) -> With {
    With { tenant: Some(body.as_bytes()[0].into()), ..With::default() }
}

fn filled(config: QueueConfig, bodies: &str) -> Harness {
    let mut queue = Harness::new(config);
    for body in bodies.split_whitespace() {
        queue.publish_with(body, of(body));
    }
    queue
}

#[test]
fn tenants_take_turns_within_each_priority() {
    let mut queue = filled(QueueConfig { max_priority: Some(1), ..fair(NONE) }, "a1 a2 a3 b1");
    for body in ["a4", "a5", "c1"] {
        queue.publish_with(body, With { priority: 1, ..of(body) });
    }
    assert_eq!(queue.drain(), ["a4", "c1", "a5", "a1", "b1", "a2", "a3"]);
}

#[test]
fn turns_begin_when_messages_first_have_to_wait() {
    let mut queue = filled(fair(NONE), "");
    let consumer = queue.subscribe_with(|config| config.auto_ack = true);
    queue.publish_with("a1", of("a"));
    consumer.expect("a1");
    queue.with(|shard, queue| shard.set_paused(queue, None, true)).unwrap();
    for body in ["a2", "a3", "b1"] {
        queue.publish_with(body, of(body));
    }
    queue.with(|shard, queue| shard.set_paused(queue, None, false)).unwrap();
    assert_eq!(bodies(&consumer.deliveries()), ["a2", "b1", "a3"]);
}

#[test]
fn limit_of_a_tenant_spans_its_priorities() {
    let mut queue = filled(QueueConfig { max_priority: Some(1), ..fair(max_unacked(1)) }, "a1 b1");
    queue.publish_with("a2", With { priority: 1, ..of("a") });
    let consumer = queue.subscribe(0);
    let held = consumer.deliveries();
    assert_eq!(bodies(&held), ["a2", "b1"]);
    queue.settle(&held[0], Outcome::Ack);
    consumer.expect("a1");
}

#[test]
fn retry_frees_its_tenants_limit_and_returns_to_the_front_of_its_line() {
    let mut queue = filled(QueueConfig { retry_delays: Some(vec![1000]), ..fair(max_unacked(1)) }, "a1 b1 b2 b3");
    let consumer = queue.subscribe(0);
    queue.settle(&consumer.deliveries()[1], Outcome::Requeue);
    let second = consumer.expect("b2");
    assert!(!second.redelivered);
    queue.advance(1001);
    queue.settle(&second, Outcome::Ack);
    assert!(consumer.expect("b1").redelivered);
}

#[test]
fn messages_that_a_limit_holds_back_expire_on_time_and_use_none_of_it() {
    let config = QueueConfig { message_ttl: Some(500), dead_letter: dead_letter_route(), ..fair(rate(1.0)) };
    let mut queue = filled(config, "a1 a2 b1 b2");
    let consumer = queue.subscribe(0);
    assert_eq!(bodies(&consumer.deliveries()), ["a1", "b1"]);
    queue.advance(501);
    assert_eq!(queue.dead_letters(), [("a2".into(), Reason::Expired), ("b2".into(), Reason::Expired)]);
    queue.advance(499);
    queue.publish_with("a3", of("a"));
    consumer.expect("a3");
}

#[test]
fn dead_letter_on_its_way_does_not_count_as_unacknowledged() {
    let mut queue = filled(QueueConfig { dead_letter: dead_letter_route(), ..limited(max_unacked(1)) }, "a1 a2");
    let consumer = queue.subscribe(0);
    queue.settle(&consumer.expect("a1"), Outcome::Reject);
    consumer.expect("a2");
}

#[test]
fn rate_allows_one_seconds_worth_at_once_and_then_its_pace() {
    for (per_second, at_once, in_ten_seconds) in [(0.25, 1, 2), (1.0, 1, 10), (2.5, 2, 25), (30.0, 30, 300)] {
        let mut queue = filled(limited(rate(per_second)), &"a ".repeat(400));
        queue.advance(60_000);
        let consumer = queue.subscribe_with(|config| config.auto_ack = true);
        assert_eq!(consumer.deliveries().len(), at_once, "{per_second} a second");
        queue.advance(10_000);
        assert_eq!(consumer.deliveries().len(), in_ten_seconds, "{per_second} a second");
    }
}

#[test]
fn tenant_cannot_beat_its_rate_by_running_empty() {
    let mut queue = filled(fair(rate(1.0)), "a1");
    let consumer = queue.subscribe_with(|config| config.auto_ack = true);
    consumer.expect("a1");
    queue.advance(999);
    queue.publish_with("a2", of("a"));
    assert_eq!(bodies(&consumer.deliveries()), NOTHING);
    queue.advance(1);
    consumer.expect("a2");
    queue.advance(1000);
    assert_eq!((queue.stats().flow.tenants, queue.memory()), (0, 0));
}

#[test]
fn raised_limits_take_effect_at_once() {
    for (low, high) in [(fair(rate(0.001)), fair(rate(1000.0))), (fair(max_unacked(1)), fair(NONE))] {
        let mut queue = filled(low, "a1 a2 a3");
        let consumer = queue.subscribe(0);
        consumer.expect("a1");
        queue.configure(high);
        assert_eq!(bodies(&consumer.deliveries()), ["a2", "a3"]);
    }
}

#[test]
fn what_consumers_hold_counts_once_fairness_is_turned_on() {
    let mut queue = filled(QueueConfig::default(), "a1 a2 a3 b1");
    let first = queue.subscribe(2);
    let held = first.deliveries();
    queue.configure(fair(max_unacked(2)));
    let second = queue.subscribe(0);
    second.expect("b1");
    queue.settle(&held[1], Outcome::Ack);
    assert_eq!(first.deliveries().len() + second.deliveries().len(), 1);
}

#[test]
fn queue_goes_back_to_arrival_order_when_fairness_is_turned_off() {
    let mut queue = filled(fair(NONE), "a1 a2 a3 b1 b2 b3");
    let consumer = queue.subscribe(2);
    let held = consumer.deliveries();
    queue.configure(QueueConfig::default());
    queue.settle(&held[1], Outcome::Requeue);
    consumer.expect("a2");
    let rest = queue.subscribe(0).deliveries();
    let flags: Vec<_> = rest.iter().map(|delivery| (body(delivery), delivery.redelivered)).collect();
    assert_eq!(flags, [("a3", false), ("b1", true), ("b2", false), ("b3", false)]);
}

#[test]
fn tenants_whose_messages_are_dropped_unread_are_forgotten() {
    let mut queue = filled(QueueConfig { max_length: Some(10), ..fair(NONE) }, "");
    for number in 0..6000 {
        // The tenant at the front of the turns always has a message.
        queue.publish_with("job", With { tenant: Some(number * (number % 2)), ..With::default() });
    }
    assert!(queue.stats().flow.tenants <= 1024, "{:?}", queue.stats().flow);
    queue.with(|shard, queue| shard.purge(queue));
    assert_eq!(queue.stats().flow.tenants, 0);
}

#[test]
fn tenants_beyond_what_memory_allows_wait_and_are_then_served() {
    let mut queue = filled(fair(NONE), "");
    queue.pressure.has_much_queue_state = true;
    for tenant in 0..5000 {
        queue.publish_with(&tenant.to_string(), With { tenant: Some(tenant), ..With::default() });
    }
    let flow = queue.stats().flow;
    assert_eq!((flow.tenants, flow.unindexed), (4096, 904));
    let consumer = queue.subscribe(100);
    let mut served = Vec::new();
    for _ in 0..60 {
        for delivery in consumer.deliveries() {
            served.push(body(&delivery).parse::<u32>().unwrap());
            queue.settle(&delivery, Outcome::Ack);
        }
    }
    assert_eq!(served, Vec::from_iter(0..5000));
}

#[test]
fn rate_is_named_when_tenants_that_have_used_theirs_keep_others_out() {
    let mut queue = filled(fair(rate(0.01)), "");
    queue.pressure.has_much_queue_state = true;
    let consumer = queue.subscribe(1);
    for tenant in 0..4097 {
        queue.publish_with("job", With { tenant: Some(tenant), ..With::default() });
        consumer.deliveries().iter().for_each(|delivery| queue.settle(delivery, Outcome::Ack));
    }
    let stats = queue.stats();
    assert_eq!((stats.ready, stats.flow.held_by), (1, Some(HeldBy::RateLimitPerKey)));
}

#[test]
fn time_held_back_is_counted_by_its_cause() {
    let mut queue = filled(limited(max_unacked(1)), "a1 a2");
    let consumer = queue.subscribe(0);
    let held = consumer.expect("a1");
    queue.advance(300);
    assert_eq!(queue.stats().flow.held_by, Some(HeldBy::MaxUnacked));
    queue.with(|shard, queue| shard.set_paused(queue, None, true)).unwrap();
    queue.settle(&held, Outcome::Ack);
    queue.advance(200);
    assert_eq!(bodies(&consumer.deliveries()), NOTHING);
    queue.with(|shard, queue| shard.set_paused(queue, None, false)).unwrap();
    consumer.expect("a2");
    queue.advance(1000);
    let stats = queue.stats();
    assert_eq!((stats.flow.held_by, stats.counters.held_back), (None, [200, 0, 300, 0, 0]));
}
