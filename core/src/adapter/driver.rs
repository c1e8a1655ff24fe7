//! The task of one connection, for every protocol that runs over a byte stream.
//!
//! After the handshake it works in rounds. A round reads, lets the protocol handle the input, flushes the client,
//! lets the protocol handle the client's events, and writes. Back-pressure, fairness between connections, heartbeats
//! and traffic counts are all applied here.

use std::future::poll_fn;
use std::io::ErrorKind;
use std::task::{Context, Poll};
use std::time::Duration;

use tracing::{Instrument, Span};

use super::handshake_wait::{watching, within};
use super::heartbeat::{Heartbeat, HeartbeatEvent};
use super::holdings::Holdings;
use super::io::{Input, Output, READ_SIZE, Socket};
use super::protocol::{End, Handshake, Protocol, Step};
use super::{Connection, connection_span};
use crate::api::client::Client;
use crate::broker::Broker;
use crate::types::delivery::Event;
use crate::types::intake::{COUNTED_INPUT, is_crowded};
use crate::types::peer::Transport;

/// How long [`Handshake::negotiate`] may take, apart from the time for which its login waits for the broker.
pub const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// A connection yields after handling this much input at once, so that consumers get its messages while they are in
/// the processor's cache.
const YIELD_AFTER_BYTES: usize = 32 << 10;

/// A connection yields after this many rounds, or the consumer of a deep queue would keep its worker thread.
const YIELD_AFTER_ROUNDS: usize = 4;

/// Serves one connection from its handshake to its close.
///
/// The handshake, each operation and the close are boxed, so that an idle connection holds no room for them. They are
/// also the parts that run in the connection's span. The rounds do not, since entering it would cost each message that
/// arrives alone; what they log through [`Client::log_error`] has the same fields.
pub fn drive<H: Handshake>(handshake: H, connection: Connection, broker: Broker) -> impl Future<Output = ()> + Send {
    let span = connection_span(H::NAME, &connection.peer);
    let opening = Box::pin(open(handshake, connection, broker, span.clone()).instrument(span));
    async move {
        let Some(mut driver) = opening.await else { return };
        // The loop is not a method of its own, since a nested future would make every connection's task larger.
        let end = loop {
            let running = match poll_fn(|cx| driver.poll_rounds(cx)).await {
                Ok(Interruption::Run(op)) => {
                    let span = driver.span();
                    Some(Box::pin(driver.run_op(op).instrument(span)))
                }
                Ok(Interruption::Yield) => None,
                Err(end) => break end,
            };
            let Some(running) = running else {
                tokio::task::yield_now().await;
                continue;
            };
            if let Err(end) = running.await {
                break end;
            }
        };
        let span = driver.span();
        Box::pin(driver.close(end).instrument(span)).await;
    }
}

/// Runs the handshake. Returns `None` once a connection that did not open has been refused and closed.
async fn open<H: Handshake>(
    mut handshake: H,
    connection: Connection,
    broker: Broker,
    span: Span,
) -> Option<Box<Driver<H>>> {
    let Connection { transport, peer, input } = connection;
    let mut socket = Socket { input, ..Socket::new(transport) };
    let negotiated = within(HANDSHAKE_TIMEOUT, handshake.negotiate(&mut socket, &peer, &broker)).await;
    socket.input.release_if_empty();
    let opened = match negotiated.unwrap_or(Err(End::TimedOut)) {
        Ok(request) => watching(&mut socket, handshake.open(request, &peer, &broker)).await.map_err(End::Fault),
        Err(end) => Err(end),
    };
    match opened {
        Ok((protocol, heartbeat)) => Some(Driver::new(protocol, heartbeat, socket, span)),
        Err(end) => {
            log_if_lost(&end);
            handshake.refuse(end, &mut socket, &peer, &broker).await;
            socket.close().await;
            None
        }
    }
}

fn log_if_lost<F>(end: &End<F>) {
    if let End::Lost(error) = end {
        tracing::debug!(%error, "a connection was lost");
    }
}

fn record_login(span: &Span, client: &Client) {
    tracing::record_all!(span, user = client.user(), vhost = client.vhost());
}

