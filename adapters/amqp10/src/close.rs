//! The end of a connection.

use std::io;
use std::time::Duration;

use crossdock_core::{End, Socket};
use fe2o3_amqp_types::performatives::Close;

use crate::codec::frame::{self, AMQP, CLOSE, Frame};
use crate::connection::Connection;
use crate::fault::{FORCED, Fault, LIMIT_EXCEEDED};

const ANSWER_TIMEOUT: Duration = Duration::from_secs(1);

pub(crate) const DROPPING: &str = "dropping an AMQP 1.0 connection";

impl Connection {
    /// The client is dropped first, so that the last frame follows the deletion of its exclusive queues.
    pub(crate) async fn shut_down(mut self, end: End<Fault>, socket: &mut Socket) {
        match &end {
            End::TimedOut => self.client.log_error(DROPPING, "it missed its heartbeats"),
            End::Fault(fault) if fault.condition() != FORCED => {
                self.client.log_error("closing an AMQP 1.0 connection", fault.text());
            }
            _ => {}
        }
        for session in self.sessions.values_mut() {
            session.release_unsent(None, &mut self.client);
        }
        socket.output = std::mem::take(&mut self.output);
        drop(self);
        close(socket, end).await;
    }
}

pub(crate) async fn close(socket: &mut Socket, end: End<Fault>) {
    let error = match &end {
        End::Closed => None,
        End::Fault(fault) => Some(fault.to_error()),
        End::TimedOut => Some(LIMIT_EXCEEDED.because("nothing has arrived within the idle time-out").to_error()),
        End::Lost(_) => return,
    };
    frame::write_encoded(socket.output.buffer(), AMQP, 0, &Close { error });
    if let End::Fault(_) = end {
        let _ = tokio::time::timeout(ANSWER_TIMEOUT, discard_until_close(socket)).await;
    }
}

async fn discard_until_close(socket: &mut Socket) -> io::Result<()> {
    socket.flush().await?;
    while let Ok(frame) = Frame::split(socket.input.bytes()) {
        match frame {
            Some(frame) if frame.performative().is_ok_and(|it| it.code == CLOSE) => break,
            Some(Frame { len, .. }) => socket.input.consume(len),
            None => socket.fill().await?,
        }
    }
    Ok(())
}
