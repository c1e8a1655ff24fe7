use std::time::Duration;

use crossdock_tests::{Broker, eventually_eq, let_pass};
use rmqtt_codec::v5::Disconnect;

use super::device::*;

#[test]
fn a_session_keeps_its_subscriptions_and_messages_through_a_crash() {
    let mut broker = Broker::start();
    let mut device = Device::connect(&broker, kept("a"));
    device.subscribe_with("t/#", options(AtLeastOnce), 5);
    let mut publisher = Device::anonymous(&broker);
    publisher.publish("t/1", "sent", AtLeastOnce);
    let first = device.receive();
    device.vanish();
    publisher.publish("t/2", "queued", AtLeastOnce);

    broker.crash_and_restart();
    Device::anonymous(&broker).publish("t/3", "end", AtLeastOnce);
    let mut device = Device::connect(&broker, kept("a"));
    assert!(device.connack.session_present);
    assert_eq!(device.take(), Publish { dup: true, ..first });
    assert_eq!(device.until_end(), ["queued"]);
}

#[test]
fn a_delivery_is_completed_even_after_its_subscription_has_ended() {
    let broker = Broker::start();
    let mut device = Device::listening(&broker, kept("a"), "t", AtLeastOnce);
    Device::anonymous(&broker).publish("t", "x", AtLeastOnce);
    let first = device.receive();
    device.unsubscribe("t");
    device.vanish();
    assert_eq!(Device::connect(&broker, kept("a")).take(), Publish { dup: true, ..first });
}

#[test]
fn qos_2_deliveries_resume_where_they_were() {
    let mut broker = Broker::start();
    let (mut device, mut publisher) =
        (Device::listening(&broker, kept("a"), "t", ExactlyOnce), Device::anonymous(&broker));
    ["1", "2", "3"].into_iter().for_each(|text| publisher.publish("t", text, ExactlyOnce));
    let [first, second, third] = [(); 3].map(|()| device.receive());
    let released = first.packet_id.unwrap();
    device.send(Packet::PublishReceived(ack(released)));
    assert_eq!(device.next(), Packet::PublishRelease(ack2(released)));

    broker.crash_and_restart();
    let mut device = Device::connect(&broker, kept("a"));
    assert_eq!(device.next(), Packet::PublishRelease(ack2(released)));
    device.send(Packet::PublishComplete(ack2(released)));
    let repeated = [(); 2].map(|()| device.receive());
    assert_eq!(repeated, [second, third].map(|message| Publish { dup: true, ..message }));
    for id in repeated.map(|message| message.packet_id.unwrap()) {
        device.send(Packet::PublishReceived(ack(id)));
        assert_eq!(device.next(), Packet::PublishRelease(ack2(id)));
        device.send(Packet::PublishComplete(ack2(id)));
    }
    device.disconnect();
    Device::anonymous(&broker).publish("t", "end", AtLeastOnce);
    assert!(Device::connect(&broker, kept("a")).until_end().is_empty());
}

#[test]
fn a_qos_2_message_repeated_after_a_crash_is_routed_once() {
    let mut broker = Broker::start();
    Device::listening(&broker, kept("reader"), "t", AtLeastOnce).disconnect();
    Device::connect(&broker, kept("writer")).offer(message("t", "once", ExactlyOnce));

    broker.crash_and_restart();
    let mut writer = Device::connect(&broker, kept("writer"));
    writer.offer(Publish { dup: true, ..message("t", "once", ExactlyOnce) });
    assert_eq!(writer.release(), 0);

    broker.crash_and_restart();
    Device::connect(&broker, kept("writer")).publish("t", "end", ExactlyOnce);
    assert_eq!(Device::connect(&broker, kept("reader")).until_end(), ["once"]);
}

#[test]
fn a_clean_start_discards_the_session_for_good() {
    let mut broker = Broker::start();
    Device::listening(&broker, kept("a"), "t", AtLeastOnce).disconnect();
    assert!(!Device::connect(&broker, clean("a")).connack.session_present);
    broker.crash_and_restart();
    assert!(!Device::connect(&broker, kept("a")).connack.session_present);
    assert_eq!(Device::anonymous(&broker).offer(message("t", "x", AtLeastOnce)), 0x10);
}

