use std::collections::BTreeMap;
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use crossdock_tests::{Broker, TEST_TIMEOUT, eventually, eventually_eq};
use serde_json::json;

use super::RESTARTS;
use super::rocket::*;
use crate::support::api::Api;
use crate::support::numbered;

#[test]
fn members_share_and_another_group_gets_everything() {
    let broker = Broker::start();
    let (first, second) = (Rocket::connect(&broker), Rocket::connect(&broker));
    first.send_all(numbered(0..5));
    assert_eq!(texts(&first.take(2)), ["0", "1"]);
    assert_eq!(texts(&second.take(3)), ["2", "3", "4"]);
    first.assert_silent();
    assert_eq!(first.group("shipping").finish(5), numbered(0..5));
}

#[test]
fn long_poll_returns_with_the_first_message() {
    let broker = Broker::start();
    let rocket = Rocket::connect(&broker).polling(|poll| poll.long_polling_timeout = HOUR.try_into().ok());
    thread::scope(|scope| {
        let poll = scope.spawn(|| rocket.try_receive(32).unwrap());
        let waiting = || Api::of(&broker).column("groups", "consumers");
        eventually_eq(waiting, json!([1]));
        rocket.send(message("wake up"));
        assert_eq!(texts(&poll.join().unwrap()), ["wake up"]);
    });
}

#[test]
fn poll_that_does_not_wait_still_reads_the_disk() {
    let mut broker = Broker::start();
    Rocket::connect(&broker).send_all(["old"]);
    broker.restart();
    let rocket = Rocket::connect(&broker).polling(|poll| poll.long_polling_timeout = Some(Default::default()));
    rocket.expect("old");
    rocket.assert_silent();
}

#[test]
fn leases_and_acknowledgements_survive_restarts() {
    for restart in RESTARTS {
        let mut broker = Broker::start();
        let rocket = Rocket::connect(&broker);
        rocket.send_all(numbered(0..5));
        let held = rocket.take(4);
        assert_eq!([rocket.hide(&held[3], HOUR), rocket.ack(&held[1])], [Code::Ok; 2]);

        restart(&mut broker);
        let rocket = Rocket::connect(&broker);
        assert_eq!(rocket.finish(1), ["4"]);
        rocket.assert_silent();
        assert_eq!(
            [rocket.ack(&held[0]), rocket.hide(&held[2], Duration::ZERO), rocket.hide(&held[3], MOMENT)],
            [Code::Ok; 3]
        );
        assert_eq!([rocket.expect("2").attempt(), rocket.expect("3").attempt()], [1, 1]);
        assert_eq!(rocket.ack(&held[2]), Code::InvalidReceiptHandle);
        rocket.assert_silent();
    }
}

#[test]
fn filters_select_by_tag_and_by_condition() {
    let broker = Broker::start();
    let rocket = Rocket::connect(&broker);
    let people = [message("ann").tag("child").property("age", "9"), message("bob").tag("adult").property("age", "100")];
    rocket.try_send(people.into_iter().chain([message("cat"), message("dan").tag("it's")])).unwrap();
    for (number, (reader, expected)) in [
        (rocket.tags("adult || it's"), vec!["bob", "dan"]),
        (rocket.tags("*"), vec!["ann", "bob", "cat", "dan"]),
        (rocket.sql("age >= 18"), vec!["bob"]),
        (rocket.sql("TAGS = 'child' OR TAGS IS NULL"), vec!["ann", "cat"]),
    ]
    .into_iter()
    .enumerate()
    {
        let reader = reader.group(&number.to_string());
        assert_eq!(reader.finish(expected.len()), expected);
        reader.assert_silent();
    }
    assert_eq!(Api::of(&broker).column("groups", "lag"), json!([0, 0, 0, 0]));
}

#[test]
fn rare_tag_is_found_behind_many_others() {
    let broker = Broker::start();
    let rocket = Rocket::connect(&broker);
    rocket.send_all(numbered(0..5000));
    rocket.send(message("needle").tag("rare"));
    rocket.tags("rare").expect("needle");
}

#[test]
fn held_message_blocks_only_its_message_group_also_after_restarts() {
    for restart in RESTARTS {
        let mut broker = Broker::start();
        let rocket = Rocket::connect(&broker);
        rocket.try_send(["a1", "a2", "b1", "a3", "b2"].map(|text| message(text).in_order_of(&text[..1]))).unwrap();
        let held = rocket.expect("a1");
        assert_eq!(rocket.finish(1), ["b1"]);

        restart(&mut broker);
        let rocket = Rocket::connect(&broker);
        assert_eq!(rocket.finish(1), ["b2"]);
        rocket.assert_silent();
        assert_eq!(rocket.ack(&held), Code::Ok);
        assert_eq!(rocket.finish(2), ["a2", "a3"]);
    }
}

