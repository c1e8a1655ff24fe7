//! The calls that only topics have.

use std::time::Duration;

use crossdock_core::topics::{self, Poll, Query, Resolution, Selector, Start, Subscription, TopicSpec};
use tonic::Status;

use super::fault::{count, invalid, refusal, required};
use super::message::{self, RESPONSE_BYTES};
use super::stream::{self, Responses};
use super::{Call, Result, time};
use crate::v1::declare_topic_request::Flush;
use crate::v1::end_transaction_request::Decision;
use crate::v1::position::Edge;
use crate::v1::resolve_request::Outcome;
use crate::v1::*;

const DEFAULT_INVISIBLE_TIME: Duration = Duration::from_secs(30);
const DEFAULT_PAGE: u32 = 32;

/// How long one long poll for transaction checks lasts.
const CHECK_POLL_TIMEOUT: Duration = Duration::from_secs(20);

pub(super) fn subscription(group: String, filter: Option<Filter>, from: Option<Position>) -> Result<Subscription> {
    let mut subscription = Subscription::default();
    subscription.group = Some(group).filter(|group| !group.is_empty());
    subscription.start = from.map(start).transpose()?;
    subscription.filter = match filter.and_then(|filter| filter.kind) {
        None => Selector::All,
        Some(filter::Kind::Tags(tags)) => Selector::Tags(tags),
        Some(filter::Kind::Sql(condition)) => Selector::Sql(condition),
    };
    Ok(subscription)
}

fn start(position: Position) -> Result<Start> {
    match position.kind {
        Some(position::Kind::Offset(offset)) => Ok(Start::Offset(offset)),
        Some(position::Kind::Time(at)) => time::instant("time", at).map(Start::Time),
        Some(position::Kind::Edge(edge)) if edge == Edge::First as i32 => Ok(Start::First),
        Some(position::Kind::Edge(edge)) if edge == Edge::Next as i32 => Ok(Start::Next),
        _ => Err(invalid("a position is an edge, an offset or a time")),
    }
}

pub(super) async fn declare(mut call: Call, request: DeclareTopicRequest) -> Result<DeclareTopicResponse> {
    let mut spec = TopicSpec::default();
    spec.retention = time::optional_duration("retention", request.retention)?;
    spec.max_bytes = request.max_bytes;
    spec.flush = match Flush::try_from(request.flush).map_err(|_| invalid("'flush' is not a known one"))? {
        Flush::Unspecified => None,
        Flush::Sync => Some(topics::Flush::Sync),
        Flush::Background => Some(topics::Flush::Background),
    };
    let created = call.client.declare_topic(&required("name", request.name)?, spec).await.map_err(refusal)?;
    Ok(DeclareTopicResponse { created })
}

pub(super) async fn declare_group(call: Call, request: DeclareGroupRequest) -> Result<DeclareGroupResponse> {
    let from = request.start.map(start).transpose()?;
    let retries = request.retries.map(retry_policy).transpose()?;
    let created =
        call.client.topics().configure_group(&request.topic, &request.name, from, retries).await.map_err(refusal)?;
    Ok(DeclareGroupResponse { created })
}

fn retry_policy(RetryPolicy { max_attempts, delays }: RetryPolicy) -> Result<topics::RetryPolicy> {
    let millis = delays.into_iter().map(|delay| Ok(time::duration("delays", delay)?.as_millis() as u64));
    topics::RetryPolicy::new(max_attempts, millis.collect::<Result<_>>()?).map_err(refusal)
}

pub(super) async fn reset_group(call: Call, request: ResetGroupRequest) -> Result<ResetGroupResponse> {
    let to = start(request.to.unwrap_or_default())?;
    Ok(ResetGroupResponse {
        offset: call.client.topics().reset_group(&request.topic, &request.group, to).await.map_err(refusal)?,
    })
}

