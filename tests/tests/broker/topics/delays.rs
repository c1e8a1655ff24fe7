use std::time::{Duration, Instant};

use crossdock_tests::Broker;

use super::RESTARTS;
use super::rocket::*;
use crate::support::api::Api;

#[test]
fn messages_enter_the_topic_in_the_order_of_their_times() {
    let broker = Broker::start();
    let (rocket, start) = (Rocket::connect(&broker), Instant::now());
    rocket.send(message("first"));
    let delayed = [("never", HOUR), ("late", 5 * MOMENT), ("soon", 4 * MOMENT)];
    rocket.try_send(delayed.map(|(text, delay)| message(text).after(delay))).unwrap();
    rocket.send(message("overdue").with(|system| system.delivery_timestamp = Some(Default::default())));

    assert_eq!(rocket.finish(2), ["first", "overdue"]);
    let soon = rocket.expect("soon");
    assert!(start.elapsed() >= 4 * MOMENT);
    assert_eq!((soon.system().queue_offset, soon.system().message_type()), (Some(2), MessageType::Delay));
    rocket.expect("late");
    let topic = Api::of(&broker).get("topics/%2F/orders");
    assert_eq!([&topic["messages"], &topic["delayed"]], [4, 1]);
}

#[test]
fn recall_works_until_the_message_is_due() {
    let broker = Broker::start();
    let rocket = Rocket::connect(&broker);
    let (recalled, due) = (rocket.send(message("recalled").after(HOUR)), rocket.send(message("due").after(MOMENT)));
    for _ in 0..2 {
        assert_eq!(rocket.recall(&recalled.recall_handle), (Code::Ok, recalled.message_id.clone()));
    }
    rocket.expect("due");
    assert_eq!(rocket.recall(&due.recall_handle).0, Code::BadRequest);
    assert_eq!(Api::of(&broker).get("topics/%2F/orders")["delayed"], 0);
}

#[test]
fn handle_is_good_for_its_own_topic_only() {
    let broker = Broker::start();
    let (orders, other) = (Rocket::connect(&broker), Rocket::connect(&broker).topic("other"));
    let handle = orders.send(message("mine").after(HOUR)).recall_handle;
    other.send(message("theirs").after(HOUR));
    assert_eq!([other.recall(&handle).0, orders.recall("0-0-x").0, orders.recall("").0], [Code::BadRequest; 3]);
}

#[test]
fn delays_and_recalls_survive_restarts() {
    for restart in RESTARTS {
        let mut broker = Broker::start();
        let rocket = Rocket::connect(&broker);
        let delayed = [("distant", HOUR), ("recalled", Duration::from_secs(2)), ("kept", Duration::from_secs(2))];
        let entries = rocket.try_send(delayed.map(|(text, delay)| message(text).after(delay))).unwrap();
        assert_eq!(rocket.recall(&entries[1].recall_handle).0, Code::Ok);

        restart(&mut broker);
        let rocket = Rocket::connect(&broker);
        assert_eq!(rocket.finish(1), ["kept"]);
        assert_eq!([0, 1].map(|index| rocket.recall(&entries[index].recall_handle).0), [Code::Ok; 2]);
        restart(&mut broker);
        Rocket::connect(&broker).assert_silent();
    }
}

#[test]
fn delayed_messages_that_are_due_together_keep_their_order() {
    let broker = Broker::start();
    let (rocket, due) = (Rocket::connect(&broker), std::time::SystemTime::now() + MOMENT);
    let ordered = |text| message(text).in_order_of("a").with(|system| system.delivery_timestamp = Some(due.into()));
    rocket.try_send([ordered("created"), message("reminder").after(HOUR), ordered("paid")]).unwrap();
    assert_eq!(rocket.finish(2), ["created", "paid"]);
}

#[test]
fn recall_also_cancels_the_repeats_of_a_message() {
    for arguments in [crate::support::table! {}, crate::support::table! { "x-dedup-window" => 600_000 }] {
        let mut broker = Broker::start();
        crate::support::Client::connect(&broker).stream("orders", arguments);
        let reminder = message("reminder").after(HOUR);
        Rocket::connect(&broker).try_send([reminder.clone(), message("reminder").after(HOUR)]).unwrap();
        broker.restart();
        let rocket = Rocket::connect(&broker);
        assert_eq!(rocket.recall(&rocket.send(reminder).recall_handle).0, Code::Ok);
        assert_eq!(crate::support::api::Api::of(&broker).get("topics/%2F/orders")["delayed"], 1);
    }
}
