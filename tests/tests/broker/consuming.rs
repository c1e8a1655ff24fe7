//! Deliveries, acknowledgements and prefetch.

use std::time::{Duration, Instant};

use crossdock_tests::{Broker, eventually_eq, let_pass};
use lapin::options::{BasicConsumeOptions, BasicGetOptions, BasicQosOptions, BasicRecoverOptions, QueueDeclareOptions};

use crate::support::wire::{Closed, Wire, method, reply};
use crate::support::{Client, Inbox, Message, assert_refused, numbered, table, texts, wait};

#[test]
fn consumers_are_served_in_turn() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.queue("jobs", table! {});
    let mut workers = [client.consume("jobs", 0), client.consume("jobs", 0)];
    client.send("jobs", numbered(0..6));

    let mut shares = workers.each_mut().map(|worker| worker.finish(3));
    shares.sort();
    assert_eq!(shares, [["0", "2", "4"], ["1", "3", "5"]]);
}

#[test]
fn closing_a_channel_gives_back_only_what_was_not_acknowledged() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.queue("jobs", table! {});
    client.send("jobs", numbered(0..5));
    let mut worker = client.consume("jobs", 0);
    let held = worker.take(5);
    held[1].ack_with_earlier();
    held[3].ack();
    worker.close();

    let again = client.consume("jobs", 0).take(2);
    assert_eq!(texts(&again), ["2", "4"]);
    assert!(again.iter().all(|message| message.redelivered));
}

#[test]
fn vanished_client_gives_back_what_it_held() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.queue("jobs", table! {});
    client.send("jobs", ["held"]);
    let mut wire = Wire::connect(&broker);
    wire.send(method!(1, Basic::Get { queue: "jobs" }));
    reply!(wire, Basic::GetOk);
    let mut standby = client.consume("jobs", 0);
    drop(wire);

    assert!(standby.expect("held").redelivered);
}

#[test]
fn requeued_message_goes_ahead_of_newer_ones_and_a_rejected_one_is_gone() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.queue("jobs", table! {});
    client.send("jobs", numbered(0..4));
    let held = [(); 3].map(|()| client.get("jobs").unwrap());
    held[2].reject();
    held[1].requeue_with_earlier();

    eventually_eq(|| client.depth("jobs"), 3);
    assert_eq!(client.drain("jobs"), ["0", "1", "3"]);
}

#[test]
fn recover_delivers_the_unacknowledged_again() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.queue("jobs", table! {});
    client.send("jobs", ["done", "open"]);
    let mut worker = client.subscribe("jobs", BasicConsumeOptions::default(), table! {}).unwrap();
    worker.take(2)[0].ack();
    wait(client.channel.basic_recover(BasicRecoverOptions { requeue: true })).unwrap();

    let again = worker.expect("open");
    assert_eq!((again.delivery_tag, again.redelivered), (3, true));
}

#[test]
fn no_ack_consumer_ignores_prefetch_and_gives_nothing_back() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.queue("metrics", table! {});
    client.send("metrics", numbered(0..5));
    let reader = client.new_channel();
    wait(reader.channel.basic_qos(1, BasicQosOptions::default())).unwrap();
    let no_ack = BasicConsumeOptions { no_ack: true, ..Default::default() };
    let mut inbox = reader.subscribe("metrics", no_ack, table! {}).unwrap();
    assert_eq!(texts(&inbox.take(5)), numbered(0..5));
    inbox.close();

    client.consume("metrics", 0).assert_silent();
}

/// Two consumers on one channel, each on a queue of five messages.
fn two_consumers(client: &Client, prefetch: u16, global: bool) -> [Inbox; 2] {
    wait(client.channel.basic_qos(prefetch, BasicQosOptions { global })).unwrap();
    ["first", "second"].map(|queue| {
        client.queue(queue, table! {});
        client.send(queue, numbered(0..5));
        client.subscribe(queue, BasicConsumeOptions::default(), table! {}).unwrap()
    })
}

