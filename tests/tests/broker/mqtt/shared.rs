use crossdock_tests::Broker;

use super::device::*;

const GROUP: &str = "$share/workers/jobs/+";

#[test]
fn each_group_gets_a_message_once() {
    let broker = Broker::start();
    let mut workers = [(); 2].map(|()| Device::listening(&broker, clean(""), GROUP, AtLeastOnce));
    let mut audit = Device::listening(&broker, clean(""), "$share/audit/jobs/+", AtMostOnce);
    let mut publisher = Device::anonymous(&broker);
    ["1", "2", "3", "4", "end", "end"].into_iter().for_each(|text| publisher.publish("jobs/a", text, AtLeastOnce));
    assert_eq!(workers.each_mut().map(Device::until_end), [["1", "3"], ["2", "4"]]);
    assert_eq!(audit.until_end(), ["1", "2", "3", "4"]);
}

#[test]
fn what_a_lost_member_held_goes_to_another_except_at_qos_2() {
    let broker = Broker::start();
    let (mut lost, mut publisher) =
        (Device::listening(&broker, kept("lost"), GROUP, ExactlyOnce), Device::anonymous(&broker));
    publisher.publish("jobs/a", "two", ExactlyOnce);
    publisher.publish("jobs/a", "one", AtLeastOnce);
    let [two, _] = [(); 2].map(|()| lost.receive());
    let mut other = Device::listening(&broker, clean(""), GROUP, ExactlyOnce);
    lost.vanish();
    publisher.publish("jobs/a", "end", AtLeastOnce);
    assert_eq!(other.until_end(), ["one"]);
    assert_eq!(Device::connect(&broker, kept("lost")).receive(), Publish { dup: true, ..two });
}

#[test]
fn a_group_lasts_as_long_as_the_session_of_any_member() {
    let mut broker = Broker::start();
    Device::listening(&broker, kept("a"), GROUP, AtLeastOnce).disconnect();
    Device::listening(&broker, clean("b"), GROUP, AtLeastOnce).disconnect();
    Device::anonymous(&broker).publish("jobs/a", "waiting", AtLeastOnce);

    broker.crash_and_restart();
    let mut member = Device::connect(&broker, kept("a"));
    assert_eq!(text(&member.take()), "waiting");
    member.disconnect();
    let is_gone = || Device::anonymous(&broker).offer(message("jobs/a", "x", AtLeastOnce)) == 0x10;
    Device::connect(&broker, clean("a")).disconnect();
    assert!(is_gone());

    let mut member = Device::listening(&broker, kept("c"), GROUP, AtLeastOnce);
    assert_eq!(member.unsubscribe(GROUP), 0);
    assert!(is_gone());
}
