//! `crossdock migrate` from RocketMQ. Another crossdock stands in for it.

use crossdock_tests::{Broker, CommandLine, Settings, eventually_eq, start_cluster};
use serde_json::json;

use crate::support::api::Api;
use crate::support::remoting::Remoting;

fn migrate(from: &Broker, to: &Broker, flags: &[&str]) -> CommandLine {
    let url = format!("rocketmq://{}", from.address("rocketmq"));
    CommandLine::at(to, &[&["migrate", "--from", &url], flags].concat())
}

fn left_behind(from: &Broker, to: &Broker) -> String {
    let outcome = migrate(from, to, &[]).start().wait();
    assert_eq!(outcome.code, Some(1), "{outcome:?}");
    String::from_utf8(outcome.stdout).unwrap()
}

fn fill(client: &mut Remoting, queue: u32, texts: &[&str]) {
    texts.iter().for_each(|text| drop(client.send(queue, text)));
}

/// What the group has not consumed of a queue.
fn unconsumed(broker: &Broker, group: &str, queue: u32) -> Vec<String> {
    let mut client = Remoting::connect(broker);
    client.group = group.into();
    let offset = client.committed(queue).to_string();
    client.call(11, &[("queueId", &queue.to_string()), ("queueOffset", &offset)], b"").texts()
}

#[test]
fn messages_and_positions_arrive_once_and_a_dry_run_changes_nothing() {
    let (old, mut new) = (Broker::start(), Broker::start());
    let mut source = Remoting::connect(&old);
    source.declare("3");
    let own = [("KEYS", "k1 k2"), ("TAGS", "paid"), ("UNIQ_KEY", "same"), ("城市", "杭州"), ("x-deliver-at", "1")];
    for text in ["a", "b", "c"] {
        source.try_send(2, text.as_bytes(), &own).ok();
    }
    source.commit(2, 1);

    let plan = migrate(&old, &new, &["--dry-run"]).succeed();
    assert!(plan.contains("topic orders (new): queues 3, messages to copy 3 of 3, groups: billing"), "{plan}");
    assert_eq!(Api::of(&new).get("topics"), json!([]));

    assert!(migrate(&old, &new, &[]).succeed().contains("this run has copied 3"));
    new.crash_and_restart();
    assert!(migrate(&old, &new, &[]).succeed().contains("Messages: 3, of which this run has copied 0"));
    assert_eq!(Api::of(&new).get("topics/%2F/orders")["partitions"], 3);
    let [before, after] = [&old, &new].map(|broker| {
        let pulled = Remoting::connect(broker).call(11, &[("queueId", "2"), ("queueOffset", "0")], b"");
        Vec::from_iter(pulled.messages().into_iter().map(|it| (it.place, it.body, it.properties)))
    });
    assert_eq!((&after, after.len()), (&before, 3));
    assert_eq!(unconsumed(&new, "billing", 2), ["b", "c"]);
}

#[test]
fn catching_up_moves_no_group_back_and_passes_nothing_that_was_sent_to_crossdock() {
    let (old, new) = (Broker::start(), Broker::start());
    let (mut source, mut target) = (Remoting::connect(&old), Remoting::connect(&new));
    fill(&mut source, 0, &["1", "2"]);
    for group in ["stays", "switches"] {
        source.group = group.into();
        source.commit(0, 1);
    }
    migrate(&old, &new, &[]).succeed();
    target.send(0, "direct");
    target.group = "switches".into();
    target.commit(0, 3);

    fill(&mut source, 0, &["3", "4"]);
    source.group = "stays".into();
    source.commit(0, 3);
    migrate(&old, &new, &[]).succeed();
    assert_eq!(unconsumed(&new, "stays", 0), ["direct", "4"]);
    assert_eq!(unconsumed(&new, "switches", 0), ["3", "4"]);
}

#[test]
fn what_is_not_moved_is_named_and_the_rest_arrives() {
    let (old, new) = (Broker::start(), Broker::start());
    let mut source = Remoting::connect(&old);
    source.send(0, "now");
    source.try_send(0, b"later", &[("DELAY", "18")]).ok();
    let report = left_behind(&old, &new);
    assert!(report.contains("delayed messages and retries that still wait in RocketMQ: 1"), "{report}");
    assert_eq!(unconsumed(&new, "billing", 0), ["now"]);

    source.call(215, &[], b"").ok();
    fill(&mut source, 0, &["another topic", "of the same name"]);
    let report = left_behind(&old, &new);
    assert!(report.contains("queue 0 of topic 'orders'") && report.contains("has other messages"), "{report}");
    assert_eq!(unconsumed(&new, "billing", 0), ["now"]);
}

#[test]
fn imported_retry_is_for_its_group_alone_keeps_its_count_and_is_settled_with_its_source() {
    let (old, mut new) = (Broker::start(), Broker::start());
    let mut source = Remoting::connect(&old);
    source.declare("1");
    super::retry_quickly(&old);
    source.join("one");
    fill(&mut source, 0, &["settled since", "due"]);
    source.pull(0, 0).messages().iter().for_each(|message| source.send_back(message, 0));
    let mut retries = Vec::new();
    for offset in [0, 1] {
        let opaque = source.begin_pull(0, offset, &[("topic", "%RETRY%billing"), ("maxMsgNums", "1")]);
        retries.extend(source.answer_to(opaque).ok().body);
    }

    let api = Api::of(&new);
    api.put("topics/%2F/orders", json!({ "partitions": 1 }));
    let import = || api.send("POST", "topics/%2F/orders/imports?source=r&partition=0&retries_of=billing", &retries).1;
    assert_eq!([import(), import()], [json!({ "taken": 2 }), json!({ "taken": 0 })]);
    api.post("groups/%2F/orders/billing/imports", json!({ "positions": [{ "source": "r", "offset": 1 }] }));
    new.crash_and_restart();

    let mut target = Remoting::connect(&new);
    for group in ["billing", "mail"] {
        assert_eq!(target.call(11, &[("consumerGroup", group), ("queueOffset", "0")], b"").texts(), [""; 0]);
    }
    target.join("one");
    let due = target.pull_retries(0);
    assert_eq!(Vec::from_iter(due.iter().map(|it| (it.text(), it.retries))), [("due", 1)]);
    target.call(15, &[("topic", "%RETRY%billing"), ("commitOffset", "1")], b"").ok();
    target.call(36, &[("offset", &due[0].number.to_string()), ("maxReconsumeTimes", "1")], b"").ok();
    eventually_eq(|| Api::of(&new).status("GET", "topics/%2F/%25DLQ%25billing"), 200);
}

#[test]
fn cluster_remembers_what_was_copied_when_the_topics_leader_dies() {
    let (old, mut nodes) = (Broker::start(), start_cluster(|_| Settings::default()));
    let mut source = Remoting::connect(&old);
    fill(&mut source, 1, &["1", "2"]);
    migrate(&old, &nodes[0], &[]).succeed();
    let leader = Api::of(&nodes[0]).get("queues/%2F/orders")["node"].take();
    nodes.rotate_left(leader.as_str().unwrap().rsplit('@').next().unwrap().parse::<usize>().unwrap() - 1);
    nodes[0].kill();

    fill(&mut source, 1, &["3"]);
    source.commit(1, 1);
    eventually_eq(|| migrate(&old, &nodes[1], &[]).start().wait().code, Some(0));
    assert_eq!(unconsumed(&nodes[2], "billing", 1), ["2", "3"]);
}
