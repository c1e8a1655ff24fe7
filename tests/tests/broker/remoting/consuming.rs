use crossdock_tests::{Broker, eventually_eq};
use serde_json::json;

use super::{GROUP, lag, retry_quickly};
use crate::support::api::Api;
use crate::support::remoting::{Remoting, properties};

const RETRIES: (&str, &str) = ("topic", "%RETRY%billing");

fn member(broker: &Broker, name: &str) -> Remoting {
    let mut client = Remoting::connect(broker);
    client.join(name);
    client
}

#[test]
fn waiting_pull_is_answered_by_its_own_queue_and_holds_up_nothing() {
    let broker = Broker::start();
    let mut client = Remoting::connect(&broker);
    client.declare("2");
    let waiting = client.begin_pull(1, 0, &[]);
    client.send(0, "elsewhere");
    let short = client.begin_pull(1, 0, &[("suspendTimeoutMillis", "30")]);
    assert_eq!(client.answer_to(short).code(), 19);
    client.send(1, "here");
    assert_eq!(client.answer_to(waiting).texts(), ["here"]);
    let beyond = client.pull(1, 9);
    assert_eq!((beyond.code(), beyond.field("nextBeginOffset")), (21, "1"));
}

#[test]
fn pull_that_overtakes_its_heartbeat_still_applies_the_condition() {
    let broker = Broker::start();
    let mut client = Remoting::connect(&broker);
    for age in ["9", "18", "100"] {
        client.try_send(0, age.as_bytes(), &[("age", age), ("TAGS", age)]).ok();
    }
    let early = client.begin_pull(0, 0, &[("expressionType", "SQL92")]);
    client.join_with("a", json!({ "topic": "orders", "expressionType": "SQL92", "subString": "age >= 18" }));
    assert_eq!(client.answer_to(early).texts(), ["18", "100"]);

    let by_tag = |tags| [("queueOffset", "0"), ("sysFlag", "4"), ("subscription", tags)];
    assert_eq!(client.call(11, &by_tag("9 || 100"), b"").texts(), ["9", "100"]);
    let none = client.call(11, &by_tag("1"), b"");
    assert_eq!((none.code(), none.field("nextBeginOffset")), (20, "3"));
}

#[test]
fn members_are_told_when_one_comes_or_goes() {
    let broker = Broker::start();
    let mut first = member(&broker, "a");
    first.asked(40);
    let second = member(&broker, "b");
    assert_eq!(first.asked(40).field("consumerGroup"), "billing");
    assert_eq!(first.call(38, &[], b"").json()["consumerIdList"], json!(["a", "b"]));
    drop(second);
    first.asked(40);
    assert_eq!(first.call(38, &[], b"").json()["consumerIdList"], json!(["a"]));
}

#[test]
fn failed_message_is_retried_through_a_crash_and_then_dead_lettered_and_resent() {
    let mut broker = Broker::start();
    let mut client = member(&broker, "a");
    client.send(0, "poison");
    client.send(0, "fine");
    retry_quickly(&broker);
    let poison = client.pull(0, 0).messages().remove(0);
    client.send_back(&poison, 0);
    client.commit(0, 2);
    assert_eq!(lag(&broker), 1);

    broker.crash_and_restart();
    let mut client = member(&broker, "a");
    for (offset, retries) in [(57, 1), (58, 2)] {
        let retry = client.pull_retries(offset).remove(0);
        assert_eq!((retry.text(), retry.place.1, retry.retries), ("poison", offset, retries));
        assert_eq!(retry.properties["RETRY_TOPIC"], "orders");
        client.send_back(&retry, 0);
        client.call(15, &[RETRIES, ("commitOffset", &(offset + 1).to_string())], b"").ok();
    }
    eventually_eq(|| lag(&broker), 0);
    let letter = client.call(11, &[("topic", "%DLQ%billing"), ("queueOffset", "0")], b"").messages().remove(0);
    assert_eq!((&*letter.topic, &*letter.properties["RETRY_TOPIC"]), ("%DLQ%billing", "orders"));

    Api::of(&broker).post("topics/%2F/%25DLQ%25billing/messages/0/resend", json!(null));
    assert_eq!(client.pull(0, 2).texts(), ["poison"]);
    client.group = "shipping".into();
    assert_eq!(client.pull(0, 0).texts(), ["poison", "fine"]);
}

#[test]
fn retry_that_is_not_committed_goes_to_the_next_member_as_the_same_attempt() {
    let broker = Broker::start();
    let (mut first, mut second) = (member(&broker, "a"), member(&broker, "b"));
    first.send(0, "job");
    retry_quickly(&broker);
    let job = first.pull(0, 0).messages().remove(0);
    first.send_back(&job, 0);
    first.pull_retries(0);
    // The same pull again, as after an answer that came too late.
    assert_eq!(first.pull_retries(0)[0].retries, 1);
    first.call(15, &[RETRIES, ("commitOffset", "900")], b"").ok();
    drop(first);
    assert_eq!(second.pull_retries(0)[0].retries, 1);
    second.call(15, &[RETRIES, ("commitOffset", "1")], b"").ok();
    assert_eq!(lag(&broker), 0);
}

#[test]
fn copy_that_is_sent_to_the_retry_topic_is_never_lost() {
    let broker = Broker::start();
    let mut client = member(&broker, "a");
    client.send(0, "known");
    for id in ["known", "unknown"] {
        let own = properties(&[("UNIQ_KEY", id), ("RETRY_TOPIC", "orders"), ("DELAY", "18")]);
        client
            .call(
                10,
                &[RETRIES, ("properties", &own), ("reconsumeTimes", "2"), ("maxReconsumeTimes", "2")],
                id.as_bytes(),
            )
            .ok();
    }
    client.topic = "%DLQ%billing".into();
    eventually_eq(|| client.pull(0, 0).texts().into_iter().collect::<std::collections::BTreeSet<_>>().len(), 2);
}

#[test]
fn pop_hides_a_message_until_it_is_acknowledged_or_its_time_ends() {
    let broker = Broker::start();
    let mut client = member(&broker, "a");
    client.send(2, "job");
    client
        .call(401, &[], json!({ "topic": "orders", "consumerGroup": "billing", "mode": "POP" }).to_string().as_bytes())
        .ok();
    let query = json!({ "topic": "orders", "consumerGroup": "billing", "clientId": "a" }).to_string();
    assert_eq!(client.call(400, &[], query.as_bytes()).json()["messageQueueAssignments"][0]["mode"], "POP");

    let fields = [("queueId", "-1"), ("maxMsgNums", "8"), ("invisibleTime", "60000"), ("pollTime", "15000")];
    let first = client.call(200_050, &fields, b"").ok().messages().remove(0);
    client.call(200_053, &[("extraInfo", &first.properties["POP_CK"]), ("invisibleTime", "1")], b"").ok();
    let second = client.call(200_050, &fields, b"").ok().messages().remove(0);
    assert_eq!([(first.place, first.retries), (second.place, second.retries)], [((2, 0), 0), ((2, 0), 1)]);
    client.call(200_051, &[("extraInfo", &first.properties["POP_CK"])], b"").assert_refused(22, "delivered again");
    client.call(200_051, &[("extraInfo", &second.properties["POP_CK"])], b"").ok();
    assert_eq!(Api::of(&broker).get(GROUP)["lag"], 0);
}
