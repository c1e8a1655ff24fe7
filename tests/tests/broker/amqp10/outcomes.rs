use fe2o3_amqp_types::definitions::Role;
use fe2o3_amqp_types::messaging::{DeliveryState, Modified, Properties, Released};
use fe2o3_amqp_types::performatives::Attach;
use fe2o3_amqp_types::primitives::{Array, Value};

use super::{assert_refused, start};
use crate::support::amqp10::{Amqp10, Message, message};
use crate::support::{Client, Field, table};

fn modified(is_undeliverable: bool, annotations: &[(&str, Value)]) -> DeliveryState {
    let annotations = annotations.iter().map(|(name, value)| ((*name).into(), value.clone())).collect();
    let [delivery_failed, undeliverable_here] = [true, is_undeliverable].map(Some);
    DeliveryState::Modified(Modified { delivery_failed, undeliverable_here, message_annotations: Some(annotations) })
}

#[test]
fn sender_hears_whether_each_message_was_taken() {
    let (_broker, old, mut client) = start(table! { "x-max-length" => 1, "x-overflow" => "reject-publish" });
    let relay = client.attach(Role::Sender, None, |_| ()).unwrap().handle.0;
    let mut send_to = |to: &str| {
        client.publish(relay, &Message { properties: Some(Properties::builder().to(to).build()), ..message(to) })
    };
    send_to("/queues/jobs").unwrap();
    assert_refused(send_to("/queues/jobs"), "amqp:resource-limit-exceeded");
    assert_refused(send_to("/exchanges/amq.direct/unbound"), "Released");
    assert_refused(send_to("/exchanges/none"), "amqp:not-found");

    let sender = client.sender("/queues/jobs").unwrap();
    old.delete_queue("jobs");
    assert_refused(client.publish(sender, &message("late")), "Released");
    assert_refused(client.try_receive(sender), "amqp:resource-deleted");
}

#[test]
fn annotations_of_a_modified_message_last_through_restarts_and_into_its_dead_letter() {
    let (mut broker, old, mut client) = start(table! {});
    old.queue(
        "work",
        table! { "x-queue-type" => "quorum", "x-dead-letter-exchange" => "", "x-dead-letter-routing-key" => "jobs" },
    );
    old.send("work", ["job", "other"]);
    let link = client.receiver("/queues/work", 1).unwrap();
    let first = client.receive(link);
    client.settle(first.id, modified(false, &[("x-opt-try", 1u8.into()), ("x-opt-why", "busy".into())]));
    client.round_trip().unwrap();
    old.await_disk();
    // The first restart reads them from the log, and the second from a checkpoint.
    broker.crash_and_restart();
    broker.restart();

    let mut client = Amqp10::connect(&broker);
    let link = client.receiver("/queues/work", 1).unwrap();
    let second = client.receive(link);
    client.settle(second.id, DeliveryState::Released(Released {}));
    client.grant(link, 2);
    let (third, other) = (client.receive(link), client.receive(link));
    assert_eq!((third.annotation("x-opt-try"), third.header().delivery_count), (Some(&Value::Ubyte(1)), 1));
    assert_eq!(other.annotation("x-opt-try"), None);

    client.settle(third.id, modified(true, &[("x-opt-why", "broken".into())]));
    let old = Client::connect(&broker);
    let dead = old.consume("jobs", 1).expect("job");
    assert_eq!((dead.number("x-opt-try"), dead.header("x-opt-why")), (Some(1), Some(&"broken".field())));
}

#[test]
fn annotations_over_the_limit_are_refused() {
    let (_broker, old, mut client) = start(table! {});
    old.send("jobs", ["job"]);
    let link = client.receiver("/queues/jobs", 1).unwrap();
    let job = client.receive(link);
    client.settle(job.id, modified(false, &[("x-opt-trace", "x".repeat(20_000).into())]));
    assert_refused(client.round_trip(), "at most 16384 bytes");
    assert_eq!(old.drain("jobs"), ["job"]);
}

#[test]
fn jms_consumer_sees_a_redelivery_in_a_queue_that_counts_no_attempts() {
    for (capability, expected) in [("queue", [0, 1]), ("other", [0, 0])] {
        let (_broker, old, mut client) = start(table! {});
        old.send("jobs", ["job"]);
        let capable = |attach: &mut Attach| {
            attach.source.as_mut().unwrap().capabilities = Some(Array(vec![capability.into()]));
        };
        let link = client.receiver_with("/queues/jobs", 2, capable).unwrap();
        let first = client.receive(link);
        client.settle(first.id, modified(false, &[]));
        assert_eq!([first, client.receive(link)].map(|it| it.header().delivery_count), expected);
    }
}
