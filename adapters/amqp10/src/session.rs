//! A session: its windows, its links, and the deliveries that its client has not settled.

use std::collections::VecDeque;

use crossdock_core::{Channel, Client, Counters, Lease, Outcome, SeqMap};
use fe2o3_amqp_types::definitions::Handle;
use fe2o3_amqp_types::performatives::{Begin, End};
use foldhash::HashMap;

use crate::codec::frame::{self, AMQP};
use crate::codec::transfer::{Flow, LinkFlow, OUTGOING_WINDOW};
use crate::confirms;
use crate::connection::Connection;
use crate::deliver::Sending;
use crate::fault::{FRAMING_ERROR, Fault, ILLEGAL_STATE};
use crate::handshake::CHANNEL_MAX;
use crate::link::{Held, Link, LinkId};

pub(crate) const HANDLE_MAX: u32 = 4095;

/// How many frames a client may send ahead. The socket holds a publisher back, so this only has to be ample.
const INCOMING_WINDOW: u32 = 1 << 16;

pub(crate) struct Session {
    pub window: Window,
    /// Add a delivery's id to get the token of its confirm.
    pub first_token: u64,
    pub links: HashMap<u32, Link>,
    /// The number of the next delivery. Its id is the lower half.
    pub next_delivery: u64,
    pub unsettled: SeqMap<Lease>,
    /// A message of which the client's window has taken only a part.
    pub sending: Option<Box<Sending>>,
    /// The handles of the links that wait for the client's window.
    pub stalled: VecDeque<u32>,
    pub counters: Counters,
    pub is_changed: bool,
    /// `None` once the broker has ended the session, and waits for the client to do so too.
    pub listing: Option<Channel>,
}

/// Both directions of a session's flow control, counted in frames.
pub(crate) struct Window {
    pub channel: u16,
    next_incoming_id: u32,
    incoming_left: u32,
    next_outgoing_id: u32,
    pub outgoing_left: u32,
    /// Whether the client is asked to send no more transfers.
    pub is_closed: bool,
}

impl Window {
    #[inline]
    pub(crate) fn count_received(&mut self, out: &mut crossdock_core::Output) {
        self.next_incoming_id = self.next_incoming_id.wrapping_add(1);
        self.incoming_left -= 1;
        if self.incoming_left <= INCOMING_WINDOW / 2 {
            self.write_flow(out.buffer(), None);
        }
    }

    #[inline]
    pub(crate) fn count_sent(&mut self) {
        self.next_outgoing_id = self.next_outgoing_id.wrapping_add(1);
        self.outgoing_left -= 1;
    }

    /// Takes in the client's window, less the frames that were on their way when it wrote `flow`.
    pub(crate) fn update(&mut self, flow: &Flow) {
        self.outgoing_left =
            flow.incoming_window.saturating_sub(self.next_outgoing_id.wrapping_sub(flow.next_incoming_id));
    }

    /// Every flow opens the whole incoming window again, unless that is closed.
    pub(crate) fn write_flow(&mut self, out: &mut Vec<u8>, link: Option<LinkFlow>) {
        self.incoming_left = INCOMING_WINDOW;
        let Self { next_incoming_id, next_outgoing_id, .. } = *self;
        let incoming_window = if self.is_closed { 0 } else { INCOMING_WINDOW };
        Flow { next_incoming_id, incoming_window, next_outgoing_id, link, wants_echo: false }.write(out, self.channel);
    }
}

impl Session {
    /// Has its listing brought up to date before the next write.
    #[inline]
    pub(crate) fn mark_changed(&mut self, changed: &mut Vec<u16>) {
        if !std::mem::replace(&mut self.is_changed, true) {
            changed.push(self.window.channel);
        }
    }

    pub(crate) fn report(&mut self) {
        self.is_changed = false;
        if let Some(listing) = &self.listing {
            listing.report(|state| (state.counters, state.unacked) = (self.counters, self.unsettled.len() as u64));
        }
    }

    pub(crate) fn waiting_bytes(&self) -> usize {
        let held = self.links.values().filter_map(Link::as_outgoing).flat_map(|link| &link.held);
        held.map(Held::size).chain(self.sending.as_ref().map(|sending| sending.len())).sum()
    }

    /// Gives back the messages that one link, or any, has not sent in full. They use up no attempt.
    pub(crate) fn release_unsent(&mut self, handle: Option<u32>, client: &mut Client) {
        let is_meant = |other: u32| handle.is_none_or(|handle| handle == other);
        let partly_sent = self.sending.take_if(|sending| is_meant(sending.handle)).and_then(|sending| sending.lease);
        partly_sent.into_iter().for_each(|lease| client.settle(lease, Outcome::Release));
        let mut release = |link: &mut Link| {
            for held in link.as_outgoing_mut().into_iter().flat_map(|link| link.held.drain(..)) {
                held.lease().into_iter().for_each(|lease| client.settle(lease, Outcome::Release));
            }
        };
        match handle {
            Some(handle) => self.links.get_mut(&handle).into_iter().for_each(release),
            None => self.links.values_mut().for_each(&mut release),
        }
    }
}

impl Connection {
    pub(crate) fn begin(&mut self, channel: u16, begin: &Begin) -> Result<(), Fault> {
        if channel > CHANNEL_MAX {
            return Err(FRAMING_ERROR.because(format!("channel {channel} is above the highest, {CHANNEL_MAX}")));
        }
        if begin.remote_channel.is_some() || self.sessions.contains_key(&channel) {
            return Err(
                ILLEGAL_STATE.because(format!("channel {channel} is in use, or answers a begin that was never sent"))
            );
        }
        let listing = self.client.open_channel(channel)?;
        listing.report(|state| state.confirms = true);
        self.generation = self.generation.wrapping_add(1);
        let window = Window {
            channel,
            next_incoming_id: begin.next_outgoing_id,
            incoming_left: INCOMING_WINDOW,
            next_outgoing_id: 0,
            outgoing_left: begin.incoming_window,
            is_closed: false,
        };
        let session = Session {
            window,
            first_token: confirms::first_token(channel, self.generation),
            links: HashMap::default(),
            next_delivery: 0,
            unsettled: SeqMap::default(),
            sending: None,
            stalled: VecDeque::new(),
            counters: Counters::default(),
            is_changed: false,
            listing: Some(listing),
        };
        self.sessions.insert(channel, session);
        let answer = Begin {
            remote_channel: Some(channel),
            next_outgoing_id: 0,
            incoming_window: INCOMING_WINDOW,
            outgoing_window: OUTGOING_WINDOW,
            handle_max: Handle(HANDLE_MAX),
            offered_capabilities: None,
            desired_capabilities: None,
            properties: None,
        };
        frame::write_encoded(self.output.buffer(), AMQP, channel, &answer);
        Ok(())
    }

    /// Ends a session with all its links. It stays until the client's own `end`, unless that has come.
    pub(crate) fn end_session(&mut self, channel: u16, fault: Option<&Fault>) {
        let Some(session) = self.sessions.get_mut(&channel) else { return };
        if session.listing.take().is_some() {
            session.unsettled = SeqMap::default();
            session.stalled.clear();
            for handle in Vec::from_iter(session.links.keys().copied()) {
                self.end_link(LinkId { channel, handle });
            }
            fault.inspect(|fault| self.client.log_error("ending an AMQP 1.0 session", fault.text()));
            frame::write_encoded(self.output.buffer(), AMQP, channel, &End { error: fault.map(Fault::to_error) });
        }
        if fault.is_none() {
            self.sessions.remove(&channel);
        }
    }
}
