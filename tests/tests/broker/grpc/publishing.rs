use crossdock_grpc::v1::value::Kind;
use crossdock_grpc::v1::*;
use crossdock_tests::{Broker, Settings, eventually};
use lapin::types::AMQPValue;
use prost_types::Timestamp;
use serde_json::json;
use tonic::Code;
use tonic::codec::CompressionEncoding;

use super::caller::{Caller, answer, assert_status};
use super::traffic::{message, millis, texts, to_exchange, to_queue};
use crate::support::api::{Api, PASSWORD};
use crate::support::{Client, NOTHING, numbered, table};

fn value(kind: Kind) -> Value {
    Value { kind: Some(kind) }
}

fn with_every_field() -> Message {
    let time = Timestamp { seconds: 1_700_000_000, nanos: 0 };
    let inner =
        ValueTable { fields: [("null".into(), Value::default()), ("time".into(), value(Kind::Time(time)))].into() };
    let items = [Kind::Flag(true), Kind::Number(1.5), Kind::Binary(vec![0xff].into()), Kind::Table(inner)];
    let headers = [
        ("text", Kind::Text("ü".into())),
        ("integer", Kind::Integer(i64::MIN)),
        ("list", Kind::List(ValueList { items: items.map(value).into() })),
    ];
    Message {
        body: vec![0, 0xff].into(),
        routing_key: "jobs".into(),
        id: "id".into(),
        headers: headers.map(|(name, kind)| (name.into(), value(kind))).into(),
        tag: "tag".into(),
        keys: vec!["one".into(), "two words".into()],
        message_group: "group".into(),
        schedule: Some(message::Schedule::DeliverAt(time)),
        transient: true,
        priority: 4,
        time_to_live: millis(600_500),
        content_type: "a/b".into(),
        content_encoding: "gzip".into(),
        correlation_id: "request".into(),
        reply_to: "replies".into(),
        r#type: "kind".into(),
        app_id: "app".into(),
        user_id: "guest".into(),
        timestamp: Some(time),
    }
}

#[test]
fn every_field_comes_back_also_after_a_trip_through_amqp() {
    let broker = Broker::start();
    let (caller, client) = (Caller::connect(&broker), Client::connect(&broker));
    caller.queue("jobs");
    caller.publish(to_queue("jobs", [with_every_field(), with_every_field()])).unwrap();
    assert_eq!(caller.take("jobs", 1)[0].message, Some(with_every_field()));

    let got = client.get("jobs").unwrap();
    assert_eq!(got.header("x-tag"), Some(&AMQPValue::LongString("tag".into())));
    assert_eq!((got.properties.delivery_mode(), got.properties.expiration()), (&Some(1), &Some("600500".into())));
    client.send("jobs", [crate::support::Message::new(got.data.clone()).with(|_| got.properties.clone())]);
    assert_eq!(caller.take("jobs", 1)[0].message, Some(with_every_field()));
}

#[test]
fn stream_answers_each_request_in_order_and_what_it_confirms_survives_a_crash() {
    let mut broker = Broker::start();
    let caller = Caller::connect(&broker);
    caller.queue("jobs");
    caller.try_queue("small", json!({ "x-max-length": 1, "x-overflow": "reject-publish" })).unwrap();
    Client::connect(&broker).bind("small", "amq.direct", "known");
    let keyed = |key: &str| Message { routing_key: key.into(), transient: true, ..message(key) };

    let mut stream = caller.publisher();
    for batch in numbered(0..5000).chunks(50) {
        stream.send(to_queue("jobs", batch.iter().cloned().map(message)));
    }
    stream.send(to_exchange("amq.direct", ["known", "unknown", "known"].map(keyed)));
    stream.send(PublishRequest { one_way: true, ..to_queue("jobs", [message("5000")]) });
    stream.send(to_queue("jobs", []));
    stream.close();
    let responses: Vec<_> = std::iter::from_fn(|| stream.next().unwrap()).collect();
    let mut expected = vec![PublishResponse::default(); 102];
    (expected[100].unroutable, expected[100].refused) = (vec![1], vec![2]);
    assert_eq!(responses, expected);

    broker.crash_and_restart();
    assert_eq!(Client::connect(&broker).consume("jobs", 0).finish(5001), numbered(0..5001));
}

