//! ACK, NACK and prefetch.

use crossdock_tests::Broker;

use crate::support::stomp::{Frame, Stomp, frame};
use crate::support::{Client, NOTHING, table};

/// A subscriber that holds the messages a, b and c of the queue q.
fn holding(broker: &Broker, mode: &str) -> (Stomp, [Frame; 3]) {
    let mut client = Stomp::connect(broker);
    client.send("/queue/q", &["a", "b", "c"]);
    client.subscribe(&format!("/queue/q\nack:{mode}"));
    let messages = ["a", "b", "c"].map(|text| client.message(text));
    (client, messages)
}

fn left_after(mut client: Stomp, broker: &Broker) -> Vec<String> {
    client.call("DISCONNECT", "");
    assert!(client.read().is_none());
    Client::connect(broker).drain("q")
}

#[test]
fn client_mode_is_cumulative_and_client_individual_is_not() {
    let broker = Broker::start();
    for (mode, left) in [("client", &["c"][..]), ("client-individual", &["a", "c"])] {
        let (mut client, [_, b, _]) = holding(&broker, mode);
        client.call(&format!("ACK\nid:{}", b.header("ack")), "");
        assert_eq!(left_after(client, &broker), left);
    }
    let (client, [a, ..]) = holding(&broker, "auto");
    assert_eq!((a.get("ack"), left_after(client, &broker).len()), (None, 0));
}

#[test]
fn older_versions_acknowledge_by_message_id() {
    let broker = Broker::start();
    let mut client = Stomp::connect_with(&broker, "CONNECT\n\n\0");
    client.send("/queue/q", &["a"]);
    client.call("SUBSCRIBE\ndestination:/queue/q\nack:client", "");
    let message = client.message("a");
    assert_eq!([message.get("ack"), message.get("subscription")], [None; 2]);
    client.call(&format!("ACK\nmessage-id:{}", message.header("message-id")), "");
    client.call("UNSUBSCRIBE\ndestination:/queue/q", "");
    assert_eq!(left_after(client, &broker), NOTHING);
}

#[test]
fn nack_requeues_or_dead_letters_within_the_prefetch() {
    let broker = Broker::start();
    let (amqp, mut client) = (Client::connect(&broker), Stomp::connect(&broker));
    amqp.queue_with_dead_letters("q", table! {});
    client.send("/amq/queue/q", &["a", "b"]);
    client.subscribe("/amq/queue/q\nack:client-individual\nprefetch-count:1");
    let first = client.message("a");
    client.call(&format!("NACK\nid:{}", first.header("ack")), "");
    let again = client.message("a");
    assert_eq!([first.header("redelivered"), again.header("redelivered")], ["false", "true"]);
    client.call(&format!("NACK\nid:{}\nrequeue:false", again.header("ack")), "");
    client.message("b");

    client.call("SUBSCRIBE\nid:2\ndestination:/amq/queue/dead", "");
    assert_eq!(client.message("a").header("x-first-death-reason"), "rejected");
}

#[test]
fn acknowledgement_in_a_transaction_counts_only_once_committed() {
    let broker = Broker::start();
    let (mut client, [a, b, c]) = holding(&broker, "client-individual");
    for (message, end) in [(&a, "ABORT"), (&b, "COMMIT"), (&c, "ABORT"), (&c, "COMMIT")] {
        client.call("BEGIN\ntransaction:t", "");
        client.call(&format!("ACK\nid:{}\ntransaction:t", message.header("ack")), "");
        client.call(&format!("{end}\ntransaction:t"), "");
    }
    assert_eq!(left_after(client, &broker), ["a"]);
}

#[test]
fn held_message_can_be_acknowledged_after_unsubscribing() {
    let broker = Broker::start();
    let (mut client, [_, b, _]) = holding(&broker, "client");
    client.call("UNSUBSCRIBE\nid:1", "");
    client.subscribe("/topic/same-id-again");
    client.call(&format!("ACK\nid:{}", b.header("ack")), "");
    assert_eq!(left_after(client, &broker), ["c"]);
}

#[test]
fn id_works_once_and_only_on_its_own_connection() {
    let broker = Broker::start();
    let (mut first, [a, b, _]) = holding(&broker, "client-individual");
    first.call(&format!("ACK\nid:{}", a.header("ack")), "");
    first.write(frame(&format!("ACK\nid:{}", a.header("ack")), ""));
    first.error(a.header("ack"));

    let mut second = Stomp::connect(&broker);
    second.subscribe("/queue/q\nack:client-individual");
    second.message("b");
    second.message("c");
    second.write(frame(&format!("ACK\nid:{}", b.header("ack")), ""));
    second.error(b.header("ack"));
    assert_eq!(Client::connect(&broker).drain("q"), ["b", "c"]);
}

#[test]
fn unsubscribing_in_a_flood_loses_nothing() {
    let broker = Broker::start();
    let mut client = Stomp::connect(&broker);
    client.write(frame("SEND\ndestination:/queue/q", [0; 1000]).repeat(5000));
    client.subscribe("/queue/q");
    client.call("UNSUBSCRIBE\nid:1", "");
    let received = client.early.len();
    client.call("DISCONNECT", "");
    assert_eq!((client.early.len(), Client::connect(&broker).depth("q") as usize), (received, 5000 - received));
}

#[test]
fn ack_may_repeat_the_headers_of_its_message() {
    let broker = Broker::start();
    let (mut client, [a, ..]) = holding(&broker, "client");
    let headers: String = a.headers.iter().map(|(name, value)| format!("{name}:{value}\n")).collect();
    client.write(format!("ACK\n{headers}id:{}\nreceipt:r\n\n\0", a.header("ack")));
    client.expect("RECEIPT");
    assert_eq!(left_after(client, &broker), ["b", "c"]);
}
