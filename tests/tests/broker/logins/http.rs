use std::net::TcpListener;

use crossdock_tests::stream::{self, StreamClient};
use crossdock_tests::{Broker, Settings};

use super::amqp;
use super::services::Web;
use crate::mqtt::device::*;
use crate::support::amqp10::{self, Amqp10};
use crate::support::api::Api;
use crate::support::stomp::{Stomp, dial};
use crate::support::{Client, assert_refused, numbered, table, wait};

/// It allows all that does not mention `secret`, to those whose password is `right`.
fn service() -> Web {
    Web::start(|_, request| match request.starts_with("/user") {
        true if request.contains("password=right") => "allow management".into(),
        true if request.contains("password=odd") => "<html>allow</html>".into(),
        false if !request.contains("secret") => "allow".into(),
        _ => "deny".into(),
    })
}

fn settings(url: &str, backends: &str) -> Settings {
    let urls = ["user", "vhost", "resource", "topic"].into_iter();
    let set = |settings: Settings, kind| {
        settings.env(&format!("CROSSDOCK_LOGINS__HTTP__{kind}_URL"), format!("{url}/{kind}"))
    };
    urls.fold(Settings::default().env("CROSSDOCK_LOGINS__BACKENDS", backends), set)
}

#[test]
fn the_service_is_asked_once_for_a_run_of_messages_which_stay_in_order() {
    let web = service();
    let broker = Broker::start_with(settings(&web.url, "internal,http"));
    assert!(["wrong", "odd"].iter().all(|password| amqp(&broker, "ann", password).is_err()));
    let ann = amqp(&broker, "ann", "right").unwrap();
    ann.bound_queue("all", "amq.topic", "#");
    let sent = numbered(0..300);
    let confirms: Vec<_> = sent
        .iter()
        .zip(["a", "b", "c"].iter().cycle())
        .map(|(text, key)| ann.begin_publish("amq.topic", key, text.as_str()).unwrap())
        .collect();
    assert!(confirms.into_iter().all(|confirm| wait(confirm).unwrap().is_ack()));
    assert_eq!(Client::connect(&broker).drain("all"), sent);
    assert_eq!(web.count(&["/topic", "permission=write"]), 3);
    assert_refused(wait(ann.begin_publish("amq.topic", "secret", "x").unwrap()), 403, "topic 'secret'");
}

#[test]
fn every_protocol_waits_for_the_service_and_obeys_it() {
    let web = service();
    let broker = Broker::start_with(settings(&web.url, "internal,http"));
    let guest = Client::connect(&broker);
    guest.bound_queue("all", "amq.topic", "#");
    guest.stream("log", table! {});
    guest.stream("secret", table! {});

    let login = Connect { username: Some("ann".into()), password: Some("right".into()), ..clean("meter") };
    let mut device = Device::connect(&broker, login);
    device.publish("open", "mqtt", QoS::ExactlyOnce);
    assert_eq!(device.offer(message("secret", "hidden", QoS::AtLeastOnce)), 0x87);
    assert_eq!(web.count(&["/user", "client_id=meter"]), 1);

    let mut stomp = Stomp::connect_with(&broker, "CONNECT\naccept-version:1.2\nlogin:ann\npasscode:right\n\n\0");
    stomp.send("/topic/open", &["stomp"]);

    let mut peer = Amqp10::log_in(dial(&broker, "amqp"), "PLAIN", "\0ann\0right", |_| ()).unwrap();
    let sender = peer.sender("/exchanges/amq.topic").unwrap();
    peer.publish(sender, &amqp10::message("amqp10")).unwrap();
    assert!(peer.sender("/exchanges/amq.topic/secret").is_err());
    assert_eq!(guest.drain("all"), ["mqtt", "stomp", "amqp10"]);

    let mut writer = StreamClient::log_in(broker.address("stream"), "ann", "right", 0).unwrap();
    assert!(writer.declare_publisher(1, "", "secret").is_err());
    writer.declare_publisher(1, "", "log").unwrap();
    writer.publish(1, 0, &[stream::entry(stream::data("x"))]).unwrap();
    writer.store_offset("log", "reader", 7);
    assert_eq!(writer.stored_offset("log", "reader").unwrap(), 7);

    let api = Api::as_user(&broker, "ann", "right");
    assert_eq!(api.column("rights", "vhost"), serde_json::json!(["/"]));
    assert_eq!([api.status("DELETE", "queues/%2F/secret"), api.status("DELETE", "queues/%2F/log")], [401, 204]);
}

#[test]
fn a_service_that_fails_refuses_the_connection_rather_than_dropping_its_session_or_will() {
    let web = Web::start(|_, request| {
        if request.contains("unlucky") && !request.starts_with("/user") && !request.starts_with("/vhost") {
            "error"
        } else {
            "allow"
        }
        .into()
    });
    let broker = Broker::start_with(settings(&web.url, "http"));
    let as_ann = |connect| Connect { username: Some("ann".into()), password: Some("right".into()), ..connect };
    let will = rmqtt_codec::v5::LastWill {
        qos: QoS::AtMostOnce,
        retain: false,
        topic: "unlucky".into(),
        message: "gone".into(),
        will_delay_interval_sec: None,
        correlation_data: None,
        message_expiry_interval: None,
        content_type: None,
        user_properties: Vec::new(),
        is_utf8_payload: None,
        response_topic: None,
    };
    let connects = [kept("lucky"), kept("unlucky"), Connect { last_will: Some(will), ..clean("meter") }];
    let codes = connects.map(|connect| Device::try_connect(&broker, as_ann(connect)).connack.reason_code as u8 == 0);
    assert_eq!(codes, [true, false, false]);
}

#[test]
fn an_account_with_the_same_name_gives_an_outside_user_nothing() {
    let web = service();
    let broker = Broker::start_with(settings(&web.url, "internal,http"));
    assert_eq!(Api::as_user(&broker, "guest", "right").status("GET", "users"), 401);
    let outsider = amqp(&broker, "guest", "right").unwrap();
    assert_refused(outsider.try_queue("secret", Default::default(), table! {}), 403, "configure");
}

#[test]
fn a_service_that_hangs_does_not_hold_up_the_brokers_own_users() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let settings = settings(&format!("http://{}", silent.local_addr().unwrap()), "http,internal");
    let broker = Broker::start_with(settings.env("CROSSDOCK_LOGINS__HTTP__TIMEOUT", "1h"));
    Client::connect(&broker).queue("jobs", table! {});
}

#[test]
fn one_back_end_checks_the_password_and_another_gives_the_rights() {
    let web = service();
    let broker = Broker::start_with(settings(&web.url, "internal,http+internal"));
    assert!(amqp(&broker, "ann", "right").is_err());
    let api = Api::of(&broker);
    api.add_user("ann", "");
    api.permit("ann", ["^secret$", "", ""]);
    amqp(&broker, "ann", "right").unwrap().queue("secret", table! {});
    assert_eq!(web.count(&["/resource"]), 0);
}
