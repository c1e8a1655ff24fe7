//! Turning the core's events into frames.

use std::ops::Range;
use std::task::{Context, Waker};

use amq_protocol::protocol::{AMQPClass, basic, connection};
use crossdock_core::{Broker, ConsumerId, Delivery, Event, Fetched, Parts};

use crate::channel::{Channel, Mode};
use crate::codec::content::send_content;
use crate::codec::frame::{self, BASIC, DELIVER, METHOD};
use crate::confirms::channel_of;
use crate::connection::Connection;
use crate::dialect::{self, DIALECT};
use crate::fault::{Code, Fault};

impl Connection {
    pub(crate) fn write_events(&mut self, events: &mut Vec<Event>) -> Result<(), Fault> {
        for event in events.drain(..) {
            match event {
                Event::Delivery(delivery) => self.deliver(&delivery),
                Event::Confirmed(tokens) => self.confirm_publishes(tokens, true),
                Event::Refused(token) => self.confirm_publishes(token..token + 1, false),
                Event::Cancelled(consumer) => self.notify_cancel(consumer),
                Event::TimedOut(consumer, millis) => self.time_out(consumer, millis)?,
                Event::Blocked if self.tuning.wants_blocked_notify => {
                    let blocked = connection::Blocked { reason: self.client.blocked_reason().into() };
                    self.send(0, &AMQPClass::Connection(connection::AMQPMethod::Blocked(blocked)));
                }
                Event::Unblocked if self.tuning.wants_blocked_notify => {
                    self.send(0, &AMQPClass::Connection(connection::AMQPMethod::Unblocked(connection::Unblocked {})));
                }
                Event::Evicted(reason) => return Err(Code::ConnectionForced.because(reason)),
                _ => {}
            }
        }
        Ok(())
    }

    /// Handles the events that are there now. The driver polls again afterwards, with its own waker.
    pub(crate) fn drain_events(&mut self) -> Result<(), Fault> {
        let mut events = Vec::new();
        self.client.pause_deliveries(true);
        let _ = self.client.poll_events(&mut Context::from_waker(Waker::noop()), &mut events);
        self.write_events(&mut events)
    }

    #[inline]
    fn deliver(&mut self, delivery: &Delivery) {
        // Without a subscription its channel has closed, and the core has taken the message back.
        let Some(subscription) = self.subscriptions.get(&delivery.lease.consumer()) else { return };
        let Some(channel) = self.channels.find(subscription.channel) else { return };
        let parts = delivery.message.parts();
        let tag = channel.tag(delivery, subscription.auto_ack);
        if subscription.auto_ack {
            channel.counters.delivered_auto_ack += 1;
        } else {
            channel.counters.delivered += 1;
        }
        let before = self.output.len();
        let out = self.output.buffer();
        frame::write(out, METHOD, subscription.channel, |out| {
            frame::write_method_id(out, DELIVER);
            frame::write_short_string(out, subscription.tag.as_bytes());
            write_route(out, tag, delivery, &parts);
        });
        let properties = |out: &mut _| write_properties(out, delivery, &parts, self.client.broker());
        send_content(
            &mut self.output,
            subscription.channel,
            self.tuning.frame_max,
            properties,
            (&delivery.message, parts.body),
        );
        let written = self.output.len() - before;
        self.output.count_delivery(written);
    }

    pub(crate) fn send_fetched(&mut self, number: u16, fetched: &Fetched, auto_ack: bool) -> Result<(), Fault> {
        const GET_OK: (u16, u16) = (BASIC, 71);
        let delivery = &fetched.delivery;
        let channel = self.channels.get(number)?;
        let parts = delivery.message.parts();
        let tag = channel.tag(delivery, auto_ack);
        if auto_ack {
            channel.counters.fetched_auto_ack += 1;
        } else {
            channel.counters.fetched += 1;
        }
        let out = self.output.buffer();
        frame::write(out, METHOD, number, |out| {
            frame::write_method_id(out, GET_OK);
            write_route(out, tag, delivery, &parts);
            out.extend(u32::try_from(fetched.remaining).unwrap_or(u32::MAX).to_be_bytes());
        });
        let properties = |out: &mut _| write_properties(out, delivery, &parts, self.client.broker());
        send_content(&mut self.output, number, self.tuning.frame_max, properties, (&delivery.message, parts.body));
        Ok(())
    }

    fn confirm_publishes(&mut self, tokens: Range<u64>, is_ack: bool) {
        if let Some(Channel { mode: Mode::Confirming(confirms), .. }) = self.channels.find(channel_of(tokens.start)) {
            confirms.answer(tokens, is_ack, self.output.buffer());
        }
    }

    fn notify_cancel(&mut self, consumer: ConsumerId) {
        if let Some(ended) = self.remove_consumer(consumer).filter(|_| self.tuning.wants_cancel_notify) {
            let cancel = basic::Cancel { consumer_tag: ended.tag.as_str().into(), nowait: true };
            self.send(ended.channel, &AMQPClass::Basic(basic::AMQPMethod::Cancel(cancel)));
        }
    }

    fn time_out(&mut self, consumer: ConsumerId, millis: u64) -> Result<(), Fault> {
        let subscribed = self.subscriptions.get(&consumer).map(|subscription| subscription.channel);
        let Some(number) = subscribed.or_else(|| self.channels.holding_for(consumer)) else { return Ok(()) };
        let reason = format!(
            "delivery acknowledgement on channel {number} timed out. Timeout value used: {millis} ms. Acknowledge sooner, \
             or raise x-consumer-timeout"
        );
        self.close_channel_with(number, Code::PreconditionFailed.because(reason))
    }
}

impl Channel {
    /// Gives a delivery the next tag, and keeps its lease if it is to be acknowledged.
    #[inline]
    fn tag(&mut self, delivery: &Delivery, auto_ack: bool) -> u64 {
        self.last_tag += 1;
        self.counters.redelivered += u64::from(delivery.redelivered);
        if !auto_ack {
            self.unacked.push(self.last_tag, delivery.lease);
        }
        self.last_tag
    }
}

/// The fields that `basic.deliver` and `basic.get-ok` share.
#[inline(always)]
fn write_route(out: &mut Vec<u8>, tag: u64, delivery: &Delivery, parts: &Parts<'_>) {
    out.extend_from_slice(&tag.to_be_bytes());
    out.push(delivery.redelivered.into());
    frame::write_short_string(out, parts.exchange);
    frame::write_short_string(out, parts.routing_key);
}

#[inline(always)]
pub(crate) fn write_properties(out: &mut Vec<u8>, delivery: &Delivery, parts: &Parts<'_>, broker: &Broker) {
    if parts.dialect != DIALECT {
        dialect::write_converted(parts, broker.delivered_properties(delivery), out);
    } else if delivery.may_have_added_headers() {
        dialect::write_amended(parts, &delivery.added_headers(), out);
    } else {
        out.extend_from_slice(parts.properties);
    }
}
