//! Messages from the client.

use crossdock_core::Routed;

use super::Dialogue;
use super::replies::Reply;
use crate::codec::frame::Ack;
use crate::codec::publish::Incoming;
use crate::codec::{Qos, Version};
use crate::fault::{Fault, Reason, Result};
use crate::session::is_system_topic;
use crate::{dialect, topic};

/// Room for the parts of a message that cannot be borrowed from its packet. It lasts for one read.
#[derive(Default)]
pub(super) struct Scratch {
    key: Vec<u8>,
    properties: Vec<u8>,
}

impl Dialogue {
    #[inline]
    pub(super) fn handle_publish(&mut self, flags: u8, body: &[u8], scratch: &mut Scratch) -> Result<()> {
        // Only a subscription that exists now can bring the message back, unless it is retained.
        let may_come_back = self.session.avoids_own || flags & 1 != 0;
        dialect::begin(&mut scratch.properties, may_come_back.then_some(self.origin));
        let packet = Incoming::read(flags, body, self.version, &mut scratch.properties)?;
        let topic = match packet.alias {
            Some(alias) => self.incoming_aliases.resolve(alias, packet.topic)?,
            None if packet.topic.is_empty() => return Err(Fault::protocol("a PUBLISH needs a topic or an alias")),
            None => packet.topic,
        };
        topic::check_name(topic)?;
        if let Err(fault) = self.session.check_reserved_topic(topic) {
            let is_ignored = is_system_topic(topic);
            return self.refuse_reserved(packet.qos, packet.id, is_ignored, fault);
        }
        let mut draft = topic::draft(topic, packet.payload, &mut scratch.key);
        dialect::finish(&mut draft, &mut scratch.properties, packet.qos, packet.retain, packet.expiry);
        let retain = packet.retain && !draft.exchange.is_empty();

        let (session, replies) = (&mut self.session, &mut self.replies);
        let ack = match packet.qos {
            Qos::Zero if retain => return Ok(session.client.retained().publish(&draft, None).map(drop)?),
            Qos::Zero => return Ok(session.client.publish(&draft, None).map(drop)?),
            Qos::One => Ack::Accepted,
            Qos::Two if session.has_received(packet.id) => {
                self.reply_when_stored(Ack::Received, packet.id, Reason::Success);
                return Ok(());
            }
            Qos::Two => Ack::Received,
        };
        // Rows are not covered by the message's own confirm, so an empty reply before it waits for them.
        let has_rows = retain || (ack == Ack::Received && session.is_stored);
        let token = Some(replies.next_token() + u64::from(has_rows));
        let client = &mut session.client;
        let routed = if retain { client.retained().publish(&draft, token) } else { client.publish(&draft, token) };
        let reason = match routed {
            Ok(Routed::Somewhere) => Reason::Success,
            Ok(Routed::Nowhere) => Reason::NoMatchingSubscribers,
            Err(error) => return self.turn_down(ack, packet.id, error.into()),
        };
        let barrier = has_rows.then(|| replies.push_waiting(Reply::Nothing, Reason::Success));
        replies.push_waiting(Reply::Ack(ack, packet.id), reason);
        if ack == Ack::Received {
            session.note_received(packet.id)?;
        }
        barrier.into_iter().for_each(|token| session.client.confirm_when_synced(token));
        Ok(())
    }

    /// A message that `is_ignored` ends no connection. Mosquitto drops one under `$SYS` so, and a bridge that passes
    /// such topics on would otherwise come back with it for ever.
    #[cold]
    fn refuse_reserved(&mut self, qos: Qos, id: u16, is_ignored: bool, fault: Fault) -> Result<()> {
        let ack = match qos {
            Qos::Zero => None,
            Qos::One => Some(Ack::Accepted),
            Qos::Two => Some(Ack::Received),
        };
        match ack {
            Some(ack) if self.version == Version::V5 => return self.turn_down(ack, id, fault),
            _ if !is_ignored => return Err(fault),
            Some(ack) => self.replies.push_ready(Reply::Ack(ack, id), Reason::Success),
            None => {}
        }
        self.session.log_error("ignoring an MQTT message", &fault);
        Ok(())
    }

    /// Only MQTT 5 can refuse one message and go on.
    #[cold]
    fn turn_down(&mut self, ack: Ack, id: u16, fault: Fault) -> Result<()> {
        if self.version != Version::V5 || fault.reason() != Reason::NotAuthorized {
            return Err(fault);
        }
        self.session.log_error("refusing an MQTT message", &fault);
        self.replies.push_ready(Reply::Ack(ack, id), Reason::NotAuthorized);
        Ok(())
    }

    /// A full queue has turned a message away.
    pub(super) fn handle_refusal(&mut self, token: u64) -> Result<()> {
        if let Some(Reply::Ack(Ack::Received, id)) = self.replies.refuse(token, Reason::QuotaExceeded) {
            self.session.forget_received(id)?;
        }
        match self.version {
            Version::V5 => Ok(()),
            _ => Err(Fault::new(Reason::QuotaExceeded, "a full queue has refused a message")),
        }
    }

    /// PUBREL. The client may use the identifier again after the answer, so a crash must not bring it back.
    pub(super) fn handle_release(&mut self, id: u16) -> Result<()> {
        let reason = if self.session.forget_received(id)? { Reason::Success } else { Reason::PacketIdNotFound };
        self.reply_when_stored(Ack::Completed, id, reason);
        Ok(())
    }
}