#[test]
fn prefetch_limits_each_consumer_and_an_ack_frees_one_place() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    let [mut first, mut second] = two_consumers(&client, 2, false);
    second.take(2);
    first.take(2)[0].ack();

    first.expect("2");
    first.assert_silent();
    assert_eq!((client.depth("first"), client.depth("second")), (2, 3));
}

#[test]
fn global_prefetch_is_shared_by_the_channel() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    let [mut first, mut second] = two_consumers(&client, 3, true);
    let held = first.take(3);
    second.assert_silent();

    first.cancel();
    held[0].ack();
    second.expect("0");
    second.assert_silent();
}

#[test]
fn raising_the_global_prefetch_releases_more_at_once() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    let [mut first, _second] = two_consumers(&client, 1, true);
    first.expect("0");
    wait(client.channel.basic_qos(4, BasicQosOptions { global: true })).unwrap();
    eventually_eq(|| client.depth("first") + client.depth("second"), 6);
}

#[test]
fn cancelled_consumer_gets_no_more_but_may_still_acknowledge() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.queue("jobs", table! {});
    client.send("jobs", ["held"]);
    let mut worker = client.consume("jobs", 0);
    let held = worker.next();
    worker.cancel();
    client.send("jobs", ["later"]);
    held.ack();
    worker.close();

    assert_eq!(client.drain("jobs"), ["later"]);
}

#[test]
fn get_counts_what_remains() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.queue("jobs", table! {});
    client.send("jobs", numbered(0..3));
    let get = || wait(client.channel.basic_get("jobs".into(), BasicGetOptions::default())).unwrap();
    assert_eq!([(); 4].map(|()| get().map(|got| got.message_count)), [Some(2), Some(1), Some(0), None]);
}

#[test]
fn exclusive_consumer_has_the_queue_to_itself() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.queue("jobs", table! {});
    let exclusive = BasicConsumeOptions { exclusive: true, ..Default::default() };
    let owner = client.new_channel().subscribe("jobs", exclusive, table! {}).unwrap();
    assert_refused(client.try_consume("jobs", 0, table! {}), 403, "jobs");

    owner.cancel();
    let _shared = client.consume("jobs", 0);
    assert_refused(client.new_channel().subscribe("jobs", exclusive, table! {}), 403, "jobs");
}

#[test]
fn lower_priority_consumer_gets_only_the_overflow() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.queue("jobs", table! {});
    let mut reserve = client.consume("jobs", 0);
    let mut favourite = client.consume_with("jobs", 2, table! { "x-priority" => 5 });
    client.send("jobs", numbered(0..3));

    assert_eq!(texts(&favourite.take(2)), ["0", "1"]);
    reserve.expect("2");
}

#[test]
fn single_active_consumer_hands_over_when_it_leaves() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.queue("jobs", table! { "x-single-active-consumer" => true });
    let mut active = client.consume("jobs", 1);
    let mut standby = client.consume("jobs", 0);
    client.send("jobs", numbered(0..3));
    active.expect("0").ack();
    active.expect("1");
    standby.assert_silent();

    active.close();
    assert_eq!(standby.finish(2), ["1", "2"]);
}

#[test]
fn consumer_that_holds_a_message_too_long_loses_its_channel() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.queue("jobs", table! { "x-consumer-timeout" => 300 });
    let mut wire = Wire::connect(&broker);
    wire.send(method!(1, Basic::Consume { queue: "jobs" }));
    reply!(wire, Basic::ConsumeOk);
    let start = Instant::now();
    client.send("jobs", ["stuck"]);
    reply!(wire, Basic::Deliver);
    wire.next_content();

    let (closed, text) = wire.refusal();
    assert_eq!(closed, Closed::Channel(406), "{text}");
    assert!(start.elapsed() >= Duration::from_millis(298), "closed after {:?}", start.elapsed());
    wire.send(method!(1, Channel::CloseOk));
    assert!(client.consume("jobs", 0).expect("stuck").redelivered);
}

