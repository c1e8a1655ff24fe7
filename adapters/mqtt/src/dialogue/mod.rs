//! The packets of a connection after its CONNECT. It has no socket: it takes bytes and events, and fills an output.

mod aliases;
mod deliver;
mod publish;
mod replies;
mod send;
mod subscribe;

use std::collections::VecDeque;

use crossdock_core::{Delivery, Event, Output};

pub(crate) use self::aliases::MAX_ALIASES;
use self::aliases::{IncomingAliases, OutgoingAliases};
use self::publish::Scratch;
use self::replies::{Replies, Reply};
use crate::codec::connect::Connect;
use crate::codec::frame::{self, Ack, Kind};
use crate::codec::short::{self, Goodbye};
use crate::codec::subscribe::{self as packets, Wish};
use crate::codec::{Qos, Reader, Version};
use crate::dialect::Origin;
use crate::fault::{Fault, Reason, Result};
use crate::session::Session;

pub(crate) struct Dialogue {
    pub session: Session,
    pub output: Output,
    pub version: Version,
    /// The largest packets that the client takes, and that it may send.
    pub max_outgoing: usize,
    max_incoming: usize,
    origin: Origin,
    is_bridge: bool,
    incoming_aliases: IncomingAliases,
    outgoing_aliases: OutgoingAliases,
    replies: Replies,
    /// Deliveries that had to wait. No more are asked for until they are sent.
    backlog: VecDeque<Delivery>,
    /// A QoS 2 message of a stored session, and what follows it. They are written once its row is on the disk.
    unsynced: Vec<u8>,
    awaits_sync: bool,
}

/// Work that has to wait for something.
pub(crate) enum Chore {
    Subscribe(u16, Vec<Wish>),
    Unsubscribe(u16, Vec<String>),
    FindRetained,
    Shed,
}

/// Why [`Dialogue::handle_packets`] stopped.
pub(crate) enum Stop {
    /// It needs more input.
    Starved,
    /// It takes no more for now.
    Stalled,
    Chore(Chore),
    Goodbye(Goodbye),
}

impl Dialogue {
    pub(crate) fn new(
        mut session: Session,
        version: Version,
        connect: &Connect,
        max_incoming: usize,
        backlog: VecDeque<Delivery>,
    ) -> Self {
        // A bridge may publish before it has subscribed, and the message may be routed after.
        session.avoids_own |= connect.is_bridge;
        Self {
            origin: Origin::of(&session.client_id),
            session,
            output: Output::default(),
            version,
            max_outgoing: connect.max_packet,
            max_incoming,
            incoming_aliases: IncomingAliases::default(),
            outgoing_aliases: OutgoingAliases::new(connect.topic_alias_maximum),
            replies: Replies::default(),
            backlog,
            is_bridge: connect.is_bridge,
            unsynced: Vec::new(),
            awaits_sync: false,
        }
    }

    /// Whether the packet that starts `input` can be handled now. A client that is held back can still do all but
    /// publish.
    #[inline]
    pub(crate) fn takes(&self, input: &[u8]) -> bool {
        let is_publish = || input.first().is_some_and(|first| first >> 4 == 3);
        !(self.output.is_overflowing()
            || self.replies.is_full()
            || (self.session.client.is_throttled() && is_publish()))
    }

    /// Handles the whole packets at the start of `input`, and leaves the rest in it.
    pub(crate) fn handle_packets(&mut self, input: &mut &[u8]) -> Result<Stop> {
        let mut scratch = Scratch::default();
        while self.takes(input) {
            let Some(frame) = frame::next(input, self.version, self.max_incoming)? else { return Ok(Stop::Starved) };
            *input = &input[frame.len..];
            match frame.kind {
                Kind::Publish { flags } => self.handle_publish(flags, frame.body, &mut scratch)?,
                Kind::Ack(ack) => match (ack, short::read_ack(ack, frame.body, self.version)?) {
                    (Ack::Released, (id, _)) => self.handle_release(id)?,
                    (_, (id, failed)) => self.handle_ack(ack, id, failed)?,
                },
                Kind::Ping => {
                    Reader(frame.body).finish()?;
                    self.output.buffer().extend_from_slice(&short::PINGRESP);
                }
                Kind::Subscribe => {
                    let (id, wishes) = packets::read_subscribe(frame.body, self.version)?;
                    return Ok(Stop::Chore(Chore::Subscribe(id, wishes)));
                }
                Kind::Unsubscribe => {
                    let (id, filters) = packets::read_unsubscribe(frame.body, self.version)?;
                    return Ok(Stop::Chore(Chore::Unsubscribe(id, filters)));
                }
                Kind::Disconnect => return short::read_disconnect(frame.body, self.version).map(Stop::Goodbye),
            }
        }
        Ok(Stop::Stalled)
    }