#[test]
fn message_group_goes_on_when_retention_takes_its_held_message() {
    let broker = Broker::start();
    let (rocket, api) = (Rocket::connect(&broker), Api::of(&broker));
    api.put("topics/%2F/orders", json!({ "max_bytes": 4 }));
    rocket.try_send(["a1", "a2"].map(|text| message(text).in_order_of("a"))).unwrap();
    rocket.expect("a1");
    rocket.assert_silent();
    rocket.send(message("a3").in_order_of("a"));
    assert_eq!(rocket.finish(2), ["a2", "a3"]);
    assert_eq!(api.get("groups/%2F/orders/billing")["pending"], 0);
}

#[test]
fn members_that_drop_messages_still_finish_each_message_group_in_order() {
    const COUNT: usize = 300;
    let broker = Broker::start();
    Api::of(&broker).put("topics/%2F/orders", json!({}));
    Api::of(&broker).put("groups/%2F/orders/billing", json!({ "max_attempts": 1000 }));
    let batch = (0..COUNT).map(|number| message(number.to_string()).in_order_of(&(number % 7).to_string()));
    Rocket::connect(&broker).try_send(batch).unwrap();
    let (finished, start) = (Mutex::new(BTreeMap::<usize, Vec<usize>>::new()), Instant::now());

    let work = |seed| {
        let (mut random, rocket) = (fastrand::Rng::with_seed(seed), Rocket::connect(&broker));
        while finished.lock().unwrap().values().map(Vec::len).sum::<usize>() < COUNT {
            assert!(start.elapsed() < 2 * TEST_TIMEOUT, "some messages never came");
            for message in rocket.try_receive(random.usize(1..5)).unwrap() {
                if random.u8(..4) == 0 {
                    assert_eq!(rocket.hide(&message, Duration::from_millis(random.u64(..20))), Code::Ok);
                    continue;
                }
                let number: usize = message.text().parse().unwrap();
                finished.lock().unwrap().entry(number % 7).or_default().push(number);
                assert_eq!(rocket.ack(&message), Code::Ok);
            }
        }
    };
    thread::scope(|scope| (0..3).for_each(|seed| _ = scope.spawn(move || work(seed))));
    for (group, numbers) in finished.into_inner().unwrap() {
        assert_eq!(numbers, Vec::from_iter((group..COUNT).step_by(7)));
    }
    eventually("no lag", || (Api::of(&broker).column("groups", "lag") == json!([0])).then_some(()));
}

#[test]
fn filter_skips_nothing_that_the_group_has_not_reached() {
    let broker = Broker::start();
    let rocket = Rocket::connect(&broker);
    let tagged = |(text, tag)| message(text).tag(tag).in_order_of("a");
    rocket.try_send([("0", "shipped"), ("1", "paid"), ("2", "shipped"), ("3", "paid")].map(tagged)).unwrap();
    assert_eq!(rocket.tags("paid").finish(1), ["1"]);
    assert_eq!(rocket.tags("paid || shipped").finish(2), ["2", "3"]);
}

#[test]
fn filter_sees_keys_and_the_id() {
    let broker = Broker::start();
    let rocket = Rocket::connect(&broker);
    let sent = rocket.try_send([message("one").key("a"), message("two").key("a").key("b c"), message("none")]).unwrap();
    let by_id = format!("UNIQ_KEY = '{}'", sent[2].message_id);
    for (condition, text) in
        [("KEYS = 'a'", "one"), ("KEYS = 'a b c'", "two"), (&by_id, "none"), ("KEYS IS NULL", "none")]
    {
        let member = rocket.group(condition).sql(condition);
        assert_eq!(member.finish(1), [text]);
        member.assert_silent();
    }
}

#[test]
fn retention_that_overtakes_a_group_is_logged() {
    let broker = Broker::start();
    let api = crate::support::api::Api::of(&broker);
    api.put("topics/%2F/orders", serde_json::json!({ "max_bytes": 4 }));
    api.put("groups/%2F/orders/billing", serde_json::json!({}));
    Rocket::connect(&broker).send_all(["old", "old", "new"]);
    broker.await_log(&["WARN", "has not read", "orders", "billing", "messages=2"]);
    assert_eq!(api.get("groups/%2F/orders/billing")["unread"], 2);
    let of_group = r#"crossdock_group_unread_total{vhost="/",topic="orders",group="billing"}"#;
    crate::monitoring::assert_shows(&broker, "metrics", &[("crossdock_messages_unread_total", 2), (of_group, 2)]);
}

#[test]
fn filter_does_not_judge_what_waits_for_its_message_group() {
    let broker = Broker::start();
    let rocket = Rocket::connect(&broker);
    let tagged = |number: usize| message(number.to_string()).tag(["a", "b", "c"][number % 3]).in_order_of("order");
    rocket.try_send((0..9).map(tagged)).unwrap();
    let first = rocket.tags("a").try_receive(32).unwrap();
    assert_eq!((first.len(), rocket.ack(&first[0])), (1, Code::Ok));
    let member = rocket.tags("b || c");
    assert_eq!(member.finish(6), ["1", "2", "4", "5", "7", "8"]);
    member.assert_silent();
}
