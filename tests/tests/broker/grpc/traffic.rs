//! Messages, and the two streams, for the tests.

use std::collections::VecDeque;
use std::time::Duration;

use crossdock_grpc::v1::*;
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Status, Streaming};

use super::caller::{Caller, answer};
use crate::support::wait;

pub(super) fn message(body: impl Into<Vec<u8>>) -> Message {
    Message { body: body.into().into(), ..Default::default() }
}

pub(super) fn text(message: &Option<Message>) -> &str {
    str::from_utf8(&message.as_ref().unwrap().body).unwrap()
}

pub(super) fn texts(deliveries: &[Delivery]) -> Vec<&str> {
    deliveries.iter().map(|delivery| text(&delivery.message)).collect()
}

pub(super) fn millis(count: u64) -> Option<prost_types::Duration> {
    Duration::from_millis(count).try_into().ok()
}

pub(super) fn to_queue(queue: &str, messages: impl IntoIterator<Item = Message>) -> PublishRequest {
    let destination = Some(publish_request::Destination::Queue(queue.into()));
    PublishRequest { destination, messages: messages.into_iter().collect(), ..Default::default() }
}

pub(super) fn to_topic(topic: &str, messages: impl IntoIterator<Item = Message>) -> PublishRequest {
    PublishRequest { destination: Some(publish_request::Destination::Topic(topic.into())), ..to_queue("", messages) }
}

pub(super) fn to_exchange(exchange: &str, messages: impl IntoIterator<Item = Message>) -> PublishRequest {
    PublishRequest {
        destination: Some(publish_request::Destination::Exchange(exchange.into())),
        ..to_queue("", messages)
    }
}

pub(super) fn from_queue(queue: &str, credit: u32) -> Subscription {
    Subscription { source: Some(subscription::Source::Queue(queue.into())), credit, ..Default::default() }
}

pub(super) fn from_topic(topic: &str, group: &str) -> Subscription {
    Subscription { source: Some(subscription::Source::Topic(topic.into())), group: group.into(), ..Default::default() }
}

/// Dropping it cancels the call.
#[derive(Debug)]
pub(super) struct Duplex<In, Out> {
    requests: Option<mpsc::UnboundedSender<In>>,
    responses: Streaming<Out>,
}

impl<In, Out> Duplex<In, Out> {
    pub(super) fn send(&self, request: In) {
        let _ = self.requests.as_ref().unwrap().send(request);
    }

    pub(super) fn close(&mut self) {
        self.requests = None;
    }

    /// `None` at the status OK.
    #[track_caller]
    pub(super) fn next(&mut self) -> Result<Option<Out>, Status> {
        wait(self.responses.message())
    }

    /// Skips to the status.
    #[track_caller]
    pub(super) fn end(&mut self) -> Result<(), Status> {
        while self.next()?.is_some() {}
        Ok(())
    }
}

#[derive(Debug)]
pub(super) struct Reader {
    pub call: Duplex<ConsumeRequest, ConsumeResponse>,
    unread: VecDeque<Delivery>,
}

impl Reader {
    #[track_caller]
    pub(super) fn take(&mut self, count: usize) -> Vec<Delivery> {
        while self.unread.len() < count {
            self.unread.extend(self.call.next().unwrap().expect("the call has ended").deliveries);
        }
        self.unread.drain(..count).collect()
    }

    #[track_caller]
    pub(super) fn expect(&mut self, expected: &str) -> Delivery {
        let delivery = self.take(1).remove(0);
        assert_eq!(text(&delivery.message), expected);
        delivery
    }

    pub(super) fn ack(&self, id: u64) {
        self.call.send(ConsumeRequest { ack: vec![id], ..Default::default() });
    }

    pub(super) fn retry(&self, id: u64) {
        self.call.send(ConsumeRequest { retry: vec![id], ..Default::default() });
    }

    /// Returns once the settlements are stored.
    #[track_caller]
    pub(super) fn finish(mut self) {
        self.call.close();
        self.call.end().unwrap();
    }
}

impl Caller {
    #[track_caller]
    pub(super) fn publish(&self, request: PublishRequest) -> Result<PublishResponse, Status> {
        answer(self.stub().publish(request))
    }

    #[track_caller]
    pub(super) fn send(&self, queue: &str, bodies: impl IntoIterator<Item: Into<Vec<u8>>>) {
        assert_eq!(self.publish(to_queue(queue, bodies.into_iter().map(message))).unwrap(), PublishResponse::default());
    }

    #[track_caller]
    pub(super) fn take(&self, queue: &str, max_messages: u32) -> Vec<Delivery> {
        answer(self.stub().take(TakeRequest { queue: queue.into(), max_messages, wait: None })).unwrap().deliveries
    }

    #[track_caller]
    pub(super) fn publisher(&self) -> Duplex<PublishRequest, PublishResponse> {
        let (requests, outgoing) = mpsc::unbounded_channel();
        let responses = answer(self.stub().publish_stream(UnboundedReceiverStream::new(outgoing))).unwrap();
        Duplex { requests: Some(requests), responses }
    }

    #[track_caller]
    pub(super) fn consume(&self, subscription: Subscription) -> Result<Reader, Status> {
        let (requests, outgoing) = mpsc::unbounded_channel();
        let responses = answer(self.stub().consume(UnboundedReceiverStream::new(outgoing)))?;
        let mut call = Duplex { requests: Some(requests), responses };
        call.send(ConsumeRequest { subscription: Some(subscription), ..Default::default() });
        assert_eq!(call.next()?, Some(ConsumeResponse::default()));
        Ok(Reader { call, unread: VecDeque::new() })
    }
}
