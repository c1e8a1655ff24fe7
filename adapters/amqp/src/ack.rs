//! `basic.ack`, `basic.nack`, `basic.reject` and `basic.recover`.

use crossdock_core::Outcome;

use crate::channel::Mode;
use crate::codec::frame::{ACK, Frame, REJECT};
use crate::connection::Connection;
use crate::fault::{Code, Fault};

impl Connection {
    /// `basic.ack`, `basic.nack` and `basic.reject`: a tag and some bits.
    #[inline]
    pub(crate) fn handle_settlement(&mut self, frame: Frame<'_>) -> Result<(), Fault> {
        let Ok([_, _, _, _, tag @ .., bits]) = <[u8; 13]>::try_from(frame.payload) else {
            return Err(Code::FrameError.because("the fields of an acknowledgement are malformed"));
        };
        let negative = |requeue| if requeue { Outcome::Requeue } else { Outcome::Reject };
        let (multiple, outcome) = match frame.method_id() {
            ACK => (bits & 1 != 0, Outcome::Ack),
            REJECT => (false, negative(bits & 1 != 0)),
            _ => (bits & 1 != 0, negative(bits & 2 != 0)),
        };
        self.settle(frame.channel, u64::from_be_bytes(tag), multiple, outcome)
    }

    #[inline]
    fn settle(&mut self, number: u16, tag: u64, multiple: bool, outcome: Outcome) -> Result<(), Fault> {
        let channel = self.channels.get(number)?;
        let mut settle = |tag, lease| {
            channel.counters.acked += u64::from(outcome == Outcome::Ack);
            match &mut channel.mode {
                Mode::Transacting(open) => open.settles.push((tag, lease, outcome)),
                _ => self.client.settle(lease, outcome),
            }
        };
        let unknown = || Code::PreconditionFailed.because(format!("unknown delivery tag {tag}"));
        if !multiple {
            settle(tag, channel.unacked.remove(tag).ok_or_else(unknown)?);
            return Ok(());
        }
        if tag != 0 && !channel.unacked.contains(tag) {
            return Err(unknown());
        }
        while let Some((tag, lease)) = channel.unacked.pop_through(if tag == 0 { u64::MAX } else { tag }) {
            settle(tag, lease);
        }
        Ok(())
    }

    pub(crate) fn recover(&mut self, number: u16, requeue: bool) -> Result<(), Fault> {
        if !requeue {
            return Err(Code::NotImplemented.because("requeue=false"));
        }
        let channel = self.channels.get(number)?;
        while let Some((_, lease)) = channel.unacked.pop_through(u64::MAX) {
            self.client.settle(lease, Outcome::Requeue);
        }
        Ok(())
    }
}
