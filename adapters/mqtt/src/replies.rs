//! The broker's acknowledgements. They keep the order of the packets that they answer, and may wait for an fsync.

use crate::codec::frame::Ack;
use crate::codec::{Version, ack};
use crate::connection::Connection;
use crate::fault::Reason;
use crate::statistics::Tally;

/// No input is handled while this many replies wait. A client that reuses no unanswered packet identifier stays below.
pub(crate) const MAX_REPLIES: usize = 1 << 18;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reply {
    /// An acknowledgement with its packet identifier.
    Ack(Ack, u16, Reason),
    /// The packets in [`Connection::unsynced`].
    SyncedDeliveries,
    /// Writes nothing, and only holds up the replies after it.
    Barrier,
}

impl Connection {
    /// Writes the replies whose turn has come. Returns whether deliveries no longer wait for an fsync.
    pub(crate) fn write_replies(&mut self) -> bool {
        let awaited_sync = self.awaits_sync;
        while let Some(reply) = self.replies.pop_ready() {
            match reply {
                Ok(Reply::Ack(kind, id, reason)) => self.write_ack(kind, id, reason),
                Err(Reply::Ack(kind @ (Ack::PubAck | Ack::PubRec), id, _)) => {
                    self.write_ack(kind, id, Reason::QuotaExceeded)
                }
                Ok(Reply::SyncedDeliveries) => {
                    self.output.count_delivery(self.unsynced.len());
                    self.output.buffer().extend(std::mem::take(&mut self.unsynced));
                    self.awaits_sync = false;
                }
                Ok(Reply::Barrier) => {}
                // A row may be missing, so the connection ends, and nothing that depends on it is written.
                Err(_) => self.replies = Default::default(),
            }
        }
        awaited_sync && !self.awaits_sync
    }

    #[inline]
    fn write_ack(&mut self, kind: Ack, id: u16, reason: Reason) {
        // Before MQTT 5 there are no reason codes, so the packet would say that a refused message is safe.
        if reason.is_failure() && self.version != Version::V5 && matches!(kind, Ack::PubAck | Ack::PubRec) {
            return;
        }
        ack::write_ack(kind, id, reason, self.version, self.output.buffer());
        self.count(Tally::packet_sent);
    }

    /// Queues an acknowledgement that, for a stored session, follows the fsync of its rows.
    pub(crate) fn reply_when_stored(&mut self, kind: Ack, id: u16, reason: Reason) {
        let reply = Reply::Ack(kind, id, reason);
        if self.session.is_stored {
            let token = self.replies.push_unconfirmed(reply);
            self.session.client.confirm_when_synced(token);
        } else {
            self.replies.push_ready(reply);
        }
    }

    /// Asks for the fsync that the packets in [`Self::unsynced`] wait for. Returns false if there is no need.
    pub(crate) fn request_sync_of_deliveries(&mut self) -> bool {
        if self.unsynced.is_empty() || self.awaits_sync {
            return false;
        }
        self.awaits_sync = true;
        let token = self.replies.push_unconfirmed(Reply::SyncedDeliveries);
        self.session.client.confirm_when_synced(token);
        true
    }
}
