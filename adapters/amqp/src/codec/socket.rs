//! Connection methods one at a time, for the handshake and the close of both the server and the client.

use amq_protocol::protocol::AMQPClass;
use amq_protocol::protocol::connection::AMQPMethod as Method;
use crossdock_core::{End, Socket};

use super::frame::{self, FRAME_MAX, Frame, HEARTBEAT, METHOD};
use crate::fault::{Code, Fault};

pub(crate) const PROTOCOL_HEADER: &[u8; 8] = b"AMQP\0\0\x09\x01";

pub(crate) fn write_method(socket: &mut Socket, method: Method) {
    frame::write_method(socket.output.buffer(), 0, &AMQPClass::Connection(method));
}

/// Writes all output, and waits for the next method. Heartbeats are skipped, and any other frame is an error.
pub(crate) async fn read_method(socket: &mut Socket) -> Result<Method, End<Fault>> {
    socket.flush().await.map_err(End::Lost)?;
    loop {
        let Some((frame, _)) = Frame::split(socket.input.bytes(), FRAME_MAX as usize)? else {
            socket.fill().await.map_err(End::Lost)?;
            continue;
        };
        let method = match (frame.kind, frame.channel) {
            (HEARTBEAT, 0) => None,
            (METHOD, 0) => Some(frame.method()),
            _ => Some(Err(not_open())),
        };
        socket.input.consume(frame.len());
        match method.transpose()? {
            Some(AMQPClass::Connection(method)) => return Ok(method),
            Some(_) => return Err(not_open().into()),
            None => {}
        }
    }
}

fn not_open() -> Fault {
    Code::CommandInvalid.because("the connection is not open yet")
}
