//! SUBSCRIBE and UNSUBSCRIBE.

use std::borrow::Cow;
use std::future::poll_fn;
use std::task::Poll;

use crossdock_core::{ConsumeOptions, ConsumerId, DeleteIf, SeqMap};

use crate::codec::encode;
use crate::codec::frame::Frame;
use crate::connection::Connection;
use crate::destination::{Destination, TEMP_QUEUE};
use crate::fault::{Fault, Result, quoted};
use crate::subscriptions::{AckMode, Subscription};
use crate::{declare, durable};

/// A subscription that is about to be made.
struct NewSubscription<'a> {
    id: &'a [u8],
    /// False if the destination stands in for the id.
    id_was_given: bool,
    number: u64,
    mode: AckMode,
    options: ConsumeOptions,
}

impl Connection {
    pub(crate) async fn subscribe(&mut self, frame: &Frame<'_>) -> Result<()> {
        let header = frame.require("destination")?;
        let destination = Destination::parse(&header)?;
        let id = subscription_id(frame)?;
        let modes =
            [("auto", AckMode::Auto), ("client", AckMode::Cumulative), ("client-individual", AckMode::Individual)];
        let mode = |text: &str| modes.iter().find(|(name, _)| *name == text).map(|&(_, mode)| mode);
        let mode = frame.read("ack", "auto, client or client-individual", mode)?.unwrap_or(AckMode::Auto);
        let mut new = self.new_subscription(&id, mode)?;
        new.id_was_given = frame.get("id").is_some();
        new.options.prefetch =
            frame.read("prefetch-count", "a whole number", |text| text.trim().parse().ok())?.unwrap_or(0);
        new.options.read_arguments(&declare::consumer_arguments(frame)?)?;
        match destination {
            Destination::Queue(name) => {
                let is_known = self.declared.contains(&name) && !declare::describes_queue(frame);
                if !is_known || self.client.find_queue(&name).await.is_err() {
                    self.declare_queue(&name, frame).await?;
                }
                self.consume(&name, false, new).await
            }
            Destination::ExistingQueue(name) => self.consume(&name, false, new).await,
            Destination::Exchange { name, key } => self.subscribe_to_exchange(&name, &key, frame, new).await,
        }
    }

    fn new_subscription<'a>(&mut self, id: &'a [u8], mode: AckMode) -> Result<NewSubscription<'a>> {
        let mut options = ConsumeOptions::default();
        options.name = format!("T_{}", String::from_utf8_lossy(id));
        options.auto_ack = mode == AckMode::Auto;
        Ok(NewSubscription { id, id_was_given: true, number: self.subscriptions.next_number(id)?, mode, options })
    }

    async fn subscribe_to_exchange(
        &mut self,
        exchange: &str,
        key: &str,
        frame: &Frame<'_>,
        new: NewSubscription<'_>,
    ) -> Result<()> {
        let (name, shared) = if declare::is_durable_subscription(frame)? {
            let found = self.find_durable_queue(exchange, key, &frame.require("id")?).await?;
            (found.name, found.shared.filter(|_| frame.get("x-queue-name").is_none()))
        } else {
            let id = format!("{}.{}", self.session_id, new.number);
            (declare::subscription_queue_name(&[key.as_bytes(), id.as_bytes()]), None)
        };
        let queue = self.client.declare_queue(declare::for_subscription(frame, name)?).await?;
        let outcome = match self.client.bind(durable::binding(exchange, key, &queue.name)).await {
            Ok(_) => {
                if let Some(shared) = &shared {
                    self.leave_shared_queue(exchange, key, shared, &queue.name).await?;
                }
                self.consume(&queue.name, true, new).await
            }
            Err(error) => Err(error.into()),
        };
        if outcome.is_err() && queue.created {
            let only_if = DeleteIf { unused: true, empty: shared.is_some() };
            let _ = self.client.delete_queue(&queue.name, only_if).await;
        }
        outcome
    }

    /// `address` starts with `/temp-queue/`, and becomes the id of the subscription.
    pub(crate) async fn subscribe_to_replies(&mut self, address: &[u8]) -> Result<()> {
        let new = self.new_subscription(address, AckMode::Auto)?;
        let queue = self.client.declare_reply_queue().await?;
        self.consume(&queue, true, new).await
    }

    async fn consume(&mut self, queue: &str, owns_queue: bool, new: NewSubscription<'_>) -> Result<()> {
        let NewSubscription { id, id_was_given, number, mode, options } = new;
        let consumer = self.client.subscribe(queue, options).await?;
        let mut preamble = b"MESSAGE\n".to_vec();
        if id_was_given {
            encode::header(&mut preamble, self.version, b"subscription", id);
        }
        preamble.extend_from_slice(b"message-id:");
        let message_id_at = preamble.len();
        preamble.extend_from_slice(format!("{}.{number}.", self.session_id).as_bytes());
        let subscription = Subscription {
            id: id.into(),
            number,
            queue: queue.into(),
            owns_queue,
            mode,
            preamble,
            message_id_at,
            delivered: 0,
            unacked: SeqMap::default(),
            has_ended: false,
        };
        self.subscriptions.insert(consumer, subscription);
        Ok(())
    }

    pub(crate) async fn unsubscribe(&mut self, frame: &Frame<'_>) -> Result<()> {
        let id = subscription_id(frame)?;
        let is_durable = declare::is_durable_subscription(frame)?;
        let Some((consumer, subscription)) = self.subscriptions.end(&id) else {
            return Err(Fault::new("No subscription found", format!("there is no subscription {}", quoted(&id))));
        };
        let queue_to_delete = (is_durable && subscription.owns_queue).then(|| subscription.queue.clone());
        self.client.unsubscribe(consumer);
        // Deliveries that are already on their way go out before the receipt.
        self.client.catch_up().await;
        let _ = poll_fn(|cx| Poll::Ready(self.poll_events(cx))).await?;
        self.client.flush();
        self.subscriptions.remove_if_finished(consumer);
        if let Some(queue) = queue_to_delete {
            self.client.delete_queue(&queue, DeleteIf::default()).await?;
        }
        Ok(())
    }

    /// The broker has ended a consumer. Only closing the connection can tell the client.
    pub(crate) fn cancel_subscription(&mut self, consumer: ConsumerId, reason: &str) -> Result<()> {
        match self.subscriptions.remove(consumer).filter(|subscription| !subscription.has_ended) {
            Some(Subscription { id, .. }) => {
                let detail = format!("the subscription {} has ended: {reason}", quoted(&id));
                Err(Fault::new("Server cancelled subscription", detail).with_header("subscription", Some(&id)))
            }
            None => Ok(()),
        }
    }
}

/// Without an id, which only 1.0 allows but clients of any version leave out, the destination serves as one.
fn subscription_id<'a>(frame: &Frame<'a>) -> Result<Cow<'a, [u8]>> {
    let id = frame.get("id").or_else(|| frame.get("destination")).ok_or_else(|| frame.missing("id"))?;
    if id.starts_with(TEMP_QUEUE.as_bytes()) {
        return Err(Fault::new("Invalid id", format!("a subscription's id may not start with {TEMP_QUEUE}")));
    }
    Ok(id)
}
