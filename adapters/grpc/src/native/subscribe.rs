//! `Consume` and `Take`: subscribing to a queue or topic, sending its deliveries, and settling them.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::task::{Context, Poll, ready};

use crossdock_core::{
    Charge, Client, ConsumeOptions, Delivery, Event, LARGE_MESSAGE, Lease, MemoryBudget, Outcome, SeqMap,
};
use tonic::{Status, Streaming};

use super::fault::{count, decoding_error, invalid, refusal, required};
use super::message::{self, RESPONSE_BYTES};
use super::stream::{self, ResponseSender, Responses};
use super::{Call, Result, time, topics, values};
use crate::v1::subscription::Source;
use crate::v1::{ConsumeRequest, ConsumeResponse, Subscription, TakeRequest, TakeResponse};

const DEFAULT_CREDIT: u32 = 100;
const MAX_CREDIT: u32 = 1_000_000;
const MAX_TRICKLE: usize = 32;

pub(super) async fn stream(call: Call, requests: Streaming<ConsumeRequest>) -> Result<Responses<ConsumeResponse>> {
    Ok(stream::respond(call.connection, |sender| Consumer::new(call.client).serve(requests, sender)))
}

pub(super) async fn take(call: Call, request: TakeRequest) -> Result<TakeResponse> {
    let queue = required("queue", request.queue)?;
    let wait = time::wait(request.wait)?;
    let wanted = count(request.max_messages, 1)?;
    let mut consumer = Consumer::new(call.client);
    consumer.fetch(&queue, wanted).await?;
    if consumer.unsent.is_empty() && !wait.is_zero() {
        let id = consumer.client.subscribe(&queue, consume_options(1)).await.map_err(refusal)?;
        tokio::time::timeout(wait, consumer.await_delivery()).await.unwrap_or(Ok(()))?;
        if !consumer.unsent.is_empty() {
            consumer.fetch(&queue, wanted).await?;
        }
        consumer.client.unsubscribe(id);
        // A delivery may have come since the wait ended.
        let _ = poll_fn(|cx| Poll::Ready(consumer.poll_deliveries(cx))).await?;
    }
    let bytes = consumer.unsent.iter().map(|delivery| delivery.message.size()).sum();
    let copy = reserve_copy(consumer.client.broker().memory_budget(), bytes).await;
    let deliveries = consumer.next_response(usize::MAX, copy).deliveries;
    consumer.settle(ConsumeRequest { ack_through: consumer.delivered, ..ConsumeRequest::default() })?;
    Ok(TakeResponse { deliveries })
}

/// A response is encoded into a buffer of its own, so each reader of a large message needs room for a copy.
async fn reserve_copy(budget: &MemoryBudget, bytes: usize) -> Option<Charge> {
    if bytes < LARGE_MESSAGE { None } else { Some(budget.reserve_copy(bytes).await) }
}

fn consume_options(credit: u32) -> ConsumeOptions {
    let mut options = ConsumeOptions::default();
    options.name = "grpc".into();
    options.prefetch = credit;
    options
}

/// The consumer of one call. Dropping it requeues all unsettled deliveries.
struct Consumer {
    client: Client,
    auto_ack: bool,
    events: Vec<Event>,
    unsent: VecDeque<Delivery>,
    delivered: u64,
    unsettled: SeqMap<Lease>,
}

impl Consumer {
    fn new(client: Client) -> Self {
        Self {
            client,
            auto_ack: false,
            events: Vec::new(),
            unsent: VecDeque::new(),
            delivered: 0,
            unsettled: SeqMap::default(),
        }
    }

    async fn serve(
        mut self,
        mut requests: Streaming<ConsumeRequest>,
        sender: ResponseSender<ConsumeResponse>,
    ) -> Result<()> {
        let mut first = requests.message().await.map_err(decoding_error)?.unwrap_or_default();
        self.subscribe(first.subscription.take().ok_or_else(|| invalid("the first request must subscribe"))?).await?;
        self.settle(first)?;
        let _ = sender.send(Ok(ConsumeResponse::default())).await;
        let budget = self.client.broker().memory_budget().clone();
        let mut is_listening = true;
        loop {
            let next_size = self.next_size();
            tokio::select! {
                biased;
                request = requests.message(), if is_listening => match request.map_err(decoding_error)? {
                    Some(request) => self.settle(request)?,
                    None if self.auto_ack => is_listening = false,
                    None => return self.client.sync().await.map_err(refusal),
                },
                (Ok(room), copy) = async { (sender.reserve().await, reserve_copy(&budget, next_size).await) },
                    if !self.unsent.is_empty() =>
                {
                    room.send(Ok(self.next_response(RESPONSE_BYTES, copy)));
                }
                news = poll_fn(|cx| self.poll_deliveries(cx)) => news?,
            }
        }
    }

