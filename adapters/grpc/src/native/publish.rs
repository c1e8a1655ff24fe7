//! `Publish` and `PublishStream`: routing each request, and answering it in order once all its messages are confirmed.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::ops::Range;
use std::task::{Context, Poll, ready};

use crossdock_core::{Client, Draft, Event, Portion, Routed};
use tonic::{Status, Streaming};

use super::fault::{about_message, decoding_error, invalid, refusal, required};
use super::stream::{self, ResponseSender, Responses};
use super::topic_batch::TopicBatch;
use super::{Call, Result, message, time};
use crate::batches;
use crate::v1::publish_request::Destination;
use crate::v1::{Message, PublishRequest, PublishResponse};

/// A stream is not read while this many of its requests are unanswered.
const MAX_UNANSWERED: usize = 4096;

const MAX_KEY_BYTES: usize = 65_535;

pub(super) async fn once(call: Call, request: PublishRequest) -> Result<PublishResponse> {
    if request.one_way {
        return Err(invalid("'one_way' is for PublishStream"));
    }
    let messages = request.messages.len();
    let (request, room) =
        batches::admit(call.client.broker().memory_budget(), request, messages).await.map_err(refusal)?;
    call.client.await_memory().await.map_err(refusal)?;
    let mut publisher = Publisher::new(call.client);
    publisher.accept(request).await?;
    publisher.send_topic_batch().await?;
    drop(room);
    loop {
        // The caller's next call gets a new client, so this is the only chance to throttle it.
        if publisher.has_room()
            && let Some(response) = publisher.next_answer()
        {
            return Ok(response);
        }
        poll_fn(|cx| publisher.poll_confirms(cx)).await?;
    }
}

pub(super) async fn stream(call: Call, requests: Streaming<PublishRequest>) -> Result<Responses<PublishResponse>> {
    Ok(stream::respond(call.connection, |sender| Publisher::new(call.client).serve(requests, sender)))
}

struct Publisher {
    client: Client,
    unanswered: VecDeque<Answer>,
    next_token: u64,
    /// Requests for one topic that came together, and so share an fsync.
    topic_batch: Option<TopicBatch>,
    /// The room that those requests take.
    topic_batch_room: Vec<Portion>,
    events: Vec<Event>,
    disk_is_low: bool,
}

/// The response to one request, and the confirms that it waits for.
struct Answer {
    tokens: Range<u64>,
    unconfirmed: u64,
    response: PublishResponse,
}

/// What is worked out for each message before the first is taken.
#[derive(Default)]
struct Checked {
    properties: Vec<u8>,
    ttl: Option<u64>,
}

impl Publisher {
    fn new(client: Client) -> Self {
        Self {
            client,
            unanswered: VecDeque::new(),
            next_token: 0,
            topic_batch: None,
            topic_batch_room: Vec::new(),
            events: Vec::new(),
            disk_is_low: false,
        }
    }

    async fn serve(
        mut self,
        mut requests: Streaming<PublishRequest>,
        sender: ResponseSender<PublishResponse>,
    ) -> Result<()> {
        // Once the outcome is known, only the answers to earlier requests remain to be sent.
        let mut outcome = None;
        while outcome.is_none() || self.topic_batch.is_some() || !self.unanswered.is_empty() {
            tokio::select! {
                biased;
                Ok(room) = sender.reserve(), if self.has_answer() => {
                    if let Some(answer) = self.next_answer() {
                        room.send(Ok(answer));
                    }
                }
                request = requests.message(), if outcome.is_none() && self.has_room() => match request {
                    Ok(Some(request)) => outcome = self.admit(request).await.err().map(Err),
                    Ok(None) => outcome = Some(Ok(())),
                    Err(status) => outcome = Some(Err(decoding_error(status))),
                },
                () = async {}, if self.topic_batch.is_some() => {
                    outcome = self.send_topic_batch().await.err().map(Err).or(outcome);
                }
                news = poll_fn(|cx| self.poll_confirms(cx)) => news?,
            }
        }
        // One-way messages are as safe as the others when the call ends.
        self.client.sync().await.map_err(refusal)?;
        outcome.unwrap_or(Ok(()))
    }

