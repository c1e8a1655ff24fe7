//! The client's acknowledgements of the messages that it was sent.

use crossdock_core::Outcome;

use crate::codec::Qos;
use crate::codec::frame::Ack;
use crate::connection::Connection;
use crate::fault::{Fault, Reason, Result};
use crate::session::{InflightMessage, Row, StoredInflight};

impl Connection {
    /// PUBACK, PUBREC or PUBCOMP.
    #[inline]
    pub(crate) fn handle_ack(&mut self, ack: Ack, id: u16, failed: bool) -> Result<()> {
        let Some(&message) = self.session.inflight.get(id) else {
            // One that is about to be sent again will be answered again.
            if ack == Ack::PubRec && !failed && self.session.inflight.resends.iter().all(|resend| resend.id != id) {
                self.reply_when_stored(Ack::PubRel, id, Reason::PacketIdNotFound);
            }
            return Ok(());
        };
        match (ack, message.qos, message.is_released) {
            (Ack::PubRec, Qos::Two, _) if !failed => self.release(id, message),
            (Ack::PubAck, Qos::One, _) | (Ack::PubRec, Qos::Two, _) | (Ack::PubComp, Qos::Two, true) => {
                self.session.inflight.remove(id);
                self.settle(message.lease, if failed { Outcome::Reject } else { Outcome::Ack });
                if message.is_stored { self.session.erase(Row::Sent(id)) } else { Ok(()) }
            }
            _ => Err(Fault::protocol(format!("message {id} does not wait for that acknowledgement"))),
        }
    }

    /// After PUBREL the client takes the same identifier for a new message, so a crash must not bring back the old.
    fn release(&mut self, id: u16, message: InflightMessage) -> Result<()> {
        if !message.is_released {
            let session = &mut self.session;
            session.inflight.remove(id);
            session.inflight.insert(id, InflightMessage::RELEASED);
            let number = session.inflight.next_number();
            session.store(Row::Sent(id), &StoredInflight { number, publish: None })?;
        }
        self.reply_when_stored(Ack::PubRel, id, Reason::Success);
        Ok(())
    }
}
