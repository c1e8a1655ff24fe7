use super::device::*;
use super::wills::with_will;
use crate::cluster::plain_cluster;

#[test]
fn session_moves_between_nodes_with_its_messages() {
    let nodes = plain_cluster();
    let first = Device::listening(&nodes[0], kept("roamer"), "news", AtLeastOnce);
    let second = Device::connect(&nodes[1], kept("roamer"));
    assert_eq!((first.dismissal(), second.connack.session_present), (0x8E, true));
    second.disconnect();

    Device::anonymous(&nodes[0]).publish("news", "while away", AtLeastOnce);
    assert_eq!(text(&Device::connect(&nodes[2], kept("roamer")).take()), "while away");
}

#[test]
fn retained_messages_and_wills_outlast_their_node() {
    let mut nodes = plain_cluster();
    let mut watcher = Device::listening(&nodes[1], clean(""), "wills", AtLeastOnce);
    let mut doomed = Device::connect(&nodes[0], with_will(clean("doomed"), 0));
    doomed.retain("state", "on");

    nodes[0].kill();
    assert_eq!(text(&watcher.take()), "doomed");
    assert_eq!(text(&Device::listening(&nodes[2], clean(""), "state", AtLeastOnce).take()), "on");
}
