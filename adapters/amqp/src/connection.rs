//! The state of an open connection, and how the core's driver runs it.

use std::pin::Pin;
use std::task::Context;
use std::time::Duration;

use amq_protocol::protocol::AMQPClass;
use crossdock_core::{Client, ConsumerId, End, Event, Heartbeat, Output, Protocol, Socket, Step};
use foldhash::HashMap;
use tokio::time::Sleep;

use crate::channel::Channels;
use crate::codec::frame::{self, HEARTBEAT_FRAME};
use crate::dispatch::Call;
use crate::fault::Fault;
use crate::handshake::Tuning;
use crate::subscribe::Subscription;

pub(crate) struct Connection {
    pub client: Client,
    pub output: Output,
    pub tuning: Tuning,
    pub channels: Channels,
    pub subscriptions: HashMap<ConsumerId, Subscription>,
    /// The bytes of all messages that are partly received.
    pub partial_bytes: usize,
    pub undecided: Option<Box<crate::publish::Undecided>>,
    /// Counts `confirm.select`s, so that a confirm never reaches a later opening of its channel.
    pub generation: u32,
    /// Runs while a channel has a new prefetch that may be meant for its running consumers.
    pub prefetch_timer: Option<Pin<Box<Sleep>>>,
}

/// The specification has each side send twice in an interval, and give up after two silent intervals. A quarter more
/// is allowed for a peer whose timer is late.
pub(crate) fn heartbeat(interval_seconds: u16) -> Heartbeat {
    let interval = Duration::from_secs(interval_seconds.into());
    Heartbeat::new(interval / 2, interval * 9 / 4)
}

impl Connection {
    pub(crate) fn new(client: Client, tuning: Tuning) -> Self {
        Self {
            client,
            output: Output::default(),
            tuning,
            channels: Channels::default(),
            subscriptions: HashMap::default(),
            partial_bytes: 0,
            undecided: None,
            generation: 0,
            prefetch_timer: None,
        }
    }

    pub(crate) fn send(&mut self, channel: u16, method: &AMQPClass) {
        frame::write_method(self.output.buffer(), channel, method);
    }
}

impl Protocol for Connection {
    const HEARTBEAT: &'static [u8] = HEARTBEAT_FRAME;

    type AsyncOp = Box<Call>;
    type Fault = Fault;

    fn client(&mut self) -> &mut Client {
        &mut self.client
    }

    fn output(&mut self) -> &mut Output {
        &mut self.output
    }

    #[inline]
    fn accepts_input(&self, _input: &[u8]) -> bool {
        !self.client.is_throttled() && !self.output.is_overflowing()
    }

    fn handle_input(&mut self, input: &mut &[u8]) -> Result<Step<Box<Call>>, End<Fault>> {
        Ok(self.handle_frames(input)?)
    }

    fn handle_events(&mut self, events: &mut Vec<Event>) -> Result<bool, Fault> {
        self.write_events(events)?;
        Ok(false)
    }

    async fn run(&mut self, call: Box<Call>, _input: &mut &[u8]) -> Result<(), End<Fault>> {
        self.handle_call(call).await
    }

    async fn close(self, end: End<Fault>, socket: &mut Socket) {
        self.shut_down(end, socket).await;
    }

    fn unfinished_bytes(&self) -> usize {
        self.partial_bytes
    }

    fn poll_background(&mut self, cx: &mut Context<'_>) -> Result<(), Fault> {
        self.poll_prefetch_timer(cx);
        self.channels.report();
        Ok(())
    }
}
