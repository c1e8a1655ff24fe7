//! Past depths and rates.

use crossdock_tests::{Broker, eventually_eq};
use serde_json::json;

use crate::support::api::Api;
use crate::support::{Client, table};

#[test]
fn samples_keep_a_depth_that_has_gone() {
    let broker = Broker::start();
    let (api, client) = (Api::of(&broker), Client::connect(&broker));
    client.queue("jobs", table! {});
    client.send("jobs", ["a", "b", "c"]);
    let range = "lengths_age=600&lengths_incr=5&msg_rates_age=600&msg_rates_incr=5";
    let highest = |path: &str, figure: &str| {
        let answer = api.get(&format!("{path}?{range}"));
        let samples = answer.pointer(&format!("{figure}_details/samples")).unwrap().as_array().unwrap();
        assert!(samples.is_sorted_by(|a, b| a["timestamp"].as_u64() > b["timestamp"].as_u64()));
        samples.iter().map(|sample| sample["sample"].as_u64().unwrap()).max()
    };
    eventually_eq(|| highest("queues/%2F/jobs", "/messages"), Some(3));

    api.delete("queues/%2F/jobs/contents");
    for (path, depth) in
        [("queues/%2F/jobs", "/messages"), ("vhosts/%2F", "/messages"), ("overview", "/queue_totals/messages")]
    {
        assert_eq!([highest(path, depth), highest(path, "/message_stats/publish")], [Some(3); 2], "{path}");
    }
    assert_eq!(api.get("queues/%2F/jobs")["messages_details"]["samples"], json!(null));
    assert_eq!(api.status("GET", "overview?lengths_age=86400&lengths_incr=1"), 400);
}
