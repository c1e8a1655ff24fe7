//! The state of an open connection, and how the core's driver runs it.

use std::collections::BTreeSet;
use std::task::Context;

use crossdock_core::{Client, ConsumerId, End, Event, Output, Protocol, Socket, Step};
use fe2o3_amqp_types::performatives::Attach;
use foldhash::HashMap;

use crate::codec::frame::{EMPTY_FRAME, MAX_FRAME};
use crate::fault::{FORCED, Fault, PRECONDITION_FAILED, RESOURCE_DELETED};
use crate::link::LinkId;
use crate::publish::{Arrival, Waiting};
use crate::session::Session;
use crate::transaction::Transactions;

pub(crate) struct Connection {
    pub client: Client,
    pub output: Output,
    /// The largest frame that the broker sends.
    pub max_frame: usize,
    pub node_name: String,
    /// By channel. The broker answers on the client's channels, and with its handles.
    pub sessions: HashMap<u16, Session>,
    /// Counts `begin`s, so that a confirm never reaches a later session on its channel.
    pub generation: u32,
    pub consumers: HashMap<ConsumerId, LinkId>,
    /// The tokens of unconfirmed messages that found no queue.
    pub unrouted: BTreeSet<u64>,
    pub transactions: Transactions,
    /// Temporary queues whose links have ended.
    pub ended_queues: Vec<String>,
    /// The bytes of all messages that are partly received.
    pub partial_bytes: usize,
    /// Whether an alarm holds its senders back.
    pub is_blocked: bool,
    /// The frames that wait for the alarm's end.
    pub set_aside: Vec<u8>,
    /// Whether one of those is no transfer, so that nothing may overtake it.
    pub sets_all_aside: bool,
    /// The channels whose listing is out of date.
    pub changed: Vec<u16>,
    pub scratch: Vec<u8>,
}

/// Work that has to wait.
pub(crate) enum Op {
    Attach(u16, Attach),
    Manage(Arrival, Vec<u8>),
    Coordinate(Arrival, Vec<u8>),
    PublishLater(Waiting, Vec<u8>),
    DeleteEndedQueues,
    CatchUp,
}

impl Connection {
    pub(crate) fn new(client: Client, max_frame: usize, node_name: String) -> Self {
        Self {
            client,
            output: Output::default(),
            max_frame: max_frame.min(8 * MAX_FRAME),
            node_name,
            sessions: HashMap::default(),
            generation: 0,
            consumers: HashMap::default(),
            unrouted: BTreeSet::new(),
            transactions: Transactions::default(),
            ended_queues: Vec::new(),
            partial_bytes: 0,
            is_blocked: false,
            set_aside: Vec::new(),
            sets_all_aside: false,
            changed: Vec::new(),
            scratch: Vec::new(),
        }
    }

    pub(crate) async fn run_op(&mut self, op: Op) -> Result<(), End<Fault>> {
        match op {
            Op::Attach(channel, attach) => self.attach(channel, attach).await,
            Op::Manage(arrival, request) => self.manage(arrival, &request).await,
            Op::Coordinate(arrival, request) => self.coordinate(arrival, &request).await?,
            Op::PublishLater(waiting, message) => self.publish_later(waiting, &message).await,
            // No frame asks for it.
            Op::CatchUp => {}
            Op::DeleteEndedQueues => {
                while let Some(queue) = self.ended_queues.pop() {
                    // It is exclusive, so at the latest it goes with the connection.
                    let _ = self.client.delete_queue(&queue, Default::default()).await;
                }
            }
        }
        Ok(())
    }

    fn end_consumer(&mut self, consumer: ConsumerId, fault: Fault) {
        if let Some(&link) = self.consumers.get(&consumer) {
            self.detach_with(link, &fault);
        }
    }
}

impl Protocol for Connection {
    const HEARTBEAT: &'static [u8] = EMPTY_FRAME;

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
        !self.output.is_overflowing() && (!self.must_wait(input) || self.may_set_aside())
    }

    fn handle_input(&mut self, input: &mut &[u8]) -> Result<Step<Box<Op>>, End<Fault>> {
        self.handle_frames(input)
    }

    fn handle_events(&mut self, events: &mut Vec<Event>) -> Result<bool, Fault> {
        for event in events.drain(..) {
            match event {
                Event::Delivery(delivery) => self.deliver(delivery),
                Event::Confirmed(tokens) => self.confirm(tokens),
                Event::Refused(token) => self.refuse(token),
                Event::Drained(consumer, total) => self.finish_drain(consumer, total),
                Event::Cancelled(consumer) => {
                    self.end_consumer(
                        consumer,
                        RESOURCE_DELETED.because("the queue has been deleted, or may no longer be read"),
                    );
                }
                Event::TimedOut(consumer, millis) => {
                    let reason = format!(
                        "a delivery was not settled within {millis} ms. Settle sooner, or raise x-consumer-timeout"
                    );
                    self.end_consumer(consumer, PRECONDITION_FAILED.because(reason));
                }
                Event::Blocked => self.is_blocked = true,
                Event::Unblocked => self.is_blocked = false,
                Event::Evicted(reason) => return Err(FORCED.because(reason)),
                _ => {}
            }
        }
        Ok(false)
    }

    async fn run(&mut self, op: Box<Op>, _: &mut &[u8]) -> Result<(), End<Fault>> {
        match *op {
            Op::CatchUp => self.catch_up().await,
            op => self.run_op(op).await,
        }
    }

    async fn close(self, end: End<Fault>, socket: &mut Socket) {
        self.shut_down(end, socket).await;
    }

    fn unfinished_bytes(&self) -> usize {
        self.partial_bytes + self.set_aside.len()
    }

    fn waiting_bytes(&self) -> usize {
        self.sessions.values().map(Session::waiting_bytes).sum()
    }

    fn poll_background(&mut self, _: &mut Context<'_>) -> Result<(), Fault> {
        for channel in self.changed.drain(..) {
            self.sessions.get_mut(&channel).into_iter().for_each(Session::report);
        }
        Ok(())
    }

    fn due_op(&self) -> Option<Box<Op>> {
        let deletion = (!self.ended_queues.is_empty()).then_some(Op::DeleteEndedQueues);
        deletion.or_else(|| self.can_catch_up().then_some(Op::CatchUp)).map(Box::new)
    }

    fn release_buffers(&mut self) {
        self.scratch = Vec::new();
    }
}
