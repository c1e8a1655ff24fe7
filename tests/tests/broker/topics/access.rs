use crossdock_tests::Broker;
use ring::hmac;
use serde_json::json;

use super::RESTARTS;
use super::rocket::*;
use crate::support::api::{Api, PASSWORD};

fn signed(broker: &Broker, user: &str, secret: &str) -> Rocket {
    const DATE: &str = "20260131T120000Z";
    let signature =
        hmac::sign(&hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, secret.as_bytes()), DATE.as_bytes());
    let hex: String = signature.as_ref().iter().map(|byte| format!("{byte:02X}")).collect();
    let header = format!("MQv2-HMAC-SHA1 Credential={user}, SignedHeaders=x-mq-date-time, Signature={hex}");
    Rocket::connect(broker).header("x-mq-date-time", DATE).header("authorization", &header)
}

fn sending(rocket: &Rocket) -> Code {
    rocket.try_send([message("")]).err().unwrap_or(Code::Ok)
}

#[test]
fn only_the_access_secret_signs_and_it_is_no_password() {
    for restart in RESTARTS {
        let mut broker = Broker::start();
        let api = Api::of(&broker);
        api.add_user("shop", "management");
        api.permit("shop", [".*"; 3]);
        assert_eq!(api.status("GET", "users/shop/access-secret"), 404);
        let secret = api.call("PUT", "users/shop/access-secret", json!({})).1["secret"].as_str().unwrap().to_owned();
        api.put("users/shop", json!({ "tags": "monitoring" }));

        restart(&mut broker);
        let (api, rocket) = (Api::of(&broker), signed(&broker, "shop", &secret));
        assert_eq!(sending(&rocket), Code::Ok);
        for stranger in
            [signed(&broker, "shop", PASSWORD), signed(&broker, "nobody", &secret), rocket.header("authorization", "x")]
        {
            let codes = [sending(&stranger), stranger.try_receive(1).unwrap_err(), stranger.as_producer(true).code];
            assert_eq!(codes, [Code::Unauthorized; 3]);
        }
        assert_eq!(Api::as_user(&broker, "shop", &secret).status("GET", "whoami"), 401);
        assert_eq!(Api::as_user(&broker, "shop", PASSWORD).status("GET", "users/shop/access-secret"), 401);
        assert!(!format!("{}{}", api.get("users"), broker.log()).contains(&secret));
        api.delete("users/shop/access-secret");
        assert_eq!(sending(&rocket), Code::Unauthorized);
    }
}

#[test]
fn secret_goes_with_its_user() {
    let mut broker = Broker::start();
    let api = Api::of(&broker);
    api.add_user("shop", "");
    api.put("users/shop/access-secret", json!({ "secret": "from the old broker" }));
    assert_eq!(api.get("users/shop/access-secret")["secret"], "from the old broker");
    api.delete("users/shop");
    assert_eq!(api.call("PUT", "users/shop/access-secret", json!({})).0, 404);
    api.add_user("shop", "");
    broker.crash_and_restart();
    assert_eq!(Api::of(&broker).status("GET", "users/shop/access-secret"), 404);
}

#[test]
fn guest_signs_with_guest_only_while_that_is_its_password() {
    let broker = Broker::start();
    let (guest, anonymous) = (signed(&broker, "guest", "guest"), signed(&broker, "", ""));
    assert_eq!([sending(&guest), sending(&anonymous)], [Code::Ok; 2]);
    Api::of(&broker).put("users/guest", json!({ "password": PASSWORD }));
    assert_eq!([sending(&guest), sending(&anonymous)], [Code::Unauthorized; 2]);
}

#[test]
fn permissions_are_matched_against_the_topic() {
    let broker = Broker::start();
    let api = Api::of(&broker);
    ["orders", "invoices"].iter().for_each(|topic| api.put(&format!("topics/%2F/{topic}"), json!({})));
    api.add_user("shop", "");
    api.permit("shop", ["", "^(orders|new)$", "^invoices$"]);
    api.put("users/shop/access-secret", json!({ "secret": "key" }));

    let orders = signed(&broker, "shop", "key");
    let (invoices, new) = (orders.topic("invoices"), orders.topic("new"));
    assert_eq!([&orders, &invoices, &new].map(sending), [Code::Ok, Code::Forbidden, Code::Forbidden]);
    assert_eq!(orders.try_receive(1).unwrap_err(), Code::Forbidden);
    invoices.assert_silent();
}

#[test]
fn namespace_is_a_vhost_from_the_resource_or_the_header() {
    let broker = Broker::start();
    let (api, rocket) = (Api::of(&broker), Rocket::connect(&broker));
    api.put("vhosts/shop", json!({}));
    api.put("permissions/shop/guest", json!({ "configure": ".*", "write": ".*", "read": ".*" }));
    rocket.namespace("shop").send(message("inside"));
    rocket.assert_silent();
    rocket.header("x-mq-namespace", "shop").expect("inside");

    let lost = rocket.header("x-mq-namespace", "nowhere");
    assert_eq!([sending(&lost), lost.as_producer(false).code, lost.as_consumer().code], [Code::Forbidden; 3]);
}
