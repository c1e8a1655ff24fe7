//! Sorting frames by channel and method, and opening and closing channels.
//!
//! Publishes and acks are handled where they lie in the input, without waiting or allocating. Every other method
//! becomes a [`Call`].

use amq_protocol::protocol::{AMQPClass, access, channel, connection};
use crossdock_core::{End, Protocol, Step};

use crate::channel::Channel;
use crate::codec::frame::{ACK, BODY, Frame, HEADER, HEARTBEAT, METHOD, NACK, PUBLISH, QOS, REJECT};
use crate::connection::Connection;
use crate::fault::{Code, Fault};

const CHANNEL_OPEN: (u16, u16) = (20, 10);
const CHANNEL_CLOSE: (u16, u16) = (20, 40);
const CHANNEL_CLOSE_OK: (u16, u16) = (20, 41);

/// A decoded method whose handling may have to wait.
pub(crate) struct Call {
    channel: u16,
    id: (u16, u16),
    method: AMQPClass,
}

impl Connection {
    /// Handles frames from the front of `input`, up to the first that is a call.
    pub(crate) fn handle_frames(&mut self, input: &mut &[u8]) -> Result<Step<Box<Call>>, Fault> {
        self.submit_undecided()?;
        while self.accepts_input(input) {
            let Some((frame, rest)) = Frame::split(input, self.tuning.frame_max)? else { return Ok(Step::NeedsInput) };
            *input = rest;
            match self.handle_frame(frame, input) {
                Ok(None) => {}
                Ok(Some(call)) => return Ok(Step::Run(call)),
                Err(fault) => {
                    let method = if frame.kind == METHOD { frame.method_id() } else { PUBLISH };
                    self.close_channel_with(frame.channel, fault.caused_by(method))?;
                }
            }
        }
        Ok(Step::Paused)
    }

    #[inline]
    fn handle_frame(&mut self, frame: Frame<'_>, following: &mut &[u8]) -> Result<Option<Box<Call>>, Fault> {
        let Some(channel) = self.channels.find(frame.channel).filter(|channel| !channel.closing) else {
            return self.handle_frame_without_channel(frame);
        };
        match (frame.kind, channel.partial.is_some()) {
            (METHOD, false) => match frame.method_id() {
                PUBLISH => self.begin_publish(frame, following)?,
                ACK | NACK | REJECT => self.handle_settlement(frame)?,
                _ => return call(frame),
            },
            (HEADER | BODY, true) => self.continue_publish(frame)?,
            (METHOD, true) => return Err(Code::UnexpectedFrame.because("expected the rest of a message, got a method")),
            (HEARTBEAT, _) => return Err(Code::UnexpectedFrame.because("a heartbeat belongs on channel 0")),
            _ => return Err(Code::UnexpectedFrame.because("expected a method, got content without basic.publish")),
        }
        Ok(None)
    }

    fn handle_frame_without_channel(&mut self, frame: Frame<'_>) -> Result<Option<Box<Call>>, Fault> {
        let number = frame.channel;
        let id = (frame.kind == METHOD).then(|| frame.method_id());
        match (number, self.channels.find(number).is_some(), id) {
            (0, _, Some(_)) | (_, false, Some(CHANNEL_OPEN)) => return call(frame),
            (0, _, None) if frame.kind == HEARTBEAT => {}
            (0, _, None) => return Err(Code::UnexpectedFrame.because("content cannot be sent on channel 0")),
            // Both sides closed at once. The channel is free when the client has answered too.
            (_, true, Some(CHANNEL_CLOSE)) => {
                self.send(number, &AMQPClass::Channel(channel::AMQPMethod::CloseOk(channel::CloseOk {})))
            }
            (_, true, Some(CHANNEL_CLOSE_OK)) => drop(self.channels.set(number, None)),
            (_, false, Some(CHANNEL_CLOSE_OK)) => {}
            (_, true, Some(CHANNEL_OPEN)) => {
                return Err(Code::ChannelError.because("answer channel.close before opening the channel again"));
            }
            (_, true, _) => {}
            (_, false, _) => return self.channels.get(number).map(|_| None),
        }
        Ok(None)
    }

