//! Sending messages, as far as a link's credit and its session's window allow.
//!
//! The core has the same credit as the link, so it keeps the messages that a paused link cannot take. While the
//! window is closed the core has none, and what was already on its way waits in the link.

use bytes::{Buf, Bytes};
use crossdock_amqp10_format::write_for_link;
use crossdock_core::{Client, ConsumerId, Credit, Delivery, LARGE_MESSAGE, Lease, Outcome, Output, SeqMap};

use crate::codec::frame;
use crate::codec::transfer::{Flow, LinkFlow, TRANSFER_HEAD_LEN, begin_transfer};
use crate::connection::Connection;
use crate::fault::{Fault, TOO_LARGE};
use crate::link::{Held, Link, LinkId, OutgoingLink, unattached};
use crate::session::{Session, Window};

/// A message that takes several frames.
pub(crate) struct Sending {
    pub handle: u32,
    pub lease: Option<Lease>,
    number: u64,
    is_settled: bool,
    /// What is left of its head, its body and its footer.
    pieces: [Bytes; 3],
}

impl Sending {
    pub(crate) fn len(&self) -> usize {
        self.pieces.iter().map(Bytes::len).sum()
    }
}

/// The parts of a connection and of one session that sending takes.
struct Sender<'a> {
    client: &'a mut Client,
    output: &'a mut Output,
    max_frame: usize,
    window: &'a mut Window,
    next_delivery: &'a mut u64,
    unsettled: &'a mut SeqMap<Lease>,
    sending: &'a mut Option<Box<Sending>>,
}

impl Sender<'_> {
    #[inline]
    fn is_blocked(&self) -> bool {
        self.window.outgoing_left == 0 || self.sending.is_some()
    }

    /// The link must have credit, and the session must not be blocked.
    #[inline(always)]
    fn send(&mut self, handle: u32, link: &mut OutgoingLink, held: Held) -> Result<(), Fault> {
        let number = *self.next_delivery;
        let pieces = match &held {
            Held::Answer(message) => [message.clone(), Bytes::new(), Bytes::new()],
            Held::Delivery(delivery) => {
                let parts = delivery.message.parts();
                let out = self.output.buffer();
                let start = begin_transfer(out, self.window.channel, handle, number as u32, link.is_settled, false);
                let count = delivery.failed_attempts().max((link.is_jms && delivery.redelivered).into());
                let footer = write_for_link(out, delivery, &parts, count, self.client.broker());
                let len = out.len() - start + parts.body.len() + footer.len();
                if (len - TRANSFER_HEAD_LEN) as u64 > link.max_message_size {
                    out.truncate(start);
                    self.client.settle(delivery.lease, Outcome::Release);
                    return Err(TOO_LARGE.because("the next message is larger than the link's max-message-size"));
                }
                if len <= self.max_frame && parts.body.len() < LARGE_MESSAGE {
                    out.extend_from_slice(parts.body);
                    out.extend_from_slice(footer);
                    frame::set_len(out, start, len);
                    self.output.count_delivery(len);
                    self.window.count_sent();
                    self.count_delivery(link);
                    self.finish(number, delivery.lease, link.is_settled);
                    return Ok(());
                }
                let head = out.split_off(start + TRANSFER_HEAD_LEN);
                out.truncate(start);
                [head.into(), delivery.message.body(), Bytes::copy_from_slice(footer)]
            }
        };
        self.count_delivery(link);
        *self.sending =
            Some(Box::new(Sending { handle, lease: held.lease(), number, is_settled: link.is_settled, pieces }));
        self.send_frames();
        Ok(())
    }

    #[inline(always)]
    fn count_delivery(&mut self, link: &mut OutgoingLink) {
        *self.next_delivery += 1;
        link.delivery_count = link.delivery_count.wrapping_add(1);
        link.credit -= 1;
    }

    /// Sends as much of an unfinished message as the window takes.
    fn send_frames(&mut self) {
        while let Some(sending) = self.sending.as_mut().filter(|_| self.window.outgoing_left > 0) {
            let len = sending.len().min(self.max_frame - TRANSFER_HEAD_LEN);
            let has_more = len < sending.len();
            let out = self.output.buffer();
            let start = begin_transfer(
                out,
                self.window.channel,
                sending.handle,
                sending.number as u32,
                sending.is_settled,
                has_more,
            );
            frame::set_len(out, start, TRANSFER_HEAD_LEN + len);
            let mut left = len;
            for piece in &mut sending.pieces {
                let taken = left.min(piece.len());
                // Sharing pays only for a slice of some size, since one write takes few of them.
                if taken >= 4096 {
                    self.output.append_shared(piece.split_to(taken));
                } else {
                    self.output.buffer().extend_from_slice(&piece[..taken]);
                    piece.advance(taken);
                }
                left -= taken;
            }
            self.output.count_delivery(TRANSFER_HEAD_LEN + len);
            self.window.count_sent();
            if let Some(Sending { lease: Some(lease), number, is_settled, .. }) =
                self.sending.take_if(|_| !has_more).map(|it| *it)
            {
                self.finish(number, lease, is_settled);
            }
        }
    }

    /// A settled message leaves its queue only now, so that none is lost that the client was never sent.
    #[inline(always)]
    fn finish(&mut self, number: u64, lease: Lease, is_settled: bool) {
        if is_settled {
            self.client.settle(lease, Outcome::Ack);
        } else {
            self.unsettled.push(number, lease);
        }
    }

    /// Sends what waits in a link, answers its flow, and brings the core's credit into line.
    #[inline]
    fn advance(&mut self, handle: u32, link: &mut OutgoingLink) -> Result<(), Fault> {
        while link.credit > 0
            && !self.is_blocked()
            && let Some(held) = link.held.pop_front()
        {
            self.send(handle, link, held)?;
        }
        let is_blocked = self.is_blocked();
        if link.drains && link.consumer.is_none() && link.held.is_empty() {
            link.give_up_credit();
        }
        // A flow must not overtake the frames of a delivery that it counts.
        if (link.owes_flow || (link.drains && link.credit == 0)) && self.sending.is_none() {
            let flow =
                LinkFlow { handle, delivery_count: link.delivery_count, credit: link.credit, drains: link.drains };
            self.window.write_flow(self.output.buffer(), Some(flow));
            (link.owes_flow, link.drains) = (false, link.drains && link.credit > 0);
        }
        let wanted = match link.credit {
            credit if credit == 0 || is_blocked => Credit::up_to(link.received),
            credit => Credit { total: link.received + u64::from(credit), drains: link.drains },
        };
        let is_used_up = |credit: Credit| credit.total <= link.received;
        if let Some(consumer) =
            link.consumer.filter(|_| wanted != link.granted && !(is_used_up(wanted) && is_used_up(link.granted)))
        {
            link.granted = wanted;
            self.client.set_credit(consumer, wanted);
        }
        Ok(())
    }
}