#[test]
fn consumer_timeout_spares_idle_consumers_and_other_queues() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.queue("strict", table! { "x-consumer-timeout" => 1000 });
    client.queue("lenient", table! {});
    let mut prompt = client.consume("strict", 0);
    let mut slow = client.consume("lenient", 1);
    client.send("lenient", ["held", "next"]);
    let held = slow.next();
    client.send("strict", ["quick"]);
    prompt.next().ack();
    let_pass(Duration::from_millis(1500));

    client.send("strict", ["later"]);
    prompt.expect("later").ack();
    held.ack();
    slow.expect("next");
}

#[test]
fn burst_that_fans_out_reaches_every_kind_of_consumer_in_order() {
    const COUNT: usize = 3000;
    let broker = Broker::start();
    let client = Client::connect(&broker);
    for queue in ["alone", "shared", "acked", "later"] {
        client.try_queue(queue, QueueDeclareOptions::exclusive(), table! {}).unwrap();
        client.bind(queue, "amq.fanout", "");
    }
    let no_ack = BasicConsumeOptions { no_ack: true, ..Default::default() };
    let [mut alone, mut first, mut second] =
        ["alone", "shared", "shared"].map(|queue| client.new_channel().subscribe(queue, no_ack, table! {}).unwrap());
    let mut acked = client.consume("acked", 0);

    // A transaction arrives as one batch. A small one fits the connection's window, and a large one does not.
    let publisher = client.new_channel();
    wait(publisher.channel.tx_select()).unwrap();
    let burst = |numbers: std::ops::Range<usize>| {
        for number in numbers {
            let message = Message::new(number.to_string());
            let message = if number % 50 == 49 { message.ttl_ms(600_000) } else { message };
            publisher.begin_publish("amq.fanout", "", message).unwrap();
        }
        wait(publisher.channel.tx_commit()).unwrap();
    };
    burst(0..100);
    assert_eq!(texts(&first.take(50)), Vec::from_iter(numbered(0..100).into_iter().step_by(2)));
    assert_eq!(texts(&second.take(50)), Vec::from_iter(numbered(1..100).into_iter().step_by(2)));
    second.close();
    burst(100..COUNT);
    assert_eq!(texts(&first.take(COUNT - 100)), numbered(100..COUNT));
    for inbox in [&mut alone, &mut acked, &mut client.consume("later", 0)] {
        assert_eq!(texts(&inbox.take(COUNT)), numbered(0..COUNT));
    }
}

#[test]
fn single_active_consumer_of_a_quorum_queue_yields_to_a_higher_priority_once_it_is_done() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.queue("jobs", table! { "x-queue-type" => "quorum", "x-single-active-consumer" => true });
    client.send("jobs", ["first"]);
    let mut standby = client.consume("jobs", 0);
    let held = standby.expect("first");
    let mut preferred = client.consume_with("jobs", 0, table! { "x-priority" => 10 });
    client.send("jobs", ["second"]);
    preferred.assert_silent();
    held.ack();
    preferred.expect("second");
    standby.assert_silent();
}

#[test]
fn prefetch_of_a_channel_goes_round_its_queues() {
    use crate::support::wait;
    let broker = Broker::start();
    let client = Client::connect(&broker);
    let queues = ["a", "b", "c"];
    for queue in queues {
        client.queue(queue, table! {});
        client.send(queue, [queue; 10]);
    }
    wait(client.channel.basic_qos(1, lapin::options::BasicQosOptions { global: true })).unwrap();
    let (sender, deliveries) = std::sync::mpsc::channel();
    for queue in queues {
        let sender = sender.clone();
        let subscribing = client.channel.basic_consume(queue.into(), "".into(), Default::default(), table! {});
        wait(subscribing).unwrap().set_delegate(move |delivery| {
            let _ = sender.send(delivery);
            std::future::ready(())
        });
    }
    let mut served = Vec::new();
    for delivery in deliveries.iter().take(15).map(|delivery| delivery.unwrap().unwrap()) {
        served.push(delivery.data[0]);
        wait(delivery.ack(Default::default())).unwrap();
    }
    // A queue whose shard is busy at its turn is passed over, so the turns are not exact.
    let turns = [b'a', b'b', b'c'].map(|queue| served.iter().filter(|&&it| it == queue).count());
    assert!(turns.iter().all(|&count| count >= 2), "{}", served.escape_ascii());
}
