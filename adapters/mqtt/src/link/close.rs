//! The end of a connection.

use std::task::{Context, Waker};

use super::{End, Link};
use crate::codec::{Version, short};
use crate::dialogue::Dialogue;
use crate::fault::{Fault, Reason};

impl Link {
    /// The session is put away first, so that a new connection never waits for this one's socket.
    pub(crate) async fn close(mut self: Box<Self>, end: End) {
        let end = self.take_goodbye(end);
        let client = &mut self.dialogue.session.client;
        client.flush();
        let _ = client.poll_events(&mut Context::from_waker(Waker::noop()), &mut self.events);
        self.dialogue.handle_last_events(&mut self.events);
        self.dialogue.session.stop_consuming();
        match (self.will.take(), &end) {
            (Some(will), End::Goodbye(goodbye)) if !goodbye.keeps_will => will.cancel(&mut self.dialogue.session),
            (Some(will), _) => will.publish(&mut self.dialogue.session),
            (None, _) => {}
        }

        let Self { mut transport, address, dialogue, seat, .. } = *self;
        let Dialogue { mut session, mut output, version, max_outgoing, .. } = dialogue;
        let (shared, client_id) = (session.shared.clone(), session.client_id.clone());
        match &end {
            End::Goodbye(_) => {}
            End::Lost => tracing::debug!(peer = %address, client_id, "an MQTT connection was lost"),
            End::Refused(fault) if matches!(fault.reason(), Reason::ShuttingDown | Reason::AdministrativeAction) => {}
            End::Refused(fault) => session.log_error("closing an MQTT connection", fault),
        }
        if let Err(fault) = session.leave().await {
            tracing::debug!(client_id, reason = fault.text(), "cannot put an MQTT session away");
        }
        // The next connection may be to another node, and must find all that this one has stored.
        session.client.catch_up().await;
        let vhost = session.client.vhost().to_owned();
        drop(session);
        shared.seats.leave(&vhost, &client_id, seat);

        if let (End::Refused(fault), Version::V5) = (&end, version) {
            short::write_disconnect(fault, max_outgoing, output.buffer());
        }
        output.close(&mut *transport).await;
    }

    /// Applies the session expiry that a DISCONNECT may have.
    fn take_goodbye(&mut self, end: End) -> End {
        let session = &mut self.dialogue.session;
        if let End::Goodbye(goodbye) = &end
            && let Some(expiry) = goodbye.session_expiry
        {
            if expiry > 0 && !self.asked_for_expiry {
                return Fault::protocol("a session that was to end with its connection cannot be given an expiry")
                    .into();
            }
            if session.is_stored {
                session.expiry = expiry.min(session.shared.settings.max_session_expiry.unwrap_or(u32::MAX));
            }
        }
        end
    }
}
