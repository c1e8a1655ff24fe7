//! MQTT's QoS 2 between two devices with stored sessions, which move between the nodes. Each message arrives once.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use async_trait::async_trait;
use crossdock_core::Client;
use parking_lot::Mutex;
use rumqttc::{Connect, Packet, PubComp, PubRec, PubRel, Publish, QoS, Subscribe};
use tokio::sync::SetOnce;

use super::Workload;
use super::client::{declare_for_mqtt, eventually, ids_in, rest};
use super::device::Device;
use crate::facts;
use crate::ledger::{self, Id, Ledger};
use crate::network::Network;

const TOPIC: &str = "readings";
const MAX_IN_FLIGHT: usize = 8;

#[derive(Default)]
pub struct Qos2 {
    ledger: Ledger,
    is_subscribed: SetOnce<()>,
    received: Mutex<BTreeSet<Id>>,
}

/// The publisher's half of its session: by packet id, each message and whether it has had its PUBREC.
type InFlight = BTreeMap<u16, (Id, bool)>;

#[async_trait]
impl Workload for Qos2 {
    async fn declare(&self, client: &mut Client) {
        declare_for_mqtt(client, TOPIC).await;
    }

    async fn run_outside(self: Arc<Self>, network: Network) {
        let publish = async {
            self.is_subscribed.wait().await;
            let mut in_flight = InFlight::new();
            while !facts::is_ending() || !in_flight.is_empty() {
                self.publish(&network, &mut in_flight).await;
            }
        };
        let subscribe = async {
            let mut unreleased = BTreeSet::new();
            loop {
                self.receive(&network, &mut unreleased).await;
            }
        };
        tokio::join!(publish, subscribe);
    }

    async fn audit(&self, client: &mut Client) {
        eventually("the QoS 2 subscriber", || self.ledger.missing(|id| self.received.lock().contains(&id))).await;
        self.ledger.check_exactly_once(TOPIC, ids_in(client, TOPIC).await);
    }
}

fn with_stored_session(client_id: &str) -> Connect {
    Connect { clean_session: false, ..Connect::new(client_id) }
}

fn publish_packet(pkid: u16, id: Id, dup: bool) -> Packet {
    Packet::Publish(Publish { pkid, dup, ..Publish::new(TOPIC, QoS::ExactlyOnce, ledger::body(id)) })
}

impl Qos2 {
    /// Runs one connection. Now and then it hangs up for no reason.
    async fn publish(&self, network: &Network, in_flight: &mut InFlight) -> Option<()> {
        let mut device = Device::connect(network, with_stored_session("meter")).await?;
        for (&pkid, &(id, is_received)) in in_flight.iter() {
            device
                .send(if is_received { Packet::PubRel(PubRel::new(pkid)) } else { publish_packet(pkid, id, true) })
                .await?;
        }
        while fastrand::u16(..500) > 0 {
            if in_flight.len() < MAX_IN_FLIGHT && !facts::is_ending() {
                rest(20).await;
                // Packet ids are reused soon, so that a stale record of one would swallow a new message.
                let (pkid, id) = ((1..).find(|pkid| !in_flight.contains_key(pkid))?, self.ledger.next_id());
                in_flight.insert(pkid, (id, false));
                device.send(publish_packet(pkid, id, false)).await?;
                continue;
            }
            match device.answer().await? {
                Packet::PubRec(PubRec { pkid }) => {
                    let (id, is_received) = in_flight.get_mut(&pkid).expect("a PUBREC for no message");
                    *is_received = true;
                    self.ledger.confirm(*id);
                    device.send(Packet::PubRel(PubRel::new(pkid))).await?;
                }
                Packet::PubComp(PubComp { pkid }) => drop(in_flight.remove(&pkid)),
                other => panic!("the publisher has got {other:?}"),
            }
        }
        None
    }

    async fn receive(&self, network: &Network, unreleased: &mut BTreeSet<u16>) -> Option<()> {
        let mut device = Device::connect(network, with_stored_session("display")).await?;
        if self.is_subscribed.initialized() {
            assert!(device.has_session, "the subscriber's session is lost");
        } else {
            device.send(Packet::Subscribe(Subscribe { pkid: 1, ..Subscribe::new(TOPIC, QoS::ExactlyOnce) })).await?;
        }
        while fastrand::u16(..500) > 0 {
            match device.next().await? {
                Packet::SubAck(_) => drop(self.is_subscribed.set(())),
                Packet::Publish(Publish { pkid, payload, .. }) => {
                    let id = ledger::id_in(&payload);
                    let is_repeat = unreleased.insert(pkid) && !self.received.lock().insert(id);
                    assert!(!is_repeat, "the QoS 2 subscriber has got message {id} twice");
                    device.send(Packet::PubRec(PubRec::new(pkid))).await?;
                }
                Packet::PubRel(PubRel { pkid }) => {
                    unreleased.remove(&pkid);
                    device.send(Packet::PubComp(PubComp::new(pkid))).await?;
                }
                _ => {}
            }
        }
        None
    }
}
