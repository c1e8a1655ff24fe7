use crossdock_tests::{Broker, Settings};
use serde_json::json;

use crate::support::api::Api;
use crate::support::remoting::Remoting;

fn add_signer(api: &Api, user: &str) {
    api.add_user(user, "");
    api.put(&format!("users/{user}/access-secret"), json!({ "secret": "secret" }));
}

#[test]
fn every_request_must_be_signed_with_the_current_secret() {
    let broker = Broker::start();
    let api = Api::of(&broker);
    add_signer(&api, "shop");
    let connect = || Remoting::connect(&broker).signing("shop", "secret");
    let (mut unsigned_later, mut outdated) = (connect(), connect());
    unsigned_later.send(0, "signed");
    outdated.send(0, "signed");

    unsigned_later.secret = None;
    unsigned_later.try_send(0, b"forged", &[]).assert_refused(16, "not signed");
    unsigned_later.secret = Some("secret".into());
    unsigned_later.try_send(0, b"a right guess", &[]).assert_refused(16, "not signed");
    assert!(unsigned_later.read().is_err(), "the connection is closed");
    api.put("users/shop/access-secret", json!({ "secret": "another" }));
    outdated.try_send(0, b"forged", &[]).assert_refused(16, "not signed");
    assert_eq!(api.get("topics/%2F/orders")["messages"], 2);
}

#[test]
fn client_without_credentials_is_the_user_that_the_setting_names_and_a_refusal_names_the_setting() {
    let mut broker = Broker::start();
    let api = Api::of(&broker);
    api.add_user("legacy", "administrator");
    api.permit("legacy", ["^orders$"; 3]);
    api.delete("users/guest");
    Remoting::connect(&broker).call(105, &[], b"").assert_refused(16, "rocketmq.anonymous_user");
    broker.await_log(&["rocketmq.anonymous_user"]);

    broker.settings = Settings::default().env("CROSSDOCK_ROCKETMQ__ANONYMOUS_USER", "legacy");
    broker.restart();
    let mut client = Remoting::connect(&broker);
    client.send(0, "allowed");
    client.topic = "other".into();
    client.try_send(0, b"", &[]).assert_refused(16, "refused for user 'legacy'");
}

#[test]
fn namespace_is_the_vhost_and_a_number_names_nothing_in_another() {
    let broker = Broker::start();
    let api = Api::of(&broker);
    let in_blue = || {
        let mut client = Remoting::connect(&broker);
        client.always.insert("ns".into(), "blue".into());
        client
    };
    in_blue().call(105, &[], b"").assert_refused(16, "no vhost 'blue'");
    api.put("vhosts/blue", json!({}));
    api.put("permissions/blue/guest", json!({ "configure": ".*", "write": ".*", "read": ".*" }));
    let number = in_blue().send(0, "blue").number();
    assert_eq!(api.get("topics/blue/orders")["messages"], 1);
    assert_eq!(in_blue().call(33, &[("offset", &number)], b"").texts(), ["blue"]);
    Remoting::connect(&broker).call(33, &[("offset", &number)], b"").assert_refused(22, "no message");
}

#[test]
fn user_who_may_not_read_a_topic_cannot_touch_its_messages_or_its_groups() {
    let broker = Broker::start();
    let api = Api::of(&broker);
    add_signer(&api, "stranger");
    api.permit("stranger", ["^other$"; 3]);
    let mut owner = Remoting::connect(&broker);
    let number = owner.send(0, "private").number();
    owner.join("a");

    let mut stranger = Remoting::connect(&broker).signing("stranger", "secret");
    stranger.join("b");
    assert_eq!(owner.call(38, &[], b"").json()["consumerIdList"], json!(["a"]));
    assert_eq!(stranger.call(206, &[], b"").json()["topicList"], json!([]));
    let fields =
        [("offset", &*number), ("queueOffset", "0"), ("commitOffset", "1"), ("key", "private"), ("clientId", "a")];
    for code in [11, 12, 14, 15, 30, 33, 36, 202, 208, 215, 222] {
        stranger.call(code, &fields, b"").assert_refused(16, "refused for user 'stranger'");
    }
    stranger.call(307, &fields, b"").assert_refused(206, "no such client");
}
