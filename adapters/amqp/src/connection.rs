//! The task of one connection: it moves bytes and time, and leaves their meaning to the session.

use std::future::poll_fn;
use std::io;
use std::task::{Context, Poll};
use std::time::Duration;

use crossdock_core::{Broker, Client, Connection, Event, Input, Output, Transport};
use tokio::time::timeout;

use crate::fault::{Code, Fault};
use crate::frame::{self, HEARTBEAT};
use crate::heartbeat::{Beat, Heartbeat};
use crate::session::Session;
use crate::{Amqp, handshake};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// After handling this much, a connection lets the others run, so that consumers get messages while they are in the
/// processor's cache.
const TURN_BYTES: usize = 32 << 10;
/// Likewise after so many batches of events, or a consumer of a deep queue would keep its worker.
const TURN_ROUNDS: usize = 4;

pub(crate) struct Link {
    pub transport: Box<dyn Transport>,
    pub input: Input,
    pub output: Output,
}

/// How a connection ends.
pub(crate) enum End {
    /// The client has sent `connection.close`.
    Closed,
    /// The broker hangs up once its output is written.
    Dropped,
    Lost(io::Error),
    Refused(Fault),
}

impl From<io::Error> for End {
    fn from(error: io::Error) -> Self {
        Self::Lost(error)
    }
}

impl From<Fault> for End {
    fn from(fault: Fault) -> Self {
        Self::Refused(fault)
    }
}

pub(crate) async fn serve(settings: &Amqp, connection: Connection, broker: Broker) {
    let peer = connection.peer;
    let mut link = Link { transport: connection.transport, input: Input::default(), output: Output::default() };
    let opened = Box::pin(timeout(HANDSHAKE_TIMEOUT, handshake::open(&mut link, settings, &peer, &broker))).await;
    let end = match opened {
        Ok(Ok((client, tuning))) => {
            let session = Session::new(client, tuning, std::mem::take(&mut link.output));
            let received = link.input.bytes().len() as u64;
            let mut running = Running {
                link: &mut link,
                session,
                heartbeat: Heartbeat::new(tuning.heartbeat),
                events: Vec::new(),
                received,
            };
            let Err(end) = running.run().await;
            log_end(&end, &running.session.client);
            // The client is dropped before the last words, so they come after its queues are deleted.
            running.link.output = running.session.into_output();
            end
        }
        Ok(Err(end)) => {
            if let End::Refused(fault) = &end {
                handshake::log_refusal(&broker, &peer, fault);
            }
            end
        }
        Err(_) => {
            return broker.log_peer_error(&peer, "dropping an AMQP connection", "the handshake took too long");
        }
    };
    match end {
        End::Closed => Box::pin(link.answer_close()).await,
        End::Dropped => {}
        End::Lost(error) if error.kind() == io::ErrorKind::TimedOut => return,
        End::Lost(error) => tracing::debug!(peer = %peer.address, %error, "an AMQP connection was lost"),
        End::Refused(fault) => Box::pin(link.close_with(&fault)).await,
    }
    link.input = Input::default();
    link.output.close(&mut *link.transport).await;
}

fn log_end(end: &End, client: &Client) {
    match end {
        End::Lost(error) if error.kind() == io::ErrorKind::TimedOut => {
            client.log_error("dropping an AMQP connection", error);
        }
        End::Refused(fault) if fault.code() != Code::ConnectionForced => {
            client.log_error("closing an AMQP connection", fault.text());
        }
        _ => {}
    }
}

struct Running<'a> {
    link: &'a mut Link,
    session: Session,
    heartbeat: Heartbeat,
    events: Vec<Event>,
    /// Bytes since the handshake.
    received: u64,
}

impl Running<'_> {
    async fn run(&mut self) -> Result<std::convert::Infallible, End> {
        loop {
            let before = self.link.input.bytes().len();
            let starved = self.handle_input().await?;
            self.session.client.flush();
            let busy = before - self.link.input.bytes().len() >= TURN_BYTES;
            if busy {
                // Confirms and answers should not wait for the other tasks.
                poll_fn(|cx| Poll::Ready(self.poll_output(cx))).await?;
                tokio::task::yield_now().await;
            }
            poll_fn(|cx| self.poll_for_input(cx, starved)).await?;
        }
    }

    /// Returns whether it has handled every whole frame.
    async fn handle_input(&mut self) -> Result<bool, End> {
        loop {
            let mut rest = self.link.input.bytes();
            let handled = self.session.handle_frames(&mut rest);
            self.link.input.consume(self.link.input.bytes().len() - rest.len());
            match handled? {
                Some(call) => Box::pin(self.session.handle_call(call)).await?,
                None => return Ok(self.session.takes_input()),
            }
        }
    }

    /// Serves events and the heartbeat until there is input to handle.
    fn poll_for_input(&mut self, cx: &mut Context<'_>, starved: bool) -> Poll<Result<(), End>> {
        for _ in 0..TURN_ROUNDS {
            if self.session.client.is_throttled() {
                self.heartbeat.heard();
            }
            let had_news = self.poll_output(cx)?;
            let takes_input = self.session.takes_input();
            if takes_input && !starved {
                return Poll::Ready(Ok(()));
            }
            if takes_input && let Poll::Ready(read) = self.link.input.poll_fill(&mut *self.link.transport, cx)? {
                self.heartbeat.heard();
                self.received += read as u64;
                return Poll::Ready(if read == 0 {
                    Err(io::Error::from(io::ErrorKind::UnexpectedEof).into())
                } else {
                    Ok(())
                });
            }
            if !had_news {
                self.events = Vec::new();
                return Poll::Pending;
            }
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    /// Turns events and heartbeats into output and writes it. Returns whether it is worth calling again at once.
    fn poll_output(&mut self, cx: &mut Context<'_>) -> Result<bool, End> {
        let Self { session, link, events, received, heartbeat } = self;
        session.poll_prefetch_timer(cx);
        let paused = session.output.is_full();
        session.client.pause_deliveries(paused);
        let had_news = session.client.poll_events(cx, events).is_ready();
        session.handle_events(events)?;
        while let Poll::Ready(beat) = heartbeat.poll(cx, session.output.written()) {
            match beat {
                Beat::Send if !session.output.is_empty() => {}
                Beat::Send => frame::write(session.output.buffer(), HEARTBEAT, 0, |_| {}),
                Beat::PeerIsDead => {
                    return Err(io::Error::new(io::ErrorKind::TimedOut, "it missed its heartbeats").into());
                }
            }
        }
        session.channels.report();
        let _ = session.output.poll_flush(&mut *link.transport, cx)?;
        session.client.report_traffic(*received, session.output.written());
        Ok(had_news || (paused && !session.output.is_full()))
    }
}
