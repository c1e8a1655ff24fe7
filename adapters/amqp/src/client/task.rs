//! The task of an outgoing connection. It goes on while its caller is busy, so that no heartbeat is missed.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};

use amq_protocol::protocol::{AMQPClass, basic, channel, confirm, connection};
use crossdock_core::{Heartbeat, HeartbeatEvent, Socket};
use tokio::sync::{mpsc, oneshot};

use super::confirms::Unconfirmed;
use super::unread::Unread;
use super::{Channel, Error, Event, Message};
use crate::close::{close_as_client, write_close_ok};
use crate::codec::content::{parse_header, write_content};
use crate::codec::frame::{self, BASIC, BODY, DELIVER, Frame, HEADER, HEARTBEAT_FRAME, METHOD, PUBLISH, Reader};
use crate::fault::Fault;

const RETURN: (u16, u16) = (BASIC, 50);
const GET_OK: (u16, u16) = (BASIC, 71);
const MESSAGES: u16 = Channel::Messages as u16;

/// The most that crossdock and RabbitMQ can be set to take.
const MAX_BODY: u64 = 512 << 20;

/// Brokers send a message's properties in one frame, whatever `frame_max` says.
const MAX_FRAME: usize = 16 << 20;

/// The answer to a call, and the epoch that its caller is in after it.
type Reply = oneshot::Sender<(Result<AMQPClass, Error>, u64)>;

pub(super) enum Command {
    Call { epoch: u64, channel: Channel, method: AMQPClass, reply: Reply },
    Publish { epoch: u64, message: Arc<Message>, mandatory: bool, token: u64 },
    Ack { epoch: u64, ack: basic::Ack },
}

/// A delivery or a return whose content is yet to come.
struct Incoming {
    /// The delivery tag. A return has none.
    tag: Option<u64>,
    message: Message,
    /// The size of the body, once the header has come.
    size: Option<usize>,
}

pub(super) struct Task {
    socket: Socket,
    frame_max: usize,
    heartbeat: Heartbeat,
    commands: mpsc::UnboundedReceiver<Command>,
    events: mpsc::Sender<Event>,
    unread: Unread,
    /// Each channel's unanswered calls, with their callers' epochs.
    calls: [VecDeque<(u64, Reply)>; 2],
    epoch: u64,
    unconfirmed: Unconfirmed,
    incoming: Option<Incoming>,
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        Self::Lost(format!("the far end has broken the protocol: {}", fault.text()))
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::Lost(format!("the connection is lost: {error}"))
    }
}

fn malformed() -> Error {
    Error::Lost("the far end has sent a malformed message".into())
}

impl Task {
    pub(super) fn new(
        socket: Socket,
        frame_max: usize,
        heartbeat: u16,
        commands: mpsc::UnboundedReceiver<Command>,
        events: mpsc::Sender<Event>,
        unread: Unread,
    ) -> Self {
        Self {
            socket,
            frame_max,
            heartbeat: crate::connection::heartbeat(heartbeat),
            commands,
            events,
            unread,
            calls: Default::default(),
            epoch: 0,
            unconfirmed: Unconfirmed::default(),
            incoming: None,
        }
    }

    pub(super) async fn run(mut self, end: oneshot::Sender<Error>) {
        self.open_channel(Channel::Messages);
        self.open_channel(Channel::Declarations);
        let Err(error) = poll_fn(|cx| self.poll(cx)).await;
        for (epoch, reply) in self.calls.iter_mut().flat_map(std::mem::take) {
            let _ = reply.send((Err(error.clone()), epoch));
        }
        let is_abandoned = end.send(error).is_err();
        let mut socket = self.socket;
        drop((self.commands, self.events));
        if is_abandoned {
            close_as_client(&mut socket).await;
        }
        socket.close().await;
    }

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<Infallible, Error>> {
        while let Poll::Ready(command) = self.commands.poll_recv(cx) {
            self.handle_command(command.ok_or_else(Error::lost)?);
        }
        while self.may_read(cx)?
            && let Poll::Ready(read) = self.socket.input.poll_fill(&mut *self.socket.transport, cx)?
        {
            if read == 0 {
                return Poll::Ready(Err(Error::lost()));
            }
            self.heartbeat.note_received();
            self.handle_input()?;
        }
        if !self.socket.output.is_empty() {
            self.heartbeat.note_sent();
        }
        while let Poll::Ready(event) = self.heartbeat.poll(cx) {
            match event {
                HeartbeatEvent::SendDue => self.socket.output.buffer().extend_from_slice(HEARTBEAT_FRAME),
                HeartbeatEvent::TimedOut => {
                    return Poll::Ready(Err(Error::Lost("the far end missed its heartbeats".into())));
                }
            }
        }
        let _ = self.socket.output.poll_flush(&mut *self.socket.transport, cx)?;
        Poll::Pending
    }

