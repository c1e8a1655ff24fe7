//! Importing RocketMQ's queues into a topic, and its groups' positions. `crossdock migrate` is the client.

use axum::body::Body;
use axum::http::StatusCode;
use axum::response::Response;
use crossdock_core::Draft;
use crossdock_core::topics::{ImportTarget, SourcePlace};
use crossdock_rocketmq_format::dialect::{self, DIALECT, Envelope};
use crossdock_rocketmq_format::inflate::COMPRESSED;
use crossdock_rocketmq_format::properties;
use crossdock_rocketmq_format::stored::{COMMITTED, MAX_BODY_LEN, StoredMessage};
use serde_json::json;

use super::NO_CONTENT;
use crate::body::{self, JsonObject, missing};
use crate::caller::Caller;
use crate::error::{ApiError, Result};
use crate::json;

/// What a request may have beside one body of the largest size.
const BATCH_BYTES: usize = 2 << 20;

pub(crate) async fn list(caller: Caller) -> Result<Response> {
    let ledgers = caller.client()?.topics().ledgers(caller.segment("topic")).await?;
    let rows = ledgers.into_iter().map(|(source, ledger)| {
        let taken: Vec<_> = ledger.taken().map(|offsets| [offsets.start, offsets.end]).collect();
        json!({ "source": source, "partition": ledger.partition, "retries_of": ledger.retries_of, "taken": taken })
    });
    Ok(json::response(&rows.collect::<Vec<_>>()))
}

/// The body is messages as RocketMQ stores them.
pub(crate) async fn add(caller: Caller, body: Body) -> Result<Response> {
    let client = caller.client()?;
    let partition = caller.query("partition").and_then(|text| text.parse().ok());
    let partition = partition.ok_or_else(|| ApiError::bad_request("'partition' must be a partition's number"))?;
    let source = caller.query("source").ok_or_else(|| missing("source"))?;
    let limit = caller.broker.options().max_message_size.min(MAX_BODY_LEN) + BATCH_BYTES;
    let bytes = body::read(body, limit, caller.broker.memory_budget()).await?;
    let stored = StoredMessage::all_in(&bytes).filter(|all| all.iter().all(|it| it.head.sys_flag & COMPRESSED == 0));
    let stored = stored.ok_or_else(|| ApiError::bad_request("expected RocketMQ's stored messages, uncompressed"))?;
    let raw: Vec<_> = stored.iter().map(|message| raw_properties(message, partition)).collect();
    let topic = caller.segment("topic");
    let messages = stored.iter().zip(&raw).map(|(StoredMessage { head, body, .. }, raw)| {
        let mut draft = Draft::new(b"", topic.as_bytes(), body);
        (draft.dialect, draft.properties, draft.persistent) = (DIALECT, raw, true);
        // Unlike the time of storing, these are the same on every replica, and after a restart.
        let mark = head.number ^ head.born_at.rotate_left(32) ^ u64::from(head.body_crc);
        (SourcePlace { offset: head.offset, mark, failures: head.retries }, draft)
    });
    let target = ImportTarget { source, partition, retries_of: caller.query("retries_of") };
    let taken = client.topics().import(topic, target, &messages.collect::<Vec<_>>()).await?;
    Ok(json::response(&json!({ "taken": taken })))
}

fn raw_properties(StoredMessage { head, body, properties }: &StoredMessage<'_>, queue: u16) -> Vec<u8> {
    let envelope = Envelope {
        queue,
        flag: head.flag,
        born_at: head.born_at,
        born_host: head.born_host,
        body_crc: dialect::body_crc(body),
        is_transactional: head.sys_flag & COMMITTED != 0,
    };
    let mut raw = Vec::new();
    envelope.write(&mut raw);
    properties::append(&mut raw, properties);
    raw
}

pub(crate) async fn set_positions(caller: Caller, mut body: JsonObject) -> Result<StatusCode> {
    let positions = serde_json::from_value(body.0.remove("positions").ok_or_else(|| missing("positions"))?)
        .map_err(|_| ApiError::bad_request("'positions' must be a list of objects with 'source' and 'offset'"))?;
    caller.client()?.topics().import_positions(caller.segment("topic"), caller.segment("name"), positions).await?;
    Ok(NO_CONTENT)
}
