//! The end of a connection: DISCONNECT, the last receipts, and the ERROR frame.

use std::future::poll_fn;
use std::task::{Poll, ready};
use std::time::Duration;

use crossdock_core::{End, Socket};
use tokio::time::timeout;

use crate::codec::frame::Frame;
use crate::connection::Connection;
use crate::fault::{Fault, Result};

/// How long the receipts for earlier frames may hold up a close that the client did not ask for.
const LAST_RECEIPTS_TIMEOUT: Duration = Duration::from_secs(1);

impl Connection {
    /// The receipt for DISCONNECT follows the fsync of all that the client has sent and acknowledged.
    pub(crate) async fn disconnect(&mut self, frame: &Frame<'_>) -> Result<()> {
        self.drain().await?;
        let synced = if frame.get("receipt").is_some() { self.client.sync().await } else { Ok(()) };
        self.answer(frame, synced.map_err(Fault::from))
    }

    /// The client is dropped before the last frames are written, so that they follow the requeueing of its messages
    /// and the deletion of its exclusive queues.
    pub(crate) async fn shut_down(mut self, end: End<Fault>, socket: &mut Socket) {
        let drained = timeout(LAST_RECEIPTS_TIMEOUT, self.drain()).await.unwrap_or(Ok(()));
        let fault = match end {
            End::Closed | End::Lost(_) => drained.err(),
            End::TimedOut => Some(Fault::new("Timeout", "the client has missed two heart-beats")),
            End::Fault(fault) => Some(fault),
        };
        if let Some(fault) = fault {
            if fault.message() != Fault::FORCED {
                self.client.log_error("closing a STOMP connection", fault.detail());
            }
            fault.write(self.version, self.output.buffer());
        }
        socket.output = self.output;
    }

    /// Ends all subscriptions, and waits until every receipt that is due is in the output.
    async fn drain(&mut self) -> Result<()> {
        self.client.flush();
        for consumer in self.subscriptions.end_all() {
            self.client.unsubscribe(consumer);
        }
        self.client.catch_up().await;
        poll_fn(|cx| {
            loop {
                let news = self.poll_events(cx)?;
                if self.receipts.is_empty() {
                    return Poll::Ready(Ok(()));
                }
                ready!(news);
            }
        })
        .await
    }
}
