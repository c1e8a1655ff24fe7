use std::time::{Duration, Instant};

use crossdock_grpc::v1::end_transaction_request::Decision;
use crossdock_grpc::v1::resolve_request::{Outcome, Resolution};
use crossdock_grpc::v1::*;
use crossdock_tests::Broker;
use tonic::{Code, Status};

use super::caller::{Caller, answer, assert_status};
use super::traffic::{from_topic, message, millis, text, texts, to_topic};
use crate::support::{Client, NOTHING, numbered, wait};

const TOPIC: &str = "orders";

fn with_topic(broker: &Broker) -> Caller {
    let caller = Caller::connect(broker);
    answer(caller.stub().declare_topic(DeclareTopicRequest { name: TOPIC.into(), ..Default::default() })).unwrap();
    caller
}

fn at(offset: u64) -> Option<Position> {
    Some(Position { kind: Some(position::Kind::Offset(offset)) })
}

fn filter(kind: filter::Kind) -> Option<Filter> {
    Some(Filter { kind: Some(kind) })
}

impl Caller {
    fn send_one(&self, request: PublishRequest) -> sent::Outcome {
        self.publish(request).unwrap().sent.remove(0).outcome.unwrap()
    }

    fn receive(&self, group: &str, hide_ms: u64, wait_ms: u64) -> Vec<Received> {
        let (topic, group, hide_for, wait) = (TOPIC.into(), group.into(), millis(hide_ms), millis(wait_ms));
        answer(self.stub().receive(ReceiveRequest { topic, group, hide_for, wait, ..Default::default() }))
            .unwrap()
            .received
    }

    fn resolve(&self, group: &str, receipt: &str, resolution: Resolution) -> Result<ResolveResponse, Status> {
        let (topic, group, receipt) = (TOPIC.into(), group.into(), receipt.into());
        answer(self.stub().resolve(ResolveRequest { topic, group, receipt, resolution: Some(resolution) }))
    }

    fn find(&self, query: find_request::Query, before: Option<u64>) -> Vec<String> {
        let request = FindRequest { topic: TOPIC.into(), query: Some(query), before, max_messages: 0 };
        answer(self.stub().find(request)).unwrap().found.iter().map(|found| text(&found.message).to_owned()).collect()
    }
}

#[test]
fn stream_gives_offsets_in_order_and_groups_keep_their_places() {
    let mut broker = Broker::start();
    let caller = with_topic(&broker);
    let mut stream = caller.publisher();
    for number in 0..200 {
        stream.send(PublishRequest { one_way: number % 2 == 1, ..to_topic(TOPIC, [message(number.to_string())]) });
    }
    stream.close();
    for offset in (0..200).step_by(2) {
        assert_eq!(stream.next().unwrap().unwrap().sent, [Sent { outcome: Some(sent::Outcome::Offset(offset)) }]);
    }
    assert_eq!(stream.next().unwrap(), None);
    let mut member = caller.consume(from_topic(TOPIC, "billing")).unwrap();
    assert_eq!(texts(&member.take(50)), numbered(0..50));
    member.call.send(ConsumeRequest { ack_through: 50, ..Default::default() });
    member.finish();

    broker.crash_and_restart();
    let caller = Caller::connect(&broker);
    assert_eq!(caller.consume(from_topic(TOPIC, "billing")).unwrap().expect("50").offset, Some(50));
    caller.consume(Subscription { start: at(199), ..from_topic(TOPIC, "") }).unwrap().expect("199");
    let reset = ResetGroupRequest { topic: TOPIC.into(), group: "billing".into(), to: at(7) };
    assert_eq!(answer(caller.stub().reset_group(reset)).unwrap().offset, 7);
    caller.consume(from_topic(TOPIC, "billing")).unwrap().expect("7");
}

#[test]
fn filters_and_look_ups_see_messages_of_any_protocol() {
    let broker = Broker::start();
    let caller = with_topic(&broker);
    let labelled =
        |body: &str, tag: &str| Message { id: body.into(), tag: tag.into(), keys: vec!["ada".into()], ..message(body) };
    caller.publish(to_topic(TOPIC, [labelled("a", "new"), labelled("b", "paid")])).unwrap();
    Client::connect(&broker)
        .send(TOPIC, [crate::support::Message::new("c").header("x-tag", "paid").header("total", 150)]);

    let read = |group, kind| caller.consume(Subscription { filter: filter(kind), ..from_topic(TOPIC, group) });
    assert_eq!(texts(&read("tags", filter::Kind::Tags("paid || lost".into())).unwrap().take(2)), ["b", "c"]);
    assert_eq!(read("sql", filter::Kind::Sql("total > 100".into())).unwrap().expect("c").message.unwrap().tag, "paid");
    assert_status(read("bad", filter::Kind::Sql("total >".into())), Code::InvalidArgument, "filter");

    use find_request::Query;
    assert_eq!(caller.find(Query::Id("a".into()), None), ["a"]);
    assert_eq!(caller.find(Query::Key("ada".into()), None), ["b", "a"]);
    assert_eq!(caller.find(Query::Key("ada".into()), Some(1)), ["a"]);
    assert_eq!(caller.find(Query::Start(at(1).unwrap()), None), ["b", "c"]);
}

