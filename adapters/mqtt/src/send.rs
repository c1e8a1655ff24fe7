//! Writing one PUBLISH to the client, and noting it as in flight.

use crossdock_core::{LARGE_MESSAGE, Lease, Message, Outcome, Parts};

use crate::codec::Qos;
use crate::codec::publish::OutgoingPublish;
use crate::connection::Connection;
use crate::dialect::{self, Envelope};
use crate::fault::Result;
use crate::session::{Grant, InflightMessage, Resend, Row, StoredInflight, StoredPublish, decode};

/// A message that the client is to get.
pub(crate) struct OutgoingMessage<'a> {
    pub message: &'a Message,
    pub parts: &'a Parts<'a>,
    pub envelope: &'a Envelope<'a>,
    pub grant: &'a Grant,
    pub retain: bool,
    pub duplicate: bool,
    pub expires_at: Option<u64>,
    /// The lease to settle, if the message's queue waits for an acknowledgement.
    pub lease: Option<Lease>,
    /// The message's sequence number, if it is from the session's own queue.
    pub sequence: Option<u64>,
}

impl Connection {
    fn seconds_left(&self, deadline: u64) -> u32 {
        deadline.saturating_sub(self.session.date()).div_ceil(1000).try_into().unwrap_or(u32::MAX)
    }

    /// Returns false if the message has to wait for room in the output or the in-flight window.
    #[inline(always)]
    pub(crate) fn send(&mut self, outgoing: &OutgoingMessage<'_>) -> Result<bool> {
        let qos = outgoing.envelope.qos.min(outgoing.grant.qos);
        if !self.can_send() || (qos != Qos::Zero && !self.session.inflight.has_room()) {
            return Ok(false);
        }
        let broker = self.session.client.broker();
        let (properties, plain_from) =
            dialect::content(broker, outgoing.message, (outgoing.parts, outgoing.envelope), self.version);
        let mut packet = OutgoingPublish {
            key: outgoing.parts.routing_key,
            qos,
            retain: outgoing.retain,
            // At QoS 2 a message leaves its queue when it is first sent.
            duplicate: outgoing.duplicate && qos == Qos::One,
            id: 0,
            alias: None,
            expiry: outgoing.expires_at.map(|deadline| self.seconds_left(deadline)),
            subscription_ids: &outgoing.grant.ids,
            properties: &properties,
            payload: &outgoing.parts.body[plain_from..],
        };
        let size = packet.size(self.version);
        if size > self.max_outgoing {
            self.settle(outgoing.lease, Outcome::Reject);
            return Ok(true);
        }
        let mut needs_sync = false;
        if qos == Qos::Zero {
            self.settle(outgoing.lease, Outcome::Ack);
        } else {
            packet.id = self.track_inflight(outgoing, &packet)?;
            needs_sync = qos == Qos::Two && self.session.is_stored;
        }
        self.write(packet, size, needs_sync, Some(outgoing.message));
        Ok(true)
    }

    /// Notes that the message is in flight, and returns its packet identifier.
    #[inline]
    fn track_inflight(&mut self, outgoing: &OutgoingMessage<'_>, packet: &OutgoingPublish<'_>) -> Result<u16> {
        let session = &mut self.session;
        let qos = packet.qos;
        if let Some(sequence) = outgoing.sequence {
            session.inflight.note_sent(sequence);
        }
        // A row must never hold an identifier that a message in the queue will want back.
        let own_id =
            outgoing.sequence.filter(|_| qos == Qos::One).and_then(|sequence| session.inflight.id_for(sequence));
        let id = own_id.unwrap_or_else(|| session.inflight.spare_id());
        // A shared subscription's message may go to another member, but not at QoS 2.
        let is_shared = outgoing.lease.is_some() && outgoing.sequence.is_none();
        let stays_queued = own_id.is_some() || (is_shared && qos == Qos::One);
        let mut message =
            InflightMessage { qos, is_released: false, is_stored: false, stored_bytes: 0, lease: outgoing.lease };
        if !stays_queued {
            if session.is_stored {
                let number = session.inflight.next_number();
                let publish = Some(to_stored(packet, outgoing.expires_at));
                session.store(Row::Sent(id), &StoredInflight { number, publish })?;
                message.is_stored = true;
                message.stored_bytes = outgoing.message.size() as u32;
            }
            self.settle(message.lease.take(), Outcome::Ack);
        }
        self.session.inflight.insert(id, message);
        Ok(id)
    }

    /// Sends the first message that an earlier connection left in a row. Returns false if it has to wait.
    pub(crate) fn resend_stored(&mut self) -> Result<bool> {
        let has_room = self.can_send() && self.session.inflight.has_room();
        let Some(Resend { id, row, .. }) = self.session.inflight.resends.pop_front_if(|_| has_room) else {
            return Ok(false);
        };
        let Some(publish) = decode::<StoredInflight<'_>>(&row)?.publish else { return Ok(true) };
        let StoredPublish { key, qos, retain, properties, payload, .. } = publish;
        let expiry = publish.expires_at.map(|deadline| self.seconds_left(deadline));
        let subscription_ids = &publish.subscription_ids;
        let packet = OutgoingPublish {
            key,
            qos,
            retain,
            duplicate: true,
            id,
            alias: None,
            expiry,
            subscription_ids,
            properties,
            payload,
        };
        let size = packet.size(self.version);
        if size > self.max_outgoing || self.session.hides(key) {
            self.session.erase(Row::Sent(id))?;
        } else {
            let message = InflightMessage {
                qos,
                is_released: false,
                is_stored: true,
                stored_bytes: row.len() as u32,
                lease: None,
            };
            self.session.inflight.insert(id, message);
            self.write(packet, size, false, None);
        }
        Ok(true)
    }

    /// If a crash lost the row of a QoS 2 message that the client has seen, its identifier could go to another
    /// message, which the client would take for a repeat. So that one `needs_sync`.
    #[inline(always)]
    pub(crate) fn write(
        &mut self,
        mut packet: OutgoingPublish<'_>,
        size: usize,
        needs_sync: bool,
        message: Option<&Message>,
    ) {
        self.count(|tally| tally.message_sent(packet.payload.len()));
        // An alias adds three bytes, and perhaps one to each of two lengths.
        if self.outgoing_aliases.is_used()
            && size + 5 <= self.max_outgoing
            && let Some((alias, is_known)) = self.outgoing_aliases.assign(packet.key)
        {
            packet.alias = Some(alias);
            packet.key = if is_known { &[] } else { packet.key };
        }
        if needs_sync || !self.unsynced.is_empty() {
            packet.write(self.version, &mut self.unsynced);
        } else if let Some(message) = message.filter(|_| packet.payload.len() >= LARGE_MESSAGE) {
            packet.write_head(self.version, self.output.buffer());
            self.output.append_shared(message.body().slice_ref(packet.payload));
            self.output.count_delivery(size);
        } else {
            packet.write(self.version, self.output.buffer());
            self.output.count_delivery(size);
        }
    }

    #[inline(always)]
    pub(crate) fn settle(&mut self, lease: Option<Lease>, outcome: Outcome) {
        if let Some(lease) = lease {
            self.session.client.settle(lease, outcome);
        }
    }
}

fn to_stored<'a>(packet: &OutgoingPublish<'a>, expires_at: Option<u64>) -> StoredPublish<'a> {
    let OutgoingPublish { key, qos, retain, properties, payload, .. } = *packet;
    StoredPublish {
        key,
        qos,
        retain,
        expires_at,
        subscription_ids: packet.subscription_ids.to_vec(),
        properties,
        payload,
    }
}
