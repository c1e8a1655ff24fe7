use std::time::{SystemTime, UNIX_EPOCH};

use fe2o3_amqp_types::definitions::{Role, SenderSettleMode};
use fe2o3_amqp_types::messaging::{
    AmqpValue, ApplicationProperties, Body, DistributionMode, Footer, MessageAnnotations, Properties,
};
use fe2o3_amqp_types::performatives::Attach;
use fe2o3_amqp_types::primitives::{OrderedMap, Timestamp, Value};
use serde_amqp::described::Described;
use serde_amqp::descriptor::Descriptor;

use super::{assert_refused, start};
use crate::support::amqp10::{ACCEPTED, Amqp10, Message, encode, message};
use crate::support::table;

fn with_filters(filters: &[(&str, Value)]) -> impl FnOnce(&mut Attach) {
    let described = |(name, value): &(&str, Value)| {
        let filter = Described { descriptor: Descriptor::Name((*name).into()), value: value.clone() };
        ((*name).into(), Value::Described(Box::new(filter)))
    };
    let filters = filters.iter().map(described).collect();
    |attach| attach.source.as_mut().unwrap().filter = Some(filters)
}

fn map(entries: &[(&str, Value)]) -> Value {
    Value::Map(entries.iter().map(|(name, value)| (Value::from(*name), value.clone())).collect())
}

fn with_properties(body: &str, properties: Properties) -> Message {
    Message { properties: Some(properties), ..message(body) }
}

#[test]
fn bare_message_and_footer_come_back_byte_for_byte_after_a_restart() {
    let (mut broker, _, mut client) = start(table! {});
    let sent = Message {
        header: None,
        application_properties: Some(ApplicationProperties::builder().insert("small", 7u8).build()),
        body: Body::Value(AmqpValue(Value::List(vec![1i16.into(), "two".into()]))),
        footer: Some(Footer::builder().insert("x-opt-digest", "abc").build()),
        ..with_properties("", Properties::builder().message_id(9u64).subject("paid").build())
    };
    let sender = client.sender("/queues/jobs").unwrap();
    client.publish(sender, &Message { header: message("").header, ..sent.clone() }).unwrap();
    broker.crash_and_restart();
    let mut client = Amqp10::connect(&broker);
    let link = client.receiver("/queues/jobs", 1).unwrap();
    let got = client.receive(link);
    assert!(got.encoded.ends_with(&encode(&sent)));
    assert_eq!(got.annotation("x-routing-key"), Some(&"jobs".into()));
}

#[test]
fn properties_reach_amqp_0_9_1_and_come_back() {
    let (_broker, old, mut client) = start(table! {});
    let properties =
        Properties::builder().message_id(42u64).correlation_id("c".to_owned()).reply_to("/queues/my%20replies");
    let sender = client.sender("/queues/jobs").unwrap();
    client.publish(sender, &with_properties("body", properties.group_id("shop".to_owned()).build())).unwrap();
    let got = old.get("jobs").unwrap();
    let seen = &got.properties;
    let texts = [seen.message_id(), seen.correlation_id(), seen.reply_to(), seen.app_id()]
        .map(|it| it.as_ref().unwrap().as_str());
    assert_eq!((got.text(), texts), ("body", ["42", "c", "my replies", "shop"]));

    old.send("jobs", [crate::support::Message::new("back").header("n", 3).header("x-trace", "t")]);
    let link = client.receiver("/queues/jobs", 1).unwrap();
    let back = client.receive(link);
    assert_eq!((back.text(), back.annotation("x-trace")), ("back".into(), Some(&"t".into())));
    assert_eq!(back.message.application_properties.unwrap().0.get("n"), Some(&3i64.into()));
}

#[test]
fn message_id_drops_duplicates_and_group_id_keeps_order() {
    let (_broker, _, mut client) = start(table! { "x-dedup-window" => 60_000, "x-order-key" => "x-message-group" });
    let sender = client.sender("/queues/jobs").unwrap();
    for (id, group) in [(1u64, "a"), (1, "a"), (2, "a"), (3, "b")] {
        let properties = Properties::builder().message_id(id).group_id(group.to_owned()).build();
        client.publish(sender, &with_properties(&id.to_string(), properties)).unwrap();
    }
    let link = client.receiver("/queues/jobs", 0).unwrap();
    assert_eq!(client.drain(link, 10), ["1", "3"]);
    client.settle(0, ACCEPTED);
    assert_eq!(client.drain(link, 10), ["2"]);
}

