use std::io::Write;

use crossdock_tests::{Broker, Settings, eventually_eq};
use serde_json::json;

use crate::support::api::Api;
use crate::support::remoting::{Remoting, encode, properties};

fn batch_entry(body: &[u8]) -> Vec<u8> {
    [&[0; 16][..], &(body.len() as u32).to_be_bytes(), body, &[0, 0]].concat()
}

#[test]
fn first_send_makes_the_topic_and_each_queue_counts_from_zero_through_restarts() {
    let mut broker = Broker::start();
    assert_eq!(Remoting::connect(&broker).call(105, &[], b"").code(), 17);
    for (round, restart) in
        [Broker::crash_and_restart, Broker::restart, Broker::crash_and_restart].into_iter().enumerate()
    {
        let mut client = Remoting::connect(&broker);
        for queue in [3, 1] {
            assert_eq!(client.send(queue, &format!("{queue}.{round}")).field("queueOffset"), round.to_string());
        }
        restart(&mut broker);
    }
    let mut client = Remoting::connect(&broker);
    let route = client.call(105, &[], b"").ok().json();
    assert_eq!(route["queueDatas"][0]["writeQueueNums"], 4);
    assert_eq!(route["brokerDatas"][0]["brokerAddrs"]["0"], broker.address("rocketmq").to_string());
    assert_eq!(client.pull(3, 1).texts(), ["3.1", "3.2"]);
    client.try_send(4, b"astray", &[]).assert_refused(29, "the topic has 4");
}

#[test]
fn batch_is_taken_whole_or_not_at_all() {
    let broker = Broker::start_with(Settings::default().env("CROSSDOCK_LIMITS__MAX_MESSAGE_SIZE", 2000));
    let mut client = Remoting::connect(&broker);
    let fields = [("b", "orders"), ("e", "0")];
    let [one, two, large] = [&b"one"[..], b"two", &[0; 2001]].map(batch_entry);
    client.call(320, &fields, &[&*one, &large].concat()).assert_refused(13, "larger than");
    client.call(320, &fields, &[&*one, &two[..10]].concat()).assert_refused(13, "malformed");
    assert_eq!(client.call(320, &fields, &[one, two].concat()).ok().field("msgId").split(',').count(), 2);
    assert_eq!(client.pull(0, 0).texts(), ["one", "two"]);
}

#[test]
fn one_way_sends_of_a_client_that_hangs_up_at_once_are_stored_in_order() {
    let broker = Broker::start();
    let send = |text: &str| {
        encode(&json!({ "code": 310, "flag": 2, "extFields": { "b": "orders", "e": "0" } }), text.as_bytes())
    };
    Remoting::connect(&broker).socket.write_all(&["a", "b", "c"].map(send).concat()).unwrap();
    let mut client = Remoting::connect(&broker);
    eventually_eq(|| client.pull(0, 0).texts(), ["a", "b", "c"]);
}

#[test]
fn delayed_message_keeps_its_queue_and_can_be_recalled_until_it_is_due() {
    let broker = Broker::start();
    let mut client = Remoting::connect(&broker);
    let recalled = client.try_send(2, b"recalled", &[("UNIQ_KEY", "id 1"), ("DELAY", "18")]).ok();
    let kept = client.try_send(2, b"kept", &[("TIMER_DELAY_MS", "50")]).ok();
    assert_eq!(client.call(370, &[("recallHandle", recalled.field("recallHandle"))], b"").ok().field("msgId"), "id 1");
    let message = client.pull(2, 0).messages().remove(0);
    assert_eq!((message.text(), message.properties.get("TIMER_DELAY_MS")), ("kept", None));
    client.call(370, &[("recallHandle", kept.field("recallHandle"))], b"").assert_refused(604, "is due");
    assert_eq!(Api::of(&broker).get("topics/%2F/orders")["delayed"], 0);
}

#[test]
fn only_the_senders_producer_group_is_asked_about_a_transaction() {
    let mut broker = Broker::start_with(Settings::default().env("CROSSDOCK_TRANSACTIONS__CHECK_INTERVAL_MS", 200));
    let half = [("TRAN_MSG", "true"), ("PGROUP", "shop"), ("UNIQ_KEY", "id")];
    let number = Remoting::connect(&broker).try_send(1, b"transfer", &half).ok().number();
    broker.crash_and_restart();

    let [mut stranger, mut heir] = ["bank", "shop"].map(|group| {
        let mut producer = Remoting::connect(&broker);
        let heartbeat = json!({ "clientID": group, "producerDataSet": [{ "groupName": group }] });
        producer.call(34, &[], heartbeat.to_string().as_bytes()).ok();
        producer
    });
    let grpc_producer = &mut crate::topics::rocket::Rocket::connect(&broker).as_producer(true);
    let checks = [heir.asked(39), heir.asked(39)];
    assert_eq!((checks[1].field("commitLogOffset"), checks[1].field("transactionId")), (&*number, "id"));
    assert_eq!(checks[1].messages()[0].properties["PGROUP"], "shop");
    assert!(!stranger.was_asked(39) && grpc_producer.check_within(std::time::Duration::from_millis(1)).is_none());

    heir.call(37, &[("commitLogOffset", &number), ("commitOrRollback", "8")], b"").ok();
    assert_eq!(heir.pull(1, 0).texts(), ["transfer"]);
}

#[test]
fn reply_goes_down_the_connection_of_the_producer_that_has_asked() {
    let broker = Broker::start();
    let (mut caller, mut server) = (Remoting::connect(&broker), Remoting::connect(&broker));
    let own = properties(&[("REPLY_TO_CLIENT", "ann")]);
    server.call(324, &[("properties", &own)], b"").assert_refused(1, "no client 'ann'");
    caller.join("ann");
    let opaque = server.begin(324, &[("properties", &own)], b"hello");
    let reply = caller.asked(326);
    assert_eq!((&*reply.body, reply.field("properties")), (&b"hello"[..], &*own));
    caller.socket.write_all(&encode(&json!({ "code": 0, "flag": 1, "opaque": reply.header["opaque"] }), b"")).unwrap();
    server.answer_to(opaque).ok();
}
