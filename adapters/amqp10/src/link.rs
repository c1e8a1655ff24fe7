//! The two kinds of link, and how a link ends.

use std::collections::VecDeque;

use bytes::Bytes;
use crossdock_core::{ConsumerId, Credit, Delivery, Lease};
use fe2o3_amqp_types::definitions::Handle;
use fe2o3_amqp_types::performatives::Detach;

use crate::codec::frame::{self, AMQP};
use crate::connection::Connection;
use crate::fault::{Fault, UNATTACHED_HANDLE};
use crate::publish::Arrival;
use crate::target::Target;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct LinkId {
    pub channel: u16,
    pub handle: u32,
}

pub(crate) enum Link {
    Incoming(Box<IncomingLink>),
    Outgoing(Box<OutgoingLink>),
    /// The broker has detached it, and waits for the client to do so too.
    Detached,
}

/// A link on which the client sends.
pub(crate) struct IncomingLink {
    pub name: String,
    pub target: Target,
    pub delivery_count: u32,
    pub credit: u32,
    /// A message of which only some frames have come.
    pub partial: Option<(Arrival, Vec<u8>)>,
}

/// A link on which the broker sends.
pub(crate) struct OutgoingLink {
    pub name: String,
    /// `None` for the answers of the management node.
    pub consumer: Option<ConsumerId>,
    pub is_settled: bool,
    /// JMS knows a redelivery only by the header's `delivery-count`, also in a queue that counts no attempts.
    pub is_jms: bool,
    pub max_message_size: u64,
    pub delivery_count: u32,
    pub credit: u32,
    pub drains: bool,
    pub owes_flow: bool,
    /// What has come from the core and cannot be sent yet.
    pub held: VecDeque<Held>,
    /// Whether its session has it among the stalled.
    pub is_stalled: bool,
    /// How many deliveries have come from the core, and the credit that the core has for it.
    pub received: u64,
    pub granted: Credit,
}

pub(crate) enum Held {
    Delivery(Delivery),
    /// An encoded message.
    Answer(Bytes),
}

impl Held {
    pub(crate) fn size(&self) -> usize {
        match self {
            Self::Delivery(delivery) => delivery.message.size(),
            Self::Answer(message) => message.len(),
        }
    }

    pub(crate) fn lease(&self) -> Option<Lease> {
        if let Self::Delivery(delivery) = self { Some(delivery.lease) } else { None }
    }
}

impl Link {
    pub(crate) fn as_outgoing(&self) -> Option<&OutgoingLink> {
        if let Self::Outgoing(link) = self { Some(link) } else { None }
    }

    #[inline]
    pub(crate) fn as_outgoing_mut(&mut self) -> Option<&mut OutgoingLink> {
        if let Self::Outgoing(link) = self { Some(link) } else { None }
    }
}

pub(crate) fn unattached(handle: u32) -> Fault {
    UNATTACHED_HANDLE.because(format!("no link has the handle {handle}"))
}

impl Connection {
    pub(crate) fn handle_detach(&mut self, channel: u16, detach: &Detach) {
        let id = LinkId { channel, handle: detach.handle.0 };
        let was_attached = self.end_link(id);
        if self.sessions.get_mut(&channel).and_then(|session| session.links.remove(&id.handle)).is_none() {
            return self.end_session(channel, Some(&unattached(id.handle)));
        }
        if was_attached {
            let answer = Detach { handle: Handle(id.handle), closed: detach.closed, error: None };
            frame::write_encoded(self.output.buffer(), AMQP, channel, &answer);
        }
        self.resume_stalled(channel);
    }

    pub(crate) fn detach_with(&mut self, id: LinkId, fault: &Fault) {
        if self.end_link(id) {
            self.write_refusal(id, fault);
            self.resume_stalled(id.channel);
        }
    }

    pub(crate) fn write_refusal(&mut self, id: LinkId, fault: &Fault) {
        self.client.log_error("detaching an AMQP 1.0 link", fault.text());
        let detach = Detach { handle: Handle(id.handle), closed: true, error: Some(fault.to_error()) };
        frame::write_encoded(self.output.buffer(), AMQP, id.channel, &detach);
    }

    /// Gives up all that a link has. Returns false if it was not attached.
    pub(crate) fn end_link(&mut self, id: LinkId) -> bool {
        let Some(session) = self.sessions.get_mut(&id.channel) else { return false };
        session.release_unsent(Some(id.handle), &mut self.client);
        match session.links.get_mut(&id.handle).map(|link| std::mem::replace(link, Link::Detached)) {
            None | Some(Link::Detached) => return false,
            Some(Link::Incoming(link)) => {
                self.partial_bytes -= link.partial.map_or(0, |(_, bytes)| bytes.len());
                match link.target {
                    Target::Coordinator => self.roll_back_all_of(id),
                    Target::Queue { name, is_temporary: true } => self.ended_queues.push(name),
                    _ => {}
                }
            }
            Some(Link::Outgoing(link)) => {
                session.stalled.retain(|&handle| handle != id.handle);
                let Some(consumer) = link.consumer else { return true };
                let own = session.unsettled.iter().filter(|(_, lease)| lease.consumer() == consumer);
                for number in Vec::from_iter(own.map(|(number, _)| number)) {
                    session.unsettled.remove(number);
                }
                session.mark_changed(&mut self.changed);
                session
                    .listing
                    .iter()
                    .for_each(|listing| listing.report(|state| drop(state.consumers.remove(&consumer))));
                self.consumers.remove(&consumer);
                // What an open transaction has accepted must stay the consumer's until that is decided.
                if self.transactions.keep_consumer(consumer) {
                    self.client.unsubscribe(consumer);
                } else {
                    self.client.cancel_and_requeue(&[consumer]);
                }
            }
        }
        true
    }
}