#[test]
fn a_new_connection_takes_the_session_over() {
    let broker = Broker::start();
    for connect in [clean("a"), kept("b")] {
        let old = Device::listening(&broker, connect.clone(), "t", AtLeastOnce);
        let new = Device::listening(&broker, connect.clone(), "t", AtLeastOnce);
        assert_eq!((old.dismissal(), new.connack.session_present), (0x8E, !connect.clean_start));
    }
}

#[test]
fn of_many_connections_with_one_client_id_one_is_left() {
    let broker = Broker::start();
    let connect = || Device::connect(&broker, kept("a"));
    let mut devices =
        std::thread::scope(|scope| [(); 16].map(|()| scope.spawn(connect)).map(|task| task.join().unwrap()));
    let answers = devices.each_mut().map(|device| {
        device.send(Packet::PingRequest);
        device.next()
    });
    assert_eq!(answers.iter().filter(|answer| **answer == Packet::PingResponse).count(), 1, "{answers:?}");
}

#[test]
fn the_last_expiry_that_a_client_named_counts() {
    let broker = Broker::start();
    let after = |seconds| Disconnect { session_expiry_interval_secs: Some(seconds), ..Disconnect::default() };
    let brief = |id| Connect { session_expiry_interval_secs: 1, ..kept(id) };
    Device::connect(&broker, kept("ended")).disconnect_with(after(0));
    Device::connect(&broker, brief("extended")).disconnect_with(after(3600));
    Device::listening(&broker, kept("shortened"), "t", AtMostOnce).disconnect();
    Device::connect(&broker, brief("shortened")).disconnect();

    let mut publisher = Device::anonymous(&broker);
    eventually_eq(|| publisher.offer(message("t", "x", AtLeastOnce)), 0x10);
    let present =
        ["ended", "extended", "shortened"].map(|id| Device::connect(&broker, kept(id)).connack.session_present);
    assert_eq!(present, [false, true, false]);

    let mut device = Device::anonymous(&broker);
    device.send(Packet::Disconnect(after(1)));
    assert_eq!(device.dismissal(), 0x82);
}

#[test]
fn a_message_expires_or_arrives_with_the_time_it_has_left() {
    let broker = Broker::start();
    Device::listening(&broker, kept("a"), "t", AtLeastOnce).disconnect();
    let mut publisher = Device::anonymous(&broker);
    for seconds in [1u32, 600] {
        let properties = PublishProperties { message_expiry_interval: seconds.try_into().ok(), ..Default::default() };
        publisher.offer(Publish { properties: Some(properties), ..message("t", "x", AtLeastOnce) });
    }
    let_pass(Duration::from_millis(1100));
    let left = properties(&Device::connect(&broker, kept("a")).take()).message_expiry_interval.unwrap().get();
    assert!((560..600).contains(&left), "{left}");
}

#[test]
fn a_delivery_is_completed_at_its_qos_after_its_subscription_is_lowered() {
    let mut broker = Broker::start();
    let (mut device, mut publisher) =
        (Device::listening(&broker, kept("a"), "t", AtLeastOnce), Device::anonymous(&broker));
    publisher.publish("t", "before", AtLeastOnce);
    let first = device.receive();
    device.subscribe("t", AtMostOnce);
    publisher.publish("t", "after", AtLeastOnce);
    assert_eq!(device.receive().qos, AtMostOnce);
    device.vanish();

    broker.restart();
    let mut device = Device::connect(&broker, kept("a"));
    assert_eq!(device.take(), Publish { dup: true, ..first });
    Device::anonymous(&broker).publish("t", "end", AtLeastOnce);
    assert!(device.until_end().is_empty());
}

#[test]
fn unacknowledged_messages_come_again_in_their_order_across_qos() {
    let mut broker = Broker::start();
    let (mut device, mut publisher) =
        (Device::listening(&broker, kept("a"), "t", ExactlyOnce), Device::anonymous(&broker));
    let levels = [AtLeastOnce, ExactlyOnce, AtLeastOnce, AtLeastOnce, ExactlyOnce, ExactlyOnce, AtLeastOnce];
    for (number, qos) in levels.into_iter().enumerate() {
        publisher.publish("t", &number.to_string(), qos);
    }
    let repeats = levels.map(|_| Publish { dup: true, ..device.receive() });
    device.vanish();
    for _ in 0..2 {
        let mut device = Device::connect(&broker, kept("a"));
        assert_eq!(levels.map(|_| device.receive()), repeats);
        device.vanish();
        broker.restart();
    }
}
