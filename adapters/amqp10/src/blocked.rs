//! Serving a connection's receivers while an alarm blocks its senders. They may be what ends the alarm.
//!
//! The sessions' windows are closed. What the client has sent before it saw that is set aside in order, while its
//! outcomes and credit are handled as they come.

use crossdock_core::{End, Step};

use crate::codec::frame::{DISPOSITION, FLOW, Frame, TRANSFER};
use crate::connection::Connection;
use crate::fault::Fault;

/// Beyond this, the socket is no longer read.
const MAX_SET_ASIDE: usize = 16 << 20;

impl Connection {
    /// They close only for a connection that has been held back, and open once it has caught up.
    fn update_windows(&mut self) {
        let is_closed = !self.set_aside.is_empty();
        for session in self.sessions.values_mut().filter(|session| session.listing.is_some()) {
            if std::mem::replace(&mut session.window.is_closed, is_closed) != is_closed {
                session.window.write_flow(self.output.buffer(), None);
            }
        }
    }

    #[cold]
    pub(crate) fn may_set_aside(&self) -> bool {
        self.is_blocked && !self.consumers.is_empty() && self.set_aside.len() < MAX_SET_ASIDE
    }

    /// Returns false for a frame that need not wait for those before it.
    #[cold]
    pub(crate) fn put_aside(&mut self, frame: &Frame<'_>, bytes: &[u8]) -> bool {
        match frame.performative().map(|it| it.code) {
            Ok(DISPOSITION | FLOW) if !self.sets_all_aside => return false,
            Ok(TRANSFER) => {}
            // What follows may belong to a session or a link that this opens.
            _ => self.sets_all_aside = true,
        }
        self.set_aside.extend_from_slice(bytes);
        if self.set_aside.len() == bytes.len() {
            self.update_windows();
        }
        true
    }

    pub(crate) fn can_catch_up(&self) -> bool {
        !self.set_aside.is_empty() && !self.client.is_throttled() && !self.output.is_overflowing()
    }

    /// Handles what was set aside, until the client is throttled again.
    pub(crate) async fn catch_up(&mut self) -> Result<(), End<Fault>> {
        let frames = std::mem::take(&mut self.set_aside);
        let is_blocked = std::mem::take(&mut self.is_blocked);
        let mut rest = &frames[..];
        while let Step::Run(op) = self.handle_frames(&mut rest)? {
            self.run_op(*op).await?;
        }
        self.client.flush();
        (self.set_aside, self.is_blocked) = (rest.to_vec(), is_blocked);
        self.sets_all_aside &= !rest.is_empty();
        self.update_windows();
        Ok(())
    }
}
