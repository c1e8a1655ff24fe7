//! An MQTT 3.1.1 connection from outside the cluster, to any of its nodes.

use std::time::Duration;

use bytes::BytesMut;
use rumqttc::mqttbytes::Error;
use rumqttc::{Connect, ConnectReturnCode, Packet};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use super::client::rest;
use crate::facts::{self, OUTSIDE};
use crate::network::{Network, Port};
use crate::stream::Stream;

/// A device tries another node when an answer takes longer than this.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(3);

const MAX_PACKET: usize = 1 << 20;

pub struct Device {
    stream: Stream,
    input: BytesMut,
    pub has_session: bool,
}

impl Device {
    /// Makes one attempt, at a random node.
    pub async fn connect(network: &Network, mut connect: Connect) -> Option<Self> {
        rest(50).await;
        let node = fastrand::choice(facts::with(|facts| facts.members.clone()))?;
        let stream = network.connect(OUTSIDE, node, Port::Mqtt).await.ok()?;
        let mut device = Self { stream, input: BytesMut::new(), has_session: false };
        tracing::debug!(node, client = connect.client_id, "a device connects");
        connect.keep_alive = 20;
        connect.set_login("guest", "guest");
        device.send(Packet::Connect(connect)).await?;
        let Packet::ConnAck(answer) = device.answer().await? else { panic!("the first packet is no CONNACK") };
        device.has_session = answer.session_present;
        (answer.code == ConnectReturnCode::Success).then_some(device)
    }

    pub async fn send(&mut self, packet: Packet) -> Option<()> {
        tracing::trace!(?packet, "a device sends");
        let mut bytes = BytesMut::new();
        packet.write(&mut bytes, MAX_PACKET).unwrap();
        self.stream.write_all(&bytes).await.ok()
    }

    /// Waits for a packet that is due. `None` if the connection has ended or is silent.
    pub async fn answer(&mut self) -> Option<Packet> {
        timeout(ANSWER_TIMEOUT, self.read()).await.ok()?
    }

    /// Waits for any packet, which is a PINGRESP if all is quiet.
    pub async fn next(&mut self) -> Option<Packet> {
        if let Ok(packet) = timeout(Duration::from_secs(1), self.read()).await {
            return packet;
        }
        self.send(Packet::PingReq).await?;
        self.answer().await
    }

    async fn read(&mut self) -> Option<Packet> {
        loop {
            match Packet::read(&mut self.input, MAX_PACKET) {
                Err(Error::InsufficientBytes(_)) => {}
                packet => return Some(packet.unwrap()).inspect(|packet| tracing::trace!(?packet, "a device reads")),
            }
            self.stream.read_buf(&mut self.input).await.ok().filter(|&len| len > 0)?;
        }
    }
}
