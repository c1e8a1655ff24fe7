//! A link has no right that its author lacks, and shows no password.

use crossdock_tests::{Broker, eventually};
use serde_json::{Value, json};

use super::{LOCAL_URI, PATH, await_depth, await_failure, await_state, shovel};
use crate::support::api::{Api, PASSWORD};
use crate::support::{Client, table};

/// A policymaker who may do everything but read the queue "in", which has one message.
fn policymaker(broker: &Broker) -> Api {
    let admin = Api::of(broker);
    let client = Client::connect(broker);
    admin.add_user("maker", "policymaker");
    admin.permit("maker", [".*", ".*", "^(out|news)$"]);
    client.queue("in", table! {});
    client.send("in", ["private"]);
    Api::as_user(broker, "maker", PASSWORD)
}

#[test]
fn shovel_reads_only_what_its_author_may_and_cannot_borrow_guest() {
    let mut broker = Broker::start();
    let policymaker = policymaker(&broker);
    let by_name = format!("amqp://localhost:{}", broker.address("amqp").port());
    let anonymous = format!("amqp://anyone@{}?auth_mechanism=anonymous", broker.address("amqp"));
    for (from, mention) in [
        (&*by_name, "only an administrator's link"),
        ("amqp://guest:guest@/", "login refused"),
        (&anonymous, "only an administrator's link"),
        (LOCAL_URI, "read access to queue 'in'"),
    ] {
        let mut body = shovel(from, LOCAL_URI, json!({ "x-author": "guest" }));
        body["author"] = "guest".into();
        policymaker.put(PATH, body);
        await_failure(&policymaker, mention);
    }

    let exported = Api::of(&broker).get("definitions");
    Api::of(&broker).post("definitions", exported);
    broker.restart();
    let admin = Api::of(&broker);
    let client = Client::connect(&broker);
    await_failure(&admin, "read access to queue 'in'");
    assert_eq!((client.depth("in"), &admin.get(PATH)["author"]), (1, &json!("maker")));
    admin.permit("maker", [".*"; 3]);
    await_depth(&client, "out", 1);
}

#[test]
fn federation_reads_only_what_its_author_may() {
    let broker = Broker::start();
    let policymaker = policymaker(&broker);
    let client = Client::connect(&broker);
    client.queue("news", table! {});
    let _inbox = client.consume("news", 0);
    let upstream = json!({ "value": { "uri": "amqp://guest:guest@/", "queue": "in" } });
    Api::of(&broker).put("parameters/federation-upstream/%2F/theirs", upstream);
    policymaker.put("parameters/federation-upstream/%2F/own", json!({ "value": { "uri": LOCAL_URI, "queue": "in" } }));
    policymaker.put("parameters/federation-upstream-set/%2F/set", json!({ "value": [{ "upstream": "theirs" }] }));
    let follow = |definition: Value| {
        policymaker.call("PUT", "policies/%2F/follow", json!({ "pattern": "^news$", "definition": definition })).0
    };

    assert_eq!(follow(json!({ "federation-upstream": "theirs" })), 401);
    assert_eq!(follow(json!({ "federation-upstream-set": "all" })), 401);
    for (definition, upstream) in
        [(json!({ "federation-upstream": "own" }), "own"), (json!({ "federation-upstream-set": "set" }), "theirs")]
    {
        assert!(follow(definition) < 300);
        eventually("the refusal", || {
            let link = &policymaker.get("federation-links")[0];
            (link["upstream"] == upstream && link["error"].as_str()?.contains("read access")).then_some(())
        });
    }
    assert_eq!(client.depth("in"), 1);
}

#[test]
fn password_is_masked_and_kept_only_for_its_own_host_user_and_author() {
    let near = Broker::start();
    let remote = Broker::start();
    let api = Api::of(&near);
    let policymaker = policymaker(&near);
    Api::of(&remote).add_user("link", "");
    api.put(PATH, shovel(&format!("amqp://link:{PASSWORD}@{}", remote.address("amqp")), LOCAL_URI, json!({})));
    let shown = api.get(PATH);
    assert!(![shown.to_string(), api.get("parameters").to_string()].iter().any(|text| text.contains(PASSWORD)));
    let masked = shown["value"]["src-uri"].as_str().unwrap();

    let elsewhere = masked.replace(&remote.address("amqp").to_string(), &near.address("amqp").to_string());
    for uri in [elsewhere, masked.replace("link:", "other:")] {
        assert_eq!(api.call("PUT", PATH, shovel(&uri, LOCAL_URI, json!({}))).0, 400, "{uri}");
    }
    let changed = shovel(masked, LOCAL_URI, json!({ "src-queue": "second" }));
    assert_eq!(policymaker.call("PUT", PATH, changed.clone()).0, 401);
    api.put(PATH, changed);
    eventually("the new source", || Client::connect(&remote).has_queue("second").then_some(()));
    await_state(&api, "running");
}

#[test]
fn set_cannot_point_the_login_of_another_at_a_queue_of_its_choice() {
    let broker = Broker::start();
    let policymaker = policymaker(&broker);
    let admin = Api::of(&broker);
    let client = Client::connect(&broker);
    admin.add_user("mover", "");
    client.queue("news", table! {});
    let _inbox = client.consume("news", 0);
    let uri = format!("amqp://mover:{}@{}", PASSWORD.replace(' ', "%20"), broker.address("amqp"));
    admin.put("parameters/federation-upstream/%2F/theirs", json!({ "value": { "uri": uri, "queue": "harmless" } }));
    let set = json!({ "value": [{ "upstream": "theirs", "queue": "in" }] });
    policymaker.put("parameters/federation-upstream-set/%2F/set", set);
    policymaker
        .put("policies/%2F/follow", json!({ "pattern": "^news$", "definition": { "federation-upstream-set": "set" } }));
    eventually("the refusal", || {
        policymaker.get("federation-links")[0]["error"].as_str()?.contains("guest").then_some(())
    });
    assert_eq!(client.depth("in"), 1);
}