#[test]
fn group_retries_in_order_of_message_group_and_then_dead_letters() {
    let broker = Broker::start();
    let caller = with_topic(&broker);
    let retries = Some(RetryPolicy { max_attempts: 2, delays: millis(20).into_iter().collect() });
    let group = DeclareGroupRequest { topic: TOPIC.into(), name: "billing".into(), start: None, retries };
    assert!(answer(caller.stub().declare_group(group)).unwrap().created);
    let ordered = ["first", "second"].map(|body| Message { message_group: "ada".into(), ..message(body) });
    caller.publish(to_topic(TOPIC, ordered)).unwrap();

    let mut member = caller.consume(from_topic(TOPIC, "billing")).unwrap();
    for retries in 0..2 {
        let delivery = member.expect("first");
        assert_eq!(delivery.retries, retries);
        member.retry(delivery.id);
    }
    member.expect("second");
    crossdock_tests::eventually("the dead-letter topic", || caller.consume(from_topic("%DLQ%billing", "audit")).ok())
        .expect("first");
}

#[test]
fn receipt_outlasts_a_crash_and_goes_stale_once_used_or_superseded() {
    let mut broker = Broker::start();
    let caller = with_topic(&broker);
    caller.publish(to_topic(TOPIC, [message("job")])).unwrap();
    let first = caller.receive("g", 1, 0).remove(0);
    let second = caller.receive("g", 600_000, 10_000).remove(0);
    assert_eq!((first.retries, second.retries, text(&second.stored.as_ref().unwrap().message)), (0, 1, "job"));

    broker.crash_and_restart();
    let (caller, ack) = (Caller::connect(&broker), Resolution::Outcome(Outcome::Ack.into()));
    assert_eq!(caller.receive("g", 1000, 0), []);
    assert_status(caller.resolve("g", &first.receipt, ack), Code::FailedPrecondition, "stale");
    assert_status(caller.resolve("g", "nonsense", ack), Code::InvalidArgument, "'receipt'");
    assert_status(caller.resolve("g", &second.receipt, Resolution::Outcome(0)), Code::InvalidArgument, "'outcome'");
    caller.resolve("g", &second.receipt, Resolution::HideFor(millis(60_000).unwrap())).unwrap();
    caller.resolve("g", &second.receipt, ack).unwrap();
    caller.resolve("g", &second.receipt, ack).expect("a call whose answer was lost can be repeated");
    let retry = Resolution::Outcome(Outcome::Retry.into());
    assert_status(caller.resolve("g", &second.receipt, retry), Code::FailedPrecondition, "stale");
}

#[test]
fn receive_answers_within_what_clients_take_by_default() {
    let broker = Broker::start();
    let caller = with_topic(&broker);
    caller.publish(to_topic(TOPIC, vec![message(vec![b'x'; 1_048_000]); 6])).unwrap();
    let request = ReceiveRequest { topic: TOPIC.into(), group: "g".into(), max_messages: 10, ..Default::default() };
    let (mut stub, mut count) = (caller.stub().max_decoding_message_size(4 << 20), 0);
    while count < 6 {
        count += answer(stub.receive(request.clone())).unwrap().received.len();
    }
}

#[test]
fn delayed_message_comes_on_time_unless_it_is_recalled() {
    let broker = Broker::start();
    let caller = with_topic(&broker);
    let later = |body: &str, schedule| {
        to_topic(TOPIC, [Message { id: body.into(), schedule: Some(schedule), ..message(body) }])
    };
    let sent::Outcome::RecallHandle(recall_handle) =
        caller.send_one(later("recalled", message::Schedule::DelayLevel(18)))
    else {
        panic!("it was not delayed")
    };
    let sent_at = Instant::now();
    caller.send_one(later("due", message::Schedule::Delay(millis(200).unwrap())));
    let recalled = answer(caller.stub().recall(RecallRequest { topic: TOPIC.into(), recall_handle })).unwrap();
    assert_eq!(recalled.message_id, "recalled");
    caller.consume(from_topic(TOPIC, "g")).unwrap().expect("due");
    assert!(sent_at.elapsed() >= Duration::from_millis(199));

    assert_status(caller.publish(later("", message::Schedule::DelayLevel(19))), Code::InvalidArgument, "'delay_level'");
    let mortal = Message { time_to_live: millis(1), ..message("") };
    assert_status(caller.publish(to_topic(TOPIC, [mortal])), Code::InvalidArgument, "for queues");
    assert_status(caller.publish(to_topic("missing", [message("")])), Code::NotFound, "missing");
}

#[test]
fn open_transaction_is_checked_after_a_crash() {
    let mut broker = Broker::start();
    let caller = with_topic(&broker);
    let transaction = Some(Transaction { producer: "shop".into(), check_after: millis(1000) });
    let begin = |body| match caller
        .send_one(PublishRequest { transaction: transaction.clone(), ..to_topic(TOPIC, [message(body)]) })
    {
        sent::Outcome::TransactionId(id) => id,
        other => panic!("{other:?}"),
    };
    let end = |caller: &Caller, transaction_id, decision: Decision| {
        answer(caller.stub().end_transaction(EndTransactionRequest {
            topic: TOPIC.into(),
            transaction_id,
            decision: decision.into(),
        }))
    };
    end(&caller, begin("undone"), Decision::RollBack).unwrap();
    assert_status(end(&caller, begin("forgotten"), Decision::Unspecified), Code::InvalidArgument, "'decision'");

    broker.crash_and_restart();
    let (caller, everything) = (Caller::connect(&broker), find_request::Query::Start(at(0).unwrap()));
    assert_eq!(caller.find(everything.clone(), None), NOTHING);
    let request = CheckTransactionsRequest { topic: TOPIC.into(), producer: "shop".into() };
    let check = wait(answer(caller.stub().check_transactions(request)).unwrap().message()).unwrap().unwrap();
    assert_eq!(text(&check.message), "forgotten");
    end(&caller, check.transaction_id, Decision::Commit).unwrap();
    assert_eq!(caller.find(everything, None), ["forgotten"]);
}
