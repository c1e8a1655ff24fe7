use crossdock_grpc::rocketmq_v2::retry_policy::Strategy;
use crossdock_grpc::rocketmq_v2::settings::PubSub;
use crossdock_grpc::rocketmq_v2::{Address, Endpoints};
use crossdock_tests::{Broker, Settings};
use prost_types::Timestamp;

use super::rocket::*;
use super::{RESTARTS, quick};
use crate::support::api::Api;
use crate::support::numbered;

#[test]
fn message_arrives_as_it_was_sent() {
    let broker = Broker::start();
    let rocket = Rocket::connect(&broker);
    let sent = message("abc").tag("paid").key("order-7").key("two words").property("city", "Zürich").with(|system| {
        system.born_timestamp = Some(Timestamp { seconds: 1_700_000_000, nanos: 123_000_000 });
        (system.born_host, system.trace_context) = ("till-3".into(), Some("00-abc-01".into()));
    });
    assert_eq!(rocket.send(sent.clone()).message_id, sent.system().message_id);

    let got = rocket.expect("abc");
    assert_eq!((&got.user_properties, &*got.topic.as_ref().unwrap().name), (&sent.user_properties, "orders"));
    let given = |it: &SystemProperties| {
        (
            it.message_id.clone(),
            it.tag.clone(),
            it.keys.clone(),
            it.born_timestamp,
            it.born_host.clone(),
            it.trace_context.clone(),
        )
    };
    assert_eq!(given(got.system()), given(sent.system()));
    assert_eq!(
        (got.attempt(), got.system().queue_offset, got.system().message_type()),
        (1, Some(0), MessageType::Normal)
    );
    assert_eq!(got.system().body_digest.as_ref().unwrap().checksum, "900150983CD24FB0D6963F7D28E17F72");
}

#[test]
fn batch_gets_its_offsets_in_order_and_survives_restarts() {
    for restart in RESTARTS {
        let mut broker = Broker::start();
        let entries = Rocket::connect(&broker).try_send(numbered(0..500).into_iter().map(message)).unwrap();
        assert!(entries.iter().map(|entry| entry.offset).eq(0..500));

        restart(&mut broker);
        let rocket = Rocket::connect(&broker);
        assert_eq!(rocket.send(message("")).offset, 500);
        assert_eq!(texts(&rocket.take(501))[..500], numbered(0..500));
    }
}

#[test]
fn route_leads_back_to_the_address_that_the_client_used() {
    let broker = Broker::start();
    let endpoints = Endpoints { scheme: 3, addresses: vec![Address { host: "localhost".into(), port: 1 }] };
    let queues = Rocket::connect(&broker).route(Some(endpoints.clone())).message_queues;
    assert_eq!(
        queues.iter().map(|queue| queue.broker.clone().unwrap().endpoints).collect::<Vec<_>>(),
        [Some(endpoints)]
    );
    assert_eq!(Api::of(&broker).get("topics/%2F/orders")["retention_ms"], 72 * 3_600_000);
    assert_eq!(Rocket::connect(&broker).route(None).status.unwrap().code(), Code::IllegalAccessPoint);
}

#[test]
fn handshake_tells_the_limits_and_the_schedule() {
    let broker = Broker::start_with(quick());
    let rocket = Rocket::connect(&broker);
    let Some(PubSub::Publishing(publishing)) = rocket.as_producer(true).settings.unwrap().pub_sub else { panic!() };
    assert_eq!(publishing.max_body_size, 4 << 20);

    let policy = rocket.as_consumer().settings.unwrap().backoff_policy.unwrap();
    let Some(Strategy::CustomizedBackoff(delays)) = policy.strategy else { panic!() };
    assert_eq!((policy.max_attempts, delays.next.iter().map(|it| it.nanos / 1_000_000).collect()), (3, vec![100, 300]));
}

#[test]
fn topic_that_flushes_in_the_background_delivers_and_keeps_what_was_delivered() {
    let mut broker = Broker::start_with(Settings::default().env("CROSSDOCK_TOPICS__FLUSH", "background"));
    let rocket = Rocket::connect(&broker);
    rocket.send_all(numbered(0..3));
    assert_eq!(Api::of(&broker).get("topics/%2F/orders")["flush"], "background");
    assert_eq!(rocket.finish(3), numbered(0..3));

    broker.crash_and_restart();
    assert_eq!(Rocket::connect(&broker).group("late").finish(3), numbered(0..3));
}
