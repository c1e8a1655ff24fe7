//! `ReceiveMessage`, the long poll by which simple and push consumers get their messages.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use crossdock_core::Client;
use crossdock_core::topics::{Poll, Receipt, Received, Resolution, Selector, Subscription};
use tokio::time::Instant;
use tokio_stream::Stream;

use super::ack::Handle;
use super::call::Call;
use super::fault::refusal;
use super::inflight::{LastAnswer, PushPoll};
use super::session::{self, Source};
use super::{Result, message};
use crate::connection::ConnectionState;
use crate::rocketmq_v2::receive_message_response::Content;
use crate::rocketmq_v2::{
    Code, FilterExpression, FilterType, Message, ReceiveMessageRequest, ReceiveMessageResponse, Resource, Status,
};

pub(super) const MAX_POLL_TIME: Duration = Duration::from_secs(20);

/// An empty answer must reach the client before it gives up on the call.
const DEADLINE_MARGIN: Duration = Duration::from_millis(500);

/// Bytes of answers that one connection may leave unread.
const MAX_UNREAD: usize = 64 << 20;

pub(super) type Answer = Pin<Box<dyn Stream<Item = tonic::Result<ReceiveMessageResponse>> + Send>>;

pub(super) async fn answer(call: &Call, request: ReceiveMessageRequest) -> Answer {
    let reply = |content| Ok(ReceiveMessageResponse { content: Some(content) });
    match receive(call, request).await {
        Ok(messages) => {
            // Clients drop the messages of an answer that has no time.
            let ok = Status::new(Code::Ok, "");
            let time = Content::DeliveryTimestamp(SystemTime::now().into());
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

async fn receive(call: &Call, request: ReceiveMessageRequest) -> Result<impl Iterator<Item = Message> + use<>> {
    let poll = poll_options(call, &request)?;
    let topic = request.message_queue.and_then(|queue| queue.topic).unwrap_or_default();
    let (mut client, name) = call.open_for_topic(Some(&topic))?;
    let group = request.group.unwrap_or_default().name;
    let mut wanted = Subscription::default();
    wanted.group = Some(group.clone());
    wanted.filter = selector(request.filter_expression)?;
    Unread::check(&call.connection)?;
    client.open_topic(name).await.map_err(refusal)?;
    let source = Source { vhost: client.vhost().to_owned(), topic: name.to_owned(), group };
    let push = request.auto_renew.then(|| PushPoll {
        attempt_id: request.attempt_id.filter(|id| !id.is_empty()),
        connection: call.connection.peer.address,
        deadline: call.timeout().and_then(|timeout| Instant::now().checked_add(timeout)),
        superseded: Default::default(),
    });
    let received = take(call, &Arc::new(client), &source, &wanted, poll, push).await?;
    if received.is_empty() {
        return Err(Status::new(Code::MessageNotFound, "no new message"));
    }
    let unread = Unread::add(&call.connection, received.iter().map(|it| it.message.message.size()).sum());
    let is_renewed = request.auto_renew;
    let invisible = poll.invisible;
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
    let session = call.sessions.get(&call.client_key);
    if session.terminated.is_cancelled() {
        // A client that is still looping must not spin.
        tokio::time::sleep(poll.wait.min(Duration::from_secs(1))).await;
        return Ok(Vec::new());
    }
    match push.as_ref().map(|push| session.begin_poll(source, client, push)).transpose()? {
        Some(LastAnswer::Repeated(received)) => return Ok(received),
        Some(LastAnswer::Lost(receipts)) => release(client, source, receipts).await?,
        Some(LastAnswer::Arrived) | None => {}
    }
    let superseded = push.as_ref().map(|push| push.superseded.clone()).unwrap_or_default();
    let received = tokio::select! {
        received = client.topics().receive(&source.topic, wanted, poll) => received.map_err(refusal)?,
        () = session.terminated.cancelled() => Vec::new(),
        () = superseded.cancelled() => Vec::new(),
    };
    // The connection may have stalled meanwhile.
    let room = Unread::check(&call.connection);
    if received.is_empty() || (room.is_ok() && push.is_none_or(|push| session.hold(source, client, push, &received))) {
        return Ok(received);
    }
    release(client, source, received.iter().map(|received| received.receipt).collect()).await?;
    room.map(|()| Vec::new())
}

async fn release(client: &Client, source: &Source, receipts: Vec<Receipt>) -> Result<()> {
    let all = receipts.into_iter().map(|receipt| (receipt, Resolution::Release)).collect();
    client.topics().resolve(&source.topic, &source.group, all).await.map(drop).map_err(refusal)
}

fn poll_options(call: &Call, request: &ReceiveMessageRequest) -> Result<Poll> {
    let invisible =
        if request.auto_renew { Some(session::LEASE) } else { request.invisible_duration.and_then(message::duration) };
    let invisible = invisible.ok_or_else(|| Status::new(Code::IllegalInvisibleTime, "it is missing or negative"))?;
    let wait = request.long_polling_timeout.map_or(Some(MAX_POLL_TIME), message::duration);
    let wait = wait.ok_or_else(|| Status::new(Code::BadRequest, "the time to wait is negative"))?;
    let in_time = call.timeout().map_or(Duration::MAX, |timeout| timeout.saturating_sub(DEADLINE_MARGIN));
    Ok(Poll { max: request.batch_size.try_into().unwrap_or(0), invisible, wait: wait.min(in_time).min(MAX_POLL_TIME) })
}

fn deliver(received: &Received, topic: &Resource, is_renewed: bool, invisible: Duration, unread: &Unread) -> Message {
    let (message, mut system) = message::write(&received.message, topic, &unread.connection.broker);
    system.receipt_handle = Some(Handle { receipt: received.receipt, is_renewed }.to_string());
    system.delivery_attempt = Some(received.attempt.try_into().unwrap_or(i32::MAX));
    system.queue_offset = Some(received.message.offset as i64);
    system.invisible_duration = Some(message::wire_duration(invisible));
    Message { system_properties: Some(system), ..message }
}

/// Counts an answer against its connection until it is dropped.
struct Unread {
    connection: Arc<ConnectionState>,
    bytes: usize,
}

impl Unread {
    fn check(connection: &ConnectionState) -> Result<()> {
        if connection.unread.load(Relaxed) < MAX_UNREAD {
            return Ok(());
        }
        Err(Status::new(Code::TooManyRequests, format!("{MAX_UNREAD} bytes of earlier answers have not been read")))
    }

    fn add(connection: &Arc<ConnectionState>, bytes: usize) -> Self {
        connection.unread.fetch_add(bytes, Relaxed);
        Self { connection: connection.clone(), bytes }
    }
}

impl Drop for Unread {
    fn drop(&mut self) {
        self.connection.unread.fetch_sub(self.bytes, Relaxed);
    }
}