    fn may_read(&mut self, cx: &mut Context<'_>) -> Result<bool, Error> {
        if self.unread.has_room(cx.waker()) {
            return Ok(true);
        }
        // The silence is not the far end's.
        self.heartbeat.note_received();
        // A caller that waits for an answer takes no deliveries.
        let awaits_answer = self.calls.iter().any(|calls| !calls.is_empty());
        if awaits_answer && self.unread.is_overflowing() {
            return Err(Error::Lost("the prefetched messages do not fit into memory: lower the prefetch count".into()));
        }
        Ok(awaits_answer)
    }

    fn send(&mut self, channel: Channel, method: &AMQPClass) {
        frame::write_method(self.socket.output.buffer(), channel as u16, method);
    }

    /// Opens a channel without waiting: later methods may follow at once.
    fn open_channel(&mut self, channel: Channel) {
        self.send(channel, &AMQPClass::Channel(channel::AMQPMethod::Open(channel::Open {})));
        if channel == Channel::Messages {
            self.send(channel, &AMQPClass::Confirm(confirm::AMQPMethod::Select(confirm::Select { nowait: true })));
        }
    }

    fn calls(&mut self, channel: Channel) -> &mut VecDeque<(u64, Reply)> {
        &mut self.calls[channel as usize - 1]
    }

    fn handle_command(&mut self, command: Command) {
        match command {
            Command::Call { epoch, channel: Channel::Messages, reply, .. } if epoch != self.epoch => {
                let _ = reply.send((Err(Error::Lost("the far end has closed the channel".into())), epoch));
            }
            Command::Call { epoch, channel, method, reply } => {
                self.send(channel, &method);
                self.calls(channel).push_back((epoch, reply));
            }
            Command::Publish { epoch, .. } | Command::Ack { epoch, .. } if epoch != self.epoch => {}
            Command::Ack { ack, .. } => self.send(Channel::Messages, &AMQPClass::Basic(basic::AMQPMethod::Ack(ack))),
            Command::Publish { message, mandatory, token, .. } => {
                let out = self.socket.output.buffer();
                frame::write(out, METHOD, MESSAGES, |out| {
                    frame::write_method_id(out, PUBLISH);
                    out.extend([0, 0]);
                    frame::write_short_string(out, &message.exchange);
                    frame::write_short_string(out, &message.routing_key);
                    out.push(mandatory.into());
                });
                write_content(out, MESSAGES, self.frame_max, |out| out.extend(&message.properties), &message.body);
                self.unconfirmed.push(token, message);
            }
        }
    }

    fn handle_input(&mut self) -> Result<(), Error> {
        let mut input = std::mem::take(&mut self.socket.input);
        while let Some((frame, _)) = Frame::split(input.bytes(), MAX_FRAME)? {
            match (frame.kind, frame.channel) {
                (METHOD, MESSAGES) if matches!(frame.method_id(), DELIVER | RETURN) => {
                    self.incoming = Some(begin_content(frame).ok_or_else(malformed)?);
                }
                // The call is answered with no details, and the message follows as a delivery.
                (METHOD, MESSAGES) if frame.method_id() == GET_OK => {
                    self.incoming = Some(begin_content(frame).ok_or_else(malformed)?);
                    self.handle_method(MESSAGES, AMQPClass::Basic(basic::AMQPMethod::GetOk(Default::default())))?;
                }
                (METHOD, _) => self.handle_method(frame.channel, frame.method()?)?,
                (HEADER | BODY, _) => self.continue_content(frame)?,
                _ => {}
            }
            input.consume(frame.len());
        }
        self.socket.input = input;
        Ok(())
    }

    fn continue_content(&mut self, frame: Frame<'_>) -> Result<(), Error> {
        let incoming = self.incoming.as_mut().ok_or_else(malformed)?;
        match (frame.kind, incoming.size) {
            (HEADER, None) => {
                let (size, properties) = parse_header(frame.payload)?;
                if size > MAX_BODY {
                    return Err(malformed());
                }
                incoming.size = Some(size as usize);
                incoming.message.properties = properties.to_vec();
            }
            (BODY, Some(size)) if incoming.message.body.len() + frame.payload.len() <= size => {
                incoming.message.body.extend_from_slice(frame.payload);
            }
            _ => return Err(malformed()),
        }
        match self.incoming.take_if(|incoming| incoming.size == Some(incoming.message.body.len())) {
            Some(Incoming { tag: Some(tag), mut message, .. }) => {
                message.body.shrink_to_fit();
                self.unread.add(message.size());
                self.emit(Event::Delivery(tag, message))?;
            }
            Some(Incoming { tag: None, message, .. }) => self.unconfirmed.note_return(&message),
            None => {}
        }
        Ok(())
    }

