use std::thread;
use std::time::Duration;

use crossdock_grpc::v1::*;
use crossdock_tests::{Broker, eventually, eventually_eq, let_pass};
use serde_json::json;
use tonic::Code;

use super::caller::{Caller, answer, arguments, assert_status};
use super::traffic::{from_queue, millis, texts};
use crate::support::api::{Api, PASSWORD};
use crate::support::{Client, NOTHING, numbered};

fn with_jobs(broker: &Broker, count: usize) -> Caller {
    let caller = Caller::connect(broker);
    caller.queue("jobs");
    caller.send("jobs", numbered(0..count));
    caller
}

#[test]
fn credit_bounds_what_is_out_and_settlements_last() {
    let mut broker = Broker::start();
    let caller = with_jobs(&broker, 10);
    let mut reader = caller.consume(from_queue("jobs", 4)).unwrap();
    assert_eq!(texts(&reader.take(4)), numbered(0..4));
    assert_eq!(caller.queue("jobs").ready, 6);
    reader.call.send(ConsumeRequest { retry: vec![2], ack_through: 3, ..Default::default() });
    let next = reader.take(3);
    assert_eq!((texts(&next), next[0].id, next[0].redelivered), (vec!["1", "4", "5"], 5, true));
    reader.ack(6);
    reader.finish();

    broker.crash_and_restart();
    assert_eq!(texts(&Caller::connect(&broker).take("jobs", 100)), ["1", "3", "5", "6", "7", "8", "9"]);
}

#[test]
fn retries_are_counted_and_rejects_are_dead_lettered() {
    let broker = Broker::start();
    let caller = Caller::connect(&broker);
    caller.queue("dead");
    let settings = json!({ "x-retry-delays": [10], "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead" });
    caller.try_queue("jobs", settings).unwrap();
    caller.send("jobs", ["job"]);
    let [mut reader, mut dead] = ["jobs", "dead"].map(|queue| caller.consume(from_queue(queue, 0)).unwrap());
    let first = reader.expect("job");
    reader.retry(first.id);
    let second = reader.expect("job");
    assert_eq!([first.retries, second.retries], [0, 1]);
    reader.call.send(ConsumeRequest { reject: vec![second.id], ..Default::default() });
    let headers = dead.expect("job").message.unwrap().headers;
    assert_eq!(headers["x-first-death-reason"].kind, Some(value::Kind::Text("rejected".into())));
}

#[test]
fn stale_id_ends_the_call_and_its_request_has_no_effect() {
    let broker = Broker::start();
    let caller = with_jobs(&broker, 4);
    for (stale, left) in [
        (ConsumeRequest { ack: vec![2, 1], ..Default::default() }, 3),
        (ConsumeRequest { ack_through: 9, ..Default::default() }, 2),
    ] {
        let mut reader = caller.consume(from_queue("jobs", 0)).unwrap();
        reader.take(2);
        reader.ack(1);
        reader.call.send(stale);
        assert_status(reader.call.end(), Code::FailedPrecondition, "settled already");
        eventually_eq(|| caller.queue("jobs").ready, left);
    }
}

#[test]
fn consumer_that_vanishes_gives_back_what_it_held() {
    let broker = Broker::start();
    let caller = with_jobs(&broker, 3);
    let mut reader = caller.consume(from_queue("jobs", 0)).unwrap();
    reader.take(3);
    drop(reader);
    let again = Caller::connect(&broker).consume(from_queue("jobs", 0)).unwrap().take(3);
    assert_eq!((texts(&again), again[0].redelivered), (vec!["0", "1", "2"], true));
    eventually_eq(|| caller.queue("jobs").ready, 3);
}

#[test]
fn stream_that_is_not_read_is_sent_a_bounded_amount_and_still_settles() {
    let broker = Broker::start();
    let caller = with_jobs(&broker, 0);
    (0..4).for_each(|_| caller.send("jobs", vec![vec![b'x'; 100_000]; 100]));
    for auto_ack in [false, true] {
        let before = caller.queue("jobs").ready;
        let mut reader =
            Caller::connect(&broker).consume(Subscription { auto_ack, ..from_queue("jobs", 1_000_000) }).unwrap();
        reader.take(1);
        let_pass(Duration::from_millis(500));
        let sent = before - caller.queue("jobs").ready;
        assert!(sent < 100, "{sent} were sent");
        if auto_ack {
            reader.call.close();
            reader.take(before as usize - 1);
        } else {
            reader.ack(1);
            eventually_eq(|| Api::of(&broker).get("queues/%2F/jobs")["messages"].clone(), json!(399));
            drop(reader);
            eventually_eq(|| caller.queue("jobs").ready, 399);
        }
    }
}