#[test]
fn batch_with_a_bad_message_is_refused_whole() {
    let broker = Broker::start_with(Settings::default().env("CROSSDOCK_LIMITS__MAX_MESSAGE_SIZE", "1000"));
    let caller = Caller::connect(&broker);
    caller.queue("jobs");
    let never = Some(Timestamp { seconds: i64::MAX, nanos: -1 });
    for (bad, code, mention) in [
        (message([0; 1001]), Code::ResourceExhausted, "message 1: message size 1001"),
        (Message { priority: 256, ..message("") }, Code::InvalidArgument, "'priority'"),
        (Message { user_id: "other".into(), ..message("") }, Code::InvalidArgument, "user_id"),
        (Message { routing_key: "k".repeat(70_000), ..message("") }, Code::InvalidArgument, "'routing_key'"),
        (Message { id: "i".repeat(70_000), ..message("") }, Code::InvalidArgument, "beside its body"),
        (Message { timestamp: never, ..message("") }, Code::InvalidArgument, "'timestamp'"),
        (Message { time_to_live: millis(u64::MAX), ..message("") }, Code::InvalidArgument, "'time_to_live'"),
        (Message { schedule: Some(message::Schedule::DelayLevel(3)), ..message("") }, Code::InvalidArgument, "topic"),
    ] {
        assert_status(caller.publish(to_queue("jobs", [message("good"), bad])), code, mention);
    }
    let good = to_queue("jobs", [message("good")]);
    let transaction = Some(Transaction::default());
    assert_status(caller.publish(PublishRequest { transaction, ..good.clone() }), Code::InvalidArgument, "for topics");
    assert_status(caller.publish(PublishRequest { one_way: true, ..good.clone() }), Code::InvalidArgument, "one_way");
    assert_status(caller.publish(PublishRequest { destination: None, ..good }), Code::InvalidArgument, "name a queue");
    assert_status(caller.publish(to_queue("missing", [message("")])), Code::NotFound, "no queue 'missing'");
    assert_status(caller.publish(to_exchange("missing", [message("")])), Code::NotFound, "no exchange 'missing'");
    assert_eq!(texts(&caller.take("jobs", 10)), NOTHING);
}

#[test]
fn bad_request_ends_a_stream_after_the_answers_to_those_before_it() {
    let broker = Broker::start();
    let caller = Caller::connect(&broker);
    caller.queue("jobs");
    for (bad, code) in [
        (to_queue("missing", [message("")]), Code::NotFound),
        (to_queue("jobs", [message(vec![0; 25 << 20])]), Code::ResourceExhausted),
    ] {
        let mut stream = caller.publisher();
        [to_queue("jobs", [message("before")]), bad, to_queue("jobs", [message("after")])]
            .into_iter()
            .for_each(|it| stream.send(it));
        assert_eq!(stream.next().unwrap(), Some(PublishResponse::default()));
        assert_status(stream.next(), code, "");
        assert_eq!(texts(&caller.take("jobs", 10)), ["before"]);
    }
}

#[test]
fn largest_message_is_taken_and_a_compression_bomb_is_not() {
    let broker = Broker::start();
    let caller = Caller::connect(&broker);
    caller.queue("jobs");
    let mut zipping = caller.stub().send_compressed(CompressionEncoding::Gzip);
    answer(zipping.publish(to_queue("jobs", [message("zipped")]))).unwrap();
    let bomb = to_queue("jobs", [(); 2].map(|()| message(vec![0; 13 << 20])));
    assert_status(answer(zipping.publish(bomb)), Code::ResourceExhausted, "");
    caller.send("jobs", [vec![7; 16 << 20]]);
    let sizes: Vec<_> = caller.take("jobs", 10).iter().map(|it| it.message.as_ref().unwrap().body.len()).collect();
    assert_eq!(sizes, [6, 16 << 20]);
}

