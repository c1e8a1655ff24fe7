//! PUBLISH and PUBREL from the client.

use crossdock_core::{ErrorKind, Routed};

use crate::codec::frame::Ack;
use crate::codec::publish::IncomingPublish;
use crate::codec::{Qos, Version};
use crate::connection::Connection;
use crate::fault::{Fault, Reason, Result};
use crate::replies::Reply;
use crate::session::is_system_topic;
use crate::{dialect, topic};

/// Room for the parts of a message that cannot be borrowed from its packet. It lasts for one read.
#[derive(Default)]
pub(crate) struct PublishBuffers {
    key: Vec<u8>,
    properties: Vec<u8>,
}

impl Connection {
    /// If the client [is asking](crossdock_core::Client::is_asking) afterwards, the packet is to be handled again.
    #[inline]
    pub(crate) fn handle_publish(&mut self, flags: u8, body: &[u8], buffers: &mut PublishBuffers) -> Result<()> {
        // Only a subscription that exists now can bring the message back, unless it is retained.
        let may_come_back = self.session.uses_no_local || flags & 1 != 0;
        dialect::begin(&mut buffers.properties, may_come_back.then_some(self.origin));
        let packet = IncomingPublish::read(flags, body, self.version, &mut buffers.properties)?;
        self.count(|tally| tally.message_received(packet.payload.len()));
        let topic = match packet.alias {
            Some(alias) => self.incoming_aliases.resolve(alias, packet.topic)?,
            None if packet.topic.is_empty() => return Err(Fault::protocol("a PUBLISH needs a topic or an alias")),
            None => packet.topic,
        };
        topic::check_name(topic)?;
        if self.session.must_ask_for_reserved(topic) {
            return Ok(());
        }
        if let Err(fault) = self.session.check_reserved_topic(topic) {
            let is_ignored = is_system_topic(topic) || self.session.filters_messages;
            return self.refuse_reserved(packet.qos, packet.id, is_ignored, fault);
        }
        let mut draft = topic::draft(topic, packet.payload, &mut buffers.key);
        dialect::finish(&mut draft, &mut buffers.properties, packet.qos, packet.retain, packet.expiry);
        if self.session.client.must_ask(&draft) {
            return Ok(());
        }
        if self.session.filters_messages
            && let Err(error) = self.session.client.check_publish(&draft)
            && error.kind() == ErrorKind::Forbidden
        {
            return self.refuse_reserved(packet.qos, packet.id, true, error.into());
        }
        let retain = packet.retain && !draft.exchange.is_empty();

        let session = &mut self.session;
        let replies = &mut self.replies;
        let ack = match packet.qos {
            Qos::Zero if retain => return Ok(session.client.retained().publish(&draft, None).map(drop)?),
            Qos::Zero => return Ok(session.client.publish(&draft, None).map(drop)?),
            Qos::One => Ack::PubAck,
            Qos::Two if session.has_received(packet.id) => {
                self.reply_when_stored(Ack::PubRec, packet.id, Reason::Success);
                return Ok(());
            }
            Qos::Two => Ack::PubRec,
        };
        // The message's own confirm does not cover rows, so a barrier in front of its reply waits for them.
        let has_rows = retain || (ack == Ack::PubRec && session.is_stored);
        let token = Some(replies.next_token() + u64::from(has_rows));
        if ack == Ack::PubRec {
            session.tie_next_publish()?;
        }
        let client = &mut session.client;
        let routed = if retain { client.retained().publish(&draft, token) } else { client.publish(&draft, token) };
        let reason = match routed {
            Ok(Routed::Somewhere) => Reason::Success,
            Ok(Routed::Nowhere) => Reason::NoMatchingSubscribers,
            Err(error) => return self.refuse_publish(ack, packet.id, error.into()),
        };
        let barrier = has_rows.then(|| replies.push_unconfirmed(Reply::Barrier));
        replies.push_unconfirmed(Reply::Ack(ack, packet.id, reason));
        if ack == Ack::PubRec {
            session.note_received(packet.id)?;
        }
        if let Some(token) = barrier {
            session.client.confirm_when_synced(token);
        }
        Ok(())
    }

    /// A message that `is_ignored` ends no connection. Mosquitto drops one under `$SYS` or against its ACL so, and a
    /// bridge that passes such topics on would otherwise come back with it for ever.
    #[cold]
    fn refuse_reserved(&mut self, qos: Qos, id: u16, is_ignored: bool, fault: Fault) -> Result<()> {
        let ack = match qos {
            Qos::Zero => None,
            Qos::One => Some(Ack::PubAck),
            Qos::Two => Some(Ack::PubRec),
        };
        match ack {
            Some(ack) if self.version == Version::V5 => return self.refuse_publish(ack, id, fault),
            _ if !is_ignored => return Err(fault),
            Some(ack) => self.replies.push_ready(Reply::Ack(ack, id, Reason::Success)),
            None => {}
        }
        self.session.log_error("ignoring an MQTT message", &fault);
        Ok(())
    }

    /// Only MQTT 5 can refuse one message and go on.
    #[cold]
    fn refuse_publish(&mut self, ack: Ack, id: u16, fault: Fault) -> Result<()> {
        if self.version != Version::V5 || fault.reason() != Reason::NotAuthorized {
            return Err(fault);
        }
        self.session.log_error("refusing an MQTT message", &fault);
        self.replies.push_ready(Reply::Ack(ack, id, Reason::NotAuthorized));
        Ok(())
    }

    /// A full queue has turned a message away.
    pub(crate) fn handle_refusal(&mut self, token: u64) -> Result<()> {
        match self.replies.refuse(token) {
            Some(&Reply::Ack(Ack::PubRec, id, _)) => drop(self.session.forget_received(id)?),
            Some(Reply::Ack(Ack::PubAck, ..)) | None => {}
            Some(_) => return Err(Fault::new(Reason::Unspecified, "the session could not be stored")),
        }
        match self.version {
            Version::V5 => Ok(()),
            _ => Err(Fault::new(Reason::QuotaExceeded, "a full queue has refused a message")),
        }
    }

    /// PUBREL. The client may use the identifier again after the answer, so a crash must not bring it back.
    pub(crate) fn handle_pubrel(&mut self, id: u16) -> Result<()> {
        let reason = if self.session.forget_received(id)? { Reason::Success } else { Reason::PacketIdNotFound };
        self.reply_when_stored(Ack::PubComp, id, reason);
        Ok(())
    }
}
