//! MESSAGE.

use crossdock_core::{Client, Delivery, DialectId, LARGE_MESSAGE, Outcome, Parts};

use crate::codec::encode;
use crate::codec::version::Version;
use crate::connection::Connection;
use crate::subscriptions::AckMode;
use crate::{destination, dialect};

/// The `destination` header of the last delivery, which is mostly also that of the next.
#[derive(Default)]
pub(crate) struct LastRoute {
    exchange: Vec<u8>,
    key: Vec<u8>,
    /// The encoded header, with a line end on both sides. Empty before the first delivery.
    header: Vec<u8>,
}

impl LastRoute {
    #[inline]
    fn header(&mut self, parts: &Parts<'_>, version: Version, buffer: &mut Vec<u8>) -> &[u8] {
        if !same(&self.key, parts.routing_key) || !same(&self.exchange, parts.exchange) || self.header.is_empty() {
            parts.exchange.clone_into(&mut self.exchange);
            parts.routing_key.clone_into(&mut self.key);
            buffer.clear();
            destination::write(parts.exchange, parts.routing_key, buffer);
            b"\n"[..].clone_into(&mut self.header);
            encode::header(&mut self.header, version, b"destination", buffer);
        }
        &self.header
    }
}

/// `memcmp` may read from the dangling pointer of an empty `Vec` with a masked load, which stalls the processor for
/// longer than the rest of a delivery takes.
#[inline]
fn same(a: &[u8], b: &[u8]) -> bool {
    a.len() == b.len() && (a.is_empty() || a == b)
}

impl Connection {
    #[inline]
    pub(crate) fn deliver(&mut self, delivery: &Delivery) {
        let Some(subscription) = self.subscriptions.by_consumer(delivery.lease.consumer()) else { return };
        subscription.delivered += 1;
        if subscription.mode != AckMode::Auto {
            if subscription.has_ended {
                return self.client.settle(delivery.lease, Outcome::Requeue);
            }
            subscription.unacked.push(subscription.delivered, delivery.lease);
        }
        let parts = delivery.message.parts();
        let before = self.output.len();
        let out = self.output.buffer();
        let start = out.len();
        out.extend_from_slice(&subscription.preamble);
        out.extend_from_slice(itoa::Buffer::new().format(subscription.delivered).as_bytes());
        if subscription.mode != AckMode::Auto && self.version == Version::V1_2 {
            let message_id = start + subscription.message_id_at..out.len();
            out.extend_from_slice(b"\nack:");
            out.extend_from_within(message_id);
        }
        out.extend_from_slice(self.last_route.header(&parts, self.version, &mut self.header_buffer));
        if delivery.redelivered {
            out.extend_from_slice(b"redelivered:true\n");
        } else {
            out.extend_from_slice(b"redelivered:false\n");
        }
        if parts.persistent {
            out.extend_from_slice(b"persistent:true\n");
        }
        if let Some(ttl) = parts.ttl {
            encode::number(out, b"expiration:", ttl);
        }
        let is_encoded = match parts.dialect {
            dialect::DIALECT => self.version == Version::V1_2,
            dialect => dialect == DialectId::NATIVE && parts.properties.is_empty(),
        };
        if is_encoded && !delivery.may_have_added_headers() {
            out.extend_from_slice(parts.properties);
        } else {
            convert_headers(out, self.version, delivery, &self.client);
        }
        if parts.body.len() < LARGE_MESSAGE {
            encode::body(out, parts.body);
        } else {
            encode::end_of_head(out, parts.body.len());
            self.output.append_shared(delivery.message.body());
            self.output.buffer().push(0);
        }
        let len = self.output.len() - before;
        self.output.count_delivery(len);
    }
}

fn convert_headers(out: &mut Vec<u8>, version: Version, delivery: &Delivery, client: &Client) {
    let parts = delivery.message.parts();
    if parts.dialect != dialect::DIALECT {
        return dialect::write(out, version, &client.broker().delivered_properties(delivery));
    }
    let added = delivery.added_headers();
    dialect::write_headers(out, version, &added);
    for (name, value) in dialect::lines(parts.properties) {
        if added.iter().all(|(newer, _)| *newer.as_bytes() != *name) {
            encode::header(out, version, &name, &value);
        }
    }
}
