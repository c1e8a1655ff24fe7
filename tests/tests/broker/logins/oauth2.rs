use std::io::{Read, Write};
use std::sync::{Arc, Mutex};

use crossdock_tests::{Broker, Settings, eventually};
use serde_json::{Value, json};

use super::amqp;
use super::services::{Signer, Web, now};
use crate::mqtt::device::*;
use crate::support::api::Api;
use crate::support::{assert_refused, table, wait};

const EVERYTHING: &str = "broker.configure:*/* broker.write:*/* broker.read:*/*";

struct Setup {
    broker: Broker,
    issuer: Web,
    signer: Signer,
    published: Arc<Mutex<Vec<Value>>>,
}

impl Setup {
    fn start() -> Self {
        let signer = Signer::new("first");
        let published = Arc::new(Mutex::new(vec![signer.jwk()]));
        let keys = published.clone();
        let issuer = Web::start(move |url, request| {
            let [jwks_uri, login, token] = ["keys", "login", "token"].map(|path| format!("{url}/{path}"));
            match request.split('?').next() {
                Some("/keys") => json!({ "keys": *keys.lock().unwrap() }),
                Some("/token") => json!({ "access_token": "made" }),
                _ => json!({ "jwks_uri": jwks_uri, "authorization_endpoint": login, "token_endpoint": token }),
            }
            .to_string()
        });
        let settings = Settings::default()
            .env("CROSSDOCK_LOGINS__BACKENDS", "internal,oauth2")
            .env("CROSSDOCK_LOGINS__OAUTH2__AUDIENCE", "broker")
            .env("CROSSDOCK_LOGINS__OAUTH2__ISSUER", &issuer.url)
            .env("CROSSDOCK_LOGINS__OAUTH2__CONSOLE_CLIENT_ID", "console");
        Self { broker: Broker::start_with(settings), issuer, signer, published }
    }

    fn claims(&self, changes: Value) -> Value {
        let mut claims =
            json!({ "sub": "ann", "aud": "broker", "iss": self.issuer.url, "scope": EVERYTHING, "exp": now() + 3600 });
        claims.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        claims
    }

    fn token(&self, changes: Value) -> String {
        self.signer.sign(&self.claims(changes))
    }
}

#[test]
fn only_a_fresh_token_of_the_issuer_for_this_broker_is_taken() {
    let it = Setup::start();
    let wrong = [
        json!({ "aud": "other" }),
        json!({ "iss": "https://other.example" }),
        json!({ "exp": now() - 1 }),
        json!({ "exp": "never" }),
        json!({ "nbf": now() + 3000 }),
        json!({ "sub": "" }),
        json!({ "scope": "other.read:*/*" }),
    ];
    for changes in wrong {
        assert!(amqp(&it.broker, "x", &it.token(changes.clone())).is_err(), "{changes}");
    }
    assert!(amqp(&it.broker, "x", &Signer::new("first").sign(&it.claims(json!({})))).is_err());
    let client = amqp(&it.broker, "x", &it.token(json!({ "scope": "broker.configure:%2F/{sub}-*" }))).unwrap();
    client.queue("ann-1", table! {});
    assert_refused(client.try_queue("bob-1", Default::default(), table! {}), 403, "user 'ann'");

    let token = it.token(json!({ "scope": "broker.tag:monitoring" }));
    let api = Api::as_user(&it.broker, "nobody", "").with("authorization", &format!("Bearer {token}"));
    assert_eq!(api.get("whoami")["tags"], json!(["monitoring"]));
}

#[test]
fn a_new_key_of_the_issuer_is_fetched() {
    let it = Setup::start();
    let second = Signer::new("second");
    let token = second.sign(&it.claims(json!({})));
    assert!(amqp(&it.broker, "x", &token).is_err());
    it.published.lock().unwrap().push(second.jwk());
    eventually("the new key to work", || amqp(&it.broker, "x", &token).ok());
}

#[test]
fn a_new_token_replaces_the_rights_and_the_expiry() {
    let it = Setup::start();
    let client = amqp(&it.broker, "x", &it.token(json!({}))).unwrap();
    client.queue("jobs", table! {});
    let mut inbox = client.consume("jobs", 0);
    let update = |changes| wait(client.connection.update_secret(it.token(changes).into(), "renewed".into()));
    update(json!({ "scope": "broker.write:*/*" })).unwrap();
    inbox.assert_cancelled();
    // On a slow machine it has expired when it arrives, which closes the connection too.
    let _ = update(json!({ "exp": now() + 2 }));
    eventually("the connection to end", || (!client.connection.status().connected()).then_some(()));

    let other = amqp(&it.broker, "x", &it.token(json!({}))).unwrap();
    let changed = wait(other.connection.update_secret(it.token(json!({ "sub": "bob" })).into(), "renewed".into()));
    assert_refused(changed, 530, "cannot change its user");
}

#[test]
fn an_mqtt_client_authenticates_again_with_auth() {
    let it = Setup::start();
    let first = it.token(json!({ "scope": "broker.write:*/*/old" }));
    let connect = Connect { auth_method: Some("JWT".into()), auth_data: Some(first.into()), ..clean("meter") };
    let mut device = Device::connect(&it.broker, connect);
    assert_eq!(device.connack.auth_method.as_deref(), Some("JWT"));
    assert_eq!(device.offer(message("new", "x", QoS::AtLeastOnce)), 0x87);

    let token = it.token(json!({}));
    let properties = [b"\x15\0\x03JWT\x16", &(token.len() as u16).to_be_bytes()[..], token.as_bytes()].concat();
    let sized = |bytes: &[u8]| [&[bytes.len() as u8 | 0x80, (bytes.len() >> 7) as u8], bytes].concat();
    device.socket.write_all(&[vec![0xF0], sized(&[vec![0x19], sized(&properties)].concat())].concat()).unwrap();
    let mut answer = [0; 10];
    device.socket.read_exact(&mut answer).unwrap();
    assert_eq!(&answer, b"\xF0\x08\0\x06\x15\0\x03JWT");
    assert_eq!(device.offer(message("new", "x", QoS::AtLeastOnce)), 0x10);
}

#[test]
fn the_console_is_sent_to_the_issuer_and_gets_its_token() {
    let it = Setup::start();
    let api = Api::as_user(&it.broker, "nobody", "");
    // The verifier and its challenge are those of RFC 7636's example.
    let verifier = "dBjftJeZ4CVP-mB92K27uhbUJU1p1r_wW1gFWFOEjXk";
    let body = json!({ "redirect_uri": "http://console/", "state": "s", "code": "c", "verifier": verifier });
    let url = api.post("sign-on", body.clone())["url"].as_str().unwrap().to_owned();
    assert!(
        url.starts_with(&format!("{}/login?", it.issuer.url)) && url.contains("challenge=E9Melhoa2OwvFrEMTJgu"),
        "{url}"
    );
    assert_eq!(api.post("sign-on/token", body)["token"], "made");
    assert_eq!(it.issuer.count(&["/token", "client_id=console", "code=c", verifier]), 1);
}
