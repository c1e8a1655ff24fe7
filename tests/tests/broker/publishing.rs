//! Confirms, returns, transactions and direct reply-to.

use std::collections::BTreeSet;

use crossdock_tests::{Broker, eventually_eq};
use lapin::options::{BasicConsumeOptions, QueueDeclareOptions};

use crate::support::wire::{NO_PROPERTIES, Wire, content, method, publish, reply};
use crate::support::{Client, Message, table, wait};

const REPLY_TO: &str = "amq.rabbitmq.reply-to";

#[test]
fn each_publish_is_confirmed_exactly_once_wherever_it_goes() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.queue("durable", table! {});
    client.try_queue("transient", QueueDeclareOptions::default(), table! {}).unwrap();
    let mut wire = Wire::connect(&broker);
    wire.send(method!(1, Confirm::Select));
    reply!(wire, Confirm::SelectOk);
    let persistent = [0x10, 0, 2];
    wire.send(["durable", "transient", "nowhere"].map(|queue| publish(queue, &persistent, b"x")).concat().repeat(200));

    let mut open: BTreeSet<u64> = (1..=600).collect();
    while !open.is_empty() {
        let ack = reply!(wire, Basic::Ack);
        assert!(open.remove(&ack.delivery_tag), "{} was confirmed twice or never sent", ack.delivery_tag);
        open.retain(|&tag| !ack.multiple || tag > ack.delivery_tag);
    }
    assert_eq!((client.depth("durable"), client.depth("transient")), (200, 200));
}

#[test]
fn unroutable_mandatory_message_comes_back_before_its_confirm() {
    let broker = Broker::start();
    let mut wire = Wire::connect(&broker);
    wire.send(method!(1, Confirm::Select { nowait: true }));
    wire.send(method!(1, Basic::Publish { exchange: "amq.direct", routing_key: "nobody", mandatory: true }));
    wire.send(content(NO_PROPERTIES, b"letter"));

    let returned = reply!(wire, Basic::Return);
    assert_eq!((returned.reply_code, returned.reply_text.as_str()), (312, "NO_ROUTE"));
    assert_eq!((returned.exchange.as_str(), returned.routing_key.as_str()), ("amq.direct", "nobody"));
    assert_eq!(wire.next_content().1, b"letter");
    assert_eq!(reply!(wire, Basic::Ack).delivery_tag, 1);
}

fn transaction(client: &Client) -> Client {
    let transaction = client.new_channel();
    wait(transaction.channel.tx_select()).unwrap();
    transaction
}

#[test]
fn publishes_appear_at_commit_and_never_after_rollback() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.queue("ledger", table! {});
    let tx = transaction(&client);
    tx.send("ledger", ["undone"]);
    wait(tx.channel.tx_rollback()).unwrap();
    tx.send("ledger", ["debit", "credit"]);
    assert_eq!(tx.depth("ledger"), 0);
    wait(tx.channel.tx_commit()).unwrap();
    tx.send("ledger", ["abandoned"]);
    tx.close_channel();

    assert_eq!(client.drain("ledger"), ["debit", "credit"]);
}

#[test]
fn rolled_back_ack_leaves_the_message_held() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.queue("ledger", table! {});
    client.send("ledger", ["kept", "settled"]);
    let tx = transaction(&client);
    tx.get("ledger").unwrap().ack();
    wait(tx.channel.tx_rollback()).unwrap();
    tx.get("ledger").unwrap().ack();
    wait(tx.channel.tx_commit()).unwrap();
    assert_eq!(client.depth("ledger"), 0);

    tx.close_channel();
    eventually_eq(|| client.drain("ledger"), ["kept"]);
}

#[test]
fn crash_keeps_a_committed_move_and_forgets_an_open_one() {
    let mut broker = Broker::start();
    let client = Client::connect(&broker);
    client.queue("from", table! {});
    client.queue("to", table! {});
    client.send("from", ["committed", "open"]);
    let tx = transaction(&client);
    let move_one = || {
        let message = tx.get("from").unwrap();
        tx.send("to", [message.text()]);
        message.ack();
    };
    move_one();
    wait(tx.channel.tx_commit()).unwrap();
    move_one();
    assert_eq!(tx.depth("to"), 1);

    broker.crash_and_restart();
    let client = Client::connect(&broker);
    assert_eq!(client.drain("from"), ["open"]);
    assert_eq!(client.drain("to"), ["committed"]);
}

#[test]
fn direct_replies_find_their_own_caller() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.queue("service", table! {});
    let no_ack = BasicConsumeOptions { no_ack: true, ..Default::default() };
    let callers = ["ada", "bob"].map(|name| {
        let caller = Client::connect(&broker);
        let replies = caller.subscribe(REPLY_TO, no_ack, table! {}).unwrap();
        caller.send("service", [Message::new(name).with(|properties| properties.with_reply_to(REPLY_TO.into()))]);
        (name, replies)
    });

    for request in client.consume("service", 0).take(2).iter().rev() {
        let address = request.properties.reply_to().as_ref().unwrap();
        client.send(address.as_str(), [format!("hello {}", request.text())]);
    }
    for (name, mut replies) in callers {
        assert_eq!(replies.next().text(), format!("hello {name}"));
    }
}
