use crossdock_tests::Broker;
use serde_json::json;

use super::quick;
use super::rocket::{Described, HOUR, MessageType, Rocket, message};
use crate::support::api::Api;
use crate::support::{Client, Message, table};

#[test]
fn amqp_reads_a_topic_as_the_stream_of_its_name() {
    let broker = Broker::start();
    let (rocket, client) = (Rocket::connect(&broker), Client::connect(&broker));
    rocket.try_send([message("delayed").after(HOUR), message("undecided").half()]).unwrap();
    let id = rocket.send(message("a1").tag("paid").key("k1").key("k2").in_order_of("a")).message_id;
    rocket.send(message("a2").in_order_of("a"));

    client.stream("orders", table! {});
    assert_eq!(client.depth("orders"), 2);
    let mut inbox = client.consume_with("orders", 10, table! { "x-stream-offset" => "first" });
    let first = inbox.expect("a1");
    assert_eq!(first.properties.message_id().as_ref().map(ToString::to_string), Some(id));
    let header = |name| first.header(name).unwrap().as_long_string().unwrap().to_string();
    assert_eq!(["x-tag", "x-keys", "x-message-group"].map(header), ["paid", "k1 k2", "a"]);
    inbox.expect("a2");
    inbox.assert_silent();
}

#[test]
fn what_amqp_publishes_is_filtered_ordered_and_found() {
    let broker = Broker::start();
    let (rocket, client) = (Rocket::connect(&broker).tags("paid"), Client::connect(&broker));
    client.stream("orders", table! {});
    let paid = |text| Message::new(text).header("x-tag", "paid").header("x-message-group", 7).header("n", 18);
    client.send("orders", [Message::new("untagged").header("x-keys", "k1 k2"), paid("first"), paid("second")]);

    let first = rocket.expect("first");
    assert_eq!(
        (first.system().message_type(), &first.user_properties),
        (MessageType::Fifo, &[("n".into(), "18".into())].into())
    );
    rocket.assert_silent();
    let api = Api::of(&broker);
    assert_eq!(api.column("topics/%2F/orders/messages?key=k2", "payload"), json!(["untagged"]));
    let by_id = format!("topics/%2F/orders/messages?id={}", first.system().message_id);
    assert_eq!(api.column(&by_id, "payload"), json!(["first"]));
}

#[test]
fn amqp_member_of_a_topics_group_retries_and_dead_letters_by_its_rules() {
    let broker = Broker::start_with(quick());
    let (api, client) = (Api::of(&broker), Client::connect(&broker));
    api.put("topics/%2F/orders", json!({}));
    api.put("groups/%2F/orders/billing", json!({}));
    client.send("orders", ["rejected", "poison"]);
    let mut member = client.consume_with("orders", 1, table! { "x-group" => "billing" });
    member.expect("rejected").reject();
    for failures in [None, Some(1), Some(2)] {
        let held = member.expect("poison");
        assert_eq!(held.number("x-delivery-count"), failures);
        held.requeue();
    }

    assert_eq!(Rocket::connect(&broker).topic("%DLQ%billing").finish(2), ["rejected", "poison"]);
    member.assert_silent();
    let mut letters = client.consume_with("%DLQ%billing", 1, table! { "x-stream-offset" => "first" });
    assert_eq!(letters.expect("rejected").death_records().len(), 1);
}