    async fn admit(&mut self, request: PublishRequest) -> Result<()> {
        let messages = request.messages.len();
        let (request, room) = match batches::try_admit(self.client.broker().memory_budget(), request, messages) {
            Ok(admitted) => admitted,
            Err(waiting) => {
                // It may be this call's own room that is missing.
                self.send_topic_batch().await?;
                waiting.admit(self.client.broker().memory_budget()).await.map_err(refusal)?
            }
        };
        self.accept(request).await?;
        self.topic_batch_room.extend(room.filter(|_| self.topic_batch.is_some()));
        Ok(())
    }

    async fn accept(&mut self, mut request: PublishRequest) -> Result<()> {
        if self.client.broker().admin().node().disk_is_low {
            return Err(Status::resource_exhausted(
                "the broker's disk is nearly full, so it takes no messages for now",
            ));
        }
        let (exchange, queue) = match request.destination.take() {
            None => return Err(invalid("name a queue, topic or exchange to publish to")),
            Some(Destination::Topic(topic)) => {
                return self.add_to_topic_batch(required("topic", topic)?, request).await;
            }
            Some(Destination::Queue(queue)) => (String::new(), Some(required("queue", queue)?)),
            Some(Destination::Exchange(exchange)) => (exchange, None),
        };
        if request.transaction.is_some() {
            return Err(invalid("'transaction' is for topics"));
        }
        self.send_topic_batch().await?;
        self.route(&exchange, queue.as_deref(), request).await
    }

    async fn add_to_topic_batch(&mut self, topic: String, request: PublishRequest) -> Result<()> {
        let next = TopicBatch::new(&self.client, topic, request)?;
        let next = match &mut self.topic_batch {
            Some(waiting) => waiting.try_merge(next),
            None => Some(next),
        };
        if next.is_some() {
            self.send_topic_batch().await?;
            self.topic_batch = next;
        }
        Ok(())
    }

    async fn send_topic_batch(&mut self) -> Result<()> {
        let Some(topic_batch) = self.topic_batch.take() else { return Ok(()) };
        let _room = std::mem::take(&mut self.topic_batch_room);
        self.client.flush();
        let responses = topic_batch.send(&self.client).await?;
        let tokens = self.next_token..self.next_token;
        let answers = responses.into_iter().map(|response| Answer { tokens: tokens.clone(), unconfirmed: 0, response });
        self.unanswered.extend(answers);
        Ok(())
    }

    async fn route(&mut self, exchange: &str, queue: Option<&str>, mut request: PublishRequest) -> Result<()> {
        let mut checked = Vec::with_capacity(request.messages.len());
        for (index, message) in request.messages.iter_mut().enumerate() {
            self.client.ask_to_publish(&draft(exchange, queue, message, &Checked::default())).await;
            checked.push(self.check(exchange, queue, message).map_err(|status| about_message(index, &status))?);
        }
        let count = if request.one_way { 0 } else { request.messages.len() as u64 };
        let tokens = self.next_token..self.next_token + count;
        self.next_token = tokens.end;
        // It is listed first, since confirms may come before the last message is published.
        self.unanswered.push_back(Answer { tokens: tokens.clone(), unconfirmed: count, response: Default::default() });
        let drafts: Vec<_> = request
            .messages
            .iter()
            .zip(&checked)
            .map(|(message, checked)| draft(exchange, queue, message, checked))
            .collect();
        let unroutable = self.publish_all(&drafts, queue, tokens).await;
        let answer = self.unanswered.pop_back();
        let unroutable = unroutable?;
        if let Some(mut answer) = answer.filter(|_| !request.one_way) {
            answer.response.unroutable = unroutable;
            self.unanswered.push_back(answer);
        }
        Ok(())
    }

