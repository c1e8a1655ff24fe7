use crossdock_tests::{Broker, eventually_eq};
use serde_json::json;
use tonic::Code;

use super::caller::{Caller, assert_status};
use crate::support::api::{Api, PASSWORD};

#[test]
fn each_call_logs_in_and_is_held_to_its_permissions() {
    let broker = Broker::start();
    let (api, guest) = (Api::of(&broker), Caller::connect(&broker));
    api.add_user("app", "");
    api.permit("app", ["^app\\.", "", ""]);
    api.put("vhosts/shop", json!({}));
    let app = guest.as_user("app", PASSWORD);
    let declare = |caller: &Caller, name| caller.try_queue(name, json!({}));

    assert!(app.queue("app.jobs").created);
    assert_status(declare(&app, "other"), Code::PermissionDenied, "configure access");
    assert_status(declare(&app.with("vhost", "shop"), "app.jobs"), Code::PermissionDenied, "vhost 'shop'");
    assert_status(declare(&guest.with("vhost", "nowhere"), "q"), Code::NotFound, "vhost 'nowhere'");
    assert_status(declare(&guest.as_user("app", "wrong"), "app.jobs"), Code::Unauthenticated, "wrong name or password");
    assert_status(declare(&guest.with("authorization", "Digest x"), "q"), Code::Unauthenticated, "Basic");
    let log = broker.log();
    assert!(log.lines().any(|line| line.contains(r#"user="app" vhost="/""#) && line.contains("configure access")));
    assert!(log.contains("login refused") && !log.contains(PASSWORD));
}

#[test]
fn connection_is_listed_and_counted_once() {
    let broker = Broker::start();
    let api = Api::of(&broker);
    api.put("vhost-limits/%2F/max-connections", json!({ "value": 1 }));
    let first = Caller::connect(&broker);
    assert_eq!(["a", "b", "c"].map(|name| first.queue(name).created), [true; 3]);
    let listed = api.get("connections");
    assert_eq!((listed.as_array().unwrap().len(), &listed[0]["protocol"]), (1, &json!("gRPC")));
    assert!(listed[0]["recv_oct"].as_u64() > Some(0), "{listed}");

    let second = Caller::connect(&broker);
    assert_status(second.try_queue("a", json!({})), Code::ResourceExhausted, "connection limit");
    drop(first);
    eventually_eq(|| api.get("connections"), json!([]));
    second.queue("a");
}
