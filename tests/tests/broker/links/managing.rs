//! Defining, listing and restarting links through the HTTP API.

use crossdock_tests::{Broker, eventually_eq};
use serde_json::json;

use super::{LOCAL_URI, PATH, await_depth, await_failure, federate, shovel};
use crate::support::api::{Api, PASSWORD};
use crate::support::{Client, table};

#[test]
fn failure_is_shown_without_the_password_and_a_restart_tries_again() {
    let near = Broker::start();
    let remote = Broker::start();
    let api = Api::of(&near);
    let uri = format!("amqp://link:{PASSWORD}@{}", remote.address("amqp"));
    api.put(PATH, shovel(&uri, LOCAL_URI, json!({ "reconnect-delay": 0 })));
    await_failure(&api, "ACCESS_REFUSED");
    let shown = api.get("shovels/vhost/%2F/move");
    assert_eq!((&shown["state"], &shown["src_uri"]), (&json!("terminated"), &json!(remote.amqp_url())));

    Api::of(&remote).add_user("link", "");
    api.delete("shovels/vhost/%2F/move/restart");
    eventually_eq(|| api.column("shovels/%2F", "state"), json!(["running"]));
    Client::connect(&near).exchange("news", "topic", table! {});
    federate(&near, &uri, json!({}));
    let link = api.get("federation-links")[0].clone();
    api.delete(&format!("federation-links/vhost/%2F/{}/any/restart", link["id"].as_str().unwrap()));
    eventually_eq(|| near.log().matches("a link is running").count(), 3);
    assert!(![shown.to_string(), link.to_string(), near.log()].iter().any(|text| text.contains(PASSWORD)));

    api.delete("shovels/vhost/%2F/move");
    assert_eq!(api.status("GET", PATH), 404);
}

#[test]
fn mistakes_are_refused_by_name() {
    let broker = Broker::start();
    let api = Api::of(&broker);
    for (path, body, mention) in [
        (PATH, shovel(LOCAL_URI, LOCAL_URI, json!({ "dest-qeueu": "x" })), "dest-qeueu"),
        (PATH, shovel("far", LOCAL_URI, json!({})), "src-uri"),
        (PATH, json!({ "value": 1 }), "must be an object"),
        ("parameters/federation-upstream/%2F/up", json!({ "value": { "uri": LOCAL_URI, "max-hops": 0 } }), "max-hops"),
        ("parameters/federation-upstream-set/%2F/set", json!({ "value": [{ "name": "up" }] }), "upstream"),
        ("parameters/federation-upstream-set/%2F/all", json!({ "value": [] }), "built in"),
        ("policies/%2F/p", json!({ "pattern": "", "definition": { "federation-upstream": 1 } }), "federation-upstream"),
    ] {
        let (status, answer) = api.call("PUT", path, body);
        assert!(status == 400 && answer["reason"].as_str().unwrap().contains(mention), "{status} {answer}");
    }
    assert_eq!(api.get("parameters"), json!([]));
}

#[test]
fn policymaker_reaches_only_their_own_vhosts() {
    let broker = Broker::start();
    let admin = Api::of(&broker);
    admin.put("vhosts/private", json!({}));
    admin.put("parameters/shovel/private/theirs", shovel("amqp:///private", "amqp:///private", json!({})));
    admin.add_user("maker", "policymaker");
    admin.add_user("viewer", "management");
    let [policymaker, viewer] = ["maker", "viewer"].map(|user| Api::as_user(&broker, user, PASSWORD));
    let with_files = format!("amqps://{}?cacertfile=ca.pem", broker.address("amqp"));

    assert_eq!(viewer.call("PUT", PATH, shovel(LOCAL_URI, LOCAL_URI, json!({}))).0, 401);
    assert_eq!(policymaker.call("PUT", PATH, shovel("amqp:///private", LOCAL_URI, json!({}))).0, 401);
    assert_eq!(policymaker.call("PUT", PATH, shovel(&with_files, LOCAL_URI, json!({}))).0, 401);
    let set = json!({ "value": [{ "upstream": "up", "uri": "amqp:///private" }] });
    assert_eq!(policymaker.call("PUT", "parameters/federation-upstream-set/%2F/set", set).0, 401);
    policymaker.put(PATH, shovel(&format!("amqp://maker:{PASSWORD}@/private"), LOCAL_URI, json!({})));
    await_failure(&policymaker, "access to vhost 'private' refused");
    assert_eq!(
        [policymaker.column("shovels", "name"), policymaker.column("parameters", "name")],
        [json!(["move"]), json!(["move"])]
    );
    assert_eq!([viewer.status("GET", "shovels"), viewer.status("DELETE", PATH)], [401, 401]);
}

#[test]
fn links_travel_in_definitions_outlast_changes_of_users_and_go_with_their_vhost() {
    let source = Broker::start();
    let mut broker = Broker::start();
    let api = Api::of(&source);
    api.put("vhosts/shop", json!({}));
    api.put("queues/shop/in", json!({ "durable": true, "arguments": { "x-max-length": 9 } }));
    api.put("parameters/shovel/shop/move", shovel("amqp:///shop", LOCAL_URI, json!({})));
    let definitions = api.get("definitions");

    let api = Api::of(&broker);
    api.post("definitions", definitions.clone());
    assert_eq!(api.get("parameters"), definitions["parameters"]);
    eventually_eq(|| api.column("shovels", "state"), json!(["running"]));
    api.add_user("unrelated", "");
    Client::try_connect(&format!("{}/shop", broker.amqp_url())).unwrap().confirming().send("in", ["moved"]);
    await_depth(&Client::connect(&broker), "out", 1);
    assert!(!broker.log().contains("a link has failed"));

    api.delete("vhosts/shop");
    eventually_eq(|| api.get("shovels"), json!([]));
    api.put("vhosts/shop", json!({}));
    broker.crash_and_restart();
    assert_eq!(Api::of(&broker).get("parameters"), json!([]));
}