    pub(crate) async fn handle_call(&mut self, call: Box<Call>) -> Result<(), End<Fault>> {
        let Call { channel, id, method } = *call;
        // A consumer timeout may have closed the channel since the frame was read.
        if id != CHANNEL_CLOSE && self.channels.find(channel).is_some_and(|open| open.closing) {
            return Ok(());
        }
        let answer = match (channel, method) {
            (0, AMQPClass::Connection(method)) => return self.handle_connection_method(method).await,
            (0, _) => Err(Code::ChannelError.because("only connection methods belong on channel 0")),
            (_, AMQPClass::Connection(_)) => {
                Err(Code::CommandInvalid.because("connection methods belong on channel 0"))
            }
            (_, AMQPClass::Channel(method)) => {
                self.handle_channel_method(channel, method).map(|ok| Some(AMQPClass::Channel(ok)))
            }
            (_, AMQPClass::Access(_)) => {
                Ok(Some(AMQPClass::Access(access::AMQPMethod::RequestOk(access::RequestOk {}))))
            }
            (_, AMQPClass::Exchange(method)) => {
                self.handle_exchange_method(method).await.map(|ok| ok.map(AMQPClass::Exchange))
            }
            (_, AMQPClass::Queue(method)) => {
                self.handle_queue_method(channel, method).await.map(|ok| ok.map(AMQPClass::Queue))
            }
            (_, AMQPClass::Basic(method)) => {
                self.handle_basic_method(channel, method).await.map(|ok| ok.map(AMQPClass::Basic))
            }
            (_, AMQPClass::Tx(method)) => {
                self.handle_tx_method(channel, method).await.map(|ok| Some(AMQPClass::Tx(ok)))
            }
            (_, AMQPClass::Confirm(method)) => {
                self.handle_confirm_method(channel, method).map(|ok| ok.map(AMQPClass::Confirm))
            }
        };
        match answer {
            Ok(Some(answer)) => self.send(channel, &answer),
            Ok(None) => {}
            Err(fault) => self.close_channel_with(channel, fault.caused_by(id))?,
        }
        Ok(())
    }

    async fn handle_connection_method(&mut self, method: connection::AMQPMethod) -> Result<(), End<Fault>> {
        match method {
            connection::AMQPMethod::Close(_) => {
                self.drain_events()?;
                Err(End::Closed)
            }
            connection::AMQPMethod::UpdateSecret(update) => {
                let renewed = self.client.update_secret(update.new_secret.as_bytes()).await;
                renewed.map_err(|error| Code::NotAllowed.because(format!("the new secret is refused: {error}")))?;
                let answer = connection::AMQPMethod::UpdateSecretOk(connection::UpdateSecretOk {});
                self.send(0, &AMQPClass::Connection(answer));
                Ok(())
            }
            // RabbitMQ's clients may tell a broker that they are blocked. It changes nothing.
            connection::AMQPMethod::Blocked(_) | connection::AMQPMethod::Unblocked(_) => Ok(()),
            _ => Err(Code::CommandInvalid.because("the connection is already open").into()),
        }
    }

    fn handle_channel_method(
        &mut self,
        number: u16,
        method: channel::AMQPMethod,
    ) -> Result<channel::AMQPMethod, Fault> {
        use channel::AMQPMethod as Method;
        match method {
            Method::Open(_) if number > self.tuning.channel_max => Err(Code::NotAllowed
                .because(format!("channel {number} is above channel_max ({})", self.tuning.channel_max))),
            Method::Open(_) if self.channels.find(number).is_some() => {
                Err(Code::ChannelError.because("second 'channel.open' seen"))
            }
            Method::Open(_) => {
                let listing = self.client.open_channel(number).map_err(|error| Code::NotAllowed.because(error))?;
                self.channels.set(number, Some(Channel { listing: Some(listing), ..Channel::default() }));
                Ok(Method::OpenOk(channel::OpenOk {}))
            }
            Method::Close(_) => {
                self.drain_events()?;
                self.release_channel(number, None);
                Ok(Method::CloseOk(channel::CloseOk {}))
            }
            Method::Flow(channel::Flow { active: true }) => Ok(Method::FlowOk(channel::FlowOk { active: true })),
            Method::Flow(_) => Err(Code::NotImplemented.because("active=false")),
            _ => Err(not_for_servers()),
        }
    }

    /// Closes the channel, or passes the fault on if it concerns the whole connection.
    pub(crate) fn close_channel_with(&mut self, number: u16, fault: Fault) -> Result<(), Fault> {
        if number == 0 || !fault.is_channel_error() {
            return Err(fault);
        }
        self.client.log_error("closing an AMQP channel", format_args!("channel {number}: {}", fault.text()));
        self.release_channel(number, Some(Channel { closing: true, ..Channel::default() }));
        self.send(number, &fault.channel_close());
        Ok(())
    }

    /// Ends a channel's consumers and requeues what it holds.
    fn release_channel(&mut self, number: u16, successor: Option<Channel>) {
        let Some(channel) = self.channels.set(number, successor) else { return };
        self.partial_bytes -= channel.partial.as_ref().map_or(0, |partial| partial.size());
        for consumer in channel.consumers.values() {
            self.subscriptions.remove(consumer);
        }
        self.client.cancel_and_requeue(&channel.lease_holders());
    }
}

fn call(frame: Frame<'_>) -> Result<Option<Box<Call>>, Fault> {
    let id = frame.method_id();
    let method = frame.method()?;
    // amq-protocol does not decode `prefetch_size`, so it is checked in the payload.
    if id == QOS && frame.payload.get(4..8) != Some(&[0; 4]) {
        return Err(Code::NotImplemented.because("prefetch_size must be 0: limit the count instead"));
    }
    Ok(Some(Box::new(Call { channel: frame.channel, id, method })))
}

pub(crate) fn not_for_servers() -> Fault {
    Code::CommandInvalid.because("only a server sends this method")
}
