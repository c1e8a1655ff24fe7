//! A producer's calls: sending a batch, ending a transaction, and recalling a delayed message.

use crossdock_core::Broker;
use crossdock_core::topics::{Outgoing, Sent};
use prost::Message as _;
use tokio::sync::Semaphore;

use super::call::Call;
use super::fault::{self, refusal};
use super::{Result, message};
use crate::batches;
use crate::rocketmq_v2::{
    Code, EndTransactionRequest, Message, RecallMessageRequest, SendMessageRequest, SendResultEntry, Status,
    TransactionResolution,
};

/// The bytes that the bodies of one batch may have.
pub(super) fn max_body_size(broker: &Broker) -> usize {
    broker.options().max_message_size.min(4 << 20)
}

/// Takes the batch whole or not at all, since clients read a mixed result as success.
pub(super) async fn messages(
    call: &Call,
    request: SendMessageRequest,
    sending: &Semaphore,
) -> Result<Vec<SendResultEntry>> {
    let count = request.messages.len();
    let admitted = batches::admit(call.connection.broker.memory_budget(), request, count).await;
    let (SendMessageRequest { messages }, _decoded) =
        admitted.map_err(|error| Status::new(Code::TooManyRequests, error.to_string()))?;
    let topic = messages.first().ok_or_else(|| Status::new(Code::BadRequest, "there is no message"))?.topic.clone();
    let (mut client, name) = call.open_for_topic(topic.as_ref())?;
    if messages.iter().any(|message| message.topic != topic) {
        return Err(Status::new(Code::IllegalTopic, "the messages of a batch must have one topic"));
    }
    let limit = max_body_size(client.broker());
    let producer = call.client_key.id.clone();
    let any_compressed = messages.iter().any(message::is_compressed);
    let size = messages.iter().map(Message::encoded_len).sum::<usize>() + if any_compressed { limit } else { 0 };
    let busy = |_| Status::new(Code::TooManyRequests, "the disk is behind: send again in a moment");
    let _room = sending.try_acquire_many(size as u32).map_err(busy)?;
    let batch = if any_compressed {
        let inflating = tokio::task::spawn_blocking(move || read_all(messages, &producer, limit));
        inflating.await.map_err(|error| Status::new(Code::InternalServerError, error.to_string()))??
    } else {
        read_all(messages, &producer, limit)?
    };

    client.open_topic(name).await.map_err(refusal)?;
    let sent = client.topics().send(name, &batch).await.map_err(refusal)?;
    if batch.iter().any(|message| message.half.is_some()) {
        call.sessions.get(&call.client_key).produces(client.vhost(), name);
    }
    Ok(batch.into_iter().zip(sent).map(entry).collect())
}

fn read_all(messages: Vec<Message>, producer: &str, limit: usize) -> Result<Vec<Outgoing>> {
    let too_large = || Status::new(Code::MessageBodyTooLarge, format!("the bodies may add up to {limit} bytes"));
    let mut batch = Vec::with_capacity(messages.len());
    let mut room = limit;
    for message in messages {
        let outgoing = message::read(message, producer, room)?;
        room = room.checked_sub(outgoing.body.len()).ok_or_else(too_large)?;
        batch.push(outgoing);
    }
    Ok(batch)
}

fn entry((message, sent): (Outgoing, Sent)) -> SendResultEntry {
    let message_id = message.properties.message_id.unwrap_or_default();
    let entry = SendResultEntry { status: fault::ok(), message_id, ..SendResultEntry::default() };
    match sent {
        Sent::Stored(offset) => SendResultEntry { offset: offset as i64, ..entry },
        Sent::Delayed(recall_handle) => SendResultEntry { recall_handle, ..entry },
        Sent::Half(transaction_id) => SendResultEntry { transaction_id, ..entry },
        Sent::Duplicate => entry,
    }
}

pub(super) async fn end_transaction(call: &Call, request: EndTransactionRequest) -> Result<()> {
    let (client, topic) = call.open_for_topic(request.topic.as_ref())?;
    let commit = match TransactionResolution::try_from(request.resolution) {
        Ok(TransactionResolution::Commit) => true,
        Ok(TransactionResolution::Rollback) => false,
        Ok(TransactionResolution::Unspecified) => return Ok(()),
        Err(_) => return Err(Status::new(Code::BadRequest, "the resolution is unknown")),
    };
    client.topics().end_transaction(topic, &request.transaction_id, commit).await.map_err(|error| {
        match refusal(error) {
            status if status.code() == Code::TopicNotFound => Status::new(Code::InvalidTransactionId, status.message),
            status => status,
        }
    })
}

pub(super) async fn recall(call: &Call, request: RecallMessageRequest) -> Result<String> {
    let (client, topic) = call.open_for_topic(request.topic.as_ref())?;
    client.topics().recall(topic, &request.recall_handle).await.map_err(refusal)
}
