//! AMQP 1.0, beyond what `conformance/` asks of every protocol.

mod connecting;
mod flow;
mod messages;
mod outcomes;
mod transactions;

use crossdock_tests::Broker;
use lapin::types::FieldTable;

use crate::support::Client;
use crate::support::amqp10::Amqp10;

/// A broker with the queue `jobs`, and a client of each version of AMQP.
fn start(arguments: FieldTable) -> (Broker, Client, Amqp10) {
    let broker = Broker::start();
    let old = Client::connect(&broker);
    old.queue("jobs", arguments);
    let new = Amqp10::connect(&broker);
    (broker, old, new)
}

#[track_caller]
fn assert_refused<T>(outcome: Result<T, String>, mention: &str) {
    let Err(refusal) = outcome else { panic!("accepted, where '{mention}' was due") };
    assert!(refusal.contains(mention), "{refusal}");
}
