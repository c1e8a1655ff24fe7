//! The last moments of a connection whose login has been refused.

use std::time::Duration;

use crossdock_core::Socket;

use crate::codec::frame::{self, Frame};
use crate::codec::reply::{Kind, Reply};
use crate::fault::Refusal;

/// A client repeats a refused request at once. If the connection closed under it, it would report a timeout.
const LINGER: Duration = Duration::from_secs(1);

/// Gives every request the same refusal for a moment, without looking at its credentials.
pub(crate) async fn refuse_all(refusal: &Refusal, socket: &mut Socket) {
    let _ = tokio::time::timeout(LINGER, async { while refuse_next(refusal, socket).await.is_some() {} }).await;
}

pub(crate) async fn refuse_next(refusal: &Refusal, socket: &mut Socket) -> Option<()> {
    let (mut left, body_at) = loop {
        match frame::lengths(socket.input.bytes()).ok()? {
            Some((len, body_at)) if body_at <= socket.input.bytes().len() => break (len, body_at),
            // A long header would take memory that nothing accounts for.
            Some((_, crossdock_core::LARGE_MESSAGE..)) => return None,
            _ => socket.fill().await.ok()?,
        }
    };
    let asker = Frame::parse_header(&socket.input.bytes()[..body_at]).ok()?.asker();
    if let Some(opaque) = asker {
        let reply = Reply::from(Refusal::new(refusal.code, refusal.remark.clone()));
        reply.write_header(socket.output.buffer(), Kind::Response, opaque, 0);
        socket.flush().await.ok()?;
    }
    while let Some(rest) = left.checked_sub(socket.input.bytes().len()).filter(|&rest| rest > 0) {
        socket.input.consume(left - rest);
        left = rest;
        socket.fill().await.ok()?;
    }
    socket.input.consume(left);
    Some(())
}
