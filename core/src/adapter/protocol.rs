//! What the [driver](super::driver) asks of a protocol: a handshake, and a state machine for the open connection.

use std::io;
use std::task::Context;

use super::heartbeat::Heartbeat;
use super::io::{Output, Socket};
use crate::api::client::Client;
use crate::broker::Broker;
use crate::types::delivery::Event;
use crate::types::peer::Peer;

/// Why a connection ends. `F` is the protocol's own error type.
#[derive(Debug)]
pub enum End<F> {
    /// The client has asked to close, in the way that the protocol prescribes.
    Closed,
    /// The transport has ended or failed.
    Lost(io::Error),
    /// The handshake took too long, or the open connection was silent for longer than its heartbeat allows.
    TimedOut,
    /// The broker ends the connection, and tells the client why if the protocol can.
    Fault(F),
}

impl<F> From<F> for End<F> {
    fn from(fault: F) -> Self {
        Self::Fault(fault)
    }
}

/// Why [`Protocol::handle_input`] has returned.
pub enum Step<Op> {
    /// No complete frame is left in the input.
    NeedsInput,
    /// [`Protocol::accepts_input`] has become false.
    Paused,
    /// A frame needs work that has to wait. Later frames are not handled until [`Protocol::run`] has done it.
    Run(Op),
}

/// Takes a connection from its first byte to an open [`Protocol`].
pub trait Handshake: Send + Sized {
    /// The adapter's [name](crate::Adapter::name), for the log.
    const NAME: &'static str;

    /// What the client has asked for, such as a vhost and a heartbeat.
    type Request: Send;
    type Fault: Send;
    type Protocol: Protocol<Fault = Self::Fault>;

    /// Talks to the client until it has said all that opening needs. This is cancelled after
    /// [`HANDSHAKE_TIMEOUT`](crate::HANDSHAKE_TIMEOUT).
    fn negotiate(
        &mut self,
        socket: &mut Socket,
        peer: &Peer,
        broker: &Broker,
    ) -> impl Future<Output = Result<Self::Request, End<Self::Fault>>> + Send;

    /// Opens the [`Client`], and puts the answer into the new state machine's output. This is never cancelled, so it
    /// may wait for the disk or the cluster, but not for the client.
    fn open(
        &mut self,
        request: Self::Request,
        peer: &Peer,
        broker: &Broker,
    ) -> impl Future<Output = Result<(Self::Protocol, Heartbeat), Self::Fault>> + Send;

    /// Logs why the connection did not open, and writes the refusal. The driver closes the socket afterwards.
    fn refuse(
        self,
        end: End<Self::Fault>,
        socket: &mut Socket,
        peer: &Peer,
        broker: &Broker,
    ) -> impl Future<Output = ()> + Send;
}

/// The state machine of an open connection. It turns input into calls on its [`Client`], and the client's events into
/// its [`Output`]. It has no socket.
///
/// The driver calls it once for each batch of input or events, and never for a single message.
pub trait Protocol: Send + Sized {
    /// What is written when the connection has been quiet for the [`Heartbeat`]'s send interval.
    const HEARTBEAT: &'static [u8];

    /// Whether a client that has hung up while it was throttled stays until the rest of its input is handled.
    /// Otherwise the first failed write ends a throttled connection.
    const WAITS_FOR_LAST_INPUT: bool = false;

    /// Whether the connection keeps its `tracing` span, which takes some 400 bytes. Otherwise the span is built again
    /// for each [`Self::run`], which takes about a microsecond.
    const KEEPS_SPAN: bool = true;

    /// Work that has to wait for something, such as a declaration or a commit.
    type AsyncOp: Send;
    type Fault: Send;

    fn client(&mut self) -> &mut Client;

    fn output(&mut self) -> &mut Output;

    /// Whether the frame at the start of `input` may be handled now. While this is false, the socket is not read.
    ///
    /// It must be false while the output [overflows](Output::is_overflowing), and must let no message in while the
    /// client [is throttled](Client::is_throttled).
    fn accepts_input(&self, input: &[u8]) -> bool;

    /// Handles the frames at the start of `input` and advances it past them, checking [`Self::accepts_input`] before
    /// each. The driver flushes the client afterwards.
    fn handle_input(&mut self, input: &mut &[u8]) -> Result<Step<Self::AsyncOp>, End<Self::Fault>>;

    /// Empties `events` into the output. Returns true to be called again at once, even if no event comes.
    fn handle_events(&mut self, events: &mut Vec<Event>) -> Result<bool, Self::Fault>;

    /// Does an operation. `input` is as [`Self::handle_input`] left it, so an operation can read its frame in place.
    fn run(
        &mut self,
        op: Self::AsyncOp,
        input: &mut &[u8],
    ) -> impl Future<Output = Result<(), End<Self::Fault>>> + Send;

    /// Drops the [`Client`], moves the output into the socket, and adds the protocol's last frames. The driver closes
    /// the socket afterwards.
    fn close(self, end: End<Self::Fault>, socket: &mut Socket) -> impl Future<Output = ()> + Send;

    /// Whether the core should hold deliveries back.
    fn is_backlogged(&mut self) -> bool {
        self.output().is_full()
    }

    /// The bytes of unfinished messages that the protocol has taken out of the input. They count against the memory
    /// budget, as the input itself does.
    fn unfinished_bytes(&self) -> usize {
        0
    }

    /// The bytes of deliveries that wait outside the output. It is asked at most once a second.
    fn waiting_bytes(&self) -> usize {
        0
    }

    /// Polls the protocol's own timers, channels and concurrent requests. Called before each write.
    fn poll_background(&mut self, _cx: &mut Context<'_>) -> Result<(), Self::Fault> {
        Ok(())
    }

    /// An operation that is due although no frame has asked for it.
    fn due_op(&self) -> Option<Self::AsyncOp> {
        None
    }

    /// Frees the memory that an idle connection does not need. Called whenever there is nothing left to do.
    fn release_buffers(&mut self) {}
}
