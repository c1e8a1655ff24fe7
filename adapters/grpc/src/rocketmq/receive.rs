//! The long poll.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use crossdock_core::Client;
use crossdock_core::topics::{Poll, Receipt, Received, Resolution, Selector, Subscription};
use tokio::time::Instant;
use tokio_stream::Stream;

use super::door::Call;
use super::held::{Predecessor, PushPoll};
use super::presence::{self, Source};
use super::resolve::Handle;
use super::status::refusal;
use super::{Result, message};
use crate::line::Line;
use crate::rocketmq_v2::receive_message_response::Content;
use crate::rocketmq_v2::{
    Code, FilterExpression, FilterType, Message, ReceiveMessageRequest, ReceiveMessageResponse, Resource, Status,
};

pub(super) const LONGEST_POLL: Duration = Duration::from_secs(20);

/// An empty answer must reach the client before it gives up on the call.
const BEFORE_THE_DEADLINE: Duration = Duration::from_millis(500);

/// Bytes of answers that one connection may leave unread.
const MAX_UNREAD: usize = 64 << 20;

pub(super) type Answer = Pin<Box<dyn Stream<Item = tonic::Result<ReceiveMessageResponse>> + Send>>;

pub(super) async fn answer(call: &Call, asked: ReceiveMessageRequest) -> Answer {
    let reply = |content| Ok(ReceiveMessageResponse { content: Some(content) });
    match receive(call, asked).await {
        Ok(messages) => {
            // Clients drop the messages of an answer that has no time.
            let (ok, time) = (Status::new(Code::Ok, ""), Content::DeliveryTimestamp(SystemTime::now().into()));
            let all = [Content::Status(ok)].into_iter().chain(messages.map(Content::Message)).chain([time]);
            Box::pin(tokio_stream::iter(all.map(reply)))
        }
        Err(status) => Box::pin(tokio_stream::once(reply(Content::Status(status)))),
    }
}