#[test]
fn permissions_hold_for_every_message_of_a_batch() {
    let broker = Broker::start();
    let (api, client) = (Api::of(&broker), Client::connect(&broker));
    client.bound_queue("all", "amq.topic", "#");
    api.add_user("app", "");
    api.put("topic-permissions/%2F/app", json!({ "exchange": "amq.topic", "write": "^mine", "read": "" }));
    let app = Caller::connect(&broker).as_user("app", PASSWORD);
    let batch = |keys: &[&str]| {
        to_exchange("amq.topic", keys.iter().map(|&key| Message { routing_key: key.into(), ..message(key) }))
    };
    assert_status(app.publish(batch(&["mine.1", "theirs"])), Code::PermissionDenied, "message 1");

    let mut stream = app.publisher();
    stream.send(batch(&["mine.2"]));
    stream.next().unwrap();
    api.permit("app", ["", "", ""]);
    stream.send(batch(&["mine.3"]));
    assert_status(stream.next(), Code::PermissionDenied, "write access");
    assert_eq!(client.drain("all"), ["mine.2"]);
}

#[test]
fn low_disk_is_a_status() {
    let mut broker = Broker::start();
    let client = Client::connect(&broker);
    client.queue("jobs", table! {});
    client.send("jobs", ["old"]);
    broker.settings = Settings::default().env("CROSSDOCK_STORAGE__DISK_FREE_FLOOR", "1000000GB");
    broker.restart();
    let caller = Caller::connect(&broker);
    eventually("the alarm", || (Api::of(&broker).status("GET", "health/checks/alarms") == 503).then_some(()));
    assert_status(caller.publish(to_queue("jobs", [message("new")])), Code::ResourceExhausted, "disk");
    assert_eq!(texts(&caller.take("jobs", 10)), ["old"]);
}

#[test]
fn large_requests_of_a_stream_arrive_whole_and_in_order() {
    let broker = Broker::start_with(Settings::default().env("CROSSDOCK_MEMORY__LIMIT", "64 MiB"));
    let caller = Caller::connect(&broker);
    caller.queue("jobs");
    let bodies = ["a".repeat(3 << 20), "b".repeat(9 << 20), "c".into(), "d".repeat(1 << 20), "e".repeat(100_000)];
    let requests = bodies.clone().map(|body| PublishRequest {
        destination: Some(publish_request::Destination::Queue("jobs".into())),
        messages: vec![Message { body: body.into(), ..Message::default() }],
        ..PublishRequest::default()
    });

    let mut answers = answer(caller.stub().publish_stream(tokio_stream::iter(requests))).unwrap();
    while crate::support::wait(answers.message()).unwrap().is_some() {}

    assert!(Client::connect(&broker).drain("jobs") == bodies);
    assert_eq!(crate::memory::used(&broker, "incoming"), 0);
}

#[test]
fn large_batches_take_turns_at_the_memory_and_all_arrive() {
    let broker = Broker::start_with(Settings::default().env("CROSSDOCK_MEMORY__LIMIT", "64 MiB"));
    let api = Api::of(&broker);
    api.put("topics/%2F/orders", json!({}));
    let request = PublishRequest {
        destination: Some(publish_request::Destination::Topic("orders".into())),
        messages: vec![Message::default(); 5000],
        ..PublishRequest::default()
    };
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| answer(Caller::connect(&broker).stub().publish(request.clone())).unwrap());
        }
    });
    assert_eq!(api.get("topics/%2F/orders")["messages"], 20_000);
    assert_eq!(crate::memory::used(&broker, "requests"), 0);
}
