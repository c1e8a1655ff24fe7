//! The end of a connection.

use std::time::Duration;

use crossdock_core::{End, Socket};

use crate::codec::frame::{self, CLOSE};
use crate::connection::Connection;
use crate::fault::{Code, Fault};

/// How long a client that has asked to close has to hang up first. Some take the broker's hang-up for a failure.
const HANG_UP_TIMEOUT: Duration = Duration::from_secs(1);

pub(crate) const DROPPING: &str = "dropping a stream connection";

pub(crate) fn write_close(out: &mut Vec<u8>, fault: &Fault) {
    frame::write(out, CLOSE, |fields| _ = fields.u32(0).u16(fault.code as u16).string(&fault.text));
}

impl Connection {
    pub(crate) async fn shut_down(mut self, end: End<Fault>, socket: &mut Socket) {
        // The next active consumer starts from the offset that this one has stored.
        if self.single_active.is_some() {
            self.client.catch_up().await;
        }
        socket.output = std::mem::take(&mut self.output);
        match &end {
            End::TimedOut => {
                self.client.log_error(DROPPING, "it missed its heartbeats");
                socket.output.discard();
            }
            // An operator or a shutdown has closed it. Clients connect again after a hang-up, but not after `Close`.
            End::Fault(Fault { code: Code::Ok, .. }) | End::Closed | End::Lost(_) => {}
            End::Fault(fault) => {
                self.client.log_error("closing a stream connection", &fault.text);
                write_close(socket.output.buffer(), fault);
            }
        }
        drop(self);
        if let End::Closed = end {
            let hang_up = async {
                while socket.flush().await.is_ok() && socket.fill().await.is_ok() {
                    socket.input.consume(socket.input.bytes().len());
                }
            };
            let _ = tokio::time::timeout(HANG_UP_TIMEOUT, hang_up).await;
        }
    }
}