    async fn subscribe(&mut self, subscription: Subscription) -> Result<()> {
        let Subscription { source, credit, auto_ack, group, filter, start, arguments } = subscription;
        if credit > MAX_CREDIT {
            return Err(invalid(format!("'credit' may be at most {MAX_CREDIT}")));
        }
        let mut options = consume_options(if credit == 0 { DEFAULT_CREDIT } else { credit });
        options.auto_ack = auto_ack;
        options.read_arguments(&values::arguments(arguments)).map_err(refusal)?;
        self.auto_ack = auto_ack;
        let subscribed = match source.ok_or_else(|| invalid("name a queue or topic to consume"))? {
            Source::Queue(_) if !group.is_empty() || filter.is_some() || start.is_some() => {
                return Err(invalid("'group', 'filter' and 'start' are for topics"));
            }
            Source::Queue(queue) => self.client.subscribe(&queue, options).await,
            Source::Topic(topic) => {
                self.client.subscribe_topic(&topic, &topics::subscription(group, filter, start)?, options).await
            }
        };
        subscribed.map(drop).map_err(refusal)
    }

    fn settle(&mut self, request: ConsumeRequest) -> Result<()> {
        if request.subscription.is_some() {
            return Err(invalid("a call has one subscription: make another call for another"));
        }
        let lists = [(request.retry, Outcome::Requeue), (request.reject, Outcome::Reject), (request.ack, Outcome::Ack)];
        let unknown = lists.iter().flat_map(|(ids, _)| ids).find(|&&id| !self.unsettled.contains(id));
        if let Some(id) = unknown.or(Some(&request.ack_through).filter(|&&id| id > self.delivered)) {
            return Err(Status::failed_precondition(format!("delivery {id} is settled already, or was never made")));
        }
        for (ids, outcome) in lists {
            let leases = ids.into_iter().filter_map(|id| self.unsettled.remove(id));
            for lease in leases {
                self.client.settle(lease, outcome);
            }
        }
        while let Some((_, lease)) = self.unsettled.pop_through(request.ack_through) {
            self.client.settle(lease, Outcome::Ack);
        }
        self.client.flush();
        Ok(())
    }

    /// The core sends no more while some are unsent, which bounds what a stream that is not read holds.
    fn poll_deliveries(&mut self, cx: &mut Context<'_>) -> Poll<Result<()>> {
        self.client.pause_deliveries(!self.unsent.is_empty());
        ready!(self.client.poll_events(cx, &mut self.events));
        let waited = self.unsent.len();
        for event in self.events.drain(..) {
            match event {
                Event::Delivery(delivery) => self.unsent.push_back(delivery),
                Event::Cancelled(_) => {
                    self.client.mark_as_closed_by_broker();
                    return Poll::Ready(Err(Status::not_found("the queue is deleted, or may no longer be read")));
                }
                Event::TimedOut(_, limit) => {
                    let problem = format!("a delivery was unsettled for more than {limit} ms");
                    return Poll::Ready(Err(Status::aborted(problem)));
                }
                Event::Evicted(reason) => return Poll::Ready(Err(Status::unavailable(reason))),
                _ => {}
            }
        }
        // Those that trickle in behind others are each likely to be from another batch.
        if waited > 0 && self.unsent.len() - waited <= MAX_TRICKLE {
            self.client.detach_deliveries(&mut self.unsent, waited);
        }
        Poll::Ready(Ok(()))
    }

    async fn await_delivery(&mut self) -> Result<()> {
        while self.unsent.is_empty() {
            poll_fn(|cx| self.poll_deliveries(cx)).await?;
        }
        Ok(())
    }

    async fn fetch(&mut self, queue: &str, wanted: usize) -> Result<()> {
        let mut bytes: usize = self.unsent.iter().map(|delivery| delivery.message.size()).sum();
        while self.unsent.len() < wanted
            && bytes < RESPONSE_BYTES
            && let Some(fetched) = self.client.fetch(queue, false).await.map_err(refusal)?
        {
            bytes += fetched.delivery.message.size();
            self.unsent.push_back(fetched.delivery);
        }
        Ok(())
    }

    fn next_size(&self) -> usize {
        self.unsent.front().map_or(0, |next| next.message.size())
    }

    fn next_response(&mut self, mut room: usize, copy: Option<Charge>) -> ConsumeResponse {
        if let (Some(first), Some(copy)) = (self.unsent.front_mut(), copy) {
            first.message.tie(copy);
        }
        let mut deliveries = Vec::with_capacity(self.unsent.len());
        while let Some(next) = self.unsent.pop_front_if(|next| deliveries.is_empty() || next.message.size() <= room) {
            room = room.saturating_sub(next.message.size());
            self.delivered += 1;
            if !self.auto_ack {
                self.unsettled.push(self.delivered, next.lease);
            }
            deliveries.push(message::delivered(self.client.broker(), self.delivered, &next));
        }
        ConsumeResponse { deliveries }
    }
}
