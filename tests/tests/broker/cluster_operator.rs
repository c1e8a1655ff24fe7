//! Every node shows and acts on the whole cluster.

use crossdock_tests::{Broker, CommandLine, Settings, eventually, eventually_eq, resume_all, stopped_cluster};
use lapin::options::QueueDeclareOptions;
use serde_json::{Value, json};

use crate::cluster::plain_cluster;
use crate::support::api::{Api, PASSWORD};
use crate::support::{Client, table};

const NAMES: [&str; 3] = ["crossdock@1", "crossdock@2", "crossdock@3"];

fn connect_as(user: &str, node: &Broker) -> lapin::Result<Client> {
    Client::try_connect(&format!("amqp://{user}:{PASSWORD}@{}/%2F", node.address("amqp")))
}

/// A row's name as a path segment.
fn segment(row: &Value) -> String {
    row["name"].as_str().unwrap().bytes().map(|byte| format!("%{byte:02X}")).collect()
}

fn nodes_of(consumers: &Value) -> Vec<String> {
    let nodes = consumers.as_array().unwrap().iter().map(|consumer| &consumer["channel_details"]["node"]);
    let mut nodes: Vec<_> = nodes.map(|node| node.as_str().unwrap().to_owned()).collect();
    nodes.sort();
    nodes
}

#[test]
fn clients_of_every_node_are_listed_counted_and_closed_from_any() {
    let mut nodes = plain_cluster();
    let apis = nodes.each_ref().map(Api::of);
    apis[0].add_user("ada", "");
    apis[0].add_user("bob", "management");
    let clients = nodes.each_ref().map(|node| connect_as("ada", node).unwrap());
    clients[0].queue("jobs", table! {});
    let _inboxes = clients.each_ref().map(|client| client.consume("jobs", 1));
    for client in &clients {
        client.send("jobs", ["job"]);
    }

    for api in &apis {
        assert_eq!(api.column("connections", "node"), json!(NAMES));
        eventually_eq(|| nodes_of(&api.get("consumers")), NAMES);
        assert_eq!(nodes_of(&api.get("queues/%2F/jobs")["consumer_details"]), NAMES);
        let channels = api.get("channels");
        let overview = api.get("overview");
        assert_eq!(overview["object_totals"]["connections"], 3);
        assert_eq!(overview["object_totals"]["channels"], channels.as_array().unwrap().len());
        eventually_eq(|| api.get("overview")["message_stats"]["publish"].clone(), 3);
        assert_eq!(api.get("vhosts/%2F")["cluster_state"].as_object().unwrap().len(), 3);
        for channel in channels.as_array().unwrap().iter().filter(|channel| channel["consumer_count"] == 1) {
            let shown = api.get(&format!("channels/{}", segment(channel)));
            assert_eq!(json!(nodes_of(&shown["consumer_details"])), json!([channel["node"]]));
        }
    }
    let second = format!("connections/{}", segment(&apis[0].get("connections")[1]));
    assert_eq!(apis[0].get(&second)["client_properties"], apis[1].get(&second)["client_properties"]);
    assert_eq!(apis[0].get(&second)["client_properties"]["product"], "lapin");
    clients[1].try_queue("private", QueueDeclareOptions::exclusive(), table! {}).unwrap();
    assert_eq!(apis[0].get("queues/%2F/private")["owner_pid_details"]["name"], apis[0].get(&second)["name"]);
    let bob = Api::as_user(&nodes[0], "bob", PASSWORD);
    assert_eq!((bob.get("connections"), bob.status("DELETE", &second)), (json!([]), 404));

    apis[0].delete(&second);
    eventually_eq(|| apis[2].column("connections", "node"), json!([NAMES[0], NAMES[2]]));
    apis[1].delete("connections/username/ada");
    eventually_eq(|| apis[0].get("connections"), json!([]));

    let _clients = nodes.each_ref().map(|node| connect_as("ada", node).unwrap());
    nodes[2].freeze();
    let (status, refusal) = apis[0].call("DELETE", "connections/username/ada", Value::Null);
    assert_eq!((status, &refusal["reason"]), (503, &json!("node 3 does not answer")));
    eventually_eq(|| apis[0].get("connections"), json!([]));
    assert_eq!(apis[1].get("overview")["object_totals"]["connections"], 0);
}

#[test]
fn links_are_shown_and_restarted_from_any_node() {
    let nodes = plain_cluster();
    let apis = nodes.each_ref().map(Api::of);
    let shovel = json!({ "src-uri": "amqp://", "src-queue": "in", "dest-uri": "amqp://", "dest-queue": "out" });
    apis[0].put("parameters/shovel/%2F/move", json!({ "value": shovel }));
    eventually_eq(|| apis[0].column("shovels", "state"), json!(["running"]));
    let owner = NAMES.iter().position(|name| apis[0].get("shovels")[0]["node"] == *name).unwrap();

    for (restarts, api) in (1..).zip(&apis) {
        assert_eq!(api.get("shovels/vhost/%2F/move")["node"], NAMES[owner]);
        api.delete("shovels/vhost/%2F/move/restart");
        eventually_eq(|| nodes[owner].log().matches("a link is running").count(), 1 + restarts);
        eventually_eq(|| api.column("shovels", "state"), json!(["running"]));
    }
    assert_eq!(apis[0].status("GET", "shovels/vhost/%2F/other"), 404);
}

