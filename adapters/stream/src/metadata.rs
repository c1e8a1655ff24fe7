//! Telling clients where each stream is, and when one is gone.
//!
//! Any node serves any stream. Clients are still sent to its leader and its replicas, which saves a hop.

use crossdock_core::streams::Endpoint;
use crossdock_core::{Broker, Peer};

use crate::codec::frame::{self, Correlation, METADATA_UPDATE, RESPONSE};
use crate::connection::Connection;
use crate::fault::Code;

/// The reference of the node that answers. The others have their ids, which start at 1.
const THIS_NODE: u16 = 0;
const NO_NODE: u16 = u16::MAX;

/// Where a connection's client has found this node.
pub(crate) struct Location {
    pub own: Endpoint,
    pub peer: Peer,
}

pub(crate) fn endpoint_name(is_secure: bool) -> &'static str {
    if is_secure { "stream+tls" } else { "stream" }
}

/// In a cluster it is what the other nodes say of this one, since clients behind a balancer compare the two.
pub(crate) fn own_endpoint(configured: Option<Endpoint>, peer: &Peer, broker: &Broker) -> Endpoint {
    let in_cluster = || broker.admin().cluster().node.and_then(|_| broker.endpoint(endpoint_name(peer.secure)));
    let dialled =
        || Endpoint { host: peer.local_address.ip().to_canonical().to_string(), port: peer.local_address.port() };
    configured.or_else(in_cluster).unwrap_or_else(dialled)
}

impl Connection {
    pub(crate) async fn describe_streams(&mut self, to: Correlation, streams: &[String]) {
        let broker = self.client.broker().clone();
        let others = broker.endpoints(endpoint_name(self.location.peer.secure)).await;
        let mut nodes: Vec<_> = others.into_iter().map(|(node, endpoint)| (u16::from(node), endpoint)).collect();
        let known = |node: u8| Some(u16::from(node)).filter(|node| nodes.iter().any(|(known, _)| known == node));
        let describe = |stream| match self.client.streams().replicas(stream) {
            Err(_) => (stream, Code::NoSuchStream, NO_NODE, Vec::new()),
            // Without a leader that clients can reach, this node passes their requests on.
            Ok(replicas) => {
                let followers = replicas.followers.into_iter().filter_map(known).collect();
                (stream, Code::Ok, replicas.leader.and_then(known).unwrap_or(THIS_NODE), followers)
            }
        };
        let described: Vec<_> = streams.iter().map(String::as_str).map(describe).collect();
        if described.iter().any(|&(_, _, leader, _)| leader == THIS_NODE) {
            nodes.insert(0, (THIS_NODE, self.location.own.clone()));
        }
        frame::write(self.output.buffer(), to.key | RESPONSE, |fields| {
            fields
                .u32(to.id)
                .list(&nodes, |it, (node, endpoint)| it.u16(*node).string(&endpoint.host).u32(endpoint.port.into()));
            fields.list(&described, |it, (stream, code, leader, followers)| {
                it.string(stream).u16(*code as u16).u16(*leader).list(followers, |it, &node| it.u16(node))
            });
        });
    }

    /// Ends the publishers and subscriptions of a stream, and tells the client, which may then make them anew.
    pub(crate) fn end_users_of(&mut self, stream: &str) {
        let publishers = self.publishers.extract_if(.., |_, publisher| publisher.writer.stream() == stream).count();
        let subscribed = self.subscriptions.iter().filter(|(_, it)| it.stream == stream);
        let subscriptions: Vec<_> = subscribed.map(|(&id, _)| id).collect();
        subscriptions.iter().for_each(|&id| self.end_subscription(id));
        if publishers + subscriptions.len() > 0 {
            frame::write(self.output.buffer(), METADATA_UPDATE, |fields| {
                _ = fields.u16(Code::NotAvailable as u16).string(stream)
            });
            self.report();
        }
    }
}
