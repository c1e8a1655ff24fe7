//! The closing handshake. Whoever has sent `connection.close` hangs up, once that is answered.

use std::time::Duration;

use amq_protocol::protocol::connection;
use tokio::time::timeout;

use crate::connection::Link;
use crate::fault::Fault;
use crate::frame::{self, Frame, METHOD};
use crate::handshake::FRAME_MAX;

const HANG_UP_TIMEOUT: Duration = Duration::from_secs(10);
const CLOSE_OK_TIMEOUT: Duration = Duration::from_secs(1);

const CLOSE: (u16, u16) = (10, 50);
const CLOSE_OK: (u16, u16) = (10, 51);
const CLOSE_OK_FRAME: &[u8] = b"\x01\0\0\0\0\0\x04\0\x0a\0\x33\xce";

impl Link {
    /// For a client that has closed. Some take a hang-up for an error, even after `close-ok`.
    pub(crate) async fn answer_close(&mut self) {
        self.send_close_ok();
        let _ = timeout(HANG_UP_TIMEOUT, self.await_end()).await;
    }

    pub(crate) async fn close_with(&mut self, fault: &Fault) {
        frame::write_method(self.output.buffer(), 0, &fault.connection_close());
        let _ = timeout(CLOSE_OK_TIMEOUT, self.await_end()).await;
    }

    pub(crate) async fn close_as_client(&mut self) {
        let close = connection::Close { reply_code: 200, reply_text: "done".into(), class_id: 0, method_id: 0 };
        self.send(connection::AMQPMethod::Close(close));
        let _ = timeout(CLOSE_OK_TIMEOUT, self.await_end()).await;
    }

    fn send_close_ok(&mut self) {
        self.send(connection::AMQPMethod::CloseOk(connection::CloseOk {}));
    }

    /// Drops all input until `close-ok` or a hang-up, but answers each further close.
    async fn await_end(&mut self) -> std::io::Result<()> {
        loop {
            self.output.flush(&mut *self.transport).await?;
            match Frame::split(self.input.bytes(), FRAME_MAX as usize) {
                Ok(Some((frame, _))) => {
                    let method = (frame.kind == METHOD && frame.channel == 0).then(|| frame.method_id());
                    self.input.consume(frame.payload.len() + frame::OVERHEAD);
                    match method {
                        Some(CLOSE) => self.send_close_ok(),
                        Some(CLOSE_OK) => return Ok(()),
                        _ => {}
                    }
                }
                Ok(None) => self.input.fill(&mut *self.transport).await?,
                Err(_) => return self.search_for_close_ok().await,
            }
        }
    }

    /// For input whose framing has gone wrong.
    async fn search_for_close_ok(&mut self) -> std::io::Result<()> {
        while !self.input.bytes().ends_with(CLOSE_OK_FRAME) {
            self.input.consume(self.input.bytes().len().saturating_sub(CLOSE_OK_FRAME.len()));
            self.input.fill(&mut *self.transport).await?;
        }
        Ok(())
    }
}
