//! RocketMQ's `broker.conf` and `plain_acl.yml`.

use std::fs;

use crossdock_tests::{Broker, CommandLine, Settings, eventually_eq};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::api::Api;
use crate::support::remoting::Remoting;

const ACCOUNTS: &str = "
accounts:
- accessKey: operator
  secretKey: 20240131
  admin: true
- accessKey: checkout
  secretKey: first-secret
  defaultGroupPerm: SUB
  topicPerms: [orders=PUB, prices=SUB]
  groupPerms: [auditors=DENY]
";

fn folder(files: &[(&str, &str)]) -> TempDir {
    let folder = TempDir::new().unwrap();
    fs::create_dir(folder.path().join("acl")).unwrap();
    files.iter().for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
    folder
}

fn settings(folder: &TempDir) -> Settings {
    Settings::default().flag("--rocketmq-config", folder.path().join("broker.conf").display()).env("ROCKETMQ_HOME", "")
}

fn start(conf: &str) -> Broker {
    Broker::start_with(settings(&folder(&[("broker.conf", conf)])))
}

fn pull(client: &mut Remoting, fields: &[(&str, &str)]) -> i64 {
    client.call(11, &[&[("queueOffset", "0")], fields].concat(), b"").code()
}

#[test]
fn config_prints_the_keys_that_the_file_becomes() {
    let folder =
        folder(&[("broker.conf", "\u{feff}listenPort = 10921\r\nbindAddress:127.0.0.1\r\nfileReservedTime 48")]);
    let file = folder.path().join("broker.conf").display().to_string();
    let printed = CommandLine::new(&["config", "--json", "--rocketmq-config", &file]).succeed();
    let printed: Value = serde_json::from_str(&printed).unwrap();
    assert_eq!(printed["rocketmq.listen"]["value"], json!(["127.0.0.1:9876", "127.0.0.1:10919", "127.0.0.1:10921"]));
    assert_eq!(printed["topics.retention"], json!({ "value": "48h", "source": format!("{file}:3") }));
    assert_eq!(printed["amqp.listen"]["value"], "off");
}

#[test]
fn any_client_gets_the_names_sizes_and_delays_of_the_file() {
    let broker = start(
        "brokerName=shop.a\nlistenPort=10921\ndefaultTopicQueueNums=2\nmaxMessageSize=5000000\nmessageDelayLevel=1h 0s",
    );
    let mut client = Remoting::connect(&broker).signing("nobody", "knows this");
    client.try_send(0, &vec![0; 5_000_001], &[]).assert_refused(13, "5000000");
    client.try_send(1, &vec![0; 5_000_000], &[]).ok();
    let route = client.call(105, &[], b"").json();
    assert_eq!(route["brokerDatas"][0]["brokerAddrs"]["0"], "127.0.0.1:10921");
    assert_eq!(
        [&route["queueDatas"][0]["brokerName"], &route["queueDatas"][0]["writeQueueNums"]],
        [&json!("shop.a"), &json!(2)]
    );

    client.try_send(0, b"in an hour", &[("DELAY", "1")]).ok();
    client.try_send(0, b"at once", &[("DELAY", "18")]).ok();
    client.join("one");
    let pulled = client.pull(0, 0);
    assert_eq!(pulled.texts(), ["at once"]);
    client.send_back(&pulled.messages()[0], 0);
    assert_eq!(client.pull_retries(0)[0].text(), "at once");
    assert!(String::from_utf8(client.call(26, &[], b"").body).unwrap().contains("messageDelayLevel=1h 0s\n"));
}

#[test]
fn transaction_is_undecided_after_the_files_count_of_checks() {
    let broker = start("transactionTimeOut=10\ntransactionCheckInterval=20\ntransactionCheckMax=2");
    let mut client = Remoting::connect(&broker);
    client.try_send(0, b"half", &[("TRAN_MSG", "true"), ("PGROUP", "tills")]).ok();
    eventually_eq(
        || Api::of(&broker).call("GET", "topics/%2F/%25UNDECIDED%25orders", Value::Null).1["messages"].take(),
        1,
    );
    client.asked(39);
    client.asked(39);
    assert!(!client.was_asked(39));
}