/// An open connection.
struct Driver<H: Handshake> {
    protocol: H::Protocol,
    transport: Box<dyn Transport>,
    input: Input,
    events: Vec<Event>,
    heartbeat: Heartbeat,
    holdings: Option<Box<Holdings>>,
    /// Boxed, so that a protocol that does not keep its span pays only for a pointer.
    span: Option<Box<Span>>,
    /// Whether `input` is known to hold no complete frame.
    needs_input: bool,
    /// Whether a write has failed. The client may have sent more before it hung up, so reading goes on to the end.
    write_failed: bool,
    /// Whether the last read found nothing.
    is_drained: bool,
}

/// A result whose error ends the connection.
type Outcome<T, H> = Result<T, End<<H as Handshake>::Fault>>;

type AsyncOp<H> = <<H as Handshake>::Protocol as Protocol>::AsyncOp;

/// What interrupts the rounds of a connection that has more to do.
enum Interruption<Op> {
    Run(Op),
    Yield,
}

impl<H: Handshake> Driver<H> {
    fn new(mut protocol: H::Protocol, heartbeat: Heartbeat, socket: Socket, span: Span) -> Box<Self> {
        let Socket { transport, input, output } = socket;
        protocol.output().continue_from(output);
        let span = H::Protocol::KEEPS_SPAN.then(|| {
            record_login(&span, protocol.client());
            Box::new(span)
        });
        let events = Vec::new();
        Box::new(Self {
            protocol,
            transport,
            input,
            events,
            heartbeat,
            holdings: None,
            span,
            needs_input: false,
            write_failed: false,
            is_drained: false,
        })
    }

    fn span(&mut self) -> Span {
        if let Some(span) = &self.span {
            return Span::clone(span);
        }
        let client = self.protocol.client();
        let span = connection_span(H::NAME, &client.session().info.peer);
        record_login(&span, client);
        span
    }

    async fn run_op(&mut self, op: AsyncOp<H>) -> Outcome<(), H> {
        // Thousands of connections may wait for the disk at once.
        self.input.release_if_empty();
        let mut rest = self.input.bytes();
        let outcome = self.protocol.run(op, &mut rest).await;
        self.input.consume(self.input.bytes().len() - rest.len());
        outcome?;
        // The socket was not read meanwhile, so the client was not silent.
        self.heartbeat.note_received();
        tokio::task::coop::consume_budget().await;
        Ok(())
    }

    async fn close(self: Box<Self>, end: End<H::Fault>) {
        log_if_lost(&end);
        let Self { protocol, transport, input, holdings, .. } = *self;
        drop(holdings);
        let mut socket = Socket { transport, input, output: Output::default() };
        protocol.close(end, &mut socket).await;
        socket.close().await;
    }