fn selector(filter: Option<FilterExpression>) -> Result<Selector> {
    let FilterExpression { r#type, expression } = filter.unwrap_or_default();
    match FilterType::try_from(r#type) {
        Ok(FilterType::Tag | FilterType::Unspecified) => Ok(Selector::Tags(expression)),
        Ok(FilterType::Sql) => Ok(Selector::Sql(expression)),
        Err(_) => Err(Status::new(Code::IllegalFilterExpression, "the filter's type is unknown")),
    }
}

async fn receive(call: &Call, asked: ReceiveMessageRequest) -> Result<impl Iterator<Item = Message> + use<>> {
    let poll = terms(call, &asked)?;
    let topic = asked.message_queue.and_then(|queue| queue.topic).unwrap_or_default();
    let (mut client, name) = call.enter(Some(&topic))?;
    let group = asked.group.unwrap_or_default().name;
    let mut wanted = Subscription::default();
    (wanted.group, wanted.filter) = (Some(group.clone()), selector(asked.filter_expression)?);
    Unread::check(&call.line)?;
    client.open_topic(name).await.map_err(refusal)?;
    let source = Source { vhost: client.vhost().to_owned(), topic: name.to_owned(), group };
    let push = asked.auto_renew.then(|| PushPoll {
        attempt_id: asked.attempt_id.filter(|id| !id.is_empty()),
        connection: call.line.peer.address,
        deadline: call.timeout().and_then(|timeout| Instant::now().checked_add(timeout)),
        superseded: Default::default(),
    });
    let received = take(call, &Arc::new(client), &source, &wanted, poll, push).await?;
    if received.is_empty() {
        return Err(Status::new(Code::MessageNotFound, "no new message"));
    }
    let unread = Unread::add(&call.line, received.iter().map(|it| it.message.message.size()).sum());
    let (is_renewed, invisible) = (asked.auto_renew, poll.invisible);
    Ok(received.into_iter().map(move |received| deliver(&received, &topic, is_renewed, invisible, &unread)))
}

/// Whatever the client cannot be given in the end is released.
async fn take(
    call: &Call,
    client: &Arc<Client>,
    source: &Source,
    wanted: &Subscription,
    poll: Poll,
    push: Option<PushPoll>,
) -> Result<Vec<Received>> {
    let presence = call.presences.get(&call.client_key);
    if presence.terminated.is_cancelled() {
        // A client that is still looping must not spin.
        tokio::time::sleep(poll.wait.min(Duration::from_secs(1))).await;
        return Ok(Vec::new());
    }
    match push.as_ref().map(|push| presence.begin_poll(source, client, push)).transpose()? {
        Some(Predecessor::Repeated(received)) => return Ok(received),
        Some(Predecessor::Lost(receipts)) => release(client, source, receipts).await?,
        Some(Predecessor::Arrived) | None => {}
    }
    let superseded = push.as_ref().map(|push| push.superseded.clone()).unwrap_or_default();
    let received = tokio::select! {
        received = client.topics().receive(&source.topic, wanted, poll) => received.map_err(refusal)?,
        () = presence.terminated.cancelled() => Vec::new(),
        () = superseded.cancelled() => Vec::new(),
    };
    // The connection may have stalled meanwhile.
    let room = Unread::check(&call.line);
    if received.is_empty() || (room.is_ok() && push.is_none_or(|push| presence.hold(source, client, push, &received))) {
        return Ok(received);
    }
    release(client, source, received.iter().map(|received| received.receipt).collect()).await?;
    room.map(|()| Vec::new())
}

async fn release(client: &Client, source: &Source, receipts: Vec<Receipt>) -> Result<()> {
    let all = receipts.into_iter().map(|receipt| (receipt, Resolution::Release)).collect();
    client.topics().resolve(&source.topic, &source.group, all).await.map(drop).map_err(refusal)
}

fn terms(call: &Call, asked: &ReceiveMessageRequest) -> Result<Poll> {
    let invisible =
        if asked.auto_renew { Some(presence::LEASE) } else { asked.invisible_duration.and_then(message::duration) };
    let invisible = invisible.ok_or_else(|| Status::new(Code::IllegalInvisibleTime, "it is missing or negative"))?;
    let wait = asked.long_polling_timeout.map_or(Some(LONGEST_POLL), message::duration);
    let wait = wait.ok_or_else(|| Status::new(Code::BadRequest, "the time to wait is negative"))?;
    let in_time = call.timeout().map_or(Duration::MAX, |timeout| timeout.saturating_sub(BEFORE_THE_DEADLINE));
    Ok(Poll { max: asked.batch_size.try_into().unwrap_or(0), invisible, wait: wait.min(in_time).min(LONGEST_POLL) })
}

fn deliver(received: &Received, topic: &Resource, is_renewed: bool, invisible: Duration, unread: &Unread) -> Message {
    let (message, mut system) = message::write(&received.message, topic, &unread.line.broker);
    system.receipt_handle = Some(Handle { receipt: received.receipt, is_renewed }.to_string());
    system.delivery_attempt = Some(received.attempt.try_into().unwrap_or(i32::MAX));
    system.queue_offset = Some(received.message.offset as i64);
    system.invisible_duration = Some(message::wire_duration(invisible));
    Message { system_properties: Some(system), ..message }
}

/// Counts an answer against its connection until it is dropped.
struct Unread {
    line: Arc<Line>,
    bytes: usize,
}

impl Unread {
    fn check(line: &Line) -> Result<()> {
        if line.unread.load(Relaxed) < MAX_UNREAD {
            return Ok(());
        }
        Err(Status::new(Code::TooManyRequests, format!("{MAX_UNREAD} bytes of earlier answers have not been read")))
    }

    fn add(line: &Arc<Line>, bytes: usize) -> Self {
        line.unread.fetch_add(bytes, Relaxed);
        Self { line: line.clone(), bytes }
    }
}

impl Drop for Unread {
    fn drop(&mut self) {
        self.line.unread.fetch_sub(self.bytes, Relaxed);
    }
}
