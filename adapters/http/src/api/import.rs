//! Taking over another broker's messages, for `crossdock migrate`. It needs an administrator, who needs no permission
//! in the vhost: the messages may name any sender and any exchange.

use axum::body::{Body, Bytes};
use axum::http::StatusCode;
use axum::response::Response;
use crossdock_core::{Client, ImportedMessage};
use serde_json::json;

use super::NO_CONTENT;
use crate::body::{self, JsonObject, missing};
use crate::caller::Caller;
use crate::error::{ApiError, Result};
use crate::json;

const MAX_MESSAGES: usize = 10_000;

/// What a request may have beside one message of the largest size.
const MAX_BATCH_BYTES: usize = 8 << 20;

async fn receive(caller: &Caller, body: Body) -> Result<(Client, Bytes)> {
    let client = caller.unrestricted_client()?;
    client.await_memory().await?;
    let limit = caller.broker.options().max_message_size + MAX_BATCH_BYTES;
    let bytes = body::read(body, limit, caller.broker.memory_budget()).await?;
    if caller.admin.node().disk_is_low {
        return Err(ApiError::unavailable("publishing is blocked while disk space is low"));
    }
    Ok((client, bytes))
}

fn parse<'a>(caller: &Caller, mut bytes: &'a [u8]) -> Result<Vec<ImportedMessage<'a>>> {
    let mut messages = Vec::new();
    while !bytes.is_empty() {
        let message = ImportedMessage::read(&mut bytes).filter(|_| messages.len() < MAX_MESSAGES);
        let message =
            message.ok_or_else(|| ApiError::bad_request(format!("expected up to {MAX_MESSAGES} messages")))?;
        if !caller.broker.options().dialects.iter().any(|dialect| dialect.id() == message.draft.dialect) {
            return Err(ApiError::bad_request("this broker is built without the protocol of these messages"));
        }
        messages.push(message);
    }
    Ok(messages)
}

/// With `source`, the queue is a stream, which takes each of that source's messages once.
pub(crate) async fn messages(caller: Caller, body: Body) -> Result<Response> {
    let (mut client, bytes) = receive(&caller, body).await?;
    let (name, messages) = (caller.segment("name"), parse(&caller, &bytes)?);
    Ok(json::response(&match caller.query("source") {
        Some(source) => json!(client.import().into_stream(name, source, &messages).await?),
        None => {
            let stored = client.import().into_queue(name, &messages).await?;
            json!({ "refused": Vec::from_iter((0..stored.len()).filter(|&index| !stored[index])) })
        }
    }))
}

pub(crate) async fn copied(caller: Caller) -> Result<Response> {
    let mut client = caller.unrestricted_client()?;
    let source = caller.query("source").ok_or_else(|| missing("source"))?;
    Ok(json::response(&client.import().copied(caller.segment("name"), source).await?))
}

pub(crate) async fn positions(caller: Caller, body: JsonObject) -> Result<StatusCode> {
    let mut client = caller.unrestricted_client()?;
    let numbers = |field| -> Result<Vec<_>> {
        let wrong = || ApiError::bad_request(format!("'{field}' must map names to whole numbers"));
        body.object(field)?.0.into_iter().map(|(name, value)| Ok((name, value.as_u64().ok_or_else(wrong)?))).collect()
    };
    let (offsets, publishers) = (numbers("offsets")?, numbers("publishers")?);
    client.import().positions(caller.segment("name"), &offsets, &publishers).await?;
    Ok(NO_CONTENT)
}

pub(crate) async fn retained(caller: Caller, body: Body) -> Result<StatusCode> {
    let (mut client, bytes) = receive(&caller, body).await?;
    client.import().retained(&parse(&caller, &bytes)?).await?;
    Ok(NO_CONTENT)
}
