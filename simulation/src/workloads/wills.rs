//! Devices that announce themselves, and leave a will. A device that is online must never be last heard of as offline.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use crossdock_core::Client;
use parking_lot::Mutex;
use rumqttc::{Connect, LastWill, Packet, Publish, QoS};
use tokio::task::JoinSet;

use super::Workload;
use super::client::{bodies_in, declare_for_mqtt};
use super::device::Device;
use crate::facts::{self, Time};
use crate::network::Network;

const TOPIC: &str = "presence";
const DEVICES: usize = 3;

/// Every attempt to connect. A connection's number is its index.
#[derive(Default)]
pub struct Wills(Mutex<Vec<Connection>>);

#[derive(Debug)]
struct Connection {
    device: usize,
    #[expect(dead_code, reason = "a failed check prints it")]
    began_at: Time,
    /// The broker has confirmed the device's announcement.
    was_online: bool,
    is_open: bool,
}

#[async_trait]
impl Workload for Wills {
    async fn declare(&self, client: &mut Client) {
        declare_for_mqtt(client, TOPIC).await;
    }

    async fn run_outside(self: Arc<Self>, network: Network) {
        let mut devices = JoinSet::new();
        for device in 0..DEVICES {
            let (wills, network) = (self.clone(), network.clone());
            devices.spawn(async move {
                // An abandoned connection stays open, as it does when a device loses its radio link.
                let mut abandoned = Vec::new();
                loop {
                    let number = wills.0.lock().len();
                    let connection = Connection { device, began_at: facts::now(), was_online: false, is_open: true };
                    wills.0.lock().push(connection);
                    abandoned.extend(wills.stay_online(&network, device, number).await.filter(|_| fastrand::bool()));
                    wills.0.lock()[number].is_open = false;
                }
            });
        }
        devices.join_all().await;
    }

    async fn audit(&self, client: &mut Client) {
        let bodies = bodies_in(client, TOPIC).await;
        let connections = self.0.lock();
        let mut online = BTreeMap::new();
        let mut has_will = vec![false; connections.len()];
        for body in bodies {
            let (kind, number) = std::str::from_utf8(&body).unwrap().split_once(' ').unwrap();
            let number: usize = number.parse().unwrap();
            let connection = &connections[number];
            let latest = online.entry(connection.device).or_insert(0);
            if kind == "online" {
                *latest = number.max(*latest);
                continue;
            }
            assert!(!connection.is_open, "the will of {connection:?} is out while it is connected");
            assert!(!std::mem::replace(&mut has_will[number], true), "the will of {connection:?} is out twice");
            let next = &connections[*latest];
            assert!(!connection.was_online || *latest <= number, "the will of {connection:?} is later than {next:?}");
        }
        for (connection, has_will) in connections.iter().zip(has_will) {
            assert!(has_will || connection.is_open || !connection.was_online, "the will of {connection:?} is lost");
        }
    }
}

impl Wills {
    /// Returns the connection once the device has given it up.
    async fn stay_online(&self, network: &Network, device: usize, number: usize) -> Option<Device> {
        let last_will = Some(LastWill::new(TOPIC, format!("offline {number}"), QoS::AtLeastOnce, false));
        let connect = Connect { last_will, clean_session: device > 0, ..Connect::new(format!("sensor-{device}")) };
        let mut connection = Device::connect(network, connect).await?;
        let announcement = Publish { pkid: 1, ..Publish::new(TOPIC, QoS::AtLeastOnce, format!("online {number}")) };
        connection.send(Packet::Publish(announcement)).await?;
        self.0.lock()[number].was_online = connection.answer().await.is_some();
        while (facts::is_ending() || fastrand::u8(..10) > 0) && connection.next().await.is_some() {}
        Some(connection)
    }
}
