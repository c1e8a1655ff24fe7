//! The task of one connection: it moves bytes and time, and leaves their meaning to the session.

use std::convert::Infallible;
use std::future::poll_fn;
use std::io;
use std::task::{Context, Poll};
use std::time::Duration;

use crossdock_core::{Broker, Connection, Input, Output, Peer, Transport};
use tokio::time::timeout;

use crate::decode::{Decoder, padding};
use crate::fault::Fault;
use crate::heartbeat::{Beat, Heartbeat};
use crate::session::{Handled, Session};
use crate::{Stomp, login};

const LOGIN_TIMEOUT: Duration = Duration::from_secs(10);

/// How long the receipts for earlier frames may hold up a close that the client did not ask for.
const LAST_RECEIPTS: Duration = Duration::from_secs(1);

/// After handling this much, a connection lets the others run, so that consumers get messages while they are in the
/// processor's cache.
const TURN_BYTES: usize = 32 << 10;

pub(crate) struct Link {
    pub transport: Box<dyn Transport>,
    pub input: Input,
    pub decoder: Decoder,
    pub received: u64,
}

/// How a connection ends.
pub(crate) enum End {
    Disconnected,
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

pub(crate) async fn serve(settings: &Stomp, connection: Connection, broker: Broker) {
    let Connection { transport, peer, .. } = connection;
    let mut link = Link { transport, input: Input::default(), decoder: Decoder::default(), received: 0 };
    let opened = Box::pin(timeout(LOGIN_TIMEOUT, async {
        let (session, intervals) = login::open(&mut link, settings, &peer, &broker).await?;
        Ok(Box::new(Running { session, heartbeat: Heartbeat::new(intervals) }))
    }));
    let (mut output, end) = match opened.await {
        Ok(Ok(mut running)) => {
            let Err(end) = running.run(&mut link).await;
            Box::pin(running.finish(end)).await
        }
        Ok(Err(end)) => refuse(&broker, &peer, end),
        Err(_) => refuse(&broker, &peer, Fault::new("Timeout", "no login within 10 seconds").into()),
    };
    match end {
        End::Disconnected => {}
        End::Lost(error) => tracing::debug!(peer = %peer.address, %error, "a STOMP connection was lost"),
        End::Refused(fault) => fault.write(link.decoder.version, output.buffer()),
    }
    link.input = Input::default();
    Box::pin(output.close(&mut *link.transport)).await;
}

/// For a connection that ends before its login.
fn refuse(broker: &Broker, peer: &Peer, end: End) -> (Output, End) {
    if let End::Refused(fault) = &end {
        broker.log_peer_error(peer, "refusing a STOMP connection", fault.detail());
    }
    (Output::default(), end)
}

struct Running {
    session: Session,
    heartbeat: Heartbeat,
}

impl Running {
    async fn run(&mut self, link: &mut Link) -> Result<Infallible, End> {
        loop {
            let before = link.input.bytes().len();
            while self.handle_frames(link)? == Handled::NotYet {
                Box::pin(self.handle_slow_frame(link)).await?;
            }
            let is_starved = self.session.takes_input();
            self.session.client.flush();
            if before - link.input.bytes().len() >= TURN_BYTES {
                // Receipts should not wait for the other tasks.
                poll_fn(|cx| Poll::Ready(self.poll_output(link, cx))).await?;
                tokio::task::yield_now().await;
            }
            poll_fn(|cx| self.poll_for_input(link, cx, is_starved)).await?;
        }
    }

    /// Stops in front of a frame that has to wait for something.
    fn handle_frames(&mut self, link: &mut Link) -> Result<Handled, End> {
        let (mut rest, mut handled) = (link.input.bytes(), Handled::Done);
        while self.session.takes_input() {
            rest = &rest[padding(rest)..];
            let Some(frame) = link.decoder.next(rest)? else { break };
            handled = self.session.handle(&frame)?;
            if handled == Handled::NotYet {
                break;
            }
            rest = &rest[frame.bytes.len()..];
        }
        link.input.consume(link.input.bytes().len() - rest.len());
        Ok(handled)
    }

    async fn handle_slow_frame(&mut self, link: &mut Link) -> Result<(), End> {
        if let Some(frame) = link.decoder.next(link.input.bytes())? {
            self.session.handle_slowly(&frame).await?;
            link.input.consume(frame.bytes.len());
            // A long run of such frames must neither hold back their receipts nor look like silence.
            self.heartbeat.heard();
            poll_fn(|cx| Poll::Ready(self.poll_output(link, cx))).await?;
            tokio::task::coop::consume_budget().await;
        }
        Ok(())
    }

    /// Serves events and heart-beats until there is input to handle.
    fn poll_for_input(&mut self, link: &mut Link, cx: &mut Context<'_>, is_starved: bool) -> Poll<Result<(), End>> {
        loop {
            let had_news = self.poll_output(link, cx)?;
            if !self.session.takes_input() {
                if !self.session.output.is_overflowing() {
                    self.heartbeat.heard();
                }
            } else if !is_starved {
                return Poll::Ready(Ok(()));
            } else if let Poll::Ready(read) = link.input.poll_fill(&mut *link.transport, cx)? {
                self.heartbeat.heard();
                link.received += read as u64;
                return Poll::Ready(if read == 0 {
                    Err(End::Lost(io::ErrorKind::UnexpectedEof.into()))
                } else {
                    Ok(())
                });
            }
            if !had_news {
                link.decoder.rest();
                self.session.rest();
                return Poll::Pending;
            }
        }
    }

    /// Turns events and time into output and writes it. Returns whether it is worth calling again at once.
    fn poll_output(&mut self, link: &mut Link, cx: &mut Context<'_>) -> Result<bool, End> {
        let session = &mut self.session;
        let paused = session.output.is_full();
        session.client.pause_deliveries(paused);
        let had_news = session.poll_events(cx)?.is_ready();
        // Also while input never runs dry: a busy sender expects heart-beats like any other client.
        while let Poll::Ready(beat) = self.heartbeat.poll(cx, session.output.written()) {
            match beat {
                Beat::Send if session.output.is_empty() => session.output.buffer().push(b'\n'),
                Beat::Send => {}
                Beat::PeerIsDead => return Err(Fault::new("Timeout", "the client has missed two heart-beats").into()),
            }
        }
        let _ = session.output.poll_flush(&mut *link.transport, cx)?;
        session.client.report_traffic(link.received, session.output.written());
        Ok(had_news || (paused && !session.output.is_full()))
    }

    /// The client goes before the last words, so they come after its messages are requeued and its queues deleted.
    async fn finish(mut self: Box<Self>, mut end: End) -> (Output, End) {
        if let Ok(Err(fault)) = timeout(LAST_RECEIPTS, self.session.wind_down()).await
            && !matches!(end, End::Refused(_))
        {
            end = fault.into();
        }
        if let End::Refused(fault) = &end
            && fault.message() != Fault::FORCED
        {
            self.session.client.log_error("closing a STOMP connection", fault.detail());
        }
        (std::mem::take(&mut self.session.output), end)
    }
}