    /// Returns the indexes of the messages that went nowhere.
    async fn publish_all(
        &mut self,
        drafts: &[Draft<'_>],
        queue: Option<&str>,
        mut tokens: Range<u64>,
    ) -> Result<Vec<u32>> {
        let mut unroutable = Vec::new();
        for (draft, index) in drafts.iter().zip(0..) {
            // One request can make millions of queue entries through a fan-out, so back-pressure applies within it.
            while index > 0 && self.client.is_throttled() && !self.disk_is_low {
                poll_fn(|cx| self.poll_confirms(cx)).await?;
            }
            self.client.ask_to_publish(draft).await;
            match (self.client.publish(draft, tokens.next()).map_err(refusal)?, queue) {
                (Routed::Somewhere, _) => {}
                (Routed::Nowhere, Some(queue)) if index == 0 => {
                    let queue = &queue[..queue.floor_char_boundary(255)];
                    let vhost = self.client.vhost();
                    return Err(Status::not_found(format!("no queue '{queue}' in vhost '{vhost}'")));
                }
                (Routed::Nowhere, _) => unroutable.push(index),
            }
        }
        Ok(unroutable)
    }

    #[inline]
    fn check(&mut self, exchange: &str, queue: Option<&str>, message: &mut Message) -> Result<Checked> {
        let mut checked = Checked::default();
        if message.has_properties() {
            let now = self.client.broker().date();
            if message.due(self.client.broker(), now)?.is_some_and(|due| due > now) {
                return Err(invalid("only a topic can delay it; an \"x-delayed-message\" exchange reads \"x-delay\""));
            }
            checked.properties = message::encode(&message.take_properties(&self.client)?)?;
        }
        checked.ttl = time::optional_duration("time_to_live", message.time_to_live)?.map(|ttl| ttl.as_millis() as u64);
        if message.routing_key.len() > MAX_KEY_BYTES {
            return Err(invalid(format!("'routing_key' may be at most {MAX_KEY_BYTES} bytes long")));
        }
        self.client.check_publish(&draft(exchange, queue, message, &checked)).map_err(refusal)?;
        Ok(checked)
    }

    fn poll_confirms(&mut self, cx: &mut Context<'_>) -> Poll<Result<()>> {
        self.client.flush();
        ready!(self.client.poll_events(cx, &mut self.events));
        self.disk_is_low = self.client.is_throttled() && self.client.broker().admin().node().disk_is_low;
        for event in std::mem::take(&mut self.events) {
            match event {
                Event::Confirmed(tokens) => self.settle(tokens, false),
                Event::Refused(token) => self.settle(token..token + 1, true),
                Event::Evicted(reason) => return Poll::Ready(Err(Status::unavailable(reason))),
                _ => {}
            }
        }
        Poll::Ready(Ok(()))
    }

    fn settle(&mut self, tokens: Range<u64>, is_refused: bool) {
        let first = self.unanswered.partition_point(|answer| answer.tokens.end <= tokens.start);
        for answer in self.unanswered.range_mut(first..).take_while(|answer| answer.tokens.start < tokens.end) {
            let start = tokens.start.max(answer.tokens.start);
            let end = tokens.end.min(answer.tokens.end);
            answer.unconfirmed -= end - start;
            if is_refused {
                answer.response.refused.push((start - answer.tokens.start) as u32);
            }
        }
    }

    /// While the disk is low, the next request is refused and need not wait.
    fn has_room(&self) -> bool {
        self.unanswered.len() < MAX_UNANSWERED && (self.disk_is_low || !self.client.is_throttled())
    }

    fn has_answer(&self) -> bool {
        self.unanswered.front().is_some_and(|answer| answer.unconfirmed == 0)
    }

    fn next_answer(&mut self) -> Option<PublishResponse> {
        self.unanswered.pop_front_if(|answer| answer.unconfirmed == 0).map(|answer| answer.response)
    }
}

#[inline]
fn draft<'a>(exchange: &'a str, queue: Option<&'a str>, message: &'a Message, checked: &'a Checked) -> Draft<'a> {
    let mut draft = Draft::new(exchange.as_bytes(), queue.unwrap_or(&message.routing_key).as_bytes(), &message.body);
    draft.properties = &checked.properties;
    draft.ttl = checked.ttl;
    draft.persistent = !message.transient;
    draft.priority = message.priority as u8;
    draft
}
