//! Receipts, transactions, and what a message keeps on its way.

use crossdock_tests::{Broker, eventually_eq};

use crate::support::stomp::{Stomp, frame};
use crate::support::{Client, Message, NOTHING, table};

#[test]
fn message_with_a_receipt_survives_a_crash_with_its_headers() {
    let mut broker = Broker::start();
    let mut client = Stomp::connect(&broker);
    client.call("SEND\ndestination:/queue/q\npersistent:true\nk:first\nk:second\ntype:order", "kept");
    client.call("SEND\ndestination:/queue/q", "transient");
    broker.crash_and_restart();

    let mut client = Stomp::connect(&broker);
    client.send("/queue/q", &["end"]);
    client.subscribe("/queue/q");
    let kept = client.message("kept");
    let names = ["k", "type", "persistent", "receipt"];
    assert_eq!(names.map(|name| kept.get(name)), [Some("first"), Some("order"), Some("true"), None]);
    client.message("end");
}

#[test]
fn receipts_keep_the_order_of_their_frames_and_precede_an_error() {
    let broker = Broker::start();
    let mut client = Stomp::connect(&broker);
    let heads =
        ["SEND\ndestination:/queue/q\npersistent:true", "SEND\ndestination:/topic/t", "SEND\ndestination:/queue/q"];
    let frames = (0..300).map(|number| frame(&format!("{}\nreceipt:{number}", heads[number % 3]), ""));
    client.write(frames.chain([frame("SEND", "")]).collect::<Vec<_>>().concat());
    for number in 0..300 {
        assert_eq!(client.expect("RECEIPT").header("receipt-id"), number.to_string());
    }
    client.error("destination");
}

#[test]
fn full_queue_gives_an_error_in_place_of_the_receipt() {
    let broker = Broker::start();
    let mut client = Stomp::connect(&broker);
    client.call("SEND\ndestination:/queue/q\nx-max-length:1\nx-overflow:reject-publish", "fits");
    client.write(
        [frame("SEND\ndestination:/queue/q\nreceipt:2", ""), frame("SEND\ndestination:/topic/t\nreceipt:3", "")]
            .concat(),
    );
    assert_eq!(client.error("full").header("receipt-id"), "2");
}

#[test]
fn transactions_are_independent_and_a_commit_survives_a_crash() {
    let mut broker = Broker::start();
    let mut client = Stomp::connect(&broker);
    for name in ["kept", "aborted", "open"] {
        client.call(&format!("BEGIN\ntransaction:{name}"), "");
        client.call(&format!("SEND\ndestination:/queue/q\npersistent:true\ntransaction:{name}"), name);
    }
    assert_eq!(Client::connect(&broker).drain("q"), NOTHING);
    client.call("ABORT\ntransaction:aborted", "");
    client.call("COMMIT\ntransaction:kept", "");
    client.write(frame("BEGIN\ntransaction:open", ""));
    client.error("already");
    broker.crash_and_restart();
    assert_eq!(Client::connect(&broker).drain("q"), ["kept"]);
}

#[test]
fn open_transactions_share_one_limit() {
    let broker = Broker::start();
    let (mut client, body) = (Stomp::connect(&broker), vec![0; 15 << 20]);
    for number in 0..9 {
        client.call(&format!("BEGIN\ntransaction:{number}"), "");
        client.write(frame(&format!("SEND\ndestination:/topic/t\ntransaction:{number}"), &body));
    }
    client.error("at most");
}

#[test]
fn priority_and_expiration_take_effect() {
    let broker = Broker::start();
    let mut client = Stomp::connect(&broker);
    client.call("SEND\ndestination:/queue/q\nx-max-priority:5\npriority:1\nexpiration:3600000", "low");
    client.call("SEND\ndestination:/queue/q\npriority:5\nexpiration:1", "expired");
    client.call("SEND\ndestination:/queue/q\npriority:4", "high");
    let amqp = Client::connect(&broker);
    eventually_eq(|| amqp.depth("q"), 2);
    client.subscribe("/queue/q");
    assert_eq!(client.message("high").header("priority"), "4");
    assert_eq!(client.message("low").header("expiration"), "3600000");
}

#[test]
fn amqp_and_stomp_answer_each_other() {
    let broker = Broker::start();
    let (amqp, mut stomp) = (Client::connect(&broker), Stomp::connect(&broker));
    amqp.queue("service", table! {});
    stomp.call("SUBSCRIBE\nid:q\ndestination:/queue/answers", "");
    stomp.call("SUBSCRIBE\nid:t\ndestination:/topic/answers", "");
    for (address, subscription) in
        [("/temp-queue/a", "/temp-queue/a"), ("/queue/answers", "q"), ("/topic/answers", "t")]
    {
        stomp.call(&format!("SEND\ndestination:/amq/queue/service\nreply-to:{address}\ncorrelation-id:a\\cb"), "ping");
        let request = amqp.get("service").unwrap();
        request.ack();
        let (address, id) = (request.properties.reply_to().clone(), request.properties.correlation_id().clone());
        amqp.publish("", address.unwrap().as_str(), Message::new("pong").with(|p| p.with_correlation_id(id.unwrap())));
        let answer = stomp.message("pong");
        assert_eq!((answer.header("subscription"), answer.header("correlation-id")), (subscription, "a\\cb"));
    }

    let request = Message::new("ping").header("n", 3).with(|properties| properties.with_reply_to("service".into()));
    amqp.publish("", "answers", request);
    let request = stomp.message("ping");
    assert_eq!(request.header("n"), "3");
    stomp.send(request.header("reply-to"), &["pong"]);
    assert_eq!(amqp.drain("service"), ["pong"]);
}