#[test]
fn stream_is_filtered_shared_by_a_group_and_holds_a_message_until_its_time() {
    let (_broker, old, mut client) = start(table! {});
    old.stream("orders", table! {});
    let sender = client.sender("/queues/orders").unwrap();
    let in_an_hour = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as i64 + 3_600_000;
    let delayed = MessageAnnotations::builder().insert("x-opt-delivery-time", Timestamp::from(in_an_hour)).build();
    client.publish(sender, &Message { message_annotations: Some(delayed), ..message("later") }).unwrap();
    for (subject, total) in [("order.new", 250), ("order.paid", 40), ("refund", 99)] {
        let total = ApplicationProperties::builder().insert("total", total).build();
        let sent = with_properties(subject, Properties::builder().subject(subject).build());
        client.publish(sender, &Message { application_properties: Some(total), ..sent }).unwrap();
    }
    for (filter, value, expected) in [
        ("amqp:properties-filter", map(&[("subject", "&p:order.".into())]), &["order.new", "order.paid"][..]),
        ("amqp:application-properties-filter", map(&[("total", 99.into())]), &["refund"]),
        ("amqp:sql-filter", r#"total > 50 AND p.subject <> "refund""#.into(), &["order.new"]),
        ("apache.org:selector-filter:string", "JMSType LIKE '%d'".into(), &["order.paid", "refund"]),
    ] {
        let filters = [("rabbitmq:stream-offset-spec", "first".into()), (filter, value)];
        let link = client.receiver_with("/queues/orders", 0, with_filters(&filters)).unwrap();
        assert_eq!(client.drain(link, 10), expected, "{filter}");
    }
    let in_group =
        |attach: &mut Attach| attach.properties = Some(OrderedMap::from_iter([("x-group".into(), "billing".into())]));
    let members = [0; 2].map(|_| client.receiver_with("/queues/orders", 0, in_group).unwrap());
    assert_eq!(client.drain(members[0], 1), ["order.new"]);
    assert_eq!(client.drain(members[1], 10), ["order.paid", "refund"]);
}

#[test]
fn what_would_give_the_wrong_messages_is_refused() {
    let (_broker, _, mut client) = start(table! {});
    let selector = [("apache.org:selector-filter:string", "a = 1".into())];
    assert_refused(client.receiver_with("/queues/jobs", 1, with_filters(&selector)), "only on a stream");
    let browse = |attach: &mut Attach| attach.source.as_mut().unwrap().distribution_mode = Some(DistributionMode::Copy);
    assert_refused(client.receiver_with("/queues/jobs", 1, browse), "cannot be browsed");
    let answer =
        client.attach(Role::Receiver, Some("/queues/jobs"), with_filters(&[("amqp:sql-filter", "a = 1".into())]));
    assert_eq!(answer.unwrap().source.unwrap().filter, None);
}

#[test]
fn management_node_declares_binds_and_deletes() {
    let (_broker, old, mut client) = start(table! {});
    let paired =
        |attach: &mut Attach| (attach.name, attach.snd_settle_mode) = ("pair".into(), SenderSettleMode::Settled);
    let requests = client.attach(Role::Sender, Some("/management"), paired).unwrap().handle.0;
    let responses = client.receiver_with("/management", 100, paired).unwrap();
    let mut call = |method: &str, path: &str, body: Value| {
        let request = with_properties("", Properties::builder().message_id(1u64).subject(method).to(path).build());
        client.publish(requests, &Message { body: Body::Value(AmqpValue(body)), ..request }).unwrap();
        let Message { properties, body: Body::Value(AmqpValue(body)), .. } = client.receive(responses).message else {
            panic!()
        };
        (properties.unwrap().subject.unwrap(), body)
    };
    let wanted = map(&[("arguments", map(&[("x-max-length", 5.into())]))]);
    assert_eq!(
        [wanted.clone(), wanted, map(&[])].map(|body| call("PUT", "/queues/a%2Fb", body).0),
        ["201", "200", "409"]
    );
    let binding =
        [("source", "amq.match".into()), ("destination_queue", "a/b".into()), ("arguments", map(&[("k", 1.into())]))];
    assert_eq!(call("POST", "/bindings", map(&binding)).0, "204");
    old.publish("amq.match", "", crate::support::Message::new("bound").header("k", 1));

    let (_, Value::List(found)) = call("GET", "/bindings?src=amq.match&dstq=a%2Fb&key=", Value::Null) else { panic!() };
    let [Value::Map(found)] = &found[..] else { panic!("{found:?}") };
    let Some(Value::String(location)) = found.get(&Value::from("location")) else { panic!() };
    assert_eq!(call("DELETE", location, Value::Null).0, "204");
    old.publish("amq.match", "", crate::support::Message::new("unbound").header("k", 1));
    assert_eq!(call("DELETE", "/queues/a%2Fb", Value::Null), ("200".into(), map(&[("message_count", 1u64.into())])));
    assert_eq!(call("GET", "/queues/a%2Fb", Value::Null).0, "404");
}