pub(super) async fn receive(call: Call, request: ReceiveRequest) -> Result<ReceiveResponse> {
    let subscription = subscription(required("group", request.group)?, request.filter, None)?;
    let poll = Poll {
        max: count(request.max_messages, 1)?,
        invisible: time::optional_duration("hide_for", request.hide_for)?.unwrap_or(DEFAULT_INVISIBLE_TIME),
        wait: time::wait(request.wait)?,
    };
    let all = call.client.topics().receive(&request.topic, &subscription, poll).await.map_err(refusal)?;
    let received = all.iter().map(|one| Received {
        receipt: one.receipt.to_string(),
        stored: Some(message::stored(call.client.broker(), &one.message)),
        retries: one.attempt.saturating_sub(1),
    });
    Ok(ReceiveResponse { received: received.collect() })
}

pub(super) async fn resolve(call: Call, request: ResolveRequest) -> Result<ResolveResponse> {
    let receipt = request.receipt.parse().map_err(|_| invalid("'receipt' is not one that Receive gave"))?;
    let resolution = match request.resolution {
        Some(resolve_request::Resolution::HideFor(time)) => Resolution::Hide(time::duration("hide_for", time)?),
        Some(resolve_request::Resolution::Outcome(it)) if it == Outcome::Ack as i32 => Resolution::Ack,
        Some(resolve_request::Resolution::Outcome(it)) if it == Outcome::Retry as i32 => Resolution::Retry,
        Some(resolve_request::Resolution::Outcome(it)) if it == Outcome::Reject as i32 => Resolution::DeadLetter,
        _ => return Err(invalid("give 'outcome' or 'hide_for'")),
    };
    let resolved = call.client.topics().resolve(&request.topic, &request.group, vec![(receipt, resolution)]).await;
    if resolved.map_err(refusal)?.contains(&false) {
        return Err(Status::failed_precondition("the receipt is stale: its message was resolved, or received again"));
    }
    Ok(ResolveResponse {})
}

pub(super) async fn recall(call: Call, request: RecallRequest) -> Result<RecallResponse> {
    Ok(RecallResponse {
        message_id: call.client.topics().recall(&request.topic, &request.recall_handle).await.map_err(refusal)?,
    })
}

pub(super) async fn end_transaction(call: Call, request: EndTransactionRequest) -> Result<EndTransactionResponse> {
    let commit = match request.decision() {
        Decision::Commit => true,
        Decision::RollBack => false,
        Decision::Unspecified => return Err(invalid("'decision' is required")),
    };
    call.client.topics().end_transaction(&request.topic, &request.transaction_id, commit).await.map_err(refusal)?;
    Ok(EndTransactionResponse {})
}

pub(super) async fn check_transactions(
    Call { client, connection }: Call,
    request: CheckTransactionsRequest,
) -> Result<Responses<TransactionCheck>> {
    let topic = request.topic;
    let producer = required("producer", request.producer)?;
    Ok(stream::respond(connection, async move |sender| {
        loop {
            for check in client.topics().await_checks(&topic, &producer, CHECK_POLL_TIMEOUT).await.map_err(refusal)? {
                let message = message::stored(client.broker(), &check.message).message;
                let _ = sender.send(Ok(TransactionCheck { transaction_id: check.transaction_id, message })).await;
            }
        }
    }))
}

pub(super) async fn find(
    call: Call,
    FindRequest { topic, query, before, max_messages }: FindRequest,
) -> Result<FindResponse> {
    let query = match query.ok_or_else(|| invalid("give an id, a key or a start"))? {
        find_request::Query::Id(id) => Query::Id { id, before },
        find_request::Query::Key(key) => Query::Key { key, before },
        find_request::Query::Start(_) if before.is_some() => return Err(invalid("'before' goes with an id or a key")),
        find_request::Query::Start(position) => Query::From(start(position)?),
    };
    let limit = count(max_messages, DEFAULT_PAGE)?;
    let all = call.client.topics().find_up_to(&topic, query, limit, RESPONSE_BYTES).await.map_err(refusal)?;
    let mut bytes = 0;
    let page = all.iter().enumerate().take_while(|(index, one)| {
        bytes += one.message.size();
        *index == 0 || bytes <= RESPONSE_BYTES
    });
    Ok(FindResponse { found: page.map(|(_, one)| message::stored(call.client.broker(), one)).collect() })
}