    /// Runs rounds until there is nothing to do, an operation comes up, or other connections should have their turn.
    fn poll_rounds(&mut self, cx: &mut Context<'_>) -> Poll<Outcome<Interruption<AsyncOp<H>>, H>> {
        for _ in 0..YIELD_AFTER_ROUNDS {
            // Input comes before events, so that a client's own close counts even if an eviction has come too.
            let mut handled = 0;
            let mut op = None;
            let mut awaits_socket = false;
            if !self.accepts_input() {
                self.check_paused()?;
            } else if self.needs_input && self.poll_read(cx)?.is_pending() {
                awaits_socket = true;
            } else {
                (handled, op) = self.handle_input()?;
            }

            let has_more_output = self.serve_output(cx)?;

            if let Some(op) = op.or_else(|| self.protocol.due_op()) {
                return Poll::Ready(Ok(Interruption::Run(op)));
            }
            if handled >= YIELD_AFTER_BYTES {
                return Poll::Ready(Ok(Interruption::Yield));
            }
            if !has_more_output && (awaits_socket || !self.accepts_input()) {
                self.events = Vec::new();
                self.input.release_slack();
                self.protocol.release_buffers();
                return Poll::Pending;
            }
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    /// The one gate for back-pressure on a client's input.
    fn accepts_input(&self) -> bool {
        self.protocol.accepts_input(self.input.bytes())
    }

    /// Accounts for a round in which the socket is not read.
    fn check_paused(&mut self) -> Outcome<(), H> {
        if self.write_failed && !H::Protocol::WAITS_FOR_LAST_INPUT {
            return Err(End::Lost(ErrorKind::BrokenPipe.into()));
        }
        // The silence is the broker's doing, unless the only cause is that the client does not read its replies.
        if self.protocol.client().is_throttled() || !self.protocol.output().is_overflowing() {
            self.heartbeat.note_received();
        }
        Ok(())
    }

    fn poll_read(&mut self, cx: &mut Context<'_>) -> Poll<Outcome<(), H>> {
        // A client that has nothing to send does not wait for room, or it could never be found stalled.
        let most = match self.holdings.as_mut().filter(|holdings| holdings.has_input() && !self.is_drained) {
            Some(holdings) => {
                if holdings.poll_room(cx).is_pending() {
                    self.check_paused()?;
                    return Poll::Pending;
                }
                READ_SIZE
            }
            None if is_crowded(self.protocol.client().broker().memory_budget()) => COUNTED_INPUT,
            None => READ_SIZE,
        };
        let read = self.input.poll_fill_up_to(most, &mut *self.transport, cx);
        self.is_drained = read.is_pending();
        read.map(|read| match read {
            Ok(0) => Err(End::Lost(ErrorKind::UnexpectedEof.into())),
            Ok(_) => Ok(()),
            Err(error) => Err(End::Lost(error)),
        })
    }

    /// Returns how many bytes the protocol has handled, and the operation at which it has stopped.
    fn handle_input(&mut self) -> Outcome<(usize, Option<AsyncOp<H>>), H> {
        self.heartbeat.note_received();
        let mut rest = self.input.bytes();
        let step = self.protocol.handle_input(&mut rest);
        let handled = self.input.bytes().len() - rest.len();
        self.input.consume(handled);
        self.input.release_excess();

        self.needs_input = matches!(step, Ok(Step::NeedsInput));
        // Before an operation, the flush waits until the events are handled. An acknowledgement that comes together
        // with a close then brings no further delivery.
        if let Ok(Step::Run(op)) = step {
            return Ok((handled, Some(op)));
        }
        self.protocol.client().flush();
        step.map(|_| (handled, None))
    }

    /// Turns events and time into output, and writes it. Returns whether another round may produce more at once.
    fn serve_output(&mut self, cx: &mut Context<'_>) -> Outcome<bool, H> {
        let was_backlogged = self.is_backlogged();
        let client = self.protocol.client();
        client.pause_deliveries(was_backlogged || self.write_failed);
        let has_news = client.poll_events(cx, &mut self.events).is_ready();
        let asks_again = self.protocol.handle_events(&mut self.events)?;
        self.protocol.poll_background(cx)?;
        self.protocol.client().flush();

        let was_full = self.protocol.output().is_full();
        let had_failed = self.write_failed;
        self.write(cx);
        self.serve_heartbeat(cx)?;
        self.count_holdings(cx);

        let written = self.protocol.output().written();
        self.protocol.client().report_traffic(self.input.received(), written);
        let has_drained = (was_backlogged && !self.is_backlogged()) || (was_full && !self.protocol.output().is_full());
        Ok(has_news || asks_again || has_drained || had_failed != self.write_failed)
    }

    /// While memory is short, a client gets no more deliveries until it has taken those that it has.
    fn is_backlogged(&mut self) -> bool {
        self.protocol.is_backlogged()
            || (!self.protocol.output().is_empty() && self.protocol.client().broker().memory_budget().is_tight())
    }

    #[inline]
    fn count_holdings(&mut self, cx: &mut Context<'_>) {
        if self.holdings.is_none() && Holdings::are_needed(&mut self.protocol, &self.input) {
            self.holdings = Some(Holdings::new(&mut self.protocol, &self.input));
        }
        self.holdings.take_if(|holdings| !holdings.update(&mut self.protocol, &self.input, cx));
    }

    fn serve_heartbeat(&mut self, cx: &mut Context<'_>) -> Outcome<(), H> {
        while let Poll::Ready(event) = self.heartbeat.poll(cx) {
            match event {
                HeartbeatEvent::TimedOut => return Err(End::TimedOut),
                HeartbeatEvent::SendDue if self.protocol.output().is_empty() => {
                    self.protocol.output().buffer().extend_from_slice(H::Protocol::HEARTBEAT);
                    self.write(cx);
                }
                HeartbeatEvent::SendDue => {}
            }
        }
        Ok(())
    }

    fn write(&mut self, cx: &mut Context<'_>) {
        let output = self.protocol.output();
        let before = output.written();
        if self.write_failed || matches!(output.poll_flush(&mut *self.transport, cx), Poll::Ready(Err(_))) {
            self.write_failed = true;
            output.discard();
        } else if output.written() > before {
            self.heartbeat.note_sent();
        }
    }
}
