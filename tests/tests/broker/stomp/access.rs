//! Vhosts and permissions.

use std::fs;

use crossdock_tests::{Broker, Settings};
use serde_json::json;
use tempfile::NamedTempFile;

use crate::support::stomp::{Stomp, dial, frame};

const ANN: &str = "CONNECT\naccept-version:1.2\nhost:shop\nlogin:ann\npasscode:a:b\\c\n\n\0";

fn start() -> Broker {
    let own = "^(stomp-subscription-.*|ann\\..*|amq\\.topic|amq\\.default)$";
    let definitions = json!({
        "vhosts": [{ "name": "shop" }],
        "users": [{ "name": "ann", "password": "a:b\\c", "tags": [] }],
        "permissions": [{ "user": "ann", "vhost": "shop", "configure": own, "write": own, "read": own }],
        "topic_permissions": [
            { "user": "ann", "vhost": "shop", "exchange": "amq.topic", "write": "^ann\\.", "read": "^ann\\." }
        ],
    });
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, definitions.to_string()).unwrap();
    Broker::start_with(Settings::default().env("CROSSDOCK_HTTP__DEFINITIONS", file.path().display()))
}

#[test]
fn user_can_do_what_the_permissions_name() {
    let broker = start();
    let mut client = Stomp::connect_with(&broker, ANN);
    client.subscribe("/topic/ann.#");
    client.call("SEND\ndestination:/topic/ann.a\nreply-to:/temp-queue/r\nuser-id:ann", "ping");
    let request = client.message("ping");
    client.send(request.header("reply-to"), &["pong"]);
    client.message("pong");
    client.send("/queue/ann.jobs", &["job"]);
}

#[test]
fn user_can_do_nothing_else() {
    let broker = start();
    for head in [
        "SEND\ndestination:/topic/bob.a",
        "SEND\ndestination:/exchange/amq.topic/bob.a",
        "SEND\ndestination:/exchange/amq.fanout",
        "SEND\ndestination:/queue/bob.jobs",
        "SUBSCRIBE\nid:1\ndestination:/topic/#",
        "SUBSCRIBE\nid:1\ndestination:/exchange/amq.topic/bob.a",
        "SUBSCRIBE\nid:1\ndestination:/topic/ann.a\nx-queue-name:bob.inbox",
    ] {
        let mut client = Stomp::connect_with(&broker, ANN);
        client.write(frame(head, ""));
        assert_eq!(client.error("ann").header("message"), "access_refused", "{head}");
    }
    let mut client = Stomp::over(dial(&broker, "stomp"));
    client.write(ANN.replace("shop", "/"));
    assert_eq!(client.error("ann").header("message"), "Bad CONNECT");
}
