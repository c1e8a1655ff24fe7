//! The API's lists: their fields, filters, sorting and paging.

use crossdock_tests::{Broker, eventually_eq};
use serde_json::json;

use crate::support::api::Api;
use crate::support::pki::Authority;
use crate::support::{Client, numbered, table};

#[test]
fn lists_are_filtered_sorted_paged_and_trimmed() {
    let broker = Broker::start();
    let api = Api::of(&broker);
    let client = Client::connect(&broker);
    for (name, depth) in [("Jobs.1", 2), ("jobs.2", 10), ("jobs.3", 1), ("other", 5)] {
        client.queue(name, table! {});
        client.send(name, numbered(0..depth));
    }
    assert_eq!(api.column("queues?sort=messages&sort_reverse=true", "messages"), json!([10, 5, 2, 1]));
    assert_eq!(
        api.column("queues?name=JOBS&sort=message_stats.publish", "name"),
        json!(["jobs.3", "Jobs.1", "jobs.2"])
    );
    assert_eq!(
        api.get("queues/%2F/?page=2&page_size=2&name=%5Ejobs&use_regex=true&columns=name,message_stats.publish"),
        json!({
            "items": [{ "name": "jobs.3", "message_stats": { "publish": 1 } }],
            "item_count": 1, "filtered_count": 3, "total_count": 4, "page": 2, "page_size": 2, "page_count": 2,
        })
    );
    for mistake in ["page=0", "page=2", "page=1&page_size=501", "name=(&use_regex=true", "sort_reverse=perhaps"] {
        assert_eq!(api.status("GET", &format!("queues?{mistake}")), 400, "{mistake}");
    }
}

#[test]
fn stats_count_what_happened() {
    let broker = Broker::start();
    let api = Api::of(&broker);
    let client = Client::connect(&broker);
    client.bound_queue("a", "amq.fanout", "");
    client.bound_queue("b", "amq.fanout", "");
    for _ in 0..3 {
        client.publish("amq.fanout", "", "four");
    }
    let mut inbox = client.consume("a", 2);
    inbox.next().ack();
    let _held = inbox.take(2);

    eventually_eq(
        || api.get("queues/%2F/a?columns=messages_ready,messages_unacknowledged,message_bytes,message_stats.ack"),
        json!({ "messages_ready": 0, "messages_unacknowledged": 2, "message_bytes": 8, "message_stats": { "ack": 1 } }),
    );
    assert!(api.get("queues/%2F/b")["message_stats"]["publish_details"]["rate"].as_f64().unwrap() > 0.0);
    assert_eq!(
        api.get("overview?columns=message_stats.publish,message_stats.deliver,queue_totals.messages"),
        json!({ "message_stats": { "publish": 3, "deliver": 3 }, "queue_totals": { "messages": 5 } })
    );
    eventually_eq(
        || api.get("channels?columns=prefetch_count,consumer_count,messages_unacknowledged,confirm"),
        json!([
            { "prefetch_count": 0, "consumer_count": 0, "messages_unacknowledged": 0, "confirm": true },
            { "prefetch_count": 2, "consumer_count": 1, "messages_unacknowledged": 2, "confirm": false },
        ]),
    );
    assert_eq!(api.get("consumers")[0]["channel_details"]["number"], 2);
    let connection = &api.get("connections")[0];
    assert_eq!((&connection["auth_mechanism"], &connection["channels"]), (&json!("PLAIN"), &json!(2)));
    assert!(connection["recv_oct"].as_u64().unwrap() > 12 && connection["send_oct"].as_u64().unwrap() > 12);
}

#[test]
fn binding_is_found_and_deleted_by_its_properties_key() {
    let broker = Broker::start();
    let api = Api::of(&broker);
    let path = "bindings/%2F/e/amq.topic/q/jobs";
    api.put("queues/%2F/jobs", json!({}));
    for key in ["", "a b/c~", "eu.#"] {
        api.post(path, json!({ "routing_key": key }));
    }
    assert_eq!(api.column(path, "properties_key"), json!(["~", "a+b%2Fc%7E", "eu.%23"]));
    for key in ["~", "a%2Bb%252Fc%257E", "eu.%23"] {
        // Some clients send a body that nobody reads, and go on using the connection.
        assert_eq!(api.call("DELETE", &format!("{path}/{key}"), json!({ "unread": true })).0, 204, "{key}");
    }
    assert_eq!(api.get(path), json!([]));
}

#[test]
fn message_published_over_http_keeps_its_properties() {
    let broker = Broker::start();
    let api = Api::of(&broker);
    api.put(
        "queues/%2F/jobs",
        json!({ "durable": true, "arguments": { "x-max-length": 1, "x-overflow": "reject-publish" } }),
    );
    let properties = json!({
        "delivery_mode": 2, "priority": 3, "expiration": "3600000", "correlation_id": "c", "type": "t", "user_id": "guest",
        "headers": { "list": [1, 2.5, "x", null], "table": { "yes": true } },
    });
    let message =
        json!({ "routing_key": "jobs", "payload": "/wA=", "payload_encoding": "base64", "properties": properties });
    assert_eq!(api.post("exchanges/%2F//publish", message.clone()), json!({ "routed": true }));
    assert_eq!(api.call("POST", "exchanges/%2F/amq.default/publish", message).0, 400);
    let got = api.post("queues/%2F/jobs/get", json!({ "count": 9, "ackmode": "ack_requeue_true", "encoding": "auto" }));
    assert_eq!((&got[0]["properties"], &got[0]["payload"]), (&properties, &json!("/wA=")));
    assert_eq!(Client::connect(&broker).get("jobs").unwrap().data, [0xff, 0]);
}

#[test]
fn mistakes_get_a_status_and_a_reason() {
    let broker = Broker::start();
    let api = Api::of(&broker);
    let nested = format!(r#"{{"arguments":{{"k":{}{}}}}}"#, "[".repeat(100), "]".repeat(100));
    for (status, method, path, body, mention) in [
        (400, "PUT", "queues/%2F/q", "{oops", "not JSON"),
        (400, "PUT", "queues/%2F/q", r#"{"durable":[1]}"#, "'durable'"),
        (400, "PUT", "queues/%2F/q", &nested, "nested"),
        (413, "PUT", "queues/%2F/q", &" ".repeat(2 << 20), "at most"),
        (404, "PUT", "queues/missing/q", "", "no vhost 'missing'"),
        (400, "PUT", "users/u", r#"{"password_hash":"AAAA"}"#, "36 bytes"),
        (400, "PUT", "vhosts/v", r#"{"default_queue_type":"fast"}"#, "default_queue_type"),
        (400, "PUT", "parameters/shovel/%2F/s", r#"{"value":{}}"#, "src-queue"),
        (400, "PUT", "vhost-limits/%2F/max-fun", r#"{"value":1}"#, "max-fun"),
        (405, "POST", "overview", "", "method"),
        (404, "GET", "nothing", "", "no such path"),
    ] {
        let (found, answer) = api.send(method, path, body.as_bytes());
        assert!(found == status && answer["reason"].as_str().unwrap().contains(mention), "{path}: {found} {answer}");
    }
}

#[test]
fn certificate_check_fails_for_a_period_that_reaches_past_its_end() {
    let authority = Authority::new();
    let broker = Broker::start_with(authority.settings());
    let status = |period| Api::of(&broker).status("GET", &format!("health/checks/certificate-expiration/{period}"));
    assert_eq!(["1/days", "9000/years", "1/eons"].map(status), [200, 503, 400]);
}
