//! Logging in, versions, heart-beats and the end of a connection.

use std::io::{BufRead, Read, Write};
use std::net::Shutdown;

use crossdock_tests::{Broker, Settings};
use serde_json::json;

use crate::support::api::Api;
use crate::support::stomp::{CONNECT, Stomp, dial, frame};

fn greet(broker: &Broker, head: &str) -> Stomp {
    let mut client = Stomp::over(dial(broker, "stomp"));
    client.write(format!("{head}\n\n\0"));
    client
}

#[test]
fn highest_common_version_is_used() {
    let broker = Broker::start();
    for (head, version) in [("CONNECT", "1.0"), ("STOMP\naccept-version:1.0,1.1,2.0", "1.1")] {
        assert_eq!(greet(&broker, head).expect("CONNECTED").header("version"), version);
    }
    assert_eq!(greet(&broker, "CONNECT\naccept-version:2.0").error("1.2").header("version"), "1.0,1.1,1.2");
}

#[test]
fn bad_logins_are_refused_and_their_passwords_not_logged() {
    let broker = Broker::start_with(Settings::default().env("CROSSDOCK_LOG__LEVEL", "debug"));
    greet(&broker, "CONNECT\nlogin:guest\npasscode:hunter2").error("guest");
    greet(&broker, "CONNECT\nlogin:guest\npasscode hunter2").error("colon");
    greet(&broker, "CONNECT\nhost:elsewhere").error("elsewhere");
    greet(&broker, "CONNECT\nheart-beat:1000").error("heart-beat");
    greet(&broker, "SEND\ndestination:/queue/q").error("CONNECT");
    assert!(!broker.log().contains("hunter2"));
}

#[test]
fn vhost_for_clients_without_one_can_be_set() {
    let broker = Broker::start_with(Settings::default().env("CROSSDOCK_STOMP__VHOST", "shop"));
    greet(&broker, "CONNECT").error("shop");
    Stomp::connect(&broker);
}

#[test]
fn headers_are_escaped_as_each_version_has_it() {
    let broker = Broker::start();
    let mut clients = ["1.0", "1.1", "1.2"]
        .map(|version| Stomp::connect_with(&broker, &format!("CONNECT\naccept-version:{version}\n\n\0")));
    clients.iter_mut().for_each(|client| client.subscribe("/topic/t"));
    clients[0].call("SEND\ndestination:/topic/t\npath: c:\\new", "");
    clients[2].call("SEND\ndestination:/topic/t\npath:a\\rb\\nc", "");
    let seen = clients.map(|mut client| [(); 2].map(|()| client.message("").header("path").to_owned()));
    assert_eq!(seen, [["c:\\new", "a\rb\\nc"], ["c\\c\\\\new", "a\rb\\nc"], ["c\\c\\\\new", "a\\rb\\nc"]]);
}

#[test]
fn heart_beats_are_sent_and_missed() {
    let broker = Broker::start();
    let mut client = greet(&broker, "CONNECT\naccept-version:1.2\nheart-beat:10,1200");
    assert_eq!(client.expect("CONNECTED").header("heart-beat"), "1200,1000");
    assert_eq!(client.stream.fill_buf().unwrap()[0], b'\n');
    client.error("heart-beats");
}

#[test]
fn sender_that_never_pauses_gets_heart_beats() {
    let broker = Broker::start();
    let mut client = Stomp::connect_with(&broker, "CONNECT\naccept-version:1.2\nheart-beat:0,1000\n\n\0");
    let mut socket = client.stream.get_ref().try_clone().unwrap();
    let frames = frame("SEND\ndestination:/topic/t", "").repeat(100_000);
    let sender = std::thread::spawn(move || while socket.write_all(&frames).is_ok() {});
    assert_eq!(client.stream.fill_buf().unwrap()[0], b'\n');
    client.stream.get_ref().shutdown(Shutdown::Both).unwrap();
    sender.join().unwrap();
}

#[test]
fn client_that_writes_everything_at_once_and_half_closes_gets_its_receipts() {
    let broker = Broker::start();
    let mut client = Stomp::over(dial(&broker, "stomp"));
    client.write([CONNECT.as_bytes(), &frame("SEND\ndestination:/queue/q\npersistent:true\nreceipt:r", "")].concat());
    client.stream.get_ref().shutdown(Shutdown::Write).unwrap();
    client.expect("CONNECTED");
    assert_eq!(client.expect("RECEIPT").header("receipt-id"), "r");
}

