//! Traces of what happens to a queue's messages.

use crossdock_tests::{eventually, eventually_eq};
use serde_json::{Value, json};

use super::{assert_api_error, field, start};
use crate::support::api::{Api, PASSWORD};
use crate::support::{Message, table};

fn events(api: &Api) -> Vec<Value> {
    api.get("traces/%2F/t/events")["events"].as_array().unwrap().clone()
}

/// The trace's events, each in the form `jobs 0-1 acked`.
fn event_lines(api: &Api) -> Vec<String> {
    let line = |event: &Value| ["queue", "position", "event"].map(|name| event[name].as_str().unwrap_or("-")).join(" ");
    events(api).iter().map(line).collect()
}

#[test]
fn trace_follows_a_message_from_publish_to_dead_letter_and_ack() {
    let (_broker, client, api) = start();
    api.put("traces/%2F/t", json!({ "pattern": "^(jobs|dead)$", "truncate": 4 }));
    client.queue_with_dead_letters("jobs", table! {});
    client.await_disk();
    client.send("jobs", [Message::new("poison").id("p1")]);
    client.get("jobs").unwrap().requeue();
    client.get("jobs").unwrap().reject();
    client.consume("dead", 0).expect("poison").ack();

    let of = |queue: &str| event_lines(&api).into_iter().filter(|line| line.starts_with(queue)).collect::<Vec<_>>();
    eventually_eq(|| of("dead"), ["published", "delivered", "acked"].map(|event| format!("dead 0-0 {event}")));
    let in_jobs = ["published", "delivered", "requeued", "delivered", "rejected", "dead_lettered"];
    assert_eq!(of("jobs"), in_jobs.map(|event| format!("jobs 0-0 {event}")));
    let all = events(&api);
    assert_eq!(all.len(), 9);
    assert_eq!((&all[0]["payload"], &all[0]["message_id"]), (&json!("pois"), &json!("p1")));
}

#[test]
fn trace_shows_refusals_expiry_and_a_dead_letter_that_goes_nowhere() {
    let (_broker, client, api) = start();
    let arguments = table! { "x-max-length" => 1, "x-overflow" => "reject-publish", "x-dead-letter-exchange" => "no" };
    client.queue("jobs", arguments);
    api.put("traces/%2F/t", json!({ "queue": "jobs" }));
    client.send("jobs", [Message::new("brief").ttl_ms(1)]);
    eventually_eq(|| field(&events(&api), "event"), ["published", "expired", "dropped"]);
    client.send("jobs", ["fits"]);
    client.offer("", "jobs", "too many");
    client.purge("jobs");
    assert_eq!(event_lines(&api)[3..], ["jobs 0-1 published", "jobs - refused", "jobs - purged"]);
}

#[test]
fn trace_is_bounded_and_says_what_it_missed() {
    let (_broker, client, api) = start();
    client.queue("jobs", table! {});
    api.put("traces/%2F/t", json!({ "queue": "jobs", "truncate": 65536 }));
    client.send("jobs", vec!["x".repeat(65536); 100]);
    let mut seen = Vec::new();
    let mut missed = 0;
    let mut after = String::new();
    while seen.last().is_none_or(|last| last != "0-99") {
        let page = api.get(&format!("traces/%2F/t/events?limit=10&after={after}"));
        seen.extend(field(page["events"].as_array().unwrap(), "position"));
        missed += page["missed"].as_u64().unwrap();
        after = page["next"].as_str().unwrap().to_owned();
    }
    assert!(missed > 0);
    assert_eq!(seen, (missed..100).map(|offset| format!("0-{offset}")).collect::<Vec<_>>());
}

#[test]
fn trace_ends_when_stopped_or_unread_and_there_are_only_so_many() {
    let (_broker, _, api) = start();
    api.put("traces/%2F/t", json!({ "pattern": "", "seconds": 1 }));
    eventually("the trace to end", || (api.status("GET", "traces/%2F/t") == 404).then_some(()));
    for number in 0..16 {
        api.put(&format!("traces/%2F/{number}"), json!({ "pattern": "" }));
    }
    assert_api_error(api.call("PUT", "traces/%2F/t", json!({ "pattern": "" })), 400, "limit (16)");
    api.delete("traces/%2F/0");
    assert_eq!(api.status("GET", "traces/%2F/0/events"), 404);
    assert_api_error(api.call("PUT", "traces/%2F/t", json!({ "pattern": "(" })), 400, "regular expression");
    assert_eq!(api.get("traces").as_array().unwrap().len(), 15);
}

#[test]
fn trace_shows_each_user_only_what_they_may_read() {
    let (broker, client, api) = start();
    api.add_user("ann", "management");
    api.permit("ann", ["", "", "^mine$"]);
    let ann = Api::as_user(&broker, "ann", PASSWORD);
    api.put("traces/%2F/t", json!({ "pattern": "" }));
    for queue in ["theirs", "mine"] {
        client.queue(queue, table! {});
        client.send(queue, ["secret"]);
    }
    assert_eq!((event_lines(&ann), event_lines(&api).len()), (vec!["mine 0-0 published".to_owned()], 2));
    assert_eq!(ann.status("DELETE", "traces/%2F/t"), 401);
    assert_eq!(ann.call("PUT", "traces/%2F/own", json!({ "queue": "theirs" })).0, 401);
}
