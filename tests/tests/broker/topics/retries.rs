use std::time::{Duration, Instant};

use crossdock_tests::{Broker, eventually_eq, let_pass};
use serde_json::json;

use super::rocket::*;
use super::{RESTARTS, quick};
use crate::support::api::Api;

fn undertaker(rocket: &Rocket) -> Rocket {
    rocket.topic("%DLQ%billing").group("undertaker").invisible(HOUR)
}

#[test]
fn message_returns_after_its_invisible_time_and_outdates_its_handle() {
    let broker = Broker::start();
    let (rocket, start) = (Rocket::connect(&broker), Instant::now());
    rocket.send(message("job"));
    let (first, second) = (rocket.invisible(MOMENT).expect("job"), rocket.expect("job"));
    assert!(start.elapsed() >= MOMENT);
    assert_eq!(second.attempt(), 2);
    assert_eq!(
        [rocket.ack(&first), rocket.hide(&first, HOUR), rocket.dead_letter(&first)],
        [Code::InvalidReceiptHandle; 3]
    );
    assert_eq!([rocket.ack(&second), rocket.ack(&second)], [Code::Ok; 2]);
}

#[test]
fn late_acknowledgement_counts_until_the_message_is_delivered_again() {
    let broker = Broker::start();
    let rocket = Rocket::connect(&broker);
    rocket.send(message("job"));
    let held = rocket.invisible(Duration::from_millis(1)).expect("job");
    eventually_eq(|| Api::of(&broker).column("groups", "pending"), json!([0]));
    assert_eq!(rocket.ack(&held), Code::Ok);
    rocket.assert_silent();
}

#[test]
fn lengthened_time_outlasts_the_first_also_after_restarts() {
    for restart in RESTARTS {
        let mut broker = Broker::start();
        let rocket = Rocket::connect(&broker);
        rocket.send(message("slow"));
        assert_eq!(rocket.hide(&rocket.invisible(2 * MOMENT).expect("slow"), HOUR), Code::Ok);
        restart(&mut broker);
        let_pass(2 * MOMENT);
        Rocket::connect(&broker).assert_silent();
    }
}

#[test]
fn message_out_of_attempts_is_dead_lettered_and_frees_its_message_group() {
    let broker = Broker::start_with(quick());
    let rocket = Rocket::connect(&broker);
    let id = rocket.send(message("poison").tag("job").property("why", "bad").in_order_of("a")).message_id;
    rocket.send(message("next").in_order_of("a"));
    for attempt in 1..=3 {
        assert_eq!(rocket.invisible(Duration::from_millis(20)).expect("poison").attempt(), attempt);
    }
    rocket.expect("next");

    let dead = undertaker(&rocket).expect("poison");
    assert_eq!((&dead.system().message_id, dead.system().tag(), dead.attempt()), (&id, "job", 1));
    assert_eq!(dead.user_properties, [("why".into(), "bad".into())].into());
    assert_eq!(dead.system().dead_letter_queue.as_ref().unwrap().topic, "orders");
    assert_eq!(rocket.group("shipping").finish(2), ["poison", "next"]);
}

#[test]
fn restart_uses_up_no_attempt() {
    for restart in RESTARTS {
        let mut broker = Broker::start_with(quick().env("CROSSDOCK_GROUPS__MAX_ATTEMPTS", 1));
        let rocket = Rocket::connect(&broker);
        rocket.send(message("poison"));
        assert_eq!(rocket.hide(&rocket.expect("poison"), 3 * MOMENT), Code::Ok);
        restart(&mut broker);
        let rocket = Rocket::connect(&broker);
        assert_eq!(rocket.invisible(MOMENT).expect("poison").attempt(), 1);
        undertaker(&rocket).expect("poison");
    }
}

#[test]
fn push_consumer_retries_on_the_schedule_and_then_gives_up() {
    let broker = Broker::start_with(quick());
    let rocket = Rocket::connect(&broker).pushed();
    rocket.send(message("poison").in_order_of("a"));
    let mut held = rocket.expect("poison");
    for delay in [100, 300].map(Duration::from_millis) {
        let failed_at = Instant::now();
        assert_eq!(rocket.hide(&held, Duration::ZERO), Code::Ok);
        held = rocket.expect("poison");
        assert!(failed_at.elapsed() >= delay);
    }
    assert_eq!(rocket.hide(&held, Duration::from_millis(300)), Code::Ok);
    undertaker(&rocket).expect("poison");
    rocket.assert_silent();
}

#[test]
fn ordered_message_waits_as_long_as_any_other() {
    let broker = Broker::start_with(quick().env("CROSSDOCK_GROUPS__RETRY_DELAYS_MS", "3600000"));
    let rocket = Rocket::connect(&broker).pushed();
    rocket.send(message("debit").in_order_of("a"));
    assert_eq!(rocket.hide(&rocket.expect("debit"), Duration::ZERO), Code::Ok);
    let_pass(Duration::from_secs(1));
    rocket.assert_silent();
}

#[test]
fn push_consumer_that_asks_for_more_time_has_not_failed() {
    let broker = Broker::start_with(quick().env("CROSSDOCK_GROUPS__MAX_ATTEMPTS", 1));
    let rocket = Rocket::connect(&broker).pushed();
    rocket.send(message("slow"));
    let held = rocket.expect("slow");
    assert_eq!([rocket.hide(&held, HOUR), rocket.hide(&held, HOUR)], [Code::Ok; 2]);
    rocket.assert_silent();
    assert_eq!(Api::of(&broker).column("groups", "pending"), json!([1]));
    assert_eq!(rocket.ack(&held), Code::Ok);
    undertaker(&rocket).assert_silent();
}