#[test]
fn mistakes_in_a_subscription_have_their_statuses() {
    let broker = Broker::start();
    let caller = with_jobs(&broker, 0);
    let jobs = from_queue("jobs", 0);
    for (wrong, code, mention) in [
        (Subscription::default(), Code::InvalidArgument, "name a queue"),
        (from_queue("missing", 0), Code::NotFound, "no queue"),
        (from_queue("jobs", u32::MAX), Code::InvalidArgument, "'credit'"),
        (Subscription { group: "g".into(), ..jobs.clone() }, Code::InvalidArgument, "for topics"),
        (
            Subscription { arguments: arguments(json!({ "x-priority": "high" })), ..jobs.clone() },
            Code::InvalidArgument,
            "x-priority",
        ),
    ] {
        assert_status(caller.consume(wrong), code, mention);
    }
    let mut reader = caller.consume(jobs.clone()).unwrap();
    reader.call.send(ConsumeRequest { subscription: Some(jobs), ..Default::default() });
    assert_status(reader.call.end(), Code::InvalidArgument, "one subscription");
    let mut silent = answer(caller.stub().consume(tokio_stream::empty())).unwrap();
    assert_status(crate::support::wait(silent.message()), Code::InvalidArgument, "must subscribe");
}

#[test]
fn call_is_told_why_the_broker_ends_it() {
    let mut broker = Broker::start();
    let (caller, api) = (with_jobs(&broker, 1), Api::of(&broker));
    let hasty = Subscription { arguments: arguments(json!({ "x-consumer-timeout": 1 })), ..from_queue("jobs", 0) };
    assert_status(caller.consume(hasty).unwrap().call.end(), Code::Aborted, "unsettled");

    api.add_user("app", "");
    let mut reader = Caller::connect(&broker).as_user("app", PASSWORD).consume(from_queue("jobs", 0)).unwrap();
    assert_eq!(api.get("consumers")[0]["channel_details"]["user"], "app");
    api.delete("users/app");
    assert_status(reader.call.end(), Code::Unavailable, "user 'app' is deleted");

    let mut reader = caller.consume(from_queue("jobs", 0)).unwrap();
    Client::connect(&broker).delete_queue("jobs");
    assert_status(reader.call.end(), Code::NotFound, "deleted");

    caller.queue("jobs");
    let (mut reader, mut publisher) = (caller.consume(from_queue("jobs", 0)).unwrap(), caller.publisher());
    assert!(broker.terminate().status.success());
    assert_status(reader.call.end(), Code::Unavailable, "shut");
    assert_status(publisher.end(), Code::Unavailable, "shut");
}

#[test]
fn take_waits_for_a_first_message_and_keeps_its_answers_small() {
    let broker = Broker::start();
    let caller = with_jobs(&broker, 0);
    let take =
        |wait| answer(caller.stub().take(TakeRequest { queue: "jobs".into(), max_messages: 5, wait: millis(wait) }));
    assert_eq!(texts(&take(10).unwrap().deliveries), NOTHING);
    assert_status(take(3_600_000), Code::InvalidArgument, "'wait'");
    thread::scope(|scope| {
        let waiting = scope.spawn(|| take(60_000).unwrap().deliveries);
        eventually("the call to wait", || (caller.queue("jobs").consumers == 1).then_some(()));
        caller.send("jobs", numbered(0..7));
        assert_eq!(texts(&waiting.join().unwrap()), numbered(0..5));
    });
    assert_eq!(texts(&caller.take("jobs", 0)), ["5"]);

    caller.send("jobs", vec![vec![b'x'; 600_000]; 3]);
    assert_eq!([(); 3].map(|()| caller.take("jobs", 10).len()), [3, 1, 0]);
}

#[test]
fn call_that_the_broker_ends_uses_up_no_attempt() {
    let narrow = |api: &Api| api.permit("app", [".*", ".*", ""]);
    for end in [narrow as fn(&Api), |api| api.delete("connections/username/app")] {
        let broker = Broker::start();
        let (api, caller) = (Api::of(&broker), Caller::connect(&broker));
        api.add_user("app", "");
        caller.try_queue("jobs", json!({ "x-delivery-limit": 0 })).unwrap();
        caller.send("jobs", ["job"]);
        let app = Caller::connect(&broker).as_user("app", PASSWORD);
        let mut reader = app.consume(from_queue("jobs", 0)).unwrap();
        reader.expect("job");
        end(&api);
        caller.consume(from_queue("jobs", 0)).unwrap().expect("job");
    }
}
