//! `$SYS` and `$reply-queue/`.

use crossdock_tests::Broker;
use serde_json::json;

use super::device::*;
use super::wills::with_will;
use crate::support::api::{Api, PASSWORD};
use crate::support::{Client, NOTHING, table};

fn with_will_to(topic: &str, connect: Connect) -> Connect {
    let mut connect = with_will(connect, 0);
    connect.last_will.as_mut().unwrap().topic = topic.into();
    connect
}

#[test]
fn only_a_bridges_own_state_can_be_published_under_sys() {
    let broker = Broker::start();
    let mut watcher = Device::listening(&broker, clean(""), "$SYS/#", AtLeastOnce);
    let mut device = Device::connect(&broker, clean("site"));
    for topic in ["$SYS", "$SYS/load", "$SYS/broker/connection/other/state", "$reply-queue/amq.topic.$SYS.load"] {
        assert_eq!(device.offer(Publish { retain: true, ..message(topic, "x", AtLeastOnce) }), 0x87, "{topic}");
    }
    Device::connect(&broker, with_will_to("$SYS/load", clean("lost"))).vanish();
    for key in ["$SYS.load", "$SYS.broker.connection.site.state"] {
        Client::connect(&broker).publish("amq.topic", key, "by AMQP");
    }
    device.publish("$SYS/broker/connection/site/state", "end", AtLeastOnce);
    assert_eq!(watcher.until_end(), NOTHING);
}

#[test]
fn topic_permissions_cover_replies_to_queues() {
    let broker = Broker::start();
    let (api, amqp) = (Api::of(&broker), Client::connect(&broker));
    let permit = |write: &str| {
        api.put("topic-permissions/%2F/meter", json!({ "exchange": "amq.topic", "write": write, "read": ".*" }));
    };
    let login = |id| Connect { username: Some("meter".into()), password: Some(PASSWORD.into()), ..clean(id) };
    api.add_user("meter", "");
    permit(r"^(devices\.{client_id}\.|\$reply-queue\.answers$)");
    amqp.queue("payments", table! {});
    amqp.queue("answers", table! {});

    let mut device = Device::connect(&broker, with_will_to("$reply-queue/payments", login("a")));
    assert_eq!(device.offer(message("$reply-queue/answers", "allowed", AtLeastOnce)), 0);
    assert_eq!(device.offer(message("$reply-queue/payments", "forged", ExactlyOnce)), 0x87);
    device.send(Packet::Publish(Box::new(message("$reply-queue/payments", "forged", AtMostOnce))));
    assert_eq!(device.dismissal(), 0x87);

    let device = Device::connect(&broker, with_will_to("$reply-queue/answers", login("b")));
    permit("^devices");
    device.vanish();
    assert_eq!(amqp.drain("payments"), NOTHING);
    assert_eq!(amqp.drain("answers"), ["allowed"]);
}
