//! How a consumer settles a message: acknowledging it, changing its invisible time, or dead-lettering it.

use std::fmt;

use crossdock_core::ErrorKind;
use crossdock_core::topics::{Receipt, Resolution};

use super::call::Call;
use super::fault::{self, refusal};
use super::session::Source;
use super::{Result, message};
use crate::rocketmq_v2::{
    AckMessageEntry, AckMessageRequest, AckMessageResponse, AckMessageResultEntry, ChangeInvisibleDurationRequest,
    Code, ForwardMessageToDeadLetterQueueRequest, Resource, Status,
};

/// Starts the handle of a push consumer's message.
const RENEWED: &str = "p";

pub(super) struct Handle {
    pub receipt: Receipt,
    /// The broker keeps the message invisible while its client lives.
    pub is_renewed: bool,
}

impl Handle {
    fn parse(text: &str) -> Option<Self> {
        let rest = text.strip_prefix(RENEWED);
        Some(Self { receipt: rest.unwrap_or(text).parse().ok()?, is_renewed: rest.is_some() })
    }
}

impl fmt::Display for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", if self.is_renewed { RENEWED } else { "" }, self.receipt)
    }
}

/// Push consumers try again for ever on any other refusal.
fn stale() -> Status {
    Status::new(Code::InvalidReceiptHandle, "the handle is not from the message's latest delivery to this group")
}

/// Returns for each handle whether it was still valid.
async fn resolve(
    call: &Call,
    [topic, group]: [&Option<Resource>; 2],
    handles: &[Option<Handle>],
    how: Resolution,
) -> Result<Vec<bool>> {
    let (client, topic) = call.open_for_topic(topic.as_ref())?;
    let group = group.as_ref().map_or("", |group| &group.name);
    let receipts = || handles.iter().flatten().map(|handle| handle.receipt);
    let is_renewed = handles.iter().flatten().any(|handle| handle.is_renewed);
    if let Some(session) = is_renewed.then(|| call.sessions.find(&call.client_key)).flatten() {
        let source = Source { vhost: client.vhost().to_owned(), topic: topic.to_owned(), group: group.to_owned() };
        session.stop_renewing(&source, receipts()).await;
    }
    let mut results =
        match client.topics().resolve(topic, group, receipts().map(|receipt| (receipt, how)).collect()).await {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new().into_iter(),
            outcome => outcome.map_err(refusal)?.into_iter(),
        };
    Ok(handles.iter().map(|handle| handle.is_some() && results.next() == Some(true)).collect())
}

async fn resolve_one(
    call: &Call,
    names: [&Option<Resource>; 2],
    handle: Option<Handle>,
    how: Resolution,
) -> Result<()> {
    if resolve(call, names, &[handle], how).await? == [true] { Ok(()) } else { Err(stale()) }
}

pub(super) async fn ack(call: &Call, request: AckMessageRequest) -> AckMessageResponse {
    let handles: Vec<_> = request.entries.iter().map(|entry| Handle::parse(&entry.receipt_handle)).collect();
    let good = match resolve(call, [&request.topic, &request.group], &handles, Resolution::Ack).await {
        Ok(good) => good,
        Err(status) => return AckMessageResponse { status: Some(status), entries: Vec::new() },
    };
    let status = match (good.contains(&true), good.contains(&false)) {
        (_, false) => fault::ok(),
        (false, true) => Some(stale()),
        (true, true) => Some(Status::new(Code::MultipleResults, "some handles are no longer good")),
    };
    let describe = |(AckMessageEntry { message_id, receipt_handle }, is_good)| AckMessageResultEntry {
        message_id,
        receipt_handle,
        status: if is_good { fault::ok() } else { Some(stale()) },
    };
    AckMessageResponse { status, entries: request.entries.into_iter().zip(good).map(describe).collect() }
}

/// From a push consumer this mostly means that the message has failed. Go's listeners also ask for more time by it.
pub(super) async fn change_invisible(call: &Call, request: &ChangeInvisibleDurationRequest) -> Result<()> {
    let handle = Handle::parse(&request.receipt_handle);
    let time = message::duration(request.invisible_duration.unwrap_or_default());
    let time = time.ok_or_else(|| Status::new(Code::IllegalInvisibleTime, "it is negative"))?;
    let is_pushed = handle.as_ref().is_some_and(|handle| handle.is_renewed);
    let how = if is_pushed { Resolution::RetryOrHide(time) } else { Resolution::Hide(time) };
    resolve_one(call, [&request.topic, &request.group], handle, how).await
}

pub(super) async fn dead_letter(call: &Call, request: &ForwardMessageToDeadLetterQueueRequest) -> Result<()> {
    resolve_one(call, [&request.topic, &request.group], Handle::parse(&request.receipt_handle), Resolution::DeadLetter)
        .await
}