#[test]
fn nothing_after_disconnect_counts() {
    let broker = Broker::start();
    let mut client = Stomp::connect(&broker);
    client
        .write([frame("DISCONNECT\nreceipt:bye", ""), frame("SEND\ndestination:/queue/q\nreceipt:late", "")].concat());
    let mut rest = String::new();
    client.stream.read_to_string(&mut rest).unwrap();
    assert_eq!(rest, "RECEIPT\nreceipt-id:bye\n\n\0");
}

#[test]
fn shutdown_is_announced() {
    let mut broker = Broker::start();
    let mut client = Stomp::connect(&broker);
    let listener = std::thread::spawn(move || client.error("shutting down").header("message").to_owned());
    assert!(broker.terminate().status.success());
    assert_eq!(listener.join().unwrap(), "connection_forced");
}

#[test]
fn each_mistake_is_named_with_the_receipt_of_its_frame() {
    let broker = Broker::start();
    for (head, mention) in [
        ("SEND", "destination"),
        ("SEND\ndestination:", "name"),
        ("SEND\ndestination:/nowhere/x", "/nowhere/x"),
        ("SEND\ndestination:/exchange/absent/k", "absent"),
        ("SEND\ndestination:/topic/t\npriority:256", "priority"),
        ("SEND\ndestination:/topic/t\nexpiration:-1", "expiration"),
        ("SEND\ndestination:/topic/t\npersistent:maybe", "persistent"),
        ("SEND\ndestination:/topic/t\nuser-id:admin", "admin"),
        ("SEND\ndestination:/topic/t\nmessage-id:1", "amqp-message-id"),
        ("SEND\ndestination:/topic/t\ntransaction:t", "transaction"),
        ("SEND\ndestination:/queue/q\nx-max-length:many", "x-max-length"),
        ("SUBSCRIBE\nid:1\ndestination:/amq/queue/absent", "absent"),
        ("SUBSCRIBE\nid:1\ndestination:/topic/t\nack:never", "ack"),
        ("SUBSCRIBE\ndestination:/topic/t\ndurable:true", "'id'"),
        ("SUBSCRIBE\nid:/temp-queue/a\ndestination:/topic/t", "/temp-queue/"),
        ("UNSUBSCRIBE\nid:1", "no subscription"),
        ("ACK", "'id'"),
        ("NACK\nid:nothing", "nothing"),
        ("ABORT\ntransaction:t", "transaction"),
        ("CONNECT", "already"),
    ] {
        let mut client = Stomp::connect(&broker);
        client.write(frame(&format!("{head}\nreceipt:r"), ""));
        assert_eq!(client.error(mention).header("receipt-id"), "r", "{head}");
    }
}

#[test]
fn login_may_be_escaped_or_not() {
    let broker = Broker::start();
    let api = Api::of(&broker);
    for (password, sent) in [("blue:moon", r"blue\cmoon"), ("blue:moon", "blue:moon"), (r"old\new", r"old\new")] {
        api.put("users/ada", json!({ "password": password, "tags": "" }));
        api.permit("ada", [".*"; 3]);
        for command in ["CONNECT", "STOMP"] {
            greet(&broker, &format!("{command}\naccept-version:1.2\nlogin:ada\npasscode:{sent}")).expect("CONNECTED");
        }
    }
}

#[test]
fn host_that_names_the_machine_means_the_default_vhost() {
    let broker = Broker::start();
    for host in ["localhost", "127.0.0.1", r"localhost\c61613", "mq.example.org"] {
        greet(&broker, &format!("CONNECT\naccept-version:1.2\nhost:{host}")).expect("CONNECTED");
    }
    let api = Api::of(&broker);
    api.put("vhosts/shop.eu", json!({}));
    api.put("permissions/shop.eu/guest", json!({ "configure": ".*", "write": ".*", "read": ".*" }));
    greet(&broker, "CONNECT\nhost:shop.ue").error("shop.ue");
}
