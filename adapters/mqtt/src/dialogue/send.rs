//! Sending one message, and following it until the client has acknowledged it.

use std::borrow::Cow;

use crossdock_core::{Lease, Message, Outcome, Parts};

use super::Dialogue;
use super::replies::Reply;
use crate::codec::frame::Ack;
use crate::codec::publish::Outgoing;
use crate::codec::{Qos, Version};
use crate::dialect::{self, Envelope};
use crate::fault::{Fault, Reason, Result};
use crate::session::{Flight, Grant, Parcel, Row, Unfinished, Unsent, decode, now};

/// A message that the client is to get.
pub(super) struct Shipment<'a> {
    pub message: &'a Message,
    pub parts: Parts<'a>,
    pub envelope: Envelope<'a>,
    pub grant: Grant,
    pub retain: bool,
    pub duplicate: bool,
    pub expires_at: Option<u64>,
    /// If a queue waits to hear what became of it.
    pub lease: Option<Lease>,
    /// If it is from the session's own queue.
    pub sequence: Option<u64>,
}

fn seconds_left(deadline: u64) -> u32 {
    deadline.saturating_sub(now()).div_ceil(1000).try_into().unwrap_or(u32::MAX)
}

impl Dialogue {
    /// Returns false if it has to wait.
    #[inline(always)]
    pub(super) fn send(&mut self, shipment: &Shipment<'_>) -> Result<bool> {
        let qos = shipment.envelope.qos.min(shipment.grant.qos);
        if !self.can_send() || (qos != Qos::Zero && !self.session.flights.has_room()) {
            return Ok(false);
        }
        let properties = match shipment.envelope.properties {
            Some(encoded) => Cow::Borrowed(encoded),
            None if self.version != Version::V5 => Cow::default(),
            None => dialect::translate(&self.session.client.broker().properties(shipment.message)).into(),
        };
        let mut packet = Outgoing {
            key: shipment.parts.routing_key,
            qos,
            retain: shipment.retain,
            // At QoS 2 a message leaves its queue when it is first sent.
            duplicate: shipment.duplicate && qos == Qos::One,
            id: 0,
            alias: None,
            expiry: shipment.expires_at.map(seconds_left),
            subscription_ids: &shipment.grant.ids,
            properties: &properties,
            payload: shipment.parts.body,
        };
        let size = packet.size(self.version);
        if size > self.max_outgoing {
            self.settle(shipment.lease, Outcome::Reject);
            return Ok(true);
        }
        let mut needs_sync = false;
        if qos == Qos::Zero {
            self.settle(shipment.lease, Outcome::Ack);
        } else {
            packet.id = self.take_off(shipment, &packet)?;
            needs_sync = qos == Qos::Two && self.session.is_stored;
        }
        self.write(packet, size, needs_sync);
        Ok(true)
    }

    /// Notes that the message is in flight, and returns its packet identifier.
    #[inline]
    fn take_off(&mut self, shipment: &Shipment<'_>, packet: &Outgoing<'_>) -> Result<u16> {
        let (session, qos) = (&mut self.session, packet.qos);
        if let Some(sequence) = shipment.sequence {
            session.flights.note_sent(sequence);
        }
        // A row must never hold an identifier that a message in the queue will want back.
        let own_id =
            shipment.sequence.filter(|_| qos == Qos::One).and_then(|sequence| session.flights.id_for(sequence));
        let id = own_id.unwrap_or_else(|| session.flights.spare_id());
        // A shared subscription's message may go to another member, but not at QoS 2.
        let is_shared = shipment.lease.is_some() && shipment.sequence.is_none();
        let stays_queued = own_id.is_some() || (is_shared && qos == Qos::One);
        let mut flight = Flight { qos, is_released: false, is_stored: false, stored_bytes: 0, lease: shipment.lease };
        if !stays_queued {
            if session.is_stored {
                let (number, parcel) = (session.flights.next_number(), Some(parcel(packet, shipment.expires_at)));
                session.store(Row::Sent(id), &Unfinished { number, parcel })?;
                (flight.is_stored, flight.stored_bytes) = (true, shipment.message.size() as u32);
            }
            self.settle(flight.lease.take(), Outcome::Ack);
        }
        self.session.flights.insert(id, flight);
        Ok(id)
    }

