//! A client that has logged in: what its frames and the broker's events mean.

use std::future::poll_fn;
use std::mem;
use std::task::{Context, Poll, ready};

use base64::Engine;
use crossdock_core::{Client, Event, Output};

use crate::connection::End;
use crate::deliver::LastRoute;
use crate::fault::{Fault, Result};
use crate::frame::{Command, Frame};
use crate::queues::Declared;
use crate::receipts::Receipts;
use crate::send::Target;
use crate::subscriptions::Subscriptions;
use crate::transaction::Transactions;
use crate::version::Version;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Handled {
    Done,
    /// The frame is for [`Session::handle_slowly`].
    NotYet,
}

pub(crate) struct Session {
    pub client: Client,
    pub output: Output,
    pub version: Version,
    /// Random. It starts every message id, so that an id from another connection settles nothing here.
    pub id: String,
    pub receipts: Receipts,
    pub subscriptions: Subscriptions,
    pub transactions: Transactions,
    pub declared: Declared,
    pub target: Target,
    pub last_route: LastRoute,
    /// For the properties of the message being sent.
    pub scratch: Vec<u8>,
    events: Vec<Event>,
}

impl Session {
    pub(crate) fn new(client: Client, version: Version) -> Self {
        let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
        Self {
            transactions: Transactions::new(client.broker().options().max_message_size),
            client,
            output: Output::default(),
            version,
            id: base64::engine::general_purpose::URL_SAFE_NO_PAD.encode((high ^ low).to_le_bytes()),
            receipts: Receipts::default(),
            subscriptions: Subscriptions::default(),
            declared: Declared::default(),
            target: Target::default(),
            last_route: LastRoute::default(),
            scratch: Vec::new(),
            events: Vec::new(),
        }
    }

    #[inline]
    pub(crate) fn takes_input(&self) -> bool {
        !self.client.is_throttled() && !self.output.is_overflowing() && !self.receipts.is_full()
    }

    /// Frees what an idle connection does not need.
    pub(crate) fn rest(&mut self) {
        (self.events, self.scratch) = (Vec::new(), Vec::new());
        self.receipts.rest();
    }

    #[inline]
    pub(crate) fn handle(&mut self, frame: &Frame<'_>) -> Result<Handled> {
        let outcome = match frame.command {
            Command::Send => return self.send(frame).map_err(|fault| answering(fault, frame)),
            Command::Ack | Command::Nack => self.acknowledge(frame),
            Command::Begin => self.transactions.begin(frame),
            Command::Abort => self.transactions.end(frame).map(drop),
            Command::Connect | Command::Stomp => {
                Err(Fault::new("Illegal command", "this client has already logged in"))
            }
            Command::Subscribe | Command::Unsubscribe | Command::Commit | Command::Disconnect => {
                return Ok(Handled::NotYet);
            }
        };
        self.answer(frame, outcome).map(|()| Handled::Done)
    }

    pub(crate) async fn handle_slowly(&mut self, frame: &Frame<'_>) -> std::result::Result<(), End> {
        let outcome = match frame.command {
            Command::Send => return Ok(self.prepare_and_send(frame).await.map_err(|fault| answering(fault, frame))?),
            Command::Subscribe => self.subscribe(frame).await,
            Command::Unsubscribe => self.unsubscribe(frame).await,
            Command::Commit => self.commit(frame).await,
            Command::Disconnect => {
                self.wind_down().await?;
                let synced = if frame.get("receipt").is_some() { self.client.sync().await } else { Ok(()) };
                self.answer(frame, synced.map_err(Fault::from))?;
                return Err(End::Disconnected);
            }
            _ => return Ok(self.handle(frame).map(drop)?),
        };
        Ok(self.answer(frame, outcome)?)
    }

    #[inline]
    pub(crate) fn answer(&mut self, frame: &Frame<'_>, outcome: Result<()>) -> Result<()> {
        outcome.map_err(|fault| answering(fault, frame))?;
        if let Some(id) = frame.get("receipt") {
            self.receipts.send(&id, self.version, &mut self.output);
        }
        Ok(())
    }

    /// Ready whenever there was news.
    pub(crate) fn poll_events(&mut self, cx: &mut Context<'_>) -> Result<Poll<()>> {
        let mut events = mem::take(&mut self.events);
        let news = self.client.poll_events(cx, &mut events);
        // What follows a fault is still handled: a message that needs no acknowledgement exists nowhere else.
        let mut outcome = Ok(());
        for event in events.drain(..) {
            match event {
                Event::Delivery(delivery) => self.deliver(&delivery),
                other => outcome = outcome.and(self.handle_event(other)),
            }
        }
        self.events = events;
        self.receipts.release(self.version, &mut self.output).and(outcome).map(|()| news)
    }

    fn handle_event(&mut self, event: Event) -> Result<()> {
        match event {
            Event::Confirmed(tokens) => self.receipts.confirm(tokens),
            Event::Refused(token) => self.receipts.refuse(token),
            Event::Cancelled(consumer) => {
                let lost = self.lose(consumer, "its queue was deleted, or may no longer be read");
                lost.inspect_err(|_| self.client.mark_as_closed_by_broker())?;
            }
            Event::TimedOut(consumer, millis) => {
                self.lose(consumer, &format!("a message was not acknowledged within {millis} ms"))?;
            }
            Event::Evicted(reason) => return Err(Fault::new(Fault::FORCED, reason)),
            // STOMP has no word for being blocked. The client is just not read for a while.
            _ => {}
        }
        Ok(())
    }

    /// Ends all subscriptions, and waits until every receipt that is due is in the output.
    pub(crate) async fn wind_down(&mut self) -> Result<()> {
        self.client.flush();
        for consumer in self.subscriptions.end_all() {
            self.client.unsubscribe(consumer);
        }
        self.client.catch_up().await;
        poll_fn(|cx| {
            loop {
                let news = self.poll_events(cx)?;
                if self.receipts.is_empty() {
                    return Poll::Ready(Ok(()));
                }
                ready!(news);
            }
        })
        .await
    }
}

#[cold]
fn answering(fault: Fault, frame: &Frame<'_>) -> Fault {
    fault.with_header("receipt-id", frame.get("receipt").as_deref())
}
