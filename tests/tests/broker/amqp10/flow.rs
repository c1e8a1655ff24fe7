use crossdock_tests::{Settings, eventually, eventually_eq, start_cluster};
use fe2o3_amqp_types::definitions::SenderSettleMode;
use fe2o3_amqp_types::performatives::Performative;

use super::{assert_refused, start};
use crate::support::amqp10::{ACCEPTED, Amqp10, encode, message};
use crate::support::api::Api;
use crate::support::stomp::dial;
use crate::support::{Client, numbered, table};

#[test]
fn credit_decides_how_many_come_and_a_drain_gives_the_rest_back() {
    let (_broker, old, mut client) = start(table! {});
    old.send("jobs", numbered(0..6));
    let (paused, other) = (client.receiver("/queues/jobs", 1).unwrap(), client.receiver("/queues/jobs", 0).unwrap());
    let first = client.receive(paused);
    client.settle(first.id, ACCEPTED);
    assert_eq!(client.drain(other, 2), ["1", "2"]);
    assert_eq!(client.drain(other, 100), ["3", "4", "5"]);
    old.send("jobs", ["6"]);
    assert_eq!(old.depth("jobs"), 1);
    assert_eq!((client.drain(paused, 5), client.drain(other, 5)), (vec!["6".into()], vec![]));
}

#[test]
fn closed_window_leaves_the_backlog_in_its_queue_and_loses_no_settled_message() {
    let (broker, old, _) = start(table! {});
    let bodies = Vec::from_iter((0..100).map(|number| format!("{number:020000}")));
    old.send("jobs", bodies.iter().map(String::as_str));
    let mut client =
        Amqp10::log_in(dial(&broker, "amqp"), "ANONYMOUS", "", |open| open.max_frame_size.0 = 8192).unwrap();
    client.window = 4;
    let link = client.receiver_with("/queues/jobs", 1000, |it| it.snd_settle_mode = SenderSettleMode::Settled).unwrap();
    assert_eq!(client.receive(link).text(), bodies[0]);
    assert!(old.depth("jobs") > 50);
    client.detach(link);
    assert_eq!(old.drain("jobs"), bodies[1..]);
}

#[test]
fn message_over_the_receivers_limit_stays_in_its_queue() {
    let (_broker, old, mut client) = start(table! {});
    old.send("jobs", ["x".repeat(2000).as_str()]);
    let link = client.receiver_with("/queues/jobs", 1, |attach| attach.max_message_size = Some(1000)).unwrap();
    assert_refused(client.try_receive(link), "message-size-exceeded");
    assert_eq!(old.drain("jobs").len(), 1);
}

#[test]
fn credit_and_deliveries_outlast_a_change_of_leader() {
    let mut nodes = start_cluster(|_| Settings::default());
    Client::connect(&nodes[0]).queue("jobs", table! {});
    let leader = crate::cluster::leader_of("jobs", &nodes[0]);
    let mut client = Amqp10::connect(&nodes[(leader + 1) % 3]);
    let (sender, link) = (client.sender("/queues/jobs").unwrap(), client.receiver("/queues/jobs", 3).unwrap());
    client.publish(sender, &message("0")).unwrap();
    let held = client.receive(link);

    nodes[leader].kill();
    for text in numbered(1..6) {
        client.publish(sender, &message(text)).unwrap();
    }
    assert_eq!([0; 2].map(|_| client.receive(link).text()), ["1", "2"]);
    client.settle(held.id, ACCEPTED);
    let api = Api::of(&nodes[(leader + 1) % 3]);
    let counts = || ["messages_ready", "messages_unacknowledged"].map(|name| api.get("queues/%2F/jobs")[name].as_u64());
    eventually_eq(counts, [Some(3), Some(2)]);
    assert_eq!(client.drain(link, 10), ["3", "4", "5"]);
}

#[test]
fn receivers_go_on_while_an_alarm_blocks_the_senders_and_nothing_sent_is_lost() {
    let mut nodes = start_cluster(|_| Settings::default());
    let old = Client::connect(&nodes[0]);
    old.queue("jobs", table! {});
    old.send("jobs", ["a", "b"]);
    let mut client = Amqp10::connect(&nodes[0]);
    let (sender, receiver) = (client.sender("results").unwrap(), client.receiver("jobs", 1).unwrap());
    let first = client.receive(receiver);
    let usual = nodes[2].settings.clone();
    nodes[2].settings = usual.clone().env("CROSSDOCK_STORAGE__DISK_FREE_FLOOR", "1000 PB");
    nodes[2].restart();

    // The broker closes its window once it has set a message aside.
    let mut sent = Vec::new();
    let is_closed = |frame| if let Performative::Flow(flow) = frame { Some(flow.incoming_window == 0) } else { None };
    eventually("a closed window", || {
        sent.push(format!("{:>60000}", sent.len()));
        client.begin_transfer(sender, &encode(&message(sent.last()?)), None);
        client.flow(None, false, true);
        client.until(is_closed).unwrap().then_some(())
    });
    client.settle(first.id, ACCEPTED);
    client.grant(receiver, 1);
    assert_eq!(client.receive(receiver).text(), "b");

    nodes[2].settings = usual;
    nodes[2].restart();
    client.until(|frame| is_closed(frame).filter(|is_closed| !is_closed)).unwrap();
    client.publish(sender, &message("last")).unwrap();
    sent.push("last".into());
    assert!(old.drain("results") == sent);
}