    /// Sends the first message that an earlier connection left in a row. Returns false if it has to wait.
    pub(super) fn send_unfinished(&mut self) -> Result<bool> {
        let has_room = self.can_send() && self.session.flights.has_room();
        let Some(Unsent { id, row, .. }) = self.session.flights.unsent.pop_front_if(|_| has_room) else {
            return Ok(false);
        };
        let Some(parcel) = decode::<Unfinished<'_>>(&row)?.parcel else { return Ok(true) };
        let Parcel { key, qos, retain, properties, payload, .. } = parcel;
        let (expiry, subscription_ids) = (parcel.expires_at.map(seconds_left), &parcel.subscription_ids);
        let packet = Outgoing {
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
        if size > self.max_outgoing {
            self.session.erase(Row::Sent(id))?;
        } else {
            let flight =
                Flight { qos, is_released: false, is_stored: true, stored_bytes: row.len() as u32, lease: None };
            self.session.flights.insert(id, flight);
            self.write(packet, size, false);
        }
        Ok(true)
    }

    /// If a crash lost the row of a QoS 2 message that the client has seen, its identifier could go to another
    /// message, which the client would take for a repeat. So that one `needs_sync`.
    #[inline(always)]
    fn write(&mut self, mut packet: Outgoing<'_>, size: usize, needs_sync: bool) {
        // An alias adds three bytes, and perhaps one to each of two lengths.
        if self.outgoing_aliases.is_used()
            && size + 5 <= self.max_outgoing
            && let Some((alias, is_known)) = self.outgoing_aliases.assign(packet.key)
        {
            (packet.alias, packet.key) = (Some(alias), if is_known { &[] } else { packet.key });
        }
        if needs_sync || !self.unsynced.is_empty() {
            packet.write(self.version, &mut self.unsynced);
        } else {
            packet.write(self.version, self.output.buffer());
            self.output.count_delivery(size);
        }
    }

    /// Ends a batch of deliveries. Returns whether it has asked for a sync.
    pub(super) fn await_sync(&mut self) -> bool {
        let asks = !self.unsynced.is_empty() && !self.awaits_sync;
        if asks {
            self.awaits_sync = true;
            let token = self.replies.push_waiting(Reply::Unsynced, Reason::Success);
            self.session.client.confirm_when_synced(token);
        }
        asks
    }

    #[inline(always)]
    fn settle(&mut self, lease: Option<Lease>, outcome: Outcome) {
        if let Some(lease) = lease {
            self.session.client.settle(lease, outcome);
        }
    }

    /// PUBACK, PUBREC or PUBCOMP.
    #[inline]
    pub(super) fn handle_ack(&mut self, ack: Ack, id: u16, failed: bool) -> Result<()> {
        let Some(&flight) = self.session.flights.get(id) else {
            // One that is about to be sent again will be answered again.
            if ack == Ack::Received && !failed && self.session.flights.unsent.iter().all(|unsent| unsent.id != id) {
                self.reply_when_stored(Ack::Released, id, Reason::PacketIdNotFound);
            }
            return Ok(());
        };
        match (ack, flight.qos, flight.is_released) {
            (Ack::Received, Qos::Two, _) if !failed => self.release(id, flight),
            (Ack::Accepted, Qos::One, _) | (Ack::Received, Qos::Two, _) | (Ack::Completed, Qos::Two, true) => {
                self.session.flights.remove(id);
                self.settle(flight.lease, if failed { Outcome::Reject } else { Outcome::Ack });
                if flight.is_stored { self.session.erase(Row::Sent(id)) } else { Ok(()) }
            }
            _ => Err(Fault::protocol(format!("message {id} does not wait for that acknowledgement"))),
        }
    }

    /// After PUBREL the client takes the same identifier for a new message, so a crash must not bring back the old.
    fn release(&mut self, id: u16, flight: Flight) -> Result<()> {
        if !flight.is_released {
            let session = &mut self.session;
            session.flights.remove(id);
            session.flights.insert(id, Flight::RELEASED);
            let number = session.flights.next_number();
            session.store(Row::Sent(id), &Unfinished { number, parcel: None })?;
        }
        self.reply_when_stored(Ack::Released, id, Reason::Success);
        Ok(())
    }
}

fn parcel<'a>(packet: &Outgoing<'a>, expires_at: Option<u64>) -> Parcel<'a> {
    let Outgoing { key, qos, retain, properties, payload, .. } = *packet;
    Parcel { key, qos, retain, expires_at, subscription_ids: packet.subscription_ids.to_vec(), properties, payload }
}
