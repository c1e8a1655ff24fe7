use crossdock_tests::{Broker, let_pass};
use serde_json::{Value, json};

use super::rocket::*;
use crate::support::api::Api;

fn find(broker: &Broker, query: &str) -> Value {
    Api::of(broker).column(&format!("topics/%2F/orders/messages?{query}"), "offset")
}

#[test]
fn found_message_is_shown_whole() {
    let broker = Broker::start();
    let sent = message(*b"\xff\x00").tag("paid").key("a b").in_order_of("ann").property("city", "Oslo");
    let id = Rocket::connect(&broker).send(sent).message_id;
    let mut found = Api::of(&broker).get("topics/%2F/orders/messages?key=a%20b")[0].take();
    assert!(found["arrived_at"].take().is_u64());
    let properties = json!({ "delivery_mode": 2, "message_id": id, "headers": { "city": "Oslo" } });
    let expected = json!({
        "offset": 0, "arrived_at": null, "message_id": id, "tag": "paid", "keys": ["a b"], "message_group": "ann",
        "deliver_at": null, "properties": properties, "payload": "/wA=", "payload_encoding": "base64",
        "payload_bytes": 2, "dead_letter": null,
    });
    assert_eq!(found, expected);
}

#[test]
fn ids_and_keys_are_found_in_the_index_and_beyond_it() {
    let mut broker = Broker::start();
    let numbered = |number: usize| {
        let keyed = message("").key(&format!("order-{number}")).key(&format!("shop-{}", number % 1000));
        keyed.with(|system| system.message_id = format!("m{number}"))
    };
    for batch in [0..2500, 2500..5000] {
        Rocket::connect(&broker).try_send(batch.map(numbered)).unwrap();
        // The first checkpoint after a start indexes them.
        broker.crash_and_restart();
        assert_eq!(find(&broker, "key=order-7"), json!([7]));
    }
    let_pass(20 * MOMENT);
    Rocket::connect(&broker).try_send((5000..5100).map(numbered)).unwrap();

    assert_eq!(
        [find(&broker, "id=m7"), find(&broker, "id=m4999"), find(&broker, "id=m5099")],
        [7, 4999, 5099].map(|it| json!([it]))
    );
    assert_eq!(find(&broker, "key=shop-7"), json!([5007, 4007, 3007, 2007, 1007, 7]));
    assert_eq!(find(&broker, "key=shop-7&limit=2&before=4007"), json!([3007, 2007]));
    assert_eq!(
        [find(&broker, "key=m7"), find(&broker, "id=order-7"), find(&broker, "key=order")],
        [(); 3].map(|()| json!([]))
    );

    Api::of(&broker).delete("topics/%2F/orders");
    Rocket::connect(&broker).send(numbered(9));
    assert_eq!([find(&broker, "id=m7"), find(&broker, "id=m9")], [json!([]), json!([0])]);
}

#[test]
fn messages_are_found_from_an_offset_or_a_time_while_they_are_retained() {
    let broker = Broker::start();
    let (rocket, api) = (Rocket::connect(&broker), Api::of(&broker));
    rocket.try_send([message("0").key("k"), message("1").key("k")]).unwrap();
    let_pass(MOMENT / 10);
    rocket.send_all(["2", "3"]);
    let time = api.get("topics/%2F/orders/messages?offset=2")[0]["arrived_at"].clone();
    assert_eq!(
        [find(&broker, &format!("since={time}")), find(&broker, "offset=1&limit=2")],
        [json!([2, 3]), json!([1, 2])]
    );
    assert_eq!(find(&broker, "offset=18446744073709551615"), json!([]));

    api.put("topics/%2F/orders", json!({ "max_bytes": 3 }));
    assert_eq!([find(&broker, "since=0"), find(&broker, "key=k")], [json!([1, 2, 3]), json!([1])]);
}
