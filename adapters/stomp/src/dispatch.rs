//! Sorting frames by command, and answering them with a receipt.

use crossdock_core::End;

use crate::codec::frame::{Command, Frame};
use crate::connection::Connection;
use crate::fault::{Fault, Result};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Handled {
    Done,
    /// The frame has to wait for something, and is left to [`Connection::handle_async_frame`].
    NeedsAsync,
}

impl Connection {
    #[inline]
    pub(crate) fn handle_frame(&mut self, frame: &Frame<'_>) -> Result<Handled> {
        let outcome = match frame.command {
            Command::Send => return self.send(frame).map_err(|fault| with_receipt_id(fault, frame)),
            Command::Ack | Command::Nack => self.acknowledge(frame),
            Command::Begin => self.transactions.begin(frame),
            Command::Abort => self.transactions.end(frame).map(drop),
            Command::Connect | Command::Stomp => {
                Err(Fault::new("Illegal command", "this client has already logged in"))
            }
            Command::Subscribe | Command::Unsubscribe | Command::Commit | Command::Disconnect => {
                return Ok(Handled::NeedsAsync);
            }
        };
        self.answer(frame, outcome)?;
        Ok(Handled::Done)
    }

    pub(crate) async fn handle_async_frame(&mut self, frame: &Frame<'_>) -> Result<(), End<Fault>> {
        let outcome = match frame.command {
            Command::Send => {
                return Ok(self.declare_and_send(frame).await.map_err(|fault| with_receipt_id(fault, frame))?);
            }
            Command::Subscribe => self.subscribe(frame).await,
            Command::Unsubscribe => self.unsubscribe(frame).await,
            Command::Commit => self.commit(frame).await,
            Command::Disconnect => {
                self.disconnect(frame).await?;
                return Err(End::Closed);
            }
            _ => return Ok(self.handle_frame(frame).map(drop)?),
        };
        Ok(self.answer(frame, outcome)?)
    }

    /// Sends the receipt that the frame asks for, or else names that receipt in the error.
    #[inline]
    pub(crate) fn answer(&mut self, frame: &Frame<'_>, outcome: Result<()>) -> Result<()> {
        outcome.map_err(|fault| with_receipt_id(fault, frame))?;
        if let Some(id) = frame.get("receipt") {
            self.receipts.send(&id, self.version, &mut self.output);
        }
        Ok(())
    }
}

#[cold]
fn with_receipt_id(fault: Fault, frame: &Frame<'_>) -> Fault {
    fault.with_header("receipt-id", frame.get("receipt").as_deref())
}
