//! A connection as operators see it, in a form that can travel between nodes.

use std::borrow::Cow;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use serde::{Deserialize, Serialize};

use super::ClientSession;
use super::channel::ChannelState;
use super::stream_use::StreamUse;
use crate::broker::samples::{Load, Sample, Traffic, Trend};
use crate::types::codec;
use crate::types::message::{Table, Value};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ConnectionReport {
    pub id: u64,
    /// In a cluster, the node that the client is connected to.
    pub node: Option<u8>,
    /// Both addresses, in RabbitMQ's format.
    pub name: String,
    /// The name that the client has given its connection.
    pub given_name: Option<String>,
    pub vhost: Arc<str>,
    pub user: String,
    pub protocol: Cow<'static, str>,
    pub address: SocketAddr,
    pub local_address: SocketAddr,
    pub secure: bool,
    pub mechanism: Option<Cow<'static, str>>,
    pub client_id: Option<Arc<str>>,
    pub heartbeat: u32,
    pub frame_max: Option<u32>,
    pub channel_max: Option<u16>,
    /// When it connected, in milliseconds since the Unix epoch.
    pub connected_at: u64,
    /// Whether it is blocked, because it published while disk space is low.
    pub blocked: bool,
    pub traffic: Trend<Traffic>,
    pub channels: Vec<ChannelReport>,
    /// Set for a connection of the stream protocol.
    pub stream_use: Option<Box<StreamUse>>,
    /// Kept encoded: as a table it is several times larger, and a page of a listing shows few of them.
    #[serde(with = "serde_bytes")]
    properties: Vec<u8>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ChannelReport {
    pub number: u16,
    pub state: ChannelState,
    pub load: Trend<Load>,
}

impl ConnectionReport {
    pub(crate) fn new(node: Option<u8>, session: &ClientSession, earlier: &Sample) -> Self {
        let channels = session.channels().into_iter().map(|channel| {
            let state = channel.state.lock().clone();
            let load = earlier.trend(state.load(), earlier.channels.get(&channel.id));
            ChannelReport { number: channel.number, load, state }
        });
        let info = &session.info;
        Self {
            id: session.id,
            node,
            name: session.name(),
            given_name: info.properties.get("connection_name").and_then(Value::as_str).map(str::to_owned),
            vhost: session.vhost.name.clone(),
            user: session.identity.user().to_owned(),
            protocol: info.protocol.into(),
            address: info.peer.address,
            local_address: info.peer.local_address,
            secure: info.peer.secure,
            mechanism: info.mechanism.map(Cow::from),
            client_id: info.client_id.clone(),
            heartbeat: info.heartbeat,
            frame_max: info.frame_max,
            channel_max: info.channel_max,
            connected_at: session.connected_at,
            blocked: session.blocked.load(Relaxed),
            traffic: earlier.trend(session.traffic(), earlier.connections.get(&session.id)),
            channels: channels.collect(),
            stream_use: session.stream_use.lock().clone(),
            properties: codec::encode(&info.properties),
        }
    }

    /// What the client says about itself.
    pub fn properties(&self) -> Table {
        codec::decode(&self.properties).unwrap_or_default()
    }

    /// A rough estimate.
    pub(crate) fn encoded_size(&self) -> usize {
        let channels = self.channels.iter().map(|channel| 96 + 16 * channel.state.consumers.len());
        let streams = self.stream_use.as_ref().map_or(0, |it| 128 * (it.publishers.len() + it.subscriptions.len()));
        160 + self.properties.len() + channels.sum::<usize>() + streams
    }
}
