//! The state of an open connection, and how the core's driver runs it.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::task::Context;
use std::time::Duration;

use crossdock_core::{Client, ConsumerId, End, Event, Output, Protocol, SeqMap, Socket, Step};
use foldhash::HashMap;
use tokio::time::{Sleep, sleep};

use crate::codec::frame::{Correlation, HEARTBEAT_FRAME, PUBLISH};
use crate::codec::request::{Request, Start};
use crate::fault::{Code, Fault};
use crate::handshake::max_frame;
use crate::metadata::Location;
use crate::publish::{Publisher, Run, Unread};
use crate::single_active::Turns;
use crate::subscribe::Subscription;

/// How often a connection that is in use looks for what no event tells it, such as that a publisher's stream is gone.
const TICK: Duration = Duration::from_millis(200);

/// RabbitMQ's JavaScript client calls a consumer's handler before the program has that consumer, if the first chunk
/// arrives together with the response to its subscription.
const FIRST_CHUNK_AFTER: Duration = Duration::from_millis(10);

pub(crate) struct Connection {
    pub client: Client,
    pub output: Output,
    pub location: Location,
    pub max_incoming: usize,
    /// What the two sides have agreed on. A single message that is larger is still delivered.
    pub max_outgoing: usize,
    pub deliver_version: u16,
    pub publishers: BTreeMap<u8, Publisher>,
    /// By token.
    pub unconfirmed: SeqMap<Run>,
    pub last_token: u64,
    /// The rest of a publish frame, which is at the start of the input.
    pub unread: Option<Unread>,
    pub subscriptions: BTreeMap<u8, Subscription>,
    pub consumers: HashMap<ConsumerId, u8>,
    pub single_active: Option<Box<Turns>>,
    pub scratch: Vec<u8>,
    /// Whether anything has been sent or received since the last tick.
    pub has_traffic: bool,
    tick: Option<Pin<Box<Sleep>>>,
    is_tick_due: bool,
}

/// Work that has to wait.
pub(crate) enum Op {
    Request(Correlation, Request),
    /// The client has answered a consumer update.
    Updated(u32, Option<Start>),
    ReviewTurns,
    Tick,
    /// An offset that waits for its permission.
    StoreOffset {
        stream: String,
        name: String,
        offset: u64,
    },
    /// Lets other connections run.
    Yield,
}

impl Connection {
    pub(crate) fn new(mut client: Client, max_outgoing: usize, location: Location) -> Self {
        client.streams().report(|_| ());
        Self {
            max_incoming: max_frame(client.broker()),
            client,
            output: Output::default(),
            location,
            max_outgoing,
            deliver_version: 1,
            publishers: BTreeMap::new(),
            unconfirmed: SeqMap::default(),
            last_token: 0,
            unread: None,
            subscriptions: BTreeMap::new(),
            consumers: HashMap::default(),
            single_active: None,
            scratch: Vec::new(),
            has_traffic: false,
            tick: None,
            is_tick_due: false,
        }
    }

    /// Tells operators about the publishers and subscriptions.
    pub(crate) fn report(&mut self) {
        self.client.streams().report(|listed| {
            listed.publishers = self.publishers.iter().map(|(&id, it)| (id, it.listing.clone())).collect();
            listed.subscriptions = self.subscriptions.iter().map(|(&id, it)| (id, it.listing())).collect();
        });
    }

    /// Has the next tick come soon, which lets new subscriptions start.
    pub(crate) fn hasten_tick(&mut self) {
        let soon = sleep(FIRST_CHUNK_AFTER);
        if self.tick.as_ref().is_none_or(|tick| tick.deadline() > soon.deadline()) {
            self.tick = Some(Box::pin(soon));
        }
    }

    async fn tick(&mut self) -> Result<(), Fault> {
        self.is_tick_due = false;
        self.check_publishers();
        self.send_chunks(true);
        self.subscriptions.values_mut().for_each(|subscription| subscription.is_new = false);
        self.send_chunks(false);
        if std::mem::take(&mut self.has_traffic) {
            self.refresh_ends().await;
            self.report();
        }
        self.tick_turns()
    }
}

impl Protocol for Connection {
    const HEARTBEAT: &'static [u8] = HEARTBEAT_FRAME;

    type AsyncOp = Box<Op>;
    type Fault = Fault;

    fn client(&mut self) -> &mut Client {
        &mut self.client
    }

    fn output(&mut self) -> &mut Output {
        &mut self.output
    }

    #[inline]
    fn accepts_input(&self, input: &[u8]) -> bool {
        let is_publish = || self.unread.is_some() || input.get(4..6) == Some(&PUBLISH.to_be_bytes());
        !(self.output.is_overflowing() || (self.client.is_throttled() && is_publish()))
    }

    fn handle_input(&mut self, input: &mut &[u8]) -> Result<Step<Box<Op>>, End<Fault>> {
        Ok(self.handle_frames(input)?)
    }

    fn handle_events(&mut self, events: &mut Vec<Event>) -> Result<bool, Fault> {
        self.has_traffic |= !events.is_empty();
        for event in events.drain(..) {
            match event {
                Event::Delivery(delivery) => self.take_delivery(delivery),
                Event::Confirmed(tokens) => tokens.for_each(|token| self.confirm(token)),
                Event::Refused(token) => self.refuse(token),
                Event::Cancelled(consumer) | Event::TimedOut(consumer, _) => self.end_consumer(consumer),
                Event::Evicted(reason) => return Err(Code::Ok.because(reason)),
                _ => {}
            }
        }
        self.send_chunks(false);
        Ok(false)
    }

    async fn run(&mut self, op: Box<Op>, _: &mut &[u8]) -> Result<(), End<Fault>> {
        match *op {
            Op::Request(to, request) => self.handle_request(to, request).await?,
            Op::Updated(id, start) => self.handle_updated(id, start).await,
            Op::ReviewTurns => self.review_turns().await,
            Op::Tick => self.tick().await?,
            Op::StoreOffset { stream, name, offset } => self.ask_and_store_offset(&stream, &name, offset).await,
            Op::Yield => {
                self.client.flush();
                tokio::task::yield_now().await;
            }
        }
        Ok(())
    }

    async fn close(self, end: End<Fault>, socket: &mut Socket) {
        self.shut_down(end, socket).await;
    }

    fn waiting_bytes(&self) -> usize {
        self.subscriptions.values().map(|subscription| subscription.reading.waiting_bytes).sum()
    }

    fn poll_background(&mut self, cx: &mut Context<'_>) -> Result<(), Fault> {
        if self.has_traffic
            || !self.publishers.is_empty()
            || self.single_active.as_ref().is_some_and(|it| it.is_waiting())
        {
            self.tick.get_or_insert_with(|| Box::pin(sleep(TICK)));
        }
        self.is_tick_due |= self.tick.take_if(|tick| tick.as_mut().poll(cx).is_ready()).is_some();
        Ok(())
    }

    fn due_op(&self) -> Option<Box<Op>> {
        let has_news = self.single_active.as_ref().is_some_and(|turns| turns.has_news());
        has_news.then_some(Op::ReviewTurns).or(self.is_tick_due.then_some(Op::Tick)).map(Box::new)
    }

    fn release_buffers(&mut self) {
        self.scratch = Vec::new();
    }
}
