//! Which messages the client gets, and in what order.

use crossdock_core::{Delivery, Outcome, Parts, Retained};

use crate::codec::Qos;
use crate::connection::Connection;
use crate::dialect::Envelope;
use crate::fault::Result;
use crate::send::OutgoingMessage;
use crate::session::{Grant, is_spoofed_system_message};
use crate::topic;

/// Bytes of packets that may share one fsync.
const MAX_UNSYNCED_BYTES: usize = 512 << 10;

impl Connection {
    /// Whether another PUBLISH could be written now.
    #[inline]
    pub(crate) fn can_send(&self) -> bool {
        !self.awaits_sync && !self.output.is_full() && self.unsynced.len() < MAX_UNSYNCED_BYTES
    }

    /// Sends what an earlier connection left unfinished, then retained messages, then the backlog. So a retained
    /// message never follows a newer one. Returns whether nothing waits any more.
    pub(crate) fn send_waiting(&mut self) -> Result<bool> {
        while !self.session.inflight.resends.is_empty() {
            let has_sent = match self.take_interleaved() {
                Some(delivery) => self.deliver_or_keep(delivery)?,
                None => self.resend_stored()?,
            };
            if !has_sent {
                return Ok(false);
            }
        }
        if !self.session.replays.is_empty() {
            self.send_retained()?;
            return Ok(false);
        }
        while let Some(delivery) = self.backlog.pop_front() {
            if !self.deliver_or_keep(delivery)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The first of the backlog, if it was sent before the next row. One that would need a row of its own has to wait
    /// until the identifiers of the others are in use again.
    fn take_interleaved(&mut self) -> Option<Delivery> {
        let session = &self.session;
        let delivery = self.backlog.front()?;
        let parts = delivery.message.parts();
        let envelope = Envelope::of(&parts);
        let mut grant = Grant::new(Qos::Zero);
        let qos = self.grant(delivery, &parts, &envelope, &mut grant).then(|| grant.qos.min(envelope.qos));
        let needs_row = qos == Some(Qos::Two) || session.inflight.id_for(delivery.sequence).is_none();
        let is_due = session.owns(delivery.lease.consumer()) && session.inflight.precedes_next_resend(delivery);
        self.backlog.pop_front_if(|_| is_due && !needs_row)
    }

    /// Delivers what was the first of the backlog. Returns false if it has to wait, and is back in its place.
    fn deliver_or_keep(&mut self, delivery: Delivery) -> Result<bool> {
        if delivery.expires_at().is_some_and(|deadline| deadline < self.session.date()) {
            self.drop_delivery(&delivery, Outcome::Reject);
        } else if !self.deliver(&delivery)? {
            self.backlog.push_front(delivery);
            return Ok(false);
        }
        Ok(true)
    }

    fn send_retained(&mut self) -> Result<()> {
        let Some(mut replay) = self.session.replays.pop_front() else { return Ok(()) };
        let options = self.session.subscriptions.get(&replay.filter).copied();
        while let Some(Retained { message, expires_at, .. }) = replay.found.front() {
            let parts = message.parts();
            let envelope = Envelope::of(&parts);
            let is_own = envelope.origin == Some(self.origin);
            if let Some(options) = options.filter(|options| !(options.no_local && is_own))
                && expires_at.is_none_or(|deadline| deadline > self.session.date())
                && !is_spoofed_system_message(&parts, &envelope)
                && !self.session.hides(parts.routing_key)
            {
                let outgoing = OutgoingMessage {
                    message,
                    parts: &parts,
                    envelope: &envelope,
                    grant: &Grant::of(&options),
                    retain: true,
                    duplicate: false,
                    expires_at: *expires_at,
                    lease: None,
                    sequence: None,
                };
                if !self.send(&outgoing)? {
                    break;
                }
            }
            replay.found.pop_front();
        }
        self.session.replays.push_front(replay);
        Ok(())
    }

    /// Sends a delivery, or drops it if no subscription wants it. Returns false if it has to wait.
    #[inline]
    pub(crate) fn deliver(&mut self, delivery: &Delivery) -> Result<bool> {
        let parts = delivery.message.parts();
        let envelope = Envelope::of(&parts);
        let is_from_session = self.session.owns(delivery.lease.consumer());
        if is_from_session && !delivery.redelivered {
            self.session.note_first_delivery(delivery.sequence)?;
        }
        let mut grant = Grant::new(Qos::Zero);
        let decision = if !topic::is_valid_name(parts.routing_key) || is_spoofed_system_message(&parts, &envelope) {
            Err(Outcome::Reject)
        } else if self.session.hides(parts.routing_key) {
            Err(Outcome::Ack)
        } else if is_from_session {
            self.grant(delivery, &parts, &envelope, &mut grant).then_some(()).ok_or(Outcome::Ack)
        } else {
            self.grant_shared(delivery, &parts).map(|shared| grant = shared)
        };
        if let Err(outcome) = decision {
            self.drop_delivery(delivery, outcome);
            return Ok(true);
        }
        self.send(&OutgoingMessage {
            message: &delivery.message,
            retain: envelope.retain && grant.retain_as_published,
            duplicate: is_from_session && delivery.redelivered,
            expires_at: delivery.expires_at().filter(|_| parts.ttl.is_some()),
            lease: (self.session.is_stored || !is_from_session).then_some(delivery.lease),
            sequence: is_from_session.then_some(delivery.sequence),
            parts: &parts,
            envelope: &envelope,
            grant: &grant,
        })
    }

    /// Fills in `grant`, and returns whether the client is to get the delivery.
    #[inline(always)]
    fn grant(&self, delivery: &Delivery, parts: &Parts<'_>, envelope: &Envelope<'_>, grant: &mut Grant) -> bool {
        let subscriptions = &self.session.subscriptions;
        let is_wanted = subscriptions.grant(parts.routing_key, envelope.origin == Some(self.origin), grant);
        if !delivery.redelivered {
            return is_wanted;
        }
        // A delivery that was under way when its subscription ended or was lowered must still be completed.
        if !is_wanted && subscriptions.any_binding_matches(parts.routing_key) {
            return false;
        }
        if !is_wanted || self.session.predates_lowering(delivery.sequence) {
            grant.qos = grant.qos.max(Qos::One);
        }
        // A message at QoS 0 is never sent again.
        grant.qos.min(envelope.qos) != Qos::Zero
    }

    fn grant_shared(&self, delivery: &Delivery, parts: &Parts<'_>) -> Result<Grant, Outcome> {
        let mut shared_subscriptions = self.session.shared_subscriptions.iter();
        let found = shared_subscriptions.find(|member| member.consumer == delivery.lease.consumer());
        // The client has left the group, so the message is for another member.
        let member = found.ok_or(Outcome::Requeue)?;
        if member.filter.matches(parts.routing_key) { Ok(Grant::of(&member.options)) } else { Err(Outcome::Ack) }
    }

    /// Settles a delivery that is not sent. That does nothing if its consumer needs no acknowledgements.
    fn drop_delivery(&mut self, delivery: &Delivery, outcome: Outcome) {
        self.session.client.settle(delivery.lease, outcome);
    }
}
