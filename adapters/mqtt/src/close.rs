//! The end of a connection: DISCONNECT, the will, and storing or ending the session.

use std::task::{Context, Waker};

use crossdock_core::{End, Socket};

use crate::client_ids::ClientIdGuard;
use crate::codec::Version;
use crate::codec::disconnect::{Disconnect, write_disconnect};
use crate::connection::Connection;
use crate::fault::{Fault, Reason, Result};
use crate::session::Session;

impl Connection {
    /// Applies the session expiry that a DISCONNECT may have, and cancels the will unless the client asks for it.
    pub(crate) fn handle_disconnect(&mut self, disconnect: Disconnect) -> Result<()> {
        let session = &mut self.session;
        if let Some(expiry) = disconnect.session_expiry {
            if expiry > 0 && !self.asked_for_expiry {
                return Err(Fault::protocol("a session that was to end with its connection cannot be given an expiry"));
            }
            if session.is_stored {
                session.expiry = expiry.min(session.adapter.settings.max_session_expiry.unwrap_or(u32::MAX));
            }
        }
        if let Some(will) = self.will.take_if(|_| !disconnect.publishes_will) {
            will.cancel(session);
        }
        Ok(())
    }

    /// The client id is released before anything is written, so that a new connection never waits for this socket.
    pub(crate) async fn shut_down(mut self, end: End<Fault>, socket: &mut Socket) {
        let fault = match end {
            End::Closed | End::Lost(_) => None,
            End::TimedOut => Some(Fault::new(Reason::KeepAliveTimeout, "nothing came within the keep-alive")),
            End::Fault(fault) => Some(fault),
        };
        let mut events = Vec::new();
        self.session.client.flush();
        let _ = self.session.client.poll_events(&mut Context::from_waker(Waker::noop()), &mut events);
        self.handle_last_events(events);
        self.session.stop_consuming();
        if let Some(will) = self.will.take() {
            will.publish(&mut self.session);
        }
        if let Some(fault) = &fault
            && !matches!(fault.reason(), Reason::ShuttingDown | Reason::AdministrativeAction)
        {
            self.session.log_error("closing an MQTT connection", fault);
        }

        if let Err(fault) = self.session.leave().await {
            tracing::debug!(client_id = self.session.client_id, reason = fault.text(), "cannot store an MQTT session");
        }
        // The next connection may be to another node, and must find all that this one has stored.
        self.session.client.catch_up().await;
        release_client_id(self.session, self.client_id_guard);

        socket.output = self.output;
        if let (Some(fault), Version::V5) = (&fault, self.version) {
            write_disconnect(fault, self.max_outgoing, socket.output.buffer());
        }
    }
}

/// Drops the session first, so that the next connection finds its exclusive queue gone.
pub(crate) fn release_client_id(session: Session, guard: ClientIdGuard) {
    let adapter = session.adapter.clone();
    let vhost = session.client.vhost().to_owned();
    let client_id = session.client_id.clone();
    drop(session);
    adapter.client_ids.release(&vhost, &client_id, guard);
}