    /// Empties `events`, and sends all that can be sent. Returns whether it has asked for a sync, which may be done
    /// without a wake-up.
    pub(crate) fn handle_events(&mut self, events: &mut Vec<Event>) -> Result<bool> {
        if self.session.subscriptions.highest_qos() > Some(Qos::Zero) {
            self.session.flights.expect(events.len());
        }
        let (mut is_clear, mut outcome) = (self.send_waiting()?, Ok(()));
        for event in events.drain(..) {
            let handled = match event {
                Event::Delivery(delivery) => {
                    is_clear = is_clear && self.deliver(&delivery)?;
                    if !is_clear {
                        self.backlog.push_back(delivery);
                    }
                    continue;
                }
                other => self.handle_news(other),
            };
            // Every refusal is noted, even if the first ends the connection.
            outcome = outcome.and(handled);
        }
        if self.write_replies() {
            self.send_waiting()?;
        }
        outcome.map(|()| self.await_sync())
    }

    fn handle_news(&mut self, event: Event) -> Result<()> {
        let session = &self.session;
        let is_current = |id| session.consumer == Some(id) || session.memberships.iter().any(|m| m.consumer == id);
        match event {
            Event::Confirmed(tokens) => self.replies.confirm(tokens),
            Event::Refused(token) => self.handle_refusal(token)?,
            Event::Cancelled(consumer) if is_current(consumer) => {
                let text = "the queue of a subscription was deleted, or the permission to read it was withdrawn";
                return Err(Fault::new(Reason::AdministrativeAction, text));
            }
            Event::TimedOut(_, millis) => {
                return Err(Fault::new(
                    Reason::QuotaExceeded,
                    format!("a message was not acknowledged within {millis} ms"),
                ));
            }
            Event::Evicted(text) if session.client.broker().admin().node().is_stopping => {
                return Err(Fault::new(Reason::ShuttingDown, text));
            }
            Event::Replaced => return Err(Fault::taken_over()),
            Event::Evicted(text) => return Err(Fault::new(Reason::AdministrativeAction, text)),
            _ => {}
        }
        Ok(())
    }

    /// For a connection that is ending: nothing more is delivered.
    pub(crate) fn handle_last_events(&mut self, events: &mut Vec<Event>) {
        events.drain(..).for_each(|event| drop(self.handle_news(event)));
        self.unsynced.clear();
        self.write_replies();
    }

    /// Writes the replies whose turn has come. Returns whether deliveries no longer wait for a sync.
    fn write_replies(&mut self) -> bool {
        let awaited_sync = self.awaits_sync;
        while let Some((reply, reason)) = self.replies.pop_ready() {
            match reply {
                // Before MQTT 5 these would tell the client that a refused message is safe.
                Reply::Ack(Ack::Accepted | Ack::Received, _) if reason.is_failure() && self.version != Version::V5 => {}
                Reply::Ack(ack, id) => short::write_ack(ack, id, reason, self.version, self.output.buffer()),
                Reply::Unsynced => {
                    self.output.count_delivery(self.unsynced.len());
                    self.output.buffer().extend(std::mem::take(&mut self.unsynced));
                    self.awaits_sync = false;
                }
                Reply::Nothing => {}
            }
        }
        awaited_sync && !self.awaits_sync
    }

    /// Queues an acknowledgement that, for a stored session, follows the sync of its rows.
    fn reply_when_stored(&mut self, ack: Ack, id: u16, reason: Reason) {
        if self.session.is_stored {
            let token = self.replies.push_waiting(Reply::Ack(ack, id), reason);
            self.session.client.confirm_when_synced(token);
        } else {
            self.replies.push_ready(Reply::Ack(ack, id), reason);
        }
    }

    /// What is to be done though no packet has asked for it.
    pub(crate) fn due_chore(&self) -> Option<Chore> {
        if self.output.is_full() {
            self.session.should_shed().then_some(Chore::Shed)
        } else {
            self.session.replay_needs_more().then_some(Chore::FindRetained)
        }
    }

    pub(crate) async fn do_chore(&mut self, chore: Chore) -> Result<()> {
        match chore {
            Chore::Subscribe(id, wishes) => self.subscribe(id, wishes).await,
            Chore::Unsubscribe(id, filters) => self.unsubscribe(id, &filters).await,
            Chore::FindRetained => self.session.continue_replay().await,
            Chore::Shed => self.session.shed().await,
        }
    }

    /// Lets go of memory that an idle client does not need.
    pub(crate) fn rest(&mut self) {
        self.session.rest();
        self.replies.rest();
        if self.backlog.is_empty() {
            self.backlog = VecDeque::new();
        }
    }
}
