//! The client's side of AMQP, for links to other brokers.
//!
//! General client libraries decode keys and properties as UTF-8, and guess which message a `basic.return` is about. A
//! link must pass on any message byte for byte, and know exactly which have arrived.

mod confirms;
mod handshake;
mod message;
mod task;
mod unread;

use std::sync::Arc;
use std::task::{Context, Poll, ready};

use amq_protocol::protocol::{AMQPClass, basic};
use amq_protocol::types::FieldTable;
use amq_protocol::uri::AMQPUri;
use crossdock_core::{ErrorKind, MemoryBudget, Table, Transport};
use tokio::sync::{mpsc, oneshot};

pub use self::message::Message;
use self::task::{Command, Task};
use self::unread::Unread;
use crate::codec::frame;
pub use crate::dialect::Property;

/// Events that may wait for the caller, which is more than any prefetch allows. Beyond it the connection is closed.
const MAX_EVENTS: usize = 1 << 18;

/// A connection's two channels. One that the broker closes is opened again.
#[derive(Clone, Copy, PartialEq)]
pub enum Channel {
    /// For publishing and consuming, in confirm mode.
    Messages = 1,
    /// For declarations, since one that fails closes its channel.
    Declarations = 2,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The broker has closed the channel or the connection.
    #[error("{text}")]
    Refused { code: u16, text: String },
    #[error("{0}")]
    Lost(String),
}

impl Error {
    /// What a crossdock at the far end would have called it.
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::Refused { code: 403, .. } => ErrorKind::Forbidden,
            Self::Refused { code: 404, .. } => ErrorKind::NotFound,
            Self::Refused { code: 405, .. } => ErrorKind::Locked,
            Self::Refused { code: 406, .. } => ErrorKind::Invalid,
            Self::Refused { code: 320, .. } | Self::Lost(_) => ErrorKind::Unavailable,
            Self::Refused { .. } => ErrorKind::Internal,
        }
    }

    fn lost() -> Self {
        Self::Lost("the connection is lost".into())
    }
}

/// What the broker says of a published message.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Confirm {
    Ack,
    Nack,
    /// It was mandatory, and found no queue.
    Returned,
}

pub enum Event {
    /// A message and its delivery tag.
    Delivery(u64, Message),
    /// The answer to the message that was published with this token.
    Confirm(u64, Confirm),
    /// The broker has ended a consumer.
    Cancelled,
    /// The broker has stopped reading for this reason, or with `None` reads again.
    Blocked(Option<String>),
    /// The channel for messages has lost its consumers and deliveries, and no more confirms come for what was sent.
    ChannelClosed(Error),
}

/// An open connection. A task of its own keeps it alive, and closes it when this is dropped.
pub struct Connection {
    commands: mpsc::UnboundedSender<Command>,
    events: mpsc::Receiver<Event>,
    unread: Unread,
    end: oneshot::Receiver<Error>,
    /// How often the channel for messages has closed, as far as the caller knows. What it sends before it has learnt
    /// of a close is dropped, since its tags would mean other messages by then.
    epoch: u64,
    frame_max: usize,
    server_properties: Table,
}

impl Connection {
    /// Logs in over `transport`. `name` is what the broker's operators see the connection as.
    pub async fn open(
        transport: Box<dyn Transport>,
        uri: &AMQPUri,
        name: &str,
        budget: &MemoryBudget,
    ) -> Result<Self, Error> {
        let opened = handshake::open(transport, uri, name).await?;
        let (commands, command_receiver) = mpsc::unbounded_channel();
        let (event_sender, events) = mpsc::channel(MAX_EVENTS);
        let (end_sender, end) = oneshot::channel();
        let unread = Unread::new(budget);
        let task = Task::new(
            opened.socket,
            opened.frame_max,
            opened.heartbeat,
            command_receiver,
            event_sender,
            unread.clone(),
        );
        tokio::spawn(task.run(end_sender));
        Ok(Self {
            commands,
            events,
            unread,
            end,
            epoch: 0,
            frame_max: opened.frame_max,
            server_properties: opened.properties,
        })
    }

    pub fn server_properties(&self) -> &Table {
        &self.server_properties
    }

    pub fn is_open(&self) -> bool {
        !self.commands.is_closed()
    }

    /// Whether it has stopped reading until deliveries are taken. A [call](Self::call) should wait for that, since its
    /// answer comes behind all that the far end has sent.
    pub fn is_backed_up(&self) -> bool {
        self.unread.is_full()
    }

    /// Sends a method and waits for its answer.
    pub async fn call(&mut self, channel: Channel, method: AMQPClass) -> Result<AMQPClass, Error> {
        let (reply, answer) = oneshot::channel();
        let _ = self.commands.send(Command::Call { epoch: self.epoch, channel, method, reply });
        let (outcome, epoch) = answer.await.map_err(|_| Error::lost())?;
        self.epoch = epoch;
        outcome
    }

    /// Publishes a message, whose [`Event::Confirm`] will have `token`. Fails only if `frame_max` is too small for it.
    pub fn publish(&mut self, message: &Arc<Message>, mandatory: bool, token: u64) -> Result<(), Error> {
        let limit = self.frame_max - frame::OVERHEAD - 12;
        if message.properties.len() > limit {
            let text = format!("its properties exceed the {limit} bytes that frame_max leaves for them");
            return Err(Error::Refused { code: 406, text });
        }
        let _ = self.commands.send(Command::Publish { epoch: self.epoch, message: message.clone(), mandatory, token });
        Ok(())
    }

    pub fn acknowledge(&mut self, delivery_tag: u64, multiple: bool) {
        let _ = self.commands.send(Command::Ack { epoch: self.epoch, ack: basic::Ack { delivery_tag, multiple } });
    }

    /// Fails once the connection has ended, and all its events are taken.
    pub fn poll_event(&mut self, cx: &mut Context<'_>) -> Poll<Result<Event, Error>> {
        let Some(event) = ready!(self.events.poll_recv(cx)) else {
            return Poll::Ready(Err(self.end.try_recv().unwrap_or_else(|_| Error::lost())));
        };
        if let Event::Delivery(_, message) = &event {
            self.unread.remove(message.size());
        }
        self.epoch += u64::from(matches!(event, Event::ChannelClosed(_)));
        Poll::Ready(Ok(event))
    }
}

/// Arguments as a method has them.
pub fn field_table(arguments: Table) -> FieldTable {
    crate::codec::table::for_method(arguments)
}