#[test]
fn strict_file_admits_only_declared_topics_and_groups() {
    let broker = start("autoCreateTopicEnable=false\nautoCreateSubscriptionGroup=FALSE");
    let mut client = Remoting::connect(&broker);
    assert_eq!(
        [client.try_send(0, b"", &[]), client.call(105, &[("topic", "TBW102")], b"")].map(|it| it.code()),
        [17; 2]
    );
    client.declare("1");
    client.send(0, "in time");
    assert_eq!((client.committed(0), pull(&mut client, &[])), (0, 26));
    client.call(15, &[("commitOffset", "1")], b"").assert_refused(26, "billing");

    client.call(200, &[], br#"{"groupName":"billing"}"#).ok();
    let failed = client.pull(0, 0).messages().remove(0);
    client.send_back(&failed, -1);
    eventually_eq(|| Api::of(&broker).status("GET", "topics/%2F/%25DLQ%25billing"), 200);
    assert_eq!(pull(&mut client, &[("sysFlag", "4"), ("expressionType", "SQL92"), ("subscription", "a > 1")]), 1);
    client.call(207, &[("groupName", "billing")], b"").ok();
    assert_eq!(pull(&mut client, &[]), 26);

    Api::of(&broker).put("groups/%2F/orders/mail", json!({}));
    assert_eq!(pull(&mut client, &[("consumerGroup", "mail")]), 0);
}

#[test]
fn account_has_its_permissions_by_every_way_to_a_message() {
    let folder = folder(&[("broker.conf", "aclEnable=true"), ("plain_acl.yml", ACCOUNTS)]);
    let broker = Broker::start_with(settings(&folder));
    let mut operator = Remoting::connect(&broker).signing("operator", "20240131");
    operator.topic = "prices".into();
    operator.send(0, "price");

    let mut checkout = Remoting::connect(&broker).signing("checkout", "first-secret");
    let order = checkout.send(0, "order").number();
    assert_eq!(pull(&mut checkout, &[]), 16);
    checkout.call(33, &[("offset", &order)], b"").assert_refused(16, "lacks SUB on topic 'orders'");
    checkout.call(36, &[("offset", &order), ("delayLevel", "-1")], b"").assert_refused(16, "'orders'");
    checkout.call(17, &[("readQueueNums", "8"), ("writeQueueNums", "8")], b"").assert_refused(16, "no admin");
    checkout.topic = "prices".into();
    checkout.call(320, &[("b", "prices"), ("e", "0")], b"").assert_refused(16, "lacks PUB");
    assert_eq!([pull(&mut checkout, &[]), pull(&mut checkout, &[("consumerGroup", "auditors")])], [0, 16]);

    for mut stranger in [Remoting::connect(&broker), Remoting::connect(&broker).signing("guest", "guest")] {
        assert_eq!([stranger.try_send(0, b"", &[]).code(), pull(&mut stranger, &[])], [16; 2]);
    }
}

#[test]
fn changed_files_count_on_open_connections_and_a_broken_one_changes_nothing() {
    let folder = folder(&[("broker.conf", "aclEnable=true"), ("plain_acl.yml", ACCOUNTS)]);
    let broker = Broker::start_with(settings(&folder));
    let write = |name, text: &str| fs::write(folder.path().join(name), text).unwrap();
    let mut client = Remoting::connect(&broker).signing("checkout", "first-secret");
    client.send(0, "first");

    write("plain_acl.yml", &ACCOUNTS.replace("first-secret", "second-secret"));
    eventually_eq(|| client.try_send(0, b"", &[]).code(), 16);
    client.secret = Some("second-secret".into());
    client.send(0, "second");

    write("acl/more.yml", "accounts: [");
    broker.await_log(&["more.yml", "earlier ones still count"]);
    client.send(0, "third");

    write("acl/more.yml", "globalWhiteRemoteAddresses:\n- 127.0.0.{1,2}");
    eventually_eq(|| Remoting::connect(&broker).try_send(0, b"", &[]).code(), 0);
}

#[test]
fn what_cannot_be_honoured_stops_the_start_and_is_named() {
    let cases = [
        ("aclEnable=true", "plain_acl.yml"),
        ("brokerRole=SYNC_MASTER", "brokerRole"),
        ("flushDiskType=SYNC", "flushDiskType"),
    ];
    for (line, named) in cases {
        let folder = folder(&[("broker.conf", line)]);
        let output = Broker::stopped(settings(&folder)).failed_start().output;
        assert!(output.contains(named), "{output}");
    }
}
