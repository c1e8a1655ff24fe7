use std::time::Duration;

use crossdock_tests::{Broker, let_pass};
use rmqtt_codec::v5::RetainHandling;

use super::device::*;

/// The texts that a new subscription gets.
fn retained(broker: &Broker, filter: &str) -> Vec<String> {
    let mut device = Device::listening(broker, clean(""), "$end", AtLeastOnce);
    device.subscribe(filter, AtLeastOnce);
    Device::anonymous(broker).publish("$end", "end", AtLeastOnce);
    device.until_end()
}

#[test]
fn a_filter_finds_exactly_its_matches() {
    let broker = Broker::start();
    let mut publisher = Device::anonymous(&broker);
    for topic in ["a", "a-", "a/b", "a/b/c", "a.b", "ab", "b/b", "/b", "$app/b"] {
        publisher.retain(topic, topic);
    }
    assert_eq!(retained(&broker, "a"), ["a"]);
    assert_eq!(retained(&broker, "a/#"), ["a", "a/b", "a/b/c"]);
    assert_eq!(retained(&broker, "+/b"), ["/b", "a/b", "b/b"]);
    assert_eq!(retained(&broker, "$app/+"), ["$app/b"]);
    assert_eq!(retained(&broker, "#").len(), 8);
}

#[test]
fn many_pages_of_saved_and_unsaved_changes_agree_with_a_model() {
    let mut broker = Broker::start();
    let (mut model, mut rng) = (std::collections::BTreeMap::new(), fastrand::Rng::with_seed(1));
    for round in 0..3 {
        let mut publisher = Device::anonymous(&broker);
        publisher.send_all((0..3000).map(|_| {
            let topic = format!("t/{:04}", rng.u32(..3000));
            let text = if rng.u8(..4) == 0 { String::new() } else { format!("{topic} {round}") };
            model.insert(topic.clone(), text.clone());
            Packet::Publish(Box::new(Publish { retain: true, ..message(&topic, &text, AtMostOnce) }))
        }));
        publisher.retain("synced", "x");
        let expected: Vec<_> = model.values().filter(|text| !text.is_empty()).cloned().collect();
        assert!(retained(&broker, "t/+") == expected, "round {round}");
        if round == 0 {
            broker.restart()
        } else {
            broker.crash_and_restart()
        }
        assert!(retained(&broker, "t/+") == expected, "after round {round}");
    }
}

#[test]
fn subscription_options_decide_what_is_sent_and_how_it_is_flagged() {
    let broker = Broker::start();
    let (mut device, mut publisher) = (Device::anonymous(&broker), Device::anonymous(&broker));
    publisher.retain("t", "stored");
    let only_new = SubscriptionOptions { retain_handling: RetainHandling::AtSubscribeNew, ..options(AtLeastOnce) };
    device.subscribe_with("t", only_new, 0);
    assert!(device.take().retain);
    publisher.retain("t", "live");
    assert!(!device.take().retain);

    device.subscribe_with("t", SubscriptionOptions { retain_as_published: true, ..only_new }, 0);
    device.subscribe_with("#", SubscriptionOptions { retain_handling: RetainHandling::NoAtSubscribe, ..only_new }, 0);
    device.subscribe("$share/g/other/#", AtLeastOnce);
    publisher.retain("t", "as published");
    let got = device.take();
    assert_eq!((text(&got), got.retain), ("as published", true));
}

#[test]
fn a_resumed_session_gets_the_retained_messages_that_it_is_still_owed() {
    let broker = Broker::start();
    let mut publisher = Device::anonymous(&broker);
    ["1", "2", "3"].into_iter().for_each(|topic| publisher.retain(topic, topic));
    let mut device = Device::listening(&broker, Connect { receive_max: Some(ID), ..kept("a") }, "+", AtLeastOnce);
    device.take();
    let unacknowledged = device.receive();
    device.vanish();
    publisher.publish("4", "end", AtLeastOnce);

    let mut device = Device::connect(&broker, kept("a"));
    assert_eq!(device.take(), Publish { dup: true, ..unacknowledged });
    assert_eq!(device.until_end(), ["3"]);
}

#[test]
fn a_retained_message_expires() {
    let broker = Broker::start();
    for seconds in [1u32, 600] {
        let properties =
            Some(PublishProperties { message_expiry_interval: seconds.try_into().ok(), ..Default::default() });
        let text = seconds.to_string();
        Device::anonymous(&broker).offer(Publish { retain: true, properties, ..message(&text, &text, AtLeastOnce) });
    }
    let_pass(Duration::from_millis(1100));
    assert_eq!(retained(&broker, "#"), ["600"]);
}