impl OutgoingLink {
    fn give_up_credit(&mut self) {
        self.delivery_count = self.delivery_count.wrapping_add(std::mem::take(&mut self.credit));
    }
}

impl Connection {
    /// Changes an outgoing link, and then sends what it can.
    #[inline(always)]
    pub(crate) fn advance(&mut self, id: LinkId, change: impl FnOnce(&mut OutgoingLink) -> Option<Held>) {
        let Some(session) = self.sessions.get_mut(&id.channel) else { return };
        session.mark_changed(&mut self.changed);
        let Session { window, links, next_delivery, unsettled, sending, stalled, counters, .. } = session;
        let Some(link) = links.get_mut(&id.handle).and_then(Link::as_outgoing_mut) else { return };
        let (client, output) = (&mut self.client, &mut self.output);
        let mut sender =
            Sender { client, output, max_frame: self.max_frame, window, next_delivery, unsettled, sending };
        let mut outcome = Ok(());
        if let Some(mut held) = change(link) {
            counters.delivered += u64::from(link.consumer.is_some());
            if link.credit > 0 && link.held.is_empty() && !sender.is_blocked() {
                outcome = sender.send(id.handle, link, held);
            } else {
                if let Held::Delivery(delivery) = &mut held {
                    sender.client.detach_delivery(delivery);
                }
                link.held.push_back(held);
            }
        }
        match outcome.and_then(|()| sender.advance(id.handle, link)) {
            Err(fault) => self.detach_with(id, &fault),
            Ok(()) if sender.is_blocked() && !std::mem::replace(&mut link.is_stalled, true) => {
                stalled.push_back(id.handle)
            }
            Ok(()) => {}
        }
    }

    #[inline(always)]
    pub(crate) fn deliver(&mut self, delivery: Delivery) {
        match self.consumers.get(&delivery.lease.consumer()) {
            Some(&id) => self.advance(id, |link| {
                link.received += 1;
                Some(Held::Delivery(delivery))
            }),
            // Its link has ended. The core has taken it back, unless an open transaction keeps the consumer.
            None => self.client.settle(delivery.lease, Outcome::Release),
        }
    }

    pub(crate) fn finish_drain(&mut self, consumer: ConsumerId, total: u64) {
        let Some(&id) = self.consumers.get(&consumer) else { return };
        self.advance(id, |link| {
            if link.granted == (Credit { total, drains: true }) {
                link.granted = Credit::up_to(link.received);
                if link.drains {
                    link.give_up_credit();
                }
            }
            None
        });
    }

    pub(crate) fn handle_flow(&mut self, channel: u16, flow: &Flow) {
        let Some(session) = self.sessions.get_mut(&channel) else { return };
        session.window.update(flow);
        match flow.link.map(|given| (given, session.links.get_mut(&given.handle))) {
            None if flow.wants_echo => session.window.write_flow(self.output.buffer(), None),
            None | Some((_, Some(Link::Detached))) => {}
            Some((given, None)) => return self.end_session(channel, Some(&unattached(given.handle))),
            Some((given, Some(Link::Incoming(link)))) => {
                if flow.wants_echo {
                    link.renew_credit(given.handle, &mut session.window, self.output.buffer());
                }
            }
            Some((given, Some(Link::Outgoing(link)))) => {
                link.credit = given.credit.saturating_sub(link.delivery_count.wrapping_sub(given.delivery_count));
                link.drains = given.drains;
                link.owes_flow |= flow.wants_echo;
                // Those that have waited for the window go first.
                if !std::mem::replace(&mut link.is_stalled, true) {
                    session.stalled.push_back(given.handle);
                }
                self.resume_stalled(channel);
                return self.advance(LinkId { channel, handle: given.handle }, |_| None);
            }
        }
        self.resume_stalled(channel);
    }

    /// Goes on with the unfinished message, and then with each link that has waited for the window.
    pub(crate) fn resume_stalled(&mut self, channel: u16) {
        while let Some(session) = self.sessions.get_mut(&channel) {
            let Session { window, next_delivery, unsettled, sending, stalled, .. } = session;
            let (client, output) = (&mut self.client, &mut self.output);
            let mut sender =
                Sender { client, output, max_frame: self.max_frame, window, next_delivery, unsettled, sending };
            sender.send_frames();
            let Some(handle) = stalled.pop_front_if(|_| !sender.is_blocked()) else { return };
            self.advance(LinkId { channel, handle }, |link| {
                link.is_stalled = false;
                None
            });
        }
    }
}
