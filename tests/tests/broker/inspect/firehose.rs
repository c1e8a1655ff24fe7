//! RabbitMQ's firehose, which copies messages to `amq.rabbitmq.trace`.

use serde_json::{Value, json};

use super::start;
use crate::support::api::Api;
use crate::support::{Message, table};

fn copies(api: &Api) -> Vec<Value> {
    api.get("queues/%2F/copies/messages")["messages"].as_array().unwrap().clone()
}

#[test]
fn firehose_copies_publishes_and_deliveries_while_the_vhost_is_traced() {
    let (_broker, client, api) = start();
    client.queue("jobs", table! {});
    client.queue("copies", table! {});
    client.bind("copies", "amq.rabbitmq.trace", "#");
    client.send("jobs", ["before"]);
    api.put("vhosts/%2F", json!({ "tracing": true }));
    assert_eq!(api.get("vhosts/%2F")["tracing"], true);

    client.send("jobs", [Message::new("traced").id("m1")]);
    client.get("jobs").unwrap().ack();
    let mut worker = client.consume("jobs", 0);
    worker.expect("traced").ack();
    client.get("copies").unwrap().requeue();
    api.put("vhosts/%2F", json!({ "tracing": false }));
    client.send("jobs", ["after"]);
    worker.expect("after").ack();

    let copies = copies(&api);
    let told: Vec<_> = copies.iter().map(|copy| json!([copy["routing_key"], copy["payload"]])).collect();
    assert_eq!(json!(told), json!([["publish.", "traced"], ["deliver.jobs", "before"], ["deliver.jobs", "traced"]]));
    let published = &copies[0]["properties"]["headers"];
    let delivered = &copies[2]["properties"]["headers"];
    assert_eq!((&published["routed_queues"], &published["user"]), (&json!(["jobs"]), &json!("guest")));
    assert_eq!((&delivered["properties"]["message_id"], &delivered["redelivered"]), (&json!("m1"), &json!(0)));
}

#[test]
fn full_firehose_queue_refuses_no_original() {
    let (_broker, client, api) = start();
    client.queue("jobs", table! {});
    client.queue("copies", table! { "x-max-length" => 1, "x-overflow" => "reject-publish" });
    client.bind("copies", "amq.rabbitmq.trace", "publish.#");
    api.put("vhosts/%2F", json!({ "tracing": true }));
    client.send("jobs", ["one", "two", "three"]);
    assert_eq!((copies(&api).len(), &api.get("queues/%2F/jobs")["messages"]), (1, &json!(3)));
}
