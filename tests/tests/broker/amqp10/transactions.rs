use fe2o3_amqp_types::definitions::Role;
use fe2o3_amqp_types::messaging::{Accepted, DeliveryState, Outcome, Properties, Released, TargetArchetype};
use fe2o3_amqp_types::performatives::Attach;
use fe2o3_amqp_types::primitives::Array;
use fe2o3_amqp_types::transaction::{Coordinator, Declare, Discharge, TransactionId, TransactionalState};

use super::start;
use crate::support::amqp10::{Amqp10, encode, message};
use crate::support::{Client, table};

struct Transaction {
    coordinator: u32,
    id: TransactionId,
}

fn as_value(request: &impl serde::Serialize) -> Vec<u8> {
    [&b"\0\x53\x77"[..], &serde_amqp::to_vec(request).unwrap()].concat()
}

impl Transaction {
    fn declare(client: &mut Amqp10) -> Self {
        let target = Some(Box::new(TargetArchetype::Coordinator(Coordinator::default())));
        let coordinator = client.attach(Role::Sender, None, |attach| attach.target = target).unwrap().handle.0;
        let answer = client.transfer(coordinator, &as_value(&Declare { global_id: None }), None).unwrap();
        let DeliveryState::Declared(declared) = answer else { panic!("{answer:?}") };
        Self { coordinator, id: declared.txn_id }
    }

    fn state(&self, outcome: Option<Outcome>) -> DeliveryState {
        DeliveryState::TransactionalState(TransactionalState { txn_id: self.id.clone(), outcome })
    }

    /// Takes the next job, and posts `text` in its place. The consumer's link is gone before the transaction ends.
    fn work(client: &mut Amqp10, text: &str) -> Self {
        let this = Self::declare(client);
        let (receiver, sender) = (client.receiver("/queues/jobs", 1).unwrap(), client.sender("results").unwrap());
        let job = client.receive(receiver);
        client.settle(job.id, this.state(Some(Outcome::Accepted(Accepted {}))));
        client.detach(receiver);
        let answer = client.transfer(sender, &encode(&message(text)), Some(this.state(None))).unwrap();
        assert!(format!("{answer:?}").contains("Accepted"), "{answer:?}");
        this
    }

    fn discharge(&self, client: &mut Amqp10, fail: bool) -> String {
        let request = as_value(&Discharge { txn_id: self.id.clone(), fail: Some(fail) });
        format!("{:?}", client.transfer(self.coordinator, &request, None).unwrap())
    }
}

#[test]
fn work_takes_effect_at_the_commit_and_never_otherwise() {
    let (mut broker, old, mut client) = start(table! {});
    old.send("jobs", ["job"]);
    assert!(Transaction::work(&mut client, "rolled back").discharge(&mut client, true).starts_with("Accepted"));
    let abandoned = Transaction::work(&mut client, "abandoned");
    client.detach(abandoned.coordinator);
    let mut lost = Amqp10::connect(&broker);
    Transaction::work(&mut lost, "lost");
    drop(lost);

    let committed = Transaction::work(&mut client, "committed");
    assert_eq!([old.depth("jobs"), old.depth("results")], [0, 0]);
    assert!(committed.discharge(&mut client, false).starts_with("Accepted"));
    assert!(committed.discharge(&mut client, false).contains("UnknownId"));
    broker.crash_and_restart();
    let old = Client::connect(&broker);
    assert_eq!((old.drain("jobs"), old.drain("results")), (vec![], vec!["committed".into()]));
}

#[test]
fn transaction_with_a_refused_message_cannot_be_committed() {
    let (_broker, old, mut client) = start(table! {});
    old.send("jobs", ["job"]);
    let transaction = Transaction::work(&mut client, "half");
    let sender = client.sender("results").unwrap();
    client.transfer(sender, b"no message", Some(transaction.state(None))).unwrap();
    assert!(transaction.discharge(&mut client, false).contains("Rollback"));
    assert_eq!((old.drain("jobs"), old.drain("results")), (vec!["job".into()], vec![]));
}

#[test]
fn transaction_whose_queue_is_full_or_gone_at_the_commit_is_rolled_back_whole() {
    let (_broker, old, mut client) = start(table! {});
    old.queue("full", table! { "x-max-length" => 1, "x-overflow" => "reject-publish" });
    old.queue("gone", table! {});
    for (queue, reason) in [("full", "no room"), ("gone", "no longer has a queue")] {
        old.send("jobs", ["job"]);
        let transaction = Transaction::work(&mut client, "half");
        let sender = client.sender(queue).unwrap();
        client.transfer(sender, &encode(&message("other half")), Some(transaction.state(None))).unwrap();
        if queue == "full" {
            old.send("full", ["first"])
        } else {
            old.delete_queue("gone");
        }
        let answer = transaction.discharge(&mut client, false);
        assert!(answer.contains("Rollback") && answer.contains(reason), "{answer}");
        assert_eq!((old.drain("jobs"), old.drain("results")), (vec!["job".into()], vec![]));
    }
}

#[test]
fn message_with_its_own_address_declares_its_queue_or_fails_its_transaction() {
    let (_broker, old, mut client) = start(table! {});
    let relay = client.attach(Role::Sender, None, |_| ()).unwrap().handle.0;
    for (address, outcome) in
        [("new", "Accepted"), ("/queues/missing", "Rollback"), ("/exchanges/amq.fanout", "Rollback")]
    {
        let transaction = Transaction::declare(&mut client);
        let mut message = message(address);
        message.properties = Some(Properties { to: Some(address.into()), ..Properties::default() });
        client.transfer(relay, &encode(&message), Some(transaction.state(None))).unwrap();
        assert!(transaction.discharge(&mut client, false).contains(outcome), "{address}");
    }
    assert_eq!(old.drain("new"), ["new"]);
}

#[test]
fn jms_topic_needs_no_subscriber() {
    let (_broker, _, mut client) = start(table! {});
    let as_topic = |attach: &mut Attach| {
        let Some(TargetArchetype::Target(target)) = attach.target.as_deref_mut() else { unreachable!() };
        target.capabilities = Some(Array(vec!["topic".into()]));
    };
    let sender = client.attach(Role::Sender, Some("news"), as_topic).unwrap().handle.0;
    client.publish(sender, &message("alone")).unwrap();
    let transaction = Transaction::declare(&mut client);
    client.transfer(sender, &encode(&message("alone")), Some(transaction.state(None))).unwrap();
    assert!(transaction.discharge(&mut client, false).starts_with("Accepted"));
}

#[test]
fn jms_consumer_of_a_stream_gets_again_what_it_has_rolled_back_or_released() {
    let (_broker, old, mut client) = start(table! { "x-queue-type" => "stream" });
    let as_jms = |attach: &mut Attach| attach.source.as_mut().unwrap().capabilities = Some(Array(vec!["queue".into()]));
    let link = client.receiver_with("jobs", 2, as_jms).unwrap();
    client.round_trip().unwrap();
    old.send("jobs", ["a", "b", "c"]);
    let transaction = Transaction::declare(&mut client);
    let (first, second) = (client.receive(link), client.receive(link));
    client.settle(first.id, transaction.state(Some(Outcome::Accepted(Accepted {}))));
    client.settle(second.id, DeliveryState::Released(Released {}));
    transaction.discharge(&mut client, true);
    assert_eq!(client.drain(link, 10), ["a", "b", "c"]);
}
