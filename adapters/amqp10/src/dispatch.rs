//! Passing each frame of an open connection to what handles it.

use crossdock_core::{End, Protocol, Step};

use crate::codec::frame::{
    self, AMQP, ATTACH, BEGIN, CLOSE, DETACH, DISPOSITION, END, FLOW, Frame, Performative, TRANSFER,
};
use crate::codec::transfer::{Disposition, Flow, Transfer};
use crate::connection::{Connection, Op};
use crate::fault::{FRAMING_ERROR, Fault, ILLEGAL_STATE};
use crate::link::Link;
use crate::target::Target;

impl Connection {
    pub(crate) fn handle_frames(&mut self, input: &mut &[u8]) -> Result<Step<Box<Op>>, End<Fault>> {
        while self.accepts_input(input) {
            let Some(frame) = Frame::split(input)? else { return Ok(Step::NeedsInput) };
            let must_wait = self.must_wait(input);
            let bytes;
            (bytes, *input) = input.split_at(frame.len);
            if frame.kind != AMQP {
                return Err(FRAMING_ERROR.because("an open connection takes only AMQP frames").into());
            }
            if frame.body.is_empty() || (must_wait && self.put_aside(&frame, bytes)) {
                continue;
            }
            let performative = frame.performative()?;
            let op = if performative.code == TRANSFER {
                let transfer = Transfer::read(performative.fields).ok_or_else(|| frame::malformed("transfer"))?;
                self.handle_transfer(frame.channel, &transfer, performative.payload)?
            } else {
                self.handle_other(frame.channel, &performative)?
            };
            if let Some(op) = op {
                return Ok(Step::Run(op));
            }
        }
        Ok(Step::Paused)
    }

    fn handle_other(&mut self, channel: u16, performative: &Performative<'_>) -> Result<Option<Box<Op>>, End<Fault>> {
        let is_open = self.sessions.get(&channel).map(|session| session.listing.is_some());
        match (performative.code, is_open) {
            (CLOSE, _) => return Err(End::Closed),
            (BEGIN, _) => self.begin(channel, &performative.decode("begin")?)?,
            (_, None) => return Err(no_session(channel).into()),
            (END, _) => self.end_session(channel, None),
            // What the client had sent before it saw the session's end.
            (_, Some(false)) => {}
            (DISPOSITION, _) => {
                let disposition =
                    Disposition::read(performative.fields).ok_or_else(|| frame::malformed("disposition"))?;
                if let Err(fault) = self.handle_disposition(channel, &disposition) {
                    self.end_session(channel, Some(&fault));
                }
            }
            (FLOW, _) => {
                self.handle_flow(channel, &Flow::read(performative.fields).ok_or_else(|| frame::malformed("flow"))?)
            }
            (ATTACH, _) => return Ok(Some(Box::new(Op::Attach(channel, performative.decode("attach")?)))),
            (DETACH, _) => self.handle_detach(channel, &performative.decode("detach")?),
            (code, _) => {
                return Err(ILLEGAL_STATE
                    .because(format!("performative {code:#x} has no place on an open connection"))
                    .into());
            }
        }
        Ok(None)
    }

    /// Whether the next frame is behind others that wait, or is a message that is held back itself.
    #[inline]
    pub(crate) fn must_wait(&self, input: &[u8]) -> bool {
        !self.set_aside.is_empty() || (self.client.is_throttled() && self.starts_with_message(input))
    }

    /// Whether the next frame is known to carry a message for a queue. While publishers are held back, all others go on.
    #[cold]
    fn starts_with_message(&self, input: &[u8]) -> bool {
        let is_message = || {
            let frame = Frame::split(input).ok()??;
            let transfer = Transfer::read(frame.performative().ok().filter(|it| it.code == TRANSFER)?.fields)?;
            let Link::Incoming(link) = self.sessions.get(&frame.channel)?.links.get(&transfer.handle)? else {
                return None;
            };
            Some(!matches!(link.target, Target::Management | Target::Coordinator))
        };
        is_message() == Some(true)
    }
}

pub(crate) fn no_session(channel: u16) -> Fault {
    ILLEGAL_STATE.because(format!("channel {channel} has no session"))
}