    fn handle_method(&mut self, number: u16, method: AMQPClass) -> Result<(), Error> {
        let channel = if number == MESSAGES { Channel::Messages } else { Channel::Declarations };
        match method {
            AMQPClass::Connection(connection::AMQPMethod::Close(close)) => {
                write_close_ok(&mut self.socket);
                Err(Error::Refused { code: close.reply_code, text: close.reply_text.into() })
            }
            AMQPClass::Connection(connection::AMQPMethod::Blocked(blocked)) => {
                self.emit(Event::Blocked(Some(blocked.reason.into())))
            }
            AMQPClass::Connection(connection::AMQPMethod::Unblocked(_)) => self.emit(Event::Blocked(None)),
            AMQPClass::Channel(channel::AMQPMethod::Close(close)) => {
                self.reopen(channel, Error::Refused { code: close.reply_code, text: close.reply_text.into() })
            }
            AMQPClass::Basic(basic::AMQPMethod::Ack(ack)) => self.confirm(ack.delivery_tag, ack.multiple, true),
            AMQPClass::Basic(basic::AMQPMethod::Nack(nack)) => self.confirm(nack.delivery_tag, nack.multiple, false),
            AMQPClass::Basic(basic::AMQPMethod::Cancel(_)) => self.emit(Event::Cancelled),
            AMQPClass::Connection(_) | AMQPClass::Channel(_) | AMQPClass::Confirm(_) => Ok(()),
            answer => {
                if let Some((epoch, reply)) = self.calls(channel).pop_front() {
                    let _ = reply.send((Ok(answer), epoch));
                }
                Ok(())
            }
        }
    }

    /// Opens a channel that the broker has closed. The error goes to the call that caused it, or else becomes an event.
    fn reopen(&mut self, channel: Channel, error: Error) -> Result<(), Error> {
        self.send(channel, &AMQPClass::Channel(channel::AMQPMethod::CloseOk(channel::CloseOk {})));
        self.open_channel(channel);
        let is_for_messages = channel == Channel::Messages;
        let mut is_told = false;
        for (epoch, reply) in std::mem::take(self.calls(channel)) {
            is_told |= reply.send((Err(error.clone()), epoch + u64::from(is_for_messages))).is_ok();
        }
        if is_for_messages {
            self.epoch += 1;
            self.unconfirmed = Unconfirmed::default();
            self.incoming = None;
            if !is_told {
                self.emit(Event::ChannelClosed(error))?;
            }
        }
        Ok(())
    }

    fn confirm(&mut self, number: u64, multiple: bool, is_ack: bool) -> Result<(), Error> {
        for (token, confirm) in self.unconfirmed.confirm(number, multiple, is_ack) {
            self.emit(Event::Confirm(token, confirm))?;
        }
        Ok(())
    }

    fn emit(&mut self, event: Event) -> Result<(), Error> {
        match self.events.try_send(event) {
            Err(mpsc::error::TrySendError::Full(_)) => Err(Error::Lost("the far end sends more than was asked".into())),
            _ => Ok(()),
        }
    }
}

/// Reads `basic.deliver`, `basic.get-ok` or `basic.return`, whose keys need not be text.
fn begin_content(frame: Frame<'_>) -> Option<Incoming> {
    let mut reader = Reader(frame.payload.get(4..)?);
    let mut message = Message::default();
    let mut tag = None;
    if frame.method_id() == DELIVER {
        let _consumer_tag = reader.short_string()?;
    }
    if frame.method_id() != RETURN {
        tag = Some(u64::from_be_bytes(reader.array()?));
        message.redelivered = reader.byte()? != 0;
    } else {
        let _code_and_text = (reader.take(2)?, reader.short_string()?);
    }
    message.exchange = reader.short_string()?.to_vec();
    message.routing_key = reader.short_string()?.to_vec();
    if frame.method_id() == GET_OK {
        let _remaining = reader.take(4)?;
    }
    reader.finish(Incoming { tag, message, size: None })
}