#[test]
fn limits_count_the_clients_of_every_node() {
    let mut nodes = plain_cluster();
    let api = Api::of(&nodes[0]);
    let await_refusal = |user: &str, node: &Broker| {
        eventually("a refusal", || connect_as(user, node).map(Client::disconnect).err());
    };
    let limits = [
        ("ada", "user-limits/ada/max-connections"),
        ("bob", "user-limits/bob/max-channels"),
        ("eve", "vhost-limits/%2F/max-connections"),
    ];
    for (user, limit) in limits {
        api.add_user(user, "");
        let only = connect_as(user, &nodes[1]).unwrap();
        api.put(limit, json!({ "value": 1 }));
        await_refusal(user, &nodes[0]);
        only.disconnect();
        eventually("room again", || connect_as(user, &nodes[0]).ok()).disconnect();
    }

    let _lost = eventually("room again", || connect_as("eve", &nodes[2]).ok());
    await_refusal("eve", &nodes[0]);
    nodes[2].kill();
    eventually("the lost node's clients to stop counting", || connect_as("eve", &nodes[0]).ok());
}

#[test]
fn alarm_of_one_node_is_shown_by_all_and_blamed_on_that_one() {
    let mut nodes = stopped_cluster(|_| Settings::default());
    nodes[2].settings = nodes[2].settings.clone().env("CROSSDOCK_STORAGE__DISK_FREE_FLOOR", "1000 PB");
    resume_all(&mut nodes);
    let api = Api::of(&nodes[0]);
    let alarms = || api.call("GET", "health/checks/alarms", Value::Null).1["alarms"].clone();
    eventually_eq(alarms, json!([{ "node": NAMES[2], "resource": "disk" }]));
    eventually_eq(|| api.column("nodes", "disk_free_alarm"), json!([false, false, true]));
    assert_eq!(api.status("GET", "health/checks/local-alarms"), 200);
    assert_eq!(NAMES.map(|name| api.status("GET", &format!("healthchecks/node/{name}"))), [200, 200, 503]);

    let status = CommandLine::at(&nodes[0], &["status"]).start().wait();
    assert!(status.stderr.contains(NAMES[2]) && !status.stderr.contains(NAMES[0]), "{}", status.stderr);
    for shown in [String::from_utf8(status.stdout).unwrap(), CommandLine::at(&nodes[0], &["cluster"]).succeed()] {
        let has_sizes = |name| shown.lines().any(|line| line.contains(name) && line.matches("iB").count() == 3);
        assert!(NAMES.into_iter().all(has_sizes), "{shown}");
    }
}

#[test]
fn removing_the_only_replica_of_a_queue_needs_a_confirmation() {
    let mut nodes = plain_cluster();
    let client = Client::connect(&nodes[0]);
    client.queue("lone", table! { "x-quorum-initial-group-size" => 1 });
    client.queue("safe", table! {});
    client.send("lone", ["precious"]);
    client.send("safe", ["replicated"]);
    let leader = eventually("a leader", || {
        let leader = Api::of(&nodes[0]).get("queues/%2F/lone")["leader"].clone();
        NAMES.iter().position(|name| leader == *name)
    });
    let survivor = (leader + 1) % 3;
    let api = Api::of(&nodes[survivor]);
    let route = format!("cluster/nodes/{}", leader + 1);
    eventually_eq(
        || api.get(&route)["only_replica_of"].clone(),
        json!([{ "vhost": "/", "name": "lone", "messages": 1 }]),
    );
    nodes[leader].terminate();
    eventually_eq(|| api.get(&route)["running"].clone(), false);

    let (status, refusal) = api.call("DELETE", &route, Value::Null);
    let reason = refusal["reason"].as_str().unwrap();
    assert!(status == 412 && reason.contains("'lone'") && reason.contains("?lose-messages=true"), "{status} {reason}");
    let remove = ["cluster", "remove", NAMES[leader], "--yes"];
    let refusal = CommandLine::at(&nodes[survivor], &remove[..3]).input("y\n").fail();
    assert!(refusal.contains("lone") && refusal.contains("--yes") && !refusal.contains("safe"), "{refusal}");

    let removed = || Some(CommandLine::at(&nodes[survivor], &remove).start().wait()).filter(|it| it.code == Some(0));
    assert!(eventually("the removal", removed).stderr.contains("lone"));
    let client = Client::connect(&nodes[survivor]);
    client.send("lone", ["new"]);
    assert_eq!(client.drain("lone"), ["new"]);
}
