use crossdock_tests::{Broker, Settings};
use serde_json::json;

use super::{GROUP, lag};
use crate::support::api::Api;
use crate::support::remoting::Remoting;

#[test]
fn lower_count_keeps_the_removed_queues_readable_and_takes_their_late_sends() {
    let broker = Broker::start();
    let mut client = Remoting::connect(&broker);
    client.send(3, "old");
    Api::of(&broker).put("topics/%2F/orders", json!({ "partitions": 2 }));
    let settings = client.call(351, &[], b"").ok().json();
    assert_eq!([&settings["readQueueNums"], &settings["writeQueueNums"]], [4, 2]);
    assert_eq!(client.send(3, "late").field("queueId"), "1");
    assert_eq!([client.pull(3, 0).texts(), client.pull(1, 0).texts()], [["old"], ["late"]]);
    client.call(17, &[("readQueueNums", "2000"), ("writeQueueNums", "2000")], b"").assert_refused(29, "1 to 1024");
}

#[test]
fn reset_by_either_tool_reaches_a_waiting_pull() {
    let broker = Broker::start();
    let mut client = Remoting::connect(&broker);
    ["a", "b", "c"].into_iter().for_each(|text| drop(client.send(0, text)));
    let by_api = |_: &mut Remoting| drop(Api::of(&broker).post(&format!("{GROUP}/reset"), json!({ "offset": 1 })));
    let by_mqadmin = |client: &mut Remoting| drop(client.call(222, &[("timestamp", "-1"), ("offset", "1")], b"").ok());
    for reset in [&by_api as &dyn Fn(&mut Remoting), &by_mqadmin] {
        client.commit(0, 3);
        let waiting = client.begin_pull(0, 3, &[]);
        client.call(106, &[], b"");
        reset(&mut client);
        let moved = client.answer_to(waiting);
        assert_eq!((moved.code(), moved.field("nextBeginOffset"), lag(&broker)), (21, "1", json!(2)));
        assert_eq!(client.pull(0, 1).texts(), ["b", "c"]);
    }
}

#[test]
fn messages_are_found_by_number_key_and_id_with_their_queue_and_offset() {
    let mut broker = Broker::start();
    let mut client = Remoting::connect(&broker);
    client.send(2, "other");
    let number = client.try_send(2, b"wanted", &[("UNIQ_KEY", "id"), ("KEYS", "k1 k2")]).ok().number();
    broker.restart();
    let mut client = Remoting::connect(&broker);
    for (code, field) in [(33, ("offset", &*number)), (12, ("key", "k2")), (12, ("key", "id"))] {
        let found = client.call(code, &[field], b"").ok().messages().remove(0);
        assert_eq!((found.text(), found.place), ("wanted", (2, 1)));
    }
    assert_eq!(client.call(12, &[("key", "k2"), ("endTimestamp", "1000")], b"").code(), 22);
}

#[test]
fn perm_and_a_groups_switch_are_heeded() {
    let mut broker = Broker::start();
    let mut client = Remoting::connect(&broker);
    client.call(17, &[("readQueueNums", "1"), ("writeQueueNums", "1"), ("perm", "4")], b"").ok();
    client.call(200, &[], br#"{"groupName":"billing","consumeEnable":false}"#).ok();
    broker.crash_and_restart();
    let mut client = Remoting::connect(&broker);
    client.try_send(0, b"", &[]).assert_refused(16, "forbids writing");
    client.pull(0, 0).assert_refused(16, "switched off");
    client.declare("1");
    client.call(207, &[("groupName", "billing")], b"").ok();
    client.send(0, "open again");
    assert_eq!(client.pull(0, 0).texts(), ["open again"]);
}

#[test]
fn routes_and_ids_name_the_advertised_address() {
    let broker = Broker::start_with(Settings::default().env("CROSSDOCK_ROCKETMQ__ADVERTISE", "127.0.0.9:10911"));
    let mut client = Remoting::connect(&broker);
    assert!(client.send(0, "a").field("msgId").starts_with("7F00000900002A9F"));
    assert_eq!(client.call(105, &[], b"").json()["brokerDatas"][0]["brokerAddrs"]["0"], "127.0.0.9:10911");
}

#[test]
fn port_is_open_by_default_only_while_no_listener_is_named() {
    let listens_at = |flags: &[&str]| {
        let printed = crossdock_tests::CommandLine::new(&[&["config", "--json"], flags].concat()).succeed();
        let printed: serde_json::Value = serde_json::from_str(&printed).unwrap();
        printed["rocketmq.listen"]["value"].clone()
    };
    assert_eq!([listens_at(&[]), listens_at(&["--amqp", "5673"])], ["0.0.0.0:9876", "off"]);
}

#[test]
fn backup_has_the_queues_and_the_commits() {
    let mut broker = Broker::start();
    let mut client = Remoting::connect(&broker);
    ["a", "b", "c"].into_iter().for_each(|text| drop(client.send(1, text)));
    client.commit(1, 1);
    broker.restart();
    let mut restored = crate::backup::restored(&broker);
    restored.resume();
    let mut client = Remoting::connect(&restored);
    assert_eq!((client.committed(1), client.pull(1, 1).texts()), (1, vec!["b".to_owned(), "c".to_owned()]));
}
