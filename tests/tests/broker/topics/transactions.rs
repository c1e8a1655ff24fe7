use crossdock_tests::{Broker, eventually_eq, let_pass};
use serde_json::json;

use super::rocket::TransactionResolution::{Commit, Rollback, Unspecified};
use super::rocket::*;
use super::{RESTARTS, quick};
use crate::support::api::Api;

#[test]
fn only_a_commit_shows_a_half_message_and_only_once() {
    for restart in RESTARTS {
        let mut broker = Broker::start();
        let rocket = Rocket::connect(&broker);
        let [yes, no, later] = ["yes", "no", "later"].map(|text| rocket.send(message(text).half()).transaction_id);
        rocket.send(message("plain"));
        assert_eq!(
            [rocket.end(&later, Unspecified), rocket.end(&no, Rollback), rocket.end(&yes, Commit)],
            [Code::Ok; 3]
        );

        restart(&mut broker);
        let rocket = Rocket::connect(&broker);
        assert_eq!([rocket.end(&no, Rollback), rocket.end(&yes, Commit), rocket.end(&later, Commit)], [Code::Ok; 3]);
        let wrong = [rocket.end(&no, Commit), rocket.end(&yes, Rollback), rocket.end("7-7-tx", Commit)];
        assert_eq!(wrong, [Code::InvalidTransactionId; 3]);
        assert_eq!(rocket.finish(3), ["plain", "yes", "later"]);
        rocket.assert_silent();
    }
}

#[test]
fn committed_message_still_waits_for_its_time_and_keeps_its_order() {
    let broker = Broker::start();
    let rocket = Rocket::connect(&broker);
    let halves = [message("delayed").after(HOUR), message("a1").in_order_of("a"), message("a2").in_order_of("a")];
    for entry in rocket.try_send(halves.map(Message::half)).unwrap() {
        assert_eq!(rocket.end(&entry.transaction_id, Commit), Code::Ok);
    }
    assert_eq!(rocket.expect("a1").system().message_type(), MessageType::Transaction);
    rocket.assert_silent();
    let topic = Api::of(&broker).get("topics/%2F/orders");
    assert_eq!([&topic["delayed"], &topic["half"]], [1, 0]);
}

#[test]
fn sender_is_asked_before_any_other_producer() {
    let broker = Broker::start_with(quick());
    let (sender, other) = (Rocket::connect(&broker), Rocket::connect(&broker));
    sender.send(message("plain"));
    let (mut bystander, mut asked) = (other.as_producer(true), sender.as_producer(false));
    let first_check =
        |system: &mut SystemProperties| system.orphaned_transaction_recovery_duration = MOMENT.try_into().ok();
    let id = sender.send(message("undecided").property("order", "7").half().with(first_check)).transaction_id;
    for _ in 0..3 {
        let (about, message) = asked.check();
        assert_eq!((&about, message.text(), &*message.user_properties["order"]), (&id, "undecided", "7"));
    }
    assert_eq!(bystander.check_within(MOMENT / 10), None);

    drop(asked);
    assert_eq!(other.end(&bystander.check().0, Commit), Code::Ok);
    assert_eq!(sender.finish(2), ["plain", "undecided"]);
}

#[test]
fn fifteen_checks_roll_back_and_rounds_with_nobody_do_not_count() {
    let mut broker = Broker::start_with(quick().env("CROSSDOCK_TRANSACTIONS__CHECK_INTERVAL_MS", 20));
    let id = Rocket::connect(&broker).send(message("forgotten").half()).transaction_id;
    let_pass(2 * MOMENT);
    broker.crash_and_restart();

    let rocket = Rocket::connect(&broker);
    let mut producer = rocket.as_producer(true);
    (0..15).for_each(|_| assert_eq!(producer.check().0, id));
    eventually_eq(|| Api::of(&broker).column("topics", "half"), json!([0, 0]));
    assert_eq!(producer.check_within(MOMENT), None);
    assert_eq!([rocket.end(&id, Commit), rocket.end(&id, Rollback)], [Code::InvalidTransactionId, Code::Ok]);
    rocket.assert_silent();
}

#[test]
fn undecided_transaction_is_kept_for_the_operator_to_commit() {
    let broker = Broker::start();
    let (rocket, api) = (Rocket::connect(&broker), Api::of(&broker));
    api.put("topics/%2F/orders", json!({ "retention_ms": 1000 }));
    rocket.send(message("orphan").half());
    rocket.topic("%UNDECIDED%orders").expect("orphan");
    broker.await_log(&["WARN", "undecided", "orders"]);
    crate::monitoring::assert_shows(&broker, "metrics", &[("crossdock_transactions_undecided_total", 1)]);
    rocket.assert_silent();

    api.put("topics/%2F/orders", json!({ "retention_ms": 3_600_000 }));
    assert_eq!(api.status("POST", "topics/%2F/%25UNDECIDED%25orders/messages/0/resend"), 204);
    rocket.expect("orphan");
    rocket.group("shipping").expect("orphan");
}

#[test]
fn producer_that_has_stopped_is_not_asked_though_its_stream_is_open() {
    let broker = Broker::start_with(quick());
    let (sender, other) = (Rocket::connect(&broker), Rocket::connect(&broker));
    let (mut stopped, mut running) = (sender.as_producer(true), other.as_producer(true));
    let id = sender.send(message("orphan").half()).transaction_id;
    assert_eq!(stopped.check().0, id);
    sender.terminate();
    assert_eq!(running.check().0, id);
}

#[test]
fn refused_telemetry_stream_ends_with_an_error_that_has_the_reason() {
    let broker = Broker::start();
    let rocket = Rocket::connect(&broker);
    let mut unknown = rocket.namespace("nowhere").as_producer(true);
    assert_eq!(unknown.code, Code::Forbidden);
    assert!(unknown.error().message().contains("nowhere"));
    let mut unsigned = rocket.header("authorization", "nonsense").as_producer(true);
    assert_eq!((unsigned.code, unsigned.error().code()), (Code::Unauthorized, tonic::Code::Unauthenticated));
}
