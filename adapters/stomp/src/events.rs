//! What the core's events mean to a connection.

use std::task::{Context, Poll};

use crossdock_core::Event;

use crate::connection::Connection;
use crate::fault::{Fault, Result};

impl Connection {
    /// Empties `events` into the output, and writes the receipts that they release.
    pub(crate) fn write_events(&mut self, events: &mut Vec<Event>) -> Result<()> {
        // What follows a fault is still handled: a message that needs no acknowledgement exists nowhere else.
        let mut outcome = Ok(());
        for event in events.drain(..) {
            match event {
                Event::Delivery(delivery) => self.deliver(&delivery),
                other => outcome = outcome.and(self.handle_event(other)),
            }
        }
        self.receipts.write_ready(self.version, &mut self.output).and(outcome)
    }

    /// Polls and handles events during an operation, while the driver does not. Ready whenever there was news.
    pub(crate) fn poll_events(&mut self, cx: &mut Context<'_>) -> Result<Poll<()>> {
        let mut events = Vec::new();
        let news = self.client.poll_events(cx, &mut events);
        self.write_events(&mut events)?;
        Ok(news)
    }

    fn handle_event(&mut self, event: Event) -> Result<()> {
        match event {
            Event::Confirmed(tokens) => self.receipts.confirm(tokens),
            Event::Refused(token) => self.receipts.refuse(token),
            Event::Cancelled(consumer) => {
                let cancelled = self.cancel_subscription(consumer, "its queue was deleted, or may no longer be read");
                cancelled.inspect_err(|_| self.client.mark_as_closed_by_broker())?;
            }
            Event::TimedOut(consumer, millis) => {
                self.cancel_subscription(consumer, &format!("a message was not acknowledged within {millis} ms"))?;
            }
            Event::Evicted(reason) => return Err(Fault::new(Fault::FORCED, reason)),
            // STOMP has no frame for being blocked. The client is just not read for a while.
            _ => {}
        }
        Ok(())
    }
}
