//! The closing handshake. Whoever has sent `connection.close` hangs up, once that is answered.

use std::io;
use std::time::Duration;

use amq_protocol::protocol::connection::{self, AMQPMethod as Method};
use crossdock_core::{End, Socket};
use tokio::time::timeout;

use crate::codec::frame::{self, FRAME_MAX, Frame, METHOD};
use crate::codec::socket::write_method;
use crate::connection::Connection;
use crate::fault::{Code, Fault};

const HANG_UP_TIMEOUT: Duration = Duration::from_secs(10);
const CLOSE_OK_TIMEOUT: Duration = Duration::from_secs(1);

const CLOSE: (u16, u16) = (10, 50);
const CLOSE_OK: (u16, u16) = (10, 51);
const CLOSE_OK_FRAME: &[u8] = b"\x01\0\0\0\0\0\x04\0\x0a\0\x33\xce";

pub(crate) const DROPPING: &str = "dropping an AMQP connection";

impl Connection {
    /// The client is dropped first, so that the last frames follow the deletion of its exclusive queues.
    pub(crate) async fn shut_down(mut self, end: End<Fault>, socket: &mut Socket) {
        match &end {
            End::TimedOut => self.client.log_error(DROPPING, "it missed its heartbeats"),
            End::Lost(error) if error.kind() == io::ErrorKind::TimedOut => self.client.log_error(DROPPING, error),
            End::Fault(fault) if fault.code() != Code::ConnectionForced => {
                self.client.log_error("closing an AMQP connection", fault.text());
            }
            _ => {}
        }
        socket.output = std::mem::take(&mut self.output);
        drop(self);
        close_as_server(socket, end).await;
    }
}

pub(crate) async fn close_as_server(socket: &mut Socket, end: End<Fault>) {
    match end {
        // The client hangs up first, since some take the broker's hang-up for an error even after `close-ok`.
        End::Closed => {
            write_close_ok(socket);
            let _ = timeout(HANG_UP_TIMEOUT, discard_until_close_ok(socket)).await;
        }
        End::Fault(fault) => {
            frame::write_method(socket.output.buffer(), 0, &fault.connection_close());
            let _ = timeout(CLOSE_OK_TIMEOUT, discard_until_close_ok(socket)).await;
        }
        End::TimedOut => socket.output.discard(),
        End::Lost(_) => {}
    }
}

pub(crate) async fn close_as_client(socket: &mut Socket) {
    let close = connection::Close { reply_code: 200, reply_text: "done".into(), class_id: 0, method_id: 0 };
    write_method(socket, Method::Close(close));
    let _ = timeout(CLOSE_OK_TIMEOUT, discard_until_close_ok(socket)).await;
}

pub(crate) fn write_close_ok(socket: &mut Socket) {
    write_method(socket, Method::CloseOk(connection::CloseOk {}));
}

/// Drops all input until `close-ok` or a hang-up, but answers each further close.
async fn discard_until_close_ok(socket: &mut Socket) -> io::Result<()> {
    loop {
        socket.flush().await?;
        match Frame::split(socket.input.bytes(), FRAME_MAX as usize) {
            Ok(Some((frame, _))) => {
                let method = (frame.kind == METHOD && frame.channel == 0).then(|| frame.method_id());
                socket.input.consume(frame.len());
                match method {
                    Some(CLOSE) => write_close_ok(socket),
                    Some(CLOSE_OK) => return Ok(()),
                    _ => {}
                }
            }
            Ok(None) => socket.fill().await?,
            Err(_) => return search_for_close_ok(socket).await,
        }
    }
}

/// Finds `close-ok` by its bytes, in input whose framing has gone wrong.
async fn search_for_close_ok(socket: &mut Socket) -> io::Result<()> {
    while !socket.input.bytes().ends_with(CLOSE_OK_FRAME) {
        socket.input.consume(socket.input.bytes().len().saturating_sub(CLOSE_OK_FRAME.len()));
        socket.fill().await?;
    }
    Ok(())
}
