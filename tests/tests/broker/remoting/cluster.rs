use crossdock_tests::{Settings, eventually_eq, start_cluster};
use serde_json::{Value, json};

use super::retry_quickly;
use crate::support::api::Api;
use crate::support::remoting::Remoting;

fn lock(client: &mut Remoting, name: &str) -> Value {
    let body = json!({ "consumerGroup": "billing", "clientId": name, "mqSet": [{ "topic": "orders", "queueId": 1 }] });
    client.call(41, &[], body.to_string().as_bytes()).json()["lockOKMQSet"].as_array().unwrap().len().into()
}

#[test]
fn every_node_serves_a_group_and_its_leaders_death_loses_no_message_commit_retry_or_lock() {
    let mut nodes = start_cluster(|_| Settings::default());
    Remoting::connect(&nodes[0]).declare("2");
    retry_quickly(&nodes[0]);
    let leader = Api::of(&nodes[0]).get("queues/%2F/orders")["node"].take();
    let leader: usize = leader.as_str().unwrap().rsplit('@').next().unwrap().parse().unwrap();
    nodes.rotate_left(leader - 1);
    let [mut doomed, mut second, mut third] = [0, 1, 2].map(|node| {
        let mut client = Remoting::connect(&nodes[node]);
        client.join(&node.to_string());
        client
    });
    assert_eq!(third.call(38, &[], b"").json()["consumerIdList"], json!(["0", "1", "2"]));
    for (client, text) in [(&mut doomed, "done"), (&mut second, "failed"), (&mut third, "open")] {
        client.send(0, text);
    }
    let waiting = third.begin_pull(0, 3, &[]);
    let failed = second.pull(0, 0).messages().remove(1);
    doomed.send_back(&failed, 0);
    doomed.commit(0, 2);
    assert_eq!(lock(&mut doomed, "0"), 1);
    // Retries wait for their group's commits while it holds locks.
    doomed.commit(1, 0);

    nodes[0].kill();
    assert_eq!(second.send(0, "after").field("queueOffset"), "3");
    assert_eq!(third.answer_to(waiting).texts(), ["after"]);
    assert_eq!((second.committed(0), lock(&mut second, "1"), lock(&mut third, "0")), (2, json!(0), json!(1)));
    assert_eq!(third.pull_retries(0)[0].text(), "failed");
    eventually_eq(|| third.call(38, &[], b"").body, br#"{"consumerIdList":["1","2"]}"#);
}
