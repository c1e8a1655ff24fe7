//! Starting and ending subscriptions.

use std::collections::BTreeMap;

use crossdock_core::streams::StreamSubscription;
use crossdock_core::{ConsumeOptions, ConsumerId, Credit, StreamOffset};

use crate::codec::request::{Pairs, Start};
use crate::connection::Connection;
use crate::deliver::Reading;
use crate::dispatch::Response;
use crate::fault::{Code, Fault};

pub(crate) struct Subscription {
    pub stream: String,
    pub properties: BTreeMap<String, String>,
    pub start: Start,
    /// False while it waits to be the single active consumer.
    pub is_active: bool,
    /// It gets no chunk before the connection's next tick.
    pub is_new: bool,
    /// How many chunks it may be sent.
    pub credit: u32,
    pub consumed: u64,
    /// The offset after the last message that it was sent.
    pub sent_below: Option<u64>,
    pub reading: Reading,
}

impl Subscription {
    pub(crate) fn listing(&self) -> StreamSubscription {
        let mut listing = StreamSubscription::default();
        (listing.stream, listing.properties) = (self.stream.clone(), self.properties.clone());
        (listing.is_active, listing.credit, listing.consumed) = (self.is_active, self.credit, self.consumed);
        listing.offset = self.sent_below.and_then(|next| next.checked_sub(1));
        listing.lag = self.sent_below.map_or(0, |next| self.reading.bounds.end.saturating_sub(next));
        listing
    }
}

fn is_set(properties: &BTreeMap<String, String>, name: &str) -> bool {
    properties.get(name).is_some_and(|value| value.eq_ignore_ascii_case("true"))
}

impl Connection {
    pub(crate) async fn subscribe(
        &mut self,
        id: u8,
        stream: String,
        start: Start,
        credit: u16,
        properties: Pairs,
    ) -> Response {
        if self.subscriptions.contains_key(&id) {
            return Err(Code::SubscriptionExists.because("the connection has a subscription with this id"));
        }
        let properties = BTreeMap::from_iter(properties);
        let is_active = !is_set(&properties, "single-active-consumer");
        let reading = self.start_reading(id, &stream, start, &properties).await?;
        let joined = if is_active { Ok(()) } else { self.join_turns(id, &stream, &properties) };
        let subscription = Subscription {
            stream,
            properties,
            start,
            is_active,
            is_new: true,
            credit: credit.into(),
            consumed: 0,
            sent_below: None,
            reading,
        };
        self.subscriptions.insert(id, subscription);
        self.hasten_tick();
        joined.inspect_err(|_| self.end_subscription(id))?;
        self.report();
        Ok(Vec::new())
    }

    /// Starts a consumer without credit. Sending chunks gives it some.
    pub(crate) async fn start_reading(
        &mut self,
        id: u8,
        stream: &str,
        start: Start,
        properties: &BTreeMap<String, String>,
    ) -> Result<Reading, Fault> {
        let bounds = self.client.streams().bounds(stream).await?;
        let mut options = ConsumeOptions::default();
        (options.name, options.auto_ack, options.credit) = (format!("stream.subid-{id}"), true, Credit::up_to(0));
        let selection = &mut options.stream;
        selection.offset = Some(match start {
            Start::First => StreamOffset::First,
            Start::Last => StreamOffset::Offset(bounds.last_batch),
            Start::Next => StreamOffset::Next,
            Start::Offset(offset) => StreamOffset::Offset(offset),
            Start::Time(time) => StreamOffset::Time(time),
        });
        let values = properties.iter().filter(|(name, _)| name.starts_with("filter."));
        selection.filter_values = values.map(|(_, value)| value.clone()).collect();
        selection.matches_unfiltered = is_set(properties, "match-unfiltered");
        selection.filter = properties.get("x-filter").cloned();
        let is_filtered = selection.filter.is_some() || !selection.filter_values.is_empty();
        let consumer = self.client.subscribe(stream, options).await?;
        self.consumers.insert(consumer, id);
        Ok(Reading::new(consumer, bounds, is_filtered))
    }

    pub(crate) fn stop_reading(&mut self, reading: Reading) {
        self.consumers.remove(&reading.consumer);
        self.client.cancel_and_requeue(&[reading.consumer]);
    }

    pub(crate) async fn unsubscribe(&mut self, id: u8) -> Response {
        if !self.subscriptions.contains_key(&id) {
            return Err(Code::NoSuchSubscription.because("the connection has no subscription with this id"));
        }
        // The next active consumer starts from the offset that this one has stored.
        self.client.catch_up().await;
        self.end_subscription(id);
        self.report();
        Ok(Vec::new())
    }

    pub(crate) fn end_subscription(&mut self, id: u8) {
        if let Some(subscription) = self.subscriptions.remove(&id) {
            self.stop_reading(subscription.reading);
            self.leave_turns(id);
        }
    }

    /// The core has ended a consumer, because its stream is gone or may no longer be read.
    pub(crate) fn end_consumer(&mut self, consumer: ConsumerId) {
        if let Some(stream) =
            self.consumers.get(&consumer).and_then(|id| self.subscriptions.get(id)).map(|it| it.stream.clone())
        {
            self.end_users_of(&stream);
        }
    }

    /// Asks where the streams end, for the subscriptions that have read since the last time.
    pub(crate) async fn refresh_ends(&mut self) {
        for subscription in self.subscriptions.values_mut() {
            if std::mem::take(&mut subscription.reading.has_moved)
                && let Ok(bounds) = self.client.streams().bounds(&subscription.stream).await
            {
                subscription.reading.bounds = bounds;
            }
        }
    }
}
