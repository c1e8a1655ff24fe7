//! What the core's events mean to a connection.

use crossdock_core::Event;

use crate::codec::Qos;
use crate::connection::Connection;
use crate::fault::{Fault, Reason, Result};

impl Connection {
    /// Empties `events`, and sends all that can be sent. Returns whether it has asked for an fsync, whose confirm may
    /// come without a wake-up.
    pub(crate) fn write_events(&mut self, events: &mut Vec<Event>) -> Result<bool> {
        if self.session.subscriptions.highest_qos() > Some(Qos::Zero) {
            self.session.inflight.reserve(events.len());
        }
        let mut is_clear = self.send_waiting()?;
        let waited = self.backlog.len();
        let mut outcome = Ok(());
        for event in events.drain(..) {
            let handled = match event {
                Event::Delivery(delivery) => {
                    is_clear = is_clear && self.deliver(&delivery)?;
                    if !is_clear {
                        self.backlog.push_back(delivery);
                    }
                    continue;
                }
                other => self.handle_event(other),
            };
            // Every refusal is noted, even if the first ends the connection.
            outcome = outcome.and(handled);
        }
        if self.backlog.len() > waited {
            self.session.client.detach_deliveries(&mut self.backlog, waited);
        }
        if outcome.is_err() {
            self.unsynced.clear();
        }
        if self.write_replies() && outcome.is_ok() {
            self.send_waiting()?;
        }
        outcome.map(|()| self.request_sync_of_deliveries())
    }

    fn handle_event(&mut self, event: Event) -> Result<()> {
        let session = &self.session;
        let is_current =
            |id| session.consumer == Some(id) || session.shared_subscriptions.iter().any(|m| m.consumer == id);
        match event {
            Event::Confirmed(tokens) => self.replies.confirm(tokens),
            Event::Refused(token) => self.handle_refusal(token)?,
            Event::Cancelled(consumer) if is_current(consumer) => {
                let text = "the queue of a subscription was deleted, or the permission to read it was withdrawn";
                return Err(Fault::new(Reason::AdministrativeAction, text));
            }
            Event::TimedOut(_, millis) => {
                return Err(Fault::new(
                    Reason::QuotaExceeded,
                    format!("a message was not acknowledged within {millis} ms"),
                ));
            }
            Event::Evicted(text) if session.client.broker().admin().node().is_stopping => {
                return Err(Fault::new(Reason::ShuttingDown, text));
            }
            Event::Replaced => return Err(Fault::taken_over()),
            Event::Evicted(text) => return Err(Fault::new(Reason::AdministrativeAction, text)),
            _ => {}
        }
        Ok(())
    }

    /// Writes the acknowledgements that a closing connection can still get, and delivers nothing more.
    pub(crate) fn handle_last_events(&mut self, events: Vec<Event>) {
        for event in events {
            let _ = self.handle_event(event);
        }
        self.unsynced.clear();
        self.write_replies();
    }
}
