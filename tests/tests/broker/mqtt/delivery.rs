use crossdock_tests::Broker;

use super::device::*;

#[test]
fn a_message_arrives_at_the_lower_of_the_two_qos() {
    let broker = Broker::start();
    let levels = [AtMostOnce, AtLeastOnce, ExactlyOnce];
    let mut subscribers = levels.map(|qos| Device::listening(&broker, clean(""), "t", qos));
    let mut publisher = Device::anonymous(&broker);
    for qos in levels {
        publisher.publish("t", "x", qos);
        let found = subscribers.each_mut().map(|subscriber| subscriber.take().qos as u8);
        assert_eq!(found, levels.map(|granted| (granted as u8).min(qos as u8)));
    }
}

#[test]
fn overlapping_subscriptions_give_one_message_with_the_highest_qos_and_every_identifier() {
    let broker = Broker::start();
    let mut device = Device::anonymous(&broker);
    for (filter, qos, id) in [("a/+", AtMostOnce, 7), ("a/#", AtLeastOnce, 300), ("b/#", ExactlyOnce, 9)] {
        device.subscribe_with(filter, options(qos), id);
    }
    Device::anonymous(&broker).publish("a/b", "x", ExactlyOnce);
    let got = device.take();
    let mut ids: Vec<_> = properties(&got).subscription_ids.iter().map(|id| id.get()).collect();
    ids.sort_unstable();
    assert_eq!((got.qos, ids), (AtLeastOnce, vec![7, 300]));
    device.ping();
}

#[test]
fn dots_stars_and_dollars_mean_what_mqtt_says() {
    let broker = Broker::start();
    let (mut device, mut publisher) = (Device::anonymous(&broker), Device::anonymous(&broker));
    for filter in ["+/x", "star/*", "star/+", "fw/+", "$own/#"] {
        device.subscribe(filter, AtLeastOnce);
    }
    assert_eq!((device.unsubscribe("star/+"), device.unsubscribe("star/+")), (0, 0x11));
    for topic in ["$app/x", "$own/y", "star/y", "star/*", "fw/v1.2", "fw.y", "/x"] {
        publisher.publish(topic, topic, AtLeastOnce);
    }
    publisher.publish("a/x", "end", AtLeastOnce);
    assert_eq!(device.until_end(), ["$own/y", "star/*", "fw/v1.2", "/x"]);
}

#[test]
fn no_local_hides_only_the_clients_own_messages() {
    let broker = Broker::start();
    let mut device = Device::anonymous(&broker);
    device.subscribe_with("t", SubscriptionOptions { no_local: true, ..options(AtLeastOnce) }, 0);
    device.publish("t", "own", AtLeastOnce);
    Device::anonymous(&broker).publish("t", "other", AtLeastOnce);
    assert_eq!(text(&device.take()), "other");
}

#[test]
fn a_repeated_qos_2_message_is_routed_once_until_it_is_released() {
    let broker = Broker::start();
    let (mut device, mut publisher) =
        (Device::listening(&broker, clean(""), "t", AtLeastOnce), Device::anonymous(&broker));
    assert_eq!(publisher.offer(message("t", "once", ExactlyOnce)), 0);
    assert_eq!(publisher.offer(Publish { dup: true, ..message("t", "once", ExactlyOnce) }), 0);
    assert_eq!((publisher.release(), publisher.release()), (0, 0x92));
    publisher.publish("t", "end", ExactlyOnce);
    assert_eq!(device.until_end(), ["once"]);
}

#[test]
fn acknowledgements_keep_their_order_when_only_some_wait_for_the_disk() {
    let broker = Broker::start();
    Device::listening(&broker, kept("a"), "stored", AtLeastOnce).disconnect();
    let mut publisher = Device::anonymous(&broker);
    let topic = |id: u16| if id.is_multiple_of(2) { "nowhere" } else { "stored" };
    let numbered = |id: u16| Publish { packet_id: id.try_into().ok(), ..message(topic(id), "x", AtLeastOnce) };
    publisher.send_all((1..200).map(|id| Packet::Publish(Box::new(numbered(id)))));
    for id in 1..200 {
        let Packet::PublishAck(answer) = publisher.next() else { panic!("no PUBACK") };
        assert_eq!(
            (answer.packet_id.get(), answer.reason_code as u8),
            (id, if topic(id) == "stored" { 0 } else { 0x10 })
        );
    }
}

#[test]
fn receive_maximum_holds_over_all_of_a_sessions_subscriptions() {
    let broker = Broker::start();
    for connect in [clean("a"), kept("b")] {
        let mut device = Device::listening(&broker, Connect { receive_max: Some(ID), ..connect }, "own", AtLeastOnce);
        device.subscribe("$share/g/shared", AtLeastOnce);
        let mut publisher = Device::anonymous(&broker);
        ["own", "shared", "own"].into_iter().for_each(|topic| publisher.publish(topic, "x", AtLeastOnce));
        for _ in 0..3 {
            let id = device.receive().packet_id.unwrap();
            device.ping();
            device.send(Packet::PublishAck(ack(id)));
        }
        device.disconnect();
    }
}

#[test]
fn topic_aliases_work_in_both_directions() {
    let broker = Broker::start();
    let mut device = Device::listening(&broker, Connect { topic_alias_max: 1, ..clean("") }, "#", AtLeastOnce);
    let mut publisher = Device::anonymous(&broker);
    for topic in ["a", "", "b", ""] {
        let properties = Some(PublishProperties { topic_alias: Some(ID), ..PublishProperties::default() });
        publisher.offer(Publish { properties, ..message(topic, "x", AtLeastOnce) });
    }
    for expected in [("a", Some(ID)), ("", Some(ID)), ("b", None), ("b", None)] {
        let got = device.take();
        assert_eq!((&*got.topic, properties(&got).topic_alias), expected);
    }
}

#[test]
fn properties_arrive_as_they_were_sent() {
    let broker = Broker::start();
    let mut device = Device::listening(&broker, clean(""), "t", AtLeastOnce);
    let sent = PublishProperties {
        correlation_data: Some(vec![0, 255].into()),
        content_type: Some("text/plain".into()),
        user_properties: [("z", "1"), ("a", "2"), ("z", "3")].map(|(name, value)| (name.into(), value.into())).into(),
        is_utf8_payload: true,
        response_topic: Some("answers/1".into()),
        ..PublishProperties::default()
    };
    Device::anonymous(&broker).offer(Publish { properties: Some(sent.clone()), ..message("t", "x", AtLeastOnce) });
    assert_eq!(properties(&device.take()), sent);
}
