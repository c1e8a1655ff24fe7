//! The task of one connection: it moves bytes and time, and leaves their meaning to the dialogue.

mod close;
mod handshake;
mod keep_alive;
mod will;

use std::future::poll_fn;
use std::net::SocketAddr;
use std::task::{Context, Poll};

use crossdock_core::{Event, Input, Output, Transport};

pub(crate) use self::handshake::accept;
use self::keep_alive::KeepAlive;
use self::will::StoredWill;
use crate::codec::short::Goodbye;
use crate::dialogue::{Chore, Dialogue, Stop};
use crate::fault::{Fault, Reason};
use crate::seats::Seat;

/// After handling this much, a connection lets the others run, so that subscribers get messages while they are in the
/// processor's cache.
const TURN_BYTES: usize = 32 << 10;
const TURN_ROUNDS: usize = 16;

pub(crate) struct Link {
    transport: Box<dyn Transport>,
    address: SocketAddr,
    input: Input,
    received: u64,
    /// Whether `input` holds no whole packet.
    is_starved: bool,
    events: Vec<Event>,
    dialogue: Dialogue,
    keep_alive: KeepAlive,
    seat: Seat,
    will: Option<StoredWill>,
    /// Whether its DISCONNECT may set a session expiry.
    asked_for_expiry: bool,
}

/// How a connection ends.
pub(crate) enum End {
    Goodbye(Goodbye),
    Lost,
    Refused(Fault),
}

impl From<Fault> for End {
    fn from(fault: Fault) -> Self {
        Self::Refused(fault)
    }
}

impl Link {
    pub(crate) async fn run(&mut self) -> End {
        loop {
            let chore = match poll_fn(|cx| self.poll_turn(cx)).await {
                Ok(chore) => chore.map(|chore| Box::pin(self.dialogue.do_chore(chore))),
                Err(end) => return end,
            };
            let Some(chore) = chore else {
                tokio::task::yield_now().await;
                continue;
            };
            if let Err(fault) = chore.await {
                return fault.into();
            }
        }
    }

    /// Works until there is nothing to do, a chore comes up, or it is the turn of others.
    fn poll_turn(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Chore>, End>> {
        for _ in 0..TURN_ROUNDS {
            // Input comes first, so that a DISCONNECT counts even if the client has already come back.
            let was_starved = self.is_starved;
            let has_read = was_starved && self.read(cx)?;
            let (handled, chore) = self.handle_input()?;
            let has_news = self.write(cx)?;
            if self.seat.is_claimed(cx) {
                return Poll::Ready(Err(Fault::taken_over().into()));
            }
            let is_stalled = !self.is_starved && !self.dialogue.takes(self.input.bytes());
            // Silence that the broker has caused does not count against the client.
            let is_excused = is_stalled && !self.dialogue.output.is_overflowing();
            if self.keep_alive.has_lapsed(cx, has_read || handled > 0, is_excused) {
                return Poll::Ready(Err(
                    Fault::new(Reason::KeepAliveTimeout, "nothing came within the keep-alive").into()
                ));
            }
            let chore = chore.or_else(|| self.dialogue.due_chore());
            if chore.is_some() || handled >= TURN_BYTES {
                return Poll::Ready(Ok(chore));
            }
            if !has_news && ((was_starved && !has_read) || is_stalled) {
                self.events = Vec::new();
                self.dialogue.rest();
                return Poll::Pending;
            }
        }
        Poll::Ready(Ok(None))
    }

    /// Returns whether anything came.
    fn read(&mut self, cx: &mut Context<'_>) -> Result<bool, End> {
        match self.input.poll_fill(&mut *self.transport, cx) {
            Poll::Pending => Ok(false),
            Poll::Ready(Ok(0) | Err(_)) => Err(End::Lost),
            Poll::Ready(Ok(read)) => {
                (self.received, self.is_starved) = (self.received + read as u64, false);
                Ok(true)
            }
        }
    }

    /// Returns how many bytes it handled.
    fn handle_input(&mut self) -> Result<(usize, Option<Chore>), End> {
        if self.is_starved {
            return Ok((0, None));
        }
        let mut rest = self.input.bytes();
        let stop = self.dialogue.handle_packets(&mut rest);
        let handled = self.input.bytes().len() - rest.len();
        self.input.consume(handled);
        self.dialogue.session.client.flush();
        let stop = stop?;
        self.is_starved = matches!(stop, Stop::Starved);
        match stop {
            Stop::Starved | Stop::Stalled => Ok((handled, None)),
            Stop::Chore(chore) => {
                // A crowd that waits for the disk should not hold a read buffer each.
                if self.input.bytes().is_empty() {
                    self.input = Input::default();
                }
                Ok((handled, Some(chore)))
            }
            Stop::Goodbye(goodbye) => Err(End::Goodbye(goodbye)),
        }
    }

    /// Turns events into output and writes it. Returns whether it is worth calling again at once.
    fn write(&mut self, cx: &mut Context<'_>) -> Result<bool, End> {
        let dialogue = &mut self.dialogue;
        let was_behind = dialogue.is_behind();
        dialogue.session.client.pause_deliveries(was_behind);
        let has_news = dialogue.session.client.poll_events(cx, &mut self.events).is_ready();
        let has_staged = dialogue.handle_events(&mut self.events)?;
        dialogue.session.client.flush();
        let was_full = dialogue.output.is_full();
        if let Poll::Ready(Err(_)) = dialogue.output.poll_flush(&mut *self.transport, cx) {
            // A client that has hung up may have sent more before that. Reading will find the end.
            dialogue.output = Output::default();
        }
        dialogue.session.client.report_traffic(self.received, dialogue.output.written());
        Ok(has_news || has_staged || (was_behind && !dialogue.is_behind()) || (was_full && !dialogue.output.is_full()))
    }
}