#[test]
fn poll_that_is_repeated_gets_the_same_answer() {
    let broker = Broker::start();
    let rocket = Rocket::connect(&broker).pushed();
    let attempt = |id: &str| rocket.polling(|poll| poll.attempt_id = Some(id.into()));
    rocket.send_all(["first", "second"]);
    let (unheard, again) = (attempt("a").expect("first"), attempt("a").expect("first"));
    assert_eq!(unheard.system().receipt_handle, again.system().receipt_handle);
    attempt("b").expect("second");
    attempt("c").assert_silent();
}

#[test]
fn answer_to_a_connection_that_the_client_has_left_comes_again() {
    let broker = Broker::start();
    let rocket = Rocket::connect(&broker).pushed();
    rocket.send(message("unheard"));
    rocket.expect("unheard");
    assert_eq!(rocket.reconnect(&broker).expect("unheard").attempt(), 1);
}

#[test]
fn push_consumer_keeps_its_messages_through_a_dropped_stream() {
    let broker = Broker::start();
    let (rocket, other) = (Rocket::connect(&broker).pushed(), Rocket::connect(&broker));
    let telemetry = rocket.as_consumer();
    rocket.send(message("at work"));
    let held = rocket.expect("at work");
    drop(telemetry);
    other.assert_silent();
    let _telemetry = rocket.as_consumer();
    assert_eq!(rocket.ack(&held), Code::Ok);
}

#[test]
fn client_that_has_stopped_gets_no_more_and_gives_back_what_it_held() {
    let broker = Broker::start();
    let (leaver, other) = (Rocket::connect(&broker).pushed(), Rocket::connect(&broker));
    let _still_open = leaver.as_consumer();
    leaver.send_all(["cached", "later"]);
    leaver.expect("cached");
    leaver.terminate();
    leaver.assert_silent();
    assert_eq!([other.expect("later").attempt(), other.expect("cached").attempt()], [1, 1]);
}

#[test]
fn dead_letter_is_resent_once_after_its_original_has_gone() {
    let broker = Broker::start();
    let (rocket, api) = (Rocket::connect(&broker).tags("paid"), Api::of(&broker));
    api.put("topics/%2F/orders", json!({ "max_bytes": 1000 }));
    let id = rocket.send(message("failed once").tag("paid")).message_id;
    let first = rocket.invisible(MOMENT).expect("failed once");
    assert_eq!(rocket.dead_letter(&first), Code::Ok);
    undertaker(&rocket).expect("failed once");
    rocket.send_all([[0; 900], [0; 900]]);
    eventually_eq(|| api.get("topics/%2F/orders")["first_offset"].clone(), 2);

    for _ in 0..2 {
        assert_eq!(api.status("POST", "topics/%2F/%25DLQ%25billing/messages/0/resend"), 204);
    }
    let again = rocket.expect("failed once");
    assert_eq!((&again.system().message_id, again.attempt(), &again.system().dead_letter_queue), (&id, 1, &None));
    rocket.assert_silent();
    rocket.group("newcomer").assert_silent();
    rocket.ack(&first);
    assert_eq!(api.get("groups/%2F/orders/billing")["lag"], 1);
}

#[test]
fn push_consumer_that_vanishes_gives_back_what_it_held() {
    let broker = Broker::start();
    let (leaver, heir) = (Rocket::connect(&broker).pushed(), Rocket::connect(&broker));
    let telemetry = leaver.as_consumer();
    leaver.send_all(["done", "held"]);
    leaver.finish(1);
    leaver.expect("held");
    heir.assert_silent();

    drop(telemetry);
    assert_eq!(heir.expect("held").attempt(), 2);
    heir.assert_silent();
}

#[test]
fn resent_dead_letter_goes_to_its_group_alone_also_after_restarts() {
    for restart in RESTARTS {
        let mut broker = Broker::start();
        let rocket = Rocket::connect(&broker);
        rocket.send_all(["hopeless", "fine"]);
        rocket.group("shipping").finish(2);
        assert_eq!(rocket.dead_letter(&rocket.expect("hopeless")), Code::Ok);
        rocket.finish(1);
        undertaker(&rocket).expect("hopeless");
        eventually_eq(|| Api::of(&broker).get("groups/%2F/orders/billing")["lag"].clone(), 0);
        broker.restart();

        let api = Api::of(&broker);
        let letters = api.column("topics/%2F/%25DLQ%25billing/messages?offset=0", "dead_letter");
        assert_eq!(letters, json!([{ "topic": "orders", "group": "billing", "offset": 0 }]));
        assert_eq!(api.status("POST", "topics/%2F/%25DLQ%25billing/messages/0/resend"), 204);
        assert_eq!(api.status("POST", "topics/%2F/%25DLQ%25billing/messages/1/resend"), 404);
        assert_eq!(api.status("POST", "topics/%2F/orders/messages/0/resend"), 400);
        restart(&mut broker);
        let rocket = Rocket::connect(&broker);
        assert_eq!(rocket.expect("hopeless").attempt(), 1);
        rocket.assert_silent();
        rocket.group("shipping").assert_silent();
    }
}
